"""Open, check, understand, edit and shrink ONNX models of any size, without protobuf.

The names in `_public.pyi`, and `fastonnx.interop`, are the public API. All else is private.
"""

import os
import sys
from importlib import import_module
from typing import TYPE_CHECKING

from fastonnx import _pickles as _pickles

# Pickles call these three by name.
from fastonnx._core.records.attribute import attribute_map as _restore_attributes  # noqa: F401
from fastonnx.io.reading.loading import load as load
from fastonnx.model.pickling import _restore, _restore_shared  # noqa: F401

__version__ = "0.1.0"


def _modules_by_name() -> dict[str, str]:
    """Read each `from MODULE import NAME as NAME` of the list of public names."""
    with open(os.path.join(os.path.dirname(__file__), "_public.pyi"), encoding="utf-8") as file:
        imports = [entry.split() for entry in file.read().split("\nfrom ")[1:]]
    return {words[words.index("as") + 1].rstrip(","): words[0] for words in imports}


_PUBLIC = _modules_by_name()
# The entries of a `Cost` are not public classes, but a pickle must be able to name them.
_MODULES = _PUBLIC | dict.fromkeys(["NodeCost", "Uncounted"], _PUBLIC["Cost"])


def _publish() -> None:
    """Publish all that has been imported: a function returns classes that nobody has asked for."""
    for name, module in _MODULES.items():
        if name in getattr(sys.modules.get(module), "__dict__", ()):
            globals()[name] = getattr(sys.modules[module], name)
    for name in [*_MODULES, "_restore", "_restore_attributes", "_restore_shared"]:
        if name in globals():
            _pickles.publish(globals()[name], name)


if TYPE_CHECKING:
    from fastonnx import interop as interop
    from fastonnx._public import *  # noqa: F403
else:  # a type checker would take any misspelt name for one that `__getattr__` gives
    __all__ = sorted(_PUBLIC)

    def __getattr__(name):
        """Import a name on first use, so that a program which only loads starts quickly."""
        if name == "interop":
            return import_module("fastonnx.interop")
        if name not in _MODULES:
            raise AttributeError(f"module 'fastonnx' has no attribute {name!r}")
        value = getattr(import_module(_MODULES[name]), name)
        _publish()
        return value

    def __dir__():
        return [*__all__, "interop"]


_publish()
