"""Stores a weight once if another is its transpose, as the two ends of a language model are.

The one that goes is read only by Gather and Gemm, which can read the other as it lies. So a run
does not depend on the runtime to transpose a weight when it loads the model. The one that is kept
is that of a matrix product, beside which it costs little to gather columns in place of rows.
"""

from collections import defaultdict
from typing import Any

from fastonnx._core.memory.buffers import Payload
from fastonnx._core.records.tensor import Tensor
from fastonnx.diagnostics import OnnxError
from fastonnx.io.reading.disk import LocalBytes
from fastonnx.io.writing.copying import raw_place
from fastonnx.ops.definitions import traits_of
from fastonnx.ops.traits import PROJECTS
from fastonnx.rewriting.rewriter import Rewriter
from fastonnx.rewriting.values import RuleNode, Value
from fastonnx.transforms.simplifying.state import PassState

_MIN_BYTES = 64 << 10  # a smaller weight is not worth a Transpose node
_PROBES = 4  # elements of the diagonal
_MAX_COMPARED = 3  # weights with the same diagonal, so that the time stays linear
_WIDTHS = (8, 16, 32, 64)
_TILE = 128


def run(rewriter: Rewriter, state: PassState) -> int:
    """Compare a few elements of the diagonals first, which a transpose leaves in place."""
    bodies, nodes = rewriter.walk()
    readers = rewriter.of_kinds(nodes, ("Gather", "Gemm"))
    read = (rewriter.constant(v) for node in readers for v in rewriter.editor.inputs(node)[:2])
    shapes = {shape for t in read if t and _is_large(t) for shape in (t.shape, t.shape[::-1])}
    matrices: dict[tuple[int, tuple[int, ...]], dict[int, Tensor]] = defaultdict(dict)
    for body in bodies:
        for value, tensor in body.weights.values():
            is_wanted = tensor.shape in shapes and value not in rewriter.pinned
            if is_wanted and (dense := rewriter.constant(value)) and _is_large(dense):
                matrices[dense.dtype, dense.shape][value] = dense
    editor, changes = rewriter.editor, 0
    can_transpose = bool(rewriter.of_kinds(nodes, ["Transpose"]))
    for (dtype, shape), tensors in matrices.items():
        if not (others := matrices.get((dtype, shape[::-1]))):
            continue
        unseen = [value for value in tensors if value not in state.untied]
        state.untied.update(unseen)
        spare = [value for value in unseen if _adaptable_readers(rewriter, value, can_transpose)]
        by_diagonal = defaultdict(list)
        for value in others if spare else ():
            by_diagonal[_diagonal(others[value])].append(value)
        by_diagonal.pop(None, None)
        for value in spare:
            for kept in by_diagonal.get(_diagonal(tensors[value]), ())[:_MAX_COMPARED]:
                if (
                    kept != value
                    and any(traits_of(rewriter.kind(n)) & PROJECTS for n, _ in editor.uses(kept))
                    and rewriter.is_visible(kept, editor.owner(value))
                    and have_same_bits(tensors[value].numpy(), others[kept].numpy().T)
                ):
                    for node in _adaptable_readers(rewriter, value, can_transpose):
                        _read_transposed(RuleNode(rewriter, node), Value(rewriter, kept))
                        changes += 1
                    break
    return changes


def _is_large(tensor: Tensor) -> bool:
    is_matrix = len(tensor.shape) == 2 and tensor.dtype.bitwidth in _WIDTHS
    return is_matrix and tensor.nbytes >= _MIN_BYTES


def _adaptable_readers(rewriter: Rewriter, value: int, can_transpose: bool) -> list[int]:
    """Return the nodes that read a weight, if each can read its transpose as fast."""
    uses = rewriter.editor.uses(value)
    for node, position in uses:
        place = rewriter.kind(node), position
        if place == ("Gather", 0) and can_transpose:
            gather = RuleNode(rewriter, node)
            if gather.axis in (0, -2) and gather.indices.shape is not None:
                continue
        if place != ("Gemm", 1):
            return []
    return [node for node, _ in uses]


def _read_transposed(n: RuleNode, transposed: Value) -> None:
    if n.operator == "Gemm":
        n.update(B=transposed, transB=int(not n.transB))
    elif rank := len(n.indices.shape):
        columns = n.add("Gather", transposed, n.indices, axis=1)
        n.rewrite("Transpose", columns, perm=[*range(1, rank + 1), 0])
    else:
        n.update(data=transposed, axis=1)


def _diagonal(tensor: Tensor) -> tuple[bytes, ...] | None:
    """Return None for a matrix that would have to be computed or downloaded to be compared."""
    (rows, columns), width = tensor.shape, tensor.dtype.bitwidth // 8
    steps = [(min(rows, columns) - 1) * k // (_PROBES - 1) for k in range(_PROBES)]
    try:
        place = raw_place(tensor)
        if not isinstance(place.source, LocalBytes):
            return None
        offsets = (place.offset + step * (columns + 1) * width for step in steps)
        return tuple(bytes(Payload(place.source, at, width).open()) for at in offsets)
    except OnnxError:
        return None


def have_same_bits(first: Any, second: Any) -> bool:
    """Compare two matrices of one shape and type, in tiles that fit the cache in any layout."""
    a, b = (matrix.view(f"u{matrix.itemsize}") for matrix in (first, second))
    return all(
        (a[i : i + _TILE, j : j + _TILE] == b[i : i + _TILE, j : j + _TILE]).all()
        for i in range(0, a.shape[0], _TILE)
        for j in range(0, a.shape[1], _TILE)
    )
