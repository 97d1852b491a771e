"""Puts the nodes of the model's functions in the place of their calls."""

from fastonnx.rewriting.inlining import inline_calls
from fastonnx.rewriting.rewriter import Rewriter
from fastonnx.transforms.simplifying.state import PassState


def run(rewriter: Rewriter, state: PassState) -> int:
    """Inline the calls in the model's graphs, and those that this brings in."""
    editor, known = rewriter.editor, rewriter.editor.node_count
    if len(rewriter.unused_functions) == len(editor.functions):
        return 0
    count = inline_calls(rewriter, state.inline_budget, editor.functions.values())
    state.inline_budget -= editor.node_count - known
    return count
