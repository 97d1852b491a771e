"""Decides which tensors lie in data files, and where. Nothing here reads a weight."""

import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Literal, NamedTuple

from fastonnx._core.memory.buffers import Payload, Source
from fastonnx._core.records.encoder import encode
from fastonnx._core.records.places import ExternalData
from fastonnx._core.records.record import plain_record
from fastonnx._core.records.tensor import Tensor
from fastonnx._core.records.walk import find_all, replace_all
from fastonnx._core.schema.dtypes import STORAGE
from fastonnx._faults import Fault, place
from fastonnx.diagnostics import Code, OnnxError
from fastonnx.limits import MAX_PROTOBUF_BYTES
from fastonnx.model.model import Model
from fastonnx.writing.copying import raw_place, size_of

_PAGE = 4096
_ZEROS = Payload.of(bytes(_PAGE)).source
_SHARD_MARK = r"-\d{5,}-of-\d{5,}"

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


class Layout(NamedTuple):
    """A model as files: its own bytes, and those of each data file by name."""

    model: list[Payload]
    data: dict[str, list[Payload]]
    places: dict[Tensor, ExternalData]


def default_data_name(model_name: str) -> str:
    """Return the name of a model's data file, where none is chosen."""
    return f"{model_name}.data"


def shard_names(name: str, count: int) -> list[str]:
    """Return the names of a data file that is cut into `count` parts."""
    if count == 1:
        return [name]
    stem, suffix = os.path.splitext(name)
    return [f"{stem}-{number:05}-of-{count:05}{suffix}" for number in range(1, count + 1)]


def is_shard_of(location: str, name: str) -> bool:
    """Tell whether `shard_names` gives a location for this name and some count."""
    stem, suffix = map(re.escape, os.path.splitext(name))
    return re.fullmatch(f"{stem}({_SHARD_MARK})?{suffix}", location) is not None


def fits(pieces: list[Payload]) -> bool:
    """Tell whether protobuf could read a file."""
    return size_of(pieces) <= MAX_PROTOBUF_BYTES


def require_fit(pieces: list[Payload]) -> list[Payload]:
    """Return a file's pieces, or raise if no protobuf reader would take them."""
    if not fits(pieces):
        raise _too_large(pieces, _USE_EXTERNAL_DATA)
    return pieces


def _too_large(pieces: list[Payload], remedy: str) -> OnnxError:
    return _TOO_LARGE.error(size=size_of(pieces), limit=MAX_PROTOBUF_BYTES, remedy=remedy)


def has_data(tensor: Tensor) -> bool:
    """Tell whether a tensor holds any data at all, rather than only a name, type and shape."""
    if tensor._location is not None or tensor._get("raw_data") is not None:
        return True
    storage = STORAGE.get(tensor.dtype)
    return storage is None or not tensor.size or bool(tensor._get(storage.typed_field))


def pointing_at(tensor: Tensor, **keys: str | int) -> Tensor:
    """Return a tensor whose only data is external, at a `location`, `offset` and `length`."""
    entries = tuple(
        plain_record("StringStringEntry", key=key, value=str(value)) for key, value in keys.items()
    )
    return tensor._with_payload(None)._edit({"external_data": entries, "data_location": 1})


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


def lay_out(model: Model, external: list[Tensor], data_name: str, options: Options) -> Layout:
    """Return the first layout that `options` allow whose model file is small enough.

    `external` are the tensors of the model that are external now.
    """
    for outside in _choices(model, external, options):
        data, places = _fill_shards(outside, data_name, options.max_shard_bytes)
        changed = {t: pointing_at(t, **where._asdict()) for t, where in places.items()}
        for tensor in external:
            if tensor not in places:
                changed[tensor] = tensor._with_payload(_stored(tensor))
        pieces = model_file(model, options.align, changed)
        if fits(pieces):
            return Layout(pieces, data, places)
    raise _too_large(pieces, _NOTHING_TO_MOVE if options.external_data else _USE_EXTERNAL_DATA)


def _choices(model: Model, external: list[Tensor], options: Options) -> Iterable[list[Tensor]]:
    """Yield the tensors to put in data files: what was asked for, and then ever more."""
    if options.external_data is False:
        yield []
        return
    if options.external_data == "auto":
        yield external
    threshold = max(options.size_threshold, 1)
    large = [t for t in model.all_tensors() if _can_move(t) and t.nbytes >= threshold]
    # onnx's checker refuses a sparse tensor whose indices are external.
    indices = {sparse.indices for sparse in find_all(model, "SparseTensor")}
    yield [tensor for tensor in large if tensor not in indices]
    yield large


def _can_move(tensor: Tensor) -> bool:
    return tensor._location is not None or (tensor.dtype.bitwidth > 0 and has_data(tensor))


def _stored(tensor: Tensor) -> Payload:
    """Return the bytes to move. Those of an unknown type are what its entries say."""
    external, structure = tensor.external, tensor._structure
    if tensor.dtype.bitwidth or not (external and structure and structure.data_files):
        return raw_place(tensor)
    try:
        _, size = structure.data_files.open(external.location)
        length = external.length or max(size - external.offset, 0)
        payload: Payload = structure.data_files.payload(external._replace(length=length))
    except OnnxError as error:
        raise place(error, tensor._site()) from None
    return payload


def _fill_shards(
    tensors: list[Tensor], name: str, limit: int | None
) -> tuple[dict[str, list[Payload]], dict[Tensor, ExternalData]]:
    """Place tensors in order, each on a page boundary. Those that share bytes go on sharing."""
    shards: list[list[Payload]] = []
    spots: dict[tuple[Source, int, int], tuple[int, int, int]] = {}
    placed = {}
    end = 0
    for tensor in dict.fromkeys(tensors):
        payload = _stored(tensor)
        key = payload.source, payload.offset, payload.length
        if key not in spots:
            gap = -end % _PAGE
            if not shards or (limit is not None and end and end + gap + payload.length > limit):
                shards.append([])
                end = gap = 0
            shards[-1] += Payload(_ZEROS, 0, gap), payload
            spots[key] = len(shards) - 1, end + gap, payload.length
            end += gap + payload.length
        placed[tensor] = spots[key]
    names = shard_names(name, len(shards))
    places = {t: ExternalData(names[shard], *span) for t, (shard, *span) in placed.items()}
    return dict(zip(names, shards, strict=True)), places
