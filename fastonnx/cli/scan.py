"""Summarize many models, a row for each, without reading a weight.

A folder stands for the .onnx files at any depth below it. A bad file is one row
with its error's code, and makes the exit status 1. A pipe gets tabs between a
model's source, status, IR version, opsets, producer, nodes, parameters and
bytes of weights.
"""

from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from itertools import groupby
from typing import Any

from fastonnx._text import printable
from fastonnx.cli.arguments import add_json, add_limits, limits_of, source_of
from fastonnx.cli.failures import FAILED, FINE, UsageError, describe
from fastonnx.cli.listing import print_total
from fastonnx.diagnostics import Code, Diagnostic, OnnxError, error_for
from fastonnx.io.remote import public_name
from fastonnx.io.scanning.batch import ScanResult, scan_many
from fastonnx.io.scanning.summarising import scan
from fastonnx.render.facts import opsets_text, producer_text
from fastonnx.render.progress import progress_bar
from fastonnx.render.tables import (
    Column,
    count_column,
    name_column,
    print_records,
    print_table,
    size_column,
)
from fastonnx.render.terminal import Styled, on_terminal, print_error, print_json_lines
from fastonnx.render.units import human_bytes, human_count

EXAMPLES = """
fastonnx scan models/
fastonnx scan 'zoo/**/*int8*.onnx' s3://bucket/models/
fastonnx scan models/ --json | jq -r 'select(.summary.op_counts.LSTM) | .source'
"""

_OK = "ok"


def _first_opset(opsets: str) -> str:
    first, *others = opsets.split(", ")
    return f"{first} +{len(others)}" if others else first


_COLUMNS = [
    name_column("Model"),
    Column("Status", lambda status: Styled(status, "green" if status == _OK else "bold red")),
    Column("IR", right=True, spare=True),
    Column("Opset", _first_opset, shrink=8),
    name_column("Producer", "dim", spare=True),
    count_column("Nodes"),
    Column("Parameters", human_count, right=True),
    size_column("Weights", bar=True),
]


def configure(parser: ArgumentParser) -> None:
    """Add the arguments."""
    parser.add_argument(
        "sources",
        metavar="SOURCE",
        nargs="+",
        help="a file, folder, glob or URL, or - for a model on standard input",
    )
    add_json(parser, "print JSON Lines: source, summary and error")
    add_limits(parser)


def run(args: Namespace) -> int:
    """Scan the models. Only a table on a terminal needs all rows at once."""
    tabulates = on_terminal() and not args.json
    rows, problems = [], []
    done = 0
    with progress_bar("Scanning", in_bytes=False) as advance:
        for done, result in enumerate(_results(args), 1):
            result = result._replace(source=public_name(result.source))
            if problem := _problem(result):
                problems.append(error_for(problem, result.source))
            if tabulates:
                rows.append(_row(result, problem))
            elif args.json:
                print_json_lines([_record(result, problem)])
            else:
                print_records([_row(result, problem)])
            if tabulates or not on_terminal():
                advance(done, None)
    if not done:
        names = ", ".join(map(public_name, args.sources))
        raise UsageError(f"there is no .onnx file in {printable(names)}")
    if tabulates:
        _print_table(rows, len(problems))
    for error in problems:
        print_error(describe(error))
    return FAILED if problems else FINE


def _results(args: Namespace) -> Iterator[ScanResult]:
    limits = limits_of(args)
    for piped, sources in groupby(args.sources, lambda source: source == "-"):
        if not piped:
            yield from scan_many(sources, limits=limits)
            continue
        try:
            yield ScanResult("-", scan(source_of("-"), limits=limits), None)
        except OnnxError as error:
            yield ScanResult("-", None, error)


def _problem(result: ScanResult) -> Diagnostic | None:
    """Return why a file cannot be read, or else the first thing that its model lacks."""
    error = result.error
    if error is None:
        return next(iter(result.summary.diagnostics), None) if result.summary else None
    if isinstance(error, OnnxError):
        return error.diagnostic
    return Diagnostic(
        Code.READ_FAILED, describe(error).removeprefix(f"{printable(result.source)}: ")
    )


def _record(result: ScanResult, problem: Diagnostic | None) -> dict[str, object]:
    return {
        "source": result.source,
        "summary": result.summary and result.summary.to_dict(),
        "error": problem.to_dict() if problem and result.error else None,
    }


def _row(result: ScanResult, problem: Diagnostic | None) -> list[Any]:
    start = [result.source, problem.code if problem else _OK]
    if (summary := result.summary) is None:
        return start + [None] * (len(_COLUMNS) - len(start))
    origin = [summary.ir_version, opsets_text(summary.opsets), producer_text(summary)]
    return [
        *start,
        *origin,
        summary.total_node_count,
        summary.parameter_count,
        summary.tensor_bytes,
    ]


def _print_table(rows: list[list[Any]], bad: int) -> None:
    print_table(_COLUMNS, rows)
    weights = f"{human_bytes(sum(row[-1] or 0 for row in rows))} of weights"
    print_total(len(rows), len(rows), "model", weights, *[f"{bad:,} with problems"] * bool(bad))
