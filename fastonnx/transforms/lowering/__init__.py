"""Replaces a node by simpler ones, exactly up to float rounding.

`lowerings(operator_id)` gives the ways to do so, fewest nodes first. They are driven like this:

1. Make the `Rewriter` with `runtime_operators=True`, and call `set_opset` for the target first.
2. `way(RuleNode(rewriter, node))` replaces a rewritable node and returns True. It reads the node
   at the version at which that was written. Call `rewriter.sweep()` afterwards.
3. A way that does not apply changes nothing, and raises `Declined`. Its text is a clause for the
   user, such as "its equation repeats an index". The caller names the node, and tries the next.
4. Each new node is written at the opset in force, if that is 11 or later and has the operator
   with these operands and input types. Otherwise it is written at the first later opset that has,
   which `editor.operator(node).opset` tells. The caller visits the new nodes, which are numbered
   from the former `editor.node_count` on, and converts or lowers each in turn.
5. `way.draft(node)` writes the new nodes but leaves the old one in place, and raises as in 3. The
   `Draft` has their `nodes` and a count of their `operators`. End it with `commit()` or
   `discard()`. Its nodes have types and shapes, so they can be drafted, converted or lowered in
   turn before that. Several drafts may be open at once. What follows from constants alone is
   computed, and brings no node, unless it is larger than they are.

Ways form cycles: Gemm gives MatMul, and MatMul gives Gemm. So a caller must not lower a node into
an operator that the node itself came from, unless the target takes that operator.
"""

from collections.abc import Sequence

from fastonnx.rewriting.writer import Declined
from fastonnx.transforms.lowering import (
    attention,
    bodies,
    elementwise,
    norms,
    products,
    quantized,
    reductions,
    runtime_attention,
    sampling,
    shaping,
)
from fastonnx.transforms.lowering.ways import WAYS, Draft, Way

__all__ = ["Declined", "Draft", "Way", "lowerings"]

# Importing a family registers its ways.
_FAMILIES = (
    attention,
    elementwise,
    norms,
    products,
    quantized,
    reductions,
    runtime_attention,
    sampling,
    shaping,
)


def lowerings(operator_id: str) -> Sequence[Way]:
    """Return the ways to replace a node of `Op` or `domain::Op`, fewest nodes first."""
    return (*WAYS.get(operator_id, ()), *bodies.ways(operator_id))
