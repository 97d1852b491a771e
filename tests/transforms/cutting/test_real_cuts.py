"""Cuts at random places of real models are complete, true and sufficient."""

import random

import onnx
import pytest

import fastonnx
from fastonnx import Dataflow, add_outputs, extract
from tests.support.exports import DOWNLOADED, EXPORTS, FULL_SIZE, QUICK, SMALL
from tests.support.graphs import (
    assert_checks_as_well,
    assert_close_values,
    evaluate,
    names,
    self_contained,
)

MOST_NODES = 60


def random_cut(graph, flow, rng):
    """Return the inputs and the output of a piece that grows back from a random node."""
    last = rng.choice([node for node in graph.nodes if node.inputs])
    inside, edge = {last}, [*last.inputs, *flow.captures(last)]
    for _ in range(rng.randrange(MOST_NODES)):
        node = flow.producer(rng.choice(edge))
        if node is not None and node not in inside:
            inside.add(node)
            edge += [*node.inputs, *flow.captures(node)]
    outer = (name for name in edge if name and flow.producer(name) not in inside)
    return [name for name in dict.fromkeys(outer) if name not in graph.initializers], last.outputs[
        0
    ]


def assert_fits(declared, values, sizes):
    for value in declared:
        if isinstance(value.type, fastonnx.TensorType):
            array = values[value.name]
            assert onnx.helper.np_dtype_to_tensor_dtype(array.dtype) == value.dtype
            for axis, size in zip(value.shape, array.shape, strict=True):
                stated = sizes.setdefault(axis, size) if isinstance(axis, str) else axis
                assert stated in (size, None), value


@pytest.mark.parametrize(
    ("name", "count"),
    [(name, 4) for name in ("minilm", *QUICK)]
    + [pytest.param(name, 50, marks=pytest.mark.sweep) for name in DOWNLOADED + SMALL + FULL_SIZE],
)
def test_cuts_at_random_places_pass_the_checkers_and_run(name, count):
    model, rng = self_contained(EXPORTS[name].path), random.Random(count)
    flow, feeds = Dataflow(model.graph), EXPORTS[name].feeds()
    cuts = [random_cut(model.graph, flow, rng) for _ in range(count)]
    wanted = {name: None for inputs, output in cuts for name in (*inputs, output)}
    values = feeds | evaluate(add_outputs(model, wanted), feeds)
    for inputs, output in cuts:
        piece = extract(model, inputs, [output])
        assert names(piece.graph.required_inputs) == inputs
        assert_checks_as_well(piece, model)
        assert_fits([*piece.graph.inputs, *piece.graph.outputs], values, {})
        found = evaluate(piece, values)
        if not any(node.op_type.startswith("Random") for node in piece.graph.nodes):
            assert_close_values(found, {output: values[output]})
