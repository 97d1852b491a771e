"""The checks and the last touches with which a `Rewriter` gives its model."""

from collections.abc import Collection, Mapping
from itertools import islice
from typing import NamedTuple, Self, TypeVar

from fastonnx._core.graph.bodies import label
from fastonnx._core.graph.index import Body, Editor
from fastonnx._core.schema.domains import canonical_domain
from fastonnx._faults import Fault
from fastonnx._text import listed, quote
from fastonnx.diagnostics import Code
from fastonnx.model.function import Function
from fastonnx.model.model import Model

_Importer = TypeVar("_Importer", Model, Function)

_DANGLING = Fault(
    Code.UNDEFINED_VALUE,
    "nothing defines {names}, but {readers}",
    "give the readers another value with replace_uses, or remove them too",
)
_MAX_READERS = 5


class StartingState(NamedTuple):
    """How many bodies and values an editor began with, and the values that nothing defined."""

    body_count: int
    value_count: int
    undefined: frozenset[int]

    @classmethod
    def of(cls, editor: Editor) -> Self:
        """Describe an editor that has taken no edit yet."""
        return cls(len(editor.bodies), editor.value_count, frozenset(editor.undefined()))


def require_defined(editor: Editor, source: StartingState, dropped: Collection[int]) -> None:
    """Raise if an edit has removed a value that a node still reads, other than a dropped one."""
    readers = {
        node: value
        for value in editor.undefined()
        if value not in source.undefined and not editor.owner(value).is_draft
        for node, _ in editor.uses(value)
        if node not in dropped
    }
    if readers:
        shown = [_reading(editor, *pair) for pair in islice(readers.items(), _MAX_READERS)]
        more = [f"{len(readers) - len(shown):,} more"] if len(readers) > len(shown) else []
        names = listed(editor.names(dict.fromkeys(readers.values())))
        raise _DANGLING.error(names=names, readers=", ".join(shown + more))


def _reading(editor: Editor, node: int, value: int) -> str:
    name = quote(editor.name(value))
    if editor.is_output(node):
        return f"{name} is an output of {editor.path(editor.body(node))}"
    return f"{label(editor, node)} reads {name}"


def misdeclared(editor: Editor, source: StartingState) -> dict[int, None]:
    """Return the new values that bear the name of a declaration left over in the source."""
    bodies = (body for body in editor.bodies[: source.body_count] if body.is_edited)
    values = (value for body in bodies for value in editor.described(body, body.record.value_info))
    return dict.fromkeys(value for value in values if value >= source.value_count)


def without_functions(model: Model, editor: Editor, unused: set[Body]) -> Model:
    """Leave out some functions, and the domains that only they were in."""
    if not unused:
        return model
    gone = {key for key, body in editor.functions.items() if body in unused}
    kept = [
        f for f in model.functions if (canonical_domain(f.domain), f.name, f.overload) not in gone
    ]
    bodies = {editor.main, *editor.functions.values()} - unused
    used = {operator.domain for body in bodies for operator in editor.operators_in(body)}
    domains = {key[0] for key in gone} - used - {"", *(f.domain for f in kept)}
    opsets = {domain: version for domain, version in model.opsets.items() if domain not in domains}
    return model.replace(functions=kept, opsets=opsets or model.opsets)


def with_opsets(model: Model, versions: Mapping[str, int]) -> Model:
    """Give the model and its functions these versions of the domains that they import."""

    def updated(importer: _Importer) -> _Importer:
        own = importer.opsets.items()
        return importer.replace(opsets={d: versions.get(canonical_domain(d), v) for d, v in own})

    if not versions:
        return model
    return updated(model).replace(functions=[*map(updated, model.functions)])
