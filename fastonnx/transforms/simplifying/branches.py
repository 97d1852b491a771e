"""Puts the branch that always runs in the place of an If."""

from fastonnx.rewriting.inlining import take_branch
from fastonnx.rewriting.rewriter import Rewriter
from fastonnx.rewriting.rules import apply_rules
from fastonnx.transforms.simplifying.state import PassState


def run(rewriter: Rewriter, state: PassState) -> int:
    """Resolve each such If."""
    if changes := apply_rules(rewriter, [take_branch], sweep=False):
        rewriter.find_pinned()
    return changes
