"""The folded picture of `draw`, laid out by Graphviz, as shapes for the page's script to paint.

Only numbers are taken from Graphviz, so no text from the model comes back as markup.
"""

import json
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cache, partial
from shutil import which
from typing import Any

from fastonnx.render.diagram import Box, Cluster, Diagram, DrawnBody, diagram
from fastonnx.render.dot import cluster_name, dot_text, short
from fastonnx.render.graphviz import laid_out
from fastonnx.render.page.places import Place, Places
from fastonnx.render.scopes import NameScope, grouped, open_to_fit, shared_scope
from fastonnx.render.value_types import ValueTypes

_BOXES = 40
_MOST_ARROWS = 2000
_MOST_SECONDS = 10
_SCALE = 1.25  # pixels to a point, as the page's type is larger than the picture's
_MARGIN = 24


def overview(places: Places, types: ValueTypes) -> dict[str, object] | None:
    """Return the drawing of the main graph, or None if Graphviz is absent or cannot make it."""
    if not which("dot"):
        return None
    body = DrawnBody(types, places.index.main, places.main_scopes)
    root = grouped(body.nodes, body.scopes)
    open_to_fit(root, _BOXES)
    picture = diagram(body, root)
    # A graph that is drawn whole is better drawn by the script, which shows its subgraphs too.
    if len(body.nodes) <= _BOXES or len(picture.arrows) > _MOST_ARROWS:
        return None
    try:
        layout = json.loads(laid_out(dot_text(picture).encode(), "json0", _MOST_SECONDS))
    except (OSError, ValueError):
        return None
    return _Overview(places, types, body, layout).of(picture)


class _Overview:
    def __init__(
        self, places: Places, types: ValueTypes, body: DrawnBody, layout: dict[str, Any]
    ) -> None:
        self._places, self._types, self._body = places, types, body
        self._width, self._height = map(float, layout["bb"].split(",")[2:])
        self._objects = {item["name"]: item for item in layout["objects"]}
        names = {item["_gvid"]: item["name"] for item in layout["objects"]}
        self._edges = {(names[e["tail"]], names[e["head"]]): e for e in layout.get("edges", [])}
        self._sizes_at = cache(partial(_scope_sizes, body))

    def of(self, picture: Diagram) -> dict[str, object]:
        members = list(_flattened(picture.members, "cluster"))
        arrows, labels = [], []
        for arrow in picture.arrows:
            edge = self._edges[arrow.tail, arrow.head]
            values = list(map(self._value, arrow.values))
            arrows.append(
                {
                    "path": self._path(edge.get("pos", "")),
                    "ends": [arrow.tail, arrow.head],
                    "captured": arrow.captured,
                    "minor": all(self._types.fact(value.number).has_contents for value in values),
                    "href": values[0].href,
                    "note": short(", ".join(arrow.values[:20]), 400),
                }
            )
            if "lp" in edge:
                x, y = self._point(edge["lp"])
                labels.append({"x": x, "y": y, "title": short(arrow.label)})
        return {
            "width": round(self._width * _SCALE) + 2 * _MARGIN,
            "height": round(self._height * _SCALE) + 2 * _MARGIN,
            "frames": [self._frame(name, m) for name, m in members if isinstance(m, Cluster)],
            "boxes": [self._box(m) for _, m in members if isinstance(m, Box)],
            "arrows": arrows,
            "labels": labels,
        }

    def _point(self, text: str) -> tuple[int, int]:
        x, y = map(float, text.split(",")[-2:])
        return round(x * _SCALE) + _MARGIN, round((self._height - y) * _SCALE) + _MARGIN

    def _path(self, spline: str) -> str:
        """Turn `e,TIP START CONTROL CONTROL END ...` into an SVG path."""
        points = ["{},{}".format(*self._point(p)) for p in spline.partition(";")[0].split()]
        return f"M{points[1]}C{' '.join(points[2:])}L{points[0]}" if len(points) > 2 else ""

    def _frame(self, name: str, cluster: Cluster) -> dict[str, object]:
        corners = self._objects[name]["bb"]
        (left, bottom), (right, top) = self._point(corners.rsplit(",", 2)[0]), self._point(corners)
        size = {"width": right - left, "height": bottom - top}
        return {"x": left, "y": top, **size, "title": short(cluster.title)}

    def _box(self, box: Box) -> dict[str, object]:
        item = self._objects[box.id]
        x, y = self._point(item["pos"])
        width, height = (round(float(item[key]) * 72 * _SCALE) for key in ("width", "height"))
        return {
            "id": box.id,
            "x": x - width // 2,
            "y": y - height // 2,
            "width": width,
            "height": height,
            "look": box.kind,
            "title": short(box.title),
            "lines": list(map(short, box.details)),
            "note": short(box.note, 400),
            "href": self._href(box),
        }

    def _href(self, box: Box) -> str:
        if not box.nodes:
            return self._value(box.values[0]).href
        numbers = [self._places.nodes[self._body.ids[node]] for node in box.nodes]
        if len(numbers) == 1:
            return Place("node", numbers[0]).href
        scope = shared_scope([self._body.scopes[node] for node in box.nodes])
        if scope and self._sizes_at(len(scope))[scope] == len(numbers):
            return Place("scope", self._places.scope(scope)).href
        return f"#run={min(numbers)}-{max(numbers)}"

    def _value(self, name: str) -> Place:
        index = self._places.index
        return Place("value", index.find(index.main, name))


def _scope_sizes(body: DrawnBody, depth: int) -> Counter[NameScope]:
    """Count the nodes in each scope of a depth, with those of its inner scopes."""
    sizes: Counter[NameScope] = Counter()
    for scope, count in body.scope_sizes.items():
        sizes[scope[:depth]] += count
    return sizes


def _flattened(
    members: Sequence[Cluster | Box], parent: str
) -> Iterator[tuple[str, Cluster | Box]]:
    for number, member in enumerate(members):
        yield (name := cluster_name(parent, number)), member
        if isinstance(member, Cluster):
            yield from _flattened(member.members, name)
