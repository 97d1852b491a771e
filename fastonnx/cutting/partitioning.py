"""Splits a model into parts that run one after another."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from itertools import chain
from typing import Any

from fastonnx._core.cutting.stages import stages
from fastonnx._core.graph.flow import Flow
from fastonnx._core.graph.regions import needed, sources
from fastonnx._core.records.node import Node
from fastonnx.analysis.ordering import run_order
from fastonnx.cutting.borders import Borders, GivenTypes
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
        types: A `Type` or a data type for values whose own the model does not state or imply.

    Raises:
        InvalidModelError: The graph cannot run, or a value at a cut has no type.
    """
    require_model(model)
    flow = Flow(model.graph)
    order, cutter = run_order(flow), Cutter(model, flow)
    results = [value.name for value in model.graph.outputs]
    require_defined(flow, results)
    labels, groups = _labelled_groups(flow, needed(flow, order, results), assign)
    reads = sources(flow, groups)
    require_defined(flow, chain(*reads))
    writes = _writes(flow, groups, dict.fromkeys(chain(results, *reads)))
    # An output that no node makes is an input or a weight, which the last part hands on.
    handed_on = [name for name in dict.fromkeys(results) if flow.producer(name) is None]
    reads[-1] = list(dict.fromkeys(reads[-1] + handed_on))
    writes[-1] += handed_on
    inputs = [[name for name in names if not cutter.is_weight(name)] for names in reads]
    declared = Borders(model, flow, order, types).declare(dict.fromkeys(chain(*inputs, *writes)))
    return [
        Part(
            label,
            cutter.cut(
                group,
                [declared[name] for name in given],
                [declared[name] for name in made],
                list(filter(cutter.is_weight, read)),
            ),
        )
        for label, group, read, given, made in zip(
            labels, groups, reads, inputs, writes, strict=True
        )
    ]


def _labelled_groups(
    flow: Flow, live: list[int], assign: Callable[[Node], Hashable]
) -> tuple[list[Hashable], list[list[int]]]:
    if not live:
        return [None], [[]]
    nodes = flow.nodes
    by_node: list[Hashable] = [None] * len(nodes)
    numbers: dict[Hashable, int] = {}
    for index in live:
        by_node[index] = assign(nodes[index])
    groups = stages(flow, live, [numbers.setdefault(by_node[i], len(numbers)) for i in live])
    return [by_node[group[0]] for group in groups], groups


def _writes(flow: Flow, groups: list[list[int]], wanted: dict[str, None]) -> list[list[str]]:
    """Return, for each group, those of the wanted values that it makes."""
    group_of = [0] * len(flow.nodes)
    for number, group in enumerate(groups):
        for index in group:
            group_of[index] = number
    writes: list[list[str]] = [[] for _ in groups]
    for name in wanted:
        if (maker := flow.producer(name)) is not None:
            writes[group_of[maker]].append(name)
    return writes
