"""Each change for a target, on models that parse but may break any rule."""

import random

import pytest

import fastonnx
from tests.support.changes import CHANGES, assert_refused_or_valid
from tests.support.lowering_cases import CASES
from tests.support.mutations import mutated


@pytest.mark.parametrize(
    "seed", [0, *(pytest.param(n, marks=pytest.mark.sweep) for n in range(1, 9))]
)
def test_a_change_is_made_or_refused_with_a_code(seed):
    rng, outcomes = random.Random(seed), set()
    for case in rng.sample(CASES, 200 if seed else 40):
        proto = mutated(case.proto(results=case.expected()), rng)
        if proto.HasField("graph"):
            model = fastonnx.load(proto.SerializeToString())
            outcomes.update(assert_refused_or_valid(change, model) for change in CHANGES)
    assert outcomes == {False, True}
