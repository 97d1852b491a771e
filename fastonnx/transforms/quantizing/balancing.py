"""Moves a norm's largest gains from a product's input into its weight. The result is the same.

An input has one scale for all its channels. Encoders amplify a few channels, whose values would
then coarsen all the others.
"""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from fastonnx._core.records.tensor import Tensor
from fastonnx.model.model import Model
from fastonnx.ops.weights import Role
from fastonnx.rewriting.rewriter import Rewriter
from fastonnx.rewriting.values import RuleNode, Value
from fastonnx.transforms.quantizing.choices import input_gain
from fastonnx.transforms.quantizing.layers import Layer
from fastonnx.transforms.quantizing.nodes import store

_LEAST_FACTOR = 2  # with less, the gain is not worth a Mul in each run
_GREATEST_FACTOR = 4  # with more, the weights would lose what the inputs win


def balanced(model: Model, layers: list[Layer]) -> Model | None:
    """Return the model with some of these layers balanced, or None if none needs it."""
    rewriter = Rewriter(model, runtime_operators=True)
    inputs: dict[tuple[int, int], Value] = {}
    for layer in layers:
        use, *others = layer.uses
        if others or use.role is not Role.PRODUCT:
            continue
        if (factors := _factors(input_gain(rewriter, use.node, layer.depth))) is None:
            continue
        node = RuleNode(rewriter, use.node)
        if (key := (rewriter.editor.body(node.id).id, node.A.id)) not in inputs:
            inputs[key] = node.add("Mul", node.A, Tensor((1 / factors).astype(use.dtype.numpy())))
        node.update(A=inputs[key])
        tensor = Tensor.lazy(
            partial(_scaled, layer, factors), layer.tensor.dtype, layer.tensor.shape
        )
        rewriter.replace_reads(layer.value, store(rewriter, layer, "balanced", tensor).id)
    return rewriter.model() if inputs else None


def _factors(gain: Tensor | None) -> Any:
    """Return by how much to lower each channel, in powers of two, which round nothing."""
    if gain is None:
        return None
    gains = abs(gain.numpy().ravel().astype(np.float32))
    usual = np.median(gains)
    if not 0 < _LEAST_FACTOR * usual < gains.max() < np.inf:
        return None
    return np.exp2(np.rint(np.log2((gains / usual).clip(1, _GREATEST_FACTOR))))


def _scaled(layer: Layer, factors: Any) -> Any:
    weights = layer.tensor.numpy()
    with np.errstate(over="ignore"):  # an infinite weight is reported when it is quantised
        return weights * np.expand_dims(factors, layer.channel_axis).astype(weights.dtype)
