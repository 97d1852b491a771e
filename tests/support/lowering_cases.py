"""Nodes for each lowering, over its attributes, optional inputs, types and edge cases."""

# ruff: noqa: SIM905

from itertools import product

import ml_dtypes
import numpy as np

from tests.support.lowering import Case, Stored, floats, several

MS = "com.microsoft::"
F16, F32, F64, I32 = np.float16, np.float32, np.float64, np.int32
X, IMAGE = floats(3, 4, 5) * 3, floats(2, 4, 5, 6)
WILD = F32([0, -0.0, 1e-9, -1e-9, 0.3, -2.5, 7, -30, 100, -100, 1e20, -1e20])
SPECIAL = F32([np.inf, -np.inf, np.nan, 1, -2])
INTEGERS = np.arange(-6, 6).reshape(3, 4)


def _elementwise():
    for name in "Neg Reciprocal Abs Sigmoid Tanh Softplus Softsign Mish Selu Elu Relu Erf".split():
        yield Case(name, WILD)
        yield Case(name, X.astype(F16))
    for name in "HardSwish HardSigmoid LeakyRelu ThresholdedRelu Celu Shrink Gelu".split():
        yield Case(name, WILD)
    for name in "Neg", "Abs", "Erf", "Sigmoid", "Tanh", "LeakyRelu":
        yield Case(name, SPECIAL)
    for name in "Elu", "Selu", "Celu", "LeakyRelu", "HardSigmoid", "ThresholdedRelu":
        yield Case(name, X, alpha=1.5, opset=12)
    yield Case("Shrink", X, bias=0.5, lambd=1.5)
    yield Case("PRelu", X, floats(4, 1))
    yield Case("Gelu", WILD, approximate="tanh")
    yield Case("Gelu", X.astype(F16))
    yield Case("Swish", X, alpha=0.5, opset=24)
    yield Case("SwiGLU", X, X + 1, alpha=2.0, opset=28)
    yield Case("GeGLU", X, X + 1, approximate="tanh", opset=29)
    for name, x in product(["Log1p", "Expm1"], [WILD, SPECIAL, X.astype(F16), X.astype(F64)]):
        yield Case(name, x, opset=29)
    yield from (Case(MS + name, X) for name in ("Gelu", "FastGelu", "QuickGelu"))
    yield from (Case(MS + name, X, floats(5)) for name in ("BiasGelu", "FastGelu"))
    yield Case("CastLike", X, INTEGERS)
    for a, b in (X, floats(5)), (INTEGERS, INTEGERS[1]):
        yield from (Case(name, a, b) for name in ("Sub", "GreaterOrEqual", "LessOrEqual"))
    yield Case("Neg", INTEGERS)
    yield Case("IsNaN", SPECIAL)
    yield Case("Where", X[:, :0] > 0, X[:, :0], F32(1), declines=[0])
    yield from (Case("Identity", x) for x in (X > 0, INTEGERS, SPECIAL))
    yield Case("Div", X, Stored(floats(5)))
    for name, count in product(["Sum", "Mean", "Max", "Min"], [1, 3]):
        yield Case(name, *[X, floats(5), floats(4, 1)][:count])
    for name in "Max", "Min":
        yield Case(name, SPECIAL, SPECIAL[::-1] * 2)
        yield Case(name, INTEGERS, INTEGERS[1])
    for exponent in 1, 2, 3, 5, 16, -1, -2, 0.5, -0.5:
        yield Case("Pow", X, Stored(F32(exponent)))
    yield Case("Pow", INTEGERS, Stored([3]))
    for low, high in (0, 6), (-1, 1), (None, 2), (-2, None), (None, None):
        bounds = [None if bound is None else Stored(F32(bound)) for bound in (low, high)]
        yield Case("Clip", WILD, *bounds)
    yield Case("Clip", X, F32(2), F32(-1), declines=[1])
    yield Case("Clip", X, min=-1.0, max=2.0, opset=9)
    yield Case("DynamicQuantizeLinear", X, outputs="ysz")
    for name, periodic in product(["Hann", "Hamming", "Blackman"], [0, 1]):
        yield Case(f"{name}Window", np.int64(9), periodic=periodic)


def _norms():
    for axis, shape in (-1, (5,)), (1, (4, 5)), (0, (3, 4, 5)):
        yield Case("LayerNormalization", X, *several(2, *shape), axis=axis, outputs="yms")
        yield Case("RMSNormalization", X, floats(*shape), axis=axis, epsilon=0.1, opset=23)
    yield Case("LayerNormalization", X, floats(5), opset=14)
    large, gain = (X * 200).astype(F16), floats(5, dtype=F16)  # its squares overflow a half
    yield Case("LayerNormalization", large, gain, gain)
    yield Case("SimplifiedLayerNormalization", large, gain)
    yield Case("SimplifiedLayerNormalization", X, floats(5), outputs="ys")
    yield Case("GroupNormalization", IMAGE, *several(2, 4), num_groups=2)
    yield Case("InstanceNormalization", IMAGE, *several(2, 4))
    statistics = [*several(3, 4), floats(4) ** 2]
    yield Case("BatchNormalization", IMAGE, *map(Stored, statistics), epsilon=0.01)
    yield Case("BatchNormalization", floats(3, 4), *statistics, opset=9)
    yield Case("MeanVarianceNormalization", IMAGE)
    yield Case("MeanVarianceNormalization", IMAGE, axes=[1, 2])
    gamma, beta, bias = several(3, 5)
    for skip in X[::-1], X[0]:
        yield Case(MS + "SkipLayerNormalization", X, skip, gamma, beta, bias, outputs="y  s")
        yield Case(MS + "SkipSimplifiedLayerNormalization", X, skip, gamma, bias, outputs="y  s")
    yield Case(MS + "SkipLayerNormalization", X, X, gamma)
    ids, mask = I32([[1, 5, 2], [0, 3, 3]]), I32([[1, 1, 1], [1, 0, 0]])
    words, places, segments = several(3, 6, 5)
    embed = MS + "EmbedLayerNormalization"
    yield Case(embed, ids, mask, words, places, segments, gamma, beta, mask, outputs="yms")
    yield Case(embed, ids, None, words, places, None, gamma, beta, None, ids[:1], outputs="ym")


def _reductions():
    for opset, axis in product([11, 13], [0, 1, -1]):
        yield Case("Softmax", X * 40, axis=axis, opset=opset, declines=[0] * (axis != -1))
        yield Case("LogSoftmax", X * 40, axis=axis, opset=opset)
    for name, x in product(["GlobalAveragePool", "GlobalMaxPool"], [X, IMAGE]):
        yield Case(name, x)
    for window in {}, {"strides": [2, 1], "pads": [1, 0, 1, 1], "count_include_pad": 1}:
        yield Case("AveragePool", IMAGE, kernel_shape=[3, 2], free=[0, 2], **window)
    for axes, keepdims in product([[2, -1], [-1], [0, 2], None], [0, 1]):
        given = IMAGE, axes and Stored(axes)
        declines = [] if axes == [2, -1] else [0]
        yield Case(
            "ReduceMean", *given, keepdims=keepdims, free=[1] * bool(axes), declines=declines
        )
        for name in "Sum", "L1", "L2", "SumSquare":
            yield Case(f"Reduce{name}", *given, keepdims=keepdims, free=[1] * bool(axes))
    yield Case("ReduceLogSum", X * X, axes=[1], opset=13)


def _shaping():
    yield from (Case("Flatten", IMAGE, axis=axis) for axis in (0, 1, 2, -1, 4))
    yield Case("Squeeze", floats(1, 3, 1, 4), Stored([0, -2]), free=[1, 3])
    yield Case("Squeeze", floats(1, 3, 1), free=[])
    yield Case("Squeeze", floats(1, 1), axes=[0, 1], opset=11)
    yield from (Case("Unsqueeze", X, Stored(axes)) for axes in ([0], [-1, 2], [3]))
    yield Case("Unsqueeze", F32(2), Stored([0, 1]))
    yield Case("Split", X, Stored([1, 0, 3]), axis=1, outputs="abc")
    yield Case("Split", X, axis=-1, num_outputs=3, outputs="abc")
    for x in floats(3, 1), INTEGERS[:, :1], floats(3, 1) > 0:
        yield Case("Expand", x, Stored([2, 1, 4]), free=[0])
    yield Case("Expand", floats(3, 1), Stored([1, 3, 1]), free=[0])
    yield Case("Expand", floats(3, 1), [2, 1, 4], declines=[0, 1], free=[1])
    yield Case("Where", INTEGERS > 0, INTEGERS[0], INTEGERS[:, :1])
    yield Case("Where", X > 0, SPECIAL, Stored(F32(-np.inf)), declines=[0])
    yield Case("Where", floats(4, 1) > 0, F32(1), X, declines=[0])
    for upper, k in product([0, 1], [None, np.int64(1), Stored(-2), Stored(9)]):
        yield Case("Trilu", X, k, upper=upper, free=[1, 2])
    yield from (Case("Trilu", x) for x in (INTEGERS, X > 0, floats(0, 3), np.tile(SPECIAL, (3, 1))))
    yield Case(MS + "Trilu", X, np.int64(1), upper=0)
    yield Case("CenterCropPad", X, [6, 1, 2])
    yield Case("CenterCropPad", X, Stored([8, 2]), axes=[-1, 0])
    cache, update = floats(2, 3, 5, 4), floats(2, 3, 2, 4)
    yield Case("TensorScatter", cache, update, opset=24)
    yield Case("TensorScatter", cache, update, [4, 1], mode="circular", opset=24, free=[0, 2])
    for mode in "DCR", "CRD":
        yield Case("DepthToSpace", floats(2, 8, 3, 5), blocksize=2, mode=mode, free=[0, 1, 2])
        yield Case("SpaceToDepth", floats(2, 3, 4, 6), blocksize=2, mode=mode, opset=28, free=[2])


def _products():
    a, b = floats(3, 4), floats(4, 5)
    yield Case("Gemm", a, b)
    yield Case("Gemm", a.T, Stored(b.T), floats(5), transA=1, transB=1, alpha=2.0, beta=0.5)
    yield from (Case("Gemm", x, b, transA=1, opset=29) for x in (a[0], floats(2, 4, 3)))
    yield Case("Gemm", a, b, SPECIAL, beta=0.0)
    yield from (Case("MatMul", x, Stored(b)) for x in (a, a[0], floats(2, 3, 4)))
    yield Case("MatMul", floats(2, 3, 4), b, free=[0], declines=[1])
    for flags in product([0, 1], repeat=4):
        named = dict(zip(["transA", "transB", "transBatchA", "transBatchB"], flags, strict=True))
        yield Case(MS + "FusedMatMul", *several(2, 3, 3, 3, 3), alpha=0.5, **named)
    yield Case(MS + "FusedMatMul", a[0], b, transA=1)
    yield Case(MS + "FusedGemm", a, b, floats(5), activation="LeakyRelu", activation_alpha=0.2)
    conv = MS + "FusedConv", IMAGE, floats(4, 4, 3, 3), floats(4)
    yield Case(*conv, activation="Clip", activation_params=[0.0, 6.0], strides=[2, 1])
    yield Case(*conv, IMAGE, activation="Relu", pads=[1] * 4)
    groups = [[0, 1], [1, 1], [1, 0]]
    yield Case("GroupedMatMul", a, floats(2, 4, 5), groups, floats(2, 5), opset=29)
    yield Case("GroupedMatMul", a, floats(2, 5, 4), groups, transB=1, opset=29)
    for length, past in product([0, 1, 5], [None, floats(2, 3, 4)]):
        given = floats(2, 3, length), Stored(floats(3, 1, 3)), floats(3), past
        settings = {"dilation": 2, "activation": "silu", "opset": 29, "free": [0, 2]}
        yield Case("CausalConvWithState", *given, outputs="ys", **settings)
    sizes = {"b": 2, "h": 3, "i": 4, "j": 5, "k": 6, "J": 2}
    for equation in (
        "ij->ji ij-> ii ii->i iij->ji ij,jk ij,kj->ki i,i i,j ij,ij->i ij,ij->ij bhij,bhkj->bhik "
        "bihj,bkhj->bhik bij,hjk->bhik bijk,hjk->bih ij,jk,kb->ib ,ij bij,j iJ,Jb ijk,kji ij,k->ik "
        "...ij,...jk ...i,...i->... b...j,jk->b...k ...ii->...i j,bjk->kb"
    ).split():
        terms = equation.partition("->")[0].replace("...", "hb").split(",")
        arrays = [floats(*map(sizes.get, term)) + at for at, term in enumerate(terms)]
        yield Case("Einsum", *arrays, equation=equation, free=[] if "ii" in equation else range(4))
    yield Case("Einsum", floats(2, 1, 3, 4), floats(1, 5, 4, 2), equation=" ...ij, ...jk -> ...ik")
    yield Case("Einsum", floats(3, 1), floats(4, 2), equation="ij,jk", free=[0])
    yield Case("Einsum", floats(3, 4), floats(1, 2), equation="ij,jk", free=[])
    yield Case("Einsum", INTEGERS, INTEGERS, equation="ij,kj")


def _sampling():
    for parts, onesided in (1, 1), (1, 0), (2, 0):
        given = floats(2, 21, parts), Stored(3)
        yield Case("STFT", *given, Stored(floats(8)), onesided=onesided)
        yield Case("STFT", *given, floats(6), Stored(6), onesided=onesided)
        yield Case("STFT", *given, None, Stored(5), onesided=onesided)
        for axis, length in (1, None), (-2, Stored(8)), (1, Stored(3)), (0, None):
            settings = {"onesided": onesided, "inverse": parts - 1, "free": [2] * (axis >= 0)}
            yield Case("DFT", floats(2, 4, 5, parts), length, Stored(axis), **settings)
    yield Case("DFT", floats(2, 4, 5, 1), opset=17, free=[0, 2])
    for mode, padding, corners in product(["nearest", "linear"], ["zeros", "border"], [0, 1]):
        settings = {"mode": mode, "padding_mode": padding, "align_corners": corners, "opset": 20}
        yield Case("GridSample", floats(2, 3, 4, 1, 5), floats(2, 3, 2, 4, 3), **settings)
        yield Case("GridSample", IMAGE, floats(2, 3, 7, 2), free=range(3), **settings)
    yield Case("GridSample", IMAGE, floats(2, 3, 7, 2), opset=16)


def _attention():
    q, (k, v), past = floats(2, 4, 3, 8), several(2, 2, 2, 5, 8), several(2, 2, 2, 4, 8)
    holes = np.array([[1, 0, 1, 1, 0], [0] * 5, [1] * 5], bool)  # one query may look nowhere
    common = {"opset": 25, "free": [0, 2]}
    for mask, causal in product([None, holes, floats(2, 1, 3, 5), holes[:, :3]], [0, 1]):
        yield Case("Attention", q, k, v, mask, is_causal=causal, **common)
    for mode in range(4):
        settings = {"qk_matmul_output_mode": mode, "softcap": 1.5 * bool(mode), "scale": 0.3}
        given = q, k, v, floats(3, 9), *past
        yield Case("Attention", *given, outputs="ykvs", is_causal=1, **settings, **common)
    empty = floats(2, 2, 0, 8)
    yield Case("Attention", q, k, v, None, empty, empty, outputs="ykv", is_causal=1, **common)
    yield Case("Attention", q, k, v, None, None, None, [2, 5], is_causal=1, **common)
    yield Case("Attention", q, k, v, left_window_size=1, right_window_size=0, **common)
    yield Case("Attention", *(x.astype(F16) for x in (q, k, v)), holes, **common)
    yield Case("Attention", q, k, v, holes, opset=23, free=range(4))
    flat = floats(2, 3, 32), floats(2, 5, 16), floats(2, 5, 6)
    yield Case("Attention", *flat, q_num_heads=4, kv_num_heads=2, opset=23, free=range(3))
    positions = np.array([[0, 1, 2], [5, 3, 6]])
    for x, interleaved, width in product([q, flat[0]], [0, 1], [0, 4]):
        settings = {"interleaved": interleaved, "rotary_embedding_dim": width, "free": [0]}
        caches = several(2, 7, width // 2 or 4)
        yield Case("RotaryEmbedding", x, *caches, positions, num_heads=4, opset=23, **settings)
        heads = 4 if width else 0
        for given in positions, [2]:
            yield Case(MS + "RotaryEmbedding", x, given, *caches, num_heads=heads, **settings)
    yield Case("RotaryEmbedding", q, *several(2, 2, 3, 4), opset=23)


def _runtime_attention():
    x, weights, bias = floats(2, 3, 8), Stored(floats(8, 24) / 3), Stored(floats(24))
    padding = I32([[0, 1, 1], [0, 0, 0]])
    masks = None, I32([2, 0]), I32([3, 2, 1, 0]), padding, I32(floats(2, 3, 3) > 0)
    for mask, causal in product(masks, [0, 1]):
        # Adding the usual -10000 to a whole row would round its scores away.
        settings = {"num_heads": 2, "unidirectional": causal, "mask_filter_value": -20.0}
        yield Case(MS + "Attention", x, weights, bias, mask, **settings)
        if mask is None or len(mask) == 2:
            yield Case(MS + "MultiHeadAttention", *several(3, 2, 3, 8), bias, mask, **settings)
    yield Case(MS + "Attention", x, weights, bias, I32([2, 1]), num_heads=2)
    yield Case(MS + "Attention", x, weights, bias, None, None, floats(1, 2, 3, 3), num_heads=2)
    yield Case(
        MS + "Attention", x, weights, bias, num_heads=2, qkv_hidden_sizes=[6, 6, 12], scale=0.7
    )
    for length in 0, 4:
        past, settings = floats(2, 2, 2, length, 4), {"num_heads": 2, "unidirectional": 1}
        yield Case(MS + "Attention", x, weights, bias, None, past, outputs="yp", **settings)
        given = *several(3, 2, 3, 8), None, None, floats(2, 1, 3, 3 + length), *past
        yield Case(MS + "MultiHeadAttention", *given, outputs="ykv", free=[0, 2], **settings)
    yield Case(MS + "MultiHeadAttention", x, floats(2, 5, 8), floats(2, 5, 6), num_heads=2)
    yield Case(MS + "MultiHeadAttention", x, *several(2, 2, 2, 5, 4), bias, num_heads=2)
    for count in 1, 3:
        given = x[:, :count], *several(2, 2, 5, 8)
        yield Case(MS + "MultiHeadAttention", *given, num_heads=2, unidirectional=1)


def grouped(lengths, count, room, *later, is_packed=False, new_keys=None, dtype=F32, **settings):
    """Return a GroupQueryAttention whose samples have these lengths with their new tokens."""
    batch = len(lengths)
    new = several(2, batch, count, 32, dtype=dtype)
    given = [floats(batch, count, 64, dtype=dtype), *(x[:, :new_keys] for x in new)]
    given = [np.concatenate(given, axis=2), None, None] if is_packed else given
    given += [None] * 2 if room is None else several(2, batch, 2, room, 16, dtype=dtype)
    given += [I32(lengths) - 1, I32(max(lengths)), *later]
    settings = {"num_heads": 4, "kv_num_heads": 2, "outputs": "ykv", "free": [0]} | settings
    return Case(MS + "GroupQueryAttention", *given, **settings)


def _grouped_attention():
    angles = [Stored(f(floats(12, 8))) for f in (np.cos, np.sin)]
    for shape in (
        ([3, 3], 3, 0),
        ([3, 3], 3, None),
        ([4, 2], 4, 0),  # a padded prompt
        ([1], 1, 0),
        ([7], 3, 4),
        ([5, 2], 1, 4),  # samples of different lengths
        ([5, 3], 1, 9),  # a buffer with room to spare
        ([3, 3], 3, 9),
    ):
        yield grouped(*shape)
        yield grouped(*shape, *angles, do_rotary=1, is_packed=True)
        yield grouped(*shape, local_window_size=3, softcap=2.0, scale=0.4)
    yield grouped([7], 3, 4, *angles, do_rotary=1, rotary_interleaved=1)
    yield grouped([7], 3, 4, *angles, [[9, 2, 4]], do_rotary=1)
    yield grouped([3, 3], 3, 0, *angles, [[2, 9, 4], [5, 1, 1]], do_rotary=1)
    for count, is_rotary in product([1, 3], [0, 1]):  # a layer that shares another's cache
        yield grouped([7], count, 7, *angles, do_rotary=is_rotary, new_keys=0)
    yield grouped([7], 3, 9, None, None, None, floats(1, 4, 3, 7))
    yield grouped([7], 3, 4, None, None, None, None, floats(4))
    yield grouped([7], 3, 4, smooth_softmax=1)
    yield grouped([7], 3, 4, causal=0)
    yield grouped([7], 3, 4, dtype=F16)


def octets(*shape):
    return np.random.default_rng(shape).integers(0, 256, shape, np.uint8)


def nbits(rows, columns, bits, zeros, *, bias=None, dtype=F32, block=32):
    blocks = -(-rows // block)
    points = {
        "none": None,
        "packed": Stored(octets(columns, -(-blocks * bits // 8))),
        "float": Stored(floats(columns, blocks, dtype=dtype) + 2),
    }
    return Case(
        MS + "MatMulNBits",
        floats(2, 3, rows, dtype=dtype),
        Stored(octets(columns, blocks, block * bits // 8)),
        Stored(floats(columns, blocks, dtype=dtype) / 64),
        *(points[zeros], None, bias),
        K=rows,
        N=columns,
        bits=bits,
        block_size=block,
        declines=[0] * (bits == 2 or zeros == "float"),
    )


def _quantized():
    codes, zeros = Stored(octets(5, 6)), Stored(octets(6))
    for operands in (F32(0.01),), (Stored(floats(6) / 99), zeros, floats(6)):
        yield Case(MS + "DynamicQuantizeMatMul", X, codes, *operands)
    product_of = MS + "MatMulIntegerToFloat", octets(3, 4, 5), codes, F32(0.02)
    yield Case(*product_of, F32(0.01))
    yield Case(*product_of, Stored(floats(6) / 99), np.uint8(9), zeros, floats(6))
    for bits, zeros in product([2, 4, 8], ["none", "packed"]):
        yield nbits(64, 8, bits, zeros)
        yield nbits(77, 75, bits, zeros, bias=floats(75))  # three blocks, the last one short
    yield nbits(96, 5, 4, "float", block=16)
    yield nbits(64, 8, 4, "packed", dtype=F16)
    gather, indices = MS + "GatherBlockQuantized", [[0, 69], [-2, 3]]
    scales = Stored(floats(70, 3))
    for bits, has_zeros in product([2, 4, 8], [False, True]):
        zeros = Stored(octets(70, -(-3 * bits // 8))) if has_zeros else None
        yield Case(
            gather, Stored(octets(70, 6 * bits)), indices, scales, zeros, bits=bits, block_size=16
        )
    yield Case(gather, Stored(octets(70, 24)), I32([70, 1, -71]), scales, block_size=16)
    for dtype in ml_dtypes.int4, ml_dtypes.uint4:
        codes, zeros = (Stored((octets(70, n) % 16).astype(dtype)) for n in (40, 3))
        yield Case(gather, codes, indices, scales, block_size=16)
        yield Case(gather, codes, np.int64(5), scales, zeros, block_size=16)
        yield Case("DequantizeLinear", codes, scales, zeros, block_size=16)
        yield Case("DequantizeLinear", Stored(octets(3, 5).astype(dtype)), F32(0.5))
    for dtype in np.uint8, np.int8, np.int16:
        codes, halves = octets(3, 4, 5).astype(dtype), np.round(X * 99) / 4
        for shape, place in ((), {}), ((4,), {}), ((3, 4, 3), {"axis": -1, "block_size": 2}):
            given = F32(0.5 ** (octets(*shape or [1]) % 3)).reshape(shape)
            given = given, octets(*shape or [1]).astype(dtype).reshape(shape)
            yield Case("DequantizeLinear", codes, *given, **place)
            yield Case("QuantizeLinear", halves, *given, **place)
    yield Case("QuantizeLinear", X, F32(0.1))
    yield Case(MS + "DequantizeLinear", octets(3, 4), floats(3), octets(3), axis=0)


CASES = [
    *_elementwise(),
    *_norms(),
    *_reductions(),
    *_shaping(),
    *_products(),
    *_sampling(),
    *_attention(),
    *_runtime_attention(),
    *_grouped_attention(),
    *_quantized(),
]
