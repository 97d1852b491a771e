"""Moves the edges of a model: cuts a piece out, or exposes values inside."""

from collections.abc import Iterable
from copy import copy

from fastonnx._core.graph.index import Index, needed, needed_in, sources
from fastonnx._faults import Fault
from fastonnx._text import listed
from fastonnx.analysis.names import known_values
from fastonnx.analysis.shapes.facts import GivenTypes
from fastonnx.analysis.shapes.proved_facts import ProvedFacts
from fastonnx.analysis.shapes.sizes import Dims
from fastonnx.diagnostics import Code, OnnxError
from fastonnx.model.model import Model, require_model
from fastonnx.transforms.batch.dims import set_dims
from fastonnx.transforms.cutting.borders import Borders
from fastonnx.transforms.cutting.cutter import Cutter, Piece, require_defined
from fastonnx.transforms.cutting.size_sources import SizeSources

_OPEN_CUT = Fault(
    Code.UNDEFINED_VALUE,
    "the cut is open: its outputs also depend on {names}",
    "add these to the inputs, or add values that lie between them and the outputs",
)
_UNPROVED_SIZES = Fault(
    Code.UNDEFINED_VALUE,
    "the cut is open: its outputs also depend on the sizes of {names}",
    "add these to the inputs; or, if the axes that share a symbol always have one size, say so"
    " with dims={dims}, or --dim NAME=NAME",
)


def extract(
    model: Model,
    inputs: Iterable[str] | None,
    outputs: Iterable[str] | None,
    *,
    types: GivenTypes = None,
    dims: Dims | None = None,
) -> Model:
    """Return the model that computes some values of the main graph from others.

    It holds just the nodes, weights and functions that this takes, and no training information.
    Where the inputs would fall short only by a value's shape, and have the same sizes themselves,
    it reads those.

    Args:
        inputs: Names, or None for whichever of the model's inputs are needed. A weight named
            here becomes a plain input, unless the model lists it as an input with a default.
        outputs: Names, or None for the model's outputs.
        types: A `Type` or a data type for some values. It wins over what is inferred or declared,
            and flows on to the values after them.
        dims: Sizes to set first, as for `set_dims`. Axes that it gives a symbol, as
            `{"past": "past"}` does, count as equal. Others that share a symbol do not.

    Raises:
        InvalidModelError: A name is unknown, the inputs do not suffice, or a type is missing.
    """
    return piece_of(model, inputs, outputs, types, dims=dims)


def piece_of(
    model: Model,
    inputs: Iterable[str] | None,
    outputs: Iterable[str] | None,
    types: GivenTypes,
    *,
    dims: Dims | None = None,
    shapes: bool = True,
) -> Model:
    """Do as `extract`. Without `shapes`, inference adds only element types."""
    require_model(model)
    model = set_dims(model, dims) if dims else model
    # Making the records runs the garbage collector, which would walk each long list made before.
    _ = model.graph.nodes
    index = Index(model)
    own_inputs = dict.fromkeys(value for value, _ in index.main.inputs.values())
    starts = [] if inputs is None else known_values(index, inputs)
    if outputs is None:
        known_values(index, [value.name for value in model.graph.outputs])
    ends = index.results(index.main) if outputs is None else known_values(index, outputs)
    if not ends:
        raise ValueError("a model needs at least one output")
    borders = Borders(index, types, dims, shapes=shapes)
    piece = Piece(needed_in(index, index.main, ends, starts))
    read = _sources(index, piece, starts, ends)
    lacking = [value for value in own_inputs if value in read and not index.weight(value)]
    if inputs is None:
        starts = lacking
    elif lacking:
        facts = ProvedFacts(index, dims, types=types)
        piece = _without_shapes_of(facts, lacking, piece.nodes, starts, ends)
        read = _sources(index, piece, starts, ends)
        if lacking := [value for value in lacking if value in read]:
            raise _open_cut(index, types, lacking, piece.nodes, starts, ends)
    weights = [*filter(index.weight, read), *(v for v in starts if index.is_input(v))]
    notes = {} if all(map(index.is_input, starts)) else borders.resize_value_info(piece.nodes)
    declared = borders.declare_piece(starts, piece.nodes, ends)
    return Cutter(index, borders.false_declarations(piece.nodes), notes).cut(
        piece,
        [declared[value] for value in starts],
        [declared[value] for value in ends],
        index.names(filter(index.weight, weights)),
    )


def _open_cut(
    index: Index,
    types: GivenTypes,
    lacking: list[int],
    nodes: list[int],
    starts: list[int],
    ends: list[int],
) -> OnnxError:
    """Name the inputs that a piece lacks, and the `dims` that would do in their place, if any."""
    names = listed(index.names(lacking))
    shapes = (info.shape for value, info in index.main.inputs.values() if value in lacking and info)
    dims = {size: size for shape in shapes for size in shape or () if isinstance(size, str)}
    piece = _without_shapes_of(ProvedFacts(index, dims, types=types), lacking, nodes, starts, ends)
    if _sources(index, piece, starts, ends).keys().isdisjoint(lacking):
        return _UNPROVED_SIZES.error(names=names, dims=repr(dims))
    return _OPEN_CUT.error(names=names)


def _sources(index: Index, piece: Piece, starts: list[int], ends: list[int]) -> dict[int, None]:
    """Return what a piece reads or hands on, but is not given and does not make."""
    read = sources(index, [piece.nodes])[0] + [v for v in ends if index.producer(v) is None]
    require_defined(index, read)
    given = {*starts, *piece.sizes}
    return dict.fromkeys(value for value in read if value not in given)


def _without_shapes_of(
    facts: ProvedFacts, lacking: list[int], nodes: list[int], starts: list[int], ends: list[int]
) -> Piece:
    """Return the piece in which sizes that follow from `lacking` come from `starts` instead."""
    index, given, unknown = facts.index, set(starts), set(lacking)
    axes = SizeSources(facts, starts)
    sizes = []
    for node in nodes:
        if not unknown.isdisjoint(index.reads(node)):
            for value in index.outputs(node):
                if value not in given and axes.can_give(value):
                    sizes.append(value)
                elif value and value not in given:
                    unknown.add(value)
    nodes = needed(index, nodes, ends, starts + sizes)
    wanted = {*ends, *(value for node in nodes for value in index.reads(node))}
    sizes = [value for value in sizes if value in wanted]
    return Piece(nodes, sizes, axes.nodes(sizes))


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
