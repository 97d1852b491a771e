"""Runs the passes of `simplify` until none changes the model."""

from collections.abc import Callable, Iterable
from copy import copy
from dataclasses import dataclass
from functools import partial
from operator import index
from typing import NamedTuple

from fastonnx._faults import Fault
from fastonnx._text import listed, quote
from fastonnx.analysis.shapes.facts import Rules
from fastonnx.analysis.shapes.proved_facts import ProvedFacts
from fastonnx.analysis.shapes.sizes import Dims
from fastonnx.diagnostics import Code
from fastonnx.model.model import Model, require_model
from fastonnx.model.types import TensorType, Type
from fastonnx.rewriting.naming import GRADIENT
from fastonnx.rewriting.rewriter import Rewriter
from fastonnx.transforms.batch.dims import set_dims
from fastonnx.transforms.simplifying import (
    branches,
    chains,
    dead,
    duplicates,
    fold,
    fusions,
    inline,
    layers,
    noops,
    shapes,
    tied,
)
from fastonnx.transforms.simplifying.state import PassState

PASSES: dict[str, Callable[[Rewriter, PassState], int]] = {
    "inline": inline.run,
    "dead": dead.run,
    "noops": noops.run,
    "branches": branches.run,
    "shapes": shapes.run,
    "fold": fold.run,
    "chains": chains.run,
    "fuse": fusions.run,
    "layers": layers.run,
    "duplicates": duplicates.run,
    "tied": tied.run,
}
"""Each returns how many changes it has made."""

MAX_CONSTANT_BYTES = 1 << 20
_MAX_ROUNDS = 32  # keeps the time linear; real models take fewer than ten

_TRAINING = Fault(
    Code.UNSUPPORTED_FEATURE,
    "the model describes its own training, which may change any weight and read any value",
    "export it for inference, or drop that part with model.replace(training_info=[])",
)


@dataclass
class PassCount:
    """What one pass has done. `nodes` is how many fewer there are for it."""

    changes: int = 0
    nodes: int = 0


class Simplified(NamedTuple):
    """A simplified model, and what each pass that ran has done."""

    model: Model
    tallies: dict[str, PassCount]
    nodes_before: int
    nodes_after: int


def simplify(
    model: Model,
    *,
    dims: Dims | None = None,
    skip: Iterable[str] = (),
    max_constant_bytes: int = MAX_CONSTANT_BYTES,
    rules: Rules = None,
    fuse: bool = False,
) -> Model:
    """Return a model with fewer nodes, which gives the same outputs in every valid run.

    Args:
        dims: Sizes to fix first, as for `set_dims`. The outputs then declare what is fixed.
            Axes that it gives a symbol, as `{"batch": "batch"}` does, count as equal. Others that
            share a symbol do not.
        skip: Passes to leave out: `inline`, `dead`, `noops`, `branches`, `shapes`, `fold`,
            `chains`, `layers`, `duplicates` or `tied`.
        max_constant_bytes: A folded result above this may be no larger than what it replaces.
            All results together may grow the model by four times this, plus 1 KiB for each node.
        rules: Shape rules for custom operators, as for `Shapes`.
        fuse: Also form Gemm, LayerNormalization, RMSNormalization, Gelu and HardSwish, where the
            opset has them.

    Raises:
        InvalidModelError: The nodes form a cycle, or a value is defined twice.
        UnsupportedError: The model has a training step.
    """
    return simplified(model, dims, skip, max_constant_bytes, rules, fuse).model


def simplified(
    model: Model,
    dims: Dims | None,
    skip: Iterable[str],
    max_constant_bytes: int,
    rules: Rules,
    fuse: bool,
) -> Simplified:
    """Do as `simplify`, and tell how."""
    require_model(model)
    skipped = [skip] if isinstance(skip, str) else list(skip)
    for name in skipped:
        if name not in PASSES:
            raise ValueError(f"there is no pass {quote(str(name))}; there are {listed(PASSES)}")
    if index(max_constant_bytes) < 0:
        raise ValueError(f"max_constant_bytes cannot be {max_constant_bytes}")
    model = set_dims(model, dims) if dims else model
    rewriter = Rewriter(model, partial(ProvedFacts, dims=dims, rules=rules))
    editor = rewriter.editor
    state = PassState(model, editor.node_count, max_constant_bytes)
    operators = (op for body in rewriter.roots() for op in editor.operators_in(body))
    if model.training_info or any(operator.id == GRADIENT for operator in operators):
        raise _TRAINING.error()
    tallies = {
        name: PassCount() for name in PASSES if name not in skipped and (fuse or name != "fuse")
    }
    first = count = _node_count(rewriter)
    for _ in range(_MAX_ROUNDS):
        is_changed = is_inferred = False
        for name, tally in tallies.items():
            if not is_inferred and name not in ("inline", "dead"):
                rewriter.refresh_shapes()
                is_inferred = True
            if changes := PASSES[name](rewriter, state):
                rewriter.sweep()
                before, count, is_changed = count, _node_count(rewriter), True
                tally.changes += changes
                tally.nodes += before - count
        if not is_changed:
            break
    outputs = {} if dims is None else _fixed_outputs(rewriter)
    if not outputs and not any(tally.changes for tally in tallies.values()):
        return Simplified(copy(model), tallies, first, count)
    wrong = (value for value in rewriter.facts.contradicted if not editor.is_input(value))
    model = rewriter.model(types=dict.fromkeys(wrong), output_types=outputs)
    return Simplified(model, tallies, first, count)


def _fixed_outputs(rewriter: Rewriter) -> dict[int, Type]:
    """Return the types of the outputs that have a number for an axis which they declare free."""
    editor, types = rewriter.editor, dict[int, Type]()
    rewriter.refresh_shapes()
    results = zip(editor.main.outputs.items(), editor.results(editor.main), strict=True)
    for (key, info), value in results:
        shape = rewriter.shape(value)
        if info and isinstance(info.type, TensorType) and shape is not None:
            declared = (None,) * len(shape) if info.shape is None else info.shape
            pairs = zip(declared, shape, strict=False)
            fixed = tuple(size if type(size) is int else axis for axis, size in pairs)
            if len(declared) == len(shape) and fixed != info.shape:
                types[key] = info.replace(shape=fixed).type or info.type
    return types


def _node_count(rewriter: Rewriter) -> int:
    """Count the nodes of the model's graphs, and of the functions that it keeps."""
    editor = rewriter.editor
    bodies = {editor.main, *editor.functions.values()} - rewriter.unused_functions
    return sum(len(editor.with_nested(editor.nodes(body))) for body in bodies)
