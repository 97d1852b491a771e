"""Converts between models and onnx-ir's mutable ones. Only the structure is copied."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import cache, partial
from operator import setitem
from typing import TYPE_CHECKING, Any, NamedTuple

from fastonnx._core.records.places import ExternalData
from fastonnx._core.records.tensor import Tensor
from fastonnx._core.records.walk import find_all, replace_all
from fastonnx._extras import require
from fastonnx._faults import Fault
from fastonnx._text import printable
from fastonnx.diagnostics import Code
from fastonnx.interop.protos import from_onnx, has_unknown_fields, to_onnx
from fastonnx.io.reading.external import Folder
from fastonnx.io.reading.sources import absolute
from fastonnx.model.model import Model, require_model
from fastonnx.model.stored import location_of, pointing_at
from fastonnx.running.stand_ins import SMALL_BYTES, is_weight

if TYPE_CHECKING:
    import onnx_ir

_WOULD_LOSE = Fault(Code.UNSUPPORTED_FEATURE, "onnx-ir cannot hold {what}", "{remedy}")
_REFUSED = Fault(
    Code.UNSUPPORTED_FEATURE,
    "onnx-ir refuses the model: {cause}",
    "fastonnx.check tells whether the model is at fault",
)
_UNSUPPORTED = {
    "SparseTensor": ("sparse tensors", "put a Tensor of its to_dense() in its place"),
    "Tensor.Segment": ("segmented tensors", "put them together with Tensor.join"),
    "Type.Map": ("map types", "cut them off, as ZipMap's output, with fastonnx.extract"),
    "TrainingInfo": ("training information", "drop it with model.replace(training_info=())"),
}
_DROP_UNKNOWN = (
    "upgrade onnx, or drop them: call DiscardUnknownFields() between to_onnx and from_onnx"
)


class _LazyArray(NamedTuple):
    """The function of a lazy onnx-ir tensor, by which `from_ir` knows it again."""

    tensor: Tensor

    def __call__(self) -> Any:
        return require("onnx_ir", "ir").Tensor(self.tensor.numpy())


def to_ir(model: Model) -> onnx_ir.Model:
    """Return an onnx-ir model whose weights are lazy views of this one's.

    Raises:
        UnsupportedError: The model has what onnx-ir would drop or refuses: sparse or segmented
            tensors, map types, training information or unknown fields.
    """
    require_model(model)
    ir = require("onnx_ir", "ir")
    for message, (what, remedy) in _UNSUPPORTED.items():
        for record in find_all(model, message):
            raise _WOULD_LOSE.error(record._site(), what=what, remedy=remedy)
    withheld: list[Tensor] = []  # the location of each one's stand-in is its place here

    def withhold(tensor: Tensor) -> Tensor:
        if location_of(tensor) is None and not is_weight(tensor):
            return tensor
        withheld.append(tensor)
        return pointing_at(tensor, location=str(len(withheld) - 1))

    def make_lazy(tensor: Any) -> Any:
        if not isinstance(tensor, ir.ExternalTensor):
            return tensor
        return ir.LazyTensor(_LazyArray(withheld[int(tensor.location)]), **_description(tensor))

    structure = to_onnx(replace_all(model, "Tensor", withhold), load_external_data=False)
    if has_unknown_fields(structure):
        raise _WOULD_LOSE.error(what="fields that onnx does not know", remedy=_DROP_UNKNOWN)
    try:
        result: onnx_ir.Model = ir.serde.deserialize_model(structure)
    except ir.serde.SerdeError as error:
        raise _REFUSED.error(cause=printable(str(_first_cause(error)))) from error
    for put, _, lazy in _changes(result, make_lazy):
        put(lazy)
    return result


def from_ir(model: onnx_ir.Model) -> Model:
    """Return a model that shares the weights of an onnx-ir model. Lazy ones stay lazy."""
    ir = require("onnx_ir", "ir")
    if not isinstance(model, ir.Model):
        raise TypeError(f"from_ir takes an onnx_ir.Model, not {type(model)}")
    folder = cache(lambda path: Folder(absolute(path)))
    withheld: list[Tensor] = []  # the location of each one's stand-in is its place here

    def withhold(tensor: Any) -> Any:
        shared = _shared(tensor, folder)
        if shared is None:
            return tensor
        withheld.append(shared)
        return ir.ExternalTensor(str(len(withheld) - 1), None, None, **_description(tensor))

    def restore(tensor: Tensor) -> Tensor:
        if (location := location_of(tensor)) is None:
            return tensor
        shared = withheld[int(location)]
        fields = {name: getattr(tensor, name) for name in ("name", "doc_string", "metadata")}
        changed = {name: new for name, new in fields.items() if new != getattr(shared, name)}
        return shared.replace(**changed) if changed else shared

    # A clone would spare the caller's model, but cloning refuses unsorted graphs.
    with ExitStack() as undo:
        for put, old, new in _changes(model, withhold):
            undo.callback(put, old)
            put(new)
        structure = ir.serde.serialize_model(model)
    converted: Model = from_onnx(structure)
    return replace_all(converted, "Tensor", restore)


def _first_cause(error: BaseException) -> BaseException:
    return error if error.__cause__ is None else _first_cause(error.__cause__)


def _description(tensor: Any) -> dict[str, Any]:
    names = ("dtype", "shape", "name", "doc_string", "metadata_props")
    return {name: getattr(tensor, name) for name in names}


def _shared(tensor: Any, folder: Callable[[Any], Folder]) -> Tensor | None:
    """Return a tensor over the data of an onnx-ir tensor, or None if that may as well be copied."""
    ir = require("onnx_ir", "ir")
    dtype, shape = int(tensor.dtype), tensor.shape.numpy()
    if isinstance(tensor, ir.LazyTensor) and isinstance(tensor.raw, _LazyArray):
        return tensor.raw.tensor
    if isinstance(tensor, ir.ExternalTensor):
        # Mapped now: by the time of a lazy read, a save may have replaced the file.
        place = ExternalData(str(tensor.location), tensor.offset or 0, tensor.nbytes)
        return Tensor.from_bytes(folder(tensor.base_dir).payload(place).open(), dtype, shape)
    if tensor.dtype == ir.DataType.STRING or tensor.nbytes <= SMALL_BYTES:
        return None
    return Tensor.lazy(tensor.numpy, dtype, shape)


def _changes(
    model: onnx_ir.Model, change: Callable[[Any], Any]
) -> Iterator[tuple[Callable[[Any], None], Any, Any]]:
    """For each initializer and tensor attribute, yield its setter, itself, and its changed form."""
    ir = require("onnx_ir", "ir")
    graphs = [model.graph, *(function.graph for function in model.functions.values())]
    attribute_maps = [function.attributes for function in model.functions.values()]
    while graphs or attribute_maps:
        if graphs:
            graph = graphs.pop()
            attribute_maps.extend(node.attributes for node in graph)
            for value in graph.initializers.values():
                if (tensor := value.const_value) is not None:
                    yield partial(setattr, value, "const_value"), tensor, change(tensor)
            continue
        attributes = attribute_maps.pop()
        for old in [attribute for attribute in attributes.values() if attribute.value is not None]:
            if old.type == ir.AttributeType.GRAPH:
                graphs.append(old.value)
            elif old.type == ir.AttributeType.GRAPHS:
                graphs.extend(old.value)
            elif old.type in (ir.AttributeType.TENSOR, ir.AttributeType.TENSORS):
                single = old.type == ir.AttributeType.TENSOR
                changed = change(old.value) if single else tuple(map(change, old.value))
                new = ir.Attr(old.name, old.type, changed, doc_string=old.doc_string)
                yield partial(setitem, attributes, old.name), old, new
