"""Pins the public API. Lines may be added to `public_api.txt`, but never changed or removed.

`python -m tests.test_public_api` prints what the file should hold.
"""

import argparse
import ast
import enum
import inspect
import json
import sys
import tempfile
from importlib import import_module
from pathlib import Path

import numpy as np

import fastonnx
import fastonnx.interop
from fastonnx.cli.main import COMMANDS
from tests.support import commands, models
from tests.support.programs import ROOT

# Only fastonnx makes these, so their constructors are private.
RESULTS = {"Change", "Diff", "FunctionBuilder", "Report", "Summary", "TranslationContext"}
# Under these keys the keys come from the model.
FREE_KEYS = {"opsets", "metadata", "op_counts", "dtypes", "attributes", "omitted"}
# These classes declare their attributes only by setting them.
_REPORT = fastonnx.check(b"")
INSTANCES = {"Report": _REPORT, "OnnxError": fastonnx.OnnxError(_REPORT.diagnostics[0])}


def _parameters(function):
    signature = inspect.signature(function)
    parameters = [
        p.replace(annotation=p.empty) for p in signature.parameters.values() if p.name != "self"
    ]
    return str(inspect.Signature(parameters)).replace(repr(fastonnx.Limits()), "Limits()")


def _compiled_constructor(cls):
    """A compiled class shows no signature. Its stub does, and the tests call it by those names."""
    stub = ast.parse((ROOT / f"{cls.__module__.replace('.', '/')}.pyi").read_text())
    body = next(n.body for n in stub.body if getattr(n, "name", "") == cls.__name__)
    arguments = next(n.args for n in body if getattr(n, "name", "") == "__init__")
    for argument in arguments.args + arguments.kwonlyargs:
        argument.annotation = None
    return f"({ast.unparse(arguments).removeprefix('self, ')})"


def _class_lines(name, cls):
    if issubclass(cls, enum.Enum):
        for member in cls:
            category = f" {member.category}" if cls is fastonnx.Code else ""
            yield f"{name}.{member.name} = {member.value}{category}"
    elif cls in (fastonnx.Attribute, fastonnx.Node, fastonnx.Tensor):
        yield name + _compiled_constructor(cls)
    elif issubclass(cls, tuple):
        yield name + _parameters(cls)
    elif inspect.isfunction(cls.__init__) and name not in RESULTS:
        yield name + _parameters(cls.__init__)
    for base in cls.__mro__[1:]:
        if base.__name__ in fastonnx.__all__ or base is ValueError:
            yield f"{name} is a {base.__name__}"
    ours = [base for base in cls.__mro__ if base.__module__.startswith("fastonnx")]
    members = {member for base in ours for member in vars(base)}
    members |= {member for base in ours for member in inspect.get_annotations(base)}
    members |= set(vars(INSTANCES[name]) if name in INSTANCES else ())
    for member in sorted(members - set(getattr(cls, "__members__", ()))):
        if member[0] != "_":
            value = getattr(cls, member, None)
            yield f"{name}.{member}{_parameters(value) if callable(value) else ''}"


def _library_lines():
    for module, prefix in [(fastonnx, ""), (fastonnx.interop, "interop.")]:
        for name in sorted(module.__all__):
            value = getattr(module, name)
            if inspect.isclass(value):
                yield from _class_lines(name, value)
            else:
                yield prefix + name + _parameters(value)


def _flag_lines(command, parser):
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            for name, inner in action.choices.items():
                yield from _flag_lines(f"{command} {name}", inner)
        elif action.dest != "help":
            for flag in action.option_strings or [action.dest.upper()]:
                for choice in action.choices or [""]:
                    yield f"{command} {flag} {choice}".strip()


def _keys(value, path):
    if isinstance(value, list):
        for entry in value:
            yield from _keys(entry, f"{path}[]")
    elif isinstance(value, dict):
        for key, entry in value.items():
            inner = f"{path}.{'*' if path.rpartition('.')[2] in FREE_KEYS else key}"
            yield inner
            yield from _keys(entry, inner)


def _json_lines(folder):
    full = models.write(folder / "full.onnx", models.all_fields())
    twins = [fastonnx.Tensor(np.ones(4, "f"), name) for name in "ab"]
    plain = fastonnx.load(models.chain(2).SerializeToString())
    plain = plain.replace(graph=plain.graph.replace(initializers=twins))
    small = fastonnx.save(plain, folder / "small.onnx")[0]
    other = plain.replace(graph=plain.graph.replace(initializers={"a": np.zeros(4, "f")}))
    changed = fastonnx.save(other, folder / "changed.onnx")[0]
    calls = [
        (1, "info", full),
        (0, "nodes", full),
        (0, "tensors", full),
        (0, "tensors", small, "--stats"),
        (0, "tensors", small, "--duplicates"),
        (1, "scan", full, folder / "absent.onnx"),
        (1, "check", full, "--profile", "verification"),
        (1, "diff", small, changed),
        (0, "partition", small, folder / "parts", "--host-device"),
    ]
    for status, command, *arguments in calls:
        rest = commands.run(command, *arguments, "--json", status=status).out.strip()
        while rest:
            value, end = json.JSONDecoder().raw_decode(rest)
            yield from _keys(value, f"{command} --json ")
            rest = rest[end:].lstrip()


def public_api():
    lines = list(_library_lines())
    for command in COMMANDS:
        parser = argparse.ArgumentParser()
        import_module(f"fastonnx.cli.{command}").configure(parser)
        lines += _flag_lines(f"fastonnx {command}", parser)
    with tempfile.TemporaryDirectory() as folder:
        return lines + sorted(set(_json_lines(Path(folder))))


def test_the_public_api_is_the_pinned_one():
    assert public_api() == Path(__file__).with_name("public_api.txt").read_text().splitlines()


def test_the_reference_has_every_public_name():
    reference = (ROOT / "docs/api.md").read_text()
    names = fastonnx.__all__ + fastonnx.interop.__all__
    assert [n for n in names if f"`{n}`" not in reference and f"`{n}(" not in reference] == []


if __name__ == "__main__":
    sys.stdout.write("".join(f"{line}\n" for line in public_api()))
