"""`infer_shapes`, and the declarations that `set_dims` leaves."""

import onnx
import pytest

import fastonnx
from fastonnx import infer_shapes, set_dims
from tests.support import commands, exports
from tests.support.graphs import assert_same_values, evaluate, parsed, with_graph
from tests.support.random_graphs import random_graph


def declared(graph):
    return {value.name: value.shape for value in (*graph.inputs, *graph.value_info, *graph.outputs)}


def test_it_declares_what_shapes_finds_in_subgraphs_too():
    model = parsed("""
    g (bool c, float[n] x) => (float[?] y) {
        twice = Concat<axis = 0>(x, x)
        y = If(c) <then_branch = t () => (float[?] r) { m = Neg(twice)  r = Abs(m) },
                   else_branch = e () => (float[?] r) { r = Neg(twice) }>
    }""")
    output = model.graph.outputs[0].replace(doc_string="kept")
    graph = infer_shapes(with_graph(model, outputs=[output]), dims={"n": "size"}).graph
    assert declared(graph) == {"c": (), "x": ("size",), "twice": ("2*size",), "y": ("2*size",)}
    assert declared(graph.nodes[1].attributes["then_branch"].value) == dict.fromkeys(
        "mr", ("2*size",)
    )
    assert graph.outputs[0].doc_string == "kept"


def test_a_random_graph_runs_as_before_with_its_shapes_declared():
    for seed in range(30):
        graph = random_graph(seed)
        model, feeds = graph.model, graph.feeds(**graph.sizes[0])
        written = infer_shapes(model)
        assert fastonnx.check(written, full=True).ok
        assert_same_values(evaluate(written, feeds), evaluate(model, feeds))


@pytest.mark.parametrize("name", exports.cases(exports.SMALL))
def test_onnx_agrees_with_what_is_declared_of_an_export(name, tmp_path):
    commands.run("convert", exports.EXPORTS[name].path, tmp_path / "m.onnx", "--shapes")
    assert fastonnx.check(tmp_path / "m.onnx", full=True).diagnostics == (
        fastonnx.check(tmp_path / "m.onnx").diagnostics
    )
    onnx.shape_inference.infer_shapes(onnx.load(tmp_path / "m.onnx"), strict_mode=True)


def cached(mask, present):
    model = parsed("""
    g (float[past] k, float[seq] x, float[?] mask) => (float[?] present) {
        present = Concat<axis = 0>(k, x)
    }""")
    k, x, old = model.graph.inputs
    outputs = [model.graph.outputs[0].replace(shape=[present])]
    return with_graph(model, inputs=[k, x, old.replace(shape=[mask])], outputs=outputs)


@pytest.mark.parametrize(
    ("mask", "present", "dims", "expected"),
    [
        ("past + seq", "past + seq", {"past": 5, "seq": 3}, (8, 8)),
        ("past + seq", "past + seq", {"past": "old"}, ("old + seq", "(old + seq)")),
        ("past + seq", "past + seq", {"past": None}, (None, None)),
        ("total", "past + 1", {"past": 5, "seq": 3}, ("total", 8)),
        ("total", "past + 1", {"past": 5}, ("total", "seq + 5")),
        ("total", "floor(past/1) + seq", {"past": 5}, ("total", "seq + 5")),
        ("past + 1", "past + 1", {"past": 5, "seq": 3, "past + 1": 8}, (8, 8)),
        ("total", 4, {"past": 5, "seq": 3}, ("total", 8)),
        ("seq-len", "n", {"seq": 3}, ("seq-len", "n")),
    ],
)
def test_set_dims_leaves_no_false_size_and_no_symbol_that_is_gone(mask, present, dims, expected):
    shapes = declared(set_dims(cached(mask, present), dims).graph)
    assert (*shapes["mask"], *shapes["present"]) == expected
