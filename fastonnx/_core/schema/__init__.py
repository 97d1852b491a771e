"""ONNX's messages and data types, as tables."""
