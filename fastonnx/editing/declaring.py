"""Writes what inference has found into a model's declarations."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from fastonnx._core.graph.index import Body, Index
from fastonnx._core.records.renaming import differs
from fastonnx.analysis.facts import Facts, GivenTypes, Rules
from fastonnx.analysis.shapes import inferred
from fastonnx.analysis.sizes import Dims, with_dims
from fastonnx.editing.assembly import Assembly
from fastonnx.model.model import Model, require_model
from fastonnx.model.stored import with_parts
from fastonnx.model.types import TensorType, Type
from fastonnx.model.value_info import ValueInfo


def infer_shapes(
    model: Model, *, dims: Dims | None = None, types: GivenTypes = None, rules: Rules = None
) -> Model:
    """Declare the type that `Shapes` finds for each value, in subgraphs too.

    A declaration stays where less is known than it says. The model's inputs change only by `dims`
    and `types`, and functions stay as they are, since each call has its own shapes.
    """
    require_model(model)
    facts = inferred(Index(with_dims(model, dims) if dims else model), types=types, rules=rules)

    def declare(value: int, info: ValueInfo) -> ValueInfo:
        fact = facts.fact(value)
        found = facts.type_of(fact) if fact.type_name() or fact.kind == "opaque" else None
        is_trusted = value in facts.given or value in facts.contradicted
        if found is None or (facts.index.is_input(value) and not is_trusted):
            return info
        if facts.index.weight(value) is not None and not is_trusted:
            return info
        return info.replace(type=_merged(info.type, found))

    return Redeclaration(facts, declare, add=True).model(facts.index.nodes)


def _merged(old: Type | None, new: Type) -> Type:
    """Keep a declaration's denotations, and its shape if none is known."""
    if not (isinstance(old, TensorType) and isinstance(new, TensorType)):
        return new
    return old.replace(dtype=new.dtype, shape=old.shape if new.shape is None else new.shape)


class Redeclaration(Assembly):
    """Passes each declaration of the model's graphs, with its value, through a function.

    Args:
        add: Offer an empty declaration for each node's output that has none, too.
    """

    def __init__(
        self, facts: Facts, change: Callable[[int, ValueInfo], ValueInfo], *, add: bool = False
    ) -> None:
        super().__init__(facts.index)
        self._change, self._add = change, add

    def body(self, body: Body) -> Any:
        index = self._index
        if body.is_function:
            return body.record
        graph = super().body(body)
        seen: set[int] = set()

        def changed(info: ValueInfo) -> ValueInfo:
            seen.add(value := index.find(body, info.name))
            return self._change(value, info) if index.is_defined(value) else info

        old = {"inputs": graph.inputs, "outputs": graph.outputs, "value_info": graph.value_info}
        new = {field: list(map(changed, infos)) for field, infos in old.items()}
        for value in index.defined(body) if self._add else ():
            if value not in seen and index.producer(value) is not None:
                empty = ValueInfo(index.name(value))
                if (info := self._change(value, empty)) is not empty:
                    new["value_info"].append(info)
        edits: dict[str, Any] = {f: infos for f, infos in new.items() if differs(infos, old[f])}
        return with_parts(graph, **edits) if edits else graph
