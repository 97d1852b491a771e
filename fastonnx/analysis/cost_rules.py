"""The multiply-accumulates of each operator that has any.

They are those of matrix products and convolutions, whatever operator holds them, and at the
logical sizes of packed weights. Work on single elements, as in a bias or a softmax, has none.
"""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from math import prod
from typing import TypeAlias, TypeVar

from fastonnx._core.schema.domains import operator_id
from fastonnx._core.shapes.families.registry import MICROSOFT, NCHWC
from fastonnx._core.shapes.families.runtime_attention import (
    Heads,
    multiple_heads,
    projected_heads,
)
from fastonnx._core.shapes.families.runtime_products import fused_operand
from fastonnx._core.shapes.findings import Unknown
from fastonnx._core.shapes.formulas import Dim
from fastonnx._core.shapes.walk import Context, Fact

_ML = "ai.onnx.ml"


class Sized:
    """A node whose sizes are numbers. Whatever is not known raises `Unknown`."""

    def __init__(self, c: Context, size: Callable[[Dim | None], int], output: Fact) -> None:
        self.c, self.size, self.attr, self._output = c, size, c.attr, output

    def shape(self, index: int) -> list[int]:
        """Return the shape of an input."""
        return list(map(self.size, self.c.shape(index)))

    def count(self, index: int, axes: slice = slice(None)) -> int:
        """Return the elements of an input, or of some of its axes."""
        return prod(map(self.size, self.c.shape(index)[axes]))

    def rows(self, index: int = 0) -> int:
        """Return how many vectors lie along the last axis of an input."""
        return self.count(index, slice(-1))

    def results(self) -> int:
        """Return the elements of the first output."""
        if self._output.shape is None:
            raise Unknown
        return prod(map(self.size, self._output.shape))

    def either(self, a: Dim, b: Dim) -> int:
        """Return two sizes that must be equal, of which one is enough to know."""
        with suppress(Unknown):
            return self.size(a)
        return self.size(b)


Counter: TypeAlias = Callable[[Sized], int]
_C = TypeVar("_C", bound=Counter)
COUNTERS: dict[str, Counter] = {}
"""By operator id. Any other operator that has a shape rule has no multiply-accumulates."""


def _counts(standard: str = "", runtime: str = "", domain: str = MICROSOFT) -> Callable[[_C], _C]:
    def register(counter: _C) -> _C:
        ids = [*standard.split(), *(operator_id(domain, name) for name in runtime.split())]
        COUNTERS.update(dict.fromkeys(ids, counter))
        return counter

    return register


@_counts(
    runtime="AttnLSTM GatedRelativePositionBias LongformerAttention MoEPacked PackedAttention "
    "PackedMultiHeadAttention PagedAttention QOrderedLongformerAttention SparseAttention"
)
def uncountable(n: Sized) -> int:
    """The counter of an operator whose work depends on the data, or is not known."""
    raise Unknown


# Matrix products.


@_counts("MatMul MatMulInteger", "DynamicQuantizeMatMul GemmFastGelu MatMulInteger16")
@_counts(runtime="MatMulIntegerToFloat")
def _matmul(n: Sized, right: int = 1) -> int:
    return n.results() * n.either(n.c.shape(right)[-2:][0], n.c.shape(0)[-1])


@_counts("Gemm", "FusedGemm GemmFloat8")
def _gemm(n: Sized, right: int = 1) -> int:
    a, b = n.c.shape(0), n.c.shape(right)
    return n.results() * n.either(b[bool(n.attr("transB"))], a[0 if n.attr("transA") else -1])


_counts("QLinearMatMul")(partial(_matmul, right=3))
_counts(runtime="QGemm")(partial(_gemm, right=3))


@_counts(runtime="FusedMatMul FusedMatMulActivation TransposeMatMul")
def _fused_matmul(n: Sized) -> int:
    return n.results() * n.either(fused_operand(n.c, 1)[-2:][0], fused_operand(n.c, 0)[-1])


@_counts(runtime="MatMulNBits MatMulBnb4 MatMulPacked")
def _packed_matmul(n: Sized) -> int:
    return n.rows() * int(n.attr("K") * n.attr("N"))


@_counts("GroupedMatMul", "CDist MatMulFpQ4")
@_counts(runtime="MatMulBlockQuantizedFp4Weight MatMulBlockQuantizedFp8Weight")
def _over_last_axis(n: Sized) -> int:
    return n.results() * n.count(0, slice(-1, None))


_counts(runtime="MatMulNBitsMlp")(lambda n: 2 * _packed_matmul(n))
_counts(runtime="MatMulNBitsQkv")(
    lambda n: n.rows() * n.attr("K") * (n.attr("Nq") + 2 * n.attr("Nkv"))
)
_counts(runtime="MatMulNBitsQLoRA")(
    lambda n: _packed_matmul(n) + n.rows() * n.shape(3)[0] * (n.attr("K") + n.attr("N"))
)
_counts(runtime="GatedAdd")(lambda n: n.count(2) if n.c.has(3) else 0)


@_counts("Einsum")
def _einsum(n: Sized) -> int:
    """Operands are multiplied from the left. Only a step that sums over an axis counts."""
    left, arrow, right = n.attr("equation").replace(" ", "").partition("->")
    sizes: dict[object, int] = {}
    terms = []
    for index, term in enumerate(left.split(",")):
        (before, _, after), shape = term.partition("..."), n.shape(index)
        axes = [*before, *range(len(before + after) - len(shape), 0), *after]
        for axis, size in zip(axes, shape, strict=True):
            sizes[axis] = size if sizes.get(axis, 1) == 1 else sizes[axis]
        terms.append(set(axes))
    kept = {axis for axis in sizes if isinstance(axis, int) and ("..." in right or not arrow)}
    wanted = {*kept, *(right if arrow else (x for x in left if left.count(x) == 1))}
    total, held = 0, terms[0]
    for step, term in enumerate(terms[1:], 2):
        later = wanted.union(*terms[step:])
        summed, held = (held & term) - later, (held | term) & later
        total += prod(sizes[axis] for axis in held | summed) if summed else 0
    return total


def _experts(weights: tuple[int, ...], n: Sized) -> int:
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


_counts(runtime="MoE")(partial(_experts, (2, 4, 6)))
_counts(runtime="QMoE")(partial(_experts, (2, 5, 8)))


@_counts(runtime="LinearClassifier LinearRegressor SVMClassifier SVMRegressor", domain=_ML)
def _classical(n: Sized) -> int:
    vectors = len(n.attr("support_vectors", ()))
    return n.rows() * (vectors + len(n.attr("coefficients", ())))


# Convolutions.


@_counts("Conv ConvInteger DeformConv CausalConvWithState", "FusedConv NhwcConv NhwcFusedConv")
@_counts(runtime="CausalConvWithState VarlenCausalConvWithState")
@_counts(runtime="Conv", domain=NCHWC)
def _conv(n: Sized, weight: int = 1) -> int:
    return n.results() * n.count(weight, slice(1, None))


_counts("QLinearConv", "QLinearConv")(partial(_conv, weight=3))


@_counts("ConvTranspose", "ConvTransposeWithDynamicPads")
def _conv_transpose(n: Sized) -> int:
    return n.count(0) * n.count(1, slice(1, None))


@_counts(runtime="WordConvEmbedding")
def _word_conv(n: Sized) -> int:
    words, letters = n.shape(0)
    return words * (letters - n.shape(1)[2] + 1) * n.count(1)


# Attention and recurrence. A mask saves nothing: each query meets each key.


@_counts("RNN GRU LSTM", "DynamicQuantizeLSTM")
def _recurrent(n: Sized) -> int:
    return n.rows() * (n.count(1) + n.count(2))


@_counts("Attention")
@_counts(runtime="FlexAttention", domain="ai.onnx.preview")
def _attention(n: Sized) -> int:
    keys = n.shape(1)[-2] + (n.shape(4)[2] if n.c.has(4) else 0)
    return (n.count(0) + n.results()) * keys


def _attended(n: Sized, heads: Heads, past: int, length: int, is_shared: bool) -> int:
    """A shared buffer holds as many keys as the input `length` says."""
    before = 0
    if n.c.has(past):
        before = n.size(n.c.scalar(length) if is_shared else n.c.shape(past)[-2])
    batch, queries, keys, number, key_size, value_size = map(n.size, heads)
    return batch * number * queries * (before + keys) * (key_size + value_size)


@_counts(runtime="Attention DecoderMaskedSelfAttention")
def _projected_attention(n: Sized, past: int = 4) -> int:
    is_shared = bool(n.attr("past_present_share_buffer"))
    return n.rows() * n.count(1) + _attended(n, projected_heads(n.c), past, past + 2, is_shared)


_counts(runtime="QAttention")(partial(_projected_attention, past=8))


@_counts(runtime="MultiHeadAttention")
def _multi_head_attention(n: Sized) -> int:
    return _attended(n, multiple_heads(n.c), 6, 8, n.c.has(8))


@_counts(runtime="DecoderMaskedMultiHeadAttention")
def _decoder_masked_attention(n: Sized) -> int:
    return _attended(n, multiple_heads(n.c), 5, 7, bool(n.attr("past_present_share_buffer")))


@_counts(runtime="GroupQueryAttention")
def _group_query_attention(n: Sized) -> int:
    # The total is a symbol of its own, which may have been left at 1.
    return 2 * n.results() * max(n.size(n.c.scalar(6)), n.shape(0)[1])


def _state_products(n: Sized, values: int, key_size: int) -> int:
    """A token writes its values to the state and reads it. The delta rule reads it once more."""
    return (values * (1 + ("delta" in n.attr("update_rule"))) + n.results()) * key_size


@_counts("LinearAttention", "LinearAttention")
def _linear_attention(n: Sized) -> int:
    return _state_products(n, n.count(2), n.shape(0)[2] // n.attr("q_num_heads"))


@_counts(runtime="GatedDeltaNet")
def _gated_delta_net(n: Sized) -> int:
    return _state_products(n, n.results(), n.shape(0 if n.c.has(1) else 6)[-1])
