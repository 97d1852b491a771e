"""Finds the declarations that edits have made false, and the types to put in their place."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cached_property
from typing import NamedTuple

from fastonnx._core.graph.bodies import is_removed
from fastonnx._core.graph.index import Editor, Index, downstream
from fastonnx._core.shapes.inferrer import Fact
from fastonnx.analysis.shapes.facts import Facts
from fastonnx.model.types import Dim, ShapedType, Type, WrapperType
from fastonnx.model.value_info import ValueInfo

_FRESH = re.compile(r"unk__\d+")


def fresh_like(inputs: Iterable[ValueInfo | None]) -> set[str]:
    """Return the symbols of some inputs that look like fresh ones, as converters write them."""
    return {name for info in inputs if info for name in _FRESH.findall(str(info.type))}


def declarable(type_: Type | None, own: set[str]) -> Type | None:
    """Return an inferred type with no name for each axis that rests on a fresh symbol.

    `own` are the symbols that only look fresh.
    """
    if isinstance(type_, WrapperType):
        return type_.replace(elem_type=declarable(type_.elem_type, own))
    if not isinstance(type_, ShapedType) or not _FRESH.search(str(type_.shape)):
        return type_
    axes = type_.shape or ()
    return type_.replace(shape=[a if own >= {*_FRESH.findall(str(a))} else None for a in axes])


class _Declaration(NamedTuple):
    info: ValueInfo
    value: int
    output: int | None
    """Its key in `Body.outputs`, if it is an output's."""
    is_needed: bool


class Retyping:
    """Holds what is declared downstream of the edits against what inference finds there.

    A declaration stays unless an edit is seen to have changed a type on the way to it.

    Attributes:
        values: New types for `Assembly`, as `types`.
        outputs: The same, as `output_types`.
    """

    def __init__(self, editor: Editor, make_facts: Callable[[Index], Facts]) -> None:
        self._editor, self._make_facts = editor, make_facts
        self._types: dict[Fact, Type | None] = {}
        self.values: dict[int, Type | None] = {}
        self.outputs: dict[int, Type | None] = {}

    def find(self, stated: Mapping[int | None, bool]) -> None:
        """Fill in the new types.

        Args:
            stated: For each output that the caller declared, whether that was after the last edit.
        """
        editor, self._stated = self._editor, stated
        rewired = [node for node in editor.rewired if not editor.is_removed(node)]
        ends = [value for node in rewired for value in editor.inputs(node)]
        self._suspect = downstream(editor, [*editor.changed, *editor.declared, *ends])
        suspects = [
            declaration
            for declaration in self._declarations()
            if not stated.get(declaration.output)
        ]
        if not suspects:
            return
        after = self._after = self._without_suspects(editor)
        verdicts: dict[tuple[Fact, Fact], bool] = {}
        for declaration in suspects:
            key = after.stated(declaration.info), after.fact(declaration.value)
            if key not in verdicts:
                verdicts[key] = _proves(self._type(after, declaration.value), declaration.info.type)
            if not verdicts[key]:
                self._revise(declaration, self._type(after, declaration.value))

    def _declarations(self) -> Iterator[_Declaration]:
        editor, suspect = self._editor, self._suspect
        for body in editor.bodies:
            if body.is_draft or is_removed(editor, body):
                continue
            notes = body.record.value_info
            for note, value in zip(notes, editor.described(body, notes), strict=True):
                if suspect[value] and editor.is_defined(value):
                    yield _Declaration(note, value, None, False)
            for value, info in body.inputs.values() if body.control_flow_node >= 0 else ():
                if info and suspect[value]:
                    yield _Declaration(info, value, None, False)
            for (node, info), value in zip(body.outputs.items(), editor.results(body), strict=True):
                if info and suspect[value]:
                    yield _Declaration(info, value, node, body is editor.main)
        for value, note in editor.declared.items():
            if editor.is_defined(value):
                yield _Declaration(note, value, None, False)

    def _without_suspects(self, index: Index) -> Facts:
        """Return an inference that takes no hint from a declaration that may be false."""
        facts = self._make_facts(index)
        for body in index.bodies:
            hints = facts.declarations(body)
            for value in [value for value in hints if self._suspect[value]]:
                del hints[value]
        return facts

    @cached_property
    def _before(self) -> Facts:
        # The numbers of its values and nodes are those that the editor began with.
        return self._without_suspects(Index(self._editor.root))

    @cached_property
    def _symbols(self) -> set[str]:
        return fresh_like(self._inputs)

    def _type(self, facts: Facts, value: int) -> Type | None:
        fact = facts.fact(value)
        if fact not in self._types:
            self._types[fact] = declarable(facts.type_of(fact), self._symbols)
        return self._types[fact]

    def _former(self, value: int) -> Type | None:
        known = value < self._before.index.value_count
        return self._type(self._before, value) if known else None

    @cached_property
    def _retyped(self) -> bytearray:
        """Mark what lies downstream of a place where an edit has changed a type."""
        editor, source, seeds = self._editor, self._before.index, []

        def is_other(old: int, new: int) -> bool:
            return _differ(self._former(old), self._type(self._after, new))

        def reads_others(node: int | None, old: int | None) -> bool:
            if node is None or old is None or source.operator(old).id != editor.operator(node).id:
                return False
            pairs = zip(source.inputs(old), editor.inputs(node), strict=False)
            return any(old != new and is_other(old, new) for old, new in pairs)

        for value in set(editor.changed):
            if value < source.value_count and editor.is_defined(value):
                node = editor.producer(value)
                if is_other(value, value) or reads_others(node, source.producer(value)):
                    seeds.append(value)
        for node in editor.rewired:
            if node < source.node_count and reads_others(node, node):
                seeds += editor.inputs(node)
        return downstream(editor, seeds)

    def _with_chosen_names(self, type_: Type | None, declared: Type) -> Type | None:
        """Keep each name of an axis that no input has, since it fits any size."""
        if not (isinstance(type_, ShapedType) and isinstance(declared, ShapedType)):
            return type_
        if type_.shape is None or declared.shape is None or len(type_.shape) != len(declared.shape):
            return type_
        return type_.replace(
            shape=[
                own if str(own).isidentifier() and own and own not in self._input_axes else axis
                for own, axis in zip(declared.shape, type_.shape, strict=True)
            ]
        )

    @cached_property
    def _inputs(self) -> list[ValueInfo]:
        """The inputs that the model has or had."""
        infos = (info for _, info in self._editor.main.inputs.values() if info)
        return [*infos, *self._editor.root.graph.inputs]

    @cached_property
    def _input_axes(self) -> set[Dim]:
        return {axis for info in self._inputs for axis in info.shape or ()}

    def _revise(self, declaration: _Declaration, after: Type | None) -> None:
        source, declared = self._before.index, declaration.info.type
        old = declaration.value
        if declaration.output is not None:
            old = (
                source.inputs(declaration.output)[0]
                if declaration.output < source.node_count
                else old
            )
        is_new = (declaration.output or 0) >= source.node_count or old >= source.value_count
        before = None if is_new else self._former(old)
        is_retyped = bool(self._retyped[declaration.value]) or _differ(before, after)
        if declared is None or not (is_retyped or is_new):
            return
        type_ = _revised(declared, before, after, is_retyped, declaration.is_needed)
        if declaration.output in self._stated:
            type_ = self._with_chosen_names(type_, declared)
        if type_ != declared and declaration.output is None:
            self.values[declaration.value] = type_
        elif type_ != declared and declaration.output is not None:
            self.outputs[declaration.output] = type_


def _proves(inferred: Type | None, declared: Type | None) -> bool:
    if not isinstance(inferred, ShapedType) or type(inferred) is not type(declared):
        return declared is None or inferred == declared
    assert isinstance(declared, ShapedType)
    if declared.shape is None or inferred.shape is None:
        return declared.shape is None and declared.dtype == inferred.dtype
    return (declared.dtype, len(declared.shape)) == (inferred.dtype, len(inferred.shape)) and all(
        own in (None, axis) for own, axis in zip(declared.shape, inferred.shape, strict=True)
    )


def _differ(a: Type | None, b: Type | None) -> bool:
    """Return whether two types disagree on something that both state."""
    if a is None or b is None or a is b:
        return False
    if type(a) is not type(b) or not (isinstance(a, ShapedType) and isinstance(b, ShapedType)):
        return a != b
    shapes_differ = None not in (a.shape, b.shape) and a.shape != b.shape
    return shapes_differ or bool(a.dtype and b.dtype and a.dtype != b.dtype)


def _revised(
    declared: Type, before: Type | None, after: Type | None, is_retyped: bool, is_needed: bool
) -> Type | None:
    """Return the type to declare. An output of the model keeps whatever cannot be inferred."""
    if after is None and not is_retyped:
        return declared
    if after is None and not is_needed:
        return None
    if not isinstance(declared, ShapedType) or type(after) not in (type(declared), type(None)):
        return after or declared
    dtype, shape = (after.dtype, after.shape) if isinstance(after, ShapedType) else (0, None)
    own = declared.shape
    axes: list[Dim] | tuple[Dim, ...] | None = shape
    if shape is None and not is_retyped:
        axes = own
    elif shape is None:
        axes = [None] * len(own) if is_needed and own is not None else None
    elif own is not None and len(own) == len(shape):
        former = before.shape if isinstance(before, ShapedType) else None
        former = former if former is not None and len(former) == len(own) else (None,) * len(own)
        axes = [
            stated if (new == old if new is not None else not is_retyped) else new
            for stated, old, new in zip(own, former, shape, strict=True)
        ]
    return declared.replace(dtype=dtype or declared.dtype, shape=axes)
