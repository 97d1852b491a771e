"""Loads a model or a lone tensor."""

from collections.abc import Iterable
from typing import cast

from fastonnx._core.records.record import root_record
from fastonnx._core.records.tensor import Tensor
from fastonnx._faults import Fault, Site
from fastonnx.diagnostics import Code
from fastonnx.io.identify import explain
from fastonnx.io.reading.external import DataDir, data_files
from fastonnx.io.reading.sources import CHANGING, PATHS, Indexed, ModelSource, index
from fastonnx.limits import DEFAULT_LIMITS, Limits
from fastonnx.model.model import Model
from fastonnx.model.stored import is_set, location_of

_ATTEMPTS = 3

NO_GRAPH = Fault(
    Code.MISSING_GRAPH,
    "the file holds no graph",
    "it was cut short or is no model; if it is a lone tensor, read it with load_tensor",
)
_NO_TENSOR = Fault(
    Code.MISSING_DTYPE,
    "the file holds no tensor with a data type",
    "if it is a model, read it with load",
)


def load(
    source: ModelSource,
    *,
    limits: Limits = DEFAULT_LIMITS,
    data_dir: DataDir = None,
    mmap: bool | None = None,
) -> Model:
    """Open a model. Its structure is read and checked now, and its weights when asked for.

    Args:
        source: A path, a bytes-like object, a binary file object or an fsspec URL. A file named
            `.gz`, `.bz2` or `.xz` is decompressed into memory.
        limits: What to refuse.
        data_dir: Where external data lies: a folder, or a mapping from location to bytes. The
            default is the model's folder, and `{}` allows none.
        mmap: By default an array is a view of its file where no writer can harm it, and is read
            into memory elsewhere. True insists on views. False reads the whole file into memory,
            so that the model outlasts a rewrite of it.

    Raises:
        ParseError: The bytes are not a model, or pass a limit.
    """
    # A file object cannot be opened anew.
    for _ in range(_ATTEMPTS if isinstance(source, PATHS) else 1):
        indexed = index(source, "Model", limits, mmap=mmap)
        model = _model_of(indexed)
        if data_dir is not None and not indexed.structure.has_external_data:
            indexed.structure.data_files = data_files(data_dir, None, ())  # for EPContext files
        if not indexed.structure.has_external_data or _attach_data(
            indexed, data_dir, model.external_files(), mmap=mmap
        ):
            return model
    raise CHANGING.error(Site(indexed.structure.name))


def _attach_data(
    indexed: Indexed, data_dir: DataDir, locations: Iterable[str], *, mmap: bool | None = None
) -> bool:
    """Give a structure its data files. False if a save has come between the two."""
    structure, _, folder, file = indexed
    structure.data_files = files = data_files(data_dir, folder, locations, mmap=mmap, owner=file)
    return files is None or not files.is_orphaned()


def outline(
    source: ModelSource,
    *,
    limits: Limits = DEFAULT_LIMITS,
    data_dir: DataDir = None,
    strings: bool = True,
) -> Model:
    """Open a model for its structure, in memory that does not grow with its weights.

    This is `load`, but a source that can be read only once has its large payloads skipped, and
    its long strings too unless `strings`.
    """
    indexed = index(source, "Model", limits, weights=False, strings=strings)
    structure, _, folder, file = indexed
    if structure.has_external_data:
        structure.data_files = data_files(data_dir, folder, (), owner=file)
    return _model_of(indexed)


def _model_of(indexed: Indexed) -> Model:
    structure, head, *_ = indexed
    model = cast(Model, root_record(structure))
    if not is_set(model, "graph"):
        raise explain(NO_GRAPH.error(Site(structure.name, "graph", structure.file_size)), head)
    return model


def load_tensor(source: ModelSource) -> Tensor:
    """Open a file that holds one `TensorProto`, as test data sets do."""
    structure, head, *_ = indexed = index(source, "Tensor", DEFAULT_LIMITS)
    tensor = cast(Tensor, root_record(structure))
    if not is_set(tensor, "data_type"):
        raise explain(_NO_TENSOR.error(Site(structure.name, "data_type", 0)), head, "Tensor")
    location = location_of(tensor)
    if location is not None and not _attach_data(indexed, None, [location]):
        raise CHANGING.error(Site(structure.name))
    return tensor
