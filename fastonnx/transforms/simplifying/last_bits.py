"""Finds the floats that must not be rounded in another way, since a decision hangs on them."""

from collections.abc import Iterator

from fastonnx.ops.data_types import FLOATS
from fastonnx.ops.definitions import ML, traits_of
from fastonnx.ops.traits import DISCONTINUOUS, HAS_MACS, RANDOM, READS_SHAPE, SAMPLES
from fastonnx.rewriting.rewriter import Rewriter


class LastBits:
    """Follows floats to their readers, and remembers the answers for one pass."""

    def __init__(self, rewriter: Rewriter) -> None:
        self._rewriter = rewriter
        self._answers: dict[int, bool] = {}

    def feeds_a_comparison(self, value: int) -> bool:
        """Return whether the last bit of a float may decide an integer, a size or a comparison."""
        known, path = self._answers, list[tuple[int, Iterator[int | None]]]()
        following: int | None = value
        while following is not None and not known.get(following):
            if not following:
                path.pop()
            elif following not in known:
                known[following] = False
                path.append((following, self._onward(following)))
            if not path:
                return False
            following = next(path[-1][1], 0)
        known.update((earlier, True) for earlier, _ in path)
        return True

    def _onward(self, value: int) -> Iterator[int | None]:
        """Yield the floats that follow from a float, up to the next sum, and None for a decision.

        What crosses the border of a subgraph or a function is not followed, and so counts as one.
        """
        rewriter, editor = self._rewriter, self._rewriter.editor
        for node, position in editor.uses(value):
            if editor.is_output(node):
                yield from [None] * (editor.body(node) is not editor.main)
                continue
            operator, outputs = editor.operator(node), editor.outputs(node)
            traits = traits_of(operator.id)
            jumps = DISCONTINUOUS | (SAMPLES | RANDOM if position else 0)
            is_step = traits & jumps or operator.domain == ML
            if is_step or operator.callee or editor.subgraphs(node):
                yield None
            # A runtime adds products up in any order, so no model can rely on their last bits.
            elif not traits & (HAS_MACS | READS_SHAPE):
                for output in filter(None, outputs):
                    dtype = rewriter.dtype(output)  # unknown behind an operator with no rule
                    # Any other type is an integer, or a float of so few bits that it is quantized.
                    yield output if dtype in FLOATS else None
