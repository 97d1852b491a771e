"""Copy a model, and set its metadata, precision, versions, dimensions, target or storage.

Files named .json, .textproto or .onnxtxt are read and written as onnx's text formats, and
files named .gz, .bz2 or .xz are compressed. OUT may be IN: it is replaced only once the new
model is whole.
"""

import warnings
from argparse import ArgumentParser, ArgumentTypeError, Namespace

from fastonnx._text import listed
from fastonnx.analysis.shapes.sizes import Dims, split_dims
from fastonnx.cli.arguments import add_dims, add_model, dims_of, open_any_format
from fastonnx.cli.failures import FINE
from fastonnx.cli.output import print_notes
from fastonnx.cli.precision import add_precision, require_precision, with_precision
from fastonnx.cli.saving import add_layout, add_target, write_model
from fastonnx.cli.targeting import add_targeting, target_of, with_target
from fastonnx.cli.values import count
from fastonnx.model.model import Model
from fastonnx.render.terminal import print_note
from fastonnx.rewriting.declaring import infer_shapes
from fastonnx.rewriting.sorting import sort_nodes
from fastonnx.transforms.batch.dims import set_dims

EXAMPLES = """
fastonnx convert model.onnx copy/model.onnx
fastonnx convert model.onnx sharded.onnx --max-shard-size 2GB
fastonnx convert model.onnx single.onnx --inline --align 64
fastonnx convert model.onnx model.onnx --metadata license=MIT
fastonnx convert model.onnx half.onnx --precision float16
fastonnx convert model.onnx half.onnx --precision float16 --samples a.npz --max-error 0.01
fastonnx convert model.onnx newer.onnx --opset 21
fastonnx convert model.onnx board.onnx --profile board.toml --dim batch=1
fastonnx convert model.onnx plain.onnx --profile standard --without Erf,Pow
fastonnx convert model.onnx fixed.onnx --dim batch=1 --dim input_ids:1=128 --sort
fastonnx convert model.onnx batched.onnx --dim image:0=batch
fastonnx convert model.onnxtxt model.onnx
"""


def configure(parser: ArgumentParser) -> None:
    add_model(parser, "IN")
    add_target(parser)
    add_layout(parser)
    edits = parser.add_argument_group("changes to the model")
    edits.add_argument(
        "--metadata",
        metavar="KEY=VALUE",
        type=_entry,
        action="append",
        default=[],
        help="set an entry of the model's metadata",
    )
    edits.add_argument("--opset", metavar="N", type=count, help="move the operators to this opset")
    edits.add_argument(
        "--ir-version", metavar="N", type=_ir_version, help="set the IR version, and nothing else"
    )
    add_dims(edits, "fix or rename a dimension, or change a fixed batch")
    edits.add_argument("--shapes", action="store_true", help="declare the type of every value")
    edits.add_argument("--sort", action="store_true", help="put nodes in topological order")
    add_targeting(parser)
    add_precision(parser)


def run(args: Namespace) -> int:
    require_precision(args)
    with warnings.catch_warnings(record=True, action="always", category=UserWarning) as caught:
        write_model(_edited(open_any_format(args), args), args)
    print_notes(dict.fromkeys(str(warning.message) for warning in caught or ()))
    return FINE


def _edited(model: Model, args: Namespace) -> Model:
    profile = target_of(args)
    if args.metadata:
        model = model.replace(metadata={**model.metadata, **dict(args.metadata)})
    # Fixed sizes help a model down to an older opset, and a newer opset helps to change a batch.
    goes_down = args.opset is not None and args.opset < model.opsets.get("", 0)
    if args.dim and goes_down:
        model = _with_dims(model, dims_of(args, model))
    if args.opset is not None and (profile is None or args.precision):
        from fastonnx.transforms.opsets.conversion import convert_opset

        model = convert_opset(sort_nodes(model) if args.sort else model, args.opset)
    if args.dim and not goes_down:
        model = _with_dims(model, dims_of(args, model))
    if args.precision is not None:
        model = with_precision(model, args, profile)
    elif profile is not None:
        model = with_target(model, profile, args)
    if args.ir_version is not None and profile is None:
        model = model.replace(ir_version=args.ir_version)
    if args.shapes:
        model = infer_shapes(model)
    return sort_nodes(model) if args.sort else model


def _with_dims(model: Model, dims: Dims) -> Model:
    changed, fixed = set_dims(model, dims), split_dims(model, dims)[1]
    named, sizes = {axis.name for axis in fixed}, {axis.old for axis in fixed}
    others = (info for info in changed.graph.required_inputs if info.name not in named)
    if shared := [info.name for info in others if not sizes.isdisjoint(info.shape or ())]:
        print_note(f"note: all samples share these inputs: {listed(shared)}")
        print_note("  to give each sample its own, set their batch axis with --dim too")
    return changed


def _entry(text: str) -> tuple[str, str]:
    key, equals, value = text.partition("=")
    if not equals or not key.strip():
        raise ArgumentTypeError(f"{text!r} is not KEY=VALUE")
    return key.strip(), value


def _ir_version(text: str) -> int:
    if not 0 < count(text) < 1 << 63:
        raise ArgumentTypeError(f"{text!r} is not an IR version")
    return count(text)
