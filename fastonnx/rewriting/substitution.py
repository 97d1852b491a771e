"""`substitute`: a rule that replaces each match of a pattern."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from copy import copy
from functools import cache, cached_property
from inspect import signature
from typing import Any

from fastonnx._core.records.node import Node
from fastonnx._core.schema.dtypes import DataType
from fastonnx.model.model import Model, require_model
from fastonnx.rewriting.builder.draft import Draft
from fastonnx.rewriting.builder.edits import records
from fastonnx.rewriting.builder.graphs import GraphBuilder
from fastonnx.rewriting.builder.workspace import Workspace
from fastonnx.rewriting.matching import Found, Matcher
from fastonnx.rewriting.patterns import Pattern, PatternParameters, results
from fastonnx.rewriting.rewriter import Rewriter
from fastonnx.rewriting.rules import Rule, apply_rules

_Function = Callable[..., Any]


class Match:
    """A place where a pattern was found.

    Attributes:
        builder: That of the graph or function in which it lies.
        inputs: The value of each positional parameter, in their order; None for one left out.
        attributes: What each keyword-only parameter stands for, by its name.
    """

    def __init__(self, builder: GraphBuilder, found: Found, parameters: PatternParameters) -> None:
        self.builder, self._found = builder, found
        inputs: list[Any] = [name or None for name in builder._draft.editor.names(found.inputs)]
        self.attributes: dict[str, Any] = {}
        for variable, (setting, node) in found.variables.items():
            if not variable.is_value:
                self.attributes[variable.name] = setting
            elif setting is not None:
                inputs[parameters.values.index(variable.name)] = self._as_input(setting, node)
        self.inputs = tuple(inputs)

    @cached_property
    def nodes(self) -> tuple[Node, ...]:
        """The model's nodes, in the order in which the pattern made its own. None is a Constant."""
        return tuple(records(self.builder._draft, self._found.nodes))

    def __repr__(self) -> str:
        return f"Match({list(self.nodes)}, inputs={self.inputs})"

    def _as_input(self, setting: Any, node: int) -> str:
        """Store an attribute as the constant that later opsets take in its place."""
        draft = self.builder._draft
        if isinstance(setting, float):  # a bound or a fill, in the type of the node's data
            dtype = draft.rewriter.types.dtype(draft.editor.inputs(node)[0])
            return self.builder.initializer(setting, dtype)
        is_count = draft.editor.operator(node).id == "TopK"
        dtype = None if setting != () else DataType.INT64
        return self.builder.initializer([setting] if is_count else setting, dtype)


class _ReplacementDraft(Draft):
    """Puts each setting where the opset keeps it, so that one replacement serves at any."""

    def add_node(
        self,
        op_type: str,
        inputs: Sequence[Any],
        attributes: Mapping[str, Any] | None,
        outputs: Sequence[str],
        domain: str = "",
        name: str = "",
    ) -> tuple[str, ...]:
        places = self.operands(domain, op_type)
        if places and places.settings and isinstance(inputs, list | tuple):
            given = [None if isinstance(entry, str) and not entry else entry for entry in inputs]
            inputs, attributes = places.place(given, attributes or {})
            for key, setting in attributes.items():
                if (operand := places.renamed.get(key, key)) in places.settings:
                    attributes[key] = self.setting(places, operand, setting)
        elif isinstance(inputs, list | tuple) and inputs and inputs[-1] is None:
            inputs = list(inputs)
            while inputs and inputs[-1] is None:
                inputs.pop()
        return super().add_node(op_type, inputs, attributes, outputs, domain, name)


class _Substitution:
    """A pattern, a guard and a replacement for one model. Call it with a node to try them there."""

    def __init__(
        self,
        rewriter: Rewriter,
        pattern: _Function,
        replacement: _Function,
        where: Callable[[Match], Any] | None,
    ) -> None:
        _require_parameters(replacement, PatternParameters.of(pattern))
        self._rewriter, self._replacement, self._where = rewriter, replacement, where
        self._pattern_at = cache(lambda opsets: Pattern(pattern, dict(opsets)))
        self.pattern = self._pattern_at(frozenset(rewriter.editor.main.opsets.items()))
        self.matcher = Matcher(rewriter)
        self._main = GraphBuilder._over(
            _ReplacementDraft(Workspace(rewriter), rewriter.editor.main)
        )
        self._bodies: dict[object, tuple[Pattern, GraphBuilder]] = {}

    def __call__(self, root: int) -> bool:
        editor = self._rewriter.editor
        body = editor.body(root)
        if body not in self._bodies:
            self._bodies[body] = (
                self._pattern_at(frozenset(body.opsets.items())),
                GraphBuilder._within(self._main, body),
            )
        pattern, builder = self._bodies[body]
        for found in self.matcher.matches(pattern, root):
            first_new = editor.value_count
            match = Match(builder, found, pattern.parameters)
            if self._where is None or self._where(match):
                self._replace(match, first_new)
                return True
        return False

    def _replace(self, match: Match, first_new: int) -> None:
        draft, found = match.builder._draft, match._found
        returned = self._replacement(match.builder, *match.inputs, **match.attributes)
        values = [draft.value(name) for name in results(returned, "replacement")]
        if len(values) != len(found.results):
            raise ValueError(
                f"the pattern returns {len(found.results)} and the replacement {len(values)} values"
            )
        pairs = list(zip(found.results, values, strict=True))
        standing = self._rewriter.replace_values(found.nodes, pairs, first_new)
        for made, now in zip(values, standing, strict=True):
            if made != now:  # the replacement may have kept its name for a later match
                draft.successors[made] = now
        self._rewriter.note_edit(list(zip(found.results, standing, strict=True)))


def substitute(
    model: Model,
    pattern: Callable[..., Any],
    replacement: Callable[..., Any],
    *,
    where: Callable[[Match], Any] | None = None,
) -> Model:
    """Replace each match of a pattern, in every graph and function. Warn if there is none.

    Both functions take a `GraphBuilder` and then the same parameters, and return a value or a
    tuple of them. A positional parameter stands for a value, which may be left out if it defaults
    to None. A keyword-only one stands for an attribute, or for all the attributes of a node.

    Commutative inputs match in any order, constants by value, and an attribute that the pattern
    leaves out only at its default. An operand such as `axes` may be written as an attribute or as
    an input, whatever the opset. A match is left alone if one of its inner values is read
    elsewhere. What a replacement adds is not matched again.

    Args:
        where: Given a match, with its `nodes`, `inputs`, `attributes` and `builder`, says whether
            to replace it.

    Raises:
        InvalidModelError: The pattern has an operator that does not exist.
    """
    require_model(model)
    rewriter = Workspace.editing(model).rewriter
    editor = rewriter.editor
    # Inner graphs go first, while each value that they read is still in view under its name.
    nodes = [node for body in reversed(editor.bodies) for node in editor.nodes(body)]
    attempt = _Substitution(rewriter, pattern, replacement, where)
    attempt.pattern.require_known(lambda operator: rewriter.of_kinds(nodes, [operator]))
    rule = Rule([attempt.pattern.steps[0].operator], lambda _: attempt, is_exact=False)
    if apply_rules(rewriter, [rule], nodes, sweep=False):
        return rewriter.model(sort=True)
    if not attempt.matcher.has_matched:
        reason = attempt.matcher.explanation(attempt.pattern)
        warnings.warn(f"the pattern matches nothing: {reason}", stacklevel=2)
    return copy(model)  # a copy outlives its closing


def _require_parameters(replacement: _Function, parameters: PatternParameters) -> None:
    try:
        signature(replacement).bind(0, *parameters.values, **dict.fromkeys(parameters.attributes))
    except TypeError:
        names = [*parameters.values, *parameters.attributes]
        message = f"the replacement must take a builder and the pattern's parameters {names}"
        raise TypeError(message) from None
