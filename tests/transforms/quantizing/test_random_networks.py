import pytest

import fastonnx
from tests.support.quantizable import assert_close, random_network, weight_bytes


@pytest.mark.parametrize("seed", range(60))
def test_a_random_network_shrinks_and_gives_nearly_the_same(seed):
    source, feeds = random_network(seed)
    scheme, bound = [("int8", 0.04), ("int4", 0.3)][seed % 2]
    samples = [feeds] if seed % 5 == 0 else None
    result = fastonnx.quantize(source, scheme, block_size=16 << seed % 3, samples=samples)
    assert weight_bytes(result) < weight_bytes(source)
    assert_close(result, source, feeds, bound)
