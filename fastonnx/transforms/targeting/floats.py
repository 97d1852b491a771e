"""Puts float32 in the place of the float types that a profile refuses."""

from collections.abc import Collection, Iterator
from typing import Any

from fastonnx._core.graph.bodies import label
from fastonnx._core.records.node import Node
from fastonnx._core.records.tensor import Tensor
from fastonnx._core.records.walk import find_all, replace_all
from fastonnx._core.schema.dtypes import DataType
from fastonnx._text import quote
from fastonnx.analysis.statistics import statistics
from fastonnx.model.model import Model
from fastonnx.model.types import ShapedType
from fastonnx.ops.data_types import LARGEST
from fastonnx.ops.enums import enum_member
from fastonnx.ops.schemas import slot_at
from fastonnx.rewriting.rewriter import Rewriter
from fastonnx.transforms.precision.tensors import TensorConverter

OTHER_FLOATS = DataType.DOUBLE, DataType.FLOAT16, DataType.BFLOAT16
_SMALLEST = 2.0**-149


def in_float32(model: Model, dtype: DataType) -> Model:
    """Return a model with float32 for a type everywhere."""
    convert = TensorConverter(DataType.FLOAT, "error")

    def tensor(old: Tensor) -> Tensor:
        return convert(old, old.name) if old.dtype == dtype else old

    def declared(old: Any) -> Any:
        is_changed = isinstance(old, ShapedType) and old.dtype == dtype
        return old.replace(dtype=DataType.FLOAT) if is_changed else old

    def node(old: Node) -> Node:
        changed = {
            name: attribute.replace(value=int(DataType.FLOAT))
            for name, attribute in old.attributes.items()
            if enum_member(old.domain, old.op_type, name, attribute.value) is dtype
        }
        return old.replace(attributes={**old.attributes, **changed}) if changed else old

    for message, change in ("Tensor", tensor), ("Type", declared), ("Node", node):
        model = replace_all(model, message, change)
    return model


def obstacles_to_float32(model: Model, dtypes: Collection[DataType]) -> Iterator[str]:
    """Yield a line for each node that needs one of some types, and each constant that does."""
    rewriter = Rewriter(model, runtime_operators=True)
    editor = rewriter.editor
    for node in rewriter.walk()[1]:
        operator = editor.operator(node)
        places = rewriter.operands(operator)
        schema = places.signature.schema if places and operator.id != "BitCast" else None
        sides = (editor.inputs(node), "inputs"), (editor.outputs(node), "outputs")
        needed = (
            DataType(rewriter.dtype(value))
            for values, side in sides
            for at, value in enumerate(values)
            if rewriter.dtype(value) in dtypes
            if not schema
            or "tensor(float)" not in schema.allowed(slot_at(getattr(schema, side), at).type)
        )
        if operator.callee is None and (dtype := next(needed, None)):
            yield f"{label(editor, node)}: it is not known to work alike in {dtype} and FLOAT"
    for tensor in find_all(model, "Tensor") if DataType.DOUBLE in dtypes else ():
        if tensor.dtype is DataType.DOUBLE:
            measured = statistics(tensor)
            extreme = max(measured.min or 0, measured.max or 0, key=abs)
            # An epsilon that became 0 would no longer guard its Div or Log.
            if extreme and not _SMALLEST <= abs(extreme) <= LARGEST[DataType.FLOAT]:
                yield f"tensor {quote(tensor.name)}: it holds {extreme:.3g}, which FLOAT cannot"
