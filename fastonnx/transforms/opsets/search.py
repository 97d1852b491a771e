"""Lowers the nodes that a target cannot take, each by the way that ends in the fewest nodes."""

from __future__ import annotations

from collections.abc import Callable, Mapping

from fastonnx._core.graph.bodies import root_of
from fastonnx._core.graph.calls import CallGraph
from fastonnx.model.model import Model
from fastonnx.rewriting.inlining import inline_budget, inline_calls
from fastonnx.rewriting.opsets.converter import Converter, Obstacle
from fastonnx.rewriting.rewriter import Rewriter
from fastonnx.rewriting.values import RuleNode
from fastonnx.rewriting.writer import Declined
from fastonnx.transforms.lowering import Proposal, Way, lowerings
from fastonnx.transforms.opsets.fallbacks import fallbacks

Objection = Callable[[Rewriter, int], str | None]
"""Says why a target will not have a node that is valid at its opset, or returns None."""

_MAX_DEPTH = 8  # of ways within ways


class LoweringConverter(Converter):
    """Converts by steps, and lowers a node where those fail or the target objects to it."""

    def __init__(
        self, rewriter: Rewriter, opsets: Mapping[str, int], objection: Objection | None
    ) -> None:
        super().__init__(rewriter, opsets)
        self._objection = objection
        self._open: list[tuple[str, Way]] = []
        self._best_ways: dict[object, Way] = {}

    def can_stay(self, node: int) -> bool:
        return self._objection is None and super().can_stay(node)

    def convert(self, node: int) -> None:
        editor = self.editor
        if editor.is_removed(node):
            return
        try:
            if self._objection and (objection := self._objection(self.rewriter, node)):
                raise Declined(objection)
            added = self.move(node)
        except Declined as reason:
            # In a function, types are not known. It is inlined instead.
            if self.rewriter.attributes(node) is None or root_of(editor.body(node)).is_function:
                raise
            self._lower(node, str(reason))
        else:
            self.convert_all(added)

    def _lower(self, node: int, reason: str) -> None:
        editor, source = self.editor, RuleNode(self.rewriter, node)
        if not self._open and self._dissolve(source):
            return
        ways = [*fallbacks(source.operator), *lowerings(source.operator)]
        ways = [way for way in ways if (source.operator, way) not in self._open]
        facts = tuple(map(self.rewriter.fact, editor.inputs(node)))
        form = editor.operator(node), id(source.attributes), facts, tuple(self._open)
        proposals, failures = dict[Way, Proposal](), list[str]()
        known_best = self._best_ways.get(form)
        for way in sorted(ways, key=lambda way: way is not known_best):
            if len(self._open) == _MAX_DEPTH or known_best in proposals:
                break
            try:
                proposals[way] = self._proposed(source, way)
            except Declined as failure:
                failures.append(str(failure))
        if not proposals:
            failures = [failure for failure in failures if failure]
            raise Declined(f"{reason}; to be replaced, {failures[-1]}" if failures else reason)
        best = self._best_ways[form] = min(proposals, key=lambda way: len(proposals[way].nodes))
        for way, proposal in proposals.items():
            if way is not best:
                proposal.discard()
        proposals[best].commit()
        self.rewriter.sweep()

    def _dissolve(self, node: RuleNode) -> bool:
        """Replace a Constant or an Identity by no node at all, and return whether that worked."""
        rewriter, value = self.rewriter, node.result.id
        if node.operator == "Constant" and not rewriter.is_returned(value):
            if (tensor := rewriter.constant(value)) is not None:
                rewriter.replace_with_constants(node.id, [tensor])
        elif node.operator == "Identity" and not rewriter.is_returned(value):
            node.replace_with(node.inputs[0])
        return self.editor.is_removed(node.id)

    def _proposed(self, source: RuleNode, way: Way) -> Proposal:
        """Return a way's proposal, with all its nodes converted."""
        proposal = Proposal(source, way)
        self._open.append((source.operator, way))
        try:
            self.convert_all(proposal.nodes)
        except Declined:
            proposal.discard()
            raise
        finally:
            self._open.pop()
        return proposal


def converted(
    model: Model, opsets: Mapping[str, int], objection: Objection | None = None
) -> tuple[Converter, list[Obstacle]]:
    """Convert a model. A function that cannot be converted for all its calls at once is inlined."""
    rewriter = Rewriter(model, runtime_operators=True)
    converter = LoweringConverter(rewriter, opsets, objection)
    obstacles = converter.run()
    bodies = {root_of(rewriter.editor.body(obstacle.node)) for obstacle in obstacles}
    blocked = {identity for identity, body in rewriter.editor.functions.items() if body in bodies}
    if not blocked:
        return converter, obstacles
    rewriter = Rewriter(model, runtime_operators=True)
    editor = rewriter.editor
    wanted = CallGraph(editor).with_callers(editor.functions[identity] for identity in blocked)
    inline_calls(rewriter, inline_budget(editor.node_count), wanted)
    rewriter.unused_functions |= wanted - CallGraph(editor).used()
    # Nodes have new numbers and no facts by now, so the conversion starts from a model again.
    converter = LoweringConverter(
        Rewriter(rewriter.model(), runtime_operators=True), opsets, objection
    )
    return converter, converter.run()
