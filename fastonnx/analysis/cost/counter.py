"""Turns inferred facts into numbers: the bytes of a value, and the arithmetic of a node."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import cached_property, reduce
from math import prod
from typing import NamedTuple

from fastonnx._core.graph.index import Body, Operator
from fastonnx._core.schema.dtypes import DataType
from fastonnx._core.shapes.constraints import Constraints
from fastonnx._core.shapes.findings import Contradiction, Unknown
from fastonnx._core.shapes.formulas import BROADCAST, MAX, MIN, QUOTIENT, SYMBOL, Atom, Dim, Formula
from fastonnx._core.shapes.inferrer import Context, CostCounterBase, Fact, Tally
from fastonnx.analysis.shapes.formula_text import parsed
from fastonnx.analysis.shapes.inference import Inference
from fastonnx.analysis.shapes.instances import Instance
from fastonnx.analysis.shapes.sizes import IS_FORMULA
from fastonnx.ops.counting import Counter, Sized, uncountable
from fastonnx.ops.definitions import definition_of
from fastonnx.ops.families.control import subgraph

_ATOMS: dict[str, Callable[[int, int], int]] = {
    QUOTIENT: lambda a, b: a // b,
    MIN: min,
    MAX: max,
    BROADCAST: lambda a, b: b if a == 1 else a,
}


class Run(NamedTuple):
    """One run of a body.

    Attributes:
        inner: By node, the runs inside it, each with how often it counts; None if that is unknown.
    """

    tally: Tally
    inner: dict[int, list[tuple[Run, int | None]]]

    def walk(self, seen: set[int] | None = None) -> Iterator[Run]:
        """Yield each run inside this one once, after those inside it, and then this one."""
        seen = set() if seen is None else seen
        for run, _ in (part for parts in self.inner.values() for part in parts):
            if id(run) not in seen:
                seen.add(id(run))
                yield from run.walk(seen)
        yield self


class CostCounter(CostCounterBase):
    """The cost of a model whose main graph has been inferred. A free symbol counts as 1.

    Attributes:
        assumed: The symbols that have been counted so. An axis without one is `input:axis`.
    """

    def __init__(self, facts: Inference) -> None:
        super().__init__(facts)
        self._facts, self._calls = facts, facts.calls
        self._inner: dict[int, list[tuple[Run, int | None]]] = {}
        self._instances: dict[int, Run] = {}
        self._sizes: dict[Formula, int | None] = {}
        self.assumed: dict[str, None] = {}
        index = facts.index
        self.inputs = [v for v, _ in index.main.inputs.values() if v and index.weight(v) is None]
        results = (self.fact(value).known for value in index.results(index.main))
        self._known = reduce(Constraints.union, (k for k in results if not k.hinted), facts.nothing)
        axes = [
            (dim, value, axis)
            for value in self.inputs
            for axis, dim in enumerate(self.fact(value).shape or ())
            if isinstance(dim, Formula)
        ]
        self._axes = {dim: (value, axis) for dim, value, axis in axes}
        for dim in self._axes:
            self.evaluated(dim)

    @cached_property
    def main(self) -> Run:
        """The run of the main graph."""
        return self._run(self._facts.index.main)

    def value_bytes(self, value: int) -> int | None:
        """Return the bytes of a value of the model's graphs, or None if they are not known."""
        return self.bytes_of(self.fact(value))

    def evaluated(self, dim: Dim | None) -> int | None:
        """Return a size as a number, or None if it depends on the data."""
        if not isinstance(dim, Formula):
            return dim
        if dim not in self._sizes:
            self._sizes[dim] = None  # while it waits for itself
            self._sizes[dim] = self._atom(dim.atom) if dim.atom else self._polynomial(dim)
        return self._sizes[dim]

    def _polynomial(self, formula: Formula) -> int | None:
        total = 0
        for monomial, term in formula.terms.items():
            for number in monomial:
                if (factor := self.evaluated(formula.algebra.atoms[number].formula)) is None:
                    return None
                term *= factor
            total += term
        return total

    def _atom(self, atom: Atom) -> int | None:
        if atom.operands:
            operands = [size for size in map(self.evaluated, atom.operands) if size is not None]
            if len(operands) < len(atom.operands) or (atom.kind == QUOTIENT and not operands[1]):
                return None
            return reduce(_ATOMS[atom.kind], operands)
        if atom.kind != SYMBOL and atom.formula not in self._axes:
            return None
        # A symbol that the model can run at only one size has that size.
        if (size := self.evaluated(self._known.simplified(atom.formula))) is not None:
            return size
        if atom.kind == SYMBOL:
            return self._symbol(atom.name)
        value, axis = self._axes[atom.formula]
        self.assumed[f"{self._facts.index.name(value)}:{axis}"] = None
        return 1

    def _symbol(self, name: str) -> int:
        """A symbol such as `past + seq` follows its parts, as it does when they are given."""
        words: dict[str, None] = {}
        size = None
        if IS_FORMULA.search(name):
            size = parsed(name, self._facts.nothing, lambda word: words.setdefault(word) or 1)
        if not isinstance(size, int) or size < 0:
            size, words = 1, {name: None}
        self.assumed |= words
        return size

    def size(self, dim: Dim | None) -> int:
        """Return a size as a number, or raise `Unknown`."""
        number = dim if type(dim) is int else self.evaluated(dim)
        if number is None or number < 0:
            raise Unknown
        return number

    def is_too_small(self, fact: Fact) -> bool:
        """Return whether the symbols that count as 1 leave an axis empty, or negative."""
        for dim in fact.shape or ():
            if isinstance(dim, Formula) and (size := self.evaluated(dim)) is not None and size < 1:
                return True
        return False

    # What the core asks for.

    def measure(self, fact: Fact) -> int | None:
        """Return the bytes of a value with this fact, or None."""
        if fact.kind == "seq" and (entries := fact.contents()) is not None:
            sizes = list(map(self.bytes_of, entries))
            return None if None in sizes else sum(filter(None, sizes))
        if fact.item is not None and fact.kind != "map":
            bits = 8 * (self.bytes_of(fact.item) or 0)
        else:
            bits = DataType(fact.dtype).bitwidth if fact.kind == "tensor" else 0
        if not bits or (fact.shape is None and fact.kind != "optional"):
            return None
        try:
            return _plausible((prod(map(self.size, fact.shape or ())) * bits + 7) // 8)
        except Unknown:
            return None

    def counter(self, operator: Operator) -> Counter | None:
        """Return what counts a node of an operator, or None if it has no arithmetic."""
        definition = definition_of(operator.id)
        is_known = operator.id in self._facts.custom or self._facts.rule(operator)[1].schema
        return definition.macs if is_known and definition.infer else uncountable

    def counted_by(self, count: Counter, c: Context) -> int:
        """Return the arithmetic that a counter finds in a node."""
        output = self.fact(self._facts.index.outputs(c.node)[0])
        if self.is_too_small(output):
            raise Unknown
        return _plausible(count(Sized(c, self.size, output)))

    def inside(self, node: int, outputs: int) -> tuple[int | None, int]:
        """Return the arithmetic of a call or a node with subgraphs, and the bytes that it adds."""
        operator = self._facts.index.operator(node)
        try:
            parts = self._inner[node] = self._parts(node, operator)
            own = None if operator.callee else definition_of(operator.id).macs
            macs = self.counted_by(own, Context(self._facts, node)) if own else 0
        except (Unknown, Contradiction, LookupError, TypeError, ValueError, RecursionError):
            return None, outputs
        macs += sum(run.tally.total * (times or 0) for run, times in parts)
        is_open = any(
            run.tally.macs if times is None else times and None in run.tally.macs.values()
            for run, times in parts
        )
        peak = max((run.tally.peak for run, _ in parts), default=0)
        # The results of a call or a branch are the node's outputs. Those of a pass are copied.
        is_once = operator.callee is not None or operator.id == "If"
        return macs or (None if is_open else 0), max(outputs, peak) if is_once else outputs + peak

    def _parts(self, node: int, operator: Operator) -> list[tuple[Run, int | None]]:
        if operator.callee is not None:
            return [(self._called(operator.callee, self._calls[node]), 1)]
        c = Context(self._facts, node)
        if operator.id != "If":
            if not definition_of(operator.id).infer:
                raise Unknown
            times = self._passes(c, operator.id)
            bodies = self._facts.index.subgraphs(node) if times != 0 else ()
            return [(self._run(body), times) for body in bodies]
        branches = [subgraph(c, "else_branch"), subgraph(c, "then_branch")]
        if (taken := self.evaluated(c.scalar(0))) is not None:
            return [(self._run(branches[bool(taken)]), 1)]
        known = self._facts.branches.get((node, id(self._facts.arguments)))
        if known is not None and len(known.live) == 1:
            return [(self._run(known.live[0]), 1)]
        cheaper, dearer = sorted(map(self._run, branches), key=lambda run: run.tally.total)
        return [(dearer, 1), (cheaper, 0)]

    def _passes(self, c: Context, operator: str) -> int | None:
        """Return how often a node runs its subgraph, or None."""
        if operator == "Loop":
            starts = self.evaluated(c.scalar(1)) if c.has(1) else 1
            limit = self.evaluated(c.scalar(0))
            if starts == 0 or (limit is not None and limit <= 0):
                return 0
            goes_on = self.fact(self._facts.index.results(subgraph(c, "body"))[0]).contents()
            return limit if starts == 1 and goes_on == (1,) else None
        try:
            if operator == "Scan":
                shape = c.shape(len(c) - c.attr("num_scan_inputs"))
                if c.version < 9:  # a batch of sequences, which may have lengths of their own
                    return None if c.has(0) else self.size(shape[0]) * self.size(shape[1])
                return self.size(shape[(c.attr("scan_input_axes") or [0])[0]])
            if operator == "SequenceMap":
                return self.size((c[0].shape or [None])[0])
        except Unknown:
            return None
        return 1 if definition_of(operator).macs else None

    def _run(self, body: Body) -> Run:
        outer, self._inner = self._inner, {}
        try:
            return Run(self.tally(body), self._inner)
        finally:
            self._inner = outer

    def _called(self, function: Body, instance: Instance) -> Run:
        if id(instance) not in self._instances:
            facts, values = self._facts, list(instance.facts)
            before = facts.swap(values, list(instance.facts.values()))
            outer = facts.arguments, self._calls
            facts.arguments, self._calls = instance.arguments, instance.calls
            try:
                self._instances[id(instance)] = self._run(function)
            finally:
                facts.arguments, self._calls = outer
                facts.swap(values, before)
        return self._instances[id(instance)]


def _plausible(count: int) -> int:
    """A broken model may declare sizes whose product is too long even to print."""
    if not 0 <= count < 1 << 128:
        raise Unknown
    return count
