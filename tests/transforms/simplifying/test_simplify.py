"""What each pass of `simplify` does, and what it must leave."""

import pickle

import numpy as np
import onnx
import pytest

import fastonnx
from fastonnx import Node, Tensor, TensorType, simplify
from fastonnx.transforms.simplifying.pipeline import PASSES
from tests.support.equivalence import assert_equivalent, operators
from tests.support.graphs import RANDOM_INPUTS, parsed, random_model, with_graph
from tests.support.wire import field

SIZES = [{"n": 2, "m": 3}, {"n": 1, "m": 1}, {"n": 0, "m": 2}, {"n": 3, "m": 0}]


def feeds(model, sizes):
    def array(info):
        shape = [sizes.get(axis, axis) for axis in info.shape]
        entries = np.resize([-0.0, 1.5, -300.25, 70000.0, 3.0], shape)
        return entries.astype(np.int64 if info.dtype.numpy().kind in "iu" else float).astype(
            info.dtype.numpy()
        )

    with np.errstate(over="ignore"):
        return {info.name: array(info) for info in model.graph.inputs}


def left(model, sizes=SIZES, **options):
    """Simplify a model, hold it against its source, and return the operators that are left."""
    result = simplify(model, **options)
    assert_equivalent(result, model, [feeds(model, each) for each in sizes])
    return " ".join(sorted(operators(result).elements()))


def graph(nodes, weights="", x="float[n, m, 6] x", y="float[] y", opset=18, functions=""):
    header = f'<ir_version: 10, opset_import: ["": {opset}, "local": 1]>'
    text = f"g ({x}) => ({y}) <{weights}> {{ {nodes} }} {functions}"
    return parsed(text.replace("<>", ""), header)


def with_weights(model, **arrays):
    weights = {**model.graph.initializers, **{k: Tensor(a, k) for k, a in arrays.items()}}
    return with_graph(model, initializers=weights)


def random_floats(*shape):
    return np.random.default_rng(0).standard_normal(shape, np.float32)


SIZE_N = "s = Shape(x) n = Gather(s, first) m = Gather(s, second)"
RESHAPE = "Reshape <allowzero = 1> (x, t)"
LISTS = "int64[1] first = {0}, int64[1] second = {1}, int64[1] six = {6}"


@pytest.mark.parametrize(
    ("nodes", "weights", "expected"),
    [
        ("a = Identity(x)", "", ""),
        ("a, mask = Dropout(x)", "", ""),
        ("a = Dropout(x, r, t)", "float r = {0}, bool t = {1}", "Dropout"),
        ("b, mask = Dropout(x) a = Where(mask, b, x)", "", "Dropout Where"),
        ("a = Cast <to = 1> (x)", "", ""),
        ("a = Reshape(x, s)", "int64[3] s = {0, 0, 6}", ""),
        ("a = Transpose <perm = [0, 1, 2]> (x)", "", ""),
        ("a = Slice(x, b, e, t)", "int64[1] b = {0}, int64[1] e = {9}, int64[1] t = {2}", ""),
        (
            "a = Slice(x, b, e, b, b)",
            "int64[1] b = {-1}, int64[1] e = {-9}",
            "Slice",
        ),
        ("a = Pad(x, p)", "int64[6] p = {0, 0, 0, 0, 0, 0}", ""),
        ("a = Pad(x, p)", "int64[6] p = {0, 0, 1, 0, 0, -1}", "Pad"),
        ("a = Mul(c, x)", "float c = {1}", ""),
        ("a = Mul(c, x)", "float[1, 1, 1, 1] c = {1}", "Mul"),
        ("a = Div(c, x)", "float c = {1}", "Div"),
        ("a = Add(x, c)", "float c = {0.0}", "Add"),
        ("z = Neg(c) a = Add(x, z)", "float c = {0.0}", ""),
        ("a = Sub(x, c)", "float c = {0.0}", ""),
        ("a = Transpose <perm = [1, 0, 2]> (t) t = Transpose(x)", "", "Transpose"),
        ("t = Transpose(x) a = Transpose(t)", "", ""),
        ("t = Cast <to = 11> (x) a = Cast <to = 1> (t)", "", ""),
        ("t = Cast <to = 6> (x) a = Cast <to = 1> (t)", "", "Cast Cast"),
        (
            "t = Unsqueeze(x, i) a = Unsqueeze(t, j)",
            "int64[1] i = {1}, int64[2] j = {0, -1}",
            "Unsqueeze",
        ),
        ("t = Unsqueeze(x, i) a = Squeeze(t, i)", "int64[1] i = {1}", ""),
        (
            "t = Reshape(x, i) a = Reshape(t, j)",
            "int64[2] i = {-1, 3}, int64[2] j = {-1, 2}",
            "Reshape",
        ),
        (
            "t = Reshape(x, i) a = Reshape(t, j)",
            "int64[3] i = {-1, 3, 2}, int64[2] j = {0, 6}",
            "Reshape",
        ),
        (
            "t = Gather <axis = 2> (x, i) a = Unsqueeze(t, j)",
            "int64 i = {4}, int64[1] j = {-1}",
            "Gather",
        ),
        ("t = Concat <axis = 0> (x, x) a = Concat <axis = 0> (t, x)", "", "Concat"),
        ("t = Concat <axis = 0> (x, x) a = Concat <axis = 1> (t, t)", "", "Concat Concat"),
        ("p = Abs(x) q = Abs(x) a = Add(p, q)", "", "Abs Add"),
        ("p = Elu(x) q = Elu <alpha = 1.0> (x) a = Add(p, q)", "", "Add Elu"),
        ("p = Elu(x) q = Elu <alpha = 2.0> (x) a = Add(p, q)", "", "Add Elu Elu"),
        ("p = Mul(x, c) q = Mul(x, d) a = Max(p, q)", "float c = {2}, float d = {2}", "Max Mul"),
        (
            "p = Div(x, c) q = Div(x, d) a = Concat <axis = 0> (p, q)",
            "float c = {0.0}, float d = {-0.0}",
            "Concat Div Div",
        ),
        ("unread = Exp(x) a = Abs(x)", "", "Abs"),
        (f"{SIZE_N} t = Concat <axis = 0> (n, m, second, six) a = Reshape(x, t)", LISTS, "Reshape"),
        (f"{SIZE_N} p = Mul(n, m) t = Concat <axis = 0> (p, six) a = {RESHAPE}", LISTS, "Reshape"),
        (
            f"{SIZE_N} t = Concat <axis = 0> (m, n, six) a = {RESHAPE}",
            LISTS,
            "Concat Gather Gather Reshape Shape",
        ),
        (
            f"{SIZE_N} p = Mul(m, six) t = Concat <axis = 0> (n, p) a = {RESHAPE}",
            LISTS,
            "Concat Gather Gather Mul Reshape Shape",
        ),
        (f"{SIZE_N} t = Concat <axis = 0> (six, n, m, six) a = Expand(x, t)", LISTS, "Expand"),
        (
            "r = Abs(x) s = Shape(x) t = Shape(r) p = Add(s, t) a = Cast <to = 1> (p)",
            "",
            "Add Cast Shape",
        ),
    ],
)
def test_a_small_graph_comes_to_these_operators(nodes, weights, expected):
    model = fastonnx.sort_nodes(graph(f"{nodes} y = Neg(a)", weights))
    assert left(model).split() == sorted([*expected.split(), "Neg"])


@pytest.mark.parametrize(
    ("start", "middle", "end", "count"),
    [
        ("int32", 7, 1, 1),
        ("int64", 6, 7, 2),
        ("int32", 1, 6, 2),
        ("uint8", 1, 3, 2),
        ("float", 10, 1, 2),
    ],
)
def test_casts_are_joined_only_if_the_first_loses_nothing(start, middle, end, count):
    nodes = f"t = Cast <to = {middle}> (x) y = Cast <to = {end}> (t)"
    model = graph(nodes, x=f"{start}[n] x", y=f"{fastonnx.DataType(end).name.lower()}[n] y")
    assert operators(simplify(model)) == {"Cast": count}


@pytest.mark.parametrize(
    ("axis", "expected"), [(0, "Slice"), (2, "Slice Slice"), (-1, "Slice Slice")]
)
def test_slices_along_different_axes_are_joined(axis, expected):
    lists = {"one": 1, "two": 2, "end": 99, "back": -2, "start": -99, "axis": axis}
    weights = ", ".join(f"int64[1] {name} = {{{entry}}}" for name, entry in lists.items())
    nodes = "a = Slice(x, end, start, two, back) y = Slice(a, one, end, axis)"
    assert left(graph(nodes, weights)) == expected


def test_outputs_keep_their_names_and_their_own_nodes():
    nodes = "a = Abs(x) y = Identity(a) z = Abs(x) w = Identity(x) c = Add(one, one)"
    model = graph(nodes, "float one = {1}", y="float[] y, float[] z, float[] w, float c")
    assert left(model) == "Abs Identity Identity"


def test_a_known_branch_takes_the_place_of_its_if_at_any_depth():
    model = graph(
        """y = Loop <body = b (int64 i, bool go, float[n, m, 6] v) => (bool on, float[] next) {
            on = Identity(go) s = Shape <start = 2> (v) c = Equal(s, six)
            next = If (c) <then_branch = t () => (float[] r) <float k = {3}> { r = Mul(v, k) },
                           else_branch = e () => (float[] r) { r = Sub(v, x) }>
        }> (two, "", x)""",
        "int64 two = {2}, int64[1] six = {6}",
    )
    assert left(model) == "Loop Mul"


def test_what_holds_in_one_branch_is_not_used_outside_it():
    model = graph(
        """n = Shape <end = 1> (x) c = Equal(n, one)
        a = If (c) <
            then_branch = t () => (int64[] r) { q = Squeeze(x, axes) r = Shape(q) },
            else_branch = e () => (int64[] r) { r = Shape <start = 1> (x) }>
        b = Shape(x) y = Concat <axis = 0> (a, b)""",
        "int64[1] one = {1}, int64[1] axes = {0}",
        y="int64[5] y",
    )
    assert "Concat" in left(model)


@pytest.mark.parametrize("count", [60, pytest.param(600, marks=pytest.mark.sweep)])
def test_names_that_hide_each_other_keep_their_meaning(count):
    for seed in range(count):
        model = random_model(seed)
        assert_equivalent(simplify(model), model, [RANDOM_INPUTS], 1e-5)


FUNCTIONS = """
    <domain: "local", opset_import: ["": 18, "local": 1]>
    Outer <k: float = 3.0> (a) => (b, c) { b = local.Inner <alpha: float = @k> (a) c = Identity(a) }
    <domain: "local", opset_import: ["": 18]>
    Inner <alpha> (a) => (b) {
        one = Constant <value_float = 1.0> () two = Add(one, one) same = Identity(a)
        e = Elu <alpha: float = @alpha> (same) f = Elu(same) g = Add(e, f) b = Mul(g, two)
    }
    <domain: "local", opset_import: ["": 18]>
    Unused (a) => (b) { b = Exp(a) }
"""
CALLS = "p, q = local.Outer(x) r, t = local.Outer <k = 1.0> (q) y = Sub(p, r)"


def test_calls_are_inlined_with_their_own_attributes():
    model = graph(CALLS, functions=FUNCTIONS)
    assert left(model) == "Add Add Elu Elu Mul Mul Sub"
    assert (simplify(model).functions, dict(simplify(model).opsets)) == ((), {"": 18})


def test_a_function_that_is_not_inlined_is_simplified_itself():
    found = left(graph(CALLS, functions=FUNCTIONS), skip=["inline"])
    assert found == "Add Elu Elu Identity Inner Mul Outer Outer Sub"


def test_a_function_at_an_opset_that_means_something_else_stays():
    function = '<domain: "local", opset_import: ["": 11]> F (a) => (b) { b = Softmax(a) }'
    assert operators(simplify(graph("y = local.F(x)", functions=function)))["F"] == 1


def test_a_recursive_function_stays():
    function = '<domain: "local", opset_import: ["local": 1]> F (a) => (b) { b = local.F(a) }'
    assert operators(simplify(graph("y = local.F(x)", functions=function))) == {"F": 2}


def test_a_recurrence_is_not_given_zeros_to_start_from():
    nodes = """s = Shape <start = 1, end = 2> (x) t = Concat <axis = 0> (one, s, two)
        h = ConstantOfShape <value = float[1] {FILL}> (t)
        y = RNN <hidden_size = 2> (x, w, r, "", "", h)"""
    for fill, expected in ("0", "RNN"), ("1", "Concat ConstantOfShape RNN Shape"):
        model = graph(nodes.replace("FILL", fill), "int64[1] one = {1}, int64[1] two = {2}")
        model = with_weights(model, w=random_floats(1, 2, 6), r=random_floats(1, 2, 2))
        assert left(model, SIZES[:2]) == expected


def test_random_nodes_are_neither_folded_nor_merged():
    model = graph("a = RandomNormalLike(c) b = RandomNormalLike(c) y = Sub(a, b)", "float c = {1}")
    assert operators(simplify(model)) == {"RandomNormalLike": 2, "Sub": 1}


def test_an_initializer_that_is_an_input_is_a_constant_only_up_to_ir_3():
    nodes, weights = "a = Neg(w) y = Mul(x, a)", "float w = {2}, float u = {2}"
    model = graph(nodes, weights, "float[n] x, float w, float u", "float[n] y", opset=9)
    assert left(model) == "Mul Neg"
    assert list(simplify(model).graph.initializers) == ["w", "u"]
    old = simplify(model.replace(ir_version=3))
    assert (old.ir_version, [v.name for v in old.graph.inputs]) == (3, ["x", "a"])
    onnx.checker.check_model(fastonnx.to_bytes(old))


def test_a_declaration_justifies_nothing_and_a_rule_does():
    nodes = "a = local.Op(x) b = Identity(a) s = Shape(b) y = Reshape(x, s)"
    model = graph(nodes, "float[4, 6] b", "float[24] x")
    result = simplify(model)
    assert operators(result) == {"Op": 1, "Shape": 1, "Reshape": 1}
    assert [(v.name, v.shape) for v in result.graph.value_info] == [("a", (4, 6))]
    rules = {"local::Op": lambda node, context: TensorType("float32", [3, 8])}
    assert operators(simplify(model, rules=rules)) == {"Reshape": 1}


def test_a_float_whose_last_bit_decides_an_integer_is_left_to_the_runtime():
    nodes = "l = Log(c) d = Div(l, two) y = Cast <to = TO> (d)"
    weights = "float c = {4}, float two = {0.6931472}"
    assert left(graph(nodes.replace("TO", "7"), weights, y="int64 y")) == "Cast Div Log"
    assert not operators(simplify(graph(nodes.replace("TO", "11"), weights, y="double y")))


def test_a_constant_grows_only_up_to_the_limit():
    model = graph("y = ConstantOfShape(s)", "int64[1] s = {1000}")
    assert left(model, max_constant_bytes=4000) == ""
    assert left(model, max_constant_bytes=3999) == "ConstantOfShape"


def test_a_weight_is_transposed_unless_it_is_tied():
    w = random_floats(500, 6).round()
    alone = with_weights(graph("t = Transpose(w) y = MatMul(x, t)"), w=w)
    assert left(alone, SIZES[:2], max_constant_bytes=0) == "MatMul"
    tied = with_weights(graph("t = Transpose(w) a = MatMul(x, t) y = MatMul(a, w)"), w=w)
    assert left(tied, SIZES[:2]) == "MatMul MatMul Transpose"


def test_a_weight_that_is_cut_into_pieces_is_no_tied_one():
    nodes = "p = Slice(w, a, b) q = Slice(w, b, c) y = Concat <axis = 0> (q, p)"
    ends = "int64[1] a = {0}, int64[1] b = {400}, int64[1] c = {900}"
    assert left(with_weights(graph(nodes, ends), w=random_floats(900))) == ""


def test_a_large_weight_is_folded_when_it_is_read_and_can_be_pickled():
    w, reads = random_floats(6, 9000), []
    model = with_weights(graph("t = Transpose(w) y = Gemm <transB = 1> (x, t)"), w=w)
    weight = Tensor.lazy(lambda: reads.append(1) or w, w.dtype, w.shape, "w")
    result = simplify(with_graph(model, initializers=[weight]))
    assert not reads
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(result)).graph.initializers["t"], w.T)


def test_weights_that_differ_only_at_their_end_are_not_merged():
    a = random_floats(50_000)
    b = np.append(a[:-1], np.float32(7))
    model = graph("y = Sum(x, a, b, c)", x="float[50000] x")
    result = simplify(with_weights(model, a=a, b=b, c=a.copy()))
    assert result.graph.nodes[0].inputs == ("x", "a", "b", "a")


def test_a_weight_that_a_later_round_makes_is_merged_with_an_earlier_one():
    a = random_floats(6)
    branches = "then_branch = t () => (p) { p = Neg(b) }, else_branch = e () => (q) { q = Abs(x) }"
    nodes = f"c = Less(one, two) n = If <{branches}> (c) y = Sum(x, a, other, n)"
    model = graph(nodes, "float one = {1}, float two = {2}")
    result = simplify(with_weights(model, a=a, other=a + 1, b=-a))
    assert [node.inputs for node in result.graph.nodes] == [("x", "a", "other", "a")]


@pytest.mark.parametrize(
    "unfit", ["Add(x, zero, x)", 'Add("", zero)', "Add <axis = 1> (x, zero)", "local.Add(x, zero)"]
)
def test_a_node_that_fits_its_schema_says_nothing_of_one_that_is_only_like_it(unfit):
    model = graph(f"a = Add(x, zero) b = {unfit} y = Mul(a, b)", "float zero = {-0.0}")
    nodes = simplify(model).graph.nodes
    assert [(node.op_type, node.outputs) for node in nodes] == [("Add", ("b",)), ("Mul", ("y",))]


def test_weights_with_no_data_at_hand_are_left(tmp_path):
    model = graph("t = Neg(a) y = Sum(x, t, b, c)", x="float[500] x")
    model = with_weights(model, **dict.fromkeys("abc", random_floats(500)))
    fastonnx.save(model, tmp_path / "model.onnx", external_data="data")
    (tmp_path / "data").unlink()
    assert list(simplify(fastonnx.load(tmp_path / "model.onnx")).graph.initializers) == list("abc")


def test_metadata_and_unknown_fields_are_kept_and_the_source_is_not_changed():
    model = graph("t = Transpose(x) y = Transpose <perm = [1, 0, 2]> (t)")
    proto = onnx.load_from_string(fastonnx.to_bytes(model))
    node = proto.graph.node[1]
    node.name, node.doc_string = "turn", "why"
    for number, message in enumerate([proto, proto.graph, node, proto.graph.output[0]]):
        message.metadata_props.add(key="k", value=f"value {number}")
        message.MergeFromString(field(999, f"unknown {number}"))
    source = fastonnx.load(data := proto.SerializeToString())
    result = simplify(source)
    assert [(n.name, n.doc_string) for n in result.graph.nodes] == [("turn", "why")]
    for number in range(4):
        assert field(999, f"unknown {number}") in fastonnx.to_bytes(result)
        assert f"value {number}".encode() in fastonnx.to_bytes(result)
    assert fastonnx.to_bytes(source) == data


def test_values_that_annotations_name_stay():
    model = graph("a = Identity(x) y = Abs(a)", "float scale = {2}")
    notes = [fastonnx.QuantizationAnnotation("a", {"SCALE_TENSOR": "scale"})]
    model = with_graph(model, quantization_annotations=notes)
    assert fastonnx.to_bytes(simplify(model)) == fastonnx.to_bytes(model)


def test_fixed_sizes_reach_the_declared_outputs():
    model = graph("y = Flatten <axis = 1> (x)", y="float[rows, columns] y")
    assert simplify(model, dims={"m": 5}).graph.outputs[0].shape == ("rows", 30)


def test_with_every_pass_skipped_nothing_changes():
    model = graph(CALLS, functions=FUNCTIONS)
    assert fastonnx.to_bytes(simplify(model, skip=PASSES)) == fastonnx.to_bytes(model)


def test_wrong_calls_and_models_are_refused():
    model = graph("y = Abs(x)")
    with pytest.raises(ValueError, match=r'no pass "folding".*"fold"'):
        simplify(model, skip=["folding"])
    with pytest.raises(ValueError, match="cannot be -1"):
        simplify(model, max_constant_bytes=-1)
    with pytest.raises(fastonnx.UnsupportedError, match="training"):
        simplify(model.replace(training_info=[fastonnx.TrainingInfo()]))
    nodes = [Node("Identity", ["y"], ["a"]), Node("Identity", ["a"], ["y"])]
    with pytest.raises(fastonnx.InvalidModelError, match="depend on themselves"):
        simplify(with_graph(model, nodes=nodes))


def test_a_weight_that_is_folded_from_external_data_is_saved_external(tmp_path):
    values = random_floats(20_000)
    model = with_weights(graph("t = Neg(a) y = Add(x, t)", x="float[20000] x"), a=values)
    path = fastonnx.save(model, tmp_path / "in.onnx", external_data=True)[0]
    files = fastonnx.save(simplify(fastonnx.load(path)), tmp_path / "out.onnx")
    (weight,) = fastonnx.load(files[0]).graph.initializers.values()
    assert weight.external.location == "out.onnx.data"
    assert weight.tobytes() == (-values).tobytes()
