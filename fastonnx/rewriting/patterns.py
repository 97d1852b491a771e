"""Finds the places where a graph has the nodes of a pattern."""

from collections.abc import Callable, Iterator, Sequence
from inspect import Parameter, signature
from itertools import permutations
from struct import pack
from typing import Any, NamedTuple

from fastonnx._core.graph.index import Body, Editor
from fastonnx._core.records.tensor import Tensor
from fastonnx._core.schema.domains import canonical_domain
from fastonnx._core.schema.dtypes import DataType
from fastonnx.model.graph import Graph
from fastonnx.model.model import Model
from fastonnx.model.sparse import SparseTensor, as_array
from fastonnx.model.value_info import ValueInfo
from fastonnx.ops.schemas import find_any_schema
from fastonnx.ops.versions import LATEST_IR_VERSION
from fastonnx.rewriting.builder.draft import Draft
from fastonnx.rewriting.builder.graphs import GraphBuilder
from fastonnx.rewriting.builder.literals import as_tensor, converted
from fastonnx.rewriting.builder.workspace import Workspace

_COMMUTATIVE = {
    *("Add", "Equal", "Max", "Mean", "Min", "Mul", "Sum"),
    *("And", "Or", "Xor", "BitwiseAnd", "BitwiseOr", "BitwiseXor"),
}
_MAX_PERMUTED = 5  # inputs of one node


class _PatternDraft(Draft):
    """Keeps data as it is given, and takes operators of any domain."""

    def require_opset(self, domain: str, op_type: str) -> None:
        self.editor.add_opset(canonical_domain(domain), 1)

    def store_peers(self, peers: list[Any], allowed: Sequence[DataType]) -> list[str]:
        return [p if isinstance(p, str) else self.add_initializer(as_tensor(p)) for p in peers]


class _PatternNode(NamedTuple):
    """One node of a pattern, and how the match comes to it from the nodes before."""

    operator: str
    orders: list[tuple[int, ...]]
    """Its inputs, in each order that means the same."""
    outputs: list[int]
    attributes: dict[str, Any]
    defaults: dict[str, Any]
    via: int
    is_reader: bool
    """It reads `via`, and does not make it."""
    position: int
    counts_outputs: bool
    """The number of its outputs may change what each holds, as for a Split."""


class Found(NamedTuple):
    """A match, in the editor's numbers and the pattern's order."""

    nodes: list[int]
    inputs: list[int]
    results: list[int]


class Pattern:
    """What a pattern's function builds at the opsets of one body, ready to be looked for."""

    def __init__(self, build: Callable[..., Any], editor: Editor, opsets: dict[str, int]) -> None:
        empty = Model(Graph(), ir_version=LATEST_IR_VERSION, opsets=opsets)
        work = Workspace(empty, DataType.DOUBLE)
        own, self._editor = work.editor, editor
        draft, names = _PatternDraft(work, own.main), parameters(build, "pattern")
        self._inputs = [work.add_input(own.main, ValueInfo(name)) for name in names]
        made = results(build(GraphBuilder._over(draft), *names), "pattern")
        self._results = [draft.value(name) for name in made]
        stored = {value: own.constant(value) for value in own.defined(own.main)}
        self._constants = {value: tensor for value, tensor in stored.items() if tensor is not None}
        self._equal: dict[tuple[int, int], bool] = {}
        nodes = [node for node in own.nodes(own.main) if not own.operator(node).is_constant]
        if own.holders(nodes):
            raise ValueError("a pattern cannot hold a subgraph")
        if len(set(made)) < len(made) or any(own.producer(v) not in nodes for v in self._results):
            raise ValueError("a pattern returns outputs of its own nodes, each once")
        for name, value in zip(names, self._inputs, strict=True):
            if not own.is_read(value):
                raise ValueError(f"the pattern does not use its parameter {name!r}")
        self._steps = _plan(own, nodes, self._results[0], self._constants.keys())

    def roots(self, body: Body) -> list[int]:
        """Return the nodes of a body at which a match may start."""
        return self._editor.nodes_of_type(body, self._steps[0].operator)

    def matches(self, root: int, body: Body, limit: int) -> Iterator[Found]:
        """Yield each match from a root, among the nodes with numbers below `limit`.

        None has a value, other than its results, that is read outside it.
        """
        editor, steps = self._editor, self._steps
        pending: list[tuple[dict[int, int], list[int], int]] = [({0: 0}, [], root)]
        while pending:
            known, nodes, node = pending.pop()
            if node >= limit or node in nodes or not self._is_like(steps[len(nodes)], node, body):
                continue
            step, nodes = steps[len(nodes)], [*nodes, node]
            inputs, outputs = _trimmed(editor.inputs(node)), editor.outputs(node)
            following = []
            for order in step.orders:
                bound = dict(known)
                if len(order) != len(inputs) or len(step.outputs) > len(outputs):
                    break
                if not (
                    self._bind(bound, order, inputs) and self._bind(bound, step.outputs, outputs)
                ):
                    continue
                if len(nodes) == len(steps):
                    if found := self._closed(bound, nodes):
                        yield found
                    continue
                via = bound[steps[len(nodes)].via]
                if steps[len(nodes)].is_reader:
                    following += [(bound, nodes, reader) for reader, _ in editor.uses(via)]
                elif (producer := editor.producer(via)) is not None:
                    following.append((bound, nodes, producer))
            pending += reversed(following)

    def _is_like(self, step: _PatternNode, node: int, body: Body) -> bool:
        editor = self._editor
        operator = editor.operator(node)
        if operator.id != step.operator or operator.overload or editor.body(node) is not body:
            return False
        if editor.is_removed(node) or editor.has_references(node):
            return False
        if step.counts_outputs:
            outputs = editor.outputs(node)  # a Split makes a part for an unnamed output too
            if len(outputs if operator.id == "Split" else _trimmed(outputs)) > len(step.outputs):
                return False
        attributes = editor.attributes(node)
        if not attributes and not step.attributes:
            return True
        given = step.defaults | {name: own.value for name, own in attributes.items()}
        wanted = step.defaults | step.attributes
        return given.keys() == wanted.keys() and all(_same(wanted[k], given[k]) for k in given)

    def _bind(self, bound: dict[int, int], own: Sequence[int], values: list[int]) -> bool:
        for wanted, value in zip(own, values, strict=False):
            if wanted in self._constants:
                if not self._is_constant(wanted, value):
                    return False
            elif bound.setdefault(wanted, value) != value or (wanted and not value):
                return False
        return True

    def _is_constant(self, wanted: int, value: int) -> bool:
        if (wanted, value) not in self._equal:
            tensor = self._editor.constant(value) if value else None
            self._equal[wanted, value] = _same(self._constants[wanted], tensor)
        return self._equal[wanted, value]

    def _closed(self, bound: dict[int, int], nodes: list[int]) -> Found | None:
        editor = self._editor
        inputs, made = [bound[v] for v in self._inputs], [bound[v] for v in self._results]
        for node in nodes:
            for value in editor.outputs(node):
                if value in inputs:
                    return None
                if value and value not in made:
                    for reader, _ in editor.uses(value):
                        if reader not in nodes:
                            return None
        order = sorted(zip((step.position for step in self._steps), nodes, strict=True))
        return Found([node for _, node in order], inputs, made)


def parameters(function: Callable[..., Any], what: str) -> list[str]:
    """Return the names of the parameters that stand for values: all required ones but the first."""
    if not callable(function):
        raise TypeError(f"the {what} is a function, not a {type(function).__name__}")
    found = signature(function).parameters.values()
    positional = (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)
    names = [own.name for own in found if own.kind in positional and own.default is own.empty]
    if not names:
        raise TypeError(f"the {what} takes a builder, and then a parameter for each value")
    return names[1:]


def results(returned: Any, what: str) -> Sequence[str]:
    """Return as a sequence the value or values that a pattern or a replacement gave."""
    if isinstance(returned, str):
        return (returned,)
    if not isinstance(returned, list | tuple) or not returned:
        raise TypeError(f"the {what} returns a value or a tuple of values, not {returned!r}")
    return returned


def _plan(own: Editor, nodes: list[int], first: int, constants: Any) -> list[_PatternNode]:
    """Order a pattern's nodes so that each shares a value with one before it."""
    steps: list[_PatternNode] = []
    left, values = set(nodes), [first]
    while left:
        # A value has one producer and may have many readers, so those are tried last.
        ways = [(own.producer(value), value, False) for value in values]
        ways += [(node, value, True) for value in values for node in own.consumers(value)]
        way = next((way for way in ways if way[0] in left), None)
        if way is None or way[0] is None:
            raise ValueError(f"the pattern is not connected: {own.record(min(left))!r} is apart")
        node, operator = way[0], own.operator(way[0])
        left.remove(node)
        inputs, outputs = _trimmed(own.inputs(node)), own.outputs(node)
        values += [value for value in inputs + outputs if value and value not in constants]
        attributes = {name: given.value for name, given in own.attributes(node).items()}
        commutes = operator.id in _COMMUTATIVE and not attributes and len(inputs) <= _MAX_PERMUTED
        orders = list(dict.fromkeys(permutations(inputs))) if commutes else [tuple(inputs)]
        schema = find_any_schema(operator.domain, operator.op_type, operator.opset)
        rules = schema.attributes.items() if schema else ()
        defaults = {name: rule.default for name, rule in rules if rule.default is not None}
        is_variadic = not schema or any(slot.option == "variadic" for slot in schema.outputs)
        # Before opset 14, further outputs put a BatchNormalization into training mode.
        counts = is_variadic or operator.id == "BatchNormalization"
        steps.append(
            _PatternNode(operator.id, orders, outputs, attributes, defaults, *way[1:], node, counts)
        )
    return steps


def _trimmed(values: list[int]) -> list[int]:
    while values and not values[-1]:
        values.pop()
    return values


def _same(wanted: Any, given: Any) -> bool:
    """Compare what a pattern has with an attribute's value or a constant, as that stores it."""
    if isinstance(wanted, Tensor | SparseTensor):
        if not isinstance(given, Tensor | SparseTensor) or wanted.shape != given.shape:
            return False
        try:
            a, b = as_array(converted(wanted, given.dtype)), as_array(given)
        except (TypeError, ValueError):  # the constant's type cannot hold it
            return False
        if not ((a == b) | ((a != a) & (b != b))).all():
            return False
        # Zeros are equal whatever their sign.
        return a.dtype == object or bool(a[a == 0].tobytes() == b[a == 0].tobytes())
    if isinstance(wanted, tuple) and isinstance(given, tuple):
        return len(wanted) == len(given) and all(map(_same, wanted, given))
    if isinstance(wanted, float) and isinstance(given, float):
        return pack("f", wanted) == pack("f", given)
    return bool(wanted == given)
