"""The limits that a profile may set on the weights: their total size, and that they are finite."""

from collections.abc import Hashable

from fastonnx._core.checker.checker import NO_POSITION, Checker
from fastonnx._core.records.tensor import Tensor
from fastonnx.analysis.checking.contents import raw_layout
from fastonnx.analysis.checking.indexed import IndexedModel
from fastonnx.analysis.checking.profile import Profile
from fastonnx.analysis.statistics import Statistics, statistics
from fastonnx.io.reading.external import DataFiles
from fastonnx.model.ranges import covered, range_of, require_proportion
from fastonnx.model.stored import location_of


def check_weights(
    checker: Checker, indexed: IndexedModel, profile: Profile, given: DataFiles | None
) -> None:
    """Add the findings to `checker`."""
    tensors = list(indexed.records("Tensor"))
    if (limit := profile.max_total_bytes) is not None:
        external = [t for _, t in tensors if location_of(t) is not None]
        ranges = map(range_of, filter(None, (raw_layout(tensor, given) for tensor in external)))
        if (size := indexed.structure.file_size + covered(ranges)) > limit:
            checker.add("refused-total-size", NO_POSITION, {"limit": limit, "size": size})
    if not profile.finite_weights:
        return
    floats = [(position, tensor) for position, tensor in tensors if _may_not_be_finite(tensor)]
    require_proportion([tensor for _, tensor in floats], distinct=True)
    measured: dict[Hashable, Statistics] = {}
    for position, tensor in floats:
        payload = raw_layout(tensor, given)
        if payload is None:
            continue
        key = range_of(payload), tensor.dtype
        if key not in measured and (data := checker.open(payload, position)) is not None:
            measured[key] = statistics(Tensor.from_bytes(data, tensor.dtype, tensor.shape))
        counts = measured.get(key)
        if counts and (counts.nans or counts.infs):
            checker.add("non-finite-weight", position, {"nans": counts.nans, "infs": counts.infs})


def _may_not_be_finite(tensor: Tensor) -> bool:
    kinds = ("FLOAT", "DOUBLE", "COMPLEX")
    return tensor.segment is None and any(kind in tensor.dtype.name for kind in kinds)
