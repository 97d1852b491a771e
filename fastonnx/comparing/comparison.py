"""Compares two models by meaning."""

from collections.abc import Mapping, Sequence

from fastonnx._core.schema.domains import canonical_domain
from fastonnx._faults import bounded_depth
from fastonnx._text import quote
from fastonnx.comparing.changes import Diff
from fastonnx.comparing.graph_comparison import Wiring
from fastonnx.comparing.ledger import Ledger, aligned
from fastonnx.comparing.matching import Pairs
from fastonnx.comparing.sides import Side
from fastonnx.model.function import Function
from fastonnx.model.graph import Graph
from fastonnx.model.model import Model, require_model
from fastonnx.model.ranges import require_proportion
from fastonnx.model.training import TrainingInfo
from fastonnx.model.types import ShapedType
from fastonnx.model.value_info import ValueInfo
from fastonnx.writing.origins import external_in

_FIELDS = (
    "ir_version",
    "producer_name",
    "producer_version",
    "domain",
    "model_version",
    "doc_string",
)


def diff(a: Model, b: Model, *, atol: float = 0.0, rtol: float = 0.0) -> Diff:
    """Find the changes from `a` to `b`: interface, opsets, metadata, nodes, attributes, weights.

    How a tensor is stored is no difference, nor are the order of nodes, the names of nodes and
    of inner values, or `value_info`. Weights are read a piece at a time.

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
    ledger = Ledger(atol, rtol)
    ledger.mappings("model", "", _facts(a), _facts(b))
    _headers(ledger, a, b, "")
    with bounded_depth():
        _bodies(Wiring(ledger), a, b)
    return Diff(tuple(ledger.changes))


def _facts(model: Model) -> dict[str, object]:
    facts = {name: getattr(model, name) for name in _FIELDS}
    devices = {f"configuration {c.name}": str(c) for c in model.configurations}
    return facts | devices | {"training_info": len(model.training_info)}


def _headers(ledger: Ledger, a: Model | Function, b: Model | Function, scope: str) -> None:
    opsets = ({canonical_domain(d) or "ai.onnx": v for d, v in x.opsets.items()} for x in (a, b))
    ledger.mappings("opset", scope, *opsets)
    ledger.mappings("metadata", scope, a.metadata, b.metadata)


def _bodies(wiring: Wiring, a: Model, b: Model) -> None:
    sides = Side(a.graph, None), Side(b.graph, None)
    _named_graphs(wiring, a.graph, b.graph, sides, "")
    for name, ours, theirs in aligned(_functions(a), _functions(b)):
        if ours is not None and theirs is not None:
            _function(wiring, ours, theirs, f"function {quote(name)}")
        else:
            wiring.ledger.note("function", name, "", ours and str(ours), theirs and str(theirs))
    for position, pair in enumerate(zip(a.training_info, b.training_info, strict=False)):
        _training(wiring, *pair, sides, f"training_info[{position}]")


def _named_graphs(wiring: Wiring, a: Graph, b: Graph, sides: tuple[Side, Side], scope: str) -> None:
    """Compare graphs whose callers know their inputs and outputs by name."""
    ledger = wiring.ledger
    ledger.mappings("metadata", f"{scope} graph".strip(), _notes(a), _notes(b))
    inputs = _interface(ledger, "input", a.required_inputs, b.required_inputs, scope)
    outputs = _interface(ledger, "output", a.outputs, b.outputs, scope)
    wiring.bodies(*sides, scope, inputs, outputs)


def _notes(graph: Graph) -> dict[str, object]:
    annotations = graph.quantization_annotations
    notes = {f"quantization of {note.tensor_name}": dict(note.parameters) for note in annotations}
    return {**graph.metadata, **notes}


def _interface(
    ledger: Ledger, subject: str, a: Sequence[ValueInfo], b: Sequence[ValueInfo], scope: str
) -> Pairs:
    """Pair values by name. One that another has replaced in the same position was renamed."""
    ours, theirs = ({value.name: value for value in values} for values in (a, b))
    renamed = {
        x: y for x, y in zip(ours, theirs, strict=False) if x not in theirs and y not in ours
    }
    ours = {renamed.get(name, name): value for name, value in ours.items()}
    pairs = []
    for name, x, y in aligned(ours, theirs):
        if x is None or y is None or _meaning(x) != _meaning(y):
            ledger.note(subject, name, scope, x and _declaration(x), y and _declaration(y))
        if x is not None and y is not None:
            pairs.append((x.name, y.name))
    before, after = [n for n in ours if n in theirs], [n for n in theirs if n in ours]
    if before != after:
        ledger.note("model", f"order of {subject}s", scope, before, after)
    return pairs


def _meaning(value: ValueInfo) -> object:
    """Return the name and type, with a size of -1 as the unknown that it stands for."""
    if isinstance(value.type, ShapedType) and -1 in (value.shape or ()):
        value = value.replace(shape=[None if size == -1 else size for size in value.shape or ()])
    return value.name, value.type


def _declaration(value: ValueInfo) -> str:
    return f"{value.name}: {value.type or '?'}"


def _functions(model: Model) -> Mapping[str, Function]:
    return {f"{f.domain}::{f.name}:{f.overload}".removesuffix(":"): f for f in model.functions}


def _function(wiring: Wiring, a: Function, b: Function, scope: str) -> None:
    _headers(wiring.ledger, a, b, scope)
    names = (dict.fromkeys(function.attribute_names, "no default") for function in (a, b))
    wiring.ledger.mappings("attribute", scope, *names)
    wiring.attributes(a.attribute_defaults, b.attribute_defaults, scope)
    wiring.positional(Side(a, None), Side(b, None), scope)


def _training(
    wiring: Wiring, a: TrainingInfo, b: TrainingInfo, around: tuple[Side, Side], scope: str
) -> None:
    for field in "initialization", "algorithm":
        ours, theirs = getattr(a, field) or Graph(), getattr(b, field) or Graph()
        sides = Side(ours, around[0]), Side(theirs, around[1])
        _named_graphs(wiring, ours, theirs, sides, f"{scope}.{field}")
    for field in "initialization_binding", "update_binding":
        wiring.ledger.mappings("metadata", f"{scope}.{field}", getattr(a, field), getattr(b, field))
