"""One graph or function of a comparison, reduced to what gives it meaning."""

from __future__ import annotations

from collections import defaultdict

from fastonnx._core.graph.flow import Flow
from fastonnx._core.records.node import Node
from fastonnx._core.schema.domains import operator_id
from fastonnx.analysis.constants import constant_tensor
from fastonnx.analysis.ordering import run_order
from fastonnx.comparing.distance import Weight
from fastonnx.model.function import Function
from fastonnx.model.graph import Graph


class Side:
    """Nodes in an order that runs, by their index in it. A Constant is a weight, not a node.

    Attributes:
        reads: By node, its inputs and then its captures.
        makers: The node and slot that make each value.
        readers: The nodes and slots that read each value.
    """

    def __init__(self, body: Graph | Function, parent: Side | None) -> None:
        self.parent = parent
        self.weights: dict[str, Weight] = {}
        if isinstance(body, Function):
            self.inputs, self.outputs = list(body.inputs), list(body.outputs)
        else:
            self.inputs = [value.name for value in body.required_inputs]
            self.outputs = [value.name for value in body.outputs]
            self.weights.update({**body.initializers, **body.sparse_initializers})
        self.nodes: list[Node] = []
        self.operators: list[str] = []
        self.reads: list[tuple[str, ...]] = []
        self.makers: dict[str, tuple[int, int]] = {}
        self.readers: dict[str, list[tuple[int, int]]] = defaultdict(list)
        self._flow = flow = Flow(body)
        for index in run_order(flow):
            self._add(flow.nodes[index], flow.captures.get(index, ()))

    def _add(self, node: Node, captures: tuple[str, ...]) -> None:
        operator, index = operator_of(node), len(self.nodes)
        if operator == "Constant" and _holds_value(node):
            self.weights[node.outputs[0]] = constant_tensor(node)
            return
        reads = used_slots(node.inputs) + captures
        self.nodes.append(node)
        self.operators.append(operator)
        self.reads.append(reads)
        for slot, name in enumerate(reads):
            self.readers[name].append((index, slot))
        self.makers.update((name, (index, slot)) for slot, name in enumerate(node.outputs) if name)

    def owner(self, name: str) -> Side | None:
        """Return the scope that defines a name: this one, one further out, or none."""
        side: Side | None = self
        while side is not None and not side._flow.defines(name):
            side = side.parent
        return side


def operator_of(node: Node) -> str:
    """Return `Relu`, `domain::op` or `domain::op:overload`."""
    operator = operator_id(node.domain, node.op_type)
    return f"{operator}:{node.overload}" if node.overload else operator


def used_slots(names: tuple[str, ...]) -> tuple[str, ...]:
    """Drop the omitted slots at the end, which mean the same as no slots."""
    end = len(names)
    while end and not names[end - 1]:
        end -= 1
    return names[:end]


def _holds_value(node: Node) -> bool:
    values = [attribute.value for attribute in node.attributes.values()]
    return len(values) == len(node.outputs) == 1 and values[0] is not None
