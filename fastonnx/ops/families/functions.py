"""Activations, and the other functions of one float."""

from __future__ import annotations

import math
from math import prod
from typing import Any

from fastonnx._core.shapes.formulas import Dim
from fastonnx._core.shapes.inferrer import Context
from fastonnx.ops.axes import AxisMap, across, broadcast, rank
from fastonnx.ops.definitions import MICROSOFT, op
from fastonnx.ops.evaluation import Kernel, in_double, np, require
from fastonnx.ops.numerics import (
    ARITHMETIC,
    BOUNDED,
    COMPRESSES,
    FLOAT32,
    PERIODIC,
    POLE_IN_FIRST,
    SHRINKS,
    TAKES_MASK,
    TURNS_AT_ONE,
    WORKS,
)
from fastonnx.ops.operands import same_shape
from fastonnx.ops.traits import (
    CHEAP,
    DISCONTINUOUS,
    ELEMENTWISE,
    HAS_INTEGER_KERNEL,
    PLAIN,
    ROUNDED,
)


def _rounded(op_type: str, function: Kernel | str, traits: int = 0, *, half: int) -> None:
    op(op_type, ELEMENTWISE | ROUNDED | traits, half=half, evaluate=in_double(function))(same_shape)


_rounded("Exp", "exp", CHEAP, half=WORKS | ARITHMETIC)
_rounded("Log", "log", CHEAP, half=WORKS | SHRINKS | POLE_IN_FIRST | TURNS_AT_ONE | COMPRESSES)
_rounded("Sin", "sin", CHEAP, half=WORKS | PERIODIC)
_rounded("Cos", "cos", CHEAP, half=WORKS | PERIODIC)
_rounded("Tan", "tan", half=WORKS | PERIODIC)
_rounded("Asin", "arcsin", half=WORKS | POLE_IN_FIRST | TURNS_AT_ONE)
_rounded("Acos", "arccos", half=WORKS | POLE_IN_FIRST | TURNS_AT_ONE)
_rounded("Atan", "arctan", half=WORKS | BOUNDED)
_rounded("Sinh", "sinh", half=WORKS)
_rounded("Cosh", "cosh", half=WORKS)
_rounded("Tanh", "tanh", half=WORKS | BOUNDED)
_rounded("Sigmoid", lambda x: 1 / (1 + np.exp(-x)), HAS_INTEGER_KERNEL, half=WORKS | BOUNDED)
_rounded("Softplus", lambda x: np.logaddexp(0, x), half=WORKS)
op("Acosh Atanh", ELEMENTWISE, half=WORKS | POLE_IN_FIRST | TURNS_AT_ONE)(same_shape)
op("Asinh", ELEMENTWISE, half=WORKS)(same_shape)
op("Expm1 Log1p", ELEMENTWISE, half=FLOAT32)(same_shape)
op("LeakyRelu", ELEMENTWISE | HAS_INTEGER_KERNEL, half=WORKS)(same_shape)
op("Celu Elu Gelu HardSwish Mish Selu Swish", ELEMENTWISE, half=WORKS)(same_shape)
op("HardSigmoid Softsign", ELEMENTWISE, half=WORKS | BOUNDED)(same_shape)
op("Shrink ThresholdedRelu", ELEMENTWISE | DISCONTINUOUS, half=WORKS)(same_shape)
op("Affine ImageScaler ParametricSoftplus Scale ScaledTanh", PLAIN, half=FLOAT32)(same_shape)
op(
    "BiasGelu FastGelu Gelu QuickGelu",
    PLAIN,
    domain=MICROSOFT,
    half=WORKS,
    axes=lambda n: across(n, [-1]),
)(same_shape)
op("ScaledSiLU", PLAIN, domain=MICROSOFT, half=FLOAT32)(same_shape)

_MAX_ERF = 1 << 16  # elements, since Python computes each


def _erf(x: Any) -> Any:
    require(x.size <= _MAX_ERF)
    return np.vectorize(math.erf, [np.float64])(x)


op(
    "Erf",
    ELEMENTWISE | ROUNDED,
    half=WORKS | BOUNDED,
    evaluate=in_double(_erf),
    extra_work=lambda shape, _: 256 * prod(shape),
)(same_shape)


def _prelu_axes(n: Any) -> AxisMap:
    """By the specification only the slope stretches, and runtimes size the result by the input."""
    return broadcast(n)._replace(broadcasts=[1])


@op("PRelu", ELEMENTWISE, half=WORKS, axes=_prelu_axes)
def _prelu(c: Context) -> tuple[Dim, ...]:
    # onnxruntime broadcasts both ways, so a slope that stretches the input is no error.
    return c.shape(0) if c.version < 7 else c.broadcast_inputs()


def _softmax_axes(n: Any) -> AxisMap:
    """Before opset 13, it works across all axes from `axis` on."""
    count = rank(n.inputs[0])
    return across(n, [n.axis] if n.version >= 13 else range(count)[n.axis :])


@op("Softmax", PLAIN, half=WORKS | TAKES_MASK, axes=_softmax_axes)
@op("LogSoftmax", PLAIN, half=WORKS, axes=_softmax_axes)
@op("Hardmax", PLAIN | DISCONTINUOUS, half=WORKS | BOUNDED, axes=_softmax_axes)
def _along_axis(c: Context) -> tuple[Dim, ...]:
    if c.version >= 11:
        c.axis(c.attr("axis"), len(c.shape(0)))
    return c.shape(0)
