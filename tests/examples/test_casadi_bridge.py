import casadi as ca
import numpy as np
import onnx
import pytest

import fastonnx
from examples import casadi_bridge as bridge
from fastonnx import interop


def sequence(sign):
    """The sign of the sum chooses the network's branch."""
    values = np.random.default_rng(2).normal(size=(5, 3)).astype(np.float32)
    return values * np.float32(sign * np.sign(values.sum()))


@pytest.fixture(scope="module")
def model():
    built = bridge.recurrent_network()
    onnx.checker.check_model(interop.to_onnx(built), full_check=True)
    assert {"If", "Scan", "Dense"} <= {node.op_type for node in built.all_nodes()}
    return fastonnx.load(fastonnx.to_bytes(built))


@pytest.mark.parametrize("sign", [1, -1])
def test_the_network_has_onnxruntimes_values_in_casadi(model, sign):
    expected = interop.inference_session(model).run(None, {"sequence": sequence(sign)})
    for found, wanted in zip(bridge.to_casadi(model)(sequence(sign)), expected, strict=True):
        np.testing.assert_allclose(found.full(), np.atleast_2d(wanted), atol=1e-5)


@pytest.mark.parametrize("sign", [1, -1])
def test_its_jacobian_matches_finite_differences(model, sign):
    network, symbols = bridge.to_casadi(model), ca.MX.sym("x", 15)
    outputs = ca.veccat(*network(ca.reshape(symbols, 5, 3)))
    function = ca.Function("flat", [symbols], [outputs, ca.jacobian(outputs, symbols)])
    point = sequence(sign).ravel("F").astype(float)
    steps = [function(point + step)[0] - function(point - step)[0] for step in 1e-6 * np.eye(15)]
    jacobian = function(point)[1].full()
    assert np.abs(jacobian).max() > 0.1
    np.testing.assert_allclose(jacobian, ca.horzcat(*steps).full() / 2e-6, atol=1e-7)


@pytest.mark.parametrize(("real", "tolerance"), [("float32", 1e-5), ("float64", 1e-12)])
def test_a_casadi_function_has_its_values_in_onnxruntime(real, tolerance):
    function, rng = bridge.plant(), np.random.default_rng(3)
    model = bridge.from_casadi(function, real)
    onnx.checker.check_model(interop.to_onnx(model), full_check=True)
    assert any("sparse_value" in node.attributes for node in model.all_nodes())
    inputs = {"x": rng.normal(size=(4, 1)), "gains": rng.normal(size=(2, 3))}
    feed = {name: value.astype(real) for name, value in inputs.items()}
    outputs = interop.inference_session(model).run(function.name_out(), feed)
    for found, wanted in zip(outputs, function(*inputs.values()), strict=True):
        np.testing.assert_allclose(found, wanted.full(), atol=tolerance)


def test_the_example_prints_both_directions(capsys):
    bridge.main()
    assert capsys.readouterr().out.count("onnxruntime:") == 2
