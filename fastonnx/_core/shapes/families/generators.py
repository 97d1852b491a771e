"""Operators that make random tensors, or an identity matrix."""

from __future__ import annotations

from fastonnx._core.shapes.families.elementwise import named_dtype
from fastonnx._core.shapes.families.operands import positive
from fastonnx._core.shapes.families.registry import rule
from fastonnx._core.shapes.formulas import Dim
from fastonnx._core.shapes.walk import Context


@rule("RandomNormal RandomUniform")
def _random(c: Context) -> tuple[Dim, ...]:
    c.dtypes[0] = named_dtype(c, "dtype")
    shape = tuple(c.attr("shape"))
    if min(shape, default=0) < 0:
        raise c.fail(f"its attribute shape has the size {min(shape)}")
    return shape


@rule("Bernoulli RandomNormalLike RandomUniformLike")
def _random_like(c: Context) -> tuple[Dim, ...]:
    c.dtypes[0] = named_dtype(c, "dtype", c[0].dtype)
    return c.shape(0)


@rule("Multinomial")
def _samples(c: Context) -> tuple[Dim, ...]:
    c.dtypes[0] = named_dtype(c, "dtype")
    return c.shape(0, 2)[0], positive(c, "sample_size")


@rule("EyeLike")
def _identity_matrix(c: Context) -> tuple[Dim, ...]:
    c.dtypes[0] = named_dtype(c, "dtype", c[0].dtype)
    return c.shape(0, 2)
