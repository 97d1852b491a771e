"""Changes a model's declarations, and nothing else."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from fastonnx._core.graph.index import Body
from fastonnx.analysis.shapes.facts import Facts
from fastonnx.model.changing import differs
from fastonnx.model.model import Model
from fastonnx.model.stored import with_parts
from fastonnx.model.value_info import ValueInfo
from fastonnx.rewriting.assembly import Assembly


class Redeclaration(Assembly):
    """Passes each list of declarations in the model's graphs, with its body, through a function.

    Args:
        add: Returns further entries for a body's `value_info`.
    """

    def __init__(
        self,
        facts: Facts,
        change: Callable[[Body, Sequence[ValueInfo]], list[ValueInfo]],
        add: Callable[[Body], list[ValueInfo]] | None = None,
    ) -> None:
        super().__init__(facts.index)
        self._change, self._add = change, add

    def redeclared(self) -> Model:
        """Return the model. Its nodes are gone through only if some hold subgraphs."""
        index = self._index
        return self.model(
            index.nodes if any(body.control_flow_node >= 0 for body in index.bodies) else None
        )

    def body(self, body: Body) -> Any:
        if body.is_function:
            return body.record
        graph = super().body(body)
        old = {"inputs": graph.inputs, "outputs": graph.outputs, "value_info": graph.value_info}
        new = {field: self._change(body, infos) for field, infos in old.items()}
        if self._add:
            new["value_info"] += self._add(body)
        edits: dict[str, Any] = {f: infos for f, infos in new.items() if differs(infos, old[f])}
        return with_parts(graph, **edits) if edits else graph
