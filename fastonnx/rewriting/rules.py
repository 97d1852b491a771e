"""Rules, and the driver that runs a set of them in one pass."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any, NamedTuple

from fastonnx.ops.view import NotConstant
from fastonnx.rewriting.rewriter import Rewriter
from fastonnx.rewriting.values import RuleNode

Attempt = Callable[[int], object]
"""Tries a rule at a node, and returns something true if it has changed the model."""


class Rule(NamedTuple):
    """A change to try at each node of some operators. `rule` and `pattern_rule` make one.

    Attributes:
        roots: Those operators, each as `Op` or `domain::Op`. None stands for all.
        start: Gives the attempt for one pass over a model.
        is_exact: It keeps what each value is. Such a rule is offered only rewritable nodes.
    """

    roots: Collection[str] | None
    start: Callable[[Rewriter], Attempt]
    is_exact: bool = True


def rule(*roots: str) -> Callable[[Callable[[RuleNode], Any]], Rule]:
    """Make an exact rule of a function over a node of these operators; of any, if none is given.

    The function returns something false to leave the node alone, or else what the method returns
    with which it has changed the node. To read a setting that is no constant leaves it alone too.
    """

    def make(function: Callable[[RuleNode], Any]) -> Rule:
        def start(rewriter: Rewriter) -> Attempt:
            return lambda node: function(RuleNode(rewriter, node))

        return Rule(roots or None, start)

    return make


def apply_rules(
    rewriter: Rewriter,
    rules: Sequence[Rule],
    nodes: list[int] | None = None,
    *,
    revisit: int = 0,
    sweep: bool = True,
) -> int:
    """Offer each node to the rules for its operator until one takes it, and count the changes.

    Args:
        nodes: Those to visit, in order. By default all that may be changed, in an order that runs.
        revisit: The nodes that a rule adds or rewrites are visited next, this many levels deep.
        sweep: Drop at once what a change leaves unread, so that later rules do not see it.
    """
    editor, changes = rewriter.editor, 0
    started = [(rule, rule.start(rewriter)) for rule in rules]
    by_operator: dict[str, list[tuple[Attempt, bool]]] = {}
    roots = _all_roots(rules)

    def candidates(among: list[int]) -> list[int]:
        return among if roots is None else rewriter.of_kinds(among, roots)

    levels = [iter(candidates(rewriter.walk()[1] if nodes is None else nodes))]
    while levels:
        for node in levels[-1]:
            operator = editor.operator(node).id
            if operator not in by_operator:
                by_operator[operator] = [
                    (attempt, rule.is_exact)
                    for rule, attempt in started
                    if rule.roots is None or operator in rule.roots
                ]
            first_node = editor.node_count
            if _offer(rewriter, node, by_operator[operator]):
                changes += 1
                if sweep:
                    rewriter.sweep()
                if len(levels) <= revisit:
                    levels.append(iter(candidates([*range(first_node, editor.node_count)])))
                    break
        else:
            levels.pop()
    if sweep:
        rewriter.sweep()
    return changes


def _all_roots(rules: Iterable[Rule]) -> set[str] | None:
    roots: set[str] = set()
    for rule in rules:
        if rule.roots is None:
            return None
        roots.update(rule.roots)
    return roots


def _offer(rewriter: Rewriter, node: int, attempts: list[tuple[Attempt, bool]]) -> bool:
    editor = rewriter.editor
    is_rewritable = None
    for attempt, is_exact in attempts:
        if is_exact and not (is_rewritable := is_rewritable or rewriter.is_rewritable(node)):
            continue
        first_new = editor.value_count
        try:
            is_changed = attempt(node)
        except NotConstant:
            is_changed = False
        if editor.value_count > first_new:  # so that what it has added and not used is dropped
            editor.released.extend(range(first_new, editor.value_count))
        if is_changed:
            return True
    return False
