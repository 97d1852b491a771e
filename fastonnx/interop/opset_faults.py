"""Mends or refuses what onnx's version converter silently gets wrong."""

import warnings

from fastonnx._core.graph.index import Editor, Index
from fastonnx._faults import Fault
from fastonnx._text import quote
from fastonnx.analysis.checking.checking import check
from fastonnx.analysis.shapes.facts import Facts
from fastonnx.diagnostics import Code
from fastonnx.model.model import Model
from fastonnx.model.sparse import as_array
from fastonnx.rewriting.assembly import Assembly

CANNOT_CONVERT = Fault(
    Code.UNSUPPORTED_FEATURE,
    "onnx cannot convert the model from opset {old} to {new}: {cause}",
    "choose an opset nearer to the model's, or export the model again",
)


def mended(model: Model, source: Model, old: int, new: int) -> Model:
    """Return the conversion of `source`, unless it is broken or computes otherwise."""
    if old == 10 < new:
        model = _with_old_rounding(model, source, new)
    cause = _flattening(source) if new < 13 <= old else None
    if cause := cause or _new_error(model, source):
        raise CANNOT_CONVERT.error(old=old, new=new, cause=cause)
    return model


def _new_error(model: Model, source: Model) -> str | None:
    errors = check(model, full=True).errors
    known = {error.code for error in check(source, full=True).errors} if errors else set()
    return next((f"then {error.message}" for error in errors if error.code not in known), None)


def _flattening(source: Model) -> str | None:
    """Before opset 13, a Softmax and its kin work on their axis and all later ones at once."""
    index = Index(source)
    facts = Facts(index)
    for body in index.bodies:
        for op_type in "Softmax", "LogSoftmax", "Hardmax":
            for node in index.nodes_of_type(body, op_type):
                if (axis := index.attributes(node).get_int("axis", -1)) == -1:
                    continue
                shape = facts.fact(index.inputs(node)[0]).shape
                if shape is None or any(size != 1 for size in shape[axis + 1 :]):
                    name = quote(index.name(index.outputs(node)[0]))
                    return f"the {op_type} that gives {name} may not work on the last axis"
    return None


def _with_old_rounding(model: Model, source: Model, version: int) -> Model:
    """A nearest Resize of opset 10 rounds up on an axis that shrinks, but onnx writes `floor`."""
    index, editor, is_edited = Index(source), Editor(model), False
    were_resizes = {
        index.record(node).outputs
        for body in index.bodies
        for node in index.nodes_of_type(body, "Resize")
    }
    for body in list(editor.bodies):
        for node in editor.nodes_of_type(body, "Resize"):
            record = editor.record(node)
            mode = record.attributes.get_string("mode", "nearest")
            if record.outputs not in were_resizes or mode != "nearest":
                continue
            name, stored = quote(record.outputs[0]), editor.constant(editor.inputs(node)[2])
            if stored is None:
                message = f"the Resize that gives {name} keeps its results only if no axis shrinks"
                warnings.warn(message, stacklevel=4)
            elif ((scales := as_array(stored)) < 1).any():
                if (scales > 1).any():
                    cause = f"the Resize that gives {name} shrinks one axis and enlarges another"
                    raise CANNOT_CONVERT.error(old=10, new=version, cause=cause)
                record = record.replace(attributes={**record.attributes, "nearest_mode": "ceil"})
                editor.add_node(body, record, editor.inputs(node), node)
                is_edited = True
    return Assembly(editor).model() if is_edited else model
