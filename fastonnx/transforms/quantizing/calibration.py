"""Runs a model on samples, and rounds each layer for the inputs that it has seen.

All that is kept of a layer's inputs is their Gram matrix, so memory does not grow with the samples.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from typing import Any, NamedTuple

import numpy as np

from fastonnx._core.graph.index import Index, needed_in
from fastonnx._core.records.tensor import Tensor
from fastonnx._faults import Fault
from fastonnx._text import quote
from fastonnx.diagnostics import Code
from fastonnx.ops.weights import Role
from fastonnx.running.runner import Progress, SlicedRun
from fastonnx.running.samples import Samples
from fastonnx.running.spill import Spill
from fastonnx.transforms.quantizing.layers import Layer
from fastonnx.transforms.quantizing.plan import Plan
from fastonnx.transforms.quantizing.spreading import Gram, rounded

# A Gram matrix grows with the square of the depth. Integer layers gain too little to pay for more.
_DEEPEST_INTEGER_LAYER = 4096

_NOT_FINITE = Fault(
    Code.VALUE_OUT_OF_RANGE,
    "{name} is not finite on {sample}, so the layer that reads it cannot be calibrated",
    "look for NaN and infinity in the sample, and in the weights with `fastonnx tensors --stats`",
)


class _Input(NamedTuple):
    """A value that a layer reads, and the axis that the layer sums over."""

    name: str
    axis: int


def calibrate(plan: Plan, samples: Samples, progress: Progress | None = None) -> None:
    """Fill `calibrated` at each layer's present width, where its inputs can be watched."""
    inputs = _watchable_inputs(plan)
    readers = defaultdict(list)
    for layer, own in inputs.items():
        for key in own:
            readers[key].append(layer)
    users = Counter({key: len(layers) for key, layers in readers.items()})
    grams: defaultdict[_Input, Gram] = defaultdict(Gram)
    watched, results = {key.name for key in readers}, Spill()
    run = SlicedRun(plan.source, samples, watched, true_halves=False, progress=progress)
    for piece in run:
        keys = [
            k for name in piece.watched for axis in (-1, 1) if (k := _Input(name, axis)) in readers
        ]
        for values, source in zip(piece.run(), run.sources, strict=True):
            for key in keys:
                if not np.isfinite(values[key.name]).all():
                    raise _NOT_FINITE.error(name=quote(key.name), sample=source)
                grams[key].add(np.moveaxis(values[key.name], key.axis, -1))
        for layer in dict.fromkeys(layer for key in keys for layer in readers[key]):
            if layer.bits and all(key in grams for key in inputs[layer]):
                gram = Gram.of([grams[key] for key in inputs[layer]])
                if arrays := rounded(layer, layer.bits, gram):
                    layer.calibrated[layer.bits] = [_held(array, results) for array in arrays]
                for key in inputs[layer]:
                    users[key] -= 1
                    if not users[key]:
                        del grams[key]


def _watchable_inputs(plan: Plan) -> dict[Layer, list[_Input]]:
    """Return the inputs of the layers that only multiply, and only in the main graph."""
    index = Index(plan.source)
    running = set(needed_in(index, index.main, index.results(index.main)))
    inputs = {}
    for layer in plan.layers:
        is_product = layer.roles == {Role.PRODUCT} and layer.is_matrix
        is_wanted = layer.bits in (4, 8) and (is_product or layer.roles == {Role.FILTER})
        is_wanted &= not (layer.in_integers and is_product and layer.depth > _DEEPEST_INTEGER_LAYER)
        if is_wanted and running.issuperset(use.node for use in layer.uses):
            names = dict.fromkeys(index.name(index.inputs(use.node)[0]) for use in layer.uses)
            inputs[layer] = [_Input(name, -1 if is_product else 1) for name in names]
    return inputs


def _held(array: Any, spill: Spill) -> Tensor:
    """Return a tensor that waits in a temporary file until it is saved."""
    return Tensor.lazy(spill.hold(array).get, array.dtype, array.shape)
