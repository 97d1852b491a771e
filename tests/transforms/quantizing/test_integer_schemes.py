"""The schemes `dynamic` and `static`."""

import platform
import subprocess
import sys
import tracemalloc
from collections import Counter

import numpy as np
import onnxruntime
import pytest

import fastonnx
from fastonnx.transforms.quantizing.ranges import Histogram
from tests.support.equivalence import operators
from tests.support.errors import raises_code
from tests.support.exports import EXPORTS, cases
from tests.support.programs import require
from tests.support.quantizable import (
    assert_close,
    gaussian,
    outputs_of,
    relative_error,
    weight_bytes,
    with_weights,
)

SCHEMES = "dynamic", "static"
PRODUCT = "g (float[n, 64] x) => (float[n, 48] y) { y = MatMul (x, w) }"
PICTURE = "g (float[n, 16, 8, 8] x)"


def pictures(seed):
    return {"x": gaussian(8, 16, 8, 8, seed=seed)}


def filters(outputs, inputs=16, seed=0):
    return gaussian(outputs, inputs * 9, seed=seed).reshape(outputs, inputs, 3, 3)


def calibrated(source, **options):
    return fastonnx.quantize(source, "static", samples=map(pictures, (1, 2)), **options)


def kernels(model, folder):
    """Count the operators that onnxruntime runs for a model, once it has fused them."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(folder / "fused.onnx")
    onnxruntime.InferenceSession(fastonnx.to_bytes(model), options)
    return Counter(node.op_type for node in fastonnx.load(folder / "fused.onnx").graph.nodes)


def test_each_product_of_an_encoder_becomes_one_integer_kernel(tmp_path):
    export = EXPORTS["bert-torchscript"]
    result = fastonnx.quantize(source := fastonnx.load(export.path), "dynamic")
    assert result.opsets == source.opsets
    fused = kernels(result, tmp_path)
    products = fused["DynamicQuantizeMatMul"] + fused["MatMulIntegerToFloat"]
    assert products == operators(result)["MatMulInteger"] == 12
    assert_close(result, source, export.feeds(), 0.02)


@pytest.mark.parametrize("product", ["MatMul (h, w)", "Gemm <transB = 1> (h, w)"])
def test_a_few_large_gains_do_not_coarsen_the_other_channels(product):
    gain = np.float32([8] * 2 + [1] * 62)
    weights = gaussian(64, 64) / gain
    text = f"""g (float[n, 64] x) => (float[n, 64] y, float[n, 64] z) {{
        h = LayerNormalization (x, gain)
        y = {product}
        z = Identity (h)
    }}"""
    source = with_weights(text, gain=gain, w=weights if "Gemm" in product else weights.T.copy())
    result, feeds = fastonnx.quantize(source, "dynamic"), {"x": gaussian(100, 64)}
    assert_close(result, source, feeds, 0.02)  # with one grid for the gains too, it is 0.05


def test_a_residual_network_runs_in_integers_from_end_to_end(tmp_path):
    source = with_weights(
        PICTURE
        + """ => (float[n, 10] y) {
            a = Conv <pads = [1, 1, 1, 1]> (x, w)
            b = BatchNormalization (a, ones, bias, bias, ones)
            c = Relu (b)
            d = Conv <pads = [1, 1, 1, 1]> (c, v, bias)
            e = Add (c, d)
            f = Relu (e)
            g = MaxPool <kernel_shape = [2, 2]> (f)
            h = GlobalAveragePool (g)
            i = Flatten (h)
            y = Gemm <transB = 1> (i, head)
        }""",
        w=filters(16),
        v=filters(16, seed=1),
        head=gaussian(10, 16),
        bias=gaussian(16),
        ones=np.ones(16, np.float32),
    )
    result = calibrated(source)
    assert kernels(result, tmp_path) == {
        "QLinearConv": 2,
        **dict.fromkeys(["QuantizeLinear", "QLinearAdd", "MaxPool"], 1),
        **dict.fromkeys(["QLinearGlobalAveragePool", "Flatten", "QGemm"], 1),
    }
    assert_close(result, source, pictures(0), 0.02)


@pytest.mark.parametrize("scheme", SCHEMES)
@pytest.mark.parametrize(
    "name",
    cases([f"{a}-torchscript" for a in ("gpt2", "lstm", "vit", "convnext")] + ["unet-functions"]),
)
def test_an_export_stays_close(name, scheme):
    source, feeds = fastonnx.load(EXPORTS[name].path), EXPORTS[name].feeds()
    assert_close(fastonnx.quantize(source, scheme, samples=[feeds]), source, feeds, 0.08)


# Saturation.


def saturating(scheme):
    """Return a model, its result and feeds, where large inputs meet large weights of one sign."""
    random = np.random.default_rng(0)
    source = with_weights(
        PICTURE + " => (float[n, 40, 6, 6] y, float[n, 48] z) "
        "{ y = Conv (x, f)\n rows = Flatten (x)\n z = MatMul (rows, w) }",
        f=random.uniform(0.6, 1, (40, 16, 3, 3)).astype(np.float32),
        w=random.uniform(-1, -0.6, (1024, 48)).astype(np.float32),
    )
    feeds = {"x": random.uniform(0.9, 1, (4, 16, 8, 8)).astype(np.float32)}
    return source, fastonnx.quantize(source, scheme, samples=[feeds]), feeds


@pytest.mark.parametrize("scheme", SCHEMES)
def test_no_two_neighbouring_products_can_pass_an_int16(scheme):
    source, result, feeds = saturating(scheme)
    stored = result.graph.initializers
    summed = [stored["w_codes"].numpy().T]
    if scheme == "static":
        summed.append(stored["f_codes"].numpy().transpose(0, 2, 3, 1).reshape(40, -1))
    for rows in summed:
        assert 32_000 < 255 * abs(rows[:, 1:].astype(int) + rows[:, :-1]).max() < 2**15
    assert_close(result, source, feeds, 0.005)


@pytest.mark.sweep
@pytest.mark.skipif(platform.machine() != "x86_64", reason="the emulator runs this Python")
@pytest.mark.parametrize("scheme", SCHEMES)
def test_a_cpu_without_vnni_gives_the_same(scheme, tmp_path):
    source, result, feeds = saturating(scheme)
    fastonnx.save(result, tmp_path / "m.onnx")
    np.save(tmp_path / "x.npy", feeds["x"])
    program = (
        "import numpy as np, onnxruntime as ort;"
        "np.savez('y', *ort.InferenceSession('m.onnx').run(None, {'x': np.load('x.npy')}))"
    )
    emulator = require("qemu-x86_64"), "-cpu", "Haswell"
    subprocess.run([*emulator, sys.executable, "-c", program], cwd=tmp_path, check=True)
    with np.load(tmp_path / "y.npz") as outputs:
        for actual, expected in zip(outputs.values(), outputs_of(source, feeds), strict=True):
            np.testing.assert_allclose(actual, expected, rtol=0.01)


def test_a_large_bias_beside_tiny_weights_fits_an_int32():
    weights = filters(8)
    weights[0] *= 1e-9
    text = PICTURE + " => (float[n, 8, 6, 6] y) { y = Conv (x, w, b) }"
    source = with_weights(text, w=weights, b=np.ones(8, np.float32))
    assert_close(calibrated(source), source, pictures(0), 0.02)


# What stays in float.


def test_dynamic_computes_convolutions_and_narrow_products_in_float():
    source = with_weights(
        PICTURE + " => (float[n, 8] y) { a = Conv (x, f)\n b = Flatten (a)\n y = MatMul (b, w) }",
        f=filters(16),
        w=gaussian(16 * 36, 8),
    )
    result = fastonnx.quantize(source, "dynamic")
    assert operators(result) == {"Conv": 1, "Flatten": 1, "MatMul": 1, "Cast": 2, "Mul": 2}


def test_the_scores_of_a_detector_survive_beside_its_boxes():
    source = with_weights(
        PICTURE
        + """ => (float[n, 8, 4, 4] y) {
            a = Conv (x, w)
            b = Relu (a)
            offsets = Conv (b, for_boxes)
            logits = Conv (b, for_scores)
            boxes = Mul (offsets, stride)
            scores = Sigmoid (logits)
            y = Concat <axis = 1> (boxes, scores)
        }""",
        w=filters(16),
        for_boxes=filters(4),
        for_scores=filters(4, seed=1),
        stride=np.float32(640),
    )
    result = calibrated(source)
    assert operators(result)["QuantizeLinear"] == 4
    assert worst_channel(result, source) < 0.04


def worst_channel(result, source):
    actual, expected = (outputs_of(m, pictures(0))[0].swapaxes(0, 1) for m in (result, source))
    norm = np.linalg.norm
    return max(norm(a - b) / norm(b) for a, b in zip(actual, expected, strict=True))


def test_a_last_layer_with_wide_and_narrow_channels_stays_in_float():
    head = filters(6) * np.float32([640] * 4 + [1] * 2)[:, None, None, None]
    text = PICTURE + " => (float[n, 6, 4, 4] y) { a = Conv (x, w)\n y = Conv (a, head) }"
    source = with_weights(text, w=filters(16), head=head)
    result = calibrated(source)
    assert "w_codes" in result.graph.initializers
    assert worst_channel(result, source) < 0.04


def test_a_layer_that_reads_wide_and_narrow_ranges_stays_in_float():
    gains = np.float32([1000] * 8 + [1] * 8)[:, None, None]
    source = with_weights(
        PICTURE
        + """ => (float[n, 8, 4, 4] y) {
            wide = Conv (x, large)
            narrow = Conv (x, small)
            both = Concat <axis = 1> (wide, narrow)
            y = Conv (both, head)
        }""",
        large=filters(8) * 1000,
        small=filters(8, seed=1),
        head=filters(8, seed=2) / gains,
    )
    assert_close(calibrated(source), source, pictures(0), 0.03)


def test_the_rare_extremes_of_a_last_layer_are_not_clipped():
    text = "g (float[n, 64, 64, 64] x) => (float[n, 16, 64, 64] y) { y = Conv (x, w) }"
    source = with_weights(text, w=np.ones((16, 64, 1, 1), np.float32))
    signs = np.sign(gaussian(4, 64, 64, 64))
    seen, new = signs.copy(), signs.copy()
    seen[0, :56, 0, 0], seen[0, 56:, 0, 0], new[0, :, 0, 0] = 1, -1, 1
    result = fastonnx.quantize(source, "static", samples=[{"x": seen}])
    np.testing.assert_allclose(outputs_of(result, {"x": new})[0][0, :, 0, 0], 64, rtol=0.02)


@pytest.mark.parametrize("scheme", SCHEMES)
def test_a_kept_node_reads_its_floats(scheme):
    text = (
        "g (float[n, 64] x) => (float[n, 64] y) { [first] h = MatMul (x, a)\n y = MatMul (h, b) }"
    )
    source = with_weights(text, a=gaussian(64, 48), b=gaussian(48, 64))
    samples = [{"x": gaussian(50, 64)}]
    result = fastonnx.quantize(source, scheme, samples=samples, keep=lambda n: n.name == "first")
    (first,) = (node for node in result.graph.nodes if node.name == "first")
    assert tuple(first.inputs) == ("x", "a")
    assert result.graph.initializers["a"].dtype is fastonnx.DataType.FLOAT


@pytest.mark.parametrize("scheme", SCHEMES)
def test_the_quiet_bands_of_a_spectrogram_survive(scheme):
    text = """g (float[n, 64] x) => (float[n, 48] y) {
        power = Mul (x, x)
        bands = MatMul (power, bank)
        levels = Log (bands)
        y = MatMul (levels, w)
    }"""
    source = with_weights(text, bank=np.eye(64, dtype=np.float32), w=gaussian(64, 48))
    feeds = {"x": (1 + gaussian(20, 64)) * np.geomspace(1, 0.1, 64, dtype=np.float32) ** 2}
    assert_close(fastonnx.quantize(source, scheme, samples=[feeds]), source, feeds, 0.02)


def test_static_stores_no_table_that_the_model_computes():
    text = """g (float[64, 64] x) => (float[64, 48] y) {
        angles = Mul (rows, columns)
        waves = Sin (angles)
        marked = Add (x, waves)
        y = MatMul (marked, w)
    }"""
    source = with_weights(text, rows=gaussian(64, 1), columns=gaussian(1, 64), w=gaussian(64, 48))
    result = fastonnx.quantize(source, "static", samples=[{"x": gaussian(64, 64)}])
    assert weight_bytes(result) < weight_bytes(source) / 3


def test_a_deep_layer_is_calibrated_in_little_memory():
    source = with_weights(PRODUCT.replace("64", "8192"), w=gaussian(8192, 48))
    tracemalloc.start()
    try:
        fastonnx.quantize(source, "static", samples=[{"x": gaussian(4, 8192)}])
        assert tracemalloc.get_traced_memory()[1] < 100e6
    finally:
        tracemalloc.stop()


# Odd inputs.


@pytest.mark.parametrize("scheme", SCHEMES)
@pytest.mark.parametrize("shape", [(64,), (0, 64), (2, 3, 5, 64)])
def test_a_product_takes_any_rank_and_zeros(scheme, shape):
    axes = "".join(f"{size}, " for size in shape[:-1]).replace("0", "n")
    text = PRODUCT.replace("n, ", axes)
    source = with_weights(text, w=gaussian(64, 48))
    feeds = {"x": gaussian(*(size or 9 for size in shape))}
    result = fastonnx.quantize(source, scheme, samples=[feeds])
    assert_close(result, source, feeds, 0.03)
    assert relative_error(result, source, {"x": np.zeros(shape, np.float32)}) == 0


@pytest.mark.parametrize("fill", [0, np.nan, np.inf])
def test_samples_that_show_no_range_are_refused(fill):
    source = with_weights(PRODUCT, w=gaussian(64, 48))
    with raises_code("unsupported-feature", "the samples show no range"):
        fastonnx.quantize(source, "static", samples=[{"x": np.full((2, 64), fill, np.float32)}])


def test_static_needs_samples():
    with pytest.raises(ValueError, match="needs samples"):
        fastonnx.quantize(with_weights(PRODUCT, w=gaussian(64, 48)), "static")


@pytest.mark.parametrize("scheme", SCHEMES)
def test_a_weight_that_is_not_finite_is_named(scheme):
    weights = gaussian(64, 48)
    weights[3, 4] = np.nan
    source, samples = with_weights(PRODUCT, w=weights), [{"x": gaussian(9, 64)}]
    with raises_code("value-out-of-range", 'weight "w"'):
        fastonnx.to_bytes(fastonnx.quantize(source, scheme, samples=samples))


@pytest.mark.parametrize("second", SCHEMES)
@pytest.mark.parametrize("first", ["int8", *SCHEMES])
def test_a_quantised_model_is_refused(first, second):
    source, _, feeds = saturating("dynamic")
    result = fastonnx.quantize(source, first, samples=[feeds])
    with raises_code("unsupported-feature", "quantised already"):
        fastonnx.quantize(result, second, samples=[feeds])


@pytest.mark.parametrize("scheme", SCHEMES)
def test_the_result_costs_and_counts_as_its_source_does(scheme):
    source, result, _ = saturating(scheme)
    assert fastonnx.estimate_cost(result).macs == fastonnx.estimate_cost(source).macs > 0
    before, after = (fastonnx.scan(fastonnx.to_bytes(model)) for model in (source, result))
    if scheme == "static":
        assert after.logical_parameter_count == before.parameter_count
    else:
        assert after.parameter_count == before.parameter_count + 40 + 48  # a scale for each channel


# Ranges.


def test_a_range_clips_a_long_tail_whatever_the_order_of_the_samples():
    values = np.random.default_rng(0).laplace(0, 1, (4, 250_000)).astype(np.float32)
    forward, backward = Histogram(), Histogram()
    for first, last in zip(values, values[::-1], strict=True):
        forward.add(first)
        backward.add(last)
    profile = forward.distribution()
    assert profile == backward.distribution()

    def error(scale, zero_point):
        codes = (np.rint(values / scale) + zero_point).clip(0, 255)
        return np.linalg.norm((codes - zero_point) * scale - values)

    assert error(*profile.grid) < 0.95 * error(*profile.whole_grid())
