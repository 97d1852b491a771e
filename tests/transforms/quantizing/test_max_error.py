import numpy as np
import pytest

import fastonnx
from fastonnx.transforms.quantizing.pipeline import SCHEMES
from tests.support.convolutional import random_convolutional_network
from tests.support.errors import raises_code
from tests.support.quantizable import (
    gaussian,
    random_network,
    relative_error,
    weight_bytes,
    with_weights,
)
from tests.support.wheel_models import SIZES, WHEEL_MODELS

FEEDS = {"x": gaussian(200, 64)}


def branches():
    """Return a sum of three products, of which the one with `b` matters most by far."""
    text = """g (float[n, 64] x) => (float[n, 64] y) {
        p = MatMul (x, a)
        q = MatMul (x, b)
        r = MatMul (x, c)
        y = Sum (p, q, r)
    }"""
    a, b, c = (gaussian(64, 64, seed=seed) for seed in range(3))
    return with_weights(text, a=a / 100, b=b, c=c / 100)


@pytest.mark.parametrize(
    ("scheme", "bound", "name", "nbytes"),
    [
        ("int4", 0.02, "b_codes", 4096),
        ("int4", 0.003, "b", 16384),
        ("int8", 0.003, "b", 16384),
        ("dynamic", 0.003, "b_codes", 8192),
        ("static", 0.003, "b_codes", 8192),
    ],
)
def test_only_the_harmful_layer_is_raised_and_no_further_than_needed(scheme, bound, name, nbytes):
    source = branches()
    result = fastonnx.quantize(source, scheme, samples=iter([FEEDS]), max_error=bound)
    assert relative_error(result, source, FEEDS) <= bound
    stored = result.graph.initializers
    assert stored[name].nbytes == nbytes
    assert stored["a_codes"].nbytes == stored["c_codes"].nbytes == 4096 // (1 + (scheme == "int4"))


@pytest.mark.parametrize("scheme", SCHEMES)
def test_a_bound_that_is_met_changes_nothing(scheme):
    plain, bounded = (
        fastonnx.to_bytes(fastonnx.quantize(branches(), scheme, samples=[FEEDS], max_error=bound))
        for bound in (None, 0.5)
    )
    assert plain == bounded


@pytest.mark.parametrize("count", [1, 4])
def test_layers_that_are_fitted_to_few_samples_meet_the_bound_on_new_inputs(count):
    source, samples = branches(), [{"x": gaussian(8 // count, 64, seed=n)} for n in range(count)]
    fitted = fastonnx.quantize(source, "int4", samples=samples)
    assert relative_error(fitted, source, samples[0]) < 0.06 < relative_error(fitted, source, FEEDS)
    result = fastonnx.quantize(source, "int4", samples=samples, max_error=0.06)
    assert relative_error(result, source, FEEDS) < 0.06


def test_without_samples_the_bound_holds_on_seeded_feeds():
    result = fastonnx.quantize(source := branches(), "int4", max_error=0.02)
    assert relative_error(result, source, FEEDS) <= 0.02


@pytest.mark.parametrize("scheme", SCHEMES)
def test_a_bound_that_only_floats_meet_is_refused(scheme):
    with raises_code("bound-not-met"):
        fastonnx.quantize(branches(), scheme, samples=[FEEDS], max_error=1e-9)


@pytest.mark.parametrize("bound", [0, -1, np.nan, "0.1"])
def test_a_bound_is_a_positive_number(bound):
    with pytest.raises((TypeError, ValueError), match="max_error"):
        fastonnx.quantize(branches(), "int8", max_error=bound)


@pytest.mark.parametrize("seed", range(8))
def test_a_random_network_meets_a_bound_below_its_plain_error(seed):
    scheme = SCHEMES[seed % 4]
    if scheme == "static":
        source, make_feeds = random_convolutional_network(seed)
        feeds = make_feeds(0)
    else:
        source, feeds = random_network(seed)
    plain = fastonnx.quantize(source, scheme, samples=[feeds])
    bound = 0.9 * relative_error(plain, source, feeds)
    result = fastonnx.quantize(source, scheme, samples=[feeds], max_error=bound)
    assert relative_error(result, source, feeds) < 1.02 * bound  # fused kernels round otherwise
    assert weight_bytes(result) < weight_bytes(source)


@pytest.mark.sweep
@pytest.mark.parametrize("name", ["ppocr4_det", "ppocr4_rec"])
def test_a_compact_model_meets_its_bound_in_fewer_bytes_than_float16(name):
    model = WHEEL_MODELS[name]
    source, samples = fastonnx.load(model.path), [model.feeds(size) for size in SIZES]
    result = fastonnx.quantize(source, "int8", samples=samples, max_error=0.05)
    assert max(relative_error(result, source, model.feeds(size, seed=1)) for size in SIZES) < 0.05
    assert weight_bytes(result) < weight_bytes(source) / 2
