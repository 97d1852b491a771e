"""Labels nodes by patterns, for `partition --label`."""

from collections.abc import Callable

from fastonnx._core.graph.index import Index, needed_in
from fastonnx._core.records.node import Node
from fastonnx._text import quote
from fastonnx.cli.failures import UsageError
from fastonnx.cli.listing import matcher
from fastonnx.model.model import Model
from fastonnx.render.scopes import stated_scope, torch_module
from fastonnx.transforms.cutting.assignments import assignment
from fastonnx.transforms.cutting.repeats import producers

UNLABELLED = "rest"


def assign_by_pattern(model: Model, rules: list[tuple[str, str]]) -> Callable[[Node], str]:
    """Give each node the label of the first pattern that it matches.

    In a model with name scopes, a node that has none goes with its first reader, unless a pattern
    other than `*` asks for it.
    """
    tests = [(label, _node_matcher(pattern), not pattern.strip("*")) for label, pattern in rules]
    for (_, pattern), (_, matches, _) in zip(rules, tests, strict=True):
        if not any(map(matches, model.graph.nodes)):
            raise UsageError(f"no node's name matches {quote(pattern)}")
    index = Index(model)
    live = needed_in(index, index.main, index.results(index.main))
    records = dict(zip(live, index.records(live), strict=True))
    loose = {node for node, record in records.items() if stated_scope(record) is None}
    followers = loose if len(loose) < len(live) else set()
    labels: dict[int, str] = {}
    for node in reversed(live):
        matching = (
            (label, takes_all) for label, matches, takes_all in tests if matches(records[node])
        )
        label, is_default = next(matching, (UNLABELLED, True))
        if not (is_default and node in labels):
            labels[node] = label
        labels |= dict.fromkeys(followers.intersection(producers(index, node)), labels[node])
    return assignment(index, labels, UNLABELLED)


def _node_matcher(pattern: str) -> Callable[[Node], bool]:
    matches = matcher([pattern])

    def test(node: Node) -> bool:
        if matches(node.name):
            return True
        module = torch_module(node)
        return matches(module) if module else False

    return test
