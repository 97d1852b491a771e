"""Renames values, by the rules of lexical scope."""

from collections.abc import Mapping

from fastonnx._core.graph.index import Index
from fastonnx._core.records.members import checked
from fastonnx._faults import Fault
from fastonnx._text import quote
from fastonnx.analysis.names import known_values
from fastonnx.diagnostics import Code
from fastonnx.model.model import Model, require_model
from fastonnx.rewriting.assembly import Assembly

_NAME_TAKEN = Fault(
    Code.DUPLICATE_VALUE,
    "{old} cannot become {new}, because another value would have that name too",
    "choose another name, or rename the other value in the same call",
)
_EMPTY_NAME = Fault(
    Code.EMPTY_NAME, "{old} cannot get an empty name, which stands for an omitted value"
)


def rename_values(model: Model, names: Mapping[str, str]) -> Model:
    """Rename values of the main graph, all at once, so that two can swap.

    Subgraphs that capture a value follow, and those that shadow it keep their own. A value of a
    subgraph that already has one of the new names gets a number added.

    Raises:
        InvalidModelError: An old name does not exist, or a new one is empty or taken.
    """
    require_model(model)
    index = Index(model)
    olds = zip(names, known_values(index, names), strict=True)
    changes = {v: checked("ValueInfo", "name", names[old]) for old, v in olds if names[old] != old}
    taken: set[str] = set()
    for value, new in changes.items():
        other = index.find(index.main, new)
        if not new:
            raise _EMPTY_NAME.error(old=quote(index.name(value)))
        if new in taken or (index.is_defined(other) and other not in changes):
            raise _NAME_TAKEN.error(old=quote(index.name(value)), new=quote(new))
        taken.add(new)
    return Assembly(index, changes).model()
