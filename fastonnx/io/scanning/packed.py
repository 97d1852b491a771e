"""Counts the parameters that onnxruntime's block-quantized weights stand for."""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import suppress
from typing import TYPE_CHECKING

from fastonnx._core.records.tensor import Tensor
from fastonnx.model.model import Model
from fastonnx.ops.definitions import MICROSOFT, definition_of

if TYPE_CHECKING:
    from fastonnx._core.graph.index import Index


def logical_parameter_count(model: Model, operators: Iterable[str], stored: int) -> int | None:
    """Return `stored` with packed weights at their own sizes; None if the model has none."""
    # Only onnxruntime's own operators pack weights. Other scans need no definitions.
    own = [operator for operator in operators if operator.startswith(f"{MICROSOFT}::")]
    if not any(definition_of(operator).packed_weights for operator in own):
        return None
    from fastonnx._core.graph.index import Index

    index = Index(model)
    changes: dict[int, int] = {}  # by value, since nodes may share one
    for node in (node for body in index.bodies for node in index.nodes(body)):
        for weight, helpers, count in definition_of(index.operator(node).id).packed_weights:
            values = dict(enumerate(index.inputs(node)))
            tensors = {at: _stored(index, values.get(at, 0)) for at in (weight, *helpers)}
            if (packed := tensors[weight]) is None:
                continue
            with suppress(TypeError):  # an attribute of the wrong type
                if (size := count(index.attributes(node), packed)) > 0:
                    changes |= {values[at]: -t.size for at, t in tensors.items() if t is not None}
                    changes[values[weight]] += size
    return stored + sum(changes.values()) if changes else None


def _stored(index: Index, value: int) -> Tensor | None:
    tensor = (index.weight(value) or index.constant(value)) if value else None
    return tensor if isinstance(tensor, Tensor) else None
