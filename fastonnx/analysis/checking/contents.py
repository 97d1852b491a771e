"""The rules that look at raw data: spare bits, bools and sparse indices. No lazy tensor is run."""

from collections.abc import Hashable
from contextlib import suppress
from math import prod

from fastonnx._core.checker.checker import Checker
from fastonnx._core.memory.buffers import Payload
from fastonnx._core.records.tensor import Computed, Tensor
from fastonnx._core.schema.dtypes import DataType
from fastonnx.analysis.checking.external import files_of
from fastonnx.analysis.checking.indexed import IndexedModel
from fastonnx.diagnostics import OnnxError
from fastonnx.io.reading.external import DataFiles
from fastonnx.model.ranges import range_of, require_proportion
from fastonnx.model.sparse import SparseTensor
from fastonnx.model.stored import raw_data_of

_SCANNED_AT_ONCE = 1 << 20


def check_contents(checker: Checker, indexed: IndexedModel, given: DataFiles | None) -> None:
    """Add the findings to `checker`."""
    for position, tensor in indexed.records("Tensor", checker.padded):
        check = _check_bools if tensor.dtype is DataType.BOOL else _check_spare_bits
        check(checker, position, tensor)
    sparse_tensors = list(indexed.records("SparseTensor", checker.sparse))
    require_proportion([sparse.indices for _, sparse in sparse_tensors], distinct=True)
    problems: dict[Hashable, str | None] = {}
    for position, sparse in sparse_tensors:
        payload, shape = raw_layout(sparse.indices, given), sparse.indices.shape
        key = payload and range_of(payload), shape, sparse.shape
        if key not in problems and (data := _opened(checker, position, payload)) is not None:
            problems[key] = _index_problem(sparse, shape, data)
        if problem := problems.get(key):
            checker.add("bad-sparse", position, {"problem": problem})


def _opened(checker: Checker, position: int, payload: Payload | None) -> memoryview | None:
    if payload is None or isinstance(payload.source, Computed):
        return None
    memory = checker.open(payload, position)
    return None if memory is None else memoryview(memory)


def _check_spare_bits(checker: Checker, position: int, tensor: Tensor) -> None:
    raw, count = raw_data_of(tensor), tensor._stored_count()
    if raw is None:
        return
    last = _opened(checker, position, Payload(raw.source, raw.offset + raw.length - 1, 1))
    if last is not None and last[0] >> count * tensor.dtype.bitwidth % 8:
        checker.add("spare-bits", position, {"dtype": tensor.dtype})


def _check_bools(checker: Checker, position: int, tensor: Tensor) -> None:
    data = _opened(checker, position, raw_data_of(tensor)) or b""
    for start in range(0, len(data), _SCANNED_AT_ONCE):
        if others := bytes(data[start : start + _SCANNED_AT_ONCE]).translate(None, b"\0\1"):
            facts = {"dtype": tensor.dtype, "value": others[0], "low": 0, "high": 1}
            checker.add("value-out-of-range", position, facts)
            return


def raw_layout(tensor: Tensor, given: DataFiles | None) -> Payload | None:
    """Return None if the data cannot be had. The other rules have reported why."""
    files = files_of(tensor, given)
    with suppress(OnnxError):
        external = tensor.external
        if external is None:
            return tensor._payload()
        if files is not None and external.length == tensor.nbytes:
            return files.payload(external)
    return None


def _index_problem(sparse: SparseTensor, shape: tuple[int, ...], data: memoryview) -> str | None:
    import numpy as np

    rows = np.frombuffer(data, "<i8").reshape(shape[0], -1)
    sizes = sparse.shape if len(shape) == 2 else (prod(sparse.shape),)
    outside = ((rows < 0) | (rows >= np.array(sizes))).any(axis=1)
    if outside.any():
        return f"has index {int(outside.argmax()):,} outside shape {list(sparse.shape)}"
    strides = [prod(sizes[axis + 1 :]) for axis in range(len(sizes))]
    backward = np.diff(rows @ np.array(strides)) <= 0
    if backward.any():
        return f"has index {int(backward.argmax()) + 1:,} repeated or out of ascending order"
    return None
