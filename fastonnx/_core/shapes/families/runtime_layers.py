"""onnxruntime's normalisations, embeddings, recurrent layers and searches."""

from __future__ import annotations

from functools import partial
from typing import Any

from fastonnx._core.schema.dtypes import DataType
from fastonnx._core.shapes.families.control import may_not_run
from fastonnx._core.shapes.families.registry import MICROSOFT, rule
from fastonnx._core.shapes.formulas import Dim
from fastonnx._core.shapes.walk import Context, Fact


@rule("SimplifiedLayerNormalization")
def _rms_normalization(c: Context) -> list[Any]:
    shape = c.shape(0)
    axis = c.axis(c.attr("axis"), len(shape))
    return [shape, Fact(c.attr("stash_type"), shape[:axis] + (1,) * (len(shape) - axis))]


@rule("SkipLayerNormalization SkipSimplifiedLayerNormalization", MICROSOFT)
def _skip_normalization(c: Context) -> list[Any]:
    *lead, hidden = c.shape(0)
    for index in range(2, len(c)):
        if c[index].shape is not None:
            message = f"{{{index}}} must be as long as the last axis of {{0}}"
            hidden = c.equal(hidden, c.shape(index, 1)[0], message)
    shape, statistics = (*lead, hidden), (*lead, 1)
    return [shape, statistics, statistics, shape]


@rule("EmbedLayerNormalization QEmbedLayerNormalization", MICROSOFT)
def _embedding_normalization(c: Context) -> list[Any]:
    batch, length = c.shape(0, 2)
    shape = batch, length, c.shape(2, 2)[1]
    return [shape, (batch,), shape]


@rule("TorchEmbedding", MICROSOFT)
def _embedding(c: Context) -> tuple[Dim, ...]:
    return *c.shape(1), c.shape(0, 2)[1]


@rule("WordConvEmbedding", MICROSOFT)
def _word_embedding(c: Context) -> tuple[Dim, ...]:
    return c.shape(0, 2)[0], c.shape(1, 4)[0]


@rule("BiasSplitGelu", MICROSOFT)
def _halved(c: Context) -> tuple[Dim, ...]:
    *lead, hidden = c.shape(0)
    return *lead, hidden // 2


@rule("SwiGLU", MICROSOFT)
def _swiglu(c: Context) -> tuple[Dim, ...]:
    return c.shape(0) if c.has(1) else _halved(c)


@rule("DynamicQuantizeLSTM AttnLSTM", MICROSOFT)
def _lstm(c: Context) -> list[Any]:
    length, batch, _ = c.shape(0, 3)
    state = 1 + (c.attr("direction") == "bidirectional"), batch, c.attr("hidden_size")
    return [(length, *state), state, state]


def _infer_decoders(c: Context) -> None:
    """A search's subgraphs get what they declare of their inputs."""
    walk = c.walk
    unknown = walk.settled(walk.unknown, c.known.marked(behind_unknown=True))
    with may_not_run(c):
        for body in walk.index.subgraphs(c.node):
            walk.run(body, [unknown] * len(body.inputs))


@rule("GreedySearch Sampling", MICROSOFT)
def _greedy_search(c: Context) -> list[Any]:
    _infer_decoders(c)
    batch = c.shape(0, 2)[0]
    return [(batch, c.scalar(1)), (batch, None)]


def _beam_search(rank: int, c: Context) -> list[Any]:
    _infer_decoders(c)
    batch, kept = c.shape(0, rank)[0], c.scalar(4)
    kept = c.fresh() if kept is None else kept
    dtype = c[5].dtype or c[6].dtype
    scores = Fact(dtype, (batch, kept)), Fact(dtype, (None, batch, c.scalar(3), None))
    return [Fact(DataType.INT32, (batch, kept, c.scalar(1))), *scores]


rule("BeamSearch", MICROSOFT)(partial(_beam_search, 2))
rule("WhisperBeamSearch", MICROSOFT)(partial(_beam_search, 3))
