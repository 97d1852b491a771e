"""Compares two models by meaning."""

from collections import Counter
from collections.abc import Mapping, Sequence

from fastonnx._core.graph.index import Body
from fastonnx._core.schema.domains import canonical_domain
from fastonnx._faults import bounded_depth
from fastonnx._text import quote
from fastonnx.analysis.comparing.attributes import attribute_values
from fastonnx.analysis.comparing.change_log import ChangeLog, aligned
from fastonnx.analysis.comparing.changes import Diff
from fastonnx.analysis.comparing.declarations import declaration_text, declared_type
from fastonnx.analysis.comparing.graph_comparison import GraphComparison
from fastonnx.analysis.comparing.sides import ComparedModel
from fastonnx.io.writing.origins import external_in
from fastonnx.model.function import Function
from fastonnx.model.graph import Graph
from fastonnx.model.model import Model, require_model
from fastonnx.model.ranges import require_proportion
from fastonnx.model.training import TrainingInfo
from fastonnx.model.value_info import ValueInfo

_FIELDS = (
    "ir_version",
    "producer_name",
    "producer_version",
    "domain",
    "model_version",
    "doc_string",
)
_TRAINING_GRAPHS = "initialization", "algorithm"


def diff(a: Model, b: Model, *, atol: float = 0.0, rtol: float = 0.0) -> Diff:
    """Find the changes from `a` to `b`: interface, opsets, metadata, nodes, attributes, weights.

    How a tensor is stored is no difference, nor are the order of nodes, the names of nodes and
    of inner values, `value_info`, or an attribute at its default. Weights are read in pieces.

    Args:
        atol, rtol: Floating-point elements of tensors are equal within `atol + rtol * abs(b)`.

    Raises:
        OnnxError: A graph has a cycle or defines a value twice, or a weight cannot be read.
    """
    require_model(a)
    require_model(b)
    if not (atol >= 0 and rtol >= 0):
        raise ValueError(f"tolerances must be 0 or more, not atol={atol} and rtol={rtol}")
    for model in a, b:
        require_proportion(external_in(model), distinct=True)
    log = ChangeLog(atol, rtol)
    log.mappings("model", "", _facts(a), _facts(b))
    _headers(log, a, b, "")
    with bounded_depth():
        a, b = map(_with_training_graphs, (a, b))
        operators: dict[str, int] = {}
        _bodies(
            GraphComparison(log, ComparedModel(a, operators), ComparedModel(b, operators)), a, b
        )
    return Diff(tuple(log.changes))


def _with_training_graphs(model: Model) -> Model:
    """Put an empty graph for each that is absent, which means the same."""
    steps = [
        step.replace(**{field: getattr(step, field) or Graph() for field in _TRAINING_GRAPHS})
        for step in model.training_info
    ]
    return model.replace(training_info=steps) if steps else model


def _facts(model: Model) -> dict[str, object]:
    facts = {name: getattr(model, name) for name in _FIELDS}
    devices = {f"configuration {c.name}": str(c) for c in model.configurations}
    return facts | devices | {"training_info": len(model.training_info)}


def _headers(log: ChangeLog, a: Model | Function, b: Model | Function, scope: str) -> None:
    opsets = ({canonical_domain(d) or "ai.onnx": v for d, v in x.opsets.items()} for x in (a, b))
    log.mappings("opset", scope, *opsets)
    log.mappings("metadata", scope, a.metadata, b.metadata)


def _bodies(comparison: GraphComparison, a: Model, b: Model) -> None:
    _named_graphs(comparison, comparison.a.index.main, comparison.b.index.main, "")
    for name, ours, theirs in aligned(_functions(a), _functions(b)):
        if ours is not None and theirs is not None:
            _function(comparison, ours, theirs, f"function {quote(name)}")
        else:
            comparison.log.note("function", name, "", ours and str(ours), theirs and str(theirs))
    for position, pair in enumerate(zip(a.training_info, b.training_info, strict=False)):
        _training(comparison, *pair, f"training_info[{position}]")


def _named_graphs(comparison: GraphComparison, ours: Body, theirs: Body, scope: str) -> None:
    """Compare graphs whose callers know their inputs and outputs by name."""
    log, a, b = comparison.log, ours.record, theirs.record
    log.mappings("metadata", f"{scope} graph".strip(), a.metadata, b.metadata)
    before, after = (
        [info for value, info in body.inputs.values() if info and model.weight(value) is None]
        for model, body in ((comparison.a, ours), (comparison.b, theirs))
    )
    inputs = _interface(log, "input", before, after, scope)
    outputs = _interface(log, "output", a.outputs, b.outputs, scope)
    ends = (
        [(comparison.a.index.find(ours, x), comparison.b.index.find(theirs, y)) for x, y in names]
        for names in (inputs, outputs)
    )
    comparison.bodies(ours, theirs, scope, *ends)


def _interface(
    log: ChangeLog, subject: str, a: Sequence[ValueInfo], b: Sequence[ValueInfo], scope: str
) -> list[tuple[str, str]]:
    """Pair values by name. One that another has replaced in the same position was renamed."""
    ours, theirs = _by_occurrence(a), _by_occurrence(b)
    renamed = {
        x: y for x, y in zip(ours, theirs, strict=False) if x not in theirs and y not in ours
    }
    ours = {renamed.get(name, name): value for name, value in ours.items()}
    pairs = []
    for (name, _), x, y in aligned(ours, theirs):
        if x is None or y is None or (x.name, declared_type(x)) != (y.name, declared_type(y)):
            log.note(subject, name, scope, x and declaration_text(x), y and declaration_text(y))
        if x is not None and y is not None:
            pairs.append((x.name, y.name))
    before, after = [k[0] for k in ours if k in theirs], [k[0] for k in theirs if k in ours]
    if before != after:
        log.note("model", f"order of {subject}s", scope, before, after)
    return pairs


def _by_occurrence(values: Sequence[ValueInfo]) -> dict[tuple[str, int], ValueInfo]:
    counts: Counter[str] = Counter()
    numbered = {}
    for value in values:
        counts[value.name] += 1
        numbered[value.name, counts[value.name]] = value
    return numbered


def _functions(model: Model) -> Mapping[str, Function]:
    return {f"{f.domain}::{f.name}:{f.overload}".removesuffix(":"): f for f in model.functions}


def _function(comparison: GraphComparison, a: Function, b: Function, scope: str) -> None:
    _headers(comparison.log, a, b, scope)
    names = (dict.fromkeys(function.attribute_names, "no default") for function in (a, b))
    comparison.log.mappings("attribute", scope, *names)
    roots = comparison.a.roots, comparison.b.roots
    comparison.attributes(
        attribute_values(a.attribute_defaults), attribute_values(b.attribute_defaults), scope, roots
    )
    comparison.positional(roots[0][a], roots[1][b], scope)


def _training(comparison: GraphComparison, a: TrainingInfo, b: TrainingInfo, scope: str) -> None:
    for field in _TRAINING_GRAPHS:
        bodies = comparison.a.roots[getattr(a, field)], comparison.b.roots[getattr(b, field)]
        _named_graphs(comparison, *bodies, f"{scope}.{field}")
    for field in "initialization_binding", "update_binding":
        comparison.log.mappings(
            "metadata", f"{scope}.{field}", getattr(a, field), getattr(b, field)
        )
