"""onnx's operator tests at other opsets. A converted model must give the test's own outputs."""

import re
from collections import Counter

import numpy as np
import onnx
import pytest
from onnx import TensorProto, numpy_helper

import fastonnx
from fastonnx.interop import convert_opset
from tests.support.corpus import node_cases
from tests.support.equivalence import runner
from tests.support.graphs import loaded
from tests.support.running_graph import RUNTIME_ERRORS

PLAIN = {TensorProto.FLOAT, TensorProto.BOOL} | {
    getattr(TensorProto, f"{sign}INT{bits}") for sign in ("", "U") for bits in (8, 16, 32, 64)
}
SHARES = {21: 0.88, 17: 0.82, 13: 0.75, 11: 0.75}
REFUSED_NODE = re.compile(r'  \S+ ".*" at \S+: \w+ .+')


def opset_of(case):
    return next((entry.version for entry in case.model.opset_import if not entry.domain), 0)


def plain_cases():
    return [
        case
        for case in node_cases()
        if all(
            value.type.tensor_type.elem_type in PLAIN
            for value in (*case.model.graph.input, *case.model.graph.output)
        )
    ]


def arrays(values):
    return [
        numpy_helper.to_array(value) if isinstance(value, TensorProto) else np.asarray(value)
        for value in values
    ]


def outputs_of(model, case):
    """Return what onnxruntime gives, or None if it lacks a kernel."""
    names = [value.name for value in case.model.graph.input]
    try:
        return runner(model)(dict(zip(names, arrays(case.data_sets[0][0]), strict=True)))
    except RUNTIME_ERRORS:
        return None


def are_close(outputs, expected, case):
    return all(
        (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
        and np.allclose(ours, theirs, case.rtol * (ours.dtype.kind == "f"), 1e-6, equal_nan=True)
        for ours, theirs in zip(outputs, expected, strict=True)
    )


def verdict(case, opset):
    model = loaded(case.model)
    try:
        result = convert_opset(model, opset)
    except fastonnx.UnsupportedError as error:
        lines = error.diagnostic.message.splitlines()[1:]
        assert {bool(REFUSED_NODE.fullmatch(line)) for line in lines} == {True}, lines
        return "refused"
    assert result.opsets[""] == opset
    onnx.checker.check_model(fastonnx.to_bytes(result), full_check=True)
    if (outputs := outputs_of(result, case)) is None:
        return "does not run"
    if are_close(outputs, arrays(case.data_sets[0][1]), case):
        return "right"
    if re.search("bernoulli|training_dropout", case.name):
        return "random"
    before = outputs_of(model, case)
    return "as wrong as before" if before and are_close(outputs, before, case) else "wrong"


@pytest.mark.parametrize(
    ("opset", "share", "stride"),
    [
        (13, 0.75, 23),
        *(pytest.param(*row, 1, marks=pytest.mark.sweep) for row in SHARES.items()),
    ],
)
def test_most_operator_tests_convert_and_none_turns_wrong(opset, share, stride):
    cases = [case for case in plain_cases() if opset_of(case) > opset][::stride]
    verdicts = {case.name: verdict(case, opset) for case in cases}
    assert [name for name, found in verdicts.items() if found == "wrong"] == []
    counts = Counter(verdicts.values())
    assert counts["right"] >= share * len(cases), counts
