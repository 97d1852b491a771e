"""The steps of opsets up to 11. Below 7, an operator whose meaning changed is refused."""

from math import prod
from typing import Any

from fastonnx._core.schema.dtypes import DataType
from fastonnx.ops.data_types import LARGEST
from fastonnx.rewriting.opsets.moving import MovingNode
from fastonnx.rewriting.opsets.steps import down, up
from fastonnx.rewriting.writer import FLOAT, Declined, Term, Writer, require

REDUCTIONS = (
    "ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd "
    "ReduceSumSquare"
)
SOFTMAXES = "Softmax LogSoftmax Hardmax"
_BROADCASTING = "Add Sub Mul Div Pow And Or Xor Equal Greater Less"
_HALF_MAX, _FLOAT_MAX = LARGEST[DataType.FLOAT16], LARGEST[FLOAT]


def _refuse(n: MovingNode, op: Writer) -> None:
    raise Declined("its operands mean something else in its early versions")


for _version, _names in {
    2: "GlobalLpPool LpPool Pad Split ai.onnx.ml::LabelEncoder",
    3: "GRU",
    6: "Cast Tile",
    7: "Upsample",
    9: "Scan",
}.items():
    up(_version, _names)(down(_version, _names)(_refuse))


@up(4, "Concat")
def _state_axis(n: MovingNode, op: Writer) -> None:
    n.stated.setdefault("axis", 1)


@up(7, _BROADCASTING)
def _broadcast_from_the_back(n: MovingNode, op: Writer) -> None:
    name = n.places.signature.inputs[1][2]
    if n.broadcast and n.axis is not None:
        n.set(**{name: _lined_up(n.stated[name], n.axis % n.first.rank, n.first.rank)})
    n.drop("broadcast", "axis")


def _lined_up(x: Term, axis: int, rank: int) -> Term:
    """Return a tensor whose first axis broadcasts against this axis of one of that rank."""
    return x.unsqueeze(*range(x.rank, rank - axis)) if x.rank else x


@down(7, f"{_BROADCASTING} PRelu")
@down(8, "Max Min Mean Sum")
def _require_equal_shapes(n: MovingNode, op: Writer) -> None:
    require(len({x.dims for x in n.inputs}) == 1, "its inputs may differ in shape")


@up(7, "PRelu")
def _slope_by_channel(n: MovingNode, op: Writer) -> None:
    if n.slope.dims != n.X.dims and prod(n.slope.dims) != 1:
        require(n.slope.rank == 1, "its slope is not a list of one number for each channel")
        n.set(slope=_lined_up(n.slope, 1, n.X.rank))


@up(7, "Gemm RNN GRU LSTM")
def _drop_switches(n: MovingNode, op: Writer) -> None:
    n.drop("broadcast", "output_sequence")


@down(7, "Gemm")
def _ask_for_broadcasting(n: MovingNode, op: Writer) -> None:
    n.set(broadcast=1)


@down(7, "RNN GRU LSTM")
def _ask_for_the_sequence(n: MovingNode, op: Writer) -> None:
    n.set(output_sequence=1)


@up(7, "BatchNormalization Dropout")
def _require_test_mode(n: MovingNode, op: Writer) -> None:
    require(n.is_test, "it is in training mode")
    n.drop("is_test")


@down(7, "BatchNormalization Dropout")
def _ask_for_test_mode(n: MovingNode, op: Writer) -> None:
    n.set(is_test=1)


@up(10, "Dropout")
@down(10, "Dropout")
@up(12, "Dropout")
@down(12, "Dropout")
def _drop_mask(n: MovingNode, op: Writer) -> None:
    require(not any(mask.is_read for mask in n.results[1:]), "its mask differs between versions")
    n.output_count = 1


@down(10, "Slice")
def _require_unit_steps(n: MovingNode, op: Writer) -> None:
    require(set(n.numbers("steps")) <= {1}, "it has steps")
    n.drop("steps")


@down(10, "Resize")
def _require_enlarging(n: MovingNode, op: Writer) -> None:
    require(min(n.numbers("scales"), default=1) >= 1, "it shrinks an axis")


@down(11, f"ArgMax ArgMin Compress Concat Flatten Slice Split Squeeze TopK {SOFTMAXES}")
@down(11, f"Unsqueeze ScatterElements ReduceSum {REDUCTIONS}")
def _count_axes_from_the_front(n: MovingNode, op: Writer) -> None:
    if "axis" in n.stated and n.axis < 0:
        n.set(axis=n.axis + n.first.rank)
    if min(axes := n.numbers("axes"), default=0) < 0:
        rank = n.first.rank + (len(axes) if n.operator == "Unsqueeze" else 0)
        axes = [axis % rank for axis in axes]
        n.set(axes=axes)
    if n.operator in ("Squeeze", "Unsqueeze") and list(axes) != sorted(axes):
        n.set(axes=sorted(axes))


@down(11, "Scan")
def _require_axes_from_the_front(n: MovingNode, op: Writer) -> None:
    axes = *n.numbers("scan_input_axes"), *n.numbers("scan_output_axes")
    require(min(axes, default=0) >= 0, "it has a negative axis")


@down(11, "Gather ScatterElements")
def _count_indices_from_the_front(n: MovingNode, op: Writer) -> None:
    indices, known = n.indices, n.known("indices")
    if known is not None and min(known, default=0) >= 0:
        return
    size = n.data.size(n.axis)
    if known is not None and isinstance(size, int):
        counted = op.constant([index % size for index in known], indices.type).constant
        n.set(indices=op.constant(counted and counted.replace(shape=indices.dims)))
    else:
        size = size if isinstance(size, int) else op.Squeeze(size, axes=[0]).cast(indices.type)
        comparable = indices if op.opset >= 9 else indices.cast(FLOAT)  # Less took only floats
        n.set(indices=indices + (comparable < 0).cast(indices.type) * size)


@down(11, "OneHot")
def _require_indices_from_the_front(n: MovingNode, op: Writer) -> None:
    require(min(n.numbers("indices"), default=0) >= 0, "it has a negative index")
    if n.axis < -1:
        n.set(axis=n.axis + n.indices.rank + 1)


@down(11, "If")
def _require_equal_branches(n: MovingNode, op: Writer) -> None:
    editor, shape_of = n.rewriter.editor, n.rewriter.shape
    one, other = ([*map(shape_of, editor.results(body))] for body in editor.subgraphs(n.id))
    require(one == other and None not in one, "its branches may give different shapes")


@down(11, "Gemm")
def _add_bias(n: MovingNode, op: Writer) -> None:
    if n.C is None:
        n.set(C=op.constant([0], n.A.type))


@up(11, "Clip")
def _state_bounds(n: MovingNode, op: Writer) -> None:
    """A bound that is left out was the limit of float32, and is now that of the input's type."""
    for name in "min", "max":
        bound = n.stated.pop(name, _FLOAT_MAX if name == "max" else -_FLOAT_MAX)
        if abs(bound) != _FLOAT_MAX or (bound > 0) != (name == "max") or _is_double(n):
            is_half = n.input.type is DataType.FLOAT16
            n.set(**{name: min(max(bound, -_HALF_MAX), _HALF_MAX) if is_half else bound})


@down(11, "Clip")
def _require_bounds(n: MovingNode, op: Writer) -> None:
    require(n.stated.keys() >= {"min", "max"} or not _is_double(n), "it lacks a bound")
    require(None in (n.min, n.max) or n.min <= n.max, "its bounds are crossed")


def _is_double(n: MovingNode) -> bool:
    return n.first.type is DataType.DOUBLE


@up(11, "Pad")
def _drop_unused_value(n: MovingNode, op: Writer) -> None:
    if n.mode != "constant":
        n.drop("constant_value")


@up(11, "Resize")
def _state_coordinates(n: MovingNode, op: Writer) -> None:
    """Opset 10 leaves rounding open. onnxruntime rounds up on an axis that shrinks, else down."""
    form: dict[str, Any] = {"coordinate_transformation_mode": "asymmetric"}
    n.set(**form, roi=op.constant([], FLOAT))
    if n.mode != "nearest":
        return
    scales = (1,) if n.operator == "Upsample" else n.known("scales")
    if scales is not None and (min(scales) >= 1 or max(scales) <= 1):
        n.set(nearest_mode="floor" if min(scales) >= 1 else "ceil")
        return
    shrinking = op.Min(n.scales, 1.0) if scales is None else [min(s, 1.0) for s in scales]
    growing = op.Max(n.scales, 1.0) if scales is None else [max(s, 1.0) for s in scales]
    roi = n.roi if op.opset < 13 else None
    shrunk = op.Resize(n.X, roi, shrinking, **form, nearest_mode="ceil")
    n.set(X=shrunk, scales=growing, nearest_mode="floor")


@down(11, "Resize")
def _require_old_coordinates(n: MovingNode, op: Writer) -> None:
    is_old = n.coordinate_transformation_mode == "asymmetric" and n.mode != "cubic"
    require(is_old and not n.exclude_outside, "it computes coordinates as only later versions do")
    require(n.sizes is None, "it is given sizes and no scales")
    if n.mode == "nearest":
        roundings = {"floor" if s > 1 else "ceil" for s in n.numbers("scales") if s != 1}
        require(roundings <= {n.nearest_mode}, f"it rounds by {n.nearest_mode!r}")
    n.drop("coordinate_transformation_mode", "nearest_mode", "roi")
    n.drop("cubic_coeff_a", "extrapolation_value")
