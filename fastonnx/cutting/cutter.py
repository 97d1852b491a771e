"""Makes models of some of a model's nodes, with just the weights and functions that they use."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from functools import cached_property
from itertools import chain
from typing import Any

from fastonnx._core.graph.flow import Flow, subgraphs
from fastonnx._core.records.node import Node
from fastonnx._core.records.record import Record
from fastonnx._faults import Fault
from fastonnx._text import quote
from fastonnx.analysis.names import NameMaker
from fastonnx.diagnostics import Code
from fastonnx.editing.sorting import arranged
from fastonnx.model.function import Function
from fastonnx.model.graph import Graph
from fastonnx.model.model import Model
from fastonnx.model.value_info import ValueInfo
from fastonnx.reading.loading import load
from fastonnx.writing.saving import to_bytes

_UNDEFINED_VALUE = Fault(
    Code.UNDEFINED_VALUE,
    "{name} is needed, but no input, initializer or node defines it",
    "the model is broken; `fastonnx check` says where",
)

_LISTS = (
    "node",
    "input",
    "output",
    "value_info",
    "initializer",
    "sparse_initializer",
    "quantization_annotation",
)


def require_defined(flow: Flow, names: Iterable[str]) -> None:
    """Raise for the first name that the graph gives no value."""
    for name in names:
        if not flow.defines(name):
            raise _UNDEFINED_VALUE.error(name=quote(name))


def direct_calls(model: Model, nodes: Iterable[Node]) -> set[Function]:
    """Return the functions that some nodes call, themselves or in their subgraphs."""
    if not model.functions:
        return set()
    called = (model.function(n.op_type, n.domain, n.overload) for n in _with_nested(nodes))
    return set(filter(None, called))


def with_callees(model: Model, functions: Iterable[Function]) -> set[Function]:
    """Return some functions and all that they call, however indirectly."""
    found = set(functions)
    pending = list(found)
    while pending:
        new = direct_calls(model, pending.pop().all_nodes()) - found
        found |= new
        pending += new
    return found


def _with_nested(nodes: Iterable[Node]) -> Iterator[Node]:
    for node in nodes:
        yield node
        for graph in subgraphs(node):
            yield from graph.all_nodes()


class _Index:
    """Picks entries of a list by key, in file order, at a cost that follows the picks."""

    def __init__(self, records: tuple[Record, ...], key: Callable[[Any], object]) -> None:
        self._records = records
        self._positions = defaultdict(list)
        for position, record in enumerate(records):
            self._positions[key(record)].append(position)

    def pick(self, keys: Iterable[object]) -> tuple[Any, ...]:
        if not self._records:
            return ()
        positions = {position for key in keys for position in self._positions.get(key, ())}
        return tuple(self._records[position] for position in sorted(positions))


class Cutter:
    """Makes any number of models from one, each at a cost that follows its own size."""

    def __init__(self, model: Model, flow: Flow) -> None:
        self._model, self._flow, self._maker = model, flow, NameMaker(model)
        graph = model.graph
        self._inputs, self._value_info, self._dense, self._sparse = (
            _Index(graph._get(field), lambda record: record.name)
            for field in ("input", "value_info", "initializer", "sparse_initializer")
        )
        self._annotations = _Index(graph.quantization_annotations, lambda a: a.tensor_name)
        self._functions = _Index(model.functions, lambda function: function)

    def is_weight(self, name: str) -> bool:
        """Tell whether a name is that of an initializer."""
        graph = self._model.graph
        return name in graph.initializers or name in graph.sparse_initializers

    def cut(
        self,
        indices: list[int],
        inputs: list[ValueInfo],
        outputs: list[ValueInfo],
        weights: Collection[str],
    ) -> Model:
        """Return a model of these nodes. Weights that the graph lists as inputs stay listed."""
        given = {value.name for value in inputs}
        nodes = self._nodes(indices, given)

        def made() -> Iterator[str]:
            return (name for node in nodes for name in node.outputs)

        annotations = self._annotations.pick(chain(made(), given, weights))
        parameters = (name for entry in annotations for name in entry.parameters.values())
        weights = {*weights, *(n for n in parameters if self.is_weight(n) and n not in given)}
        edge = given.union(value.name for value in outputs)
        inner = (name for name in chain(made(), weights) if name not in edge)
        graph = self._shell._edit(
            {
                "node": nodes,
                "input": (*inputs, *self._inputs.pick(weights - given)),
                "output": tuple(outputs),
                "value_info": self._value_info.pick(inner),
                "initializer": self._dense.pick(weights),
                "sparse_initializer": self._sparse.pick(weights),
                "quantization_annotation": annotations,
            }
        )
        functions = self._functions.pick(
            with_callees(self._model, direct_calls(self._model, nodes))
        )
        return self._model._edit({"graph": graph, "functions": functions, "training_info": ()})

    @cached_property
    def _shell(self) -> Graph:
        """The graph without its lists, in bytes of its own.

        An edited record is written by a walk over its original, which many parts cannot afford.
        """
        graph = self._model.graph._edit(dict.fromkeys(_LISTS, ()))
        return load(to_bytes(Model(graph, ir_version=1, opsets={}))).graph

    def _nodes(self, indices: list[int], inputs: set[str]) -> tuple[Node, ...]:
        """Return the nodes, such that neither they nor their subgraphs define an input again."""
        flow = self._flow
        cut = {name for name in inputs if flow.producer(name) is not None}
        makers = set(map(flow.producer, cut))
        nodes = arranged(flow, indices, self._maker, cut)
        for position, index in enumerate(indices if cut else ()):
            if index in makers:  # another of its outputs is needed
                node = nodes[position]
                names = (self._maker.like(n) if n in cut else n for n in node.outputs)
                nodes[position] = node.replace(outputs=names)
        return tuple(nodes)
