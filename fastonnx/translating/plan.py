"""Prepares a model for translation: the order of its nodes, and who handles each."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeAlias

from fastonnx._core.graph.flow import Flow, subgraphs
from fastonnx._core.records.node import Node
from fastonnx._core.schema.domains import canonical_domain, operator_id
from fastonnx._faults import Fault
from fastonnx._text import printable, quote
from fastonnx.analysis.ordering import run_order
from fastonnx.diagnostics import Code
from fastonnx.model.function import Function
from fastonnx.model.graph import Graph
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


class Step(NamedTuple):
    """One node. `action` is its handler, the function that it calls, or None for a Constant."""

    node: Node
    action: Handler | Function | None
    captures: tuple[str, ...]
    last_reads: list[str]
    """The values that nothing needs after this node."""


class Body(NamedTuple):
    """A graph or function, ready to run."""

    steps: list[Step]
    outputs: tuple[str, ...]
    free: list[str]
    """The values that it takes from around it."""
    height: int
    """How deep the calls and subgraphs below it go."""


class Plan:
    """The bodies that a model can reach. Making a plan raises for whatever would stop it."""

    def __init__(self, model: Model, handlers: Handlers) -> None:
        self._model = model
        self._handlers = {_operator(key): _callable(key, value) for key, value in handlers.items()}
        self._missing: list[Node] = []
        self._open: set[Graph | Function] = set()
        self.bodies: dict[Graph | Function, Body] = {}
        self._visit_closed(model.graph)
        if self._missing:
            raise _NO_HANDLER.error(self._missing[0]._site(), operators=_tally(self._missing))

    def _visit_closed(self, scope: Graph | Function) -> Body:
        """Plan a scope that can see nothing around it."""
        body = self._visit(scope)
        if body.free:
            raise _UNDEFINED.error(scope._site(), name=quote(body.free[0]))
        return body

    def _visit(self, scope: Graph | Function) -> Body:
        if scope in self._open:
            raise _RECURSIVE.error(scope._site(), name=quote(scope.name))
        below = self.bodies[scope].height if scope in self.bodies else 0
        if len(self._open) + below > _MAX_NESTING:
            raise _TOO_DEEP.error(scope._site(), limit=_MAX_NESTING)
        if scope not in self.bodies:
            self._open.add(scope)
            self.bodies[scope] = self._body(scope)
            self._open.remove(scope)
        return self.bodies[scope]

    def _body(self, scope: Graph | Function) -> Body:
        flow = Flow(scope)
        steps, inner = [], []
        for index in run_order(flow):
            node = flow.nodes[index]
            action = self._action(node)
            steps.append(Step(node, action, flow.captures.get(index, ()), []))
            if isinstance(action, Function):
                inner.append(self._visit_closed(action))
            inner.extend(map(self._visit, subgraphs(node)))
        if isinstance(scope, Function):
            outputs = scope.outputs
            inner.extend(map(self._visit_closed, default_graphs(scope)))
        else:
            outputs = tuple(value.name for value in scope.outputs)
        _note_last_reads(steps, outputs)
        height = max((body.height + 1 for body in inner), default=0)
        return Body(steps, outputs, flow.free(), height)

    def _action(self, node: Node) -> Handler | Function | None:
        operator = canonical_domain(node.domain), node.op_type
        if operator in self._handlers:
            return self._handlers[operator]
        function = self._model.function(node.op_type, node.domain, node.overload)
        if function is not None:
            _require_fit(node, function)
        elif operator != ("", "Constant"):
            self._missing.append(node)
        return function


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
        found, limit = len(getattr(node, what)), len(getattr(function, what))
        if found > limit:
            name = quote(function.name)
            raise _TOO_MANY.error(node._site(), found=found, what=what, name=name, limit=limit)


def default_graphs(function: Function) -> tuple[Graph, ...]:
    """Return the graphs among the defaults of a function's attributes."""
    return subgraphs(Node(function.name, attributes=function.attribute_defaults.values()))


def _note_last_reads(steps: list[Step], outputs: tuple[str, ...]) -> None:
    needed = {"", *outputs}
    for node, _, captures, last_reads in reversed(steps):
        for name in (*node.outputs, *node.inputs, *captures):
            if name not in needed:
                needed.add(name)
                last_reads.append(name)


def operator_name(node: Node) -> str:
    """Return a node's operator as it stands in a message."""
    return printable(operator_id(node.domain, node.op_type))


def _tally(nodes: list[Node]) -> str:
    counts = sorted(Counter(map(operator_name, nodes)).items())
    return ", ".join(f"{name} ({count:,} node{'s' * (count > 1)})" for name, count in counts)
