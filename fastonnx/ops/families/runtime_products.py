"""onnxruntime's fused and quantized matrix products."""

from __future__ import annotations

from functools import partial
from typing import Any

from fastonnx._core.schema.dtypes import DataType
from fastonnx._core.shapes.findings import Unknown
from fastonnx._core.shapes.formulas import Dim
from fastonnx._core.shapes.inferrer import Context, Fact
from fastonnx.ops.axes import AxisMap, across, rank
from fastonnx.ops.counting import PackedWeight, Sized, packed_bits, packed_matrix, uncountable
from fastonnx.ops.definitions import MICROSOFT, op
from fastonnx.ops.families.native import matmul_shape, multiplied
from fastonnx.ops.families.products import gemm_macs, gemm_shape, last_axis_macs, matmul_macs
from fastonnx.ops.numerics import FLOAT32, QUANTIZED, WORKS
from fastonnx.ops.operands import named_dtype, same_shape
from fastonnx.ops.traits import NO_SIZE_INPUTS, PLAIN, PROJECTS, PURE

op("FusedGemm", PROJECTS, domain=MICROSOFT, half=WORKS, macs=gemm_macs)(gemm_shape)


op(
    "DynamicQuantizeMatMul MatMulIntegerToFloat",
    PROJECTS,
    domain=MICROSOFT,
    half=FLOAT32 | QUANTIZED,
    macs=matmul_macs,
)(matmul_shape)
op("GemmFastGelu", PROJECTS, domain=MICROSOFT, half=FLOAT32, macs=matmul_macs)(matmul_shape)


@op("MatMulInteger16", PROJECTS, domain=MICROSOFT, half=FLOAT32 | QUANTIZED, macs=matmul_macs)
def _matmul_16(c: Context) -> tuple[Dim, ...]:
    if DataType.INT16 in (c[0].dtype, c[1].dtype):
        c.dtypes[0] = DataType.INT32
    elif c[0].dtype and c[1].dtype:
        c.dtypes[0] = DataType.UINT32
    return matmul_shape(c)


def fused_operand(c: Context, index: int) -> tuple[Dim, ...]:
    """Return an operand of FusedMatMul as it is multiplied."""
    shape, letter = c.shape(index), "AB"[index]
    if c.attr(f"transBatch{letter}") and len(shape) > 2:
        shape = (*shape[1:-1], shape[0], shape[-1])
    return shape[:-2] + shape[-2:][::-1] if c.attr(f"trans{letter}") else shape


def _fused_macs(n: Sized) -> int:
    return n.results() * n.either(fused_operand(n.c, 1)[-2:][0], fused_operand(n.c, 0)[-1])


@op("FusedMatMul", PROJECTS, domain=MICROSOFT, half=WORKS, macs=_fused_macs)
@op(
    "FusedMatMulActivation TransposeMatMul",
    PROJECTS,
    domain=MICROSOFT,
    half=FLOAT32,
    macs=_fused_macs,
)
def _fused_matmul(c: Context) -> tuple[Dim, ...]:
    return multiplied(c, fused_operand(c, 0), fused_operand(c, 1))


@op("QGemm", PROJECTS, domain=MICROSOFT, half=FLOAT32 | QUANTIZED, macs=partial(gemm_macs, right=3))
def _quantized_gemm(c: Context) -> tuple[Dim, ...]:
    c.dtypes[0] = c[8].dtype if c.has(8) else DataType.FLOAT
    return gemm_shape(c, 0, 3, 6)


@op("GemmFloat8", PROJECTS, domain=MICROSOFT, half=FLOAT32, macs=gemm_macs)
def _float8_gemm(c: Context) -> tuple[Dim, ...]:
    c.dtypes[0] = named_dtype(c, "dtype")
    return gemm_shape(c)


def _projected(c: Context, rows: Dim, columns: Dim, weight: int = 1) -> tuple[Dim, ...]:
    """Return the first input times a packed matrix of these logical sizes."""
    return multiplied(c, c.shape(0), (rows, columns), 0, weight)


def _packed_macs(n: Sized) -> int:
    return n.rows() * int(n.attr("K") * n.attr("N"))


def _adapted_macs(n: Sized) -> int:
    return _packed_macs(n) + n.rows() * n.shape(3)[0] * int(n.attr("K") + n.attr("N"))


@op(
    "MatMulNBits",
    PROJECTS,
    domain=MICROSOFT,
    half=WORKS,
    macs=_packed_macs,
    packed_weights=[packed_matrix(1, 2, 3, 4)],
    axes=lambda n: across(n, [-1]),
)
@op(
    "MatMulPacked",
    PROJECTS,
    domain=MICROSOFT,
    half=FLOAT32,
    macs=_packed_macs,
    packed_weights=[packed_matrix(1, 2)],
)
@op("MatMulNBitsQLoRA", PROJECTS, domain=MICROSOFT, half=FLOAT32, macs=_adapted_macs)
def _packed_matmul(c: Context) -> tuple[Dim, ...]:
    return _projected(c, c.attr("K"), c.attr("N"))


@op(
    "MatMulBnb4",
    PROJECTS,
    domain=MICROSOFT,
    half=FLOAT32,
    macs=_packed_macs,
    packed_weights=[packed_matrix(1, 2)],
)
def _bnb4_matmul(c: Context) -> tuple[Dim, ...]:
    return _packed_matmul(c) if c.attr("transB") else _projected(c, c.attr("N"), c.attr("K"))


@op(
    "MatMulNBitsMlp",
    PROJECTS,
    domain=MICROSOFT,
    half=FLOAT32,
    macs=lambda n: 2 * _packed_macs(n),
    packed_weights=[packed_matrix(3, 4), packed_matrix(6, 7)],
)
def _packed_mlp(c: Context) -> list[tuple[Dim, ...]]:
    return [_projected(c, c.attr("K"), c.attr("N"), 3), c.shape(0)]


@op(
    "MatMulNBitsQkv",
    PROJECTS,
    domain=MICROSOFT,
    half=FLOAT32,
    macs=lambda n: n.rows() * n.attr("K") * (n.attr("Nq") + 2 * n.attr("Nkv")),
    packed_weights=[packed_matrix(i, i + 1, columns="Nq" if i == 3 else "Nkv") for i in (3, 6, 9)],
)
def _packed_qkv(c: Context) -> list[tuple[Dim, ...]]:
    key = _projected(c, c.attr("K"), c.attr("Nkv"), 6)
    return [_projected(c, c.attr("K"), c.attr("Nq"), 3), key, key, c.shape(0)]


def _block_matmul(per_element: int, c: Context) -> tuple[Dim, ...]:
    columns, stored = c.shape(1, 2)
    return _projected(c, stored * per_element, columns)


op(
    "MatMulBlockQuantizedFp4Weight",
    PROJECTS,
    domain=MICROSOFT,
    half=FLOAT32,
    macs=last_axis_macs,
    packed_weights=[packed_bits(1, 2, 3, 4)],
)(partial(_block_matmul, 2))
op("MatMulBlockQuantizedFp8Weight", PROJECTS, domain=MICROSOFT, half=FLOAT32, macs=last_axis_macs)(
    partial(_block_matmul, 1)
)


@op(
    "MatMulFpQ4",
    PROJECTS,
    domain=MICROSOFT,
    half=FLOAT32,
    macs=last_axis_macs,
    size_inputs="B_shape",
)
def _q4_matmul(c: Context) -> tuple[Dim, ...]:
    if (weight := c.ints(2)) is None:
        raise Unknown("the shape of its packed weight is not known")
    return multiplied(c, c.shape(0), weight)


@op("CDist", PURE | NO_SIZE_INPUTS, domain=MICROSOFT, half=FLOAT32, macs=last_axis_macs)
def _distances(c: Context) -> tuple[Dim, ...]:
    return multiplied(c, c.shape(0, 2), c.shape(1, 2)[::-1])


def _experts_macs(weights: tuple[int, ...], n: Sized) -> int:
    """Each token passes through `k` experts. Their weights may be packed along the last axis."""
    first, second, third = weights
    hidden = n.count(0, slice(-1, None))
    width = n.shape(first)[1] + (n.shape(third)[1] if n.c.has(third) else 0)
    inner = n.shape(second)[2]
    if bits := n.attr("fc2_expert_weight_bits") or n.attr("expert_weight_bits"):
        inner = inner * 8 // bits
    if n.shape(second)[1] != hidden:  # an older layout, with the matrices transposed
        inner = n.shape(second)[1]
        width = (n.count(first, slice(1, None)) * 8 // (bits or 8)) // hidden * (1 + n.c.has(third))
    return n.rows() * int(n.attr("k")) * hidden * (width + inner)


def _expert(number: int, *inputs: int) -> PackedWeight:
    return packed_bits(*inputs, widths=f"fc{number}_expert_weight_bits expert_weight_bits")


op(
    "MoE",
    PURE | NO_SIZE_INPUTS,
    domain=MICROSOFT,
    half=WORKS,
    macs=partial(_experts_macs, (2, 4, 6)),
)(same_shape)
op(
    "QMoE",
    PURE | NO_SIZE_INPUTS,
    domain=MICROSOFT,
    half=FLOAT32 | QUANTIZED,
    macs=partial(_experts_macs, (2, 5, 8)),
    packed_weights=[_expert(1, 2, 3, 11, 15), _expert(2, 5, 6, 12, 16), _expert(3, 8, 9, 13)],
)(same_shape)
op("MoEPacked", PURE | NO_SIZE_INPUTS, domain=MICROSOFT, half=FLOAT32, macs=uncountable)(same_shape)


def _gather_blocks_axes(n: Any) -> AxisMap:
    """Only the axes of the indices are labelled, since those of the table hold blocks."""
    indices = range(rank(n.indices))
    return AxisMap([(), indices], [[*[None] * (n.gather_axis % rank(n.data)), *indices]])


@op(
    "GatherBlockQuantized",
    PLAIN,
    domain=MICROSOFT,
    half=WORKS,
    packed_weights=[packed_bits(0, 2, 3, widths="bits")],
    axes=_gather_blocks_axes,
)
def _gather_blocks(c: Context) -> Fact:
    data = c.shape(0)
    axis = c.axis(c.attr("gather_axis"), len(data))
    shape: list[Any] = [*data[:axis], *c.shape(1), *data[axis + 1 :]]
    if c[0].dtype == DataType.UINT8:  # whose last axis packs several elements in each byte
        shape[-1] *= 8 // c.attr("bits")
    elif not c[0].dtype:
        shape[-1] = None
    return Fact(0, shape)
