"""Computes the nodes whose inputs are all constants."""

from math import prod

from fastonnx._core.records.tensor import Tensor
from fastonnx._core.schema.dtypes import DataType
from fastonnx.ops.data_types import HALVES
from fastonnx.ops.definitions import traits_of
from fastonnx.ops.elements import RANGES
from fastonnx.ops.evaluation import Computation
from fastonnx.ops.signatures import Signature, signature_of
from fastonnx.ops.traits import REDUCES, ROUNDED
from fastonnx.rewriting.rewriter import Rewriter
from fastonnx.transforms.simplifying.folded_tensors import can_compute, results, work
from fastonnx.transforms.simplifying.last_bits import LastBits
from fastonnx.transforms.simplifying.state import PassState

_WEIGHT_BYTES = 1024  # a constant of this size is a weight, of which no second copy is made
_CODES = DataType.INT8, DataType.UINT8, DataType.INT16


def run(rewriter: Rewriter, state: PassState) -> int:
    """Fold what can be, and turn the Constant nodes of graphs into initializers."""
    editor, folder, changes = rewriter.editor, _ConstantFolder(rewriter, state), 0
    for node in rewriter.of_constants(rewriter.walk()[1]):
        if editor.operator(node).is_constant:
            changes += _to_weight(rewriter, node)
        elif folder.has_kernel(node) and folder.fold(node):
            changes += 1
            rewriter.sweep()
    return changes


def _to_weight(rewriter: Rewriter, node: int) -> bool:
    """Up to IR 3 an initializer would be one more input."""
    editor = rewriter.editor
    if editor.body(node).is_function or editor.ir_version < 4 or not rewriter.is_rewritable(node):
        return False
    (value,) = editor.outputs(node)
    tensor = rewriter.constant(value)
    if tensor is None or rewriter.is_returned(value) or not editor.is_read(value):
        return False
    rewriter.replace_with_constants(node, [tensor])
    return True


class _ConstantFolder:
    def __init__(self, rewriter: Rewriter, state: PassState) -> None:
        self._rewriter, self._editor, self._state = rewriter, rewriter.editor, state
        self._shared_out: dict[int, bool] = {}
        self._last_bits = LastBits(rewriter)

    def has_kernel(self, node: int) -> bool:
        return bool(self._editor.inputs(node)) and can_compute(self._rewriter.kind(node))

    def fold(self, node: int) -> bool:
        rewriter, editor = self._rewriter, self._editor
        operator, outputs = editor.operator(node), editor.outputs(node)
        inputs = [rewriter.constant(value) for value in editor.inputs(node)]
        types = [
            (DataType(rewriter.dtype(value)), rewriter.fixed_shape(value)) for value in outputs
        ]
        size = self._result_bytes(node)
        growth = None if size is None else self._growth(node, size)
        if growth is None or not self._state.fold_budget.can_grow(growth):
            return False
        is_half = types[0][0] in HALVES
        is_rounded = types[0][0] not in RANGES and (traits_of(operator.id) & ROUNDED or is_half)
        if is_rounded and any(map(self._last_bits.feeds_a_comparison, outputs)):
            return False
        signature = signature_of(operator.domain, operator.op_type, operator.opset) or Signature()
        call = Computation(operator.id, signature, rewriter.attributes(node), types)
        tensors = (
            results(call, inputs) if self._state.fold_budget.spend(work(call, inputs)) else None
        )
        if tensors is None:
            return False
        self._state.fold_budget.grow(growth)
        if not any(map(self._is_weight, editor.inputs(node))):
            self._state.generated.update(outputs)
        rewriter.replace_with_constants(node, tensors)
        return True

    def _is_weight(self, value: int) -> bool:
        tensor = None if value in self._state.generated else self._rewriter.constant(value)
        return tensor is not None and tensor.nbytes >= _WEIGHT_BYTES

    def _result_bytes(self, node: int) -> int | None:
        """Inference gives no size where a node is at fault, or where runtimes disagree on it."""
        rewriter, editor, total = self._rewriter, self._editor, 0
        for value in editor.outputs(node):
            shape, bits = rewriter.fixed_shape(value), DataType(rewriter.dtype(value)).bitwidth
            if shape is None and editor.operator(node).id == "NonZero":
                source = rewriter.fixed_shape(editor.inputs(node)[0])
                shape = source and (len(source), *source)
            if shape is None or not bits:
                return None
            total += (prod(shape) * bits + 7) // 8
        return total

    def _growth(self, node: int, size: int) -> int | None:
        """Return the bytes that a fold adds, or None if it copies a weight or is too large."""
        rewriter = self._rewriter
        is_small = size < _WEIGHT_BYTES and size <= self._state.max_constant_bytes
        freed, is_summary = 0, traits_of(rewriter.kind(node)) & REDUCES
        for value in set(self._editor.inputs(node)):
            if (tensor := rewriter.constant(value)) is None:
                continue
            if tensor.dtype in _CODES and self._is_weight(value) and self._decodes(node, tensor):
                return None  # it would undo the quantisation of a weight
            if rewriter.has_one_reader(value):
                freed += tensor.nbytes
            elif is_small or (is_summary and size < tensor.nbytes):
                continue
            elif self._is_weight(value):
                if not self._is_shared_out(value, tensor):
                    return None
                freed += size
        return size - freed if size <= max(self._state.max_constant_bytes, freed) else None

    def _decodes(self, node: int, codes: Tensor) -> bool:
        """Codes are decoded as floats, or as wider integers with which to look them up."""
        dtype = DataType(self._rewriter.dtype(self._editor.outputs(node)[0]))
        is_wider = self._rewriter.kind(node) == "Cast" and dtype.bitwidth > codes.dtype.bitwidth
        return is_wider or dtype not in RANGES

    def _is_shared_out(self, value: int, tensor: Tensor) -> bool:
        """Return whether a weight is only cut into pieces that together are no larger than it."""
        if value not in self._shared_out:
            readers = {node for node, _ in self._editor.uses(value)}
            can_go = value not in self._rewriter.pinned and all(
                self._rewriter.kind(node) in ("Slice", "Gather")
                and self._rewriter.reads_constants(node)
                for node in readers
            )
            sizes = list(map(self._result_bytes, readers)) if can_go else [None]
            self._shared_out[value] = (
                None not in sizes and sum(filter(None, sizes)) <= tensor.nbytes
            )
        return self._shared_out[value]
