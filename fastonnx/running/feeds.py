"""Makes seeded inputs on which a model is likely to run.

A model does not say which inputs are valid, so this goes by the names that exporters use, and
tries several sets of sizes.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from enum import Enum, auto
from math import prod
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastonnx._core.graph.index import Index
from fastonnx._core.schema.dtypes import DataType
from fastonnx._faults import Fault
from fastonnx._text import quote
from fastonnx.analysis.shapes.facts import Facts
from fastonnx.analysis.shapes.formula_text import NO_SYMBOLS, parsed
from fastonnx.diagnostics import Code, OnnxError
from fastonnx.model.model import Model
from fastonnx.model.types import Dim, TensorType
from fastonnx.model.value_info import ValueInfo
from fastonnx.ops.definitions import traits_of
from fastonnx.ops.traits import MOVES
from fastonnx.running.measures import ErrorMeter
from fastonnx.running.results import RunDiff
from fastonnx.running.runner import SlicedRun
from fastonnx.running.samples import Sample
from fastonnx.running.spill import Held

GIVE_INPUTS = "pass samples= with inputs of your own"
_NONE_RUNS = Fault(
    Code.UNSUPPORTED_FEATURE, "no seeded input suits the model: {cause}", GIVE_INPUTS
)
_CANNOT_MAKE = Fault(
    Code.UNSUPPORTED_FEATURE, "no values can be made up for input {name}, of {type}", GIVE_INPUTS
)
_TOO_LARGE = Fault(
    Code.UNSUPPORTED_FEATURE, "seeded inputs would have more than {limit:,} elements", GIVE_INPUTS
)
_MAX_ELEMENTS = 1 << 28
_MOST_BLANK = 2  # samples on which the first model shows nothing; the second may yet differ
_FEW = 4  # an input of this few floats is a setting, such as a speed, and must be positive
_CACHE = re.compile("past|cache", re.IGNORECASE)
_STATE = re.compile(r".*state|[hc]_?\d*", re.IGNORECASE)
_SAMPLE_RATE = re.compile("sr|sampl(e|ing)_?rate")


class _SizePlan(NamedTuple):
    """Sizes for free axes, by their roles. Each further symbol for a length is `step` longer."""

    batch: int
    length: int
    step: int
    past: int
    side: int


_PLANS = (
    _SizePlan(2, 7, 2, 3, 64),
    _SizePlan(1, 8, 0, 5, 96),
    _SizePlan(1, 1, 0, 4, 224),
    _SizePlan(1, 128, 0, 0, 32),
    _SizePlan(2, 512, 0, 0, 48),  # a frame of sound
    _SizePlan(1, 576, 0, 0, 128),  # and one with the end of the frame before it
    _SizePlan(1, 16000, 0, 0, 3),  # a second of sound
    _SizePlan(1, 1, 0, 0, 1),
)


class _Style(Enum):
    """How values are drawn."""

    SIGNED = auto()
    POSITIVE = auto()  # as pixels are, and as a logarithm needs; masks also have padding
    CAUTIOUS = auto()  # integers of unknown meaning are 0 or 1, which suits any index


def seeded_samples(
    model: Model, other: Model | None = None, label: str = "the model"
) -> list[Sample]:
    """Return a few samples on which a model runs, of up to two sizes.

    They also have the inputs that only `other` takes, and the sizes that only it fixes.
    """
    inputs = _joint_inputs(model, other or model)
    names, outputs = [info.name for info in inputs], [info.name for info in model.graph.outputs]
    telling: list[Sample] = []
    blank: list[Sample] = []
    failures: list[OnnxError] = []

    def runs(sample: Sample) -> bool:
        try:
            (held,) = SlicedRun(model, [sample], outputs, label=label, other_inputs=names).collect()
        except OnnxError as error:
            if error.source != sample.source:  # the model is at fault
                raise
            failures.append(error)
            return False
        (blank if shows_nothing(held) else telling).append(sample)
        return True

    for *varied, cautious in seeded_feeds(model, inputs):
        is_last = bool(telling)  # further sizes are unlikely to fit, and may be slow
        if not [sample for sample in varied if runs(sample)]:
            runs(cautious)
        if is_last:
            break
    if not (telling or blank):
        raise _NONE_RUNS.error(cause=failures[0].diagnostic.message)
    return telling + blank[:_MOST_BLANK]


def shows_nothing(*runs: dict[str, Held], samples_vary: bool = False) -> bool:
    """Tell whether a model's outputs on some samples are too blank to prove anything."""
    meters = {name: ErrorMeter(name, 0, 0) for name in runs[0]}
    for outputs in runs:
        for name, held in outputs.items():
            meters[name].add(value := held.get(), value)
    results = tuple(meter.result(samples_vary=samples_vary) for meter in meters.values())
    return RunDiff(results, len(runs)).showed_nothing


def _joint_inputs(model: Model, other: Model) -> list[ValueInfo]:
    inputs = {info.name: info for info in model.graph.required_inputs}
    for theirs in other.graph.required_inputs:
        ours = inputs.setdefault(theirs.name, theirs)
        if ours.shape and theirs.shape and len(ours.shape) == len(theirs.shape):
            pairs = zip(ours.shape, theirs.shape, strict=True)
            shape = [y if _is_fixed(y) and not _is_fixed(x) else x for x, y in pairs]
            inputs[ours.name] = ours.replace(shape=shape)
    return list(inputs.values())


def _is_fixed(dim: Dim) -> bool:
    return isinstance(dim, int) and dim >= 0


def seeded_feeds(model: Model, inputs: Sequence[ValueInfo]) -> Iterator[list[Sample]]:
    """Yield a sample in each style for each set of sizes, the likeliest to be valid first."""
    facts = Facts(Index(model))
    for info in inputs:
        if not isinstance(info.type, TensorType) or not info.dtype or info.shape is None:
            raise _CANNOT_MAKE.error(name=quote(info.name), type=info.type or "no type")
    seen = []
    for plan in _PLANS:
        sizes = _Sizes(facts, inputs, plan)
        shapes = list(map(sizes.shape, inputs))
        if shapes not in seen and sum(map(prod, shapes)) <= _MAX_ELEMENTS:
            seen.append(shapes)
            random = np.random.default_rng(len(seen))
            yield [
                Sample(
                    {
                        info.name: _values(facts.index, info, shape, sizes, style, random)
                        for info, shape in zip(inputs, shapes, strict=True)
                    },
                    "a seeded sample",
                )
                for style in _Style
            ]
    if not seen:
        raise _TOO_LARGE.error(limit=_MAX_ELEMENTS)


class _Sizes:
    """The sizes of one plan.

    Attributes:
        length: Of the first input that is a batch of sequences.
        past: Of the cache of keys and values; 0 if there is none.
    """

    def __init__(self, facts: Facts, inputs: Sequence[ValueInfo], plan: _SizePlan) -> None:
        self._facts, self._plan, self._lengths = facts, plan, 0
        self._symbols: dict[str, int] = {}
        self.length, self.past = plan.length, 0
        data = [info for info in inputs if "mask" not in info.name.lower()]
        caches = [i for i in data if _CACHE.search(i.name) and len(i.shape or ()) > 2]
        self._unmasked = {axis for info in data for axis in info.shape or ()}
        self._has_cache = False
        sequences = [s for i in data if i not in caches and len(s := self.shape(i)) > 1]
        self.length = sequences[0][1] if sequences else plan.length
        if caches:
            self._has_cache, self.past = True, self.shape(caches[0])[-2]

    def shape(self, info: ValueInfo) -> tuple[int, ...]:
        return tuple(self._size(info, axis, dim) for axis, dim in enumerate(info.shape or ()))

    def _size(self, info: ValueInfo, axis: int, dim: Dim) -> int:
        if isinstance(dim, int) and dim >= 0:
            return dim
        is_named = isinstance(dim, str) and dim not in NO_SYMBOLS
        is_last = 0 < axis == len(info.shape or ()) - 1
        # Exporters declare this axis as `total`, or with false formulas such as `past + 1`.
        is_mask = is_last and re.match("(decoder_)?attention_mask", info.name)
        if self._has_cache and is_mask and not (is_named and dim in self._unmasked):
            return self.past + self.length
        if is_last and _CACHE.search(info.name) and (head := _head_size(self._facts, info.name)):
            return head
        if not is_named:
            return self._by_role(info, axis, "")

        def symbol(name: str) -> int:
            if name not in self._symbols:
                self._symbols[name] = self._by_role(info, axis, name.lower())
            return self._symbols[name]

        size = parsed(str(dim), self._facts.nothing, symbol)
        return max(size, 0) if isinstance(size, int) else symbol(str(dim))

    def _by_role(self, info: ValueInfo, axis: int, symbol: str) -> int:
        plan, rank = self._plan, len(info.shape or ())
        if "batch" in symbol or (axis == 0 and not re.search("seq|len", symbol)):
            return plan.batch
        if not symbol and _STATE.fullmatch(info.name) and (rank, axis) == (3, 1):
            return plan.batch  # a recurrent layer's state is [layers, batch, width]
        if "total" in symbol:
            return plan.past + self.length
        if _CACHE.search(symbol) or (_CACHE.search(info.name) and "encoder" not in symbol):
            return plan.past
        if "channel" in symbol:
            return 3
        if rank > 3 and "seq" not in symbol:
            return 3 if axis == 1 and 3 not in (info.shape or ()) else plan.side
        self._lengths += bool(symbol)
        return plan.length + (plan.step * (self._lengths - 1) if symbol else 0)


def _head_size(facts: Facts, cache: str) -> int | None:
    """Return the last axis of a GroupQueryAttention's cache, which its exporter leaves free."""
    index = facts.index
    for node in index.consumers(index.find(index.main, cache)):
        if index.operator(node).op_type == "GroupQueryAttention":
            (query, key, *_), attributes = index.inputs(node), index.attributes(node)
            heads = attributes.get_int("num_heads", 0)
            heads += 0 if key else 2 * attributes.get_int("kv_num_heads", 0)  # packed with Q
            shape = facts.fact(query).shape
            if shape and heads > 0 and isinstance(shape[-1], int):
                return shape[-1] // heads
    return None


def _values(
    index: Index, info: ValueInfo, shape: tuple[int, ...], sizes: _Sizes, style: _Style, random: Any
) -> NDArray[Any]:
    name, dtype = info.name.lower(), info.dtype or DataType.FLOAT
    is_setting = len(shape) < 2 and prod(shape) <= _FEW
    if "mask" in name:
        values = np.ones(shape)
        if style is _Style.POSITIVE and shape and values.size:
            row, padding = values[-1] if len(shape) > 1 else values, shape[-1] // 3
            row[..., slice(1) if sizes.past else slice(shape[-1] - padding, None)] = 0
    elif dtype is DataType.BOOL and "cache" in name:
        values = np.full(shape, sizes.past > 0)
    elif dtype is DataType.BOOL:  # the styles are opposites, so a switch is tried both ways
        bits = np.random.default_rng(list(name.encode())).integers(0, 2, shape)
        values = bits == (style is _Style.POSITIVE)
    elif dtype is DataType.STRING:
        values = random.choice(["one", "two", "three"], shape)
    elif is_setting and _SAMPLE_RATE.fullmatch(name):
        values = np.full(shape, 16_000)
    elif "INT" not in dtype.name:
        if is_setting:
            values = random.uniform(0.5, 1.5, shape)
        else:
            values = random.random(shape) if style is _Style.POSITIVE else random.normal(size=shape)
    elif "position" in name and shape:
        values = np.broadcast_to(sizes.past + np.arange(shape[-1]), shape)
    elif "len" in name and len(shape) < 2:
        values = np.full(shape, sizes.past if "past" in name else sizes.length)
    elif rows := _table_rows(index, index.find(index.main, info.name)):
        values = random.integers(0, rows, shape)
    elif style is _Style.CAUTIOUS:
        values = random.integers(0, 2, shape)
    elif is_setting:  # it may be a count or a size
        values = random.integers(2, 10, shape)
    else:  # never 0, which may be a divisor
        values = random.integers(1, 256 if dtype is DataType.UINT8 else 128, shape)
        if style is _Style.SIGNED and not dtype.name.startswith("U"):
            values *= random.choice([-1, 1], shape)
    return np.array(values).astype(dtype.numpy())


def _table_rows(index: Index, ids: int) -> int | None:
    """Return the number of rows of the smallest table in which some ids are looked up."""
    rows, values = [], [ids]
    for value in values:
        for node, position in index.uses(value):
            op_type = "" if index.is_output(node) else index.operator(node).id
            if (op_type == "Cast" or traits_of(op_type) & MOVES) and position == 0:
                values += [v for v in index.outputs(node) if v not in values]
            elif op_type == "Gather" and position == 1:
                table = index.constant(index.inputs(node)[0])
                if table is not None and table.shape and not index.attributes(node).get_int("axis"):
                    rows.append(table.shape[0])
    return min(rows, default=None)
