"""Proves what a shared value holds for each sample, in a model that was traced with several."""

from __future__ import annotations

from math import prod
from typing import Any

from fastonnx._core.schema.dtypes import DataType
from fastonnx.diagnostics import OnnxError
from fastonnx.ops.axes import AxisMap
from fastonnx.ops.definitions import traits_of
from fastonnx.ops.evaluation import Computation, NotComputable, np
from fastonnx.ops.traits import RESHAPES
from fastonnx.rewriting.values import RuleNode, Value
from fastonnx.transforms.batch.layouts import (
    Layout,
    Refusal,
    axes_of,
    axis_with,
    label_at,
    regrouped,
)

_MAX_COMPUTED = 1 << 22  # elements of a result
_MAX_NODES = 64  # that are computed for one question


def is_repeated(value: Value, layout: Layout, batch: int) -> bool:
    """Tell whether a shared value holds the same for each sample, as an expanded one does."""
    pending = [(value, layout)] if batch > 1 else []
    seen = set(pending)
    for part, place in pending:
        try:
            sources = _sources(part, place, batch)
        except Refusal:
            samples = samples_of(part, place, batch)
            if samples is None or len({sample.tobytes() for sample in samples}) > 1:
                return False
        else:
            pending += (source for source in sources if source not in seen)
            seen.update(sources)
    return True


def _sources(value: Value, layout: Layout, batch: int) -> list[tuple[Value, Layout]]:
    """Return the inputs of a value's producer that must be repeated for that value to be."""
    editor = value.rewriter.editor
    if (node := editor.producer(value.id)) is None:
        raise Refusal
    n, axes = axes_of(value.rewriter, node)
    if not isinstance(axes, AxisMap) or (shape := value.shape) is None:
        raise Refusal
    if axes.regroups:
        places = regrouped(layout, batch, shape, n.inputs[0].shape or ())
        if not places:
            raise Refusal
        return [(n.inputs[0], places[0])]
    if (label := label_at(axes.outputs, editor.outputs(node).index(value.id), layout.axis)) is None:
        raise Refusal
    sources = []
    for position, source in enumerate(n.inputs):
        axis = axis_with(axes.inputs, position, label)
        if source is not None and axis is not None:
            size = source.shape[axis] if source.shape else None
            if size is None or size not in (1, shape[layout.axis]):
                raise Refusal
            sources += [(source, layout._replace(axis=axis))] * (size != 1)
    return sources


def samples_of(value: Value, layout: Layout, batch: int) -> Any:
    """Return a constant's elements with the batch as a new first axis, or None if it is none."""
    try:
        array = _computed(value, {})
    except (NotComputable, OnnxError, ArithmeticError, IndexError, ValueError):
        return None
    axis, outer, inner = layout
    if type(layout.share) is not int or array.shape[axis : axis + 1] != (layout.share * batch,):
        return None
    split = array.reshape(*array.shape[:axis], outer, batch, inner, *array.shape[axis + 1 :])
    return np.moveaxis(split, axis + 1, 0)


def _computed(value: Value, arrays: dict[int, Any]) -> Any:
    if value.id in arrays:
        return arrays[value.id]
    if (tensor := value.constant) is not None:
        return tensor.numpy()
    rewriter, shape = value.rewriter, value.rewriter.fixed_shape(value.id)
    if shape is None or not value.dtype:
        raise NotComputable
    dtype, node = DataType(value.dtype), rewriter.editor.producer(value.id)
    if (integers := value.integers) is not None:
        return np.array(integers, dtype.numpy()).reshape(shape)
    if node is None or not rewriter.is_rewritable(node):
        raise NotComputable
    n = RuleNode(rewriter, node)
    if len(n.results) > 1 or prod(shape) > _MAX_COMPUTED or len(arrays) > _MAX_NODES:
        raise NotComputable
    arrays[value.id] = None  # so that a long chain counts before it is followed
    if traits_of(n.operator) & RESHAPES:
        array = _computed(n.inputs[0], arrays).reshape(shape)
    else:
        inputs = [source and _computed(source, arrays) for source in n.inputs]
        call = Computation(n.operator, n.places.signature, n.attributes, [(dtype, shape)])
        array = np.asarray(call.evaluate(inputs)).reshape(shape)
    arrays[value.id] = array
    return array
