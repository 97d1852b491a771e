"""Say what a model is, without reading a weight.

A pipe gets every fact, one a line: its key, and then its values, with tabs
between. The exit status is 1 if the model is cut short or lacks its data.
"""

from argparse import ArgumentParser, Namespace
from collections.abc import Iterator

from fastonnx.cli.arguments import add_json, add_model, limits_of, source_of, title_of
from fastonnx.cli.failures import FAILED, FINE, with_options
from fastonnx.io.scanning.summarising import scan
from fastonnx.io.scanning.summary import Summary
from fastonnx.render.facts import type_text
from fastonnx.render.progress import spinner
from fastonnx.render.tables import print_records, terminal_width
from fastonnx.render.terminal import Styled, on_terminal, print_json, print_line, print_lines

EXAMPLES = """
fastonnx info model.onnx
fastonnx info https://example.com/models/large.onnx
tar -xOf models.tar model.onnx | fastonnx info -
fastonnx info model.onnx --json | jq .op_counts
"""

_MOST_PROBLEMS = 3


def configure(parser: ArgumentParser) -> None:
    """Add the arguments."""
    parser.add_argument("-a", "--all", action="store_true", help="cut no list short on a terminal")
    add_json(parser)
    add_model(parser)


def run(args: Namespace) -> int:
    """Describe the model."""
    with spinner("Reading"):
        summary = scan(source_of(args.model), limits=limits_of(args), data_dir=args.data_dir)
    if args.json:
        print_json(summary.to_dict())
    elif on_terminal():
        _print_screen(summary, args)
    else:
        print_records(_records(summary))
    return FAILED if summary.diagnostics else FINE


def _print_screen(summary: Summary, args: Namespace) -> None:
    from fastonnx.render.screen import screen_lines

    print_lines(screen_lines(summary, title_of(args.model), terminal_width(), whole=args.all))
    for diagnostic in summary.diagnostics[: None if args.all else _MOST_PROBLEMS]:
        first, *rest = with_options(str(diagnostic)).split("\n")
        print_line()
        print_lines([[Styled("problem: ", "bold red"), first], *([line] for line in rest)])


def _records(summary: Summary) -> Iterator[tuple[object, ...]]:
    for key, value in vars(summary).items():
        if isinstance(value, int | str) and value != "":
            yield key, value
    yield "tensor_count", len(summary.tensors)
    for domain, version in summary.opsets.items():
        yield "opset", domain or "ai.onnx", version
    for key in ("input", "optional_input", "output"):
        for value in getattr(summary, f"{key}s"):
            yield key, value.name, type_text(value), value.flat_size
    yield from (("op", *entry) for entry in summary.op_counts.items())
    yield from (("dtype", dtype, *totals) for dtype, totals in summary.dtypes.items())
    yield from (("external_file", *file) for file in summary.external_files)
    yield from (("metadata", *entry) for entry in summary.metadata.items())
    for diagnostic in summary.diagnostics:
        yield "problem", diagnostic.code, diagnostic.message, with_options(diagnostic.hint or "")
