"""Adds the graph of another model to a draft."""

from collections.abc import Mapping
from itertools import count
from typing import TypeAlias

from fastonnx._core.graph.bodies import all_operators
from fastonnx._core.graph.index import Body, Index
from fastonnx._core.schema.domains import canonical_opsets
from fastonnx._faults import Fault
from fastonnx._text import listed, printable, quote
from fastonnx.analysis.shapes.sizes import symbols_in, with_dims
from fastonnx.diagnostics import Code
from fastonnx.model.model import Model
from fastonnx.model.types import ShapedType, Type, WrapperType
from fastonnx.rewriting.builder.draft import Draft
from fastonnx.rewriting.opsets.converter import at_opsets
from fastonnx.rewriting.splicing import copy_function, splice

_Identity: TypeAlias = tuple[str, str, str]  # domain, name and overload

_NO_INPUT = Fault(Code.UNKNOWN_NAME, "{which} has no input {name}; its inputs are {names}")
_NOT_FED = Fault(Code.UNDEFINED_VALUE, "no value is given for {names} of {which}")
_UNDEFINED = Fault(Code.UNDEFINED_VALUE, "{which} reads {names}, which nothing in it defines")
_UNFIT = Fault(
    Code.TYPE_MISMATCH,
    "{value} is {actual}, and cannot feed input {name} of {which}, which is {declared}",
    "put a Cast or a Reshape between them with GraphBuilder, or connect other values",
)
_UNFIT_SHAPE = _UNFIT._replace(code=Code.SHAPE_MISMATCH)
_CAPTURED = Fault(
    Code.UNSUPPORTED_FEATURE,
    "{which} leaves {operator} to the runtime, but the other has a function of that name",
    "give that function another name, or add it to both models if they mean the same",
)
_TRAINING = Fault(
    Code.UNSUPPORTED_FEATURE,
    "{which} has training_info, which cannot be carried over",
    "drop it with model.replace(training_info=[])",
)
_OTHER_DEVICES = Fault(
    Code.UNSUPPORTED_FEATURE, "the models have different device configurations named {name}"
)


def _with_own_symbols(model: Model, draft: Draft, inputs: Mapping[str, int]) -> Model:
    """Rename the symbols that a draft uses too, unless one of `inputs` makes them one size."""
    work, editor = draft.work, draft.editor
    if work.symbols is None:
        work.symbols = symbols_in(editor.root)
    used, own = work.symbols, symbols_in(model)
    for body in editor.main, draft.body:
        for info in (*(info for _, info in body.inputs.values()), *body.outputs.values()):
            used.update(symbols_in(info) if info else ())
    clashing = used & own
    for info in model.graph.inputs:
        actual = draft.rewriter.types.type(inputs[info.name]) if info.name in inputs else None
        if isinstance(actual, ShapedType):
            pairs = zip(info.shape or (), actual.shape or (), strict=False)
            clashing.difference_update(axis for axis, size in pairs if axis == size)
    used |= own
    names = {}
    for symbol in sorted(clashing):
        names[symbol] = next(new for n in count(1) if (new := f"{symbol}_{n}") not in used)
        used.add(names[symbol])
    return with_dims(model, names) if names else model


def prepared(model: Model, draft: Draft, inputs: Mapping[str, int], which: str) -> Index:
    """Index a model for `include`, at the draft's opsets and with symbols of its own."""
    opsets = canonical_opsets(model.opsets) | draft.editor.main.opsets | draft.body.opsets
    return Index(_with_own_symbols(at_opsets(model, opsets, which), draft, inputs))


def include(
    draft: Draft, source: Index, inputs: Mapping[str, int], which: str, origin: Model
) -> list[int]:
    """Add a `prepared` model's graph, and return the values of its outputs.

    If anything is refused, nothing has been added. `which` is what errors call the model,
    and `origin` is the model as it was given.
    """
    editor, work, model = draft.editor, draft.work, source.root
    if model.training_info:
        raise _TRAINING.error(which=which)
    if undefined := source.undefined():
        raise _UNDEFINED.error(which=which, names=listed(source.names(undefined)))
    for body in source.bodies:
        source.order_on_demand(body)
    foreign = _foreign_operators(source)
    for domain, name, _ in sorted(foreign & editor.functions.keys()):
        raise _CAPTURED.error(operator=printable(f"{domain}::{name}"), which=which)
    given = _given(draft, source, inputs, which)
    devices = {own.name: own for own in editor.root.configurations} | work.configurations
    for configuration in model.configurations:
        if devices.get(configuration.name, configuration) != configuration:
            raise _OTHER_DEVICES.error(name=quote(configuration.name))

    work.configurations |= {own.name: own for own in model.configurations}
    draft.rewriter.need(model.ir_version)
    if any(body.weights for body in source.bodies):
        work.need_weights()
    for body in source.main, *source.functions.values():
        for domain, version in body.opsets.items():
            editor.add_opset(domain, version)
    functions = _add_functions(draft, source, origin, foreign)
    results = splice(editor, draft.body, source, source.main, given, functions=functions)
    draft.rewriter.note_edit(())
    if functions:
        draft.rewriter.types.note_interface()
    # The declarations of its outputs say what inference may not find.
    outputs = zip(source.results(source.main), source.main.outputs.values(), results, strict=True)
    for own, info, value in outputs if not draft.in_function else ():
        if info and source.producer(own) is not None:
            editor.declared.setdefault(value, info)
    return results


def can_feed(source: Index, value: int) -> bool:
    """Return whether a caller can feed an input. Up to IR 3, weights are listed as inputs too."""
    return source.weight(value) is None or source.is_overridable(value)


def _given(draft: Draft, source: Index, inputs: Mapping[str, int], which: str) -> dict[int, int]:
    listing = {
        source.name(value): (value, info)
        for value, info in source.main.inputs.values()
        if can_feed(source, value)
    }
    for name, value in inputs.items():
        if name not in listing:
            known = listed(list(listing))
            raise _NO_INPUT.error(which=which, name=quote(name), names=known)
        info, actual = listing[name][1], draft.rewriter.types.type(value)
        if info and (fault := _misfit(actual, info.type)):
            raise fault.error(
                value=quote(draft.editor.name(value)),
                actual=actual,
                name=quote(name),
                which=which,
                declared=info.type,
            )
    required = (name for name, (value, _) in listing.items() if source.weight(value) is None)
    if missing := [name for name in required if name not in inputs]:
        raise _NOT_FED.error(names=listed(missing), which=which)
    return {listing[name][0]: value for name, value in inputs.items()}


def _misfit(actual: Type | None, declared: Type | None) -> Fault | None:
    """Return what is wrong, if no value can have both types."""
    if actual is None or declared is None:
        return None
    if type(actual) is not type(declared):
        return _UNFIT
    if isinstance(actual, WrapperType) and isinstance(declared, WrapperType):
        return _misfit(actual.elem_type, declared.elem_type)
    if not (isinstance(actual, ShapedType) and isinstance(declared, ShapedType)):
        return None
    if actual.dtype and declared.dtype and actual.dtype != declared.dtype:
        return _UNFIT
    if actual.shape is None or declared.shape is None:
        return None
    differs = len(actual.shape) != len(declared.shape) or any(
        isinstance(a, int) and isinstance(b, int) and a != b and min(a, b) >= 0
        for a, b in zip(actual.shape, declared.shape, strict=True)
    )
    return _UNFIT_SHAPE if differs else None


def _foreign_operators(index: Index) -> set[_Identity]:
    """Return the operators that a model uses and has no function for, which a runtime supplies."""
    return {
        (op.domain, op.op_type, op.overload) for op in all_operators(index)
    } - index.functions.keys()


def _add_functions(
    draft: Draft, source: Index, origin: Model, foreign: set[_Identity]
) -> dict[Body, str]:
    """Copy a model's functions, once however often it is included, and return their names."""
    editor, copies = draft.editor, draft.work.copies
    keys = {body: (origin, body.id) for body in source.functions.values()}
    new = {
        identity: body for identity, body in source.functions.items() if keys[body] not in copies
    }
    # A function would take the place of an operator that has its name.
    in_use = {*editor.functions, *(_foreign_operators(editor) if new else ())}
    taken = {*in_use, *source.functions, *foreign}
    for (domain, name, overload), body in new.items():
        if (domain, name, overload) in in_use:
            numbered = (f"{name}_{number}" for number in count(1))
            name = next(free for free in numbered if (domain, free, overload) not in taken)
            taken.add((domain, name, overload))
        copies[keys[body]] = name
    names = {body: copies[key] for body, key in keys.items()}
    for body in new.values():
        copy_function(editor, source, body, names)
    return names
