"""A model's layers with the widths chosen for them, from which the quantised model is made."""

from __future__ import annotations

from collections import Counter

from fastonnx._faults import Fault
from fastonnx.diagnostics import Code, OnnxError
from fastonnx.model.model import Model
from fastonnx.rewriting.rewriter import Rewriter
from fastonnx.transforms.keeping import Keep
from fastonnx.transforms.quantizing.bands import BandCache
from fastonnx.transforms.quantizing.choices import choose
from fastonnx.transforms.quantizing.encoding import encoded
from fastonnx.transforms.quantizing.layers import (
    MIN_WEIGHTS,
    WEIGHT_TYPES,
    Layer,
    Skipped,
    find_layers,
    kept_weights,
    readers_of,
    stored_weights,
)
from fastonnx.transforms.quantizing.nodes import write_blocks, write_channels
from fastonnx.transforms.simplifying.pipeline import PASSES, simplify

_ALREADY = Fault(
    Code.UNSUPPORTED_FEATURE,
    "the model is quantised already, and has no other weight to quantise{reasons}",
    "start from the float model",
)
_NOTHING = Fault(
    Code.UNSUPPORTED_FEATURE,
    "the model has no weight to quantise{reasons}",
    f"that takes a float constant of {MIN_WEIGHTS:,} elements or more, in a product, a convolution "
    "or a lookup; if nodes compute the weights, simplify the model first",
)


class Plan:
    """What becomes of each weight. Change a layer's `bits` at will, and ask for `model` again.

    Attributes:
        source: The float model, whose index numbers the layers' nodes and values.
        layers: The weights that can be quantised.
    """

    min_weights = MIN_WEIGHTS

    def __init__(self, model: Model, bits: int, block_size: int, keep: Keep | None) -> None:
        rewriter = Rewriter(model, runtime_operators=True)
        kept_names = set()
        if _passes_weights_to_functions(rewriter):
            kept_names = kept_weights(rewriter, keep, self.min_weights)  # inlining drops calls
            model = simplify(model, skip=PASSES.keys() - {"inline"})
            rewriter = Rewriter(model, runtime_operators=True)
        self.source = model
        layers, self._unfit = find_layers(rewriter, keep, kept_names, self.min_weights)
        self._choose(rewriter, layers, bits, block_size)
        self.layers = [layer for layer in layers if layer.bits]
        self._unfit += _left_alone(layers, "too small to gain")
        if not self.layers:
            raise self._nothing_to_do(rewriter)

    @property
    def skipped(self) -> list[Skipped]:
        """The large float tensors that stay as they are."""
        return self._unfit + _left_alone(self.layers, "too sensitive")

    @property
    def computed_in_float(self) -> list[Skipped]:
        """The layers that are stored as codes, but do not run on them as their scheme would."""
        layers = (layer for layer in self.layers if layer.bits and layer.why_float)
        return [Skipped(layer.name, layer.tensor.nbytes, layer.why_float) for layer in layers]

    def model(self) -> Model:
        """Return the model with each layer at its present width. No weight is read."""
        rewriter, cache = Rewriter(self.source, runtime_operators=True), BandCache()
        self._write(rewriter, cache)
        return rewriter.model()

    def _choose(self, rewriter: Rewriter, layers: list[Layer], bits: int, block_size: int) -> None:
        choose(rewriter, layers, bits, block_size)

    def _write(self, rewriter: Rewriter, cache: BandCache) -> None:
        for layer in self.layers:
            if layer.bits and layer.block_size:
                tensors = encoded(layer, layer.bits, cache)
                write_blocks(rewriter, layer, tensors, layer.bits)
            elif layer.bits and not layer.in_integers:
                for own in layer, *layer.copies:
                    write_channels(rewriter, own, encoded(own, layer.bits, cache))

    def _nothing_to_do(self, rewriter: Rewriter) -> OnnxError:
        counts = Counter(skipped.reason for skipped in self.skipped).most_common(3)
        reasons = ", ".join(f"{count:,} {reason}" for reason, count in counts)
        fault = _ALREADY if is_quantized(rewriter) else _NOTHING
        return fault.error(reasons=reasons and f" (left alone: {reasons})")


def is_quantized(rewriter: Rewriter) -> bool:
    """Return whether a model stores some weight as codes."""
    dtypes = {tensor.dtype for _, tensor in stored_weights(rewriter)}.difference(WEIGHT_TYPES)
    return any(dtype.bitwidth in (2, 4, 8, 16) and dtype.name != "BOOL" for dtype in dtypes)


def _left_alone(layers: list[Layer], reason: str) -> list[Skipped]:
    floats = (own for layer in layers if not layer.bits for own in (layer, *layer.copies))
    large = (layer for layer in floats if layer.tensor.size >= MIN_WEIGHTS)
    return [Skipped(own.name, own.tensor.nbytes, own.why_float or reason) for own in large]


def _passes_weights_to_functions(rewriter: Rewriter) -> bool:
    """A function's nodes serve all its calls, so they cannot take one weight's form."""
    editor = rewriter.editor
    weights = stored_weights(rewriter) if editor.functions else ()
    readers = (node for value, _ in weights for node in readers_of(rewriter, value))
    return any(editor.operator(node).callee for node in readers)
