"""Lowers a model onto the caller's own values, such as arrays or symbolic expressions."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from itertools import zip_longest
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

from fastonnx._core.graph.bodies import inputs_of, node_label
from fastonnx._core.graph.calls import Arguments, arguments, resolved
from fastonnx._core.graph.constants import constant_tensor
from fastonnx._core.graph.index import Body
from fastonnx._core.records.node import Node
from fastonnx._core.records.tensor import Tensor
from fastonnx._core.schema.domains import canonical_domain
from fastonnx._faults import Fault
from fastonnx._text import listed, quote
from fastonnx.diagnostics import Code
from fastonnx.model.graph import Graph
from fastonnx.model.model import Model, require_model
from fastonnx.model.sparse import SparseTensor, as_array
from fastonnx.transforms.translating.plan import Handler, Handlers, PlannedNode, TranslationPlan

if TYPE_CHECKING:
    from numpy.typing import NDArray

Converter: TypeAlias = Callable[[Tensor | SparseTensor], Any]

_UNKNOWN_INPUTS = Fault(Code.UNKNOWN_NAME, "the model has no input {names}; its inputs are {known}")
_MISSING_INPUTS = Fault(Code.UNDEFINED_VALUE, "no value is given for input {names}")
_NO_OPSET = Fault(Code.MISSING_OPSET, "no opset is imported for domain {domain}")
_NO_VALUE = Fault(
    Code.SCHEMA_MISMATCH,
    "a Constant needs one output, and one attribute that holds a tensor, numbers or strings",
)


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
    plan = TranslationPlan(model, handlers)
    graph = model.graph
    known = {value.name: None for value in graph.inputs}
    if unknown := [name for name in inputs if name not in known]:
        raise _UNKNOWN_INPUTS.error(names=listed(unknown), known=listed(known))
    if missing := [value.name for value in graph.required_inputs if value.name not in inputs]:
        raise _MISSING_INPUTS.error(names=listed(missing))
    outputs = _Translation(plan, constant or as_array).graph(
        _Closure(plan.index.main, {}, _NO_CALL), inputs
    )
    return {value.name: output for value, output in zip(graph.outputs, outputs, strict=True)}


class _Constant:
    """A tensor that becomes the caller's kind of value when it is first used."""

    def __init__(self, tensor: Tensor | SparseTensor, convert: Converter) -> None:
        self.tensor, self._convert = tensor, convert

    @cached_property
    def value(self) -> Any:
        return self._convert(self.tensor)


class _Call(NamedTuple):
    """The attributes of the function call that is being translated, and the graphs in them."""

    attributes: Arguments
    graphs: Mapping[Graph, _Closure]


class _Closure(NamedTuple):
    """A graph, with the values that it captures and the call in which it was written."""

    body: Body
    captured: Mapping[int, Any]
    call: _Call


_NO_CALL = _Call({}, {})


class TranslationContext:
    """What a handler may ask about the node that it is given. `translate` makes these."""

    __slots__ = ("_graphs", "_inputs", "_node", "_opset", "_run")

    def __init__(
        self,
        run: _Translation,
        node: Node,
        inputs: Sequence[Any],
        opset: int | None,
        graphs: Mapping[Graph, _Closure],
    ) -> None:
        self._run, self._node, self._inputs = run, node, inputs
        self._opset, self._graphs = opset, graphs

    @property
    def opset(self) -> int:
        """The version of the node's domain, as the model or the function around it imports it."""
        if self._opset is None:
            domain = quote(canonical_domain(self._node.domain))
            raise _NO_OPSET.error(self._node._site(), domain=domain)
        return self._opset

    def constant(self, index: int) -> NDArray[Any] | None:
        """Return an input as an array if the model stores it. None if it is computed or absent."""
        value = self._inputs[index] if index < len(self._inputs) else None
        return as_array(value.tensor) if isinstance(value, _Constant) else None

    def evaluate(self, graph: Graph, /, *inputs: Any) -> tuple[Any, ...]:
        """Translate one of the node's subgraphs on these inputs, with the values it captures.

        This may be called any number of times, also after the handler has returned.
        """
        if graph not in self._graphs:
            raise ValueError(f"{graph!r} is not a subgraph of {self._node!r}")
        given = dict(zip((value.name for value in graph.inputs), inputs, strict=False))
        lacks = any(value.name not in given for value in graph.required_inputs)
        if lacks or len(inputs) > len(graph.inputs):
            raise TypeError(f"{graph!r} was given {len(inputs)} inputs")
        return self._run.graph(self._graphs[graph], given)


class _Translation:
    """One translation. Values go by their numbers, and each is the caller's or a `_Constant`."""

    def __init__(self, plan: TranslationPlan, convert: Converter) -> None:
        self._plan, self._index, self._convert = plan, plan.index, convert
        self._defaults = {
            function: {body.record: _Closure(body, {}, _NO_CALL) for body in bodies}
            for function, bodies in plan.defaults.items()
        }

    def graph(self, closure: _Closure, inputs: Mapping[str, Any]) -> tuple[Any, ...]:
        body, values = closure.body, dict(closure.captured)
        values.update((v, _Constant(tensor, self._convert)) for v, tensor in body.weights.values())
        values.update((self._index.find(body, name), given) for name, given in inputs.items())
        return tuple(map(_public, self._body(body, values, closure.call)))

    def _body(self, body: Body, values: dict[int, Any], call: _Call) -> list[Any]:
        for step in self._plan.steps[body]:
            try:
                results = self._step(step, values, call)
            except Exception as error:
                where = f"{node_label(step.node)} of {quote(body.record.name)}"
                error.add_note(
                    f"while translating {where}, which makes {listed(step.node.outputs)}"
                )
                raise
            values.update(pair for pair in zip(step.outputs, results, strict=False) if pair[0])
            del results
            for value in step.last_reads:
                del values[value]
        return [values[value] if value else None for value in self._index.results(body)]

    def _step(self, step: PlannedNode, values: dict[int, Any], call: _Call) -> Sequence[Any]:
        node, action = step.node, step.action
        inputs = [values[value] if value else None for value in step.inputs]
        captured = {value: values[value] for value in step.captures}
        for value in captured.values():
            _public(value)  # made here, since a value made in a subgraph may be valid only there
        graphs = {body.record: _Closure(body, captured, call) for body in step.subgraphs}
        if any(attribute.ref_attr_name for attribute in node.attributes.values()):
            node = node.replace(attributes=resolved(node.attributes, call.attributes))
            graphs = {**call.graphs, **graphs}
        if action is None:
            tensor = len(node.outputs) == 1 and constant_tensor(node.attributes, node.outputs[0])
            if not isinstance(tensor, Tensor | SparseTensor):
                raise _NO_VALUE.error(node._site())
            return [_Constant(tensor, self._convert)]
        if isinstance(action, Body):
            given = dict(zip_longest(inputs_of(action), inputs))
            inner = _Call(arguments(action, node.attributes), self._defaults[action] | graphs)
            return self._body(action, given, inner)
        context = TranslationContext(self, node, inputs, step.opset, graphs)
        return _handle(action, context, node, inputs)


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
    return value.value if isinstance(value, _Constant) else value
