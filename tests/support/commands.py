"""Runs fastonnx's commands."""

import fcntl
import io
import json
import os
import pty
import re
import struct
import subprocess
import sys
import termios
from contextlib import redirect_stderr, redirect_stdout, suppress
from typing import NamedTuple
from unittest import mock

from fastonnx.cli.main import main
from tests.support.programs import ROOT

FASTONNX = (sys.executable, "-m", "fastonnx")
"""The command, for a test that needs a process of its own. Give it `environment()`."""


class Result(NamedTuple):
    """What a command did."""

    status: int
    out: str
    err: str

    def json(self):
        return json.loads(self.out)

    def json_lines(self):
        return [json.loads(line) for line in self.out.splitlines()]

    def rows(self):
        return [line.split("\t") for line in self.out.splitlines()]


def run(*args, stdin=b"", status=0):
    """Run a command in this process, as in a pipe, and assert its exit status.

    Bytes that are not UTF-8 come back as surrogates.
    """
    out, err = (io.TextIOWrapper(io.BytesIO(), "utf-8", write_through=True) for _ in range(2))
    with (
        mock.patch("sys.stdin", io.TextIOWrapper(io.BytesIO(stdin))),
        redirect_stdout(out),
        redirect_stderr(err),
    ):
        try:
            found = main([str(arg) for arg in args])
        except SystemExit as exit:
            found = exit.code
    texts = (file.buffer.getvalue().decode(errors="surrogateescape") for file in (out, err))
    result = Result(found, *texts)
    assert result.status == status, result
    return result


def environment(**changes):
    """Return the environment of a process that imports this checkout, on a plain terminal."""
    unset = {"NO_COLOR", "FORCE_COLOR", "COLUMNS", "LINES", "TTY_COMPATIBLE", "PYTHONUNBUFFERED"}
    kept = {name: value for name, value in os.environ.items() if name not in unset}
    return {**kept, "PYTHONPATH": str(ROOT), "TERM": "xterm", "PYTHONUTF8": "1", **changes}


def run_on_terminal(*args, columns=100, status=0, command=FASTONNX, **variables):
    """Run a command on a terminal, assert its exit status, and return all that it wrote there."""
    ours, theirs = pty.openpty()
    fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("4H", 40, columns, 0, 0))
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
    written = bytearray()
    arguments = [*command, *map(str, args)]
    with subprocess.Popen(arguments, env=environment(**variables), **streams) as process:
        os.close(theirs)
        # Linux ends a terminal's output with EIO.
        with open(ours, "rb", buffering=0) as screen, suppress(OSError):
            while chunk := screen.read(1 << 16):
                written += chunk
    text = written.decode().replace("\r\n", "\n")
    assert process.returncode == status, text
    return text


def without_styles(text):
    """Remove colours and weights from a terminal's output, and no other escape sequence."""
    return re.sub(r"\x1b\[[0-9;]*m", "", text)
