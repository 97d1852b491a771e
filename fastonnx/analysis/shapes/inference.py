"""Gives the inferrer its rules, and decides what declarations count for.

An input's declaration is a fact. Any other is a hint: it fills in behind an operator that has no
rule, it may name a fresh symbol, and otherwise it is only checked.
"""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial
from typing import Any

from fastonnx._core.graph.index import Body, Index, Operator
from fastonnx._core.shapes.findings import Finding, Unknown
from fastonnx._core.shapes.formulas import SYMBOL, Dim, Formula
from fastonnx._core.shapes.inferrer import Context, Fact, ShapeInferrer, name_symbols
from fastonnx._text import quote
from fastonnx.analysis.shapes.formula_text import NO_SYMBOLS
from fastonnx.analysis.shapes.instances import Instance, Instances
from fastonnx.diagnostics import Code
from fastonnx.ops.definitions import ShapeRule, definition_of
from fastonnx.ops.relations import mapped
from fastonnx.ops.signatures import Signature, signature_of


class Inference(ShapeInferrer):
    """The facts of an index's values. `fact(value)` infers what that takes, and no more.

    Attributes:
        custom: The caller's own rules, by operator id.
        contradicted: The values whose declarations are wrong, reported or not.
        takes_usual_sizes: A stated size need not hold where an axis is too long for 32 bits, or
            a Reshape gives two empty axes. This is off wherever the facts justify a rewrite.
    """

    takes_usual_sizes = True

    def __init__(self, index: Index) -> None:
        self.custom: Mapping[str, ShapeRule] = {}
        super().__init__(index)
        # Before any hint can give one of these names to a fresh symbol.
        for _, info in index.main.inputs.values():
            if info is not None:
                self.with_symbols(self.stated(info), fresh=False)

    def forget(self) -> None:
        super().forget()
        self._instances = Instances(self.index)
        self.contradicted: set[int] = set()

    @property
    def calls(self) -> dict[int, Instance]:
        """By node of the model's graphs, the instance of the function that it calls."""
        return self._instances.calls

    def is_called(self, function: Body) -> bool:
        """Return whether something has been inferred of a call of a function."""
        return function in self._instances.contents

    def rule(self, operator: Operator) -> tuple[ShapeRule, Signature]:
        """Return an operator's shape rule, and the signature that its nodes are held to."""
        if operator.id in self.custom:
            return self.custom[operator.id], Signature()
        if operator.callee is not None:
            return partial(self._instances.call, operator.callee), Signature()
        signature = signature_of(operator.domain, operator.op_type, operator.opset)
        infer = definition_of(operator.id).infer if signature else None
        return infer or partial(no_rule, operator.id), signature or Signature()

    def with_symbols(self, stated: Fact, *, fresh: bool = True) -> Fact:
        """Return a declared type with sizes for its axes. Only a tensor's own become fresh."""

        def size(axis: Any) -> Dim | None:
            if isinstance(axis, int) and axis >= 0:
                return axis
            # Within a function, a name would tie the sizes of all calls together.
            if isinstance(axis, str) and axis not in NO_SYMBOLS and self.arguments is None:
                return self.algebra.symbol(axis)
            return self.algebra.fresh() if fresh else None

        shape = None if stated.shape is None else map(size, stated.shape)
        item = stated.item and self.with_symbols(stated.item, fresh=False)
        if item and stated.kind != "optional":  # one name stands for the sizes of many entries
            item = mapped(item, lambda _: None)
        return Fact(stated.dtype, shape, stated.contents(), kind=stated.kind, item=item)

    def source(self, value: int, stated: Fact | None) -> Fact:
        """Return the fact of an outermost body's input."""
        fact = self.with_symbols(stated) if stated else self.unknown
        if (weight := self.index.weight(value)) is not None:
            default = self.constant(weight)
            if stated:
                self._judge(value, default, stated)
            fact = Fact(fact.dtype or default.dtype, fact.shape)
        elif fact.kind == "seq":  # its length is an input's axis that has no name
            fact = Fact(0, [self.algebra.fresh()], kind="seq", item=fact.item)
        return self.settled(fact, self.nothing)

    def compared(self, value: int, fact: Fact, declarations: tuple[Fact, ...]) -> Fact:
        """Return a value's fact, given what the caller and the model say of it."""
        if value in self.given:
            given = self.with_symbols(self.given[value])
            if given.kind == fact.kind == "tensor" and given.shape is None:
                return self.settled(Fact(given.dtype or fact.dtype, fact.shape), fact.known)
            is_open = fact.known.behind_unknown and _is_incomplete(given)
            return self.settled(given, self.nothing.marked(behind_unknown=is_open))
        for stated in declarations if fact is not self.omitted else ():
            # A function's declarations need not suit every call.
            is_judged = not fact.hinted and self.arguments is None
            if is_judged and not self._judge(value, fact, stated):
                continue
            if fact.known.behind_unknown and _is_incomplete(fact):
                filled = _filled(fact, self.with_symbols(stated))
                fact = self.settled(filled, fact.known.marked(hinted=True))
            elif is_judged:
                name_symbols(self, fact, stated)
        return fact

    def _judge(self, value: int, fact: Fact, stated: Fact) -> bool:
        """Tell whether a declaration can be true. If not, report it, unless its cause has been."""
        has_equalities = any(atom is not None for atom, _ in fact.known.claims)
        code = _conflict(fact, stated, strict=self.optional_depth == 0 and not has_equalities)
        if code is None:
            return True
        producer = self.index.producer(value)
        if producer is None or self.contradicted.isdisjoint(self.index.reads(producer)):
            self.findings.append(Finding(-1, value, code, "", (fact, stated), False))
        self.contradicted.add(value)
        return False


def no_rule(operator: str, c: Context) -> None:
    """Stand in for an operator's rule. Its subgraphs get what they declare of their inputs."""
    c.known = c.known.marked(behind_unknown=True)
    inferrer = c.inferrer
    inferrer.optional_depth += 1
    try:
        for body in inferrer.index.subgraphs(c.node):
            inferrer.run(body, [inferrer.settled(inferrer.unknown, c.known)] * len(body.inputs))
    finally:
        inferrer.optional_depth -= 1
    raise Unknown(f"operator {quote(operator)} has no rule")


def _is_incomplete(fact: Fact) -> bool:
    if fact.item is not None:
        return _is_incomplete(fact.item)
    return fact.kind != "opaque" and (not fact.dtype or fact.shape is None)


def _filled(fact: Fact, hint: Fact) -> Fact:
    if fact.kind != hint.kind:
        return fact if fact.kind else hint
    shape = hint.shape if fact.shape is None else fact.shape
    item = _filled(fact.item, hint.item) if fact.item and hint.item else fact.item or hint.item
    return Fact(fact.dtype or hint.dtype, shape, kind=fact.kind, item=item)


def _conflict(fact: Fact, stated: Fact, *, strict: bool) -> Code | None:
    """With `strict`, a fixed size is wrong for an axis that an input leaves free."""
    if not fact.kind or not stated.kind:
        return None
    if fact.kind.removeprefix("sparse_") != stated.kind.removeprefix("sparse_"):
        # Runtimes take a value for an optional that holds it, and the reverse.
        return None if "optional" in (fact.kind, stated.kind) else Code.TYPE_MISMATCH
    if fact.dtype and stated.dtype and fact.dtype != stated.dtype:
        return Code.TYPE_MISMATCH
    if fact.item and stated.item:
        return _conflict(fact.item, stated.item, strict=False)
    if fact.shape is None or stated.shape is None:
        return None
    if len(fact.shape) != len(stated.shape):
        return Code.STALE_SHAPE
    for dim, size in zip(fact.shape, stated.shape, strict=True):
        if isinstance(size, int) and size >= 0 and dim is not None and dim != size:
            is_free = isinstance(dim, Formula) and all(
                dim.algebra.atoms[number].kind == SYMBOL for term in dim.terms for number in term
            )
            if (strict and is_free) or fact.known.differ(dim, size):
                return Code.STALE_SHAPE
    return None
