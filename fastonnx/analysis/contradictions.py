"""Words what inference has found to be impossible."""

from __future__ import annotations

import re
from dataclasses import replace

from fastonnx._core.graph.index import Index
from fastonnx._core.shapes.findings import Finding
from fastonnx._core.shapes.walk import Fact
from fastonnx._text import printable, quote
from fastonnx.analysis.facts import Facts
from fastonnx.diagnostics import Code, Diagnostic, Severity

_SIDE = re.compile(r"\{(\d+)\}")
_MOST_SHOWN = 8  # elements


def diagnostics(facts: Facts) -> tuple[Diagnostic, ...]:
    """Return a diagnostic for each cause. A value that one has blamed is not blamed again."""
    index, found = facts.index, []
    seen: set[tuple[int, int]] = set()
    blamed: set[tuple[int, Code]] = set()
    for finding in sorted(facts.findings, key=lambda finding: finding.may_not_run):
        if finding.code is None or (finding.node, finding.value) in seen:
            continue
        seen.add((finding.node, finding.value))
        if finding.node < 0:
            found.append(_of_declaration(facts, finding, finding.code))
            continue
        inputs = index.inputs(finding.node)
        sides = [i for i in map(int, _SIDE.findall(finding.message)) if i < len(inputs)]
        causes = {(inputs[i], finding.code) for i in sides}
        if blamed.isdisjoint(causes):
            found.append(_of_node(facts, finding, finding.code, sides))
        # Two sound values that merely share a reader with a wrong one are still judged.
        blamed |= causes if len(causes) == 1 else {c for c in causes if _is_given(index, c[0])}
    return tuple(found)


def _is_given(index: Index, value: int) -> bool:
    return index.weight(value) is not None or index.constant(value) is not None


def _of_node(facts: Facts, finding: Finding, code: Code, sides: list[int]) -> Diagnostic:
    index, node = facts.index, finding.node
    inputs = index.inputs(node)

    def side(match: re.Match[str]) -> str:
        i = int(match[1])
        fact = finding.facts[i] if i < len(inputs) else None
        if fact is None:
            return "an omitted input"
        text = _shown(facts, fact)
        return f"{quote(index.name(inputs[i]))} {text}" if i else text

    message = f"{_label(index, node)}: {_SIDE.sub(side, finding.message)}"
    origins = [_origin(index, inputs[i]) for i in dict.fromkeys(sides) if inputs[i]]
    remedy = "cast one of them" if code is Code.TYPE_MISMATCH else "check their shapes"
    hint = (
        f"{'; '.join(origins)}; {remedy}, or export the model again" if len(origins) > 1 else None
    )
    hint = hint or "; ".join([*origins, "correct the node, or export the model again"])
    diagnostic = Diagnostic(
        code, message, index.path(index.body(node), node), index.record(node)._site().offset, hint
    )
    return replace(diagnostic, severity=Severity.WARNING) if finding.may_not_run else diagnostic


def _of_declaration(facts: Facts, finding: Finding, code: Code) -> Diagnostic:
    index, (fact, stated) = facts.index, finding.facts
    body, name = index.owner(finding.value), index.name(finding.value)
    record = body.record
    lists = {"value_info": record.value_info}
    lists |= {} if body.is_function else {"output": record.outputs, "input": record.inputs}
    field, position, info = next(
        (field, position, info)
        for field, infos in lists.items()
        for position, info in enumerate(infos)
        if info.name == name and facts.stated(info) is stated
    )
    return Diagnostic(
        code,
        f"{quote(name)} is declared as {info.type}, but is {fact and facts.type_of(fact)}",
        f"{index.path(body)}.{field}[{position}]",
        info._site().offset,
        f"{_origin(index, finding.value)}; `fastonnx convert --shapes` declares what is true",
        Severity.WARNING if code is Code.STALE_SHAPE else Severity.ERROR,
    )


def _shown(facts: Facts, fact: Fact) -> str:
    contents = facts.contents_of(fact) if len(fact.shape or ()) <= 1 else None
    text = str(facts.type_of(fact) or "a value of unknown type")
    if contents is None or len(contents) > _MOST_SHOWN:
        return text
    return f"{text} = ({printable(', '.join(map(str, contents)))})"


def _label(index: Index, node: int) -> str:
    record = index.record(node)
    name = record.name or next(filter(None, record.outputs), "")
    return f"{printable(index.operator(node).id)} {quote(name)}"


def _origin(index: Index, value: int) -> str:
    name, producer = quote(index.name(value)), index.producer(value)
    if producer is not None:
        return f"{name} comes from {_label(index, producer)}"
    return f"{name} is {'an input' if index.weight(value) is None else 'an initializer'}"
