"""Measures this process's memory, on Linux."""

from pathlib import Path


def anonymous_bytes():
    """Return the resident memory that no file backs."""
    status = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
    return int(status["RssAnon"].split()[0]) * 1024
