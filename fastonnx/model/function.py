"""Functions that a model defines for its own nodes to call."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

from fastonnx._core.records.attribute import Attribute, Attributes, attribute_list, attribute_map
from fastonnx._core.records.members import Member, build, define, pairs
from fastonnx._core.records.node import Node
from fastonnx.model.base import Container
from fastonnx.model.value_info import ValueInfo


class Function(Container):
    """A body of nodes, called by a node with its domain, name and overload.

    `attribute_names` are the attributes that have no default, and `attribute_defaults` the rest.
    """

    __slots__ = ()

    name: Member[str] = Member("name", "")
    domain: Member[str] = Member("domain", "")
    overload: Member[str] = Member("overload", "")
    inputs: Member[tuple[str, ...]] = Member("input")
    outputs: Member[tuple[str, ...]] = Member("output")
    nodes: Member[tuple[Node, ...]] = Member("node")
    attribute_names: Member[tuple[str, ...]] = Member("attribute")
    attribute_defaults: Member[Attributes] = Member(
        "attribute_proto", load=attribute_map, store=attribute_list
    )
    opsets: Member[Mapping[str, int]] = pairs("opset_import", "OperatorSetId", "domain", "version")
    value_info: Member[tuple[ValueInfo, ...]] = Member("value_info")
    doc_string: Member[str] = Member("doc_string", "")
    metadata: Member[Mapping[str, str]] = pairs("metadata_props")

    def __init__(
        self,
        name: str,
        inputs: Iterable[str] = (),
        outputs: Iterable[str] = (),
        *,
        domain: str,
        opsets: Mapping[str, int],
        nodes: Iterable[Node] = (),
        overload: str = "",
        attribute_names: Iterable[str] = (),
        attribute_defaults: Iterable[Attribute] | Mapping[str, Any] = (),
        value_info: Iterable[ValueInfo] = (),
        doc_string: str = "",
        metadata: Mapping[str, str] | None = None,
    ) -> None:
        fields = {
            "name": name,
            "inputs": inputs,
            "outputs": outputs,
            "domain": domain,
            "opsets": opsets,
            "nodes": nodes,
            "overload": overload,
            "attribute_names": attribute_names,
            "attribute_defaults": attribute_defaults,
            "value_info": value_info,
            "doc_string": doc_string,
            "metadata": metadata,
        }
        build(self, "Function", fields)

    def __repr__(self) -> str:
        identity = f"{self.domain}::{self.name}" + (f":{self.overload}" if self.overload else "")
        return f"Function({identity!r}, {len(self.nodes):,} nodes)"


define("Function", Function)
