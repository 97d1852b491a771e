"""Write a model that computes the same with fewer nodes, and say what each pass did.

The passes are inline, dead, noops, branches, shapes, fold, chains, layers,
duplicates and tied. If --static or --verify fails, nothing is written.
"""

import sys
from argparse import ArgumentParser, ArgumentTypeError, Namespace

from fastonnx._text import quote
from fastonnx.analysis.shapes.mapping import Shapes, unfixed_values
from fastonnx.analysis.shapes.sizes import split_dims
from fastonnx.cli.arguments import add_dims, add_model, dims_of, open_any_format
from fastonnx.cli.failures import FAILED, FINE
from fastonnx.cli.output import origins_of
from fastonnx.cli.samples import SampleFiles, add_samples, read_samples
from fastonnx.cli.saving import add_layout, add_target, layout_of, require_free, write_model
from fastonnx.cli.values import comma_list
from fastonnx.diagnostics import Code
from fastonnx.model.model import Model
from fastonnx.render.progress import progress_bar, spinner
from fastonnx.render.tables import Column, count_column, print_table
from fastonnx.render.terminal import print_error, print_note
from fastonnx.transforms.batch.dims import set_dims
from fastonnx.transforms.simplifying.pipeline import (
    MAX_CONSTANT_BYTES,
    PASSES,
    Simplified,
    simplified,
)

EXAMPLES = """
fastonnx simplify model.onnx small.onnx
fastonnx simplify model.onnx static.onnx --dim batch=1 --dim seq=128 --static
fastonnx simplify model.onnx small.onnx --fuse --skip inline --verify
"""

_SHOWN = 8  # values that are not static


def configure(parser: ArgumentParser) -> None:
    """Add the arguments."""
    add_model(parser, "IN")
    add_target(parser)
    add_dims(parser, "fix a symbolic dimension first")
    parser.add_argument("--static", action="store_true", help="fail unless every shape is fixed")
    parser.add_argument(
        "--fuse",
        action="store_true",
        help="also form Gemm, LayerNormalization, RMSNormalization, Gelu and HardSwish",
    )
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
    add_samples(parser, "verify on these samples, and not on seeded ones")
    add_layout(parser)


def run(args: Namespace) -> int:
    """Write the simplified model."""
    layout_of(args)
    source = open_any_format(args)
    samples = read_samples(args.samples, args)
    require_free(args.output, origins_of(args))
    dims = dims_of(args, source) if args.dim or args.static else None
    with spinner("Simplifying"):
        outcome = simplified(source, dims, args.skip, MAX_CONSTANT_BYTES, None, args.fuse)
    if args.output != "-":
        _print_passes(outcome)
        sys.stdout.flush()
    print_note(f"nodes: {outcome.nodes_before:,} -> {outcome.nodes_after:,}")
    if args.static and not _is_static(outcome.model):
        return FAILED
    if args.verify or samples:
        if dims and split_dims(source, dims)[1]:  # the source itself would not take the same feeds
            print_note("note: the result is compared with the source at its new batch size")
            source = set_dims(source, dims)
        if not _computes_the_same(source, outcome.model, samples):
            return FAILED
    write_model(outcome.model, args)
    return FINE


def _print_passes(outcome: Simplified) -> None:
    columns = [Column("Pass", style="cyan"), count_column("Changes"), count_column("Nodes removed")]
    print_table(columns, [(name, t.changes, t.nodes) for name, t in outcome.tallies.items()])


def _is_static(model: Model) -> bool:
    unfixed = unfixed_values(model)
    if not unfixed:
        return True
    inputs = {info.name for info in model.graph.inputs}
    lines = [f"{quote(name)}: {type_ or 'unknown'}" for name, type_ in unfixed[:_SHOWN]]
    lines += [f"and {len(unfixed) - _SHOWN:,} more"] if len(unfixed) > _SHOWN else []
    if any(name in inputs for name, _ in unfixed):
        lines.append("hint: fix each axis of the inputs, with --dim NAME=SIZE or INPUT:AXIS=SIZE")
    elif broken := [d for d in Shapes(model).diagnostics if d.code is Code.SHAPE_MISMATCH]:
        lines.append(f"hint: a node cannot run; {broken[0].message}")
    else:
        lines.append("hint: the first of these depends on the data, or its operator has no rule")
    print_error("\n  ".join(["these values have no fixed shape, so nothing is written", *lines]))
    return False


def _computes_the_same(source: Model, result: Model, samples: SampleFiles | None) -> bool:
    from fastonnx.running.diffing import compare_runs

    with progress_bar("Running", as_share=True) as advance:
        comparison = compare_runs(source, result, samples, progress=advance)
    verdict, *details = str(comparison).split("\n")
    for line in details:
        print_note(line)
    if comparison.equal:
        return True
    hint = "find the pass that does it with --skip"
    if comparison.showed_nothing:
        hint = "give samples on which the outputs vary, with --samples A.npz ..."
    print_error(f"{verdict}, so nothing is written\n  hint: {hint}")
    return False


def _passes(text: str) -> list[str]:
    names = [name.lower() for name in comma_list(text)]
    for name in names:
        if name not in PASSES:
            raise ArgumentTypeError(f"there is no pass {name!r}; there are {', '.join(PASSES)}")
    return names
