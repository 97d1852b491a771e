"""Protobuf's wire format, in and out. Nothing here knows ONNX."""
