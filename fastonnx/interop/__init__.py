"""Hands models to onnx, onnx-ir, onnxruntime and networkx, and takes them back."""

from fastonnx._pickles import publish
from fastonnx.interop.digraphs import to_networkx
from fastonnx.interop.ir import from_ir, to_ir
from fastonnx.interop.protos import from_onnx, to_onnx
from fastonnx.interop.shapes import infer_shapes
from fastonnx.running.sessions import inference_session
from fastonnx.transforms.opsets.conversion import convert_opset

__all__ = [
    "convert_opset",
    "from_ir",
    "from_onnx",
    "infer_shapes",
    "inference_session",
    "to_ir",
    "to_networkx",
    "to_onnx",
]

for _name in __all__:
    publish(globals()[_name], _name, __name__)
