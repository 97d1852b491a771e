"""Numbers the nodes, graphs and name scopes of a model, as the links of the page name them."""

import re
from functools import cache, partial
from typing import Literal, NamedTuple

from fastonnx._core.graph.index import Body, Index
from fastonnx._core.records.node import Node
from fastonnx._core.records.record import Record
from fastonnx._core.records.walk import children
from fastonnx.analysis.inventory import placed_bodies
from fastonnx.render.scopes import NameScope, node_scopes

_NODE_STEP = re.compile(r"node\[(\d+)\]")


class Place(NamedTuple):
    """What a link leads to."""

    kind: Literal["node", "value", "scope", "body"]
    number: int

    @property
    def href(self) -> str:
        """The link. It holds no text from the model."""
        return f"#{self.kind}={self.number}"


class Places:
    """A body's nodes have consecutive numbers, and those of the main graph are their positions.

    Attributes:
        bodies: The number of each graph and function, in file order.
        starts: The number of each body's first node.
        nodes: The number of each node, by its id in the index.
        scopes: The number of each name scope, with outer ones first. The root is 0.
        main_scopes: The name scope of each node of the main graph.
    """

    def __init__(self, index: Index) -> None:
        self.index = index
        self.bodies = {body: number for number, body in enumerate(placed_bodies(index))}
        self.starts: dict[Body, int] = {}
        self.nodes: dict[int, int] = {}
        self.scopes: dict[NameScope, int] = {(): 0}
        self.node_scopes: list[int] = []
        for body in self.bodies:
            self.starts[body] = start = len(self.nodes)
            ids = index.nodes(body)
            self.nodes.update(zip(ids, range(start, start + len(ids)), strict=True))
            records = index.records(ids)
            scopes = node_scopes(records, partial(self._consumers, body))
            if body is index.main:
                self.main_scopes = scopes
            self.node_scopes += map(cache(self.scope), map(scopes.__getitem__, records))
        self._paths = {index.path(body): body for body in self.bodies}
        self._named = cache(_named_children)

    def scope(self, scope: NameScope) -> int:
        """Return a scope's number. A new one is given the next."""
        if scope not in self.scopes:
            self.scope(scope[:-1])
            self.scopes[scope] = len(self.scopes)
        return self.scopes[scope]

    def at(self, path: str) -> Place | None:
        """Return the node, value or inner graph in which a diagnostic's path ends."""
        step = ""
        while path and path not in self._paths:
            path, _, step = path.rpartition(".")
        if not path:
            return None
        body = self._paths[path]
        if node := _NODE_STEP.fullmatch(step):
            return Place("node", self.starts[body] + int(node[1]))
        if value := self.index.find(body, self._named(body).get(step, "")):
            return Place("value", value)
        return None if body is self.index.main else Place("body", self.bodies[body])

    def _consumers(self, body: Body, name: str) -> list[Node]:
        return self.index.records(self.index.consumers(self.index.find(body, name)))


def _named_children(body: Body) -> dict[str, str]:
    """Return the names of a body's weights and declarations, by steps such as `input[0]`."""
    rest = body.record.replace(nodes=())
    found: list[tuple[str, Record]] = [*children(rest, "Tensor"), *children(rest, "ValueInfo")]
    return {step: getattr(record, "name", "") for step, record in found}
