"""Inputs that share a symbol may be fed different sizes, so nothing written may rest on it."""

import numpy as np
import pytest

import fastonnx
from tests.support.equivalence import runner
from tests.support.graphs import evaluate_in_order, parsed

FEEDS = {"x": np.ones(5, "f"), "y": np.ones(2, "f"), "z": np.ones(3, "f")}
CHOICE = """r = If(same) <then_branch = t () => (float[] p) {{ {} }},
                         else_branch = e () => (float[] q) {{ {} }}>"""
ZEROS = "gap = Sub(a, b)  zeros = ConstantOfShape(gap)"
BODIES = {
    "size": f"{ZEROS}  r = Neg(zeros)",
    "branch": CHOICE.format("p = Constant<value_floats = [1.0]>()", "q = Neg(z)"),
    "rank": CHOICE.format("p = Constant<value_float = 1.0>()", "q = Neg(z)"),
    "guard": CHOICE.format("p = Concat<axis = 0>(z, z)", f"{ZEROS}  q = Add(zeros, z)"),
}


def with_output(model):
    builder = fastonnx.GraphBuilder.from_model(model)
    builder.output("r")
    return builder.model()


CHANGES = {
    "builder": with_output,
    "infer_shapes": fastonnx.infer_shapes,
    "add_outputs": lambda model: fastonnx.add_outputs(model, ["r"]),
    "extract": lambda model: fastonnx.extract(model, list(FEEDS), ["size", "r"]),
    "set_dims": lambda model: fastonnx.set_dims(model, {"k": 3}),
    "simplify": lambda model: fastonnx.simplify(model, dims={"k": 3}),
}


def model_with(body):
    return parsed(f"""g (float[n] x, float[n] y, float[k] z) => (int64[?] size) {{
        a = Shape(x)  b = Shape(y)  same = Equal(a, b)
        {BODIES[body]}
        size = Shape(r)
    }}""")


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("body", BODIES)
def test_a_changed_model_gives_the_same_for_unequal_sizes(body, change):
    changed = CHANGES[change](model_with(body))
    assert runner(changed, optimized=True)(FEEDS)[0].tolist() == [3]


@pytest.mark.parametrize("body", BODIES)
def test_parts_take_unequal_sizes(body):
    parts = fastonnx.partition(model_with(body), lambda node: node.outputs == ("size",))
    assert evaluate_in_order([part.model for part in parts], FEEDS)["size"].tolist() == [3]


def test_the_lesser_of_two_namesakes_is_not_declared_as_either():
    model = parsed("""g (float[n] x, float[n] y) => (float[?] out) {
        start = Constant<value_ints = [0]>()  end = Shape(y)  head = Slice(x, start, end)
        kept = Relu(head)  sum = ReduceSum(kept)  a = Add(x, sum)  b = Neg(a)  out = Abs(b)
    }""")
    session = fastonnx.interop.inference_session(fastonnx.infer_shapes(model))
    assert session.run(None, {name: FEEDS[name] for name in "xy"})[0].tolist() == [3] * 5


def test_dims_can_say_that_the_sizes_are_equal():
    model, dims = model_with("size"), {"n": "n"}
    declared = fastonnx.infer_shapes(model, dims=dims).graph.value_info
    assert {info.name: info.shape for info in declared}["r"] == (0,)
    assert fastonnx.extract(model, None, ["r"], dims=dims).graph.outputs[0].shape == (0,)
