"""Pins the public API: all of today's in `public_api.txt`, and that of each release beside it.

A released line may gain optional keywords. Any other change to it needs an upgrade step in
CHANGELOG.md that has its name in backticks, unless the release's docs never had the name: such
lines are in `undocumented.txt`, and change freely.
`python -m tests.test_public_api` prints what `public_api.txt` should hold.
"""

import argparse
import ast
import enum
import inspect
import json
import re
import sys
import tempfile
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest

import fastonnx
import fastonnx.interop
from fastonnx.cli.main import COMMANDS
from tests.support import commands, models
from tests.support.programs import ROOT

PINNED = ROOT / "tests/public_api.txt"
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
    stub = ast.parse((ROOT / f"fastonnx/_core/records/{cls.__name__.lower()}.pyi").read_text())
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
        (0, "cost", full),
        (0, "cost", small),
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


def _split(line):
    """Return a line's name, its positional parameters, and its keywords with their defaults."""
    name, bracket, rest = line.partition("(")
    if not bracket:
        return line, None, {}
    rest = re.sub(r"<[^<>]*>", lambda match: repr(match[0]), rest)
    arguments = ast.parse(f"def f({rest}: pass").body[0].args
    pairs = zip(arguments.kwonlyargs, arguments.kw_defaults, strict=True)
    keywords = {keyword.arg: default and ast.unparse(default) for keyword, default in pairs}
    arguments.kwonlyargs = arguments.kw_defaults = []
    return name, ast.unparse(arguments), keywords


def broken(released, current):
    """Return the released lines that are gone, or changed by more than new optional keywords."""
    offered = {(name, positional): keywords for name, positional, keywords in map(_split, current)}

    def kept(name, positional, keywords):
        found = offered.get((name, positional))
        return (
            found is not None
            and keywords.items() <= found.items()
            and all(found[keyword] for keyword in found.keys() - keywords.keys())
        )

    return [line for line in released if not kept(*_split(line))]


def test_the_public_api_is_the_pinned_one():
    assert public_api() == PINNED.read_text().splitlines()


def _own_name(line):
    """Return the function, member, code, flag or JSON key that a line is about."""
    if flag := re.match(r"fastonnx .* (--?[a-z][\w-]*)", line):
        return flag[1]
    return re.findall(r"\w+", re.split(r"\(| = | is a ", line)[0])[-1]


def unannounced(lines, changelog):
    """Return the lines whose names are in no code span of a changelog."""
    words = set(re.findall(r"[\w-]+", " ".join(re.findall(r"`([^`]+)`", changelog))))
    return [line for line in lines if _own_name(line) not in words]


@pytest.mark.parametrize("release", sorted(ROOT.glob("tests/released/*/api.txt")), ids=str)
def test_a_documented_name_of_a_release_breaks_only_with_an_upgrade_step(release):
    undocumented = release.with_name("undocumented.txt").read_text().splitlines()
    documented = [line for line in release.read_text().splitlines() if line not in undocumented]
    changed = broken(documented, PINNED.read_text().splitlines())
    assert unannounced(changed, (ROOT / "CHANGELOG.md").read_text()) == []


def test_an_upgrade_step_covers_only_the_names_that_it_has():
    named = ["load(source, *, mmap=True)", "Cost.macs", "fastonnx diff --run", "cost --json .macs"]
    others = ["load_tensor(source)", "Cost.nodes", "fastonnx diff --atol", "save(model)"]
    step = "To save time, pass `load(mmap=True)`, read `Cost.macs`, and drop `--run`."
    assert unannounced(named + others, step) == others


@pytest.mark.parametrize(
    ("line", "fits"),
    [
        ("f(a, b=1, *, c=2)", True),
        ("f(a, b=1, *, full=False, c=2)", True),
        ("f(a, b=1, *, c=2, full)", False),
        ("f(a, b=1, full=False, *, c=2)", False),
        ("f(a, b=1, *, c=3)", False),
        ("f(a, b=1)", False),
        ("f(a, *, b=1, c=2)", False),
        ("f(x, b=1, *, c=2)", False),
        ("f", False),
        ("g(a, b=1, *, c=2)", False),
    ],
)
def test_only_a_new_optional_keyword_may_change_a_released_line(line, fits):
    assert (broken(["f(a, b=1, *, c=2)"], [line]) == []) == fits


def test_the_reference_has_every_public_name():
    reference = (ROOT / "docs/reference/api.md").read_text()
    names = fastonnx.__all__ + fastonnx.interop.__all__
    assert [n for n in names if f"`{n}`" not in reference and f"`{n}(" not in reference] == []


if __name__ == "__main__":
    sys.stdout.write("".join(f"{line}\n" for line in public_api()))
