"""Models."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Self

from fastonnx._core.records.members import Member, build, define, pairs
from fastonnx._core.schema.domains import canonical_opsets
from fastonnx.model.base import Container
from fastonnx.model.devices import DeviceConfiguration
from fastonnx.model.function import Function
from fastonnx.model.graph import Graph
from fastonnx.model.training import TrainingInfo


def _by_identity(functions: Iterable[Function]) -> dict[tuple[str, str, str], Function]:
    return {(f.name, f.domain, f.overload): f for f in functions}


def _required(graph: Graph | None) -> Graph:
    if graph is None:
        raise TypeError("a model needs a graph")
    return graph


class Model(Container):
    """A graph, with the operator sets and functions that give its nodes their meaning."""

    __slots__ = ("__weakref__",)

    ir_version: Member[int] = Member("ir_version", 0)
    opsets: Member[Mapping[str, int]] = pairs("opset_import", "OperatorSetId", "domain", "version")
    producer_name: Member[str] = Member("producer_name", "")
    producer_version: Member[str] = Member("producer_version", "")
    domain: Member[str] = Member("domain", "")
    model_version: Member[int] = Member("model_version", 0)
    doc_string: Member[str] = Member("doc_string", "")
    metadata: Member[Mapping[str, str]] = pairs("metadata_props")
    graph: Member[Graph] = Member("graph", store=_required)
    functions: Member[tuple[Function, ...]] = Member("functions")
    training_info: Member[tuple[TrainingInfo, ...]] = Member("training_info")
    configurations: Member[tuple[DeviceConfiguration, ...]] = Member("configuration")
    _functions: Member[dict[tuple[str, str, str], Function]] = Member(
        "functions", load=_by_identity
    )

    def __init__(
        self,
        graph: Graph,
        *,
        ir_version: int,
        opsets: Mapping[str, int],
        producer_name: str = "",
        producer_version: str = "",
        domain: str = "",
        model_version: int = 0,
        doc_string: str = "",
        metadata: Mapping[str, str] | None = None,
        functions: Iterable[Function] = (),
        training_info: Iterable[TrainingInfo] = (),
        configurations: Iterable[DeviceConfiguration] = (),
    ) -> None:
        fields = {
            "graph": graph,
            "ir_version": ir_version,
            "opsets": opsets,
            "producer_name": producer_name,
            "producer_version": producer_version,
            "domain": domain,
            "model_version": model_version,
            "doc_string": doc_string,
            "metadata": metadata,
            "functions": functions,
            "training_info": training_info,
            "configurations": configurations,
        }
        build(self, "Model", fields)

    def function(self, name: str, domain: str = "", overload: str = "") -> Function | None:
        """Return the model's own function of that identity, or None."""
        return self._functions.get((name, domain, overload))

    def external_files(self) -> tuple[str, ...]:
        """Return the location of each data file that a tensor uses, once, in order of use."""
        locations = (tensor._location for tensor in self.all_tensors())
        return tuple(dict.fromkeys(location for location in locations if location is not None))

    def close(self) -> None:
        """Let go of the files. Views, records and derived models keep what they need."""
        self._close()

    def __copy__(self) -> Self:
        """Return a model that shares everything with this one, but is closed on its own."""
        return self if self._is_closed() else self._twin()

    def __deepcopy__(self, memo: object) -> Self:
        return self.__copy__()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()

    def _is_closed(self) -> bool:
        return self._structure is None and not self._edited

    def _repr_html_(self) -> str | None:
        from fastonnx.render.notebook import summary_html

        return None if self._is_closed() else summary_html(self)

    def __repr__(self) -> str:
        if self._is_closed():
            return "Model(closed)"
        return f"Model({self.graph!r}, ir_version={self.ir_version}, opsets={dict(self.opsets)})"


def require_model(model: object) -> None:
    """Raise for a path or an onnx message, which the tools of other libraries take."""
    if not isinstance(model, Model):
        raise TypeError(
            f"this takes a fastonnx.Model, not a {type(model).__name__}; "
            "get one from fastonnx.load or fastonnx.interop.from_onnx"
        )


define("Model", Model)


def imports_of(model: Model) -> list[dict[str, int]]:
    """Return the opsets of a model, and those of each of its functions."""
    return [*map(canonical_opsets, (model.opsets, *(f.opsets for f in model.functions)))]
