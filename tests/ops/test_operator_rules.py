"""What single nodes give for free sizes, and what is said of nodes that cannot run."""

import pytest
from onnx import parser

import fastonnx

IMAGE = "float[n,4,h,w] x"
HEADER = '<ir_version: 10, opset_import: ["": {}, "ai.onnx.ml": 3]>'


def _shapes(inputs, nodes, opset=23):
    text = f"{HEADER.format(opset)} g ({inputs}) => () {{ {nodes} }}"
    return fastonnx.Shapes(fastonnx.load(parser.parse_model(text).SerializeToString()))


def _ints(name, *values):
    return f"{name} = Constant<value_ints = {list(values)}>() "


def _int(name, value):
    return f"{name} = Constant<value_int = {value}>() "


def _resize(*scales):
    return f"s = Constant<value_floats = {[1.0, 1.0, *scales]}>() y = Resize(x, , s)"


EXACT = [
    ("float[m] a, float[1,k] b", "y = Gemm<transA=1>(a, b)", ("m", "k")),  # as onnxruntime has it
    (f"{IMAGE}, float[8,4,3,3] k", "y = Conv<strides=[2,1], pads=[1,0,1,0]>(x, k)",
     ("n", 8, "(h + 1)//2", "w - 2")),
    (f"{IMAGE}, float[4,3,4,4] k",
     "y = ConvTranspose<strides=[2,2], pads=[1,1,1,1], group=2>(x, k)",
     ("n", 6, "2*h", "2*w")),
    (IMAGE, "y = MaxPool<kernel_shape=[2,2], strides=[2,2], ceil_mode=1>(x)",
     ("n", 4, "(h + 1)//2", "(w + 1)//2")),
    (IMAGE, _resize(2.0, 0.5), ("n", 4, "2*h", "w//2")),
    (IMAGE, "y = DepthToSpace<blocksize=2>(x)", ("n", 1, "2*h", "2*w")),
    (IMAGE, _ints("k", 3) + "v, y = TopK(x, k)", ("n", 4, "h", 3)),
    (IMAGE, "a, y = LayerNormalization<axis=2>(x, x)", ("n", 4, 1, 1)),
    ("float[b,i,j] p, float[j,k] q", 'y = Einsum<equation="...ij,jk">(p, q)', ("b", "i", "k")),
    ("float[t,b,3] x, float[2,20,3] w, float[2,20,5] r",
     'y = LSTM<direction="bidirectional">(x, w, r)', ("t", 2, "b", 5)),
    ("float[b,s,32] q, float[b,s,16] k, float[b,2,past,8] p",
     "a, y, v = Attention<q_num_heads=4, kv_num_heads=2>(q, k, k, , p, p)",
     ("b", 2, "past + s", 8)),
    ("float[b,t,1] x, float[16] w", _int("s", 4) + "y = STFT(x, s, w)", ("b", "t//4 - 3", 9, 2)),
    ("float[a,3] p, float[b,3] q",
     "s = SequenceConstruct(p) t = SequenceInsert(s, q) y = ConcatFromSequence<axis=0>(t)",
     ("a + b", 3)),
    ("float[a,3] p, float[b] q", _int("i", -1) + "s = SequenceConstruct(p, q, p) "
     "t = SequenceErase(s) y = SequenceAt(t, i)", ("b",)),
    (IMAGE, "s = SplitToSequence<axis=2, keepdims=0>(x) "
     "y = ConcatFromSequence<axis=0, new_axis=1>(s)", ("h", "n", 4, "w")),
    (IMAGE, "s = SplitToSequence(x) t = SequenceMap<body = b (e) => (f) { f = Transpose(e) }>(s) "
     "y = ConcatFromSequence<axis=3>(t)", ("w", "h", 4, "n")),
    (IMAGE, "o = Optional(x) y = OptionalGetElement(o)", ("n", 4, "h", "w")),
    ("float[n,2] x", "l, y = ai.onnx.ml.LinearClassifier<classlabels_ints=[0,1], "
     "coefficients=[1.0,2.0], intercepts=[0.0]>(x)", ("n", 2)),
]  # fmt: skip


@pytest.mark.parametrize(("inputs", "nodes", "shape"), EXACT)
def test_sizes_are_formulas_of_the_inputs(inputs, nodes, shape):
    shapes = _shapes(inputs, nodes)
    assert (shapes["y"].shape, list(shapes.diagnostics), list(shapes.gaps)) == (shape, [], [])


def test_outputs_that_depend_on_the_data_share_one_symbol():
    shapes = _shapes(IMAGE, "values, first, inverse, counts = Unique(x)")
    assert shapes["values"].shape == shapes["first"].shape == shapes["counts"].shape == ("unk__0",)
    assert shapes["inverse"].shape == ("4*h*n*w",)


DIFFERENCES = [
    ("float[1,1,10,4] x", _resize(0.7, 1.0), 23),
    ("float[1,1,5] x",
     "y = MaxPool<kernel_shape=[2], strides=[2], pads=[1,1], ceil_mode=1>(x)", 19),
    ("float[1,1,5] x",
     'y = MaxPool<kernel_shape=[2], strides=[2], auto_pad="VALID", ceil_mode=1>(x)', 23),
    ("float[1,1,9] x",
     'y = MaxPool<kernel_shape=[2], dilations=[2], auto_pad="SAME_UPPER">(x)', 23),
    ("float[1,1,1] x", "y = AveragePool<kernel_shape=[2], strides=[2]>(x)", 23),
    ("float[1,1,3] x, float[1,1,1] k",
     'y = ConvTranspose<strides=[2], auto_pad="SAME_UPPER">(x, k)', 23),
    ("float x", "y = NonZero(x)", 23),
    ("float[2,3] x", 'y = Einsum<equation="aB">(x)', 23),
]  # fmt: skip


@pytest.mark.parametrize(("inputs", "nodes", "opset"), DIFFERENCES)
def test_a_size_that_onnxruntime_computes_otherwise_is_a_fresh_symbol(inputs, nodes, opset):
    shapes = _shapes(inputs, nodes, opset)
    (gap,) = shapes.gaps
    assert "onnxruntime differ" in gap.reason
    assert "unk__" in str(shapes["y"])
    assert not shapes.diagnostics


def test_a_name_in_a_sequence_does_not_make_its_entries_alike():
    nodes = _int("i", 0) + _int("j", 1) + "a = SequenceAt(s, i) b = SequenceAt(s, j)"
    shapes = _shapes("seq(float[n,3]) s", nodes)
    assert shapes["a"].shape[0] != shapes["b"].shape[0]
    assert shapes["a"].shape[1] == 3


CONTRADICTIONS = [
    (f"{IMAGE}, float[8,3,3,3] k", "y = Conv(x, k)", "the channels of"),
    (f"{IMAGE}, float[7,2,3,3] k", "y = Conv<group=2>(x, k)", "do not divide into 2 groups"),
    (f"{IMAGE}, float[8,4,3] k", "y = Conv(x, k)", "the same number of axes"),
    (f"{IMAGE}, float[8,4,3,3] k, float[4] b", "y = Conv(x, k, b)", "one element for each filter"),
    (f"{IMAGE}, float[8,4,3,3] k", "y = Conv<kernel_shape=[3,5]>(x, k)", "kernel_shape is [3, 5]"),
    (f"{IMAGE}, float[8,4,3,3] k", "y = Conv<strides=[0,1]>(x, k)", "none may be below 1"),
    (f"{IMAGE}, float[8,4,3,3] k", 'y = Conv<auto_pad="SAME">(x, k)', "must be one of NOTSET"),
    ("float[1,1,2] x, float[1,1,3] k", "y = Conv(x, k)", "is larger than"),
    (f"{IMAGE}, float[8,4,3,3] k", "y = ConvTranspose(x, k)", "the channels of"),
    (IMAGE, "y = MaxPool<kernel_shape=[2]>(x)", "a kernel of 1 axes"),
    (IMAGE, "y = MaxPool<kernel_shape=[2,2], pads=[1,1]>(x)", "pads has 2 entries"),
    (IMAGE, "y = Resize(x)", "either scales or sizes"),
    (IMAGE, _resize(2.0), "must have 4 entries"),
    (IMAGE, _resize(2.0, -1.0), "by -1.0"),
    (f"{IMAGE}, float[3] s", "y = BatchNormalization(x, s, s, s, s)", "it must be [channels]"),
    (f"{IMAGE}, float[4] s", "y = GroupNormalization<num_groups=3>(x, s, s)", "into 3 groups"),
    ("float[n,8] x, float[4] s", "y = LayerNormalization(x, s)", "from 1 on"),
    (f"{IMAGE}, float[3] s", "y = QuantizeLinear(x, s)", "each position of axis 1"),
    (f"{IMAGE}, int64[n] i", "y = GatherElements(x, i)", "the same number of axes"),
    (f"{IMAGE}, int64[5] i", "y = GatherND(x, i)", "more axes than"),
    ("float[5,3] x, int64[2,1] i, float[2,4] u", "y = ScatterND(x, i, u)", "of the slices"),
    (IMAGE, _ints("k", 5) + "v, y = TopK<axis=1>(x, k)", "fewer than k"),
    (IMAGE, "y = DepthToSpace<blocksize=3>(x)", "blocks of 3 by 3"),
    ("float[t,b,3] x, float[1,15,4] w, float[1,15,5] r", "y = GRU(x, w, r)", "features]"),
    (IMAGE, _int("i", 1) + "s = SequenceConstruct(x) y = SequenceAt(s, i)", "position 1 is out"),
    ("float[a,3] p, float[b,4] q", "s = SequenceConstruct(p, q) y = ConcatFromSequence<axis=0>(s)",
     "cannot be joined"),
    ("float[2,3] p", 'y = Einsum<equation="ij,jk->ik">(p, p)', "before it on j"),
    ("float[2,3] p", 'y = Einsum<equation="ij->ik">(p)', "that no input has"),
    ("float[2,3] p", "y = Det(p)", "must be square"),
    ("float[b,s,30] q", "y = Attention<q_num_heads=4, kv_num_heads=4>(q, q, q)", "into 4 heads"),
    ("float[b,8,3] x", "y = DFT(x)", "1 for real numbers"),
    ("", "y = RandomNormal<shape=[2], dtype=6>()", "of type INT32"),
    ("float[n,3] x", "y = ai.onnx.ml.ZipMap<classlabels_int64s=[0,1]>(x)", "each of 2 labels"),
    ("bool c", "y = If<then_branch = t (float[1] a) => (b) { b = Relu(a) }, "
     "else_branch = e (float[1] a) => (b) { b = Relu(a) }>(c)", "has 1 inputs, and must have 0"),
]  # fmt: skip


@pytest.mark.parametrize(("inputs", "nodes", "words"), CONTRADICTIONS)
def test_a_node_that_cannot_run_gets_one_error(inputs, nodes, words):
    (diagnostic,) = _shapes(inputs, nodes).diagnostics
    assert diagnostic.severity == "error"
    assert words in diagnostic.message
