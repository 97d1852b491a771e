"""onnxruntime's variants of the elementwise and tensor operators, and the old experimental ones."""

from __future__ import annotations

from functools import partial
from typing import Any

from fastonnx._core.schema.dtypes import DataType
from fastonnx._core.shapes.families.elementwise import named_dtype
from fastonnx._core.shapes.families.frequent import concatenated, listed, reshaped, slice_rule
from fastonnx._core.shapes.families.reductions import reduced
from fastonnx._core.shapes.families.registry import MICROSOFT, rule
from fastonnx._core.shapes.families.shaping import range_rule
from fastonnx._core.shapes.findings import Unknown
from fastonnx._core.shapes.formulas import Dim
from fastonnx._core.shapes.walk import Context, Fact

rule("DynamicSlice")(slice_rule)
rule("Range", MICROSOFT)(range_rule)
rule("MemcpyFromHost MemcpyToHost")(lambda c: c[0])


def _broadcast(operands: tuple[int, ...], c: Context) -> tuple[Dim, ...]:
    shape = c.shape(0)
    for index in operands:
        shape = c.broadcast(shape, c.shape(index), f"{{0}} does not broadcast with {{{index}}}")
    return shape


rule("QLinearAdd QLinearMul", MICROSOFT)(partial(_broadcast, (3,)))
rule("QLinearWhere", MICROSOFT)(partial(_broadcast, (1, 4)))
rule("MulInteger", MICROSOFT)(partial(_broadcast, (2,)))
rule("ComplexMul ComplexMulConj", MICROSOFT)(partial(_broadcast, (1,)))


@rule("QuantizeLinear", MICROSOFT)
def _quantize(c: Context) -> tuple[Dim, ...]:
    c.dtypes[0] = c[2].dtype if c.has(2) else DataType.UINT8
    return c.shape(0)


@rule("DequantizeWithOrder", MICROSOFT)
def _dequantize(c: Context) -> tuple[Dim, ...]:
    c.dtypes[0] = named_dtype(c, "to")
    return c.shape(0)


@rule("MurmurHash3", MICROSOFT)
def _hash(c: Context) -> tuple[Dim, ...]:
    c.dtypes[0] = DataType.UINT32 if c.attr("positive") else DataType.INT32
    return c.shape(0)


@rule("QLinearConcat", MICROSOFT)
def _concat(c: Context) -> tuple[Dim, ...]:
    found = concatenated(c, range(2, len(c), 3), c.attr("axis"))
    return found if isinstance(found, tuple) else found.shape  # the elements are scaled anew


@rule("QLinearReduceMean", MICROSOFT)
def _mean(c: Context) -> tuple[Dim, ...]:
    shape = c.shape(0)
    axes = [c.axis(axis, len(shape)) for axis in c.attr("axes")] or range(len(shape))
    return reduced(shape, axes, c.attr("keepdims"))


@rule("ExpandDims", MICROSOFT)
def _expand_dims(c: Context) -> Any:
    shape, axis = c.shape(0), c.scalar(1)
    if not isinstance(axis, int):
        return (None,) * (len(shape) + 1)
    axis = c.axis(axis, len(shape) + 1)
    return reshaped(c, (*shape[:axis], 1, *shape[axis:]))


@rule("GatherND", MICROSOFT)
def _gather_nd(c: Context) -> tuple[Dim, ...]:
    *lead, depth = c.shape(1)
    if not isinstance(depth, int):
        raise Unknown("the length of its indices is not known")
    return *lead, *c.shape(0)[depth:]


@rule("Pad", MICROSOFT)
def _pad(c: Context) -> tuple[Dim | None, ...]:
    shape, pads = c.shape(0), listed(c, 1) or ()
    rows = zip(shape, pads[: len(shape)], pads[len(shape) :], strict=True)
    return tuple(None if None in row else sum(row) for row in rows)


@rule("Unique", MICROSOFT)
def _unique(c: Context) -> list[Any]:
    count = c.fresh()
    return [(count,), c.shape(0, 1), (count,)]


@rule("Tokenizer", MICROSOFT)
def _tokenize(c: Context) -> tuple[Dim | None, ...]:
    shape = c.shape(0)
    if all(c.known.at_least(size, 1) for size in shape):
        return *shape, None
    raise Unknown("an empty input has a result of another rank")


@rule("UnfoldTensor", MICROSOFT)
def _unfold(c: Context) -> tuple[Dim, ...]:
    shape, size = c.shape(0), c.attr("size")
    axis = c.axis(c.attr("dim"), len(shape))
    c.require(shape[axis], size, "its window is longer than the axis of {0}")
    return *shape[:axis], (shape[axis] - size) // c.attr("step") + 1, *shape[axis + 1 :], size


@rule("DynamicTimeWarping", MICROSOFT)
def _warping(c: Context) -> tuple[Dim | None, ...]:
    return 2, None


@rule("GridSample", MICROSOFT)
def _grid_sample(c: Context) -> Fact:
    return Fact(c[0].dtype, (*c.shape(0, 4)[:2], *c.shape(1, 4)[1:3]))


@rule("CropAndResize", MICROSOFT)
def _crop_and_resize(c: Context) -> tuple[Dim | None, ...]:
    height, width = c.contents(3) or (None, None)
    return c.shape(2, 1)[0], c.shape(0, 4)[1], height, width


@rule("Crop")
def _crop(c: Context) -> tuple[Dim, ...]:
    batch, channels, height, width = c.shape(0, 4)
    left, top, right, bottom = c.attr("border")
    height, width = c.attr("scale") or (height - top - bottom, width - left - right)
    return batch, channels, height, width


@rule("EfficientNMS_TRT")
def _detections(c: Context) -> list[Any]:
    batch, most = c.shape(0)[0], c.attr("max_output_boxes")
    return [(batch, 1), (batch, most, 4), (batch, most), (batch, most)]
