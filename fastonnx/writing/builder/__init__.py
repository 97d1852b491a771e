"""Builds new models node by node."""

from fastonnx.writing.builder.graphs import FunctionBuilder, GraphBuilder

__all__ = ["FunctionBuilder", "GraphBuilder"]
