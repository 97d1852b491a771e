"""The types of a model's values while it is edited."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from enum import IntEnum
from functools import cached_property
from itertools import islice

from fastonnx._core.graph.bodies import root_of
from fastonnx._core.graph.index import Body, Editor, Index
from fastonnx._core.schema.dtypes import DataType
from fastonnx._core.shapes.inferrer import Fact
from fastonnx.analysis.shapes.facts import Facts
from fastonnx.analysis.shapes.proved_facts import SeparateFacts, reused_symbols, without_unproved
from fastonnx.model.types import Type
from fastonnx.model.value_info import ValueInfo
from fastonnx.rewriting.retyping import declarable, fresh_like

_STEPS_PER_NODE = 16
# Past so many values, inferring a whole loop in the core is likely to be the faster way.
_MOST_FOLLOWED = 256


class _Stale(IntEnum):
    """Which of the facts found so far an edit may have made false."""

    NOTHING = 0
    SHAPES = 1
    EVERYTHING = 2


class LiveTypes:
    """Infers a value when it is asked for, and infers again only after an edit changed a type.

    To follow an edit, inference goes over the whole subgraph that holds it. So an edit counts as
    keeping every value's type unless `note_edit` is told of it. Even then, if each new value turns
    out to have the fact of the one that it replaces, only the new nodes are inferred. And while
    edits and questions stay in one subgraph, only what follows an edit is inferred again. A loop's
    results come back as its inputs, so there this is enough only if they stay the same.
    """

    def __init__(self, editor: Editor, make_facts: Callable[[Index], Facts]) -> None:
        self._editor, self.make_facts = editor, make_facts
        self._inputs = [info for _, info in editor.main.inputs.values()]
        self._parameters: dict[int, DataType | None] = {}
        self._hinted: tuple[object, int] = None, 0
        self._separate: tuple[int, Facts | None] = 0, None  # made for so many inputs
        self._swaps: list[tuple[Fact, int, int]] = []  # the old fact, the old and the new value
        self._stale = self._always_stale = _Stale.NOTHING
        self._changes_seen, self._is_edited = 0, False
        self._changes_followed = 0
        self._branch: Body | None = None  # which has had all edits since inference followed them
        self._results: dict[Body, list[Fact]] = {}  # of subgraphs, when nothing was stale

    @cached_property
    def facts(self) -> Facts:
        """The inference behind the answers."""
        return self.make_facts(self._editor)

    @cached_property
    def _symbols(self) -> set[str]:
        return fresh_like(self._inputs)

    def note_input(self, value: int, info: ValueInfo) -> None:
        """Learn of a new input. That of a function has a type only here."""
        self._symbols.update(fresh_like([info]))
        if self._editor.owner(value).is_function:
            self._parameters[value] = info.dtype

    def note_interface(self) -> None:
        """Learn that a function is new, or that it or a subgraph has other inputs or outputs."""
        self._stale, self._branch = _Stale.EVERYTHING, self._editor.main

    def note_edit(self, swaps: Iterable[tuple[int, int]] | None) -> None:
        """Learn of an edit that put values in the place of others; None for any other kind."""
        editor, self._is_edited = self._editor, True
        if swaps is None:  # a value may now be defined anew at any time, unannounced
            self._stale = self._always_stale = _Stale.EVERYTHING
        if "facts" in vars(self) and not self._always_stale:
            for old, new in swaps or ():
                if self._is_in_called_function(old):
                    self._stale = _Stale.EVERYTHING
                elif fact := self.facts.found_fact(old):
                    self._swaps.append((fact, old, new))
            for value in editor.changed[self._changes_seen :]:
                if not editor.is_defined(value) and not editor.is_read(value):
                    self.forget(value)
        self._changes_seen = len(editor.changed)

    def forget(self, value: int) -> None:
        """Have one value inferred again when it is next asked for."""
        if "facts" in vars(self) and self.facts.found_fact(value):
            self.facts.swap([value])

    def dtype(self, value: int) -> DataType | None:
        """Return a tensor's element type, if that is known."""
        if value in self._parameters:
            return self._parameters[value]
        fact = self.fact(value, _Stale.SHAPES)
        return DataType(fact.dtype) if fact.dtype and fact.kind.endswith("tensor") else None

    def type(self, value: int) -> Type | None:
        """Return the inferred type of a value."""
        return self.facts.type_of(self.fact(value))

    def declarable(self, value: int) -> Type | None:
        """Return that type without the symbols that mean nothing outside this inference."""
        return declarable(self.type(value), self._symbols)

    def of_output(self, value: int) -> Type | None:
        """Do as `declarable`, but leave out what holds only if axes with one symbol are equal."""
        type_, editor = self.declarable(value), self._editor
        if self._separate[0] != len(editor.main.inputs):
            reused = reused_symbols(editor, None)
            facts = SeparateFacts(editor, reused) if reused else None
            self._separate = len(editor.main.inputs), facts
        if (separate := self._separate[1]) is None or self.fact(value).hinted:
            return type_
        separate.custom = self.facts.custom
        return without_unproved(type_, separate.fact(value))

    def fact(self, value: int, tolerated: _Stale = _Stale.NOTHING) -> Fact:
        """Return what is known of a value now."""
        if not value:  # an input or an output that is left out
            return self.facts.unknown
        if self._is_edited and self._editor.declared:
            self._take_hints()
        if self._swaps:
            self._compare_swaps()
        if self._stale <= tolerated or self._follow_in_branch(value):
            fact = self.facts.fact_despite_edits(value)
        else:
            self._stale, self._branch, self._results = self._always_stale, None, {}
            # A loop's body may be inferred anew after each edit, which must not use the budget up.
            self.facts.budget = max(self.facts.budget, _STEPS_PER_NODE * self._editor.node_count)
            fact = self.facts.fact(value)
        if self._is_edited and not self._stale:
            body = self._editor.owner(value)
            if body.control_flow_node >= 0 and body not in self._results:
                self._results[body] = self._results_of(body)
        return fact

    def _results_of(self, body: Body) -> list[Fact]:
        return [*map(self.facts.fact_despite_edits, self._editor.results(body))]

    def _follow_in_branch(self, value: int) -> bool:
        """Follow the edits within their subgraph. Return whether that is enough for a value."""
        editor, facts = self._editor, self.facts
        changed = [*filter(None, editor.changed[self._changes_followed :])]
        self._changes_followed = len(editor.changed)
        owners = map(editor.owner, [value, *changed])
        branch = self._branch = self._branch or max(owners, key=lambda body: body.depth)
        if not (around := self._nodes_around(branch)) or not self._is_seen_in(branch, value):
            return False
        changed = [edited for edited in changed if editor.producer(edited) not in around]
        if any(editor.owner(edited) is not branch for edited in changed):
            return False
        if any(editor.operator(node).id != "If" for node in around):
            return self._dies_out(branch, changed)
        while changed:
            self.forget(stale := changed.pop())
            changed += (found := [*self._found_after(branch, stale)])
            facts.swap(found)
        return True

    def _dies_out(self, body: Body, changed: list[int]) -> bool:
        """Infer what follows edits in a loop. Return whether the body's results are as before."""
        if body not in self._results:
            return False
        facts = self.facts
        for value in changed:
            self.forget(value)
        pending = deque(after for value in changed for after in self._found_after(body, value))
        for _ in range(len(pending) + _MOST_FOLLOWED):
            if not pending:
                return self._results_of(body) == self._results[body]
            before = facts.found_fact(value := pending.popleft())
            self.forget(value)
            if facts.fact_despite_edits(value) is not before:
                pending += self._found_after(body, value)
        return False

    def _found_after(self, body: Body, value: int) -> Iterator[int]:
        """Yield the outputs, if they have facts, of a body's nodes that read a value."""
        editor = self._editor
        for node, _ in editor.uses(value):
            while editor.body(node) is not body and editor.body(node).control_flow_node >= 0:
                node = editor.body(node).control_flow_node
            yield from filter(self.facts.found_fact, editor.outputs(node))

    def _nodes_around(self, body: Body) -> list[int]:
        """Return the nodes that enclose a subgraph; none in a function, whose calls change too."""
        editor, nodes = self._editor, []
        while (node := body.control_flow_node) >= 0:
            nodes.append(node)
            body = editor.body(node)
        return nodes if body is editor.main else []

    def _is_seen_in(self, branch: Body, value: int) -> bool:
        """Return whether a value is a branch's own, or one from outside that it cannot change."""
        editor, owner = self._editor, self._editor.owner(value)
        if owner is branch or (owner is editor.main and editor.producer(value) is None):
            return True
        return any(editor.body(node) is branch for node, _ in editor.uses(value))

    def _compare_swaps(self) -> None:
        swaps, self._swaps = self._swaps, []
        for before, old, new in () if self._stale is _Stale.EVERYTHING else swaps:
            if not self._editor.is_defined(new):
                self._stale = _Stale.EVERYTHING
                break
            if old == new:
                self.forget(old)
            after = self.facts.fact_despite_edits(new)
            if after is not before:
                is_alike = before.dtype and (before.kind, before.dtype) == (after.kind, after.dtype)
                self._stale = max(self._stale, _Stale.SHAPES if is_alike else _Stale.EVERYTHING)

    def _is_in_called_function(self, value: int) -> bool:
        body = root_of(self._editor.owner(value))
        return body.is_function and self.facts.is_called(body)

    def _take_hints(self) -> None:
        """What included models declare serves as hints, like the model's own declarations."""
        facts, declared = self.facts, self._editor.declared
        self._swaps, self._stale = [], self._always_stale
        facts.fact(0)  # follows the edits, which may empty its tables
        table = facts.declarations(self._editor.main)
        told = self._hinted[1] if self._hinted[0] is table else 0
        for new in islice(reversed(declared), len(declared) - told):
            if (stated := facts.stated(declared[new])).kind:
                facts.declarations(self._editor.owner(new))[new] = (stated,)
        self._hinted = table, len(declared)
