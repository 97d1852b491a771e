"""The exit statuses, and errors in the words of the command line."""

import os
import re

from fastonnx._text import printable
from fastonnx.diagnostics import OnnxError

FINE = 0
FAILED = 1
"""A bad model, findings or a difference."""
WRONG_CALL = 2


class UsageError(Exception):
    """A wrong call that argparse cannot see. Later lines of the message start with two spaces."""


_WRONG_CALLS = (
    UsageError,
    ImportError,
    FileNotFoundError,
    FileExistsError,
    IsADirectoryError,
    NotADirectoryError,
    PermissionError,
)

_FOLDER_HINT = "\n  hint: name a file in it; `fastonnx scan` lists the models of a folder"

# The library's hints name Python arguments and functions.
_OPTIONS = {
    r"pass limits=Limits\((\w+)=\.\.\.\)": r"pass --limit \1=N",
    r"pass data_dir=": "pass --data-dir",
    r"pass types=": "pass --type NAME=TYPE",
    r"pass connect=": "pass --connect OUT=IN",
    r"as in \{\('x', 0\): 8\}": "as in --dim x:0=8",
    r"pass format=": "pass --format",
    r"pass samples= with inputs of your own": "give .npz files of inputs, after --run or --samples",
    r'format="(\w+)"': r"--format \1",
    r"save it to a path with external_data=True": "write it to a file, and leave out --inline",
    r"with external_data=False": "with --inline",
    r"below size_threshold": "below --size-threshold",
    r"leave out keep_io=False": "leave out --no-keep-io",
    r"with dims=": "with --dim NAME=SIZE",
    r"strict=False": "--no-strict",
    r"^align takes": "--align takes",
    r"^external_data takes": "--data-name takes",
    r"^max_shard_bytes must": "--max-shard-size must",
    r"fastonnx\.sort_nodes, or with ": "",
    r"(of|with) fastonnx\.partition": r"\1 `fastonnx partition`",
    r"with fastonnx\.set_dims": "with `fastonnx convert --dim`",
    r"with fastonnx\.set_precision": "with `fastonnx convert --precision`",
    r"read it with fastonnx\.load_weights": "join it to one with `fastonnx weights attach`",
    r"; to save over a model that you loaded.*": "",
    r"load the model again(; mmap=False.*)?": "run the command again",
}


def status_of(error: BaseException) -> int:
    """Return the exit status for an error that ended a command."""
    return WRONG_CALL if isinstance(error, _WRONG_CALLS) else FAILED


def describe(error: BaseException) -> str:
    """Word an error for someone who typed a command."""
    if isinstance(error, OnnxError):
        return with_options(str(error))
    if isinstance(error, MemoryError):
        return "there is not enough memory"
    if isinstance(error, OSError) and error.strerror:
        named = isinstance(error.filename, str | bytes | os.PathLike)
        place = f"{printable(os.fsdecode(error.filename))}: " if named else ""
        hint = _FOLDER_HINT if isinstance(error, IsADirectoryError) else ""
        return f"{place}{error.strerror[0].lower()}{error.strerror[1:]}{hint}"
    if isinstance(error, FileNotFoundError):  # fsspec gives only the URL
        return f"{printable(str(error))}: no such file"
    return str(error)


def with_options(text: str) -> str:
    """Replace the Python names in a hint with options and commands."""
    for argument, option in _OPTIONS.items():
        text = re.sub(argument, option, text)
    return text
