"""Moves the edges of a model: cuts a piece out, or exposes values inside."""

from collections.abc import Iterable
from copy import copy

from fastonnx._core.graph.index import Index, needed, sources
from fastonnx._faults import Fault
from fastonnx._text import listed
from fastonnx.analysis.facts import GivenTypes
from fastonnx.analysis.names import known_values
from fastonnx.cutting.borders import Borders
from fastonnx.cutting.cutter import Cutter, require_defined
from fastonnx.diagnostics import Code
from fastonnx.model.model import Model, require_model

_OPEN_CUT = Fault(
    Code.UNDEFINED_VALUE,
    "the cut is open: its outputs also depend on {names}",
    "add these to the inputs, or add values that lie between them and the outputs",
)


def extract(
    model: Model,
    inputs: Iterable[str] | None,
    outputs: Iterable[str] | None,
    *,
    types: GivenTypes = None,
) -> Model:
    """Return the model that computes some values of the main graph from others.

    It holds just the nodes, weights and functions that this takes, and no training information.

    Args:
        inputs: Names, or None for whichever of the model's inputs are needed. A weight named
            here becomes a plain input, unless the model lists it as an input with a default.
        outputs: Names, or None for the model's outputs.
        types: A `Type` or a data type for some values. It wins over what is inferred or declared,
            and flows on to the values after them.

    Raises:
        InvalidModelError: A name is unknown, the inputs do not suffice, or a type is missing.
    """
    return piece_of(model, inputs, outputs, types)


def piece_of(
    model: Model,
    inputs: Iterable[str] | None,
    outputs: Iterable[str] | None,
    types: GivenTypes,
    *,
    shapes: bool = True,
) -> Model:
    """Do as `extract`. Without `shapes`, inference adds only element types."""
    require_model(model)
    index = Index(model)
    order = index.order(index.main)
    own_inputs = dict.fromkeys(value for value, _ in index.main.inputs.values())
    starts = [] if inputs is None else known_values(index, inputs)
    if outputs is None:
        known_values(index, [value.name for value in model.graph.outputs])
    ends = index.results(index.main) if outputs is None else known_values(index, outputs)
    if not ends:
        raise ValueError("a model needs at least one output")
    nodes = needed(index, order, ends, starts)
    read = dict.fromkeys(
        sources(index, [nodes])[0] + [v for v in ends if index.producer(v) is None]
    )
    require_defined(index, read)
    given = set(starts)
    weights = [value for value in read if value not in given and index.weight(value)]
    weights += [value for value in starts if value in own_inputs and index.weight(value)]
    lacking = [v for v in own_inputs if v in read and v not in given and not index.weight(v)]
    if inputs is None:
        starts = lacking
    elif lacking:
        raise _OPEN_CUT.error(names=listed(index.names(lacking)))
    borders = Borders(index, types, shapes=shapes)
    declared = borders.declare_piece(starts, nodes, ends)
    return Cutter(index, borders.untrue(nodes)).cut(
        nodes, [declared[v] for v in starts], [declared[v] for v in ends], index.names(weights)
    )


def add_outputs(model: Model, names: Iterable[str], *, types: GivenTypes = None) -> Model:
    """Make values of the main graph outputs too, after those that it has.

    Args:
        types: As for `extract`.

    Raises:
        InvalidModelError: A name is unknown, or a type is missing.
    """
    require_model(model)
    graph, index = model.graph, Index(model)
    present = set(index.results(index.main))
    new = [value for value in known_values(index, names) if value not in present]
    if not new:
        return copy(model)
    index.order(index.main)  # raises for a cycle or a value that is defined twice
    declared = {info.name: info for info in Borders(index, types).declare(new).values()}
    notes = [note for note in graph.value_info if declared.get(note.name, note) == note]
    if len(notes) < len(graph.value_info):
        graph = graph.replace(value_info=notes)
    return model.replace(graph=graph.replace(outputs=[*graph.outputs, *declared.values()]))
