"""Puts the branch that always runs in the place of an If."""

from fastonnx.transforms.simplifying.workbench import Workbench


def run(bench: Workbench) -> int:
    """Resolve each If whose condition is the same in every run."""
    editor, changes = bench.editor, 0
    for node in bench.nodes(("If",)):
        condition = bench.integers(editor.inputs(node)[0])
        branches = editor.subgraphs(node)
        if condition is None or len(condition) != 1 or len(branches) != 2:
            continue
        names = list(editor.attributes(node))
        branch = branches[names.index("then_branch" if condition[0] else "else_branch")]
        results = editor.results(branch)
        fits = not branch.inputs and len(results) == len(editor.outputs(node))
        if fits and all(map(editor.is_defined, results)) and bench.can_splice(node, branch):
            bench.splice(node, branch, {})
            changes += 1
    if changes:
        bench.find_pinned()
    return changes
