"""Who makes each value of a graph, and who reads it."""

from collections.abc import Set

from fastonnx._core.graph.index import Index
from fastonnx._core.records.node import Node
from fastonnx._core.records.walk import find_all
from fastonnx.analysis.shape_nodes import shape_nodes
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
        self._index = index = Index(graph)
        nodes = index.control_flow_nodes(index.nodes(index.main))
        self._control_flow = dict(zip(index.records(nodes), nodes, strict=True))

    def producer(self, value: str) -> Node | None:
        """Return the node that makes a value, or None if no node of this graph does."""
        node = self._index.producer(self._find(value))
        return None if node is None else self._index.record(node)

    def consumers(self, value: str) -> tuple[Node, ...]:
        """Return the nodes that read a value, once each, in file order."""
        return tuple(self._index.records(self._index.consumers(self._find(value))))

    def captures(self, node: Node) -> tuple[str, ...]:
        """Return the values that a node's subgraphs, at any depth, take from outside it."""
        if node in self._control_flow:
            return tuple(self._index.names(self._index.captures(self._control_flow[node])))
        if next(find_all(node, "Graph"), None) is None:
            return ()
        alone = Index(Graph(nodes=[node]))  # it is from another graph, such as a copy of this one
        return tuple(alone.names(alone.captures(0)))

    def sorted_nodes(self) -> tuple[Node, ...]:
        """Return the nodes in an order that runs, as near to the file's as can be.

        Raises:
            InvalidModelError: There is a cycle, or a value is defined twice.
        """
        return tuple(self._index.records(self._index.order(self._index.main)))

    def shape_nodes(self) -> Set[Node]:
        """Return the small computations on shapes, which are better left on the CPU.

        They start at the outputs of Shape and Size, and take in arithmetic and indexing on those
        and on constants of up to 100 elements, unless in floats of under 32 bits. A Shape of a
        computed tensor is not among them: it stays with that tensor, so that only the shape has
        to be copied. The set iterates in an order that runs.
        """
        index = self._index
        return dict.fromkeys(index.records(shape_nodes(index, index.order(index.main)))).keys()

    def _find(self, name: str) -> int:
        return self._index.find(self._index.main, name)

    def __repr__(self) -> str:
        return f"Dataflow({self._index.root!r})"
