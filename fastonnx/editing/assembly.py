"""Turns a graph index back into records, sharing each one that nothing has changed."""

import sys
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping
from copy import copy
from functools import partial
from typing import Any

from fastonnx._core.graph.index import Body, Editor, Index
from fastonnx._core.records.node import Node
from fastonnx._core.records.renaming import changed, differs, renamed
from fastonnx._core.records.tensor import Tensor
from fastonnx._faults import TOO_DEEP_TO_EDIT, bounded_depth
from fastonnx.model.model import Model

_INDEXED = ("input", "output", "initializer", "sparse_initializer")
_GRADIENT = "ai.onnx.preview.training::Gradient"  # its attributes name values


class Assembly:
    """One rendering of an index. The index stays as it is, so it can be edited further.

    A subgraph's value gets a number added to its name where it would hide, or clash with, an
    outer value that has newly come into its view.

    Args:
        names: New names for some values.
        dropped: Nodes to leave out.
        dropped_values: Weights to leave out, and values whose declarations to leave out.
    """

    def __init__(
        self,
        index: Index,
        names: Mapping[int, str] | None = None,
        *,
        dropped: Collection[int] = (),
        dropped_values: Collection[int] = (),
    ) -> None:
        if max(body.depth for body in index.bodies) > sys.getrecursionlimit():
            raise TOO_DEEP_TO_EDIT.error()
        self._index, self._dropped, self._dropped_values = index, dropped, dropped_values
        self._names: dict[int, str] = {}
        self._stale: set[int] = set()  # nodes whose records may name a value by its old name
        self._orders: dict[Body, list[int]] = {}
        self._copies: dict[int, str] = {}  # outputs that an Identity gives, with their names
        self._shadows: defaultdict[Body, list[tuple[int, int]]] = defaultdict(list)
        for inner, outer in index.shadows():
            self._shadows[index.owner(outer)].append((inner, outer))
        for name in (names or {}).values():
            index.reserve(name)
        self._rename(names or {})

    def model(self, order: Callable[[Body], list[int]] | None = None) -> Model:
        """Return the model. Edited bodies get an order that runs, and all get `order` if given."""
        index = self._index
        names: dict[int, str] = {}
        for body in index.bodies:
            if not body.is_draft and not self._is_gone(body) and (order or body.is_edited):
                nodes = (order or index.order_on_demand)(body)
                nodes = [n for n in nodes if n not in self._dropped] if self._dropped else nodes
                self._orders[body] = nodes
                names |= self._clashes(body, nodes, ())
                names |= self._output_names(body)
        self._rename(names)
        model: Model = copy(index.root)
        tops = {b.step: b for b in index.bodies if b.holder < 0 and not b.is_draft}
        functions = {id(b.record): b for b in index.bodies if b.is_function}
        with bounded_depth():
            steps = (self._training(tops, i, info) for i, info in enumerate(model.training_info))
            return changed(
                model,
                graph=lambda _: self.body(index.main),
                functions=lambda function: self.body(functions[id(function)]),
                training_info=lambda _: next(steps),
            )

    def piece(self, nodes: list[int], inputs: Collection[int]) -> list[Node]:
        """Return some nodes of the main graph, for a graph that has these values as inputs."""
        if names := self._clashes(self._index.main, nodes, inputs):
            self._rename(names, self._inside(self._index.holders(nodes)))
        with bounded_depth():
            return self._records(nodes)

    def name(self, value: int) -> str:
        """Return the name that a value has here."""
        return self._names.get(value) or self._index.name(value)

    def node(self, node: int) -> Node:
        """Return a node with its subgraphs."""
        index = self._index
        record = index.record(node)
        if node in self._stale:
            new = partial(self._new_name, index.body(node))
            record = renamed(record, new, skip=("input", "output"))
            if index.operator(node).id == _GRADIENT:
                record = changed(record, attribute=partial(changed, s=new, strings=new))
            for field, values in ("input", index.inputs(node)), ("output", index.outputs(node)):
                if not self._names.keys().isdisjoint(values):
                    record = record._edit({field: tuple(map(self.name, values))})
        if held := index.subgraphs(node):
            graphs = iter([self.body(body) for body in held])

            def following(_: object) -> Any:
                return next(graphs)

            record = changed(record, attribute=partial(changed, g=following, graphs=following))
        return record

    def body(self, body: Body) -> Any:
        """Return a graph or function."""
        index, record = self._index, body.record
        if not (self._names or self._orders or body.is_edited or self._dropped_values):
            return record
        nodes = self._records(self._orders[body] if body in self._orders else index.nodes(body))
        outputs, copies = [], {}
        for node, value in zip(body.outputs, index.results(body), strict=True):
            name = self._copies.get(node) or self.name(value)
            outputs.append(_named(body.outputs[node], name))
            if name != self.name(value):
                copies[name] = Node("Identity", [self.name(value)], [name])
        nodes += copies.values()
        gone = self._dropped_values
        inputs = [
            _named(info, self.name(value))
            for value, info in body.inputs.values()
            if value not in gone or index.weight(value) is None
        ]
        lists: dict[str, list[Any]] = {"node": nodes, "input": inputs, "output": outputs}
        if not body.is_function:
            lists["initializer"], lists["sparse_initializer"] = [], []
            for value, tensor in body.weights.values():
                if value not in gone and (not value or index.weight(value) is not None):
                    field = "initializer" if isinstance(tensor, Tensor) else "sparse_initializer"
                    lists[field].append(_named(tensor, self.name(value)))
        if body.is_edited or gone:
            record = self._without_stale_notes(body, record)
        if self._names:
            record = renamed(record, partial(self._new_name, body), skip=_INDEXED)
        edits = {}
        for field, entries in lists.items():
            old = record._get(field)
            names_only = body.is_function and field != "node"
            if tuple(entries) != old if names_only else differs(entries, old):
                edits[field] = tuple(entries)
        if body.is_function:
            record = self._with_defaults(body, record)
        return record._edit(edits) if edits else record

    def _records(self, nodes: list[int]) -> list[Node]:
        index = self._index
        records = index.records(nodes)
        special = self._stale.intersection(nodes) if self._stale else set()
        special.update(index.holders(nodes))
        if len(special) > 8:
            return [
                self.node(n) if n in special else r for n, r in zip(nodes, records, strict=True)
            ]
        for node in special:
            records[nodes.index(node)] = self.node(node)
        return records

    def _rename(self, names: Mapping[int, str], among: list[int] | None = None) -> None:
        """Give values new names. `among` are the only nodes that can name them, if known."""
        index = self._index
        self._names.update(names)
        owners = {(index.owner(value), name) for value, name in names.items()}
        values = list(names)
        for inner in index.named(names.values()) if names and among is None else ():
            outer, name = index.owner(inner).parent, index.name(inner)
            while outer is not None and (outer, name) not in owners:
                outer = outer.parent
            if outer is not None and inner not in self._names:
                self._names[inner] = index.fresh(name)
                values.append(inner)
        self._stale.update(index.touching(values) if among is None else among)

    def _inside(self, holders: list[int]) -> list[int]:
        found = list(holders)
        for node in found:
            for body in self._index.subgraphs(node):
                found += self._index.nodes(body)
        return found

    def _clashes(self, body: Body, nodes: list[int], inputs: Collection[int]) -> dict[int, str]:
        """Name anew what shadows a value of the body that these nodes newly bring into view."""
        index = self._index
        found: dict[int, str] = {}
        if body not in self._shadows:
            return found
        places = {node: place for place, node in enumerate(nodes)}
        for inner, outer in self._shadows[body]:
            nested = index.owner(inner)
            while nested.parent is not body and nested.parent is not None:
                nested = nested.parent
            holder, producer = nested.holder, index.producer(outer)
            if holder not in places or inner in self._names or inner in found:
                continue
            if producer is None:
                is_new = body.is_edited
            else:
                is_ahead = places.get(producer, len(nodes)) < places[holder]
                is_new = is_ahead and (body.is_edited or producer > holder)
            if is_new or outer in inputs:
                found[inner] = index.fresh(index.name(inner))
        return found

    def _output_names(self, body: Body) -> dict[int, str]:
        """Fit the outputs that were given other values. Those of the main graph keep their names.

        An Identity gives an output whose value is not a node's here, or is another output too.
        """
        index, names = self._index, {}
        outputs = dict(zip(body.outputs, index.results(body), strict=True))
        wanted = {n: i.name for n, i in body.outputs.items() if i and body is index.main}
        rewired = [
            node
            for node, value in outputs.items()
            if isinstance(index, Editor)
            and node in index.rewired
            and wanted.get(node) != index.name(value)
        ]
        for node in filter(wanted.__contains__, rewired):
            if former := index.find(body, wanted[node]):
                names[former] = index.fresh(wanted[node])
        claimed = {outputs[node] for node in outputs.keys() - rewired}
        for node in rewired:
            value = outputs[node]
            is_own = index.owner(value) is body and index.producer(value) is not None
            if value in claimed or not is_own:
                self._copies[node] = wanted.get(node) or index.fresh(index.name(value))
            elif node in wanted:
                names[value] = wanted[node]
            claimed.add(value)
        return names

    def _new_name(self, body: Body, name: str) -> str:
        return self._names.get(self._index.find(body, name), name)

    def _is_gone(self, body: Body) -> bool:
        holder = body.holder
        return holder >= 0 and (self._index.is_removed(holder) or holder in self._dropped)

    def _without_stale_notes(self, body: Body, record: Any) -> Any:
        """Drop the declarations and annotations of values that are no more."""

        def stays(name: str) -> bool:
            value = self._index.find(body, name)
            return not value or (self._index.is_defined(value) and value not in gone)

        gone = self._dropped_values
        lists = {"value_info": [info for info in record.value_info if stays(info.name)]}
        if not body.is_function:
            notes = record.quantization_annotations
            lists["quantization_annotation"] = [n for n in notes if stays(n.tensor_name)]
        edits = {f: tuple(kept) for f, kept in lists.items() if len(kept) < len(record._get(f))}
        return record._edit(edits) if edits else record

    def _with_defaults(self, function: Body, record: Any) -> Any:
        """Put in the graphs that are the defaults of a function's attributes."""
        bodies = self._index.bodies
        following = (self.body(bodies[i]) for i in range(function.id + 1, len(bodies)))
        inner = partial(changed, g=lambda _: next(following), graphs=lambda _: next(following))
        return changed(record, attribute_proto=inner)

    def _training(self, tops: Mapping[str, Body], position: int, info: Any) -> Any:
        prefix = f"training_info[{position}]."
        scope = tops.get(f"{prefix}algorithm", self._index.main)
        return changed(
            renamed(info, partial(self._new_name, scope)),
            initialization=lambda _: self.body(tops[f"{prefix}initialization"]),
            algorithm=lambda _: self.body(scope),
        )


def _named(record: Any, name: str) -> Any:
    """Return a declaration or weight under a name; or just the name, as a function lists it."""
    if record is None:
        return name
    return record if record.name == name else record.replace(name=name)
