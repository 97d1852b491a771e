"""Write a model whose weights take 4 or 8 bits, and say what became of them.

int4 suits language models. int8 suits any model, and changes its outputs much less. dynamic
and static compute in integers, and so run faster: dynamic suits encoders, and static suits
convolutional models and NPUs. With --samples, each layer is rounded for the inputs that it gets
from them, which is truer. static needs them.
"""

import sys
from argparse import ArgumentParser, Namespace
from collections import defaultdict
from functools import partial

from fastonnx._text import listed
from fastonnx.cli.arguments import add_model, open_any_format
from fastonnx.cli.failures import FINE, UsageError
from fastonnx.cli.keeping import add_keep, keep_of
from fastonnx.cli.output import origins_of
from fastonnx.cli.samples import add_samples, read_samples
from fastonnx.cli.saving import add_layout, add_target, layout_of, require_free, write_model
from fastonnx.cli.verifying import add_max_error, add_no_verify, verify
from fastonnx.model.model import Model
from fastonnx.render.progress import progress_bar
from fastonnx.render.tables import Column, count_column, print_table
from fastonnx.render.terminal import print_note
from fastonnx.render.units import human_bytes
from fastonnx.transforms.quantizing.choices import BLOCK_SIZES
from fastonnx.transforms.quantizing.layers import Layer, Skipped
from fastonnx.transforms.quantizing.pipeline import SCHEMES, planned
from fastonnx.transforms.quantizing.plan import Plan

EXAMPLES = """
fastonnx quantize model.onnx small.onnx --scheme int8
fastonnx quantize model.onnx small.onnx --scheme int4 --block-size 128 --keep Gather
fastonnx quantize model.onnx small.onnx --scheme int4 --samples a.npz b.npz
fastonnx quantize model.onnx fast.onnx --scheme static --samples a.npz b.npz --max-error 0.05
"""


def configure(parser: ArgumentParser) -> None:
    """Add the arguments."""
    add_model(parser, "IN")
    add_target(parser)
    parser.add_argument(
        "--scheme",
        required=True,
        type=lambda text: text.strip().lower(),
        choices=list(SCHEMES),
        help="how to store the weights",
    )
    parser.add_argument(
        "--block-size",
        metavar="N",
        type=int,
        choices=BLOCK_SIZES,
        default=32,
        help="how many weights share a scale: a power of two from 16 to 256 (default: 32)",
    )
    add_keep(parser, "leave the weights of these nodes as they are")
    add_samples(parser, "calibrate and check on these samples")
    add_max_error(parser)
    add_no_verify(parser)
    add_layout(parser)


def run(args: Namespace) -> int:
    """Write the quantised model."""
    layout_of(args)
    if args.scheme == "static" and not args.samples:
        raise UsageError("--scheme static needs --samples, from which it takes the scales")
    source = open_any_format(args)
    samples = read_samples(args.samples, args)
    keep = keep_of(args.keep, source)
    require_free(args.output, origins_of(args))
    stage = partial(progress_bar, as_share=True)
    plan = planned(source, args.scheme, args.block_size, keep, samples, args.max_error, stage)
    result = plan.model()
    if args.output != "-":
        _print_layers(plan)
        sys.stdout.flush()
    _print_skipped("computed in float", plan.computed_in_float)
    _print_skipped("left alone", plan.skipped)
    before, after = _weight_bytes(source), _weight_bytes(result)
    print_note(f"weights: {human_bytes(before)} -> {human_bytes(after)}")
    verify(source, result, samples, args)
    write_model(result, args)
    return FINE


def _print_layers(plan: Plan) -> None:
    forms: defaultdict[tuple[int, str], list[Layer]] = defaultdict(list)
    for layer in plan.layers:
        if layer.bits:
            forms[layer.bits, _form(layer)].append(layer)
    columns = [Column("Stored as", style="cyan"), count_column("Layers"), count_column("Weights")]
    rows = [
        (
            f"{bits} bits, {form}",
            len(layers),
            sum(layer.tensor.size for layer in layers),
            sum(bits in layer.calibrated for layer in layers),
        )
        for (bits, form), layers in sorted(forms.items())
    ]
    print_table([*columns, count_column("Calibrated layers")], rows)


def _form(layer: Layer) -> str:
    if layer.in_integers:
        return "computed in integers"
    return "in blocks" if layer.block_size else "computed in float"


def _print_skipped(what: str, skipped: list[Skipped]) -> None:
    by_reason = defaultdict(list)
    for weight in sorted(skipped, key=lambda weight: -weight.nbytes):
        by_reason[weight.reason].append(weight)
    for reason, weights in by_reason.items():
        size = human_bytes(sum(weight.nbytes for weight in weights))
        print_note(f"{what}, {reason}: {listed([w.name for w in weights])} ({size})")


def _weight_bytes(model: Model) -> int:
    return sum(tensor.nbytes for tensor in model.all_tensors())
