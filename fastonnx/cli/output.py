"""The files that commands write."""

import os
import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Iterable
from pathlib import Path
from typing import Literal, TypeAlias

from fastonnx._text import quote
from fastonnx.cli.failures import UsageError
from fastonnx.io.reading.sources import absolute
from fastonnx.io.remote import is_url
from fastonnx.io.weights.files import FORMATS
from fastonnx.io.writing.origins import Origins
from fastonnx.io.writing.permissions import Permissions
from fastonnx.io.writing.staging import is_stream, replacing
from fastonnx.render.terminal import Styled, on_terminal, print_line, print_note
from fastonnx.render.units import human_bytes

PICTURE_FORMATS = ("dot", "svg", "png", "pdf")

Content: TypeAlias = Literal["a model", "weights", "a picture", "a page"]

_CONTENTS: dict[str, Content] = {
    "onnx": "a model",
    **dict.fromkeys(FORMATS, "weights"),
    **dict.fromkeys(PICTURE_FORMATS, "a picture"),
    "html": "a page",
}


def require_name(name: str, role: str, content: Content) -> None:
    """Raise for a folder, or for the suffix of other content, as when arguments are swapped."""
    if name != "-" and (os.path.isdir(name) or not os.path.basename(name)):
        raise UsageError(f"{role} takes a file, and {quote(name)} names a folder")
    named = _CONTENTS.get(suffix_of(name), content)
    if named != content:
        raise UsageError(f"{role} takes {content}, and {quote(name)} names {named}")


def suffix_of(name: str) -> str:
    """Return a file's suffix in lower case, without the dot."""
    return Path(name).suffix.lower().removeprefix(".")


def add_output(parser: ArgumentParser) -> None:
    """Add `--output`, which `write_output` reads."""
    parser.add_argument(
        "-o", "--output", metavar="FILE", default="-", help="default: standard output"
    )


def write_output(data: bytes, args: Namespace, *, text: bool = True) -> None:
    """Write a picture or a page where `--output` says."""
    if args.output == "-":
        if on_terminal() and not text:
            raise UsageError("a terminal cannot show this format\n  hint: name a file with -o")
        sys.stdout.buffer.write(data)
        return
    origins_of(args).require_apart(args.output)
    write_file(args.output, data)
    print_files([args.output])


def origins_of(args: Namespace) -> Origins:
    """Return the guard for every output: all that the command has read so far."""
    origins = Origins()
    for name, model in args.files_read:
        if model is None:
            origins.add_file(name)
        else:
            origins.add_model(model, name)
    return origins


def print_notes(notes: Iterable[str]) -> None:
    """Write each as a note to standard error."""
    for note in notes:
        print_note(f"note: {note}")


def write_file(name: str, data: bytes, if_new: Permissions | None = None) -> None:
    """Write a whole file or none. One that replaces no other gets the permissions `if_new`."""
    with replacing(absolute(make_folder(name)), if_new) as file:
        file.write(data)


def make_folder(name: str) -> str:
    """Make the folder that a file is to be written in, and return the file's name."""
    if is_url(name):
        raise UsageError("the output is a local file, not a URL")
    if os.path.basename(name):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
    return name


def print_files(files: Iterable[str | Path]) -> None:
    """List files with their sizes, but no pipe or device: the output itself may have gone there."""
    for file in files:
        if os.path.isfile(file) and not is_stream(absolute(file)):
            print_line(os.fspath(file), "  ", Styled(human_bytes(os.path.getsize(file)), "dim"))
