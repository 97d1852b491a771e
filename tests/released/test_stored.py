"""Opens what each release wrote. The files in the folders here are never written again."""

import inspect
import json
import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest

import fastonnx
from tests.released.samples import WEIGHT_FILES, described
from tests.support import commands, graphs

RELEASES = sorted(Path(__file__).parent.glob("format-*"))
PICKLED = {release: json.loads((release / "pickles.json").read_text()) for release in RELEASES}
WEIGHTS = {f"layer.{i}/w": np.arange(256, dtype="f").reshape(16, 16) / 256 + i for i in range(3)}
X = np.linspace(-1, 2, 32, dtype="f").reshape(2, 16)
Y = np.linalg.multi_dot([X, *WEIGHTS.values()])


@pytest.fixture(params=RELEASES, ids=lambda release: release.name)
def release(request):
    return request.param


def assert_whole(model):
    assert fastonnx.check(model).ok
    assert list(model.graph.initializers) == list(WEIGHTS)
    for name, array in WEIGHTS.items():
        np.testing.assert_array_equal(model.graph.initializers[name].numpy(), array)
    (found,) = fastonnx.interop.inference_session(model).run(None, {"x": X})
    np.testing.assert_allclose(found, Y, rtol=1e-5)


def assert_holds(found, stored):
    """A later release may show more attributes than were stored, and nothing else may differ."""
    if isinstance(stored, dict):
        for name, entry in stored.items():
            assert_holds(found[name], entry)
    elif isinstance(stored, list):
        for pair in zip(found, stored, strict=True):
            assert_holds(*pair)
    else:
        assert found == stored


@pytest.mark.parametrize("name", ["plain.onnx", "sharded.onnx", "aligned.onnx"])
def test_a_saved_model_opens_whole(release, name):
    assert_whole(fastonnx.load(release / name))


def test_the_weights_of_an_aligned_model_are_aligned_views(release):
    for tensor in fastonnx.load(release / "aligned.onnx").all_tensors():
        assert tensor.numpy(copy=False).ctypes.data % 64 == 0


@pytest.mark.parametrize("name", WEIGHT_FILES)
def test_a_split_structure_takes_its_weights_back(release, name):
    structure = fastonnx.load(release / "structure.onnx")
    assert_whole(fastonnx.attach_weights(structure, fastonnx.load_weights(release / name)))


def test_a_profile_keeps_its_meaning(release):
    profile = fastonnx.Profile.load(release / "profile.toml")
    assert (profile.name, profile.limits.max_nodes) == ("board", 5000)
    assert profile.operators == {"Add", "MatMul", "Shape", "com.microsoft::Gelu"}
    assert profile.opsets[""] == (11, 21)
    assert fastonnx.Code.INCOMPLETE_NODE in profile.ignore
    assert fastonnx.check(release / "plain.onnx", profile=profile).ok


def test_the_keys_that_a_later_release_added_to_profiles_keep_their_meaning():
    profile = fastonnx.Profile.load(Path(__file__).parent / "format-1-b2874e7/profile.toml")
    assert (profile.max_inner_rank, profile.max_total_bytes) == (5, 1_000_000)
    assert (profile.full_check, profile.static_shapes, profile.finite_weights) == (
        True,
        False,
        True,
    )


def test_the_parts_of_a_manifest_compute_the_whole(release):
    manifest = json.loads((release / "parts/manifest.json").read_text())
    parts = [fastonnx.load(release / "parts" / part["file"]) for part in manifest["parts"]]
    values = graphs.evaluate_in_order(parts, {"x": X})
    np.testing.assert_allclose(values[manifest["outputs"][0]], Y, rtol=1e-5)


def test_a_manifest_tells_which_parts_a_new_run_replaces(release, tmp_path):
    folder = shutil.copytree(release / "parts", tmp_path / "parts")
    commands.run("partition", release / "plain.onnx", folder, "--max-weights", "1MB", "--force")
    assert sorted(path.name for path in folder.iterdir()) == ["manifest.json", "part-0.onnx"]


@pytest.mark.parametrize(
    ("release", "name"),
    [pytest.param(r, name, id=f"{r.name}-{name}") for r in RELEASES for name in PICKLED[r]],
)
def test_a_pickle_opens_whole_and_pickles_again(release, name):
    value = pickle.loads((release / f"pickles/{name}.pickle").read_bytes())
    if "." not in name:
        assert type(value) is getattr(fastonnx, name)
    assert_holds(described(value), PICKLED[release][name])
    assert_holds(described(pickle.loads(pickle.dumps(value))), PICKLED[release][name])


def test_every_class_of_the_release_that_pickles_has_a_sample(release):
    pinned = (release / "api.txt").read_text().splitlines()
    names = {line.partition("(")[0].partition(".")[0] for line in pinned}
    classes = {name for name in names if inspect.isclass(getattr(fastonnx, name, None))}
    tools = {"Dataflow", "FunctionBuilder", "GraphBuilder", "StreamDecoder", "TranslationContext"}
    tools.add("Shapes")
    assert classes - set(PICKLED[release]) <= tools
