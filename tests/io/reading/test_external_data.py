import ntpath
import os
import sys
from types import SimpleNamespace

import numpy as np
import onnx
import pytest

import fastonnx
from fastonnx.io.reading import locations
from tests.support import models
from tests.support.errors import raises_code
from tests.support.programs import run_python
from tests.support.wire import LFS_POINTER

WEIGHT = np.arange(4, dtype="<f4")
DATA = WEIGHT.tobytes()


def write_model(folder, location="data.bin", **keys):
    tensor = models.external_tensor(WEIGHT, "w", location, **keys)
    return models.write(folder / "model.onnx", models.model_of(initializers=[tensor]))


def put(path, data=DATA):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data)
    return path


def read(source, **options):
    return fastonnx.load(source, **options).graph.initializers["w"].numpy().tolist()


def test_data_is_found_wherever_a_tensor_can_sit(tmp_path):
    proto, blob, expected = models.all_fields(), bytearray(), []

    def move_out(message):
        if isinstance(message, onnx.TensorProto) and message.raw_data:
            expected.append(message.raw_data)
            onnx.external_data_helper.set_external_data(message, "all.bin", len(blob))
            blob.extend(message.raw_data)
            message.ClearField("raw_data")
        for spec, value in message.ListFields():
            if spec.message_type:
                for child in value if spec.is_repeated else [value]:
                    move_out(child)

    move_out(proto)
    put(tmp_path / "all.bin", blob)
    model = fastonnx.load(models.write(tmp_path / "model.onnx", proto))
    moved = [t for t in model.all_tensors() if t.external and t.external.location == "all.bin"]
    assert len(expected) == 17
    assert [tensor.tobytes() for tensor in moved] == expected
    assert model.external_files() == ("all.bin", "weights.bin")


def test_the_structure_loads_without_the_data_which_may_come_later(tmp_path):
    tensor = fastonnx.load(write_model(tmp_path)).graph.initializers["w"]
    assert (tensor.shape, tensor.external) == ((4,), ("data.bin", 0, 16))
    with raises_code("external-missing", "data.bin") as caught:
        tensor.numpy()
    assert isinstance(caught.value, fastonnx.ExternalDataError)
    assert caught.value.diagnostic.path == "graph.initializer[0]"
    put(tmp_path / "data.bin")
    assert tensor.tobytes() == DATA


@pytest.mark.parametrize(
    "keys",
    [
        {"offset": 3},
        {"offset": 3, "length": 0},
        {"offset": 3, "length": 16},
        {"offset": " +3", "checksum": "wrong", "basepath": "/elsewhere"},
    ],
)
def test_a_missing_or_zero_length_comes_from_the_shape(tmp_path, keys):
    put(tmp_path / "data.bin", b"abc" + DATA + b"more")
    assert read(write_model(tmp_path, **keys)) == [0, 1, 2, 3]


@pytest.mark.parametrize(
    ("keys", "code"),
    [
        ({"offset": 1}, "external-range"),
        ({"offset": -1}, "external-range"),
        ({"offset": "one"}, "external-range"),
        ({"offset": (1 << 63) - 1}, "external-range"),
        ({"length": 1 << 70}, "external-range"),
        ({"length": 12}, "payload-size"),
        ({"length": 20}, "payload-size"),
    ],
)
def test_a_range_that_does_not_fit_is_refused(tmp_path, keys, code):
    put(tmp_path / "data.bin")
    with raises_code(code):
        read(write_model(tmp_path, **keys))


@pytest.mark.parametrize(("data", "code"), [(LFS_POINTER, "lfs-pointer"), (b"", "range")])
def test_a_stand_in_for_the_data_file_is_named(tmp_path, data, code):
    put(tmp_path / "data.bin", data)
    with raises_code(f"external-{code}"):
        read(write_model(tmp_path))


@pytest.mark.parametrize("location", ["./f", "sub/g", "sub/../f", "a..b", "link", "dir/g", "hard"])
def test_locations_inside_the_folder_load(tmp_path, location):
    for name in ("f", "sub/g", "a..b"):
        put(tmp_path / "real" / name)
    (tmp_path / "real/link").symlink_to("sub/g")
    (tmp_path / "real/dir").symlink_to("sub")
    (tmp_path / "real/hard").hardlink_to(put(tmp_path / "outside"))
    (tmp_path / "alias").symlink_to("real")
    write_model(tmp_path / "real", location)
    assert read(tmp_path / "alias/model.onnx") == [0, 1, 2, 3]


@pytest.fixture(scope="module")
def opened():
    """Every path that this process opens from now on."""
    paths = []
    sys.addaudithook(lambda event, args: event == "open" and paths.append(str(args[0])))
    return paths


@pytest.mark.parametrize(
    "location",
    ["../secret", "a/../../secret", "../m/../secret", "ABSOLUTE", "link", "up/secret", "twin"],
)
@pytest.mark.parametrize("bare_name", [False, True])
def test_a_location_that_escapes_is_never_opened(
    tmp_path, monkeypatch, opened, location, bare_name
):
    secret = put(tmp_path / "secret")
    path = write_model(tmp_path / "m", str(secret) if location == "ABSOLUTE" else location)
    (tmp_path / "m/link").symlink_to(secret)
    (tmp_path / "m/up").symlink_to("..")
    (tmp_path / "m/twin").symlink_to(put(tmp_path / "m2/secret"))  # shares the folder's prefix
    monkeypatch.chdir(path.parent)
    opened.clear()
    model = fastonnx.load("model.onnx" if bare_name else path)
    monkeypatch.chdir(tmp_path)
    with raises_code("external-escape"):
        model.graph.initializers["w"].numpy()
    assert {os.path.basename(name) for name in opened} == {"model.onnx"}


def test_a_change_of_directory_does_not_move_the_data_folder(tmp_path, monkeypatch):
    put(tmp_path / "m/data.bin")
    put(tmp_path / "data.bin", bytes(16))
    monkeypatch.chdir(write_model(tmp_path / "m").parent)
    loaded = [fastonnx.load("model.onnx"), fastonnx.load("model.onnx", data_dir=".")]
    monkeypatch.chdir(tmp_path)
    assert [model.graph.initializers["w"].tobytes() for model in loaded] == [DATA, DATA]


@pytest.mark.parametrize("location", ["", ".", "folder", "pipe", "loop", "nul\0", "x" * 5000])
def test_only_regular_files_are_opened(tmp_path, location):
    (tmp_path / "folder").mkdir()
    os.mkfifo(tmp_path / "pipe")
    (tmp_path / "loop").symlink_to("loop")
    with raises_code("external-missing"):
        read(write_model(tmp_path, location))


def _cache_snapshot(cache, target_of_blob=None):
    repo = cache / "models--org--name"
    write_model(repo / "blobs").rename(repo / "blobs/aaaa")
    if target_of_blob:
        (repo / "blobs/bbbb").symlink_to(put(target_of_blob))
    else:
        put(repo / "blobs/bbbb")
    folder = repo / "snapshots/0123/onnx"
    folder.mkdir(parents=True)
    (folder / "model.onnx").symlink_to("../../../blobs/aaaa")
    (folder / "data.bin").symlink_to("../../../blobs/bbbb")
    return folder / "model.onnx"


@pytest.mark.parametrize("second_hop", [None, "blobs/bb/bbbb"])
def test_a_hugging_face_snapshot_loads(tmp_path, second_hop):
    path = _cache_snapshot(tmp_path, second_hop and tmp_path / second_hop)
    with pytest.raises(onnx.checker.ValidationError):
        onnx.load(path)
    assert read(path) == [0, 1, 2, 3]


@pytest.mark.parametrize("second_hop", ["token", "models--other/blobs/bbbb", "blobs/keys/bbbb"])
def test_a_snapshot_cannot_reach_the_rest_of_the_cache(tmp_path, second_hop):
    with raises_code("external-escape"):
        read(_cache_snapshot(tmp_path, tmp_path / second_hop))


def test_a_blobs_folder_that_is_a_link_leads_nowhere(tmp_path):
    path = _cache_snapshot(tmp_path)
    blobs = tmp_path / "models--org--name/blobs"
    (tmp_path / "private").mkdir()
    blobs.symlink_to(blobs.rename(tmp_path / "private/blobs"))
    with raises_code("external-escape"):
        read(path)


def test_data_dir_is_a_folder_or_a_mapping(tmp_path):
    path = write_model(tmp_path / "m", "./data.bin")
    put(tmp_path / "m/data.bin", bytes(16))
    assert read(path, data_dir=put(tmp_path / "other/data.bin").parent) == [0, 1, 2, 3]
    assert read(path.read_bytes(), data_dir={"data.bin": DATA}) == [0, 1, 2, 3]
    with raises_code("external-missing", "no entry"):
        read(path, data_dir={})
    with raises_code("external-missing", "data_dir="):
        read(path.read_bytes())


def test_a_lone_tensor_finds_its_data(tmp_path):
    put(tmp_path / "data.bin")
    path = put(
        tmp_path / "t.pb", models.external_tensor(WEIGHT, "", "data.bin").SerializeToString()
    )
    assert fastonnx.load_tensor(path).tobytes() == DATA


def test_5000_data_files_need_few_descriptors(tmp_path):
    tensors = [models.external_tensor(WEIGHT, f"w{i}", f"{i}.bin") for i in range(5000)]
    for i in range(5000):
        put(tmp_path / f"{i}.bin", (WEIGHT + i).tobytes())
    code = """
        import resource, sys, fastonnx
        resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))
        arrays = [t.numpy() for t in fastonnx.load(sys.argv[1]).graph.initializers.values()]
        print(sum(int(array[0]) for array in arrays))
    """
    path = models.write(tmp_path / "model.onnx", models.model_of(initializers=tensors))
    assert int(run_python(code, path)) == sum(range(5000))


def test_a_file_object_has_a_folder_only_while_its_name_leads_to_it(tmp_path, monkeypatch):
    put(tmp_path / "m/data.bin")
    put(tmp_path / "data.bin", bytes(16))
    monkeypatch.chdir(write_model(tmp_path / "m").parent)
    with open("model.onnx", "rb") as file:
        assert read(file) == WEIGHT.tolist()
        monkeypatch.chdir(tmp_path)
        with raises_code("external-missing"):
            read(file)
        write_model(tmp_path)
        with raises_code("external-missing"):
            read(file)


def test_a_location_keeps_its_slashes_under_the_path_rules_of_windows(monkeypatch):
    windows = SimpleNamespace(path=ntpath, sep="\\", curdir=".", pardir="..")
    monkeypatch.setattr(locations, "os", windows)
    assert locations.normalised("./weights/old/../a.bin") == "weights/a.bin"
    for location in ["..\\a.bin", "a/../../a.bin", "C:a.bin", "\\a.bin", "//server/share/a.bin"]:
        with raises_code("external-escape"):
            locations.normalised(location)
