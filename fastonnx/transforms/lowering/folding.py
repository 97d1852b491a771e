"""Computes what a lowering derives from constants alone, so that it brings no operator in."""

from math import prod
from typing import Any

from fastonnx._core.schema.dtypes import DataType
from fastonnx.ops.evaluation import Computation
from fastonnx.ops.traits import NEVER_DECLINES, RESHAPES
from fastonnx.rewriting.writer import Term, Writer
from fastonnx.transforms.simplifying.folded_tensors import can_compute, results

_SMALL_BYTES, _READ_BYTES = 1024, 64 << 10


class FoldingWriter(Writer):
    """Folds unless that makes a large constant larger, or reads one before the model is saved."""

    def write(self, operator: str, /, *inputs: Any, **operands: Any) -> Term:
        value = super().write(operator, *inputs, **operands)
        rewriter, editor = value.rewriter, value.rewriter.editor
        node = editor.node_count - 1
        if not (rewriter.reads_constants(node) and can_compute(rewriter.kind(node))):
            return value
        places = rewriter.operands(editor.operator(node))
        if not (places and value.dtype and value.is_fixed):
            return value
        dtype, tensors = DataType(value.dtype), [*map(rewriter.constant, editor.inputs(node))]
        read = sum(tensor.nbytes for tensor in tensors if tensor is not None)
        attributes = rewriter.attributes(node)
        call = Computation(operator, places.signature, attributes, [(dtype, value.dims)])
        grows = prod(value.dims) * dtype.bitwidth > 8 * max(read, _SMALL_BYTES)
        if grows or (read > _READ_BYTES and not call.traits & (RESHAPES | NEVER_DECLINES)):
            return value
        folded = results(call, tensors)
        return self.constant(folded[0]) if folded else value
