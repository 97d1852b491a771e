"""Compare two models by meaning, and exit with 1 if they differ.

It compares interface, opsets, metadata, nodes, attributes and weights. How a
tensor is stored is no difference, nor are the order of nodes and inner names.
"""

from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections import Counter

from fastonnx.cli.arguments import MODEL_HELP, add_json, add_limits, add_two_data_dirs, open_both
from fastonnx.cli.failures import FAILED, FINE
from fastonnx.comparing.changes import Change, Diff
from fastonnx.comparing.comparison import diff
from fastonnx.render.terminal import Styled, on_terminal, print_json, print_line, print_lines
from fastonnx.render.units import plural

EXAMPLES = """
fastonnx diff old.onnx new.onnx
fastonnx diff old.onnx new.onnx --atol 1e-6 --json
"""

_STYLES = {"added": "green", "removed": "red", "changed": "yellow"}


def configure(parser: ArgumentParser) -> None:
    """Add the arguments."""
    parser.add_argument("a", metavar="A", help=MODEL_HELP)
    parser.add_argument("b", metavar="B", help="the model to compare it with")
    for option, kind in ("--atol", "absolute"), ("--rtol", "relative"):
        parser.add_argument(
            option,
            metavar="X",
            type=_tolerance,
            default=0.0,
            help=f"{kind} tolerance for floating-point weights (default: 0)",
        )
    add_two_data_dirs(parser)
    add_limits(parser)
    add_json(parser)


def run(args: Namespace) -> int:
    """Print a line for each change."""
    a, b = open_both(args)
    found = diff(a, b, atol=args.atol, rtol=args.rtol)
    if args.json:
        print_json(found.to_dict())
    else:
        print_lines(map(_line, found.changes))
        if on_terminal():
            print_line(Styled(_summary(found), "dim"))
    return FINE if found.equal else FAILED


def _line(change: Change) -> list[Styled | str]:
    return [Styled(change.kind, _STYLES[change.kind]), str(change).removeprefix(change.kind)]


def _summary(found: Diff) -> str:
    if found.equal:
        return str(found)
    counts = Counter(f"{change.subject} {change.kind}" for change in found.changes)
    details = ", ".join(f"{what}: {count:,}" for what, count in counts.most_common())
    return f"{plural(len(found.changes), 'change')} ({details})"


def _tolerance(text: str) -> float:
    try:
        if float(text) >= 0:
            return float(text)
    except ValueError:
        pass
    raise ArgumentTypeError(f"{text!r} is not a number from 0 up")
