"""Writes what inference has found into a model's declarations."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from typing import Any

from fastonnx._core.graph.index import Body, Index
from fastonnx._core.records.renaming import differs
from fastonnx._core.shapes.walk import Fact
from fastonnx.analysis.facts import Facts, GivenTypes, Rules
from fastonnx.analysis.shapes import inferred
from fastonnx.analysis.sizes import Dims, with_dims
from fastonnx.editing.assembly import Assembly
from fastonnx.model.model import Model, require_model
from fastonnx.model.stored import declarations_of, with_parts, with_type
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

    @cache
    def complete(fact: Fact) -> Type | None:
        return facts.type_of(fact) if fact.type_name() or fact.kind == "opaque" else None

    overruled = {*facts.given, *facts.contradicted}
    merged: dict[tuple[Fact, Fact], Type] = {}

    def declare(value: int, info: ValueInfo) -> ValueInfo:
        (fact,), is_given = facts.facts_of([value]), facts.index.producer(value) is None
        found = complete(fact)
        if found is None or (is_given and value not in overruled):
            return info
        key = facts.stated(info), fact
        if key not in merged:
            merged[key] = _merged(info.type, found)
        return with_type(info, merged[key])

    def add(values: list[int]) -> list[ValueInfo]:
        return declarations_of(facts.index.names(values), map(complete, facts.facts_of(values)))

    return Redeclaration(facts, declare, add).model(facts.index.nodes)


def _merged(old: Type | None, new: Type) -> Type:
    """Keep a declaration's denotations, and its shape if none is known."""
    if not (isinstance(old, TensorType) and isinstance(new, TensorType)):
        return new
    if new.shape is None:
        return old.replace(dtype=new.dtype)
    says_more = old.denotation or old.dim_denotations
    return old.replace(dtype=new.dtype, shape=new.shape) if says_more else new


class Redeclaration(Assembly):
    """Passes each declaration of the model's graphs, with its value, through a function.

    Args:
        add: Returns declarations for the outputs of nodes that have none.
    """

    def __init__(
        self,
        facts: Facts,
        change: Callable[[int, ValueInfo], ValueInfo],
        add: Callable[[list[int]], list[ValueInfo]] | None = None,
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
        if self._add:
            seen.update(value for value, _ in body.weights.values())
            new["value_info"] += self._add([v for v in index.defined(body) if v not in seen])
        edits: dict[str, Any] = {f: infos for f, infos in new.items() if differs(infos, old[f])}
        return with_parts(graph, **edits) if edits else graph
