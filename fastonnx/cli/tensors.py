"""List a model's tensors: initializers, constants and attributes, at every depth.

A pipe gets a line for each tensor, with tabs between its name, type, shape,
bytes and data file. --stats adds min, max, mean, zeros, NaNs and infinities.
"""

from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Hashable
from typing import Any

from fastonnx._core.schema.dtypes import DataType
from fastonnx._text import plural, shape_text
from fastonnx.analysis.inventory import PlacedTensor, placed_tensors
from fastonnx.analysis.statistics import Duplicates, Statistics, duplicates, statistics
from fastonnx.cli.arguments import add_json, add_model, open_model, open_outline
from fastonnx.cli.failures import FINE, UsageError
from fastonnx.cli.listing import add_name, add_order, matcher, natural, ordered, print_total
from fastonnx.cli.values import byte_size, comma_list, data_type
from fastonnx.model.ranges import require_proportion, storage_key
from fastonnx.model.stored import location_of
from fastonnx.render.progress import progress_bar
from fastonnx.render.tables import Column, count_column, name_column, print_table, size_column
from fastonnx.render.terminal import Styled, on_terminal, print_json
from fastonnx.render.units import human_bytes, human_count

EXAMPLES = """
fastonnx tensors model.onnx --sort bytes --top 10
fastonnx tensors model.onnx --name '*.bias' --stats
fastonnx tensors model.onnx --dtype float16,bfloat16 --min-size 1MB
fastonnx tensors model.onnx --duplicates
"""

_ORDERS: dict[str, Callable[[PlacedTensor], Any]] = {
    "bytes": lambda placed: -placed.tensor.nbytes,
    "elements": lambda placed: -placed.tensor.size,
    "name": lambda placed: natural(placed.name),
    "dtype": lambda placed: placed.tensor.dtype.name,
}

_MOST_NAMES = 4
_TYPE = Column("Type", style="cyan")
_SHAPE = Column("Shape", shrink=16)


def configure(parser: ArgumentParser) -> None:
    """Add the arguments."""
    add_name(parser)
    parser.add_argument(
        "--dtype", action="extend", type=_data_types, help="only these types: float16,int8"
    )
    parser.add_argument(
        "--min-size", metavar="SIZE", type=byte_size, default=0, help="only this large: 1MB"
    )
    add_order(parser, _ORDERS)
    reading = parser.add_mutually_exclusive_group()
    reading.add_argument(
        "--stats", action="store_true", help="add min, max, mean, and zero, NaN and Inf counts"
    )
    reading.add_argument("--duplicates", action="store_true", help="list groups of equal tensors")
    add_json(parser)
    add_model(parser)


def run(args: Namespace) -> int:
    """List the tensors."""
    if args.duplicates and args.sort:
        raise UsageError("--duplicates sorts by the bytes wasted, so it takes no --sort")
    model = open_model(args) if args.stats or args.duplicates else open_outline(args)
    every = list(placed_tensors(model))
    named = matcher(args.name)
    chosen = [
        placed
        for placed in every
        if named(placed.name)
        and placed.tensor.nbytes >= args.min_size
        and (not args.dtype or placed.tensor.dtype in args.dtype)
    ]
    if args.duplicates:
        _print_duplicates(chosen, args)
    else:
        _print_tensors(ordered(chosen, args, _ORDERS), len(every), args)
    return FINE


def _data_types(text: str) -> list[DataType]:
    return list(map(data_type, comma_list(text)))


def _print_tensors(shown: list[PlacedTensor], total: int, args: Namespace) -> None:
    size = sum(placed.tensor.nbytes for placed in shown)
    measures = _measure(shown, size) if args.stats else [{}] * len(shown)
    pairs = list(zip(shown, measures, strict=True))
    if args.json:
        print_json([_record(placed) | measured for placed, measured in pairs])
        return
    print_table(_columns(args.stats), ([*_row(p), *measured.values()] for p, measured in pairs))
    elements = sum(placed.tensor.size for placed in shown)
    print_total(len(shown), total, "tensor", f"{human_count(elements)} elements", human_bytes(size))


def _measure(tensors: list[PlacedTensor], total: int) -> list[dict[str, Any]]:
    require_proportion([placed.tensor for placed in tensors], distinct=True)
    known: dict[Hashable, dict[str, Any]] = {}
    measured, done = [], 0
    with progress_bar("Reading") as advance:
        for placed in tensors:
            advance(done, total)
            if (key := storage_key(placed.tensor)) not in known:
                known[key] = statistics(placed.tensor)._asdict()
            measured.append(known[key])
            done += placed.tensor.nbytes
    return measured


def _record(placed: PlacedTensor) -> dict[str, Any]:
    tensor = placed.tensor
    return {
        "name": placed.name,
        "path": placed.path,
        "dtype": str(tensor.dtype),
        "shape": tensor.shape,
        "size": tensor.size,
        "nbytes": tensor.nbytes,
        "external": tensor.external and tensor.external._asdict(),
    }


def _row(placed: PlacedTensor) -> list[object]:
    tensor = placed.tensor
    return [placed.name, tensor.dtype, shape_text(tensor.shape), tensor.nbytes, location_of(tensor)]


def _columns(stats: bool) -> list[Column]:
    file = name_column("File", "dim", spare=True)
    if not stats:
        return [name_column("Name"), _TYPE, _SHAPE, size_column("Size", bar=True), file]
    described = [c._replace(spare=True) for c in (_TYPE, _SHAPE, size_column("Size"))]
    ranges = [Column(field.title(), _number, right=True) for field in Statistics._fields[:3]]
    faults = [Column(title, _fault_count, right=True) for title in ("NaN", "Inf")]
    return [name_column("Name"), *described, file, *ranges, count_column("Zeros"), *faults]


def _number(value: float) -> str:
    return str(value) if isinstance(value, int) and abs(value) < 10**8 else f"{value:.3g}"


def _fault_count(count: int) -> Styled:
    return Styled(f"{count:,}", "bold red" if count else "dim")


def _print_duplicates(tensors: list[PlacedTensor], args: Namespace) -> None:
    with progress_bar("Comparing") as advance:
        every = duplicates(tensors, advance)
    groups = every[: args.top]
    if args.json:
        print_json([{"wasted_bytes": w, "tensors": list(map(_record, m))} for m, w in groups])
        return
    columns = [count_column("Copies"), _TYPE, _SHAPE, size_column("Wasted"), name_column("Names")]
    print_table(columns, (row for group in groups for row in _group_rows(group)))
    copies = plural(sum(len(group.members) for group in groups), "tensor")
    waste = human_bytes(sum(group.wasted_bytes for group in groups))
    print_total(len(groups), len(every), "group", copies, f"{waste} wasted")


def _group_rows(group: Duplicates) -> list[list[object]]:
    tensor, names = group.members[0].tensor, [placed.name for placed in group.members]
    facts = [len(names), tensor.dtype, shape_text(tensor.shape), group.wasted_bytes]
    if not on_terminal():
        return [[*facts, *names]]
    if len(names) > _MOST_NAMES:
        names[_MOST_NAMES - 1 :] = [f"and {len(names) - _MOST_NAMES + 1:,} more"]
    blank = [None] * len(facts)
    return [[*(blank if i else facts), name] for i, name in enumerate(names)]
