"""What `extract` and `partition` share: the types of the values at a cut."""

import re
from argparse import ArgumentParser, ArgumentTypeError
from collections.abc import Iterable

from fastonnx._core.schema.dtypes import DataType
from fastonnx._text import listed
from fastonnx.cli.values import comma_list, data_type, dimension
from fastonnx.model.model import Model
from fastonnx.model.types import TensorType, Type
from fastonnx.render.terminal import print_note

_TYPE = re.compile(r"(?P<name>.+)=\s*(?P<dtype>\w+)\s*(?:\[(?P<shape>[^\[\]=]*)\])?\s*", re.DOTALL)


def add_types(parser: ArgumentParser) -> None:
    """Add `--type` and `--no-shapes`."""
    group = parser.add_argument_group(
        "types at the cut",
        "Types and shapes are inferred. Behind a custom operator they may have to be given.",
    )
    group.add_argument(
        "--type",
        metavar="NAME=TYPE",
        type=_typed_name,
        action="append",
        default=[],
        help="give a value's type, such as hidden=float32 or 'hidden=float32[batch,384]'",
    )
    group.add_argument("--no-shapes", action="store_true", help="infer element types only")


def note_missing_shapes(models: Iterable[Model]) -> None:
    """Name the inputs and outputs that have no shape: they run, but fail a checker."""
    ends = (value for model in models for value in (*model.graph.inputs, *model.graph.outputs))
    names = {v.name: None for v in ends if isinstance(v.type, TensorType) and v.shape is None}
    if names:
        print_note(f"note: no shape is known for {listed(names)}")
        print_note("  onnxruntime needs none, but `check` does; pass --type 'NAME=float32[n,?]'")


def _typed_name(text: str) -> tuple[str, Type | DataType]:
    match = _TYPE.fullmatch(text)
    if match is None or not (dtype := data_type(match["dtype"])):
        raise ArgumentTypeError(
            f"{text!r} is not NAME=TYPE with a type such as int64 or float32[n,3]"
        )
    if match["shape"] is None:
        return match["name"].strip(), dtype
    words = comma_list(match["shape"]) if match["shape"].strip() else []
    sizes = (dimension(word or "?") for word in words)
    return match["name"].strip(), TensorType(dtype, [None if s == -1 else s for s in sizes])
