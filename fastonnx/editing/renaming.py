"""Renames values, by the rules of lexical scope."""

from collections import ChainMap
from collections.abc import Callable, Mapping
from copy import copy
from functools import partial
from typing import Any, TypeVar

from fastonnx._core.graph.flow import Flow, subgraphs
from fastonnx._core.records.members import checked
from fastonnx._core.records.node import Node
from fastonnx._core.records.record import Record
from fastonnx._faults import Fault, bounded_depth
from fastonnx._text import quote
from fastonnx.analysis.names import NameMaker, defined_names, known_values
from fastonnx.diagnostics import Code
from fastonnx.model.graph import Graph
from fastonnx.model.model import Model, require_model
from fastonnx.model.training import TrainingInfo

_R = TypeVar("_R", bound=Record)
_Names = ChainMap[str, str]

_NAME_TAKEN = Fault(
    Code.DUPLICATE_VALUE,
    "{old} cannot become {new}, because another value would have that name too",
    "choose another name, or rename the other value in the same call",
)
_EMPTY_NAME = Fault(
    Code.EMPTY_NAME, "{old} cannot get an empty name, which stands for an omitted value"
)

_GRADIENT = ("ai.onnx.preview.training", "Gradient")  # its attributes name values


def rename_values(model: Model, names: Mapping[str, str]) -> Model:
    """Rename values of the main graph, all at once, so that two can swap.

    Subgraphs that capture a value follow, and those that shadow it keep their own. A value of a
    subgraph that already has one of the new names gets a number added.

    Raises:
        InvalidModelError: An old name does not exist, or a new one is empty or taken.
    """
    require_model(model)
    flow = Flow(model.graph)
    olds = known_values(model, flow, names)
    changes = {old: checked("ValueInfo", "name", names[old]) for old in olds if names[old] != old}
    taken: set[str] = set()
    for old, new in changes.items():
        if not new:
            raise _EMPTY_NAME.error(old=quote(old))
        if new in taken or (flow.defines(new) and new not in changes):
            raise _NAME_TAKEN.error(old=quote(old), new=quote(new))
        taken.add(new)
    renamer, scope = Renamer(taken.__contains__, NameMaker(model, taken)), ChainMap(changes)
    with bounded_depth():
        return changed(
            copy(model),
            graph=partial(renamer.graph, scope),
            training_info=partial(renamer.training, scope),
        )


class Renamer:
    """Applies a mapping of names, and renames each value of a subgraph whose name `clashes`."""

    def __init__(self, clashes: Callable[[str], bool], maker: NameMaker) -> None:
        self._clashes, self._maker = clashes, maker

    def graph(self, names: _Names, graph: Graph) -> Graph:
        """Rename in a graph whose own values `names` already accounts for."""
        new = _lookup(names)
        named = partial(changed, name=new)
        return changed(
            graph,
            node=partial(self.node, names),
            input=named,
            output=named,
            value_info=named,
            initializer=named,
            sparse_initializer=partial(changed, values=named),
            quantization_annotation=partial(
                changed, tensor_name=new, quant_parameter_tensor_names=partial(changed, value=new)
            ),
        )

    def node(self, names: _Names, node: Node) -> Node:
        """Rename in a node and its subgraphs."""
        new = _lookup(names)
        changes: dict[str, Callable[[Any], Any]] = {"input": new, "output": new}
        if subgraphs(node):
            inner = partial(self._subgraph, names)
            changes["attribute"] = partial(changed, g=inner, graphs=inner)
        elif (node.domain, node.op_type) == _GRADIENT:
            changes["attribute"] = partial(changed, s=new, strings=new)
        specs = partial(changed, sharding_spec=partial(changed, tensor_name=new))
        return changed(node, device_configurations=specs, **changes)

    def training(self, names: _Names, info: TrainingInfo) -> TrainingInfo:
        """Rename in a training step, which sees the main graph's values."""
        names = self._inside(names, info.algorithm) if info.algorithm else names
        new = _lookup(names)
        return changed(
            info,
            algorithm=partial(self.graph, names),
            initialization_binding=partial(changed, key=new),
            update_binding=partial(changed, key=new, value=new),
        )

    def _subgraph(self, names: _Names, graph: Graph) -> Graph:
        return self.graph(self._inside(names, graph), graph)

    def _inside(self, names: _Names, graph: Graph) -> _Names:
        own = dict.fromkeys(defined_names(graph))
        return names.new_child({n: self._maker.like(n) if self._clashes(n) else n for n in own})


def _lookup(names: _Names) -> Callable[[str], str]:
    def new(name: str) -> str:
        for scope in names.maps:
            if name in scope:
                return scope[name] if scope[name] != name else name
        return name

    return new


def changed(record: _R, /, **changes: Callable[[Any], Any]) -> _R:
    """Apply a function to each of some fields, or to each entry. Edit only those that change."""
    edits = {}
    for field, change in changes.items():
        old = record._get(field)
        entries = old if isinstance(old, tuple) else () if old is None else (old,)
        new = tuple(map(change, entries))
        # Some records compare by value, and that leaves out their unknown fields.
        if any(after is not before for after, before in zip(new, entries, strict=True)):
            edits[field] = new if isinstance(old, tuple) else new[0]
    return record._edit(edits) if edits else record
