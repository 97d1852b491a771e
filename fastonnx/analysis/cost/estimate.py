"""What a run of a model takes: arithmetic, weights and activations."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from copy import deepcopy
from functools import cached_property
from typing import Any, NamedTuple

from fastonnx._core.graph.index import Body, Index
from fastonnx._core.records.node import Node
from fastonnx._core.records.walk import find_all
from fastonnx._core.schema.dtypes import DataType
from fastonnx._core.shapes.inferrer import Fact
from fastonnx.analysis.cost.counter import CostCounter, Run
from fastonnx.analysis.inventory import (
    in_file_order,
    operator_name,
    placed_bodies,
    placed_nodes,
    stored_bytes,
)
from fastonnx.analysis.shapes.contradictions import cause
from fastonnx.analysis.shapes.facts import Facts, Rules
from fastonnx.analysis.shapes.mapping import inferred
from fastonnx.analysis.shapes.sizes import Dims, with_dims
from fastonnx.io.scanning.counts import Counts
from fastonnx.model.model import Model, require_model
from fastonnx.ops.counting import uncountable
from fastonnx.ops.definitions import definition_of


class NodeCost(NamedTuple):
    """One node's share of a run. A number that cannot be counted is None.

    Attributes:
        macs: Of all its passes. A call has those of its function, but a node with subgraphs leaves
            theirs to the nodes in them.
        weight_bytes: Of its tensor attributes, and of the initializers that it is first to read.
        output_bytes: Of its outputs in one pass.
    """

    node: Node
    path: str
    macs: int | None
    weight_bytes: int
    output_bytes: int | None


class Uncounted(NamedTuple):
    """What a cost leaves out. `node` is None for an input or an output that no node touches."""

    node: Node | None
    path: str
    reason: str


class Cost:
    """The cost of one run. Unless `unknown` is empty, `macs` and the peak are lower bounds.

    Attributes:
        macs: The multiply-accumulates of matrix products and convolutions, attention included.
        weight_bytes: Of all stored tensors.
        peak_activation_bytes: The most that inputs and computed values take at one time.
        assumed: The symbols that were not given, and count as 1.
    """

    _pickled: dict[str, Any] | None = None

    def __init__(self, facts: Facts, weight_bytes: int) -> None:
        self._facts, self._index, self._counter = facts, facts.index, CostCounter(facts)
        tally = self._counter.main.tally
        self.macs: int = tally.total
        self.weight_bytes = weight_bytes
        self.peak_activation_bytes: int = tally.peak
        self.assumed: tuple[str, ...] = tuple(self._counter.assumed)

    @cached_property
    def nodes(self) -> tuple[NodeCost, ...]:
        """The nodes of the main graph and its subgraphs, in file order."""
        costs = []
        for node, macs, output_bytes in node_figures(self):
            record, path, weights = self._placed[node]
            costs.append(NodeCost(record, path, macs, weights, output_bytes))
        return tuple(costs)

    @cached_property
    def unknown(self) -> tuple[Uncounted, ...]:
        """The nodes whose arithmetic is not counted, and those at which a size is first lost."""
        index, counter = self._index, self._counter
        reasons = {
            f.node: f"it cannot run at these sizes: {cause(self._facts, f)}"
            if f.code
            else f.message
            for f in self._facts.findings
            if f.node >= 0
        }
        found: dict[int, str] = {}
        ends: dict[int, Uncounted] = {}
        for side, place, value in self._ends():
            if value not in ends and counter.value_bytes(value) is None:
                reason = _no_bytes(counter.fact(value), f"an {side} of the model has no known size")
                if readers := index.consumers(value):
                    found.setdefault(readers[0], reason)
                else:
                    ends[value] = Uncounted(None, f"graph.{side}[{place}]", reason)
        for run in counter.main.walk():
            for node in run.tally.lost:
                facts = [counter.fact(value) for value in index.outputs(node)]
                found[node] = reasons.get(node) or _no_bytes(facts[0], "a size is not known")
            for node, macs in run.tally.macs.items():
                if macs is None and (why := self._no_macs(run, node, reasons.get(node))):
                    found[node] = why
        for node in found.keys() - reasons.keys():
            if any(counter.is_too_small(counter.fact(value)) for value in index.outputs(node)):
                found[node] = "a free symbol is too small at 1"
        return tuple(ends.values()) + tuple(
            Uncounted(index.record(node), index.path(index.body(node), node), found[node])
            for node in sorted(found)
        )

    def to_dict(self) -> dict[str, Any]:
        """Return everything as JSON-ready values, with the sums for each operator."""
        return deepcopy(self._pickled) if self._pickled else self._to_dict()

    def __getstate__(self) -> dict[str, Any]:
        """Keep the results, and not the inference behind them."""
        return {
            "dict": self.to_dict(),
            "nodes": list(map(tuple, self.nodes)),
            "unknown": list(map(tuple, self.unknown)),
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        fields = self._pickled = state["dict"]
        self.macs, self.weight_bytes = fields["macs"], fields["weight_bytes"]
        self.peak_activation_bytes = fields["peak_activation_bytes"]
        self.assumed = tuple(fields["assumed"])
        self.nodes = tuple(map(NodeCost._make, state["nodes"]))
        self.unknown = tuple(map(Uncounted._make, state["unknown"]))

    def _to_dict(self) -> dict[str, Any]:
        index, peak, calls = self._index, self._counter.main.tally.peak_node, partial_calls(self)
        return {
            "macs": self.macs,
            "weight_bytes": self.weight_bytes,
            "peak_activation_bytes": self.peak_activation_bytes,
            "peak_at": None
            if peak < 0
            else _named(index.record(peak), index.path(index.main, peak)),
            "assumed": list(self.assumed),
            "inputs": list(map(self._value, self._counter.inputs)),
            "outputs": list(map(self._value, filter(None, index.results(index.main)))),
            "operators": self._operators(),
            "nodes": [
                _named(each.node, each.path)
                | dict(zip(each._fields[2:], each[2:], strict=True))
                | {"partial": partial_measures([each], calls)}
                for each in self.nodes
            ],
            "unknown": [
                _named(gap.node, gap.path) | {"reason": gap.reason} for gap in self.unknown
            ],
        }

    @cached_property
    def _placed(self) -> dict[int, tuple[Node, str, int]]:
        index, found = self._index, {}
        counted = {0}
        for placed in placed_nodes(index):
            first = set(index.inputs(placed.id)) - counted
            counted |= first
            weights = sum(stored_bytes(index.weight(value)) for value in first)
            found[placed.id] = placed.node, placed.path, weights + stored_bytes(placed.node)
        return found

    def _ends(self) -> Iterator[tuple[str, int, int]]:
        """Yield the side, the place and the value of each input and output that no node makes."""
        index = self._index
        for side in "input", "output":
            for place, info in enumerate(getattr(index.main.record, f"{side}s")):
                value = index.find(index.main, info.name)
                is_default = side == "input" and index.weight(value) is not None
                if value and index.producer(value) is None and not is_default:
                    yield side, place, value

    @cached_property
    def _skipped(self) -> dict[Body, bool]:
        """The subgraphs that have no run, each with whether it is known never to run."""
        runs = list(self._counter.main.walk())
        counted = {run.tally.body for run in runs}
        understood = {node for run in runs for node in run.inner}
        is_skipped: dict[Body, bool] = {}
        for body in placed_bodies(self._index):
            if body.control_flow_node >= 0 and body not in counted:
                is_skipped[body] = is_skipped.get(
                    self._index.body(body.control_flow_node), body.control_flow_node in understood
                )
        return is_skipped

    @cached_property
    def _hidden_work(self) -> list[int]:
        """The nodes with arithmetic in subgraphs that may run, such as a custom operator's."""
        index = self._index
        return [
            node
            for body, never_runs in self._skipped.items()
            for node in (() if never_runs else index.nodes(body))
            if self._counter.counter(index.operator(node))
        ]

    def _shares(self, run: Run, times: int | None) -> dict[int, int | None]:
        """Return what each node of a run and of its subgraphs adds to the total."""
        shares: dict[int, int | None] = {}
        for node, macs in run.tally.macs.items():
            if node in run.inner and self._index.operator(node).callee is None:
                macs = _own(run, node)
            shares[node] = None if macs is None or (macs and times is None) else macs * (times or 0)
        for node, parts in run.inner.items():
            for inner, passes in parts if self._index.operator(node).callee is None else ():
                is_known = times is not None and passes is not None
                shares |= self._shares(inner, (times or 0) * (passes or 0) if is_known else None)
        return shares

    def _operators(self) -> list[dict[str, Any]]:
        """The arithmetic of a call goes to the operators in its function."""
        macs: Counter[str] = Counter()
        uncounted: set[int | str] = set()  # runs, and operators
        uncounted.update(self._index.operator(node).id for node in self._hidden_work)
        times = Counter({id(self._counter.main): 1})
        for run in reversed(list(self._counter.main.walk())):
            for inner, passes in (part for parts in run.inner.values() for part in parts):
                times[id(inner)] += times[id(run)] * (passes or 0)
                if passes is None or id(run) in uncounted:
                    uncounted.add(id(inner))
            for node in run.tally.macs:
                operator, own = self._index.operator(node).id, _own(run, node)
                macs[operator] += times[id(run)] * (own or 0)
                if own is None or (own and id(run) in uncounted):
                    uncounted.add(operator)
        weights = defaultdict(list)
        for record, _, size in self._placed.values():
            weights[operator_name(record)].append(size)
        outputs = defaultdict(list)
        for each in self.nodes:
            outputs[operator_name(each.node)].append(each.output_bytes)
        return [
            {
                "operator": operator,
                "node_count": len(weights[operator]),
                "macs": macs[operator] or (None if operator in uncounted else 0),
                "weight_bytes": sum(weights[operator]),
                "output_bytes": summed(outputs[operator]),
                "partial": ["macs"] * (operator in uncounted)
                + ["output_bytes"] * (None in outputs[operator]),
            }
            for operator in sorted(weights, key=lambda o: (-macs[o], -sum(weights[o]), o))
        ]

    def _value(self, value: int) -> dict[str, Any]:
        counter, fact = self._counter, self._counter.fact(value)
        type_ = self._facts.type_of(fact)
        is_tensor = fact.kind == "tensor" and fact.shape is not None
        sizes = map(counter.evaluated, fact.shape or ())
        return {
            "name": self._index.name(value),
            "type": None if type_ is None else str(type_),
            "shape": [None if n is None or n < 0 else n for n in sizes] if is_tensor else None,
            "bytes": counter.value_bytes(value),
        }

    def _no_macs(self, run: Run, node: int, reason: str | None) -> str | None:
        """Say why a node's arithmetic is not counted, unless the nodes inside it do."""
        operator = self._index.operator(node).id
        if node in run.inner:
            each = [inner.tally.total for inner, times in run.inner[node] if times is None]
            counted = f"; each takes {sum(each):,} multiply-accumulates" if any(each) else ""
            return f"the number of its passes is not known{counted}" if each else None
        if not definition_of(operator).infer and self._index.operator(node).callee is None:
            return "the arithmetic of its operator is not known"
        if definition_of(operator).macs is uncountable:
            return "the arithmetic of its operator is not counted"
        return reason or "its arithmetic rests on a size that is not known"

    def __repr__(self) -> str:
        return (
            f"Cost({self.macs:,} MACs, {self.weight_bytes:,} bytes of weights, "
            f"{self.peak_activation_bytes:,} bytes of activations, {len(self.unknown):,} unknown)"
        )


def estimate_cost(model: Model, *, dims: Dims | None = None, rules: Rules = None) -> Cost:
    """Count the arithmetic and the memory of one run, from the model's shapes.

    Args:
        dims: Sizes for the inputs' symbols, as for `set_dims`. Any other symbol counts as 1.
        rules: Shape rules for custom operators, as for `Shapes`.
    """
    require_model(model)
    index = Index(with_dims(model, dims) if dims else model)
    return Cost(inferred(index, rules=rules), _weight_bytes(model))


def node_figures(cost: Cost) -> Iterator[tuple[int, int | None, int | None]]:
    """Yield the id, the `macs` and the `output_bytes` of each of `Cost.nodes`, and no record."""
    index, counter = cost._index, cost._counter
    outputs, fact, bytes_of = index.outputs, counter.fact, counter.bytes_of
    macs = cost._shares(counter.main, 1) | dict.fromkeys(cost._hidden_work)
    for node in in_file_order(index, [index.main]):
        size, is_open = 0, False
        for value in outputs(node):
            if (nbytes := bytes_of(fact(value)) if value else 0) is None:
                is_open = not cost._skipped.get(index.body(node))
            else:
                size += nbytes
        yield node, macs.get(node, 0), None if is_open else size


def partial_calls(cost: Cost) -> frozenset[str]:
    """Return the paths of the calls whose `macs` leave out some of their function's work."""
    index, partial_runs, calls = cost._index, set[int](), set[int]()
    for run in cost._counter.main.walk():
        nesting = {
            node
            for node, parts in run.inner.items()
            for inner, passes in parts
            if id(inner) in partial_runs or (passes is None and inner.tally.macs)
        }
        if nesting or None in run.tally.macs.values():
            partial_runs.add(id(run))
        calls.update(node for node in nesting if index.operator(node).callee is not None)
    return frozenset(index.path(index.body(node), node) for node in calls)


def partial_measures(nodes: Sequence[NodeCost], calls: frozenset[str]) -> list[str]:
    """Return the measures whose sum over some nodes is a lower bound, given the `partial_calls`."""
    lacks_macs = any(each.macs is None or each.path in calls for each in nodes)
    lacks_bytes = any(each.output_bytes is None for each in nodes)
    return ["macs"] * lacks_macs + ["output_bytes"] * lacks_bytes


def summed(numbers: list[int | None]) -> int | None:
    """Return the sum of what is known, but None rather than a 0 that leaves something out."""
    return sum(filter(None, numbers)) or (None if None in numbers else 0)


def _weight_bytes(model: Model) -> int:
    if model._structure is None or model._edited:
        return sum(map(stored_bytes, find_all(model, "Tensor")))
    return sum(totals.nbytes for totals in Counts(model._structure).totals.values())


def _own(run: Run, node: int) -> int | None:
    """Return a node's arithmetic without that of the runs inside it."""
    macs, parts = run.tally.macs[node], run.inner.get(node, ())
    if macs is None:
        return 0 if parts and all(times is not None for _, times in parts) else None
    return macs - sum(inner.tally.total * (times or 0) for inner, times in parts)


def _no_bytes(fact: Fact, otherwise: str) -> str:
    while fact.item is not None and fact.kind != "map":
        fact = fact.item
    is_unsized = fact.kind == "map" or fact.dtype == DataType.STRING
    return "strings and maps have no fixed size" if is_unsized else otherwise


def _named(node: Node | None, path: str) -> dict[str, Any]:
    if node is None:
        return {"path": path, "name": "", "operator": ""}
    return {"path": path, "name": node.name, "operator": operator_name(node)}
