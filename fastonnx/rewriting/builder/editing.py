"""The methods of a builder that look at, change and remove what its graph has."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from fastonnx._core.records.node import Node
from fastonnx.model.model import Model, require_model
from fastonnx.model.sparse import as_array
from fastonnx.model.types import Type
from fastonnx.rewriting.builder import edits
from fastonnx.rewriting.builder.draft import Drafter
from fastonnx.rewriting.builder.including import include, prepared

if TYPE_CHECKING:
    from numpy.typing import NDArray


class Editing(Drafter):
    """A value is given by its name, and a node as the record that a query returned."""

    def nodes(self, op_type: str | None = None) -> tuple[Node, ...]:
        """Return this graph's nodes as they are now, or those of one `Op` or `domain::Op`."""
        editor, body = self._draft.editor, self._draft.body
        nodes = editor.nodes(body) if op_type is None else editor.nodes_of_type(body, op_type)
        return tuple(edits.records(self._draft, nodes))

    def producer(self, value: str) -> Node | None:
        """Return the node that makes a value, or None for an input or an initializer."""
        draft = self._draft
        node = draft.editor.producer(draft.value(value))
        if node is None:
            return None
        return edits.records(self._draft_of(draft.editor.body(node)), [node])[0]

    def consumers(self, value: str) -> tuple[Node, ...]:
        """Return this graph's nodes that read a value, themselves or in their subgraphs."""
        draft = self._draft
        return tuple(edits.records(draft, edits.consumers(draft, draft.named(value))))

    def type(self, value: str) -> Type | None:
        """Return the inferred type of a value, or None if not even its kind is known."""
        return self._draft.rewriter.types.type(self._draft.value(value))

    def array(self, value: str) -> NDArray[Any] | None:
        """Return what an initializer or a Constant holds; None for any other value.

        An initializer that a caller may override is no constant.
        """
        tensor = self._draft.editor.constant(self._draft.value(value))
        return None if tensor is None else as_array(tensor)

    def replace_uses(self, old: str, new: str) -> None:
        """Have the nodes, subgraphs and outputs of this graph that read `old` read `new`.

        The nodes that `new` depends on are skipped. The model's outputs keep their names.
        """
        draft = self._draft
        edits.replace_uses(draft, draft.named(old), draft.value(new))

    def replace_node(self, node: Node, new: Node) -> None:
        """Put a node in another's place. Those who read an output of that name read the new one."""
        edits.replace_node(self._draft, node, new)

    def remove(self, node: Node) -> None:
        """Remove a node. Its readers need other values before `model` is called."""
        edits.remove(self._draft, node)

    def remove_input(self, name: str) -> None:
        """Remove an input. If it has an initializer, that stays as a constant."""
        edits.remove_input(self._draft, name)

    def remove_output(self, name: str) -> None:
        """Remove an output. What only it needed is left out of the model."""
        edits.remove_output(self._draft, name)

    def include(self, other: Model, inputs: Mapping[str, str] | Sequence[str]) -> dict[str, str]:
        """Add another model's graph and functions, and return a value for each of its outputs.

        Args:
            inputs: A value for each of its inputs: by name, or in the order of the required ones.
        """
        require_model(other)
        if isinstance(inputs, list | tuple):
            names = [info.name for info in other.graph.required_inputs]
            if len(names) != len(inputs):
                raise ValueError(f"the model has the inputs {names}, but {len(inputs)} are given")
            inputs = dict(zip(names, inputs, strict=True))
        if not isinstance(inputs, Mapping):
            raise TypeError(f"inputs are a mapping or a list, not a {type(inputs).__name__}")
        draft = self._draft
        given = {name: draft.value(value) for name, value in inputs.items()}
        source = prepared(other, draft, given, "the included model")
        made = draft.editor.names(include(draft, source, given, "the included model", other))
        return dict(zip((info.name for info in other.graph.outputs), made, strict=True))
