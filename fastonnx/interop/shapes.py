"""Runs onnx's shape inference on the structure alone."""

from fastonnx._core.records.tensor import Tensor
from fastonnx._core.records.walk import replace_all
from fastonnx._extras import require
from fastonnx._text import printable
from fastonnx.interop.protos import REFUSED, from_onnx
from fastonnx.io.writing.load_time import is_index_list
from fastonnx.io.writing.saving import to_bytes
from fastonnx.model.graph import Graph
from fastonnx.model.model import Model, require_model
from fastonnx.model.stored import inlined, pointing_at, with_fields_of
from fastonnx.running.stand_ins import is_weight

_TYPED_FIELDS = ("input", "output", "value_info")


def infer_shapes(
    model: Model, *, check_type: bool = False, strict_mode: bool = False, data_prop: bool = False
) -> Model:
    """Return a model of any size with the types and shapes that onnx infers, in every graph.

    Only the inputs, outputs and `value_info` of graphs change, and no weight is read. The
    options are those of `onnx.shape_inference.infer_shapes`.
    """
    require_model(model)
    inference = require("onnx.shape_inference", "onnx")

    def without_weight(tensor: Tensor) -> Tensor:
        # Data propagation reads integer vectors of any length, and fails on a missing one.
        needed = not is_weight(tensor) or (data_prop and is_index_list(tensor))
        return inlined(tensor) if needed else pointing_at(tensor, location="withheld")

    structure = to_bytes(replace_all(model, "Tensor", without_weight))
    try:
        inferred = inference.infer_shapes(structure, check_type, strict_mode, data_prop)
    except ValueError as error:  # onnx has classes of its own for what inference finds
        raise REFUSED.error(cause=printable(str(error))) from None
    twins = iter(_graphs(from_onnx(inferred)))
    return replace_all(model, "Graph", lambda graph: _typed_like(graph, next(twins)))


def _graphs(model: Model) -> list[Graph]:
    """List the graphs in the order in which `replace_all` meets them."""
    graphs: list[Graph] = []

    def note(graph: Graph) -> Graph:
        graphs.append(graph)
        return graph

    replace_all(model, "Graph", note)
    return graphs


def _typed_like(graph: Graph, twin: Graph) -> Graph:
    return with_fields_of(graph, twin, _TYPED_FIELDS)
