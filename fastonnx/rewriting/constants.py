"""Stores a tensor in a Constant node, and removes a stored one."""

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


def remove_stored(editor: Editor, value: int) -> None:
    """Remove the initializer or the Constant that defines a value."""
    if (node := editor.producer(value)) is None:
        editor.remove_weight(value)
    else:
        editor.remove_node(node)
