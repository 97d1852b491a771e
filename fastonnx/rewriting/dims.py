"""Fixes or renames the dimensions of a model that are not fixed yet."""

from collections.abc import Callable, Sequence
from functools import cache

from fastonnx._core.graph.bodies import label, node_path, root_of
from fastonnx._core.graph.calls import CallGraph
from fastonnx._core.graph.index import Body, Index
from fastonnx._core.records.walk import find_all
from fastonnx._core.shapes.constraints import is_exact
from fastonnx._faults import Fault, Site
from fastonnx.analysis.shapes.contradictions import cause
from fastonnx.analysis.shapes.facts import Facts
from fastonnx.analysis.shapes.mapping import inferred
from fastonnx.analysis.shapes.proved_facts import (
    ProvedFacts,
    SeparateFacts,
    reused_symbols,
    without_unproved,
)
from fastonnx.analysis.shapes.sizes import Dims, with_dims
from fastonnx.diagnostics import Code
from fastonnx.model.model import Model
from fastonnx.model.types import Dim, TensorType
from fastonnx.model.value_info import ValueInfo
from fastonnx.rewriting.inlining import inline_budget, inline_calls
from fastonnx.rewriting.redeclaration import Redeclaration
from fastonnx.rewriting.rewriter import Rewriter

_BREAKS_NODE = Fault(
    Code.SHAPE_MISMATCH,
    "{node} cannot run at these sizes: {cause}",
    "choose other sizes, or export the model again with these",
)
_BREAKS_SUBGRAPH = Fault(
    Code.SHAPE_MISMATCH,
    "{node} cannot run at these sizes: {cause}",
    "it is in a branch or a loop, but runtimes check those too when they load a model; leave the"
    " size free, or first turn the input that chooses the branch into an initializer",
)
_GUARD_IN_FUNCTION = Fault(
    Code.SHAPE_MISMATCH,
    "a branch of {node} cannot run at these sizes, and its function cannot be inlined to remove it",
    "runtimes check that branch when they load a model; leave the size free",
)


def set_free_dims(model: Model, dims: Dims) -> Model:
    """Do as `set_dims`, for axes that are not fixed."""
    sized = with_dims(model, dims)
    facts = _separate(sized, dims)
    original = cache(lambda: _separate(model, dims))
    _require_runnable(facts, original)
    redeclared = _redeclared(model, sized, dims, facts)
    if not any(branches.is_guard for branches in facts.branches.values()):
        return redeclared
    facts, original = _proved(sized, dims), cache(lambda: _proved(model, dims))
    _require_runnable(facts, original)  # a branch that is not proved dead stays, and must load
    if _guards(facts, in_functions=True):
        return _without_any_guard(redeclared, facts, dims)
    guards = _guards(facts)
    old_guards = set(_guards(original())) if guards else ()
    guards = [node for node in guards if node not in old_guards]
    return _without_guards(redeclared, facts, guards) if guards else redeclared


def _separate(model: Model, dims: Dims) -> Facts:
    """Infer a model, without taking axes to be equal because they share a symbol."""
    index = Index(model)
    facts = SeparateFacts(index, reused_symbols(index, dims))
    facts.infer(index.main)
    return facts


def _proved(model: Model, dims: Dims) -> Facts:
    """Infer a model so that a branch may be removed on the strength of it."""
    facts = ProvedFacts(Index(model), dims)
    facts.infer(facts.index.main)
    return facts


def _require_runnable(facts: Facts, original: Callable[[], Facts]) -> None:
    """Raise for the first node that the sizes break. Runtimes refuse one even in a branch."""
    broken = [finding for finding in facts.findings if finding.code and finding.node >= 0]
    old = {finding.node for finding in original().findings if finding.code} if broken else ()
    for finding in sorted(broken, key=lambda finding: finding.may_not_run):
        if finding.node not in old:
            index, node = facts.index, finding.node
            fault = _BREAKS_SUBGRAPH if finding.may_not_run else _BREAKS_NODE
            site = Site(path=node_path(index, node))
            raise fault.error(site, node=label(index, node), cause=cause(facts, finding))


def _guards(facts: Facts, *, in_functions: bool = False) -> list[int]:
    """Return the Ifs that keep all runs out of a branch that cannot run."""
    return [
        node
        for (node, call), branches in facts.branches.items()
        if (call != id(None)) == in_functions and branches.is_guard and branches.live
    ]


def _without_any_guard(model: Model, facts: Facts, dims: Dims) -> Model:
    """Inline the functions that lead to a guard, since each call may take another branch."""
    rewriter = Rewriter(model)
    editor, guards = rewriter.editor, set(_guards(facts, in_functions=True))
    guarded = CallGraph(editor).with_callers(root_of(editor.body(node)) for node in guards)
    inline_calls(rewriter, inline_budget(editor.node_count), guarded)
    model = rewriter.model()
    facts = _proved(model, dims)
    index = facts.index
    for node in _guards(facts, in_functions=True):
        site = Site(path=node_path(index, node))
        raise _GUARD_IN_FUNCTION.error(site, node=label(index, node))
    return _without_guards(model, facts, _guards(facts))


def _without_guards(model: Model, facts: Facts, guards: list[int]) -> Model:
    """Put each If's branch in its place. The model's nodes are numbered as those of `facts`."""
    rewriter = Rewriter(model)
    for node in guards:  # inner ones come first, as inference is done with them first
        (taken,) = facts.branches[node, id(None)].live
        branch = rewriter.editor.subgraphs(node)[facts.index.subgraphs(node).index(taken)]
        rewriter.splice(node, branch, {})
    return rewriter.model()


def _redeclared(model: Model, sized: Model, dims: Dims, separate: Facts) -> Model:
    """Return the sized model with declarations that agree with its facts."""
    # Only the model's own symbols may be written.
    facts = inferred(separate.index) if reused_symbols(separate.index, dims) else separate
    pairs = zip(find_all(sized, "ValueInfo"), find_all(model, "ValueInfo"), strict=True)
    before = {id(new): old.shape for new, old in pairs if new is not old}

    def corrected(value: int, info: ValueInfo) -> ValueInfo:
        is_fed = facts.index.is_input(value) and facts.index.owner(value) is facts.index.main
        if not is_fed and -1 in (info.shape or ()):
            # onnx takes -1 for a size, which then contradicts the size that it infers.
            loose = info.replace(shape=[None if n == -1 else n for n in info.shape or ()])
            return inferred_in(value, loose, before.get(id(info), info.shape))
        if value not in separate.contradicted and id(info) not in before:
            return info
        return inferred_in(value, info, before.get(id(info)))

    def inferred_in(value: int, info: ValueInfo, old_shape: Sequence[Dim] | None) -> ValueInfo:
        fact, shape = facts.fact(value), info.shape
        if fact.hinted or fact.shape is None or shape is None or facts.index.is_input(value):
            return info
        if not isinstance(info.type, TensorType):
            return info
        sizes = [facts.printer.axis(size) if is_exact(size) else None for size in fact.shape]
        sure = without_unproved(TensorType(fact.dtype, sizes), separate.fact(value))
        proved = sure.shape if isinstance(sure, TensorType) else None
        if proved is None and value not in separate.contradicted:
            return info
        if proved is None or value in separate.contradicted or len(shape) != len(proved):
            return info.replace(shape=proved)
        # Exporters declare false formulas, so what one comes to yields to what is proved.
        axes = zip(old_shape or (), shape, proved, strict=True)
        return info.replace(
            shape=[
                true if true is not None and was != new and was not in dims else new
                for was, new, true in axes
            ]
        )

    def change(body: Body, infos: Sequence[ValueInfo]) -> list[ValueInfo]:
        pairs = ((facts.index.find(body, info.name), info) for info in infos)
        return [corrected(v, info) if facts.index.is_defined(v) else info for v, info in pairs]

    return Redeclaration(facts, change).redeclared()
