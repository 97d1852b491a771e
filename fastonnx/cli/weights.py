"""Move weights between a model and a file that holds only weights.

A weights file is safetensors, npz or records, as its suffix or --format says.
"""

import os
from argparse import ArgumentParser, Namespace
from collections.abc import Mapping

from fastonnx._core.records.tensor import Tensor
from fastonnx._text import plural, quote
from fastonnx.cli.arguments import add_model, note_read, open_any_format
from fastonnx.cli.failures import FINE, UsageError
from fastonnx.cli.output import make_folder, origins_of, print_files, print_notes, require_name
from fastonnx.cli.saving import add_layout, add_target, layout_of, require_free, write_model
from fastonnx.io.weights.files import FORMATS, format_for, load_weights, refusals, write_weights
from fastonnx.io.weights.splitting import attach_weights, leftovers, split_weights
from fastonnx.io.writing.losses import blob_notes
from fastonnx.io.writing.permissions import permissions_of
from fastonnx.io.writing.shards import default_data_name, is_shard_of
from fastonnx.model.model import Model
from fastonnx.render.progress import progress_bar
from fastonnx.render.terminal import print_note

EXAMPLES = """
fastonnx weights split model.onnx structure.onnx weights.safetensors
fastonnx weights split model.onnx structure.onnx weights.bin --format records
fastonnx weights attach structure.onnx weights.safetensors model.onnx
fastonnx weights attach model.onnx patch.npz patched.onnx
"""


def configure(parser: ArgumentParser) -> None:
    actions = parser.add_subparsers(metavar="ACTION", required=True)
    summary = "write a model's structure and its weights as two files"
    split = actions.add_parser("split", help=summary, description=summary, allow_abbrev=False)
    add_model(split)
    split.add_argument("output", metavar="STRUCTURE", help="the model to write, without weights")
    split.add_argument("weights", metavar="WEIGHTS", help="the weights file to write")
    split.set_defaults(action=_split)

    summary = "put weights into a model, in the place of any that have their names"
    attach = actions.add_parser("attach", help=summary, description=summary, allow_abbrev=False)
    add_model(attach, "STRUCTURE")
    attach.add_argument("weights", metavar="WEIGHTS", nargs="+", help="one or more weights files")
    add_target(attach)
    attach.add_argument(
        "--no-strict",
        action="store_true",
        help="skip unknown names, take any shape and type, and list what did not match",
    )
    attach.set_defaults(action=_attach)

    for action in (split, attach):
        action.add_argument(
            "--format", type=str.lower, choices=FORMATS, help="of WEIGHTS (default: by its suffix)"
        )
        add_layout(action)
        action.set_defaults(parser=action)


def run(args: Namespace) -> int:
    args.action(args)
    return FINE


def _split(args: Namespace) -> None:
    _require_apart([args.weights], [args.model, args.output], args)
    require_name(args.output, "STRUCTURE", "a model")
    require_name(args.weights, "WEIGHTS", "weights")
    format = format_for(args.weights, args.format)
    if format is None:
        raise UsageError(f"the suffix of {quote(args.weights)} names no format; pass --format")
    layout_of(args)  # a wrong call must write nothing
    structure, weights = split_weights(open_any_format(args))
    origins = origins_of(args)
    origins.require_apart(args.weights)
    require_free(args.output, origins)
    unfit = _unfit(weights, format)
    # The weights go first, since STRUCTURE may replace MODEL.
    with progress_bar("Saving weights") as advance:
        fit = {name: tensor for name, tensor in weights.items() if name not in unfit}
        inherited = permissions_of(args.output) if os.path.isfile(args.output) else None
        write_weights(fit, make_folder(args.weights), format, advance, inherited)
    write_model(attach_weights(structure, {name: weights[name] for name in unfit}), args)
    if args.output != "-":
        print_files([args.weights])
    print_notes(blob_notes(fit.values()))
    for name, reason in unfit.items():
        print_note(f"note: {quote(name)} {reason}; it stays in the structure")


def _unfit(weights: Mapping[str, Tensor], format: str) -> dict[str, str]:
    """Return the weights that are better left in the structure, each with the reason."""
    refused = refusals(weights, format)
    reasons = {name: f"{reason}, which {format} cannot hold" for name, reason in refused.items()}
    if format == "npz":
        from fastonnx.io.weights.formats.npz import bloated  # it imports numpy

        rest = {name: tensor for name, tensor in weights.items() if name not in refused}
        for name, size in bloated(rest).items():
            reasons[name] = f"has strings so uneven that npz would pad them to {size:,} bytes"
    return reasons


def _attach(args: Namespace) -> None:
    _require_apart(args.weights, [args.output], args)
    for path in args.weights:
        require_name(path, "WEIGHTS", "weights")
        note_read(args, path)
    structure = open_any_format(args)
    weights: dict[str, Tensor] = {}
    for path in args.weights:
        weights |= load_weights(path, format=args.format)
    model = attach_weights(structure, weights, strict=not args.no_strict)
    write_model(model, args)
    read = f"read {plural(len(weights), 'weight')}"
    if args.no_strict:
        read += _list_leftovers(structure, weights, model)
    print_note(f"{read}; the model now needs {plural(len(model.graph.required_inputs), 'input')}")


def _list_leftovers(structure: Model, weights: dict[str, Tensor], model: Model) -> str:
    """Print a line for each name that did not match, and return their counts in words."""
    skipped, misfits, unchanged = leftovers(structure, weights)
    for name in skipped:
        print_note(f"skipped: {quote(name)} is not a weight or an input of the model")
    for misfit in misfits:
        print_note(f"attached all the same: {misfit}")
    for name in unchanged:
        print_note(f"unchanged: {quote(name)} is in no weights file")
    for value in model.graph.required_inputs:
        print_note(f"still an input: {quote(value.name)}")
    if not skipped and not unchanged:
        return ""
    return f", skipped {len(skipped):,} and left {len(unchanged):,} of the model's own unchanged"


def _require_apart(weights: list[str], models: list[str], args: Namespace) -> None:
    folder, name = os.path.split(args.output)
    data = os.path.join(os.path.realpath(folder), args.data_name or default_data_name(name))
    for path in weights:
        if path == "-":
            raise UsageError("WEIGHTS is a file, and cannot be -")
        if os.path.realpath(path) in map(os.path.realpath, models):
            raise UsageError(f"{quote(path)} cannot be both a model and a weights file")
        if is_shard_of(os.path.realpath(path), data):
            raise UsageError(f"{quote(path)} cannot be both a model's data and a weights file")
