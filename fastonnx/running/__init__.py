"""Runs models in onnxruntime, which no other package needs."""
