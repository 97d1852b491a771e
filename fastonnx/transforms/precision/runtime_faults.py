"""Keeps in float32 the valid patterns on which onnxruntime 1.32 fails in a half model."""

from fastonnx._core.graph.index import Index
from fastonnx.ops.definitions import MICROSOFT
from fastonnx.transforms.precision import operators as ops
from fastonnx.transforms.precision.steps import FloatStep, FloatSteps, setting


def avoid_runtime_faults(steps: FloatSteps) -> None:
    """Mark the steps that must keep their type."""
    index, kept = steps.index, set()
    for step in steps.of(("Transpose", "Where")):
        if step.op == "Transpose" and _moves_batch_into_matrix(index, step.node):
            kept.add(step.node)
        elif step.op == "Where" and _is_sliced_causal_mask(index, step.node):
            sums = [node for value in step.outputs for node in index.consumers(value)]
            terms = [index.producer(value) for node in sums for value in index.inputs(node)]
            kept.update(n for n in terms if n is not None and index.operator(n).id == "Mul")
            kept.add(step.node)
    for step in steps.of(ops.FAILS_WITH_REDUCTION):
        if "reduction" in (attributes := index.attributes(step.node)):
            step.keeps_dtype |= attributes["reduction"].value not in ("none", b"none")
    # Below its highest optimisation level, onnxruntime's CPU kernel silently gives zeros when it
    # multiplies in int8 with scales that were cast from halves.
    for step in steps.of((f"{MICROSOFT}::MatMulNBits",)):
        if setting(index, step.node, "accuracy_level", 0) == 4:
            step.keeps_dtype = step.is_forced = True
    for step in steps.all if kept else ():
        step.keeps_dtype |= step.node in kept


def avoid_mixed_layer_norms(steps: FloatSteps) -> None:
    """See that no Cast directly feeds a layer normalisation that is written out in float32.

    From opset 17, onnxruntime fuses the Cast and the nodes into a LayerNormalization with a half
    input and a float32 gain, and then refuses that node. Call this when all else is decided.
    """
    means = [s for s in steps.of(("ReduceMean",)) if s.keeps_dtype and _centers(steps, s)]
    if not means:
        return
    origins: dict[int, FloatStep] = {}  # by value, the last step that the runtime cannot drop
    passes_half: set[int] = set()  # the values that are halves there, or on the way from there
    for step in steps.all:
        passed = _passed_on(steps, step)
        origins.update(dict.fromkeys(step.outputs, origins.get(passed, step)))
        if not step.keeps_dtype or passed in passes_half:
            passes_half.update(step.outputs)
    for mean in means:
        if passes_half.isdisjoint(mean.inputs):
            continue
        origin = origins[value := mean.inputs[0]]
        if mean.is_forced or origin.keeps_dtype or origin.op in ops.ARITHMETIC:
            while value in passes_half:
                passes_half.remove(value)
                steps.producers[value].keeps_dtype = True
                value = _passed_on(steps, steps.producers[value])
        else:
            mean.keeps_dtype = False  # the nodes are then not fused, and a mean of halves fits one


def _centers(steps: FloatSteps, mean: FloatStep) -> bool:
    readers = (reader for value in mean.outputs for reader in steps.readers[value])
    return any(r.op == "Sub" and r.keeps_dtype and mean.inputs[0] in r.inputs for r in readers)


def _passed_on(steps: FloatSteps, step: FloatStep) -> int:
    """Return the input that remains if the runtime drops a step, as it drops `x + 0`; or 0."""
    if step.op not in ops.MAY_BE_DROPPED:
        return 0
    operands = [
        value
        for value in step.inputs
        if value not in steps.constants or set(steps.constants[value].shape) - {1}
    ]
    return operands[0] if len(operands) == 1 else 0


def _moves_batch_into_matrix(index: Index, node: int) -> bool:
    """Return whether a Transpose moves the first axis into the matrices that a MatMul reads.

    A Cast between the two can crash onnxruntime, which adds such a Cast itself on the CPU.
    """
    order: list[int] = list(setting(index, node, "perm", ()))
    rest = list(range(1, len(order)))
    if len(order) < 3 or order not in ([*rest, 0], [*rest[:-1], 0, rest[-1]]):
        return False
    readers = (reader for value in index.outputs(node) for reader in index.consumers(value))
    return any(index.operator(reader).id == "MatMul" for reader in readers)


def _is_sliced_causal_mask(index: Index, node: int) -> bool:
    """Return whether a Where applies GPT-2's causal mask.

    onnxruntime's fusion of attention reads its fill, and that of the next mask, as float32.
    """
    for expected in "Cast", "Slice", "Slice":
        inputs = index.inputs(node)
        producer = index.producer(inputs[0]) if inputs else None
        if producer is None or index.operator(node := producer).id != expected:
            return False
    return True
