"""Runs onnx's version converter on the structure alone.

The converter drops metadata and much else, so its changes are copied into the original model.
"""

from operator import index
from typing import Any, TypeVar

from fastonnx._core.graph.index import Index
from fastonnx._core.records.attribute import Attribute
from fastonnx._core.records.node import Node
from fastonnx._core.records.tensor import Tensor
from fastonnx._core.records.walk import find_all, replace_all
from fastonnx._core.schema.domains import canonical_domain, canonical_opsets
from fastonnx._extras import require
from fastonnx._faults import Fault
from fastonnx._text import printable
from fastonnx.diagnostics import Code
from fastonnx.interop.opset_faults import CANNOT_CONVERT, mended
from fastonnx.interop.protos import from_onnx, to_onnx
from fastonnx.io.writing.ir_versions import ir_version_for_opsets
from fastonnx.model.function import Function
from fastonnx.model.graph import Graph
from fastonnx.model.model import Model, require_model
from fastonnx.model.stored import inlined, location_of, sparse_initializers_of, with_parts
from fastonnx.model.types import TensorType
from fastonnx.model.value_info import ValueInfo
from fastonnx.ops.schemas import find_schema
from fastonnx.ops.versions import LATEST_OPSETS
from fastonnx.rewriting.assembly import Assembly
from fastonnx.running.stand_ins import Withheld, is_weight, stand_in

_Importer = TypeVar("_Importer", Model, Function)

_UNKNOWN = Fault(Code.UNKNOWN_OPSET, "there is no opset {version}; they run from 1 to {latest}")


def convert_opset(model: Model, version: int) -> Model:
    """Return a model of any size at another version of the default opset, by onnx's converter.

    No weight is read. The IR version rises if the opset needs that. Functions are inlined if an
    operator in one has another version there.
    """
    require_model(model)
    if not 1 <= (version := index(version)) <= LATEST_OPSETS[""]:
        raise _UNKNOWN.error(version=version, latest=LATEST_OPSETS[""])
    old = canonical_opsets(model.opsets).get("", version)
    if old == version:
        return _importing(model, version)
    onnx = require("onnx", "onnx")
    if model.training_info:
        raise CANNOT_CONVERT.error(old=old, new=version, cause="it has training graphs")
    weights = Withheld()

    def withheld(tensor: Tensor) -> Tensor:
        return stand_in(tensor, weights.add(tensor)) if is_weight(tensor) else inlined(tensor)

    def restored(tensor: Tensor) -> Tensor:
        if (location := location_of(tensor)) is None:
            return tensor
        weight = weights.at(location)
        return weight if weight.name == tensor.name else weight.replace(name=tensor.name)

    def through(step: Any, source: Model) -> Model:
        proto = to_onnx(replace_all(source, "Tensor", withheld), load_external_data=False)
        try:
            proto = step(proto)
        except MemoryError:
            raise
        except Exception as error:  # onnx's classes have no other base in common
            cause = printable(str(error).rpartition("failed: ")[2].strip())
            raise CANNOT_CONVERT.error(old=old, new=version, cause=cause) from None
        result: Model = from_onnx(proto)
        return replace_all(result, "Tensor", restored)

    if not all(_means_the_same(function, version) for function in model.functions):
        flat = through(require("onnx.inliner", "onnx").inline_local_functions, model)
        model = model.replace(graph=_grafted(model.graph, flat.graph), functions=flat.functions)
        if not all(_means_the_same(function, version) for function in model.functions):
            raise CANNOT_CONVERT.error(old=old, new=version, cause="a function cannot be inlined")
    source = model
    plain = replace_all(model.replace(functions=()), "Graph", _with_sparse_as_inputs)
    converted = through(lambda p: onnx.version_converter.convert_version(p, version), plain)
    model = _importing(model, version).replace(
        graph=_grafted(model.graph, converted.graph),
        functions=[_importing(function, version) for function in model.functions],
    )
    needed = ir_version_for_opsets({"": version})
    if needed > model.ir_version:
        model = Assembly(Index(model)).model(ir_version=needed)
    return mended(model, source, old, version)


def _importing(record: _Importer, version: int) -> _Importer:
    return record.replace(
        opsets={name: v if canonical_domain(name) else version for name, v in record.opsets.items()}
    )


def _means_the_same(function: Function, version: int) -> bool:
    old = canonical_opsets(function.opsets).get("", version)
    used = {n.op_type for n in find_all(function, "Node") if not canonical_domain(n.domain)}
    return all(find_schema("", op, old) is find_schema("", op, version) for op in used)


def _with_sparse_as_inputs(graph: Graph) -> Graph:
    """The converter takes a sparse initializer for an undefined value."""
    listed = {info.name for info in graph.inputs}
    sparse = [tensor for tensor in sparse_initializers_of(graph) if tensor.name not in listed]
    inputs = (*graph.inputs, *(ValueInfo(t.name, TensorType(t.dtype, t.shape)) for t in sparse))
    return with_parts(graph, inputs=inputs, sparse_initializers=())


def _grafted(old: Graph, new: Graph) -> Graph:
    """Return a graph with the nodes and weights that onnx has given it."""
    nodes = {node.outputs: node for node in old.nodes}
    sparse = {t.name for t in sparse_initializers_of(old)} - {i.name for i in old.inputs}
    inferred = {info.name: info for info in new.value_info}
    # Where one node becomes several, its name may go to one and its outputs to another.
    moved = {node.name for node in new.nodes if node.outputs not in nodes}
    return old.replace(
        nodes=[_grafted_node(nodes.get(node.outputs), node, moved) for node in new.nodes],
        initializers=[old.initializers.get(n, tensor) for n, tensor in new.initializers.items()],
        inputs=_declared(old.inputs, [info for info in new.inputs if info.name not in sparse]),
        outputs=_declared(old.outputs, new.outputs),
        value_info=[info for info in old.value_info if _agree(info, inferred.get(info.name, info))],
    )


def _grafted_node(old: Node | None, new: Node, moved: set[str]) -> Node:
    if old is None:
        return new
    attributes = [_grafted_attribute(old.attributes.get(n), a) for n, a in new.attributes.items()]
    return old.replace(
        name=new.name if old.name in moved else old.name,
        op_type=new.op_type,
        domain=new.domain,
        overload=old.overload if old.op_type == new.op_type else new.overload,
        inputs=new.inputs,
        attributes=attributes,
    )


def _grafted_attribute(old: Attribute | None, new: Attribute) -> Attribute:
    if old is None or old.type != new.type:
        return new
    if isinstance(new.value, Graph):
        return old.replace(value=_grafted(old.value, new.value))
    return old if old.value == new.value else new


def _declared(old: Any, new: Any) -> list[ValueInfo]:
    """Prefer the old declarations, whose symbols inference may have replaced."""
    own = {info.name: info for info in old}
    return [own[i.name] if i.name in own and _agree(own[i.name], i) else i for i in new]


def _agree(old: ValueInfo, new: ValueInfo) -> bool:
    return old.shape is None or new.shape is None or len(old.shape) == len(new.shape)
