"""Writes what inference has found into a model's declarations."""

from __future__ import annotations

from fastonnx._core.graph.index import Index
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
    proofs = []
    if reused := reused_symbols(index, dims):
        separate = SeparateFacts(index, reused, types=types, rules=rules)
        separate.read_like(facts)
        separate.infer(index.main)
        proofs = separate.found_facts()
    declarer = _Declarer(facts, proofs)
    return Redeclaration(facts, declarer.changed, declarer.added).redeclared()


class _Declarer(Declarer):
    def __init__(self, facts: Facts, proofs: list[Fact | None]) -> None:
        super().__init__(facts, {*facts.given, *facts.contradicted}, ValueInfo(""), proofs)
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

    def proved(self, new: Type, proof: Fact, info: ValueInfo | None) -> Type | None:
        """Leave out what rests on a reused symbol, unless the model declares it."""
        return without_unproved(new, proof, info.type if info else None)
