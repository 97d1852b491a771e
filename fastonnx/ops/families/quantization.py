"""Operators that quantise, pack and reinterpret elements, or multiply quantised matrices."""

from __future__ import annotations

from functools import partial
from typing import Any

from fastonnx._core.schema.dtypes import DataType
from fastonnx._core.shapes.findings import Unknown
from fastonnx._core.shapes.formulas import Dim, product
from fastonnx._core.shapes.inferrer import Context
from fastonnx.diagnostics import Code
from fastonnx.ops.axes import AxisMap, across, across_all, rank
from fastonnx.ops.definitions import op
from fastonnx.ops.families.native import matmul_shape, multiplied
from fastonnx.ops.families.products import matmul_axes, matmul_macs
from fastonnx.ops.numerics import BOUND_TO_TYPE, FLOAT32, QUANTIZED
from fastonnx.ops.operands import expect, expect_count, expect_single, named_dtype, positive
from fastonnx.ops.traits import CHEAP, NO_MACS, PLAIN, PROJECTS, PURE

_MAX_GROUP = 63  # a group's value must fit int64, and the least radix is 2


def quantized_shape(c: Context) -> tuple[Dim, ...]:
    """Return the first input's shape, after checking the scale and the zero point after it."""
    shape, scale = c.shape(0), c[1].shape
    if scale is None:
        return shape
    expect_count(c, 2, product(scale), "each element", 1)
    if not c.known.differ(product(scale), 1):
        return shape
    if c.attr("axis") is None:  # an early version, whose scale onnxruntime may still take by axis
        return shape
    axis, block = c.axis(c.attr("axis"), len(shape)), c.attr("block_size", 0)
    if block:
        blocks = (shape[axis] - 1) // positive(c, "block_size") + 1
        what = f"one scale for each block of {block} along axis {axis}"
        expect(c, 1, (*shape[:axis], blocks, *shape[axis + 1 :]), what)
    else:
        expect(c, 1, (shape[axis],), f"one scale, or one for each position of axis {axis}")
    return shape


def _output_dtype(c: Context) -> int:
    return named_dtype(c, "output_dtype") if c.attr("output_dtype") else 0


def _quantized_axes(n: Any) -> AxisMap:
    scale = n.inputs[1]
    if rank(scale) > 1:  # in blocks
        return across(n, [n.axis or 0], inputs=3) if n.block_size else AxisMap()
    return across(n, [] if scale.shape in ((), (1,)) else [1 if n.axis is None else n.axis])


@op("QuantizeLinear", PLAIN | CHEAP, half=FLOAT32 | QUANTIZED, axes=_quantized_axes)
def _quantize(c: Context) -> tuple[Dim, ...]:
    named = _output_dtype(c)
    if named and c[2].dtype not in (0, named):
        message = f"its output_dtype is {DataType(named)}, unlike its zero point {{2}}"
        raise c.fail(message, Code.TYPE_MISMATCH)
    c.dtypes[0] = named or (c[2].dtype if c.has(2) else DataType.UINT8)
    return quantized_shape(c)


@op("DequantizeLinear", PLAIN | CHEAP, half=FLOAT32 | QUANTIZED, axes=_quantized_axes)
def _dequantize(c: Context) -> tuple[Dim, ...]:
    c.dtypes[0] = c.dtypes[0] or _output_dtype(c) or c[1].dtype
    return quantized_shape(c)


@op("DynamicQuantizeLinear", PLAIN, half=FLOAT32 | QUANTIZED, axes=across_all)
def _quantize_dynamically(c: Context) -> list[Any]:
    return [c[0].shape, (), ()]


def _product_axes(right: int, n: Any) -> AxisMap:
    """Only the second factor may have a scale or a zero point for each column."""
    own = (3,) if right == 1 else (4, 5)
    for at, value in enumerate(n.inputs):
        is_single = value is None or value.shape in ((), (1,))
        if at not in (0, right) and not is_single and not (at in own and rank(value) == 1):
            raise Unknown("it has a scale or a zero point for each row")
    axes = matmul_axes(n, right)
    return axes._replace(outputs=[[None if x == "columns" else x for x in axes.outputs[0]]])


op(
    "MatMulInteger",
    PROJECTS,
    half=FLOAT32 | QUANTIZED,
    macs=matmul_macs,
    axes=partial(_product_axes, 1),
)(matmul_shape)


@op(
    "QLinearMatMul",
    PROJECTS,
    half=FLOAT32 | QUANTIZED,
    macs=partial(matmul_macs, right=3),
    axes=partial(_product_axes, 3),
)
def _quantized_product(c: Context) -> tuple[Dim, ...]:
    return multiplied(c, c.shape(0), c.shape(3), 0, 3)


@op("BitCast", PLAIN, half=BOUND_TO_TYPE)
def _reinterpret(c: Context) -> tuple[Dim, ...]:
    to = c.dtypes[0] = named_dtype(c, "to")
    if to and c[0].dtype and DataType(to).bitwidth != DataType(c[0].dtype).bitwidth:
        message = f"the elements of {{0}} are not as wide as {DataType(to)}"
        raise c.fail(message, Code.TYPE_MISMATCH)
    return c.shape(0)


@op("DequantizePacked", PLAIN, half=FLOAT32 | QUANTIZED)
def _dequantize_packed(c: Context) -> tuple[Dim, ...]:
    c.dtypes[0] = named_dtype(c, "output_dtype")
    c.shape(0, 1)
    if not c.attr("shape"):
        raise c.fail("its attribute shape must have at least one axis")
    return tuple(c.attr("shape"))


def _words(c: Context, codes: Dim, dtype: int) -> Dim:
    """Return how many words of a type hold this many codes."""
    width, radix, group = c.attr("bits"), c.attr("radix"), c.attr("group_size")
    if width is None and 2 <= (radix or 0) <= 256 and 1 <= (group or 0) <= _MAX_GROUP:
        width = (radix**group - 1).bit_length()
    elif radix is not None or group is not None or not 1 <= (width or 0) <= 8:
        raise c.fail("it needs either bits from 1 to 8, or a radix from 2 to 256 and a group_size")
    bits: Dim = ((codes - 1) // (group or 1) + 1) * width
    return (bits - 1) // (32 if dtype == DataType.UINT32 else 8) + 1


@op("Pack", PLAIN, half=FLOAT32)
def _pack(c: Context) -> tuple[Dim, ...]:
    dtype = c.dtypes[0] = named_dtype(c, "output_type")
    shape = c.shape(0)
    axis = c.axis(c.attr("axis"), len(shape))
    return (*shape[:axis], _words(c, shape[axis], dtype), *shape[axis + 1 :])


@op("Unpack", PURE | NO_MACS, half=FLOAT32, size_inputs="count")
def _unpack(c: Context) -> tuple[Any, ...]:
    expect_single(c, 1)
    shape, count = c.shape(0), c.scalar(1)
    axis = c.axis(c.attr("axis"), len(shape))
    if count is not None and c[0].dtype:
        message = f"axis {axis} of {{0}} does not hold the number of codes that {{1}} gives"
        c.equal(shape[axis], _words(c, count, c[0].dtype), message)
    return (*shape[:axis], count, *shape[axis + 1 :])
