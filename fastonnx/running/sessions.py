"""Starts onnxruntime on a model that is in memory.

The weights are lent as in-memory data files, one for each. onnxruntime takes those only for
the initializers and Constant nodes of the main graph, so those of subgraphs are moved there.
"""

from __future__ import annotations

import weakref
from collections.abc import Hashable, Sequence
from itertools import count
from typing import Any

from fastonnx._core.graph.constants import is_constant
from fastonnx._core.graph.index import Editor
from fastonnx._core.memory.buffers import Memory, borrow
from fastonnx._core.records.encoder import encode
from fastonnx._core.records.node import Node
from fastonnx._core.records.tensor import Tensor
from fastonnx._core.records.walk import replace_all
from fastonnx._core.schema.domains import canonical_domain
from fastonnx._extras import require
from fastonnx.io.writing.ir_versions import WITH_FREE_INITIALIZERS
from fastonnx.io.writing.layout import fits
from fastonnx.io.writing.load_time import read_at_load
from fastonnx.io.writing.saving import to_bytes
from fastonnx.model.graph import Graph
from fastonnx.model.model import Model, require_model
from fastonnx.model.ranges import require_proportion, storage_key
from fastonnx.model.stored import initializers_of, inlined, is_lazy, pointing_at, with_parts
from fastonnx.model.types import TensorType
from fastonnx.model.value_info import ValueInfo
from fastonnx.rewriting.assembly import Assembly
from fastonnx.rewriting.constants import remove_stored
from fastonnx.running.stand_ins import is_weight

# Options that are used twice refuse a file name that they have seen.
_FILE_NUMBERS = count()
_MAX_FILE_BYTES = 1 << 31  # onnxruntime copies an in-memory file into a protobuf field


def inference_session(
    model: Model,
    sess_options: Any = None,
    providers: Sequence[str | tuple[str, dict[Any, Any]]] | None = None,
    **kwargs: Any,
) -> Any:
    """Return an `onnxruntime.InferenceSession` for a model of any size. No file is written.

    The other arguments are those of that class. For a model above 2 GiB, the weights are added
    to `sess_options`, which then no longer suit a model that has data files on disk.
    """
    runtime = require("onnxruntime", "onnxruntime")
    require_model(model)
    model = replace_all(model, "Tensor", inlined)
    model = model.replace(graph=_without_twins(model, model.graph))
    files: dict[str, Memory] = {}
    # Options can be neither copied nor cleared, so the caller's are changed only if they must be.
    if sess_options is None or not fits(encode(model)):
        sess_options = sess_options or runtime.SessionOptions()
        graph = _without_twins(model, _hoisted(model))
        inline = read_at_load(model.replace(graph=graph))
        require_proportion(list(graph.all_tensors()))
        model = model.replace(graph=_lend(graph, inline, files, sess_options))
    structure = to_bytes(model)
    if files:
        buffers = list(files.values())
        sess_options.add_external_initializers_from_files_in_memory(
            list(files), buffers, [buffer.size for buffer in buffers]
        )
    session = runtime.InferenceSession(structure, sess_options, providers, **kwargs)
    session._fastonnx_files = files  # set_providers starts the session anew, and reads them again
    return session


def _constant_weight(node: Node) -> Tensor | None:
    if not is_constant(node.domain, node.op_type) or len(node.outputs) != 1:
        return None
    value = node.attributes["value"].value if "value" in node.attributes else None
    return value if isinstance(value, Tensor) and is_weight(value) else None


def _weights(graph: Graph) -> dict[str, Tensor]:
    """Return a graph's own weights by name, but for those that a caller may override."""
    inputs = {value.name for value in graph.inputs}
    weights = {n: t for n, t in graph.initializers.items() if is_weight(t) and n not in inputs}
    return weights | {n.outputs[0]: t for n in graph.nodes if (t := _constant_weight(n))}


def _without_twins(model: Model, graph: Graph) -> Graph:
    """Let an Identity give each weight that is stored where another is: the runtime copies each."""
    firsts: dict[Hashable, str] = {}
    found = {name: firsts.setdefault(storage_key(t), name) for name, t in _weights(graph).items()}
    twins = {name: first for name, first in found.items() if name != first}
    if not twins or "" not in map(canonical_domain, model.opsets):
        return graph
    constants = [n for n in graph.nodes if _constant_weight(n) and n.outputs[0] not in twins]
    copies = [Node("Identity", [first], [name]) for name, first in twins.items()]
    others = [node for node in graph.nodes if not _constant_weight(node)]
    kept = tuple(tensor for tensor in initializers_of(graph) if tensor.name not in twins)
    return with_parts(graph, nodes=(*constants, *copies, *others), initializers=kept)


def _lend(graph: Graph, inline: set[Tensor], files: dict[str, Memory], options: Any) -> Graph:
    """Move a graph's own weights into `files`, or if they are too large for that, `options`."""

    def lend(tensor: Tensor) -> Tensor:
        if not is_weight(tensor) or tensor in inline:
            return tensor
        location = f"fastonnx-{next(_FILE_NUMBERS)}"
        data = tensor._payload().open()  # a lazy tensor's array may be filled again for the next
        files[location] = borrow(bytes(data)) if is_lazy(tensor) else data
        return pointing_at(tensor, location=location)

    def lend_initializer(tensor: Tensor) -> Tensor:
        if tensor.dtype.bitwidth < 8 or tensor.nbytes <= _MAX_FILE_BYTES:
            return lend(tensor)
        make = require("onnxruntime", "onnxruntime").OrtValue.ortvalue_from_numpy_with_onnx_type
        values = [make(tensor.numpy(aligned=True, copy=is_lazy(tensor) or None), int(tensor.dtype))]
        options.add_external_initializers([tensor.name], values)
        weakref.finalize(options, values.clear)  # the options point at the array, but hold nothing
        return pointing_at(tensor, location="lent")

    nodes = (replace_all(n, "Tensor", lend) if _constant_weight(n) else n for n in graph.nodes)
    initializers = map(lend_initializer, initializers_of(graph))
    return with_parts(graph, nodes=nodes, initializers=initializers)


def _hoisted(model: Model) -> Graph:
    """Return the main graph with the weights of its subgraphs as further initializers."""
    editor = Editor(model.replace(functions=(), training_info=()))
    for body in editor.bodies[1:]:
        for old in editor.defined(body):
            tensor = editor.constant(old)
            if isinstance(tensor, Tensor) and is_weight(tensor):
                name = editor.fresh(editor.name(old))
                editor.replace_uses(old, editor.add_weight(editor.main, name, tensor))
                remove_stored(editor, old)
                if model.ir_version < WITH_FREE_INITIALIZERS:
                    info = ValueInfo(name, TensorType(tensor.dtype, tensor.shape))
                    editor.add_input(editor.main, name, info)
    return Assembly(editor).model().graph
