"""How a model is spread over devices."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any, Self

from fastonnx._core.records.members import Member, build, checked, define, replaced
from fastonnx._core.records.record import Record, plain_record
from fastonnx._mappings import ReadOnly
from fastonnx.model.base import SmallRecord
from fastonnx.model.types import Dim, dim_fields, size_of


class DeviceConfiguration(SmallRecord):
    """A named set of devices that nodes can refer to."""

    __slots__ = ()
    _fields = ("name", "num_devices", "devices")

    name: Member[str] = Member("name", "")
    num_devices: Member[int] = Member("num_devices", 0)
    devices: Member[tuple[str, ...]] = Member("device")

    def __init__(self, name: str, num_devices: int, *, devices: Iterable[str] = ()) -> None:
        fields = {"name": name, "num_devices": num_devices, "devices": devices}
        build(self, "DeviceConfiguration", fields)


class SimpleShardedDim(SmallRecord):
    """An axis of size `dim`, cut into `num_shards` parts."""

    __slots__ = ()
    _fields = ("dim", "num_shards")

    num_shards: Member[int] = Member("num_shards", 0)

    def __init__(self, dim: Dim, num_shards: int) -> None:
        build(self, "SimpleShardedDim", {"num_shards": num_shards, **dim_fields(dim)})

    @property
    def dim(self) -> Dim:
        """A size, a symbol or None."""
        return size_of(self)

    def replace(self, **fields: Any) -> Self:
        """Return a copy with other values for some fields."""
        if "dim" in fields:
            fields.update(dim_fields(fields.pop("dim")))
        return replaced(self, fields)


class ShardedDim(SmallRecord):
    """How one axis of a tensor is cut."""

    __slots__ = ()
    _fields = ("axis", "simple_shardings")

    axis: Member[int] = Member("axis", 0, explicit=True)
    simple_shardings: Member[tuple[SimpleShardedDim, ...]] = Member("simple_sharding")

    def __init__(self, axis: int, simple_shardings: Iterable[SimpleShardedDim] = ()) -> None:
        build(self, "ShardedDim", {"axis": axis, "simple_shardings": simple_shardings})


def _load_groups(entries: Iterable[Record]) -> Mapping[int, tuple[int, ...]]:
    return ReadOnly({entry._get("key") or 0: entry._get("value") for entry in entries})


def _store_groups(groups: Mapping[int, Iterable[int]] | None) -> list[Record]:
    message = "IntIntListEntry"
    return [
        plain_record(message, key=checked(message, "key", k), value=checked(message, "value", v))
        for k, v in (groups or {}).items()
    ]


class ShardingSpec(SmallRecord):
    """How one input or output of a node is cut. An entry of `devices` may name a group."""

    __slots__ = ()
    _fields = ("tensor_name", "devices", "device_groups", "sharded_dims")

    tensor_name: Member[str] = Member("tensor_name", "")
    devices: Member[tuple[int, ...]] = Member("device")
    device_groups: Member[Mapping[int, tuple[int, ...]]] = Member(
        "index_to_device_group_map", load=_load_groups, store=_store_groups
    )
    sharded_dims: Member[tuple[ShardedDim, ...]] = Member("sharded_dim")

    def __init__(
        self,
        tensor_name: str,
        *,
        devices: Iterable[int] = (),
        device_groups: Mapping[int, Iterable[int]] | None = None,
        sharded_dims: Iterable[ShardedDim] = (),
    ) -> None:
        fields = {
            "tensor_name": tensor_name,
            "devices": devices,
            "device_groups": device_groups,
            "sharded_dims": sharded_dims,
        }
        build(self, "ShardingSpec", fields)


class NodeDeviceConfiguration(SmallRecord):
    """How a node runs under the `DeviceConfiguration` named `configuration_id`."""

    __slots__ = ()
    _fields = ("configuration_id", "sharding_specs", "pipeline_stage")

    configuration_id: Member[str] = Member("configuration_id", "")
    sharding_specs: Member[tuple[ShardingSpec, ...]] = Member("sharding_spec")
    pipeline_stage: Member[int | None] = Member("pipeline_stage")

    def __init__(
        self,
        configuration_id: str,
        *,
        sharding_specs: Iterable[ShardingSpec] = (),
        pipeline_stage: int | None = None,
    ) -> None:
        fields = {
            "configuration_id": configuration_id,
            "sharding_specs": sharding_specs,
            "pipeline_stage": pipeline_stage,
        }
        build(self, "NodeDeviceConfiguration", fields)


define("DeviceConfiguration", DeviceConfiguration)
define(
    "SimpleShardedDim",
    SimpleShardedDim,
    dim_value=Member("dim_value"),
    dim_param=Member("dim_param"),
)
define("ShardedDim", ShardedDim)
define("ShardingSpec", ShardingSpec)
define("NodeDeviceConfiguration", NodeDeviceConfiguration)
