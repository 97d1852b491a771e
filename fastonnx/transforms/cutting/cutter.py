"""Makes models of some of a model's nodes, with just the weights and functions that they use."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import chain
from typing import Any, NamedTuple

from fastonnx._core.graph.calls import CallGraph
from fastonnx._core.graph.index import Index
from fastonnx._core.records.node import Node
from fastonnx._core.records.record import Record
from fastonnx._faults import Fault
from fastonnx._text import quote
from fastonnx.diagnostics import Code
from fastonnx.io.reading.loading import load
from fastonnx.io.writing.saving import to_bytes
from fastonnx.model.changing import NAMING_FIELDS
from fastonnx.model.graph import Graph
from fastonnx.model.model import Model
from fastonnx.model.stored import (
    initializers_of,
    sparse_initializers_of,
    with_fields_of,
    with_graph,
    with_parts,
)
from fastonnx.model.types import Type
from fastonnx.model.value_info import ValueInfo
from fastonnx.rewriting.assembly import Assembly

_UNDEFINED_VALUE = Fault(
    Code.UNDEFINED_VALUE,
    "{name} is needed, but no input, initializer or node defines it",
    "the model is broken; `fastonnx check` says where",
)


def require_defined(index: Index, values: Iterable[int]) -> None:
    """Raise for the first value that nothing defines."""
    for value in values:
        if not index.is_defined(value):
            raise _UNDEFINED_VALUE.error(name=quote(index.name(value)))


class Piece(NamedTuple):
    """Some nodes of the main graph, in running order.

    Attributes:
        sizes: Shapes that they read, which `size_nodes` make from the sizes of the inputs.
    """

    nodes: list[int]
    sizes: Collection[int] = ()
    size_nodes: Sequence[Node] = ()


class _Picker:
    """Picks entries of a list by key, in file order, at a cost that follows the picks."""

    def __init__(self, records: Sequence[Record], key: Callable[[Any], object]) -> None:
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
    """Makes any number of models from one, each at a cost that follows its own size.

    Args:
        untrue: The values whose declarations are false. The main graph's lose theirs, and those
            of subgraphs get these types.
        notes: Entries for `value_info`, by name, in place of the model's own.
    """

    def __init__(
        self, index: Index, untrue: Mapping[int, Type | None], notes: Mapping[str, ValueInfo]
    ) -> None:
        model: Model = index.root
        self._model, self._index, self._calls = model, index, CallGraph(index)
        self._untrue = {index.name(value) for value in untrue if index.owner(value) is index.main}
        self._notes = notes
        inner = {v: type_ for v, type_ in untrue.items() if index.owner(v) is not index.main}
        results = {
            node: inner[value]
            for body in set(map(index.owner, inner))
            for node, value in zip(body.outputs, index.results(body), strict=True)
            if value in inner
        }
        self._assembly = Assembly(index, types=inner, output_types=results)
        self._assembly.require_depth()
        graph = model.graph
        weights = initializers_of(graph), sparse_initializers_of(graph)
        self._inputs, self._value_info, self._dense, self._sparse = (
            _Picker(records, lambda record: record.name)
            for records in (graph.inputs, graph.value_info, *weights)
        )
        self._annotations = _Picker(graph.quantization_annotations, lambda a: a.tensor_name)
        self._functions = _Picker(model.functions, lambda function: function)

    def _is_weight(self, name: str) -> bool:
        """Return whether a name is that of an initializer."""
        graph = self._model.graph
        return name in graph.initializers or name in graph.sparse_initializers

    def cut(
        self,
        piece: Piece,
        inputs: list[ValueInfo],
        outputs: list[ValueInfo],
        weights: Collection[str],
    ) -> Model:
        """Return a model of these nodes. Weights that the graph lists as inputs stay listed."""
        given = {value.name for value in inputs}
        ahead = given.union(self._index.names(piece.sizes))
        nodes = tuple(piece.size_nodes) + self._nodes(piece.nodes, ahead)

        def made() -> Iterator[str]:
            return (name for node in nodes for name in node.outputs)

        annotations = self._annotations.pick(chain(made(), given, weights))
        parameters = (name for entry in annotations for name in entry.parameters.values())
        weights = {*weights, *(n for n in parameters if self._is_weight(n) and n not in given)}
        edge = given.union(value.name for value in outputs)
        graph = with_parts(
            self._shell,
            nodes=nodes,
            inputs=(*inputs, *self._inputs.pick(weights - given)),
            outputs=outputs,
            value_info=self._declarations(n for n in chain(made(), weights) if n not in edge),
            initializers=self._dense.pick(weights),
            sparse_initializers=self._sparse.pick(weights),
            annotations=annotations,
        )
        called = self._calls.reached(self._index.callees(piece.nodes))
        functions = self._functions.pick(body.record for body in called)
        return with_graph(self._model, graph).replace(functions=functions, training_info=())

    def _declarations(self, names: Iterable[str]) -> tuple[ValueInfo, ...]:
        notes, new = self._notes, []
        if notes:
            names = list(names)
            new = [notes[name] for name in names if name in notes]
        kept = (name for name in names if name not in self._untrue and name not in notes)
        return (*self._value_info.pick(kept), *new)

    @cached_property
    def _shell(self) -> Graph:
        """The graph without its lists, in bytes of its own.

        An edited record is written by a walk over its original, which many parts cannot afford.
        """
        graph = with_fields_of(self._model.graph, Graph(), ["node", *NAMING_FIELDS["Graph"]])
        return load(to_bytes(Model(graph, ir_version=1, opsets={}))).graph

    def _nodes(self, indices: list[int], inputs: set[str]) -> tuple[Node, ...]:
        """Return the nodes, such that neither they nor their subgraphs define an input again."""
        index = self._index
        values = (index.find(index.main, name) for name in inputs)
        cut = {value for value in values if index.producer(value) is not None}
        nodes = self._assembly.piece(indices, cut)
        # Such a node is here because another of its outputs is needed.
        producers = set(map(index.producer, cut)).intersection(indices) if cut else set()
        for position, number in enumerate(indices if producers else ()):
            if number in producers:
                names = (index.fresh(n) if n in inputs else n for n in nodes[position].outputs)
                nodes[position] = nodes[position].replace(outputs=names)
        return tuple(nodes)
