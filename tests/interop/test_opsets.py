import numpy as np
import pytest

import fastonnx
from fastonnx import SparseTensor, Tensor, diff_runs
from fastonnx.interop import convert_opset
from tests.support.commands import run
from tests.support.errors import raises_code
from tests.support.exports import EXPORTS
from tests.support.graphs import parsed


@pytest.mark.parametrize("name", ["bert-torchscript", "lstm-torchscript", "unet-functions"])
def test_a_real_model_computes_the_same_at_a_later_opset(name):
    model = fastonnx.load(EXPORTS[name].path)
    converted = convert_opset(model, 21)
    assert (converted.opsets[""], converted.ir_version) == (21, 10)
    assert converted.graph.outputs == model.graph.outputs
    assert fastonnx.check(converted, full=True).ok
    assert diff_runs(model, converted).equal


def test_weights_of_any_size_stay_unread_and_all_else_is_kept():
    model = parsed(
        """g (float[n] x, bool c) => (float[1, n] y, float[?] z, float[2] d) {
            y = If(c) <
                then_branch = a () => (float[1, n] t) { t = Unsqueeze<axes = [0]>(x) },
                else_branch = b () => (float[1, n] e) { e = Unsqueeze<axes = [0]>(x) }>
            z = Relu(w)
            d = Neg(s)
        }""",
        '<ir_version: 10, opset_import: ["": 11]>',
    )
    model = fastonnx.rewrite(model, node=lambda node: node.replace(metadata={"of": node.op_type}))
    weight = Tensor.lazy(lambda: pytest.fail("read"), "float32", [1 << 30], "w")
    sparse = SparseTensor(np.float32([1]), [1], [2], name="s")
    graph = model.graph.replace(initializers=[weight], sparse_initializers=[sparse])
    converted = convert_opset(model.replace(graph=graph, metadata={"a": "b"}), 13)
    assert converted.graph.initializers["w"] is weight
    assert (converted.graph.inputs, converted.metadata) == (graph.inputs, {"a": "b"})
    assert list(converted.graph.sparse_initializers) == ["s"]
    inner = converted.graph.nodes[0].attributes["then_branch"].value.nodes[-1]
    assert (len(inner.inputs), inner.metadata) == (2, {"of": "Unsqueeze"})


def test_a_function_stays_if_its_operators_do():
    model = parsed(
        "g (float[n] x) => (float[n] y) { y = local.F(x) }"
        '<domain: "local", opset_import: ["": 17]> F (a) => (b) { b = Neg(a) }'
    )
    assert [f.opsets[""] for f in convert_opset(model, 18).functions] == [18]


def test_the_command_converts_or_says_why_not(tmp_path):
    source, target = tmp_path / "in.onnx", tmp_path / "out.onnx"
    fastonnx.save(parsed("g (float[n] x) => (float[n] y) { y = HardSwish(x) }"), source)
    run("convert", source, target, "--opset", 22)
    assert fastonnx.load(target).opsets[""] == 22
    assert "HardSwish" in run("convert", source, target, "--opset", 11, status=1).err
    assert "unknown-opset" in run("convert", source, target, "--opset", 999, status=1).err


def test_a_node_that_becomes_several_gives_its_name_to_one():
    model = parsed(
        "g (float[2, 2, 2] x) => (float[2, 2, 2] y) { [soft] y = Softmax(x) }",
        '<ir_version: 7, opset_import: ["": 12]>',
    )
    converted = convert_opset(model, 13)
    assert [node.op_type for node in converted.graph.nodes if node.name == "soft"] == ["Softmax"]
    assert diff_runs(model, converted).equal


def resizing(scales, given=""):
    return parsed(
        f"g (float[3, 7] x{given}) => (float[?, ?] y) <float[2] s = {{{scales}}}> "
        "{ y = Resize(x, s) }",
        '<ir_version: 5, opset_import: ["": 10]>',
    )


@pytest.mark.parametrize("scales", ["1, 0.6", "0.7, 0.3", "1, 1.5"])
def test_a_nearest_resize_of_opset_10_picks_the_same_elements(scales):
    assert diff_runs(resizing(scales), convert_opset(resizing(scales), 13)).equal


def test_a_resize_whose_rounding_cannot_be_kept_is_named():
    with raises_code("unsupported-feature", '"y" shrinks one axis'):
        convert_opset(resizing("1.5, 0.6"), 13)
    with pytest.warns(UserWarning, match='"y" keeps its results only'):
        convert_opset(resizing("1, 2", ", float[2] s"), 13)


@pytest.mark.parametrize(
    ("node", "old", "new", "cause"),
    [
        ("Softmax<axis = 1>(x)", 13, 12, "last axis"),
        ("AveragePool<kernel_shape = [1], dilations = [2]>(x)", 19, 17, "dilations"),
        ("GroupNormalization<num_groups = 2>(x, s, s)", 18, 21, "each channel"),
    ],
)
def test_what_onnx_would_convert_wrongly_is_refused(node, old, new, cause):
    text = f"g (float[2, 4, 3] x) => (float[2, 4, 3] y) <float[2] s = {{1, 2}}> {{ y = {node} }}"
    with raises_code("unsupported-feature", cause):
        convert_opset(parsed(text, f'<ir_version: 9, opset_import: ["": {old}]>'), new)


def test_a_softmax_on_the_last_axis_goes_below_opset_13():
    model = parsed(
        "g (float[2, 4, 3] x) => (float[2, 4, 3] y) { t = Softmax<axis = 2>(x) y = Softmax(t) }",
        '<ir_version: 9, opset_import: ["": 13]>',
    )
    assert diff_runs(model, convert_opset(model, 12)).equal
