"""The steps of opsets from 12 on."""

from math import isnan, prod
from typing import Any

from fastonnx._core.schema.dtypes import DataType
from fastonnx._core.shapes.formulas import product
from fastonnx.rewriting.opsets.early_steps import REDUCTIONS, SOFTMAXES
from fastonnx.rewriting.opsets.moving import MovingNode
from fastonnx.rewriting.opsets.steps import down, only_with, up
from fastonnx.rewriting.writer import END, FLOAT, Declined, Term, Writer, require

_OLD_HAMMING = {"alpha": 0.54347825050354, "beta": 0.45652174949645996}  # 25/46, 21/46 in float32


def _only_from(version: int, op_types: str, name: str, *choices: str) -> None:
    """Register the choices that a version has added to an attribute."""

    @down(version, op_types)
    @only_with(name)
    def refuse(n: MovingNode, op: Writer) -> None:
        choice = n.stated.get(name)
        require(choice not in choices, f"its {name} {choice!r} came with opset {version}")


_only_from(18, "ScatterElements ScatterND", "reduction", "max", "min")
_only_from(29, "ScatterElements ScatterND", "reduction", "mean")
_only_from(19, "Pad", "mode", "wrap")
_only_from(19, "Resize", "coordinate_transformation_mode", "half_pixel_symmetric")


@down(12, "Constant")
@only_with("value_float value_floats value_int value_ints value_string value_strings")
def _state_a_tensor(n: MovingNode, op: Writer) -> None:
    if n.stated.keys().isdisjoint(["value", "sparse_value"]):
        n.stated = {"value": n.rewriter.editor.constant(n.results[0].id)}


@down(12, "Dropout")
def _require_inference(n: MovingNode, op: Writer) -> None:
    require(not n.training_mode, "it is in training mode")
    n.drop("training_mode", "seed", "ratio")


@up(13, SOFTMAXES)
def _flatten_later_axes(n: MovingNode, op: Writer) -> None:
    """Before opset 13, these work on their axis and all later ones at once."""
    x, axis = n.input, n.axis
    n.set(axis=axis)
    if not _is_last(x, axis):
        n.set(input=op.Flatten(x, axis=axis), axis=1)
        n.then(lambda y: _reshaped_like(y, x, op))


@down(13, SOFTMAXES)
def _move_axis_last(n: MovingNode, op: Writer) -> None:
    x, axis = n.input, n.axis
    n.set(axis=axis)
    if not _is_last(x, axis):
        swap = list(range(x.rank))
        swap[axis], swap[-1] = swap[-1], swap[axis]
        n.set(input=x.transpose(*swap), axis=x.rank - 1)
        n.then(lambda y: y.transpose(*swap))


def _is_last(x: Term, axis: int) -> bool:
    """Return whether all axes after this one are proved to have the size 1."""
    return axis == -1 or (x.shape is not None and set(x.shape[axis + 1 :]) <= {1})


def _reshaped_like(y: Term, x: Term, op: Writer) -> Term:
    shape = list(x.dims) if x.is_fixed else op.Shape(x)
    if x.shape is None and op.opset < 14:
        # A 0 in the shape would copy a size. So an empty y gets one element, which Expand drops.
        is_empty = op.Equal(op.Size(x), 0).cast(DataType.INT64).unsqueeze(0)
        flat = op.Concat(y.reshape(-1), op.Expand(op.constant(0, x.type), is_empty), axis=0)
        return op.Expand(op.Reshape(flat, shape * (1 - is_empty) + is_empty), shape)
    return op.Reshape(y, shape, allowzero=None if x.is_fixed and 0 not in x.dims else 1)


@down(13, "QuantizeLinear DequantizeLinear")
def _require_one_scale(n: MovingNode, op: Writer) -> None:
    for _, _, name in n.places.signature.inputs[1:]:
        if name in n.stated and (given := n.stated[name]).dims:
            require(prod(given.dims) == 1, "it has a scale for each channel")
            stored = given.constant
            n.set(**{name: op.constant(stored.replace(shape=())) if stored else op.Squeeze(given)})
    n.drop("axis")


@down(13, "ReduceSum")
@down(18, REDUCTIONS)
def _state_axes(n: MovingNode, op: Writer) -> None:
    if not n.numbers("axes"):
        n.drop("axes")
        if n.noop_with_empty_axes:  # ReduceL1 and its kin still do the rest of their work
            n.set(data=n.data.unsqueeze(0), axes=[0], keepdims=0)
    n.drop("noop_with_empty_axes")


@up(13, "Resize")
def _drop_placeholders(n: MovingNode, op: Writer) -> None:
    mode = n.coordinate_transformation_mode
    require(mode != "tf_half_pixel_for_nn", f"opset 13 has dropped its coordinates {mode!r}")
    if mode != "tf_crop_and_resize":
        n.drop("roi")
    if "sizes" in n.stated and n.stated["sizes"].shape != (0,):
        n.drop("scales")
    else:
        n.drop("sizes")


@down(13, "Resize")
def _add_placeholders(n: MovingNode, op: Writer) -> None:
    for name in "roi", "scales":
        if name not in n.stated:
            n.set(**{name: op.constant([], FLOAT)})


@down(14, "Reshape")
@only_with("allowzero")
def _avoid_zeros(n: MovingNode, op: Writer) -> None:
    """Without `allowzero`, a 0 in the shape stands for the input's size on that axis."""
    if not n.stated.pop("allowzero", 0):
        return
    x, fact = n.data, n.stated["shape"].fact
    sizes = fact.contents() or (None,) * n.stated["shape"].fixed(0)
    if -1 in sizes:  # a 0 beside it is invalid
        return
    known, old = fact.known.union(x.fact.known), x.shape or ()
    unsure = [at for at, size in enumerate(sizes) if size is None or not known.at_least(size, 1)]
    unsafe = [at for at in unsure if at >= len(old) or not _is_factor(sizes[at], old[at])]
    if not unsafe:
        return
    others = [size for at, size in enumerate(sizes) if at != unsafe[0]]
    if len(unsure) == 1 and all(type(size) is int for size in others):
        n.set(shape=[*others[: unsafe[0]], -1, *others[unsafe[0] :]])
        return
    # Cutting these axes at the number of elements changes nothing, unless there are none.
    if x.shape is None:
        x, old = x.reshape(-1), (None,)
    x = x.unsqueeze(*range(len(old), unsafe[-1] + 1))
    ends = op.Expand(op.Size(x), [len(unsafe)])
    n.set(data=op.Slice(x, [0] * len(unsafe), ends, unsafe))


def _is_factor(size: Any, whole: Any) -> bool:
    """Return whether `whole` is sure to be 0 if `size` is."""
    if size is None or whole is None or size == 0:
        return bool(whole == 0)
    return bool(product([whole // size, size]) == whole)


@up(14, "BatchNormalization")
def _require_one_output(n: MovingNode, op: Writer) -> None:
    require(not any(result.id for result in n.results[1:]), "it is in training mode")
    n.output_count = 1


@down(14, "RNN GRU LSTM")
@only_with("layout")
def _put_batch_second(n: MovingNode, op: Writer) -> None:
    if n.stated.pop("layout", 0):
        for name in sorted(n.stated.keys() & {"X", "initial_h", "initial_c"}):
            n.set(**{name: n.stated[name].transpose(1, 0, 2)})
        n.then(lambda y: y.transpose(2, 0, 1, 3))
        for state in 1, 2:
            n.then(lambda y: y.transpose(1, 0, 2), state)


@down(15, "Shape")
@only_with("start end")
def _slice_shape(n: MovingNode, op: Writer) -> None:
    start, end = n.stated.pop("start", 0), n.stated.pop("end", END)
    if (start, end) != (0, END):
        n.then(lambda shape: shape.slice(0, start, end))


@up(16, "RoiAlign")
def _state_unshifted(n: MovingNode, op: Writer) -> None:
    n.set(coordinate_transformation_mode="output_half_pixel")


@down(16, "RoiAlign")
def _require_unshifted(n: MovingNode, op: Writer) -> None:
    is_unshifted = n.coordinate_transformation_mode == "output_half_pixel"
    require(is_unshifted, "it shifts its regions by half a pixel")
    n.drop("coordinate_transformation_mode")


@up(18, "Split")
def _count_outputs(n: MovingNode, op: Writer) -> None:
    if n.known("split") == ():
        n.drop("split")
        n.set(num_outputs=n.output_count)


@down(18, "Split")
def _state_uneven_parts(n: MovingNode, op: Writer) -> None:
    if not (count := n.stated.pop("num_outputs", 0)):
        return
    if n.input.shape is None or not _is_factor(count, n.input.shape[n.axis]):
        size = n.input.size(n.axis)
        part = (size + (count - 1)) // count
        last = size - part * (count - 1)
        require(isinstance(last, Term) or last >= 0, "its input is too short for its outputs")
        n.set(split=op.vector(*[part] * (count - 1), last))


@down(18, "Pad")
def _pad_all_axes(n: MovingNode, op: Writer) -> None:
    if "axes" not in n.stated:
        return
    rank, axes, pads = n.data.rank, n.known("axes"), n.known("pads")
    if axes is None or pads is None:
        at = op.Mod(n.stated["axes"].cast(DataType.INT64), rank)
        places = op.Concat(at, at + rank, axis=0)
        n.set(pads=op.ScatterElements(op.constant([0] * 2 * rank), places, n.stated["pads"]))
    else:
        n.set(pads=_spread(pads, axes, [0] * rank, [0] * rank))
    n.drop("axes")


def _spread(entries: Any, axes: Any, *rows: list[Any]) -> list[Any]:
    """Put entries that are given for some axes into rows that cover all, and join the rows."""
    for at, entry in enumerate(entries):
        rows[at // len(axes)][axes[at % len(axes)]] = entry
    return [entry for row in rows for entry in row]


@down(18, "Resize")
def _resize_all_axes(n: MovingNode, op: Writer) -> None:
    if n.mode == "nearest":
        n.drop("antialias")
    if n.sizes is None:
        n.drop("keep_aspect_ratio_policy")
    if not (axes := n.stated.pop("axes", None)):
        return
    rank = n.X.rank
    axes = [axis % rank for axis in axes]
    if n.known("roi") != ():
        ends = op.constant([0] * rank + [1] * rank, n.roi.type)
        n.set(roi=op.ScatterElements(ends, [*axes, *(axis + rank for axis in axes)], n.roi))
    if n.sizes is not None:
        n.set(sizes=op.ScatterElements(op.Shape(n.X), axes, n.sizes))
    elif (scales := n.known("scales")) is None:
        n.set(scales=op.ScatterElements(op.constant([1] * rank, FLOAT), axes, n.scales))
    else:
        n.set(scales=op.constant(_spread(scales, axes, [1.0] * rank), FLOAT))


@down(19, "Cast CastLike QuantizeLinear")
@only_with("saturate")
def _drop_saturation(n: MovingNode, op: Writer) -> None:
    n.drop("saturate")  # it bears only on types that came with it


@up(24, "Cast CastLike")
@down(24, "Cast CastLike")
def _require_same_infinity(n: MovingNode, op: Writer) -> None:
    """Opset 24 saturates an infinity in the FNUZ types, where it used to give NaN."""
    if n.stated.get("saturate", 1) and n.source.version >= 19:
        to = n.to or n.target_type.type
        has_no_infinity = to in (DataType.FLOAT8E4M3FNUZ, DataType.FLOAT8E5M2FNUZ)
        require(not has_no_infinity, "opset 24 has changed what it makes of an infinity")
    n.drop("round_mode")


@up(20, "DFT")
@down(20, "DFT")
def _state_signal_axis(n: MovingNode, op: Writer) -> None:
    axis = -2 if n.axis is None else n.axis
    n.set(axis=axis if n.input.shape is None else axis % n.input.rank)


@up(20, "GridSample")
def _name_mode_for_any_rank(n: MovingNode, op: Writer) -> None:
    n.set(mode=n.mode.removeprefix("bi"))


@down(20, "GridSample")
def _name_mode_for_images(n: MovingNode, op: Writer) -> None:
    require(len(n.X.shape or n.grid.dims) == 4, "its input is not an image of four axes")
    n.set(mode=f"bi{n.mode}" if n.mode in ("linear", "cubic") else n.mode)


@up(21, "GroupNormalization")
def _scale_each_channel(n: MovingNode, op: Writer) -> None:
    """Its scale and bias had an entry for each group."""
    channels = n.X.size(1)
    groups = op.count_to(channels) / (channels // n.num_groups)
    n.set(scale=op.Gather(n.scale, groups), bias=op.Gather(n.bias, groups))
    if n.X.type is DataType.DOUBLE:
        n.set(stash_type=int(DataType.DOUBLE))


@down(21, "QuantizeLinear")
def _state_type_by_zero_point(n: MovingNode, op: Writer) -> None:
    dtype = n.stated.pop("output_dtype", 0)
    if dtype not in (0, DataType.UINT8) and n.y_zero_point is None:
        require(dtype == DataType.INT8, f"opset {op.opset} does not let it give {DataType(dtype)}")
        zero = op.constant(0, dtype)
        n.set(y_zero_point=op.Expand(zero, op.Shape(n.y_scale)) if n.y_scale.dims else zero)


@down(23, "QuantizeLinear DequantizeLinear")
def _drop_type_of_scale(n: MovingNode, op: Writer) -> None:
    name = "precision" if n.operator == "QuantizeLinear" else "output_dtype"
    if n.stated.get(name) == n.inputs[1].dtype:
        n.drop(name)


def _axes_with_an_outer_window(n: MovingNode) -> list[int]:
    """Return the axes on which `ceil_mode` may add a window that starts after the input."""
    if not n.ceil_mode or n.auto_pad.startswith("SAME"):
        return []
    axes = []
    for axis, (span, stride, before, after) in enumerate(_windows(n)):
        size = n.X.shape[2 + axis] if n.X.shape else None
        if type(size) is int:
            is_outer = -((span - size - before - after) // stride) * stride >= size + before
        else:
            is_outer = after + stride > span
        axes += [axis] * is_outer
    return axes


def _windows(n: MovingNode) -> list[tuple[int, int, int, int]]:
    """Return the span, the stride and the two pads for each axis of a pool."""
    rank = len(n.kernel_shape)
    ones, pads = (1,) * rank, n.pads or (0,) * 2 * rank
    spans = [(k - 1) * d + 1 for k, d in zip(n.kernel_shape, n.dilations or ones, strict=True)]
    return list(zip(spans, n.strides or ones, pads[:rank], pads[rank:], strict=True))


@up(22, "AveragePool MaxPool")
@only_with("ceil_mode")
def _require_no_outer_window(n: MovingNode, op: Writer) -> None:
    reason = "its ceil_mode may add a window in the padding, which opset 22 leaves out"
    require(not _axes_with_an_outer_window(n), reason)


@down(22, "AveragePool MaxPool")
@only_with("ceil_mode")
def _pad_in_place_of_ceil_mode(n: MovingNode, op: Writer) -> None:
    outer = _axes_with_an_outer_window(n)
    if not outer:
        return
    windows, reason = _windows(n), "its ceil_mode leaves out a window that earlier opsets keep"
    befores, afters = [w[2] for w in windows], [w[3] for w in windows]
    if n.count_include_pad and any(befores + afters):  # more padding would change the divisor
        require(len(outer) == len(windows) and all(map(n.X.fixed, range(2, n.X.rank))), reason)
    else:
        afters = [min(after + stride, span) - 1 for span, stride, _, after in windows]
        require(all(map(int.__lt__, afters, n.kernel_shape)), reason)
        n.drop("count_include_pad")
    n.drop("ceil_mode", "auto_pad")
    n.set(pads=befores + afters)


def _covers_all_keys(n: MovingNode) -> bool:
    keys = [x.shape and x.shape[-2] for x in (n.K, n.past_key) if x is not None]
    return n.attn_mask is None or (None not in keys and n.attn_mask.dims[-1:] == (sum(keys),))


@up(24, "Attention")
def _broadcast_mask(n: MovingNode, op: Writer) -> None:
    """From opset 24 on, a mask that is too short for the keys is padded, and not broadcast."""
    if not _covers_all_keys(n):
        keys = n.K.size(-2) + (0 if n.past_key is None else n.past_key.size(-2))
        n.set(attn_mask=op.Expand(n.attn_mask, op.vector(keys)))


@down(24, "Attention")
def _require_whole_mask(n: MovingNode, op: Writer) -> None:
    require(_covers_all_keys(n), "its mask may be shorter than its keys")


@down(27, "Range")
def _drop_stash_type(n: MovingNode, op: Writer) -> None:
    n.drop("stash_type")  # it bears only on types that came with it


@down(28, "BitShift")
def _require_short_shifts(n: MovingNode, op: Writer) -> None:
    shifts, bits = n.known("Y"), 8 * n.X.type.numpy().itemsize
    require(shifts is not None and max(shifts, default=0) < bits, "it may shift all bits out")


@down(28, "Mod")
def _require_fmod_for_floats(n: MovingNode, op: Writer) -> None:
    require(n.fmod or not n.A.is_float, "before opset 28 it takes floats only with fmod")


@down(29, "Gemm")
def _require_a_matrix(n: MovingNode, op: Writer) -> None:
    require(n.A.rank == 2, "its first input is not a matrix")
    if n.beta == 0:
        n.drop("C", "beta")


@down(29, "MeanVarianceNormalization")
def _refuse_one_pass(n: MovingNode, op: Writer) -> None:
    raise Declined("before opset 29 its variance may come out below 0")


@down(29, "ScatterND")
def _require_an_index(n: MovingNode, op: Writer) -> None:
    require((n.indices.shape or ())[-1:] != (0,), "its indices are empty tuples")


@up(29, "HammingWindow")
def _state_coefficients(n: MovingNode, op: Writer) -> None:
    n.set(**_OLD_HAMMING)


@down(29, "HammingWindow")
def _require_old_coefficients(n: MovingNode, op: Writer) -> None:
    is_old = all(getattr(n, name) == number for name, number in _OLD_HAMMING.items())
    require(is_old, "its coefficients are not those of earlier opsets")
    n.drop(*_OLD_HAMMING)


@up(4, "ai.onnx.ml::LabelEncoder")
@down(4, "ai.onnx.ml::LabelEncoder")
def _require_no_nan_key(n: MovingNode, op: Writer) -> None:
    require(not any(map(isnan, n.keys_floats or ())), "its versions match a NaN key differently")
