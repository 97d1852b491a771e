"""onnxruntime's variants of the elementwise and tensor operators, and the old experimental ones."""

from __future__ import annotations

from functools import partial
from typing import Any

from fastonnx._core.schema.dtypes import DataType
from fastonnx._core.shapes.findings import Unknown
from fastonnx._core.shapes.formulas import Dim
from fastonnx._core.shapes.inferrer import Context, Fact
from fastonnx.ops.definitions import MICROSOFT, op
from fastonnx.ops.families.indexing import gather_nd_shape
from fastonnx.ops.families.native import concatenated, listed, reshaped
from fastonnx.ops.families.reductions import reduced
from fastonnx.ops.families.resizing import grid_sample_shape
from fastonnx.ops.numerics import FLOAT32, QUANTIZED
from fastonnx.ops.operands import named_dtype, same_shape
from fastonnx.ops.traits import CHEAP, NO_MACS, PLAIN, PURE

op("Inverse SampleOp Trilu QuantizeWithOrder", PLAIN, domain=MICROSOFT, half=FLOAT32)(same_shape)
op(
    "QLinearLeakyRelu QLinearSigmoid QLinearSoftmax",
    PLAIN,
    domain=MICROSOFT,
    half=FLOAT32 | QUANTIZED,
)(same_shape)
op("DequantizeLinear", PLAIN | CHEAP, domain=MICROSOFT, half=FLOAT32 | QUANTIZED)(same_shape)


def _broadcast(operands: tuple[int, ...], c: Context) -> tuple[Dim, ...]:
    shape = c.shape(0)
    for index in operands:
        shape = c.broadcast(shape, c.shape(index), f"{{0}} does not broadcast with {{{index}}}")
    return shape


op("QLinearAdd QLinearMul", PLAIN, domain=MICROSOFT, half=FLOAT32 | QUANTIZED)(
    partial(_broadcast, (3,))
)
op("QLinearWhere", PLAIN, domain=MICROSOFT, half=FLOAT32 | QUANTIZED)(partial(_broadcast, (1, 4)))
op("MulInteger", PLAIN, domain=MICROSOFT, half=FLOAT32 | QUANTIZED)(partial(_broadcast, (2,)))
op("ComplexMul ComplexMulConj", PLAIN, domain=MICROSOFT, half=FLOAT32)(partial(_broadcast, (1,)))


@op("QuantizeLinear", PLAIN | CHEAP, domain=MICROSOFT, half=FLOAT32 | QUANTIZED)
def _quantize(c: Context) -> tuple[Dim, ...]:
    c.dtypes[0] = c[2].dtype if c.has(2) else DataType.UINT8
    return c.shape(0)


@op("DequantizeWithOrder", PLAIN, domain=MICROSOFT, half=FLOAT32 | QUANTIZED)
def _dequantize(c: Context) -> tuple[Dim, ...]:
    c.dtypes[0] = named_dtype(c, "to")
    return c.shape(0)


@op("MurmurHash3", PLAIN, domain=MICROSOFT, half=FLOAT32)
def _hash(c: Context) -> tuple[Dim, ...]:
    c.dtypes[0] = DataType.UINT32 if c.attr("positive") else DataType.INT32
    return c.shape(0)


@op("QLinearConcat", PLAIN, domain=MICROSOFT, half=FLOAT32 | QUANTIZED)
def _concat(c: Context) -> tuple[Dim, ...]:
    result = concatenated(c, range(2, len(c), 3), c.attr("axis"))
    return result if isinstance(result, tuple) else result.shape  # the elements are scaled anew


@op("QLinearReduceMean", PLAIN, domain=MICROSOFT, half=FLOAT32 | QUANTIZED)
def _mean(c: Context) -> tuple[Dim, ...]:
    shape = c.shape(0)
    axes = [c.axis(axis, len(shape)) for axis in c.attr("axes")] or range(len(shape))
    return reduced(shape, axes, c.attr("keepdims"))


@op("ExpandDims", PURE | NO_MACS, domain=MICROSOFT, half=FLOAT32, size_inputs="axis")
def _expand_dims(c: Context) -> Any:
    shape, axis = c.shape(0), c.scalar(1)
    if not isinstance(axis, int):
        return (None,) * (len(shape) + 1)
    axis = c.axis(axis, len(shape) + 1)
    return reshaped(c, (*shape[:axis], 1, *shape[axis:]))


op("GatherND", PLAIN, domain=MICROSOFT, half=FLOAT32)(gather_nd_shape)


@op("Pad", PURE | NO_MACS, domain=MICROSOFT, half=FLOAT32, size_inputs="pads")
def _pad(c: Context) -> tuple[Dim | None, ...]:
    shape, pads = c.shape(0), listed(c, 1) or ()
    rows = zip(shape, pads[: len(shape)], pads[len(shape) :], strict=True)
    return tuple(None if None in row else sum(row) for row in rows)


@op("Unique", PLAIN, domain=MICROSOFT, half=FLOAT32)
def _unique(c: Context) -> list[Any]:
    count = c.fresh()
    return [(count,), c.shape(0, 1), (count,)]


@op("Tokenizer", PLAIN, domain=MICROSOFT, half=FLOAT32)
def _tokenize(c: Context) -> tuple[Dim | None, ...]:
    shape = c.shape(0)
    if all(c.known.at_least(size, 1) for size in shape):
        return *shape, None
    raise Unknown("an empty input has a result of another rank")


@op("UnfoldTensor", PLAIN, domain=MICROSOFT, half=FLOAT32)
def _unfold(c: Context) -> tuple[Dim, ...]:
    shape, size = c.shape(0), c.attr("size")
    axis = c.axis(c.attr("dim"), len(shape))
    c.require(shape[axis], size, "its window is longer than the axis of {0}")
    return *shape[:axis], (shape[axis] - size) // c.attr("step") + 1, *shape[axis + 1 :], size


@op("DynamicTimeWarping", PLAIN, domain=MICROSOFT, half=FLOAT32)
def _warping(c: Context) -> tuple[Dim | None, ...]:
    return 2, None


@op("GridSample", PLAIN, domain=MICROSOFT, half=FLOAT32)
def _grid_sample(c: Context) -> Fact:
    return Fact(c[0].dtype, grid_sample_shape(c))


@op("CropAndResize", PURE | NO_MACS, domain=MICROSOFT, half=FLOAT32, size_inputs="crop_size")
def _crop_and_resize(c: Context) -> tuple[Dim | None, ...]:
    height, width = c.contents(3) or (None, None)
    return c.shape(2, 1)[0], c.shape(0, 4)[1], height, width


@op("Crop", PLAIN, half=FLOAT32)
def _crop(c: Context) -> tuple[Dim, ...]:
    batch, channels, height, width = c.shape(0, 4)
    left, top, right, bottom = c.attr("border")
    height, width = c.attr("scale") or (height - top - bottom, width - left - right)
    return batch, channels, height, width


@op("EfficientNMS_TRT", PLAIN, half=FLOAT32)
def _detections(c: Context) -> list[Any]:
    batch, most = c.shape(0)[0], c.attr("max_output_boxes")
    return [(batch, 1), (batch, most, 4), (batch, most), (batch, most)]
