"""Folds what scales, shifts or pads into the Conv, ConvTranspose or Gemm beside it."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

from fastonnx._core.records.tensor import Tensor
from fastonnx._core.schema.dtypes import DataType
from fastonnx.diagnostics import OnnxError
from fastonnx.ops.evaluation import np
from fastonnx.ops.view import NotConstant
from fastonnx.rewriting.rewriter import Rewriter
from fastonnx.rewriting.rules import apply_rules, rule
from fastonnx.rewriting.values import RuleNode, Value
from fastonnx.transforms.simplifying.folded_tensors import row_blocks, scaled
from fastonnx.transforms.simplifying.last_bits import LastBits
from fastonnx.transforms.simplifying.state import PassState

if TYPE_CHECKING:
    from numpy.typing import NDArray

_LAYERS = ("Conv", "ConvTranspose", "Gemm")
_AFFINE = ("BatchNormalization", "Mul", "Div", "Add", "Sub")
NUMPY_FLOATS = (DataType.FLOAT16, DataType.FLOAT, DataType.DOUBLE)
NUMPY_BROADCASTING = 7  # the first opset that has it
# A shift of the input becomes a bias, and the two may then cancel. This bounds the error of that.
_MAX_CANCELLATION_ERROR = 1e-5


class _Affine(NamedTuple):
    """A node that gives `source * scale + shift`, with a number of each for every channel."""

    source: Value
    scale: NDArray[Any]
    shift: NDArray[Any]


def floats_of(value: Value) -> NDArray[Any]:
    """Read a constant as doubles. For any other value, the rule leaves its node alone."""
    if (tensor := value.constant) is None or tensor.dtype not in NUMPY_FLOATS:
        raise NotConstant
    try:
        return tensor.numpy().astype(np.float64)
    except OnnxError:
        raise NotConstant from None


def _per_channel(value: Value, rank: int, channels: int) -> NDArray[Any]:
    """Read a constant that varies along no axis but the channels', and adds no axis."""
    if (tensor := value.constant) is None or len(tensor.shape) > rank:
        raise NotConstant
    shape = (1,) * (rank - len(tensor.shape)) + tensor.shape
    if tensor.size != shape[1] or tensor.size not in (1, channels):
        raise NotConstant
    return np.broadcast_to(floats_of(value).ravel(), channels)


def scales_channels(n: RuleNode) -> bool:
    """Return whether a BatchNormalization only applies stored statistics to each channel."""
    trains = n.training_mode or n.is_test == 0 or any(extra.id for extra in n.results[1:])
    return not trains and n.spatial != 0


def _affine(n: RuleNode, rank: int, channels: int) -> _Affine | None:
    if n.operator == "BatchNormalization":
        if not scales_channels(n) or any(x.shape != (channels,) for x in n.inputs[1:]):
            return None
        gain, bias, mean, variance = map(floats_of, n.inputs[1:])
        scale = gain / np.sqrt(variance + n.epsilon)
        return _Affine(n.X, scale, bias - mean * scale)
    is_first = n.constant_at(1) is None
    if n.version < NUMPY_BROADCASTING or (is_first and n.operator == "Div"):
        return None
    source, operand = (n.B, n.A) if is_first else (n.A, n.B)
    numbers, ones = _per_channel(operand, rank, channels), np.ones(channels)
    if n.operator in ("Mul", "Div"):
        return _Affine(source, numbers if n.operator == "Mul" else 1 / numbers, 0 * ones)
    if n.operator == "Sub" and not is_first:
        return _Affine(source, ones, -numbers)
    return _Affine(source, ones if n.operator == "Add" else -ones, numbers)


class _Layer:
    """A Conv, ConvTranspose or Gemm, whose weight has the channels along its first two axes."""

    def __init__(self, n: RuleNode, weight: Tensor) -> None:
        self.node, self.weight, self.rank = n, weight, len(weight.shape)
        is_gemm = n.operator == "Gemm"
        self.names = ("A", "B", "C") if is_gemm else ("X", "W", "B")
        self.groups = 1 if is_gemm else n.group
        self.alpha: float = n.alpha if is_gemm else 1.0
        self.beta: float = n.beta if is_gemm else 1.0
        self.output_axis = int(not n.transB if is_gemm else n.operator == "ConvTranspose")
        channels = weight.shape[0], weight.shape[1] * self.groups
        self.outputs, self.inputs = channels[self.output_axis], channels[1 - self.output_axis]

    @classmethod
    def of(cls, n: RuleNode | None) -> _Layer | None:
        """Return None for a quantized layer, which a runtime finds by the nodes around it."""
        if n is None or (weight := n.constant_at(1)) is None or weight.dtype not in NUMPY_FLOATS:
            return None
        if n.operator == "Gemm":
            fits = n.version >= NUMPY_BROADCASTING and len(weight.shape) == 2
        else:
            fits = len(weight.shape) > 2 and n.group > 0 and weight.shape[0] % n.group == 0
        is_quantized = n.input_at(0).made_by("DequantizeLinear")
        return cls(n, weight) if fits and weight.size and not is_quantized else None

    def bias(self) -> NDArray[Any]:
        """Return what the layer adds to each output channel."""
        value = self.node.input_at(2)
        return self.beta * _per_channel(value, 2, self.outputs) if value else np.zeros(self.outputs)

    def spread(self, numbers: NDArray[Any], axis: int) -> NDArray[Any]:
        """Lay a number for each channel along an axis of the weight, within the channel's group."""
        if axis == 0:
            return numbers[:, None]
        by_group = numbers.reshape(self.groups, -1)
        repeats = 1 if self.groups == 1 else self.weight.shape[0] // self.groups
        return by_group.repeat(repeats, axis=0)

    def response(self, shift: NDArray[Any]) -> NDArray[Any]:
        """Return what a shift of the input adds to each output, and the sum of its terms' sizes."""
        spread = np.broadcast_to(self.spread(shift, 1 - self.output_axis), self.weight.shape[:2])
        sums = np.zeros((2, self.outputs))
        for rows, block in row_blocks(self.weight):
            terms = block * spread[rows, :, None]
            channels, others = (slice(None), (0, 2)) if self.output_axis else (rows, (1, 2))
            sums[:, channels] += terms.sum(others), abs(terms).sum(others)
        return self.alpha * sums

    def update(self, factors: NDArray[Any], bias: NDArray[Any], **operands: Any) -> bool:
        """Multiply the weight and set the bias, unless that copies a weight or loses digits."""
        n, (_, weight_name, bias_name) = self.node, self.names
        if (factors != 1).any():
            if not n.input_at(1).has_one_reader or not (weight := scaled(self.weight, factors)):
                return False
            operands[weight_name] = weight
        dtype, former = self.weight.dtype.numpy(), self.bias()
        if (bias != former).any():
            # A bias that takes half of the digits may be there to round the sum, or cancel it.
            if not abs(np.append(bias, former)).max() <= np.finfo(dtype).eps ** -0.5:
                return False
            operands[bias_name] = Tensor(bias.astype(dtype))
            if self.beta != 1:
                operands["beta"] = None
        return n.update(**operands)


def _after_layer(last_bits: LastBits, n: RuleNode) -> bool:
    """(W x + b) * scale + shift is (W * scale) x + (b * scale + shift)."""
    is_first = n.operator != "BatchNormalization" and n.constant_at(1) is None
    if is_first and n.constant_at(0) is None:
        return False
    layer = _Layer.of(n.sole_source(n.input_at(int(is_first)), *_LAYERS))
    affine = layer and _affine(n, layer.rank, layer.outputs)
    if not layer or not affine or last_bits.feeds_a_comparison(n.result.id):
        return False
    factors = layer.spread(affine.scale, layer.output_axis)
    bias = layer.bias() * affine.scale + affine.shift
    return layer.update(factors, bias) and n.merge_into(layer.node)


def _before_layer(last_bits: LastBits, n: RuleNode) -> bool:
    """W (x * scale + shift) + b is (W * scale) x + (W shift + b), if no padding is shifted."""
    before = n.sole_source(n.input_at(0), *_AFFINE)
    layer = before and _Layer.of(n)
    if not before or not layer or (n.operator == "Gemm" and n.transA):
        return False
    affine = _affine(before, layer.rank, layer.inputs)
    if not affine or affine.source.made_by("DequantizeLinear"):
        return False
    shape = affine.source.shape or ()
    if len(shape) != layer.rank or shape[1] != layer.inputs:  # the constant may be what widens it
        return False
    if last_bits.feeds_a_comparison(n.result.id):
        return False
    bias = layer.bias()
    if affine.shift.any():
        if n.operator == "ConvTranspose" or (n.operator == "Conv" and _is_padded(n)):
            return False
        try:
            added, terms = layer.response(affine.shift)
        except OnnxError:
            return False
        error = abs(terms).max() * np.finfo(layer.weight.dtype.numpy()).eps
        if not error <= _MAX_CANCELLATION_ERROR:
            return False
        bias = bias + added
    factors = layer.spread(affine.scale, 1 - layer.output_axis)
    return layer.update(factors, bias, **{layer.names[0]: affine.source})


def _is_padded(conv: RuleNode) -> bool:
    return conv.auto_pad not in ("NOTSET", "VALID") or any(conv.pads or ())


@rule("Conv")
def _padding(n: RuleNode) -> bool:
    """A Conv pads with zeros itself."""
    pad = n.sole_source(n.X, "Pad")
    layer = pad and _Layer.of(n)
    if not pad or not layer or pad.version < 2 or pad.data.made_by("DequantizeLinear"):
        return False
    if pad.mode != "constant" or pad.constant_value or n.auto_pad not in ("NOTSET", "VALID"):
        return False
    rank, amounts = layer.rank, pad.pads
    axes = range(rank) if pad.axes is None else [a + rank * (a < 0) for a in pad.axes]
    if len(amounts) != 2 * len(set(axes)) or min(amounts, default=-1) < 0:
        return False
    sides = dict(zip([(end, axis) for end in (0, 1) for axis in axes], amounts, strict=False))
    added = [sides.pop((end, axis), 0) for end in (0, 1) for axis in range(2, rank)]
    own = n.pads or [0] * len(added)
    if any(sides.values()) or len(own) != len(added) or (n.auto_pad == "VALID" and any(own)):
        return False
    pads = [a + b for a, b in zip(own, added, strict=True)]
    return n.update(X=pad.data, pads=pads, auto_pad=None)


def run(rewriter: Rewriter, state: PassState) -> int:
    """A node between two layers goes into the first, since it is visited before the second."""
    nodes = rewriter.walk()[1]
    if not rewriter.of_kinds(nodes, _LAYERS):
        return 0
    last_bits = LastBits(rewriter)
    after = rule(*_AFFINE)(partial(_after_layer, last_bits))
    before = rule(*_LAYERS)(partial(_before_layer, last_bits))
    with np.errstate(all="ignore"):
        return apply_rules(rewriter, [after, _padding, before], nodes)
