"""One HTML page about a model, which needs no other file and no network."""

from base64 import b64encode
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from hashlib import sha256
from importlib.resources import files

from fastonnx._core.graph.index import Body, Index
from fastonnx._core.records.node import Node
from fastonnx._text import abridged, printable, shape_text
from fastonnx.analysis.inventory import placed_bodies, placed_tensors
from fastonnx.model.model import Model
from fastonnx.model.stored import location_of
from fastonnx.reading.scanning import summarise
from fastonnx.reading.summary import Summary
from fastonnx.render.facts import file_state, headline, type_text
from fastonnx.render.markup import Markup, joined, tag
from fastonnx.render.scopes import NameScope, node_scopes, scope_of_name
from fastonnx.render.terminal import json_text
from fastonnx.render.units import human_bytes, human_count, plural
from fastonnx.validation.report import Report

_OPEN_ROWS = 12
_LONGEST_OPERATOR = 200
_LARGEST_NUMBER = 1 << 63  # a bad shape can multiply to more than JavaScript can hold
_TENSOR_COLUMNS = {
    "name": "Name",
    "dtype": "Type",
    "shape": "Shape",
    "operator": "Read by",
    "place": "In scope",
    "file": "File",
    "elements": "Elements",
    "bytes": "Size",
}


def page_html(model: Model, report: Report, title: str) -> str:
    """Return the page for a model as it was loaded, with what `check` found in it."""
    summary = summarise(model)
    style, script = (
        files(__package__).joinpath(f"page.{e}").read_text("utf-8") for e in ("css", "js")
    )
    digest = b64encode(sha256(script.encode()).digest()).decode()
    policy = f"default-src 'none'; style-src 'unsafe-inline'; script-src 'sha256-{digest}'"
    head = tag(
        "head",
        Markup('<meta charset="utf-8">'),
        Markup('<meta name="viewport" content="width=device-width, initial-scale=1">'),
        Markup(f'<meta http-equiv="Content-Security-Policy" content="{policy}">'),
        tag("title", title),
        tag("style", Markup(style)),
    )
    main = tag(
        "main",
        _header(summary, report, title),
        _section("Interface", _interface(summary)),
        _section("Findings", _findings(report), id="findings"),
        _section("Where the bytes are", _treemap(summary)),
        tag("div", _operators(summary.op_counts), tag("div", *_details(summary)), class_="pair"),
        _section("Tensors", _tensor_table(summary), id="tensors"),
    )
    # With no `<` in it, the data can end no element and open no comment.
    data = Markup(json_text(list(_tensor_records(model))).replace("<", "\\u003c"))
    scripts = tag("script", data, type="application/json", id="data"), tag("script", Markup(script))
    return f"<!doctype html>\n{tag('html', head, tag('body', main, *scripts), lang='en')}\n"


def _section(heading: str, content: Markup, **attributes: str) -> Markup:
    return content and tag("section", tag("h2", heading), content, **attributes)


def _table(titles: Sequence[str], rows: Iterable[Sequence[str]], class_: str = "") -> Markup:
    """Return a table, or nothing for no rows. A long one opens on a click."""
    lines = [tag("tr", *(tag("td", cell) for cell in row)) for row in rows]
    if not lines:
        return Markup()
    head = tag("thead", tag("tr", *(tag("th", title) for title in titles)))
    return _folding(tag("table", head, tag("tbody", *lines), class_=class_), len(lines))


def _folding(content: Markup, count: int) -> Markup:
    if count <= _OPEN_ROWS:
        return tag("div", content, class_="scroll")
    toggle = tag("details", tag("summary", tag("span", f"Show all {count:,}")))
    return tag("div", content, toggle, class_="scroll folding")


def _bar(value: int, largest: int) -> Markup:
    return tag("span", class_="bar", style=f"width:{value / max(largest, 1):.1%}")


def _header(summary: Summary, report: Report, title: str) -> Markup:
    state = "error" if report.errors else "warning" if report.warnings else "fine"
    figures = {
        "parameters": human_count(summary.parameter_count),
        "of weights": human_bytes(summary.tensor_bytes),
        "nodes": f"{summary.total_node_count:,}",
        "operator types": f"{len(summary.op_counts):,}",
    }
    cards = (tag("li", tag("b", figure), label) for label, figure in figures.items())
    count = len(report.errors or report.warnings)
    verdict = plural(count, state) + " and more" * bool(report.omitted) if count else "No findings"
    facts = {"File size": human_bytes(summary.file_size), **headline(summary)}
    return tag(
        "header",
        tag("div", tag("h1", title), tag("a", verdict, href="#findings", class_=f"badge {state}")),
        tag("ul", *cards, class_="cards"),
        tag("dl", *(joined([tag("dt", label), tag("dd", text)]) for label, text in facts.items())),
    )


def _interface(summary: Summary) -> Markup:
    groups = {
        "Input": summary.inputs,
        "Output": summary.outputs,
        "Input with a default": summary.optional_inputs,
    }
    return joined(
        _table([title, "Type"], ([value.name, type_text(value)] for value in values), "values")
        for title, values in groups.items()
    )


def _findings(report: Report) -> Markup:
    if not report.diagnostics:
        return tag("p", f"The model passes every check of the {report.profile} profile.")
    items = []
    for finding in report.diagnostics:
        place = [finding.path, "" if finding.offset is None else f"byte {finding.offset:,}"]
        code = tag("span", finding.code, class_=f"badge {finding.severity}", title=finding.severity)
        parts = [tag("p", finding.message), tag("code", ", ".join(filter(None, place)))]
        hint = tag("p", f"Hint: {finding.hint}", class_="faint") if finding.hint else ""
        items.append(tag("li", code, tag("div", *parts, hint)))
    items += [tag("li", f"And {count:,} more of {code}.") for code, count in report.omitted.items()]
    return _folding(tag("ul", *items, class_="findings"), len(items))


def _treemap(summary: Summary) -> Markup:
    if not summary.tensor_bytes:
        return Markup()
    bar = tag("div", tag("nav", id="trail"), tag("ul", id="legend"), class_="toolbar")
    needs = tag("noscript", "The map and the table of tensors need JavaScript.")
    return joined([needs, bar, tag("div", id="map"), tag("p", id="pointed", class_="faint")])


def _operators(counts: Mapping[str, int]) -> Markup:
    largest = max(counts.values(), default=0)
    rows = ([name, f"{count:,}", _bar(count, largest)] for name, count in counts.items())
    return _section("Operators", _table(["Operator", "Nodes", ""], rows, "figures barred"))


def _details(summary: Summary) -> Iterator[Markup]:
    largest = max((totals.nbytes for totals in summary.dtypes.values()), default=0)
    types = (
        [str(dtype), f"{tensors:,}", human_count(elements), human_bytes(size), _bar(size, largest)]
        for dtype, (tensors, elements, size) in summary.dtypes.items()
    )
    titles = ["Type", "Tensors", "Parameters", "Size", ""]
    yield _section("Data types", _table(titles, types, "figures barred"))
    data = (
        [file.location, f"{file.tensor_count:,}", human_bytes(file.needed_bytes), file_state(file)]
        for file in summary.external_files
    )
    yield _section("Data files", _table(["File", "Tensors", "Needed", "State"], data, "figures"))
    yield _section("Metadata", _table(["Key", "Value"], summary.metadata.items()))


def _tensor_table(summary: Summary) -> Markup:
    if not summary.tensors:
        return Markup()
    search = Markup(
        '<input id="search" type="search" aria-label="Search the tensors"'
        ' placeholder="Search names, types, shapes, operators and scopes">'
    )
    titles = (
        tag("th", tag("button", title), data_key=key)
        for key, title in _TENSOR_COLUMNS.items()
        if key != "file" or summary.external_files
    )
    table = tag("table", tag("thead", tag("tr", *titles)), tag("tbody"))
    bar = tag("div", search, tag("span", id="matches", class_="faint"), class_="toolbar")
    return joined([bar, tag("div", table, class_="scroll"), tag("button", "Show more", id="more")])


def _tensor_records(model: Model) -> Iterator[dict[str, object]]:
    readers = _first_readers(model)
    for _, name, tensor in placed_tensors(model):
        operator, scope = readers.get(name, ("", ()))
        yield {
            "name": printable(name),
            "dtype": str(tensor.dtype),
            "shape": shape_text(tensor.shape),
            "operator": printable(operator),
            "file": printable(location_of(tensor) or ""),
            "elements": min(max(tensor.size, 0), _LARGEST_NUMBER),
            "bytes": min(tensor.nbytes, _LARGEST_NUMBER),
            "scope": list(map(printable, scope or scope_of_name(name))),
        }


def _first_readers(model: Model) -> dict[str, tuple[str, NameScope]]:
    """Map values to their first reader's operator and scope, as many weights have no real name."""
    readers: dict[str, tuple[str, NameScope]] = {}
    index = Index(model)

    def consumers(body: Body, name: str) -> list[Node]:
        return index.records(index.consumers(index.find(body, name)))

    for body in placed_bodies(index):
        scopes = node_scopes(body.record.nodes, partial(consumers, body))
        for node in body.record.nodes:
            reader = abridged(node.op_type, _LONGEST_OPERATOR), scopes[node]
            for value in filter(None, node.inputs):
                readers.setdefault(value, reader)
    return readers
