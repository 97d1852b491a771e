"""Whatever takes an array in place of a tensor takes it as it is at that moment."""

import numpy as np
import pytest

import fastonnx
from fastonnx import Attribute, Graph, GraphBuilder, Node, SparseTensor, Tensor
from fastonnx._core.records.snapshots import snapshot

SIZE = 1000


def built(add):
    builder = GraphBuilder(opsets={"": 21, "custom": 1})
    builder.output(add(builder, builder.input("x", shape=[SIZE])), "float32")
    return builder.model()


def adding(array):
    return built(lambda b, x: b.op("Add", [x, b.initializer(array, name="w")]))


def custom(value):
    return built(lambda b, x: b.op("Op", [x], {"table": value}, domain="custom"))


def substituted(array):
    model = built(lambda b, x: b.op("Neg", [x]))
    return fastonnx.substitute(
        model, lambda b, x: b.op("Neg", [x]), lambda b, x: b.op("Mul", [x, array])
    )


TAKERS = {
    "operand": lambda array: built(lambda b, x: b.op("Add", [x, array])),
    "initializer": adding,
    "constant": lambda array: built(lambda b, x: b.constant(array)),
    "attribute": custom,
    "list of tensors": lambda array: custom([array]),
    "Attribute": lambda array: custom(Attribute("table", array)),
    "substitute": substituted,
    "Node": lambda array: Graph([], [], nodes=[Node("Constant", [], ["y"], {"value": array})]),
    "Graph": lambda array: Graph([], [], initializers={"w": array}),
    "sparse": lambda array: custom(SparseTensor(array, np.arange(SIZE), [SIZE])),
    "rewrite": lambda array: fastonnx.rewrite(adding(array * 0), tensor=lambda _: array),
    "attach_weights": lambda array: fastonnx.attach_weights(adding(array * 0), {"w": array}),
}


@pytest.mark.parametrize("take", TAKERS.values(), ids=TAKERS)
def test_a_later_write_to_an_array_changes_no_weight(take):
    array = np.ones(SIZE, np.float32)
    holder = take(array)
    array[:] = 7
    assert set(next(iter(holder.all_tensors())).numpy()) == {1}


def test_a_tensor_shares_its_array_with_the_model():
    array = np.ones(SIZE, np.float32)
    assert np.shares_memory(adding(Tensor.from_numpy(array)).graph.initializers["w"].numpy(), array)


def test_a_read_only_view_is_copied_only_if_its_memory_can_change(tmp_path):
    array = np.ones(SIZE, np.float32)
    (path,) = fastonnx.save(adding(array), tmp_path / "m.onnx")
    for fixed in np.frombuffer(bytes(8)), fastonnx.load(path).graph.initializers["w"].numpy():
        assert np.shares_memory(snapshot(fixed), fixed)
    for view in np.broadcast_to(array, (1, SIZE)), np.asarray(memoryview(array).toreadonly()):
        assert not np.shares_memory(snapshot(view), array)
