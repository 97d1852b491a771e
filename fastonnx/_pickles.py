"""Keeps pickles loading wherever the code moves: new ones name `fastonnx`, and nothing in it."""

import sys
from types import ModuleType

# The first release's pickles name these modules, which are gone.
_RETIRED = """
    _core.attribute _core.attribute_types _core.dtypes _core.entries _core.events _core.node
    _core.places _core.tensor transforms transforms.assignments transforms.changes
    transforms.comparison transforms.dataflow transforms.dims transforms.extraction
    transforms.ordering transforms.partitioning transforms.renaming transforms.rewriting
    transforms.translation writing.builder writing.builder.graphs writing.weight_files
    writing.weights
"""


class _Retired(ModuleType):
    def __getattr__(self, name: str) -> object:
        if name.startswith("_"):
            raise AttributeError(name)
        name = "_restore_attributes" if name == "attribute_map" else name
        return getattr(sys.modules["fastonnx"], name)


for _name in _RETIRED.split():
    sys.modules[f"fastonnx.{_name}"] = _Retired(f"fastonnx.{_name}")
