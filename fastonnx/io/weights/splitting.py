"""Takes the initializers out of a model, and puts them back."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from functools import cache
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

from fastonnx._core.graph.index import Index
from fastonnx._core.records.record import Record, plain_record
from fastonnx._core.records.tensor import Tensor
from fastonnx._core.records.walk import replace_all
from fastonnx._core.schema.dtypes import DataType
from fastonnx._faults import Fault
from fastonnx._text import printable, quote, similar
from fastonnx.diagnostics import Code
from fastonnx.io.writing.ir_versions import WITH_FREE_INITIALIZERS
from fastonnx.io.writing.layout import has_data
from fastonnx.io.writing.load_time import read_at_load
from fastonnx.model.graph import Graph
from fastonnx.model.model import Model, require_model
from fastonnx.model.sparse import SparseTensor
from fastonnx.model.stored import (
    field_of,
    initializers_of,
    inlined,
    sparse_initializers_of,
    with_fields,
    with_graph,
    with_parts,
)
from fastonnx.model.types import TensorType
from fastonnx.model.value_info import ValueInfo

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

Weights: TypeAlias = "Mapping[str, Tensor | ArrayLike]"
_Slot: TypeAlias = Tensor | SparseTensor | ValueInfo

# A metadata key on an input that was an input before its weight left, and so must stay one.
_OVERRIDABLE = "fastonnx.overridable"
_MAX_SUGGESTIONS = 10

_MISMATCH = Fault(
    Code.WEIGHT_MISMATCH,
    "{count:,} of {total:,} weights cannot be attached to the model:\n{lines}",
    "check that the weights belong to this model; "
    "strict=False skips unknown names, and takes other shapes and types",
)


def split_weights(model: Model) -> tuple[Model, Mapping[str, Tensor]]:
    """Return a model without its weights, and the weights by name. No weight is read.

    The weights are the dense initializers. Those of the main graph become its inputs. Those of
    other graphs stay as entries without data, and get `#2`, `#3`... if their name is taken. Such
    an entry keeps its data as well if a runtime reads that while it loads the graph.
    """
    require_model(model)
    graph = model.graph
    weights = {name: tensor for name, tensor in graph.initializers.items() if _is_movable(tensor)}
    main = _as_inputs(graph, weights, model.ir_version)
    early = cache(lambda: read_at_load(model))

    def take(key: str, tensor: Tensor) -> Tensor:
        if not _is_movable(tensor):
            return tensor
        weights[key] = tensor
        return inlined(tensor) if tensor in early() else tensor._with_payload(None)

    return _change_nested(with_graph(model, main), take), weights


def attach_weights(model: Model, weights: Weights, *, strict: bool = True) -> Model:
    """Return a model that has these weights, and keeps its others. No weight is read or copied.

    A name is that of an initializer, which is overwritten; of an input, which becomes an
    initializer; or of a value that nodes use and nothing defines.

    Args:
        weights: Tensors or arrays by name.
        strict: False skips names that the model does not know, and takes any shape and type.

    Raises:
        InvalidModelError: With `weight-mismatch`, listing every weight that does not fit.
    """
    require_model(model)
    tensors = as_tensors(weights, lasting=True)
    slots, nested = _slots(model, tensors)
    if strict:
        _require_match(tensors, {**slots, **nested})
    main = {
        name: _fitted(tensors[name], slot)
        for name, slot in slots.items()
        if name in tensors and name not in nested
    }
    model = _change_nested(model, lambda key, t: _fitted(tensors[key], t) if key in tensors else t)
    return with_graph(model, _with_initializers(model.graph, main, model.ir_version))


class Leftovers(NamedTuple):
    """What `attach_weights` lets pass when it is not strict.

    Attributes:
        skipped: The weights whose names the model does not know.
        misfits: Words for each weight whose type or shape is not the model's.
        unchanged: The model's own weights that get no new one.
    """

    skipped: list[str]
    misfits: list[str]
    unchanged: list[str]


def leftovers(model: Model, tensors: Mapping[str, Tensor]) -> Leftovers:
    """Compare weights with the model that they are for."""
    main, nested = _slots(model, tensors)
    slots = {**main, **nested}
    known = {name: tensor for name, tensor in tensors.items() if name in slots}
    own = (name for name, slot in slots.items() if not isinstance(slot, ValueInfo))
    return Leftovers(
        skipped=[name for name in tensors if name not in slots],
        misfits=list(_problems(known, slots)),
        unchanged=[name for name in own if name not in tensors],
    )


def as_tensors(weights: Weights, *, lasting: bool = False) -> dict[str, Tensor]:
    """Return weights as tensors. If they are to be `lasting`, writable arrays are copied."""
    if not isinstance(weights, Mapping):
        raise TypeError(f"weights are a mapping from name to tensor, not {type(weights).__name__}")
    tensors = {}
    for name, value in weights.items():
        if not isinstance(name, str):
            raise TypeError(f"a weight's name is a str, not {name!r}")
        try:
            if not isinstance(value, Tensor):
                value = Tensor(value, name) if lasting else Tensor.from_numpy(value, name)
            tensors[name] = value
        except TypeError as error:
            raise TypeError(f"the weight {quote(name)} is no tensor: {error}") from None
    return tensors


def _is_movable(tensor: Tensor) -> bool:
    return bool(tensor.name) and tensor.segment is None and has_data(tensor)


def _as_inputs(graph: Graph, weights: Mapping[str, Tensor], ir_version: int) -> Graph:
    """Return the main graph with inputs in the place of these initializers."""
    inputs = [
        _marked(value) if value.name in weights and ir_version >= WITH_FREE_INITIALIZERS else value
        for value in graph.inputs
    ]
    listed = {value.name for value in inputs}
    for name, tensor in weights.items():
        if name not in listed:
            described = ValueInfo(name, TensorType(tensor.dtype, tensor.shape))
            inputs.append(with_fields(described, _notes(tensor)))
    rest = tuple(tensor for tensor in initializers_of(graph) if tensor.name not in weights)
    return with_parts(graph, inputs=inputs, initializers=rest)


def _marked(value: ValueInfo) -> ValueInfo:
    mark = plain_record("StringStringEntry", key=_OVERRIDABLE, value="1")
    return with_fields(value, {"metadata_props": (*field_of(value, "metadata_props"), mark)})


def _unmarked(value: ValueInfo) -> ValueInfo:
    entries = field_of(value, "metadata_props")
    kept = tuple(entry for entry in entries if field_of(entry, "key") != _OVERRIDABLE)
    return with_fields(value, {"metadata_props": kept})


def _notes(record: Record) -> dict[str, object]:
    """Return a tensor's or a value's doc string and metadata as edits, where it has any."""
    fields = "doc_string", "metadata_props"
    return {name: note for name in fields if (note := field_of(record, name))}


def _change_nested(model: Model, change: Callable[[str, Tensor], Tensor]) -> Model:
    """Put `change(key, tensor)` in the place of each initializer outside the main graph.

    The keys are the same for a model and for its structure.
    """
    graph = model.graph
    taken = {*graph.initializers, *graph.sparse_initializers, *(v.name for v in graph.inputs)}
    counts: Counter[str] = Counter()

    def key_of(name: str) -> str:
        key = name
        while key in taken:
            counts[name] += 1
            key = f"{name}#{counts[name] + 1}"
        taken.add(key)
        return key

    def visit(nested: Graph) -> Graph:
        old = initializers_of(nested)
        new = tuple(change(key_of(tensor.name), tensor) for tensor in old)
        return nested if new == old else with_parts(nested, initializers=new)

    bare = with_graph(model, with_parts(graph, initializers=()))
    changed = replace_all(bare, "Graph", visit)
    if changed is bare:
        return model
    return with_graph(changed, with_parts(changed.graph, initializers=initializers_of(graph)))


def _slots(
    model: Model, tensors: Mapping[str, Tensor]
) -> tuple[dict[str, _Slot], dict[str, Tensor]]:
    """Return the places for weights in the main graph, and those in all others."""
    nested: dict[str, Tensor] = {}
    _change_nested(model, nested.setdefault)
    return _main_slots(model.graph, needs_undefined=tensors.keys() - nested.keys()), nested


def _main_slots(graph: Graph, *, needs_undefined: set[str]) -> dict[str, _Slot]:
    """Return what the main graph says about each name that can take a weight."""
    slots: dict[str, _Slot] = {value.name: value for value in graph.inputs}
    slots |= graph.sparse_initializers
    slots |= graph.initializers
    if not needs_undefined <= slots.keys():
        declared = {value.name: value for value in (*graph.value_info, *graph.outputs)}
        index = Index(graph)
        slots |= {n: declared.get(n) or ValueInfo(n) for n in index.names(index.undefined())}
    return slots


def _require_match(tensors: Mapping[str, Tensor], slots: Mapping[str, _Slot]) -> None:
    if problems := list(_problems(tensors, slots)):
        lines = "\n".join(f"    {problem}" for problem in problems)
        raise _MISMATCH.error(count=len(problems), total=len(tensors), lines=lines)


def _problems(tensors: Mapping[str, Tensor], slots: Mapping[str, _Slot]) -> Iterator[str]:
    suggestions = _MAX_SUGGESTIONS
    for name, tensor in tensors.items():
        if name not in slots:
            suggestions -= 1
            hint = _suggestion(name, slots.keys() - tensors.keys()) if suggestions >= 0 else ""
            yield f"{quote(name)} is not a weight or an input of the model{hint}"
        elif not _fits(tensor, slots[name]):
            given, needed = _type_text(tensor), _type_text(slots[name])
            yield f"{quote(name)} is {given}, but the model has {needed}"


def _suggestion(name: str, free: set[str]) -> str:
    close = similar(name, free, 1)
    return f"; did you mean {quote(close[0])}?" if close else ""


def _type_text(slot: _Slot) -> str:
    kind = slot.type if isinstance(slot, ValueInfo) else TensorType(slot.dtype, slot.shape)
    return printable(str(kind))


def _fits(tensor: Tensor, slot: _Slot) -> bool:
    if isinstance(slot, ValueInfo) and not isinstance(slot.type, TensorType):
        return slot.type is None
    if slot.dtype not in (tensor.dtype, DataType.UNDEFINED):
        return False
    return slot.shape is None or (
        len(slot.shape) == len(tensor.shape)
        and all(
            size == actual or not isinstance(size, int) or size < 0
            for size, actual in zip(slot.shape, tensor.shape, strict=True)
        )
    )


def _fitted(tensor: Tensor, slot: _Slot) -> Tensor:
    """Return a weight under its slot's name, and with the slot's notes if it brings none."""
    is_own = isinstance(slot, SparseTensor) or _OVERRIDABLE in slot.metadata
    edits = {} if is_own or _notes(tensor) else _notes(slot)
    if tensor.name != slot.name:
        edits["name"] = slot.name
    return with_fields(tensor, edits)


def _with_initializers(graph: Graph, tensors: Mapping[str, Tensor], ir_version: int) -> Graph:
    if not tensors:
        return graph
    old = graph.initializers
    initializers = [
        tensors.get(t.name, t) if old[t.name] is t else t for t in initializers_of(graph)
    ]
    initializers += (tensor for name, tensor in tensors.items() if name not in old)
    sparse = [s for s in sparse_initializers_of(graph) if s.name not in tensors]
    return with_parts(
        graph,
        inputs=_inputs(graph, tensors, ir_version),
        outputs=(_restated(value, tensors) for value in graph.outputs),
        value_info=(_restated(value, tensors) for value in graph.value_info),
        initializers=initializers,
        sparse_initializers=sparse,
    )


def _inputs(graph: Graph, tensors: Mapping[str, Tensor], ir_version: int) -> Iterator[ValueInfo]:
    """Yield the inputs that remain. A runtime cannot fold a weight that is still an input."""
    lists_all = ir_version < WITH_FREE_INITIALIZERS
    required = {value.name for value in graph.required_inputs}
    for value in graph.inputs:
        if value.name in tensors and _OVERRIDABLE in value.metadata:
            yield _restated(_unmarked(value), tensors)
        elif lists_all or value.name not in tensors or value.name not in required:
            yield _restated(value, tensors)
    if lists_all:
        listed = {value.name for value in graph.inputs}
        for name, tensor in tensors.items():
            if name not in listed and name not in graph.initializers:
                yield ValueInfo(name, TensorType(tensor.dtype, tensor.shape))


def _restated(value: ValueInfo, tensors: Mapping[str, Tensor]) -> ValueInfo:
    """Return a declaration that agrees with its weight, which `strict=False` may have changed."""
    tensor = tensors.get(value.name)
    if tensor is None or _fits(tensor, value):
        return value
    return value.replace(type=TensorType(tensor.dtype, tensor.shape))
