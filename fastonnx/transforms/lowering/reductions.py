"""Softmax, means and pools."""

from math import prod
from operator import le
from typing import Any

from fastonnx.ops.evaluation import np
from fastonnx.rewriting.writer import Term, TermNode, Writer, require
from fastonnx.transforms.lowering.ways import lowers

_MAX_MEAN = 1 << 16  # elements that one stored vector of weights averages


@lowers("Softmax")
def _softmax_from_its_log(n: TermNode, op: Writer) -> Term:
    is_last = n.axis == -1 or n.axis == n.input.rank - 1
    require(is_last, "its axis is not the last")  # the others changed their meaning in opset 13
    return op.Exp(op.LogSoftmax(n.input, axis=-1))


@lowers("Softmax", "LogSoftmax")
def _softmax(n: TermNode, op: Writer) -> Term:
    """Before opset 13, it went over all axes from its own on."""
    x = n.input.widened()
    axes = [n.axis] if n.version >= 13 or n.axis == -1 else [*range(n.axis % x.rank, x.rank)]
    shifted = x - op.ReduceMax(x, axes=axes)
    powers = op.Exp(shifted)
    total = op.ReduceSum(powers, axes=axes)
    return (powers / total if n.operator == "Softmax" else shifted - op.Log(total)).cast(
        n.input.type
    )


@lowers("GlobalAveragePool", "GlobalMaxPool")
def _global_pool_as_reduction(n: TermNode, op: Writer) -> Term:
    require(n.X.rank > 2, "it has no axis to pool")
    operator = "ReduceMax" if "Max" in n.operator else "ReduceMean"
    return op.write(operator, n.X, axes=[*range(2, n.X.rank)])


@lowers("GlobalAveragePool", "GlobalMaxPool")
def _global_pool_as_window(n: TermNode, op: Writer) -> Term:
    kernel = [n.X.fixed(axis) for axis in range(2, n.X.rank)]
    require(kernel and all(kernel), "it has nothing to pool")
    return op.write(n.operator.removeprefix("Global"), n.X, kernel_shape=kernel)


@lowers("AveragePool")
def _average_pool_as_conv(n: TermNode, op: Writer) -> Term:
    is_padded = any(n.pads or ()) or n.auto_pad.startswith("SAME")
    is_even = not n.ceil_mode and (n.count_include_pad or not is_padded)
    require(is_even, "its windows at the border average fewer elements")
    if n.auto_pad.startswith("SAME"):
        is_dense = all(map(le, n.strides or (), n.kernel_shape)) and set(n.dilations or ()) <= {1}
        require(is_dense, "its windows leave gaps, for which a Conv is padded otherwise")
    require(n.auto_pad == "NOTSET" or n.pads is None, "it has both auto_pad and pads")
    channels, count = n.X.fixed(1), prod(n.kernel_shape)
    require(channels, "its input has no channels")
    weights = op.constant(np.full((channels, 1, *n.kernel_shape), 1 / count), n.X.type)
    window = {name: getattr(n, name) for name in ("kernel_shape", "strides", "pads", "dilations")}
    return op.Conv(n.X, weights, group=channels, auto_pad=n.auto_pad, **window)


def _reduced_axes(n: TermNode) -> list[int]:
    x = n.data
    require(x.is_float and x.rank, "its input is a scalar, or no float")
    require(n.axes or not n.noop_with_empty_axes, "it reduces no axis")
    return sorted({axis % x.rank for axis in n.axes or range(x.rank)})


@lowers("ReduceMean")
def _mean_as_pool(n: TermNode, op: Writer) -> Term:
    axes = _reduced_axes(n)
    require(axes == [*range(2, n.data.rank)], "its axes are not those of an image")
    mean = op.GlobalAveragePool(n.data)
    return mean if n.keepdims else op.Flatten(mean)


@lowers("ReduceMean")
def _mean_as_sum(n: TermNode, op: Writer) -> Term:
    axes, x = _reduced_axes(n), n.data.widened()
    count = prod(map(x.fixed, axes))
    return (op.ReduceSum(x, axes=axes, keepdims=n.keepdims) / count).cast(n.data.type)


@lowers("ReduceMean", "ReduceSum")
def _reduction_as_product(n: TermNode, op: Writer) -> Any:
    axes, x = _reduced_axes(n), n.data
    kept, count = [axis for axis in range(x.rank) if axis not in axes], prod(map(x.fixed, axes))
    require(0 < count <= _MAX_MEAN, "it reduces nothing, or too much")
    rows = x.widened().transpose(*kept, *axes)
    rows = rows.reshape(*[0] * len(kept), count) if len(axes) > 1 else rows
    weight = 1 / count if n.operator == "ReduceMean" else 1
    total = (rows @ op.constant([[weight]] * count, rows.type)).cast(x.type)
    if n.keepdims and axes == [x.rank - 1]:
        return total
    total = op.Squeeze(total, axes=[-1])
    return total.unsqueeze(*axes) if n.keepdims else total


@lowers("ReduceL2")
def _reduce_l2(n: TermNode, op: Writer) -> Term:
    axes, x = _reduced_axes(n), n.data.widened()
    return op.Sqrt(op.ReduceSum(x * x, axes=axes, keepdims=n.keepdims)).cast(n.data.type)
