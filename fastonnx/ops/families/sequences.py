"""Sequences and optionals. A short sequence has the facts of its entries as its contents."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from typing import Any

from fastonnx._core.schema.dtypes import DataType
from fastonnx._core.shapes.formulas import Dim, product
from fastonnx._core.shapes.inferrer import Context, Fact, declared
from fastonnx.diagnostics import Code
from fastonnx.ops.defaults import one_of
from fastonnx.ops.definitions import op
from fastonnx.ops.elements import MAX_ELEMENTS
from fastonnx.ops.families.control import may_not_run, subgraph, without_local_symbols
from fastonnx.ops.joining import joined_sizes
from fastonnx.ops.numerics import FLOAT32
from fastonnx.ops.operands import expect_single, named_dtype
from fastonnx.ops.relations import inherit_marks, joined, plain
from fastonnx.ops.traits import CONTROL_FLOW, NO_MACS, NO_SIZE_INPUTS, PLAIN, PURE


def _sequence(item: Fact, length: Dim | None) -> Fact:
    return Fact(0, (length,), kind="seq", item=plain(item))


def _listing(entries: Sequence[Fact], dtype: int) -> Fact:
    item = plain(reduce(joined, entries)) if entries else Fact(dtype)
    kept = entries if len(entries) <= MAX_ELEMENTS else None
    return Fact(0, (len(entries),), kept, kind="seq", item=item)


def _item(c: Context, index: int = 0) -> Fact:
    return c[index].item or Fact()


def _length(c: Context, index: int = 0) -> Any:
    shape = c[index].shape
    return shape[0] if shape and c[index].kind == "seq" else None


def _entries(c: Context) -> list[Fact] | None:
    entries = c.contents(0) if c[0].kind == "seq" else None
    return None if entries is None else list(entries)


def _tensor(fact: Fact) -> Fact:
    return fact if fact.kind == "tensor" else Fact()


def _position(c: Context, index: int, default: int | None, *, past_end: bool = False) -> int | None:
    """Return a fixed position in the first input, after checking that it can be there."""
    expect_single(c, index)
    position, length = c.scalar(index) if c.has(index) else default, _length(c)
    if type(position) is not int:
        return None
    if length is not None:
        needed = -position if position < 0 else position + (not past_end)
        c.require(length, needed, f"position {position} is out of range for {{0}}")
    return position


@op("SequenceEmpty", PLAIN, half=FLOAT32, prose_defaults={"dtype": one_of((DataType.FLOAT,))})
def _empty(c: Context) -> Fact:
    return _listing([], named_dtype(c, "dtype", DataType.FLOAT))


@op("SequenceConstruct", PLAIN, half=FLOAT32)
def _construct(c: Context) -> Fact:
    return _listing([_tensor(c[i]) for i in range(len(c))], 0)


@op("SequenceInsert", PLAIN, half=FLOAT32)
def _insert(c: Context) -> Fact:
    item, new, length, entries = _item(c), _tensor(c[1]), _length(c), _entries(c)
    if item.dtype and new.dtype and item.dtype != new.dtype:
        raise c.fail("{1} must have the element type of {0}", Code.TYPE_MISMATCH)
    position = _position(c, 2, None if entries is None else len(entries), past_end=True)
    if entries is not None and position is not None:
        entries.insert(position, new)
        return _listing(entries, item.dtype)
    return _sequence(
        new if length == 0 else joined(item, new), None if length is None else length + 1
    )


@op("SequenceErase", PLAIN, half=FLOAT32)
def _erase(c: Context) -> Fact:
    position, length, entries = _position(c, 1, -1), _length(c), _entries(c)
    if entries is not None and position is not None:
        del entries[position]
        return _listing(entries, _item(c).dtype)
    return _sequence(_item(c), None if length is None else length - 1)


@op("SequenceAt", PLAIN, half=FLOAT32)
def _at(c: Context) -> Fact:
    position, entries = _position(c, 1, None), _entries(c)
    item = _item(c) if entries is None or position is None else entries[position]
    if item.shape is None:
        c.reason = "the entries of the sequence may differ in rank"
    return item


@op("SequenceLength", PLAIN, half=FLOAT32)
def _count(c: Context) -> Fact:
    length = _length(c)
    return Fact(0, (), None if length is None else [length])


@op("SplitToSequence", PURE | NO_MACS, half=FLOAT32, size_inputs="split")
def _split(c: Context) -> Fact:
    dtype, shape = c[0].dtype, c[0].shape
    if shape is None:
        return _sequence(Fact(dtype), None)
    axis = c.axis(c.attr("axis"), len(shape))
    size, keeps = shape[axis], c.attr("keepdims")

    def piece(*sizes: Dim | None) -> Fact:
        return Fact(dtype, (*shape[:axis], *sizes, *shape[axis + 1 :]))

    if not c.has(1):
        return _sequence(piece(1) if keeps else piece(), size)
    split = c[1].shape
    sizes: Any = c.contents(1)
    if not keeps and not split:
        c.reason = "the specification and onnxruntime differ on keepdims with one size for all"
        return _sequence(Fact(dtype), None)
    if sizes is None or None in sizes:
        return _sequence(piece(None), product(split) if split else None)
    if split:
        c.equal(size, sum(sizes), f"the sizes {{1}} do not add up to axis {axis} of {{0}}")
        for each in sizes:
            c.require(each, 0, "the sizes {1} must not be negative")
        return _listing([piece(each) for each in sizes], dtype)
    (step,) = sizes
    c.require(step, 1, "the size {1} of a piece must be at least 1")
    count = (size + step - 1) // step
    if type(count) is int and 0 < count <= MAX_ELEMENTS:
        return _listing([piece(step)] * (count - 1) + [piece(size - step * (count - 1))], dtype)
    return _sequence(piece(step if size % step == 0 else None), count)


@op("ConcatFromSequence", PLAIN, half=FLOAT32)
def _concatenate(c: Context) -> Any:
    item, length, stacks = _item(c), _length(c), c.attr("new_axis")
    c.dtypes[0] = item.dtype
    if stacks not in (0, 1):
        raise c.fail(f"its attribute new_axis is {stacks}, and must be 0 or 1")
    shapes = [entry.shape for entry in _entries(c) or [item]]
    ranked_shapes = [shape for shape in shapes if shape is not None]
    if not ranked_shapes:
        c.reason = "the entries of the sequence may differ in rank"
        return None
    found: list[Any] = list(ranked_shapes[0])
    axis = c.axis(c.attr("axis"), len(found) + stacks)
    message = f"the entries of {{0}} cannot be joined along axis {axis}"
    for shape in ranked_shapes[1:]:
        if len(shape) != len(found):
            raise c.fail(message)
        for at, pair in enumerate(zip(found, shape, strict=True)):
            if (stacks or at != axis) and None not in pair and c.known.differ(*pair):
                raise c.fail(message)
    found = joined_sizes(c, shapes, -1 if stacks else axis)
    if stacks:
        return (*found[:axis], length, *found[axis:])
    sizes: list[Any] = [None if shape is None else shape[axis] for shape in shapes]
    repeats = 1 if _entries(c) else length
    found[axis] = None if None in sizes or repeats is None else sum(sizes) * repeats
    return tuple(found)


@op("SequenceMap", CONTROL_FLOW | NO_SIZE_INPUTS, half=FLOAT32)
def _map(c: Context) -> list[Fact]:
    inferrer, body, length = c.inferrer, subgraph(c, "body"), _length(c)
    if (len(body.inputs), len(body.outputs)) != (len(c), c.output_count):
        raise c.fail(f"its graph must have {len(c)} inputs and {c.output_count} outputs, as it has")
    length = c.fresh() if length is None else length
    first, given = len(inferrer.algebra.atoms), []
    for index in range(len(c)):
        fact = c[index]
        if fact.kind == "seq":
            if (other := _length(c, index)) is not None:
                c.equal(length, other, f"{{0}} and {{{index}}} must have one length")
            item = _item(c, index)
            shape = item.shape and [
                inferrer.algebra.fresh() if s is None else s for s in item.shape
            ]
            fact = Fact(item.dtype, shape)
        given.append(inferrer.settled(_tensor(fact), c.known))
    with may_not_run(c):
        results = inferrer.run(body, given)
    inherit_marks(c, results)
    return [_sequence(without_local_symbols(c, _tensor(f), first), length) for f in results]


def _without_sizes(fact: Fact) -> Fact:
    """Keep the numbers of a declared type. Its names are not the inputs' symbols."""
    shape = fact.shape and [s if type(s) is int and s >= 0 else None for s in fact.shape]
    return Fact(fact.dtype, shape, kind=fact.kind, item=fact.item and _without_sizes(fact.item))


@op("Optional", PLAIN, half=FLOAT32)
def _optional(c: Context) -> Fact:
    if not c.has(0) and c.attr("type") is None:
        raise c.fail("it needs either an input or the attribute type")
    if c[0].kind == "optional":
        raise c.fail("{0} is an optional already", Code.TYPE_MISMATCH)
    item = plain(c[0]) if c.has(0) else _without_sizes(declared(c.attr("type")))
    return Fact(kind="optional", item=item if item.kind else None)


@op("OptionalGetElement", PLAIN, half=FLOAT32)
def _element(c: Context) -> Fact | None:
    return c[0].item if c[0].kind == "optional" else c[0]


@op("OptionalHasElement", PLAIN, half=FLOAT32)
def _has_element(c: Context) -> tuple[()]:
    return ()
