"""Measures how far a value of one model is from that of another, over any number of samples."""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from math import inf, isfinite, sqrt
from typing import Any
from zlib import crc32

import numpy as np
from numpy.typing import NDArray

from fastonnx._core.records.tensor import Tensor
from fastonnx._core.schema.dtypes import DataType
from fastonnx._text import shape_text
from fastonnx.analysis.comparing.distance import distance
from fastonnx.running.results import OutputDiff

ROUNDING = {DataType.FLOAT16: 2.0**-9, DataType.BFLOAT16: 2.0**-6}
"""The relative error that four roundings may add up to."""

_PIECE = 1 << 15  # elements; in float64 they stay in the processor's cache
_SUM_TOLERANCE = 0.02  # of probabilities that were rounded to bfloat16
_LEAST_PROBABILITY = 1e-12  # so that one which has vanished costs much, but not infinity
_FAINT_ERROR = 0.01  # values below atol that agree better than this still prove something
_MASKING, _MASKING_AS_HALF = -1e8, -1e4


def _pieces(x: NDArray[Any], y: NDArray[Any], step: int = _PIECE) -> Iterator[tuple[Any, Any]]:
    x, y = x.reshape(-1), y.reshape(-1)
    for start in range(0, x.size, step):
        yield x[start : start + step].astype(np.float64), y[start : start + step].astype(np.float64)


def _squared(x: NDArray[Any], y: NDArray[Any] | None = None) -> float:
    # `np.dot` would wake the threads of BLAS for each piece.
    return float(np.einsum("i,i->", x, x if y is None else y))


def _ratio(gap_squares: float, squares: float) -> float:
    if not isfinite(gap_squares):
        return inf
    return sqrt(gap_squares / squares) if squares else inf if gap_squares else 0.0


def fingerprint(value: Any) -> Hashable:
    """Return a key that equal arrays share, as do equal sequences and maps."""
    if isinstance(value, dict):
        return tuple(value), fingerprint(list(value.values()))
    if isinstance(value, list | tuple):
        return tuple(map(fingerprint, value))
    array = np.asarray(value, order="C")
    flat = array.reshape(-1)
    checksum = hash(str(flat.tolist())) if array.dtype.hasobject else crc32(flat.view("u1").data)
    return array.shape, array.dtype, checksum


def without_masks(x: NDArray[Any], y: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any]]:
    """Put zeros where both have the same infinity or NaN, or hide a score from attention.

    The lowest float32 and the lowest float16 hide a score equally well, and beside either, the
    other elements would count for nothing.
    """
    same = ~np.isfinite(x) & ((x == y) | (np.isnan(x) & np.isnan(y)))
    same |= (x <= _MASKING) & (y <= _MASKING_AS_HALF)
    return np.where(same, 0, x), np.where(same, 0, y)


def inner_error(x: NDArray[Any], y: NDArray[Any]) -> float:
    """Return the norm of the difference over the norm of `x`, leaving masks out.

    Where `x` is all zeros, any other finite `y` has an error of 1.
    """
    if x.shape != y.shape:
        return inf
    if x.dtype.hasobject or y.dtype.hasobject:
        return float(np.mean(x != y)) if x.size else 0.0
    gap_squares = squares = 0.0
    with np.errstate(all="ignore"):
        for p, q in _pieces(x, y):
            if not (norm := _squared(p)) < _MASKING**2:
                p, q = without_masks(p, q)
                norm = _squared(p)
            gap_squares, squares = gap_squares + _squared(p - q), squares + norm
    return _ratio(gap_squares, squares or gap_squares)


class ErrorMeter:
    """Sums up the differences in one output. `x` is from the first model, and `y` the second."""

    def __init__(self, name: str, atol: float, rtol: float) -> None:
        self._name, self._atol, self._rtol = name, atol, rtol
        self._close, self._problem = True, ""
        self._largest = self._gap_squares = self._x_squares = self._y_squares = self._dot = 0.0
        self._elements = self._finite = self._broken = 0
        self._lowest, self._highest = inf, -inf
        self._has_numbers = self._has_floats = self._has_text = False
        self._fingerprints: set[Hashable] = set()  # of `x`, until two differ
        self._divergence, self._rows, self._agreements = 0.0, 0, 0
        self._is_distribution = True

    def add(self, x: Any, y: Any) -> float:
        """Count one sample's tensors, sequences, maps or optionals. Return its relative error."""
        if len(self._fingerprints) < 2:
            self._fingerprints.add(fingerprint(x))
        totals = self._gap_squares, self._x_squares
        self._gap_squares = self._x_squares = 0.0
        with np.errstate(all="ignore"):
            problem = self._add(x, y)
        error = inf if problem else _ratio(self._gap_squares, self._x_squares)
        self._gap_squares += totals[0]
        self._x_squares += totals[1]
        if problem:
            self.fail(problem)
        return error

    def fail(self, problem: str) -> None:
        """Note why the elements cannot be compared."""
        self._close, self._problem = False, self._problem or problem

    def result(self, *, samples_vary: bool = False) -> OutputDiff:
        """Return the measures over all samples so far, of which some may have differed."""
        unchanging = "unchanging" if samples_vary and len(self._fingerprints) == 1 else None
        if self._problem or not self._has_numbers:
            blank = None if self._problem else unchanging if self._has_text else "empty"
            return OutputDiff(self._name, self._close, problem=self._problem or None, blank=blank)
        has_rows = self._is_distribution and self._rows > 0
        return OutputDiff(
            self._name,
            self._close,
            self._largest,
            _ratio(self._gap_squares, self._x_squares),
            self._cosine(),
            max(self._divergence / self._rows, 0.0) if has_rows else None,
            self._agreements / self._rows if has_rows else None,
            self._broken,
            blank=self._blank() or unchanging,
        )

    def _cosine(self) -> float | None:
        if self._broken or not (0 < self._x_squares < inf and self._y_squares < inf):
            return None
        norms = sqrt(self._x_squares) * sqrt(self._y_squares)
        return max(-1.0, min(self._dot / norms, 1.0)) if norms else 0.0

    def _blank(self) -> str | None:
        if not self._finite:
            return "not finite"
        if self._lowest == self._highest and self._elements > 1:
            return "constant"
        peak = max(-self._lowest, self._highest)
        is_faint = self._has_floats and peak <= self._atol < inf
        return "faint" if is_faint and self._largest >= _FAINT_ERROR * peak else None

    def _add(self, x: Any, y: Any) -> str | None:
        if isinstance(x, dict) and isinstance(y, dict) and x.keys() == y.keys():
            x, y = np.array(list(x.values())), np.array([y[key] for key in x])
        if isinstance(x, list) and isinstance(y, list) and len(x) == len(y):
            return next(filter(None, list(map(self._add, x, y))), None)
        if not (isinstance(x, np.ndarray) and isinstance(y, np.ndarray)):
            return None if x is None and y is None else "the results differ in kind, length or keys"
        if x.shape != y.shape:
            return f"shape {shape_text(x.shape)} -> {shape_text(y.shape)}"
        if x.dtype != y.dtype and not x.dtype.kind == y.dtype.kind == "f":
            return f"type {DataType.from_numpy(x.dtype)} -> {DataType.from_numpy(y.dtype)}"
        if not x.size:
            return None
        if x.dtype.kind in "OSU":
            self._has_text = True
            return None if np.array_equal(x, y) else "the strings differ"
        self._has_numbers = True
        self._elements += x.size
        for p, q in _pieces(x, y):
            self._add_piece(p, q)
        if x.dtype.kind == "f":
            self._has_floats = True
            self._add_distributions(x, y)
        else:  # integers have no tolerance, and a float64 would round the large ones
            close, largest = distance(Tensor.from_numpy(x), Tensor.from_numpy(y), 0, 0)
            self._close, self._largest = self._close and close, max(self._largest, largest or 0)
        return None

    def _add_piece(self, p: NDArray[Any], q: NDArray[Any]) -> None:
        gaps = np.abs(p - q)
        if not isfinite(largest := float(gaps.max())):
            is_finite = np.isfinite(p)
            both = is_finite & np.isfinite(q)
            self._broken += int((is_finite & ~both).sum())
            self._finite += int((is_finite & ~both).sum())
            if not (both | (p == q) | (np.isnan(p) & np.isnan(q))).all():
                self._close, self._largest, self._gap_squares = False, inf, inf
            if not both.any():
                return
            p, q, gaps = p[both], q[both], gaps[both]
            largest = float(gaps.max())
        self._finite += p.size
        self._lowest, self._highest = min(self._lowest, p.min()), max(self._highest, p.max())
        self._largest = max(self._largest, largest)
        if self._close and largest > self._atol:
            self._close = bool((gaps <= self._atol + self._rtol * np.abs(q)).all())
        self._gap_squares += _squared(gaps)
        self._x_squares += _squared(p)
        self._y_squares += _squared(q)
        self._dot += _squared(p, q)

    def _add_distributions(self, x: NDArray[Any], y: NDArray[Any]) -> None:
        """Count the last axis as classes, if the name says logits or the first model's sum to 1."""
        classes = x.shape[-1] if x.ndim else 0
        self._is_distribution &= classes > 1
        if not self._is_distribution:
            return
        for p, q in _pieces(x, y, max(_PIECE // classes, 1) * classes):
            p, q = p.reshape(-1, classes), q.reshape(-1, classes)
            usable = np.isfinite(p.max(-1))
            p, q = (p, q) if usable.all() else (p[usable], q[usable])
            if not p.size:
                continue
            agree = (p.argmax(-1) == q.argmax(-1)) & np.isfinite(q.max(-1))
            if p.min() >= 0 and _sums_to_one(p):
                p, q = (np.log(np.maximum(rows, _LEAST_PROBABILITY)) for rows in (p, q))
            elif "logit" not in self._name.lower() and not _sums_to_one(np.exp(p)):
                self._is_distribution = False
                return
            self._divergence += _divergence(p, q)
            self._rows += len(p)
            self._agreements += int(agree.sum())


def _sums_to_one(rows: NDArray[Any]) -> bool:
    return bool((np.abs(rows.sum(-1) - 1) < _SUM_TOLERANCE).all())


def _divergence(p: NDArray[Any], q: NDArray[Any]) -> float:
    """Return the sum over rows of logits of KL(softmax(p) || softmax(q)), in nats."""
    p, q = p - p.max(-1, keepdims=True), q - q.max(-1, keepdims=True)
    weights, gaps = np.exp(p), p - q
    gaps[weights == 0] = 0
    p_sums, q_sums = weights.sum(-1), np.exp(q).sum(-1)
    total = float((np.einsum("ij,ij->i", weights, gaps) / p_sums + np.log(q_sums / p_sums)).sum())
    return total if isfinite(total) else inf
