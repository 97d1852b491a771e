from collections.abc import Sequence
from typing import Any, Self, final

from fastonnx._core.graph.catalog import Catalog
from fastonnx._core.memory.buffers import Memory, Payload
from fastonnx._core.records.record import Record
from fastonnx._core.schema.dtypes import DataType
from fastonnx._core.structure.structure import Structure

MAX_KEPT: int
NO_POSITION: int

@final
class Findings:
    kept: list[tuple[int, dict[str, Any]]]
    more: int

@final
class Checker:
    findings: dict[str, Findings]
    external: set[int]
    padded: set[int]
    sparse: set[int]
    def __new__(
        cls, structure: Structure, profile: Any, type_ir_versions: dict[DataType, int]
    ) -> Self: ...
    def take_unsupported(self) -> Sequence[int]: ...
    def open(self, payload: Payload, pos: int) -> Memory | None: ...
    def add(self, rule: str, pos: int, facts: dict[str, Any] | None = None) -> int: ...
    def add_once(self, rule: str, pos: int, facts: dict[str, Any] | None = None) -> int: ...

def check_model(checker: Checker, catalog: Catalog) -> None: ...
def position_of(record: Record) -> int: ...
