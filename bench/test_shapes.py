"""Shapes.

Each side infers a model that is already in memory. onnx gets it with no weights, which is its best
case, and is timed without `data_prop`, which slows it. The symbolic peers get it whole, as they
read some weights. fastonnx loads the model anew, untimed, before each call. Its `Type` objects
are made when they are asked for, so a second row also writes them all into the model.
Coverage is the share of computed values whose every axis is a number or a formula of the inputs.
"""

import logging
import re
from contextlib import suppress
from statistics import geometric_mean
from time import perf_counter

import onnx
import onnx_ir
import pytest
from onnx_shape_inference import infer_symbolic_shapes
from onnxruntime.tools.symbolic_shape_infer import SymbolicShapeInference

import fastonnx
from bench.growth import add_growth, write_chain
from tests.support import exports

MODELS = [*exports.DOWNLOADED, "distilgpt2-torchscript", "resnet50-torchscript"]
_FUNCTIONS = {"min", "max", "broadcast", "floor", "ceiling", "mod"}


def without_hints(proto):
    del proto.graph.value_info[:]
    return proto


def without_weights(proto):
    copy = onnx.load_from_string(proto.SerializeToString())
    for tensor in copy.graph.initializer:
        if tensor.ByteSize() > 1024:
            for field in ("raw_data", "float_data", "int32_data"):
                tensor.ClearField(field)
    return onnx.load_from_string(copy.SerializeToString())


def coverage(model):
    """Judge any tool's formulas alike: by the names in them."""
    if isinstance(model, onnx.ModelProto):
        model = fastonnx.load(model.SerializeToString())
    graph = model.graph
    symbols = {size for value in graph.inputs for size in value.shape or ()}
    shapes = {value.name: value.shape for value in (*graph.value_info, *graph.outputs)}

    def is_exact(size):
        if isinstance(size, int) or (size and size in symbols):
            return True
        words = re.findall(r"[^\W\d]\w*", re.sub(r"'[^']*'", "", size or "unknown"))
        return all(word in symbols or word.lower() in _FUNCTIONS for word in words)

    made = [name for node in graph.nodes for name in node.outputs if name]
    exact = sum(shapes.get(n) is not None and all(map(is_exact, shapes[n])) for n in made)
    return f"{exact / len(made):.0%}"


class Fresh:
    """Holds a model that was just loaded, so that no call finds records already made."""

    def __init__(self, path):
        self.path = path
        self.load()

    def load(self):
        self.model = fastonnx.load(self.path)


def compare_with_onnx(table, subject, path, target):
    light, fresh = without_weights(onnx.load(path)), Fresh(path)
    peers = {"onnx": lambda: onnx.shape_inference.infer_shapes(light)}
    for work, ours, goal in (
        ("`Shapes`", fastonnx.Shapes, target),
        ("`infer_shapes`", fastonnx.infer_shapes, ""),
    ):
        call = lambda ours=ours: ours(fresh.model)  # noqa: E731
        table.compare(work, subject, call, peers, target=goal, setup=fresh.load, rounds=30)


@pytest.mark.parametrize("name", MODELS)
def test_real_model(table, name):
    compare_with_onnx(table, name, exports.EXPORTS[name].path, "2.5x; 5x as the mean")


def test_chain(table, tmp_path):
    compare_with_onnx(table, "100,000 nodes", write_chain(tmp_path, 100_000), "10x")


def test_coverage_and_the_symbolic_peers(table, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # where onnxruntime's script saves a model that it fails on
    logging.disable(logging.WARNING)
    ratios = {"onnxruntime's script": [], "onnx-shape-inference": []}
    for name in MODELS:
        proto = without_hints(onnx.load(exports.EXPORTS[name].path))
        onnx.save(proto, tmp_path / "model.onnx")
        fresh = Fresh(tmp_path / "model.onnx")
        own = table.seconds(lambda fresh=fresh: fastonnx.Shapes(fresh.model), setup=fresh.load)
        cells = {"fastonnx": coverage(fastonnx.infer_shapes(fresh.model))}
        light = without_weights(proto)
        cells["against onnx"] = coverage(onnx.shape_inference.infer_shapes(light, data_prop=True))
        for peer, measure in zip(ratios, (_by_script, _by_library), strict=True):
            cells[f"against {peer}"] = "raises"
            with suppress(Exception):
                result, seconds = measure(proto)
                ratios[peer].append(seconds / own)
                cells[f"against {peer}"] = f"{coverage(result)}; {seconds / own:,.0f}x"
        table.add("coverage; time", name, **cells, target="100x")
    means = {f"against {peer}": f"{geometric_mean(r):,.0f}x" for peer, r in ratios.items()}
    table.add("time, where the peer finishes", "geometric mean", **means, target="100x")


def _timed(call):
    start = perf_counter()
    return call(), perf_counter() - start


def _by_script(proto):
    return _timed(lambda: SymbolicShapeInference.infer_shapes(proto, auto_merge=True))


def _by_library(proto):
    model = onnx_ir.from_proto(proto)
    _, seconds = _timed(lambda: infer_symbolic_shapes(model))
    return onnx_ir.to_proto(model), seconds


def test_growth(table, tmp_path):
    add_growth(table, tmp_path, "fastonnx.Shapes(fastonnx.load(path))")
