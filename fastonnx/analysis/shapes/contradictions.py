"""Words what inference has found to be impossible."""

from __future__ import annotations

import re
from dataclasses import replace
from functools import cache, partial

from fastonnx._core.graph.bodies import label, node_path
from fastonnx._core.graph.index import Body, Index
from fastonnx._core.records.record import Record, offsets_of
from fastonnx._core.shapes.findings import Finding
from fastonnx._core.shapes.inferrer import Fact
from fastonnx._text import printable, quote
from fastonnx.analysis.shapes.facts import Facts
from fastonnx.diagnostics import Code, Diagnostic, Severity
from fastonnx.model.value_info import ValueInfo

_SIDE = re.compile(r"\{(\d+)\}")
_MOST_SHOWN = 8  # elements


def diagnostics(facts: Facts) -> tuple[Diagnostic, ...]:
    """Return a diagnostic for each cause. A value that one has blamed is not blamed again."""
    index = facts.index
    placed: list[tuple[Diagnostic, Record]] = []
    seen: set[tuple[int, int]] = set()
    blamed: set[tuple[int, Code]] = set()
    errors = [f for f in facts.findings if f.code and f.node >= 0 and not f.may_not_run]
    at_fault = {value for finding in errors for value in _sides(index, finding).values()}
    places = cache(partial(_declarations, facts))
    for finding in sorted(facts.findings, key=lambda finding: finding.may_not_run):
        if finding.code is None or (finding.node, finding.value) in seen:
            continue
        seen.add((finding.node, finding.value))
        if finding.node < 0:
            if finding.value in at_fault and _is_given(index, finding.value):
                continue  # the weight is wrong, and its declaration is not
            path, info = places(index.owner(finding.value))[finding.value, finding.facts[1]]
            placed.append((_of_declaration(facts, finding, finding.code, path, info), info))
            continue
        sides = _sides(index, finding)
        causes = {(value, finding.code) for value in sides.values()}
        # Of two sides, a stored one is taken for the cause. What it meets is still judged.
        stored = {cause for cause in causes if _is_given(index, cause[0])}
        if blamed.isdisjoint(causes):
            diagnostic = _of_node(facts, finding, finding.code, list(sides))
            placed.append((diagnostic, index.record(finding.node)))
        blamed |= stored or causes
    offsets = offsets_of([record for _, record in placed])
    return tuple(replace(d, offset=offset) for (d, _), offset in zip(placed, offsets, strict=True))


def _sides(index: Index, finding: Finding) -> dict[int, int]:
    """Return the inputs that a node's finding names, by position."""
    inputs = index.inputs(finding.node)
    return {i: inputs[i] for i in map(int, _SIDE.findall(finding.message)) if i < len(inputs)}


def _declarations(facts: Facts, body: Body) -> dict[tuple[int, Fact | None], tuple[str, ValueInfo]]:
    """Return the path and the record of each declaration, by its value and what it states."""
    record, path = body.record, facts.index.path(body)
    lists = {"value_info": record.value_info}
    lists |= {} if body.is_function else {"output": record.outputs, "input": record.inputs}
    return {
        (facts.index.find(body, info.name), facts.stated(info)): (f"{path}.{field}[{i}]", info)
        for field, infos in lists.items()
        for i, info in enumerate(infos)
    }


def _is_given(index: Index, value: int) -> bool:
    return index.weight(value) is not None or index.constant(value) is not None


def cause(facts: Facts, finding: Finding) -> str:
    """Say why a node cannot run, with the types of the inputs that are at fault."""
    index = facts.index
    inputs = index.inputs(finding.node)

    def side(match: re.Match[str]) -> str:
        i = int(match[1])
        fact = finding.facts[i] if i < len(inputs) else None
        if fact is None:
            return "an omitted input"
        text = _shown(facts, fact)
        return f"{quote(index.name(inputs[i]))} {text}" if i else text

    return _SIDE.sub(side, finding.message)


def _of_node(facts: Facts, finding: Finding, code: Code, sides: list[int]) -> Diagnostic:
    index, node = facts.index, finding.node
    inputs = index.inputs(node)
    message = f"{label(index, node)}: {cause(facts, finding)}"
    origins = [origin(index, inputs[i]) for i in sides if inputs[i]]
    remedy = "cast one of them" if code is Code.TYPE_MISMATCH else "check their shapes"
    hint = (
        f"{'; '.join(origins)}; {remedy}, or export the model again" if len(origins) > 1 else None
    )
    hint = hint or "; ".join([*origins, "correct the node, or export the model again"])
    severity = Severity.WARNING if finding.may_not_run else Severity.ERROR
    return Diagnostic(code, message, node_path(index, node), None, hint, severity)


def _of_declaration(
    facts: Facts, finding: Finding, code: Code, path: str, info: ValueInfo
) -> Diagnostic:
    fact = finding.facts[0]
    return Diagnostic(
        code,
        f"{quote(info.name)} is declared as {info.type}, but is {fact and facts.type_of(fact)}",
        path,
        None,
        f"{origin(facts.index, finding.value)}; `fastonnx convert --shapes` declares what is true",
        Severity.WARNING if code is Code.STALE_SHAPE else Severity.ERROR,
    )


def _shown(facts: Facts, fact: Fact) -> str:
    contents = facts.contents_of(fact) if len(fact.shape or ()) <= 1 else None
    text = str(facts.type_of(fact) or "a value of unknown type")
    if contents is None or len(contents) > _MOST_SHOWN:
        return text
    return f"{text} = ({printable(', '.join(map(str, contents)))})"


def origin(index: Index, value: int) -> str:
    """Say where a value comes from."""
    name, producer = quote(index.name(value)), index.producer(value)
    if producer is not None:
        return f"{name} comes from {label(index, producer)}"
    return f"{name} is {'an input' if index.weight(value) is None else 'an initializer'}"
