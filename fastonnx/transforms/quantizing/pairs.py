"""Writes the QuantizeLinear and DequantizeLinear nodes of the scheme `static`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from fastonnx._core.records.tensor import Tensor
from fastonnx.rewriting.rewriter import Rewriter
from fastonnx.transforms.quantizing.layers import Layer
from fastonnx.transforms.quantizing.nodes import free_name
from fastonnx.transforms.quantizing.placement import Candidate
from fastonnx.transforms.quantizing.ranges import Grid
from fastonnx.transforms.quantizing.saturation import within_pair_limit


class PairWriter:
    """Adds the pairs to a model's main graph. Each value keeps its name."""

    def __init__(self, rewriter: Rewriter, grids: Mapping[int, Grid]) -> None:
        self._rewriter, self._editor, self._grids = rewriter, rewriter.editor, grids
        self._constants: dict[Grid, list[int]] = {}

    def write_weight(self, layer: Layer, codes: Tensor, scales: Tensor) -> None:
        """Have a layer's nodes read int8 weights, and int32 biases that add to their sums."""
        editor, scales = self._editor, scales.replace(shape=(layer.channels,))
        safe = Tensor.lazy(lambda: within_pair_limit(layer, codes.numpy()), np.int8, codes.shape)
        zeros = Tensor(np.zeros(layer.channels, np.int8))
        weight = self._stored(layer.name, [safe, scales, zeros], layer.channel_axis)
        for use in layer.uses:
            editor.set_input(use.node, 1, weight)
            source, _, bias = (*editor.inputs(use.node), 0)[:3]
            if bias and (tensor := self._rewriter.constant(bias)):
                steps = scales.numpy() * np.float32(self._grids[source].scale)
                counts = np.rint(tensor.numpy().ravel() / steps.astype(np.float64))
                tensors = [Tensor(counts.astype(np.int32)), Tensor(steps)]
                editor.set_input(use.node, 2, self._stored(editor.name(bias), tensors, 0))

    def write_activations(self, chosen: list[Candidate]) -> None:
        """Put pairs around some nodes. Other nodes read the floats, wherever those still exist."""
        editor = self._editor
        nodes = {candidate.node for candidate in chosen}
        given_as_codes = {
            value: candidate.last
            for candidate in chosen
            for value in candidate.results
            if not candidate.may_give_floats or nodes.issuperset(n for n, _ in editor.uses(value))
        }
        rounded: dict[int, int] = {}
        for candidate in chosen:
            for position, value in enumerate(candidate.inputs):
                if value not in given_as_codes:
                    if value not in rounded:
                        name = free_name(self._rewriter, f"{editor.name(value)}_rounded")
                        rounded[value] = self._pair(value, self._grids[value], name)
                    editor.set_input(candidate.node, position, rounded[value])
        for node in dict.fromkeys(given_as_codes.values()):
            self._round_outputs(node)

    def _round_outputs(self, node: int) -> None:
        """Give a node new outputs, and have pairs make its old ones from them."""
        editor = self._editor
        record, inputs, outputs = editor.record(node), editor.inputs(node), editor.outputs(node)
        names = [name and free_name(self._rewriter, f"{name}_unrounded") for name in record.outputs]
        editor.remove_node(node)
        record = record.replace(inputs=editor.names(inputs), outputs=names)
        unrounded = editor.outputs(editor.add_node(editor.main, record, inputs))
        for old, new in zip(outputs, unrounded, strict=True):
            if old:
                self._pair(new, self._grids[old], editor.name(old))

    def _pair(self, value: int, grid: Grid, name: str) -> int:
        stem = self._editor.name(value).removesuffix("_unrounded")
        if grid not in self._constants:
            self._constants[grid] = [
                self._constant(f"{stem}_scale", Tensor(np.array(grid.scale, np.float32))),
                self._constant(f"{stem}_zero_point", Tensor(np.array(grid.zero_point, np.uint8))),
            ]
        constants, codes_name = self._constants[grid], free_name(self._rewriter, f"{stem}_codes")
        codes = self._add("QuantizeLinear", [value, *constants], codes_name)
        return self._add("DequantizeLinear", [codes, *constants], name)

    def _stored(self, stem: str, tensors: Sequence[Tensor], axis: int) -> int:
        """Store codes, scales and perhaps zero points, and return the floats that they give."""
        roles = zip(("codes", "scales", "zero_points"), tensors, strict=False)
        inputs = [self._constant(f"{stem}_{role}", tensor) for role, tensor in roles]
        name = free_name(self._rewriter, f"{stem}_rounded")
        return self._add("DequantizeLinear", inputs, name, axis=axis)

    def _constant(self, name: str, tensor: Tensor) -> int:
        return self._rewriter.add_constant(
            self._editor.main, free_name(self._rewriter, name), tensor
        )

    def _add(self, op_type: str, inputs: list[int], name: str, **attributes: Any) -> int:
        return self._rewriter.add_node(self._editor.main, op_type, inputs, name, **attributes)
