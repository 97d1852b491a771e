"""onnxruntime's attention operators, as its CPU kernels compute them."""

from functools import partial
from itertools import accumulate, pairwise
from typing import Any

from fastonnx.ops.data_types import LARGEST
from fastonnx.ops.definitions import MICROSOFT
from fastonnx.rewriting.writer import FLOAT, INT64, Term, TermNode, Writer, require
from fastonnx.transforms.lowering.attention import (
    capped,
    for_each_query_head,
    heads_first,
    merge_heads,
    rotary_embedding,
    rotated,
    scores_of,
    split_heads,
)
from fastonnx.transforms.lowering.ways import Outputs, lowers, refuse

_LOWEST = -LARGEST[FLOAT]  # unlike minus infinity, it leaves no NaN in a row that it fills
_MASK_FILTER = -10000.0


def _parts(x: Term, axis: int, sizes: Any) -> list[Term]:
    return [x.slice(axis, start, end) for start, end in pairwise([0, *accumulate(sizes)])]


def _require_returned_cache(n: TermNode) -> None:
    is_returned = not n.past_key or (n.gives(1) and n.gives(2))
    require(is_returned, "it takes a cache and returns none, and onnxruntime then misreads it")


def _unmasked(mask: Term, batch: Term, columns: Term) -> Term:
    """Return where a mask lets queries look. A list holds ends, and may go on with starts."""
    op = mask.op
    require(1 <= mask.rank <= 3, f"its mask has {mask.rank} axes")
    if mask.rank > 1:
        return (mask > 0).unsqueeze(*range(1, 5 - mask.rank))
    bounds, count = mask.cast(INT64).reshape(-1, 1, 1, 1), op.term(batch.size(0))
    if mask.dims[0] == batch.dims[0]:
        return columns < bounds
    has_starts = op.Equal(count * 2, mask.size(0)).cast(INT64)
    starts = bounds.padded(0, count).slice(0, count, count * 2) * has_starts
    return (columns < bounds.slice(0, 0, count)) & (columns + 1 > starts)


def _attend(n: TermNode, heads: list[Term], mask: Term | None, past_length: Any) -> Term:
    op, (queries, keys, values) = n.writer, heads
    scores, columns = scores_of(queries, keys, n.scale or None), op.count_to(keys.size(2))
    bias = None
    if mask:
        hidden = _MASK_FILTER if n.mask_filter_value is None else n.mask_filter_value
        bias = op.Where(_unmasked(mask, n.inputs[0], columns), op.constant(0, scores.type), hidden)
    if n.unidirectional:  # the last query sees every key, also if there are more keys than queries
        ends = op.count_to(queries.size(2)).unsqueeze(1) + 1
        is_seen = (columns < ends + past_length) | op.Equal(ends, queries.size(2))
        bias = op.Where(is_seen, bias or op.constant(0, scores.type), _LOWEST)
    weights = op.Softmax(scores.plus(n.attention_bias).plus(bias), axis=-1)
    return merge_heads(weights.cast(values.type) @ values)


@lowers(f"{MICROSOFT}::Attention")
def _attention(n: TermNode, op: Writer) -> Outputs:
    refuse(n, "do_rotary", "past_present_share_buffer", "past_sequence_length")
    sizes = n.qkv_hidden_sizes or [n.weights.fixed(1) // 3] * 3
    projected = _parts((n.input @ n.weights).plus(n.bias), 2, sizes)
    heads = [heads_first(split_heads(x, n.num_heads)) for x in projected]
    for at in (0, 1) if n.past else ():
        heads[at + 1] = op.Concat(op.Gather(n.past, at), heads[at + 1], axis=2)
    y = _attend(n, heads, n.mask_index, n.past.size(3) if n.past else 0)
    return y, op.Concat(heads[1].unsqueeze(0), heads[2].unsqueeze(0), axis=0)


@lowers(f"{MICROSOFT}::MultiHeadAttention")
def _multi_head_attention(n: TermNode, op: Writer) -> Outputs:
    refuse(n, "past_sequence_length", "cache_indirection")
    require(n.key and n.value, "its keys and values are packed")
    _require_returned_cache(n)
    given, hidden = [n.query, n.key, n.value], n.query.size(2)
    biases = _parts(n.bias, 0, [hidden, hidden, n.bias.size(0)]) if n.bias else [None] * 3
    # Keys and values that come as heads have their bias already.
    heads = [
        x if x.rank == 4 else heads_first(split_heads(x.plus(bias), n.num_heads))
        for x, bias in zip(given, biases, strict=True)
    ]
    for at, past in (1, n.past_key), (2, n.past_value):
        heads[at] = op.Concat(past, heads[at], axis=2) if past else heads[at]
    y = _attend(n, heads, n.key_padding_mask, n.past_key.size(2) if n.past_key else 0)
    return y, heads[1], heads[2]


@lowers(f"{MICROSOFT}::RotaryEmbedding")
def _rotary_embedding(n: TermNode, op: Writer) -> Term:
    refuse(n, "is_packed_batching")
    require(n.scale in (None, 1), "its scale has no simpler form")
    x, positions, heads = n.input, n.position_ids, n.num_heads
    if positions.rank < 2:  # the first token's position
        positions = (op.count_to(x.size(-2)) + positions).unsqueeze(0)
    if x.rank == 3 and not n.rotary_embedding_dim:
        heads = x.fixed(2) // (2 * n.cos_cache.fixed(1))
    return rotary_embedding(n, x, positions, heads)


def _first_places(lengths: Term, count: Any) -> Any:
    """Return where each sample's new tokens start. A first prompt is padded on the right."""
    return (lengths - count) * (lengths > count).cast(INT64)


def _cached(n: TermNode, lengths: Term, keys: Term, values: Term) -> list[Term]:
    """Return both caches: a sample's past, then its new tokens, then zeros."""
    op, count, caches = n.writer, keys.size(1), []
    length = n.total_sequence_length.cast(INT64).reshape(1)
    if n.past_key:
        room = op.term(n.past_key.size(2))
        length = op.Where(room > length, room, length)
    offsets = op.count_to(length) - _first_places(lengths, count)
    firsts = op.count_to(keys.size(0)).unsqueeze(1) * count
    places = op.Where((offsets > -1) & (offsets < count), firsts + offsets, -1)
    is_past = (offsets < 0).unsqueeze(1, 3)
    for past, new in (n.past_key, keys), (n.past_value, values):
        tokens = new.reshape(-1, new.size(2), new.size(3)).padded(0, 1)  # the last one is zeros
        cache = heads_first(op.Gather(tokens, places))
        caches.append(op.Where(is_past, past.padded(2, length - room), cache) if past else cache)
    return caches


def _turned(n: TermNode, rows: Term, queries: Term, keys: Term) -> tuple[Term, Term]:
    """Rotate queries and keys. In a first prompt, only the very first position counts."""
    op, positions, count = n.writer, rows, queries.size(1)
    require(n.cos_cache and n.sin_cache, "it rotates without a cache of angles")
    if given := n.position_ids:
        is_prompt = op.Equal(n.total_sequence_length.cast(INT64), count)
        positions = op.Where(is_prompt, given.reshape(-1).slice(0, 0, 1) + rows, given)
    angles = [op.Gather(cache, positions).unsqueeze(2) for cache in (n.cos_cache, n.sin_cache)]
    turn = partial(rotated, half=n.cos_cache.fixed(1), is_interleaved=n.rotary_interleaved)
    if keys.dims[1] == queries.dims[1]:
        return turn(queries, *angles), turn(keys, *angles)
    # A layer that shares another's cache has no new keys.
    return turn(queries, *angles), turn(keys, *(x.slice(1, 0, keys.size(1)) for x in angles))


@lowers(f"{MICROSOFT}::GroupQueryAttention")
def _group_query_attention(n: TermNode, op: Writer) -> Outputs:
    """Each sample has its own length, and the cache may be a buffer with room to spare."""
    refuse(n, "k_scale", "v_scale", "k_quant_type", "v_quant_type", "kv_cache_bit_width")
    refuse(n, "q_norm_weight", "k_norm_weight", "query_seqlens", "sliding_window_cache")
    require(n.local_window_size, "its window is empty")
    _require_returned_cache(n)
    counts = n.num_heads, n.kv_num_heads, n.kv_num_heads
    if n.key:
        queries, keys, values = map(split_heads, (n.query, n.key, n.value), counts)
    else:
        queries, keys, values = _parts(split_heads(n.query, sum(counts)), 2, counts)
    count, lengths = n.query.size(1), n.seqlens_k.cast(INT64).reshape(-1, 1) + 1
    rows = _first_places(lengths, count) + op.count_to(count)
    queries, keys = _turned(n, rows, queries, keys) if n.do_rotary else (queries, keys)
    queries, (keys, values) = heads_first(queries), _cached(n, lengths, keys, values)
    scores = capped(scores_of(queries, keys, n.scale or None), n.softcap)
    if bias := n.attention_bias:
        scores = scores.plus(bias.padded(3, keys.size(2) - bias.size(3)))
    ends = (op.Where(rows < lengths, rows + 1, lengths) if n.causal else lengths).unsqueeze(1, 3)
    columns = op.count_to(keys.size(2))
    is_seen = columns < ends
    if n.local_window_size > 0:
        is_seen &= columns > ends - (n.local_window_size + 1)
    weights = _softmax_with_sink(n, op.Where(is_seen, scores, _LOWEST)).cast(values.type)
    return merge_heads(weights @ for_each_query_head(values, queries)), keys, values


def _softmax_with_sink(n: TermNode, scores: Term) -> Term:
    """A sink is one more score, whose share of the weight goes nowhere."""
    op = n.writer
    if not n.head_sink and n.smooth_softmax != 1:
        return op.Softmax(scores, axis=-1)
    if n.head_sink:  # only the differences between scores count
        scores -= n.head_sink.cast(scores.type).unsqueeze(1, 2)
    return op.Softmax(scores.padded(3, 1), axis=-1).slice(3, 0, -1)
