import cProfile

import numpy as np
import pytest

import fastonnx
from fastonnx import Code, DataType, Shapes, SparseTensor, Tensor, set_precision
from tests.support.errors import raises_code
from tests.support.graphs import FUNCTION, parsed, with_graph
from tests.support.halving import HALF, IO, LARGE, SINGLE, X, dtypes, halved, header, ops
from tests.support.rounding import run, run_rounded


def test_the_interface_keeps_its_names_and_by_default_its_types():
    model = parsed(f"{IO} <float[2, 4] t> {{ t = Tanh(x) y = Mul(t, x) }}")
    converted = halved(model)
    assert ops(converted.graph) == ["Cast", "Tanh", "Mul", "Cast"]
    assert converted.graph.value_info[0].dtype is HALF
    bare = set_precision(model, "float16", keep_io=False).graph
    assert ops(bare) == ["Tanh", "Mul"]
    assert [(v.name, v.dtype) for v in (*bare.inputs, *bare.outputs)] == [("x", HALF), ("y", HALF)]


def test_casts_cancel_on_the_way_back_and_between_the_halves():
    model = parsed(f"{IO} <float k = {{2}}> {{ t = Cast<to = 1>(x) y = Mul(t, k) }}")
    half = halved(model)
    assert ops(half.graph) == ops(set_precision(half, "float16").graph) == ["Cast", "Mul", "Cast"]
    assert ops(set_precision(half, "float32").graph) == ["Mul"]
    brain = set_precision(half, "bfloat16")
    assert ops(brain.graph) == ["Cast", "Mul", "Cast"]
    assert brain.graph.initializers["k"].dtype is DataType.BFLOAT16
    np.testing.assert_equal(run_rounded(brain, {"x": X})[0], 2 * X)


@pytest.mark.parametrize(
    "maker",
    [
        "Constant<value_float = 1.5>()",
        "Constant<value_floats = [1.0, 2.0, 3.0, 4.0]>()",
        "Constant<value = float[1] {3}>()",
        "ConstantOfShape(s)",
        "ConstantOfShape<value = float[1] {2}>(s)",
        "EyeLike<dtype = 1>(x)",
        "Cast<to = 1>(b)",
        "CastLike(b, x)",
    ],
)
def test_attributes_that_give_a_type_change(maker):
    text = f"{IO} {{ s = Shape(x) b = IsNaN(x) k = {maker} y = Add(x, k) }}"
    assert dtypes(halved(text), "k") == {HALF}


def test_a_generator_for_which_the_runtime_has_no_half_kernel_stays():
    text = f"{IO} {{ k = RandomUniform<shape = [4], low = 1.0, high = 1.001>() y = Add(x, k) }}"
    assert dtypes(halved(text), "k") == {SINGLE}


def test_a_sparse_weight_changes():
    sparse = SparseTensor(np.float32([1.5]), [1], [4], name="w")
    model = with_graph(parsed(f"{IO} {{ y = Add(x, w) }}"), sparse_initializers=[sparse])
    converted = set_precision(model, "float16").graph.sparse_initializers["w"]
    assert (converted.dtype, converted.to_dense().tolist()) == (HALF, [0, 1.5, 0, 0])


def test_an_input_that_must_be_float32_gets_no_rounded_constant():
    converted = halved(
        f"{IO} <float[2] k = {{1, 1.7501}}, int64[1] last = {{1}}> {{"
        'r = Resize(x, "", k) t = Slice(r, last, last) m = ReduceSum(k) y = Mul(r, m) }'
    )
    assert (dtypes(converted, "k"), dtypes(converted, "r")) == ({SINGLE}, {HALF})


def test_an_operator_without_the_type_at_its_opset_stays():
    text = f"{IO} {{ a = Tanh(x) s = Sin(a) t = Transpose(s) c = Tan(t) y = Neg(c) }}"
    old, new = (set_precision(parsed(text, header(n)), "bfloat16") for n in (21, 22))
    assert (dtypes(old, "s t c"), ops(old.graph).count("Cast")) == ({SINGLE}, 4)
    assert dtypes(new, "s t c") == {DataType.BFLOAT16}


def test_a_tied_weight_is_stored_once():
    text = f"{IO} {{ a = MatMul(x, w) t = Transpose(w) p = Tanh(a) y = MatMul(p, t) }}"
    model = with_graph(parsed(text), initializers=[LARGE])
    for keep, dtype in (None, HALF), (lambda node: node.outputs == ("a",), SINGLE):
        converted = set_precision(model, "float16", keep=keep)
        assert [t.dtype for t in converted.graph.all_tensors()] == [dtype]
        assert dtypes(converted, "a") == {dtype}
        assert fastonnx.check(converted, full=True).ok


def test_an_overridable_initializer_is_an_input_but_not_at_ir_3():
    text = "g (float[2, 4] x, float[1] k) => (float[2, 4] y) <float[1] k = {2}> { y = Mul(x, k) }"
    assert dtypes(halved(text, {"x": X, "k": np.float32([5])}), "k") == {SINGLE}
    for model, keep_io in (parsed(text), False), (parsed(text, header(8, 3)), True):
        converted = set_precision(model, "float16", keep_io=keep_io)
        assert converted.graph.initializers["k"].dtype is converted.graph.inputs[1].dtype is HALF
        assert fastonnx.check(converted, full=True).ok


def test_subgraphs_change_with_their_captures_and_need_no_casts():
    converted = halved(
        f"""{IO} <bool c = {{1}}, int64 n = {{3}}, float k = {{0.5}}> {{
            t = Tanh(x)
            i = If(c) <
                then_branch = a () => (float[2, 4] p) {{ p = Mul(t, k) }},
                else_branch = b () => (float[2, 4] q) {{ q = Neg(t) }}>
            l, all = Loop(n, c, i) <body = b (int64 j, bool go, float[2, 4] v)
                => (bool on, float[2, 4] u, float[2, 4] s) {{
                on = Identity(go) u = Add(v, t) s = Neg(v) }}>
            e, rows = Scan(l, all) <num_scan_inputs = 1, body = b (float[2, 4] m, float[2, 4] r)
                => (float[2, 4] m2, float[2, 4] r2) {{ m2 = Add(m, r) r2 = Neg(r) }}>
            y = Neg(e)
        }}"""
    )
    assert dtypes(converted, "i l all e rows") == {HALF}
    assert fastonnx.scan(fastonnx.to_bytes(converted)).op_counts["Cast"] == 2


def test_a_subgraph_that_keeps_its_types_keeps_the_names_of_its_outputs():
    converted = halved(
        f"""{IO} <bool c = {{1}}> {{ y = If(c) <
            then_branch = a () => (float[2, 4] p) {{ p = Tanh(x) }},
            else_branch = b () => (float[2, 4] q) {{ t = Neg(x) q = Cast<to = 1>(t) }}> }}""",
        keep=lambda node: node.op_type == "If",
    )
    branches = [attribute.value for attribute in converted.graph.nodes[-1].attributes.values()]
    assert [ops(graph) for graph in branches] == [["Tanh", "Cast"], ["Neg", "Cast"]]
    assert [graph.outputs[0].name for graph in branches] == ["p", "q"]


def test_the_input_of_a_subgraph_keeps_a_name_that_the_model_has_too():
    converted = halved(
        f"""{IO} <bool c = {{1}}, int64 n = {{2}}> {{
            y = Loop(n, c, x) <body = b (int64 j, bool go, float[2, 4] x)
                => (bool on, float[2, 4] u) {{ on = Identity(go) u = Tanh(x) }}> }}"""
    )
    (loop,) = (node for node in converted.graph.nodes if node.op_type == "Loop")
    assert loop.attributes["body"].value.inputs[2].name == "x"


def test_a_sliced_causal_mask_stays():
    converted = halved(
        f"""{IO} <uint8[4] all = {{1, 1, 0, 1}}, int64[1] from = {{0}}, int64[1] to = {{4}},
            float fill = {{-10000}}> {{
            a = Slice(all, from, to) b = Slice(a, from, to) c = Cast<to = 9>(b)
            t = Tanh(x) w = Where(c, t, fill) m = Mul(t, t) s = Add(w, m) y = Softmax(s) }}"""
    )
    assert (dtypes(converted, "w m fill"), dtypes(converted, "t")) == ({SINGLE}, {HALF})


def test_a_float_that_counts_a_loop_stays():
    converted = halved(
        f"""{IO} <bool c = {{1}}, int64 n = {{3000}}, float zero = {{0}}, float one = {{1}}> {{
            count = Loop(n, c, zero) <body = b (int64 j, bool go, float v) => (bool on, float u) {{
                on = Identity(go) u = Add(v, one) }}>
            y = Add(x, count)
        }}"""
    )
    assert dtypes(converted, "count") == {SINGLE}


def test_a_function_changes_unless_it_is_called_with_several_types():
    functions = (
        f"{FUNCTION} Twice (a) => (r) {{ k = Constant<value_float = 2.0>() r = Mul(a, k) }}"
        f"{FUNCTION} Any (a) => (r) {{ k = Constant<value_float = 3.0>() c = CastLike(k, a)"
        "r = Mul(a, c) }"
        f"{FUNCTION} By <f> (a) => (r) {{ k = Constant<value_float: float = @f>() r = Mul(a, k) }}"
    )
    model = parsed(
        f"{IO} {{ a = local.Twice(x) b = local.Twice(a) c = local.Any(b) s = Shape(x)"
        f"t = local.Any(s) d = local.By<f = 0.5>(c) y = Neg(d) }} {functions}"
    )
    converted = halved(model)
    assert (dtypes(converted, "a b d"), dtypes(converted, "c")) == ({HALF}, {SINGLE})
    assert ops(converted.functions[0]) == ["Constant", "Mul"]
    assert converted.functions[1] == model.functions[1]


def test_sequences_keep_their_type():
    converted = halved(
        f"{IO} <int64 i = {{0}}> {{"
        "a = Neg(x) s = SequenceConstruct(a, x) b = SequenceAt(s, i) t = Tanh(b) y = Neg(t) }"
    )
    assert dtypes(converted, "a t") == {HALF}
    assert Shapes(converted)["s"].elem_type.dtype is SINGLE


def test_a_custom_operator_keeps_its_types_and_unknown_ones_are_reported():
    body = "{ a = Neg(x) b = local.Op(a) c = Neg(b) y = Neg(c) }"
    declared = set_precision(parsed(f"{IO} <float[2, 4] b> {body}"), "float16")
    assert (dtypes(declared, "a c"), dtypes(declared, "b")) == ({HALF}, {SINGLE})
    with pytest.warns(UserWarning, match="2 of the nodes keep their precision"):
        set_precision(parsed(f"{IO} {body}"), "float16")


@pytest.mark.parametrize(
    ("body", "kept"),
    [
        (
            "m = ReduceMean(big, last) d = Sub(big, m) p = Pow(d, two) v = ReduceMean(p, last)"
            "e = Add(v, eps) r = Sqrt(e) n = Div(d, r)",
            "m d p v e r n",
        ),
        ("p = Mul(big, big) v = ReduceSum(p, last) r = Sqrt(v) n = Div(big, r)", "p v r n"),
        ("z = Sub(x, x) c = Max(z, eps) n = Div(z, c)", "c n"),
        (
            "i = Constant<value_ints = [4097, 70001, 5, 6]>() f = Cast<to = 1>(i) a = Div(f, two)"
            "n = Sin(a)",
            "f a n",
        ),
        ("f = CastLike(seven, big) a = Mul(f, odd) s = Sin(a) n = Add(x, s)", "f a s"),
        ("a = Mul(x, odd) i = Cast<to = 7>(a) j = Mod(i, seven) n = Cast<to = 1>(j)", "a"),
        ("q = QuantizeLinear(x, scale) n = DequantizeLinear(q, scale)", "scale n"),
    ],
    ids=["layer norm", "l2 norm", "epsilon", "positions", "cast like", "indices", "scales"],
)
def test_what_a_half_would_spoil_stays(body, kept):
    constants = (
        "<float two = {2}, float eps = {1e-12}, float k = {300}, float odd = {4097},"
        "float scale = {0.02}, int64 seven = {7}, int64[1] last = {-1}>"
    )
    text = f"{IO} {constants} {{ big = Mul(x, k) {body} t = Tanh(n) y = Neg(t) }}"
    converted = halved(text, runner=run_rounded)
    assert (dtypes(converted, kept), dtypes(converted, "t")) == ({SINGLE}, {HALF})


@pytest.mark.parametrize(
    "norm",
    [
        "p = Mul(s, s) v = ReduceMean(p, last) r = Sqrt(v) n = Div(s, r)",
        "n = RMSNormalization(s, gain)",
    ],
)
def test_a_residual_stream_may_pass_the_range_of_float16(norm):
    text = f"""{IO} <int64[1] last = {{-1}}, float[1] gain = {{1}}> {{
        h = Relu(x) o = MatMul(h, w) a = Add(o, gain) s = Add(a, o) {norm} y = Tanh(n) }}"""
    weight = Tensor(LARGE.numpy() * 10_000, "w")
    model = parsed(text, header(23, 11))
    model = with_graph(model, initializers=[*model.graph.initializers.values(), weight])
    assert np.abs(np.maximum(X, 0) @ weight.numpy()).max() > 65504
    converted = halved(model, runner=run_rounded)
    assert (dtypes(converted, "o a s"), dtypes(converted, "h w")) == ({SINGLE}, {HALF})


@pytest.mark.parametrize("keep_io", [True, False])
@pytest.mark.parametrize(
    "before",
    [
        "h = Identity(x)",
        "h = MatMul(x, square)",
        "a = MatMul(x, square) h = Add(a, bias)",
        "a = MatMul(x, square) h = Add(a, zero)",
        "a = MatMul(x, square) b = Tanh(x) h = Add(a, b)",
        "a = Tanh(x) b = Identity(a) h = Dropout(b)",
        "a = Transpose(x) b = Tanh(a) h = Transpose(b)",
    ],
)
@pytest.mark.parametrize("keep", [None, lambda node: node.op_type in ("ReduceMean", "Dropout")])
def test_a_written_out_layer_norm_loads_where_the_runtime_fuses_it(before, keep, keep_io):
    text = f"""{IO} <float two = {{2}}, float zero = {{0}}, float eps = {{1e-5}},
        float[4] gain = {{1, 2, 3, 4}}, float[4] bias = {{0, 1, 0, 2}},
        float[4, 4] square = {{1, 0, 0, 0, 0, 2, 0, 0, 0, 0, 1, 1, 1, 0, 0, 1}}> {{ {before}
        m = ReduceMean<axes = [-1]>(h) d = Sub(h, m) p = Pow(d, two) v = ReduceMean<axes = [-1]>(p)
        e = Add(v, eps) r = Sqrt(e) n = Div(d, r) g = Mul(n, gain) o = Add(g, bias)
        y = Tanh(o) }}"""
    model = parsed(text, header(17))
    half = set_precision(model, "float16", keep=keep, keep_io=keep_io)
    (result,) = run(half, {"x": X.astype(np.float16) if dtypes(half, "x") == {HALF} else X})
    np.testing.assert_allclose(result, run(model, {"x": X})[0], atol=0.02)
    assert dtypes(half, "p v e r") == {SINGLE}


@pytest.mark.parametrize(
    "power",
    [
        "a = Mul(re, re) b = Mul(im, im) p = Add(a, b)",
        "a = Pow(re, two) b = Pow(im, two) s = Sum(a, b) p = MatMul(s, bands)",
        "a = Mul(re, re) t = Transpose(a) s = ReduceSum(t) p = Relu(s)",
    ],
)
def test_the_spectrum_of_a_loud_signal_stays(power):
    text = f"""{IO} <float two = {{2}}, float[4, 1] cos = {{9, 1, 7, 2}},
        float[4, 1] sin = {{1, 8, 0, 3}}, float[1, 2] bands = {{1, 2}}> {{
        re = MatMul(x, cos) im = MatMul(x, sin) {power} l = Log(p) n = Softsign(l) y = Tanh(n) }}"""
    converted = halved(text, {"x": X * 10_000}, runner=run_rounded)
    assert dtypes(converted, "re p") == {SINGLE}
    assert "Cast" in ops(converted.graph)


@pytest.mark.parametrize("moves", ["t = Transpose(w)", "u = Transpose(w) t = Identity(u)"])
def test_a_table_is_gathered_from_and_then_widened(moves):
    text = f"""{IO} <int64[2] ids = {{7, 4000}}, float[1] gain = {{1}}> {{
        {moves} e = Gather(t, ids) s = Add(e, x) y = RMSNormalization(s, gain) }}"""
    model = parsed(text, header(23, 11))
    converted = halved(with_graph(model, initializers=[*model.graph.initializers.values(), LARGE]))
    assert (dtypes(converted, "w t e"), dtypes(converted, "s")) == ({HALF}, {SINGLE})


def test_a_table_that_stays_is_gathered_from_and_then_narrowed():
    text = """g (int64[2] ids) => (float[4, 2] y, float[4, 5000] z) {
        e = Gather<axis = 1>(w, ids) y = Tanh(e) z = Relu(w) }"""
    model, feeds = with_graph(parsed(text), initializers=[LARGE]), {"ids": np.int64([7, 4000])}
    converted = halved(model, feeds, keep=lambda node: node.op_type == "Relu")
    assert dtypes(converted, "w e") == {SINGLE}


@pytest.mark.parametrize(
    "calls", ["y = local.F(x, t)", 'u = local.F(x, t, k) y = local.F(u, u, "")']
)
def test_a_call_may_omit_an_input(calls):
    function = f"{FUNCTION} F (a, b, c) => (r) {{ r = Gemm<transB = 1>(a, b, c) }}"
    converted = halved(f"{IO} <float k = {{2}}> {{ t = Tanh(x) {calls} }} {function}")
    assert ops(converted.functions[0]) == ["Gemm"]


def test_the_work_grows_in_proportion_to_a_chain_of_norms():
    def calls(length):
        body = " ".join(
            f"v{i + 1} = Transpose(v{i}) q{i} = Mul(v{i}, v{i}) m{i} = ReduceMean(q{i})"
            for i in range(length)
        )
        model = parsed(f"g (float[4, 4] v0) => (float[4, 4] v{length}) {{ {body} }}")
        with cProfile.Profile() as profile:
            set_precision(model, "float16")
        return sum(entry.callcount for entry in profile.getstats())

    calls(1)  # loads the operator tables
    assert calls(400) < 5 * calls(100)


def test_the_tests_round_halves_inside_subgraphs():
    text = f"""{IO} <bool c = {{1}}, float k = {{2048}}> {{ y = If(c) <
        then_branch = a () => (float[2, 4] p) {{ s = Add(x, k) p = Sub(s, k) }},
        else_branch = b () => (float[2, 4] q) {{ q = Neg(x) }}> }}"""
    (result,) = run_rounded(set_precision(parsed(text), "float16"), {"x": X})
    np.testing.assert_equal(result, (X + 2048).astype(np.float16) - 2048)


def test_a_bit_cast_reads_the_bits_that_it_did():
    text = "g (float[2, 4] x) => (int32[2, 4] y) { a = Neg(x) y = BitCast<to = 6>(a) }"
    converted = set_precision(parsed(text, header(26, 13)), "float16")
    assert dtypes(converted, converted.graph.nodes[-1].inputs[0]) == {SINGLE}


def test_metadata_stays():
    model = parsed(f"{IO} {{ k = Constant<value_float = 2.0>() y = Mul(x, k) }}")
    model = fastonnx.rewrite(model, node=lambda node: node.replace(metadata={"a": "b"}))
    assert [bool(node.metadata) for node in halved(model).graph.nodes].count(True) == 2


def test_wrong_calls_are_refused():
    model = parsed(f"{IO} {{ y = Neg(x) }}", header(12))
    with raises_code(Code.UNSUPPORTED_DTYPE, "--opset 13"):
        set_precision(model, "bfloat16")
    with pytest.raises(ValueError, match="float16, bfloat16 or float32"):
        set_precision(model, "int8")
    with pytest.raises(ValueError, match="on_overflow"):
        set_precision(model, "float16", on_overflow="ignore")
