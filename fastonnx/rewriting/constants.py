"""Stores a tensor in a Constant node."""

from fastonnx._core.graph.index import Body, Editor
from fastonnx._core.records.node import Node
from fastonnx._core.records.tensor import Tensor
from fastonnx.model.sparse import SparseTensor


def constant_attribute(tensor: Tensor | SparseTensor) -> str:
    """Return the attribute in which a Constant holds a tensor."""
    return "value" if isinstance(tensor, Tensor) else "sparse_value"


def add_constant(editor: Editor, body: Body, name: str, tensor: Tensor | SparseTensor) -> int:
    """Add a Constant to a body, and return its value."""
    record = Node("Constant", [], [name], {constant_attribute(tensor): tensor})
    return editor.outputs(editor.add_node(body, record))[0]
