"""The sliced runner: it runs a model a few layers at a time, on any number of samples.

Each slice runs on all samples before the next starts. Memory holds one slice's weights and its
values for one sample. The values that cross between slices wait in a temporary file.

    for name, array in observe(model, samples):              # every value of every sample
        ...
    for piece in SlicedRun(model, samples, watch=names):     # for work that goes layer by layer
        for values in piece.run():                           # name to array, for each sample
            ...

Halves are rounded as real hardware does, and are handed out as float32. Control flow and functions
run whole, so only values of the main graph can be watched. onnxruntime's optimisations are off,
so that watching a value changes no result.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Mapping
from math import prod
from typing import Any, TypeAlias

import numpy as np

from fastonnx._core.schema.dtypes import DataType
from fastonnx._faults import Fault
from fastonnx._text import listed
from fastonnx.analysis.shapes.mapping import inferred
from fastonnx.diagnostics import Code
from fastonnx.model.model import Model, require_model
from fastonnx.model.types import TensorType
from fastonnx.ops.data_types import HALVES
from fastonnx.running.emulation import widened_value
from fastonnx.running.program import Program
from fastonnx.running.samples import Samples, fitted, named_samples
from fastonnx.running.spill import Held, Spill, release_free_memory

Progress: TypeAlias = Callable[[int, int | None], None]

SLICE_BYTES = 64 << 20
"""A slice ends before its weights and its watched values pass this, unless one node's do."""

_UNKNOWN_VALUES = Fault(
    Code.UNKNOWN_NAME, "{names} cannot be watched: the outputs of {model} need no such tensor"
)


def observe(
    model: Model, samples: Samples, watch: Collection[str] | None = None
) -> Iterator[tuple[str, Any]]:
    """Yield the name and the array of some values, once for each sample. See `SlicedRun`."""
    for piece in SlicedRun(model, samples, watch):
        for values in piece.run():
            yield from values.items()


def run_outputs(model: Model, samples: Samples) -> Iterator[dict[str, Any]]:
    """Yield a model's outputs for each sample."""
    names = [info.name for info in model.graph.outputs]
    for outputs in SlicedRun(model, samples, names).collect():
        yield {name: outputs[name].get() for name in names}


class SlicedRun:
    """One pass of a model over some samples. Iterate over it, once, to get its slices in order.

    Args:
        samples: They are read once, at the start, and checked against the model's inputs.
        watch: The names of the values to hand out. Only the nodes that they need are run. None
            stands for the inputs, the outputs and each tensor that depends on an input.
        true_halves: If false, halves are computed in float32 and never rounded.
        label: What errors call the model.
        other_inputs: Names that samples may have although the model does not take them.
        progress: Called with the slices that have run, counted for each sample, and their total.
    """

    def __init__(
        self,
        model: Model,
        samples: Samples,
        watch: Collection[str] | None = None,
        *,
        true_halves: bool = True,
        label: str = "the model",
        other_inputs: Collection[str] = (),
        progress: Progress | None = None,
        spill: Spill | None = None,
    ) -> None:
        require_model(model)
        self.spill, self._progress = spill or Spill(), progress
        self.sources: list[str] = []
        self._done = 0
        held_feeds: list[dict[str, Held]] = []
        largest: dict[str, Any] = {}
        for sample in named_samples(samples):
            feeds = fitted(sample, model, label, other_inputs)
            self.sources.append(sample.source)
            held_feeds.append({n: self.spill.hold(widened_value(x)) for n, x in feeds.items()})
            shapes = {n: x.shape for n, x in feeds.items() if isinstance(x, np.ndarray)}
            largest = max(shapes, largest, key=lambda shapes: sum(map(prod, shapes.values())))
        given = {name for feeds in held_feeds for name in feeds}
        self.program = program = Program(model, label, overridden=given, true_halves=true_halves)
        self._live = list(map(self._with_defaults, held_feeds))
        self._watched = self._chosen(watch)
        steps = program.steps_for(self._watched)
        self._last_reads = {value: node for node in steps for value in program.index.reads(node)}
        self._plan = self._sliced(steps, _value_bytes(program, largest))

    def __iter__(self) -> Iterator[Slice]:
        for steps, watched in self._plan:
            yield (piece := Slice(self, steps, watched))
            if piece.crossing is None:
                for _ in piece.run():
                    pass
            for live, crossing in zip(self._live, piece.crossing or (), strict=True):
                live.update(crossing)
                for value in piece.last_reads:
                    live.pop(value, None)
            piece.crossing = []
            self._done += 1
            if len(self._plan) > 1:
                release_free_memory()

    def feeds(self, sample: int) -> dict[int, Held]:
        """Return a sample's inputs, by value, as the model gets them. Ask before the run starts."""
        return dict(self._live[sample])

    def collect(self) -> list[dict[str, Held]]:
        """Run all slices, and return the watched values of each sample."""
        collected: list[dict[str, Held]] = [{} for _ in self.sources]
        for piece in self:
            for held, values in zip(collected, piece.run(), strict=True):
                held.update((name, self.spill.hold(value)) for name, value in values.items())
                values.clear()
        return collected

    def _advance(self, samples_done: int) -> None:
        if self._progress:
            count = len(self.sources)
            self._progress(self._done * count + samples_done, len(self._plan) * count)

    def _with_defaults(self, feeds: dict[str, Held]) -> dict[int, Held]:
        index = self.program.index
        return {
            value: feeds.get(info.name) or Held(widened_value(np.asarray(index.weight(value))))
            for value, info in self.program.inputs.items()
        }

    def _chosen(self, watch: Collection[str] | None) -> set[int]:
        program, index = self.program, self.program.index
        if watch is None:
            return {
                *program.inputs,
                *program.results,
                *filter(program.is_portable, program.varying),
            }
        used = {value for node in program.order for value in index.reads(node)} | program.varying
        known = {*filter(program.is_portable, used), *program.inputs, *program.results}
        values = {name: index.find(index.main, name) for name in watch}
        if unknown := [name for name, value in values.items() if value not in known]:
            raise _UNKNOWN_VALUES.error(names=listed(unknown), model=program.label)
        return set(values.values())

    def _sliced(
        self, steps: list[int], value_bytes: Callable[[int], int]
    ) -> list[tuple[list[int], list[int]]]:
        """Return the steps and the watched values of each slice."""
        program, index = self.program, self.program.index
        groups: list[list[int]] = [[]]
        static: set[int] = set()
        total = 0

        def cost(unit: list[int]) -> tuple[set[int], int]:
            sources = program.static_sources((v for n in unit for v in index.reads(n)), static)
            watched = self._watched.intersection(v for n in unit for v in index.outputs(n))
            return sources, sum(map(value_bytes, sources | watched))

        for unit in program.units(steps):
            sources, added = cost(unit)
            if groups[-1] and added and total + added > SLICE_BYTES:
                groups.append([])
                static, total = set(), 0
                sources, added = cost(unit)
            groups[-1] += unit
            static |= sources
            total += added
        slices: list[tuple[list[int], list[int]]] = []
        unseen = set(self._watched)
        for group in groups:
            reads = [value for node in group for value in index.reads(node)]
            made_here = [value for node in group for value in program.made_by(node)]
            seen = [*(() if slices else program.inputs), *sorted(program.static_sources(reads))]
            seen += made_here + (sorted(unseen) if group is groups[-1] else [])
            watched = [value for value in dict.fromkeys(seen) if value in unseen]
            unseen.difference_update(watched)
            slices.append((group, watched))
        return slices


class Slice:
    """Some consecutive nodes of a run.

    Attributes:
        steps: Its nodes, as numbers of `run.program.index`, without the static ones.
        watched: The names that `run` hands out.
    """

    def __init__(self, run: SlicedRun, steps: list[int], watched: list[int]) -> None:
        program, last_reads, inside = run.program, run._last_reads, set(steps)
        self._run, self.steps, self._watched = run, steps, watched
        self.watched = program.index.names(watched)
        made = (value for node in steps for value in program.made_by(node))
        self._leaving = [v for v in made if v in last_reads and last_reads[v] not in inside]
        reads = {value for node in steps for value in program.index.reads(node)}
        self.last_reads = [value for value in reads if last_reads[value] in inside]
        self.crossing: list[dict[int, Held]] | None = None

    def run(self) -> Iterator[dict[str, Any]]:
        """Yield the watched values of each sample in turn. The arrays must not be changed."""
        run, program = self._run, self._run.program
        fed = [value for value in self._watched if value in program.inputs]
        outputs = [v for v in dict.fromkeys(self._watched + self._leaving) if v not in fed]
        session = program.session(self.steps, outputs) if outputs else None
        crossing = []
        for number, (live, source) in enumerate(zip(run._live, run.sources, strict=True)):
            values = {v: live[v].get() for v in {*fed, *(session.inputs if session else ())}}
            values |= session.run(values, source) if session else {}
            crossing.append({value: run.spill.hold(values[value]) for value in self._leaving})
            watched = dict(zip(self.watched, map(values.__getitem__, self._watched), strict=True))
            is_large = any(getattr(x, "nbytes", 0) > SLICE_BYTES // 2 for x in values.values())
            del values
            run._advance(number + 1)
            yield watched
            del watched
            if is_large:  # or what this sample has freed adds to the next one's peak
                release_free_memory()
        self.crossing = crossing


def _value_bytes(program: Program, shapes: Mapping[str, tuple[int, ...]]) -> Callable[[int], int]:
    """Return a function that estimates a value's bytes, when the inputs have these shapes."""
    index = program.index
    types = {
        info.name: TensorType(info.dtype, shapes[info.name])
        for info in program.inputs.values()
        if info.dtype and info.name in shapes
    }
    facts = inferred(index, types=types)
    sizes: dict[int, int] = {}

    def measure(value: int, fallback: int) -> int:
        fact = facts.fact(value)
        if fact.shape is None or not all(isinstance(size, int) for size in fact.shape):
            return fallback
        bits = 32 if fact.dtype in HALVES else DataType(fact.dtype).bitwidth or 64
        return int(prod(fact.shape)) * bits // 8

    for node in program.order:  # a value of unknown size is taken for as large as its operands
        for value in index.reads(node):
            if value not in sizes:
                sizes[value] = measure(value, 0)
        operands = [sizes[value] for value in index.reads(node) if value in program.varying]
        sizes.update((v, measure(v, max(operands, default=0))) for v in program.made_by(node))
    return lambda value: sizes.get(value, 0)
