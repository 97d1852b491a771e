"""The standard's Attention and RotaryEmbedding, and the steps that onnxruntime's share.

Heads are laid out as (batch, head, token, element) unless a function says otherwise.
"""

from functools import reduce
from math import inf
from operator import and_
from typing import Any

from fastonnx._core.schema.dtypes import DataType
from fastonnx.rewriting.writer import FLOAT, Term, TermNode, Writer, require
from fastonnx.transforms.lowering.ways import Outputs, lowers


def split_heads(x: Term, count: int) -> Term:
    """Return (batch, token, hidden) as (batch, token, head, element)."""
    require(count and count > 0, "it does not say how many heads it has")
    return x.reshape(0, 0, count, x.size(2) // count)


def heads_first(x: Term) -> Term:
    """Swap the axes of heads and tokens."""
    return x.transpose(0, 2, 1, 3)


def merge_heads(x: Term) -> Term:
    """Return heads as (batch, token, hidden)."""
    return heads_first(x).reshape(0, 0, x.size(1) * x.size(3))


def for_each_query_head(x: Term, queries: Term) -> Term:
    """Repeat each head of keys or values for the query heads that share it."""
    if x.shape and queries.shape and x.shape[1] == queries.shape[1]:
        return x
    op, count = x.op, queries.size(1)
    return op.Gather(x, op.count_to(count) / (op.term(count) / x.size(1)), axis=1)


def scores_of(queries: Term, keys: Term, scale: Any) -> Term:
    """Return the scaled products, in float32 at least."""
    op, queries, keys = queries.op, queries.widened(), keys.widened()
    if scale is None:
        scale = (1 / op.Sqrt(op.term(queries.size(3)).cast(FLOAT))).cast(queries.type)
    keys = for_each_query_head(keys, queries).transpose(0, 1, 3, 2)
    return queries.times(scale) @ keys


def capped(scores: Term, softcap: float | None) -> Term:
    """Return scores that a soft cap has squeezed."""
    return scores.op.Tanh(scores / softcap) * softcap if softcap and softcap > 0 else scores


def rotated(x: Term, cos: Term, sin: Term, half: int, *, is_interleaved: bool) -> Term:
    """Rotate the first `half` pairs of each head by angles that broadcast to them."""
    op, end = x.op, 2 * half
    if is_interleaved:
        real, imaginary = x.slice(3, 0, end, 2), x.slice(3, 1, end, 2)
    else:
        real, imaginary = x.slice(3, 0, half), x.slice(3, half, end)
    y = op.Concat(real * cos - imaginary * sin, real * sin + imaginary * cos, axis=3)
    if is_interleaved:
        y = op.Gather(y, [at // 2 + at % 2 * half for at in range(end)], axis=3)
    return y if x.shape and x.shape[3] == end else op.Concat(y, x.slice(3, end), axis=3)


def rotary_embedding(n: TermNode, x: Term, positions: Term | None, heads: Any) -> Term:
    """Lower either RotaryEmbedding. Without positions, the caches hold a row for each token."""
    op, is_flat = x.op, x.rank == 3
    half = (n.rotary_embedding_dim or 0) // 2 or n.cos_cache.fixed(-1)
    cos, sin = (
        (op.Gather(cache, positions) if positions else cache).unsqueeze(2 if is_flat else 1)
        for cache in (n.cos_cache, n.sin_cache)
    )
    if n.cos_cache.dims[-1] != half:
        cos, sin = cos.slice(3, 0, half), sin.slice(3, 0, half)
    y = split_heads(x, heads) if is_flat else x
    y = rotated(y, cos, sin, half, is_interleaved=n.interleaved)
    return y.reshape(0, 0, x.size(2)) if is_flat else y


@lowers("RotaryEmbedding")
def _rotary_embedding(n: TermNode, op: Writer) -> Term:
    return rotary_embedding(n, n.X, n.position_ids, n.num_heads)


def _bias(n: TermNode, op: Writer, queries: Term, keys: Term, dtype: DataType) -> Term | None:
    """Return what masks add to the scores: minus infinity where a query may not look."""
    bias, length, total = n.attn_mask, queries.size(2), keys.size(2)
    if bias and bias.type == DataType.BOOL:
        bias = op.Where(bias, op.constant(0, dtype), -inf)
    elif bias:
        bias = bias.cast(dtype)
    if bias and n.version >= 24 and bias.dims[-1] != keys.dims[2]:
        bias = bias.padded(-1, total - bias.size(-1), fill=-inf)
    rows, columns, allowed = op.count_to(length).unsqueeze(1), op.count_to(total), []
    if n.nonpad_kv_seqlen:
        valid = n.nonpad_kv_seqlen.reshape(-1, 1, 1, 1)
        rows, allowed = rows + (valid - length), [columns < valid]
    elif n.past_key:
        rows += n.past_key.size(2)
    left, right = (n.attributes.get(f"{side}_window_size", -1) for side in ("left", "right"))
    if n.is_causal or right >= 0:
        allowed.append(columns < rows + (1 if n.is_causal else right + 1))
    if left >= 0:
        allowed.append(columns > rows - (left + 1))
    return op.Where(reduce(and_, allowed), bias or op.constant(0, dtype), -inf) if allowed else bias


@lowers("Attention")
def _attention(n: TermNode, op: Writer) -> Outputs:
    queries, keys, values, is_flat = n.Q, n.K, n.V, n.Q.rank == 3
    if is_flat:
        queries = heads_first(split_heads(queries, n.q_num_heads))
        keys, values = (heads_first(split_heads(x, n.kv_num_heads)) for x in (keys, values))
    keys = op.Concat(n.past_key, keys, axis=2) if n.past_key else keys
    values = op.Concat(n.past_value, values, axis=2) if n.past_value else values
    raw = scores_of(queries, keys, n.scale)
    bias, limited = _bias(n, op, queries, keys, raw.type), capped(raw, n.softcap)
    biased = limited.plus(bias)
    is_double = n.softmax_precision == DataType.DOUBLE
    weights = op.Softmax(biased.cast(DataType.DOUBLE) if is_double else biased, axis=-1)
    if bias and (n.attn_mask or n.nonpad_kv_seqlen or n.left_window_size not in (None, -1)):
        # A query that may look nowhere gives zeros.
        weights = op.Where(op.Equal(op.ReduceMax(bias, axes=[-1]), -inf), 0.0, weights)
    y = weights.cast(values.type) @ for_each_query_head(values, queries)
    require(0 <= n.qk_matmul_output_mode <= 3, "its qk_matmul_output_mode is not valid")
    shown = (raw, limited, biased, weights)[n.qk_matmul_output_mode].cast(n.Q.type)
    return (merge_heads(y) if is_flat else y).cast(n.Q.type), keys, values, shown
