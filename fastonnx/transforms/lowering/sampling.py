"""Operators that sample a signal or an image: STFT, DFT and GridSample."""

from functools import reduce
from itertools import product
from operator import add, and_, mul
from typing import Any

from fastonnx._core.records.tensor import Tensor
from fastonnx.ops.evaluation import np
from fastonnx.rewriting.writer import INT64, Term, TermNode, Writer, require
from fastonnx.transforms.lowering.ways import lowers

_MAX_TRANSFORM = 2048  # its table grows with the square of this


def _waves(
    op: Writer, x: Term, length: int, *, is_onesided: bool, is_inverse: bool = False
) -> Term:
    """Return the table of a Fourier transform of `x`, as (bin and part, part of `x`, sample)."""
    require(0 < length <= _MAX_TRANSFORM, f"a table for its {length} samples would be too large")
    parts, bins = x.fixed(-1), length // 2 + 1 if is_onesided else length
    require(parts in (1, 2), "its signal is neither real nor complex")
    shape, dtype = (bins * 2, parts, length), x.type

    def table() -> Any:
        turns = np.outer(np.arange(bins), np.arange(length)) % length / length
        waves = np.exp(2j * np.pi * turns) / length if is_inverse else np.exp(-2j * np.pi * turns)
        by_part = np.stack([waves, waves * 1j][:parts], axis=1)
        return np.stack([by_part.real, by_part.imag], axis=1).reshape(shape).astype(dtype.numpy())

    return op.constant(Tensor.lazy(table, dtype, shape))


@lowers("STFT")
def _stft(n: TermNode, op: Writer) -> Term:
    x, step = n.signal.widened(), n.input_named("frame_step").number()
    given = n.input_named("frame_length")
    length = (given and given.number()) or (n.window and n.window.fixed(0))
    require(step and length, "its step or its frames' length is not a constant")
    require(x.rank == 3, "its signal does not have three axes")
    waves = _waves(op, x, length, is_onesided=n.onesided)
    waves = waves * n.window.cast(x.type) if n.window else waves
    y = op.Conv(x.transpose(0, 2, 1), waves, strides=[step], kernel_shape=[length])
    return y.transpose(0, 2, 1).reshape(0, 0, waves.fixed(0) // 2, 2).cast(n.signal.type)


@lowers("DFT")
def _dft(n: TermNode, op: Writer) -> Any:
    require(not (n.inverse and n.onesided), "it is both inverse and one-sided")
    x, given = n.input.widened(), n.input_named("dft_length")
    axis, last = (-2 if n.axis is None else n.axis) % x.rank, x.rank - 1
    length = given.number() if given else x.fixed(axis)
    require(length, "its dft_length is not a constant")
    waves = _waves(op, x, length, is_onesided=n.onesided, is_inverse=n.inverse)
    x = x.padded(axis, length - x.size(axis))  # a negative pad crops
    others, rows = [at for at in range(last) if at != axis], waves.fixed(0)
    kept = [0] * len(others)
    signals = x.transpose(*others, last, axis).reshape(*kept, waves.fixed(1) * length)
    y = (signals @ waves.reshape(rows, -1).transpose(1, 0)).reshape(*kept, rows // 2, 2)
    return y.transpose(*range(axis), last - 1, *range(axis, last - 1), last).cast(n.input.type)


def _taps(n: TermNode, coordinate: Term, size: Term) -> list[tuple[Term, Term | None]]:
    """Return the places on one axis that a coordinate from -1 to 1 reads, each with its weight."""
    op, span = n.writer, size - 1 if n.align_corners else size
    place = (coordinate + 1) / 2 * span if n.align_corners else ((coordinate + 1) * span - 1) / 2
    if n.padding_mode == "border":
        place = op.Min(op.Max(place, 0.0), size - 1)
    if n.mode == "nearest":
        return [(op.Round(place), None)]
    below = op.Floor(place)
    return [(below, below + 1 - place), (below + 1, place - below)]


@lowers("GridSample")
def _grid_sample(n: TermNode, op: Writer) -> Term:
    """Each sample's pixels become rows of a table, with a row of zeros for all that is outside."""
    require(n.mode in ("nearest", "linear", "bilinear"), f"its mode is {n.mode!r}")
    require(n.padding_mode in ("zeros", "border"), f"its padding_mode is {n.padding_mode!r}")
    require(n.X.is_float, f"its input is {n.X.type}, not a float")
    x, grid = n.X.widened(), n.grid.widened()
    axes = range(2, x.rank)
    sizes = [op.term(x.size(axis)) for axis in axes]
    strides = [reduce(mul, sizes[at:], op.term(1)) for at in range(len(sizes) + 1)]
    firsts = op.count_to(x.size(0)).unsqueeze(*range(1, x.rank - 1)) * strides[0]
    count = op.term(x.size(0)) * strides[0]
    pixels = op.Flatten(x.transpose(0, *axes, 1), axis=x.rank - 1).padded(0, 1)
    by_axis = []
    for at, size in enumerate(sizes):  # the grid lists its coordinates from the last axis
        coordinate, limit = op.Gather(grid, len(sizes) - 1 - at, axis=-1), size.cast(grid.type)
        by_axis.append(
            [
                (place.cast(INT64) * strides[at + 1], (place > -1) & (place < limit), weight)
                for place, weight in _taps(n, coordinate, limit)
            ]
        )

    def corner(taps: Any) -> Term:
        offsets, are_inside, weights = zip(*taps, strict=True)
        y = op.Gather(
            pixels, op.Where(reduce(and_, are_inside), reduce(add, offsets, firsts), count)
        )
        return y * reduce(mul, weights).cast(x.type).unsqueeze(-1) if weights[0] else y

    y: Term = reduce(add, map(corner, product(*by_axis)))
    return y.transpose(0, x.rank - 1, *range(1, x.rank - 1)).cast(n.X.type)
