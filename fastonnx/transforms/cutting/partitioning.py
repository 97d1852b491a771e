"""Splits a model into parts that run one after another."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from itertools import chain, groupby
from typing import Any, NamedTuple

from fastonnx._core.graph.index import Index, needed_in, sources
from fastonnx._core.records.node import Node
from fastonnx.analysis.shapes.facts import GivenTypes
from fastonnx.analysis.shapes.proved_facts import ProvedFacts
from fastonnx.analysis.shapes.sizes import Dims
from fastonnx.model.model import Model, require_model
from fastonnx.transforms.batch.dims import set_dims
from fastonnx.transforms.cutting.borders import Borders
from fastonnx.transforms.cutting.cutter import Cutter, Piece, require_defined
from fastonnx.transforms.cutting.grouping import stages
from fastonnx.transforms.cutting.repeats import Repeats


@dataclass(frozen=True)
class Part:
    """A model that holds nodes of one label. Values keep their names from part to part."""

    label: Any
    model: Model

    @property
    def inputs(self) -> tuple[str, ...]:
        """What it has to be given: inputs of the whole model, and outputs of earlier parts."""
        return tuple(value.name for value in self.model.graph.required_inputs)

    @property
    def outputs(self) -> tuple[str, ...]:
        """What it gives: inputs of later parts, and outputs of the whole model."""
        return tuple(value.name for value in self.model.graph.outputs)


class _PartPlan(NamedTuple):
    label: Hashable
    own: list[int]
    """The nodes whose outputs other parts get from this one."""
    piece: Piece


def partition(
    model: Model,
    assign: Callable[[Node], Hashable],
    *,
    types: GivenTypes = None,
    dims: Dims | None = None,
    repeat_cheap: bool = False,
) -> list[Part]:
    """Split the main graph into few parts that, run in order, compute its outputs.

    A label has several parts only if its nodes and others depend on each other in turn. Each
    part holds the weights and functions that it uses, so a shared one is in several. Nodes that
    no output depends on are left out.

    Args:
        assign: Returns the label of a node of the main graph. Subgraphs go with their node.
        types: As for `extract`.
        dims: As for `extract`.
        repeat_cheap: Whether each part does for itself the cheap work on inputs, shapes and
            constants that it reads, whatever label that has.

    Raises:
        InvalidModelError: The graph cannot run, or a value at a cut has no type.
    """
    return parts_of(model, assign, types, dims=dims, repeat_cheap=repeat_cheap)


def parts_of(
    model: Model,
    assign: Callable[[Node], Hashable],
    types: GivenTypes,
    *,
    repeat_cheap: bool,
    dims: Dims | None = None,
    shapes: bool = True,
) -> list[Part]:
    """Do as `partition`. Without `shapes`, inference adds only element types."""
    require_model(model)
    index = Index(set_dims(model, dims) if dims else model)
    results = index.results(index.main)
    require_defined(index, results)
    live = needed_in(index, index.main, results)
    borders = Borders(index, types, dims, shapes=shapes)
    if not live:
        groups = [_PartPlan(None, [], Piece([]))]
    elif repeat_cheap:
        groups = _groups_with_repeats(ProvedFacts(index, dims, types=types), live, assign)
    else:
        labels = dict(zip(live, map(assign, index.records(live)), strict=True))
        groups = [_PartPlan(labels[own[0]], own, Piece(own)) for own in _stages(index, labels)]
    reads = _reads(index, [group.piece for group in groups])
    require_defined(index, chain(*reads))
    writes = _writes(index, [group.own for group in groups], dict.fromkeys(chain(results, *reads)))
    # An output that no node makes is an input or a weight, which the last part hands on.
    handed_on = [value for value in dict.fromkeys(results) if index.producer(value) is None]
    reads[-1] = list(dict.fromkeys(reads[-1] + handed_on))
    writes[-1] += handed_on
    inputs = [[value for value in values if not index.weight(value)] for values in reads]
    declared = borders.declare(dict.fromkeys(chain(*inputs, *writes)))
    cutter = Cutter(index, borders.false_declarations(live), borders.resize_value_info(live))
    return [
        Part(
            group.label,
            cutter.cut(
                group.piece,
                [declared[value] for value in given],
                [declared[value] for value in made],
                index.names(filter(index.weight, read)),
            ),
        )
        for group, read, given, made in zip(groups, reads, inputs, writes, strict=True)
    ]


def _stages(index: Index, labels: dict[int, Hashable]) -> list[list[int]]:
    numbers: dict[Hashable, int] = {}
    return stages(index, [*labels], [numbers.setdefault(v, len(numbers)) for v in labels.values()])


def _groups_with_repeats(
    facts: ProvedFacts, live: list[int], assign: Callable[[Node], Hashable]
) -> list[_PartPlan]:
    index, repeats = facts.index, Repeats(facts.index, live)
    labels = dict(zip(repeats.own, map(assign, index.records(repeats.own)), strict=True))
    staged = filter(labels.__contains__, chain(*_stages(index, repeats.carried(labels))))
    runs = [list(run) for _, run in groupby(staged, labels.__getitem__)]
    pieces = zip(runs, repeats.pieces(facts, runs), strict=True)
    return [_PartPlan(labels[own[0]], own, piece) for own, piece in pieces if piece.nodes]


def _reads(index: Index, pieces: list[Piece]) -> list[list[int]]:
    """Return, for each piece, the values that it reads but does not make."""
    reads = sources(index, [piece.nodes for piece in pieces])
    return [
        [value for value in read if value not in piece.sizes]
        for piece, read in zip(pieces, reads, strict=True)
    ]


def _writes(index: Index, groups: list[list[int]], wanted: dict[int, None]) -> list[list[int]]:
    """Return, for each group, those of the wanted values that it makes."""
    group_of = [0] * index.node_count
    for number, group in enumerate(groups):
        for node in group:
            group_of[node] = number
    writes: list[list[int]] = [[] for _ in groups]
    for value in wanted:
        if (producer := index.producer(value)) is not None:
            writes[group_of[producer]].append(value)
    return writes
