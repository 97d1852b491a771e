import gc
import pickle
import weakref

import numpy as np
import pytest

import fastonnx
from fastonnx import Node, OnnxError, Tensor, TensorType, estimate_cost
from tests.support import exports
from tests.support.exports import EXPORTS
from tests.support.graphs import FUNCTION, loaded, parsed, with_graph
from tests.support.single_nodes import Single
from tests.support.truth import observe

W = "float[2, 2] w = {1, 2, 3, 4}"


def traced_cost(name):
    export = EXPORTS[name]
    return estimate_cost(fastonnx.load(export.path), dims=export.sizes[0])


def source_of(name):
    """Return the export that PyTorch wrote, and onnxruntime's tools may have changed since."""
    while EXPORTS[name].recipe[0] == "runtime_exports":
        name = EXPORTS[name].recipe[2].name
    return name


def macs_of(cost):
    return [(each.node.op_type, each.macs) for each in cost.nodes if each.macs != 0]


def reasons(cost):
    return [(gap.node.op_type, gap.reason) for gap in cost.unknown]


def operator_macs(cost):
    return {row["operator"]: row["macs"] for row in cost.to_dict()["operators"] if row["macs"] != 0}


COUNTED_BY_TORCH = [
    name
    for name in exports.SMALL + exports.FULL_SIZE
    if not any(word in name for word in ("genai", "minilm", "all-levels"))
]


@pytest.mark.parametrize("name", exports.cases(COUNTED_BY_TORCH))
def test_an_export_has_the_arithmetic_that_pytorch_counts(name):
    cost = traced_cost(name)
    assert cost.macs == pytest.approx(EXPORTS[source_of(name)].macs, rel=0.01)
    assert cost.macs == traced_cost(source_of(name)).macs
    assert cost.macs == sum(each.macs for each in cost.nodes) == sum(operator_macs(cost).values())
    assert cost.weight_bytes == fastonnx.scan(EXPORTS[name].path).tensor_bytes
    assert cost.assumed == ()


@pytest.mark.sweep
def test_resnet_50_has_its_published_arithmetic():
    model = fastonnx.load(EXPORTS["resnet50-torchscript"].path)
    cost = estimate_cost(model, dims={"height": 224, "width": 224})
    assert (round(cost.macs / 1e9, 2), cost.assumed) == (4.09, ("batch",))


@pytest.mark.sweep
def test_the_genai_builder_s_model_has_the_arithmetic_of_its_source():
    sizes = {"sequence_length": 7, "past_sequence_length": 5, "total_sequence_length": 12}
    fused = estimate_cost(fastonnx.load(EXPORTS["llama-genai"].path), dims=sizes)
    plain = estimate_cost(fastonnx.load(EXPORTS["llama-dynamo"].path), dims={"seq": 7, "past": 5})
    assert (fused.macs, fused.assumed) == (plain.macs, ("batch_size",))


@pytest.mark.parametrize("name", ["minilm", "minilm-quantized"])
def test_minilm_has_the_arithmetic_of_its_architecture(name):
    cost = estimate_cost(fastonnx.load(EXPORTS[name].path), dims={"sequence_length": 128})
    assert cost.macs == 6 * 128 * (4 * 384 * 384 + 2 * 384 * 1536 + 2 * 128 * 384)
    assert (cost.assumed, cost.unknown) == (("batch_size",), ())
    assert sum(each.weight_bytes for each in cost.nodes) == cost.weight_bytes


@pytest.mark.parametrize("name", ["gpt2-torchscript", "resnet-torchscript-qoperator"])
def test_bytes_and_the_peak_are_those_of_a_real_run(name):
    export, cost = EXPORTS[name], traced_cost(name)
    graph, seen = fastonnx.load(export.path).graph, observe(export.path, export.feeds())
    size = {
        name: int(np.prod(value.shape)) * fastonnx.DataType(value.dtype).bitwidth // 8
        for name, value in seen.items()
    }
    assert [each.output_bytes for each in cost.nodes] == [
        sum(size[name] for name in node.outputs) for node in graph.nodes
    ]
    made, peak = set(export.inputs), 0
    for step, node in enumerate(graph.nodes):
        made.update(node.outputs if made.intersection(node.inputs) else ())
        needed = {name for later in graph.nodes[step:] for name in later.inputs}
        needed.update(node.outputs, (value.name for value in graph.outputs))
        peak = max(peak, sum(size[name] for name in made & needed))
    assert cost.peak_activation_bytes == peak


def runtime(op_type, inputs, **attributes):
    return Single(f"com.microsoft::{op_type}", inputs, **attributes)


Q = "[] uint8[]"
BLOCKS = {"K": 32, "N": 6, "block_size": 16}
GROUPS = {"num_heads": 4, "kv_num_heads": 2}
# Each against its plain arithmetic, written out.
OPERATORS = [
    (Single("MatMul", "[7,1,2,3] [5,3,4]"), 7 * 5 * 2 * 3 * 4),
    (Single("MatMul", "[3] [3]"), 3),
    (Single("Gemm", "[3,2] [5,3] [5]", transA=1, transB=1), 2 * 3 * 5),
    (Single("QLinearMatMul", f"uint8[2,3] {Q} uint8[3,5] {Q} {Q}"), 2 * 3 * 5),
    (Single("Conv", "[2,6,9,9] [4,3,3,2]", group=2, strides=[2, 1]), 2 * 4 * (4 * 8) * 3 * 6),
    (Single("ConvTranspose", "[2,6,5] [6,2,3]", group=2, strides=[2]), 2 * 6 * 5 * 2 * 3),
    (Single("GRU", "[7,2,5] [1,9,5] [1,9,3]", hidden_size=3), 7 * 2 * 9 * (5 + 3)),
    (Single("Einsum", "[2,3,5] [2,7,5]", equation="bid, bjd -> bij"), 2 * 3 * 7 * 5),
    (Single("Einsum", "[1,2,3] [7,3,5]", equation="...ij,...jk"), 7 * 2 * 3 * 5),
    (Single("Einsum", "[2,3] [3,5] [5,7]", equation="ij,jk,kl->il"), 2 * 3 * 5 + 2 * 5 * 7),
    (Single("Einsum", "[2] [3]", equation="i,j->ij"), 0),
    (Single("Softmax", "[2,3]"), 0),
    (
        Single("Attention", "[1,4,3,8] [1,2,3,8] [1,2,3,6] - [1,2,5,8] [1,2,5,6]", onnx_opset=23),
        4 * 3 * (5 + 3) * (8 + 6),
    ),
    (Single("ai.onnx.ml::LinearRegressor", "[5,3]", coefficients=[0.0] * 6, targets=2), 5 * 6),
    (runtime("FusedMatMul", "[7,3,2] [5,3]", transA=1, transB=1), 7 * 2 * 3 * 5),
    (runtime("QGemm", f"uint8[2,3] {Q} uint8[5,3] {Q}", transB=1), 2 * 3 * 5),
    (runtime("MatMulNBits", "[2,5,32] uint8[6,2,8] [6,2]", **BLOCKS), 10 * 32 * 6),
    (runtime("MatMulNBitsMlp", "[5,32] - - uint8[6,2,8]", **BLOCKS), 2 * 5 * 32 * 6),
    (runtime("MatMulNBitsQkv", "[5,32] - [32]", K=32, Nq=6, Nkv=2), 5 * 32 * (6 + 2 + 2)),
    (runtime("MatMulBlockQuantizedFp4Weight", "float16[5,32] uint8[6,16]"), 5 * 32 * 6),
    (runtime("NhwcConv", "[1,5,5,4] [6,3,2,4]"), 3 * 4 * 6 * 3 * 2 * 4),
    (runtime("CausalConvWithState", "[2,6,5] [6,1,4]"), 2 * 6 * 5 * 4),
    (runtime("MoE", "[5,8] [5,3] [3,32,8] - [3,8,16]", k=2), 5 * 2 * (8 * 32 + 16 * 8)),
    (runtime("MoE", "[5,8] [5,3] [3,8,16] - [3,16,8]", k=2), 5 * 2 * (8 * 16 + 16 * 8)),
    (
        runtime("QMoE", "[5,8] [5,3] uint8[3,16,4] - - uint8[3,8,8] - - uint8[3,16,4]", k=2),
        5 * 2 * 3 * 8 * 16,
    ),
    (
        runtime("Attention", "[1,3,6] [6,48] [48] - [2,1,2,5,8]", num_heads=2),
        3 * 6 * 48 + 2 * 3 * (5 + 3) * 16,
    ),
    (runtime("MultiHeadAttention", "[1,3,16] [1,5,16] [1,5,6]", num_heads=2), 3 * 5 * (16 + 6)),
    (
        runtime(
            "MultiHeadAttention",
            "[1,1,16] [1,1,16] [1,1,16] - - - [1,2,99,8] [1,2,99,8] int32{4}",
            num_heads=2,
        ),
        2 * (4 + 1) * 16,
    ),
    (
        runtime(
            "GroupQueryAttention", "[1,3,64] - - [1,2,99,8] [1,2,99,8] int32[1] int32{8}", **GROUPS
        ),
        2 * 3 * 8 * 32,
    ),
    (
        runtime("LinearAttention", "[1,5,32] [1,5,16] [1,5,6]", q_num_heads=4, kv_num_heads=2),
        5 * (2 + 2 + 4) * 8 * 3,
    ),
    (runtime("GatedDeltaNet", "[5,28] - - - [5,4] [5,4] [1,4,3,4]"), 5 * 3 * 4 * 3 * 4),
]


@pytest.mark.parametrize(("case", "macs"), OPERATORS, ids=str)
def test_an_operator_counts_as_the_products_that_it_stands_for(case, macs):
    cost = estimate_cost(loaded(case.proto()))
    assert (cost.macs, cost.unknown) == (macs, ())


def test_like_nodes_that_are_told_other_lengths_are_counted_apart():
    case = runtime("GroupQueryAttention", "[1,1,64] - - - - int32[1] int32{8}", **GROUPS)
    model = loaded(case.proto())
    (node,) = model.graph.nodes
    longer = node.replace(inputs=[*node.inputs[:-1], "n"], outputs=["z"])
    weights = [*model.graph.initializers.values(), Tensor(np.array(80, np.int32), name="n")]
    cost = estimate_cost(with_graph(model, nodes=[node, longer], initializers=weights))
    assert [each.macs for each in cost.nodes] == [2 * 8 * 32, 2 * 80 * 32]


def test_symbols_that_are_not_given_count_as_one_and_are_named():
    model = parsed(f"""g (float[b, n, 2] x, float[?, 2] z, float["n + p"] m) => (y, v) <{W}> {{
        y = MatMul(x, w)
        v = MatMul(z, w)
    }}""")
    cost = estimate_cost(model, dims={"n": 5})
    assert (cost.macs, cost.assumed) == (5 * 4 + 4, ("b", "z:0", "p"))
    assert [value["shape"] for value in cost.to_dict()["inputs"]] == [[1, 5, 2], [1, 2], [6]]
    assert estimate_cost(model, dims={"b": 3, "n": 5, "p": 0, ("z", 0): 7}).macs == 15 * 4 + 7 * 4
    with pytest.raises(OnnxError, match="no dimension is named"):
        estimate_cost(model, dims={"batch": 1})


def test_a_symbol_that_has_only_one_size_that_runs_is_not_assumed():
    cost = estimate_cost(parsed(f"g (float[3, k] x) => (y) <{W}> {{ y = MatMul(x, w) }}"))
    assert (cost.macs, cost.assumed, cost.peak_activation_bytes) == (12, (), 48)


def test_values_die_after_their_last_reader_and_weights_are_no_activations():
    text = f"""g (float[10, 2] x, float[99] unread) => (y, first) <{W}> {{
        y = Concat<axis = 0>(b, b)
        first = Relu(x)
        t = Transpose(w)
        a = MatMul(first, t)
        b = MatMul(a, w)
    }}"""
    cost = estimate_cost(parsed(text))
    assert cost.peak_activation_bytes == 80 + 80 + 160
    assert cost.to_dict()["peak_at"]["path"] == "graph.node[0]"
    assert [each.weight_bytes for each in cost.nodes] == [0, 0, 16, 0, 0]


def test_bytes_follow_the_element_type_and_sequences():
    text = """g (float[3, 5] x) => (y, s) {
        y = Cast<to = 22>(x)
        s = SequenceConstruct(x, x)
    }"""
    assert [each.output_bytes for each in estimate_cost(parsed(text)).nodes] == [8, 120]


def branching(condition):
    return parsed(f"""g (float[n, 2] x, bool free) => (y) <{W}, int64 six = {{6}}> {{
        size = Size(x)
        is_small = Less(size, six)
        y = If({condition}) <
            then_branch = a () => (p) {{ p = MatMul(x, w) }},
            else_branch = b () => (r) {{ q = Gemm(x, w) r = Gemm(q, w) }}
        >
    }}""")


def test_an_if_costs_its_dearer_branch():
    cost = estimate_cost(branching("free"), dims={"n": 2})
    assert (cost.macs, macs_of(cost), cost.unknown) == (16, [("Gemm", 8), ("Gemm", 8)], ())
    assert cost.nodes[-1].path == "graph.node[2].attribute[1].g.node[1]"
    assert cost.peak_activation_bytes == 16 + 1 + 2 * 16


@pytest.mark.parametrize(("n", "expected"), [(2, {"MatMul": 8}), (3, {"Gemm": 24})])
def test_an_if_with_a_known_condition_costs_the_branch_that_runs(n, expected):
    assert operator_macs(estimate_cost(branching("is_small"), dims={"n": n})) == expected


def looping(limit, goes_on="Identity(c)", step="MatMul(h, w)"):
    weights = f"{W}, int64 five = {{5}}, int64 none = {{0}}, bool yes = {{1}}"
    return parsed(f"""g (float[3, 2] x, float[n] z, int64 free) => (y) <{weights}> {{
        size = Size(z)
        y = Loop({limit}, yes, x) <body = b (int64 i, bool c, h) => (more, next) {{
            more = {goes_on}
            next = {step}
        }}>
    }}""")


@pytest.mark.parametrize(("limit", "passes"), [("five", 5), ("size", 7), ("none", 0)])
def test_a_loop_costs_its_passes(limit, passes):
    cost = estimate_cost(looping(limit), dims={"n": 7})
    assert (cost.macs, cost.nodes[-1].macs, cost.unknown) == (12 * passes, 12 * passes, ())


@pytest.mark.parametrize("model", [looping("free"), looping("five", "Less(i, free)")])
def test_a_loop_of_unknown_length_is_listed_and_not_called_free(model):
    cost = estimate_cost(model)
    assert (cost.macs, macs_of(cost)) == (0, [("Loop", None), ("MatMul", None)])
    reason = "the number of its passes is not known; each takes 12 multiply-accumulates"
    assert reasons(cost) == [("Loop", reason)]
    assert operator_macs(cost) == {"Loop": None, "MatMul": None}


def test_a_loop_without_arithmetic_needs_no_length():
    cost = estimate_cost(looping("free", step="Relu(h)"))
    assert (macs_of(cost), cost.unknown) == ([], ())


def test_scans_count_along_their_axis_and_multiply_when_nested():
    text = f"""g (float[3, 7, 2] x) => (y) <{W}> {{
        y = Scan<num_scan_inputs = 1, scan_input_axes = [1], body = a (rows) => (made) {{
            made = Scan<num_scan_inputs = 1, body = b (row) => (r) {{ r = MatMul(row, w) }}>(rows)
        }}>(x)
    }}"""
    cost = estimate_cost(parsed(text))
    assert (macs_of(cost), operator_macs(cost)) == ([("MatMul", 84)], {"MatMul": 84})


def test_a_sequence_map_counts_each_entry():
    text = f"""g (float[3, 2] x) => (y) <{W}> {{
        s = SequenceConstruct(x, x, x)
        y = SequenceMap<body = b (entry) => (r) {{ r = MatMul(entry, w) }}>(s)
    }}"""
    assert estimate_cost(parsed(text)).macs == 3 * 12


def test_each_call_costs_its_function_at_its_own_sizes_and_attributes():
    text = f"""g (float[3, 2] x, float[2, 5] z) => (a, b) <{W}> {{
        a = local.F<flip = 0>(x, w)
        b = local.F<flip = 1>(z, w)
    }}
    {FUNCTION} F <flip> (p, q) => (r) {{ s = Gemm<transA: int = @flip>(p, q) r = Relu(s) }}"""
    cost = estimate_cost(parsed(text))
    assert (macs_of(cost), operator_macs(cost)) == ([("F", 12), ("F", 20)], {"Gemm": 32})
    assert cost.peak_activation_bytes == 24 + 40 + 2 * 40


def test_calls_that_double_at_each_level_are_counted_once_each():
    functions = [f"{FUNCTION} F0 (p, q) => (r) {{ r = MatMul(p, q) }}"] + [
        f"{FUNCTION} F{i + 1} (p, q) => (r) {{ s = local.F{i}(p, q) r = local.F{i}(s, q) }}"
        for i in range(70)
    ]
    text = f"g (float[1, 2] x) => (y) <{W}> {{ y = local.F70(x, w) }} {' '.join(functions)}"
    cost = estimate_cost(parsed(text))
    assert (cost.macs, operator_macs(cost), cost.unknown) == (4 << 70, {"MatMul": 4 << 70}, ())


def test_a_function_that_calls_itself_is_listed():
    text = f"""g (float[1] x) => (y) {{ y = local.F(x) }}
        {FUNCTION} F (a) => (r) {{ r = local.F(a) }}"""
    cost = estimate_cost(parsed(text))
    assert macs_of(cost) == [("F", None)]
    assert ("F", "the function calls itself") in reasons(cost)


def test_a_size_that_depends_on_the_data_is_not_taken_for_one():
    text = f"""g (float[3, 2] x, bool[3] keep) => (y, z) <{W}> {{
        kept = Compress<axis = 0>(x, keep)
        active = Relu(kept)
        y = MatMul(active, w)
        z = MatMul(x, w)
    }}"""
    cost = estimate_cost(parsed(text))
    assert (cost.macs, macs_of(cost), cost.assumed) == (12, [("MatMul", None), ("MatMul", 12)], ())
    assert [each.output_bytes for each in cost.nodes] == [None, None, None, 24]
    assert [op_type for op_type, _ in reasons(cost)] == ["Compress", "MatMul"]


def test_a_custom_operator_is_listed_and_its_rule_lets_the_rest_be_counted():
    model = parsed(f"g (float[3, 2] x) => (y) <{W}> {{ h = local.Odd(x) y = MatMul(h, w) }}")
    assert macs_of(estimate_cost(model)) == [("Odd", None), ("MatMul", None)]
    cost = estimate_cost(model, rules={"local::Odd": lambda *_: TensorType("float32", [5, 2])})
    assert macs_of(cost) == [("Odd", None), ("MatMul", 20)]
    assert reasons(cost) == [("Odd", "the arithmetic of its operator is not known")]


@pytest.mark.parametrize(
    ("case", "reason"),
    [
        (
            Single("MatMul", "[2,3] [4,5]"),
            'it cannot run at these sizes: FLOAT[2, 3] cannot multiply "x1" FLOAT[4, 5]',
        ),
        (Single("Cast", "[2]", to=8), "strings and maps have no fixed size"),
        (Single("Relu", f"[{','.join([str(1 << 62)] * 30)}]"), "a size is not known"),
        (
            runtime("PagedAttention", "float16[3,64] - - [9,16,2,8]", **GROUPS),
            "the arithmetic of its operator is not counted",
        ),
    ],
    ids=["mismatch", "strings", "huge", "paged"],
)
def test_what_is_left_out_comes_with_its_reason(case, reason):
    assert reasons(estimate_cost(loaded(case.proto()))) == [(case.op_type, reason)]


def test_a_cycle_is_listed():
    model = parsed("g (float[2, 2] x) => (y) { y = MatMul(x, z) }")
    cycle = with_graph(model, nodes=[*model.graph.nodes, Node("Relu", ["y"], ["z"])])
    assert macs_of(estimate_cost(cycle)) == [("MatMul", None)]


def test_the_weights_of_an_edited_model_are_its_own():
    model = parsed(f"g (float[3, 2] x) => (y) <{W}> {{ y = MatMul(x, w) }}")
    wider = with_graph(model, initializers=[Tensor(np.ones((2, 9), np.float32), name="w")])
    assert [estimate_cost(each).weight_bytes for each in (model, wider)] == [16, 72]


@pytest.mark.parametrize(
    ("text", "path"),
    [
        (f"(float[2] x) => (y) <{W}> {{ y = Unique(w) }}", "graph.node[0]"),
        (f"(float[2] x) => (y) <{W}> {{ s = Cast<to = 8>(w)  y = Identity(s) }}", "graph.node[0]"),
        ("(float[] x) => (float[] x) {}", "graph.input[0]"),
        ("(float[2] x, string[2] unread) => (y) { y = Relu(x) }", "graph.input[1]"),
        ("(float[2] x) => (x, float[] undefined) {}", "graph.output[1]"),
    ],
    ids=["from-weights", "strings", "handed-on", "unread", "undefined"],
)
def test_each_size_that_is_not_known_is_listed_once(text, path):
    figures = estimate_cost(parsed(f"g {text}")).to_dict()
    assert [gap["path"] for gap in figures["unknown"]] == [path]


@pytest.mark.parametrize(("kernel", "length"), [(2, 0), (3, None)])
def test_a_symbol_that_is_too_small_at_1_is_named_as_the_cause(kernel, length):
    weight = f"float[4, 1, {kernel}] w"
    model = parsed(f"g (float[1, 1, n] x, {weight}) => (y) {{ y = Conv(x, w) }}")
    cost = estimate_cost(model)
    assert macs_of(cost) == [("Conv", None)]
    assert reasons(cost) == [("Conv", "a free symbol is too small at 1")]
    assert cost.to_dict()["outputs"][0]["shape"] == [1, 4, length]
    assert estimate_cost(model, dims={"n": kernel}).macs == 4 * kernel


def test_arithmetic_in_the_subgraph_of_a_custom_operator_is_not_called_free():
    body = "b () => (z) { p = MatMul(x, x)  z = Relu(p) }"
    cost = estimate_cost(parsed(f"g (float[2, 2] x) => (y) {{ y = other.Odd<body = {body}>() }}"))
    assert macs_of(cost) == [("Odd", None), ("MatMul", None)]
    assert operator_macs(cost) == {"other::Odd": None, "MatMul": None}


def test_a_branch_that_never_runs_has_no_unknown_size():
    cost = estimate_cost(
        parsed("""g (float[2] x) => (y) <bool yes = {1}> {
            y = If(yes) <
                then_branch = t () => (a) { a = Relu(x) },
                else_branch = e () => (b) { b = Unique(x) }
            >
        }""")
    )
    assert ([each.output_bytes for each in cost.nodes], cost.unknown) == ([8, 8, 0], ())


def test_a_cost_comes_back_whole_from_a_pickle():
    body = "{ p = MatMul(x, w)  y = Unique(p) }"
    cost = estimate_cost(parsed(f"g (float[n, 2] x) => (y) <{W}> {body}"))
    data = pickle.dumps(cost)
    copy = pickle.loads(pickle.dumps(pickle.loads(data)))
    assert (copy.macs, copy.weight_bytes, copy.assumed) == (4, 16, ("n",))
    assert (macs_of(copy), repr(copy)) == ([("MatMul", 4)], repr(cost))
    assert reasons(copy) == reasons(cost) != []
    copy.to_dict()["nodes"].clear()
    assert copy.to_dict() == cost.to_dict()
    assert b"fastonnx." not in data


def test_a_cost_lets_go_of_its_inference_without_the_collector():
    gc.disable()
    try:
        cost = estimate_cost(parsed(f"g (float[n, 2] x) => (y) <{W}> {{ y = MatMul(x, w) }}"))
        facts = weakref.ref(cost._facts)
        del cost
        assert facts() is None
    finally:
        gc.enable()
