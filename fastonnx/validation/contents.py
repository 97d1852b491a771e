"""The two rules that look at raw data: spare bits, and sparse indices. No lazy tensor is run."""

from math import prod

from fastonnx._core.memory import Payload
from fastonnx._core.rules.audit import Audit
from fastonnx._core.tensor import Computed, Tensor
from fastonnx.diagnostics import Category, Code, OnnxError
from fastonnx.model.sparse import SparseTensor
from fastonnx.reading.external import DataFiles
from fastonnx.validation.external import files_of
from fastonnx.validation.subject import Subject


def check_contents(audit: Audit, subject: Subject, given: DataFiles | None) -> None:
    """Add the findings to `audit`."""
    for position, tensor in subject.records("Tensor", audit.padded):
        if not _is_lazy(tensor) and _spare_bits(tensor):
            audit.add("spare-bits", position, {"dtype": tensor.dtype})
    for position, sparse in subject.records("SparseTensor", audit.sparse):
        indices = _readable(sparse.indices, given)
        if indices is not None and (problem := _index_problem(sparse, indices)):
            audit.add("bad-sparse", position, {"problem": problem})


def _is_lazy(tensor: Tensor) -> bool:
    raw = tensor._get("raw_data")
    return raw is not None and isinstance(raw.source, Computed)


def _spare_bits(tensor: Tensor) -> int:
    raw, segment = tensor._get("raw_data"), tensor.segment
    count = tensor.size if segment is None else segment.end - segment.begin
    (last,) = bytes(Payload(raw.source, raw.offset + raw.length - 1, 1).open())
    return last >> count * tensor.dtype.bitwidth % 8


def _readable(tensor: Tensor, given: DataFiles | None) -> Tensor | None:
    """Return a tensor that can be read, or None if it is lazy or its data file is reported."""
    if tensor._location is None:
        return None if _is_lazy(tensor) else tensor
    files = files_of(tensor, given)
    try:
        external = tensor.external
        if files is None or external is None or external.length != tensor.nbytes:
            return None
        return tensor._with_payload(files.payload(external))
    except OnnxError as error:
        if error.code.category is Category.EXTERNAL_DATA or error.code is Code.SOURCE_CHANGED:
            return None
        raise


def _index_problem(sparse: SparseTensor, indices: Tensor) -> str | None:
    import numpy as np

    rows = indices.numpy().reshape(indices.shape[0], -1)
    sizes = sparse.shape if len(indices.shape) == 2 else (prod(sparse.shape),)
    outside = ((rows < 0) | (rows >= np.array(sizes))).any(axis=1)
    if outside.any():
        return f"has index {int(outside.argmax()):,} outside shape {list(sparse.shape)}"
    strides = [prod(sizes[axis + 1 :]) for axis in range(len(sizes))]
    backward = np.diff(rows @ np.array(strides)) <= 0
    if backward.any():
        return f"has index {int(backward.argmax()) + 1:,} repeated or out of ascending order"
    return None
