"""What `check` has found, as a part of the page."""

import re
from collections.abc import Callable

from fastonnx._text import plural
from fastonnx.analysis.checking.report import Report, totals
from fastonnx.diagnostics import Diagnostic
from fastonnx.render.markup import Markup, joined, tag
from fastonnx.render.page.places import Place
from fastonnx.render.page.tables import folding, node_list, section

# The one finding that quotes an element of a weight.
_STORED_ENTRY = re.compile(r"an entry is \S+, but")


def verdict(report: Report) -> Markup:
    """Return a badge that counts every finding, listed or not."""
    errors, warnings = totals(report)
    counts = [plural(n, noun) for n, noun in ((errors, "error"), (warnings, "warning")) if n]
    state = "error" if errors else "warning" if warnings else "fine"
    return tag("a", ", ".join(counts) or "No findings", href="#findings", class_=f"badge {state}")


def findings(
    report: Report,
    place_at: Callable[[str], Place | None],
    reword: Callable[[str], str],
    gap_count: int = 0,
) -> Markup:
    """Return the section. `reword` puts a hint into the words of the page's reader."""
    passes = tag("p", f"The model passes the full check of the {report.profile} profile.")
    items = [
        _item(diagnostic, place_at(diagnostic.path), reword) for diagnostic in report.diagnostics
    ]
    parts = [folding(tag("ul", *items, class_="findings"), len(items)) if items else passes]
    parts += (
        tag("p", f"Not listed: {count:,} more of {code}.", class_="faint")
        for code, count in report.omitted.items()
    )
    if count := len(report.unsupported_nodes):
        parts.append(node_list("unsupported", plural(count, "unsupported node")))
    if gap_count:
        parts.append(node_list("gaps", f"Shapes are lost at {plural(gap_count, 'node')}"))
    return section("Findings", joined(parts), id="findings")


def _item(finding: Diagnostic, place: Place | None, reword: Callable[[str], str]) -> Markup:
    offset = "" if finding.offset is None else f"byte {finding.offset:,}"
    where = tag("code", ", ".join(filter(None, [finding.path, offset])))
    code = tag("span", f"{finding.severity}: {finding.code}", class_=f"badge {finding.severity}")
    parts = (
        tag("p", _STORED_ENTRY.sub("an entry is out of range:", finding.message), class_="clip"),
        tag("a", where, href=place.href) if place else where,
        tag("p", f"Hint: {reword(finding.hint)}", class_="faint") if finding.hint else "",
    )
    marks = {"data_place": place.href, "data_severity": finding.severity} if place else {}
    return tag("li", code, tag("div", *parts), **marks)
