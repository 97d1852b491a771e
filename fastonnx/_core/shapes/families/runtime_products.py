"""onnxruntime's fused and quantized matrix products."""

from __future__ import annotations

from functools import partial
from typing import Any

from fastonnx._core.schema.dtypes import DataType
from fastonnx._core.shapes.families.elementwise import named_dtype
from fastonnx._core.shapes.families.products import gemm_shape, multiplied
from fastonnx._core.shapes.families.registry import MICROSOFT, rule
from fastonnx._core.shapes.findings import Unknown
from fastonnx._core.shapes.formulas import Dim
from fastonnx._core.shapes.walk import Context, Fact

rule("FusedGemm", MICROSOFT)(gemm_shape)


@rule("DynamicQuantizeMatMul MatMulIntegerToFloat GemmFastGelu", MICROSOFT)
def _matmul(c: Context) -> tuple[Dim, ...]:
    return multiplied(c, c.shape(0), c.shape(1))


@rule("MatMulInteger16", MICROSOFT)
def _matmul_16(c: Context) -> tuple[Dim, ...]:
    if DataType.INT16 in (c[0].dtype, c[1].dtype):
        c.dtypes[0] = DataType.INT32
    elif c[0].dtype and c[1].dtype:
        c.dtypes[0] = DataType.UINT32
    return _matmul(c)


def fused_operand(c: Context, index: int) -> tuple[Dim, ...]:
    """Return an operand of FusedMatMul as it is multiplied."""
    shape, letter = c.shape(index), "AB"[index]
    if c.attr(f"transBatch{letter}") and len(shape) > 2:
        shape = (*shape[1:-1], shape[0], shape[-1])
    return shape[:-2] + shape[-2:][::-1] if c.attr(f"trans{letter}") else shape


@rule("FusedMatMul FusedMatMulActivation TransposeMatMul", MICROSOFT)
def _fused_matmul(c: Context) -> tuple[Dim, ...]:
    return multiplied(c, fused_operand(c, 0), fused_operand(c, 1))


@rule("QGemm", MICROSOFT)
def _quantized_gemm(c: Context) -> tuple[Dim, ...]:
    c.dtypes[0] = c[8].dtype if c.has(8) else DataType.FLOAT
    return gemm_shape(c, 0, 3, 6)


@rule("GemmFloat8", MICROSOFT)
def _float8_gemm(c: Context) -> tuple[Dim, ...]:
    c.dtypes[0] = named_dtype(c, "dtype")
    return gemm_shape(c)


def _projected(c: Context, rows: Dim, columns: Dim, weight: int = 1) -> tuple[Dim, ...]:
    """Return the first input times a packed matrix of these logical sizes."""
    return multiplied(c, c.shape(0), (rows, columns), 0, weight)


@rule("MatMulNBits MatMulNBitsQLoRA MatMulPacked", MICROSOFT)
def _packed_matmul(c: Context) -> tuple[Dim, ...]:
    return _projected(c, c.attr("K"), c.attr("N"))


@rule("MatMulBnb4", MICROSOFT)
def _bnb4_matmul(c: Context) -> tuple[Dim, ...]:
    return _packed_matmul(c) if c.attr("transB") else _projected(c, c.attr("N"), c.attr("K"))


@rule("MatMulNBitsMlp", MICROSOFT)
def _packed_mlp(c: Context) -> list[tuple[Dim, ...]]:
    return [_projected(c, c.attr("K"), c.attr("N"), 3), c.shape(0)]


@rule("MatMulNBitsQkv", MICROSOFT)
def _packed_qkv(c: Context) -> list[tuple[Dim, ...]]:
    key = _projected(c, c.attr("K"), c.attr("Nkv"), 6)
    return [_projected(c, c.attr("K"), c.attr("Nq"), 3), key, key, c.shape(0)]


def _block_matmul(per_element: int, c: Context) -> tuple[Dim, ...]:
    columns, stored = c.shape(1, 2)
    return _projected(c, stored * per_element, columns)


rule("MatMulBlockQuantizedFp4Weight", MICROSOFT)(partial(_block_matmul, 2))
rule("MatMulBlockQuantizedFp8Weight", MICROSOFT)(partial(_block_matmul, 1))


@rule("MatMulFpQ4", MICROSOFT)
def _q4_matmul(c: Context) -> tuple[Dim, ...]:
    if (weight := c.ints(2)) is None:
        raise Unknown("the shape of its packed weight is not known")
    return multiplied(c, c.shape(0), weight)


@rule("CDist", MICROSOFT)
def _distances(c: Context) -> tuple[Dim, ...]:
    return multiplied(c, c.shape(0, 2), c.shape(1, 2)[::-1])


@rule("GatherBlockQuantized", MICROSOFT)
def _gather_blocks(c: Context) -> Fact:
    data = c.shape(0)
    axis = c.axis(c.attr("gather_axis"), len(data))
    shape: list[Any] = [*data[:axis], *c.shape(1), *data[axis + 1 :]]
    if c[0].dtype == DataType.UINT8:  # whose last axis packs several elements in each byte
        shape[-1] *= 8 // c.attr("bits")
    elif not c[0].dtype:
        shape[-1] = None
    return Fact(0, shape)
