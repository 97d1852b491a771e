import pytest

import fastonnx
from tests.support.convolutional import random_convolutional_network
from tests.support.quantizable import assert_close, random_network, weight_bytes


@pytest.mark.parametrize("seed", range(60))
def test_a_random_network_shrinks_and_gives_nearly_the_same(seed):
    source, feeds = random_network(seed)
    scheme, bound = [("int8", 0.04), ("int4", 0.3)][seed % 2]
    samples = [feeds] if seed % 5 == 0 else None
    result = fastonnx.quantize(source, scheme, block_size=16 << seed % 3, samples=samples)
    assert weight_bytes(result) < weight_bytes(source)
    assert_close(result, source, feeds, bound)


@pytest.mark.parametrize("seed", range(30))
def test_a_random_network_runs_in_integers(seed):
    source, feeds = random_network(seed)
    samples = [feeds] if seed % 5 == 0 else None
    result = fastonnx.quantize(source, "dynamic", samples=samples)
    assert weight_bytes(result) < weight_bytes(source)
    assert_close(result, source, feeds, 0.05)


@pytest.mark.parametrize("seed", range(20))
def test_a_random_network_is_calibrated_unless_no_layer_suits(seed):
    source, feeds = random_network(seed)
    try:
        result = fastonnx.quantize(source, "static", samples=[feeds])
    except fastonnx.UnsupportedError as error:
        if "no layer can run in integers" not in str(error):
            raise
    else:
        assert_close(result, source, feeds, 0.06)


@pytest.mark.parametrize("seed", range(30))
def test_a_random_convolutional_network_is_right_on_new_inputs(seed):
    source, feeds = random_convolutional_network(seed)
    result = fastonnx.quantize(source, "static", samples=map(feeds, range(2)))
    assert_close(result, source, feeds(2), 0.08)
