"""Puts a function's nodes in the place of its call, and a branch's in the place of its If."""

from collections.abc import Collection

from fastonnx._core.graph.bodies import inputs_of
from fastonnx._core.graph.calls import CallGraph, arguments
from fastonnx._core.graph.index import Body
from fastonnx.ops.schemas import find_any_schema
from fastonnx.rewriting.opsets.steps import keeps_meaning
from fastonnx.rewriting.rewritable import has_graph_defaults
from fastonnx.rewriting.rewriter import Rewriter
from fastonnx.rewriting.rules import rule
from fastonnx.rewriting.values import RuleNode

_BASE_INLINE_BUDGET, _INLINE_BUDGET_PER_NODE = 100_000, 32


def inline_budget(node_count: int) -> int:
    """Return how many nodes inlining may add to a model. Nested calls can make billions."""
    return _BASE_INLINE_BUDGET + _INLINE_BUDGET_PER_NODE * node_count


def inline_calls(rewriter: Rewriter, budget: int, functions: Collection[Body]) -> int:
    """Inline the calls of some functions while that adds few enough nodes, and count them."""
    editor, inlined = rewriter.editor, []
    sizes = _expanded_sizes(rewriter, budget)
    sizes = {function: sizes[function] for function in functions if function in sizes}
    for call in rewriter.walk([editor.main])[1]:
        callee = editor.operator(call).callee
        pending = [call] if callee in sizes and sizes[callee] <= budget else []
        for node in pending:
            function, known = editor.operator(node).callee, editor.node_count
            if function in sizes and function and _inline(rewriter, node, function):
                inlined.append(function)
                budget -= editor.node_count - known
                pending += (n for n in range(known, editor.node_count) if not editor.is_output(n))
    if inlined:
        rewriter.find_pinned()
        rewriter.unused_functions |= set(inlined) - CallGraph(editor).used()
    return len(inlined)


def _expanded_sizes(rewriter: Rewriter, budget: int) -> dict[Body, int]:
    """Count the nodes that each function stands for. One that leads to a recursion is left out."""
    editor, graph, sizes = rewriter.editor, CallGraph(rewriter.editor), dict[Body, int]()
    for function in graph.callees_first():
        calls = graph.calls(function).items()
        own = len(editor.with_nested(editor.nodes(function)))
        sizes[function] = min(own + sum(len(n) * sizes[callee] for callee, n in calls), budget + 1)
    return {function: size for function, size in sizes.items() if _can_inline(rewriter, function)}


def _can_inline(rewriter: Rewriter, function: Body) -> bool:
    """A function named like a known operator stays, since a runtime may have a kernel for it."""
    record, editor = function.record, rewriter.editor
    identity = record.domain, record.name, editor.main.opsets.get(record.domain, 1)
    if find_any_schema(*identity) or has_graph_defaults(function):
        return False
    return all(map(editor.is_defined, editor.results(function)))


def _means_the_same(function: Body, rewriter: Rewriter) -> bool:
    opsets = rewriter.editor.main.opsets
    return all(
        op.callee or keeps_meaning(op.domain, op.op_type, op.opset, opsets.get(op.domain, op.opset))
        for op in rewriter.editor.operators_in(function)
    )


def _inline(rewriter: Rewriter, node: int, function: Body) -> bool:
    editor = rewriter.editor
    formal = inputs_of(function)
    inputs, outputs = editor.inputs(node), editor.outputs(node)
    given = dict.fromkeys(formal, 0) | dict(zip(formal, inputs, strict=False))
    if (
        len(inputs) > len(formal)
        or len(outputs) > len(function.outputs)
        or any(given.get(value) == 0 for value in editor.results(function))
        or editor.subgraphs(node)
        or editor.has_references(node)
        or editor.operator(node).id in rewriter.facts.custom
        or not rewriter.pinned.isdisjoint(outputs)
        or not rewriter.can_splice(node, function)
        or not _means_the_same(function, rewriter)
    ):
        return False
    rewriter.splice(node, function, given, arguments(function, editor.record(node).attributes))
    return True


@rule("If")
def take_branch(n: RuleNode) -> bool:
    """Replace an If whose condition is the same in every run."""
    rewriter, editor, condition = n.rewriter, n.rewriter.editor, n.cond.integers
    branches = editor.subgraphs(n.id)
    if condition is None or len(condition) != 1 or len(branches) != 2:
        return False
    names = list(editor.attributes(n.id))
    branch = branches[names.index("then_branch" if condition[0] else "else_branch")]
    results = editor.results(branch)
    fits = not branch.inputs and len(results) == len(n.results)
    if not (fits and all(map(editor.is_defined, results)) and rewriter.can_splice(n.id, branch)):
        return False
    rewriter.splice(n.id, branch, {})
    return True
