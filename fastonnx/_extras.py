"""Imports the optional dependencies."""

from importlib import import_module
from typing import Any


def require(module: str, extra: str) -> Any:
    """Import a module, or raise an ImportError that names the extra which brings it."""
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        raise ImportError(
            f"this needs {error.name}; install fastonnx with its `{extra}` extra, "
            f'for example with pip install ".[{extra}]" in a clone',
            name=error.name,
        ) from error
