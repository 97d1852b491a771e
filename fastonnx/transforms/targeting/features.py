"""Removes the features of the format that a profile refuses, and that change no result."""

from collections.abc import Callable, Collection, Mapping
from itertools import groupby
from typing import Any

from fastonnx._core.graph.bodies import all_operators
from fastonnx._core.graph.constants import is_constant
from fastonnx._core.graph.index import Index
from fastonnx._core.records.node import Node
from fastonnx._core.records.tensor import Tensor
from fastonnx._core.records.walk import replace_all
from fastonnx._core.schema.domains import canonical_opsets
from fastonnx.analysis.checking.profile import Profile
from fastonnx.io.writing.ir_versions import WITH_FREE_INITIALIZERS, ir_version_for
from fastonnx.model.graph import Graph
from fastonnx.model.model import Model
from fastonnx.model.sparse import SparseTensor
from fastonnx.model.stored import (
    field_of,
    initializers_of,
    inlined,
    location_of,
    sparse_initializers_of,
    with_fields,
    with_parts,
)
from fastonnx.model.types import TensorType
from fastonnx.model.value_info import ValueInfo


def _clearing(field: str, empty: object = None, *, if_blank: bool = False) -> Callable[[Any], Any]:
    def clear(record: Any) -> Any:
        value = field_of(record, field)
        stays = value == empty or (if_blank and value)
        return record if stays else with_fields(record, {field: empty})

    return clear


def _without_stale_keys(tensor: Tensor) -> Tensor:
    return tensor if location_of(tensor) is not None else _clearing("external_data", ())(tensor)


def _dense(sparse: SparseTensor) -> Tensor:
    if not sparse.dtype.bitwidth:  # strings have no size that could be promised
        return Tensor.from_numpy(sparse.to_dense(), name=sparse.name)
    return Tensor.lazy(sparse.to_dense, sparse.dtype, sparse.shape, name=sparse.name)


def _with_dense_weights(graph: Graph) -> Graph:
    if not (sparse := sparse_initializers_of(graph)):
        return graph
    dense = *initializers_of(graph), *map(_dense, sparse)
    return with_parts(graph, initializers=dense, sparse_initializers=())


def _with_dense_value(node: Node) -> Node:
    sparse = node.attributes.get("sparse_value") if is_constant(node.domain, node.op_type) else None
    if sparse is None or not isinstance(sparse.value, SparseTensor):
        return node
    return node.replace(attributes={"value": _dense(sparse.value)})


def _with_whole_weights(graph: Graph) -> Graph:
    weights = initializers_of(graph)
    segments = sorted((t for t in weights if t.segment is not None), key=lambda t: t.name)
    joined = [Tensor.join(parts) for _, parts in groupby(segments, lambda tensor: tensor.name)]
    whole = [tensor for tensor in weights if tensor.segment is None]
    return with_parts(graph, initializers=whole + joined) if joined else graph


# By feature: the kinds of record that may have it, and what takes it out of one.
_REMOVALS: dict[str, dict[str, Callable[[Any], Any]]] = {
    "training_info": {"Model": _clearing("training_info", ())},
    "segments": {"Graph": _with_whole_weights},
    "sparse_tensors": {"Graph": _with_dense_weights, "Node": _with_dense_value},
    "external_data": {"Tensor": inlined},
    "stale_external_data": {"Tensor": _without_stale_keys},
    "denotations": dict.fromkeys(["Type", "TensorShape.Dimension"], _clearing("denotation")),
    "device_configurations": {
        "Model": _clearing("configuration", ()),
        "Node": _clearing("device_configurations", ()),
    },
    "blank_fields": {
        "Node": _clearing("overload", if_blank=True),
        "Attribute": _clearing("ref_attr_name", if_blank=True),
    },
}
AFFECT_REWRITES = frozenset(
    {"training_info", "segments", "sparse_tensors", "device_configurations"}
)
"""The features that keep parts of a model from being simplified, so that they go first."""


def without_features(model: Model, features: Collection[str]) -> Model:
    """Return a model without those of some features that can simply go. Only segments are read."""
    for feature, removals in _REMOVALS.items():
        for message, remove in removals.items() if feature in features else ():
            model = replace_all(model, message, remove)
    return model


def with_versions(model: Model, profile: Profile, opsets: Mapping[str, int]) -> Model:
    """Import each domain that is used or required once, and set an IR version that is taken."""
    index = Index(model)
    used = {operator.domain for operator in all_operators(index)}
    needed = {"", *used, *(domain for domain, _, _ in index.functions)}
    imports = {d: v for d, v in canonical_opsets(model.opsets).items() if d in needed}
    for domain in sorted(profile.required_opsets):
        imports.setdefault(domain, opsets.get(domain) or profile.opsets.get(domain, (1,))[0])
    model = model.replace(opsets=imports or model.opsets)
    low, high = profile.ir_versions or (0, model.ir_version)
    if model.ir_version > high:
        if high < WITH_FREE_INITIALIZERS:
            model = _listing_weights(model)
        else:
            high = max(high, ir_version_for(model, with_metadata=False))
    if model.ir_version < WITH_FREE_INITIALIZERS <= low:
        model = model.replace(graph=model.graph.replace(inputs=model.graph.required_inputs))
    return model.replace(ir_version=max(low, min(model.ir_version, high)))


def _listing_weights(model: Model) -> Model:
    """Up to IR 3, each initializer is listed as an input."""
    graph, listed = model.graph, {info.name for info in model.graph.inputs}
    weights = (tensor for name, tensor in graph.initializers.items() if name not in listed)
    infos = (ValueInfo(t.name, TensorType(t.dtype, t.shape)) for t in weights)
    return model.replace(graph=graph.replace(inputs=[*graph.inputs, *infos]))
