"""Quantised weights. Each stays in as few bits as it has, and is unpacked as the model runs."""

from functools import partial
from typing import Any

from fastonnx._core.records.tensor import Tensor
from fastonnx._core.schema.dtypes import DataType
from fastonnx.ops.definitions import MICROSOFT
from fastonnx.ops.elements import RANGES
from fastonnx.ops.evaluation import np
from fastonnx.rewriting.writer import FLOAT, INT64, Term, TermNode, Writer, require
from fastonnx.transforms.lowering.ways import lowers, padded_inputs, refuse

_NIBBLES = (DataType.INT4, DataType.UINT4)
BLOCKS_SINCE = 21  # the opset in which 4-bit weights have a standard form
_DYNAMIC_SINCE = 11
_PIECE = 1 << 20  # codes that are repacked at once


def _unpacked(packed: Term, bits: int, dtype: int, *, is_signed: bool = False) -> Term:
    """Return the codes that bytes hold along their last axis, by looking each byte up."""
    if bits == 8:
        return packed.cast(dtype)
    op, sign = packed.op, is_signed << (bits - 1)
    table = [
        [(byte >> at & 2**bits - 1 ^ sign) - sign for at in range(0, 8, bits)]
        for byte in range(256)
    ]
    codes = op.Gather(op.constant(table, dtype), packed.cast(DataType.INT32))
    return codes.reshape(*[0] * (packed.rank - 1), packed.size(-1) * (8 // bits))


def _stored(x: Term) -> Tensor:
    tensor = x.constant
    require(tensor is not None, "its quantised weight is not a constant")
    return tensor  # type: ignore[return-value]


def _as_bytes(x: Term, shape: list[int]) -> Term:
    """Return the bytes of a 4-bit constant, for opsets and operators that lack its type."""
    tensor = _stored(x)

    def read() -> Tensor:
        return Tensor.from_bytes(tensor.tobytes(), DataType.UINT8, shape)

    return x.op.constant(Tensor.lazy(read, DataType.UINT8, shape))


def _codes(x: Term, dtype: int) -> Term:
    """Return integers of any width as floats."""
    if x.type not in _NIBBLES:
        require(x.type in RANGES and x.type.bitwidth >= 8, f"it holds {x.type}")
        return x.cast(dtype)
    count = _stored(x).size
    codes = _unpacked(_as_bytes(x, [-(-count // 2)]), 4, dtype, is_signed=x.type == DataType.INT4)
    return (codes.slice(0, 0, count) if count % 2 else codes).reshape(*x.dims)


def _spread(parameter: Term, x: Term, axis: int, block: int) -> Term:
    """Return a scale or zero point so that it broadcasts to the tensor that it is for."""
    if block:
        require(parameter.rank == x.rank, "its scales do not have the rank that blocks need")
        return x.op.Gather(parameter, x.op.count_to(x.size(axis)) / block, axis=axis)
    if parameter.dims in ((), (1,)):
        return parameter.reshape() if parameter.dims else parameter
    return parameter.reshape(-1, *[1] * (x.rank - 1 - axis % x.rank))


@lowers("DequantizeLinear", f"{MICROSOFT}::DequantizeLinear")
def _dequantize(n: TermNode, op: Writer) -> Term:
    x, scale, zero = padded_inputs(n, 3)
    require(scale.is_float, f"its scale is {scale.type}")
    place = x, n.attributes.get("axis", 1), n.attributes.get("block_size", 0)
    y = _codes(x, FLOAT)
    y = y - _spread(_codes(zero, FLOAT), *place) if zero else y
    return (y * _spread(scale.cast(FLOAT), *place)).cast(
        n.attributes.get("output_dtype") or scale.type
    )


@lowers("QuantizeLinear")
def _quantize(n: TermNode, op: Writer) -> Term:
    x, scale, zero = padded_inputs(n, 3)
    dtype = zero.type if zero else DataType(n.output_dtype or DataType.UINT8)
    require(dtype in RANGES and dtype.bitwidth in (8, 16), f"it gives {dtype}")
    is_single = x.type == scale.type == (n.precision or FLOAT) == FLOAT
    require(is_single, "it does not divide in float32")
    place = x, n.attributes.get("axis", 1), n.block_size
    y = op.Round(x / _spread(scale, *place)).plus(zero and _spread(zero, *place))
    return op.Clip(y, *map(float, RANGES[dtype][:2])).cast(dtype)


def _integer_product(n: TermNode, a: Term, a_scale: Term, a_zero: Term | None) -> Any:
    is_whole = all(x is None or x.dims in ((), (1,)) for x in (a_scale, a_zero))
    require(is_whole, "its first input has several scales or zero points")
    product = n.writer.MatMulInteger(a, n.B, a_zero, n.b_zero_point).cast(FLOAT)
    scale = a_scale.cast(FLOAT) * n.b_scale.cast(FLOAT)
    return (product * scale).cast(n.b_scale.type).plus(n.bias)


@lowers(f"{MICROSOFT}::MatMulIntegerToFloat")
def _matmul_integer_to_float(n: TermNode, op: Writer) -> Any:
    return _integer_product(n, n.A, n.a_scale, n.a_zero_point)


@lowers(f"{MICROSOFT}::DynamicQuantizeMatMul")
def _dynamic_quantize_matmul(n: TermNode, op: Writer) -> Any:
    require(op.opset >= _DYNAMIC_SINCE, f"it needs opset {_DYNAMIC_SINCE}")
    quantized = n.add_multi_out(3, "DynamicQuantizeLinear", n.A)
    return _integer_product(n, *(Term(op, value.id) for value in quantized))


def _transposed(packed: Tensor, rows: int, count: int, bits: int, dtype: DataType) -> Tensor:
    """Turn rows of packed codes into the columns of a tensor. A signed type centres the codes."""
    source = packed.numpy().reshape(rows, -1)
    target = np.empty((count * rows * bits + 7) // 8, np.uint8)
    step = max(2, _PIECE // rows // 2 * 2)  # even, so that each piece starts on a byte
    for start in range(0, count, step):
        piece = source[:, start * bits // 8 : (start + step) * bits // 8].T
        if bits == 4:
            piece = np.stack([piece & 15, piece >> 4], axis=1).reshape(-1, rows)
        codes = piece[: count - start].ravel() ^ np.uint8(dtype.name.startswith("INT") << bits - 1)
        if bits == 4:
            codes = np.append(codes, np.zeros(codes.size % 2, np.uint8))
            codes = codes[::2] | codes[1::2] << 4
        target[start * rows * bits // 8 :][: codes.size] = codes
    return Tensor.from_bytes(target.data, dtype, (count, rows))


def _blocks(n: TermNode) -> int:
    """Return how many blocks a row of MatMulNBits has."""
    refuse(n, "g_idx", "weight_prepacked")
    require(n.bits in (2, 4, 8), f"its codes have {n.bits} bits")
    require(min(n.K, n.N, n.block_size) > 0 and not n.block_size % 8, "its sizes are not valid")
    return int(-(-n.K // n.block_size))


@lowers(f"{MICROSOFT}::MatMulNBits")
def _matmul_of_dequantized(n: TermNode, op: Writer) -> Any:
    """With blocks along axis 0, onnxruntime fuses the pair again."""
    blocks, zeros = _blocks(n), n.zero_points
    require(op.opset >= BLOCKS_SINCE, f"blocks need opset {BLOCKS_SINCE}")
    require(n.bits > 2 and not (zeros and zeros.is_float), "it has 2 bits, or float zero points")
    dtype = DataType[f"{'U' if zeros else ''}INT{n.bits}"]

    def columns(x: Term, count: int, stored_count: int) -> Term:
        tensor = _stored(x)
        is_whole = tensor.nbytes == n.N * -(-stored_count * n.bits // 8)
        require(is_whole, "its weight or zero points do not have the size that it states")
        repack = partial(_transposed, tensor, n.N, count, n.bits, dtype)
        return op.constant(Tensor.lazy(repack, dtype, (count, n.N)))

    codes, zeros = (
        columns(n.B, n.K, blocks * n.block_size),
        zeros and columns(zeros, blocks, blocks),
    )
    scales = n.scales.reshape(n.N, blocks).transpose(1, 0)
    weight = op.DequantizeLinear(codes, scales, zeros, axis=0, block_size=n.block_size)
    return (n.A @ weight).plus(n.bias)


@lowers(f"{MICROSOFT}::MatMulNBits")
def _matmul_of_unpacked(n: TermNode, op: Writer) -> Any:
    blocks, zeros, dtype = _blocks(n), n.zero_points, n.scales.type
    codes = _unpacked(n.B.reshape(n.N, blocks, n.block_size * n.bits // 8), n.bits, dtype)
    if zeros and not zeros.is_float:
        zeros = _unpacked(zeros.reshape(n.N, -1), n.bits, dtype).slice(1, 0, blocks)
    codes -= zeros.reshape(n.N, blocks, 1) if zeros else 2 ** (n.bits - 1)
    weight = (codes * n.scales.reshape(n.N, blocks, 1)).reshape(n.N, -1)
    weight = weight.slice(1, 0, n.K) if n.K % n.block_size else weight
    return (n.A @ weight.transpose(1, 0)).plus(n.bias)


@lowers(f"{MICROSOFT}::GatherBlockQuantized")
def _gather_quantized(n: TermNode, op: Writer) -> Term:
    """Only the gathered rows are unpacked. An index that is out of range gives zeros."""
    data, zeros, dtype, rank = n.data, n.zero_points, n.scales.type, n.data.rank
    axis, block_axis = n.gather_axis % rank, n.quantize_axis % rank - rank
    require(axis not in (rank - 1, rank + block_axis), "it gathers along its blocks or its bytes")
    count, indices = op.term(data.size(axis)).reshape(), n.indices.cast(INT64)
    is_valid = (indices < count) & (indices + count > -1)
    gather = partial(op.Gather, indices=indices * is_valid.cast(INT64), axis=axis)
    offset: Any
    if data.type in _NIBBLES:
        require(not data.fixed(-1) % 2, "its rows do not end on a byte")
        packed = _as_bytes(data, [*data.dims[:-1], data.fixed(-1) // 2])
        codes = _unpacked(gather(packed), 4, dtype, is_signed=data.type == DataType.INT4)
        offset = zeros and gather(_codes(zeros, dtype))
    else:
        require(data.type == DataType.UINT8 and n.bits in (2, 4, 8), f"it holds {data.type}")
        codes = _unpacked(gather(data), n.bits, dtype)
        offset = _unpacked(gather(zeros), n.bits, dtype) if zeros else 2 ** (n.bits - 1)
    require(rank + block_axis > axis, "its blocks lie before the axis that it gathers")
    place = codes, block_axis, n.block_size
    if offset:
        codes -= _spread(offset, *place) if zeros else offset
    scales = gather(n.scales) * is_valid.cast(dtype).unsqueeze(*range(axis + 1 - rank, 0))
    return codes * _spread(scales, *place)
