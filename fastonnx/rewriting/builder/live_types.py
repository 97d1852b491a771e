"""The types of a model's values while it is built or edited."""

from collections.abc import Callable, Iterable
from functools import cached_property
from itertools import islice

from fastonnx._core.graph.index import Editor, Index
from fastonnx._core.schema.dtypes import DataType
from fastonnx._core.shapes.inferrer import Fact
from fastonnx.analysis.shapes.facts import Facts, Rules
from fastonnx.model.types import Type
from fastonnx.model.value_info import ValueInfo
from fastonnx.rewriting.retyping import declarable, fresh_like


class LiveTypes:
    """Asks inference only when a type is needed, and as little as it can for an element type.

    Data needs an element type at nearly every edit, and inference goes over a whole subgraph again
    once it is touched. So while no edit changes an element type, those of the source serve.
    """

    def __init__(self, editor: Editor, rules: Rules) -> None:
        self._editor, self._rules = editor, rules
        self._source_values, self._source_nodes = editor.value_count, editor.node_count
        self._symbols = fresh_like(info for _, info in editor.main.inputs.values())
        self._parameters: dict[int, DataType | None] = {}
        self._hinted: tuple[object, int] = None, 0
        self._is_edited = False
        # Pairs of a value and its replacement, yet to be compared. None once any may differ.
        self._swaps: list[tuple[int, int]] | None = []
        if rules is not None:
            self._fact(0)  # so that wrong rules are refused at once

    def is_new(self, value: int) -> bool:
        """Tell a value that the source lacks."""
        return value >= self._source_values

    def note_input(self, value: int, info: ValueInfo) -> None:
        """Learn of a new input. That of a function has a type only here."""
        self._symbols |= fresh_like([info])
        if self._editor.owner(value).is_function:
            self._parameters[value] = info.dtype

    def note_edit(self, swaps: Iterable[tuple[int, int]] | None) -> None:
        """Learn of an edit that put values in the place of others; None for any other kind."""
        self._is_edited = True
        if swaps is None:
            self._swaps = None
        elif self._swaps is not None:
            self._swaps += swaps

    def dtype(self, value: int, typed_like: Callable[[int], int]) -> DataType | None:
        """Return a tensor's element type, if that is known. `typed_like` is that of a draft."""
        while self._swaps:
            old, new = map(typed_like, self._swaps.pop())
            if old != new and (self._dtype(old) is None or self._dtype(old) != self._dtype(new)):
                self._swaps = None
        return self._dtype(value if self._swaps is None else typed_like(value))

    def type(self, value: int) -> Type | None:
        """Return the inferred type of a value."""
        return self._live.type_of(self._fact(value))

    def declarable(self, value: int) -> Type | None:
        """Return that type without the symbols that mean nothing outside this inference."""
        return declarable(self.type(value), self._symbols)

    def _dtype(self, value: int) -> DataType | None:
        if value in self._parameters:
            return self._parameters[value]
        is_as_it_was = self._swaps is not None and not self.is_new(value)
        is_as_it_was &= (self._editor.producer(value) or 0) < self._source_nodes
        fact = self._source.fact(value) if self._is_edited and is_as_it_was else self._fact(value)
        return DataType(fact.dtype) if fact.dtype and fact.kind.endswith("tensor") else None

    @cached_property
    def _live(self) -> Facts:
        return Facts(self._editor, rules=self._rules)

    @cached_property
    def _source(self) -> Facts:
        return Facts(Index(self._editor.root), rules=self._rules)

    def _fact(self, value: int) -> Fact:
        facts, declared = self._live, self._editor.declared
        if declared:  # what included models declare serves as hints too
            facts.fact(0)  # follows the edits, which may empty its tables
            table = facts.declarations(self._editor.main)
            told = self._hinted[1] if self._hinted[0] is table else 0
            for new in islice(reversed(declared), len(declared) - told):
                if (stated := facts.stated(declared[new])).kind:
                    facts.declarations(self._editor.owner(new))[new] = (stated,)
            self._hinted = table, len(declared)
        return facts.fact(value)
