"""Operators that make random tensors, or an identity matrix."""

from __future__ import annotations

from fastonnx._core.schema.dtypes import DataType
from fastonnx._core.shapes.families.elementwise import named_dtype
from fastonnx._core.shapes.families.operands import positive
from fastonnx._core.shapes.families.registry import rule
from fastonnx._core.shapes.formulas import Dim
from fastonnx._core.shapes.walk import Context
from fastonnx.diagnostics import Code

_REALS = DataType.FLOAT, DataType.DOUBLE, DataType.FLOAT16, DataType.BFLOAT16


def _draws(c: Context, allowed: tuple[int, ...], default: int = 0) -> None:
    dtype = c.dtypes[0] = named_dtype(c, "dtype", default)
    if dtype and dtype not in allowed:
        raise c.fail(f"it cannot draw numbers of type {DataType(dtype)}", Code.TYPE_MISMATCH)


@rule("RandomNormal RandomUniform")
def _random(c: Context) -> tuple[Dim, ...]:
    _draws(c, _REALS)
    shape = tuple(c.attr("shape"))
    if min(shape, default=0) < 0:
        raise c.fail(f"its attribute shape has the size {min(shape)}")
    return shape


@rule("RandomNormalLike RandomUniformLike")
def _random_like(c: Context) -> tuple[Dim, ...]:
    _draws(c, _REALS, c[0].dtype)
    return c.shape(0)


@rule("Bernoulli")
def _coins(c: Context) -> tuple[Dim, ...]:
    c.dtypes[0] = named_dtype(c, "dtype", c[0].dtype)
    return c.shape(0)


@rule("Multinomial")
def _samples(c: Context) -> tuple[Dim, ...]:
    _draws(c, (DataType.INT32, DataType.INT64))
    return c.shape(0, 2)[0], positive(c, "sample_size")


@rule("EyeLike")
def _identity_matrix(c: Context) -> tuple[Dim, ...]:
    c.dtypes[0] = named_dtype(c, "dtype", c[0].dtype)
    return c.shape(0, 2)
