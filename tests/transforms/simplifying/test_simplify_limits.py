"""What `simplify` may not assume, may not write, and may not spend."""

import numpy as np
import onnx
import pytest

import fastonnx
from fastonnx import Tensor, simplify
from fastonnx.ops.definitions import definition_of, definitions
from fastonnx.transforms.simplifying import fold_budget
from tests.support.equivalence import assert_equivalent, operators
from tests.support.graphs import parsed, with_graph


def model_of(text, opsets='"": 17', **weights):
    model = parsed(text, f"<ir_version: 10, opset_import: [{opsets}]>")
    tensors = {name: Tensor(np.asarray(array), name) for name, array in weights.items()}
    return with_graph(model, initializers={**model.graph.initializers, **tensors})


def ones(*shape):
    return np.ones(shape, np.float32)


TWO_SHAPES = """g (float[n] a, float[n] b) => (int64[2] y) {
    s = Shape(a)  t = Shape(b)  y = Concat <axis = 0> (s, t)
}"""
SHARED_SYMBOLS = {
    "two inputs": (TWO_SHAPES, {"a": ones(2), "b": ones(5)}),
    "one input": (
        """g (float[n, n] a) => (float[n, n] y) {
            t = Transpose(a)  s = Shape(t)  r = Reshape(a, s)  y = Neg(r)
        }""",
        {"a": ones(2, 3)},
    ),
    "a broadcast": (
        "g (float[n] a, float[n] b) => (float[?] y) { s = Shape(b) e = Expand(a, s) y = Neg(e) }",
        {"a": ones(1), "b": ones(3)},
    ),
    "a computed 0 that copies an axis": (
        """g (float[n, 6] a, float[n] b) => (int64[2] y) <int64[1] six = {6}> {
            s = Shape(b)  t = Concat <axis = 0> (s, six)  r = Reshape(a, t)  y = Shape(r)
        }""",
        {"a": ones(3, 6), "b": ones(0)},
    ),
    "an optional": (
        """g (float[n] a, optional(float[n]) o) => (int64[2] y) {
            b = OptionalGetElement(o)  s = Shape(a)  t = Shape(b)  y = Concat <axis = 0> (s, t)
        }""",
        {"a": ones(2), "o": ones(5)},
    ),
    "declarations of outputs and branches": (
        """g (float[n] a, float[m] z, bool c) => (int64[2] y, float[n] b) {
            b = If(c) <then_branch = p () => (float[n] u) { u = Neg(z) },
                       else_branch = q () => (float[n] v) { v = Neg(a) }>
            s = Shape(a)  t = Shape(b)  y = Concat <axis = 0> (s, t)
        }""",
        {"a": ones(2), "z": ones(5), "c": np.array(True)},
    ),
}


@pytest.mark.parametrize("name", SHARED_SYMBOLS)
def test_axes_that_share_a_symbol_may_differ(name):
    text, feeds = SHARED_SYMBOLS[name]
    result = simplify(model := model_of(text))
    assert_equivalent(result, model, [feeds])
    assert result.graph.inputs == model.graph.inputs
    assert result.graph.outputs == model.graph.outputs


@pytest.mark.parametrize("dims", [{"n": "n"}, {"n": "size"}, {("b", 0): "n"}])
def test_dims_state_that_axes_are_equal(dims):
    assert operators(simplify(model_of(TWO_SHAPES), dims=dims))["Shape"] == 1


@pytest.mark.parametrize("opset", [13, 14])
@pytest.mark.parametrize(
    "nodes",
    [
        "a = SequenceConstruct(x)  b = SequenceConstruct(x)",
        """a = SequenceConstruct(x)
        b = If(c) <then_branch = p () => (seq(float[2]) u) { u = SequenceConstruct(x) },
                   else_branch = q () => (seq(float[2]) v) { v = SequenceConstruct(x, x) }>""",
    ],
)
def test_a_sequence_gets_an_identity_only_from_opset_14(nodes, opset):
    ends = "g (float[2] x, bool c) => (seq(float[2]) a, seq(float[2]) b)"
    result = simplify(model := model_of(f"{ends} {{ {nodes} }}", f'"": {opset}'))
    assert_equivalent(result, model, [{"x": ones(2), "c": np.array(True)}])
    assert operators(result)["Identity"] == (opset >= 14)


@pytest.mark.parametrize(
    ("node", "type_", "opsets"),
    [
        ("Binarizer", "float[1, 2]", ""),
        ("ZipMap <classlabels_int64s = [0, 1]>", "seq(map(int64, float))", ', "": 17'),
    ],
)
def test_equal_outputs_keep_their_nodes_where_there_is_no_identity(node, type_, opsets):
    nodes = f"a = ai.onnx.ml.{node} (x)  b = ai.onnx.ml.{node} (x)"
    text = f"g (float[1, 2] x) => ({type_} a, {type_} b) {{ {nodes} }}"
    result = simplify(model := model_of(text, f'"ai.onnx.ml": 1{opsets}'))
    onnx.checker.check_model(bytes(fastonnx.to_bytes(result)), full_check=True)
    assert operators(result) == operators(model)


@pytest.mark.parametrize(
    ("nodes", "weights"),
    [
        ("y = CumSum(w, axis)", {"w": np.ones(4096, np.float16), "axis": 0}),
        ("y = Sum(w" + ", v" * 40 + ")", {"w": np.float16([2048]), "v": np.float16([1])}),
    ],
)
def test_float16_is_added_up_in_float32(nodes, weights):
    result = simplify(model := model_of(f"g () => (float16[?] y) {{ {nodes} }}", **weights))
    assert_equivalent(result, model, [{}])
    assert not operators(result)


def test_a_large_integer_is_rounded_to_float32_once():
    text = """g (float[1] x) => (int64[1] y) {
        f = Cast <to = 1> (k)  i = Cast <to = 7> (f)  s = Shape(x)  y = Add(s, i)
    }"""
    model = model_of(text, k=[2**60 + 2**36 + 1])
    assert_equivalent(simplify(model), model, [{"x": ones(1)}])


@pytest.mark.parametrize(
    "nodes",
    [
        "y = OneHot(e, depth, pair)",
        "r = LeakyRelu(e)  y = Floor(r)",
        "y = ThresholdedRelu <alpha = 7.0> (e)",
        "q = QuantizeLinear(e, depth)  y = Cast <to = 1> (q)",
    ],
)
def test_a_rounded_float_is_not_folded_ahead_of_a_threshold(nodes):
    weights = {"a": np.arange(1, 50, dtype="f"), "depth": np.float32(50), "pair": ones(2)}
    model = model_of(f"g () => (float[] y) {{ l = Log(a)  e = Exp(l)  {nodes} }}", **weights)
    assert operators(simplify(model)) == operators(model)


def test_a_where_of_floats_keeps_what_it_does_to_a_negative_zero():
    text = "g (float[2] x, float[2] z) => (float[2] y) { w = Where(c, x, z)  y = Reciprocal(w) }"
    model = model_of(text, c=[True, True])
    assert_equivalent(simplify(model), model, [{"x": np.float32([-0.0, 1]), "z": ones(2)}])


def test_fills_together_grow_a_model_by_a_few_times_the_limit_for_one():
    nodes = "".join(
        f"k{i} = ConstantOfShape <value = float[1] {{{i + 2}}}> (s)  v{i + 1} = Add(v{i}, k{i}) "
        for i in range(30)
    )
    model = model_of(f"g (float[1] v0) => (float[?, ?] v30) {{ {nodes} }}", s=[512, 512])
    result = simplify(model)
    assert 1 << 20 < sum(tensor.nbytes for tensor in result.all_tensors()) < 5 << 20
    assert_equivalent(result, model, [{"v0": ones(1)}])


@pytest.mark.parametrize(("allowed", "folded"), [(1 << 29, 6), (9_000_000, 3)])
def test_chained_products_are_computed_once_each_up_to_a_total(monkeypatch, allowed, folded):
    calls, matmul = [], definition_of("MatMul")
    counted = matmul._replace(evaluate=lambda *args: calls.append(1) or matmul.evaluate(*args))
    monkeypatch.setitem(definitions(), "MatMul", counted)
    monkeypatch.setattr(fold_budget, "_BASE_WORK", allowed)
    nodes = "".join(f"k{i + 1} = MatMul(k{i}, k{i}) " for i in range(6))
    text = f"g () => (float[?, ?] k6) {{ k0 = ConstantOfShape(s)  {nodes} }}"
    result = simplify(model := model_of(text, s=[130, 130]))
    assert_equivalent(result, model, [{}])
    assert (len(calls), operators(result)["MatMul"]) == (folded, 6 - folded)
