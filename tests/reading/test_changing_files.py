"""Files that change under a lazy reader."""

import os

import numpy as np
import pytest
from onnx import helper, numpy_helper

import fastonnx
from tests.support import models
from tests.support.errors import raises_code
from tests.support.oracle import assert_same

WEIGHT = np.arange(50_000, dtype=np.float32)
PROTO = models.model_of(
    [helper.make_node("Elu", ["w"], ["y"], alpha=0.5)],
    initializers=[numpy_helper.from_array(WEIGHT, "w")],
)


@pytest.fixture(params=["watched by descriptor", "watched by path"])
def path(request, tmp_path):
    path = models.write(tmp_path / "model.onnx", PROTO)
    os.utime(path, (0, 0))  # so that any rewrite shows, however coarse the clock
    # Enough other mappings use up the descriptors that fastonnx allows itself.
    others = [fastonnx.load(path) for _ in range(40 if "path" in request.param else 0)]
    yield path
    others.clear()


def replace(path):
    path.with_name("new").write_bytes(bytes(path.stat().st_size))
    path.with_name("new").replace(path)


def overwrite(path):
    with path.open("r+b") as file:
        file.write(bytes(path.stat().st_size))


def truncate(path):
    os.truncate(path, 0)


@pytest.mark.parametrize("change", [replace, os.unlink, lambda p: p.rename(p.with_name("moved"))])
def test_a_file_that_is_replaced_or_unlinked_stays_readable(path, change):
    model = fastonnx.load(path)
    change(path)
    assert_same(model, PROTO)


@pytest.mark.parametrize("change", [overwrite, truncate])
def test_a_file_that_is_rewritten_in_place_raises(path, change):
    untouched, model = fastonnx.load(path), fastonnx.load(path)
    tensor, node = model.graph.initializers["w"], model.graph.nodes[0]
    change(path)
    for read in (lambda: untouched.graph.nodes, tensor.numpy, tensor.tobytes):
        with raises_code("source-changed", "mmap=False"):
            read()
    assert (node.attributes.get_float("alpha"), tensor.shape) == (0.5, (50_000,))


@pytest.mark.parametrize("change", [overwrite, truncate])
def test_mmap_false_is_out_of_reach_of_changes(path, change):
    model = fastonnx.load(path, mmap=False)
    view = model.graph.initializers["w"].numpy()
    change(path)
    assert_same(model, PROTO)
    np.testing.assert_array_equal(view, WEIGHT)


@pytest.fixture
def external(tmp_path):
    (tmp_path / "data.bin").write_bytes(WEIGHT.tobytes())
    os.utime(tmp_path / "data.bin", (0, 0))
    proto = models.model_of(initializers=[models.external_tensor(WEIGHT, "w", "data.bin")])
    return models.write(tmp_path / "model.onnx", proto), tmp_path / "data.bin"


@pytest.mark.parametrize("change", [replace, overwrite, truncate])
@pytest.mark.parametrize("mmap", [True, False])
def test_a_data_file_that_changes_before_its_first_use_raises(external, change, mmap):
    model = fastonnx.load(external[0], mmap=mmap)
    change(external[1])
    with raises_code("source-changed", "data.bin"):
        model.graph.initializers["w"].numpy()


@pytest.mark.parametrize(("change", "mmap"), [(replace, True), (truncate, False)])
def test_a_data_file_in_use_outlasts_what_cannot_reach_it(external, change, mmap):
    tensor = fastonnx.load(external[0], mmap=mmap).graph.initializers["w"]
    tensor.numpy()
    change(external[1])
    np.testing.assert_array_equal(tensor.numpy(), WEIGHT)


def test_a_mapped_data_file_that_is_cut_raises(external):
    tensor = fastonnx.load(external[0]).graph.initializers["w"]
    tensor.numpy()
    truncate(external[1])
    with raises_code("source-changed"):
        tensor.numpy()
