import numpy as np
import pytest

from fastonnx.transforms.lowering import lowerings
from fastonnx.transforms.lowering.bodies import _bodies
from fastonnx.transforms.lowering.ways import WAYS
from tests.support.graphs import loaded
from tests.support.lowering import Case, Stored, floats, lowered, several
from tests.support.lowering_cases import CASES, MS, grouped, nbits

_LAST_OF_EACH = {case.operator: case for case in CASES}


def test_each_operator_that_is_lowered_has_a_case():
    assert _LAST_OF_EACH.keys() == WAYS.keys() | _bodies().keys()


@pytest.mark.parametrize("case", _LAST_OF_EACH.values(), ids=repr)
def test_each_way_gives_what_the_node_does(case):
    case.check()


@pytest.mark.sweep
@pytest.mark.parametrize("case", CASES, ids=repr)
def test_each_way_gives_what_the_node_does_at_each_opset(case):
    case.check(opsets=[11, 13, 18, 21, 23])


X, PAST = floats(2, 3, 8), several(2, 2, 2, 4, 4)
IMAGE, GRID = floats(1, 2, 3, 3), floats(1, 2, 2, 2)


@pytest.mark.parametrize(
    ("case", "reason"),
    [
        (Case("Erf", floats(3, dtype=np.float64)), "only as precise as float32"),
        (Case("Pow", X, Stored(np.float32(0.3))), "its exponent is 0.3"),
        (Case("Pow", X, np.float32(2)), "not one constant"),
        (Case("Div", X, Stored(np.float32(0))), "no reciprocal"),
        (Case("GridSample", IMAGE, GRID, mode="cubic"), "its mode is 'cubic'"),
        (Case("DFT", floats(1, 4096, 1)), "too large"),
        (Case(MS + "SkipLayerNormalization", X, X, floats(8), outputs="ym"), "output 1 is read"),
        (Case(MS + "Attention", X, floats(8, 24), num_heads=2, do_rotary=1), "its do_rotary"),
        (Case(MS + "MultiHeadAttention", X, X, X, *[None] * 3, *PAST, num_heads=2), "returns none"),
        (grouped([7], 3, 4, outputs="y"), "returns none"),
        (grouped([7], 3, 4, kv_cache_bit_width=4), "its kv_cache_bit_width"),
    ],
    ids=repr,
)
def test_what_cannot_be_exact_is_refused_with_the_reason(case, reason):
    assert [reason in given for given in case.reasons()] == [True] * len(lowerings(case.operator))


@pytest.mark.parametrize(("way", "opset"), [(0, 21), (1, 11)])
@pytest.mark.parametrize("bits", [4, 8])
def test_a_quantised_weight_keeps_its_size(way, opset, bits):
    case = nbits(512, 256, bits, "packed")
    model = loaded(case.proto())
    result = lowered(model, lowerings(case.operator)[way], opset)
    before, after = (sum(t.nbytes for t in m.graph.initializers.values()) for m in (model, result))
    assert after < 1.1 * before
