"""Matrix products."""

from __future__ import annotations

from fastonnx._core.shapes.families.elementwise import stretched_to
from fastonnx._core.shapes.families.registry import rule
from fastonnx._core.shapes.formulas import Dim
from fastonnx._core.shapes.walk import Context


def multiplied(
    c: Context, a: tuple[Dim, ...], b: tuple[Dim, ...], left: int = 0, right: int = 1
) -> tuple[Dim, ...]:
    """Return the shape of numpy's `matmul`. `left` and `right` are the inputs to name."""
    message = f"{{{left}}} cannot multiply {{{right}}}"
    if not a or not b:
        raise c.fail(message)
    c.equal(a[-1], b[-2] if len(b) > 1 else b[0], message)
    batch = c.broadcast(a[:-2], b[:-2], message) if len(b) > 2 else a[:-2]
    return batch + a[-2:-1] + (b[-1:] if len(b) > 1 else ())


@rule("MatMul")
def _matmul(c: Context) -> tuple[Dim, ...]:
    return multiplied(c, c.shape(0), c.shape(1))


def gemm_shape(c: Context, left: int = 0, right: int = 1, bias: int = 2) -> tuple[Dim, ...]:
    """Return the shape of a Gemm with its operands at these inputs."""
    if len(c[left].shape or ()) == 1:  # onnxruntime takes a vector for one row
        a: tuple[Dim, ...] = (1, *c.shape(left))
    else:
        a = c.shape(left, 2)[:: -1 if c.attr("transA") else 1]
    b = c.shape(right, 2)[:: -1 if c.attr("transB") else 1]
    return stretched_to(c, multiplied(c, a, b, left, right), bias)


@rule("Gemm")
def _gemm(c: Context) -> tuple[Dim, ...]:
    if c.version < 29:
        return gemm_shape(c)
    a, b = c.shape(0), c.shape(1, 2)[:: -1 if c.attr("transB") else 1]
    return stretched_to(c, multiplied(c, a[:-2] + a[-2:][:: -1 if c.attr("transA") else 1], b), 2)
