import pytest

import fastonnx
from tests.support.graphs import names, parsed, session

TEXT = """g (float[2] x) => (float[2] a, float[2] a, float[2] y)
<float[2] v = {1, 2}, float[2] w = {3, 4}> {
    a = Add(x, v)  s = Shape(a)  t = Abs(s)  b = Reshape(a, t)  y = Mul(b, w)
}"""
ASSIGNMENTS = [fastonnx.assign_by_device, lambda model: fastonnx.assign_by_weight(model, 8)]


@pytest.mark.parametrize("make", ASSIGNMENTS)
def test_an_assignment_labels_a_reloaded_copy_alike(make):
    model, copy = parsed(TEXT), parsed(TEXT)
    assign = make(model)
    labels = list(map(assign, model.graph.nodes))
    assert list(map(assign, copy.graph.nodes)) == labels
    assert len(set(labels)) == 2


@pytest.mark.parametrize("make", ASSIGNMENTS)
def test_an_assignment_refuses_another_model(make):
    other = parsed("g (float[2] x) => (float[2] z) { z = Relu(x) }")
    with pytest.raises(ValueError, match="another model"):
        fastonnx.partition(other, make(parsed(TEXT)))


def test_extract_keeps_a_repeated_output():
    part = fastonnx.extract(parsed(TEXT), None, None)
    assert names(part.graph.outputs) == names(session(part).get_outputs()) == ["a", "a", "y"]
