"""Infers a model's functions, once for each distinct way that one is called."""

from __future__ import annotations

from collections.abc import Hashable
from typing import NamedTuple

from fastonnx._core.graph.calls import arguments
from fastonnx._core.graph.index import Body, Index
from fastonnx._core.records.attribute import Attribute
from fastonnx._core.shapes.findings import Finding, Unknown
from fastonnx._core.shapes.formulas import FRESH, Atom, Dim
from fastonnx._core.shapes.inferrer import Context, Fact
from fastonnx.ops.relations import inherit_marks, mapped


class Instance(NamedTuple):
    """A function, as one kind of call sees it.

    Attributes:
        facts: Of its values and those of its subgraphs; None where one was never needed.
        calls: The instance that each of its own calling nodes gets.
        arguments: What its attribute references stand for.
        atoms: The numbers of the atoms that began in it.
        last_finding: The inferrer's latest when it was done, and that one's position.
    """

    results: list[Fact]
    facts: dict[int, Fact | None]
    calls: dict[int, Instance]
    arguments: dict[str, Attribute]
    atoms: range
    last_finding: tuple[int, Finding] | None


def _still_noted(instance: Instance, findings: list[Finding]) -> bool:
    """A loop's early rounds, and a branch that is never taken, take their findings back."""
    if instance.last_finding is None:
        return True
    at, finding = instance.last_finding
    return at < len(findings) and findings[at] is finding


class Instances:
    """The rule of a node that calls a function.

    Attributes:
        contents: The values and the nodes of each function that has been looked into.
        calls: By calling node of the body in hand, and at last of the model's graphs.
    """

    def __init__(self, index: Index) -> None:
        self._index = index
        self.calls: dict[int, Instance] = {}
        self.known: dict[Hashable, Instance] = {}
        self._running: set[Body] = set()
        self.contents: dict[Body, tuple[list[int], list[int]]] = {}
        self._used: dict[Body, set[str]] = {}

    def call(self, function: Body, c: Context) -> list[Fact]:
        """Return the facts of a call's outputs."""
        inferrer, c.is_repeatable = c.inferrer, False
        if function in self._running:
            raise Unknown("the function calls itself")
        if len(c) > len(function.inputs) or c.output_count > len(function.outputs):
            raise Unknown("the node has more inputs or outputs than its function")
        used = self._parameters(function)
        given = {n: a for n, a in arguments(function, c.attributes).items() if n in used}
        settings = frozenset((n, a.type, a.value, a.ref_attr_name) for n, a in given.items())
        key = function, c.inputs, settings, inferrer.optional_depth > 0
        instance = self.known.get(key)
        is_new = instance is None or not _still_noted(instance, inferrer.findings)
        if instance is None or is_new:
            instance = self.known[key] = self._infer(function, c, given)
        self.calls[c.node] = instance
        results = [
            inferrer.unknown if fact is inferrer.omitted else fact for fact in instance.results
        ]
        inherit_marks(c, results)
        if is_new or not instance.atoms:
            return results
        renewed: dict[Atom, Dim] = {}

        def renew(atom: Atom) -> Dim:
            if atom.kind != FRESH or min(atom.symbols) not in instance.atoms:
                return atom.formula
            if atom not in renewed:
                renewed[atom] = inferrer.algebra.fresh(atom.low, atom.high)
            return renewed[atom]

        return [mapped(fact, lambda dim: c.known.substituted(dim, renew)) for fact in results]

    def _infer(self, function: Body, c: Context, given: dict[str, Attribute]) -> Instance:
        inferrer, values = c.inferrer, self._contents(function)[0]
        inputs = [fact or inferrer.omitted for fact in c.inputs]
        inputs += [inferrer.omitted] * (len(function.inputs) - len(inputs))
        first, outer = len(inferrer.algebra.atoms), (inferrer.arguments, self.calls)
        calls: dict[int, Instance] = {}
        inferrer.spend(len(values))
        inferrer.arguments, self.calls, before = given, calls, inferrer.swap(values)
        self._running.add(function)
        try:
            results = inferrer.run(function, inputs)
        finally:
            facts = dict(zip(values, inferrer.swap(values, before), strict=True))
            inferrer.arguments, self.calls = outer
            self._running.remove(function)
        atoms = range(first, len(inferrer.algebra.atoms))
        last = (len(inferrer.findings) - 1, inferrer.findings[-1]) if inferrer.findings else None
        return Instance(results, facts, calls, given, atoms, last)

    def _contents(self, function: Body) -> tuple[list[int], list[int]]:
        """Return the values and the nodes of a function and its subgraphs."""
        if function not in self.contents or function.is_edited:
            index = self._index
            values = [value for body in index.bodies_in(function) for value in index.defined(body)]
            self.contents[function] = values, index.with_nested(index.nodes(function))
        return self.contents[function]

    def _parameters(self, function: Body) -> set[str]:
        """Return the attributes that reach an operator. Others make no call distinct."""
        if function not in self._used:
            index = self._index
            references = [
                (attribute.ref_attr_name, index.operator(node).callee, name)
                for node in filter(index.has_references, self._contents(function)[1])
                for name, attribute in index.attributes(node).items()
                if attribute.ref_attr_name
            ]
            # All of them count, should the calls nest too deep to be followed.
            self._used[function] = {own for own, _, _ in references}
            self._used[function] = {
                own
                for own, callee, name in references
                if not callee or name in self._parameters(callee)
            }
        return self._used[function]
