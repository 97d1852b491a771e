import re
from unittest import mock

import numpy as np
import pytest
from onnx import helper

import fastonnx
from fastonnx.analysis.checking.wording import RULES
from fastonnx.analysis.shapes.facts import Facts
from fastonnx.cli.failures import with_options
from tests.support.commands import run, run_on_terminal
from tests.support.graphs import FUNCTION, parsed
from tests.support.models import chain, external_tensor, float_value, model_of, write


def test_the_check_the_page_and_the_cost_share_one_inference(tmp_path):
    with mock.patch.object(Facts, "infer", autospec=True, side_effect=Facts.infer) as infer:
        run("report", write(tmp_path / "model.onnx", chain(3)))
    assert infer.call_count == 1


def test_a_pipe_gets_the_page_but_a_terminal_does_not(tmp_path):
    page = run("report", "-", stdin=chain(1).SerializeToString()).out
    assert "<title>standard input</title>" in page
    path = write(tmp_path / "model.onnx", chain(1))
    assert "name a file with -o" in run_on_terminal("report", path, status=2)


@pytest.mark.parametrize(
    ("name", "said"), [("other.onnx", "names a model"), ("model", "is the model itself")]
)
def test_the_page_replaces_no_model(tmp_path, name, said):
    path, target = (write(tmp_path / file, chain(1)) for file in ("model", name))
    assert said in run("report", path, "-o", target, status=2).err
    assert target.read_bytes() == chain(1).SerializeToString()


def test_a_model_that_does_not_load_replaces_nothing_but_a_page(tmp_path):
    (tmp_path / "cut.onnx").write_bytes(chain(3).SerializeToString()[:30])
    (tmp_path / "data").write_bytes(b"weights")
    run("report", tmp_path / "cut.onnx", "-o", tmp_path / "data", status=1)
    assert (tmp_path / "data").read_bytes() == b"weights"


def test_hints_name_commands_and_no_folder(tmp_path):
    weight = external_tensor(np.ones(4), "w", "absent.bin")
    page = run("report", write(tmp_path / "model.onnx", model_of([], [], [], [weight]))).out
    assert "put it beside the model, or pass --data-dir" in page
    assert tmp_path.name not in page
    for rule in RULES.values():
        assert not re.search(r"fastonnx\.\w|pass \w+=", with_options(rule.fault.hint or ""))


def long_names(n):
    name = "/".join(["s" * 10 * n] * 3)
    nodes = [helper.make_node("Relu", ["x"], [f"y{i}"]) for i in range(n)]
    nodes += [helper.make_node("Pad" * n, [f"y{i}" for i in range(n)], ["z"], name)]
    return model_of(nodes, [float_value("x", [name])]).SerializeToString()


def wide_types(n):
    nodes = [helper.make_node("Cast", ["x"], [f"y{i}"], to=i % 7 + 1) for i in range(n)]
    return model_of(nodes, [float_value("x", ["s" * n] * 64)]).SerializeToString()


def many_calls(n):
    calls = " ".join(f"y{i} = local.F (x)" for i in range(n))
    steps = " ".join(f"v{i + 1} = Relu (v{i})" for i in range(n))
    text = f"g (float[2] x) => (float[2] y0) {{ {calls} }}"
    text += f"{FUNCTION} F (v0) => (v{n}) {{ {steps} }}"
    return fastonnx.to_bytes(parsed(text))


@pytest.mark.parametrize("build", [long_names, wide_types, many_calls])
def test_the_page_grows_in_proportion_to_the_model(build):
    small, large = (len(run("report", "-", stdin=build(n)).out) for n in (500, 2000))
    assert large - small < 8 * (len(build(2000)) - len(build(500)))
