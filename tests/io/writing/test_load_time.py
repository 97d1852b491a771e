"""What a runtime reads while it loads a graph stays in the model file."""

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import fastonnx
from fastonnx.io.writing import layout
from tests.support.graphs import FUNCTION, parsed
from tests.support.saving import outputs

COUNT = 130  # sizes of 8 bytes each pass the default threshold
PARTS = ", ".join(f"p{number}" for number in range(COUNT))
SIZES = f"int64[{COUNT}] sizes = {{{', '.join('1' * COUNT)}}}"
VALUE = SIZES.replace(" sizes = ", " ")
WEIGHT = numpy_helper.from_array(np.ones(200, np.int64), "table")


def split(sizes, result="y"):
    return f"{PARTS} = Split(x, {sizes})  {result} = Sum({PARTS})"


def main(body, constants=SIZES):
    return f"g (float[{COUNT}] x, bool c) => (float[1] y) <{constants}> {{ {body} }}"


def function(signature, body):
    return f"\n{FUNCTION}\n{signature} {{ {body} }}"


ROUTES = {
    "initializer": main(split("sizes")),
    "constant": main(f"k = Constant<value = {VALUE}>()  {split('k')}", ""),
    "hops": main(f"a = Identity(sizes)  b = Cast<to = 7>(a)  {split('b')}"),
    "captured": main(
        f"y = If(c) <then_branch = t () => (float[1] r) {{ {split('sizes', 'r')} }},"
        " else_branch = e () => (float[1] s) { s = ReduceSum(x) }>"
    ),
    "branch result": main(
        "k = If(c) <then_branch = t () => (int64[N] r) { r = Identity(sizes) },"
        f" else_branch = e () => (int64[N] s) {{ s = Identity(sizes) }}>  {split('k')}"
    ),
    "argument": main("y = local.Outer(x, sizes)")
    + function("Outer (x, s) => (y)", "y = local.Inner(x, s)")
    + function("Inner (x, k) => (y)", split("k")),
    "function result": main(f"k = local.Sizes()  {split('k')}", "")
    + function("Sizes () => (k)", f"k = Constant<value = {VALUE}>()"),
    "attribute": main(f"y = local.F<a = {VALUE}>(x)", "")
    + function("F <a> (x) => (y)", f"k = Constant<value: tensor = @a>()  {split('k')}"),
    "default": main("y = local.F(x)", "")
    + function(
        f"F <a: tensor = {VALUE}> (x) => (y)", f"k = Constant<value: tensor = @a>()  {split('k')}"
    ),
}


def with_table(text):
    proto = onnx.load_from_string(fastonnx.to_bytes(parsed(text)))
    proto.graph.initializer.append(WEIGHT)
    return fastonnx.load(proto.SerializeToString())


def moved(path):
    return [tensor.name for tensor in fastonnx.load(path).all_tensors() if tensor.external]


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("options", [{"external_data": True}, {"max_shard_bytes": 1 << 20}])
def test_sizes_stay_inline_by_any_route_and_weights_move(tmp_path, route, options):
    path = tmp_path / "m.onnx"
    fastonnx.save(with_table(ROUTES[route]), path, **options)
    assert moved(path) == ["table"]
    assert outputs(path, x=np.ones(COUNT, np.float32), c=np.array(True))[0] == COUNT


def test_sizes_move_out_when_nothing_else_helps_and_come_back(tmp_path, monkeypatch):
    path, model = tmp_path / "m.onnx", with_table(ROUTES["initializer"])
    fastonnx.save(model, path, external_data=True)
    with monkeypatch.context() as patch:
        patch.setattr(layout, "MAX_PROTOBUF_BYTES", path.stat().st_size - 1)
        fastonnx.save(model, path, external_data=True)
    assert moved(path) == ["sizes", "table"]
    fastonnx.save(fastonnx.load(path), path, external_data=True)
    assert moved(path) == ["table"]


def test_a_threshold_of_nothing_leaves_a_model_that_loads(tmp_path):
    model = parsed("""
        g (float[1, 1, 2, 2] x, int64[1] n) => (float[A, B, C, D, E] y, int64[1] m, float[1] z)
        <int64[1] zero = {0}, int64[1] axes = {0}, float[4] scales = {1, 1, 2, 2}, bool c = {1},
         int64[1] count = {1}, double[1] weight = {3}> {
            m = Max(n, zero)
            large = Resize(x, , scales)
            y = Unsqueeze(large, axes)
            z = If(c) <
                then_branch = t () => (float[1] a) {
                    a = ConstantOfShape<value = float[1] {5}>(count)
                },
                else_branch = e () => (float[1] b) { b = Cast<to = 1>(weight) }>
        }""")
    path = tmp_path / "m.onnx"
    fastonnx.save(model, path, external_data=True, size_threshold=0)
    assert moved(path) == ["weight"]
    y, _, z = outputs(path, x=np.ones((1, 1, 2, 2), np.float32), n=np.array([1]))
    assert (y.shape, z) == ((1, 1, 1, 4, 4), 5)


def test_the_structure_of_a_split_model_keeps_the_sizes_in_its_subgraphs():
    model = parsed(
        main(
            f"y = If(c) <then_branch = t () => (float[1] r) <{SIZES}> {{ {split('sizes', 'r')} }},"
            " else_branch = e () => (float[1] s) { s = ReduceSum(x) }>",
            "",
        )
    )
    structure, weights = fastonnx.split_weights(model)
    assert list(weights) == ["sizes"]
    found = outputs(fastonnx.to_bytes(structure), x=np.ones(COUNT, np.float32), c=np.array(True))
    assert found[0] == COUNT
