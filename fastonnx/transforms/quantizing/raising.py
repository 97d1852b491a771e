"""Raises the most harmful layers of a plan to more bits, until its outputs meet an error bound."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from fastonnx.model.model import Model
from fastonnx.running.bounding import Unit, levels_within
from fastonnx.running.runner import Progress
from fastonnx.running.samples import Samples
from fastonnx.transforms.quantizing.layers import Layer
from fastonnx.transforms.quantizing.plan import Plan


class _Form(NamedTuple):
    """The fields of a layer that say how it is stored and computed."""

    bits: int | None
    block_size: int = 0
    group_size: int = 0
    in_integers: bool = False

    @property
    def harm(self) -> float:
        """Each further bit quarters the squared error."""
        return 4.0**-self.bits if self.bits else 0

    def give_to(self, layer: Layer) -> None:
        layer.bits, layer.block_size, layer.group_size, layer.in_integers = self


def raise_layers(
    plan: Plan, source: Model, samples: Samples | None, max_error: float, progress: Progress | None
) -> None:
    """Change the layers of a plan so that its model meets the bound, with few bytes."""
    layers = [layer for layer in plan.layers if layer.bits]
    layers.sort(key=lambda layer: min(use.node for use in layer.uses))
    firsts = [layer.why_float for layer in layers]
    forms = [_forms(layer) for layer in layers]

    def build(levels: Sequence[int]) -> Model:
        for layer, own, first, level in zip(layers, forms, firsts, levels, strict=True):
            own[level].give_to(layer)
            layer.why_float = "too sensitive" if level and not layer.block_size else first
        return plan.model()

    units = [
        Unit(layer.name, [_size(layer, form) for form in own], [form.harm for form in own])
        for layer, own in zip(layers, forms, strict=True)
    ]
    build(levels_within(source, samples, max_error, units, build, progress=progress))


def _forms(layer: Layer) -> list[_Form]:
    """Return the forms that a layer can take, from its present one up to its floats."""
    forms = [_Form(layer.bits, layer.block_size, layer.group_size, layer.in_integers)]
    if layer.bits == 4:
        forms.append(forms[0]._replace(bits=8))
    elif layer.bits == 8 and not layer.block_size:
        forms.append(_Form(16))
    floats = _Form(None)
    smaller = [form for form in forms[1:] if _size(layer, form) < _size(layer, floats)]
    return [forms[0], *smaller, floats]


def _size(layer: Layer, form: _Form) -> int:
    """Return about how many bytes a layer takes in a form. Only codes serve its tied copies too."""
    copies = 1 if form.block_size or form.in_integers else 1 + len(layer.copies)
    if not form.bits:
        return copies * layer.tensor.nbytes
    scales = layer.tensor.size // (form.block_size or form.group_size or layer.depth)
    stored = copies * (layer.tensor.size * form.bits // 8 + 4 * scales)
    return min(stored, _size(layer, _Form(None)))  # sizes must not fall as a layer is raised
