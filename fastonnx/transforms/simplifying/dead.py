"""Drops the nodes, weights and functions that no output needs."""

from itertools import chain

from fastonnx._core.graph.index import drop_unread
from fastonnx.transforms.simplifying.inline import called_functions
from fastonnx.transforms.simplifying.workbench import Workbench


def run(bench: Workbench) -> int:
    """A node or a model with no output at all stays: it can only be there for what it does."""
    editor = bench.editor
    if not editor.main.outputs:
        return 0
    bodies, nodes = bench.walk()
    made = chain.from_iterable(map(editor.outputs, reversed(nodes)))
    weights = [value for body in bodies for value, _ in body.weights.values()]
    changes = drop_unread(editor, chain(made, weights), bench.pinned)
    if len(bench.retired) < len(editor.functions):
        unused = set(editor.functions.values()) - called_functions(bench) - bench.retired
        bench.retired |= unused
        changes += len(unused)
    return changes
