"""The full check: what inference finds, and what a profile says of inferred types."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cache, partial

from fastonnx._core.graph.bodies import node_path
from fastonnx._core.graph.index import Index
from fastonnx._core.schema.dtypes import DataType
from fastonnx._core.shapes.inferrer import Fact
from fastonnx._text import quote
from fastonnx.analysis.checking.profile import Profile
from fastonnx.analysis.checking.wording import worded
from fastonnx.analysis.shapes.contradictions import diagnostics, origin
from fastonnx.analysis.shapes.facts import Facts
from fastonnx.analysis.shapes.mapping import inferred
from fastonnx.diagnostics import Code, Diagnostic, Severity
from fastonnx.model.model import Model


def check_shapes(
    model: Model, profile: Profile, earlier: list[Diagnostic], *, full: bool, facts: Facts | None
) -> list[Diagnostic]:
    """Return the findings, but for those on a record that has an error already.

    Unless the check is `full`, only the profile's types and ranks are judged, and only in a model
    that has no error so far. Without `facts`, the model is inferred here.
    """
    errors = {
        d.code for d in earlier if d.severity is Severity.ERROR and d.code not in profile.ignore
    }
    if errors and not full:
        return []
    facts = facts or inferred(Index(model))
    refused = [d for d in _refused(facts, profile) if d.code not in errors]
    if not full:
        return refused
    broken = set()
    for path in (found.path for found in earlier if found.severity is Severity.ERROR):
        while path and path not in broken:
            broken.add(path)
            path = path.rpartition(".")[0]
    found = [finding for finding in diagnostics(facts) if finding.path not in broken]
    if profile.static_shapes and not any(d.severity is Severity.ERROR for d in (*earlier, *found)):
        found += not_static(facts, profile.name)
    return found + refused


def _refused(facts: Facts, profile: Profile) -> Iterator[Diagnostic]:
    """Report each type and rank that the profile refuses, at the first node that computes it."""
    if profile.data_types is None and profile.max_inner_rank is None:
        return
    index, reported = facts.index, set()
    breaches_of = cache(partial(breaches, profile))
    for value, fact in _all_facts(facts):
        for rule, key, amount in breaches_of(fact):
            node = index.producer(value)
            if node is not None and (rule, amount) not in reported:
                reported.add((rule, amount))
                words = {key: amount, "limit": _max_rank(profile)}
                diagnostic = worded(rule, words, profile.name).diagnostic
                yield replace(
                    diagnostic,
                    path=node_path(index, node),
                    hint=f"{origin(index, value)}; {diagnostic.hint}",
                )


def _all_facts(facts: Facts) -> Iterator[tuple[int, Fact]]:
    """Yield the values of the model's graphs, and those of each distinct call of a function."""
    for body in facts.index.bodies_in(facts.index.main):
        values = facts.index.defined(body)
        yield from zip(values, facts.facts_of(values), strict=True)
    for instance in facts.instances():
        yield from ((value, fact) for value, fact in instance.facts.items() if fact is not None)


def _max_rank(profile: Profile) -> int | None:
    rank = profile.max_inner_rank
    return None if rank is None else max(rank, profile.max_interface_rank or 0)


def breaches(profile: Profile, fact: Fact) -> list[tuple[str, str, object]]:
    """Return each rule that an inner value breaks, with the name and the value of what does."""
    broken = [] if fact.item is None else breaches(profile, fact.item)
    if profile.data_types is not None and 0 < fact.dtype < len(DataType):
        dtype = DataType(fact.dtype)
        if dtype not in profile.data_types and dtype not in profile.index_types:
            broken.append(("refused-dtype", "dtype", dtype))
    limit = _max_rank(profile)
    if limit is not None and fact.item is None and len(fact.shape or ()) > limit:
        broken.append(("refused-inner-rank", "rank", len(fact.shape or ())))
    return broken


def _is_static(fact: Fact) -> bool:
    if fact.hinted or fact.shape is None or fact.kind not in ("tensor", "sparse_tensor"):
        return False
    return all(isinstance(size, int) for size in fact.shape)


def not_static(facts: Facts, profile: str) -> Iterator[Diagnostic]:
    """Report where a shape is first not fixed: at an input, or at a node with none such."""
    index = facts.index
    outermost = {index.main}
    for body in index.bodies:
        if body is not index.main and (body.control_flow_node < 0 or body.parent not in outermost):
            continue
        outermost.add(body)
        places = {value: f"input[{i}]" for i, (value, _) in enumerate(body.inputs.values())}
        for value in index.defined(body):
            fact, node = facts.fact(value), index.producer(value)
            reads = [] if node is None else index.reads(node)
            if body.control_flow_node >= 0:
                reads += index.inputs(body.control_flow_node)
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
