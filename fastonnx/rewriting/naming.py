"""Chooses the names that values have once an index is turned back into records."""

from collections import defaultdict
from collections.abc import Callable, Collection, Mapping
from functools import cached_property, partial

from fastonnx._core.graph.index import Body, Editor, Index, Operator
from fastonnx._core.records.node import Node
from fastonnx._core.shapes.inferrer import Fact
from fastonnx.model.changing import changed, renamed

GRADIENT = "ai.onnx.preview.training::Gradient"  # its attributes name values
IDENTITY_OF_SEQUENCES, IDENTITY_OF_OPTIONALS = 14, 16  # opsets


def identity_takes(fact: Fact, opset: int) -> bool:
    """Return whether an opset's Identity takes a type. What is unknown counts as a tensor."""
    if fact.kind == "optional":
        takes_item = fact.item is None or identity_takes(fact.item, opset)
        return opset >= IDENTITY_OF_OPTIONALS and takes_item
    if fact.kind == "seq":
        holds_tensors = fact.item is None or fact.item.kind in ("", "tensor")
        return opset >= IDENTITY_OF_SEQUENCES and holds_tensors
    return fact.kind in ("", "tensor")


def with_renamed_mentions(node: Node, operator: Operator, new: Callable[[str], str]) -> Node:
    """Apply `new` to the names of values that a node has outside its inputs and outputs."""
    if node.device_configurations:
        node = renamed(node, new, skip=("input", "output"))
    if operator.id == GRADIENT:
        node = changed(node, attribute=partial(changed, s=new, strings=new))
    return node


class Naming:
    """The names of one rendering of an index.

    Outputs keep their names. A subgraph's value gets a number added where it would clash with an
    outer value that has newly come into its view. An input may shadow, so it gets one only where
    it would hide a value that its graph reads. Operators such as BeamSearch go by the names of
    their graphs' inputs and outputs.

    Attributes:
        names: Those that differ from the index's, by value.
        copies: The outputs that an Identity gives, with their names.
        stale: Nodes whose records may name a value by its old name.
    """

    def __init__(self, index: Index, names: Mapping[int, str]) -> None:
        self._index = index
        self.names: dict[int, str] = {}
        self.copies: dict[int, str] = {}
        self.stale: set[int] = set()
        self._readers: dict[int, set[Body]] = {}
        for name in names.values():
            index.reserve(name)
        self._rename(names)

    def name(self, value: int) -> str:
        """Return the name that a value has here."""
        return self.names.get(value) or self._index.name(value)

    def new_name(self, body: Body, name: str) -> str:
        """Return what has become of a name that a body's records use."""
        return self.names.get(self._index.find(body, name), name)

    def settle(self, orders: Mapping[Body, list[int]]) -> None:
        """Name the values of some bodies, which are to have these nodes in this order."""
        names: dict[int, str] = {}
        for body, nodes in orders.items():
            names |= self._clashes(body, nodes, ())
            names |= self._output_names(body, self._wanted(body))
        self._rename(names)

    def settle_piece(self, nodes: list[int], inputs: Collection[int]) -> None:
        """Name the values of a cut, which has these nodes of the main graph and these inputs."""
        if names := self._clashes(self._index.main, nodes, inputs):
            self._rename(names, self._index.with_nested(self._index.control_flow_nodes(nodes)))

    def settle_copies(self, body: Body) -> None:
        """Find the outputs of a subgraph that need an Identity, and rename nothing."""
        self._output_names(body, {})

    @cached_property
    def to_rebuild(self) -> defaultdict[Body, set[int]]:
        """By body, the nodes that hold a graph or may name a renamed value."""
        by_body = defaultdict(set)
        for body in self._index.bodies:
            if body.control_flow_node >= 0 and body.parent:
                by_body[body.parent].add(body.control_flow_node)
        return by_body

    @cached_property
    def _shadows(self) -> Mapping[Body, list[tuple[int, int]]]:
        by_body = defaultdict(list)
        for inner, outer in self._index.shadows():
            by_body[self._index.owner(outer)].append((inner, outer))
        return by_body

    @cached_property
    def _contested(self) -> set[int]:
        """The values whose names an outer value has, or an output of the model."""
        shadowing = {inner for pairs in self._shadows.values() for inner, _ in pairs}
        outputs = filter(None, self._index.main.outputs.values())
        return shadowing.union(self._index.named([info.name for info in outputs]))

    def _may_shadow(self, inner: int, outer: int) -> bool:
        """Return whether `inner` is an input of a graph that never reads `outer`."""
        index = self._index
        if not index.is_input(inner):
            return False
        if outer not in self._readers:
            readers = self._readers[outer] = set()
            for node, _ in index.uses(outer):
                body: Body | None = index.body(node)
                while body is not None and body not in readers:
                    readers.add(body)
                    body = body.parent
        return index.owner(inner) not in self._readers[outer]

    def _rename(self, names: Mapping[int, str], among: list[int] | None = None) -> None:
        """Give values new names. `among` are the only nodes that can name them, if known."""
        index = self._index
        self.names.update(names)
        owners = {(index.owner(value), name): value for value, name in names.items()}
        values = list(names)
        for inner in index.named(names.values()) if names and among is None else ():
            body, name = index.owner(inner).parent, index.name(inner)
            while body is not None and inner not in self.names:
                if (outer := owners.get((body, name))) and not self._may_shadow(inner, outer):
                    self.names[inner] = index.fresh(name)
                    values.append(inner)
                body = body.parent
        for node in index.touching(values) if among is None else among:
            self.stale.add(node)
            if not index.is_output(node):
                self.to_rebuild[index.body(node)].add(node)

    def _clashes(self, body: Body, nodes: list[int], inputs: Collection[int]) -> dict[int, str]:
        """Return new names for inner values that, after the edits, would shadow one of the body."""
        index = self._index
        new_names: dict[int, str] = {}
        if body not in self._shadows:
            return new_names
        places = {node: place for place, node in enumerate(nodes)}
        for inner, outer in self._shadows[body]:
            nested = index.owner(inner)
            while nested.parent is not body and nested.parent is not None:
                nested = nested.parent
            outer_node, producer = nested.control_flow_node, index.producer(outer)
            if outer_node not in places or inner in self.names or inner in new_names:
                continue
            if producer is None:
                is_new = body.is_edited
            else:
                is_ahead = places.get(producer, len(nodes)) < places[outer_node]
                is_new = is_ahead and (body.is_edited or producer > outer_node)
            if (is_new or outer in inputs) and not self._may_shadow(inner, outer):
                new_names[inner] = index.fresh(index.name(inner))
        return new_names

    def _wanted(self, body: Body) -> dict[int, str]:
        """Return the names that a graph's outputs are to keep.

        In a subgraph, that takes a name which is free once its former value has given it up.
        """
        index = self._index
        declared = {node: info.name for node, info in body.outputs.items() if info}
        if body is index.main:
            return declared
        if not isinstance(index, Editor) or index.rewired.isdisjoint(declared):
            return {}
        results = zip(body.outputs, index.results(body), strict=True)
        taken = {value for node, value in results if node not in index.rewired}
        wanted = {}
        for node, name in declared.items():
            former = index.find(body, name) if node in index.rewired else 0
            is_own = former and index.owner(former) is body and not index.is_input(former)
            if is_own and not (
                former in taken or former in self.names or former in self._contested
            ):
                wanted[node] = name
                taken.add(former)
        return wanted

    def _output_names(self, body: Body, wanted: Mapping[int, str]) -> dict[int, str]:
        """Fit the outputs that were given other values, under the names that are wanted.

        An Identity gives an output whose value is not a node's here, or is another output too.
        """
        index, names = self._index, {}
        outputs = dict(zip(body.outputs, index.results(body), strict=True))
        rewired = [
            node
            for node, value in outputs.items()
            if isinstance(index, Editor)
            and node in index.rewired
            and wanted.get(node) != self.name(value)
        ]
        for node in filter(wanted.__contains__, rewired):
            if (former := index.find(body, wanted[node])) and former not in self.names:
                names[former] = index.fresh(wanted[node])
        claimed = {outputs[node] for node in outputs.keys() - rewired}
        for node in rewired:
            value = outputs[node]
            is_own = index.owner(value) is body and index.producer(value) is not None
            if value in claimed or not is_own:
                self.copies[node] = wanted.get(node) or index.fresh(index.name(value))
            elif node in wanted:
                names[value] = wanted[node]
            claimed.add(value)
        return names
