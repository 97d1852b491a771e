"""The scheme `dynamic`: products run in integers, on inputs that are quantised in each run."""

from __future__ import annotations

from typing import Any

from fastonnx._core.records.tensor import Tensor
from fastonnx._core.schema.dtypes import DataType
from fastonnx.model.model import Model
from fastonnx.ops.weights import Role
from fastonnx.rewriting.rewriter import Rewriter
from fastonnx.rewriting.values import RuleNode, Value
from fastonnx.transforms.keeping import Keep
from fastonnx.transforms.quantizing.balancing import balanced
from fastonnx.transforms.quantizing.bands import BandCache
from fastonnx.transforms.quantizing.encoding import encoded
from fastonnx.transforms.quantizing.integer_plan import IntegerPlan, at_opset
from fastonnx.transforms.quantizing.layers import Layer
from fastonnx.transforms.quantizing.nodes import (
    Step,
    add_beside,
    gemm_steps,
    row_indices,
    store,
    write_steps,
)
from fastonnx.transforms.quantizing.saturation import MAX_DEPTH, within_pair_limit

_LEAST_SIDE = 32  # in a narrower product, quantising the input takes longer than it saves


class DynamicPlan(IntegerPlan):
    """A plan whose products become the chain that onnxruntime fuses into one integer kernel."""

    def __init__(self, model: Model, block_size: int, keep: Keep | None) -> None:
        super().__init__(at_opset(model, 11), 8, block_size, keep)
        if evened := balanced(self.source, self.integer_layers):
            super().__init__(evened, 8, block_size, keep)

    def _why_float(self, rewriter: Rewriter, layer: Layer) -> str:
        if not layer.is_matrix:
            return "not a product with a matrix"
        if Role.PRODUCT in layer.roles and min(layer.channels, layer.depth) < _LEAST_SIDE:
            return "too narrow to gain"
        return "too deep for int32" if layer.depth > MAX_DEPTH else ""

    def _write(self, rewriter: Rewriter, cache: BandCache) -> None:
        super()._write(rewriter, cache)
        inputs: dict[tuple[int, int], list[Value]] = {}
        for layer in self.integer_layers:
            codes, steps = encoded(layer, 8, cache)
            is_table = Role.TABLE in layer.roles
            stored = store(rewriter, layer, "codes", _laid_out(layer, codes, is_table))
            scales = store(rewriter, layer, "scales", steps.replace(shape=(layer.channels,)))
            matrix = stored
            if is_table and Role.PRODUCT in layer.roles:  # a runtime folds this as it loads
                name = rewriter.editor.fresh(f"{layer.name}_transposed")
                matrix = add_beside(rewriter, layer, "Transpose", [stored], name)
            for use in layer.uses:
                node = RuleNode(rewriter, use.node)
                if use.role is Role.TABLE:
                    _look_up(node, stored, scales, use.dtype)
                    continue
                # Products share their input's codes. Each body has its own, so that they fuse.
                key = rewriter.editor.body(node.id).id, node.A.id
                if key not in inputs:
                    inputs[key] = _quantized(node, use.dtype)
                _multiply(node, inputs[key], matrix, scales, use.dtype)


def _laid_out(layer: Layer, codes: Tensor, has_channel_rows: bool) -> Tensor:
    """Return the codes with a row or a column for each channel, and safe to multiply."""
    is_transposed = has_channel_rows != (layer.channel_axis == 0)

    def compute() -> Any:
        array = codes.numpy()
        array = within_pair_limit(layer, array) if Role.PRODUCT in layer.roles else array
        return array.T if is_transposed else array

    return Tensor.lazy(compute, codes.dtype, codes.shape[:: -1 if is_transposed else 1])


def _quantized(node: RuleNode, dtype: DataType) -> list[Value]:
    """Return the codes, the scale and the zero point of a product's input."""
    floats = node.A if dtype is DataType.FLOAT else node.add("Cast", node.A, to=DataType.FLOAT)
    return node.add_multi_out(3, "DynamicQuantizeLinear", floats)


def _multiply(
    node: RuleNode, quantized: list[Value], matrix: Value, scales: Value, dtype: DataType
) -> None:
    codes, scale, zero_point = quantized
    sums = node.add("MatMulInteger", codes, matrix, zero_point)
    steps = _scaling(node.add("Mul", scale, scales), dtype)
    write_steps(node, sums, steps + gemm_steps(node, dtype))


def _look_up(node: RuleNode, table: Value, scales: Value, dtype: DataType) -> None:
    indices = row_indices(node)
    row_scales = node.add("Unsqueeze", node.add("Gather", scales, indices), axes=[-1])
    write_steps(node, node.add("Gather", table, indices), _scaling(row_scales, dtype))


def _scaling(scales: Value, dtype: DataType) -> list[Step]:
    """Return the steps that turn integers into floats of a type."""
    steps: list[Step] = [("Cast", [], {"to": DataType.FLOAT}), ("Mul", [scales], {})]
    return steps if dtype is DataType.FLOAT else [*steps, ("Cast", [], {"to": dtype})]
