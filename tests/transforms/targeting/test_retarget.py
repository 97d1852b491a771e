"""`retarget`, one demand of a profile at a time."""

import numpy as np
import pytest

import fastonnx
from fastonnx import DataType, Profile, SparseTensor, Tensor, UnsupportedError, retarget
from tests.support.equivalence import operators
from tests.support.graphs import FUNCTION, parsed, with_graph
from tests.support.quantizable import gaussian, outputs_of, with_weights
from tests.support.targets import INT64_AS_INDEX, NO_INT64, retargeted

X = [{"x": gaussian(2, 4) * 4}]
HEAD = "g (float[2, 4] x) => (float[2, 4] y)"
IDS = [{"i": np.array([0, 3, -1])}]


def obstacles(model, profile, **options):
    with pytest.raises(UnsupportedError) as caught:
        retarget(model, profile, **options)
    return [line.strip() for line in caught.value.diagnostic.message.splitlines()[1:]]


def at(opset, text, ir_version=8, domains=""):
    return parsed(text, f'<ir_version: {ir_version}, opset_import: ["": {opset}{domains}]>')


@pytest.mark.parametrize(("opset", "nearest"), [(9, 13), (15, 15), (20, 17)])
def test_the_opset_becomes_the_nearest_that_is_taken(opset, nearest):
    model = at(opset, f"{HEAD} {{ y = Softmax <axis = 1> (x) }}")
    assert retargeted(model, "embedded", X).opsets == {"": nearest}


def test_an_ir_version_limits_the_opset_unless_the_profile_states_one():
    model = at(20, f"{HEAD} {{ y = Gelu (x) }}", ir_version=9)
    older = retargeted(model, Profile(ir_versions=(3, 7)), X)
    assert (older.ir_version, older.opsets) == (7, {"": 14})
    stated = retargeted(model, Profile(ir_versions=(3, 7), opsets={"": (1, 20)}), X)
    assert (stated.ir_version, stated.opsets) == (7, {"": 20})


def test_weights_do_not_become_inputs_on_the_way_to_ir_3_and_back():
    model = with_weights(f"{HEAD} {{ y = Add (x, w) }}", w=gaussian(4))
    oldest = retargeted(model, Profile(ir_versions=3), X)
    assert (oldest.ir_version, oldest.opsets[""]) == (3, 8)
    newer = retargeted(oldest, Profile(ir_versions=(5, 9)), X)
    assert (newer.ir_version, [info.name for info in newer.graph.inputs]) == (5, ["x"])


def test_imports_are_those_that_are_used_or_required():
    model = at(17, f"{HEAD} {{ y = com.microsoft.Gelu (x) }}", domains=', "com.microsoft": 1')
    assert retargeted(model, "standard", X).opsets == {"": 17}
    profile = Profile(required_opsets=["ai.onnx.ml"], opsets={"ai.onnx.ml": (2, 3)})
    assert retargeted(model, profile, X).opsets == {"": 17, "com.microsoft": 1, "ai.onnx.ml": 2}


def test_an_operator_of_onnxruntime_in_the_default_domain_goes_under_any_profile():
    text = f"{HEAD} {{ y = SimplifiedLayerNormalization <axis = -1> (x, w) }}"
    model = with_weights(text, w=gaussian(4))
    assert "ReduceMean" in operators(retargeted(model, "onnx", X))
    assert operators(retarget(model, Profile(ignore=["unknown-op"]))) == operators(model)


def test_the_way_with_the_fewest_nodes_that_the_profile_has_is_taken():
    model = at(17, f"{HEAD} {{ y = Neg (x) }}")
    for refused, left in (["Neg"], "Mul"), (["Neg", "Mul"], "Sub"):
        assert operators(retargeted(model, Profile(refused_operators=refused), X)) == {left: 1}


def test_a_later_opset_is_taken_if_it_needs_fewer_nodes():
    model = at(13, f"{HEAD} {{ y = com.microsoft.Gelu (x) }}", domains=', "com.microsoft": 1')
    result = retargeted(model, Profile.load("standard").replace(opsets={"": (11, 20)}), X)
    assert (operators(result), result.opsets) == ({"Gelu": 1}, {"": 20})


def test_refused_operators_are_fused_into_one_that_is_taken():
    model = retarget(at(20, f"{HEAD} {{ y = Gelu (x) }}"), Profile(refused_operators=["Gelu"]))
    assert "Erf" in operators(model)
    assert operators(retargeted(model, Profile(refused_operators=["Erf"]), X)) == {"Gelu": 1}


def test_simplifying_brings_no_refused_operator_back():
    model = at(17, f"{HEAD} {{ y = Identity (x) }}")
    assert operators(retargeted(model, Profile(operators=["Mul"]), X)) == {"Mul": 1}


def test_functions_and_branches_are_fitted_too():
    model = parsed(f"""g (float[2, 4] x, bool c) => (float[2, 4] y) {{
        y = If (c) <then_branch = t () => (float[2, 4] a) {{ a = local.F (x) }},
                    else_branch = e () => (float[2, 4] b) {{ b = Erf (x) }}>
    }} {FUNCTION} F (p) => (q) {{ q = HardSwish (p) }}""")
    profile = Profile.load("embedded").replace(opsets={"": 11}, refused_operators=["Erf"])
    assert not retargeted(
        model, profile, [X[0] | {"c": np.array(c)} for c in (0 < 1, 1 < 0)]
    ).functions
    refusal = obstacles(model, Profile(refused_features=["subgraphs"]))
    assert refusal == ['If "y": the profile takes no subgraphs']


def test_sparse_external_and_segmented_weights_become_plain(tmp_path):
    model = with_weights(
        f"{HEAD} {{ a = MatMul (x, w) b = Add (a, s) y = MatMul (b, v) }}",
        w=gaussian(4, 4),
        v=gaussian(4, 4, seed=1),
    )
    sparse = SparseTensor(np.float32([3, 5]), [1, 3], [4], name="s")
    model = with_graph(model, sparse_initializers=[sparse])
    fastonnx.save(model, tmp_path / "m.onnx", external_data=True, size_threshold=0)
    stored = fastonnx.load(tmp_path / "m.onnx")
    parts = model.graph.initializers["v"].segments(16)
    stored = with_graph(stored, initializers=[stored.graph.initializers["w"], *parts])
    result = retarget(stored, "verification")
    files = fastonnx.save(result, tmp_path / "out.onnx")
    assert len(files) == 1
    assert not fastonnx.check(files[0], profile="verification").diagnostics
    np.testing.assert_allclose(outputs_of(result, X[0]), outputs_of(model, X[0]), 1e-6)


def test_notes_in_the_format_that_the_profile_refuses_are_left_out():
    model = at(17, f"{HEAD} {{ y = Relu (x) }}")
    (x,) = model.graph.inputs
    noted = x.replace(type=x.type.replace(denotation="IMAGE", dim_denotations=["A", "B"]))
    model = with_graph(model, inputs=[noted]).replace(opsets={"ai.onnx": 17})
    assert retargeted(model, "embedded", X).graph.inputs[0].type == x.type
    assert retarget(model, "onnx").graph.inputs[0].type == noted.type


def test_fixed_shapes_need_sizes_from_the_caller():
    model = at(17, "g (float[n, 4] x) => (float[n, 4] y) { s = Shape (x) y = Reshape (x, s) }")
    static = Profile(static_shapes=True)
    with pytest.raises(UnsupportedError, match=r'(?s)"x" is FLOAT\[n, 4\].*dims='):
        retarget(model, static)
    assert retargeted(model, static, X, dims={"n": 2}).graph.outputs[0].shape == (2, 4)


def test_every_obstacle_is_listed_at_once():
    model = at(
        17,
        """g (float[n, 4] x, float[3] z) => (float[n, 4] a, float[n, 4] b, int64[1, k] c,
                float[n, 4] d, float[n, 4] e) {
            ["one"] a = Sin (x)
            ["two"] b = Cos (x)
            ["three"] c = NonZero (z)
            ["four"] d = my.Own (x)
            ["fine"] e = Erf (x)
        }""",
        domains=', "my": 1',
    )
    profile = Profile(operators=["NonZero", "Mul", "Add", "Tanh"], static_shapes=True)
    lines = obstacles(model, profile)
    assert [line.split(":")[0] for line in lines[:2]] == ['Sin "one"', 'Cos "two"']
    assert lines[2].startswith('my::Own "four"')
    assert ['"x"' in lines[3], '"c"' in lines[4], len(lines)] == [True, True, 5]


def test_many_obstacles_of_one_kind_share_a_line():
    sines = " ".join(f"s{i + 1} = Sin (s{i})" for i in range(9))
    model = at(17, f"g (float[4] s0) => (float[4] y) {{ {sines} c = Cos (s9) y = Cos (c) }}")
    lines = obstacles(model, Profile(operators=["Add"]))
    assert [line.split(":")[0] for line in lines] == [
        'Sin "s1" and 8 more like it',
        'Cos "c"',
        'Cos "y"',
    ]


def test_an_undefined_value_beside_an_input_that_is_left_out_is_an_obstacle():
    (obstacle,) = obstacles(at(20, f'{HEAD} {{ y = Clip(x, "", gone) }}', 9), "embedded")
    assert '"gone"' in obstacle


def test_a_weight_that_is_too_large_for_the_profile_is_an_obstacle_and_is_not_read():
    def unread():
        raise AssertionError

    model = at(17, "g (float[1] x) => (float[n] y) { y = Add (x, w) }")
    model = with_graph(model, initializers=[Tensor.lazy(unread, "float32", [1 << 29], name="w")])
    assert "2 GiB" in obstacles(model, "verification")[0]
    assert "536,870,912" in " ".join(obstacles(model, "embedded"))


@pytest.mark.parametrize(("dtype", "tolerance"), [("double", 1e-6), ("float16", 1e-2)])
def test_other_floats_become_float32(dtype, tolerance):
    model = with_weights(
        f"""g ({dtype}[2, 4] x) => ({dtype}[2, 4] y, float[2, 4] z) {{
            a = MatMul (x, w)
            z = Cast <to = 1> (a)
            b = Cast <to = {int(DataType[dtype.upper()])}> (z)
            y = Mul (a, b)
        }}""",
        w=gaussian(4, 4, dtype=dtype),
    )
    feeds = [{"x": X[0]["x"].astype(dtype)}]
    assert operators(retargeted(model, "verification", feeds, tolerance=tolerance))["Cast"] == 0
    with pytest.warns(UserWarning, match="is now") as caught:
        retarget(model, "embedded")
    assert ("less precise" in str(caught[-1].message)) == (dtype == "double")


def test_a_double_that_float32_cannot_stand_for_is_an_obstacle():
    text = "g (double[2] x) => (double[2] y) { a = Mul (x, w) y = my.Own (a) }"
    model = with_graph(
        at(17, text, domains=', "my": 1'), initializers=[Tensor(np.array([1, -1e300]), name="w")]
    )
    assert [line.split(":")[-2] for line in obstacles(model, "embedded")] == [
        'Own "y"',
        'tensor "w"',
    ]


def test_indices_and_masks_become_int32():
    model = with_weights(
        """g (int64[3] i) => (float[3] y, int64[3] z) {
            z = Gather (table, i)
            a = Mul (z, z)
            b = Slice (a, zero, end)
            y = Cast <to = 1> (b)
        }""",
        table=np.array([5, -46340, 7, 46340]),
        zero=np.array([0]),
        end=np.array([2**63 - 1]),
    )
    assert operators(retargeted(model, NO_INT64, IDS))["Cast"] == 1


def test_labels_and_constants_are_given_as_int32():
    model = at(
        17,
        """g (float[2, 4] x) => (int64[2, 1] y, float[2, 1] z, int64[2] c) {
        y = ArgMax <axis = 1> (x)
        z = GatherElements <axis = 1> (x, y)
        c = Constant <value = int64[2] {1, 2}> ()
    }""",
    )
    assert retargeted(model, INT64_AS_INDEX, X).graph.outputs[0].dtype is DataType.INT32


def test_a_result_that_may_not_fit_int32_is_an_obstacle_unless_it_can_stay_int64():
    text = """g (int64[3] i) => (float[3] y) {
        a = Gather (t, i)
        ["square"] b = Mul (a, a)
        y = Cast <to = 1> (b)
    }"""
    model = with_weights(text, t=np.array([5, 6, 7, 46341]))
    assert obstacles(model, NO_INT64) == ['Mul "square": its result is not proved to fit INT32']
    retargeted(model, INT64_AS_INDEX, IDS)


def test_int64_is_cast_where_an_operator_takes_nothing_else():
    text = "g (float[2, 4] x, int64[1] n) => (float[2, k] y) { y, i = TopK (x, n) }"
    model = at(17, text)
    result = retargeted(model, INT64_AS_INDEX, [X[0] | {"n": np.array([2])}])
    assert operators(result) == {"Cast": 1, "TopK": 1}
    text = 'g (float[2, 4] x) => (float[8] y) { ["flat"] y = Reshape (x, s) }'
    model = with_weights(text, s=np.array([8]))
    assert obstacles(model, NO_INT64) == ['Reshape "flat": its shape can only be INT64']


def test_a_stored_matrix_of_int64_is_stored_as_int32():
    text = "g (float[2, 4] x) => (float[2] y) { y = GatherND (x, places) }"
    result = retargeted(with_weights(text, places=np.array([[0, 3], [1, 1]])), INT64_AS_INDEX, X)
    assert [tensor.dtype for tensor in result.all_tensors()] == [DataType.INT32]


@pytest.mark.parametrize(("scheme", "stored"), [("int4", "INT4"), ("int8", "INT8")])
def test_quantised_weights_get_their_standard_form(scheme, stored):
    text = "g (float[3, 128] x) => (float[3, 128] y) { y = MatMul (x, w) }"
    quantized = fastonnx.quantize(with_weights(text, w=gaussian(128, 128)), scheme)
    result, feeds = retarget(quantized, "standard"), {"x": gaussian(3, 128)}
    assert (operators(result), result.opsets) == ({"DequantizeLinear": 1, "MatMul": 1}, {"": 21})
    assert max(result.all_tensors(), key=lambda tensor: tensor.size).dtype.name.endswith(stored)
    np.testing.assert_allclose(outputs_of(result, feeds), outputs_of(quantized, feeds), atol=1e-6)
    assert not fastonnx.check(retarget(quantized, "embedded"), profile="embedded").diagnostics


def test_an_obstacle_at_a_node_hides_none_at_an_output_or_a_weight():
    text = "g (float[2, 4] x) => (float[2, 4] y, int64[4] z) { y = Sin (x) z = MatMul (v, w) }"
    model = with_weights(text, w=np.ones((300, 4), int))
    v = fastonnx.ValueInfo("v", fastonnx.TensorType("int64", [300]))
    model = with_graph(model, inputs=[*model.graph.inputs, v])
    places = [line.split(":")[0].split("[")[0] for line in obstacles(model, "verification")]
    assert sorted(places) == ['Sin "y"', "graph.initializer", "graph.input", "graph.output"]


@pytest.mark.parametrize("ir_version", [3, 8])
def test_a_listed_weight_is_narrowed_and_stays_what_it_was(ir_version):
    text = "g (int64[3] i, int64[4] t) => (int64[3] y) { y = Gather (t, i) }"
    model = with_weights(text, opset=11, ir_version=ir_version, t=np.array([5, 6, 7, 8]))
    result = retargeted(model, NO_INT64, IDS)
    assert ("t" in [info.name for info in result.graph.inputs]) or ir_version == 3


def test_an_int64_input_that_branches_return_is_cast_for_them():
    model = parsed("""g (int64[3] i, bool c) => (float[3] y, int64[3] copy) {
        z = If (c) <then_branch = t () => (int64[3] a) { a = Mul (i, i) },
                    else_branch = e () => (int64[3] b) { b = Neg (i) }>
        y = Cast <to = 1> (z)
        copy = Identity (i)
    }""")
    all_feeds = [{"i": np.array([2**31 - 1, -(2**31), 3]), "c": np.array(c)} for c in (True, False)]
    retargeted(model, INT64_AS_INDEX, all_feeds)
    assert 'Mul "a": its result is not proved to fit INT32' in obstacles(model, NO_INT64)


def test_a_sum_of_inputs_cannot_be_given_as_int32():
    model = at(17, "g (int64[3] i) => (int64[3] y) { y = Add (i, i) }")
    assert obstacles(model, INT64_AS_INDEX)[0] == 'Add "y": its result is not proved to fit INT32'


def test_a_double_epsilon_that_would_become_zero_is_an_obstacle():
    text = "g (double[2] x) => (double[2] y) { a = Max (x, w) y = Div (x, a) }"
    (line,) = obstacles(with_weights(text, w=np.array([1e-60])), "embedded")
    assert line == 'tensor "w": it holds 1e-60, which FLOAT cannot'
    feeds = [{"x": np.array([0.0, 1.0])}]
    retargeted(with_weights(text, w=np.array([1e-30, 1e-60])), "embedded", feeds)


def test_the_running_count_of_a_mask_of_any_length_fits_int32():
    text = """g (bool[n] x) => (int64[n] y) <int32 axis = {0}> {
        ones = Cast <to = 7> (x)  y = CumSum (ones, axis)
    }"""
    result = retargeted(at(17, text), INT64_AS_INDEX, [{"x": np.array([True, False, True])}])
    assert result.graph.outputs[0].dtype is DataType.INT32


def test_an_output_without_a_shape_gets_the_inferred_one():
    model = at(17, "g (float[n, 4] x) => (float[] y) { y = Neg (x) }")
    assert retargeted(model, "standard", X).graph.outputs[0].shape[1:] == (4,)


@pytest.mark.parametrize("node", ["Attention (x, x, x)", "ReduceLogSum (x)"])
def test_new_nodes_do_not_overflow_in_halves_where_the_old_one_did_not(node):
    model = at(23, f"g (float16[1, 1, 40, 40] x) => (float16[] y) {{ y = {node} }}", ir_version=11)
    result = retarget(model, Profile(refused_operators=[node.split()[0]]))
    feeds = {"x": (gaussian(1, 1, 40, 40) * 200 + 100).astype("float16")}
    assert fastonnx.diff_runs(model, result, [feeds]).outputs[0].relative_error < 1e-3


@pytest.mark.parametrize("end", [2**40, 2**63 - 1, -(2**63)])
def test_a_far_end_of_a_backward_slice_keeps_its_meaning_in_int32(end):
    weights = f"int64[1] a = {{1}}, int64[1] e = {{{end}}}, int64[1] z = {{0}}, int64[1] s = {{-1}}"
    text = f"g (int64[n] i) => (int64[m] y) <{weights}> {{ y = Slice (i, a, e, z, s) }}"
    retargeted(at(17, text), NO_INT64, IDS)
