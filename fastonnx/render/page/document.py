"""One HTML page about a model, which needs no other file and no network."""

import json
from base64 import b64encode
from collections.abc import Callable, Mapping
from hashlib import sha256
from importlib.resources import files

from fastonnx._core.graph.index import Index
from fastonnx.analysis.checking.checking import check_inferred
from fastonnx.analysis.checking.profile import Profile
from fastonnx.analysis.checking.report import Report
from fastonnx.analysis.cost.estimate import Cost, estimate_cost
from fastonnx.analysis.shapes.mapping import gaps
from fastonnx.io.scanning.summarising import summarise
from fastonnx.model.model import Model
from fastonnx.model.types import Dim
from fastonnx.render.markup import Markup, tag
from fastonnx.render.page.controls import GRAPH, tensor_table, top_bar
from fastonnx.render.page.cost import cost_section, cost_table, sizes_text
from fastonnx.render.page.data import PageData
from fastonnx.render.page.findings import findings, verdict
from fastonnx.render.page.overview import overview
from fastonnx.render.page.places import Places
from fastonnx.render.page.summary import contents, header, heading, interface
from fastonnx.render.value_types import ValueTypes

# Each file may use what those before it define.
_STYLES = "base summary graph map tables"
_SCRIPTS = (
    "dom model places search layout details drawing canvas finder graph tiling map tensors start"
)
_DATA_TAG = '<script type="application/json" id="data">'
_JSON = json.JSONEncoder(separators=(",", ":"), check_circular=False)


def page_html(
    model: Model,
    profile: Profile,
    title: str,
    dims: Mapping[str | tuple[str, int], Dim],
    reword: Callable[[str], str],
) -> bytes:
    """Return the page for a model as it was loaded, with what the full check finds in it.

    Args:
        dims: The sizes to count the cost at. Shapes keep their symbols.
        reword: Puts a hint into the words of the page's reader.
    """
    summary, index = summarise(model), Index(model)
    places, types = Places(index), ValueTypes(index)
    types.facts.infer(index.main)
    shape_gaps = gaps(types.facts)  # first, as the check also infers branches that never run
    report = check_inferred(types.facts, profile)
    cost = estimate_cost(model, dims=dims) if dims else Cost(types.facts, summary.tensor_bytes)
    sizes = sizes_text(cost, dims)
    data = PageData(model, places, types)
    data.list_nodes("unsupported", ((entry.path, "") for entry in report.unsupported_nodes))
    lost = data.list_nodes("gaps", ((gap.path, gap.reason) for gap in shape_gaps))
    uncounted = data.list_nodes("uncounted", ((gap.path, gap.reason) for gap in cost.unknown))
    sections = {
        ("graph", "Graph"): GRAPH,
        ("findings", "Findings"): findings(report, places.at, reword, lost),
        ("cost", "Cost"): cost_section(cost, sizes, uncounted),
        ("interface", "Interface"): interface(summary),
        ("operators", "Operators"): contents(summary),
        ("tensors", "Tensors"): tensor_table(summary),
    }
    tables = {"overview": overview(places, types), "cost": cost_table(cost, sizes, places)}
    # With no `<` in it, the data can end no element and open no comment.
    embedded = _JSON.encode(tables | data.tables()).replace("<", "\\u003c")
    page = _document(
        title,
        top_bar(dict(key for key, content in sections.items() if content)),
        tag("main", header(summary, heading(title, verdict(report))), *sections.values()),
        Markup(f"{_DATA_TAG}</script>"),
        script=f'"use strict";\n{{\n{_joined("script", _SCRIPTS, "js")}}}',
    )
    # The data is nearly all of the page, and each element around it would copy it again.
    before, opening, after = page.partition(_DATA_TAG.encode())
    return b"".join([before, opening, embedded.encode(), after])


def unreadable_html(report: Report, title: str, reword: Callable[[str], str]) -> bytes:
    """Return the page for a file that does not load."""
    said = tag("p", "This file cannot be loaded, so its page holds only the reason.")
    top = tag("header", tag("div", heading(title, verdict(report)), said))
    return _document(title, tag("main", top, findings(report, lambda path: None, reword)))


def _document(title: str, *body: Markup, script: str = "") -> bytes:
    policy = "default-src 'none'; style-src 'unsafe-inline'"
    if script:
        policy += f"; script-src 'sha256-{b64encode(sha256(script.encode()).digest()).decode()}'"
        body += (tag("script", Markup(script)),)
    head = tag(
        "head",
        Markup('<meta charset="utf-8">'),
        Markup('<meta name="viewport" content="width=device-width, initial-scale=1">'),
        Markup(f'<meta http-equiv="Content-Security-Policy" content="{policy}">'),
        tag("title", title),
        tag("style", Markup(_joined("style", _STYLES, "css"))),
    )
    return f"<!doctype html>\n{tag('html', head, tag('body', *body), lang='en')}\n".encode()


def _joined(folder: str, names: str, suffix: str) -> str:
    paths = (files(__package__) / folder / f"{name}.{suffix}" for name in names.split())
    return "\n".join(path.read_text("utf-8") for path in paths)
