"""The rules for onnxruntime's own operators, held against its kernels."""

import pytest
from onnx import parser
from onnxruntime import OrtValue
from onnxruntime.capi import _pybind_state as runtime

from fastonnx import Shapes
from fastonnx._core.schema.domains import operator_id
from fastonnx.ops.definitions import definition_of
from fastonnx.ops.schemas import operators, runtime_operators
from tests.support.graphs import loaded, session
from tests.support.single_nodes import Single
from tests.support.truth import Observer, coverage, wrong

SIZES = [
    {"b": 1, "s": 5, "p": 3, "k": 7},
    {"b": 1, "s": 1, "p": 1, "k": 1},
    {"b": 3, "s": 1, "p": 6, "k": 2},
    {"b": 2, "s": 6, "p": 0, "k": 4},
]


def each(op_types, inputs, outputs=1, domain="com.microsoft", **attributes):
    return [Single(f"{domain}::{op}", inputs, outputs, **attributes) for op in op_types.split()]


Q = "[] uint8[]"  # a scale and a zero point
CACHE = "[b,2,p,8] [b,2,p,8]"
BUFFER = "[b,2,32,8] [b,2,32,8]"
LENGTHS = "int32[b]=p+s-1 size(p+s)"
WITH_QK = ["y", "key", "value", "float"]
NCHWC = "com.microsoft.nchwc"
MOVES = {"strides": [2, 1], "pads": [1, 0, 0, 1], "dilations": [1, 2]}
POOL = {"kernel_shape": [3, 2], "strides": [2, 1], "pads": [1, 0, 0, 1]}
LAST = {"channels_last": 1}
GROUPS = {"num_heads": 4, "kv_num_heads": 2}
BLOCKS = {"K": 32, "N": 6, "block_size": 16}
LINEAR = {"update_rule": "linear", "q_num_heads": 4, "kv_num_heads": 2}
EMBEDDINGS = "int32[b,s] int32[b,s] {0}[9,8] {0}[9,8] {0}[2,8] {0}[8] {0}[8] int32[b,s]"
LSTM = "[s,b,3] uint8[{0},3,16] uint8[{0},4,16] - - - - - [{0}] uint8[{0}] [{0}] uint8[{0}]"

DECODER = parser.parse_graph("""
decoder (int32[n, m] input_ids, int32[n, m] position_ids, int32[n, t] attention_mask,
         float[2, n, 1, u, 4] past_0) => (float[n, m, 4] logits, float[2, n, 1, t, 4] present_0) {
    ids = Cast<to = 1>(input_ids)
    last = Constant<value_ints = [-1]>()
    column = Unsqueeze(ids, last)
    scores = Constant<value_floats = [0.1, 0.2, 0.3, 0.4]>()
    logits = Add(column, scores)
    axes = Constant<value_ints = [0, 2]>()
    half = Unsqueeze(logits, axes)
    new = Concat<axis = 0>(half, half)
    present_0 = Concat<axis = 3>(past_0, new)
}""")
SEARCH = {"decoder": DECODER, "eos_token_id": 0, "pad_token_id": 0}

EXACT = [
    *each("Affine Scale", "[b,3,s,k]", domain="", onnx_opset=9),
    *each("ImageScaler", "[b,3,s,k]", domain="", onnx_opset=9, bias=[0.0] * 3),
    *each("ParametricSoftplus ScaledTanh", "[b,s]", domain="", onnx_opset=9, alpha=1.0, beta=1.0),
    *each("Crop", "[b,3,s+4,k+6]", domain="", onnx_opset=9, border=[1, 3, 2, 0]),
    *each("Crop", "[b,3,s+4,k+6]", domain="", onnx_opset=9, border=[1, 1, 1, 1], scale=[2, 3]),
    *each("DynamicSlice", "[b,s] int64{1,} int64{4,} int64{1,}", domain="", onnx_opset=9),
    *each("MemcpyFromHost MemcpyToHost", "[b,s]", domain=""),
    *each("SimplifiedLayerNormalization", "[b,s,8] [8]", 2, domain=""),
    *each("SimplifiedLayerNormalization", "[b,4,8] [4,8]", 2, domain="", axis=1),
    *each("Gelu QuickGelu FastGelu ScaledSiLU SampleOp Trilu", "[b,s,8]"),
    *each("BiasGelu FastGelu", "[b,s,8] [8]"),
    *each("Inverse", "[b,s,s]=np.eye(s)"),
    *each("GatedAdd", "[b,s,8] [b,s,8] [b,s,1]"),
    *each("GatedRMSNorm", "[b,s,8] [4] [b,s,8]"),
    *each("BranchwiseRMSNorm", "[b,s,2,4]"),
    *each("LinearAttentionGate", "[b,s,4] [4] [4] [b,s,4]", 2),
    *each("NGramRepeatBlock", "int64[b,s] [b,9]", ngram_size=2),
    *each("SkipLayerNormalization", "[b,s,8] [b,s,8] [8] [8] [8]", ["y", "", "", "sum"]),
    *each("SkipLayerNormalization", "[b,s,8] [s,8] [8]", 4),
    *each("SkipSimplifiedLayerNormalization", "[b,s,8] [1,s,8] [8]", 4),
    *each("SkipSimplifiedLayerNormalization", "[s,8] [s,8] [8]", ["y", "", "", "sum"]),
    *each("EmbedLayerNormalization", EMBEDDINGS.format(""), 3),
    *each("QEmbedLayerNormalization", EMBEDDINGS.format("uint8") + " []" * 5 + " uint8[]" * 5, 2),
    *each("WordConvEmbedding", "int32[s,5] [6,1,2,3] [6] [9,3]"),
    *each("RotaryEmbedding", "[b,s,16] int64[b,s] [9,4] [9,4]"),
    *each("RotaryEmbedding", "[b,2,s,8] int64[b,s] [9,4] [9,4]"),
    *each("MRotaryEmbedding", "[b,2,s,8] int64[3,b,s] [9,4] [9,4]", mrope_section=[2, 1, 1]),
    *each("MoE", "[s,8] [s,3] [3,32,8] - [3,8,16]", activation_type="swiglu", swiglu_fusion=1),
    *each(
        "QMoE",
        "[b,s,8] [b*s,3] uint8[3,32,4] [3,32] - uint8[3,8,8] [3,8]",
        activation_type="swiglu",
        swiglu_fusion=1,
    ),
    *each("DynamicQuantizeLSTM", LSTM.format(1), 3, hidden_size=4),
    *each("DynamicQuantizeLSTM", LSTM.format(2), 3, hidden_size=4, direction="bidirectional"),
    *each(
        "AttnLSTM",
        "[s,b,3] [1,16,8] [1,16,4] - - - - - [1,4,2] [1,5,2] [1,2] [b,k,5] int32[b]",
        3,
        hidden_size=4,
    ),
    # Attention.
    *each("Attention", "[b,s,6] [6,48] [48]", 2, num_heads=2),
    *each("Attention", "[b,s,6] [6,48] [48] - [2,b,2,p,8]", 2, num_heads=2),
    *each("Attention", "[b,s,6] [6,20] [20]", num_heads=2, qkv_hidden_sizes=[4, 4, 12]),
    *each("QAttention", "uint8[b,s,6] uint8[6,48] [48] [] [] - - - [2,b,2,p,8]", 2, num_heads=2),
    *each("MultiHeadAttention", "[b,s,16] [b,k,16] [b,k,6]", WITH_QK, num_heads=2),
    *each("MultiHeadAttention", f"[b,s,16] [b,s,16] [b,s,16] - - - {CACHE}", WITH_QK, num_heads=2),
    *each("MultiHeadAttention", f"[b,s,16] [b,k,16] [b,k,16] - - - {CACHE}", 3, num_heads=2),
    *each("MultiHeadAttention", "[b,s,16] [b,2,k,8] [b,2,k,8]", num_heads=2),
    *each("MultiHeadAttention", "[b,s,16] [b,2,k,8] [b,2,k,8]", WITH_QK, num_heads=2),
    *each(
        "MultiHeadAttention",
        f"[b,1,16] [b,1,16] [b,1,16] - - - {BUFFER} size(p) int32[b,1,32]=0",
        WITH_QK,
        num_heads=2,
    ),
    *each(
        "DecoderMaskedMultiHeadAttention",
        f"[b,1,16] [b,1,16] [b,1,16] - - {BUFFER} size(p)",
        WITH_QK,
        num_heads=2,
        past_present_share_buffer=1,
        output_qk=1,
    ),
    *each("DecoderMaskedMultiHeadAttention", "[b,1,16] [b,2,k,8] [b,2,k,8]", num_heads=2),
    *each("GroupQueryAttention", f"[b,s,32] [b,s,16] [b,s,16] {CACHE} {LENGTHS}", 3, **GROUPS),
    *each("GroupQueryAttention", f"[b,s,64] - - {CACHE} {LENGTHS}", 4, qk_output=1, **GROUPS),
    *each("GroupQueryAttention", f"[b,s,64] - - {BUFFER} {LENGTHS}", 4, qk_output=1, **GROUPS),
    *each("GroupQueryAttention", "[b,s,64] - - - - int32[b]=s-1 size(s)", 3, **GROUPS),
    *each(
        "GroupQueryAttention",
        f"[b,s,64] - - [b,2,8,8] [b,2,8,8] {LENGTHS}",
        3,
        sliding_window_cache=1,
        local_window_size=2,
        **GROUPS,
    ),
    *each(
        "GroupQueryAttention",
        f"[b,s,64] - - uint8[b,2,p,4] uint8[b,2,p,4] {LENGTHS} - - - - - [1] [1]",
        3,
        kv_cache_bit_width=4,
        k_quant_type="PER_TENSOR",
        v_quant_type="PER_TENSOR",
        **GROUPS,
    ),
    *each(
        "GroupQueryAttention",
        f"[b,s,32] [b,0,16] [b,0,16] [b,2,p+s,8] [b,2,p+s,8] {LENGTHS}",
        3,
        **GROUPS,
    ),
    *each("LinearAttention", "[b,s,32] [b,s,16] [b,s,6]", 2, **LINEAR),
    *each("LinearAttention", "[b,s,8] [b,s,8] [b,s,6] [b,2,8,3]", 2, **LINEAR | {"q_num_heads": 1}),
    *each("GatedDeltaNet", "[b,s,2,4] [b,s,2,4] [b,s,4,3] - [b,s,4] [b,s,4] [b,4,3,4]", 2),
    *each("GatedDeltaNet", "[s,2,4] [s,2,4] [s,4,3] int32[2]=[0,s] [s,4] [s,4]", 2),
    *each("GatedDeltaNet", "[b,s,28] - - - [b,s,4] [b,s,4] [b,4,3,4]", 3),
    *each("CausalConvWithState", "[b,6,s] [6,1,4]", 2),
    *each("CausalConvWithState", "[b,6,s] [6,1,4] [6] [b,6,6]", 2, dilation=2),
    *each("CausalConvWithState", "[b,s,2,3] [6,1,4]", 2, channels_last=1),
    *each("VarlenCausalConvWithState", "[s,6] [6,1,4] int32[2]=[0,s] - [1,6,3]", 3),
    *each("GreedySearch Sampling", "int32[b,s] int32{9,} int32{1,} float32{1,}", **SEARCH),
    *each(
        "BeamSearch",
        "int32[b,s] int32{9,} int32{1,} int32{2,} int32{2,} float32{1,} float32{1,}",
        2,
        **SEARCH,
    ),
    # Products.
    *each("FusedGemm", "[8,s] [k,8] [k]", transA=1, transB=1, activation="Relu"),
    *each("FusedMatMul TransposeMatMul", "[b,8,s] [k,8]", transA=1, transB=1),
    *each("FusedMatMul", "[8] [b,k,8]", transA=1, transB=1),
    *each("FusedMatMul", "[s,b,2,8] [k,b,2,8]", transBatchA=1, transBatchB=1, transB=1),
    *each("FusedMatMul", "[8,b,s] [b,8,k]", transBatchA=1, transA=1),
    *each("DynamicQuantizeMatMul", f"[b,s,8] uint8[8,k] {Q}"),
    *each("MatMulIntegerToFloat", "uint8[b,s,8] int8[8,k] [] []"),
    *each("MatMulInteger16", "int16[s,8] int16[8,k]"),
    *each("QGemm", f"uint8[s,8] {Q} uint8[k,8] {Q} int32[k] {Q}", transB=1),
    *each("QGemm", f"uint8[8,s] {Q} uint8[8,k] {Q}", transA=1),
    *each("MatMulNBits", "[b,s,32] uint8[6,2,8] [6,2]", **BLOCKS),
    *each("MatMulNBits", "[32] uint8[6,2,16] [6,2]", bits=8, **BLOCKS),
    *each("MatMulBnb4", "[b,s,32] uint8[96] [12]", quant_type=1, **BLOCKS),
    *each("MatMulBnb4", "[b,s,6] uint8[96] [12]", quant_type=1, transB=0, **BLOCKS),
    *each("CDist", "[s,8] [k,8]"),
    *each("GatherBlockQuantized", "uint8[9,16] int64[b,s] [9,2]", block_size=16),
    *each("GatherBlockQuantized", "uint8[9,16] int64[s] [9,1]", block_size=16, bits=8),
    *each("GatherBlockQuantized", "uint8[9,16] int64[s] [9,4]", block_size=16, bits=2),
    *each(
        "GatherBlockQuantized",
        "int4[16,9] int64[s] [1,9]",
        block_size=16,
        gather_axis=1,
        quantize_axis=0,
    ),
    # Windows.
    *each("FusedConv", "[b,4,s+4,k+4] [6,2,3,2] [6]", group=2, activation="Relu", **MOVES),
    *each("FusedConv", "[b,4,s] [6,4,3]", auto_pad="SAME_UPPER", strides=[2], activation="Relu"),
    *each("QLinearConv", f"uint8[b,4,s+4,k+4] {Q} uint8[6,4,3,2] {Q} {Q}", **MOVES),
    *each("QLinearConv", f"uint8[b,s+4,k+4,4] {Q} uint8[6,4,3,2] {Q} {Q}", **MOVES | LAST),
    *each("ConvTransposeWithDynamicPads", "[b,4,s,k] [4,3,3,3] int64{1,0,1,2}", strides=[2, 3]),
    *each("NhwcMaxPool", "uint8[b,s+4,k+4,3]", **POOL),
    *each("MaxpoolWithMask", "[1,3,s+4,k+4] int32[1,3,s+4,k+4]", **POOL),
    *each("QLinearAveragePool", f"uint8[b,3,s+4,k+4] {Q} {Q}", **POOL),
    *each("QLinearAveragePool", f"uint8[b,s+4,k+4,3] {Q} {Q}", **POOL | LAST),
    *each("QLinearGlobalAveragePool", f"uint8[b,3,s,k] {Q} {Q}"),
    *each("QLinearGlobalAveragePool", f"uint8[b,s,k,3] {Q} {Q}", **LAST),
    *each("Conv", "[b,16,s+4,k+4] [32,16,3,2]", domain=NCHWC, **MOVES),
    *each("AveragePool MaxPool", "[b,16,s+4,k+4]", domain=NCHWC, **POOL),
    *each("MaxPool", "[b,16,s+4,k+4]", domain=NCHWC, ceil_mode=1, **POOL),
    *each("GlobalAveragePool GlobalMaxPool ReorderInput", "[b,16,s,k]", domain=NCHWC),
    *each("ReorderInput", "[b,s,k,12]", domain=NCHWC, **LAST),
    *each("ReorderOutput", "[b,16,s,k]", domain=NCHWC, channels=13),
    *each("ReorderOutput", "[b,16,s,k]", domain=NCHWC, channels=13, **LAST),
    *each("Upsample", "[b,16,s,k]", domain=NCHWC, scales=[1, 1, 2, 3]),
    # Tensors.
    *each("QLinearAdd QLinearMul", f"uint8[b,1,4] {Q} uint8[s,1] {Q} {Q}"),
    *each("QLinearWhere", f"bool[b,1,1] uint8[s,1] {Q} uint8[k] {Q} {Q}"),
    *each("QLinearLeakyRelu QLinearSigmoid", f"uint8[b,s] {Q} {Q}"),
    *each("QLinearSoftmax", "uint8[b,4] float32{1} uint8{0} float32{1} uint8{0}", opset=13),
    *each("QLinearConcat", f"{Q} uint8[b,s] {Q} uint8[b,k] {Q}", axis=-1),
    *each("QuantizeLinear", "[b,s] [] int8[]"),
    *each("QuantizeLinear", "[b,s] []"),
    *each("DequantizeLinear", "int8[b,s] []"),
    *each("MurmurHash3", "int32[b,s]"),
    *each("MurmurHash3", "int32[b,s]", positive=0),
    *each("Range", "int32{1} size(s) int32{2}"),
    *each("Range", "int32{1} size(s)"),
    *each("ExpandDims", "[b,s] int32{-2}"),
    *each("GatherND", "[2,3,s] int64[b,k,2]"),
    *each("Pad", "[b,s] int64{1,0,2,3}"),
    *each("UnfoldTensor", "[b,s+2,k]", dim=1, size=3, step=2),
    *each("GridSample", "[b,3,4,4] [b,s,k,2]"),
    *each("CropAndResize", "[b,3,4,4] [s,4] int32[s]=0 int32{2,5}"),
]
WITH_FRESH_SIZES = [
    *each("GroupQueryAttention", f"[b,s,64] - - {CACHE} int32[b]=p+s-1 int32[]=p+s", 3, **GROUPS),
    *each("ReorderInput", "[b,24,s,k]", domain=NCHWC),
    *each("ConvTransposeWithDynamicPads", "[b,4,s,k] [4,3,3,3] int64[4]"),
    *each("NhwcMaxPool", "uint8[b,s+4,k+4,3]", kernel_shape=[1, 2], strides=[3, 3], ceil_mode=1),
    *each(
        "QLinearAveragePool",
        f"uint8[b,3,s+4,k+4] {Q} {Q}",
        kernel_shape=[1, 2],
        strides=[3, 3],
        ceil_mode=1,
    ),
    *each("Unique", "[s]", 3),
    *each("DynamicTimeWarping", "[s,k]"),
    *each("Tokenizer", "string[2]='ab'", mark=0, mincharnum=1, pad_value="#", separators=[""]),
    *each("ExpandDims", "[b,s] int32[]"),
    *each("Pad", "[b,s] int64[4]"),
]


@pytest.mark.parametrize("case", EXACT + WITH_FRESH_SIZES, ids=repr)
def test_a_rule_states_what_the_kernel_makes(case):
    proto = case.proto()
    model, observe = loaded(proto), Observer(proto)
    shapes = Shapes(model)
    assert shapes.diagnostics == ()
    assert all(shapes[name].dtype for name in case.outputs if name)
    assert coverage(shapes, model)[:2] == (1, 1) or case in WITH_FRESH_SIZES
    assert coverage(shapes, model).ranked == 1
    for sizes in SIZES:
        assert wrong(shapes, model, observe(case.feeds(**sizes))) == []


HEADS = {"num_heads": 2}
PAGES = "[9,16,2,8] [9,16,2,8] int32[n] int32[b] int32[b,4]"
PACKED = "uint8[6,2,8] [6,2] -"
ORDERS = {"order_input": 1, "order_output": 1}
DOCUMENTED = [
    (each("BiasAdd", "[b,s,8] [8] [b,s,8]"), "b,s,8"),
    (each("BiasSoftmax", "[b,s,8] [8]", is_inner_broadcast=0), "b,s,8"),
    (each("BiasDropout", "[b,s,8] [8]", 2), "b,s,8 b,s,8"),
    (each("BiasSplitGelu", "[b,s,8] [8]"), "b,s,4"),
    (each("SwiGLU", "[b,s,8]"), "b,s,4"),
    (each("SwiGLU", "[b,s,8] [b,s,8]"), "b,s,8"),
    (each("GroupNorm", "[b,s,k,8] [8] [8]", activation=0, groups=2), "b,s,k,8"),
    (each("SkipGroupNorm", "[b,s,k,8] [8] [8] [b,8]", 2, groups=2), "b,s,k,8 b,s,k,8"),
    (each("GemmaRotaryEmbedding", "[b,s,8]" + " float16[b,2,s,8]" * 4, 2), "b,2,s,8 b,2,s,8"),
    (each("TorchEmbedding", "[9,8] int64[b,s]"), "b,s,8"),
    (each("ComplexMul ComplexMulConj", "[b,1,2] [s,2]"), "b,s,2"),
    (each("MulInteger", "uint8[b,1] - uint8[s]"), "b,s"),
    (each("QLinearReduceMean", f"uint8[b,s,4] {Q} {Q}", axes=[1], keepdims=0), "b,4"),
    (each("QuantizeWithOrder", "[b,s,8] []", **ORDERS), "b,s,8"),
    (each("DequantizeWithOrder", "int8[b,s,8] []", to=1, **ORDERS), "b,s,8"),
    (each("QOrderedGelu", "int8[b,s,8] [] []"), "b,s,8"),
    (each("QOrderedLayerNormalization", "int8[b,s,8] [] [8] [8] []"), "b,s,8"),
    (each("FusedMatMulActivation", "[b,s,8] [k,8]", transB=1, activation="Relu"), "b,s,k"),
    (each("GemmFastGelu", "[b,s,8] [8,k]"), "b,s,k"),
    (each("GemmFloat8", "[s,8] [k,8]", transB=1), "s,k"),
    (each("MatMulPacked", "[b,s,32] uint8[6,18]", K=32, N=6), "b,s,6"),
    (each("MatMulNBitsQLoRA", "[b,s,32] uint8[6,2,8] [6,2]", **BLOCKS), "b,s,6"),
    (each("MatMulNBitsMlp", f"[s,32] [s,32] [32] {PACKED} {PACKED}", 2, **BLOCKS), "s,6 s,32"),
    (each("MatMulNBitsQkv", f"[s,32] - [32] {PACKED}", 3, K=32, Nq=6, Nkv=2), "s,6 s,2 s,2"),
    (each("MatMulBlockQuantizedFp4Weight", "float16[s,32] uint8[6,16] uint8[6,2] []"), "s,6"),
    (each("MatMulBlockQuantizedFp8Weight", "float16[s,32] float8e4m3fn[6,32] [6,1]"), "s,6"),
    (each("MatMulFpQ4", "[b,s,32] uint8[126] int64{32,6}"), "b,s,6"),  # only some CPUs
    (each("NhwcConv", "[b,5,5,4] [6,3,2,4]"), "b,3,4,6"),
    (each("NhwcFusedConv", "[b,5,5,4] [6,4,3,2]"), "b,3,4,6"),
    (each("MoEPacked", "[s,8] [s,3]"), "s,8"),
    (each("MultiHeadAttention", "[b,s,2,3,8]", **HEADS), "b,s,16"),
    (each("MultiHeadAttention", "[b,s,16] [b,k,2,2,8]", **HEADS), "b,s,16"),
    (each("DecoderMaskedMultiHeadAttention", "[b,1,48]", **HEADS), "b,1,16"),
    (
        each(
            "Attention DecoderMaskedSelfAttention",
            "[b,1,6] [6,48] [48] - [2,b,2,32,8] - size(p)",
            2,
            past_present_share_buffer=1,
            **HEADS,
        ),
        "b,1,16 2,b,2,32,8",
    ),
    (each("PackedAttention", "[t,6] [6,48] [48] int32[b,s] int32[n]", **HEADS), "t,16"),
    (each("PackedMultiHeadAttention", "[t,2,3,8] - - - int32[b,s] int32[n]", **HEADS), "t,16"),
    (each("PackedMultiHeadAttention", "[t,8] [t,8] [t,6] - int32[b,s] int32[n]", **HEADS), "t,6"),
    (each("LongformerAttention", "[b,s,8] [8,24] [24]", window=2, **HEADS), "b,s,8"),
    (each("QOrderedLongformerAttention", "int8[b,s,8]", window=2, **HEADS), "b,s,8"),
    (each("SparseAttention", f"[b,s,64] - - {BUFFER}", 3, **GROUPS), "b,s,32 b,2,32,8 b,2,32,8"),
    (each("PagedAttention", f"float16[t,64] - - {PAGES}", 2, **GROUPS), "t,32 9,16,2,8"),
    (
        each(
            "PagedAttention",
            "float16[t,32] float16[t,8] - [9,16,1,8]",
            kv_cache_layout="LATENT",
            v_head_size=6,
            num_heads=4,
            kv_num_heads=1,
        ),
        "t,24",
    ),
    (each("RemovePadding", "[b,s,8] int32[b]", 4), "unk__0,8 b,s b+1 1"),
    (each("RestorePadding", "[t,8] int32[b,s]"), "b,s,8"),
    (each("RelativePositionBias", "[32,2] int64{5} int64{5}"), "1,2,5,5"),
    (each("GatedRelativePositionBias", "[b,s,16] [16] [1,2,s,s]", **HEADS), "b,2,s,s"),
    (each("WhisperBeamSearch", "[b,80,s] int32{9,} - int32{2,} int32{1,}"), "b,1,9"),
    (each("EfficientNMS_TRT", "[b,s,4] [b,s,3]", 2, domain="", max_output_boxes=9), "b,1 b,9,4"),
]


@pytest.mark.parametrize(
    ("case", "expected"), [(case, text) for cases, text in DOCUMENTED for case in cases], ids=str
)
def test_a_form_that_cannot_run_on_a_cpu_has_its_documented_shapes(case, expected):
    shapes = Shapes(loaded(case.proto()))
    found = [",".join(map(str, shapes[name].shape)).replace(" ", "") for name in case.outputs]
    assert (found, shapes.diagnostics) == (expected.split(), ())


def test_every_rule_for_an_operator_of_the_runtime_has_a_case():
    own = {operator_id(*key) for key in runtime_operators().keys() - operators().keys()}
    cases = EXACT + WITH_FRESH_SIZES + [case for cases, _ in DOCUMENTED for case in cases]
    inferred = {name for name in own if definition_of(name).infer}
    hint = "add a case to EXACT, or to DOCUMENTED if it cannot run on a CPU"
    assert inferred == {case.operator for case in cases}, hint


@pytest.mark.parametrize(
    "case",
    [
        *each("MatMulNBits", "[b,s,30] uint8[6,2,8] [6,2]", **BLOCKS),
        *each("Attention", "[b,s,6] [7,48] [48]", num_heads=2),
        *each("SkipLayerNormalization", "[b,s,8] [b,s,8] [6]"),
        *each("FusedMatMul", "[s,8] [8,6]", transB=1),
        *each("MultiHeadAttention", "[2,s,16] [3,k,16] [3,k,16]", num_heads=2),
    ],
    ids=repr,
)
def test_operands_that_the_kernel_refuses_are_an_error(case):
    assert [d.code for d in Shapes(loaded(case.proto())).diagnostics] == ["shape-mismatch"]
    with pytest.raises((runtime.Fail, runtime.InvalidArgument)):
        Observer(case.proto())(case.feeds(**SIZES[0]))


def test_the_runtime_s_domain_need_not_be_imported():
    (case,) = each("FusedMatMul", "[b,s,8] [k,8]", transB=1)
    proto = case.proto()
    del proto.opset_import[0]
    assert Observer(proto)(case.feeds(**SIZES[0]))["y0"].shape == (1, 5, 7)
    assert Shapes(loaded(proto))["y0"].shape == ("b", "s", "k")


@pytest.mark.parametrize(("batch", "length"), [(1, 1), (3, 5)])
def test_sparse_attention_writes_into_its_past(batch, length):
    """It runs only so, and onnxruntime refuses a bound output of another shape than its own."""
    blocks = "int32{[[0,1,3]]} int32{[[0,0,1]]} size(s) int32[b]=s"
    (case,) = each(
        "SparseAttention", f"[b,s,64] - - {BUFFER} {blocks}", 3, sparse_block_size=16, **GROUPS
    )
    model = loaded(case.proto())
    runner = session(model)
    binding = runner.io_binding()
    feeds = {k: OrtValue.ortvalue_from_numpy(v) for k, v in case.feeds(b=batch, s=length).items()}
    for name, value in feeds.items():
        binding.bind_ortvalue_input(name, value)
    binding.bind_output("y0")
    binding.bind_ortvalue_output("y1", feeds["x3"])
    binding.bind_ortvalue_output("y2", feeds["x4"])
    runner.run_with_iobinding(binding)
    shapes = Shapes(model, dims={"b": batch, "s": length})
    assert [list(shapes[y].shape) for y in case.outputs] == [
        value.shape() for value in binding.get_outputs()
    ]
