"""Moves the edges of a model: cuts a piece out, or exposes values inside."""

from collections.abc import Iterable
from copy import copy

from fastonnx._core.graph.flow import Flow
from fastonnx._core.graph.regions import needed, sources
from fastonnx._faults import Fault
from fastonnx._text import listed
from fastonnx.analysis.names import known_values
from fastonnx.analysis.ordering import run_order
from fastonnx.cutting.borders import Borders, GivenTypes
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
        types: A `Type` or a data type for values whose own the model does not state or imply.

    Raises:
        InvalidModelError: A name is unknown, the inputs do not suffice, or a type is missing.
    """
    require_model(model)
    graph = model.graph
    flow = Flow(graph)
    order, cutter = run_order(flow), Cutter(model, flow)
    own_inputs = dict.fromkeys(value.name for value in graph.inputs)
    starts = [] if inputs is None else known_values(model, flow, inputs)
    ends = known_values(
        model, flow, [v.name for v in graph.outputs] if outputs is None else outputs
    )
    if not ends:
        raise ValueError("a model needs at least one output")
    indices = needed(flow, order, ends, starts)
    read = dict.fromkeys(
        sources(flow, [indices])[0] + [n for n in ends if flow.producer(n) is None]
    )
    require_defined(flow, read)
    given = set(starts)
    weights = [name for name in read if name not in given and cutter.is_weight(name)]
    weights += [name for name in starts if name in own_inputs and cutter.is_weight(name)]
    lacking = [n for n in own_inputs if n in read and n not in given and not cutter.is_weight(n)]
    if inputs is None:
        starts = lacking
    elif lacking:
        raise _OPEN_CUT.error(names=listed(lacking))
    declared = Borders(model, flow, order, types).declare(starts + ends)
    return cutter.cut(indices, [declared[n] for n in starts], [declared[n] for n in ends], weights)


def add_outputs(model: Model, names: Iterable[str], *, types: GivenTypes = None) -> Model:
    """Make values of the main graph outputs too, after those that it has.

    Args:
        types: As for `extract`.

    Raises:
        InvalidModelError: A name is unknown, or a type is missing.
    """
    require_model(model)
    graph = model.graph
    flow = Flow(graph)
    present = {value.name for value in graph.outputs}
    new = [name for name in known_values(model, flow, names) if name not in present]
    if not new:
        return copy(model)
    declared = Borders(model, flow, run_order(flow), types).declare(new)
    return model.replace(graph=graph.replace(outputs=[*graph.outputs, *declared.values()]))
