"""Makes the tensors that a folded node gives. Large ones are computed when they are read."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial
from math import prod
from typing import TYPE_CHECKING, Any

from fastonnx._core.memory.buffers import Payload, Source
from fastonnx._core.records.tensor import Computed, Tensor
from fastonnx._core.schema.dtypes import DataType
from fastonnx.diagnostics import OnnxError
from fastonnx.io.reading.disk import LocalBytes
from fastonnx.io.writing.copying import raw_place
from fastonnx.io.writing.layout import Piecewise
from fastonnx.ops.definitions import definition_of, traits_of
from fastonnx.ops.evaluation import Computation, NotComputable, np, require
from fastonnx.ops.signatures import Signature
from fastonnx.ops.traits import (
    ELEMENTWISE,
    FOLDS_IN_PIECES,
    MOVES,
    NEVER_DECLINES,
    READS_SHAPE,
    RESHAPES,
)

if TYPE_CHECKING:
    from numpy.typing import NDArray

_HELD_BYTES = 64 << 10  # a result up to this size is computed at once, and held
_WHOLE_BYTES = 16 << 20  # and up to this size it is computed in one piece
_PIECE = 1 << 20  # elements
_MAX_COST = 16  # kernels that one read may run
_TILE = 128

# A kernel that trips over a node which does not fit its operator raises one of these.
_UNFIT = (NotComputable, OnnxError, ArithmeticError, LookupError, TypeError, ValueError)

_Inputs = Sequence[Tensor | None]


def can_compute(operator: str) -> bool:
    """Return whether `results` can compute an operator."""
    return bool(traits_of(operator) & RESHAPES or definition_of(operator).evaluate)


def results(call: Computation, inputs: _Inputs) -> list[Tensor] | None:
    """Return a node's outputs, or None if it is not to be folded."""
    try:
        return _results(call, inputs)
    except _UNFIT:
        return None


def work(call: Computation, inputs: _Inputs) -> int:
    """Estimate what `results` costs, as the bytes read and written plus the multiplications."""
    given = [tensor for tensor in inputs if tensor is not None and tensor.dtype.bitwidth]
    if call.traits & RESHAPES or not given:
        return 0
    total = sum(prod(shape or ()) * dtype.bitwidth // 8 for dtype, shape in call.results)
    for tensor in given:
        try:
            reads = 2 * _cost(tensor) + (not call.traits & (MOVES | READS_SHAPE))
        except OnnxError:  # it has no data, so `results` declines at once
            return 0
        total += reads * tensor.nbytes
    extra_work = definition_of(call.operator).extra_work
    return total + (extra_work(given[0].shape, call.shape) if extra_work else 0)


def scaled(weight: Tensor, factors: NDArray[Any]) -> Tensor | None:
    """Return a weight of floats times factors, or None if its type cannot hold the products.

    Args:
        factors: A matrix that broadcasts to the weight's first two axes.
    """
    try:
        with np.errstate(all="ignore"):
            return _scaled(weight, factors)
    except _UNFIT:
        return None


def row_blocks(weight: Tensor) -> Iterator[tuple[slice, NDArray[Any]]]:
    """Yield a few rows of a weight at a time, with all axes after the second joined in one."""
    count = weight.shape[0]
    step = count if _is_whole(weight) else max(1, _PIECE * count // weight.size)
    for first in range(0, count, step):
        rows = slice(first, min(first + step, count))
        yield rows, _rows(weight, rows)


def is_computed(place: Payload) -> bool:
    """Return whether this is the data of a lazy tensor."""
    return isinstance(place.source, (Computed, _Piecewise))


def _results(call: Computation, inputs: _Inputs) -> list[Tensor]:
    given = [tensor for tensor in inputs if tensor is not None]
    require(all(tensor.dtype.bitwidth for tensor in given))
    if call.traits & RESHAPES:
        require(given[0].size == prod(call.shape))
        return [given[0].replace(shape=call.shape)]
    for shape in *(tensor.shape for tensor in given), *(shape or () for _, shape in call.results):
        require(0 not in shape or prod(filter(None, shape)) <= _PIECE)  # numpy walks empty axes too
    size = sum(prod(shape or ()) * dtype.numpy().itemsize for dtype, shape in call.results)
    if max([size, *(tensor.nbytes for tensor in given)]) > _WHOLE_BYTES:
        return _huge(call, inputs, size)
    cost = len(call.results) + sum(map(_cost, given))
    is_slow = definition_of(call.operator).extra_work  # too slow to compute again at each read
    if size <= _HELD_BYTES or cost > _MAX_COST or is_slow:
        return [Tensor.from_numpy(array.copy()) for array in _evaluate(call, inputs)]
    if not call.traits & NEVER_DECLINES:
        _evaluate(call, inputs)
    return [
        _tensor(_Whole(partial(_result, call, inputs, at), dtype, shape or (), cost), dtype, shape)
        for at, (dtype, shape) in enumerate(call.results)
    ]


def _huge(call: Computation, inputs: _Inputs, size: int) -> list[Tensor]:
    """Fold what can be computed from views of a file, or a piece at a time."""
    given = [tensor for tensor in inputs if tensor is not None]
    dtype, shape = call.results[0]
    require(all(t.dtype.bitwidth >= 8 for t in given) and dtype.bitwidth >= 8)
    if call.traits & FOLDS_IN_PIECES and call.traits & ELEMENTWISE:
        require(sum(map(_cost, given)) < _MAX_COST)
        require(all(t.size == 1 or (t.shape == shape and not _is_whole(t)) for t in given))
        source: _Piecewise = _ByElement(call, given)
        # No element of these is declined, so they need not be read before they are saved.
        sure = {DataType.FLOAT, DataType.FLOAT16 if call.operator == "Cast" else DataType.FLOAT}
        is_sure = {dtype, *(t.dtype for t in given)} <= sure
        for start in range(0, 1 if is_sure else prod(call.shape), _PIECE):
            source.elements(start, min(start + _PIECE, prod(call.shape)))
        return [_tensor(source, dtype, shape)]
    require(given and isinstance(raw_place(given[0]).source, LocalBytes))
    require(all(tensor.nbytes <= _WHOLE_BYTES for tensor in given[1:]))
    if call.operator == "Gather" and size <= _HELD_BYTES:
        return [Tensor.from_numpy(array) for array in _evaluate(call, inputs)]
    require(call.traits & FOLDS_IN_PIECES and len(call.results) <= _MAX_COST)
    _evaluate(call, inputs)
    return [
        _tensor(_OfView(call, inputs, at), dtype, shape)
        for at, (dtype, shape) in enumerate(call.results)
    ]


def _scaled(weight: Tensor, factors: NDArray[Any]) -> Tensor:
    dtype, cost = weight.dtype.numpy(), 1 + _cost(weight)
    factors = factors.astype(np.promote_types(dtype, np.float32))[..., None]
    limits, largest = np.finfo(dtype), float(abs(factors).max())
    require(np.isfinite(largest) and cost <= _MAX_COST)
    require(weight.nbytes <= _WHOLE_BYTES * weight.shape[0])
    source = _Scaled(weight, factors)
    if weight.dtype == DataType.FLOAT16:
        for rows, block in row_blocks(weight):
            before = abs(block.astype(np.float32))
            after = before * abs(source.factors[rows])
            require(after.max() <= limits.max)
            # A channel that sinks among the subnormal numbers loses most of its digits.
            for others in (0, 2), (1, 2):
                peaks, least = after.max(others), np.minimum(before.max(others), limits.tiny)
                require(((peaks >= least) | (peaks == 0)).all())
    elif largest > 1:
        for _, block in row_blocks(weight):
            require(float(max(block.max(), -block.min())) * largest <= float(limits.max))
    if weight.nbytes <= _HELD_BYTES:
        return Tensor.from_numpy(source.whole())
    if _is_whole(weight):
        whole = _Whole(source.whole, weight.dtype, weight.shape, cost)
        return _tensor(whole, weight.dtype, weight.shape)
    return _tensor(source, weight.dtype, weight.shape)


def _rows(weight: Tensor, rows: slice) -> NDArray[Any]:
    count, row = rows.stop - rows.start, weight.size // weight.shape[0]
    run = _piece(weight, rows.start * row, rows.stop * row)
    return run.numpy().reshape(count, weight.shape[1], -1)


def _piece(tensor: Tensor, start: int, stop: int) -> Tensor:
    """Return a run of a tensor's elements, and read no others."""
    place, width = raw_place(tensor), tensor.dtype.bitwidth // 8
    data = Payload(place.source, place.offset + start * width, (stop - start) * width)
    return Tensor.from_bytes(data.open(), tensor.dtype, (stop - start,))


def _evaluate(call: Computation, inputs: _Inputs) -> list[NDArray[Any]]:
    outputs = call.evaluate([None if tensor is None else tensor.numpy() for tensor in inputs])
    outputs = list(map(np.asarray, outputs if isinstance(outputs, list) else [outputs]))
    for array, (dtype, shape) in zip(outputs, call.results, strict=True):
        require(array.dtype == dtype.numpy() and shape in (None, array.shape))
    return outputs


def _result(call: Computation, inputs: _Inputs, at: int) -> NDArray[Any]:
    array = _contiguous(_evaluate(call, inputs)[at])
    _verify(inputs)
    return array


def _verify(inputs: _Inputs) -> None:
    """A mapped file may have changed while it was read."""
    for tensor in filter(None, inputs):
        raw_place(tensor).source.verify()


def _contiguous(view: NDArray[Any]) -> NDArray[Any]:
    """Copy a transposed view in tiles that fit the cache."""
    if view.flags.c_contiguous:
        return view
    if view.strides[-1] <= view.itemsize:
        return np.ascontiguousarray(view)
    whole = np.empty(view.shape, view.dtype)
    for start in range(0, view.shape[-1], _TILE):
        whole[..., start : start + _TILE] = view[..., start : start + _TILE]
    return whole


def _tensor(source: Source, dtype: DataType, shape: tuple[int, ...] | None) -> Tensor:
    described = Tensor.lazy(tuple, dtype, shape or ())
    return described._with_payload(Payload(source, 0, described.nbytes))


def _cost(tensor: Tensor) -> int:
    return int(getattr(raw_place(tensor).source, "cost", 0))


def _is_whole(tensor: Tensor) -> bool:
    return isinstance(raw_place(tensor).source, Computed)


class _Whole(Computed):
    def __init__(self, compute: Any, dtype: DataType, shape: tuple[int, ...], cost: int) -> None:
        super().__init__(compute, dtype, shape, "")
        self.cost = cost


class _Piecewise(Piecewise):
    """A result of which any run of elements can be computed alone."""

    def __init__(self, call: Computation, inputs: _Inputs) -> None:
        self.call, self.inputs = call, inputs
        self.cost = 1 + sum(_cost(tensor) for tensor in inputs if tensor is not None)

    def elements(self, start: int, stop: int) -> NDArray[Any]:
        raise NotImplementedError

    def read(self, offset: int, length: int) -> Any:
        width = self.call.dtype.itemsize
        first, last = offset // width, -(-(offset + length) // width)
        numbers = np.empty(last - first, self.call.dtype)
        for start in range(first, last, 2 * _PIECE):
            stop = min(start + 2 * _PIECE, last)
            numbers[start - first : stop - first] = self.elements(start, stop)
        _verify(self.inputs)
        return numbers.view(np.uint8)[offset - first * width :][:length]


class _ByElement(_Piecewise):
    def elements(self, start: int, stop: int) -> NDArray[Any]:
        def piece(tensor: Tensor) -> Tensor:
            return tensor.replace(shape=()) if tensor.size == 1 else _piece(tensor, start, stop)

        call = self.call._replace(results=[(self.call.results[0][0], (stop - start,))])
        return _evaluate(call, [tensor and piece(tensor) for tensor in self.inputs])[0]


class _OfView(_Piecewise):
    def __init__(self, call: Computation, inputs: _Inputs, at: int) -> None:
        super().__init__(call, inputs)
        self._at = at

    def elements(self, start: int, stop: int) -> NDArray[Any]:
        return _run_of(_evaluate(self.call, self.inputs)[self._at], start, stop)


class _Scaled(_Piecewise):
    def __init__(self, weight: Tensor, factors: NDArray[Any]) -> None:
        super().__init__(Computation("Mul", Signature(), {}, [(weight.dtype, None)]), [weight])
        self._weight = weight
        self.factors = np.broadcast_to(factors, (weight.shape[0], *factors.shape[1:]))

    def elements(self, start: int, stop: int) -> NDArray[Any]:
        row = prod(self._weight.shape[1:])
        rows = slice(start // row, -(-stop // row))
        products: NDArray[Any] = _rows(self._weight, rows) * self.factors[rows]
        run = products.reshape(-1)[start - rows.start * row : stop - rows.start * row]
        return run.astype(self.call.dtype, copy=False)

    def whole(self) -> NDArray[Any]:
        products = self.elements(0, self._weight.size).reshape(self._weight.shape)
        _verify(self.inputs)
        return products


def _run_of(view: NDArray[Any], start: int, stop: int) -> NDArray[Any]:
    """Return some of a view's elements in row-major order, and copy few others."""
    if view.ndim < 2:
        return view.reshape(-1)[start:stop]
    row = prod(view.shape[1:])
    first, last = start // row, -(-stop // row)
    if row <= _PIECE:
        return _contiguous(view[first:last]).reshape(-1)[start - first * row : stop - first * row]
    spans = [(i, max(start - i * row, 0), min(stop - i * row, row)) for i in range(first, last)]
    return np.concatenate([_run_of(view[i], begin, end) for i, begin, end in spans])
