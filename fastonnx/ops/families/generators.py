"""Operators that make random tensors, or an identity matrix."""

from __future__ import annotations

from typing import Any

from fastonnx._core.schema.dtypes import DataType
from fastonnx._core.shapes.formulas import Dim
from fastonnx._core.shapes.inferrer import Context
from fastonnx.diagnostics import Code
from fastonnx.ops.data_types import FLOATS
from fastonnx.ops.definitions import op
from fastonnx.ops.evaluation import Computation, np
from fastonnx.ops.numerics import FLOAT32, WORKS
from fastonnx.ops.operands import named_dtype, positive
from fastonnx.ops.traits import DISCONTINUOUS, NO_MACS, NO_SIZE_INPUTS, PLAIN, RANDOM

_DRAWS = RANDOM | NO_MACS | NO_SIZE_INPUTS


def _draws(c: Context, allowed: tuple[int, ...], default: int = 0) -> None:
    dtype = c.dtypes[0] = named_dtype(c, "dtype", default)
    if dtype and dtype not in allowed:
        raise c.fail(f"it cannot draw numbers of type {DataType(dtype)}", Code.TYPE_MISMATCH)


@op("RandomNormal RandomUniform", _DRAWS, half=FLOAT32)
def _random(c: Context) -> tuple[Dim, ...]:
    _draws(c, FLOATS)
    shape = tuple(c.attr("shape"))
    if min(shape, default=0) < 0:
        raise c.fail(f"its attribute shape has the size {min(shape)}")
    return shape


@op("RandomNormalLike RandomUniformLike", _DRAWS, half=FLOAT32)
def _random_like(c: Context) -> tuple[Dim, ...]:
    _draws(c, FLOATS, c[0].dtype)
    return c.shape(0)


@op("Bernoulli", _DRAWS | DISCONTINUOUS, half=FLOAT32)
def _coins(c: Context) -> tuple[Dim, ...]:
    c.dtypes[0] = named_dtype(c, "dtype", c[0].dtype)
    return c.shape(0)


@op("Multinomial", _DRAWS, half=FLOAT32)
def _samples(c: Context) -> tuple[Dim, ...]:
    _draws(c, (DataType.INT32, DataType.INT64))
    return c.shape(0, 2)[0], positive(c, "sample_size")


def _evaluate_eye(call: Computation, x: Any) -> Any:
    return np.eye(x.shape[0], x.shape[1], call.attributes["k"], call.dtype)


@op("EyeLike", PLAIN, half=WORKS, evaluate=_evaluate_eye)
def _identity_matrix(c: Context) -> tuple[Dim, ...]:
    c.dtypes[0] = named_dtype(c, "dtype", c[0].dtype)
    return c.shape(0, 2)
