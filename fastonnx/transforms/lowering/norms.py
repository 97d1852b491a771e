"""Normalisations. Their statistics are computed in float32 at least."""

from collections.abc import Sequence
from typing import Any

from fastonnx._core.schema.dtypes import DataType
from fastonnx.ops.definitions import MICROSOFT
from fastonnx.rewriting.writer import Term, TermNode, Writer, require
from fastonnx.transforms.lowering.ways import Outputs, lowers
from fastonnx.transforms.simplifying.layers import scales_channels


def _stashed(n: TermNode) -> Term:
    is_double = n.attributes.get("stash_type") == DataType.DOUBLE
    return Term.cast(n.inputs[0], DataType.DOUBLE) if is_double else Term.widened(n.inputs[0])


def _axes_from(x: Term, axis: int) -> list[int]:
    return [*range(axis if axis < 0 else axis - x.rank, 0)]


def _root_mean_square(x: Term, axes: Sequence[int], epsilon: float) -> Term:
    return x.op.Sqrt(x.op.ReduceMean(x * x, axes=axes) + epsilon)


def _standardised(x: Term, axes: Sequence[int], epsilon: float) -> tuple[Term, Term, Term]:
    """Return the result, the mean and the deviation."""
    mean = x.op.ReduceMean(x, axes=axes)
    centred = x - mean
    deviation = _root_mean_square(centred, axes, epsilon)
    return centred / deviation, mean, deviation


def _by_channel(x: Term, vector: Term) -> Term:
    return vector.reshape(-1, *[1] * (x.rank - 2)) if x.rank > 2 else vector


@lowers("LayerNormalization")
def _layer_norm(n: TermNode, op: Writer) -> Outputs:
    y, mean, deviation = _standardised(_stashed(n), _axes_from(n.X, n.axis), n.epsilon)
    y = (y.cast(n.Scale.type) * n.Scale).plus(n.B)
    return y, mean.cast(n.stash_type), (1 / deviation).cast(n.stash_type)


@lowers("RMSNormalization", "SimplifiedLayerNormalization")
def _rms_norm(n: TermNode, op: Writer) -> Outputs:
    x = _stashed(n)
    root = _root_mean_square(x, _axes_from(x, n.axis), n.epsilon)
    return (x / root).cast(n.scale.type) * n.scale, (1 / root).cast(n.stash_type)


@lowers("GroupNormalization")
def _group_norm(n: TermNode, op: Writer) -> Any:
    """Until opset 21, scale and bias were by group."""
    x = n.X
    y = _standardised(_stashed(n).reshape(0, n.num_groups, -1), [-1], n.epsilon)[0].cast(x.type)
    if n.version < 21:
        return (y * n.scale.unsqueeze(1) + n.bias.unsqueeze(1)).reshape(x.sizes())
    return y.reshape(x.sizes()) * _by_channel(x, n.scale) + _by_channel(x, n.bias)


@lowers("InstanceNormalization")
def _instance_norm(n: TermNode, op: Writer) -> Term:
    x = n.input
    y = _standardised(x.widened(), _axes_from(x, 2), n.epsilon)[0].cast(x.type)
    return y * _by_channel(x, n.scale) + _by_channel(x, n.B)


@lowers("BatchNormalization")
def _batch_norm(n: TermNode, op: Writer) -> Any:
    require(scales_channels(n), "it is training, or has statistics for each place")
    x = n.X.widened()
    scale, bias, mean, variance = (operand.cast(x.type) for operand in n.inputs[1:])
    factor = scale / op.Sqrt(variance + n.epsilon)
    centred = x + _by_channel(x, mean * -1)
    return (centred * _by_channel(x, factor) + _by_channel(x, bias)).cast(n.X.type)


@lowers("MeanVarianceNormalization")
def _mean_variance_norm(n: TermNode, op: Writer) -> Any:
    require(n.version >= 9, "it is onnxruntime's early form")
    x, axes = n.X.widened(), n.axes or None
    centred = x - op.ReduceMean(x, axes=axes)
    deviation = op.Sqrt(op.ReduceMean(centred * centred, axes=axes))
    return (centred / (deviation + n.attributes.get("epsilon", 1e-9))).cast(n.X.type)


@lowers(f"{MICROSOFT}::SkipLayerNormalization", f"{MICROSOFT}::SkipSimplifiedLayerNormalization")
def _skip_norm(n: TermNode, op: Writer) -> Outputs:
    total = (n.input + n.skip).plus(n.bias)
    if "Simplified" in n.operator:
        return op.RMSNormalization(total, n.gamma, epsilon=n.epsilon), None, None, total
    return op.LayerNormalization(total, n.gamma, n.beta, epsilon=n.epsilon), None, None, total


@lowers(f"{MICROSOFT}::EmbedLayerNormalization")
def _embed_norm(n: TermNode, op: Writer) -> Outputs:
    positions = n.position_ids or op.count_to(n.input_ids.size(1))
    total = op.Gather(n.word_embedding, n.input_ids) + op.Gather(n.position_embedding, positions)
    if n.segment_ids and n.segment_embedding:
        total += op.Gather(n.segment_embedding, n.segment_ids)
    is_token = op.Equal(n.mask, 1).cast(DataType.INT32) if n.mask else n.input_ids * 0
    lengths = op.ReduceSum(is_token, axes=[1], keepdims=0)
    return op.LayerNormalization(total, n.gamma, n.beta, epsilon=n.epsilon), lengths, total
