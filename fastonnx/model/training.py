"""How to train a model."""

from __future__ import annotations

from collections.abc import Mapping

from fastonnx._core.records.members import Member, build, define, pairs
from fastonnx.model.base import Editable
from fastonnx.model.graph import Graph


class TrainingInfo(Editable):
    """A graph that sets the weights up and one that takes a step.

    Each binding maps an initializer to the output of that graph which is assigned to it.
    """

    __slots__ = ()

    initialization: Member[Graph | None] = Member("initialization")
    algorithm: Member[Graph | None] = Member("algorithm")
    initialization_binding: Member[Mapping[str, str]] = pairs("initialization_binding")
    update_binding: Member[Mapping[str, str]] = pairs("update_binding")

    def __init__(
        self,
        *,
        initialization: Graph | None = None,
        algorithm: Graph | None = None,
        initialization_binding: Mapping[str, str] | None = None,
        update_binding: Mapping[str, str] | None = None,
    ) -> None:
        fields = {
            "initialization": initialization,
            "algorithm": algorithm,
            "initialization_binding": initialization_binding,
            "update_binding": update_binding,
        }
        build(self, "TrainingInfo", fields)

    def __repr__(self) -> str:
        return f"TrainingInfo(initialization={self.initialization}, algorithm={self.algorithm})"


define("TrainingInfo", TrainingInfo)
