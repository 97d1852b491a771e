"""The arguments that commands share, and the opening of the model that they name."""

from __future__ import annotations

import os
import sys
from argparse import ArgumentParser, ArgumentTypeError, Namespace, _ActionsContainer
from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, BinaryIO

from fastonnx import _system
from fastonnx._text import listed, loose, quote
from fastonnx.cli.failures import UsageError
from fastonnx.cli.values import INTEGER, byte_size, count, dimension
from fastonnx.io.reading.loading import load, outline
from fastonnx.io.remote import is_url, public_name
from fastonnx.limits import DEFAULT_LIMITS, Limits
from fastonnx.model.model import Model
from fastonnx.model.types import Dim
from fastonnx.render.progress import spinner
from fastonnx.render.terminal import print_note

if TYPE_CHECKING:
    from fastonnx.analysis.checking.profile import Profile

MODEL_HELP = "a file, a URL, or - for standard input"


def add_model(parser: ArgumentParser, metavar: str = "MODEL") -> None:
    """Add MODEL, `--data-dir` and `--limit`: all that `open_model` needs."""
    parser.add_argument("model", metavar=metavar, help=MODEL_HELP)
    add_data_dir(parser)
    add_limits(parser)


def add_data_dir(parser: ArgumentParser) -> None:
    """Add `--data-dir`."""
    parser.add_argument(
        "--data-dir", metavar="DIR", help="where external data lies (default: beside the model)"
    )


def add_two_data_dirs(parser: ArgumentParser) -> None:
    """Add `--data-dir-a` and `--data-dir-b`, for a command with the models A and B."""
    for side in "ab":
        parser.add_argument(
            f"--data-dir-{side}",
            metavar="DIR",
            help=f"where the external data of {side.upper()} lies (default: beside it)",
        )


def add_limits(parser: ArgumentParser) -> None:
    """Add `--limit`, which `limits_of` reads."""
    parser.add_argument(
        "--limit",
        metavar="NAME=N",
        type=_limit,
        action="append",
        default=[],
        help="change a limit on what is read, such as max_depth=200",
    )


def add_json(parser: ArgumentParser, help: str = "print JSON") -> None:
    """Add `--json`."""
    parser.add_argument("--json", action="store_true", help=help)


def add_dims(parser: _ActionsContainer, help: str) -> None:
    """Add `--dim`, which `dims_of` reads."""
    parser.add_argument(
        "--dim",
        metavar="NAME=SIZE",
        type=_dim,
        action="append",
        default=[],
        help=f"{help}; INPUT:AXIS=SIZE sets one axis of an input",
    )


def dims_of(args: Namespace, model: Model) -> dict[str | tuple[str, int], Dim]:
    """Read `--dim`. Names may hold colons, so `x:1` is an axis only if there is an input `x`."""
    inputs = {value.name for value in model.graph.inputs}
    dims: dict[str | tuple[str, int], Dim] = {}
    for text, size in args.dim:
        name, _, axis = text.rpartition(":")
        name, axis = name if name in inputs else name.strip(), axis.strip()
        key = (name, int(axis)) if name in inputs and INTEGER.fullmatch(axis) else text
        if dims.setdefault(key, size) != size:
            raise UsageError(f"--dim gives {quote(text)} two sizes")
    _note_symbols_of_no_input(dims, model)
    return dims


def _note_symbols_of_no_input(dims: Mapping[str | tuple[str, int], Dim], model: Model) -> None:
    """Such a size helps behind a custom operator. Elsewhere inference overrules it."""
    from fastonnx.analysis.shapes.sizes import declared_symbols, input_symbols

    known = input_symbols(model)
    sized = [key for key, size in dims.items() if isinstance(key, str) and isinstance(size, int)]
    if others := [key for key in sized if key not in known and key in declared_symbols(model)]:
        print_note(f"note: no input has {listed(others)}, so --dim sets that only where inference")
        print_note(f"  finds no size; the symbols of the inputs are: {listed(known)}")


def limits_of(args: Namespace, base: Limits = DEFAULT_LIMITS) -> Limits:
    """Return `base`, changed as each `--limit` says."""
    return replace(base, **dict(args.limit))


def profile_of(args: Namespace) -> Profile:
    """Return the profile that `--profile` names, with the limits that `--limit` changes."""
    from fastonnx.analysis.checking.profile import load_with_files

    try:
        profile, files = load_with_files(args.profile)
    except ValueError as error:
        raise UsageError(str(error)) from None
    for file in files:
        note_read(args, file)
    return profile.replace(limits=limits_of(args, profile.limits))


def source_of(name: str) -> str | BinaryIO:
    """Return what the library reads for a name on the command line: `-` is standard input."""
    if name != "-":
        return name
    if sys.stdin is None or sys.stdin.isatty():
        raise UsageError("- stands for standard input, but no model is piped in")
    return sys.stdin.buffer


def title_of(name: str) -> str:
    """Return what a heading calls a source. The query of a URL may hold a key, so it goes."""
    if name == "-":
        return "standard input"
    return os.path.basename(public_name(name))


def note_read(args: Namespace, name: str, model: Model | None = None) -> None:
    """Record a file that the command reads, and the model in it, so that no output replaces it."""
    args.files_read.append(("/dev/stdin" if name == "-" else name, model))


def open_model(args: Namespace, limits: Limits | None = None, *, mmap: bool | None = None) -> Model:
    """Load the model that the arguments of `add_model` name."""
    with spinner("Reading"):
        model = load(
            source_of(args.model),
            limits=limits or limits_of(args),
            data_dir=args.data_dir,
            mmap=mmap,
        )
    note_read(args, args.model, model)
    return model


def open_any_format(args: Namespace) -> Model:
    """Load that model, which may be text if its suffix says so."""
    from fastonnx.interop.text_formats import load_text, text_format

    format = text_format(args.model)
    mmap = None if _system.REPLACES_OPEN_FILES or not _may_be_replaced(args) else False
    if format is None:
        return open_model(args, mmap=mmap)
    if is_url(args.model):
        raise UsageError("a model as text is read from a local file; download it first")
    model = load_text(args.model, format, limits=limits_of(args), data_dir=args.data_dir, mmap=mmap)
    note_read(args, args.model, model)
    return model


def _may_be_replaced(args: Namespace) -> bool:
    """Return whether the command's output may take the place of the model, or of its data."""
    if "output" not in args or not os.path.isfile(args.output):
        return False
    # A model from a pipe or a URL may be a copy of any file.
    return not os.path.isfile(args.model) or os.path.samefile(args.model, args.output)


def open_both(args: Namespace) -> tuple[Model, Model]:
    """Load the models A and B."""
    if args.a == args.b == "-":
        raise UsageError("only one of the models can come from standard input")
    a = open_any_format(Namespace(**vars(args), model=args.a, data_dir=args.data_dir_a))
    b = open_any_format(Namespace(**vars(args), model=args.b, data_dir=args.data_dir_b))
    return a, b


def open_outline(args: Namespace) -> Model:
    """Open that model for its structure alone: the weights of a pipe are dropped as they pass."""
    with spinner("Reading"):
        model = outline(source_of(args.model), limits=limits_of(args), data_dir=args.data_dir)
    note_read(args, args.model, model)
    return model


def _dim(text: str) -> tuple[str, Dim]:
    name, _, size = (part.strip() for part in text.rpartition("="))
    if not name:
        raise ArgumentTypeError(f"{text!r} is not NAME=SIZE")
    return name, dimension(size)


def _limit(text: str) -> tuple[str, int]:
    name, equals, number = text.partition("=")
    name = loose(name)
    if not equals or name not in vars(DEFAULT_LIMITS):
        names = ", ".join(vars(DEFAULT_LIMITS))
        raise ArgumentTypeError(f"{text!r} is not NAME=N with a NAME among {names}")
    value = byte_size(number) if name.endswith("_bytes") else count(number)
    try:
        Limits(**{name: value})
    except ValueError as error:
        raise ArgumentTypeError(str(error)) from None
    return name, value
