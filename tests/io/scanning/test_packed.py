import numpy as np
import pytest

import fastonnx
from fastonnx import Graph, Model, Node, Tensor
from tests.support.commands import run, run_on_terminal
from tests.support.exports import EXPORTS


def logical(op_type, shapes, copies=1, **attributes):
    """The first stored tensor is packed, and any other has floats."""
    names = [f"w{i}" if shape else "x" for i, shape in enumerate(shapes)]
    stored = [(name, shape) for name, shape in zip(names, shapes, strict=True) if shape]
    weights = [
        Tensor(np.zeros(shape, np.float32 if i else np.uint8), name=name)
        for i, (name, shape) in enumerate(stored)
    ]
    nodes = [
        Node(op_type, names, [f"y{i}"], attributes, domain="com.microsoft") for i in range(copies)
    ]
    model = Model(Graph(nodes=nodes, initializers=weights), ir_version=10, opsets={"": 21})
    return fastonnx.scan(fastonnx.to_bytes(model)).logical_parameter_count


def test_a_quantized_model_stands_for_the_parameters_of_its_source():
    path = EXPORTS["bert-torchscript-nbits"].path
    plain, packed = fastonnx.scan(EXPORTS["bert-torchscript"].path), fastonnx.scan(path)
    assert packed.parameter_count < packed.logical_parameter_count == plain.parameter_count
    assert plain.logical_parameter_count is None
    assert ["logical_parameter_count", str(plain.parameter_count)] in run("info", path).rows()
    assert " parameters, packed as " in run_on_terminal("info", path)


@pytest.mark.parametrize("copies", [1, 2])
def test_padding_and_scales_are_no_parameters_but_a_bias_is(copies):
    shapes = [None, (6, 2, 8), (6, 2), None, None, (6,)]
    assert logical("MatMulNBits", shapes, copies, K=30, N=6) == 30 * 6 + 6


def test_other_packings_go_by_their_bits():
    assert logical("GatherBlockQuantized", [(9, 16), None, (9, 4)], bits=2) == 9 * 64
    assert logical("QMoE", [None, None, (3, 16, 4), (3, 16)]) == 3 * 16 * 8


@pytest.mark.parametrize("attributes", [{}, {"K": "wide", "N": 6}, {"K": -1, "N": 6}])
def test_a_malformed_node_stands_for_nothing(attributes):
    assert logical("MatMulNBits", [None, (6, 2, 8)], **attributes) is None
