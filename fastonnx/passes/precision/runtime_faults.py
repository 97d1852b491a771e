"""Keeps in float32 the valid patterns on which onnxruntime 1.32 fails as it loads a half model."""

from fastonnx._core.graph.index import Index
from fastonnx.passes.precision.steps import Steps


def avoid_runtime_faults(steps: Steps) -> None:
    """Mark the steps that stay."""
    index = steps.index
    for step in steps.all:
        if step.op == "Transpose":
            step.stays |= _moves_batch_into_matrix(index, step.node)
        elif step.op == "Where":
            step.stays |= _is_sliced_causal_mask(index, step.node)


def _moves_batch_into_matrix(index: Index, node: int) -> bool:
    """A Cast between such a Transpose and a MatMul can crash it, and its CPU adds one itself."""
    order = list(index.attributes(node).get_ints("perm", ()))
    rest = list(range(1, len(order)))
    if len(order) < 3 or order not in ([*rest, 0], [*rest[:-1], 0, rest[-1]]):
        return False
    readers = (reader for value in index.outputs(node) for reader in index.consumers(value))
    return any(index.operator(reader).id == "MatMul" for reader in readers)


def _is_sliced_causal_mask(index: Index, node: int) -> bool:
    """Its fusion of GPT-2's attention reads the fill of this Where as a float32."""
    for expected in "Cast", "Slice", "Slice":
        inputs = index.inputs(node)
        producer = index.producer(inputs[0]) if inputs else None
        if producer is None or index.operator(node := producer).id != expected:
            return False
    return True
