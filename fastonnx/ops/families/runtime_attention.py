"""onnxruntime's attention operators, and the layers with state that stand in their place."""

from __future__ import annotations

from functools import partial
from typing import Any, NamedTuple

from fastonnx._core.shapes.formulas import Dim
from fastonnx._core.shapes.inferrer import Context, Fact
from fastonnx.ops.counting import Sized, uncountable
from fastonnx.ops.definitions import MICROSOFT, op
from fastonnx.ops.families.attention import linear_attention_macs, state_macs
from fastonnx.ops.families.native import multiplied
from fastonnx.ops.families.windows import conv_macs
from fastonnx.ops.numerics import FLOAT32, QUANTIZED, TAKES_MASK, WORKS
from fastonnx.ops.operands import same_shape, shaped_like
from fastonnx.ops.traits import NO_MACS, NO_SIZE_INPUTS, PLAIN, PROJECTS, PURE
from fastonnx.ops.weights import weights_at


class Heads(NamedTuple):
    """The sizes of one attention. `keys` counts the new ones, without the past."""

    batch: Dim
    queries: Dim
    keys: Dim
    number: int
    key_size: Dim
    value_size: Dim

    @property
    def output(self) -> tuple[Dim, ...]:
        return self.batch, self.queries, self.number * self.value_size


def _same_batch(c: Context, batch: Dim, index: int) -> Dim:
    message = f"{{0}} and {{{index}}} must have one batch size"
    return c.equal(batch, c.shape(index)[0], message)


def _projected_sizes(c: Context, shape: tuple[Dim, ...]) -> tuple[Dim, Dim]:
    """Return the hidden sizes of keys and values, where one weight makes queries and both."""
    merged = multiplied(c, shape, c.shape(1, 2))[-1]
    _, keys, values = c.attr("qkv_hidden_sizes") or [merged // 3] * 3
    return keys, values


def projected_heads(c: Context) -> Heads:
    """Return the sizes of an attention that projects its one input itself."""
    batch, length, _ = shape = c.shape(0, 3)
    count, (keys, values) = c.attr("num_heads"), _projected_sizes(c, shape)
    return Heads(batch, length, length, count, keys // count, values // count)


def _attended_macs(n: Sized, heads: Heads, past: int, length: int, is_shared: bool) -> int:
    """A shared buffer holds as many keys as the input `length` says."""
    before = 0
    if n.c.has(past):
        before = n.size(n.c.scalar(length) if is_shared else n.c.shape(past)[-2])
    batch, queries, keys, number, key_size, value_size = map(n.size, heads)
    return batch * number * queries * (before + keys) * (key_size + value_size)


def _projected_macs(n: Sized, past: int = 4) -> int:
    is_shared = bool(n.attr("past_present_share_buffer"))
    return n.rows() * n.count(1) + _attended_macs(
        n, projected_heads(n.c), past, past + 2, is_shared
    )


def _attention(past: int, c: Context) -> list[Any]:
    heads = projected_heads(c)
    total: Dim | None = heads.keys
    if c.has(past):
        stored = c.shape(past, 5)[3]
        total = stored if c.attr("past_present_share_buffer") else stored + heads.keys
    return [heads.output, (2, heads.batch, heads.number, total, heads.key_size)]


op(
    "Attention",
    PURE | NO_SIZE_INPUTS,
    domain=MICROSOFT,
    half=WORKS | TAKES_MASK,
    macs=_projected_macs,
    weights=weights_at(1, channel_axis=1),
)(partial(_attention, 4))
op(
    "DecoderMaskedSelfAttention",
    PURE | NO_SIZE_INPUTS,
    domain=MICROSOFT,
    half=FLOAT32,
    macs=_projected_macs,
    weights=weights_at(1, channel_axis=1),
)(partial(_attention, 4))
op(
    "QAttention",
    PURE | NO_SIZE_INPUTS,
    domain=MICROSOFT,
    half=FLOAT32 | QUANTIZED,
    macs=partial(_projected_macs, past=8),
)(partial(_attention, 8))


@op("PackedAttention", PURE | NO_SIZE_INPUTS, domain=MICROSOFT, half=FLOAT32, macs=uncountable)
def _packed_attention(c: Context) -> tuple[Dim, ...]:
    shape = c.shape(0, 2)
    return shape[0], _projected_sizes(c, shape)[1]


def multiple_heads(c: Context) -> Heads:
    """Return the sizes of MultiHeadAttention, from any of its layouts."""
    count, query = c.attr("num_heads"), c.shape(0, 3) if c.has(1) else c.shape(0)
    batch, queries = query[:2]
    if not c.has(1):  # all three are in the first input
        size = c.shape(0, 5)[4] if len(query) != 3 else query[2] // (3 * count)
        return Heads(batch, queries, queries, count, size, size)
    key, size = c.shape(1), query[2] // count
    batch = _same_batch(c, batch, 1)
    if len(key) == 5:  # it holds the values too
        return Heads(batch, queries, key[1], count, size, size)
    if len(key) == 4:  # its heads are apart already
        return Heads(batch, queries, key[2], count, size, c.shape(2, 4)[3])
    return Heads(batch, queries, c.shape(1, 3)[1], count, size, c.shape(2, 3)[2] // count)


def _multi_head(c: Context, past: int, is_shared: bool) -> list[Any]:
    heads = multiple_heads(c)
    stored = c.shape(past, 4)[2] if c.has(past) else 0
    present = stored if is_shared else stored + heads.keys
    total = None if is_shared else present
    if is_shared and (before := c.scalar(past + 2)) is not None:
        total = before + heads.keys
    if c.output_count > 3:  # whose element type is whichever the model declares
        c.known = c.known.marked(behind_unknown=True)
    lead = heads.batch, heads.number
    key, value = (*lead, present, heads.key_size), (*lead, present, heads.value_size)
    return [heads.output, key, value, (*lead, heads.queries, total)]


def _multi_head_macs(n: Sized) -> int:
    return _attended_macs(n, multiple_heads(n.c), 6, 8, n.c.has(8))


@op(
    "MultiHeadAttention",
    PURE | NO_SIZE_INPUTS,
    domain=MICROSOFT,
    half=WORKS | TAKES_MASK,
    macs=_multi_head_macs,
)
def _multi_head_attention(c: Context) -> list[Any]:
    return _multi_head(c, 6, c.has(6) and c.has(8))


def _decoder_masked_macs(n: Sized) -> int:
    return _attended_macs(n, multiple_heads(n.c), 5, 7, bool(n.attr("past_present_share_buffer")))


@op(
    "DecoderMaskedMultiHeadAttention",
    PURE | NO_SIZE_INPUTS,
    domain=MICROSOFT,
    half=FLOAT32,
    macs=_decoder_masked_macs,
)
def _decoder_masked_attention(c: Context) -> list[Any]:
    return _multi_head(c, 5, c.has(5) and bool(c.attr("past_present_share_buffer")))


@op(
    "PackedMultiHeadAttention",
    PURE | NO_SIZE_INPUTS,
    domain=MICROSOFT,
    half=FLOAT32,
    macs=uncountable,
)
def _packed_multi_head_attention(c: Context) -> tuple[Dim, ...]:
    if c.has(2):
        return c.shape(0, 2)[0], c.shape(2, 2)[1]
    tokens, count, _, size = c.shape(0, 4)
    return tokens, count * size


def grouped_head_size(c: Context, hidden: Dim) -> Dim:
    """Return the size of a head. Without keys, the first input holds them and the values too."""
    count: int = c.attr("num_heads") + (0 if c.has(1) else 2 * c.attr("kv_num_heads"))
    return hidden // count


def _grouped_output(c: Context, rank: int) -> tuple[Dim, ...]:
    *lead, hidden = c.shape(0, rank)
    return *lead, hidden if c.has(1) else c.attr("num_heads") * grouped_head_size(c, hidden)


def _group_query_macs(n: Sized) -> int:
    # The total is a symbol of its own, which may have been left at 1.
    return 2 * n.results() * max(n.size(n.c.scalar(6)), n.shape(0)[1])


@op(
    "GroupQueryAttention",
    PURE,
    domain=MICROSOFT,
    half=WORKS | TAKES_MASK,
    size_inputs="total_sequence_length",
    macs=_group_query_macs,
)
def _group_query_attention(c: Context) -> list[Any]:
    batch, queries, hidden = c.shape(0, 3)
    if (total := c.scalar(6)) is None and c.output_count > 1:
        total = c.fresh("the total sequence length depends on the data")
    outputs: list[Any] = [_grouped_output(c, 3)]
    for past in (3, 4)[: c.output_count - 1]:
        if not c.has(past):
            shape = batch, c.attr("kv_num_heads"), total, grouped_head_size(c, hidden)
            outputs.append(Fact(0 if c.has(12) else c[0].dtype, shape))
            continue
        _, count, length, size = c.shape(past, 4)
        batch = _same_batch(c, batch, past) if c[past].shape else batch
        if c.attr("kv_cache_bit_width", 0) in (0, 8):  # else a byte holds several elements
            message = f"the heads of {{0}} and {{{past}}} must have one size"
            size = c.equal(size, grouped_head_size(c, hidden), message)
        # The past may be a buffer with room to spare, which the present then shares.
        if not c.attr("sliding_window_cache"):
            length = c.known.maximum(length, total)
        outputs.append((batch, count, length, size))
    return [*outputs, (batch, c.attr("num_heads"), queries, total)]


@op("SparseAttention", PURE | NO_SIZE_INPUTS, domain=MICROSOFT, half=FLOAT32, macs=uncountable)
def _sparse_attention(c: Context) -> list[Any]:
    return [_grouped_output(c, 3), Fact(0, c[3].shape), Fact(0, c[4].shape)]


@op("PagedAttention", PURE | NO_SIZE_INPUTS, domain=MICROSOFT, half=FLOAT32, macs=uncountable)
def _paged_attention(c: Context) -> list[Any]:
    tokens, hidden = _grouped_output(c, 2)
    if c.attr("kv_cache_layout") == "LATENT":  # there are no values, but the keys stand apart
        hidden = c.attr("num_heads") * c.attr("v_head_size", 0) or hidden
    return [(tokens, hidden), Fact(0, c[3].shape), Fact(0, c[4].shape)]


op("LongformerAttention", PURE | NO_SIZE_INPUTS, domain=MICROSOFT, half=FLOAT32, macs=uncountable)(
    same_shape
)
op(
    "QOrderedLongformerAttention",
    PURE | NO_SIZE_INPUTS,
    domain=MICROSOFT,
    half=FLOAT32 | QUANTIZED,
    macs=uncountable,
)(same_shape)
op("MRotaryEmbedding", PLAIN, domain=MICROSOFT, half=FLOAT32)(same_shape)
op("RotaryEmbedding", PLAIN, domain=MICROSOFT, half=WORKS)(same_shape)
op("GemmaRotaryEmbedding", PLAIN, domain=MICROSOFT, half=FLOAT32)(shaped_like(1, 3))
op("LinearAttentionGate", PLAIN, domain=MICROSOFT, half=FLOAT32)(shaped_like(0, 3))


@op("RemovePadding", PLAIN, domain=MICROSOFT, half=FLOAT32)
def _remove_padding(c: Context) -> list[Any]:
    batch, length, hidden = c.shape(0, 3)
    return [(None, hidden), (batch, length), (batch + 1,), (1,)]


@op("RestorePadding", PLAIN, domain=MICROSOFT, half=FLOAT32)
def _restore_padding(c: Context) -> tuple[Dim, ...]:
    return *c.shape(1, 2), c.shape(0, 2)[1]


@op(
    "RelativePositionBias",
    PURE | NO_MACS,
    domain=MICROSOFT,
    half=FLOAT32,
    size_inputs="query_length key_length",
)
def _position_bias(c: Context) -> tuple[Any, ...]:
    return 1, c.shape(0, 2)[1], c.scalar(1), c.scalar(2)


@op(
    "GatedRelativePositionBias",
    PURE | NO_SIZE_INPUTS,
    domain=MICROSOFT,
    half=FLOAT32,
    macs=uncountable,
)
def _gated_position_bias(c: Context) -> tuple[Dim, ...]:
    batch, length = c.shape(6, 2) if c.has(6) else c.shape(0, 3)[:2]
    return batch, c.attr("num_heads"), length, length


def _windowed(c: Context, state: tuple[Dim, ...]) -> tuple[Dim, ...]:
    return (c.attr("state_window"), *state) if c.attr("state_window") else state


@op(
    "LinearAttention",
    PURE | NO_SIZE_INPUTS,
    domain=MICROSOFT,
    half=FLOAT32,
    macs=linear_attention_macs,
)
def _linear_attention(c: Context) -> list[Any]:
    batch, length, hidden = c.shape(0, 3)
    queries, count = c.attr("q_num_heads"), c.attr("kv_num_heads")
    size = c.shape(2, 3)[2] // count
    state = _windowed(c, (batch, count, hidden // queries, size))
    return [(batch, length, max(queries, count) * size), Fact(c[3 if c.has(3) else 0].dtype, state)]


def _gated_delta_macs(n: Sized) -> int:
    return state_macs(n, n.results(), n.shape(0 if n.c.has(1) else 6)[-1])


@op("GatedDeltaNet", PURE | NO_SIZE_INPUTS, domain=MICROSOFT, half=FLOAT32, macs=_gated_delta_macs)
def _gated_delta_net(c: Context) -> list[Any]:
    state = c[6].shape
    if c.has(2):
        *lead, queries, key_size = c.shape(0)
        count, size = c.shape(2)[-2:]
        output = (*lead, c.known.maximum(queries, count), size)
        batch = c.shape(3, 1)[0] - 1 if c.has(3) else lead[0] if len(lead) == 2 else None
        state = state or (batch, count, size, key_size)
    else:  # the first input holds queries and keys, with one count of heads, and the values
        *lead, merged = c.shape(0)
        _, count, size, key_size = state = c.shape(6, 4)
        queries = (merged - count * size) // (2 * key_size)
        output = (*lead, c.known.maximum(queries, count), size)
    return [output, state, (state[0], None if c.attr("state_update_capacity") else 0)]


@op("CausalConvWithState", PROJECTS, domain=MICROSOFT, half=FLOAT32, macs=conv_macs)
def _causal_conv(c: Context) -> list[Any]:
    shape = c.shape(0)
    channels, *_, kernel = c.shape(1)
    length = (kernel - 1) * c.attr("dilation", 1)
    output = (*shape[:-1], c.attr("input_channels")) if c.attr("input_channels") else shape
    if c.has(3):
        state = c[3].shape
    elif c.attr("ndim") != 1 or not {"state_length", "state_channels_last"}.isdisjoint(
        c.attributes
    ):
        state = None
        c.reason = "the layout of its state is not known" if c.output_count > 1 else None
    elif c.attr("channels_last"):
        state = _windowed(c, (shape[0], length, *output[2:]))
    else:
        state = _windowed(c, (shape[0], channels, length))
    return [output, state, (shape[0], c.attr("state_update_capacity", 0), channels)]


@op("VarlenCausalConvWithState", PROJECTS, domain=MICROSOFT, half=FLOAT32, macs=conv_macs)
def _packed_causal_conv(c: Context) -> list[Any]:
    batch, channels, _ = state = c.shape(4, 3)
    return [c.shape(0, 2), state, (batch, c.attr("state_update_capacity", 0), channels)]
