"""Chooses the form and the width of each layer, from the graph alone."""

from collections.abc import Iterator
from math import prod

from fastonnx._core.records.tensor import Tensor
from fastonnx.ops.definitions import definition_of, traits_of
from fastonnx.ops.traits import ELEMENTWISE, RESHAPES
from fastonnx.ops.weights import Role
from fastonnx.rewriting.rewriter import Rewriter
from fastonnx.transforms.quantizing.layers import WEIGHT_TYPES, Layer

BLOCK_SIZES = 16, 32, 64, 128, 256  # with larger ones, some onnxruntimes silently give zeros

_MIN_VOCABULARY = 4096
_SMALL_LAYER = 1 << 16
_MAX_STEPS = 6  # nodes between a layer and the norm before it, or the output after it


def choose(rewriter: Rewriter, layers: list[Layer], bits: int, block_size: int) -> None:
    """Fill in each layer's form, `bits` and `gains`, for a scheme of this many bits."""
    tables = [layer for layer in layers if Role.TABLE in layer.roles]
    largest_table = max(tables, key=lambda layer: layer.tensor.size, default=None)
    for layer in layers:
        is_spectral = may_be_spectral(rewriter, layer)
        takes_codes = layer.is_matrix and not is_spectral
        layer.block_size = _fitting_block(layer.depth, block_size) if takes_codes else 0
        if not layer.block_size:
            compute_in_float(layer, block_size, is_spectral)
        elif Role.TABLE in layer.roles:
            # Other tables hold positions or angles, and a tied one is also the output head.
            is_vocabulary = layer is largest_table and layer.channels >= _MIN_VOCABULARY
            layer.bits = bits if is_vocabulary and layer.roles == {Role.TABLE} else 8
        else:
            is_head = len(layers) > 1 and any(_gives_output(rewriter, u.node) for u in layer.uses)
            layer.bits = 8 if is_head else bits
            gains = (input_gain(rewriter, use.node, layer.depth) for use in layer.uses)
            layer.gains = [gain for gain in gains if gain is not None]


def compute_in_float(layer: Layer, block_size: int, is_spectral: bool = False) -> None:
    """Have a layer stored as codes, and turned back into floats for its nodes."""
    layer.bits = _float_layer_bits(layer, is_spectral)
    layer.group_size = _fitting_group(layer, block_size) if layer.bits == 8 else 0


def _fitting_block(depth: int, largest: int) -> int:
    """Return the largest block size that adds little padding to a channel, or 0 if none does."""
    sizes = (size for size in BLOCK_SIZES if size <= largest and -depth % size <= depth / 4)
    return max(sizes, default=0)


def _fitting_group(layer: Layer, largest: int) -> int:
    """Return the largest group size that divides a channel's run of weights, or 0 if none does.

    A few weights of a channel are often several times larger than the rest. With one scale for
    the channel, they would coarsen them all.
    """
    run = prod(layer.tensor.shape[layer.channel_axis + 1 :])
    return max((size for size in range(16, largest + 1) if run % size == 0), default=0)


def may_be_spectral(rewriter: Rewriter, layer: Layer) -> bool:
    """Return whether a layer may be part of a spectrogram, whose quiet bands 8 bits would drown.

    A Fourier basis filters a single signal, and a bank of mel filters comes before a logarithm.
    """
    if Role.FILTER in layer.roles:
        return layer.tensor.shape[1] == 1
    after = (rewriter.kind(node) for use in layer.uses for node in _chain(rewriter, use.node))
    return next((kind for kind in after if kind in ("Log", "Softmax", "Sigmoid")), "") == "Log"


def _float_layer_bits(layer: Layer, is_spectral: bool) -> int | None:
    """Return 16 bits for a small or spectral layer, and else 8; or None if that saves nothing.

    Rounding a layer does about the same harm whatever its size, and compact convolutional models
    have dozens of small ones, whose errors the later layers amplify.
    """
    bits = 16 if layer.tensor.size < _SMALL_LAYER or is_spectral else 8
    return bits if bits * layer.depth + 32 < layer.tensor.dtype.bitwidth * layer.depth else None


def _gives_output(rewriter: Rewriter, node: int) -> bool:
    """Return whether a node's result is an output, but for a bias, a cap or a softmax.

    At 4 bits, that one layer of a language model does half as much harm as all the others.
    """
    *_, last = _chain(rewriter, node)
    value = rewriter.editor.outputs(last)[0]
    return rewriter.is_returned(value) and not rewriter.editor.owner(value).is_function


def _chain(rewriter: Rewriter, node: int) -> Iterator[int]:
    """Yield a node, and those after it that only apply a constant, a function or a softmax."""
    editor = rewriter.editor
    for _ in range(_MAX_STEPS):
        yield node
        value = editor.outputs(node)[0]
        if rewriter.is_returned(value) or not rewriter.has_one_reader(value):
            return
        node = editor.uses(value)[0][0]
        operator = rewriter.kind(node)
        others = (other for other in editor.inputs(node) if other and other != value)
        is_alone = traits_of(operator) & ELEMENTWISE and all(map(rewriter.constant, others))
        if not (is_alone or operator in ("Softmax", "LogSoftmax")):
            return


def input_gain(rewriter: Rewriter, product: int, depth: int) -> Tensor | None:
    """Return the vector that has scaled a product's input: a norm's gain, fused or written out."""
    editor = rewriter.editor
    value = editor.inputs(product)[0]

    def vector(value: int) -> Tensor | None:
        tensor = rewriter.constant(value) if value else None
        fits = (
            tensor
            and tensor.dtype in WEIGHT_TYPES
            and tensor.shape[-1:] == (depth,) == (tensor.size,)
        )
        return tensor if fits else None

    for _ in range(_MAX_STEPS):
        node = editor.producer(value)
        if (
            node is None
            or not (operator := rewriter.kind(node))
            or editor.outputs(node)[0] != value
        ):
            return None
        inputs, definition = editor.inputs(node), definition_of(operator)
        if definition.gain_input is not None:
            return vector(inputs[definition.gain_input])
        if operator == "Mul":
            return vector(inputs[0]) or vector(inputs[1])
        if operator == "Add" and any(map(vector, inputs)):
            value = inputs[bool(vector(inputs[0]))]
        elif operator == "Cast" or definition.traits & RESHAPES:
            value = inputs[0]
        else:
            return None
    return None
