"""Puts the nodes of the model's functions in the place of their calls."""

from collections import Counter

from fastonnx._core.graph.calls import arguments
from fastonnx._core.graph.index import Body
from fastonnx.ops.schemas import find_any_schema, find_schema
from fastonnx.transforms.simplifying.model_view import has_graph_defaults
from fastonnx.transforms.simplifying.workbench import Workbench


def run(bench: Workbench) -> int:
    """Inline the calls in the model's graphs, and those that this brings in."""
    editor = bench.editor
    if len(bench.retired) == len(editor.functions):
        return 0
    sizes, inlined = _expanded_sizes(bench), []
    for call in bench.walk([editor.main])[1]:
        callee = editor.operator(call).callee
        pending = [call] if callee in sizes and sizes[callee] <= bench.room else []
        for node in pending:
            function, known = editor.operator(node).callee, editor.node_count
            if function in sizes and function and _inline(bench, node, function):
                inlined.append(function)
                bench.room -= editor.node_count - known
                pending += (n for n in range(known, editor.node_count) if not editor.is_output(n))
    if inlined:
        bench.find_pinned()
        bench.retired |= set(inlined) - called_functions(bench)
    return len(inlined)


def called_functions(bench: Workbench) -> set[Body]:
    """Return the functions that a run may reach."""
    editor = bench.editor
    pending = [body for body in editor.bodies if body.holder < 0 and not body.is_function]
    found: set[Body] = set()
    for body in pending:
        new = editor.callees(editor.nodes(body)) - found
        found |= new
        pending += new
    return found


def _expanded_sizes(bench: Workbench) -> dict[Body, int]:
    """Count the nodes that each function stands for. One that leads to a recursion is left out."""
    editor = bench.editor
    own: dict[Body, int] = {}
    calls: dict[Body, Counter[Body]] = {}
    callers: dict[Body, list[Body]] = {function: [] for function in editor.functions.values()}
    for function in callers:
        nodes = editor.with_nested(editor.nodes(function))
        own[function] = len(nodes)
        calls[function] = Counter(filter(None, (editor.operator(n).callee for n in nodes)))
        for callee in calls[function]:
            callers[callee].append(function)
    sizes = {}
    ready = [function for function in callers if not calls[function]]
    for function in ready:
        sizes[function] = min(own[function], bench.room + 1)
        for caller in callers[function]:
            own[caller] += calls[caller].pop(function) * sizes[function]
            if not calls[caller]:
                ready.append(caller)
    return {function: size for function, size in sizes.items() if _can_inline(bench, function)}


def _can_inline(bench: Workbench, function: Body) -> bool:
    """A runtime may have its own kernel for a function, and a caller's rule says the same."""
    record, editor = function.record, bench.editor
    identity = record.domain, record.name, editor.main.opsets.get(record.domain, 1)
    if find_any_schema(*identity) or has_graph_defaults(function):
        return False
    return all(map(editor.is_defined, editor.results(function)))


def _means_the_same(function: Body, bench: Workbench) -> bool:
    opsets = bench.editor.main.opsets
    for operator in bench.editor.operators_in(function):
        ours = opsets.get(operator.domain, operator.opset)
        if ours != operator.opset and operator.callee is None:
            schema = bench.schema(operator)
            if schema is None or schema is not find_schema(operator.domain, operator.op_type, ours):
                return False
    return True


def _inline(bench: Workbench, node: int, function: Body) -> bool:
    editor = bench.editor
    formal = [value for value, _ in function.inputs.values()]
    inputs, outputs = editor.inputs(node), editor.outputs(node)
    given = dict.fromkeys(formal, 0) | dict(zip(formal, inputs, strict=False))
    if (
        len(inputs) > len(formal)
        or len(outputs) > len(function.outputs)
        or any(given.get(value) == 0 for value in editor.results(function))
        or editor.subgraphs(node)
        or editor.has_references(node)
        or editor.operator(node).id in bench.facts.custom
        or not bench.pinned.isdisjoint(outputs)
        or not bench.can_splice(node, function)
        or not _means_the_same(function, bench)
    ):
        return False
    bench.splice(node, function, given, arguments(function, editor.record(node).attributes))
    return True
