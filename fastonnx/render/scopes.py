"""Name scopes: the modules that an exporter says each node came from, and folding by them."""

import heapq
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, lru_cache
from itertools import count, groupby
from typing import TypeAlias

from fastonnx._core.records.node import Node
from fastonnx._text import abridged
from fastonnx.model.stored import field_of
from fastonnx.render.units import family

NameScope: TypeAlias = tuple[str, ...]

_DEEPEST = 12
_LONGEST_PART = 200
_SHORTEST_RUN = 3
_DOT = re.compile(r"\.(?!\d+(?:\.|$))")
_TORCH_SCOPES = "pkg.torch.onnx.name_scopes"
_NO_TORCH_MODULE = "_empty_nn_module_stack_from_metadata_hook"
# Graphviz lays out this many boxes in about a second, and people still find their way in them.
_MOST_BOXES = 400


def scope_of_name(name: str) -> NameScope:
    """Return all but the last part of `a/b/c`, or of `a.b.c`. An index stays with its list."""
    folder, slash, _ = name.rpartition("/")
    return _scope_at(folder if slash else "/".join(_DOT.split(name)[:-1]))


@lru_cache(maxsize=64)  # neighbours tend to share their scope
def _scope_at(folder: str) -> NameScope:
    parts = folder.split("/")
    if len(folder) > _LONGEST_PART:
        parts = [abridged(part, _LONGEST_PART) for part in parts]
    return tuple(filter(None, parts))[:_DEEPEST]


def own_name(node: Node) -> str:
    """Return a node's name without the scopes before it."""
    return node.name.rpartition("/")[2]


def stated_scope(node: Node) -> NameScope | None:
    """Return the scope that a node's metadata or name gives, or None. The root's is empty."""
    if (module := torch_module(node)) is not None:
        return scope_of_name(f"{module}.operator")
    return scope_of_name(name := node.name) or (() if name.startswith("/") else None)


def node_scopes(
    nodes: Sequence[Node], consumers: Callable[[str], Iterable[Node]]
) -> dict[Node, NameScope]:
    """Return each node's scope. One that states none joins the nodes that read it."""
    scopes: dict[Node, NameScope] = {}

    @cache
    def extremes(value: str) -> list[NameScope]:
        found = sorted({scopes.get(reader, ()) for reader in consumers(value)})
        return found[:1] + found[-1:]

    for node in reversed(nodes):
        scope = stated_scope(node)
        if scope is None:
            readers = [found for value in node.outputs for found in extremes(value)]
            scope = shared_scope(readers)
        scopes[node] = scope
    return scopes


def shared_scope(scopes: Sequence[NameScope]) -> NameScope:
    """Return the innermost scope that holds all of these."""
    a, b = min(scopes, default=()), max(scopes, default=())
    return next((a[:i] for i, (x, y) in enumerate(zip(a, b, strict=False)) if x != y), a)


def torch_module(node: Node) -> str | None:
    """Return the module that PyTorch's metadata names, such as `encoder.fc`. The root's is ""."""
    listed = field_of(node, "metadata_props") and node.metadata.get(_TORCH_SCOPES)
    # Such as "['', 'encoder', 'encoder.fc', 'linear']", where the last is the operator.
    module = "".join(re.findall(r"'([^']*)'", listed)[-2:-1]) if listed else None
    return None if module == _NO_TORCH_MODULE else module


@dataclass(eq=False)
class Group:
    """The nodes of a scope. It is drawn as one box, or if open as a frame around its members."""

    name: str
    nodes: list[Node] = field(default_factory=list)
    members: list["Group | Node"] = field(default_factory=list)
    open: bool = False
    is_run: bool = False

    def groups(self) -> Iterator["Group"]:
        """Yield the members that are groups."""
        return (member for member in self.members if isinstance(member, Group))


def grouped(nodes: Sequence[Node], scopes: Mapping[Node, NameScope]) -> Group:
    """Return the tree of scopes, in which every group but the root has several members."""
    root = Group("", list(nodes), open=True)
    groups: dict[NameScope, Group] = {}
    for scope, neighbours in groupby(nodes, scopes.__getitem__):
        run, parent = list(neighbours), root
        for depth in range(1, len(scope) + 1):
            group = groups.get(scope[:depth])
            if group is None:
                group = groups[scope[:depth]] = Group(scope[depth - 1])
                parent.members.append(group)
            group.nodes += run
            parent = group
        parent.members += run
    root.members = list(map(_shortened, root.members))
    return root


def _shortened(member: Group | Node) -> Group | Node:
    if isinstance(member, Group):
        member.members = list(map(_shortened, member.members))
        if len(member.members) == 1:
            only = member.members[0]
            if isinstance(only, Group):
                only.name = f"{member.name}/{only.name}"
            return only
    return member


def open_to_depth(group: Group, depth: int | None) -> None:
    """Open `depth` levels of groups below this one. None opens all."""
    if depth != 0:
        for inner in group.groups():
            inner.open = True
            open_to_depth(inner, None if depth is None else depth - 1)


def open_to_fit(root: Group, boxes: int) -> None:
    """Open the largest groups while the drawing stays within a number of boxes.

    Small groups and runs stay folded, so that all parts are shown in like detail. Of `layer.0`,
    `layer.1` and so on only the first opens, as it stands for the rest. A group with most of the
    nodes opens in any case, or the drawing would say nothing.
    """
    total = len(root.nodes)
    if total <= boxes:
        open_to_depth(root, None)
        return
    drawn = 1
    waiting = [(0, 0, root)]
    arrivals = count(1)
    while waiting:
        group = heapq.heappop(waiting)[2]
        members = _with_loose_nodes_folded(group)
        if 2 * len(group.nodes) > total:
            members = (
                _in_runs(members, boxes) if len(members) > max(_MOST_BOXES, boxes) else members
            )
        elif (
            group.is_run or drawn + len(members) - 1 > boxes or len(group.nodes) * boxes < 2 * total
        ):
            continue
        group.members, group.open = members, True
        drawn += len(members) - 1
        firsts = {family(inner.name): inner for inner in reversed(list(group.groups()))}
        for inner in reversed(firsts.values()):
            heapq.heappush(waiting, (-len(inner.nodes), next(arrivals), inner))


def _with_loose_nodes_folded(group: Group) -> list[Group | Node]:
    """Fold each run of nodes that no inner group interrupts. A wider run would draw false loops."""
    owners = {node: inner for inner in group.groups() for node in inner.nodes}
    if not owners:
        return group.members
    members: list[Group | Node] = []
    for owner, nodes in groupby(group.nodes, owners.get):
        run: list[Group | Node] = [owner] if owner else list(nodes)
        members += [_run(run)] if len(run) >= _SHORTEST_RUN else run
    return list(dict.fromkeys(members))


def _in_runs(members: list[Group | Node], boxes: int) -> list[Group | Node]:
    """Fold members that no scope divides into runs of one length, in file order."""
    length = max(len(members) // max(boxes, 2), 2)
    runs = (members[start : start + length] for start in range(0, len(members), length))
    return [_run(run) if len(run) > 1 else run[0] for run in runs]


def _run(members: list[Group | Node]) -> Group:
    nodes = [n for m in members for n in (m.nodes if isinstance(m, Group) else [m])]
    ends = (members[0], members[-1])
    names = (e.name if isinstance(e, Group) else own_name(e) or e.op_type for e in ends)
    return Group(" … ".join(names), nodes, members, is_run=True)
