"""Ways for a node whose operator the target has, but not with these types or operands.

A way that has no bearing on a node declines without a reason.
"""

from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

from fastonnx._core.schema.dtypes import DataType
from fastonnx.ops.data_types import HALVES
from fastonnx.ops.definitions import traits_of
from fastonnx.ops.schemas import find_schema, slot_at
from fastonnx.ops.traits import CONTROL_FLOW, MOVES, PURE
from fastonnx.rewriting.writer import END, FLOAT, INT64, Term, TermNode, Writer, require
from fastonnx.transforms.lowering.ways import Way

_SHORT_INTEGERS = (DataType.INT8, DataType.UINT8, DataType.INT16, DataType.UINT16)
_WAYS: dict[str, list[Way]] = {}


def fallbacks(operator: str) -> Sequence[Way]:
    """Return the ways to compute an operator for types or operands that the target refuses."""
    traits, ways = traits_of(operator), _WAYS.get(operator, [])
    if traits & PURE and not traits & CONTROL_FLOW and "::" not in operator:
        return [_moved_in_wider_types if traits & MOVES else _in_float32, *ways]
    return ways


def _fallback(operators: str) -> Callable[[Way], Way]:
    def register(way: Way) -> Way:
        for operator in operators.split():
            _WAYS.setdefault(operator, []).append(way)
        return way

    return register


def _write_at(op: Writer, opset: int, count: int, operator: str, **operands: Any) -> list[Term]:
    """Add a node that means what it does at an opset, whichever is in force."""
    opsets = op.node.rewriter.editor.body(op.node.id).opsets
    opsets[""] = opset
    try:
        return [Term(op, value.id) for value in op.node.add_multi_out(count, operator, **operands)]
    finally:
        opsets[""] = op.opset


def _in_types(n: TermNode, op: Writer, wider: dict[DataType, DataType]) -> tuple[Term, ...]:
    """Write the node anew, with a wider type for each input whose own the opset does not take."""
    schema, own = find_schema("", n.operator, op.opset), n.places.signature
    require(schema and own.is_standard, "")
    assert schema is not None

    def widened(x: Any, name: str) -> Any:
        if isinstance(x, list):
            return [widened(entry, name) for entry in x]
        if not isinstance(x, Term) or x.dtype not in wider or name not in own.positions:
            return x
        allowed = schema.allowed(slot_at(schema.inputs, own.positions[name]).type)
        return x if x.fact.type_name() in allowed else x.cast(wider[x.type])

    operands = {name: widened(x, name) for name, x in n.operands.items()}
    require(operands != n.operands, "")
    results = _write_at(op, n.version, len(n.results), n.operator, **operands)
    pairs = zip(results, n.results, strict=True)
    return tuple(new.cast(old.dtype or new.dtype) if old.id else new for new, old in pairs)


def _in_float32(n: TermNode, op: Writer) -> tuple[Term, ...]:
    return _in_types(n, op, dict.fromkeys(HALVES, FLOAT))


def _moved_in_wider_types(n: TermNode, op: Writer) -> tuple[Term, ...]:
    wider = dict.fromkeys(HALVES, FLOAT) | {DataType.BOOL: DataType.INT32, DataType.INT32: INT64}
    return _in_types(n, op, wider | dict.fromkeys(_SHORT_INTEGERS, DataType.INT32))


@_fallback("Add Sub Mul Div Equal Greater Less")
def _in_int32(n: TermNode, op: Writer) -> tuple[Term, ...]:
    """The cast back drops the high bits, as an overflow would."""
    return _in_types(n, op, dict.fromkeys(_SHORT_INTEGERS, DataType.INT32))


@_fallback("MaxPool")
def _pooled_in_float32(n: TermNode, op: Writer) -> tuple[Term, ...]:
    return _in_types(n, op, dict.fromkeys(_SHORT_INTEGERS, FLOAT))


@_fallback("Max Min Clip Relu")
def _integers_by_comparison(n: TermNode, op: Writer) -> Term:
    first: Term = n.inputs[0]
    require(not first.is_float, "")
    dtype = DataType.INT32 if first.type in _SHORT_INTEGERS else first.type
    x, rest = first.cast(dtype), [given and given.cast(dtype) for given in n.inputs[1:]]

    def larger(a: Term, b: Term | None) -> Term:
        return a if b is None else op.Where(a < b, b, a)

    def smaller(a: Term, b: Term | None) -> Term:
        return a if b is None else op.Where(a > b, b, a)

    if n.operator in ("Max", "Min"):
        return reduce(larger if n.operator == "Max" else smaller, rest, x).cast(first.type)
    low, high, *_ = [op.constant(0, dtype), None] if n.operator == "Relu" else [*rest, None, None]
    return smaller(larger(x, low), high).cast(first.type)


@_fallback("Pow")
def _power_in_one_type(n: TermNode, op: Writer) -> Term:
    require(n.X.type != n.Y.type or not n.X.is_float, "")
    dtype = n.X.widened().type if n.X.is_float and n.Y.type != DataType.DOUBLE else DataType.DOUBLE
    return op.Pow(n.X.cast(dtype), n.Y.cast(dtype)).cast(n.X.type)


@_fallback("Mod")
def _floored_from_truncated(n: TermNode, op: Writer) -> Term:
    require(n.A.is_float and not n.fmod, "")
    rest, divisor = op.Mod(n.A, n.B, fmod=1), n.B
    is_opposed = op.Sign(rest) * op.Sign(divisor) < 0
    rest = op.Where(is_opposed, rest + divisor, rest)
    return op.Abs(rest) * op.Sign(divisor)  # a zero has the divisor's sign too


@_fallback("GatherND")
def _batches_as_indices(n: TermNode, op: Writer) -> Term:
    require(n.batch_dims, "")
    indices, rank = n.indices.cast(INT64), n.indices.rank
    shape = op.vector(*map(indices.size, range(rank - 1)), 1)
    batches = (
        op.Expand(op.count_to(indices.size(axis)).unsqueeze(*range(1, rank - axis)), shape)
        for axis in range(n.batch_dims)
    )
    return op.GatherND(n.data, op.Concat(*batches, indices, axis=-1))


@_fallback("ArgMax ArgMin")
def _last_index_by_reversing(n: TermNode, op: Writer) -> Term:
    require(n.select_last_index, "")
    backwards, size = n.data.slice(n.axis, -1, -END, -1), n.data.size(n.axis)
    last = (op.Squeeze(size, axes=[0]) if isinstance(size, Term) else size) - 1
    return last - op.write(n.operator, backwards, axis=n.axis, keepdims=n.keepdims)


@_fallback("ReduceMax ReduceMin")
def _booleans_as_floats(n: TermNode, op: Writer) -> Term:
    require(n.data.dtype == DataType.BOOL, "")
    operands = n.operands | {"data": n.data.cast(FLOAT)}
    return _write_at(op, n.version, 1, n.operator, **operands)[0] > 0


def _chosen_axes(axes: Term, rank: int, op: Writer) -> Term:
    """Return 1 for each axis that a computed list names, and 0 for each other."""
    ones = op.Expand(op.constant(1), op.Shape(axes))
    return op.ScatterElements(op.constant([0] * rank), axes, ones)


def _computed_axes(n: TermNode) -> Term:
    axes: Term = n.input_named("axes")
    require(axes is not None and n.elements(axes) is None, "")
    return axes


@_fallback("ReduceMax ReduceMin ReduceProd ReduceSum")
def _reduced_axis_by_axis(n: TermNode, op: Writer) -> Term:
    """Put the reduction of each axis before the data, and keep one or the other."""
    x, axes = n.data, _computed_axes(n)
    require(axes.fixed(0), "")
    chosen = _chosen_axes(axes, x.rank, op)
    for axis in range(x.rank):
        is_chosen = chosen.slice(0, axis, axis + 1)
        both = op.Concat(op.write(n.operator, x, axes=[axis]), x, axis=axis)
        x = both.slice(axis, 1 - is_chosen, END - is_chosen * (END - 1))
    return x if n.keepdims else _write_at(op, n.version, 1, "Squeeze", data=x, axes=axes)[0]


@_fallback("ReduceL2 ReduceMean")
def _reduced_by_a_sum(n: TermNode, op: Writer) -> Term:
    """ReduceSum took computed axes five opsets before these did."""
    require(n.data.is_float, "")
    x, operands = n.data.widened(), n.operands | {"axes": _computed_axes(n)}
    summed = x * x if n.operator == "ReduceL2" else x
    total = _write_at(op, n.version, 1, "ReduceSum", **operands | {"data": summed})[0]
    if n.operator == "ReduceL2":
        return op.Sqrt(total).cast(n.data.type)
    count = op.Size(x).cast(DataType.DOUBLE) / op.Size(total).cast(DataType.DOUBLE)
    return (total / count.cast(x.type)).cast(n.data.type)


@_fallback("Squeeze")
def _squeezed_by_reshaping(n: TermNode, op: Writer) -> Term:
    axes, x = _computed_axes(n), n.data
    kept = op.Equal(_chosen_axes(axes, x.rank, op), 0)
    shape = op.Compress(op.Shape(x), kept).reshape(x.rank - axes.fixed(0))
    return op.Reshape(x, shape, allowzero=1)


@_fallback("Unsqueeze")
def _unsqueezed_by_reshaping(n: TermNode, op: Writer) -> Term:
    axes, x = _computed_axes(n), n.data
    kept = 1 - _chosen_axes(axes, x.rank + axes.fixed(0), op)
    sizes = op.Concat([1], op.Shape(x), axis=0)
    return op.Reshape(x, op.Gather(sizes, op.CumSum(kept, 0) * kept), allowzero=1)


@_fallback("Split")
def _split_by_slicing(n: TermNode, op: Writer) -> tuple[Term, ...]:
    count, sizes = len(n.results), n.input_named("split")
    if sizes is not None:
        require(n.elements(sizes) is None, "")
        sums = op.CumSum(sizes, 0)
        ends: list[Any] = [sums.slice(0, at, at + 1) for at in range(count - 1)]
    else:
        part = (n.input.size(n.axis) + (count - 1)) // count
        ends = [part * at for at in range(1, count)]
    bounds = zip([0, *ends], [*ends, END], strict=True)
    return tuple(n.input.slice(n.axis, start, end) for start, end in bounds)
