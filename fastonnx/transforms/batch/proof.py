"""Proves, node by node, that each sample's result is its result alone."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Mapping
from functools import partial
from itertools import product

from fastonnx._core.graph.bodies import inputs_of
from fastonnx._core.graph.index import Body
from fastonnx._text import quote
from fastonnx.ops.axes import AxisMap, Port, Ports
from fastonnx.ops.definitions import definition_of, traits_of
from fastonnx.ops.traits import CONTROL_FLOW, ELEMENTWISE, RANDOM, READS_SHAPE
from fastonnx.rewriting.values import RuleNode, Value
from fastonnx.transforms.batch.edits import Edit, Edits
from fastonnx.transforms.batch.layouts import (
    Layout,
    Refusal,
    axes_of,
    axis_with,
    label_at,
    regrouped,
    size_of,
)
from fastonnx.transforms.batch.repeats import is_repeated, samples_of
from fastonnx.transforms.batch.search import Outcome, ProofStep

_FIRST_WITH_RANGE = 11


class Proof:
    """The steps of the proof for one model. They read `layouts`, which the search fills in."""

    def __init__(self, edits: Edits) -> None:
        self._edits, self._layouts, self._batch = edits, edits.layouts, edits.old_size
        self._rewriter, self._editor = edits.rewriter, edits.rewriter.editor

    def steps(self, body: Body) -> Iterator[ProofStep]:
        """Yield the steps for a body and its subgraphs, in an order that runs."""
        editor = self._editor
        for node in editor.order_on_demand(body):
            if traits_of(editor.operator(node).id) & CONTROL_FLOW:
                try:
                    n, ports = axes_of(self._rewriter, node)
                except Refusal:
                    pass  # the step below refuses it, if the batch reaches it
                else:
                    if isinstance(ports, Ports) and self._has_ports(node, ports):
                        yield from self._control_steps(n, ports)
                        continue
            yield ProofStep(
                node, editor.reads(node), editor.outputs(node), partial(self._node, node)
            )

    # Plain nodes.

    def _node(self, node: int) -> list[Outcome]:
        definition = definition_of(self._editor.operator(node).id)
        traits = definition.traits
        if traits & RANDOM and not traits & ELEMENTWISE:
            raise Refusal("it draws random numbers, which would not be each sample's own")
        if self._layouts.keys().isdisjoint(self._editor.reads(node)):
            return [Outcome()]
        if traits & ELEMENTWISE and not definition.axes and (outcome := self._in_place(node)):
            return [outcome]
        n, axes = axes_of(self._rewriter, node)
        if isinstance(axes, Ports):
            raise Refusal("its subgraphs do not fit its inputs and outputs")
        batched = {
            position: self._layouts[value]
            for position, value in enumerate(self._editor.inputs(node))
            if value in self._layouts and position not in axes.ignored
        }
        if not batched:
            return [Outcome()]
        if traits & READS_SHAPE:
            return [Outcome({}, self._edits.old_sizes(n, axes, batched[0]))]
        if axes.regroups and batched.keys() == {0}:
            return self._regrouping(n, axes, batched[0])
        if 0 in batched:
            is_lookup = batched[0].axis in axes.indexed
        else:  # the samples may write to a shared tensor, of which each then needs its own
            is_lookup = axes.scatters and batched[min(batched)].axis < len(axes.inputs[1])
        if is_lookup:
            return self._lookup(n, axes, batched)
        return [self._carrying(n, axes, batched)]

    def _in_place(self, node: int) -> Outcome | None:
        """A shortcut for most elementwise nodes: the inputs are alike, but for shared scalars."""
        shape_of, layouts, outputs = self._rewriter.shape, self._layouts, self._editor.outputs(node)
        kinds = {(layouts.get(v), shape_of(v)) for v in self._editor.inputs(node)} - {(None, ())}
        if len(kinds) != 1 or len(outputs) != 1:
            return None
        layout, shape = kinds.pop()
        return Outcome({outputs[0]: layout}) if layout and shape == shape_of(outputs[0]) else None

    def _carrying(self, n: RuleNode, axes: AxisMap, batched: Mapping[int, Layout]) -> Outcome:
        """Follow the batch along an axis that the operator does not work across."""
        inputs, (first, layout) = n.inputs, next(iter(batched.items()))
        label = label_at(axes.inputs, first, layout.axis)
        for position, other in batched.items():
            if (own := label_at(axes.inputs, position, other.axis)) is None:
                raise self._mixing(inputs[position])
            if own != label or other[1:] != layout[1:]:
                names = self._name(inputs[first]), self._name(inputs[position])
                raise Refusal(f"the samples of {names[0]} do not line up with those of {names[1]}")
        size, edits = size_of(inputs[first], layout.axis), list[Edit]()
        for position, value in enumerate(inputs):
            axis = None if position in batched else axis_with(axes.inputs, position, label)
            if value is None or axis is None:
                continue
            if size_of(value, axis) != 1 or position not in axes.broadcasts:
                edits.append(self._spread(n.id, position, layout._replace(axis=axis), size))
        layouts = self._results(n, axes, label, layout)
        if any(size_of(Value(self._rewriter, v), at.axis) != size for v, at in layouts.items()):
            raise Refusal(f"it stretches axis {layout.axis}, which holds the batch")
        if axes.sizes:
            edits += self._edits.new_size(n, axes, layouts[n.result.id])
        if label in axes.restated:
            edits.append(partial(self._edits.update, n.id, axes.restated[label]))
        return Outcome(layouts, edits)

    def _results(
        self, n: RuleNode, axes: AxisMap, label: Hashable, at: Layout
    ) -> dict[int, Layout]:
        layouts = {}
        for position, result in enumerate(n.results):
            if (axis := axis_with(axes.outputs, position, label)) is None and result.id:
                raise Refusal(f"its output {self._name(result)} depends on the whole batch")
            if result.id and axis is not None:
                layouts[result.id] = at._replace(axis=axis)
        return layouts

    def _regrouping(self, n: RuleNode, axes: AxisMap, layout: Layout) -> list[Outcome]:
        old, new = n.inputs[0].shape, n.result.shape
        if old is None or new is None:
            raise Refusal("the rank of one of its values is unknown")
        label, outcomes = label_at(axes.inputs, 0, layout.axis), []
        refusal = Refusal("no axis of its new shape is proved to hold the batch in one piece")
        for place in regrouped(layout, self._batch, old, new):
            if label is None or label == label_at(axes.outputs, 0, place.axis):
                try:
                    edits = self._edits.new_shape(n, axes, layout, place) if axes.sizes else []
                    outcomes.append(Outcome({n.result.id: place}, edits))
                except Refusal as error:
                    refusal = error
        if not outcomes:
            raise refusal
        return outcomes

    def _lookup(self, n: RuleNode, axes: AxisMap, batched: Mapping[int, Layout]) -> list[Outcome]:
        """Follow the batch through indices with which each sample reaches only its own elements.

        PyTorch writes `x[arange(batch), i]` so, with coordinates or on `x` flattened, and also an
        assignment to a slice.
        """

        def candidates(position: int) -> list[Layout]:
            sizes = enumerate(n.inputs[position].shape or ())
            fitting = [Layout(axis) for axis, size in sizes if size == self._batch]
            return [batched[position]] if position in batched else fitting

        outcomes, refusal = [], self._mixing(n.inputs[min(batched)])
        for layout, place in product(candidates(0), candidates(1)):
            is_whole = layout.outer == 1 and (layout.share == 1) == axes.has_coordinates
            is_listed = place.share == 1 and label_at(axes.inputs, 1, place.axis) is not None
            if is_whole and is_listed and layout.axis in axes.indexed:
                try:
                    outcomes += self._own_elements(n, axes, batched, layout, place)
                except Refusal as error:
                    refusal = error
        if not outcomes:
            raise refusal
        return outcomes

    def _own_elements(
        self, n: RuleNode, axes: AxisMap, batched: Mapping[int, Layout], data: Layout, at: Layout
    ) -> list[Outcome]:
        """Return the outcome, if there is one, for these layouts of the data and the indices."""
        if n.version < _FIRST_WITH_RANGE:
            raise Refusal(f"its indices can follow the batch only from opset {_FIRST_WITH_RANGE}")
        coordinate = axes.indexed.index(data.axis) if axes.has_coordinates else None
        if batched.get(2, at) != at or (
            self._batch > 1 and not self._picks_own(n.inputs[1], at, data.inner, coordinate)
        ):
            return []
        edits = [] if 1 in batched else [self._edits.spread(n.id, 1, at)]
        edits.append(self._edits.own_indices(n, data, at, coordinate))
        if not axes.scatters:
            return [Outcome(self._results(n, axes, axes.inputs[1][at.axis], at), edits)]
        shared = [pair for pair in ((0, data), (2, at)) if pair[0] not in batched]
        return [Outcome({n.result.id: data}, [self._spread(n.id, *x) for x in shared] + edits)]

    def _picks_own(self, indices: Value, at: Layout, share: int, coordinate: int | None) -> bool:
        """Tell whether constant indices pick the same places in each sample's own part."""
        if type(share) is not int or (samples := samples_of(indices, at, self._batch)) is None:
            return False
        first = samples[0] if coordinate is None else samples[0][..., coordinate]
        step = share if coordinate is None else [i == coordinate for i in range(samples.shape[-1])]
        is_inside = bool(((first >= 0) & (first < share)).all())
        return is_inside and bool((samples[1:] - samples[:-1] == step).all())

    def _spread(self, node: int, position: int, layout: Layout, size: object = None) -> Edit:
        """Return the edit that repeats a shared input for each sample, as for a class token."""
        value = Value(self._rewriter, self._editor.inputs(node)[position])
        if (own := size_of(value, layout.axis)) not in (size, layout.share * self._batch):
            shown = self._rewriter.facts.printer.axis(own)
            raise Refusal(
                f"the batch meets axis {layout.axis} of {self._name(value)}, of size {shown}"
            )
        if not is_repeated(value, layout, self._batch):
            raise Refusal(f"{self._name(value)} is not proved to be the same for each sample")
        return self._edits.spread(node, position, layout)

    # Control flow.

    def _has_ports(self, node: int, ports: Ports) -> bool:
        return all(
            all(port.inner < len(body.inputs) for port in ports.inputs)
            and all(port.inner < len(body.outputs) for port in ports.outputs)
            and all(port.outer < len(self._editor.outputs(node)) for port in ports.outputs)
            for body in self._editor.subgraphs(node)
        )

    def _control_steps(self, n: RuleNode, ports: Ports) -> Iterator[ProofStep]:
        editor, node = self._editor, n.id
        inputs, outputs, bodies = editor.inputs(node), editor.outputs(node), editor.subgraphs(node)
        passed = {port.outer for port in ports.inputs}
        deciding = [value for position, value in enumerate(inputs) if position not in passed]
        yield ProofStep(node, deciding, [], partial(self._deciding, deciding))
        for body in bodies:
            formal = inputs_of(body)
            for port in ports.inputs:
                enter = partial(self._entering, node, port, formal[port.inner])
                yield ProofStep(node, [inputs[port.outer]], [formal[port.inner]], enter)
            yield from self.steps(body)
            returned = {port.inner for port in ports.outputs}
            deciding = [v for at, v in enumerate(editor.results(body)) if at not in returned]
            yield ProofStep(node, deciding, [], partial(self._deciding, deciding))
        for port in ports.outputs:
            reads = [editor.results(body)[port.inner] for body in bodies]
            if port.fed_back is not None:
                reads.insert(0, inputs_of(bodies[0])[port.fed_back])
            yield ProofStep(
                node, reads, [outputs[port.outer]], partial(self._leaving, node, port, reads)
            )

    def _deciding(self, values: list[int]) -> list[Outcome]:
        for value in filter(self._layouts.__contains__, values):
            name = quote(self._editor.name(value))
            raise Refusal(f"{name} decides what runs, and may differ from sample to sample")
        return [Outcome()]

    def _entering(self, node: int, port: Port, formal: int) -> list[Outcome]:
        """A shared initial state may have to be batched, if the loop's body adds samples to it."""
        value = Value(self._rewriter, self._editor.inputs(node)[port.outer])
        layout = self._layouts.get(value.id)
        if layout and port.stacked is not None:
            if value.shape is None or (stacked := port.stacked % len(value.shape)) == layout.axis:
                raise self._mixing(value)
            layout = layout._replace(axis=layout.axis - (layout.axis > stacked))
        outcomes = [Outcome({formal: layout} if layout else {})]
        for axis, size in enumerate(
            () if layout or port.stacked is not None else value.shape or ()
        ):
            if size == self._batch and is_repeated(value, Layout(axis), self._batch):
                edit = self._edits.spread(node, port.outer, Layout(axis))
                outcomes.append(Outcome({formal: Layout(axis)}, [edit]))
        return outcomes

    def _leaving(self, node: int, port: Port, reads: list[int]) -> list[Outcome]:
        """All branches, or a pass's input and output, must hold the batch in the same place."""
        editor, places = self._editor, {self._layouts.get(value) for value in reads} - {None}
        if (layout := next(iter(places), None)) is None:
            return [Outcome()]
        if len(places) > 1 or (port.fed_back is not None and reads[0] not in self._layouts):
            raise Refusal(f"its output {port.outer} does not always hold the batch in one place")
        edits = [
            self._spread([*body.outputs][port.inner], 0, layout)
            for body in editor.subgraphs(node)
            if editor.results(body)[port.inner] not in self._layouts
        ]
        if port.stacked is not None:
            shape = self._rewriter.shape(reads[0])
            if port.stacked < 0 and shape is None:
                raise Refusal("the rank of one of its values is unknown")
            stacked = port.stacked if shape is None else port.stacked % (len(shape) + 1)
            layout = layout._replace(axis=layout.axis + (layout.axis >= stacked))
        output = editor.outputs(node)[port.outer]
        return [Outcome({output: layout} if output else {}, edits)]

    def _mixing(self, value: Value) -> Refusal:
        axis = self._layouts[value.id].axis
        return Refusal(f"it works across axis {axis} of {self._name(value)}, which holds the batch")

    def _name(self, value: Value) -> str:
        return quote(self._editor.name(value.id))
