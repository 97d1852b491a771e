"""The defaults of attributes that the specification gives only in prose."""

from collections.abc import Callable, Sequence
from typing import Any

from fastonnx.ops.schemas import Schema

# Lists whose entries all default to one number.
_FILLS = {
    **dict.fromkeys(["strides", "dilations", "weights"], 1),
    **dict.fromkeys(["pads", "output_padding", "directions"], 0),
    **{f"scan_{end}_{what}": 0 for end in ("input", "output") for what in ("axes", "directions")},
}
_KERNEL_INPUTS = {
    "Conv": 1,
    "ConvInteger": 1,
    "ConvTranspose": 1,
    "DeformConv": 1,
    "QLinearConv": 3,
}
_ACTIVATIONS = {"RNN": ("Tanh",), "GRU": ("Sigmoid", "Tanh"), "LSTM": ("Sigmoid", "Tanh", "Tanh")}
_FLOAT = (1,)
_FIXED: dict[tuple[str, str], tuple[object, ...]] = {
    ("Concat", "axis"): (1,),
    ("SequenceEmpty", "dtype"): _FLOAT,
    ("StringNormalizer", "stopwords"): (),
}


def is_implied(
    schema: Schema,
    name: str,
    entries: tuple[Any, ...],
    shape_of: Callable[[int], Sequence[int] | None],
) -> bool:
    """Tell whether a node means the same without an attribute for which the schema has no default.

    Args:
        entries: The attribute's list, or its one value.
        shape_of: Gives the shape of the input at a position, if that is known.
    """
    operator, rule = schema.name, schema.attributes.get(name)
    if schema.domain or rule is None or rule.required:
        return False
    if name in _FILLS:
        return all(entry == _FILLS[name] for entry in entries)
    if name == "kernel_shape" and operator in _KERNEL_INPUTS:
        shape = shape_of(_KERNEL_INPUTS[operator])
        return shape is not None and tuple(shape[2:]) == entries
    if name == "hidden_size":
        return tuple((shape_of(2) or ())[2:]) == entries
    if name == "activations":
        return entries in (_ACTIVATIONS.get(operator), _ACTIVATIONS.get(operator, ()) * 2)
    if (operator, name) == ("Transpose", "perm"):
        return entries == tuple(reversed(range(len(entries))))
    if (operator, name) == ("Slice", "axes"):
        return entries == tuple(range(len(entries)))
    if (operator, name) == ("ConstantOfShape", "value"):
        return all(t.dtype in _FLOAT and t.size == 1 and t.tobytes() == bytes(4) for t in entries)
    return _FIXED.get((operator, name)) == entries
