"""Write a model that computes the same with fewer nodes, and say what each pass did.

The passes are inline, dead, noops, branches, shapes, fold, chains and
duplicates. If --static or --verify fails, nothing is written.
"""

import sys
from argparse import ArgumentParser, ArgumentTypeError, Namespace

from fastonnx._text import listed, quote
from fastonnx.analysis.shapes.mapping import Shapes, unfixed_values
from fastonnx.cli.arguments import add_dims, add_model, dims_of, open_any_format
from fastonnx.cli.failures import FAILED, FINE
from fastonnx.cli.output import origins_of
from fastonnx.cli.saving import add_layout, add_target, layout_of, require_free, write_model
from fastonnx.cli.values import comma_list
from fastonnx.diagnostics import Code
from fastonnx.model.model import Model
from fastonnx.render.progress import spinner
from fastonnx.render.tables import Column, count_column, print_table
from fastonnx.render.terminal import print_error, print_note
from fastonnx.transforms.simplifying.pipeline import MAX_CONSTANT_BYTES, PASSES, Outcome, simplified

EXAMPLES = """
fastonnx simplify model.onnx small.onnx
fastonnx simplify model.onnx static.onnx --dim batch=1 --dim seq=128 --static
fastonnx simplify model.onnx small.onnx --skip inline --verify
"""

_SHOWN = 8  # values that are not static


def configure(parser: ArgumentParser) -> None:
    """Add the arguments."""
    add_model(parser, "IN")
    add_target(parser)
    add_dims(parser, "fix a symbolic dimension first")
    parser.add_argument("--static", action="store_true", help="fail unless every shape is fixed")
    parser.add_argument(
        "--skip",
        metavar="PASS",
        type=_passes,
        action="extend",
        default=[],
        help="leave out a pass, or several with commas between them",
    )
    parser.add_argument(
        "--verify", action="store_true", help="run both models in onnxruntime, and compare them"
    )
    add_layout(parser)


def run(args: Namespace) -> int:
    """Write the simplified model."""
    layout_of(args)
    source = open_any_format(args)
    require_free(args.output, origins_of(args))
    dims = dims_of(args, source) if args.dim or args.static else None
    with spinner("Simplifying"):
        outcome = simplified(source, dims, args.skip, MAX_CONSTANT_BYTES, None)
    if args.output != "-":
        _print_passes(outcome)
        sys.stdout.flush()
    print_note(f"nodes: {outcome.nodes_before:,} -> {outcome.nodes_after:,}")
    if args.static and not _is_static(outcome.model):
        return FAILED
    if args.verify and not _computes_the_same(source, outcome.model):
        return FAILED
    write_model(outcome.model, args)
    return FINE


def _print_passes(outcome: Outcome) -> None:
    columns = [Column("Pass", style="cyan"), count_column("Changes"), count_column("Nodes removed")]
    print_table(columns, [(name, t.changes, t.nodes) for name, t in outcome.tallies.items()])


def _is_static(model: Model) -> bool:
    found = unfixed_values(model)
    if not found:
        return True
    inputs = {info.name for info in model.graph.inputs}
    lines = [f"{quote(name)}: {type_ or 'unknown'}" for name, type_ in found[:_SHOWN]]
    lines += [f"and {len(found) - _SHOWN:,} more"] if len(found) > _SHOWN else []
    if any(name in inputs for name, _ in found):
        lines.append("hint: fix each axis of the inputs, with --dim NAME=SIZE or INPUT:AXIS=SIZE")
    elif broken := [d for d in Shapes(model).diagnostics if d.code is Code.SHAPE_MISMATCH]:
        lines.append(f"hint: a node cannot run; {broken[0].message}")
    else:
        lines.append("hint: the first of these depends on the data, or its operator has no rule")
    print_error("\n  ".join(["these values have no fixed shape, so nothing is written", *lines]))
    return False


def _computes_the_same(source: Model, result: Model) -> bool:
    from fastonnx.running.runs import compare_runs

    with spinner("Running"):
        outputs = compare_runs(source, result).outputs
    for output in outputs:
        print_note(str(output))
    if wrong := [output.name for output in outputs if not (output.close or output.is_random)]:
        print_error(
            f"these outputs have changed, so nothing is written: {listed(wrong)}\n"
            "  hint: find the pass that does it with --skip"
        )
    return not wrong


def _passes(text: str) -> list[str]:
    names = [name.lower() for name in comma_list(text)]
    for name in names:
        if name not in PASSES:
            raise ArgumentTypeError(f"there is no pass {name!r}; there are {', '.join(PASSES)}")
    return names
