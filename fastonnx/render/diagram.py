"""Decides what a drawing of a graph shows: its boxes, frames and arrows."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cache, cached_property
from itertools import chain
from typing import Literal, NamedTuple, TypeAlias

from fastonnx._core.graph.constants import is_constant
from fastonnx._core.graph.index import Body, sources
from fastonnx._core.records.node import Node
from fastonnx._core.schema.dtypes import DataType
from fastonnx._text import abridged, plural, shape_text
from fastonnx.analysis.dataflow import Dataflow
from fastonnx.analysis.inventory import operator_name, stored_bytes
from fastonnx.model.function import Function
from fastonnx.model.graph import Graph
from fastonnx.model.types import Type
from fastonnx.render.attributes import setting_text
from fastonnx.render.scopes import Group, NameScope, node_scopes, own_name
from fastonnx.render.units import family, human_bytes
from fastonnx.render.value_types import ValueTypes, brief_type

Kind: TypeAlias = Literal["input", "output", "elsewhere", "node", "weighted", "focus", "folded"]

_MOST_DETAILS = 4
_MOST_PORTS = 12
_LONGEST_SHAPE = 200  # each reader repeats it


class Box(NamedTuple):
    """A node, a folded scope, or values that enter or leave. `note` is its whole name."""

    id: str
    kind: Kind
    title: str
    details: Sequence[str]
    note: str
    nodes: Sequence[Node] = ()
    values: Sequence[str] = ()


class Cluster(NamedTuple):
    """An open scope."""

    title: str
    members: Sequence["Cluster | Box"]


class Arrow(NamedTuple):
    """The values that go from one box to another. `captured` if only subgraphs read them."""

    tail: str
    head: str
    label: str
    values: Sequence[str]
    captured: bool


class Diagram(NamedTuple):
    """All that is drawn."""

    members: Sequence[Cluster | Box]
    arrows: Sequence[Arrow]


class DrawnBody:
    """A graph or function as a drawing sees it: constants are parts of the nodes that read them."""

    def __init__(
        self, types: ValueTypes, drawn: Body, scopes: Mapping[Node, NameScope] | None = None
    ) -> None:
        self._types, self._drawn = types, drawn
        body: Graph | Function = drawn.record
        index = types.index
        ids = index.nodes(drawn)
        self.ids = dict(zip(body.nodes, ids, strict=True))
        """The id of each node in the index."""
        self._captures = {
            index.record(node): tuple(index.names(index.captures(node)))
            for node in index.control_flow_nodes(ids)
        }
        self.scopes = scopes or node_scopes(body.nodes, self.consumers)
        self.weights: dict[str, tuple[str, int]] = {}
        """The bytes of each constant value, after its type if that is worth showing."""
        if isinstance(body, Graph):
            declared = (*body.value_info, *body.outputs, *body.inputs)
            self.inputs = [value.name for value in body.required_inputs]
            self.outputs = [value.name for value in body.outputs]
            worded = cache(_weight_type)
            for stored in (body.initializers, body.sparse_initializers):
                for name, tensor in stored.items():
                    self.weights[name] = worded(tensor.dtype, tensor.shape), stored_bytes(tensor)
        else:
            declared = body.value_info
            self.inputs, self.outputs = list(body.inputs), list(body.outputs)
        self.declared = {value.name: value for value in declared}
        results = set(self.outputs)
        constants = set()
        for node in index.records(index.nodes_of_type(drawn, "Constant")):
            value = "".join(node.outputs[:1]) if is_constant(node.domain, node.op_type) else ""
            if value and value not in results and index.consumers(index.find(drawn, value)):
                self.weights[value] = "", stored_bytes(node)
                constants.add(node)
        self.nodes = [node for node in body.nodes if node not in constants]
        self.scope_sizes = Counter(map(self.scopes.__getitem__, self.nodes))
        self.weighted = self.touching(self.weights)
        """The nodes that may read a constant value."""

    @cached_property
    def _dataflow(self) -> Dataflow:
        return Dataflow(self._drawn.record)

    def consumers(self, value: str) -> tuple[Node, ...]:
        """Return the nodes of this body that read a value."""
        return self._dataflow.consumers(value)

    def inferred(self, value: str) -> Type | None:
        """Return a value's type, without made-up symbols and long formulas."""
        type_ = self._types.type(self._types.index.find(self._drawn, value))
        if value in self.declared and (type_ is None or getattr(type_, "shape", ()) is None):
            type_ = self.declared[value].type or type_
        return brief_type(type_)

    def settings(self, node: Node) -> list[str]:
        """Return `name=value` for each attribute of a node, without the values of weights."""
        operator = self._types.index.operator(self.ids[node])
        return [f"{name}={setting_text(operator, a)}" for name, a in node.attributes.items()]

    def reads(self, node: Node) -> tuple[str, ...]:
        """Return a node's inputs, and then what its subgraphs capture. Names may repeat."""
        return node.inputs + self._captures.get(node, ())

    def weights_of(self, node: Node) -> dict[str, tuple[str, int]]:
        """Return the `weights` that a node or its subgraphs read."""
        return {name: self.weights[name] for name in self.reads(node) if name in self.weights}

    def linking(self, groups: Iterable[Sequence[Node]]) -> set[str]:
        """Return the values that may enter or leave some groups, which hold all nodes."""
        index = self._types.index
        if self._drawn.duplicate:  # a value that is defined twice may come from any group
            return {value for node in self.nodes for value in self.reads(node) + node.outputs}
        read = chain(*sources(index, [[self.ids[node] for node in nodes] for nodes in groups]))
        return {*index.names(read)}.difference(self.weights).union(self.inputs, self.outputs)

    def touching(self, names: Iterable[str]) -> set[Node]:
        """Return the nodes that may make or read some values, themselves or in their subgraphs."""
        index = self._types.index
        ids = set(index.touching([index.find(self._drawn, name) for name in names]))
        return {node for node, id_ in self.ids.items() if id_ in ids} | self._captures.keys()

    def neighbourhood(self, centre: Sequence[Node], radius: int) -> list[Node]:
        """Return the nodes up to `radius` steps before or after some nodes, in file order."""

        def producers(value: str) -> Iterable[Node | None]:
            return () if value in self.weights else (self._dataflow.producer(value),)

        near = _reach(centre, lambda node: filter(None, self.reads(node)), producers, radius)
        near |= _reach(centre, lambda node: node.outputs, self.consumers, radius)
        return [node for node in self.nodes if node in near]


def _weight_type(dtype: DataType, shape: tuple[int, ...]) -> str:
    """Return nothing for a scalar or a list of axes, which is a setting rather than a weight."""
    axes = dtype is DataType.INT64 and len(shape) == 1
    text = "" if axes or not shape else f"{dtype}{shape_text(shape)}"
    return abridged(text, _LONGEST_SHAPE)


def _reach(
    start: Sequence[Node],
    values_of: Callable[[Node], Iterable[str]],
    nodes_of: Callable[[str], Iterable[Node | None]],
    radius: int,
) -> set[Node]:
    reached, edge, followed = set(start), set(start), set[str]()
    while edge and radius:
        values = {value for node in edge for value in values_of(node)} - followed
        followed |= values
        edge = {node for value in values for node in nodes_of(value) if node is not None} - reached
        reached |= edge
        radius -= 1
    return reached


def diagram(body: DrawnBody, root: Group, focus: Iterable[Node] = ()) -> Diagram:
    """Draw the nodes of `root`, with its groups open or folded as they are."""
    return _Drawing(body, set(focus)).of(root)


class _Drawing:
    def __init__(self, body: DrawnBody, focus: set[Node]) -> None:
        self._body, self._focus = body, focus
        self._box_of: dict[Node, str] = {}
        self._boxed: list[Sequence[Node]] = []
        self._box_count = 0
        self._links: dict[tuple[str, str], dict[str, bool]] = defaultdict(dict)
        """By tail and head: the values, each with whether it is only captured."""

    def of(self, root: Group) -> Diagram:
        members = self._members(root)
        # Most values of a large graph stay inside one box, and need no look.
        undrawn = [node for node in self._body.nodes if node not in self._box_of]
        linking = self._body.linking([*self._boxed, undrawn])
        nodes = list(filter(self._body.touching(linking).__contains__, root.nodes))
        made = {v: self._box_of[node] for node in nodes for v in node.outputs if v}
        inputs = set(self._body.inputs)
        crossing = [
            (value, head, position >= len(node.inputs))
            for node in nodes
            for head in [self._box_of[node]]
            for position, value in enumerate(self._body.reads(node))
            if value and value in linking and (made.get(value) != head or value in inputs)
        ]
        entering = self._entering(root.nodes, (value for value, _, _ in crossing), made)
        for value, head, captured in crossing:
            self._link(made.get(value), head, value, captured)
        leaving = self._leaving(root.nodes, made)
        return Diagram([*entering, *members, *leaving], list(self._arrows()))

    def _box(self, kind: Kind, title: str, details: Sequence[str], note: str) -> Box:
        self._box_count += 1
        return Box(f"n{self._box_count}", kind, title, details, note)

    def _members(self, group: Group) -> list[Cluster | Box]:
        members: list[Cluster | Box] = []
        for member in group.members:
            if isinstance(member, Group) and member.open:
                members.append(Cluster(member.name, self._members(member)))
                continue
            box = self._folded(member) if isinstance(member, Group) else self._node(member)
            nodes = member.nodes if isinstance(member, Group) else [member]
            self._box_of |= dict.fromkeys(nodes, box.id)
            self._boxed.append(nodes)
            kind = box.kind if self._focus.isdisjoint(nodes) else "focus"
            members.append(box._replace(kind=kind, nodes=nodes))
        return members

    def _node(self, node: Node) -> Box:
        weights = [type_ for type_, _ in self._body.weights_of(node).values() if type_]
        details = weights + self._body.settings(node)
        if len(details) > _MOST_DETAILS:
            details[_MOST_DETAILS - 1 :] = [f"and {len(details) - _MOST_DETAILS + 1:,} more"]
        details = [name, *details] if (name := self._telling_name(node)) else details
        return self._box("weighted" if weights else "node", operator_name(node), details, node.name)

    def _telling_name(self, node: Node) -> str:
        """Return the part of a name that the operator and the frames do not already say."""
        name, scope = own_name(node), self._body.scopes[node]
        # A scope of one node gets no frame. PyTorch names such a node after its operator.
        lone_scope = scope[-1] if scope and self._body.scope_sizes[scope] == 1 else ""
        if name.removeprefix("node_").rstrip("0123456789_") == node.op_type:
            return lone_scope
        return lone_scope if lone_scope and name.startswith("node_") else name

    def _folded(self, group: Group) -> Box:
        counted = plural(len(group.nodes), "node")
        counts = Counter([node.op_type for node in group.nodes])
        weights: dict[str, tuple[str, int]] = {}
        sizes: Counter[str] = Counter()
        for node in filter(self._body.weighted.__contains__, group.nodes):
            weights |= (own := self._body.weights_of(node))
            sizes[node.op_type] += sum(size for _, size in own.values()) // 1000
        size = sum(size for _, size in weights.values())
        # The operators that hold the weights say most about what a module does.
        main = sorted(counts, key=lambda op: (-sizes[op], -counts[op]))[:3]
        operators = ", ".join(f"{counts[op]:,} {op}" for op in main)
        details = [f"{counted}, {human_bytes(size)}" if size >= 1000 else counted, operators]
        return self._box("folded", group.name, details, group.name)

    def _entering(
        self, nodes: Sequence[Node], values: Iterable[str], made: dict[str, str]
    ) -> list[Box]:
        """Make boxes for the values that come from outside the drawing, and add them to `made`."""
        body = self._body
        read = dict.fromkeys(v for v in values if v not in body.weights)
        whole = len(nodes) == len(body.nodes)
        inputs = dict.fromkeys(v for v in body.inputs if whole or v in read)
        others = [value for value in read if value not in made and value not in inputs]
        boxes = []
        for box in (*self._ports("input", inputs), *self._ports("elsewhere", others)):
            made |= dict.fromkeys(box.values, box.id)
            boxes.append(box)
        return boxes

    def _leaving(self, nodes: Sequence[Node], made: dict[str, str]) -> list[Box]:
        """Make boxes for the values that are used outside the drawing, and link them."""
        body = self._body
        whole = len(nodes) == len(body.nodes)
        outputs = dict.fromkeys(v for v in body.outputs if whole or v in made)
        others = [
            value
            for value in dict.fromkeys(v for node in nodes if not whole for v in node.outputs)
            if value not in outputs
            and any(reader not in self._box_of for reader in body.consumers(value))
        ]
        boxes = []
        for box in (*self._ports("output", outputs), *self._ports("elsewhere", others)):
            for value in box.values:
                self._link(made.get(value), box.id, value, False)
            boxes.append(box)
        return boxes

    def _ports(self, kind: Kind, values: Iterable[str]) -> Iterator[Box]:
        """Give each value a box. If there are many, `past.0` and `past.1` share one, or all do."""
        values = list(values)
        for key in (str, family, lambda value: "…"):
            groups = defaultdict(list)
            for value in values:
                groups[key(value)].append(value)
            if len(groups) <= _MOST_PORTS:
                break
        for title, names in groups.items():
            if len(names) > 1:
                box = self._box(kind, title, [plural(len(names), "value")], title)
            else:
                declared = self._body.declared.get(names[0])
                stated = declared.type if declared and kind != "elsewhere" else None
                type_ = stated or self._body.inferred(names[0])
                details = [str(type_)] if type_ else []
                title = names[0].rpartition("/")[2] if kind == "elsewhere" else names[0]
                box = self._box(kind, title, details, names[0])
            yield box._replace(values=names)

    def _link(self, tail: str | None, head: str, value: str, captured: bool) -> None:
        if tail is not None and tail != head:
            values = self._links[tail, head]
            values[value] = values.get(value, True) and captured

    def _arrows(self) -> Iterator[Arrow]:
        inner = set(self._box_of.values())
        labelled: set[tuple[str, ...]] = set()  # a shape on each of a value's arrows takes room
        for (tail, head), values in self._links.items():
            label = ""
            if tail in inner and head in inner and (len(values) > 1 or (*values,) not in labelled):
                label = self._label(list(values))
                labelled.add((*values,))
            yield Arrow(tail, head, label, list(values), all(values.values()))

    def _label(self, values: list[str]) -> str:
        return plural(len(values), "value") if len(values) > 1 else self._shape(values[0])

    def _shape(self, value: str) -> str:
        shape = getattr(self._body.inferred(value), "shape", None)
        return "" if shape is None else abridged(shape_text(shape), _LONGEST_SHAPE)
