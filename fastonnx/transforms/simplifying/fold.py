"""Computes the nodes whose inputs are all constants."""

from collections.abc import Iterator
from math import prod

from fastonnx._core.records.tensor import Tensor
from fastonnx._core.schema.dtypes import DataType
from fastonnx._core.shapes.elements import RANGES
from fastonnx.transforms.simplifying.evaluation import ROUNDED, Computation
from fastonnx.transforms.simplifying.evaluation.lazy import is_known, results
from fastonnx.transforms.simplifying.workbench import Workbench

_WEIGHT_BYTES = 1024  # a constant of this size is a weight, of which no second copy is made
_STEPS = ("Floor", "Ceil", "Round", "Sign", "Mod", "Range", "ArgMax", "ArgMin", "TopK", "Hardmax")
_MIXING = ("MatMul", "Shape", "Size")


def run(bench: Workbench) -> int:
    """Fold what can be, and turn the Constant nodes of graphs into initializers."""
    editor, folder, changes = bench.editor, _ConstantFolder(bench), 0
    for node in bench.of_constants(bench.walk()[1]):
        if editor.operator(node).is_constant:
            changes += _to_weight(bench, node)
        elif folder.has_kernel(node) and folder.fold(node):
            changes += 1
            bench.sweep()
    return changes


def _to_weight(bench: Workbench, node: int) -> bool:
    """Up to IR 3 an initializer would be one more input."""
    editor = bench.editor
    if editor.body(node).is_function or editor.ir_version < 4 or not bench.is_plain(node):
        return False
    (value,) = editor.outputs(node)
    tensor = bench.constant(value)
    if tensor is None or bench.is_returned(value) or not editor.is_read(value):
        return False
    bench.fix(node, [tensor])
    return True


class _ConstantFolder:
    def __init__(self, bench: Workbench) -> None:
        self._bench, self._editor = bench, bench.editor
        self._shared_out: dict[int, bool] = {}
        self._decisive: dict[int, bool] = {}

    def has_kernel(self, node: int) -> bool:
        return bool(self._editor.inputs(node)) and is_known(self._bench.kind(node))

    def fold(self, node: int) -> bool:
        bench, editor = self._bench, self._editor
        kind, outputs = editor.operator(node).id, editor.outputs(node)
        inputs = [bench.constant(value) for value in editor.inputs(node)]
        types = [(DataType(bench.dtype(value)), self._static_shape(value)) for value in outputs]
        size = self._result_bytes(node)
        if size is None or not self._is_worth(node, size):
            return False
        is_half = types[0][0] in (DataType.FLOAT16, DataType.BFLOAT16)
        is_rounded = types[0][0] not in RANGES and (kind in ROUNDED or is_half)
        if is_rounded and any(map(self._feeds_a_comparison, outputs)):
            return False
        tensors = results(
            Computation(kind, bench.version(node), bench.attributes(node), types), inputs
        )
        if tensors is None:
            return False
        if not any(map(self._is_weight, editor.inputs(node))):
            bench.generated.update(outputs)
        bench.fix(node, tensors)
        return True

    def _is_weight(self, value: int) -> bool:
        tensor = None if value in self._bench.generated else self._bench.constant(value)
        return tensor is not None and tensor.nbytes >= _WEIGHT_BYTES

    def _static_shape(self, value: int) -> tuple[int, ...] | None:
        shape = self._bench.shape(value)
        return shape if shape is not None and all(type(size) is int for size in shape) else None

    def _result_bytes(self, node: int) -> int | None:
        """Inference gives no size where a node is at fault, or where runtimes disagree on it."""
        editor, total = self._editor, 0
        for value in editor.outputs(node):
            shape, bits = self._static_shape(value), DataType(self._bench.dtype(value)).bitwidth
            if shape is None and editor.operator(node).id == "NonZero":
                source = self._static_shape(editor.inputs(node)[0])
                shape = source and (len(source), *source)
            if shape is None or not bits:
                return None
            total += (prod(shape) * bits + 7) // 8
        return total

    def _is_worth(self, node: int, size: int) -> bool:
        """Tell whether a result leaves the file as small as it is promised to stay."""
        bench = self._bench
        if size < _WEIGHT_BYTES and size <= bench.max_constant_bytes:
            return True
        freed, is_summary = 0, bench.kind(node).startswith("Reduce")
        for value in set(self._editor.inputs(node)):
            if (tensor := bench.constant(value)) is None:
                continue
            if bench.has_one_reader(value):
                freed += tensor.nbytes
            elif self._is_weight(value) and not (is_summary and size < tensor.nbytes):
                if not self._is_shared_out(value, tensor):
                    return False
                freed += size
        return size <= max(bench.max_constant_bytes, freed)

    def _is_shared_out(self, value: int, tensor: Tensor) -> bool:
        """Tell a weight that all its readers cut pieces from, which together are no larger."""
        if value not in self._shared_out:
            readers = {node for node, _ in self._editor.uses(value)}
            can_go = value not in self._bench.pinned and all(
                self._bench.kind(node) in ("Slice", "Gather") and self._bench.reads_constants(node)
                for node in readers
            )
            sizes = list(map(self._result_bytes, readers)) if can_go else [None]
            self._shared_out[value] = (
                None not in sizes and sum(filter(None, sizes)) <= tensor.nbytes
            )
        return self._shared_out[value]

    def _feeds_a_comparison(self, value: int) -> bool:
        """Tell a float whose last bit may decide an integer, a size or a comparison."""
        known, path = self._decisive, list[tuple[int, Iterator[int | None]]]()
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
        """Yield the floats that follow from a float element by element, and None for a decision.

        What crosses the border of a subgraph or a function is not followed, and so counts as one.
        """
        bench, editor = self._bench, self._editor
        for node, position in editor.uses(value):
            if editor.is_output(node):
                yield from [None] * (editor.body(node) is not editor.main)
                continue
            operator, outputs = editor.operator(node), editor.outputs(node)
            is_scale = operator.id in ("Resize", "Upsample") and position > 0
            if is_scale or operator.id in _STEPS or operator.callee or editor.subgraphs(node):
                yield None
            elif is_known(operator.id) and operator.id not in _MIXING:
                for output in filter(None, outputs):
                    dtype = bench.dtype(output)  # unknown behind an operator with no rule
                    yield output if dtype and dtype not in RANGES else None
