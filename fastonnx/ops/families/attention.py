"""Attention, and the other operators that transformers are made of."""

from __future__ import annotations

from typing import Any

from fastonnx._core.schema.dtypes import DataType
from fastonnx._core.shapes.formulas import Dim
from fastonnx._core.shapes.inferrer import Context, Fact
from fastonnx.ops.axes import AxisMap, aligned
from fastonnx.ops.counting import Sized
from fastonnx.ops.definitions import op
from fastonnx.ops.families.control import subgraph
from fastonnx.ops.families.products import last_axis_macs
from fastonnx.ops.numerics import FLOAT32, TAKES_MASK, WORKS
from fastonnx.ops.operands import (
    chosen,
    divided,
    expect,
    named_dtype,
    never_stretches,
    positive,
    ranked,
)
from fastonnx.ops.traits import NO_SIZE_INPUTS, PLAIN, PROJECTS, PURE


def _attention_macs(n: Sized) -> int:
    """A mask saves nothing: each query meets each key."""
    keys = n.shape(1)[-2] + (n.shape(4)[2] if n.c.has(4) else 0)
    return (n.count(0) + n.results()) * keys


def state_macs(n: Sized, values: int, key_size: int) -> int:
    """A token writes its values to the state and reads it. The delta rule reads it once more."""
    return (values * (1 + ("delta" in n.attr("update_rule"))) + n.results()) * key_size


def linear_attention_macs(n: Sized) -> int:
    """Count a linear attention."""
    return state_macs(n, n.count(2), n.shape(0)[2] // n.attr("q_num_heads"))


def _head_size(c: Context, index: int, width: Dim, heads: int) -> Dim:
    return divided(c, width, heads, f"{{{index}}} does not divide into {heads} heads")


def _by_head(c: Context, index: int, rank: int, attribute: str) -> tuple[Dim, ...]:
    """Return an input's batch, heads, length and head size, which 3 axes hold packed."""
    if rank == 4:
        return c.shape(index, 4)
    (batch, length, width), heads = c.shape(index, 3), positive(c, attribute)
    return batch, heads, length, _head_size(c, index, width, heads)


def _attended(c: Context, rank: int) -> tuple[Dim, ...]:
    """Return the batch, the heads and length of queries and of keys, and both head sizes."""
    batch, heads, length, size = _by_head(c, 0, rank, "q_num_heads")
    key, value = (_by_head(c, index, rank, "kv_num_heads") for index in (1, 2))
    for ours, theirs in (batch, key[0]), (size, key[3]):
        c.equal(ours, theirs, "the queries {0} and the keys {1} differ in batch or head size")
    for ours, theirs in zip(key[:3], value, strict=False):
        c.equal(ours, theirs, "the keys {1} and the values {2} differ in batch, heads or length")
    divided(c, heads, key[1], "the heads of {0} are no multiple of those of {1}")
    return batch, heads, length, key[1], key[2], size, value[3]


def _attention_axes(n: Any) -> AxisMap:
    mask = aligned(n.input_at(3), [0, None, None, None])
    return AxisMap([[0], [0], [0], mask, [0], [0], [0]], [[0]] * 4, broadcasts=[3])


@op(
    "Attention",
    PURE | NO_SIZE_INPUTS,
    half=WORKS | TAKES_MASK,
    macs=_attention_macs,
    axes=_attention_axes,
)
def _attention(c: Context) -> list[tuple[Dim, ...]]:
    rank = len(ranked(c, next((i for i in range(3) if c[i].shape is not None), 0), 3, 4))
    batch, heads, length, key_heads, total, size, value_size = _attended(c, rank)
    if c.has(4) != c.has(5):
        raise c.fail("it needs both past keys and past values, or neither")
    if c.has(4):
        past = c.shape(4, 4)[2]
        expect(c, 4, (batch, key_heads, None, size), "[batch, heads, past, head size]", 1)
        expect(c, 5, (batch, key_heads, past, value_size), "[batch, heads, past, head size]", 2)
        total += past
    # A mask may be shorter than the keys.
    if never_stretches(c, (c[3].shape or ())[:-1], (batch, heads, length)):
        raise c.fail("the mask {3} does not broadcast to the scores of {0}")
    expect(c, 6, (batch,), "[batch]")
    return [
        (batch, heads, length, value_size) if rank == 4 else (batch, length, heads * value_size),
        (batch, key_heads, total, size),
        (batch, key_heads, total, value_size),
        (batch, heads, length, total),
    ]


@op(
    "FlexAttention",
    PURE | NO_SIZE_INPUTS,
    domain="ai.onnx.preview",
    half=FLOAT32,
    macs=_attention_macs,
)
def _flexible_attention(c: Context) -> tuple[Dim, ...]:
    batch, heads, length, _, total, _, value_size = _attended(c, 4)
    usual = c[0].dtype if c[0].dtype in (0, DataType.DOUBLE) else DataType.FLOAT
    scores = Fact(named_dtype(c, "softmax_precision", usual), (batch, heads, length, total))
    for name in "score_mod", "prob_mod":
        if name in c.attributes:
            body = subgraph(c, name)
            if len(body.inputs) != 1 or len(body.outputs) != 1:
                raise c.fail(f"its graph {name} must have one input and one output")
            c.inferrer.run(body, [c.inferrer.settled(scores, c.known)])
    return batch, heads, length, value_size


@op("LinearAttention", PURE | NO_SIZE_INPUTS, half=WORKS, macs=linear_attention_macs)
def _linear_attention(c: Context) -> list[tuple[Dim, ...]]:
    if not c.has(3):
        c.dtypes[1:] = [c[0].dtype] * (c.output_count - 1)
    chosen(c, "update_rule", "gated_delta linear gated delta")
    batch, heads, length, size = _by_head(c, 0, 3, "q_num_heads")
    key_heads = positive(c, "kv_num_heads")
    value_heads = positive(c, "v_num_heads") if c.attr("v_num_heads") else key_heads
    value_size = _head_size(c, 2, c.shape(2, 3)[2], value_heads)
    expect(c, 1, (batch, length, key_heads * size), "[batch, length, kv_num_heads*head size]")
    for index in 2, 4, 5:
        expect(c, index, (batch, length, None), "[batch, length, width]")
    state = value_heads, size, value_size
    expect(c, 3, (batch, *state), "[batch, heads, key size, value size]")
    width = (value_heads if c.attr("v_num_heads") else heads) * value_size
    return [(batch, length, width), (batch, *state), (batch, length, *state)]


def _rotary_axes(n: Any) -> AxisMap:
    """Without positions, the caches hold a row for each token of each sample."""
    return AxisMap([[0], [], [], [0]] if n.input_at(3) else [[0]] * 3, [[0]])


@op("RotaryEmbedding", PLAIN, half=WORKS, axes=_rotary_axes)
def _rotary(c: Context) -> tuple[Dim, ...]:
    shape = ranked(c, 0, 3, 4)
    size = _by_head(c, 0, len(shape), "num_heads")[3]
    rotated = c.attr("rotary_embedding_dim") or size
    c.require(size, rotated, "rotary_embedding_dim is larger than a head of {0}")
    cache = (None,) * (1 if c.has(3) else 2) + (rotated // 2,)
    for index in 1, 2:
        expect(c, index, cache, f"of {len(cache)} axes, the last of them half the rotated size")
    return shape


@op("GeGLU SwiGLU", PLAIN, half=FLOAT32)
def _gated(c: Context) -> tuple[Dim, ...]:
    shape = c.shape(1 if c[0].shape is None else 0)
    expect(c, 1, shape, "of the same shape")
    return shape


@op("GroupedMatMul", PROJECTS, half=FLOAT32, macs=last_axis_macs)
def _grouped_product(c: Context) -> tuple[Dim, ...]:
    (rows, inner), (groups, *matrix) = c.shape(0, 2), c.shape(1, 3)
    depth, columns = matrix[:: -1 if c.attr("transB") else 1]
    c.equal(inner, depth, "{0} cannot multiply {1}")
    expect(c, 2, (rows, None), "[rows, selections]")
    expect(c, 3, (groups, columns), "[groups, columns]", 1)
    return rows, c.shape(2, 2)[1], columns
