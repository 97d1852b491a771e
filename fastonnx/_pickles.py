"""Keeps pickles loading wherever the code moves: new ones name `fastonnx`, and nothing in it."""

import sys
from types import ModuleType
from typing import Any, ForwardRef

# The first release's pickles name these modules, which are gone.
_RETIRED = """
    _core.attribute _core.attribute_types _core.dtypes _core.entries _core.events _core.node
    _core.places _core.tensor interop.sessions reading.batch reading.loading reading.scanning
    reading.streaming reading.summary transforms.assignments transforms.changes
    transforms.comparison transforms.dataflow transforms.dims transforms.extraction
    transforms.ordering transforms.partitioning transforms.renaming transforms.rewriting
    transforms.translation validation.checking validation.profile validation.report writing.builder
    writing.builder.graphs writing.saving writing.weight_files writing.weights
"""


def publish(value: Any, name: str, module: str = "fastonnx") -> None:
    """Have a class or function go by its public name, which is the one that pickle stores."""
    home = value.__module__
    if home == module:  # a compiled class names itself, as it cannot be changed from here
        return
    # `typing` looks a class's annotations up in its module, so they must remember the true one.
    hints = value.__annotations__ if isinstance(value, type) else {}
    for key, hint in hints.items():
        if isinstance(hint, str | ForwardRef):
            text = hint if isinstance(hint, str) else hint.__forward_arg__
            hints[key] = ForwardRef(text, module=home, is_class=True)
    value.__module__, value.__qualname__ = module, name


class _Retired(ModuleType):
    def __getattr__(self, name: str) -> Any:
        if name == "_unpickled":  # what a Profile was made by
            return lambda fields: self.Profile(**fields)
        if name.startswith("_"):
            raise AttributeError(name)
        name = "_restore_attributes" if name == "attribute_map" else name
        return getattr(sys.modules["fastonnx"], name)


for _name in _RETIRED.split():
    sys.modules[f"fastonnx.{_name}"] = _Retired(f"fastonnx.{_name}")
