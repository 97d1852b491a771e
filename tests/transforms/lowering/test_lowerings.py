import pytest

from fastonnx.transforms.lowering.bodies import _bodies
from fastonnx.transforms.lowering.ways import WAYS
from tests.support.lowering_cases import CASES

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
