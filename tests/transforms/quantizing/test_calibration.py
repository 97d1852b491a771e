import tracemalloc

import numpy as np
import pytest

import fastonnx
from fastonnx import quantize
from fastonnx.running import runner, spill
from tests.support.errors import raises_code
from tests.support.quantizable import gaussian, relative_error, with_weights

SHARING = """g (float[n, 64] x) => (float[n, 64] y) {
    a = MatMul (x, shared) b = Gemm <transB = 1> (x, other) s = Add (a, b) h = Tanh (s)
    z = MatMul (h, shared) y = Add (z, s)
}"""


def sharing():
    return with_weights(SHARING, shared=gaussian(64, 64), other=gaussian(64, 64, seed=1))


def correlated(rows, width, seed):
    """Return vectors that lie near a space of eight dimensions, as activations tend to."""
    return gaussian(rows, 8, seed=seed) @ gaussian(8, width) + 0.01 * gaussian(
        rows, width, seed=seed
    )


def test_samples_make_the_outputs_truer_on_other_inputs():
    source, unseen = sharing(), {"x": correlated(50, 64, 9)}
    samples = ({"x": correlated(100, 64, seed)} for seed in range(3))
    plain, calibrated = quantize(source, "int4"), quantize(source, "int4", samples=samples)
    assert relative_error(calibrated, source, unseen) < 0.5 * relative_error(plain, source, unseen)


@pytest.mark.parametrize("shape", [(96, 80, 3, 3), (1800, 37, 1, 1)])
def test_samples_make_a_convolution_truer(shape):
    text = "g (float[1, c, 8, 8] x) => (float[1, ?, ?, ?] y) { y = Conv (x, w) }"
    source = with_weights(text, w=gaussian(*shape))
    unseen, *samples = ({"x": correlated(64, shape[1], s).T.reshape(1, -1, 8, 8)} for s in range(5))
    plain, calibrated = quantize(source, "int8"), quantize(source, "int8", samples=samples)
    assert relative_error(calibrated, source, unseen) < 0.7 * relative_error(plain, source, unseen)


def test_too_few_samples_do_little_harm():
    source, unseen = sharing(), {"x": gaussian(200, 64)}
    calibrated = quantize(source, "int4", samples=[{"x": gaussian(2, 64)}])
    plain_error = relative_error(quantize(source, "int4"), source, unseen)
    assert relative_error(calibrated, source, unseen) < 1.3 * plain_error


@pytest.mark.parametrize("x", [np.zeros((4, 64)), np.zeros((0, 64))])
def test_samples_that_show_nothing_change_nothing(x):
    calibrated = quantize(sharing(), "int4", samples=[{"x": x}])
    assert fastonnx.to_bytes(calibrated) == fastonnx.to_bytes(quantize(sharing(), "int4"))


def test_the_slices_do_not_change_the_result(monkeypatch):
    samples = [{"x": correlated(100, 64, 0)}]
    whole = fastonnx.to_bytes(quantize(sharing(), "int4", samples=samples))
    monkeypatch.setattr(runner, "SLICE_BYTES", 1)
    assert fastonnx.to_bytes(quantize(sharing(), "int4", samples=samples)) == whole


def test_a_sample_that_is_not_finite_is_named():
    with raises_code("value-out-of-range", r'"x" is not finite on samples\[1\]'):
        quantize(sharing(), "int4", samples=[{"x": gaussian(2, 64) * k} for k in (1, np.nan)])


def test_memory_does_not_grow_with_the_samples(monkeypatch):
    monkeypatch.setattr(spill, "_MEMORY_BYTES", 0)

    def peak(count):
        tracemalloc.start()
        try:
            quantize(sharing(), "int4", samples=({"x": gaussian(1000, 64)} for _ in range(count)))
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak(2) * 1.2 > peak(40)
