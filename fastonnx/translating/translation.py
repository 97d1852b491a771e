"""Lowers a model onto the caller's own values, such as arrays or symbolic expressions."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from itertools import zip_longest
from typing import TYPE_CHECKING, Any, NamedTuple

from fastonnx._core.graph.flow import subgraphs
from fastonnx._core.records.attribute import Attribute
from fastonnx._core.records.node import Node
from fastonnx._core.schema.domains import canonical_domain, canonical_opsets
from fastonnx._faults import Fault
from fastonnx._text import listed, quote
from fastonnx.analysis.constants import Constant, Converter, as_array, constant_tensor
from fastonnx.diagnostics import Code
from fastonnx.model.function import Function
from fastonnx.model.graph import Graph
from fastonnx.model.model import Model, require_model
from fastonnx.translating.plan import (
    Handler,
    Handlers,
    Plan,
    Step,
    default_graphs,
    operator_name,
)

if TYPE_CHECKING:
    from numpy.typing import NDArray

_UNKNOWN_INPUTS = Fault(Code.UNKNOWN_NAME, "the model has no input {names}; its inputs are {known}")
_MISSING_INPUTS = Fault(Code.UNDEFINED_VALUE, "no value is given for input {names}")
_NO_OPSET = Fault(Code.MISSING_OPSET, "no opset is imported for domain {domain}")


def translate(
    model: Model,
    handlers: Handlers,
    inputs: Mapping[str, Any],
    *,
    constant: Converter | None = None,
) -> dict[str, Any]:
    """Call a handler for each node, in an order that runs, and return the outputs by name.

    Args:
        handlers: By `op_type`, or by `(domain, op_type)`. Each is called as
            `handler(context, node, *inputs)`, with None for an omitted input, and returns the
            output, or a tuple of several. Constant nodes and the model's own functions need none.
        inputs: A value for each required input, and for any other that is to be overridden.
        constant: Makes a value of a `Tensor` or a `SparseTensor`. The default makes an array.

    Raises:
        UnsupportedError: Operators have no handler. It lists all, and no handler has run.
    """
    require_model(model)
    if not isinstance(inputs, Mapping):
        raise TypeError(f"inputs are a mapping from name to value, not a {type(inputs).__name__}")
    run = _Run(Plan(model, handlers), constant or as_array)
    graph = model.graph
    known = {value.name: None for value in graph.inputs}
    if unknown := [name for name in inputs if name not in known]:
        raise _UNKNOWN_INPUTS.error(names=listed(unknown), known=listed(known))
    if missing := [value.name for value in graph.required_inputs if value.name not in inputs]:
        raise _MISSING_INPUTS.error(names=listed(missing))
    outputs = run.graph(graph, _Frame({}, canonical_opsets(model.opsets), {}, {}), inputs)
    return {value.name: output for value, output in zip(graph.outputs, outputs, strict=True)}


class _Frame(NamedTuple):
    """What the nodes of one evaluation of a graph or function can see."""

    values: dict[str, Any]
    opsets: Mapping[str, int]
    attributes: Mapping[str, Attribute]
    """Those of the function call that is being translated."""
    frames: Mapping[Graph, _Frame]
    """For each graph in those attributes, the frame where it was written."""


class TranslationContext:
    """What a handler may ask about the node that it is given. `translate` makes these."""

    __slots__ = ("_frames", "_inputs", "_node", "_opsets", "_run")

    def __init__(
        self,
        run: _Run,
        node: Node,
        inputs: Sequence[Any],
        opsets: Mapping[str, int],
        frames: Mapping[Graph, _Frame],
    ) -> None:
        self._run, self._node, self._inputs = run, node, inputs
        self._opsets, self._frames = opsets, frames

    @property
    def opset(self) -> int:
        """The version of the node's domain, as the model or the function around it imports it."""
        domain = canonical_domain(self._node.domain)
        if domain not in self._opsets:
            raise _NO_OPSET.error(self._node._site(), domain=quote(domain))
        return self._opsets[domain]

    def constant(self, index: int) -> NDArray[Any] | None:
        """Return an input as an array if the model stores it. None if it is computed or absent."""
        value = self._inputs[index] if index < len(self._inputs) else None
        return as_array(value.tensor) if isinstance(value, Constant) else None

    def evaluate(self, graph: Graph, /, *inputs: Any) -> tuple[Any, ...]:
        """Translate one of the node's subgraphs on these inputs, with the values it captures.

        This may be called any number of times, also after the handler has returned.
        """
        if graph not in self._frames:
            raise ValueError(f"{graph!r} is not a subgraph of {self._node!r}")
        given = dict(zip((value.name for value in graph.inputs), inputs, strict=False))
        lacks = any(value.name not in given for value in graph.required_inputs)
        if lacks or len(inputs) > len(graph.inputs):
            raise TypeError(f"{graph!r} was given {len(inputs)} inputs")
        return self._run.graph(graph, self._frames[graph], given)


class _Run:
    """One translation. In its frames, a value is the caller's or a `Constant`."""

    def __init__(self, plan: Plan, convert: Converter) -> None:
        self._bodies, self._convert = plan.bodies, convert

    def graph(self, graph: Graph, outer: _Frame, inputs: Mapping[str, Any]) -> tuple[Any, ...]:
        frame = outer._replace(values=dict(outer.values))
        for tensors in (graph.initializers, graph.sparse_initializers):
            frame.values.update((name, Constant(t, self._convert)) for name, t in tensors.items())
        frame.values.update(inputs)
        return tuple(map(_public, self._body(graph, frame)))

    def _body(self, scope: Graph | Function, frame: _Frame) -> list[Any]:
        body, values = self._bodies[scope], frame.values
        for step in body.steps:
            try:
                self._step(step, frame)
            except Exception as error:
                name = f" {quote(step.node.name)}" if step.node.name else ""
                where = f"{operator_name(step.node)} node{name} of {quote(scope.name)}"
                error.add_note(
                    f"while translating {where}, which makes {listed(step.node.outputs)}"
                )
                raise
            for name in step.last_reads:
                del values[name]
        return [values[name] if name else None for name in body.outputs]

    def _step(self, step: Step, frame: _Frame) -> None:
        node, frames = _resolved(step, frame)
        inputs = [frame.values[name] if name else None for name in node.inputs]
        if step.action is None:
            results: Sequence[Any] = [Constant(constant_tensor(node), self._convert)]
        elif isinstance(step.action, Function):
            results = self._call(step.action, node, inputs, frame, frames)
        else:
            context = TranslationContext(self, node, inputs, frame.opsets, frames)
            results = _handle(step.action, context, node, inputs)
        frame.values.update(pair for pair in zip(node.outputs, results, strict=False) if pair[0])

    def _call(
        self,
        function: Function,
        node: Node,
        inputs: list[Any],
        caller: _Frame,
        frames: Mapping[Graph, _Frame],
    ) -> list[Any]:
        opsets = {**caller.opsets, **canonical_opsets(function.opsets)}
        attributes = {**function.attribute_defaults, **node.attributes}
        defaults = dict.fromkeys(default_graphs(function), _Frame({}, opsets, {}, {}))
        values = dict(zip_longest(function.inputs, inputs))
        return self._body(function, _Frame(values, opsets, attributes, {**defaults, **frames}))


def _resolved(step: Step, frame: _Frame) -> tuple[Node, dict[Graph, _Frame]]:
    """Return a node with values in place of attribute references, and each subgraph's frame."""
    node = step.node
    if not node.attributes:
        return node, {}
    captured = {name: frame.values[name] for name in step.captures}
    for value in captured.values():
        _public(value)  # made now, since a value made inside a subgraph may be valid only there
    frames = dict.fromkeys(subgraphs(node), frame._replace(values=captured))
    if not any(attribute.ref_attr_name for attribute in node.attributes.values()):
        return node, frames
    # An attribute that refers to one which the call lacks is absent.
    attributes = {
        name: frame.attributes.get(own.ref_attr_name) if own.ref_attr_name else own
        for name, own in node.attributes.items()
    }
    return node.replace(attributes=attributes), {**frame.frames, **frames}


def _handle(
    handler: Handler, context: TranslationContext, node: Node, inputs: list[Any]
) -> Sequence[Any]:
    result = handler(context, node, *map(_public, inputs))
    several = type(result) is tuple or (len(node.outputs) > 1 and isinstance(result, list | tuple))
    results = result if several else (result,)
    if any(node.outputs[len(results) :]):
        raise ValueError(
            f"the handler returned {len(results)} of the node's {len(node.outputs)} outputs; "
            "return several as a tuple"
        )
    return results


def _public(value: Any) -> Any:
    return value.value if isinstance(value, Constant) else value
