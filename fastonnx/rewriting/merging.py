"""Joins two models into one."""

from collections.abc import Mapping
from typing import TypeVar

from fastonnx._core.schema.domains import canonical_opsets
from fastonnx._faults import Fault
from fastonnx._text import listed, quote
from fastonnx.diagnostics import Code
from fastonnx.model.graph import Graph
from fastonnx.model.model import Model, require_model
from fastonnx.rewriting.builder.draft import Draft
from fastonnx.rewriting.builder.including import can_feed, include, prepared
from fastonnx.rewriting.builder.workspace import Workspace
from fastonnx.rewriting.opsets.converter import at_opsets

_Owner = TypeVar("_Owner", Model, Graph)

_NO_VALUE = Fault(Code.UNKNOWN_NAME, "the first model has no value {name}; its outputs are {names}")
_FED_TWICE = Fault(Code.DUPLICATE_VALUE, "input {name} of the second model is connected twice")
_UNCLEAR = Fault(
    Code.UNKNOWN_NAME,
    "no output of the first model ({outputs}) has the name of an input of the second ({inputs})",
    "to say which feeds which, pass connect=",
)


def merge(first: Model, second: Model, connect: Mapping[str, str] | None = None) -> Model:
    """Return a model that runs `first` and then `second`.

    What is not connected stays an input or an output, and gets a number added only if the other
    model has an input or output of that name too.

    Args:
        connect: For outputs of `first`, or any other of its values, the input of `second` that
            each feeds. By default equal names are connected, or else the only output with the
            only input. With an empty mapping the models stand side by side.

    Raises:
        InvalidModelError: A name is unknown, connected types do not fit, or a node cannot be
            moved to the later of the two opsets.
    """
    require_model(first)
    require_model(second)
    connect = _by_default(first, second) if connect is None else connect
    if not isinstance(connect, Mapping):
        raise TypeError(f"connect maps outputs to inputs; it is not a {type(connect).__name__}")
    work = Workspace.editing(_at_later_opsets(first, second))
    editor = work.editor
    main, draft = editor.main, Draft(work, editor.main)
    inputs: dict[str, int] = {}
    for name, fed in connect.items():
        if not editor.is_defined(value := editor.find(main, name)):
            outputs = listed([info.name for info in first.graph.outputs])
            raise _NO_VALUE.error(name=quote(name), names=outputs)
        if fed in inputs:
            raise _FED_TWICE.error(name=quote(fed))
        inputs[fed] = value
    source = prepared(second, draft, inputs, "the second model")
    second, declared = source.root, {info.name for info in first.graph.value_info}
    for node, info in list(main.outputs.items()):
        if info and info.name in connect:
            editor.remove_node(node)
            value = editor.find(main, info.name)
            if info.name not in declared and editor.producer(value) is not None:
                editor.declared[value] = info

    ins = [
        info
        for value, info in source.main.inputs.values()
        if info and info.name not in inputs and can_feed(source, value)
    ]
    names = _claim(work, [info.name for info in (*ins, *second.graph.outputs)])
    for info in ins:
        interim = editor.fresh(info.name)
        inputs[info.name] = editor.add_input(main, interim, info.replace(name=interim))
        work.rewriter.names[inputs[info.name]] = names[info.name]
        if (weight := source.weight(source.find(source.main, info.name))) is not None:
            editor.add_weight(main, interim, weight)
    results = include(draft, source, inputs, "the second model", second)
    for value, info in zip(results, second.graph.outputs, strict=True):
        named = info.replace(name=names[info.name])
        editor.rewired.add(work.rewriter.add_output(main, value, named))
    model = work.model()
    return _with_metadata(model, second).replace(graph=_with_metadata(model.graph, second.graph))


def _claim(work: Workspace, wanted: list[str]) -> dict[str, str]:
    """Return the names for further inputs and outputs, and have inner values make way for them."""
    editor, main = work.editor, work.editor.main
    infos = [*(info for _, info in main.inputs.values()), *main.outputs.values()]
    taken = {info.name for info in infos if info}
    for name in wanted:
        editor.reserve(name)
    names = {name: editor.fresh(name) if name in taken else name for name in dict.fromkeys(wanted)}
    for name in names.keys() - taken:
        if former := editor.find(main, name):
            work.rewriter.names[former] = editor.fresh(name)
    return names


def _with_metadata(own: _Owner, other: _Owner) -> _Owner:
    more = {key: text for key, text in other.metadata.items() if key not in own.metadata}
    return own.replace(metadata={**own.metadata, **more}) if more else own


def _by_default(first: Model, second: Model) -> dict[str, str]:
    outputs = [info.name for info in first.graph.outputs]
    inputs = [info.name for info in second.graph.required_inputs]
    if common := set(outputs).intersection(inputs):
        return {name: name for name in outputs if name in common}
    if len(outputs) == len(inputs) == 1:
        return {outputs[0]: inputs[0]}
    raise _UNCLEAR.error(outputs=listed(outputs), inputs=listed(inputs))


def _at_later_opsets(first: Model, second: Model) -> Model:
    """Return the first model at the later version of each domain that both import."""
    own = canonical_opsets(first.opsets)
    later = {d: v for d, v in canonical_opsets(second.opsets).items() if v > own.get(d, v)}
    return at_opsets(first, later, "the first model")
