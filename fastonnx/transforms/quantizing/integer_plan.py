"""What the schemes share that compute in integers, with standard operators."""

from __future__ import annotations

from abc import ABC, abstractmethod

from fastonnx._faults import Fault
from fastonnx.diagnostics import Code, UnsupportedError
from fastonnx.model.model import Model, imports_of
from fastonnx.rewriting.rewriter import Rewriter
from fastonnx.transforms.opsets.conversion import convert_opset
from fastonnx.transforms.quantizing.choices import compute_in_float, may_be_spectral
from fastonnx.transforms.quantizing.layers import MIN_WEIGHTS, Layer
from fastonnx.transforms.quantizing.plan import Plan

_SHORTEST_WINDOW = 64  # of a spectrogram; the first filters for grey pictures are smaller

_OLD_OPSET = Fault(
    Code.UNSUPPORTED_FEATURE,
    "this scheme needs opset {needed}, and the model cannot be converted to it: {cause}",
    "export the model at a newer opset, or take the scheme int8",
)


class IntegerPlan(Plan, ABC):
    """Layers that cannot run in integers are only stored in them, as with the scheme `int8`."""

    @property
    def integer_layers(self) -> list[Layer]:
        """The layers whose nodes take codes."""
        return [layer for layer in self.layers if layer.in_integers]

    def _choose(self, rewriter: Rewriter, layers: list[Layer], bits: int, block_size: int) -> None:
        self._block_size = block_size
        for layer in layers:
            layer.bits, layer.in_integers = bits, True
            if may_be_spectral(rewriter, layer) and layer.depth >= _SHORTEST_WINDOW:
                self._leave_in_float(layer, "part of a spectrogram", is_spectral=True)
            elif reason := self._why_float(rewriter, layer):
                self._leave_in_float(layer, reason)

    def _leave_in_float(self, layer: Layer, reason: str, is_spectral: bool = False) -> None:
        layer.in_integers, layer.why_float = False, reason
        compute_in_float(layer, self._block_size, is_spectral)
        if layer.tensor.size < MIN_WEIGHTS:
            layer.bits = None

    @abstractmethod
    def _why_float(self, rewriter: Rewriter, layer: Layer) -> str:
        """Return why a layer cannot run in integers, or nothing if it can."""


def at_opset(model: Model, needed: int) -> Model:
    """Return a model whose opset is at least this one."""
    if all(opsets.get("", needed) >= needed for opsets in imports_of(model)):
        return model
    try:
        return convert_opset(model, needed)
    except UnsupportedError as error:
        raise _OLD_OPSET.error(needed=needed, cause=error.diagnostic.message) from None
