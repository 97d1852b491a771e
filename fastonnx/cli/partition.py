"""Split a model into parts that run in order.

DIR gets a model for each part, and manifest.json, which lists the parts in
running order with their labels, files, inputs and outputs.
"""

import os
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections import Counter
from collections.abc import Callable, Hashable
from functools import partial
from itertools import accumulate
from pathlib import Path
from typing import Any

from fastonnx._core.graph.index import Index
from fastonnx._core.records.node import Node
from fastonnx._text import listed, plural
from fastonnx.analysis.shapes.mapping import inferred
from fastonnx.cli.arguments import add_dims, add_json, add_model, dims_of, open_any_format
from fastonnx.cli.cuts import add_types, note_missing_shapes
from fastonnx.cli.failures import FINE
from fastonnx.cli.labels import UNLABELLED, assign_by_pattern
from fastonnx.cli.output import make_folder, origins_of, print_notes, write_file
from fastonnx.cli.part_folder import MANIFEST, make_room, part_name, require_folder
from fastonnx.cli.values import byte_size, count
from fastonnx.io.writing.origins import Origins
from fastonnx.io.writing.permissions import permissions_of
from fastonnx.io.writing.saving import checked_options, save_sparing
from fastonnx.model.model import Model
from fastonnx.render.progress import Advance, progress_bar
from fastonnx.render.tables import count_column, name_column, print_table, size_column
from fastonnx.render.terminal import json_text, print_json, print_note
from fastonnx.render.units import human_bytes
from fastonnx.transforms.batch.dims import set_dims
from fastonnx.transforms.cutting.assignments import assign_by_device
from fastonnx.transforms.cutting.partitioning import Part, parts_of
from fastonnx.transforms.cutting.staging import stage_assignment

EXAMPLES = """
fastonnx partition model.onnx parts --host-device
fastonnx partition model.onnx parts --stages 4
fastonnx partition model.onnx parts --max-weights 2GB
fastonnx partition model.onnx parts --label 'front=/embeddings/*' --label 'back=*'
"""

_COLUMNS = (
    name_column("File"),
    name_column("Label", "cyan"),
    count_column("Nodes"),
    count_column("Inputs"),
    count_column("Outputs"),
    size_column("Weights", bar=True),
)


def configure(parser: ArgumentParser) -> None:
    """Add the arguments."""
    add_model(parser)
    parser.add_argument("folder", metavar="DIR", help="a new or empty folder")
    rule = parser.add_argument_group("how to split").add_mutually_exclusive_group(required=True)
    rule.add_argument(
        "--host-device", action="store_true", help="computations on shapes apart from the rest"
    )
    rule.add_argument(
        "--stages",
        metavar="N",
        type=partial(count, least=1),
        help="a pipeline of this many parts of similar weight, cut where the fewest bytes cross",
    )
    rule.add_argument(
        "--max-weights",
        metavar="SIZE",
        type=_budget,
        help="the same, with the fewest parts that each hold at most this much, such as 2GB",
    )
    rule.add_argument(
        "--label",
        metavar="LABEL=PATTERN",
        type=_label_rule,
        action="append",
        help="label nodes whose names or PyTorch modules hold this, or match it with * and ?; "
        f"the first match counts, and other nodes are {UNLABELLED!r}",
    )
    parser.add_argument(
        "--force",
        action="store_true",
        help="write into a folder that has files, and remove the parts of an earlier run",
    )
    add_json(parser, "print the manifest")
    add_types(parser)
    add_dims(parser, "set a symbolic dimension first")


def run(args: Namespace) -> int:
    """Write the parts, and last of all the manifest."""
    require_folder(args)
    model = open_any_format(args)
    dims = dims_of(args, model)
    parts = parts_of(
        model,
        _assignment(set_dims(model, dims) if dims else model, args),
        dict(args.type),
        dims=dims,
        repeat_cheap=bool(args.stages or args.max_weights),
        shapes=not args.no_shapes,
    )
    entries = [_entry(part, number, len(parts)) for number, part in enumerate(parts)]
    manifest = {
        "inputs": [value.name for value in model.graph.required_inputs],
        "outputs": [value.name for value in model.graph.outputs],
        "parts": entries,
    }
    origins = origins_of(args)
    permissions = permissions_of(os.path.join(args.folder, MANIFEST))
    make_room(Path(args.folder), [entry["file"] for entry in entries], origins)
    manifest_name = make_folder(os.path.join(args.folder, MANIFEST))
    _save_parts(parts, entries, Path(args.folder), origins)
    write_file(manifest_name, f"{json_text(manifest, indent=2)}\n".encode(), permissions)
    _report(manifest, args)
    note_missing_shapes(part.model for part in parts)
    return FINE


def _assignment(model: Model, args: Namespace) -> Callable[[Node], Hashable]:
    if args.host_device:
        return assign_by_device(model)
    if args.label:
        return assign_by_pattern(model, args.label)
    facts = inferred(Index(model), types=dict(args.type))
    return stage_assignment(facts, args.stages, args.max_weights)


def _entry(part: Part, number: int, total: int) -> dict[str, Any]:
    return {
        "file": part_name(part.label, number, total),
        "data_files": [],
        "label": part.label,
        "inputs": part.inputs,
        "outputs": part.outputs,
        "node_count": len(part.model.graph.nodes),
        "tensor_bytes": sum(tensor.nbytes for tensor in part.model.all_tensors()),
    }


def _save_parts(
    parts: list[Part], entries: list[dict[str, Any]], folder: Path, origins: Origins
) -> None:
    starts = [0, *accumulate(entry["tensor_bytes"] for entry in entries)]

    def progress_of(advance: Advance, start: int, end: int) -> Callable[[int, int], None]:
        return lambda done, _: advance(min(start + done, end), starts[-1])

    options, notes = checked_options("auto"), []
    with progress_bar("Saving") as advance:
        for part, entry, start, end in zip(parts, entries, starts, starts[1:], strict=False):
            progress = progress_of(advance, start, end)
            saved = save_sparing(part.model, folder / entry["file"], options, progress, origins)
            entry["data_files"] = [path.name for path in saved.files[1:]]
            notes += saved.notes
    print_notes(dict.fromkeys(notes))


def _report(manifest: dict[str, Any], args: Namespace) -> None:
    entries = manifest["parts"]
    if args.json:
        print_json(manifest)
    else:
        print_table(_COLUMNS, map(_row, entries))
    for entry in entries:
        if args.max_weights and entry["tensor_bytes"] > args.max_weights:
            size = human_bytes(entry["tensor_bytes"])
            print_note(f"{entry['file']} is over the budget: one node needs {size} of weights")
    if args.stages and len(entries) < args.stages:
        made = plural(len(entries), "part")
        print_note(f"note: the model has work for only {made}, not {args.stages:,}")
    parts = Counter(entry["label"] for entry in entries)
    if args.label and len(entries) > len(parts):
        split = listed([label for label in parts if parts[label] > 1])
        print_note(f"note: {plural(len(parts), 'label')} gave {len(entries):,} parts")
        print_note(f"  the nodes of {split} take turns with others; `fastonnx draw` shows scopes")


def _row(entry: dict[str, Any]) -> list[object]:
    counts = entry["node_count"], len(entry["inputs"]), len(entry["outputs"])
    return [entry["file"], entry["label"], *counts, entry["tensor_bytes"]]


def _budget(text: str) -> int:
    if size := byte_size(text):
        return size
    raise ArgumentTypeError("a budget must be at least one byte")


def _label_rule(text: str) -> tuple[str, str]:
    label, _, pattern = (part.strip() for part in text.partition("="))
    if not (label and pattern):
        raise ArgumentTypeError(f"{text!r} is not LABEL=PATTERN")
    return label, pattern
