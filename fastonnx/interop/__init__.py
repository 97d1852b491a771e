"""Hands models to onnx, onnx-ir, onnxruntime and networkx, and takes them back."""

from fastonnx.interop.protos import from_onnx, to_onnx

__all__ = ["from_onnx", "to_onnx"]
