"""Puts the branch that always runs in the place of an If."""

from fastonnx.editing.splicing import splice
from fastonnx.passes.workbench import Workbench


def run(bench: Workbench) -> int:
    """Resolve each If whose condition is the same in every run."""
    editor, changes = bench.editor, 0
    for node in bench.nodes(("If",)):
        condition = bench.integers(editor.inputs(node)[0])
        if condition is None or len(condition) != 1:
            continue
        graph = bench.attributes(node)["then_branch" if condition[0] else "else_branch"]
        for branch in editor.subgraphs(node):
            fits = not branch.inputs and len(branch.outputs) == len(editor.outputs(node))
            if branch.record is graph and fits and all(editor.results(branch)):
                changes += bench.forward(
                    node, splice(editor, editor.body(node), editor, branch, {})
                )
                break
    if changes:
        bench.note_new_bodies()
    return changes
