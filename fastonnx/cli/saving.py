"""Writes the model that a command makes, in any format and layout."""

import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from typing import BinaryIO

from fastonnx.cli.failures import UsageError, with_options
from fastonnx.cli.output import (
    make_folder,
    origins_of,
    print_files,
    print_notes,
    require_name,
    write_file,
)
from fastonnx.cli.values import byte_size
from fastonnx.diagnostics import OnnxError
from fastonnx.interop.text_formats import text_format, to_text
from fastonnx.io.reading.sources import absolute
from fastonnx.io.writing.layout import Options
from fastonnx.io.writing.names import name_notes
from fastonnx.io.writing.origins import Origins
from fastonnx.io.writing.saving import checked_options, left_behind, save_sparing
from fastonnx.io.writing.staging import is_stream, require_replaceable
from fastonnx.model.model import Model
from fastonnx.render.progress import progress_bar
from fastonnx.render.terminal import print_note


def add_target(parser: ArgumentParser) -> None:
    """Add OUT, the model to write."""
    parser.add_argument("output", metavar="OUT", help="a file, or - for standard output")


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


def write_model(model: Model, args: Namespace) -> None:
    """Write a model as OUT and the options of `add_layout` say, and list the files."""
    name, options = args.output, layout_of(args)
    origins = origins_of(args)
    require_free(name, origins)
    if format := text_format(name):
        _write_text(model, name, format)
        return
    target = _standard_output() if name == "-" else make_folder(name)
    with _as_usage_error(), progress_bar("Saving") as advance:
        files, notes = save_sparing(model, target, options, advance, origins)
    print_files(files)
    print_notes(notes)


def require_free(name: str, origins: Origins) -> None:
    """Raise if OUT must stay. It may be the model that was read, which is replaced whole."""
    if name != "-" and is_stream(absolute(name)):
        origins.require_apart(name)
    elif name != "-":
        origins.require_free([name], replaced=name)
        require_replaceable(name)


def layout_of(args: Namespace) -> Options:
    """Return the arguments of `save` that the options stand for, if they suit the output."""
    name = args.output
    require_name(name, "OUT", "a model")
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
        if not text_format(name):
            name_notes(name, strict=True)
        return checked_options(**options)


@contextmanager
def _as_usage_error() -> Iterator[None]:
    try:
        yield
    except OnnxError:
        raise
    except ValueError as error:
        raise UsageError(with_options(str(error))) from None


def _standard_output() -> BinaryIO:
    if sys.stdout.isatty():
        raise UsageError("- stands for standard output, but that is a terminal; redirect it")
    return sys.stdout.buffer


def _write_text(model: Model, name: str, format: str) -> None:
    write_file(name, to_text(model, format))
    print_files([name])
    print_notes(left_behind(model, absolute(name)))
    if format == "onnxtxt":
        print_note("note: onnxtxt cannot hold all that a model can, so keep the binary file too")
