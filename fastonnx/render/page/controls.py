"""The parts of the page that its script fills."""

from collections.abc import Mapping

from fastonnx.io.scanning.summary import Summary
from fastonnx.render.markup import Markup, joined, tag
from fastonnx.render.page.tables import section

GRAPH = Markup("""\
<section id="graph" tabindex="-1">
<div class="toolbar">
<h2>Graph</h2>
<nav id="crumbs" class="trail" aria-label="Place in the graph"></nav>
<label>Steps <select id="steps" autocomplete="off">
<option>1<option>2<option>3<option>5<option>8
</select></label>
</div>
<noscript>The graph, the map and the table of tensors need JavaScript.</noscript>
<div class="walk">
<div class="stage">
<div id="canvas"></div>
<div class="foot">
<p id="caption" class="faint"></p>
<button id="zoom-out" aria-label="Zoom out">&minus;</button>
<button id="zoom-in" aria-label="Zoom in">+</button>
</div>
</div>
<aside id="details" aria-label="Details"></aside>
</div>
</section>""")

_PAGER = Markup("""\
<button id="more" class="more">Show more</button>
<div id="pager">
<button id="earlier">Previous</button><span id="rows"></span><button id="later">Next</button>
</div>""")

_TENSOR_COLUMNS = {
    "name": "Name",
    "dtype": "Type",
    "shape": "Shape",
    "operator": "Read by",
    "scope": "In scope",
    "file": "File",
    "elements": "Elements",
    "bytes": "Size",
}


def top_bar(sections: Mapping[str, str]) -> Markup:
    """Return links to the sections, given by id and title, and the search of the graph."""
    links = (tag("a", title, href=f"#{id_}") for id_, title in sections.items())
    box = _search_box("find", "Find a node or a value", "Find a node or a value (press /)")
    finder = tag("div", box, tag("div", id="found", hidden=""), id="finder", role="search")
    return tag("div", tag("div", tag("nav", *links, aria_label="Sections"), finder), id="bar")


def tensor_table(summary: Summary) -> Markup:
    """Return the section of the tensors."""
    if not summary.tensors:
        return Markup()
    box = _search_box("search", "Search the tensors", "Name, type, [shape] or operator")
    titles = (
        tag("th", tag("button", title), data_key=key)
        for key, title in _TENSOR_COLUMNS.items()
        if key != "file" or summary.external_files
    )
    table = tag("table", tag("thead", tag("tr", *titles)), tag("tbody"))
    count = tag("span", id="matches", class_="faint", role="status")
    parts = tag("div", box, count, class_="toolbar"), tag("div", table, class_="scroll"), _PAGER
    return section("Tensors", joined(parts), id="tensors")


def _search_box(id_: str, label: str, placeholder: str) -> Markup:
    # The address holds the query. A browser that restored it as well could disagree.
    return Markup(
        f'<input id="{id_}" type="search" aria-label="{label}" placeholder="{placeholder}"'
        ' autocomplete="off" autocapitalize="off" spellcheck="false">'
    )
