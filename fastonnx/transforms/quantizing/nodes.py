"""Stores a layer's codes in the model, and rewrites the nodes that use its weight."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from fastonnx._core.records.tensor import Tensor
from fastonnx._core.schema.dtypes import DataType
from fastonnx.ops.definitions import MICROSOFT
from fastonnx.ops.weights import Role
from fastonnx.rewriting.constants import remove_stored
from fastonnx.rewriting.rewriter import Rewriter
from fastonnx.rewriting.values import RuleNode, Value, integer_tensor
from fastonnx.transforms.quantizing.layers import Layer

Step = tuple[str, list[Any], dict[str, Any]]
"""An operator, its inputs after the first, and its attributes."""

_INT8_ARITHMETIC = 4  # at other accuracy levels, onnxruntime is slower than with floats


def write_blocks(rewriter: Rewriter, layer: Layer, tensors: Sequence[Tensor], bits: int) -> None:
    """Have each use read the same codes, as a MatMulNBits or a GatherBlockQuantized."""
    editor, (codes, scales, zero_points) = rewriter.editor, tensors
    editor.add_opset(MICROSOFT, 1)
    editor.owner(layer.value).opsets.setdefault(MICROSOFT, 1)
    flat_shape = layer.channels, codes.size // layer.channels
    is_multiplied = Role.PRODUCT in layer.roles
    stored = store(
        rewriter, layer, "codes", codes if is_multiplied else codes.replace(shape=flat_shape)
    )
    helpers = (
        store(rewriter, layer, "scales", scales),
        store(rewriter, layer, "zero_points", zero_points),
    )
    rows = stored
    if is_multiplied and Role.TABLE in layer.roles:
        shape = store(rewriter, layer, "shape", integer_tensor(flat_shape))
        rows = add_beside(
            rewriter, layer, "Reshape", [stored, shape], editor.fresh(f"{layer.name}_rows")
        )
    form = {"bits": bits, "block_size": layer.block_size}
    for use in layer.uses:
        node = RuleNode(rewriter, use.node)
        if use.role is Role.TABLE:
            _look_up(node, layer, [rows, row_indices(node), *helpers], form)
        else:
            _multiply(node, layer, [stored, *helpers], form)


def row_indices(lookup: RuleNode) -> Value:
    """Return the indices of a table's use, which may be the Transpose after its Gather."""
    gather: Any = lookup.data.made_by("Gather") if lookup.operator == "Transpose" else lookup
    indices: Value = gather.indices
    return indices


def _look_up(node: RuleNode, layer: Layer, inputs: list[Value], form: dict[str, Any]) -> None:
    operator = f"{MICROSOFT}::GatherBlockQuantized"
    attributes = form | {"gather_axis": 0, "quantize_axis": 1}
    if layer.depth % form["block_size"]:  # the rows come out with their last block filled up
        padded = node.add(operator, *inputs, **attributes)
        node.rewrite("Slice", padded, starts=[0], ends=[layer.depth], axes=[-1])
    else:
        node.rewrite(operator, *inputs, **attributes)


def _multiply(node: RuleNode, layer: Layer, weight: list[Value], form: dict[str, Any]) -> None:
    attributes = form | {"K": layer.depth, "N": layer.channels, "accuracy_level": _INT8_ARITHMETIC}
    steps: list[Step] = [(f"{MICROSOFT}::MatMulNBits", weight, attributes)]
    dtype = layer.uses[0].dtype
    if dtype is DataType.FLOAT16:
        # Between nodes that have no float16 kernel, onnxruntime's CPU casts all inputs to float32.
        # Below its top optimisation level the scales are then no constants, and the product is
        # silently 0. These two neighbours have such a kernel, and copy nothing.
        steps = [("Unsqueeze", [], {"axes": [0]}), *steps, ("Squeeze", [], {"axes": [0]})]
    write_steps(node, node.A, steps + gemm_steps(node, dtype))


def gemm_steps(node: RuleNode, dtype: DataType) -> list[Step]:
    """Return what a Gemm does after its product. Not every provider takes a bias as an input."""
    steps: list[Step] = []
    alpha, beta = (node.attributes.get(name, 1) for name in ("alpha", "beta"))
    if alpha != 1:
        steps.append(("Mul", [Tensor(np.array(alpha, dtype.numpy()))], {}))
    if beta and (bias := node.input_at(2)):
        if beta != 1:
            bias = node.add("Mul", bias, Tensor(np.array(beta, dtype.numpy())))
        steps.append(("Add", [bias], {}))
    return steps


def write_steps(node: RuleNode, value: Value, steps: Sequence[Step]) -> None:
    """Put a chain of nodes that starts from a value in a node's place."""
    for operator, others, settings in steps[:-1]:
        value = node.add(operator, value, *others, **settings)
    operator, others, settings = steps[-1]
    node.rewrite(operator, value, *others, **settings)


def write_channels(rewriter: Rewriter, layer: Layer, tensors: Sequence[Tensor]) -> None:
    """Have nodes compute the weight, under its name, from codes and scales.

    A runtime folds these when it loads the model. It would run a DequantizeLinear each time, and
    lose its fast convolutions.
    """
    editor, dtype = rewriter.editor, layer.tensor.dtype
    codes, scales = (
        store(rewriter, layer, "codes", tensors[0]),
        store(rewriter, layer, "scales", tensors[1]),
    )
    remove_stored(editor, layer.value)
    if editor.is_input(layer.value):  # up to IR 3, every weight is listed as one
        editor.remove_input(layer.value)
    steps: list[Step] = [("Cast", [], {"to": int(DataType.FLOAT)}), ("Mul", [scales], {})]
    if layer.group_size:
        shape = store(rewriter, layer, "shape", integer_tensor(layer.tensor.shape))
        steps.append(("Reshape", [shape], {}))
    if dtype is not DataType.FLOAT:
        steps.append(("Cast", [], {"to": int(dtype)}))
    value = codes
    for number, (op_type, others, attributes) in enumerate(steps, 1):
        name = layer.name if number == len(steps) else editor.fresh(f"{layer.name}_{op_type}")
        value = add_beside(rewriter, layer, op_type, [value, *others], name, **attributes)


def store(rewriter: Rewriter, layer: Layer, role: str, tensor: Tensor) -> Value:
    """Add a constant beside the weight, named after it."""
    name, body = free_name(rewriter, f"{layer.name}_{role}"), rewriter.editor.owner(layer.value)
    return Value(rewriter, rewriter.add_constant(body, name, tensor))


def free_name(rewriter: Rewriter, name: str) -> str:
    """Return a name for a new value, with a number only if it needs one."""
    return rewriter.editor.fresh(name) if rewriter.editor.is_used(name) else name


def add_beside(
    rewriter: Rewriter,
    layer: Layer,
    op_type: str,
    inputs: list[Value],
    name: str,
    **attributes: Any,
) -> Value:
    """Add a node beside the weight, where all its uses can see it."""
    body, values = rewriter.editor.owner(layer.value), [value.id for value in inputs]
    return Value(rewriter, rewriter.add_node(body, op_type, values, name, **attributes))
