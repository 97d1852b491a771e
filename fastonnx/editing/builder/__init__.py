"""Builds new models node by node."""

from fastonnx.editing.builder.graphs import FunctionBuilder, GraphBuilder

__all__ = ["FunctionBuilder", "GraphBuilder"]
