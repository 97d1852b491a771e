from collections.abc import Iterable, Mapping
from typing import Any, Self

from fastonnx._core.records.attribute import Attribute, Attributes
from fastonnx._core.records.members import Member
from fastonnx._core.records.record import Record
from fastonnx.model.devices import NodeDeviceConfiguration

class Node(Record):
    overload: Member[str]
    doc_string: Member[str]
    metadata: Member[Mapping[str, str]]
    device_configurations: Member[tuple[NodeDeviceConfiguration, ...]]
    def __init__(
        self,
        op_type: str,
        inputs: Iterable[str | None] = (),
        outputs: Iterable[str | None] = (),
        attributes: Iterable[Attribute] | Mapping[str, Any] | None = None,
        *,
        name: str = "",
        domain: str = "",
        overload: str = "",
        doc_string: str = "",
        metadata: Mapping[str, str] | None = None,
        device_configurations: Iterable[NodeDeviceConfiguration] = (),
    ) -> None: ...
    def replace(self, **fields: Any) -> Self: ...
    @property
    def op_type(self) -> str: ...
    @property
    def name(self) -> str: ...
    @property
    def domain(self) -> str: ...
    @property
    def inputs(self) -> tuple[str, ...]: ...
    @property
    def outputs(self) -> tuple[str, ...]: ...
    @property
    def attributes(self) -> Attributes: ...
