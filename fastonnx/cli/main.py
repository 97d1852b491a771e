"""Finds the command, runs it, and turns whatever goes wrong into a message and an exit status."""

import gc
import io
import os
import sys
from argparse import ArgumentParser, RawDescriptionHelpFormatter
from collections.abc import Iterable, Sequence
from functools import partial
from importlib import import_module
from typing import NoReturn

from fastonnx import __version__
from fastonnx._system import naming_closed_pipe
from fastonnx._text import printable, similar
from fastonnx.cli.collector import without_collector
from fastonnx.cli.failures import WRONG_CALL, UsageError, describe, status_of
from fastonnx.diagnostics import OnnxError
from fastonnx.render.terminal import print_error

COMMANDS = {
    "info": "say what a model is, on one screen",
    "nodes": "list a model's nodes",
    "tensors": "list a model's tensors, their statistics or their duplicates",
    "cost": "count a model's arithmetic and memory",
    "scan": "summarize many models, a row for each",
    "check": "find what is wrong with a model, or what a runtime cannot run",
    "diff": "compare two models by meaning",
    "convert": "set metadata, precision, versions, dimensions, layout or format",
    "simplify": "compute the same with fewer nodes, or with every shape fixed",
    "quantize": "store the weights in 4 or 8 bits",
    "weights": "move weights between a model and a weights file",
    "extract": "cut out the part of a model between some values",
    "partition": "split a model into parts that run in order",
    "merge": "join two models into one",
    "draw": "draw the graph as DOT or SVG",
    "report": "write one HTML page about a model",
}

_EXAMPLES = """
fastonnx info model.onnx
fastonnx tensors model.onnx --sort bytes --top 10
fastonnx check --help
"""

# What a shell reports for a program that SIGINT or SIGPIPE ended.
_INTERRUPTED = 130
_PIPE_CLOSED = 141


class _Parser(ArgumentParser):
    def error(self, message: str) -> NoReturn:
        print_error(f"{printable(message)}\n  hint: see {self.prog} --help")
        self.exit(WRONG_CALL)


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command line, and return its exit status."""
    # A program that was started with one of these closed has None in its place.
    sys.stdout, sys.stderr = (s or io.TextIOWrapper(io.BytesIO()) for s in (sys.stdout, sys.stderr))
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        try:
            with naming_closed_pipe():
                return _run(sys.argv[1:] if argv is None else argv, is_program=argv is None)
        finally:
            _flush()
    except BrokenPipeError:
        return _PIPE_CLOSED
    except KeyboardInterrupt:
        return _INTERRUPTED
    except (OnnxError, OSError, ImportError, MemoryError, UsageError) as error:
        print_error(describe(error))
        return status_of(error)


def _run(argv: Sequence[str], *, is_program: bool) -> int:
    if not argv or argv[0] not in COMMANDS:
        _overview(argv)
    with without_collector():
        module = import_module(f"fastonnx.cli.{argv[0]}")
        if is_program:
            gc.freeze()  # else a tenth of a short run would go on taking the modules apart
    parser = _parser(f"fastonnx {argv[0]}", module.__doc__, module.EXAMPLES)
    parser.set_defaults(parser=parser)  # a command with actions puts the action's in its place
    module.configure(parser)
    args, unknown = parser.parse_known_args(argv[1:])
    if unknown:
        args.parser.error(_unrecognized(unknown, args.parser))
    args.files_read = []  # for `output.origins_of`
    status: int = module.run(args)
    return status


def _parser(prog: str, description: str | None, examples: str) -> ArgumentParser:
    lines = (f"  {line}" for line in examples.strip().splitlines())
    return _Parser(
        prog=prog,
        description=description,
        epilog="\n".join(["examples:", *lines]),
        # The descriptions are written for this width. Asking the terminal would import shutil.
        formatter_class=partial(RawDescriptionHelpFormatter, width=80),
        allow_abbrev=False,
    )


def _overview(argv: Sequence[str]) -> NoReturn:
    """Answer a command line that names no command."""
    commands = "\n".join(f"  {name:<11}{summary}" for name, summary in COMMANDS.items())
    description = f"Open, check, understand, edit and shrink ONNX models.\n\ncommands:\n{commands}"
    parser = _parser("fastonnx", description, _EXAMPLES)
    parser.usage = "fastonnx COMMAND [ARGUMENT ...]"
    parser.add_argument("--version", action="version", version=f"fastonnx {__version__}")
    if not argv:
        parser.exit(WRONG_CALL, parser.format_help())
    parser.parse_known_args(argv[:1])
    parser.error(f"there is no command {argv[0]!r}{_suggestion(argv[0])}")


def _suggestion(word: str) -> str:
    if word in ("help", "version"):
        return f"; did you mean --{word}?"
    if word in ("split", "attach"):
        return f"; did you mean weights {word}?"
    if word.startswith("-"):
        return "; options go after the command"
    if os.path.isfile(word):
        return f"; did you mean info {word}?"
    return _nearest(word, COMMANDS)


def _unrecognized(words: Sequence[str], parser: ArgumentParser) -> str:
    options = parser._option_string_actions
    if words[0] in ("-o", "--output") and "OUT" in parser.format_usage():
        advice = "; name the file to write with no option before it"
    elif words[0].startswith("-"):
        advice = _nearest(words[0].partition("=")[0], options)
    else:
        advice = f"; did you mean -o {words[0]}?" if "-o" in options else ""
    return f"unrecognized arguments: {' '.join(words)}{advice}"


def _nearest(word: str, known: Iterable[str]) -> str:
    close = similar(word, known, 1, 0.7)
    return f"; did you mean {close[0]}?" if close else ""


def _flush() -> None:
    try:
        with naming_closed_pipe():
            sys.stdout.flush()
    except OSError:
        # Python flushes once more as it exits, and would print that failure itself.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        raise
