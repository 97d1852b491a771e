from collections.abc import Mapping, Sequence
from typing import Any, final

from fastonnx._core.records.node import Node
from fastonnx._core.schema.attribute_types import AttributeType
from fastonnx._core.schema.dtypes import DataType

@final
class Scope:
    def __new__(cls, outer: Scope | None = None) -> Scope: ...
    @property
    def outer(self) -> Scope | None: ...
    def __contains__(self, name: str, /) -> bool: ...
    def dtype(self, name: str) -> DataType | None: ...
    def define(self, name: str, dtype: DataType | None) -> str: ...

class Operator:
    def __init__(
        self,
        domain: str,
        op_type: str,
        attribute_types: dict[str, AttributeType],
        typed_like: int,
    ) -> None: ...
    @property
    def domain(self) -> str: ...
    @property
    def op_type(self) -> str: ...
    @property
    def attribute_types(self) -> dict[str, AttributeType]: ...

class NodeList:
    def __init__(self, scope: Scope, signatures: dict[str, dict[str, Any]]) -> None: ...
    @property
    def scope(self) -> Scope: ...
    @property
    def nodes(self) -> list[Node]: ...
    def add_node(
        self,
        op_type: str,
        inputs: Sequence[Any],
        attributes: Mapping[str, Any] | None,
        outputs: Sequence[str],
        domain: str = "",
        name: str = "",
    ) -> tuple[str, ...]: ...
