"""What lies between two versions of an operator. Only this says whether they mean the same.

Most new versions only take more types, or add an attribute whose default changes nothing, or turn
an attribute into an input. The schemas tell all that. Any other version has a *step* each way,
named after the opset that brought the change. A test lists the versions that have been judged so.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from functools import lru_cache
from typing import TYPE_CHECKING, Any, NamedTuple

from fastonnx._core.schema.domains import operator_id
from fastonnx.ops.schemas import Schema, Slot, operators, runtime_operators, slot_at
from fastonnx.ops.versions import LATEST_OPSETS
from fastonnx.ops.view import Operands, operands_of
from fastonnx.rewriting.writer import Declined, Writer

if TYPE_CHECKING:
    from fastonnx.rewriting.opsets.moving import MovingNode

Step = Callable[["MovingNode", Writer], Any]
"""Edits a node's operands so that it means the same one version on, or raises `Declined`."""

STEPS_UP: dict[str, dict[int, list[Step]]] = defaultdict(dict)
STEPS_DOWN: dict[str, dict[int, list[Step]]] = defaultdict(dict)

_NEEDED_ATTRIBUTES: dict[Step, list[str]] = {}

# The former name, the opset that replaced it, and the name from then on.
_RENAMED = (("Upsample", 10, "Resize"), ("Scatter", 11, "ScatterElements"))


def up(version: int, op_types: str) -> Callable[[Step], Step]:
    """Register a step from the version before to this one. Names are separated by spaces."""
    return _registering(STEPS_UP, version, op_types)


def down(version: int, op_types: str) -> Callable[[Step], Step]:
    """Register a step from this version to the one before."""
    return _registering(STEPS_DOWN, version, op_types)


def only_with(attributes: str) -> Callable[[Step], Step]:
    """Say of a step that it does nothing to a node that states none of these attributes."""

    def note(step: Step) -> Step:
        _NEEDED_ATTRIBUTES[step] = attributes.split()
        return step

    return note


def _registering(table: Any, version: int, op_types: str) -> Callable[[Step], Step]:
    def register(step: Step) -> Step:
        for operator in op_types.split():
            table[operator].setdefault(version, []).append(step)
        return step

    return register


class Route(NamedTuple):
    """The way of an operator's nodes from one opset to another.

    Attributes:
        operator: Its id at the target.
        changes_nothing: Every valid node is valid at the target as it stands, and means the same.
        takes_all_types: The target has all the types that the source has.
    """

    operator: str
    target: Operands | None
    steps: Sequence[Step] = ()
    changes_nothing: bool = True
    takes_all_types: bool = True

    def has_steps_for(self, attributes: Collection[str]) -> bool:
        """Return whether any step may bear on a node that states these attributes."""
        needs = map(_NEEDED_ATTRIBUTES.get, self.steps)
        return any(names is None or any(name in attributes for name in names) for names in needs)


@lru_cache(maxsize=4096)
def route(domain: str, op_type: str, old: int, new: int) -> Route:
    """Return the way between two opsets of a domain, or raise `Declined` if there is none."""
    operator, source = operator_id(domain, op_type), operands_of(domain, op_type, old)
    is_known = (domain, op_type) in operators() or (domain, op_type) in runtime_operators()
    if old == new or not (domain or is_known):  # a runtime's plug-in is tied to no opset
        return Route(operator, source)
    if source is None or not (before := source.signature.schema):
        raise Declined(f"what it means at opset {old} is not known")
    name = op_type
    for former, version, later in _RENAMED if not domain else ():
        name = (former if new < version else later) if op_type in (former, later) else name
    target = operands_of(domain, name, new) if new <= LATEST_OPSETS.get(domain, new) else None
    if target is None or not (after := target.signature.schema):
        raise Declined(f"opset {new} has no such operator")
    # onnxruntime takes a few standard operators too early. Other runtimes of that age do not.
    is_early = new < old and not target.signature.is_standard and (domain, name) in operators()
    if before is after and not is_early:
        return Route(operator, target)
    if after.deprecated:
        raise Declined(f"it is deprecated at opset {new}")
    if not target.signature.is_standard:
        raise Declined(f"opset {new} has no such operator")
    if not source.signature.is_standard and before.defaults != after.defaults:
        raise Declined(f"it is onnxruntime's own, and opset {new} has another of that name")
    table = STEPS_UP if old < new else STEPS_DOWN
    by_version = {**table.get(operator, {}), **table.get(operator_id(domain, name), {})}
    versions = [v for v in sorted(by_version) if min(old, new) < v <= max(old, new)]
    steps = [step for v in versions[:: 1 if old < new else -1] for step in by_version[v]]
    takes_all_types = _takes_all_types(after, before)
    changes_nothing = (
        not steps and name == op_type and takes_all_types and _takes_all_forms(after, before)
    )
    return Route(operator_id(domain, name), target, steps, changes_nothing, takes_all_types)


def keeps_meaning(domain: str, op_type: str, old: int, new: int) -> bool:
    """Return whether each valid node of an operator, as it stands, does the same at a new opset."""
    try:
        return route(domain, op_type, old, new).changes_nothing
    except Declined:
        return False


def _slot_pairs(after: Schema, before: Schema) -> list[tuple[Slot, Slot]]:
    sides = (after.inputs, before.inputs), (after.outputs, before.outputs)
    return [(slot_at(new, at), slot) for new, old in sides if new for at, slot in enumerate(old)]


def _takes_all_types(after: Schema, before: Schema) -> bool:
    pairs = _slot_pairs(after, before)
    tied = {new.type: old.type for new, old in pairs}
    return all(
        set(before.allowed(old.type)) <= set(after.allowed(new.type)) and tied[new.type] == old.type
        for new, old in pairs
    )


def _takes_all_forms(after: Schema, before: Schema) -> bool:
    """Return whether one version takes all the inputs, outputs and attributes that another does."""
    ranges = (after.input_range, before.input_range), (after.output_range, before.output_range)
    required = (name for name, rule in after.attributes.items() if rule.required)
    return (
        all(new[0] <= old[0] and old[1] <= new[1] for new, old in ranges)
        and all(new.option in (old.option, "optional") for new, old in _slot_pairs(after, before))
        and all(after.attributes.get(name) == rule for name, rule in before.attributes.items())
        and before.attributes.keys() >= set(required)
    )
