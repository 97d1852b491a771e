"""Writes a picture or a page where `--output` says."""

import os
import sys
from argparse import Namespace

from fastonnx._text import quote
from fastonnx.cli.failures import UsageError
from fastonnx.cli.files import make_folder
from fastonnx.reading.sources import absolute
from fastonnx.render.terminal import on_terminal
from fastonnx.writing.staging import replacing


def write_output(data: bytes, args: Namespace, *, text: bool = True) -> None:
    """Write a whole file or none. `-` is standard output."""
    if args.output == "-":
        if on_terminal() and not text:
            raise UsageError("a terminal cannot show this format\n  hint: name a file with -o")
        sys.stdout.buffer.write(data)
        return
    both = os.path.exists(args.output) and os.path.exists(args.model)
    if both and os.path.samefile(args.output, args.model):
        raise UsageError(f"the output {quote(args.output)} is the model itself")
    with replacing(absolute(make_folder(args.output))) as file:
        file.write(data)
