"""Converts a model to float16 with no care, as simple converters do."""

import numpy as np
from onnx import TensorProto, numpy_helper

from fastonnx import interop


def halved_with_no_care(model):
    """Return a model without subgraphs with float16 for every float32. Weights are clamped."""
    proto = interop.to_onnx(model)
    graph = proto.graph
    attributes = [attribute for node in graph.node for attribute in node.attribute]
    for tensor in [*graph.initializer, *(a.t for a in attributes if a.HasField("t"))]:
        if tensor.data_type == TensorProto.FLOAT:
            half = numpy_helper.to_array(tensor).clip(-65504, 65504).astype(np.float16)
            tensor.CopyFrom(numpy_helper.from_array(half, tensor.name))
    for attribute in attributes:
        if attribute.name == "to" and attribute.i == TensorProto.FLOAT:
            attribute.i = TensorProto.FLOAT16
    for info in [*graph.input, *graph.output, *graph.value_info]:
        if info.type.tensor_type.elem_type == TensorProto.FLOAT:
            info.type.tensor_type.elem_type = TensorProto.FLOAT16
    return interop.from_onnx(proto)
