"""A model's cost by name scope, and on one screen of a terminal."""

import textwrap
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from itertools import count
from typing import Any, TypeAlias

from fastonnx._text import plural, printable, shape_text
from fastonnx.analysis.cost.estimate import Cost, NodeCost, partial_calls, partial_measures, summed
from fastonnx.render.scopes import NameScope, node_scopes
from fastonnx.render.screen import labelled, labelled_table, limited_table, more
from fastonnx.render.tables import Column, count_column, glyphs, name_column
from fastonnx.render.terminal import Line, Styled
from fastonnx.render.units import family, human_bytes, human_macs

_Row: TypeAlias = dict[str, Any]

_MEASURES = ("macs", "weight_bytes", "output_bytes")
_LABEL_WIDTH = 13
_LEAST_VALUES = 6  # rows of inputs, and of outputs
_UNKNOWN = "?"


class _LowerBound(int):
    """A sum that leaves out what cannot be counted."""


def scope_costs(cost: Cost, depth: int | None) -> list[_Row]:
    """Sum nodes by name scope, in file order.

    Without a depth, it goes deeper while most of the arithmetic is in the inner scopes of one.
    """
    nodes, calls, readers = cost.nodes, partial_calls(cost), defaultdict(list)
    for each in nodes:
        for value in each.node.inputs:
            readers[value].append(each.node)
    scopes = node_scopes([each.node for each in nodes], readers.__getitem__)
    weight = "macs" if any(each.macs for each in nodes) else "weight_bytes"
    total = sum(getattr(each, weight) or 0 for each in nodes)
    for level in count(1 if depth is None else depth):
        groups: dict[NameScope, list[NodeCost]] = defaultdict(list)
        for each in nodes:
            groups[scopes[each.node][:level]].append(each)
        divisible = (
            sum(getattr(each, weight) or 0 for each in group if len(scopes[each.node]) > level)
            for group in groups.values()
        )
        if depth is not None or 2 * max(divisible, default=0) <= total:
            break
    return [
        {"scope": "/".join(scope), "node_count": len(group)}
        | {key: summed([getattr(each, key) for each in group]) for key in _MEASURES}
        | {"partial": partial_measures(group, calls)}
        for scope, group in groups.items()
    ]


def cost_lines(
    figures: dict[str, Any], title: str, width: int, most: int | None, order: str
) -> Iterator[Line]:
    """Lay out `Cost.to_dict()` and the scopes. A table has its `most` largest rows."""
    yield [Styled(title, "bold")]
    for label, text in _headline(figures).items():
        lines = textwrap.wrap(
            printable(text), max(width - _LABEL_WIDTH, 20), break_on_hyphens=False
        )
        yield from labelled(label, ([line] for line in lines), _LABEL_WIDTH)
    counted, operator = count_column("Nodes")._replace(spare=True), name_column("Operator", "cyan")
    named = [row | {"name": row["name"] or row["path"]} for row in figures["nodes"]]
    scopes = [row | {"scope": row["scope"] or "(top level)"} for row in figures["scopes"]]
    tables = [
        ({"operator": operator, "node_count": counted}, figures["operators"]),
        ({"scope": name_column("Scope"), "node_count": counted}, scopes if scopes[1:] else []),
        ({"name": name_column("Node"), "operator": operator._replace(spare=True)}, named),
    ]
    sections = [
        _interface(figures, width, None if most is None else max(most, _LEAST_VALUES)),
        *(_table(columns, rows, width, most, order) for columns, rows in tables),
        _unknown(figures["unknown"], width, most),
    ]
    for section in filter(None, map(list, sections)):
        yield []
        yield from section


def _headline(figures: dict[str, Any]) -> dict[str, str]:
    bound, peak = "at least " * bool(figures["unknown"]), figures["peak_at"]
    is_open = any("macs" in row["partial"] for row in figures["nodes"] + figures["operators"])
    place = f", at {peak['name'] or peak['path']}" if peak else ""
    symbols = ", ".join(figures["assumed"])
    return {
        "Arithmetic": f"{'at least ' * is_open}{human_macs(figures['macs'])} multiply-accumulates",
        "Weights": human_bytes(figures["weight_bytes"]),
        "Activations": f"{bound}{human_bytes(figures['peak_activation_bytes'])} at the peak{place}",
        "Taken as 1": symbols and f"{symbols} (--dim NAME=SIZE gives a size)",
    }


def _interface(figures: dict[str, Any], width: int, most: int | None) -> Iterator[Line]:
    """In a long list, `past.0` and `past.1` of one type share a row, with their bytes summed."""
    rows: list[tuple[object, ...]] = []
    for label in ("Inputs", "Outputs"):
        values, families = figures[label.lower()], defaultdict(list)
        is_long = most is not None and len(values) > most
        for value in values:
            name = family(value["name"]) if is_long else value["name"]
            families[name, _type(value)].append(value)
        for i, ((pattern, type_), members) in enumerate(list(families.items())[:most]):
            name = f"{pattern} ({len(members):,})" if members[1:] else members[0]["name"]
            sizes = [value["bytes"] for value in members]
            size = _amount_text(_amount(summed(sizes), None in sizes), human_bytes)
            rows.append(("" if i else label, name, type_, size))
        if most is not None and len(families) > most:
            rows.append(("", more(len(families) - most), "", ""))
    columns = [
        Column("", lambda span: span, shrink=12),
        Column("", style="cyan", shrink=20),
        Column("", right=True),
    ]
    return labelled_table(columns, rows, width, _LABEL_WIDTH)


def _type(value: _Row) -> str:
    if value["shape"] is None:
        return str(value["type"] or _UNKNOWN)
    return f"{value['type'].partition('[')[0]}{shape_text(value['shape'])}"


def _table(
    columns: dict[str, Column], rows: list[_Row], width: int, most: int | None, order: str
) -> Iterable[Line]:
    def measure(title: str, key: str, show: Any) -> Column:
        def cell(number: int) -> str:
            return _amount_text(number, show) if number or isinstance(number, _LowerBound) else ""

        return Column(title, cell, right=True, bar=key == order, spare=key != order)

    measures = {
        "macs": measure("MACs", "macs", human_macs),
        "weight_bytes": measure("Weights", "weight_bytes", human_bytes),
        "output_bytes": measure("Outputs", "output_bytes", human_bytes),
    }
    keys = [order, *_MEASURES]
    rows = sorted(rows, key=lambda row: [-(row[key] or 0) for key in keys])
    cells = [
        [row[key] for key in columns]
        + [_amount(row[key], key in row["partial"]) for key in measures]
        for row in rows
    ]
    return limited_table([*(columns | measures).values()], cells, width, most) if most != 0 else ()


def _amount(number: int | None, is_partial: bool) -> int:
    return _LowerBound(number or 0) if is_partial or number is None else number


def _amount_text(amount: int, show: Callable[[int], str]) -> str:
    if not isinstance(amount, _LowerBound):
        return show(amount)
    return f"{glyphs('≥', '>=')} {show(amount)}" if amount else _UNKNOWN


def _unknown(gaps: list[_Row], width: int, most: int | None) -> Iterator[Line]:
    """Nodes with one reason share a row, unless all rows are wanted."""
    groups = defaultdict(list)
    for gap in gaps:
        groups[gap["path"] if most is None else gap["reason"]].append(gap)
    rows = [
        (
            (first["name"] or first["path"])
            + (f" and {plural(len(rest), 'other')}" if rest else ""),
            first["reason"],
        )
        for first, *rest in groups.values()
    ]
    columns = [name_column("Not counted", "yellow"), Column("Reason", shrink=40)]
    return limited_table(columns, rows, width, None if most is None else max(most, 1))
