"""Holds `Shapes` against what onnxruntime computes, on random graphs and real exports."""

import pytest

import fastonnx
from tests.support import exports, truth
from tests.support.random_graphs import random_graph

SPEECH = [name for name in exports.DOWNLOADED if name.startswith(("kokoro", "piper"))]
OTHERS = [n for n in (*exports.SMALL, *exports.FULL_SIZE, *exports.DOWNLOADED) if n not in SPEECH]


def assert_true(model, source, sample):
    shapes, observe = fastonnx.Shapes(model), truth.Observer(source)
    assert [d.message for d in shapes.diagnostics if d.severity == "error"] == []
    assert [gap for gap in shapes.gaps if "does not fit" in gap.reason] == []
    for sizes in sample.sizes:
        assert truth.wrong(shapes, model, observe(sample.feeds(**sizes))) == [], sizes
    return shapes


@pytest.mark.parametrize(
    "first", [0, 40, *(pytest.param(n, marks=pytest.mark.sweep) for n in range(80, 3000, 40))]
)
def test_what_is_stated_of_a_random_graph_holds(first):
    for seed in range(first, first + 40):
        graph = random_graph(seed)
        assert_true(graph.model, graph.model, graph)


@pytest.mark.parametrize("name", exports.cases(OTHERS))
def test_every_value_of_an_export_is_exact_and_true(name):
    export = exports.EXPORTS[name]
    model = fastonnx.load(export.path)
    shapes = assert_true(model, export.path, export)
    # onnxruntime pads channels to blocks of 8 or 16, and a model does not say which CPU it is for.
    if name == "unet-torchscript-all-levels" and shapes.gaps:
        assert all("depends on the processor" in gap.reason for gap in shapes.gaps)
    else:
        assert truth.coverage(shapes, model).exact == 1


@pytest.mark.parametrize("name", exports.cases(SPEECH))
def test_a_speech_model_has_its_ranks(name):
    export = exports.EXPORTS[name]
    model = fastonnx.load(export.path)
    assert truth.coverage(assert_true(model, export.path, export), model).ranked >= 0.99


def test_minilms_hidden_states_are_plain():
    shapes = fastonnx.Shapes(fastonnx.load(exports.EXPORTS["minilm"].path))
    hidden = [type_ for name, type_ in shapes.items() if name.endswith("LayerNorm/Add_1_output_0")]
    assert {type_.shape for type_ in hidden} == {("batch_size", "sequence_length", 384)}
    assert len(hidden) == 12
