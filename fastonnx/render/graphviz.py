"""Runs Graphviz's `dot`."""

import subprocess

from fastonnx._text import printable


def laid_out(source: bytes, form: str, timeout: float | None = None) -> bytes:
    """Return what `dot` makes of DOT source, in one of its formats.

    Raises:
        FileNotFoundError: Graphviz is not installed.
        OSError: It has failed, or taken longer than `timeout` seconds.
    """
    try:
        done = subprocess.run(
            ["dot", f"-T{form}"], input=source, capture_output=True, timeout=timeout
        )
    except subprocess.TimeoutExpired:
        raise TimeoutError("Graphviz took too long") from None
    if done.returncode:
        said = printable(done.stderr.decode(errors="replace").strip())
        raise OSError(f"Graphviz failed: {said}\n  hint: draw less, with --scope or --around")
    return done.stdout
