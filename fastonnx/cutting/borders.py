"""Declares the values at a cut: from what the caller gives, the graph says, or types imply."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, TypeAlias

from fastonnx._core.graph.index import Index, needed, sources
from fastonnx._core.schema.domains import operator_id
from fastonnx._faults import Fault, bounded_depth
from fastonnx._text import listed, quote
from fastonnx.analysis.names import known_values
from fastonnx.analysis.propagation import Scope, declarations, weight_type
from fastonnx.diagnostics import Code, OnnxError
from fastonnx.model.model import Model
from fastonnx.model.types import TensorType, Type
from fastonnx.model.value_info import ValueInfo
from fastonnx.operators.type_rules import tensor_of, without_shape

if TYPE_CHECKING:
    from numpy.typing import DTypeLike

GivenTypes: TypeAlias = "Mapping[str, Type | int | DTypeLike] | None"

_MISSING_TYPE = Fault(
    Code.MISSING_TYPE,
    "the cut needs types that the model neither states nor implies, for {names}",
    "pass types= for each{shortcut}",
)


class Borders:
    """Finds the types of the main graph's values."""

    def __init__(self, index: Index, order: list[int], types: GivenTypes) -> None:
        model: Model = index.root
        self._model, self._index, self._order = model, index, order
        self._declared = declarations(model.graph)
        self._given = dict(types or {})
        known_values(index, self._given)

    def declare(self, values: Iterable[int]) -> dict[int, ValueInfo]:
        """Return a typed declaration for each name, or raise for those that have no type."""
        found = {name: self._stated(name) for name in self._index.names(values)}
        missing = [name for name, value in found.items() if not without_shape(value.type)]
        if missing:
            implied = self._implied(missing)
            for name in missing:
                found[name] = _with_element_type(found[name], implied[name])
        return {self._index.find(self._index.main, name): value for name, value in found.items()}

    def _values(self, names: Iterable[str]) -> list[int]:
        return [self._index.find(self._index.main, name) for name in names]

    def _stated(self, name: str) -> ValueInfo:
        value = self._declared.get(name) or ValueInfo(name)
        if not without_shape(value.type) and (weight := weight_type(self._model.graph, name)):
            value = value.replace(type=weight)
        given = self._given.get(name)
        if given is None or isinstance(given, Type):
            return value if given is None else value.replace(type=given)
        return _with_element_type(value, TensorType(given))

    def _implied(self, missing: list[str]) -> Mapping[str, Type]:
        index, graph = self._index, self._model.graph
        known = {n: without_shape(self._stated(n).type) for n in (*self._declared, *self._given)}
        ancestors = needed(
            index, self._order, self._values(missing), self._values(filter(known.get, known))
        )
        for name in index.names(sources(index, [ancestors])[0]):
            weight = graph.initializers.get(name) or graph.sparse_initializers.get(name)
            if weight and weight.dtype and name not in known:
                known[name] = tensor_of(weight.dtype)
        with bounded_depth():
            Scope.of(self._model, known).run(index.records(ancestors))
        implied = {name: result for name in missing if (result := known.get(name))}
        if len(implied) < len(missing):
            raise self._error([n for n in missing if n not in implied], ancestors, known)
        return implied

    def _error(
        self, names: list[str], ancestors: list[int], known: Mapping[str, Type | None]
    ) -> OnnxError:
        """Name the values, and the first node on the way to them at which types get lost."""
        stops = self._values(filter(known.get, known))
        for node in self._index.records(needed(self._index, ancestors, self._values(names), stops)):
            lost = [name for name in node.outputs if name and not known.get(name)]
            operator = quote(operator_id(node.domain, node.op_type))
            shortcut = f"; types are first lost at {listed(lost)}, made by {operator}"
            return _MISSING_TYPE.error(node._site(), names=listed(names), shortcut=shortcut)
        return _MISSING_TYPE.error(names=listed(names), shortcut="")


def _with_element_type(value: ValueInfo, bare: Type) -> ValueInfo:
    """Give a value a type that has no shape, keeping any shape that it declares."""
    if isinstance(bare, TensorType) and isinstance(value.type, TensorType):
        return value.replace(dtype=bare.dtype)
    return value.replace(type=bare)
