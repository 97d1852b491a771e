"""Drops the nodes, weights and functions that no output needs."""

from fastonnx.passes.inline import called_functions
from fastonnx.passes.workbench import Workbench


def run(bench: Workbench) -> int:
    """A node or a model with no output at all stays: it can only be there for what it does."""
    editor, changes = bench.editor, 0
    if not editor.main.outputs:
        return 0
    bodies, nodes = bench.walk()
    for node in reversed(nodes):
        if not editor.is_removed(node):
            changes += bench.drop_if_unread(max(editor.outputs(node), default=0))
    for body in bodies:
        for value, _ in list(body.weights.values()):
            changes += bench.drop_if_unread(value)
    if len(bench.retired) < len(editor.functions):
        unused = set(editor.functions.values()) - called_functions(bench) - bench.retired
        bench.retired |= unused
        changes += len(unused)
    return changes
