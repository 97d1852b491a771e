"""Operators that move or pick elements."""

from functools import reduce
from itertools import accumulate, pairwise
from operator import mul
from typing import Any

from fastonnx._core.schema.dtypes import DataType
from fastonnx.ops.definitions import MICROSOFT
from fastonnx.ops.evaluation import np
from fastonnx.rewriting.writer import INT64, Term, TermNode, Writer, require
from fastonnx.transforms.lowering.ways import Outputs, lowers, padded_inputs


def _regrouped(x: Term, groups: list[list[int]]) -> Term:
    """Reshape a tensor so that each new axis holds a group of its axes."""
    op, dims = x.op, x.dims
    require(0 not in dims, "its input is empty")
    free = [group for group in groups if any(type(dims[axis]) is not int for axis in group)]
    if all(group == [axis] for axis, group in enumerate(groups) if group in free):
        sizes = [0 if group in free else size_of(x, group) for group in groups]
    else:
        sizes = [-1 if [group] == free else size_of(x, group) for group in groups]
    takes_zero = op.opset >= 14 and any(isinstance(size, Term) for size in sizes)
    return op.Reshape(x, op.vector(*sizes), allowzero=1 if takes_zero else None)


def size_of(x: Term, axes: Any) -> Any:
    """Return the product of some axes' sizes, as `Term.size` would."""
    return reduce(mul, map(x.size, axes)) if axes else 1


@lowers("Flatten")
def _flatten(n: TermNode, op: Writer) -> Term:
    axes = [*range(n.input.rank)]
    return _regrouped(n.input, [axes[: n.axis], axes[n.axis :]])


@lowers("Identity")
def _identity_as_reshape(n: TermNode, op: Writer) -> Any:
    return n.input.reshape(*[0] * n.input.rank)


@lowers("Squeeze")
def _squeeze(n: TermNode, op: Writer) -> Term:
    x = n.data
    require(n.axes != (), "its list of axes is empty, on which runtimes disagree")
    ones = {a % x.rank for a in n.axes or (a for a in range(x.rank) if x.fixed(a) == 1)}
    return _regrouped(x, [[axis] for axis in range(x.rank) if axis not in ones])


@lowers("Unsqueeze")
def _unsqueeze(n: TermNode, op: Writer) -> Term:
    groups = [[axis] for axis in range(n.data.rank)]
    for axis in sorted(axis % (len(groups) + len(n.axes)) for axis in n.axes):
        groups.insert(axis, [])
    return _regrouped(n.data, groups)


@lowers("Split")
def _split(n: TermNode, op: Writer) -> Outputs:
    x, count = n.input, len(n.results)
    sizes = n.split or [-(-x.fixed(n.axis) // count)] * count
    return tuple(x.slice(n.axis, *ends) for ends in pairwise([0, *accumulate(sizes)]))


def _repeats(n: TermNode) -> list[int]:
    """Return how often Expand repeats each axis."""
    target, dims = n.result.shape, n.input.dims
    require(target is not None, "the rank of its result is unknown")
    pairs = zip((1,) * (len(target or ()) - len(dims)) + dims, target or (), strict=True)
    repeats = [1 if old == new else new if old == 1 else None for old, new in pairs]
    require(all(type(count) is int for count in repeats), "it expands to a size that is not fixed")
    return repeats  # type: ignore[return-value]


@lowers("Expand")
def _expand_as_product(n: TermNode, op: Writer) -> Any:
    """One factor for each axis keeps the constants small."""
    x, repeats = n.input, _repeats(n)
    for axis, count in reversed([*enumerate(repeats)]):
        shape = count, *[1] * (len(repeats) - axis - 1)
        if count != 1 or (axis == 0 and x.rank < len(repeats)):
            ones = op.constant(np.ones(shape), x.type)
            x = x & ones if x.type == DataType.BOOL else x * ones
    return x


@lowers("Expand")
def _expand_as_tile(n: TermNode, op: Writer) -> Term:
    repeats = _repeats(n)
    return op.Tile(n.input.unsqueeze(*range(len(repeats) - n.input.rank)), repeats)


@lowers("Expand")
def _expand_to_any_shape(n: TermNode, op: Writer) -> Any:
    x, one = n.input, op.constant([1], n.input.type).constant
    ones = op.ConstantOfShape(n.inputs[1], value=one)
    return x & ones if x.type == DataType.BOOL else x * ones


@lowers("Where")
def _where_of_integers(n: TermNode, op: Writer) -> Any:
    require("INT" in n.X.type.name, "an infinity would spoil a product with its condition")
    chosen = n.condition.cast(n.X.type)
    return chosen * n.X + (1 - chosen) * n.Y


@lowers("Where")
def _where_as_gather(n: TermNode, op: Writer) -> Term:
    def places(x: Term) -> Term:
        if x.is_fixed and 0 not in x.dims:
            return op.count_to(size_of(x, range(x.rank))).reshape(x.sizes())
        counted = op.count_to(x.size(0))  # a Reshape would take a size of 0 for another
        for axis in range(1, x.rank):
            counted = (counted * x.size(axis)).unsqueeze(axis) + op.count_to(x.size(axis))
        return counted

    other, chosen = places(n.Y), places(n.X) + size_of(n.Y, range(n.Y.rank))
    index = other + n.condition.cast(INT64) * (chosen - other)
    return op.Gather(op.Concat(n.Y.reshape(-1), n.X.reshape(-1), axis=0), index)


@lowers("Trilu", f"{MICROSOFT}::Trilu")
def _trilu(n: TermNode, op: Writer) -> Term:
    x, offset = padded_inputs(n, 2)
    diagonal, columns = op.count_to(x.size(-2)).unsqueeze(1).plus(offset), op.count_to(x.size(-1))
    is_kept = columns + 1 > diagonal if n.upper else columns < diagonal + 1
    return x & is_kept if x.type == DataType.BOOL else op.Where(is_kept, x, 0)


@lowers("CenterCropPad")
def _center_crop_pad(n: TermNode, op: Writer) -> Term:
    """A negative pad crops, and dividing integers rounds towards zero as both need."""
    x, rank = n.input_data, n.input_data.rank
    axes = [axis % rank for axis in n.axes or range(rank)]
    growth = n.inputs[1].cast(INT64) - op.Gather(x.sizes(), axes)
    places = [axes.index(axis) if axis in axes else len(axes) for axis in range(rank)]
    growth = op.Gather(op.Concat(growth, [0], axis=0), places)
    return op.Pad(x, op.Concat(before := growth / 2, growth - before, axis=0))


@lowers("TensorScatter")
def _tensor_scatter(n: TermNode, op: Writer) -> Term:
    update, rank = n.inputs[1], n.past_cache.rank
    axis = n.axis % rank
    places = op.count_to(update.size(axis)).unsqueeze(*range(1, rank - axis))
    places = places.plus(n.write_indices and n.write_indices.unsqueeze(*range(1, rank)))
    if n.mode == "circular":
        places = op.Mod(places, n.past_cache.size(axis))
    return op.ScatterElements(n.past_cache, op.Expand(places, update.sizes()), update, axis=axis)


@lowers("DepthToSpace", "SpaceToDepth")
def _move_blocks(n: TermNode, op: Writer) -> Any:
    x, block, is_depth_first = n.input, n.blocksize, n.mode != "CRD"
    channels, height, width = map(x.size, (1, 2, 3))
    if n.operator == "DepthToSpace":
        channels //= block**2
        depth = (block, block, channels) if is_depth_first else (channels, block, block)
        order = (0, 3, 4, 1, 5, 2) if is_depth_first else (0, 1, 4, 2, 5, 3)
        blocks = x.reshape(0, *depth, height, width).transpose(*order)
        return blocks.reshape(0, 0, height * block, width * block)
    height, width = (op.term(size) / block for size in (height, width))
    order = (0, 3, 5, 1, 2, 4) if is_depth_first else (0, 1, 3, 5, 2, 4)
    blocks = x.reshape(0, 0, height, block, width, block).transpose(*order)
    return blocks.reshape(0, channels * block**2, height, width)
