"""The compiled files that onnxruntime's EPContext nodes name. They go with a model, like data."""

import os
import re
from collections.abc import Callable, Container, Iterator
from contextlib import suppress

from fastonnx._core.memory.buffers import Payload
from fastonnx._core.records.attribute import Attribute
from fastonnx._core.records.walk import replace_all
from fastonnx._core.structure.structure import Structure
from fastonnx._text import quote
from fastonnx.diagnostics import OnnxError
from fastonnx.io.reading.external import DataFiles, Folder
from fastonnx.io.reading.locations import confined
from fastonnx.model.model import Model

_RUNTIME_DOMAIN = "com.microsoft"
# A provider may tell a file's kind by its suffix. Any other suffix is the model's text, and
# could make the copy a script, so it is not kept.
_SUFFIXES = (".bin", ".stripped.engine", ".engine", ".blob", ".mxr", ".xml")


def path_of(structure: Structure | None) -> str | None:
    """Return the local file that a structure was read from, if there is one."""
    if structure is None:
        return None
    files = structure.data_files
    owner = files.owner if isinstance(files, Folder) else None
    path = owner.path if owner else getattr(structure.source, "path", structure.name)
    return path if isinstance(path, str) and os.path.isfile(path) else None


def _references(model: Model) -> Iterator[Attribute]:
    """Yield each attribute that holds the name of a compiled file."""
    imports = model.opsets, *(function.opsets for function in model.functions)
    if any(_RUNTIME_DOMAIN in opsets for opsets in imports):
        for node in model.all_nodes():
            if node.op_type == "EPContext" and node.domain == _RUNTIME_DOMAIN:
                mode, context = map(node.attributes.get, ("embed_mode", "ep_cache_context"))
                if mode is None or mode.value != 0 or context is None:
                    continue
                if context.value and isinstance(context.value, str):
                    yield context


def engine_files(model: Model) -> list[str]:
    """Return the compiled files that EPContext nodes name, relative to the model's folder."""
    return list(dict.fromkeys(reference.value for reference in _references(model)))


def with_engine_names(model: Model, new_name: Callable[[Attribute], str]) -> Model:
    """Return a model in which each reference to a compiled file has the name given for it."""
    changed = {
        id(reference): (reference, reference.replace(value=name))
        for reference in _references(model)
        if (name := new_name(reference)) != reference.value
    }
    if not changed:
        return model
    return replace_all(model, "Attribute", lambda old: changed.get(id(old), (old, old))[1])


def is_engine_of(name: str, model_name: str) -> bool:
    """Return whether a name is one that `bring_engines` gives for a model."""
    suffixes = "|".join(map(re.escape, _SUFFIXES))
    return bool(re.fullmatch(rf"{re.escape(model_name)}\.context(\.\d+)?({suffixes})", name))


def bring_engines(
    model: Model, target: str, is_free: Callable[[str], bool]
) -> tuple[Model, dict[str, list[Payload]]]:
    """Return a model as it is saved at `target`, and the compiled files to write beside it.

    A file that lies in the target's folder already stays as it is, and so does its name.
    """
    model_name = os.path.basename(target)
    copies: dict[str, list[Payload]] = {}
    names: dict[tuple[Structure | None, str], str] = {}

    def copied(structure: Structure | None, name: str) -> str:
        if (content := _elsewhere(structure, name, target)) is None:
            return name
        suffix = next(filter(name.endswith, _SUFFIXES), _SUFFIXES[0])
        copy, number = f"{model_name}.context{suffix}", 1
        while copy in copies or not is_free(copy):
            number += 1
            copy = f"{model_name}.context.{number}{suffix}"
        copies[copy] = [content]
        return copy

    def new_name(reference: Attribute) -> str:
        # After a merge, the nodes of one model come from several folders.
        if (key := (reference._structure or model._structure, reference.value)) not in names:
            names[key] = copied(*key)
        return names[key]

    return with_engine_names(model, new_name), copies


def _elsewhere(structure: Structure | None, name: str, target: str) -> Payload | None:
    """Return a compiled file's bytes, unless it is unreadable or in the target's folder."""
    files: DataFiles | None = structure.data_files if structure else None
    if files is None and (path := path_of(structure)):
        files = Folder(os.path.dirname(path) or os.curdir)
    folder = os.path.realpath(os.path.dirname(target))
    if files is None or (isinstance(files, Folder) and os.path.realpath(files.path) == folder):
        return None
    try:
        source, size = files.open(name)
    except OnnxError:
        return None
    return Payload(source, 0, size)


def engines_beside(model: Model, target: str) -> list[str]:
    """Return those compiled files of a model that lie in the folder of `target`."""
    names = []
    for name in engine_files(model):
        with suppress(OnnxError):
            if os.path.isfile(confined(os.path.dirname(target), name)):
                names.append(name)
    return names


def engine_notes(model: Model, target: str | None, copied: Container[str] = ()) -> list[str]:
    """Name each compiled file that is not beside `target`, which is None for a stream."""
    present = engines_beside(model, target) if target else []
    missing: dict[str, None] = {}
    for reference in _references(model):
        name, structure = reference.value, reference._structure or model._structure
        if name in copied:
            continue
        # A file of that name may be an earlier one, if the model's own lies elsewhere.
        if not target or name not in present or _elsewhere(structure, name, target):
            missing[name] = None
    return [
        f"an EPContext node needs the file {quote(name)}, which is not copied; "
        "put it beside the new model"
        for name in missing
    ]
