"""Replaces a node by simpler ones, exactly up to float rounding.

`lowerings(operator_id)` gives the ways to do so, fewest nodes first. They are driven like this:

1. Make the `Rewriter` with `runtime_operators=True`, and call `set_opset` for the target first.
2. `Proposal(RuleNode(rewriter, node), way)` writes the nodes that would replace a rewritable node,
   which it reads at its own opset. What follows from constants alone is computed, and brings no
   node, unless it is larger than they are.
3. A way that does not apply changes nothing, and raises `Declined`. Its text is a clause for the
   user, such as "its equation repeats an index". The caller names the node, and tries the next.
4. Each new node is written at the opset in force, if that is 11 or later and has the operator
   with these operands and input types. Otherwise it is written at the first later opset that has,
   which `editor.operator(node).opset` tells. The `nodes` have types and shapes, so the caller
   converts or lowers each in turn. Several proposals may be open at once.
5. End each proposal with `commit()` or `discard()`, and then call `rewriter.sweep()`.

Ways form cycles: Gemm gives MatMul, and MatMul gives Gemm. So a caller must not lower a node into
an operator that the node itself came from, unless the target takes that operator.
"""

from collections.abc import Sequence

from fastonnx.rewriting.writer import Declined
from fastonnx.transforms.lowering import (  # noqa: F401 (a family registers its ways)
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
from fastonnx.transforms.lowering.ways import WAYS, Proposal, Way

__all__ = ["Declined", "Proposal", "Way", "lowerings"]


def lowerings(operator_id: str) -> Sequence[Way]:
    """Return the ways to replace a node of `Op` or `domain::Op`, fewest nodes first."""
    return (*WAYS.get(operator_id, ()), *bodies.ways(operator_id))
