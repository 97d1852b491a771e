"""Decides which tensors lie in data files, and where. Nothing here reads a weight."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Literal, NamedTuple

from fastonnx._core.memory.buffers import Payload, Source
from fastonnx._core.records.encoder import encode
from fastonnx._core.records.record import root_record
from fastonnx._core.records.tensor import Computed, Tensor
from fastonnx._core.records.walk import find_all, replace_all
from fastonnx._core.schema.dtypes import STORAGE
from fastonnx._faults import Fault, place
from fastonnx.diagnostics import Code, OnnxError
from fastonnx.io.writing.copying import raw_place, size_of
from fastonnx.io.writing.load_time import read_at_load
from fastonnx.io.writing.shards import Entries, fill_shards
from fastonnx.limits import MAX_PROTOBUF_BYTES
from fastonnx.model.model import Model
from fastonnx.model.prepacked import prepacked_entries
from fastonnx.model.stored import is_set, location_of, pointing_at, raw_data_of

_TOO_LARGE = Fault(
    Code.SIZE_LIMIT,
    "the file would take {size:,} bytes, and protobuf reads at most {limit:,}",
    "{remedy}",
)
_USE_EXTERNAL_DATA = "save it to a path with external_data=True"
_NOTHING_TO_MOVE = "strings, graphs and tensors below size_threshold stay in the model file"


@dataclass(frozen=True)
class Options:
    """The arguments of `save` that shape the files."""

    external_data: bool | Literal["auto"] | str
    size_threshold: int
    max_shard_bytes: int | None
    align: int | None


class FileLayout(NamedTuple):
    """A model as files: its own bytes, and those of each data file by name."""

    model: list[Payload]
    data: dict[str, list[Payload]]
    places: dict[Tensor, Entries]


class Piecewise(Source):
    """Data that a pass computes from other weights, a range at a time."""


def fits(pieces: list[Payload]) -> bool:
    """Return whether protobuf could read a file."""
    return size_of(pieces) <= MAX_PROTOBUF_BYTES


def require_fit(pieces: list[Payload]) -> list[Payload]:
    """Return a file's pieces, or raise if no protobuf reader would take them."""
    if not fits(pieces):
        raise _too_large(pieces, _USE_EXTERNAL_DATA)
    return pieces


def _too_large(pieces: list[Payload], remedy: str) -> OnnxError:
    return _TOO_LARGE.error(size=size_of(pieces), limit=MAX_PROTOBUF_BYTES, remedy=remedy)


def has_data(tensor: Tensor) -> bool:
    """Return whether a tensor holds any data at all, rather than only a name, type and shape."""
    if raw_data_of(tensor) is not None or location_of(tensor) is not None:
        return True
    storage = STORAGE.get(tensor.dtype)
    return storage is None or not tensor.size or is_set(tensor, storage.typed_field)


def entries_of(tensor: Tensor) -> Entries:
    """Return the keys of an external tensor that a save carries along."""
    where = tensor.external
    return {**where._asdict(), **prepacked_entries(tensor)} if where else {}


def model_file(
    model: Model, align: int | None, changed: Mapping[Tensor, Tensor] | None = None
) -> list[Payload]:
    """Return the bytes of a model, with some tensors in the place of others."""
    changes = changed or {}
    if align is None or align == 1:
        return encode(
            replace_all(model, "Tensor", lambda t: changes.get(t, t)) if changes else model
        )
    # The encoder pads only what it writes anew, and an empty edit asks for that.
    edited = replace_all(model, "Tensor", lambda t: changes.get(t, t)._edit({}))
    return encode(edited, align=align)


def successors(model: Model, threshold: int) -> list[Tensor]:
    """Return the lazy weights that take the place of external ones, as those of a pass do."""
    structure = model._structure
    if structure is None or not structure.has_external_data:
        return []
    lazy = [
        tensor
        for tensor in model.all_tensors()
        if tensor._edited
        and (raw := raw_data_of(tensor)) is not None
        and isinstance(raw.source, Computed | Piecewise)
        and raw.length >= max(threshold, 1)
    ]
    if not lazy:
        return []
    before = find_all(root_record(structure), "Tensor")
    inline = {tensor.name for tensor in before if location_of(tensor) is None}
    staying = {*read_at_load(model), *(s.indices for s in find_all(model, "SparseTensor"))}
    return [tensor for tensor in lazy if tensor.name not in inline and tensor not in staying]


def lay_out(model: Model, external: list[Tensor], data_name: str, options: Options) -> FileLayout:
    """Return the first layout that `options` allow whose model file is small enough.

    `external` are the tensors of the model that are external now.
    """
    for outside in _choices(model, external, options):
        data, places = fill_shards(
            {t: _stored(t) for t in outside}, data_name, options.max_shard_bytes
        )
        changed = {t: pointing_at(t, **where) for t, where in places.items()}
        for tensor in external:
            if tensor not in places:
                changed[tensor] = tensor._with_payload(_stored(tensor))
        pieces = model_file(model, options.align, changed)
        if fits(pieces):
            return FileLayout(pieces, data, places)
    raise _too_large(pieces, _NOTHING_TO_MOVE if options.external_data else _USE_EXTERNAL_DATA)


def _choices(model: Model, external: list[Tensor], options: Options) -> Iterable[list[Tensor]]:
    """Yield the tensors to put in data files: what was asked for, and then ever more."""
    if options.external_data is False:
        yield []
        return
    is_auto = options.external_data == "auto"
    if is_auto and options.max_shard_bytes is None:
        yield [*external, *successors(model, options.size_threshold)]
    threshold = max(options.size_threshold, 1)
    movable = [tensor for tensor in model.all_tensors() if _can_move(tensor)]
    large = [t for t in movable if t.nbytes >= threshold or prepacked_entries(t)]
    # onnx's checker refuses a sparse tensor whose indices are external.
    indices = {sparse.indices for sparse in find_all(model, "SparseTensor")}
    early = read_at_load(model)
    if is_auto and options.max_shard_bytes is not None:
        chosen = {*external, *(t for t in large if t not in indices and t not in early)}
        yield [tensor for tensor in movable if tensor in chosen]
    yield [tensor for tensor in large if tensor not in indices and tensor not in early]
    yield [tensor for tensor in large if tensor not in early]
    yield large


def _can_move(tensor: Tensor) -> bool:
    return has_data(tensor) if tensor.dtype.bitwidth else location_of(tensor) is not None


def _stored(tensor: Tensor) -> Payload:
    """Return the bytes to move. Those of an unknown type are what its entries say."""
    external, structure = None if tensor.dtype.bitwidth else tensor.external, tensor._structure
    if not (external and structure and structure.data_files):
        return raw_place(tensor)
    try:
        _, size = structure.data_files.open(external.location)
        length = external.length or max(size - external.offset, 0)
        payload: Payload = structure.data_files.payload(external._replace(length=length))
    except OnnxError as error:
        raise place(error, tensor._site()) from None
    return payload
