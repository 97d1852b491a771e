"""The rules, in a module for each family of operators. `Context` says what a rule is."""

from importlib import import_module
from pkgutil import iter_modules

from fastonnx._core.shapes.families.registry import RULES

for _module in iter_modules(__path__):
    import_module(f"{__name__}.{_module.name}")

__all__ = ["RULES"]
