"""Compare two models by meaning, and exit with 1 if they differ.

It compares interface, opsets, metadata, nodes, attributes and weights. How a
tensor is stored is no difference, nor are the order of nodes and inner names.

With --run it compares what they compute instead. Both run in onnxruntime, with
halves rounded as real hardware does. --locate names the nodes of B that add the
most error.
"""

from __future__ import annotations

from argparse import Action, ArgumentParser, ArgumentTypeError, Namespace
from collections import Counter
from typing import TYPE_CHECKING, Any

from fastonnx._text import plural
from fastonnx.analysis.comparing.changes import Change, Diff
from fastonnx.analysis.comparing.comparison import diff
from fastonnx.cli.arguments import MODEL_HELP, add_json, add_limits, add_two_data_dirs, open_both
from fastonnx.cli.failures import FAILED, FINE
from fastonnx.cli.output import suffix_of
from fastonnx.cli.samples import read_samples
from fastonnx.io.weights.files import FORMATS
from fastonnx.model.model import Model
from fastonnx.render.progress import progress_bar
from fastonnx.render.runs import plain_lines, screen_lines, verdict_line
from fastonnx.render.tables import terminal_width
from fastonnx.render.terminal import (
    Styled,
    on_terminal,
    print_json,
    print_line,
    print_lines,
    print_note,
)

if TYPE_CHECKING:
    from fastonnx.running.results import RunDiff

_ROUNDING = 1e-5  # a relative error that float32 gathers in a deep model

EXAMPLES = """
fastonnx diff old.onnx new.onnx
fastonnx diff old.onnx new.onnx --atol 1e-6 --json
fastonnx diff model.onnx half.onnx --run --atol 0.01
fastonnx diff model.onnx half.onnx --run samples/*.npz --output logits
fastonnx diff model.onnx broken.onnx --run inputs.npz --locate
"""

_STYLES = {"added": "green", "removed": "red", "changed": "yellow"}


class _Run(Action):
    """Takes the sample files. In `--run A B`, argparse hands it the models as well."""

    def __call__(self, parser: Any, args: Namespace, values: Any, option: Any = None) -> None:
        if args.run is None:
            args.run, args.run_is_first = [], args.a is None
        args.run += values


def configure(parser: ArgumentParser) -> None:
    """Add the arguments."""
    parser.add_argument("a", metavar="A", help=MODEL_HELP).required = False
    parser.add_argument("b", metavar="B", help="the model to compare it with").required = False
    parser.add_argument(
        "--run",
        metavar="A.npz",
        nargs="*",
        action=_Run,
        help="compare the outputs on these samples, or on seeded ones",
    )
    parser.add_argument(
        "--locate", action="store_true", help="run, and find the nodes of B that add the error"
    )
    parser.add_argument(
        "--output",
        metavar="NAME",
        dest="outputs",
        action="append",
        help="run, and compare only this output; may be repeated",
    )
    for option, kind, usual in ("--atol", "absolute", "1e-5"), ("--rtol", "relative", "1e-4"):
        parser.add_argument(
            option,
            metavar="X",
            type=_tolerance,
            help=f"{kind} tolerance for floats (default: 0, or {usual} with --run)",
        )
    add_two_data_dirs(parser)
    add_limits(parser)
    add_json(parser)


def run(args: Namespace) -> int:
    """Print a line for each change."""
    if args.b is None:
        _take_models_from_run(args)
    a, b = open_both(args)
    tolerances = {key: x for key in ("atol", "rtol") if (x := getattr(args, key)) is not None}
    if args.run is not None or args.locate or args.outputs:
        return _compare_outputs(a, b, args, tolerances)
    difference = diff(a, b, **tolerances)
    if args.json:
        print_json(difference.to_dict())
    else:
        print_lines(map(_line, difference.changes))
        if on_terminal():
            print_line(Styled(_summary(difference), "dim"))
    return FINE if difference.equal else FAILED


def _take_models_from_run(args: Namespace) -> None:
    taken = [name for name in args.run or () if suffix_of(name) not in FORMATS]
    models = [args.a] if args.a is not None else []
    models = taken + models if taken and args.run_is_first else models + taken
    if len(models) < 2:
        args.parser.error(f"the following arguments are required: {'B' if models else 'A, B'}")
    args.a, args.b, *others = models
    args.run = [name for name in args.run if name not in taken] + others


def _compare_outputs(a: Model, b: Model, args: Namespace, tolerances: dict[str, float]) -> int:
    from fastonnx.running.diffing import compare_runs

    samples = read_samples(args.run or (), args)
    options: dict[str, Any] = {"outputs": args.outputs, "locate": args.locate, **tolerances}
    with progress_bar("Running", as_share=True) as advance:
        result = compare_runs(a, b, samples, progress=advance, **options)
    if args.json:
        print_json(result.to_dict())
    elif on_terminal():
        print_lines(screen_lines(result, terminal_width()))
    else:
        print_lines(plain_lines(result))
        print_note(*verdict_line(result))
    if not args.json and result.showed_nothing:
        is_faint = any(output.blank == "faint" for output in result.outputs)
        other = ", or a smaller --atol" if is_faint else ""
        print_note(f"  hint: give samples on which the outputs vary, with --run A.npz ...{other}")
    elif not args.json and (largest := _largest_rounding(result)):
        print_note(
            f"  hint: an error this small may be rounding; --atol {2 * largest:.0e} takes it"
        )
    elif not (args.json or result.equal or args.locate) and on_terminal():
        print_line(Styled("--locate finds the nodes that add the error", "dim"))
    return FINE if result.equal else FAILED


def _largest_rounding(result: RunDiff) -> float:
    """Return the largest difference if all that fail are tiny beside their outputs, or else 0."""
    failed = [output for output in result.outputs if not output.close]
    if result.problem or not all(0 < (o.relative_error or 0) < _ROUNDING for o in failed):
        return 0
    return max((output.largest or 0 for output in failed), default=0)


def _line(change: Change) -> list[Styled | str]:
    return [Styled(change.kind, _STYLES[change.kind]), str(change).removeprefix(change.kind)]


def _summary(difference: Diff) -> str:
    if difference.equal:
        return str(difference)
    counts = Counter(f"{change.subject} {change.kind}" for change in difference.changes)
    details = ", ".join(f"{what}: {count:,}" for what, count in counts.most_common())
    return f"{plural(len(difference.changes), 'change')} ({details})"


def _tolerance(text: str) -> float:
    try:
        if float(text) >= 0:
            return float(text)
    except ValueError:
        pass
    raise ArgumentTypeError(f"{text!r} is not a number from 0 up")
