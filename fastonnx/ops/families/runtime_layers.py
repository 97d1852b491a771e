"""onnxruntime's normalisations, embeddings, recurrent layers and searches."""

from __future__ import annotations

from functools import partial
from typing import Any

from fastonnx._core.schema.dtypes import DataType
from fastonnx._core.shapes.formulas import Dim
from fastonnx._core.shapes.inferrer import Context, Fact
from fastonnx.ops.counting import Sized, uncountable
from fastonnx.ops.definitions import MICROSOFT, op
from fastonnx.ops.families.control import may_not_run
from fastonnx.ops.families.normalizations import layer_norm_shapes
from fastonnx.ops.families.recurrent import recurrent_macs
from fastonnx.ops.numerics import ADDS_SKIP, BOUNDED, FLOAT32, QUANTIZED, RMS_NORM, WORKS
from fastonnx.ops.operands import same_shape, shaped_like
from fastonnx.ops.traits import NO_MACS, NO_SIZE_INPUTS, PLAIN, PURE, RANDOM
from fastonnx.ops.weights import weights_at

op("SimplifiedLayerNormalization", PLAIN, half=WORKS | RMS_NORM, gain_input=1)(layer_norm_shapes)


@op("SkipLayerNormalization", PLAIN, domain=MICROSOFT, half=WORKS | BOUNDED, gain_input=2)
@op(
    "SkipSimplifiedLayerNormalization",
    PLAIN,
    domain=MICROSOFT,
    half=WORKS | RMS_NORM | ADDS_SKIP,
    gain_input=2,
)
def _skip_normalization(c: Context) -> list[Any]:
    *lead, hidden = c.shape(0)
    for index in range(2, len(c)):
        if c[index].shape is not None:
            message = f"{{{index}}} must be as long as the last axis of {{0}}"
            hidden = c.equal(hidden, c.shape(index, 1)[0], message)
    shape, statistics = (*lead, hidden), (*lead, 1)
    return [shape, statistics, statistics, shape]


op("BranchwiseRMSNorm GatedRMSNorm GroupNorm", PLAIN, domain=MICROSOFT, half=FLOAT32)(same_shape)
op("QOrderedGelu QOrderedLayerNormalization", PLAIN, domain=MICROSOFT, half=FLOAT32 | QUANTIZED)(
    same_shape
)
op("SkipGroupNorm", PLAIN, domain=MICROSOFT, half=FLOAT32)(shaped_like(0, 0))
op("BiasAdd BiasSoftmax", PLAIN, domain=MICROSOFT, half=FLOAT32)(same_shape)
op("BiasDropout", RANDOM | NO_MACS | NO_SIZE_INPUTS, domain=MICROSOFT, half=FLOAT32)(
    shaped_like(0, 0)
)
op(
    "GatedAdd",
    PURE | NO_SIZE_INPUTS,
    domain=MICROSOFT,
    half=FLOAT32,
    macs=lambda n: n.count(2) if n.c.has(3) else 0,
)(same_shape)
op("NGramRepeatBlock", PLAIN, domain=MICROSOFT, half=FLOAT32)(shaped_like(1))


@op(
    "EmbedLayerNormalization",
    PLAIN,
    domain=MICROSOFT,
    half=WORKS,
    weights=weights_at(2, 3, channel_axis=0),
)
@op(
    "QEmbedLayerNormalization",
    PLAIN,
    domain=MICROSOFT,
    half=FLOAT32 | QUANTIZED,
    weights=weights_at(2, 3, channel_axis=0),
)
def _embedding_normalization(c: Context) -> list[Any]:
    batch, length = c.shape(0, 2)
    shape = batch, length, c.shape(2, 2)[1]
    return [shape, (batch,), shape]


@op("TorchEmbedding", PLAIN, domain=MICROSOFT, half=FLOAT32)
def _embedding(c: Context) -> tuple[Dim, ...]:
    return *c.shape(1), c.shape(0, 2)[1]


def _word_conv_macs(n: Sized) -> int:
    words, letters = n.shape(0)
    return words * (letters - n.shape(1)[2] + 1) * n.count(1)


@op(
    "WordConvEmbedding", PURE | NO_SIZE_INPUTS, domain=MICROSOFT, half=FLOAT32, macs=_word_conv_macs
)
def _word_embedding(c: Context) -> tuple[Dim, ...]:
    return c.shape(0, 2)[0], c.shape(1, 4)[0]


@op("BiasSplitGelu", PLAIN, domain=MICROSOFT, half=FLOAT32)
def _halved(c: Context) -> tuple[Dim, ...]:
    *lead, hidden = c.shape(0)
    return *lead, hidden // 2


@op("SwiGLU", PLAIN, domain=MICROSOFT, half=FLOAT32)
def _swiglu(c: Context) -> tuple[Dim, ...]:
    return c.shape(0) if c.has(1) else _halved(c)


@op(
    "DynamicQuantizeLSTM",
    PURE | NO_SIZE_INPUTS,
    domain=MICROSOFT,
    half=FLOAT32 | QUANTIZED,
    macs=recurrent_macs,
)
@op("AttnLSTM", PURE | NO_SIZE_INPUTS, domain=MICROSOFT, half=FLOAT32, macs=uncountable)
def _lstm(c: Context) -> list[Any]:
    length, batch, _ = c.shape(0, 3)
    state = 1 + (c.attr("direction") == "bidirectional"), batch, c.attr("hidden_size")
    return [(length, *state), state, state]


def _infer_decoders(c: Context) -> None:
    """A search's subgraphs get what they declare of their inputs."""
    inferrer = c.inferrer
    unknown = inferrer.settled(inferrer.unknown, c.known.marked(behind_unknown=True))
    with may_not_run(c):
        for body in inferrer.index.subgraphs(c.node):
            inferrer.run(body, [unknown] * len(body.inputs))


@op("GreedySearch", PURE | NO_MACS, domain=MICROSOFT, half=FLOAT32, size_inputs="max_length")
@op("Sampling", RANDOM | NO_MACS, domain=MICROSOFT, half=FLOAT32, size_inputs="max_length")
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


_BEAM_SIZES = "max_length num_beams num_return_sequences"
op("BeamSearch", PURE | NO_MACS, domain=MICROSOFT, half=FLOAT32, size_inputs=_BEAM_SIZES)(
    partial(_beam_search, 2)
)
op("WhisperBeamSearch", PURE | NO_MACS, domain=MICROSOFT, half=FLOAT32, size_inputs=_BEAM_SIZES)(
    partial(_beam_search, 3)
)
