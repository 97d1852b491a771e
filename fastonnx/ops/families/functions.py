"""Activations, and the other functions of one float."""

from __future__ import annotations

import math
from math import prod
from typing import Any

from fastonnx._core.shapes.formulas import Dim
from fastonnx._core.shapes.inferrer import Context
from fastonnx.ops.definitions import MICROSOFT, op
from fastonnx.ops.evaluation import (
    Kernel,
    in_double,
    np,
    require,
)
from fastonnx.ops.operands import same_shape
from fastonnx.ops.traits import (
    CHEAP,
    DISCONTINUOUS,
    ELEMENTWISE,
    PLAIN,
    ROUNDED,
)


def _rounded(op_type: str, function: Kernel | str, traits: int = 0) -> None:
    op(op_type, ELEMENTWISE | ROUNDED | traits, evaluate=in_double(function))(same_shape)


_rounded("Exp", "exp", CHEAP)
_rounded("Log", "log", CHEAP)
_rounded("Sin", "sin", CHEAP)
_rounded("Cos", "cos", CHEAP)
_rounded("Tan", "tan")
_rounded("Asin", "arcsin")
_rounded("Acos", "arccos")
_rounded("Atan", "arctan")
_rounded("Sinh", "sinh")
_rounded("Cosh", "cosh")
_rounded("Tanh", "tanh")
_rounded("Sigmoid", lambda x: 1 / (1 + np.exp(-x)))
_rounded("Softplus", lambda x: np.logaddexp(0, x))
op("Acosh Asinh Atanh Expm1 Log1p", ELEMENTWISE)(same_shape)
op("Celu Elu Gelu HardSigmoid HardSwish LeakyRelu Mish Selu Softsign Swish", ELEMENTWISE)(
    same_shape
)
op("Shrink ThresholdedRelu", ELEMENTWISE | DISCONTINUOUS)(same_shape)
op("Affine ImageScaler ParametricSoftplus Scale ScaledTanh", PLAIN)(same_shape)
op("BiasGelu FastGelu Gelu QuickGelu ScaledSiLU", PLAIN, domain=MICROSOFT)(same_shape)

_MAX_ERF = 1 << 16  # elements, since Python computes each


def _erf(x: Any) -> Any:
    require(x.size <= _MAX_ERF)
    return np.vectorize(math.erf, [np.float64])(x)


op(
    "Erf",
    ELEMENTWISE | ROUNDED,
    evaluate=in_double(_erf),
    extra_work=lambda shape, _: 256 * prod(shape),
)(same_shape)


@op("PRelu", ELEMENTWISE)
def _prelu(c: Context) -> tuple[Dim, ...]:
    # onnxruntime broadcasts both ways, so a slope that stretches the input is no error.
    return c.shape(0) if c.version < 7 else c.broadcast_inputs()


@op("Softmax LogSoftmax", PLAIN)
@op("Hardmax", PLAIN | DISCONTINUOUS)
def _along_axis(c: Context) -> tuple[Dim, ...]:
    if c.version >= 11:
        c.axis(c.attr("axis"), len(c.shape(0)))
    return c.shape(0)
