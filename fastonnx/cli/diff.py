"""Compare two models by meaning, and exit with 1 if they differ.

It compares interface, opsets, metadata, nodes, attributes and weights. How a
tensor is stored is no difference, nor are the order of nodes and inner names.

With --run it compares what they compute instead: both run in onnxruntime, and
the largest difference of each output is printed.
"""

from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections import Counter

from fastonnx._text import plural
from fastonnx.analysis.comparing.changes import Change, Diff
from fastonnx.analysis.comparing.comparison import diff
from fastonnx.cli.arguments import MODEL_HELP, add_json, add_limits, add_two_data_dirs, open_both
from fastonnx.cli.failures import FAILED, FINE
from fastonnx.model.model import Model
from fastonnx.render.terminal import Styled, on_terminal, print_json, print_line, print_lines

EXAMPLES = """
fastonnx diff old.onnx new.onnx
fastonnx diff old.onnx new.onnx --atol 1e-6 --json
fastonnx diff model.onnx half.onnx --run --atol 0.01
fastonnx diff model.onnx half.onnx --run inputs.npz
"""

_STYLES = {"added": "green", "removed": "red", "changed": "yellow"}


def configure(parser: ArgumentParser) -> None:
    """Add the arguments."""
    parser.add_argument("a", metavar="A", help=MODEL_HELP)
    second = parser.add_argument("b", metavar="B", help="the model to compare it with")
    second.required = False  # in `--run A B`, argparse gives A to the option
    parser.add_argument(
        "--run",
        metavar="INPUTS.npz",
        nargs="?",
        const=True,
        help="compare the outputs on these arrays, or on seeded ones",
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
        if not isinstance(args.run, str) or args.run.lower().endswith(".npz"):
            args.parser.error("the following arguments are required: B")
        args.a, args.b, args.run = args.run, args.a, True
    a, b = open_both(args)
    tolerances = {key: x for key in ("atol", "rtol") if (x := getattr(args, key)) is not None}
    if args.run is not None:
        return _compare_outputs(a, b, args, tolerances)
    found = diff(a, b, **tolerances)
    if args.json:
        print_json(found.to_dict())
    else:
        print_lines(map(_line, found.changes))
        if on_terminal():
            print_line(Styled(_summary(found), "dim"))
    return FINE if found.equal else FAILED


def _compare_outputs(a: Model, b: Model, args: Namespace, tolerances: dict[str, float]) -> int:
    from fastonnx.io.weights.files import load_weights
    from fastonnx.running.runs import compare_runs

    inputs = None
    if args.run is not True:
        inputs = {name: tensor.numpy(copy=True) for name, tensor in load_weights(args.run).items()}
    found = compare_runs(a, b, inputs, **tolerances)
    if args.json:
        outputs = [output._asdict() for output in found.outputs]
        print_json({"equal": found.equal, "outputs": outputs, "runs": found.runs})
    else:
        verdicts = {True: Styled("close", "green"), False: Styled("different", "red")}
        print_lines([verdicts[output.close], f" {output}"] for output in found.outputs)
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
