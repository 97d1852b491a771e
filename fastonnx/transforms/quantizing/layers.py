"""Finds a model's weights, and the nodes that use each. Only tied tables are read for that."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from fastonnx._core.graph.bodies import inputs_of
from fastonnx._core.records.tensor import Tensor
from fastonnx._core.schema.dtypes import DataType
from fastonnx._text import printable
from fastonnx.model.ranges import require_proportion
from fastonnx.ops.definitions import definition_of
from fastonnx.ops.weights import Role
from fastonnx.rewriting.rewriter import Rewriter
from fastonnx.transforms.keeping import Keep
from fastonnx.transforms.simplifying.tied import have_same_bits

WEIGHT_TYPES = DataType.FLOAT, DataType.FLOAT16, DataType.BFLOAT16
MIN_WEIGHTS = 1024
"""A smaller tensor saves less than its new nodes cost."""


class Use(NamedTuple):
    """A node that takes a weight, perhaps through Transpose, Cast and Identity.

    Attributes:
        channel_axis: The axis of the stored tensor along which the node's channels lie.
        dtype: The type in which the node gets the weight.
        label: The node's name, or else that of its output.
    """

    node: int
    role: Role
    channel_axis: int
    dtype: DataType
    label: str


@dataclass(eq=False)
class Layer:
    """A weight with all its uses. Nodes and values are numbered as in any index of the model.

    Attributes:
        value: The one that the model stores `tensor` for.
        copies: The layers of equal tensors, whose uses are now among this one's.
        bits: The width to store it in, or None to leave it as it is.
        block_size: Its nodes take codes, in blocks of this size. With 0 it is turned back into
            floats for them.
        group_size: In that case, how many neighbours in the raw layout share a scale. With 0, a
            whole channel does.
        gains: For each product that shows it, the constant that has scaled its input.
        calibrated: By width, the tensors that samples have given. See `encoding.encoded`.
        in_integers: Its nodes take codes with a scale for each channel, and no blocks.
        why_float: Why they do not, in a scheme that would have them do so.
        least_scales: For each channel, the smallest scale at which an int32 holds its bias.
    """

    name: str
    value: int
    tensor: Tensor
    uses: list[Use]
    copies: list[Layer] = field(default_factory=list)
    bits: int | None = None
    block_size: int = 0
    group_size: int = 0
    gains: list[Tensor] = field(default_factory=list)
    calibrated: dict[int, list[Tensor]] = field(default_factory=dict)
    in_integers: bool = False
    why_float: str = ""
    least_scales: Any = 0

    @property
    def channel_axis(self) -> int:
        """The axis of `tensor` along which the channels lie."""
        return self.uses[0].channel_axis

    @property
    def channels(self) -> int:
        """The number of its outputs, or of a table's rows."""
        return self.tensor.shape[self.channel_axis]

    @property
    def depth(self) -> int:
        """The number of weights in each channel."""
        return self.tensor.size // self.channels

    @property
    def roles(self) -> set[Role]:
        """What its nodes do with it."""
        return {use.role for use in self.uses}

    @property
    def is_matrix(self) -> bool:
        """Whether all uses multiply with the same rows, or look them up, in one type."""
        forms = {(use.channel_axis, use.dtype) for use in self.uses}
        is_plain = self.roles <= {Role.PRODUCT, Role.TABLE}
        return len(self.tensor.shape) == 2 and is_plain and len(forms) == 1


class Skipped(NamedTuple):
    """A weight that stays as it is. `reason` completes "left alone: ..."."""

    name: str
    nbytes: int
    reason: str


class _Unfit(Exception):
    """A weight cannot be quantised. The message is the reason."""


def stored_weights(
    rewriter: Rewriter, min_weights: int = MIN_WEIGHTS
) -> Iterator[tuple[int, Tensor]]:
    """Yield the values that the model stores large tensors of several axes for."""
    editor = rewriter.editor
    for value in dict.fromkeys(rewriter.stored_values()):
        tensor = rewriter.constant(value) or editor.weight(value)
        if not isinstance(tensor, Tensor) or sum(size > 1 for size in tensor.shape) < 2:
            continue
        if min(tensor.shape) > 0 and tensor.size >= min_weights and editor.is_read(value):
            yield value, tensor


def readers_of(rewriter: Rewriter, stored: int) -> Iterator[int]:
    """Yield the nodes that a weight reaches, through calls, Transpose, Cast and Identity."""
    editor, versions = rewriter.editor, [stored]
    for value in versions:
        for node, position in editor.uses(value):
            if editor.is_output(node):
                continue
            yield node
            if callee := editor.operator(node).callee:
                formal = inputs_of(callee)[position : position + 1]
                versions += set(formal).difference(versions)
            elif rewriter.kind(node) in ("Transpose", "Cast", "Identity"):
                versions += set(editor.outputs(node)).difference(versions)


def kept_weights(rewriter: Rewriter, keep: Keep | None, min_weights: int) -> set[str]:
    """Return the names of the weights that reach a node to keep, also inside a function."""
    editor = rewriter.editor
    return {
        editor.name(value)
        for value, _ in stored_weights(rewriter, min_weights)
        if keep and any(keep(editor.record(node)) for node in readers_of(rewriter, value))
    }


def find_layers(
    rewriter: Rewriter, keep: Keep | None, kept_names: set[str], min_weights: int
) -> tuple[list[Layer], list[Skipped]]:
    """Return the weights that can be quantised, and the large float tensors that cannot."""
    editor, layers, skipped = rewriter.editor, [], []
    for value, tensor in stored_weights(rewriter, min_weights):
        if tensor.dtype not in (*WEIGHT_TYPES, DataType.DOUBLE):
            continue
        try:
            if editor.name(value) in kept_names:
                raise _Unfit("kept")
            if uses := _uses(rewriter, value, tensor, keep):
                layers.append(Layer(editor.name(value), value, tensor, uses))
        except _Unfit as unfit:
            if tensor.size >= MIN_WEIGHTS:
                skipped.append(Skipped(editor.name(value), tensor.nbytes, str(unfit)))
    require_proportion([layer.tensor for layer in layers])
    return _tied(rewriter, layers), skipped


def _uses(rewriter: Rewriter, stored: int, tensor: Tensor, keep: Keep | None) -> list[Use]:
    """Return the uses of a weight, if it has no other readers. Those would keep the floats."""
    editor, rank, uses = rewriter.editor, len(tensor.shape), []
    if tensor.dtype not in WEIGHT_TYPES:
        raise _Unfit(f"stored as {tensor.dtype}")
    if editor.is_overridable(stored):
        raise _Unfit("also an input, which a caller may replace")
    if rewriter.constant(stored) is None:
        raise _Unfit("stored in segments")
    # Add and Mul broadcast from opset 7. A function's Constant can hold integers from opset 9.
    body = editor.owner(stored)
    if body.opsets.get("", 0) < (first_opset := 9 if body.is_function else 7):
        raise _Unfit(f"in an opset before {first_opset}")
    versions = [(stored, tuple(range(rank)), tensor.dtype)]
    for value, axes, dtype in versions:
        if value in rewriter.pinned:
            raise _Unfit("named by an annotation")
        if not editor.is_read(value):
            raise _Unfit("read by an unused node, which simplify removes")
        for node, position in editor.uses(value):
            if editor.is_output(node):
                raise _Unfit("also an output")
            if keep and keep(editor.record(node)):
                raise _Unfit("kept")
            operator = rewriter.kind(node)
            attributes: Any = rewriter.attributes(node) if operator else {}
            perm = attributes.get("perm", range(rank)[::-1]) if operator == "Transpose" else ()
            definition = definition_of(operator)
            weights = definition.weights(attributes) if definition.weights else ()
            weight = next((w for w in weights if w.position == position), None)
            if weight and -rank <= weight.channel_axis < rank:
                is_reordered = weight.role is Role.FILTER and axes[:2] != (0, 1)
                role = Role.OTHER if is_reordered else weight.role
                label = editor.record(node).name or editor.name(editor.outputs(node)[0])
                turn = _turn_into_rows(rewriter, node) if rank == 2 else None
                last, role = (node, role) if turn is None else (turn, Role.TABLE)
                uses.append(Use(last, role, axes[weight.channel_axis], dtype, label))
            elif sorted(perm) == sorted(axes):
                versions.append((editor.outputs(node)[0], tuple(axes[i] for i in perm), dtype))
            elif operator == "Identity" or (
                operator == "Cast" and attributes["to"] in WEIGHT_TYPES
            ):
                versions.append(
                    (editor.outputs(node)[0], axes, DataType(attributes.get("to", dtype)))
                )
            elif any(position in packed.helpers for packed in definition.packed_weights):
                return []  # the scales of a weight that is quantised already
            else:
                raise _Unfit(f"read by {printable(editor.operator(node).op_type)}")
    return uses


def _turn_into_rows(rewriter: Rewriter, node: int) -> int | None:
    """Return the Transpose that makes rows of the columns which a node gathers from a matrix.

    `simplify` has a tied embedding read so, and the two nodes count as one lookup.
    """
    editor = rewriter.editor
    if rewriter.kind(node) != "Gather" or rewriter.attributes(node)["axis"] != 1:
        return None
    (columns,) = editor.outputs(node)
    reader = editor.uses(columns)[0][0] if rewriter.has_one_reader(columns) else None
    if reader is None or rewriter.kind(reader) != "Transpose":
        return None
    perm = rewriter.attributes(reader).get("perm")
    return reader if perm and perm == (*range(1, len(perm)), 0) else None


def _tied(rewriter: Rewriter, layers: list[Layer]) -> list[Layer]:
    """Join each table with the matrices that are copies of it, transposed or not."""
    alike = defaultdict(list)
    for layer in layers:
        if layer.is_matrix:
            types = layer.tensor.dtype, layer.uses[0].dtype
            alike[rewriter.editor.owner(layer.value), layer.channels, layer.depth, types].append(
                layer
            )
    for group in alike.values():
        if len(group) == 1 or not any(Role.TABLE in layer.roles for layer in group):
            continue
        tables: dict[bytes, Layer] = {}
        for layer in sorted(group, key=lambda layer: Role.TABLE not in layer.roles):
            rows = _channel_rows(layer)
            middle = rows[len(rows) // 2].tobytes()
            table = tables.get(middle)
            if table and have_same_bits(_channel_rows(table), rows):
                table.uses += [use._replace(channel_axis=table.channel_axis) for use in layer.uses]
                table.copies.append(layer)
            elif Role.TABLE in layer.roles:
                tables[middle] = layer
    copies = {copy for layer in layers for copy in layer.copies}
    return [layer for layer in layers if layer not in copies]


def _channel_rows(layer: Layer) -> Any:
    """Return a matrix with a row for each channel."""
    return np.moveaxis(layer.tensor.numpy(), layer.channel_axis, 0)
