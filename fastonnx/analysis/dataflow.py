"""Who makes each value of a graph, and who reads it."""

from collections.abc import Set

from fastonnx._core.graph.flow import Flow
from fastonnx._core.graph.regions import shape_nodes
from fastonnx._core.records.node import Node
from fastonnx.analysis.ordering import run_order
from fastonnx.model.function import Function
from fastonnx.model.graph import Graph


class Dataflow:
    """The edges of one graph or function, which need not be sorted or valid.

    A node reads its inputs, and the values that its subgraphs capture from outside.
    """

    def __init__(self, graph: Graph | Function) -> None:
        if not isinstance(graph, Graph | Function):
            raise TypeError(
                f"Dataflow takes a Graph, such as model.graph, not a {type(graph).__name__}"
            )
        self._graph = graph
        self._flow = flow = Flow(graph)
        self._captures = {flow.nodes[index]: names for index, names in flow.captures.items()}

    def producer(self, value: str) -> Node | None:
        """Return the node that makes a value, or None if no node of this graph does."""
        index = self._flow.producer(value)
        return None if index is None else self._flow.nodes[index]

    def consumers(self, value: str) -> tuple[Node, ...]:
        """Return the nodes that read a value, once each, in file order."""
        return tuple(map(self._flow.nodes.__getitem__, self._flow.consumers(value)))

    def captures(self, node: Node) -> tuple[str, ...]:
        """Return the values that a node's subgraphs, at any depth, take from outside it."""
        return self._captures.get(node, ())

    def sorted_nodes(self) -> tuple[Node, ...]:
        """Return the nodes in an order that runs, as near to the file's as can be.

        Raises:
            InvalidModelError: There is a cycle, or a value is defined twice.
        """
        return tuple(map(self._flow.nodes.__getitem__, run_order(self._flow)))

    def shape_nodes(self) -> Set[Node]:
        """Return the small computations on shapes, which are better left on the CPU.

        They start at the outputs of Shape and Size, and take in arithmetic and indexing on those
        and on constants of up to 100 elements, unless in floats of under 32 bits. A Shape of a
        computed tensor is not among them: it stays with that tensor, so that only the shape has
        to be copied. The set iterates in an order that runs.
        """
        flow, graph = self._flow, self._graph
        weights = graph.initializers.values() if isinstance(graph, Graph) else ()
        indices = shape_nodes(flow, run_order(flow), weights)
        return dict.fromkeys(map(flow.nodes.__getitem__, indices)).keys()

    def __repr__(self) -> str:
        return f"Dataflow({self._graph!r})"
