"""Drops the nodes, weights and functions that no output needs."""

from itertools import chain

from fastonnx._core.graph.calls import CallGraph
from fastonnx._core.graph.index import drop_unread
from fastonnx.rewriting.rewriter import Rewriter
from fastonnx.transforms.simplifying.state import PassState


def run(rewriter: Rewriter, state: PassState) -> int:
    """Drop them. A node or a model with no outputs stays, since it may have side effects."""
    editor = rewriter.editor
    if not editor.main.outputs:
        return 0
    bodies, nodes = rewriter.walk()
    made = chain.from_iterable(map(editor.outputs, reversed(nodes)))
    weights = [value for body in bodies for value, _ in body.weights.values()]
    changes = drop_unread(editor, chain(made, weights), rewriter.pinned)
    if len(rewriter.unused_functions) < len(editor.functions):
        unused = (
            set(editor.functions.values()) - CallGraph(editor).used() - rewriter.unused_functions
        )
        rewriter.unused_functions |= unused
        changes += len(unused)
    return changes
