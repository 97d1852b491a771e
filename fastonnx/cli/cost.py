"""Count a model's arithmetic and memory, without running it.

A symbol that --dim does not give counts as 1. A pipe gets every figure, one
record a line: its key, and then its values, with tabs between.
"""

from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from typing import Any

from fastonnx.analysis.cost.estimate import estimate_cost
from fastonnx.cli.arguments import add_dims, add_json, add_model, dims_of, open_outline, title_of
from fastonnx.cli.failures import FINE
from fastonnx.cli.values import count
from fastonnx.render.cost import cost_lines, scope_costs
from fastonnx.render.tables import print_records, terminal_width
from fastonnx.render.terminal import on_terminal, print_json, print_lines

EXAMPLES = """
fastonnx cost model.onnx --dim batch_size=1 --dim sequence_length=128
fastonnx cost model.onnx --sort weights --depth 2 --top 20
fastonnx cost model.onnx --json | jq .macs
"""

_ORDERS = {"macs": "macs", "weights": "weight_bytes", "outputs": "output_bytes"}
_MOST_ROWS = 6


def configure(parser: ArgumentParser) -> None:
    """Add the arguments."""
    add_dims(parser, "the size of a symbolic dimension")
    parser.add_argument(
        "--depth", metavar="N", type=count, help="sum the name scopes at this depth"
    )
    parser.add_argument(
        "--sort", choices=list(_ORDERS), type=str.lower, help="what tables put first on a terminal"
    )
    rows = parser.add_mutually_exclusive_group()
    rows.add_argument(
        "--top",
        metavar="N",
        type=count,
        default=_MOST_ROWS,
        help=f"the rows of each table on a terminal (default: {_MOST_ROWS})",
    )
    rows.add_argument("-a", "--all", action="store_true", help="cut no table short on a terminal")
    add_json(parser)
    add_model(parser)


def run(args: Namespace) -> int:
    """Print the cost."""
    model = open_outline(args)
    cost = estimate_cost(model, dims=dims_of(args, model))
    figures = cost.to_dict() | {"scopes": scope_costs(cost, args.depth)}
    if args.json:
        print_json(figures)
    elif on_terminal():
        most, order = None if args.all else args.top, _ORDERS[args.sort or "macs"]
        print_lines(cost_lines(figures, title_of(args.model), terminal_width(), most, order))
    else:
        print_records(_records(figures))
    return FINE


def _records(figures: dict[str, Any]) -> Iterator[tuple[object, ...]]:
    yield from ((key, value) for key, value in figures.items() if isinstance(value, int))
    if figures["peak_at"]:
        yield "peak_at", *figures["peak_at"].values()
    yield from (("assumed", symbol) for symbol in figures["assumed"])
    for key in ("input", "output"):
        yield from ((key, row["name"], row["type"], row["bytes"]) for row in figures[f"{key}s"])
    for key in ("operator", "scope", "node"):
        for row in figures[f"{key}s"]:
            name, *rest = (value for field, value in row.items() if field != "partial")
            yield key, name, *rest
            yield from (("partial", key, name, field) for field in row["partial"] if row[field])
    yield from (("unknown", *row.values()) for row in figures["unknown"])
