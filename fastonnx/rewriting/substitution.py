"""Replaces each match of a pattern."""

from collections.abc import Callable
from copy import copy
from functools import cached_property
from inspect import signature
from typing import Any

from fastonnx._core.records.node import Node
from fastonnx._core.schema.dtypes import DataType
from fastonnx.model.model import Model, require_model
from fastonnx.rewriting.builder.draft import Draft
from fastonnx.rewriting.builder.edits import records
from fastonnx.rewriting.builder.graphs import GraphBuilder
from fastonnx.rewriting.builder.workspace import Workspace
from fastonnx.rewriting.patterns import Found, Pattern, parameters, results


class Match:
    """A place where a pattern was found.

    Attributes:
        builder: That of the graph or function in which it lies.
        inputs: The value of each of the pattern's parameters, in their order.
    """

    def __init__(self, builder: GraphBuilder, found: Found) -> None:
        self.builder, self._found = builder, found
        self.inputs = tuple(builder._draft.editor.names(found.inputs))

    @cached_property
    def nodes(self) -> tuple[Node, ...]:
        """The model's nodes, in the order in which the pattern made its own. None is a Constant."""
        return tuple(records(self.builder._draft, self._found.nodes))

    def __repr__(self) -> str:
        return f"Match({list(self.nodes)}, inputs={self.inputs})"


def substitute(
    model: Model,
    pattern: Callable[..., Any],
    replacement: Callable[..., Any],
    *,
    where: Callable[[Match], Any] | None = None,
) -> Model:
    """Replace each match of a pattern, in every graph and function.

    Both functions take a `GraphBuilder` and then the same values, and return a value or a tuple
    of them. Commutative inputs match in any order, constants by value, and an attribute that the
    pattern leaves out only at its default. A match is left alone if one of its inner values is
    read elsewhere. What a replacement adds is not matched again.

    Args:
        where: Given a match, with its `nodes`, `inputs` and `builder`, says whether to replace it.
    """
    require_model(model)
    wanted = parameters(pattern, "pattern")
    if not _takes(replacement, len(wanted)):
        raise TypeError(f"the replacement must take a builder and the pattern's values {wanted}")
    work = Workspace(model, DataType.FLOAT)
    editor = work.editor
    main, limit = GraphBuilder._over(Draft(work, editor.main)), editor.node_count
    patterns: dict[int, Pattern] = {}
    # Inner graphs go first, while each value that they read is still in view under its name.
    for body in editor.bodies[::-1]:
        if id(body.opsets) not in patterns:
            patterns[id(body.opsets)] = Pattern(pattern, editor, dict(body.opsets))
        compiled = patterns[id(body.opsets)]
        roots = compiled.roots(body)
        builder = GraphBuilder._within(main, body) if roots else main
        for root in roots:
            for found in compiled.matches(root, body, limit):
                if _is_whole(builder._draft, found) and (not where or where(Match(builder, found))):
                    _replace(builder, found, replacement)
                    break
    return work.model() if work.edits else copy(model)  # a copy outlives its closing


def _takes(replacement: Callable[..., Any], count: int) -> bool:
    if not callable(replacement):
        return False
    try:
        signature(replacement).bind(*range(count + 1))
    except TypeError:
        return False
    return True


def _is_whole(draft: Draft, found: Found) -> bool:
    """Tell that no input of a match comes from one of its own results."""
    if len(found.results) == 1:
        return True
    ancestry = draft.work.ancestry(draft.body)
    return not any(ancestry.needed(value, found.nodes) for value in found.inputs)


def _replace(builder: GraphBuilder, found: Found, replacement: Callable[..., Any]) -> None:
    draft = builder._draft
    editor = draft.editor
    made = results(replacement(builder, *editor.names(found.inputs)), "replacement")
    if len(made) != len(found.results):
        raise ValueError(
            f"the pattern returns {len(found.results)} and the replacement {len(made)} values"
        )
    values = [draft.value(name) for name in made]
    for node in found.nodes:
        editor.remove_node(node)
    swaps = list(zip(found.results, values, strict=True))
    for old, new in swaps:
        editor.replace_uses(old, new)
    draft.work.note_edit(swaps)
