"""Sets inference up, and turns what it finds into the library's types."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial
from itertools import chain
from typing import TYPE_CHECKING, Any, TypeAlias, cast

from fastonnx._core.graph.index import Body, Editor, Index
from fastonnx._core.records.node import Node
from fastonnx._core.schema.domains import operator_id
from fastonnx._core.shapes.findings import RuleError
from fastonnx._core.shapes.formulas import Dim
from fastonnx._core.shapes.inferrer import Context, Fact, declared
from fastonnx.analysis.names import known_values
from fastonnx.analysis.shapes.formula_text import NO_SYMBOLS, FormulaPrinter, parsed
from fastonnx.analysis.shapes.inference import Inference
from fastonnx.analysis.shapes.instances import Instance
from fastonnx.model.types import (
    MapType,
    OpaqueType,
    OptionalType,
    SequenceType,
    SparseTensorType,
    TensorType,
    Type,
    tensor_type,
)
from fastonnx.ops.elements import RANGES

if TYPE_CHECKING:
    from numpy.typing import DTypeLike

GivenTypes: TypeAlias = "Mapping[str, Type | int | DTypeLike] | None"
Rules: TypeAlias = "Mapping[str, Callable[[Node, RuleContext], Any]] | None"


class Facts(Inference):
    """Inference over an index or a live editor, with the operator table and a caller's own."""

    def __init__(self, index: Index, *, types: GivenTypes = None, rules: Rules = None) -> None:
        super().__init__(index)
        self._printer: FormulaPrinter | None = None
        self._is_numbered = True
        self._types: dict[Fact, Type | None] = {}
        for name, value in zip(types or (), known_values(index, types or ()), strict=True):
            given = (types or {})[name]
            self.given[value] = declared(given if isinstance(given, Type) else TensorType(given))
            self.with_symbols(self.given[value], fresh=False)
        self.custom = {
            _operator(key): partial(Facts._custom, _callable(key, rule))
            for key, rule in (rules or {}).items()
        }

    @property
    def printer(self) -> FormulaPrinter:
        """Gives sizes their text. Its fresh symbols avoid the model's symbols and values' names."""
        if self._printer is None:
            index = self.index
            stated: set[Fact] = set()
            for body in index.bodies:
                stated.update(chain.from_iterable(self.declarations(body).values()))
                stated.update(self.stated(info) for _, info in body.inputs.values() if info)
            axes: set[object] = set()
            for fact in (pending := list(stated)):
                axes.update(fact.shape or ())
                pending += filter(None, [fact.item])
            self._printer = FormulaPrinter(
                self.algebra, lambda name: name in axes or index.is_used(name)
            )
        if not self._is_numbered:
            self._is_numbered = True
            self._number_symbols(self._printer)
        return self._printer

    def _number_symbols(self, printer: FormulaPrinter) -> None:
        """Name the fresh symbols in the order of the values, whichever is asked for first."""
        if all(atom.name or atom.operands for atom in self.algebra.atoms):
            return
        for body in self.index.bodies_in(self.index.main):
            facts = dict.fromkeys(self.facts_of(self.index.defined(body)))
            printer.name_symbols(dict.fromkeys(chain.from_iterable(map(_shown_sizes, facts))))

    def infer(self, body: Body) -> None:
        try:
            super().infer(body)
        except RuleError as error:
            raise error.__cause__ or error from None
        self._is_numbered = isinstance(self.index, Editor)  # whose values may yet change

    def fact(self, value: int) -> Fact:
        try:
            return super().fact(value)
        except RuleError as error:
            raise error.__cause__ or error from None

    def fact_despite_edits(self, value: int) -> Fact:
        try:
            return super().fact_despite_edits(value)
        except RuleError as error:
            raise error.__cause__ or error from None

    def instances(self) -> list[Instance]:
        """Return each instance of a function that the inferred calls lead to, outer ones first."""
        instances: dict[int, Instance] = {}
        for calls in (pending := [self.calls]):
            for instance in calls.values():
                if id(instance) not in instances:
                    instances[id(instance)] = instance
                    pending.append(instance.calls)
        return list(instances.values())

    def type_of(self, fact: Fact) -> Type | None:
        """Return a fact as a type, or None if not even its kind is known."""
        if fact not in self._types:
            self._types[fact] = self._type(fact)
        return self._types[fact]

    def _type(self, fact: Fact) -> Type | None:
        item = fact.item and self.type_of(fact.item)
        match fact.kind:
            case "tensor" | "sparse_tensor":
                shape = None if fact.shape is None else list(map(self.printer.axis, fact.shape))
                if fact.kind == "tensor":
                    return tensor_type(fact.dtype, shape)
                return SparseTensorType(fact.dtype, shape)
            case "seq":
                return SequenceType(item)
            case "optional":
                return OptionalType(item)
            case "map":
                return MapType(fact.dtype, item)
            case "opaque":
                return OpaqueType(*fact.contents() or ("", ""))
        return None

    def contents_of(self, fact: Fact) -> tuple[int | str, ...] | None:
        """Return the elements of a small integer tensor, if all are known."""
        elements = fact.contents() if fact.kind == "tensor" and fact.dtype in RANGES else None
        if elements is None or None in elements:
            return None
        return tuple(x if isinstance(x, int) else self.printer.axis(x) or "" for x in elements)

    @staticmethod  # a bound method would be a cycle, which keeps the model's file mapped
    def _custom(rule: Callable[[Node, RuleContext], Any], c: Context) -> list[Fact | None]:
        inferrer, c.is_repeatable = cast("Facts", c.inferrer), False
        node = inferrer.index.record(c.node)
        if inferrer.index.has_references(c.node):
            node = node.replace(attributes=dict(c.attributes))
        try:
            answer = rule(node, RuleContext(inferrer, c))
            types = [answer] if isinstance(answer, Type) or answer is None else list(answer)
            for entry in types:
                if entry is not None and not isinstance(entry, Type):
                    raise TypeError(f"a rule returns types or None, not a {type(entry).__name__}")
        except Exception as error:
            raise RuleError from error
        facts = [None if entry is None else inferrer._read(declared(entry)) for entry in types]
        if len(facts) < c.output_count or not all(
            f and (f.item or f.shape is not None) for f in facts
        ):
            c.known, c.reason = c.known.marked(behind_unknown=True), "its rule gives no shape"
        return facts

    def _read(self, stated: Fact) -> Fact:
        """Return a type that a rule has made, whose axes may be formulas of the sizes it saw."""

        def size(axis: Any) -> Dim | None:
            if not isinstance(axis, str):
                return axis if axis is not None and axis >= 0 else None
            if axis in NO_SYMBOLS:
                return None
            named = self.printer.sizes.get(axis) or self.algebra.named.get(axis)
            formula = named or parsed(axis, self.nothing, self.algebra.symbol)
            return self.algebra.symbol(axis) if formula is None else formula

        shape = None if stated.shape is None else map(size, stated.shape)
        item = stated.item and self._read(stated.item)
        return Fact(stated.dtype, shape, stated.contents(), kind=stated.kind, item=item)


class RuleContext:
    """What a rule for a custom operator may ask about its node.

    Attributes:
        types: Of the inputs; None for one that is omitted or of which nothing is known.
    """

    def __init__(self, facts: Facts, context: Context) -> None:
        self._facts, self._context = facts, context
        self.types = tuple(fact and facts.type_of(fact) for fact in context.inputs)

    def contents(self, index: int) -> tuple[int | str, ...] | None:
        """Return the elements of an input that is a small integer tensor, or None."""
        return self._facts.contents_of(self._context[index])


def _shown_sizes(fact: Fact) -> list[Any]:
    """Return the axes and the elements that a caller can see of a fact."""
    if fact.item is not None or fact.kind == "seq":
        return _shown_sizes(fact.item) if fact.item else []
    return [*(fact.shape or ()), *(fact.computed or ())]


def _operator(key: object) -> str:
    if not isinstance(key, str):
        raise TypeError(f'a rule is keyed by a string such as "domain::Op", not by {key!r}')
    domain, _, op_type = key.rpartition("::")
    return operator_id(domain, op_type)


def _callable(key: str, rule: Any) -> Any:
    if not callable(rule):
        raise TypeError(f"the rule for {key!r} is a {type(rule).__name__}, not a callable")
    return rule
