"""Each change for a target, on a graph of calls that leaves the default domain to its functions."""

import onnx
import pytest

import fastonnx
from tests.support import changes
from tests.support.quantizable import gaussian, relative_error, with_weights

FEEDS = {"x": gaussian(1, 64)}
CHANGES = changes.CHANGES | {"static": lambda m: fastonnx.quantize(m, "static", samples=[FEEDS])}


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("opset", [9, 17])
def test_the_result_is_valid_and_close(change, opset):
    source = with_weights(
        "g (float[1, 64] x) => (float[1, 64] y) { y = local.F(x, w) }"
        f'<domain: "local", opset_import: ["": {opset}]>'
        "F (a, b) => (c) { d = MatMul(a, b) c = Softmax(d) }",
        w=gaussian(64, 64),
    ).replace(opsets={"local": 1})
    result = CHANGES[change](source)
    onnx.checker.check_model(fastonnx.to_bytes(result), full_check=True)
    assert fastonnx.check(result, full=True).ok
    assert relative_error(result, source, FEEDS) < 0.02
