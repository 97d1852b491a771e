"""Declares the values at a cut: from what the caller gives, what is proved, or the graph says."""

from __future__ import annotations

from collections.abc import Iterable, Set
from copy import copy
from functools import cached_property
from itertools import chain

from fastonnx._core.graph.index import Index, Operator, needed
from fastonnx._core.shapes.constraints import is_exact
from fastonnx._core.shapes.formulas import Dim
from fastonnx._core.shapes.inferrer import Fact
from fastonnx._faults import Fault
from fastonnx._text import listed, quote
from fastonnx.analysis.shapes.facts import Facts, GivenTypes
from fastonnx.analysis.shapes.formula_text import NO_SYMBOLS
from fastonnx.analysis.shapes.proved_facts import SeparateFacts, reused_symbols, without_unproved
from fastonnx.analysis.shapes.sizes import Dims
from fastonnx.diagnostics import Code, OnnxError
from fastonnx.model.types import MapType, ShapedType, TensorType, Type, WrapperType
from fastonnx.model.value_info import ValueInfo
from fastonnx.ops.definitions import ShapeRule
from fastonnx.ops.relations import plain
from fastonnx.ops.signatures import Signature
from fastonnx.ops.versions import LATEST_OPSETS

_MISSING_TYPE = Fault(
    Code.MISSING_TYPE,
    "the cut needs types that the model neither states nor implies, for {names}",
    "pass types= for each{shortcut}",
)


class _PieceFacts(SeparateFacts):
    """Inference over a model, and then over a piece of it."""

    def __init__(self, index: Index, symbols: Set[str], types: GivenTypes) -> None:
        self._inputs: dict[int, Fact] = {}
        super().__init__(index, symbols, types=types)

    def start_at(self, inputs: Iterable[int]) -> None:
        """Start again, knowing of these values only their types, as of any input."""
        for value, fact in [(value, self.fact(value)) for value in inputs]:
            known = self.nothing.marked(
                hinted=fact.hinted, behind_unknown=fact.known.behind_unknown
            )
            self._inputs[value] = self.settled(plain(fact), known)
        self.forget()
        self.declarations(self.index.main).update(dict.fromkeys(self._inputs, ()))

    def compared(self, value: int, fact: Fact, declarations: tuple[Fact, ...]) -> Fact:
        return self._inputs.get(value) or super().compared(value, fact, declarations)


class _LenientFacts(Facts):
    """Inference that goes on past wrong element types: the first input of each kind decides."""

    def rule(self, operator: Operator) -> tuple[ShapeRule, Signature]:
        infer, shared = super().rule(operator)
        signature = copy(shared)
        parameters = [parameter for parameter, _, _ in signature.inputs]
        signature.inputs = tuple(
            (None if parameter in parameters[:slot] else parameter, None, name)
            for slot, (parameter, _, name) in enumerate(signature.inputs)
        )
        signature.is_variadic = False
        return infer, signature


class Borders:
    """Finds the types of the main graph's values.

    Args:
        dims: What the caller has set in this model. Each symbol among its values has one size.
        shapes: Whether to add the shapes that inference finds, or only element types.
    """

    def __init__(
        self, index: Index, types: GivenTypes, dims: Dims | None = None, *, shapes: bool = True
    ) -> None:
        self._index, self._given, self._shapes = index, dict(types or {}), shapes
        self.facts = _PieceFacts(index, set(), types)
        # `facts` gives the names of sizes, and this one says which numbers are sure.
        reused = reused_symbols(index, dims) if shapes else set()
        self._separate = _PieceFacts(index, reused, types) if reused else None
        self._in_whole: dict[int, Fact] = {}

    def declare(self, values: Iterable[int]) -> dict[int, ValueInfo]:
        """Return a typed declaration for each value, or raise for those that have no type."""
        return self._complete({value: self._declaration(value) for value in values})

    def declare_piece(
        self, inputs: list[int], nodes: list[int], outputs: list[int]
    ) -> dict[int, ValueInfo]:
        """Declare the ends of a piece that stands alone, so that its inputs may hold any data."""
        index, facts = self._index, self.facts
        infos = {value: self._declaration(value) for value in inputs}
        if inner := [value for value in inputs if not index.is_input(value)]:
            self._in_whole = {v: facts.fact(v) for v in chain(outputs, self._declared_in(nodes))}
            facts.start_at(inner)
            if separate := self._separate:
                unranked = (v for v in outputs if separate.fact(v).shape is None)
                self._in_whole |= {value: separate.fact(value) for value in unranked}
                separate.start_at(inner)
        infos |= {value: self._declaration(value) for value in outputs if value not in infos}
        return self._complete(infos)

    def resize_value_info(self, nodes: list[int]) -> dict[str, ValueInfo]:
        """Declare the `sizes` that these nodes compute for a Resize, as the whole model has them.

        onnx and onnxruntime refuse a Resize whose sizes they cannot count, and in a cut they may
        lack the constants for that. Their number is the same in every run that succeeds.
        """
        index, resized = self._index, {}
        resizes = index.nodes_of_type(index.main, "Resize")
        for node in set(resizes).intersection(nodes) if resizes else ():
            for value in index.inputs(node)[3:]:
                if index.producer(value) is None or index.constant(value) is not None:
                    continue
                fact = self.facts.fact(value)
                if index.operator(node).id == "Resize" and [*map(type, fact.shape or ())] == [int]:
                    resized[index.name(value)] = ValueInfo(
                        index.name(value), self.facts.type_of(fact)
                    )
        return resized

    def false_declarations(self, nodes: list[int]) -> dict[int, Type | None]:
        """Return the values in these nodes whose declarations are false, with their bare types."""
        index, facts = self._index, self.facts
        for node in index.control_flow_nodes(nodes):
            facts.fact(max(index.outputs(node), default=0))
        false = [value for value in self._declared_in(nodes) if self._is_false(value)]
        false += [
            v
            for v in facts.contradicted
            if index.owner(v).control_flow_node >= 0 or index.weight(v)
        ]
        return {value: without_shape(facts.type_of(facts.fact(value))) for value in false}

    def _declared_in(self, nodes: list[int]) -> list[int]:
        """Return the outputs of these nodes that have a declaration."""
        index = self._index
        if not index.main.record.value_info:
            return []
        among = set(nodes)
        return [v for v in self.facts.declarations(index.main) if index.producer(v) in among]

    @cached_property
    def _declared(self) -> dict[str, ValueInfo]:
        """By name, the most informative declaration that the graph has for each value."""
        graph = self._index.main.record
        infos: dict[str, ValueInfo] = {}
        for value in chain(graph.value_info, graph.outputs, graph.inputs):
            if value.name not in infos or without_shape(value.type):
                infos[value.name] = value
        return infos

    @cached_property
    def _lenient(self) -> Facts:
        """Facts that keep element types behind a wrong node, and at an opset that is too new."""
        index, own = self._index, self._index.main.opsets
        known = {domain: min(v, LATEST_OPSETS.get(domain, v)) for domain, v in own.items()}
        if known != own:
            index = Index(index.root.replace(opsets=known))
        return _LenientFacts(index, types=self._given)

    def _declaration(self, value: int) -> ValueInfo:
        index = self._index
        name = index.name(value)
        info, given = self._declared.get(name) or ValueInfo(name), self._given.get(name)
        if isinstance(given, Type):
            return info.replace(type=given)
        weight = index.weight(value)
        if weight is not None and not (index.is_input(value) and without_shape(info.type)):
            info = _retyped(info, TensorType(weight.dtype, weight.shape))
        elif not index.is_input(value):
            type_ = self._type(value, info.type)
            fact = self.facts.fact(value)
            if self._separate and (fact.shape is not None or fact.item):
                type_ = without_unproved(type_, self._separate.fact(value), info.type)
            info = _retyped(info, type_)
            if not without_shape(info.type):
                lenient = self._lenient
                info = _retyped(info, without_shape(lenient.type_of(lenient.fact(value))))
        if given is None:
            return info
        shape = info.shape if isinstance(info.type, TensorType) else None
        return _retyped(info, TensorType(given, shape))

    def _type(self, value: int, declared: Type | None) -> Type | None:
        """Return what is proved of a node's output, and for the rest what is declared."""
        facts = self.facts
        fact, whole = facts.fact(value), self._in_whole.get(value)
        inferred = facts.type_of(fact) if self._shapes else without_shape(facts.type_of(fact))
        if value in facts.contradicted:
            declared = None
        elif declared is not None and self._fixes_too_much(value):
            declared = without_shape(declared)
        if not isinstance(inferred, TensorType) or not isinstance(declared, TensorType | None):
            is_better = without_shape(inferred) and inferred != without_shape(declared)
            is_alike = type(inferred) is type(declared) or not without_shape(declared)
            return inferred if is_better and is_alike else declared
        dtype, shape = (declared.dtype, declared.shape) if declared else (0, None)
        if inferred.shape is None or fact.shape is None:
            if shape is None and self._shapes and whole and whole.shape is not None:
                shape = (None,) * len(whole.shape)
        elif shape is None:
            shape = inferred.shape
        elif len(shape) == len(inferred.shape):
            shape = tuple(
                stated if _says_size(stated) and (fact.hinted or not is_exact(dim)) else axis
                for stated, axis, dim in zip(shape, inferred.shape, fact.shape, strict=True)
            )
        return TensorType(inferred.dtype or dtype, shape)

    def _is_false(self, value: int) -> bool:
        facts = self.facts
        fact, declared = facts.fact(value), facts.declarations(self._index.main)[value]
        if value in facts.contradicted or self._fixes_too_much(value):
            return True
        # Inference checks neither a value whose type was given, nor a declared element type.
        if value in facts.given and fact.shape is not None:
            return True
        return any(fact.dtype and stated.dtype not in (0, fact.dtype) for stated in declared)

    def _fixes_too_much(self, value: int) -> bool:
        """Return whether a value is declared with a fixed size where its own can vary."""
        fact = self.facts.fact(value)
        whole = self._in_whole.get(value, fact).shape or ()
        dims = fact.shape or (None,) * len(whole)
        declared = () if fact.hinted else self.facts.declarations(self._index.main).get(value, ())
        return any(any(map(_varies, stated.shape or (), dims, whole)) for stated in declared)

    def _complete(self, infos: dict[int, ValueInfo]) -> dict[int, ValueInfo]:
        if missing := [value for value, info in infos.items() if not without_shape(info.type)]:
            raise self._error(missing)
        return infos

    def _error(self, missing: list[int]) -> OnnxError:
        """Name the values, and the first node on the way to them at which types get lost."""
        index, facts = self._index, self.facts
        names, order = listed(index.names(missing)), index.order(index.main)
        made = (value for node in needed(index, order, missing) for value in index.outputs(node))
        typed = {value for value in made if without_shape(facts.type_of(facts.fact(value)))}
        for node in needed(index, order, missing, typed):
            lost = listed(index.names(v for v in index.outputs(node) if v and v not in typed))
            shortcut = f"; types are first lost at {lost}, made by {quote(index.operator(node).id)}"
            return _MISSING_TYPE.error(index.record(node)._site(), names=names, shortcut=shortcut)
        return _MISSING_TYPE.error(names=names, shortcut="")


def without_shape(known: Type | None) -> Type | None:
    """Return a type with no shape at any level, or None if it lacks an element type."""
    if isinstance(known, ShapedType):
        return type(known)(known.dtype) if known.dtype else None
    if isinstance(known, WrapperType):
        inner = without_shape(known.elem_type)
        return inner and type(known)(inner)
    if isinstance(known, MapType):
        inner = without_shape(known.value_type)
        return inner and MapType(known.key_type, inner)
    return None if type(known) is Type else known


def _retyped(info: ValueInfo, new: Type | None) -> ValueInfo:
    """Change no more of a declaration than differs, so that its denotations stay."""
    if not isinstance(new, TensorType) or not isinstance(info.type, TensorType):
        return info if new is info.type else info.replace(type=new)
    if new.dtype != info.dtype:
        info = info.replace(dtype=new.dtype)
    return info if new.shape == info.shape else info.replace(shape=new.shape)


def _says_size(axis: int | str | None) -> bool:
    return axis >= 0 if isinstance(axis, int) else axis is not None and axis not in NO_SYMBOLS


def _varies(stated: int | str | None, dim: Dim | None, in_whole: Dim) -> bool:
    """Return whether a size is declared as fixed, though it depends on the piece's inputs."""
    is_fixed = isinstance(stated, int) and stated >= 0
    return is_fixed and not isinstance(dim, int) and is_exact(in_whole)
