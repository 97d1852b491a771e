"""The cost of a run, as a part of the page: its figures, and the frame of the map."""

from collections.abc import Mapping

from fastonnx._text import abridged, plural, printable
from fastonnx.analysis.cost.estimate import Cost, node_figures, partial_calls
from fastonnx.model.types import Dim
from fastonnx.render.markup import Markup, tag
from fastonnx.render.page.data import bounded
from fastonnx.render.page.places import Places
from fastonnx.render.page.tables import node_list
from fastonnx.render.units import human_bytes, human_macs

_LONGEST_SIZES = 300


def sizes_text(cost: Cost, dims: Mapping[str | tuple[str, int], Dim]) -> str:
    """Return the sizes that a cost was counted at, such as `batch=1, seq=128`."""
    given = {key if isinstance(key, str) else f"{key[0]}:{key[1]}": s for key, s in dims.items()}
    sizes = given | dict.fromkeys(cost.assumed, 1)
    return abridged(", ".join(f"{name}={size}" for name, size in sizes.items()), _LONGEST_SIZES)


def cost_table(cost: Cost, sizes: str, places: Places) -> dict[str, object]:
    """Return each node's figures for the script. One that cannot be counted is None.

    `partial` lists the nodes whose arithmetic is not counted, or only in part.
    """
    calls = {place.number for place in map(places.at, partial_calls(cost)) if place}
    partial = []
    macs: list[int | None] = [0] * len(places.nodes)
    output_bytes: list[int | None] = [0] * len(places.nodes)
    for node, count, size in node_figures(cost):
        number = places.nodes[node]  # sizes change no node, so the cost's ids are the page's
        macs[number], output_bytes[number] = count, size
        if count is None or number in calls:
            partial.append(number)
    macs, output_bytes = bounded(macs), bounded(output_bytes)
    return {
        "total": sum(filter(None, macs)),
        "macs": macs,
        "partial": partial,
        "output_bytes": output_bytes,
        "sizes": printable(sizes),
    }


def cost_section(cost: Cost, sizes: str, uncounted: int) -> Markup:
    """Return the section, or nothing for a model with neither weights nor arithmetic."""
    offered = [("bytes", "Bytes", cost.weight_bytes), ("macs", "Arithmetic", cost.macs)]
    switches = [tag("button", title, value=key) for key, title, amount in offered if amount]
    if not switches:
        return Markup()
    choice = tag("div", *switches, id="measures", role="group", aria_label="Measure")
    trail = tag("nav", id="trail", class_="trail", aria_label="Place in the map")
    missing = f"Arithmetic or memory is not counted at {plural(uncounted, 'node')}"
    return tag(
        "section",
        tag("div", tag("h2", "Where the cost is"), choice, class_="toolbar"),
        _figures(cost, sizes),
        tag("div", trail, tag("ul", id="legend"), class_="toolbar"),
        tag("div", id="map"),
        tag("p", id="pointed", class_="faint"),
        node_list("uncounted", missing) if uncounted else "",
        id="cost",
        tabindex="-1",
    )


def _figures(cost: Cost, sizes: str) -> Markup:
    bound = "at least " if cost.unknown else ""
    advice = " A size that --dim does not give counts as 1." if cost.assumed else ""
    arithmetic = [f"One run takes {bound}", tag("b", human_macs(cost.macs))]
    arithmetic.append(f" multiply-accumulates, and {bound}")
    if not cost.macs and any(macs is None for _, macs, _ in node_figures(cost)):
        arithmetic = [f"The arithmetic cannot be counted. One run takes {bound}"]
    return tag(
        "p",
        *arithmetic,
        tag("b", human_bytes(cost.peak_activation_bytes)),
        " of activations at its peak",
        f", with {sizes}." if sizes else ".",
        tag("span", advice, class_="faint"),
        id="counting",
    )
