"""Takes each axis of onnx's node tests for a batch. None that is accepted may be wrong."""

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import fastonnx
from tests.support.batches import assert_matches_alone
from tests.support.corpus import node_cases
from tests.support.equivalence import runner
from tests.support.graphs import loaded

NEWEST_IR_VERSION = 10


def model_with_inputs(case, arrays, fed):
    """Return the case's model, in which the arrays that are not fed are constants."""
    proto = onnx.ModelProto()
    proto.CopyFrom(case.model)
    graph, proto.ir_version = proto.graph, NEWEST_IR_VERSION
    graph.ClearField("input")
    for name, array in arrays.items():
        if name in fed:
            dtype = helper.np_dtype_to_tensor_dtype(array.dtype)
            graph.input.append(helper.make_tensor_value_info(name, dtype, array.shape))
        else:
            graph.initializer.append(numpy_helper.from_array(array, name))
    for output in graph.output:
        output.type.tensor_type.ClearField("shape")
    return loaded(proto)


def batchings(arrays):
    """Yield arrays and the batch axes of some: of one, or of all in which that axis is as long."""
    for name, array in arrays.items():
        for axis, size in enumerate(array.shape):
            alike = {n: axis for n, a in arrays.items() if a.shape[axis : axis + 1] == (size,)}
            for axes in [{name: axis}] + [alike] * (len(alike) > 1 and name == min(alike)):
                yield arrays, axes
            if size > 1:
                cut = arrays | {n: np.take(arrays[n], [0], axis) for n in alike}
                yield cut, {name: axis}
                yield from [(cut, alike)] * (len(alike) > 1 and name == min(alike))


def is_accepted(case, arrays, axes):
    def feeds(seed):
        shuffled = np.random.default_rng(seed).permutation
        return {n: shuffled(arrays[n].ravel()).reshape(arrays[n].shape) for n in axes}

    model = model_with_inputs(case, arrays, axes)
    try:
        fastonnx.set_dims(model, dict.fromkeys(axes.items(), "batch"))
    except fastonnx.InvalidModelError:
        return False
    try:
        run = runner(model)
        for seed in range(3):
            run(feeds(seed))
    except Exception:  # onnxruntime lacks the operator, or the arrays no longer fit it
        return False
    print(case.name, axes, [array.shape for array in arrays.values()])
    assert_matches_alone(model, axes, feeds, (1, 3), tolerance=1e-4)
    return True


@pytest.mark.sweep
def test_no_operator_is_given_a_wrong_batch():
    accepted = set()
    for case in node_cases():
        (node, *others), (inputs, _) = case.model.graph.node, case.data_sets[0]
        is_plain = all(isinstance(x, np.ndarray | np.generic) and x.size for x in inputs)
        if others or not is_plain or "training" in case.name:
            continue
        arrays = {
            i.name: np.asarray(x) for i, x in zip(case.model.graph.input, inputs, strict=True)
        }
        accepted |= {node.op_type for parts in batchings(arrays) if is_accepted(case, *parts)}
    assert len(accepted) > 120
