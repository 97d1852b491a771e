"""Fourier transforms, and the windows and filters that go with them."""

from __future__ import annotations

from typing import Any

from fastonnx._core.shapes.inferrer import Context
from fastonnx.ops.axes import across, by_sample, fixed_entries
from fastonnx.ops.definitions import op
from fastonnx.ops.numerics import FLOAT32, LINEAR, OVERFLOWS
from fastonnx.ops.operands import expect_single, named_dtype, ranked
from fastonnx.ops.traits import DISCONTINUOUS, NO_MACS, PURE


def _bins(length: Any, is_onesided: bool) -> Any:
    return length // 2 + 1 if is_onesided and length is not None else length


def _require_real_or_complex(c: Context, size: Any) -> None:
    if c.known.differ(size, 1) and c.known.differ(size, 2):
        raise c.fail("the last axis of {0} must be 1 for real numbers, or 2 for complex ones")


@op("BlackmanWindow HammingWindow HannWindow", PURE | NO_MACS, half=FLOAT32, size_inputs="size")
def _window(c: Context) -> tuple[Any, ...]:
    c.dtypes[0] = named_dtype(c, "output_datatype")
    expect_single(c, 0)
    return (c.scalar(0),)


@op(
    "MelWeightMatrix",
    PURE | NO_MACS | DISCONTINUOUS,
    half=FLOAT32,
    size_inputs="num_mel_bins dft_length",
)
def _mel_weights(c: Context) -> tuple[Any, ...]:
    c.dtypes[0] = named_dtype(c, "output_datatype")
    expect_single(c, *range(5))
    return (_bins(c.scalar(1), True), c.scalar(0))


@op(
    "DFT",
    PURE | NO_MACS,
    half=FLOAT32 | LINEAR | OVERFLOWS,
    size_inputs="dft_length axis",
    axes=lambda n: across(n, [*(fixed_entries(n, "axis") or [-2]), -1]),
)
def _transform(c: Context) -> tuple[Any, ...]:
    expect_single(c, 1, 2)
    shape: list[Any] = list(ranked(c, 0, 2))
    _require_real_or_complex(c, shape[-1])
    is_onesided = c.attr("onesided")
    is_real = is_onesided and c.attr("inverse")
    shape[-1] = 1 if is_real else 2
    (axis,) = c.operand("axis", (-2,)) or (None,)
    if type(axis) is not int:
        return (*[None] * (len(shape) - 1), shape[-1]) if is_onesided or c.has(1) else tuple(shape)
    if (axis := c.axis(axis, len(shape))) == len(shape) - 1:
        raise c.fail("it cannot transform the last axis of {0}, which holds the parts of a number")
    length = c.scalar(1) if c.has(1) else 2 * (shape[axis] - 1) if is_real else shape[axis]
    shape[axis] = _bins(length, is_onesided and not is_real)
    return tuple(shape)


@op(
    "STFT",
    PURE | NO_MACS,
    half=FLOAT32 | LINEAR | OVERFLOWS,
    size_inputs="frame_step frame_length",
    axes=by_sample(0),
)
def _short_time_transform(c: Context) -> tuple[Any, ...]:
    expect_single(c, 1, 3)
    # onnxruntime takes a real signal without its last axis.
    batch, samples, *parts = c.shape(0, 3) if c[0].shape is None else ranked(c, 0, 2, 3)
    _require_real_or_complex(c, parts[0] if parts else 1)
    step, length, frames = c.scalar(1), c.scalar(3), None
    if c.has(2):
        (window,) = c.shape(2, 1)
        message = "the window {2} must have the frame's length {3}"
        length = window if length is None else c.equal(window, length, message)
    elif not c.has(3):
        length = samples
    if step is not None:
        c.require(step, 1, "the step {1} must be at least 1")
    if length is not None:
        c.require(samples, length, "the signal {0} is shorter than a frame")
        frames = None if step is None else (samples - length) // step + 1
    return (batch, frames, _bins(length, c.attr("onesided")), 2)
