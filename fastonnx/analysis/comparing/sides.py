"""One model of a comparison, and one graph or function of it. Values go by their numbers."""

from collections import defaultdict
from functools import cache

from fastonnx._core.graph.constants import constant_tensor
from fastonnx._core.graph.index import Body, Index, Operator, few_records
from fastonnx._core.records.node import Node
from fastonnx._text import abridged
from fastonnx.analysis.comparing.distance import Weight
from fastonnx.model.model import Model

_LONGEST_ORIGIN = 400  # it is repeated for each reader


class ComparedModel:
    """One model. A Constant is a weight, not a node.

    Args:
        operators: Numbers for operators, which both models share. A name may be long to compare.

    Attributes:
        roots: The bodies that no node holds, by their record.
        explained: The values that differ by a change which is already listed.
        compared: The weights that have been compared.
    """

    def __init__(self, model: Model, operators: dict[str, int]) -> None:
        self.index = Index(model)
        self.roots = {body.record: body for body in self.index.bodies if body.control_flow_node < 0}
        self.explained: set[int] = set()
        self.compared: set[int] = set()
        self.records: dict[int, Node] = {}
        self.weight, self._made_by = cache(self._weight), cache(self._short_text)
        self.number = cache(lambda op: operators.setdefault(operator_text(op), len(operators)))
        self._positions = cache(lambda body: {v: i for i, v in enumerate(self.inputs(body))})

    def _weight(self, value: int) -> Weight | None:
        index, node = self.index, self.index.producer(value)
        if node is None:
            return index.weight(value)
        if index.operator(node).is_constant and len(index.outputs(node)) == 1:
            return constant_tensor(index.attributes(node))
        return None

    def inputs(self, body: Body) -> list[int]:
        """Return the inputs that a caller must give."""
        return [value for value, _ in body.inputs.values() if self.weight(value) is None]

    def record(self, node: int) -> Node:
        """Return a node."""
        return self.records.get(node) or self.index.record(node)

    def text(self, node: int) -> str:
        """Return `Op(inputs) -> outputs`."""
        record, operator = self.record(node), operator_text(self.index.operator(node))
        return f"{operator}({', '.join(record.inputs)}) -> {', '.join(record.outputs)}"

    def _short_text(self, node: int) -> str:
        return abridged(self.text(node), _LONGEST_ORIGIN)

    def origin(self, value: int) -> str:
        """Return the node that makes a value, or else its name."""
        node = self.index.producer(value)
        return self.index.name(value) if node is None else self._made_by(node)

    def source(self, value: int) -> str:
        """Return a value's name, and where it comes from."""
        name = self.index.name(value)
        if self.weight(value) is not None:
            return f"{name} as a weight"
        if self.index.is_input(value):
            return f"{name} as input {self._positions(self.index.owner(value))[value]}"
        defined = self.index.is_defined(value)
        return f"{name} from {self.origin(value)}" if defined else f"{name} undefined"


class Side:
    """The nodes of a body that are still to be paired, by their place in an order that runs.

    Attributes:
        nodes: Their numbers in the index.
        reads: By node, its inputs and then its captures.
        producers: The node that makes each value.
        readers: The nodes and slots that read each value.
        weights: The body's own, without those of Constants that are not among the given nodes.
    """

    def __init__(self, model: ComparedModel, body: Body, nodes: list[int]) -> None:
        self.model, self.body, index = model, body, model.index
        self.weights = [value for value, _ in body.weights.values()]
        self.nodes: list[int] = []
        self.operators: list[int] = []
        self.reads: list[list[int]] = []
        self.outputs: list[list[int]] = []
        self.producers: dict[int, int] = {}
        self.readers: dict[int, list[tuple[int, int]]] = defaultdict(list)
        model.records |= few_records(index, body, nodes)
        for node in nodes:
            operator, outputs = index.operator(node), index.outputs(node)
            if operator.is_constant and outputs and model.weight(outputs[0]) is not None:
                self.weights.append(outputs[0])
                continue
            place, reads = len(self.nodes), used_slots(index.inputs(node)) + index.captures(node)
            self.nodes.append(node)
            self.operators.append(model.number(operator))
            self.reads.append(reads)
            self.outputs.append(outputs)
            for slot, value in enumerate(reads):
                self.readers[value].append((place, slot))
            self.producers.update((value, place) for value in outputs if value)

    def set_aside(self) -> list[str]:
        """Name what these nodes and the body's outputs take from the body's other nodes."""
        index = self.model.index
        return [
            index.name(value)
            for value in (*self.readers, *index.results(self.body))
            if value not in self.producers
            and index.producer(value) is not None
            and index.owner(value) is self.body
            and self.model.weight(value) is None
        ]


def operator_text(operator: Operator) -> str:
    """Return `Relu`, `domain::op` or `domain::op:overload`."""
    return f"{operator.id}:{operator.overload}" if operator.overload else operator.id


def used_slots(values: list[int]) -> list[int]:
    """Drop the omitted slots at the end, which mean the same as no slots."""
    while values and not values[-1]:
        values.pop()
    return values
