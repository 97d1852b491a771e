"""Reads and writes the models of commands that copy one, in any format and layout."""

import os
import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

from fastonnx.cli.arguments import add_data_dir, add_limits, byte_size, limits_of, open_model
from fastonnx.cli.failures import UsageError
from fastonnx.diagnostics import OnnxError
from fastonnx.interop.text_formats import load_text, text_format, to_text
from fastonnx.model.model import Model
from fastonnx.reading.remote import is_url
from fastonnx.reading.sources import absolute
from fastonnx.render.progress import progress_bar
from fastonnx.render.terminal import Styled, print_line, print_note
from fastonnx.render.units import human_bytes
from fastonnx.writing.saving import checked_options, save
from fastonnx.writing.staging import is_stream, replacing


def add_input(parser: ArgumentParser, metavar: str) -> None:
    """Add all that `read_model` needs."""
    parser.add_argument("model", metavar=metavar, help="a file, a URL, or - for standard input")
    add_data_dir(parser)
    add_limits(parser)


def add_layout(parser: ArgumentParser) -> None:
    """Add the options that `write_model` reads."""
    group = parser.add_argument_group(
        "where the weights go", "By default each stays inline or external, as it is."
    )
    group.add_argument("--inline", action="store_true", help="all into the model file")
    group.add_argument("--external", action="store_true", help="into a data file beside the model")
    group.add_argument("--data-name", metavar="NAME", help="into a data file of this name")
    group.add_argument(
        "--max-shard-size",
        metavar="SIZE",
        type=byte_size,
        help="into data files of at most this size, such as 2GB",
    )
    group.add_argument(
        "--size-threshold",
        metavar="SIZE",
        type=byte_size,
        help="into a data file, but for tensors below this size (default: 1024)",
    )
    group.add_argument(
        "--align", metavar="N", type=byte_size, help="pad inline data to multiples of N, such as 64"
    )


def read_model(args: Namespace) -> Model:
    """Open the model that the arguments of `add_input` name, binary or text."""
    format = text_format(args.model)
    if format is None:
        return open_model(args)
    if is_url(args.model):
        raise UsageError("a model as text is read from a local file; download it first")
    return load_text(args.model, format, limits=limits_of(args), data_dir=args.data_dir)


def write_model(model: Model, name: str, args: Namespace) -> None:
    """Write a model as its name and the options of `add_layout` say, and list the files."""
    options = layout_of(name, args)
    format = text_format(name)
    target = _standard_output() if name == "-" else make_folder(name)
    if format is not None:
        _write_text(model, name, format)
        return
    with _as_usage_error(), progress_bar("Saving") as advance:
        files = save(model, target, **options, progress=advance)
    print_files(files)


def layout_of(name: str, args: Namespace) -> dict[str, Any]:
    """Return the arguments of `save` that the options stand for, if they suit the output."""
    given = {
        "external_data": args.data_name if args.data_name is not None else args.external or None,
        "max_shard_bytes": args.max_shard_size,
        "size_threshold": args.size_threshold,
    }
    external = {key: value for key, value in given.items() if value is not None}
    if external and args.inline:
        raise UsageError("--inline leaves no data file, so it goes with no option for one")
    if external and name == "-":
        raise UsageError("standard output takes one file, so its weights cannot be external")
    if text_format(name) and (external or args.align is not None):
        raise UsageError("a model as text is one file with all its weights, and has no layout")
    default = False if args.inline or name == "-" else bool(external) or "auto"
    options = {"external_data": default, "align": args.align, **external}
    with _as_usage_error():
        checked_options(**options)
    return options


@contextmanager
def _as_usage_error() -> Iterator[None]:
    try:
        yield
    except OnnxError:
        raise
    except ValueError as error:
        raise UsageError(str(error)) from None


def make_folder(name: str) -> str:
    """Make the folder that a file is to be written in, and return the file's name."""
    if is_url(name):
        raise UsageError("the output is a local file, not a URL")
    if os.path.basename(name):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
    return name


def print_files(files: Iterable[str | Path]) -> None:
    """List files with their sizes. A pipe or a device may be where the output itself went."""
    for file in files:
        if os.path.isfile(file) and not is_stream(absolute(file)):
            print_line(os.fspath(file), "  ", Styled(human_bytes(os.path.getsize(file)), "dim"))


def _standard_output() -> BinaryIO:
    if sys.stdout.isatty():
        raise UsageError("- stands for standard output, but that is a terminal; redirect it")
    return sys.stdout.buffer


def _write_text(model: Model, name: str, format: str) -> None:
    text = to_text(model, format)
    with replacing(absolute(name)) as file:
        file.write(text)
    print_files([name])
    if format == "onnxtxt":
        print_note("note: onnxtxt cannot hold all that a model can, so keep the binary file too")
