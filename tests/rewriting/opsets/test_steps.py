"""Each step between versions, held against onnxruntime at both ends."""

from pathlib import Path

import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator

from fastonnx import interop
from fastonnx._core.schema.domains import operator_id
from fastonnx.ops.schemas import operators
from fastonnx.rewriting.opsets.converter import at_opsets
from fastonnx.rewriting.opsets.steps import STEPS_DOWN, STEPS_UP, keeps_meaning
from tests.support.equivalence import assert_equal, assert_equivalent, runner
from tests.support.errors import raises_code
from tests.support.one_liners import SIZES, feeds_for, model_at

CUBE, IMAGE, MATRIX = "float[n, 3, m] x", "float[1, 2, n, m] x", "float[n, m] x"
GRID = f"{IMAGE}, float[1, 3, 4, 2] grid"
ROIS = "float[1, 4] r = {0.5, 0.2, 3, 2.5}, int64[1] b = {0}"
POOL = "kernel_shape = [2, 2], strides = [2, 2], ceil_mode = 1"
ASYMMETRIC = 'coordinate_transformation_mode = "asymmetric"'
CROP = 'mode = "linear", coordinate_transformation_mode = "tf_crop_and_resize"'
RNN = "float[3, 4, 2] x, float[1, 20, 2] w, float[1, 20, 5] r"


def moved(model, opset):
    return at_opsets(model, {"": opset}, "the model")


def test_each_version_of_each_operator_has_been_judged():
    """Read a new version's text in onnx's Changelog, give it steps if it needs any, and list it."""
    lines = Path(__file__).with_name("judged_versions.txt").read_text().splitlines()
    judged = {name: [*map(int, versions)] for name, *versions in map(str.split, lines)}
    assert judged == {operator_id(*key): [*v] for key, v in operators().items() if len(v) > 1}
    for name, steps in (*STEPS_UP.items(), *STEPS_DOWN.items()):
        known = {*judged[name][1:], *{"Resize": [10], "ScatterElements": [11]}.get(name, ())}
        assert steps.keys() <= known, name


# The source's opset, the targets, and the arguments of `model_at`.
SAME = [
    *((11, "13 21", CUBE, f"y = {op} (x)") for op in ("Softmax", "LogSoftmax", "Hardmax")),
    *(
        (13, "9 12", CUBE, f"y = {op} <axis = 1> (x)")
        for op in ("Softmax", "LogSoftmax", "Hardmax")
    ),
    (13, "9 11", CUBE, "y = Softmax (x)"),
    (11, "13", CUBE, "y = Softmax <axis = -2> (x)"),
    (11, "9", CUBE, "y = Concat <axis = -2> (x, x)"),
    (11, "9", CUBE, "y = Flatten <axis = -1> (x)"),
    (11, "9 13", CUBE, "y = Unsqueeze <axes = [-1, 0]> (x)"),
    (11, "9 13 18", CUBE, "y = ReduceSum <axes = [-1], keepdims = 0> (x)"),
    (11, "9", CUBE, "y = Gather <axis = 1> (x, i)", "int64[2, 1] i = {-1, 1}"),
    (11, "9", f"{CUBE}, int32[4] i", "y = Gather <axis = -1> (x, i)"),
    (11, "9", CUBE, "y = Slice (x, s, e, s)", "int64[1] s = {-2}, int64[1] e = {9}"),
    (9, "10 13", CUBE, "y = Slice <starts = [1], ends = [9], axes = [1]> (x)"),
    (9, "11", CUBE, "y, i = TopK <k = 2> (x)"),
    (11, "9", CUBE, "y, i = TopK (x, k)", "int64[1] k = {2}"),
    (11, "9", "float[2, 3] x, float[3, 4] w", "y = Gemm (x, w)"),
    (9, "11 13", CUBE, "y = Clip <min = -1.0> (x)"),
    (13, "9", CUBE, 'y = Clip (x, "", high)', "float high = {1}"),
    (9, "11 19", MATRIX, "y = Pad <pads = [1, 0, 0, 2], value = 3.0> (x)"),
    (18, "9 13", CUBE, 'y = Pad (x, p, "", a)', "int64[4] p = {1, 2, 3, 4}, int64[2] a = {-1, 0}"),
    (18, "11", CUBE, 'p = Shape <start = 1> (x) y = Pad (x, p, "", a)', "int64[1] a = {-1}"),
    (9, "10 11 19", IMAGE, "y = Upsample (x, s)", "float[4] s = {1, 1, 1.5, 2.3}"),
    (7, "9 13", IMAGE, 'y = Upsample <mode = "linear", scales = [1.0, 1.0, 1.5, 2.0]> (x)'),
    *(
        (10, "11 13", IMAGE, f'y = Resize <mode = "{mode}"> (x, s)', f"float[4] s = {{1, 1, {s}}}")
        for mode in ("nearest", "linear")
        for s in ("1, 0.6", "1.5, 2.7", "1.5, 0.6")
    ),
    (
        10,
        "11 13",
        IMAGE,
        "z = ReduceMax <keepdims = 0> (x) o = Div (z, z) t = Mul (s, o) y = Resize (x, t)",
        "float[4] s = {1, 1, 1.5, 0.6}",
    ),
    (
        13,
        "7 9 10 11",
        IMAGE,
        f'y = Resize <{ASYMMETRIC}, nearest_mode = "floor"> (x, "", s)',
        "float[4] s = {1, 1, 1.5, 2}",
    ),
    (
        11,
        "13",
        IMAGE,
        "y = Resize (x, e, e, s)",
        "float[0] e = {}, int64[4] s = {1, 2, 3, 9}",
    ),
    (18, "11 13", IMAGE, 'y = Resize <axes = [3, 2]> (x, "", s)', "float[2] s = {2, 3}"),
    (
        18,
        "11 13",
        IMAGE,
        f'y = Resize <axes = [3, 2], {CROP}> (x, r, "", s)',
        "float[4] r = {0.1, 0.2, 0.9, 0.6}, int64[2] s = {4, 3}",
    ),
    (9, "11 18", "float[4] x", "y = Scatter (x, i, u)", "int64[1] i = {2}, float[1] u = {7}"),
    (18, "9", "float[4] x", "y = ScatterElements (x, i, u)", "int64[1] i = {-1}, float[1] u = {7}"),
    (7, "10 13", CUBE, "y, mask = Dropout <ratio = 0.3> (x)"),
    (13, "7 11", CUBE, "y, mask = Dropout <seed = 1> (x, r)", "float r = {0.2}"),
    (13, "11", CUBE, "c = Constant <value_float = 2.0> () y = Mul (x, c)"),
    (
        13,
        "10",
        CUBE,
        "q = QuantizeLinear <axis = 0> (x, s) y = DequantizeLinear (q, s)",
        "float[1] s = {0.1}",
    ),
    (
        21,
        "13",
        CUBE,
        "q = QuantizeLinear <output_dtype = 3> (x, s) y = DequantizeLinear (q, s)",
        "float[3] s = {0.1, 0.2, 0.01}",
    ),
    *(
        (18, "11 13", CUBE, f"y = {op} <noop_with_empty_axes = {noop}> (x, a)", "int64[0] a = {}")
        for op in ("ReduceSum", "ReduceL1", "ReduceSumSquare", "ReduceMax")
        for noop in (0, 1)
    ),
    (13, "11", CUBE, 'y = ReduceSum (x, "")'),
    (
        16,
        "11 13",
        CUBE,
        """y = Loop (k, "") <body = b (int64 i, bool c) => (bool d, float[n, 3, m] z)
            { d = Identity (c) z = Neg (x) }>""",
        "int64 k = {2}",
    ),
    (15, "9 13", CUBE, "s = Shape <start = 1, end = -1> (x) y = Cast <to = 1> (s)"),
    (10, "16", IMAGE, "y = RoiAlign <output_height = 2> (x, r, b)", ROIS),
    (
        16,
        "11",
        IMAGE,
        'y = RoiAlign <coordinate_transformation_mode = "output_half_pixel"> (x, r, b)',
        ROIS,
    ),
    (13, "11 18", "float[n, 6] x", "a, y = Split <axis = 1> (x)"),
    (18, "11 13", "float[n, 7] x", "a, b, y = Split <axis = 1, num_outputs = 3> (x)"),
    (18, "13", MATRIX, "a, y = Split <axis = 1, num_outputs = 2> (x)"),
    (19, "9", IMAGE, "y = AveragePool <kernel_shape = [1, 2], dilations = [1, 1]> (x)"),
    (22, "11", IMAGE, f"y = MaxPool <{POOL}, pads = [1, 1, 1, 1]> (x)"),
    (22, "11", IMAGE, f"y = AveragePool <{POOL}, pads = [1, 0, 1, 0]> (x)"),
    (
        22,
        "11",
        "float[1, 1, 5, 3] x",
        f"y = AveragePool <{POOL}, pads = [1, 1, 1, 1], count_include_pad = 1> (x)",
    ),
    (11, "22", "float[1, 1, 5, 7] x", f"y = MaxPool <{POOL}> (x)"),
    (17, "20", "float[2, 4, 3, 1] x", "y = DFT (x)"),
    (20, "17", "float[2, 4, 3, 1] x", "y = DFT (x)"),
    *((16, "20", GRID, f"y = GridSample {mode} (x, grid)") for mode in ("", '<mode = "bicubic">')),
    *((20, "16", GRID, f"y = GridSample {mode} (x, grid)") for mode in ("", '<mode = "cubic">')),
    (24, "13", CUBE, 'y = Cast <to = 1, saturate = 1, round_mode = "up"> (x)'),
]


@pytest.mark.parametrize("case", SAME, ids=lambda case: f"{case[0]} {case[3][:60]}")
def test_a_node_gives_the_same_after_its_steps(case):
    old, targets, *text = case
    model = model_at(old, *text)
    for opset in map(int, targets.split()):
        assert_equivalent(moved(model, opset), model, [feeds_for(model, s) for s in SIZES], 1e-6)


@pytest.mark.parametrize("declared", ["float[n, m, k] x", "float[] x"])
@pytest.mark.parametrize("opset", [13, 14])
def test_a_softmax_over_several_axes_takes_empty_tensors(declared, opset):
    model = model_at(11, declared, "y = Softmax <axis = 1> (x)")
    shapes = (2, 3, 4), (0, 3, 4), (2, 0, 4), (2, 3, 0)
    all_feeds = [{"x": np.arange(np.prod(s), dtype="f").reshape(s)} for s in shapes]
    assert_equivalent(moved(model, opset), model, all_feeds, 1e-6)


@pytest.mark.parametrize(
    ("nodes", "added"),
    [
        ("s = Shape (x)", 0),
        ("t = Shape (x) s = Gather (t, swap)", 3),
        ("t = Shape <start = 2> (x) s = Concat <axis = 0> (rest, t)", None),
    ],
)
def test_a_size_of_0_stays_0_without_allowzero(nodes, added):
    weights = "int64[3] swap = {2, 1, 0}, int64[1] rest = {-1}"
    model = model_at(15, CUBE, f"{nodes} y = Reshape <allowzero = 1> (x, s)", weights)
    result = moved(model, 13)
    sizes = [*SIZES, {"n": 0, "m": 2}, *[{"n": 2, "m": 0}, {"n": 0, "m": 0}] * (added is not None)]
    assert_equivalent(result, model, [feeds_for(model, s) for s in sizes])
    assert len(result.graph.nodes) == len(model.graph.nodes) + (1 if added is None else added)


def test_a_recurrent_layer_gets_its_batch_second():
    nodes = "y, z = LSTM <layout = 1, hidden_size = 5> (x, w, r)"
    model = model_at(14, RNN, nodes, outputs="float[] y, float[] z")
    feeds = feeds_for(model, {})
    expected = ReferenceEvaluator(interop.to_onnx(model)).run(None, feeds)
    assert_equal(runner(moved(model, 13))(feeds), expected, 1e-5)


def test_a_mask_of_one_key_still_covers_all_keys():
    inputs = "float[1, 2, 3, 4] x, float[3, 1] mask"
    masked, plain = (model_at(23, inputs, f"y = Attention (x, x, x{m})") for m in (", mask", ""))
    feeds = feeds_for(masked, {})
    assert_equal(runner(moved(masked, 24))(feeds), runner(plain)(feeds), 1e-5)


def test_a_scale_for_each_group_becomes_one_for_each_channel():
    weights = "float[2] s = {2, 3}, float[2] b = {1, -1}"
    model = model_at(
        18, "float[1, n, 3] x", "y = GroupNormalization <num_groups = 2> (x, s, b)", weights
    )
    feeds = feeds_for(model, {"n": 4})
    groups = feeds["x"].reshape(2, 6).T
    expected = (groups - groups.mean(0)) / np.sqrt(groups.var(0) + 1e-5) * [2, 3] + [1, -1]
    np.testing.assert_allclose(runner(moved(model, 21))(feeds)[0].ravel(), expected.T.ravel(), 1e-4)


def test_a_hamming_window_keeps_its_coefficients():
    result = moved(model_at(17, "int64 n", "y = HammingWindow (n)"), 29)
    assert result.graph.nodes[0].attributes["alpha"].value == pytest.approx(25 / 46)
    assert not moved(result, 17).graph.nodes[0].attributes


@pytest.mark.parametrize(
    ("node", "expected"),
    [("PRelu (x, s)", [-1, -2, -3]), ("Add <broadcast = 1, axis = 1> (x, s)", [0, 1, 2])],
)
def test_old_broadcasting_keeps_its_axis(node, expected):
    model = model_at(6, "float[1, 3, 3] x", f"y = {node}", "float[3] s = {1, 2, 3}")
    (y,) = runner(moved(model, 13))({"x": -np.ones((1, 3, 3), "f")})
    assert y[0, :, 0].tolist() == expected


@pytest.mark.parametrize(
    ("old", "new", "reason", "inputs", "nodes"),
    [
        (6, 7, "training mode", CUBE, "y = Dropout (x)"),
        (7, 6, "differ in shape", f"{CUBE}, float s", "y = Add (x, s)"),
        (11, 13, "mask", CUBE, "t, k = Dropout (x) y = Cast <to = 1> (k)"),
        (11, 10, "min is not a constant", f"{CUBE}, float s", "y = Clip (x, s)"),
        (
            13,
            11,
            "scale for each channel",
            "int8[2, 3] x, float[3] s",
            "y = DequantizeLinear (x, s)",
        ),
        (13, 12, "rank of an input", "float[] x", "y = Softmax <axis = 1> (x)"),
        (
            14,
            13,
            r"no tensor\(int8\) as its A",
            "int8[2] x",
            "t = Add (x, x) y = Cast <to = 1> (t)",
        ),
        (12, 11, "type of another input", f"{CUBE}, double s", "y = Pow (x, s)"),
        (16, 13, "half a pixel", f"{IMAGE}, float[1, 4] r, int64[1] b", "y = RoiAlign (x, r, b)"),
        (19, 18, "'wrap' came with", f"{MATRIX}, int64[4] p", 'y = Pad <mode = "wrap"> (x, p)'),
        (18, 13, "too short", "float[5] x", "a, b, c, y = Split <num_outputs = 4> (x)"),
        (19, 17, "dilations", CUBE, "y = AveragePool <kernel_shape = [2], dilations = [2]> (x)"),
        (21, 22, "ceil_mode", IMAGE, f"y = MaxPool <{POOL}, pads = [1, 1, 1, 1]> (x)"),
        (
            21,
            18,
            "deprecated",
            f"{CUBE}, float[3] s",
            "y = GroupNormalization <num_groups = 1> (x, s, s)",
        ),
        (23, 24, "infinity", CUBE, "t = Cast <to = 18> (x) y = Cast <to = 1> (t)"),
        (28, 27, "fmod", CUBE, "y = Mod (x, x)"),
        (29, 17, "coefficients", "int64 n", "y = HammingWindow (n)"),
        (29, 13, "not a matrix", f"{CUBE}, float[m, 2] w", "y = Gemm (x, w)"),
        (13, 11, "does not fit", CUBE, "y = Softmax <axes = [1]> (x)"),
        (13, 11, "not valid", CUBE, "y = Softmax <axis = -7> (x)"),
    ],
)
def test_what_no_step_can_keep_is_refused_with_the_reason(old, new, reason, inputs, nodes):
    with raises_code("opset-mismatch", reason):
        moved(model_at(old, inputs, nodes), new)


@pytest.mark.parametrize(
    ("op_type", "old", "new", "keeps"),
    [
        *((name, 11, 21, True) for name in ("Add", "Cast", "Conv", "Gather", "Reshape", "Shape")),
        *((name, 11, 13, False) for name in ("Hardmax", "ReduceSum", "Squeeze", "Split", "Erf")),
        ("Constant", 11, 21, True),
        ("SimplifiedLayerNormalization", 14, 17, True),
        ("PRelu", 6, 7, False),
        ("Add", 14, 13, False),
        ("Upsample", 9, 10, False),
    ],
)
def test_which_nodes_can_stay_as_they_are(op_type, old, new, keeps):
    assert keeps_meaning("", op_type, old, new) == keeps
