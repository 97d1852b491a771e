"""Loads a whole model as its users will: in a default session, where fusions run."""

from __future__ import annotations

from fastonnx._core.graph.index import Editor
from fastonnx._core.records.tensor import Tensor
from fastonnx._extras import require
from fastonnx.analysis.checking.checking import check
from fastonnx.diagnostics import OnnxError
from fastonnx.model.model import Model
from fastonnx.model.types import TensorType
from fastonnx.model.value_info import ValueInfo
from fastonnx.rewriting.assembly import Assembly
from fastonnx.rewriting.constants import remove_stored
from fastonnx.running.program import SECOND, runtime_message
from fastonnx.running.sessions import inference_session

_CONSTANT_BYTES = 48 << 20
_SMALL_BYTES = 64 << 10


def load_failure(model: Model) -> str | None:
    """Return why a default session refuses a model. A kernel that the CPU lacks is no reason."""
    options = require("onnxruntime", "onnxruntime").SessionOptions()
    options.log_severity_level = 4
    try:
        inference_session(_with_few_weights(model), options, ["CPUExecutionProvider"])
    except (OnnxError, OSError, MemoryError):
        raise
    except Exception as error:  # onnxruntime's classes have no other base in common
        # For want of a kernel it expands an operator, into others that may not allow bfloat16.
        is_expansion = "bfloat16" in str(error) and not check(model, full=True).errors
        return None if is_expansion or lacks_kernel(error) else runtime_message(error)
    return None


def load_problem(first: Model, second: Model) -> str | None:
    """Say why a default session refuses the second model, unless it refuses the first too."""
    if (cause := load_failure(second)) and not load_failure(first):
        return f"onnxruntime cannot load {SECOND} in a default session: {cause}"
    return None


def lacks_kernel(error: BaseException | None) -> bool:
    """Tell whether an error of onnxruntime only means that its CPU cannot run a valid node."""
    return type(error).__name__ == "NotImplemented"


def _with_few_weights(model: Model) -> Model:
    """Turn the later weights of a large model into inputs, since a session copies its constants.

    Layers repeat, so the fusions that need constants still meet each pattern in the first layers.
    """
    editor, room = Editor(model), _CONSTANT_BYTES
    reads = (value for node in editor.order(editor.main) for value in editor.reads(node))
    for value in dict.fromkeys(reads):
        tensor = editor.weight(value) or editor.constant(value)
        if not isinstance(tensor, Tensor) or tensor.nbytes <= _SMALL_BYTES:
            continue
        if tensor.nbytes <= room:
            room -= tensor.nbytes
            continue
        name = editor.fresh(editor.name(value))
        info = ValueInfo(name, TensorType(tensor.dtype, tensor.shape))
        editor.replace_uses(value, editor.add_input(editor.main, name, info))
        remove_stored(editor, value)
    return Assembly(editor).model() if editor.main.is_edited else model
