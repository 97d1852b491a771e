"""The scheme `static`: layers and the nodes between them run in integers, at calibrated scales."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from typing import Any

import numpy as np

from fastonnx._core.graph.index import needed_in
from fastonnx._core.schema.dtypes import DataType
from fastonnx._faults import Fault
from fastonnx.diagnostics import Code
from fastonnx.model.model import Model
from fastonnx.ops.definitions import traits_of
from fastonnx.ops.traits import HAS_INTEGER_KERNEL, MOVES
from fastonnx.ops.weights import Role
from fastonnx.rewriting.rewriter import Rewriter
from fastonnx.running.runner import Progress
from fastonnx.running.samples import Samples
from fastonnx.transforms.keeping import Keep
from fastonnx.transforms.quantizing.bands import BandCache
from fastonnx.transforms.quantizing.encoding import encoded
from fastonnx.transforms.quantizing.integer_plan import IntegerPlan, at_opset
from fastonnx.transforms.quantizing.layers import MIN_WEIGHTS, Layer
from fastonnx.transforms.quantizing.pairs import PairWriter
from fastonnx.transforms.quantizing.placement import Candidate, candidates, in_integers
from fastonnx.transforms.quantizing.plan import is_quantized
from fastonnx.transforms.quantizing.ranges import Distribution, Grid, distributions
from fastonnx.transforms.quantizing.saturation import MAX_BIAS, MAX_DEPTH
from fastonnx.transforms.simplifying.pipeline import simplify

_FEWEST_LEVELS = 8  # a part of a value that gets fewer is lost among the others
_MOST_NOISE = 0.1  # the relative error that rounding its input may cause in a layer's result
_ROOM = 1.5  # for new inputs, beyond the extremes of a last layer's results

_MIXED = "its values mix wide and narrow ranges"
_UNSEEN = "the samples show no range for its values"

_NO_LAYER = Fault(
    Code.UNSUPPORTED_FEATURE,
    "no layer can run in integers at calibrated scales ({reasons})",
    "that takes a float32 Conv, Gemm or MatMul in the main graph, and samples like the real "
    "inputs; convert halves to float32 first, or take the scheme int8",
)


class StaticPlan(IntegerPlan):
    """A plan with pairs around its integer nodes. Call `measure` before `model`."""

    min_weights = 1  # a small layer in float would interrupt the integer ones around it

    def __init__(self, model: Model, block_size: int, keep: Keep | None) -> None:
        self._keep = keep
        self._grids: dict[int, Grid] = {}
        self._barred: dict[int, str] = {}
        super().__init__(at_opset(_folded(model, keep), 13), 8, block_size, keep)
        _require_integers(self.layers)

    def _choose(self, rewriter: Rewriter, layers: list[Layer], bits: int, block_size: int) -> None:
        super()._choose(rewriter, layers, bits, block_size)
        if layers and not is_quantized(rewriter):  # other cases have better answers
            _require_integers(layers)

    def _why_float(self, rewriter: Rewriter, layer: Layer) -> str:
        editor = rewriter.editor
        if layer.tensor.dtype is not DataType.FLOAT:
            return f"stored as {layer.tensor.dtype}"
        if layer.depth > MAX_DEPTH:
            return "too deep for int32"
        for use in layer.uses:
            if editor.body(use.node) is not editor.main:
                return "in a subgraph or a function"
            source, weight, bias = (*editor.inputs(use.node), 0)[:3]
            attributes = rewriter.attributes(use.node)
            has_kernel = (
                traits_of(rewriter.kind(use.node)) & HAS_INTEGER_KERNEL
                and (use.role is Role.PRODUCT) == (len(layer.tensor.shape) == 2)
                and (weight, use.channel_axis) == (layer.value, layer.channel_axis)
                and not rewriter.constant(source)
                and attributes.get("alpha", 1) == attributes.get("beta", 1) == 1
            )
            if not has_kernel or (bias and _bias(rewriter, use.node, layer) is None):
                return "no integer kernel takes it"
        return ""

    def measure(self, samples: Samples, progress: Progress | None) -> None:
        """Give each value its grid, and leave in float the layers that no grid suits."""
        rewriter = Rewriter(self.source, runtime_operators=True)
        self._candidates = in_integers(candidates(rewriter, self.integer_layers, self._keep))
        axes = {value: set[int]() for c in self._candidates for value in c.paired}
        for candidate in (candidate for candidate in self._candidates if candidate.layer):
            for value in candidate.paired:
                axes[value].add(_channel_axis(candidate))
        name = rewriter.editor.name
        by_name = distributions(self.source, samples, {name(v): axes[v] for v in axes}, progress)
        self._choose_grids(rewriter, {value: by_name[name(value)] for value in axes})
        for candidate in self._candidates:
            layer, reasons = candidate.layer, map(self._barred.get, candidate.paired)
            if layer and (reason := next(filter(None, reasons), "")):
                self._leave_in_float(layer, reason)
            elif layer and (bias := _bias(rewriter, candidate.node, layer)) is not None:
                least = abs(bias) / (self._grids[candidate.inputs[0]].scale * MAX_BIAS)
                layer.least_scales = np.maximum(layer.least_scales, least)
        _require_integers(self.layers)

    def _choose_grids(self, rewriter: Rewriter, seen: Mapping[int, Distribution]) -> None:
        grids, barred, editor = self._grids, self._barred, rewriter.editor
        grids |= {
            value: distribution.grid for value, distribution in seen.items() if distribution.grid
        }
        barred |= dict.fromkeys(seen.keys() - grids.keys(), _UNSEEN)
        layer_inputs = [c.inputs[0] for c in self._candidates if c.layer]
        before_layers = set(needed_in(editor, editor.main, layer_inputs))

        def loses(whole: int, parts: list[int]) -> bool:
            return any(0 < seen[part].span < _FEWEST_LEVELS * grids[whole].scale for part in parts)

        for candidate in self._candidates:
            if any(value in barred for value in candidate.paired):
                continue
            source, result = candidate.inputs[0], candidate.results[0]
            if candidate.keeps_codes:
                if loses(source, candidate.results):
                    barred[source] = _MIXED
                else:
                    grids |= dict.fromkeys(candidate.results, grids[source])
            elif not candidate.layer:
                joins = traits_of(rewriter.kind(candidate.node)) & MOVES
                if joins and loses(result, candidate.inputs):
                    barred[result] = _MIXED
            else:
                groups = rewriter.attributes(candidate.node).get("group", 1)
                squares = seen[source].mean_squares[_channel_axis(candidate)]
                if _noise(candidate.layer, groups, squares, grids[source]) > _MOST_NOISE:
                    barred[source] = _MIXED
                elif not candidate.may_give_floats:
                    self._fit_result(candidate, seen[result], candidate.last not in before_layers)

    def _fit_result(self, convolution: Candidate, seen: Distribution, is_last: bool) -> None:
        """Bar a result whose grid is too coarse for most channels, or in a last layer for any."""
        (result,) = convolution.results
        if is_last:  # its rare extremes, such as detections, are what the model is for
            is_clamped = convolution.last != convolution.node  # a wider grid would not fuse
            self._grids[result] = seen.whole_grid(1 if is_clamped else _ROOM)
        levels = np.sqrt(12 * seen.mean_squares[1]) / self._grids[result].scale
        levels = levels[levels > 0]
        if (levels < _FEWEST_LEVELS).any() if is_last else (levels < 1).sum() > len(levels) / 2:
            self._barred[result] = _MIXED

    def _write(self, rewriter: Rewriter, cache: BandCache) -> None:
        writer = PairWriter(rewriter, self._grids)
        for layer in self.integer_layers:
            writer.write_weight(layer, *encoded(layer, 8, cache))
        writer.write_activations(in_integers(self._candidates, self._barred))
        super()._write(rewriter, cache)


def _require_integers(layers: list[Layer]) -> None:
    if not any(layer.in_integers for layer in layers):
        counts = Counter(layer.why_float for layer in layers).most_common(3)
        raise _NO_LAYER.error(reasons="; ".join(f"{count:,}: {why}" for why, count in counts))


def _folded(model: Model, keep: Keep | None) -> Model:
    """Fold BatchNormalization, and what computes a weight, unless that would take more bytes."""
    skip = ["inline"] if keep else []  # a call to keep must remain
    return simplify(model, skip=skip, max_constant_bytes=MIN_WEIGHTS)


def _channel_axis(candidate: Candidate) -> int:
    """Return the axis along which a layer's input and its result have their channels."""
    return -1 if candidate.may_give_floats else 1


def _bias(rewriter: Rewriter, node: int, layer: Layer) -> Any:
    """Return a node's bias, if that is a finite constant with a number for each channel."""
    value = (*rewriter.editor.inputs(node), 0)[2]
    tensor = rewriter.constant(value) if value else None
    if not tensor or not tensor.shape[-1:] == (tensor.size,) == (layer.channels,):
        return None
    bias = tensor.numpy().ravel().astype(np.float64)
    return bias if np.isfinite(bias).all() else None


def _noise(layer: Layer, groups: int, mean_squares: Any, grid: Grid) -> float:
    """Estimate the relative error of a layer's result, when its input is rounded to a grid.

    It is large if the weights amplify input channels that are far narrower than the others.
    """
    weights = np.moveaxis(layer.tensor.numpy(), layer.channel_axis, 0)
    weights = weights.reshape(groups, layer.channels // groups, weights.shape[1], -1)
    gains = np.einsum("goip,goip->gi", weights, weights, dtype=np.float64).ravel()
    signal, noise = gains @ mean_squares, gains @ np.minimum(mean_squares, grid.scale**2 / 12)
    return float(np.sqrt(noise / signal)) if 0 < signal < np.inf else 0
