"""Rules, and the driver that runs a set of them in one pass."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Sequence
from functools import cache, partial
from typing import Any, NamedTuple

from fastonnx.rewriting.node_view import ViewingAttempt, offer_until_taken
from fastonnx.rewriting.rewriter import Rewriter
from fastonnx.rewriting.values import RuleNode

Attempt = Callable[[int], object]
"""Tries a rule at a node, and returns something true if it has changed the model."""


class Rule(NamedTuple):
    """A change to try at each node of some operators. `rule` makes one.

    Attributes:
        roots: Those operators, each as `Op` or `domain::Op`. None stands for all.
        start: Gives the attempt for one pass over a model.
        is_exact: It keeps what each value is. Such a rule is offered only rewritable nodes.
    """

    roots: Collection[str] | None
    start: Callable[[Rewriter], Attempt]
    is_exact: bool = True


def rule(*roots: str, needs_constant: bool = False) -> Callable[[Callable[[RuleNode], Any]], Rule]:
    """Make an exact rule of a function over a node of these operators; of any, if none is given.

    The function returns something false to leave the node alone, or else what the method returns
    with which it has changed the node. To read a setting that is no constant leaves it alone too.

    Args:
        needs_constant: Skip a node that reads no initializer or Constant, which saves the call.
    """

    def make(function: Callable[[RuleNode], Any]) -> Rule:
        return Rule(roots or None, partial(ViewingAttempt, function, needs_constant))

    return make


def apply_rules(
    rewriter: Rewriter, rules: Sequence[Rule], nodes: list[int] | None = None, *, sweep: bool = True
) -> int:
    """Offer each node to the rules for its operator until one takes it, and count the changes.

    Args:
        nodes: Those to visit, in order. By default all that may be changed, in an order that runs.
        sweep: Drop at once what a change leaves unread, so that later rules do not see it.
    """
    changes, roots = 0, _all_roots(rules)
    started = [(rule, rule.start(rewriter)) for rule in rules]

    @cache
    def attempts(operator: str) -> list[tuple[Attempt, bool]]:
        fitting = (pair for pair in started if pair[0].roots is None or operator in pair[0].roots)
        return [(attempt, rule.is_exact) for rule, attempt in fitting]

    nodes = rewriter.walk()[1] if nodes is None else nodes
    remaining = iter(nodes if roots is None else rewriter.of_kinds(nodes, roots))
    while offer_until_taken(rewriter, remaining, attempts):
        changes += 1
        if sweep:
            rewriter.sweep()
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
