"""The full check: what inference finds, and the values that a profile wants fixed."""

from collections.abc import Iterator

from fastonnx._core.graph.index import Index
from fastonnx._core.shapes.walk import Fact
from fastonnx._text import quote
from fastonnx.analysis.checking.profile import Profile
from fastonnx.analysis.contradictions import diagnostics, origin
from fastonnx.analysis.facts import Facts
from fastonnx.analysis.shapes import inferred
from fastonnx.diagnostics import Code, Diagnostic, Severity
from fastonnx.model.model import Model


def check_shapes(model: Model, profile: Profile, earlier: list[Diagnostic]) -> list[Diagnostic]:
    """Return the findings, but for those on a record that has an error already."""
    facts = inferred(Index(model))
    broken = set()
    for path in (found.path for found in earlier if found.severity is Severity.ERROR):
        while path and path not in broken:
            broken.add(path)
            path = path.rpartition(".")[0]
    found = [finding for finding in diagnostics(facts) if finding.path not in broken]
    if profile.static_shapes and not any(d.severity is Severity.ERROR for d in (*earlier, *found)):
        found += _not_static(facts, profile.name)
    return found


def _is_static(fact: Fact) -> bool:
    if fact.hinted or fact.shape is None or fact.kind not in ("tensor", "sparse_tensor"):
        return False
    return all(isinstance(size, int) for size in fact.shape)


def _not_static(facts: Facts, profile: str) -> Iterator[Diagnostic]:
    """Report where a shape is first not fixed: at an input, or at a node with none such."""
    index = facts.index
    outermost = {index.main}
    for body in index.bodies:
        if body is not index.main and (body.holder < 0 or body.parent not in outermost):
            continue
        outermost.add(body)
        places = {value: f"input[{i}]" for i, (value, _) in enumerate(body.inputs.values())}
        for value in index.defined(body):
            fact, node = facts.fact(value), index.producer(value)
            reads = [] if node is None else index.reads(node)
            if body.holder >= 0:
                reads += index.inputs(body.holder)
            if _is_static(fact) or not all(_is_static(facts.fact(v)) for v in reads if v):
                continue
            is_input = node is None and body is index.main
            remedy = (
                "fix its sizes with fastonnx.set_dims"
                if is_input
                else "its shape is not fixed there"
            )
            yield Diagnostic(
                Code.BAD_SHAPE,
                f"profile {quote(profile)} takes fixed shapes only, and {quote(index.name(value))} "
                f"is {facts.type_of(fact) or 'of unknown type'}",
                index.path(body, node) + (f".{places[value]}" if value in places else ""),
                hint=f"{origin(index, value)}; {remedy}",
            )
