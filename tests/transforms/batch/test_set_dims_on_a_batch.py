"""`set_dims` on an axis that is fixed."""

import numpy as np
import pytest

import fastonnx
from fastonnx import set_dims
from tests.support.batches import assert_matches_alone
from tests.support.commands import run
from tests.support.equivalence import assert_equal, runner
from tests.support.errors import raises_code
from tests.support.graphs import FUNCTION, operators, parsed
from tests.support.models import OPSET
from tests.support.quantizable import gaussian, with_weights

FREE = {("x", 0): "batch"}


def model_of(inputs, nodes, weights="", *, opset=18, functions=""):
    header = f'<ir_version: 10, opset_import: ["": {opset}, "local": 1]>'
    weights = weights and f"<{weights}>"
    return parsed(f"g ({inputs}) => (float[] y) {weights} {{ {nodes} }} {functions}", header)


def matches(model, axes=None, **options):
    def feeds(seed):
        random, arrays = np.random.default_rng(seed), {}
        for info in model.graph.inputs:
            shape = [size if isinstance(size, int) else 3 for size in info.shape]
            arrays[info.name] = np.asarray(random.standard_normal(shape), info.dtype.numpy())
        return arrays

    return assert_matches_alone(model, axes or {"x": 0}, feeds, **options)


def ints(**lists):
    return ", ".join(f"int64[{len(x)}] {name} = {{{str(x)[1:-1]}}}" for name, x in lists.items())


def floats(name, *shape, repeat=1):
    numbers = np.tile(np.arange(np.prod(shape) // repeat) / 7 - 0.4, repeat)
    return f"float{list(shape)} {name} = {{{', '.join(map(str, numbers))}}}"


BRANCHES = """y = If(c) <then_branch = t () => (float[1, 2, 2] p) { p = Reshape(x, s) },
                       else_branch = e () => (float[1, 2, 2] q) { q = Neg(w) }>"""
LOOP = """last, y = Loop(n, "", w) <body = b (int64 i, bool go, float[{0}, 4] h)
    => (bool on, float[{0}, 4] next, float[{0}, 2, 2] seen) {{
        on = Identity(go)  sum = Add(h, x)  next = Tanh(sum)  seen = Reshape(h, s)
    }}>"""
SCAN = """last, y = Scan(w, x) <num_scan_inputs = 1, scan_input_axes = [{}],
    scan_output_axes = [-1], body = b (float[] h, float[] row) => (float[] next, float[] seen) {{
        next = Add(h, row)  seen = Tanh(next)
    }}>"""

ACCEPTED = {
    "class token": (
        "float[1, 2, 4] x",
        "t = Expand(w, s)  y = Concat<axis = 1>(t, x)",
        f"{floats('w', 1, 1, 4)}, {ints(s=[1, 1, 4])}",
    ),
    "class token of a trace with three": (
        "float[3, 2, 4] x",
        "y = Concat<axis = 1>(w, x)",
        floats("w", 3, 1, 4, repeat=3),
    ),
    "batch times heads": (
        "float[1, 6, 4] x",
        "a = Reshape(x, s)  b = Add(a, w)  c = Softmax(b)  y = Reshape(c, t)",
        f"{floats('w', 2, 3, 4)}, {ints(s=[2, 3, 4], t=[1, 24])}",
    ),
    "length times batch": (
        "float[1, 3, 4] x",
        "a = Transpose<perm = [1, 0, 2]>(x)  b = Reshape(a, s)  y = Gemm(b, w, c)",
        f"{floats('w', 4, 2)}, {floats('c', 3, 2)}, {ints(s=[3, 4])}",
    ),
    "the second of two axes of size 1": (
        "float[1, 4] x",
        "a = Reshape(x, s)  y = Concat<axis = 0>(a, a)",
        ints(s=[1, 1, 4]),
    ),
    "a size that equals the batch by chance": (
        "float[2, 6] x",
        "a = Reshape(x, s)  y = Softmax<axis = 1>(a)",
        ints(s=[2, 2, 3]),
    ),
    "a free length in the same axis": (
        "float[1, n, 4] x",
        """n = Shape<start = 1, end = 2>(x)  s = Concat<axis = 0>(n, four)  a = Reshape(x, s)
           own = Shape(a)  b = Reshape(a, own)  back = Shape(x)  y = Reshape(b, back)""",
        ints(four=[4]),
    ),
    "resize to sizes": (
        "float[1, 2, 2, 2] x",
        'y = Resize<mode = "linear">(x, "", "", s)',
        ints(s=[1, 2, 4, 3]),
    ),
    "slice of every axis": ("float[1, 4] x", "y = Slice(x, a, b)", ints(a=[0, 1], b=[1, 3])),
    "squeeze of other axes": ("float[2, 1, 4] x", "y = Squeeze(x)"),
    "mean by the batch's size": (
        "float[2, 4] x",
        "n = Size(x)  f = Cast<to = 1>(n)  y = Div(x, f)",
    ),
    "initial state": (
        "float[1, 3, 2] x",
        't = Transpose<perm = [1, 0, 2]>(x)  y = RNN<hidden_size = 2>(t, w, w, "", "", h)',
        f"{floats('w', 1, 2, 2)}, {floats('h', 1, 1, 2)}",
    ),
    "an input for all samples": ("float[1, 4] x, float[1, 2] z", "y = Concat<axis = 1>(x, z)"),
    "branches": ("float[1, 4] x, bool c", BRANCHES, f"{floats('w', 1, 2, 2)}, {ints(s=[1, 2, 2])}"),
    "a constant branch": (
        "float[1, 4] x, bool c",
        f"no = Not(c)  {BRANCHES.replace('(c)', '(no)')}",
        f"{floats('w', 1, 2, 2)}, {ints(s=[1, 2, 2])}",
    ),
    "loop": (
        "float[1, 4] x",
        LOOP.format(1),
        f"int64 n = {{3}}, {floats('w', 1, 4)}, {ints(s=[1, 2, 2])}",
    ),
    "loop of a trace with two": (
        "float[2, 4] x",
        LOOP.format(2),
        f"int64 n = {{3}}, {floats('w', 2, 4, repeat=2)}, {ints(s=[2, 2, 2])}",
    ),
    "scan": ("float[1, 3, 4] x", SCAN.format(1), floats("w", 1, 4)),
    "assignment to a slice": (
        "float[1, 4] x",
        "u = MatMul(x, w)  y = ScatterND(x, i, u)",
        f"{floats('w', 4, 2)}, int64[1, 2, 2] i = {{0, 1, 0, 3}}",
    ),
    "assignment of a constant": (
        "float[2, 4] x",
        "y = ScatterND(x, i, w)",
        f"{floats('w', 2, 1, repeat=2)}, int64[2, 1, 2] i = {{0, 2, 1, 2}}",
    ),
    "assignment into a constant": (
        "float[1, 2] x",
        "y = ScatterND(w, i, x)",
        f"{floats('w', 1, 4)}, int64[1, 2, 2] i = {{0, 1, -1, 3}}",
    ),
    "own element by a computed index": (
        "float[1, 4] x",
        "i = ArgMax<axis = 1>(x)  flat = Reshape(x, s)  y = Gather(flat, i)",
        ints(s=[-1]),
    ),
}


@pytest.mark.parametrize("case", ACCEPTED)
@pytest.mark.parametrize(("new", "sizes"), [("batch", (1, 2, 7)), (None, (3,)), (8, (8,))])
def test_each_sample_gives_its_result_alone(case, new, sizes):
    changed = matches(model_of(*ACCEPTED[case]), new=new, sizes=sizes)
    assert changed.graph.inputs[0].shape[0] == new


@pytest.mark.parametrize("opset", [7, 9, 11, 13, 23])
def test_the_edits_fit_the_opset(opset):
    nodes = (
        "a = Reshape(x, s)  b = Concat<axis = 1>(w, a)  c = Sum(b, w3)  y = Softmax<axis = 2>(c)"
    )
    weights = f"{floats('w', 1, 1, 2)}, {floats('w3', 1, 3, 2)}, {ints(s=[1, 2, 2])}"
    matches(model_of("float[1, 4] x", nodes, weights, opset=opset))


def test_the_input_of_a_prelu_is_repeated_for_a_slope_that_has_the_batch():
    changed = matches(
        model_of("float[1, 4] x", "y = PRelu(w, x)", floats("w", 1, 4)), new=8, sizes=[8]
    )
    assert fastonnx.Shapes(changed)[changed.graph.nodes[-1].inputs[0]].shape == (8, 4)


def test_a_bound_of_a_clip_cannot_hold_the_batch():
    with raises_code("bad-shape", 'it works across axis 0 of "low"'):
        set_dims(model_of("float[1] x", "low = Neg(x)  y = Clip(x, low)"), FREE)


def test_attention_keeps_its_samples_apart():
    nodes = "r = RotaryEmbedding(x, c, c)  y = Attention(r, x, x, m)"
    weights = f"{floats('c', 1, 3, 2)}, {floats('m', 3, 3)}"
    matches(model_of("float[1, 2, 3, 4] x", nodes, weights, opset=23))


def test_inputs_may_have_the_batch_on_different_axes():
    model = model_of("float[1, 4] x, float[4, 1] h", "t = Transpose(h)  y = Add(x, t)")
    changed = matches(model, {"x": 0, "h": -1})
    assert [info.shape for info in changed.graph.inputs] == [("batch", 4), (4, "batch")]


@pytest.mark.parametrize("dims", [{}, {("z", 0): "batch"}, {"n": "batch"}])
@pytest.mark.parametrize("node", ["Concat<axis = 1>", "Add"])
def test_a_free_axis_with_the_same_symbol_is_part_of_the_batch(dims, node):
    inputs = f"float[1, 4] x, float[{'n' if dims else 'batch'}, 4] z"
    model = model_of(inputs, f"a = {node}(x, z)  y = Reshape(a, s)", ints(s=[1, 2, -1]))
    changed = set_dims(model, FREE | dims)
    assert [info.shape for info in changed.graph.inputs] == [("batch", 4)] * 2
    x, z = np.random.default_rng(0).standard_normal((2, 3, 1, 4), np.float32)
    alone = [runner(model)({"x": x[i], "z": z[i]})[0] for i in range(3)]
    assert_equal(runner(changed)({"x": x[:, 0], "z": z[:, 0]}), [np.concatenate(alone)])


@pytest.mark.parametrize("case", [case for case in ACCEPTED if "computed index" not in case])
def test_a_batch_goes_to_eight_and_back_to_one(case):
    source = model_of(*ACCEPTED[case])
    eight = set_dims(source, {("x", 0): 8})
    matches(eight, new=1, sizes=(1,))


def test_each_call_of_a_function_gets_its_own_edits():
    function = f"{FUNCTION} Shaped (a, s) => (b) {{ b = Reshape(a, s) }}"
    nodes = "a = local.Shaped(x, s)  t = Transpose(a)  y = local.Shaped(t, u)"
    weights = ints(s=[1, 2, 2], u=[4, 1])
    matches(model_of("float[1, 4] x", nodes, weights, opset=OPSET, functions=function))


def test_declarations_follow_the_batch():
    model = parsed(f"""g (float[1, 6] x) => (float[2, 3] y, float[3] z)
        <{ints(s=[2, 3])}, {floats("w", 3)}, float[1, 6] r> {{
        r = Relu(x)  y = Reshape(r, s)  z = Neg(w)
    }}""")
    for new, rows in ("batch", "2*batch"), (8, 16), (None, None), ("a + b", None):
        graph = set_dims(model, {("x", 0): new}).graph
        assert [info.shape for info in graph.outputs] == [(rows, 3), (3,)]
        assert {info.name: info.shape for info in graph.value_info}["r"] == (new, 6)
        assert operators(graph.nodes) == ["Relu", "Reshape", "Neg"]


def test_two_batches_that_never_meet_change_in_one_call():
    model = parsed(
        "g (float[1] x, float[2] z) => (float[1] y, float[2] u) { y = Neg(x) u = Neg(z) }"
    )
    changed = set_dims(model, {("x", 0): "a", ("z", 0): "b"})
    assert [info.shape for info in changed.graph.outputs] == [("a",), ("b",)]


ACROSS = 'it works across axis 0 of "x", which holds the batch'
REFUSED = {
    "y = ReduceSum(x, zero)": ACROSS,
    "y = ReduceMean(x)": ACROSS,
    "y = Softmax<axis = 0>(x)": ACROSS,
    "y = Gather(x, zero)": ACROSS,
    "y = Slice(x, zero, zero, zero)": ACROSS,
    "y = Concat<axis = 0>(x, x)": ACROSS,
    "y = Gemm<transA = 1>(x, x)": ACROSS,
    "y = CumSum(x, zero)": ACROSS,
    "y, s, z = DynamicQuantizeLinear(x)": ACROSS,
    "t = Transpose(x)  y = MatMul(x, t)": 'the samples of "x" do not line up with those of "t"',
    "t = Transpose(x)  y = MatMul(t, x)": 'it works across axis 1 of "t"',
    "y = Det(x)": "nothing is known of how it treats the samples",
    "y = local.Custom(x)": "nothing is known of how it treats the samples",
    "y = RandomNormal<shape = [1, 4]>()": "it draws random numbers",
    "y = ReduceSum(x, given)": "its operand axes is not known until the model runs",
}


@pytest.mark.parametrize("batch", [1, 2])
@pytest.mark.parametrize(("nodes", "reason"), REFUSED.items())
def test_a_node_that_may_mix_samples_is_named_with_the_reason(batch, nodes, reason):
    model = model_of(f"float[{batch}, 4] x, int64[1] given", nodes, ints(zero=[0]))
    message = f'"x" is fixed at {batch}, and \\S+ "y" keeps it so: {reason}'
    with raises_code("bad-shape", message):
        set_dims(model, FREE)


@pytest.mark.parametrize(
    ("parts", "reason"),
    [
        (("float[1, 1, 4] x", "y = Squeeze(x)"), ACROSS),
        (("float[2, 3] x", "y = Reshape(x, s)", ints(s=[3, 2])), "no axis of its new shape"),
        (("float[2, 3] x", "y = Add(x, w)", floats("w", 2, 3)), '"w" is not proved to be the same'),
        (("float[2, 3] x, float[2, 3] z", "y = Add(x, z)"), '"z" is not proved to be the same'),
        (("float[1, 3] x", "y = Add(x, w)", floats("w", 2, 3)), 'meets axis 0 of "w", of size 2'),
        (("float[1, 3] x", "y = Expand(x, s)", ints(s=[2, 3])), "it stretches axis 0"),
        (("float[2, 2] x", "y = GatherND(x, i)", "int64[2, 2] i = {1, 0, 0, 0}"), ACROSS),
        (("float[2, 2] x", "y = ScatterND(x, i, x)", "int64[2, 1] i = {1, 0}"), ACROSS),
        (
            ("float[1] x", "y = ScatterND(w, i, x)", f"{floats('w', 4)}, int64[1, 1] i = {{2}}"),
            ACROSS,
        ),
        (("float[1, 1, 4] x", "y, i = MaxPool<kernel_shape = [2]>(x)"), '"i" depends on the whole'),
        (("float[1, 3, 4] x", SCAN.format(0), floats("w", 3, 4)), ACROSS),
        (
            ("float[1, 4] x, bool[1] c", BRANCHES, f"{floats('w', 1, 2, 2)}, {ints(s=[1, 2, 2])}"),
            '"c" decides what runs',
        ),
    ],
)
def test_what_ties_a_model_to_its_batch_is_refused(parts, reason):
    model = model_of(*parts)
    dims = {(info.name, 0): "batch" for info in model.graph.inputs if info.name != "z"}
    with raises_code("bad-shape", reason):
        set_dims(model, dims)


def test_a_constant_of_a_type_that_cannot_be_repeated_is_refused():
    nodes = """z = Cast<to = 22>(s)  q = QuantizeLinear<block_size = 2>(x, s, z)
               y = DequantizeLinear<block_size = 2>(q, s, z)"""
    with raises_code("bad-shape", "Tile does not take its type"):
        set_dims(model_of("float[1, 4] x", nodes, floats("s", 1, 2), opset=21), FREE)


def test_a_model_that_lists_its_weights_as_inputs_takes_a_batch():
    model = parsed(
        f"""g (float[1, 4] x, float[1, 2] w) => (float[1, 6] y) <{floats("w", 1, 2)}> {{
            y = Concat<axis = 1>(w, x)
        }}""",
        '<ir_version: 3, opset_import: ["": 8]>',
    )
    assert_matches_alone(model, {"x": 0}, lambda seed: {"x": np.full((1, 4), seed, "f")})


def test_an_old_softmax_works_across_all_later_axes():
    model = model_of("float[3, 1] x", "y = Softmax<axis = 0>(x)", opset=11)
    with raises_code("bad-shape", "across axis 1"):
        set_dims(model, {("x", 1): 2})


def test_the_search_among_axes_of_size_one_ends():
    nodes = [f"v{i + 1} = Reshape(v{i}, s)" for i in range(60)]
    nodes = f"v0 = Neg(x) {' '.join(nodes)} y = ReduceSum(v60)"
    with raises_code("bad-shape", 'ReduceSum "y"'):
        set_dims(model_of("float[1, 4] x", nodes, ints(s=[1, 1, 1, 4])), FREE)


@pytest.mark.parametrize(
    ("dims", "message"),
    [
        ({("x", 0): 0}, "an empty axis is no batch"),
        ({("x", 0): 2**62}, "samples are too many"),
        ({("x", 0): "n", ("x", 1): "n"}, 'cannot be one batch with axis 0 of "x"'),
        ({("x", 0): 2, ("x", -2): 3}, "both to 2 and to 3"),
        ({("x", 0): 1, ("x", -2): 3}, "both to 1 and to 3"),
        ({("w", 0): 2}, "its initializer has that size"),
    ],
)
def test_a_request_that_is_no_batch_names_its_cause(dims, message):
    model = model_of("float[1, 1] x, float[1] w", "y = Add(x, w)", floats("w", 1))
    with raises_code("bad-shape", message):
        set_dims(model, dims)


def test_calls_that_write_a_model_change_the_batch_and_the_others_say_how_to():
    model = model_of(*ACCEPTED["class token"])
    simplified = fastonnx.simplify(model, dims={("x", 0): 8})
    assert fastonnx.Shapes(simplified)["y"].shape == (8, 3, 4)
    assert operators(simplified.graph.nodes) == ["Concat"]
    assert fastonnx.Shapes(fastonnx.simplify(model, dims=FREE))["y"].shape == ("batch", 3, 4)
    assert fastonnx.extract(model, ["x"], ["y"], dims=FREE).graph.inputs[0].shape[0] == "batch"
    for describe in fastonnx.Shapes, fastonnx.estimate_cost, fastonnx.infer_shapes:
        with raises_code("bad-shape", "(?s)fixed at 1.*first with fastonnx.set_dims"):
            describe(model, dims={("x", 0): 8})


def test_convert_frees_a_batch_or_writes_nothing(tmp_path):
    source, target = tmp_path / "in.onnx", tmp_path / "out.onnx"
    fastonnx.save(model_of(*ACCEPTED["class token"]), source)
    assert "Concat" in run("convert", source, target, "--dim", "x:2=width", status=1).err
    assert not target.exists()
    assert "convert --dim" in run("cost", source, "--dim", "x:0=8", status=1).err
    assert "--dim x:0=8" in run("convert", source, target, "--dim", "batch=8", status=1).err
    run("convert", source, target, "--dim", " x : 0 = batch")
    assert fastonnx.load(target).graph.inputs[0].shape == ("batch", 2, 4)


def test_convert_says_which_inputs_the_samples_share(tmp_path):
    model = model_of("float[1, 4] x, float[2, 1, 4] z", "y = Add(x, z)")
    fastonnx.save(model, path := tmp_path / "in.onnx")
    command = "convert", path, tmp_path / "out.onnx", "--dim", "x:0=batch"
    assert 'share these inputs: "z"' in run(*command).err
    assert "share" not in run(*command, "--dim", "z:1=batch").err


def test_simplify_and_partition_take_a_new_batch_size(tmp_path):
    fastonnx.save(model_of(*ACCEPTED["class token"]), path := tmp_path / "in.onnx")
    run("simplify", path, tmp_path / "out.onnx", "--dim", "x:0=8", "--static", "--verify")
    run("partition", path, tmp_path / "parts", "--stages", 2, "--dim", "x:0=8")
    for written in tmp_path / "out.onnx", max((tmp_path / "parts").glob("*.onnx")):
        assert fastonnx.load(written).graph.outputs[0].shape == (8, 3, 4)


@pytest.mark.parametrize("scheme", ["int4", "int8"])
def test_a_batch_is_freed_after_quantising(scheme):
    text = "g (int64[1, 3] x) => (float[1, 3, 64] y) { a = Gather (t, x)  y = MatMul (a, w) }"
    model = fastonnx.quantize(with_weights(text, t=gaussian(512, 128), w=gaussian(128, 64)), scheme)
    assert "GatherBlockQuantized" in {node.op_type for node in model.graph.nodes}
    assert_matches_alone(model, {"x": 0}, lambda seed: {"x": np.array([[seed, 9, 500 - seed]])})


def test_an_output_of_a_false_rank_gets_the_true_one():
    model = parsed("g (float[1, 3] x) => (float y) { y = Neg(x) }")
    assert set_dims(model, FREE).graph.outputs[0].shape == ("batch", None)
