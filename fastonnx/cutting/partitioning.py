"""Splits a model into parts that run one after another."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from itertools import chain
from typing import Any

from fastonnx._core.cutting.grouping import stages
from fastonnx._core.graph.index import Index, needed, sources
from fastonnx._core.records.node import Node
from fastonnx.analysis.facts import GivenTypes
from fastonnx.cutting.borders import Borders
from fastonnx.cutting.cutter import Cutter, require_defined
from fastonnx.model.model import Model, require_model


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


def partition(
    model: Model, assign: Callable[[Node], Hashable], *, types: GivenTypes = None
) -> list[Part]:
    """Split the main graph into few parts that, run in order, compute its outputs.

    A label has several parts only if its nodes and others depend on each other in turn. Each
    part holds the weights and functions that it uses, so a shared one is in several. Nodes that
    no output depends on are left out.

    Args:
        assign: Returns the label of a node of the main graph. Subgraphs go with their node.
        types: As for `extract`.

    Raises:
        InvalidModelError: The graph cannot run, or a value at a cut has no type.
    """
    return parts_of(model, assign, types)


def parts_of(
    model: Model, assign: Callable[[Node], Hashable], types: GivenTypes, *, shapes: bool = True
) -> list[Part]:
    """Do as `partition`. Without `shapes`, inference adds only element types."""
    require_model(model)
    index = Index(model)
    order = index.order(index.main)
    results = index.results(index.main)
    require_defined(index, results)
    live = needed(index, order, results)
    labels, groups = _labelled_groups(index, live, assign)
    reads = sources(index, groups)
    require_defined(index, chain(*reads))
    writes = _writes(index, groups, dict.fromkeys(chain(results, *reads)))
    # An output that no node makes is an input or a weight, which the last part hands on.
    handed_on = [value for value in dict.fromkeys(results) if index.producer(value) is None]
    reads[-1] = list(dict.fromkeys(reads[-1] + handed_on))
    writes[-1] += handed_on
    inputs = [[value for value in values if not index.weight(value)] for values in reads]
    borders = Borders(index, types, shapes=shapes)
    declared = borders.declare(dict.fromkeys(chain(*inputs, *writes)))
    cutter = Cutter(index, borders.untrue(live))
    return [
        Part(
            label,
            cutter.cut(
                group,
                [declared[value] for value in given],
                [declared[value] for value in made],
                index.names(filter(index.weight, read)),
            ),
        )
        for label, group, read, given, made in zip(
            labels, groups, reads, inputs, writes, strict=True
        )
    ]


def _labelled_groups(
    index: Index, live: list[int], assign: Callable[[Node], Hashable]
) -> tuple[list[Hashable], list[list[int]]]:
    if not live:
        return [None], [[]]
    labels = dict(zip(live, map(assign, index.records(live)), strict=True))
    numbers: dict[Hashable, int] = {}
    groups = stages(index, live, [numbers.setdefault(v, len(numbers)) for v in labels.values()])
    return [labels[group[0]] for group in groups], groups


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
