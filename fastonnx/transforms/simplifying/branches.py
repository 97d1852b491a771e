"""Puts the branch that always runs in the place of an If."""

from fastonnx.rewriting.rewriter import Rewriter
from fastonnx.rewriting.rules import apply_rules, rule
from fastonnx.rewriting.values import RuleNode
from fastonnx.transforms.simplifying.state import PassState


@rule("If")
def take_branch(n: RuleNode) -> bool:
    """Replace an If whose condition is the same in every run."""
    rewriter, editor, condition = n.rewriter, n.rewriter.editor, n.cond.integers
    branches = editor.subgraphs(n.id)
    if condition is None or len(condition) != 1 or len(branches) != 2:
        return False
    names = list(editor.attributes(n.id))
    branch = branches[names.index("then_branch" if condition[0] else "else_branch")]
    results = editor.results(branch)
    fits = not branch.inputs and len(results) == len(n.results)
    if not (fits and all(map(editor.is_defined, results)) and rewriter.can_splice(n.id, branch)):
        return False
    rewriter.splice(n.id, branch, {})
    return True


def run(rewriter: Rewriter, state: PassState) -> int:
    """Resolve each such If."""
    if changes := apply_rules(rewriter, [take_branch], sweep=False):
        rewriter.find_pinned()
    return changes
