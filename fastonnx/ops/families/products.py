"""Matrix products."""

from __future__ import annotations

import math
from math import prod
from typing import Any

from fastonnx._core.shapes.findings import Unknown
from fastonnx._core.shapes.formulas import Dim
from fastonnx._core.shapes.inferrer import Context
from fastonnx.ops.axes import AxisMap, aligned, rank
from fastonnx.ops.counting import Sized
from fastonnx.ops.definitions import op
from fastonnx.ops.evaluation import Computation, as_double, np, require, require_native
from fastonnx.ops.families.native import matmul_shape, multiplied
from fastonnx.ops.numerics import WORKS
from fastonnx.ops.operands import stretched_to
from fastonnx.ops.traits import HAS_INTEGER_KERNEL, PROJECTS, ROUNDED
from fastonnx.ops.weights import gemm_weights, matmul_weights


def matmul_macs(n: Sized, right: int = 1) -> int:
    """Count a product whose second factor is the input `right`."""
    return n.results() * n.either(n.c.shape(right)[-2:][0], n.c.shape(0)[-1])


def gemm_macs(n: Sized, right: int = 1) -> int:
    """Count the same for a Gemm."""
    a, b = n.c.shape(0), n.c.shape(right)
    return n.results() * n.either(
        b[bool(n.attr("transB"))], (1, *a)[-2 if n.attr("transA") else -1]
    )


def last_axis_macs(n: Sized) -> int:
    """Count a product that sums over the last axis of the first input."""
    return n.results() * n.count(0, slice(-1, None))


_MAX_PRODUCTS = 1 << 26  # of a MatMul


def _evaluate_matmul(call: Computation, a: Any, b: Any) -> Any:
    require_native(a, b)
    require(a.size and b.size and math.prod(call.shape) * a.shape[-1] <= _MAX_PRODUCTS)
    result = np.matmul(a, b) if a.dtype.kind != "f" else np.matmul(as_double(a), as_double(b))
    require(np.isfinite(result.astype(a.dtype)).all())
    return result.astype(a.dtype)


def matmul_axes(n: Any, right: int = 1) -> AxisMap:
    """Map a product of the first input and the input `right`."""
    a, b = rank(n.inputs[0]), rank(n.inputs[right])
    rows, columns = ["rows"] * (a > 1), ["columns"] * (b > 1)
    inputs: list[list[Any]] = [[] for _ in n.inputs]
    inputs[0] = [*range(2 - a, 0), *rows, None]
    inputs[right] = [*range(2 - b, 0), None, *columns]
    return AxisMap(inputs, [[*range(2 - max(a, b), 0), *rows, *columns]], broadcasts=[0, right])


op(
    "MatMul",
    PROJECTS | ROUNDED | HAS_INTEGER_KERNEL,
    half=WORKS,
    macs=matmul_macs,
    weights=matmul_weights,
    evaluate=_evaluate_matmul,
    extra_work=lambda first, result: prod(result) * prod(first[-1:]),
    axes=matmul_axes,
)(matmul_shape)


def gemm_shape(c: Context, left: int = 0, right: int = 1, bias: int = 2) -> tuple[Dim, ...]:
    """Return the shape of a Gemm with its operands at these inputs."""
    is_vector = len(c[left].shape or ()) == 1  # onnxruntime takes it for one row
    a = ((1, *c.shape(left)) if is_vector else c.shape(left, 2))[:: -1 if c.attr("transA") else 1]
    b = c.shape(right, 2)[:: -1 if c.attr("transB") else 1]
    return stretched_to(c, multiplied(c, a, b, left, right), bias)


def _gemm_axes(n: Any) -> AxisMap:
    if rank(n.A) != 2:
        raise Unknown("its first input is no matrix")
    a, b = [0, None][:: -1 if n.transA else 1], [None, 1][:: -1 if n.transB else 1]
    return AxisMap([a, b, aligned(n.C, [0, 1])], [[0, 1]], broadcasts=[2])


@op(
    "Gemm",
    PROJECTS | HAS_INTEGER_KERNEL,
    half=WORKS,
    macs=gemm_macs,
    weights=gemm_weights,
    axes=_gemm_axes,
)
def _gemm(c: Context) -> tuple[Dim, ...]:
    if c.version < 29:
        return gemm_shape(c)
    a, b = c.shape(0), c.shape(1, 2)[:: -1 if c.attr("transB") else 1]
    return stretched_to(c, multiplied(c, a[:-2] + a[-2:][:: -1 if c.attr("transA") else 1], b), 2)
