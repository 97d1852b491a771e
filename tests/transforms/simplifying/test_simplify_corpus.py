"""`simplify` keeps the outputs of real exports, of onnx's operator tests and of random graphs."""

from collections import Counter

import numpy as np
import onnx
import pytest

import fastonnx
from tests.support.corpus import node_cases
from tests.support.equivalence import assert_equal, assert_equivalent, operators, runner
from tests.support.exports import DOWNLOADED, EXPORTS, FULL_SIZE, SMALL, cases
from tests.support.random_graphs import random_graph
from tests.support.running_graph import RUNTIME_ERRORS
from tests.support.truth import grades
from tests.support.wheel_models import SIZES, WHEEL_MODELS

ROUNDING = 1e-5
DEEP_ROUNDING = 1e-4  # after dozens of layers whose weights are rounded anew
ONNXSIM_FAILS = ("silero_half", "silero_op15")  # it breaks the order of their nodes, and raises
# The length of what these say depends on the data.
SPEECH = ("kokoro", "kokoro-quantized", "piper")
FOR_ONE_PROCESSOR = "com.microsoft.nchwc"  # which decides how far channels are padded


def stored(model):
    return bytes(fastonnx.to_bytes(model))


def output_grades(model):
    found = grades(fastonnx.Shapes(model), model)
    return [min(found.get(output.name, 3), 2) for output in model.graph.outputs]


def assert_as_inferable(result, source):
    assert all(np.greater_equal(output_grades(result), output_grades(source)))


@pytest.mark.parametrize("name", cases(SMALL + DOWNLOADED + FULL_SIZE))
def test_an_export_keeps_its_outputs_at_every_size(name):
    export = EXPORTS[name]
    source = fastonnx.load(export.path)
    result = fastonnx.simplify(source)
    assert_equivalent(result, source, [export.feeds(**sizes) for sizes in export.sizes], ROUNDING)
    assert_as_inferable(result, source)
    assert sum(t.nbytes for t in result.all_tensors()) <= 1024 + sum(
        t.nbytes for t in source.all_tensors()
    )
    assert operators(fastonnx.simplify(result)) == operators(result)


@pytest.mark.parametrize(
    "name", cases([n for n in SMALL + DOWNLOADED + FULL_SIZE if n not in SPEECH])
)
def test_an_export_with_fixed_inputs_becomes_static(name):
    export = EXPORTS[name]
    source, feeds = fastonnx.load(export.path), export.feeds()
    dims = {(k, axis): size for k, array in feeds.items() for axis, size in enumerate(array.shape)}
    result = fastonnx.simplify(source, dims=dims)
    assert_equivalent(result, source, [feeds], ROUNDING)
    assert not operators(result)["Shape"]
    shapes = fastonnx.Shapes(result)
    is_static = all(type(size) is int for type_ in shapes.values() for size in type_.shape)
    assert is_static or {gap.node.domain for gap in shapes.gaps} == {FOR_ONE_PROCESSOR}


def test_minilm_needs_one_shape_node_with_its_axes_free():
    found = operators(fastonnx.simplify(fastonnx.load(EXPORTS["minilm"].path)))
    assert found.total() <= 330
    assert found["Shape"] == 1


@pytest.mark.parametrize("count", [40, pytest.param(1500, marks=pytest.mark.sweep)])
def test_a_random_graph_keeps_its_outputs(count):
    before = after = 0
    for seed in range(count):
        graph = random_graph(seed)
        result = fastonnx.simplify(graph.model)
        feeds = [graph.feeds(**sizes) for sizes in graph.sizes]
        assert_equivalent(result, graph.model, feeds, ROUNDING)
        assert_as_inferable(result, graph.model)
        onnx.checker.check_model(stored(result))
        before, after = before + operators(graph.model).total(), after + operators(result).total()
        sizes = graph.sizes[seed % len(graph.sizes)]
        if obeys_specification(fixed := fastonnx.simplify(graph.model, dims=sizes)):
            assert_equivalent(fixed, graph.model, [graph.feeds(**sizes)], ROUNDING)
    assert after < 0.8 * before


@pytest.mark.parametrize("count", [25, pytest.param(600, marks=pytest.mark.sweep)])
def test_a_random_graph_of_layers_keeps_its_outputs(count):
    formed, folded = Counter(), Counter()
    for seed in range(count):
        graph = random_graph(seed, 6, opset=(11, 18, 23, 23)[seed % 4], layers=True)
        feeds = [graph.feeds(**sizes) for sizes in graph.sizes]
        unfolded = operators(fastonnx.simplify(graph.model, skip=["layers"]))
        plain, fused = (fastonnx.simplify(graph.model, fuse=fuse) for fuse in (False, True))
        for result in plain, fused:
            assert_equivalent(result, graph.model, feeds, ROUNDING)
            onnx.checker.check_model(stored(result))
        assert operators(plain).keys() <= unfolded.keys()
        folded += unfolded - operators(plain)
        formed += operators(fused) - operators(plain)
    assert folded.keys() >= {"BatchNormalization", "Mul", "Div", "Add", "Sub", "Pad"}
    assert formed.keys() >= {"Gemm", "LayerNormalization", "RMSNormalization", "Gelu", "HardSwish"}


def assert_same_when_optimized(result, source, all_feeds, tolerance):
    ours, theirs = runner(result, optimized=True), runner(source, optimized=True)
    for feeds in all_feeds:
        assert_equal(ours(feeds), theirs(feeds), tolerance)


@pytest.mark.parametrize("name", cases(SMALL))
def test_a_fused_export_keeps_its_outputs(name):
    export = EXPORTS[name]
    source = fastonnx.load(export.path)
    result = fastonnx.simplify(source, fuse=True)
    assert_equivalent(result, source, [export.feeds(**sizes) for sizes in export.sizes], ROUNDING)
    assert_as_inferable(result, source)


@pytest.mark.sweep
@pytest.mark.parametrize("name", WHEEL_MODELS)
def test_a_fused_model_keeps_its_outputs_and_has_no_more_nodes_than_onnxsim_leaves(name):
    import onnxsim

    shipped = WHEEL_MODELS[name]
    source, feeds = fastonnx.load(shipped.path), list(map(shipped.feeds, SIZES))
    result = fastonnx.simplify(source, fuse=True)
    assert_equivalent(result, source, feeds, DEEP_ROUNDING)
    assert_same_when_optimized(result, source, feeds, DEEP_ROUNDING)
    if name in ONNXSIM_FAILS:
        peer = source
    else:
        peer = fastonnx.load(onnxsim.simplify(onnx.load(shipped.path))[0].SerializeToString())
    assert operators(result).total() <= operators(peer).total()


@pytest.mark.sweep
def test_a_language_model_stores_its_tied_embedding_once():
    source = fastonnx.load(EXPORTS["smollm2-torchscript"].path)
    shapes = Counter(tensor.shape for tensor in fastonnx.simplify(source).all_tensors())
    assert (shapes[49_152, 576], shapes[576, 49_152]) == (0, 1)


def obeys_specification(model):
    """Where onnxruntime does not, its own inference contradicts it once the sizes are fixed."""
    return not any("onnxruntime" in gap.reason for gap in fastonnx.Shapes(model).gaps)


def runs(model, feeds):
    try:
        runner(model)(feeds)
    except (*RUNTIME_ERRORS, RuntimeError):
        return False
    return True


def runnable_cases():
    """Yield the operator tests that onnxruntime runs, each with its inputs."""
    for case in node_cases():
        names = [value.name for value in case.model.graph.input]
        feeds = dict(zip(names, case.data_sets[0][0], strict=False))
        feeds = {k: np.asarray(v) if isinstance(v, np.generic) else v for k, v in feeds.items()}
        model = fastonnx.load(case.model.SerializeToString())
        if any(kind.startswith(("Random", "Bernoulli")) for kind in operators(model)):
            continue
        if "training_dropout" not in case.name and runs(model, feeds):
            yield model, feeds


def with_constant_inputs(model, feeds):
    weights = [fastonnx.Tensor(array, name) for name, array in feeds.items()]
    graph = model.graph.replace(
        inputs=[], initializers=[*model.graph.initializers.values(), *weights]
    )
    return model.replace(graph=graph, ir_version=max(model.ir_version, 4))


@pytest.mark.sweep
def test_an_operator_test_keeps_its_outputs_also_when_its_inputs_are_constants():
    count = folded = 0
    for model, feeds in runnable_cases():
        assert_equivalent(fastonnx.simplify(model), model, [feeds], ROUNDING)
        are_arrays = all(isinstance(array, np.ndarray) for array in feeds.values())
        if are_arrays and runs(constant := with_constant_inputs(model, feeds), {}):
            result = fastonnx.simplify(constant)
            assert_equivalent(result, constant, [{}], ROUNDING)
            folded += not operators(result)
        count += 1
    assert count > 1000
    assert folded > 500
