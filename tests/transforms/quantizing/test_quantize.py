import io
import pickle
import random
from functools import partial

import ml_dtypes
import numpy as np
import pytest

import fastonnx
from fastonnx import DataType, Tensor, quantize
from fastonnx.running.runner import run_outputs
from fastonnx.transforms.quantizing import bands, encoding
from fastonnx.transforms.quantizing.pipeline import planned
from tests.support.equivalence import operators
from tests.support.errors import raises_code
from tests.support.exports import EXPORTS, cases
from tests.support.graphs import with_graph
from tests.support.programs import run_python
from tests.support.quantizable import (
    assert_close,
    gaussian,
    relative_error,
    weight_bytes,
    with_weights,
)
from tests.support.wheel_models import WHEEL_MODELS

X = {"x": gaussian(8, 64)}
IDS = {"ids": np.array([0, 5, -1, 77])}
TWO_LAYERS = """g (float[n, 64] x) => (float[n, 64] y) {
    [first] h = MatMul (x, a)
    [second] y = MatMul (h, b)
}"""


def two_layers(**weights):
    return with_weights(TWO_LAYERS, **{"a": gaussian(64, 96), "b": gaussian(96, 64)} | weights)


def widths(model, scheme="int4", keep=None):
    return {layer.name: layer.bits for layer in planned(model, scheme, 32, keep, None).layers}


def reasons(model, keep=None):
    return {weight.name: weight.reason for weight in planned(model, "int4", 32, keep, None).skipped}


def test_products_get_what_the_fast_kernels_need_and_the_head_gets_8_bits():
    result = quantize(source := two_layers(), " INT4 ")
    first, second = result.graph.nodes
    assert (first.name, first.op_type, first.domain) == ("first", "MatMulNBits", "com.microsoft")
    settings = {name: attribute.value for name, attribute in first.attributes.items()}
    assert settings == {"K": 64, "N": 96, "bits": 4, "block_size": 32, "accuracy_level": 4}
    assert second.attributes["bits"].value == 8
    assert result.graph.initializers[first.inputs[3]].dtype is DataType.UINT8
    assert_close(result, source, X, 0.1)


def test_a_plan_gives_a_model_for_any_widths():
    plan = planned(source := two_layers(), "int4", 32, None, None)
    errors = []
    for plan.layers[0].bits in 4, 8, None:
        errors.append(relative_error(plan.model(), source, X))
    assert errors[0] > 3 * errors[1] > 3 * errors[2] > 0
    assert [weight.name for weight in plan.skipped] == ["a"]


@pytest.mark.parametrize("depth", [64, 60])
@pytest.mark.parametrize(
    "head",
    [
        "y = Gemm <transB = 1> (h, table)",
        "t = Transpose (table) y = MatMul (h, t)",
        "y = Gemm <transB = 1> (h, copy)",
        "y = MatMul (h, transposed)",
    ],
)
def test_a_tied_table_is_stored_once_in_8_bits(head, depth):
    table = gaussian(5000, depth)
    copies = {"copy": table, "transposed": table.T}
    text = f"g (int64[n] ids) => (float[n, 5000] y) {{ h = Gather (table, ids) {head} }}"
    source = with_weights(text, table=table, **{k: v for k, v in copies.items() if k in head})
    result = quantize(source, "int4")
    assert 5000 * 64 < weight_bytes(result) < 1.2 * 5000 * 64
    assert_close(result, source, IDS, 0.01)
    assert weight_bytes(fastonnx.simplify(result)) <= weight_bytes(result)


def test_a_head_that_differs_in_one_weight_is_not_tied():
    text = "g (int64[n] ids) => (float[n, 5000] y) { h = Gather (table, ids) y = MatMul (h, head) }"
    head = (table := gaussian(5000, 32)).T.copy()
    head[-1, -1] += 1
    assert widths(with_weights(text, table=table, head=head)) == {"table": 4, "head": 8}


def test_only_the_vocabulary_of_several_tables_gets_4_bits():
    text = """g (int64[n] ids) => (float[n, 32] y) {
        a = Gather (words, ids) b = Gather (places, ids) y = Add (a, b)
    }"""
    source = with_weights(text, words=gaussian(5000, 32), places=gaussian(4500, 32))
    assert widths(source) == {"words": 4, "places": 8}
    assert_close(quantize(source, "int4"), source, IDS, 0.1)


@pytest.mark.parametrize(
    "norm",
    [
        "h = LayerNormalization (x, gain)",
        "m = Mul (gain, x) s = Add (m, shift) h = Flatten (s)",
    ],
)
def test_the_gain_before_a_product_weighs_its_errors(norm):
    text = "g (float[n, 64] x) => (float[n, 96] y) { %s y = MatMul (%s, w) }"
    gain = np.where(np.arange(64) % 16, 0.1, 3).astype(np.float32)
    weights = {"gain": gain, "shift": 0 * gain, "w": gaussian(64, 96)}
    seen = with_weights(text % (norm, "h"), **weights)
    hidden = with_weights(text % (f"{norm} k = Neg (h)", "k"), **weights)
    errors = [relative_error(quantize(model, "int4"), model, X) for model in (seen, hidden)]
    assert errors[0] < 0.7 * errors[1]


@pytest.mark.parametrize("ir_version", [3, 8])
@pytest.mark.parametrize(
    ("node", "shape", "sample", "bits"),
    [
        ("Conv (x, w)", (96, 80, 3, 3), (1, 80, 5, 5), 8),
        ("Conv (x, w)", (32, 8, 3, 3), (1, 8, 5, 5), 16),
        ("Conv (x, w)", (257, 1, 1, 512), (1, 1, 1, 600), 16),
        ("Conv <group = 2> (x, w)", (1800, 37, 1, 1), (1, 74, 2, 2), 8),
        ("ConvTranspose (x, w)", (128, 128, 2, 2), (1, 128, 3, 3), 8),
        ("MatMul (x, w)", (2, 2, 128, 128), (2, 2, 3, 128), 8),
        ("LSTM <hidden_size = 128> (x, w, w)", (1, 512, 128), (3, 1, 128), 8),
    ],
)
def test_other_layers_are_computed_in_float(node, shape, sample, bits, ir_version):
    listed = f", float{list(shape)} w" if ir_version == 3 else ""
    text = f"g (float{list(sample)} x{listed}) => (float[?, ?, ?, ?] y) {{ y = {node} }}"
    source = with_weights(text, opset=8, ir_version=ir_version, w=gaussian(*shape))
    result = quantize(source, "int4")
    assert result.graph.initializers["w_codes"].dtype.bitwidth == bits
    assert result.opsets == source.opsets
    assert_close(result, source, {"x": gaussian(*sample)}, 0.01 if bits == 8 else 1e-4)
    assert weight_bytes(fastonnx.simplify(result)) <= weight_bytes(result)
    summary = fastonnx.scan(fastonnx.to_bytes(result))
    assert 0 <= summary.logical_parameter_count - np.prod(shape) <= len(shape)


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
@pytest.mark.parametrize("is_widened", [False, True])
def test_scales_have_the_type_that_the_product_computes_in(dtype, is_widened):
    name = "float" if is_widened else np.dtype(dtype).name
    weight = "Cast <to = 1> (w)" if is_widened else "Identity (w)"
    text = (
        f"g ({name}[n, 64] x) => ({name}[n, 96] y) {{ v = {weight} y = Gemm <alpha = 2.0> (x, v) }}"
    )
    source = with_weights(text, w=gaussian(64, 96, dtype=dtype))
    result = quantize(source, "int8")
    assert result.graph.initializers["w_scales"].dtype is source.graph.inputs[0].dtype
    assert fastonnx.check(result, full=True).diagnostics == ()
    ours, theirs = (next(run_outputs(model, [X]))["y"] for model in (result, source))
    assert 0 < np.linalg.norm(ours - theirs) < 0.02 * np.linalg.norm(theirs)


@pytest.mark.parametrize("is_halved_first", [True, False])
def test_float16_products_are_right_at_every_optimisation_level(is_halved_first):
    text = "g (float[n, 64] x) => (float[n, 64] y) { t = Tanh (x) h = MatMul (t, w) y = Tanh (h) }"
    result = source = with_weights(text, w=gaussian(64, 64))
    steps = [partial(fastonnx.set_precision, dtype="float16"), partial(quantize, scheme="int8")]
    for step in steps if is_halved_first else reversed(steps):
        result = step(result)
    assert_close(result, source, X, 0.02)


def test_a_weight_without_its_data_is_refused_before_memory_is_taken():
    huge = Tensor(gaussian(64, 96), "a").replace(shape=(1 << 40, 96))
    with raises_code("payload-size"):
        quantize(with_graph(two_layers(), initializers=[huge]), "int4").graph.initializers[
            "a_scales"
        ].numpy()


def test_each_weight_that_is_left_alone_has_its_reason():
    text = """g (float[n, 64] x, float[64, 64] given) => (float[n, 64] y, float[64, 64] shown) {
        a = MatMul (x, given) b = MatMul (a, shown) c = MatMul (b, added) d = Add (added, added)
        [precious] e = MatMul (c, kept) f = MatMul (e, d) y = MatMul (f, plain)
    }"""
    names = ["given", "shown", "added", "kept", "plain"]
    source = with_weights(text, **{name: gaussian(64, 64) for name in names})
    assert reasons(source, lambda node: node.name == "precious") == {
        "given": "also an input, which a caller may replace",
        "shown": "also an output",
        "added": "read by Add",
        "kept": "kept",
    }


@pytest.mark.parametrize("kept", ["call", "inner"])
def test_a_weight_that_is_passed_to_a_function_can_be_kept(kept):
    text = """g (float[n, 64] x) => (float[n, 64] y) {
        h = local.Other (x, a)
        [call] y = local.Linear (h, b)
    }
    <domain: "local", opset_import: ["" : 17]>
    Other (x, w) => (y) { y = MatMul (x, w) }
    <domain: "local", opset_import: ["" : 17]>
    Linear (x, w) => (y) { t = Transpose (w) inner = MatMul (x, t) y = Relu (inner) }"""
    source = with_weights(text, a=gaussian(64, 64), b=gaussian(64, 64, seed=1))
    assert reasons(source, lambda node: kept in (node.name, *node.outputs)) == {"b": "kept"}


@pytest.mark.parametrize("step", ["Identity", "Transpose"])
def test_a_weight_may_pass_through_a_node_on_its_way_to_a_function(step):
    text = f"""g (float[n, 64] x) => (float[n, 64] y) {{ v = {step} (w) y = local.Linear (x, v) }}
    <domain: "local", opset_import: ["" : 17]>
    Linear (x, w) => (y) {{ y = MatMul (x, w) }}"""
    source = with_weights(text, w=gaussian(64, 64))
    result = quantize(source, "int8")
    assert operators(result) == {"MatMulNBits": 1}
    assert_close(result, source, X, 0.02)


def test_a_weight_that_an_unused_node_would_keep_is_not_stored_twice():
    text = TWO_LAYERS.replace("[second]", "unused = Transpose (a)")
    source = with_weights(text, a=gaussian(64, 96), b=gaussian(96, 64))
    assert reasons(source) == {"a": "read by an unused node, which simplify removes"}


def test_a_model_without_work_is_refused_with_the_cause():
    with raises_code("unsupported-feature", "quantised already"):
        quantize(quantize(two_layers(), "int8"), "int4")
    with raises_code("unsupported-feature", r"no weight to quantise \(left alone: 2 kept\)"):
        quantize(two_layers(), "int4", keep=lambda node: True)
    half_done = quantize(two_layers(), "int8", keep=lambda node: node.name == "first")
    assert operators(quantize(half_done, "int4")) == {"MatMulNBits": 2}


@pytest.mark.parametrize("bad", [np.nan, -np.inf, 3e38])
@pytest.mark.parametrize("shape", [(64, 96), (1, 64, 96)])
def test_a_weight_that_is_not_finite_is_named_and_the_target_stays(tmp_path, bad, shape):
    (weight := gaussian(*shape)).flat[100] = bad
    fastonnx.save(two_layers(a=weight), path := tmp_path / "model.onnx")
    before = path.read_bytes()
    with raises_code("value-out-of-range", '(?s)weight "a" cannot be quantised.*the node "first"'):
        fastonnx.save(quantize(fastonnx.load(path), "int4"), path)
    assert (path.read_bytes(), [*tmp_path.iterdir()]) == (before, [path])


@pytest.mark.parametrize(
    ("options", "error"),
    [
        ({"scheme": "int3"}, ValueError),
        ({"scheme": "int4", "block_size": 48}, ValueError),
        ({"scheme": "int4", "block_size": 512}, ValueError),
        ({"scheme": "int4", "keep": ["MatMul"]}, TypeError),
        ({"scheme": "int4", "samples": []}, ValueError),
    ],
)
def test_wrong_arguments_are_refused(options, error):
    with pytest.raises(error, match=list(options)[-1]):
        quantize(two_layers(), **options)


@pytest.mark.parametrize("external_data", [False, True])
def test_a_weight_is_read_once_and_only_when_it_is_saved(tmp_path, external_data):
    reads = []

    def lazy(name, array):
        return Tensor.lazy(lambda: reads.append(name) or array, array.dtype, array.shape, name)

    weights = [lazy("a", gaussian(64, 96)), lazy("b", gaussian(1, 96, 64))]
    result = quantize(with_graph(two_layers(), initializers=weights), "int4")
    assert reads == []
    fastonnx.save(result, tmp_path / "model.onnx", external_data=external_data)
    assert sorted(reads) == ["a", "b"]


@pytest.mark.parametrize("mmap", [True, False])
@pytest.mark.parametrize("transposed", [0, 1])
def test_bands_give_the_same_bytes_in_any_order(tmp_path, monkeypatch, mmap, transposed):
    text = f"g (float[n, 96] x) => (float[n, 96] y) {{ y = Gemm <transB = {transposed}> (x, w) }}"
    source = with_weights(text, w=gaussian(96, 96))
    expected = quantize(source, "int4")
    fastonnx.save(source, tmp_path / "model.onnx", external_data=True)
    monkeypatch.setattr(encoding, "_BAND_WEIGHTS", 1000)
    monkeypatch.setattr(bands, "_CACHE_BYTES", 300)
    result = quantize(fastonnx.load(tmp_path / "model.onnx", mmap=mmap), "int4")
    rng = random.Random(0)
    for _ in range(50):
        name, tensor = rng.choice([*result.graph.initializers.items()])
        start, end = sorted(rng.sample(range(tensor.nbytes + 1), 2))
        piece = tensor._payload().source.read(start, end - start)
        assert bytes(piece) == expected.graph.initializers[name].tobytes()[start:end]
    fastonnx.save(result, file := io.BytesIO(), external_data=False)
    assert file.getvalue() == fastonnx.to_bytes(pickle.loads(pickle.dumps(expected)))


def test_it_needs_no_other_package_of_the_field(tmp_path):
    fastonnx.save(two_layers(), path := tmp_path / "model.onnx")
    code = """
        import sys
        sys.modules.update(dict.fromkeys(["onnx", "onnxruntime", "torch"]))
        import fastonnx
        fastonnx.save(fastonnx.quantize(fastonnx.load(sys.argv[1]), "int4"), sys.argv[1])
    """
    run_python(code, path)
    assert operators(fastonnx.load(path)) == {"MatMulNBits": 2}


@pytest.mark.parametrize(
    "name",
    cases(
        [
            *("gpt2-torchscript", "gpt2-dynamo", "bert-torchscript", "bert-torchscript-fused"),
            *("resnet-torchscript", "unet-functions", "lstm-torchscript", "llama-dynamo"),
            *("t5-decoder-torchscript", "vit-dynamo", "minilm"),
        ]
    ),
)
def test_real_exports_stay_close_at_8_bits(name):
    source = fastonnx.load(EXPORTS[name].path)
    assert_close(quantize(source, "int8"), source, EXPORTS[name].feeds(), 0.05)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["ppocr4_det", "ppocr4_rec"])
def test_compact_convolutional_models_survive_8_bits(name):
    source, feeds = fastonnx.load(WHEEL_MODELS[name].path), WHEEL_MODELS[name].feeds
    result = quantize(source, "int8")
    assert weight_bytes(result) < 0.4 * weight_bytes(source)
    assert relative_error(result, source, feeds()) < 0.08
    calibrated = quantize(source, "int8", samples=[feeds(2, seed=seed) for seed in (1, 2)])
    assert relative_error(calibrated, source, feeds()) < 0.05


def test_a_spectrogram_keeps_its_quiet_bands():
    source, feeds = fastonnx.load(WHEEL_MODELS["oww_mel"].path), WHEEL_MODELS["oww_mel"].feeds()
    assert relative_error(quantize(source, "int8"), source, feeds) < 0.005
