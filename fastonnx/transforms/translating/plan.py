"""Prepares a model for translation: the order of its nodes, and who handles each."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeAlias

from fastonnx._core.graph.index import Body, Index
from fastonnx._core.records.node import Node
from fastonnx._core.records.walk import find_all
from fastonnx._core.schema.domains import canonical_domain
from fastonnx._faults import Fault
from fastonnx._text import plural, printable, quote
from fastonnx.analysis.inventory import operator_name
from fastonnx.diagnostics import Code
from fastonnx.model.function import Function
from fastonnx.model.model import Model

Handler: TypeAlias = Callable[..., Any]
Handlers: TypeAlias = (
    Mapping[str | tuple[str, str], Handler]
    | Mapping[str, Handler]
    | Mapping[tuple[str, str], Handler]
)

_MAX_NESTING = 128  # each level takes a few of Python's 1,000 frames

_NO_HANDLER = Fault(
    Code.UNSUPPORTED_OP,
    "these operators have no handler: {operators}",
    "key a handler by op_type in the default domain, and by (domain, op_type) in any other",
)
_UNDEFINED = Fault(Code.UNDEFINED_VALUE, "{name} is read, but nothing defines it")
_RECURSIVE = Fault(Code.FUNCTION_CYCLE, "function {name} calls itself, directly or through others")
_TOO_DEEP = Fault(Code.DEPTH_LIMIT, "function calls and subgraphs nest more than {limit} deep")
_TOO_MANY = Fault(
    Code.SCHEMA_MISMATCH, "the node has {found} {what}, but function {name} has only {limit}"
)


class PlannedNode(NamedTuple):
    """One node. `action` is its handler, the function that it calls, or None for a Constant."""

    node: Node
    action: Handler | Body | None
    opset: int | None
    inputs: list[int]
    outputs: list[int]
    subgraphs: tuple[Body, ...]
    captures: list[int]
    last_reads: list[int]
    """The values that nothing needs after this node."""


class TranslationPlan:
    """The steps of each body that a model can reach. It raises for whatever would stop them.

    Attributes:
        defaults: By function, the graphs among the defaults of its attributes.
    """

    def __init__(self, model: Model, handlers: Handlers) -> None:
        self.index = index = Index(model)
        self.steps: dict[Body, list[PlannedNode]] = {}
        self.defaults: dict[Body, list[Body]] = {}
        self._handlers = {_operator(key): _callable(key, value) for key, value in handlers.items()}
        self._missing: list[Node] = []
        self._open: set[Body] = set()
        self._heights: dict[Body, int] = {}  # how deep the calls and subgraphs below each go
        self._roots = {body.record: body for body in index.bodies if body.control_flow_node < 0}
        self._visit(index.main)
        if self._missing:
            raise _NO_HANDLER.error(self._missing[0]._site(), operators=_tally(self._missing))

    def _visit(self, body: Body) -> int:
        if body in self._open:
            raise _RECURSIVE.error(body.record._site(), name=quote(body.record.name))
        if len(self._open) + self._heights.get(body, 0) > _MAX_NESTING:
            raise _TOO_DEEP.error(body.record._site(), limit=_MAX_NESTING)
        if body not in self.steps:
            self._open.add(body)
            self._plan(body)
            self._open.remove(body)
        return self._heights[body]

    def _plan(self, body: Body) -> None:
        index = self.index
        steps = [self._step(body, node) for node in index.order(body)]
        inner = [step.action for step in steps if isinstance(step.action, Body)]
        inner += [graph for step in steps for graph in step.subgraphs]
        if body.is_function:
            graphs = find_all(Node("", attributes=body.record.attribute_defaults.values()), "Graph")
            self.defaults[body] = [self._roots[graph] for graph in graphs if graph in self._roots]
            inner += self.defaults[body]
        self._heights[body] = max(map(self._visit, inner), default=-1) + 1
        results = index.results(body)
        for value in (*(value for step in steps for value in step.inputs), *results):
            if value and not index.is_defined(value):
                site = index.owner(value).record._site()
                raise _UNDEFINED.error(site, name=quote(index.name(value)))
        needed = {0, *results}
        for step in reversed(steps):
            step.last_reads.extend({*step.outputs, *step.inputs, *step.captures} - needed)
            needed.update(step.last_reads)
        self.steps[body] = steps

    def _step(self, body: Body, node: int) -> PlannedNode:
        index = self.index
        record, operator = index.record(node), index.operator(node)
        action = self._handlers.get((operator.domain, operator.op_type), operator.callee)
        if isinstance(action, Body):
            _require_fit(record, action.record)
        elif action is None and not operator.is_constant:
            self._missing.append(record)
        wires = index.inputs(node), index.outputs(node), index.subgraphs(node), index.captures(node)
        return PlannedNode(record, action, body.opsets.get(operator.domain), *wires, [])


def _operator(key: object) -> tuple[str, str]:
    match key:
        case str():
            return "", key
        case (str(domain), str(op_type)):
            return canonical_domain(domain), op_type
    raise TypeError(f"a handler's key is an op_type or (domain, op_type), not {key!r}")


def _callable(key: object, handler: Handler) -> Handler:
    if not callable(handler):
        raise TypeError(f"the handler for {key!r} is a {type(handler).__name__}, not a callable")
    return handler


def _require_fit(node: Node, function: Function) -> None:
    for what in ("inputs", "outputs"):
        count, limit = len(getattr(node, what)), len(getattr(function, what))
        if count > limit:
            name = quote(function.name)
            raise _TOO_MANY.error(node._site(), found=count, what=what, name=name, limit=limit)


def _tally(nodes: list[Node]) -> str:
    counts = sorted(Counter(map(operator_name, nodes)).items())
    return ", ".join(f"{printable(name)} ({plural(count, 'node')})" for name, count in counts)
