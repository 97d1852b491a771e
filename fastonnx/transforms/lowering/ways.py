"""A way to lower an operator, and the proposal that it writes for one node."""

from __future__ import annotations

from collections.abc import Callable
from itertools import zip_longest
from typing import Any

from fastonnx.rewriting.values import RuleNode
from fastonnx.rewriting.writer import Declined, Term, TermNode, Writer, declining, require
from fastonnx.transforms.lowering.folding import FoldingWriter

Way = Callable[[TermNode, Writer], Any]
"""Writes nodes for a node, and returns its output, or a tuple with None for one that it lacks."""

Outputs = tuple[Term | None, ...]
WAYS: dict[str, tuple[Way, ...]] = {}


class Proposal:
    """The nodes that would replace one. Nothing of the model reads them until `commit`."""

    def __init__(self, node: RuleNode, way: Way) -> None:
        rewriter = self._rewriter = node.rewriter
        self._node = node.id
        editor, ir_version = rewriter.editor, rewriter.ir_version
        self._first_node, self._first_value = editor.node_count, editor.value_count
        try:
            self._pairs = self._write(TermNode(rewriter, node.id, FoldingWriter), way)
        except Declined:
            self._drop(editor.value_count)
            raise
        finally:
            self._ir_version, rewriter.ir_version = rewriter.ir_version, ir_version
        self._end_value = editor.value_count

    def _write(self, source: TermNode, way: Way) -> list[tuple[int, int]]:
        with declining():
            results = way(source, source.writer)
        results = results if isinstance(results, tuple) else (results,)
        pairs: dict[int, int] = {}
        for position, (old, new) in enumerate(zip_longest(source.results, results)):
            if old is None or not old.id:
                continue
            if new is None and old.is_read:
                raise Declined(f"its output {position} is read, and has no simpler form")
            if new is not None:
                # Each output keeps its number, so that a proposal around this one stays true.
                is_own = new.id >= self._first_value and new.id not in pairs.values()
                pairs[old.id] = (new if is_own else source.writer.Identity(new)).id
        return list(pairs.items())

    @property
    def nodes(self) -> list[int]:
        """The new nodes on which the outputs depend now, in the order in which they were added."""
        editor, nodes = self._rewriter.editor, set[int]()
        values = [new for _, new in self._pairs]
        for value in values:
            node = editor.producer(value) if value >= self._first_value else None
            if node is not None and node not in nodes:
                nodes.add(node)
                values += editor.inputs(node)
        return sorted(nodes)

    def commit(self) -> None:
        """Put the new nodes in the place of the old one."""
        rewriter, results = self._rewriter, {new for _, new in self._pairs}
        rewriter.need(self._ir_version)
        rewriter.replace_values([self._node], self._pairs, self._first_value)
        written = range(self._first_value, self._end_value)
        rewriter.editor.released.extend(value for value in written if value not in results)

    def discard(self) -> None:
        """Remove the new nodes."""
        self._drop(self._end_value)

    def _drop(self, end_value: int) -> None:
        self._rewriter.editor.released.extend(range(self._first_value, end_value))
        self._rewriter.sweep()


def lowers(*operators: str) -> Callable[[Way], Way]:
    """Register a way for some operators, after those that they have."""

    def register(way: Way) -> Way:
        for operator in operators:
            WAYS[operator] = (*WAYS.get(operator, ()), way)
        return way

    return register


def refuse(n: TermNode, *names: str) -> None:
    """Decline if a node has one of these inputs, or sets one of these attributes."""
    for name in names:
        is_default = (n.attributes.get(name) or None) in (None, n.places.defaults.get(name))
        require(is_default and not n.input_named(name), f"its {name} has no simpler form")


def padded_inputs(n: TermNode, count: int) -> list[Any]:
    """Return a node's first inputs, with None for each that it lacks."""
    return [*n.inputs, *[None] * count][:count]
