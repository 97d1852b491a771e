"""Keeps in float32 the valid patterns on which onnxruntime 1.32 fails as it loads a half model."""

from fastonnx._core.graph.index import Index
from fastonnx.transforms.precision.steps import FloatSteps, setting


def avoid_runtime_faults(steps: FloatSteps) -> None:
    """Mark the steps that stay."""
    index, kept = steps.index, set()
    for step in steps.of(("Transpose", "Where")):
        if step.op == "Transpose" and _moves_batch_into_matrix(index, step.node):
            kept.add(step.node)
        elif step.op == "Where" and _is_sliced_causal_mask(index, step.node):
            sums = [node for value in step.outputs for node in index.consumers(value)]
            terms = [index.producer(value) for node in sums for value in index.inputs(node)]
            kept.update(n for n in terms if n is not None and index.operator(n).id == "Mul")
            kept.add(step.node)
    for step in steps.all if kept else ():
        step.keeps_dtype |= step.node in kept


def _moves_batch_into_matrix(index: Index, node: int) -> bool:
    """A Cast between such a Transpose and a MatMul can crash it, and its CPU adds one itself."""
    order: list[int] = list(setting(index, node, "perm", ()))
    rest = list(range(1, len(order)))
    if len(order) < 3 or order not in ([*rest, 0], [*rest[:-1], 0, rest[-1]]):
        return False
    readers = (reader for value in index.outputs(node) for reader in index.consumers(value))
    return any(index.operator(reader).id == "MatMul" for reader in readers)


def _is_sliced_causal_mask(index: Index, node: int) -> bool:
    """Its fusion of GPT-2's attention reads this fill, and the next mask's, as float32."""
    for expected in "Cast", "Slice", "Slice":
        inputs = index.inputs(node)
        producer = index.producer(inputs[0]) if inputs else None
        if producer is None or index.operator(node := producer).id != expected:
            return False
    return True
