"""`set_dims`, which also changes an axis that is fixed."""

from __future__ import annotations

from functools import partial

from fastonnx._core.graph.bodies import label, node_path
from fastonnx._core.records.encoder import encode
from fastonnx._core.wire.output import join
from fastonnx._faults import NOWHERE, Fault, Site, bounded_depth
from fastonnx._text import quote
from fastonnx.analysis.shapes.formula_text import NO_SYMBOLS
from fastonnx.analysis.shapes.proved_facts import ProvedFacts
from fastonnx.analysis.shapes.sizes import Dims, FixedAxis, split_dims
from fastonnx.diagnostics import Code
from fastonnx.model.model import Model, imports_of, require_model
from fastonnx.model.types import Dim, Shape, TensorType, Type
from fastonnx.rewriting.dims import set_free_dims
from fastonnx.rewriting.inlining import inline_budget, inline_calls, take_branch
from fastonnx.rewriting.rewriter import Rewriter
from fastonnx.rewriting.rules import apply_rules
from fastonnx.transforms.batch.edits import Edits
from fastonnx.transforms.batch.layouts import Layout
from fastonnx.transforms.batch.proof import Proof
from fastonnx.transforms.batch.search import NoWay, solve

_OLDEST_OPSET = 7  # operators broadcast as numpy does from this one on
_MAX_BATCH = 2**31 - 1  # so that the sizes which are multiples of it fit in 64 bits
_FIXED = "axis {axis} of input {name} is fixed at {size}, and "
_UNPROVED = Fault(
    Code.BAD_SHAPE,
    _FIXED + "{node} keeps it so: {reason}",
    "only a batch can change, whose samples never meet; set that axis of each input that has it,"
    " or export the model again with the axis dynamic",
)
_UNFIT = Fault(Code.BAD_SHAPE, _FIXED + "{reason}", "{remedy}")


def set_dims(model: Model, dims: Dims) -> Model:
    """Fix, free or rename dimensions wherever the model declares them.

    A declared formula, such as `past + seq`, is worked out unless it is given a size of its own.
    A declared shape that the new sizes contradict is replaced by the one that is inferred. An If
    that they decide gives way to its branch, if the other branch would keep the model from loading.

    An axis that is fixed is taken for a batch. The nodes that rely on its size are rewritten, so
    that each sample gives what it gives alone. Fixed axes that get the same size are one batch,
    together with the inputs' axes that have that symbol.

    Args:
        dims: Maps a symbol, or an input's name and axis, to a size, a symbol, or None for
            unknown. An axis that has a symbol stands for that symbol everywhere.

    Raises:
        InvalidModelError: A symbol, input or axis does not exist, or a node cannot run at the new
            sizes, or is not proved to keep the samples along a fixed axis apart.
    """
    require_model(model)
    free, fixed = split_dims(model, dims)
    if free or not fixed:
        model = set_free_dims(model, free)
    batches: dict[Dim, list[FixedAxis]] = {}
    for axis in fixed:
        batches.setdefault(axis.new, []).append(axis)
    for new, axes in batches.items():
        if namesakes := _namesakes(model, axes[0]):
            model, axes = set_free_dims(model, {str(new): axes[0].old}), axes + namesakes
        _require_fit(model, axes)
        model = _with_batch(model, axes, free)
    return model


def _namesakes(model: Model, batch: FixedAxis) -> list[FixedAxis]:
    """Return the inputs' axes that have the batch's new symbol already, and so belong to it."""
    if not isinstance(batch.new, str) or batch.new in NO_SYMBOLS:
        return []
    return [
        batch._replace(name=info.name, axis=axis)
        for info in model.graph.inputs
        for axis, size in enumerate(info.shape or ())
        if size == batch.new
    ]


def _require_fit(model: Model, axes: list[FixedAxis]) -> None:
    def refuse(axis: FixedAxis, reason: str, remedy: str) -> Exception:
        return _UNFIT.error(reason=reason, remedy=remedy, **_described(axis))

    first, seen = axes[0], set()
    optional = {v.name for v in model.graph.inputs} - {v.name for v in model.graph.required_inputs}
    if max(opsets.get("", 0) for opsets in imports_of(model)) < _OLDEST_OPSET:
        raise refuse(
            first, "the model's opset is too old", f"convert it to {_OLDEST_OPSET} or later"
        )
    if model.training_info:
        raise refuse(first, "the model has a training step", "remove its training_info")
    for axis in axes:
        if 0 in (axis.old, axis.new):
            raise refuse(axis, "an empty axis is no batch", "export the model again")
        if isinstance(axis.new, int) and axis.new > _MAX_BATCH:
            raise refuse(axis, f"{axis.new} samples are too many", "make the axis a symbol")
        if axis.name in optional:
            raise refuse(axis, "its initializer has that size", "remove the initializer")
        if axis.old != first.old or axis.name in seen:
            reason = f"cannot be one batch with axis {first.axis} of {quote(first.name)}"
            raise refuse(axis, reason, "set each of them in a call of its own")
        seen.add(axis.name)


def _described(axis: FixedAxis) -> dict[str, object]:
    return {"axis": axis.axis, "name": quote(axis.name), "size": axis.old}


def _with_batch(model: Model, axes: list[FixedAxis], free: Dims) -> Model:
    rewriter = Rewriter(model, partial(ProvedFacts, dims=free), runtime_operators=True)
    editor, (_, _, old, new) = rewriter.editor, axes[0]
    stored_nodes = editor.node_count
    # Each call of a function may hold the batch elsewhere, and need other edits.
    inline_calls(rewriter, inline_budget(stored_nodes), editor.functions.values())
    rewriter.refresh_shapes()
    # The sizes that decide an If stay as they were, and its other branch might no longer load.
    if apply_rules(rewriter, [take_branch], rewriter.walk([editor.main])[1]):
        rewriter.refresh_shapes()
    layouts = {editor.find(editor.main, axis.name): Layout(axis.axis) for axis in axes}
    proof = Proof(Edits(rewriter, layouts, old, new if isinstance(new, int) else None))
    try:
        with bounded_depth():
            edits = solve(list(proof.steps(editor.main)), layouts)
    except NoWay as failure:
        node = failure.node
        site = Site(path=node_path(editor, node)) if node < stored_nodes else NOWHERE
        facts = _described(axes[0]) | {"node": label(editor, node), "reason": failure.reason}
        raise _UNPROVED.error(site, **facts) from None
    for edit in edits:
        edit()
    return _redeclared(rewriter, layouts, new)


def _redeclared(rewriter: Rewriter, layouts: dict[int, Layout], batch: Dim) -> Model:
    """Return the model, with the new size in the declarations of all batched values."""

    made: dict[tuple[bytes, Layout], Type] = {}  # most types come up many times

    def retyped(old: Type | None, layout: Layout) -> Type | None:
        if not isinstance(old, TensorType):
            return old
        if (key := (bytes(join(encode(old))), layout)) not in made:
            made[key] = old.replace(shape=_declared_shape(old.shape or (), layout, batch))
        return made[key]

    editor = rewriter.editor
    declared, returned = dict(editor.declared), {}
    for body in rewriter.walk([editor.main])[0]:
        infos = body.record.value_info
        declared.update(zip(editor.described(body, infos), infos, strict=True))
        for (node, info), value in zip(body.outputs.items(), editor.results(body), strict=True):
            if info is not None and value in layouts:
                type_, shape = info.type, rewriter.shape(value)
                if isinstance(type_, TensorType) and shape and len(type_.shape or ()) != len(shape):
                    type_ = type_.replace(shape=[None] * len(shape))
                returned[node] = retyped(type_, layouts[value])
    for body in editor.bodies:
        declared.update((value, info) for value, info in body.inputs.values() if info is not None)
    types = {
        value: retyped(declared[value].type, layouts[value]) for value in declared.keys() & layouts
    }
    return rewriter.model(types=types, output_types=returned)


def _declared_shape(old: Shape, layout: Layout, batch: Dim) -> Shape | None:
    if layout.axis >= len(old):
        return None
    size: Dim = None
    if type(share := layout.share) is int and batch is not None:
        if isinstance(batch, int) or share == 1:
            size = batch if share == 1 else share * batch
        elif batch.isidentifier():
            size = f"{share}*{batch}"
    return (*old[: layout.axis], size, *old[layout.axis + 1 :])
