"""Writes what inference has found into a model's declarations."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from fastonnx._core.graph.index import Body, Index
from fastonnx._core.shapes.inferrer import Declarer, Fact
from fastonnx.analysis.shapes.facts import Facts, GivenTypes, Rules
from fastonnx.analysis.shapes.mapping import inferred
from fastonnx.analysis.shapes.proved_facts import SeparateFacts, reused_symbols, without_unproved
from fastonnx.analysis.shapes.sizes import Dims
from fastonnx.model.model import Model, require_model
from fastonnx.model.types import TensorType, Type
from fastonnx.model.value_info import ValueInfo
from fastonnx.rewriting.dims import set_free_dims
from fastonnx.rewriting.redeclaration import Redeclaration


def infer_shapes(
    model: Model, *, dims: Dims | None = None, types: GivenTypes = None, rules: Rules = None
) -> Model:
    """Declare the type that `Shapes` finds for each value, in subgraphs too.

    A declaration stays where less is known than it says. The model's inputs change only by `dims`
    and `types`, and functions stay as they are, since each call has its own shapes. A rank or a
    fixed size is left out if it holds only while the input axes that share a symbol are equal.
    """
    require_model(model)
    index = Index(set_free_dims(model, dims) if dims else model)
    facts = inferred(index, types=types, rules=rules)
    declarer = _Declarer(facts)
    doubted = _doubted(facts, reused_symbols(index, dims), types, rules)
    if not doubted:
        return Redeclaration(facts, declarer.changed, declarer.added).redeclared()

    def proved(body: Body, new: ValueInfo, old: ValueInfo | None = None) -> ValueInfo:
        fact = doubted.get(index.find(body, new.name))
        if fact is None or new is old:
            return new
        return new.replace(type=without_unproved(new.type, fact, old.type if old else None))

    def changed(body: Body, infos: Sequence[ValueInfo]) -> list[ValueInfo]:
        return list(map(partial(proved, body), declarer.changed(body, infos), infos))

    def added(body: Body) -> list[ValueInfo]:
        return [proved(body, info) for info in declarer.added(body)]

    return Redeclaration(facts, changed, added).redeclared()


def _doubted(facts: Facts, reused: set[str], types: GivenTypes, rules: Rules) -> dict[int, Fact]:
    """Return the values whose types rest on a reused symbol, each with what is proved of it."""
    if not reused:
        return {}
    separate = SeparateFacts(facts.index, reused, types=types, rules=rules)
    separate.infer(facts.index.main)
    pairs = list(zip(facts.found_facts(), separate.found_facts(), strict=False))
    differing = set()
    for assumed, proved in dict.fromkeys(pairs):
        type_ = assumed and facts.type_of(assumed)
        if proved and without_unproved(type_, proved) is not type_:
            differing.add((assumed, proved))
    return {value: pair[1] for value, pair in enumerate(pairs) if pair in differing and pair[1]}


class _Declarer(Declarer):
    def __init__(self, facts: Facts) -> None:
        super().__init__(facts, {*facts.given, *facts.contradicted}, ValueInfo(""))
        self._facts = facts

    def complete(self, fact: Fact) -> Type | None:
        """Return a fact's type, unless a part that a declaration needs is unknown."""
        return self._facts.type_of(fact) if fact.type_name() or fact.kind == "opaque" else None

    def merged(self, info: ValueInfo, new: Type) -> Type:
        """Keep a declaration's denotations, and its shape if none is known."""
        old = info.type
        if not (isinstance(old, TensorType) and isinstance(new, TensorType)):
            return new
        if new.shape is None:
            return old.replace(dtype=new.dtype)
        says_more = old.denotation or old.dim_denotations
        return old.replace(dtype=new.dtype, shape=new.shape) if says_more else new
