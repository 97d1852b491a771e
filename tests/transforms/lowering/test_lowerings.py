import numpy as np
import pytest

from fastonnx import (
    Graph,
    Model,
    Node,
    Profile,
    Tensor,
    TensorType,
    UnsupportedError,
    ValueInfo,
    retarget,
)
from fastonnx.transforms.lowering import lowerings
from fastonnx.transforms.lowering.bodies import _bodies
from fastonnx.transforms.lowering.ways import WAYS
from tests.support.graphs import loaded
from tests.support.lowering import Case, Stored, floats, lowered, runner, several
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
SAME = {"auto_pad": "SAME_UPPER", "count_include_pad": 1}
IMAGE, GRID = floats(1, 2, 3, 3), floats(1, 2, 2, 2)


@pytest.mark.parametrize(
    ("case", "reason"),
    [
        (Case("Erf", floats(3, dtype=np.float64)), "only as precise as float32"),
        (Case("Pow", X, Stored(np.float32(0.3))), "its exponent is 0.3"),
        (Case("Pow", X, np.float32(2)), "not one constant"),
        (Case("Div", X, Stored(np.float32(0))), "no reciprocal"),
        (Case("Celu", X, alpha=-1.5), "not positive"),
        (Case("Shrink", np.int8([3, -3]), bias=0.5, lambd=1.0), "a fraction"),
        (Case("QuantizeLinear", X, np.float32(2), block_size=2), "the rank that blocks need"),
        (Case("DepthToSpace", IMAGE, blocksize=0), "its operands are not valid"),
        (Case("AveragePool", X, kernel_shape=[-2]), "its operands are not valid"),
        (Case("AveragePool", X, kernel_shape=[2], pads=[1, 1], **SAME), "both auto_pad and pads"),
        (Case("MatMul", floats(2, 0, 3), Stored(floats(3, 2))), "is empty"),
        (Case("AveragePool", X, kernel_shape=[2], strides=[4], **SAME), "leave gaps"),
        (Case("AveragePool", X, kernel_shape=[2], dilations=[2], **SAME), "leave gaps"),
        (Case("AveragePool", floats(0, 0, 4), kernel_shape=[2]), "no channels"),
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


def test_strings_are_expanded_only_by_tiling():
    case = Case("Expand", np.array(["a"], object), Stored([2]))
    assert case.reasons() == ["it works on strings"] * 2


@pytest.mark.parametrize(
    "reader", [Node("Floor", ["q"], ["y"]), Node("Cast", ["q"], ["y"], {"to": 7})]
)
def test_a_quotient_that_is_cut_to_a_whole_number_is_exact_or_refused(reader):
    def without_div(divisor):
        graph = Graph(
            [ValueInfo("x", TensorType(1, [1]))],
            [ValueInfo("y", TensorType(7 if reader.attributes else 1, [1]))],
            nodes=[Node("Div", ["x", "d"], ["q"]), reader],
            initializers=[Tensor(np.float32(divisor), "d")],
            name="g",
        )
        profile = Profile(name="no Div", refused_operators=["Div"])
        return retarget(Model(graph, ir_version=10, opsets={"": 21}), profile)

    assert runner(without_div(8))({"x": np.float32([8])})[0] == 1
    with pytest.raises(UnsupportedError, match="cut to a whole number"):
        without_div(41)


@pytest.mark.parametrize(("way", "opset"), [(0, 21), (1, 11)])
@pytest.mark.parametrize("bits", [4, 8])
def test_a_quantised_weight_keeps_its_size(way, opset, bits):
    case = nbits(512, 256, bits, "packed")
    model = loaded(case.proto())
    result = lowered(model, lowerings(case.operator)[way], opset)
    before, after = (sum(t.nbytes for t in m.graph.initializers.values()) for m in (model, result))
    assert after < 1.1 * before
