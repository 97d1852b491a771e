"""Builds new models node by node."""

from fastonnx.rewriting.builder.graphs import FunctionBuilder, GraphBuilder

__all__ = ["FunctionBuilder", "GraphBuilder"]
