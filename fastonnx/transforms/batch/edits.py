"""The changes that let a node take a batch of another size.

A method that returns edits changes nothing, since the proof may yet take another way. It looks up
all the sizes that its edits need, which are those of the model as it was exported.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, partial
from typing import Any, TypeAlias

from fastonnx._core.graph.index import Body
from fastonnx._core.records.node import Node
from fastonnx._core.records.tensor import Tensor
from fastonnx._core.schema.dtypes import DataType
from fastonnx.ops.axes import AxisMap
from fastonnx.ops.data_types import TYPE_NAMES
from fastonnx.ops.view import operands_of
from fastonnx.rewriting.rewriter import Rewriter
from fastonnx.rewriting.values import RuleNode, Value, integer_tensor
from fastonnx.transforms.batch.layouts import Layout, Refusal

Edit: TypeAlias = Callable[[], object]
_Entry: TypeAlias = "int | Value"
"""An entry of a list of sizes: a number, or a vector of one."""

_UNKNOWN_ENTRY = "the entries of its list of sizes are not known until the model runs"


class Edits:
    """Edits one model.

    Args:
        layouts: Those of the inputs at first, and in the end those of all batched values.
        new_size: None if the batch is to be free.
    """

    def __init__(
        self, rewriter: Rewriter, layouts: dict[int, Layout], old_size: int, new_size: int | None
    ) -> None:
        self.rewriter, self.layouts, self.old_size = rewriter, layouts, old_size
        self._new_size, self._first_input = new_size, next(iter(layouts.items()))

    @cached_property
    def _batch(self) -> _Entry:
        """The new size. All subgraphs can read it from the main graph."""
        if self._new_size is not None:
            return self._new_size
        value, layout = self._first_input
        shape = self._add(self.rewriter.editor.main, "Shape", value)
        return shape.add("Gather", shape.result, integer_tensor([layout.axis]))

    def update(self, node: int, operands: Mapping[str, Any]) -> None:
        """Give a node other operands."""
        RuleNode(self.rewriter, node).update(**operands)

    def new_size(self, n: RuleNode, axes: AxisMap, layout: Layout) -> list[Edit]:
        """Have a node that lists its result's sizes keep that of the axis which holds the batch."""
        operand, listed = axes.sizes or ("", ())
        if layout.axis not in listed:
            return []
        at, sizes = listed.index(layout.axis), _entries(n.input_named(operand), len(listed))
        if 0 in axes.broadcasts:
            if sizes[at] == 1:
                return []
            sizes[at] = 1
        return [partial(self._resize, n.id, operand, sizes, None if axes.broadcasts else at)]

    def new_shape(self, n: RuleNode, axes: AxisMap, old: Layout, new: Layout) -> list[Edit]:
        """Do the same for a node whose list may hold -1 for the rest, and 0 to copy a size."""
        operand, listed = axes.sizes or ("", ())
        shape, vector = n.result.shape or (), n.input_named(operand)
        stated = (vector and vector.fact.contents()) or (None,) * len(listed)
        sizes = [size if type(size) is int and size > 0 else None for size in shape]
        at, copies = new.axis, not n.attributes.get("allowzero")
        moved = old.axis != at and old.axis < len(sizes) and sizes[old.axis] is None
        if copies and moved and stated[old.axis] in (0, None):  # it would copy the new size
            raise Refusal(_UNKNOWN_ENTRY)
        is_only_free = None not in sizes[:at] + sizes[at + 1 :]
        if is_only_free and (self._new_size is None or sizes[at] is None):
            sizes[at] = -1
            return [] if tuple(sizes) == stated else [partial(self._resize, n.id, operand, sizes)]
        if sizes[at] is None and (stated[at] == -1 or (stated[at], old.axis) == (0, at)):
            return [partial(self._resize, n.id, operand, sizes)]
        if sizes[at] is None and (stated[at] in (0, None) or stated[at] != shape[at]):
            raise Refusal(_UNKNOWN_ENTRY)
        return [partial(self._resize, n.id, operand, sizes, at)]

    def _resize(self, node: int, operand: str, sizes: list[Any], at: int | None = None) -> None:
        """List other sizes, where they are not None, and scale one of them to the new batch."""
        n, entries = RuleNode(self.rewriter, node), list(sizes)
        vector = n.input_named(operand)
        if at is not None:
            old = entries[at] or n.add("Gather", vector, integer_tensor([at]))
            entries[at] = _scaled(n, old, self._batch, self.old_size)
        if any(entry is not None for entry in entries):
            n.update(**{operand: _listed(n, entries, vector)})

    def old_sizes(self, n: RuleNode, axes: AxisMap, layout: Layout) -> list[Edit]:
        """Have a node that reads a shape give what it gave before."""
        (_, listed), shape = axes.sizes or ("", ()), n.inputs[0].shape or ()
        if layout.axis not in listed:
            return []
        integers, is_count = n.result.integers, n.result.shape == ()
        sizes: list[Any] = [shape[axis] if type(shape[axis]) is int else None for axis in listed]

        def edit(node: int) -> None:
            if integers is not None:
                tensor = _shaped(integers, () if is_count else (len(integers),))
                return self.rewriter.replace_with_constants(node, [tensor])
            n, at = RuleNode(self.rewriter, node), listed.index(layout.axis)
            new = n.add(n.operator, **n.operands)
            if is_count:
                count = _scaled(n, new, self.old_size, self._batch)
                n.replace_with(n.add("Reshape", count, integer_tensor([])))
                return None
            if sizes[at] is None:
                entry = n.add("Gather", new, integer_tensor([at]))
                sizes[at] = _scaled(n, entry, self.old_size, self._batch)
            n.replace_with(_listed(n, sizes, new))
            return None

        return [partial(edit, n.id)]

    def spread(self, node: int, position: int, layout: Layout) -> Edit:
        """Repeat the first sample's part of a shared input, or of a subgraph's output."""
        editor, (axis, outer, inner) = self.rewriter.editor, layout
        shape = self.rewriter.shape(editor.inputs(node)[position]) or ()
        is_tiled = outer == 1 and self.old_size == 1
        if not is_tiled and type(layout.share) is not int:
            raise Refusal("an input would have to be repeated along an axis of no fixed size")
        if not self._can_repeat(editor.inputs(node)[position]):
            raise Refusal("an input would have to be repeated, and Tile does not take its type")

        def edit() -> None:
            value = editor.inputs(node)[position]
            n = self._add(editor.body(node), "Identity", value)
            spread = n.result.id
            if is_tiled:
                repeats = [self._batch if at == axis else 1 for at in range(len(shape))]
                n.rewrite("Tile", n.inputs[0], _listed(n, repeats))
            else:
                first = [i * self.old_size * inner + j for i in range(outer) for j in range(inner)]
                picks = n.add("Tile", _shaped(first, (outer, inner)), _listed(n, [1, self._batch]))
                picks = n.add("Reshape", picks, integer_tensor([-1]))
                n.rewrite("Gather", n.inputs[0], picks, axis=axis)
            editor.set_input(node, position, spread)
            self.layouts[spread] = layout

        return edit

    def _can_repeat(self, value: int) -> bool:
        tile = operands_of("", "Tile", self.rewriter.editor.main.opsets[""])
        name = TYPE_NAMES.get(self.rewriter.dtype(value))
        return tile is not None and name in (tile.signature.inputs[0][1] or ())

    def own_indices(self, n: RuleNode, data: Layout, at: Layout, coordinate: int | None) -> Edit:
        """Turn indices into the first sample into those into each sample's own part."""
        shape: Sequence[Any] = n.inputs[1].shape or ()
        column = integer_tensor([-1 if axis == at.axis else 1 for axis in range(len(shape))])

        def edit(node: int) -> None:
            n = RuleNode(self.rewriter, node)
            indices = n.add("Cast", n.inputs[1], to=int(DataType.INT64))
            count = n.add("Reshape", _listed(n, [self._batch]), integer_tensor([]))
            numbers = n.add("Range", _shaped([0], ()), count, _shaped([1], ()))
            if coordinate is not None:
                step: Any = integer_tensor([int(i == coordinate) for i in range(shape[-1])])
                others = integer_tensor([int(i != coordinate) for i in range(shape[-1])])
                indices = n.add("Mul", indices, others)
            else:
                size = n.add("Gather", n.add("Shape", n.inputs[0]), integer_tensor([data.axis]))
                step = _scaled(n, size, 1, self._batch)
                indices = n.add("Mod", indices, step)  # a negative one counts from the part's end
            starts = n.add("Mul", n.add("Reshape", numbers, column), step)
            self.rewriter.editor.set_input(node, 1, n.add("Add", indices, starts).id)

        return partial(edit, n.id)

    def _add(self, body: Body, op_type: str, value: int) -> RuleNode:
        editor, name = self.rewriter.editor, self.rewriter.editor.name(value)
        record = Node(op_type, [name], [editor.fresh(f"{name}_batch")])
        return RuleNode(self.rewriter, editor.add_node(body, record, [value]))


def _entries(vector: Value | None, count: int) -> list[Any]:
    """Return the entries of a list of sizes that are numbers, and None for the others."""
    contents = (vector and vector.fact.contents()) or (None,) * count
    return [entry if type(entry) is int else None for entry in contents]


def _shaped(integers: Any, shape: tuple[int, ...]) -> Tensor:
    return Tensor.from_bytes(integer_tensor(integers).tobytes(), DataType.INT64, shape)


def _scaled(n: RuleNode, size: _Entry, times: _Entry, over: _Entry) -> Any:
    """Return `size / over * times`, where the division is exact."""
    if over != 1:
        is_fixed = isinstance(size, int) and isinstance(over, int)
        size = size // over if is_fixed else n.add("Div", _vector(size), _vector(over))  # type: ignore[operator]
    if isinstance(size, int) and isinstance(times, int):
        return size * times
    if 1 in (size, times):
        return times if size == 1 else size
    return n.add("Mul", _vector(size), _vector(times))


def _vector(entry: _Entry) -> Value | Tensor:
    return integer_tensor([entry]) if isinstance(entry, int) else entry


def _listed(n: RuleNode, entries: list[Any], old: Value | None = None) -> Any:
    """Return a vector of entries. None stands for the entry that `old` has in that place."""
    if all(type(entry) is int for entry in entries):
        return integer_tensor(entries)
    parts = [
        n.add("Gather", old, integer_tensor([at])) if entry is None else _vector(entry)
        for at, entry in enumerate(entries)
    ]
    return n.add("Concat", *parts, axis=0)
