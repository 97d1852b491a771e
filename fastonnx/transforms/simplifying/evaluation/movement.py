"""The operators that move elements, and compute none."""

from typing import Any

import numpy as np

from fastonnx.transforms.simplifying.evaluation import Computation, kernel, require

_BACKWARD_LIMITS = ((1 << 31) - 1, (1 << 63) - 1)


@kernel("Expand")
def _expand(call: Computation, x: Any, shape: Any) -> Any:
    require((shape >= 0).all())
    return np.broadcast_to(x, call.shape)


@kernel("ConstantOfShape")
def _constant_of_shape(call: Computation, _: Any) -> Any:
    value = call.attributes.get("value")
    return np.broadcast_to(
        np.float32(0) if value is None else value.numpy().reshape(()), call.shape
    )


@kernel("EyeLike")
def _eye_like(call: Computation, x: Any) -> Any:
    return np.eye(x.shape[0], x.shape[1], call.attributes["k"], call.dtype)


@kernel("Transpose")
def _transpose(call: Computation, x: Any) -> Any:
    return x.transpose(call.attributes.get("perm"))


@kernel("Concat")
def _concat(call: Computation, *parts: Any) -> Any:
    return np.concatenate(parts, call.attributes.get("axis", 1))


@kernel("Split")
def _split(call: Computation, x: Any, *_: Any) -> Any:
    axis = call.attributes.get("axis", 0)
    return np.split(x, np.cumsum([(shape or ())[axis] for _, shape in call.results])[:-1], axis)


@kernel("Tile")
def _tile(call: Computation, x: Any, repeats: Any) -> Any:
    return np.tile(x, repeats)


@kernel("Slice")
def _slice(call: Computation, x: Any, *lists: Any) -> Any:
    given: list[Any] = [None if entries is None else entries.tolist() for entries in lists]
    given = given or [call.attributes.get(name) for name in ("starts", "ends", "axes")]
    starts, ends, axes, steps = (given + [None] * 2)[:4]
    index = [slice(None)] * x.ndim
    for i, axis in enumerate(range(len(starts)) if axes is None else axes):
        start, end, step = starts[i], ends[i], 1 if steps is None else steps[i]
        if step < 0:  # Python would begin before the front, and ONNX begins at it
            require(end not in _BACKWARD_LIMITS)
            start = max(start, -x.shape[axis])
        index[axis] = slice(start, end, step)
    return x[tuple(index)]


@kernel("Gather")
def _gather(call: Computation, x: Any, indices: Any) -> Any:
    axis = call.attributes["axis"] % x.ndim
    return x[(slice(None),) * axis + (indices,)]


@kernel("GatherElements")
def _gather_elements(call: Computation, x: Any, indices: Any) -> Any:
    where = list(np.indices(indices.shape, sparse=True))
    where[call.attributes["axis"]] = indices
    return x[tuple(where)]


@kernel("GatherND")
def _gather_nd(call: Computation, x: Any, indices: Any) -> Any:
    require(not call.attributes.get("batch_dims"))
    return x[tuple(np.moveaxis(indices, -1, 0))]


@kernel("ScatterND")
def _scatter_nd(call: Computation, x: Any, indices: Any, updates: Any) -> Any:
    """Which of two updates to one place wins is not defined."""
    where, depth = tuple(np.moveaxis(indices, -1, 0)), indices.shape[-1]
    require(call.attributes.get("reduction", "none") == "none")
    require(depth and updates.shape == indices.shape[:-1] + x.shape[depth:])
    found, hit = x.copy(), np.zeros(x.shape[:depth], bool)
    found[where], hit[where] = updates, True
    require(hit.sum() * depth == indices.size)
    return found


@kernel("Pad")
def _pad(call: Computation, x: Any, pads: Any = None, value: Any = None, axes: Any = None) -> Any:
    pads = call.attributes["pads"] if pads is None else pads.tolist()
    widths, mode = [(0, 0)] * x.ndim, call.attributes["mode"]
    for i, axis in enumerate(range(x.ndim) if axes is None else axes.tolist()):
        require(widths[axis] == (0, 0) and min(pads) >= 0)
        widths[axis] = pads[i], pads[i + len(pads) // 2]
    if mode != "constant":
        require(mode in ("edge", "reflect", "wrap"))
        require(all(max(width) < size for width, size in zip(widths, x.shape, strict=True)))
        return np.pad(x, widths, mode)
    fill = call.attributes.get("value", 0) if value is None else value.reshape(())
    found = np.full(call.shape, fill, x.dtype)
    found[tuple(slice(w[0], w[0] + size) for w, size in zip(widths, x.shape, strict=True))] = x
    return found


@kernel("Trilu")
def _trilu(call: Computation, x: Any, k: Any = None) -> Any:
    limit = max(x.shape[-2:]) + 1
    offset = 0 if k is None else min(max(k.item(), -limit), limit)
    require(x.ndim >= 2 and x.size)
    return np.triu(x, offset) if call.attributes["upper"] else np.tril(x, offset)


@kernel("Where")
def _where(call: Computation, condition: Any, x: Any, y: Any) -> Any:
    found = np.where(condition, x, y)
    require(not has_negative_zero(found))  # onnxruntime gives 0.0 for some
    return found


@kernel("NonZero")
def _non_zero(call: Computation, x: Any) -> Any:
    require(x.ndim)
    return np.array(np.nonzero(x), np.int64)


@kernel("Shape")
def _shape(call: Computation, x: Any) -> Any:
    return np.array(x.shape[call.attributes.get("start") : call.attributes.get("end")], np.int64)


@kernel("Size")
def _size(call: Computation, x: Any) -> Any:
    return np.int64(x.size)


def has_negative_zero(x: Any) -> bool:
    """Tell whether an array holds a -0.0."""
    return x.dtype.kind not in "biu" and bool((np.signbit(x) & (x == 0)).any())
