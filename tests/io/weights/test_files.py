"""Weight files, against the safetensors package, numpy and bytes written by hand."""

import contextlib
import json
import os
import random
import struct
import zipfile

import numpy as np
import pytest
import safetensors
import safetensors.numpy

import fastonnx
from fastonnx import DataType, Tensor, load_weights, save_weights
from tests.support.errors import raises_code
from tests.support.models import DATA_TYPES, random_array
from tests.support.saving import names_in, ours, weighted

FORMATS = ["safetensors", "npz", "records"]
FLOATS = {
    "/layer.0/größe": np.arange(6, dtype=np.float32).reshape(2, 3),
    "scalar": np.float32(2.5),
    "empty": np.zeros((0, 3), np.float32),
    "a.npy": np.arange(3, dtype=np.float32),
}
MIXED = {
    "odd": np.arange(3, dtype=np.int8),
    "half": np.ones(3, np.float16),
    "wide": np.arange(4).reshape(2, 2),
    **FLOATS,
}


def assert_same(weights, arrays):
    assert sorted(weights) == sorted(arrays)
    for name, array in arrays.items():
        np.testing.assert_array_equal(np.asarray(weights[name]), array, strict=True)


def record(name, shape, values=b""):
    head = struct.pack("<I", len(name)) + name + struct.pack("<I", len(shape))
    return head + struct.pack(f"<{len(shape)}I", *shape) + values


@pytest.mark.parametrize("format", FORMATS)
def test_weights_come_back_in_order_as_views_of_the_file(tmp_path, format):
    path, arrays = tmp_path / f"w.{format.upper()}", FLOATS if format == "records" else MIXED
    calls = []
    save_weights(arrays, path, progress=lambda *call: calls.append(call))
    assert calls[-1][0] == calls[-1][1] > 0
    weights = load_weights(path)
    assert [(name, tensor.name) for name, tensor in weights.items()] == [(n, n) for n in arrays]
    assert_same(weights, arrays)
    assert format == "records" or all(t.numpy(copy=False).flags.aligned for t in weights.values())
    os.truncate(path, 9)
    with raises_code("source-changed"):
        weights["scalar"].numpy()


@pytest.mark.parametrize("format", FORMATS)
def test_no_weights_make_a_file_too(tmp_path, format):
    save_weights({}, tmp_path / f"w.{format}")
    assert load_weights(tmp_path / f"w.{format}") == {}


@pytest.mark.parametrize("format", FORMATS)
def test_a_file_can_be_saved_over_itself_and_gives_the_same_bytes(tmp_path, format):
    path = tmp_path / "w.bin"
    save_weights(FLOATS, path, format=format)
    before, weights = path.read_bytes(), load_weights(path)
    save_weights(weights, path, format=format)
    assert path.read_bytes() == before
    assert_same(weights, FLOATS)


@pytest.mark.parametrize("format", FORMATS)
def test_a_failure_leaves_the_old_file(tmp_path, format):
    path = tmp_path / f"w.{format}"
    save_weights(FLOATS, path)
    with pytest.raises(ZeroDivisionError):
        save_weights({"t": Tensor.lazy(lambda: 1 / 0, np.float32, [])}, path)
    assert_same(load_weights(path), FLOATS)
    assert names_in(tmp_path) == [path.name]


@pytest.mark.parametrize(("format", "count"), [("safetensors", 22), ("npz", 15), ("records", 1)])
def test_every_type_is_kept_bit_for_bit_or_refused_by_name(tmp_path, format, count):
    path, kept = tmp_path / f"w.{format}", 0
    for data_type in DATA_TYPES:
        tensor = Tensor(random_array(data_type, (3, 4)), "t")
        try:
            save_weights({"t": tensor}, path)
        except fastonnx.UnsupportedError as error:
            assert f'"t" is {tensor.dtype}' in str(error)  # noqa: PT017
            continue
        assert fastonnx.to_bytes(load_weights(path)["t"]) == fastonnx.to_bytes(tensor)
        if format == "safetensors":
            assert safetensors.deserialize(path.read_bytes())[0][1]["data"] == tensor.tobytes()
        kept += 1
    assert kept == count


@pytest.mark.parametrize(
    ("format", "name", "array"),
    [
        ("safetensors", "__metadata__", np.zeros(1)),
        ("safetensors", "\udcff", np.zeros(1)),
        ("safetensors", "odd", random_array(DataType.FLOAT4E2M1, [3])),
        ("npz", "a\0b", np.zeros(1)),
        ("safetensors", "odd", random_array(DataType.FLOAT6E2M3, [3])),
        pytest.param("npz", "n" * 70_000, np.zeros(1), id="long name"),
        ("npz", "text", np.array(["end\0"], object)),
        ("records", "", np.zeros(1, np.float32)),
    ],
)
def test_what_a_format_would_garble_is_refused(tmp_path, format, name, array):
    with raises_code("unsupported-dtype", "cannot hold 1 "):
        save_weights({name: array}, tmp_path / f"w.{format}")
    assert names_in(tmp_path) == []


def test_safetensors_agree_with_the_package_both_ways(tmp_path):
    path = tmp_path / "w.safetensors"
    save_weights(MIXED, path)
    assert_same(safetensors.numpy.load_file(path), MIXED)
    safetensors.numpy.save_file({k: np.asarray(v) for k, v in MIXED.items()}, path, {"k": "v"})
    assert_same(load_weights(path), MIXED)


@pytest.mark.parametrize("space", [b" ", b"\r\n\t", b" " * 2000], ids=len)
@pytest.mark.parametrize("suffix", ["safetensors", "bin"])
def test_a_safetensors_header_may_start_with_white_space(tmp_path, space, suffix):
    header = space + _safetensors(dtype="F6_E3M2", shape=[4], data_offsets=[0, 3])[8:]
    data = struct.pack("<Q", len(header)) + header + b"abc"
    (tmp_path / f"w.{suffix}").write_bytes(data)
    tensor = load_weights(tmp_path / f"w.{suffix}")["t"]
    assert tensor.dtype is DataType.FLOAT6E3M2
    assert tensor.tobytes() == safetensors.deserialize(data)[0][1]["data"]


@pytest.mark.parametrize("savez", [np.savez, np.savez_compressed])
def test_npz_agrees_with_numpy_both_ways(tmp_path, savez):
    path = tmp_path / "w.npz"
    arrays = {name: array for name, array in MIXED.items() if name != "a.npy"}
    save_weights(arrays, path)
    with np.load(path) as archive:
        assert_same(archive, arrays)
    square = np.arange(6, dtype=np.int32).reshape(2, 3)
    savez(path, **arrays, columns=np.asfortranarray(square), big=square.astype(">i4"), s=["a", "ü"])
    strings = np.array(["a", "ü"], object)
    assert_same(load_weights(path), {**arrays, "columns": square, "big": square, "s": strings})


def test_no_npz_member_leads_out_of_its_folder_and_names_come_back(tmp_path):
    unsafe = ["../../w", "a/../../w", "/../w", "..\\..\\w", "C:/w", "C:\\w", "//host/w", ".. /w"]
    plain = [".._.._w#1", "..%2Fw", "a..b/c", "..", "W:0", "/layer/w"]
    arrays = {name: np.array([i]) for i, name in enumerate(unsafe + plain)}
    save_weights(arrays, tmp_path / "w.npz")
    weights = load_weights(tmp_path / "w.npz")
    assert list(weights) == list(arrays)
    assert_same(weights, arrays)
    assert all(tensor.numpy().flags.aligned for tensor in weights.values())
    with np.load(tmp_path / "w.npz") as archive:
        assert [archive[name][0] for name in archive] == list(range(len(arrays)))
        assert archive.files[len(unsafe) :] == plain
        assert not set("/\\:") & set("".join(archive.files[: len(unsafe)]))


def test_uneven_strings_are_compressed_and_numpy_reads_them(tmp_path):
    arrays = {"uneven": np.array(["a" * 2000] + [""] * 1000, object), "after": np.arange(3)}
    save_weights(arrays, tmp_path / "w.npz")
    assert (tmp_path / "w.npz").stat().st_size < 20_000
    assert_same(load_weights(tmp_path / "w.npz"), arrays)
    assert load_weights(tmp_path / "w.npz")["after"].numpy(copy=False).flags.aligned
    with np.load(tmp_path / "w.npz") as archive:
        assert archive["uneven"].tolist() == arrays["uneven"].tolist()


def test_padding_that_could_not_be_read_back_is_refused(tmp_path):
    uneven = np.array(["a" * 400_000] + [""] * 4000, object)
    with raises_code("size-limit", "padded text"):
        save_weights({"a": uneven, "b": uneven}, tmp_path / "w.npz")
    assert names_in(tmp_path) == []


def test_an_npz_member_that_is_a_path_keeps_that_name(tmp_path):
    np.savez(tmp_path / "w.npz", **{"../../w": np.ones(2)})
    assert_same(load_weights(tmp_path / "w.npz"), {"../../w": np.ones(2)})


@pytest.mark.parametrize(
    "strings", ["é", [], ["", ""], [["a", "\udcff"], ["😀", "b\0c"]], ["ab" * 49, *"xyz" * 9000]]
)
def test_npz_strings_are_laid_out_as_numpy_does_it(tmp_path, strings):
    save_weights({"s": np.array(strings, object)}, tmp_path / "w.npz")
    assert_same(load_weights(tmp_path / "w.npz"), {"s": np.array(strings, object)})
    with np.load(tmp_path / "w.npz") as archive:
        assert_same(archive, {"s": np.array(strings, str)})


@pytest.mark.parametrize("savez", [np.savez, np.savez_compressed])
@pytest.mark.parametrize("order", "<>")
@pytest.mark.parametrize("code", [0xFFFFFFFF, 0x110000, 0xD800, 0xDC7F, 0xDFFF])
def test_npz_strings_with_no_such_character_are_damage(tmp_path, savez, order, code):
    savez(tmp_path / "w.npz", s=np.array([0x10FFFF, code], f"{order}u4").view(f"{order}U2"))
    with raises_code("bad-weights-file", f"{code:#x}, which is no character"):
        load_weights(tmp_path / "w.npz")


@pytest.mark.parametrize("order", "CF")
def test_a_changed_bit_in_an_npz_member_is_noticed_when_it_is_read(tmp_path, order):
    path, intact = tmp_path / "w.npz", np.ones(5000, "f")
    np.savez(path, damaged=np.zeros((100, 100), "f", order), intact=intact)
    data = bytearray(path.read_bytes())
    data[30_000] ^= 1
    path.write_bytes(data)
    weights = load_weights(path)
    np.testing.assert_array_equal(weights["intact"].numpy(copy=False), intact)
    with raises_code("bad-weights-file", "damaged.* checksum"):
        weights["damaged"].numpy()
    with raises_code("bad-weights-file", "checksum"):
        save_weights(weights, tmp_path / "w.safetensors")


def test_npz_never_unpickles(tmp_path):
    np.savez(tmp_path / "w.npz", t=np.array([{}], object))
    with raises_code("bad-weights-file", "pickled"):
        load_weights(tmp_path / "w.npz")


def test_a_zip_of_other_things_is_no_npz(tmp_path):
    with zipfile.ZipFile(tmp_path / "checkpoint.bin", "w") as archive:
        archive.writestr("archive/data.pkl", b"not an array")
    with raises_code("bad-weights-file", "archive/data.pkl"):
        load_weights(tmp_path / "checkpoint.bin")


def test_records_have_the_stated_layout(tmp_path):
    save_weights({"ab": np.array([[1, 2]], np.float32), "s": np.float32(3)}, tmp_path / "w.records")
    expected = record(b"ab", [1, 2], struct.pack("<2f", 1, 2)) + record(
        b"s", [], struct.pack("<f", 3)
    )
    assert (tmp_path / "w.records").read_bytes() == expected


def _safetensors(data=b"", **entry):
    header = json.dumps({"t": {"dtype": "U8", "shape": [1], "data_offsets": [0, 1], **entry}})
    return struct.pack("<Q", len(header)) + header.encode() + data


@pytest.mark.parametrize(
    ("format", "data", "match"),
    [
        ("records", record(b"t", [], bytes(4)) * 2, '"t" twice'),
        ("records", record(b"t", [0xFFFFFFFF] * 3), "inside the values"),
        ("records", record(b"t", [0, 0xFFFFFFFF, 0xFFFFFFFF]), "too large"),
        ("records", record(b"t", [1] * 65, bytes(4)), "65 axes"),
        ("records", bytes(24), "no name"),
        ("safetensors", _safetensors(b"ab"), "gap"),
        ("safetensors", _safetensors(b"a", shape=[2]), "needs 2 bytes"),
        ("safetensors", _safetensors(b"a", shape=[1 << 70]), "impossible shape"),
        ("safetensors", _safetensors(b"a", shape=[True]), "entry of"),
        ("safetensors", _safetensors(b"a", data_offsets=[-1, 0]), "entry of"),
        ("safetensors", _safetensors(b"a", dtype="Q3"), "Q3"),
        ("safetensors", struct.pack("<Q", 50_005) + b'{"t":' + b"[" * 50_000, "not JSON"),
        ("safetensors", struct.pack("<Q", 4) + b" [1]", "not a JSON object"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_damage_is_named(tmp_path, format, data, match):
    (tmp_path / f"w.{format}").write_bytes(data)
    with raises_code("bad-weights-file", match):
        load_weights(tmp_path / f"w.{format}")


@pytest.mark.parametrize("format", FORMATS)
def test_every_cut_is_an_error(tmp_path, format):
    path = tmp_path / f"w.{format}"
    save_weights({"weight": np.ones((2, 3), np.float32)}, path)
    for size in range(path.stat().st_size - 1, 0, -1):
        os.truncate(path, size)
        with raises_code("bad-weights-file"):
            load_weights(path)


@pytest.mark.parametrize("format", [*FORMATS, "compressed"])
@pytest.mark.filterwarnings("ignore")
def test_changed_bytes_give_weights_or_a_coded_error(tmp_path, format):
    path, rng = tmp_path / "w.npz", random.Random(0)
    if format == "compressed":
        np.savez_compressed(path, **FLOATS)
        format = "npz"
    else:
        save_weights(FLOATS, path, format=format)
    original, loaded = path.read_bytes(), 0
    for _ in range(400):
        data = bytearray(original)
        data[rng.randrange(len(data))] = rng.choice([0, 255, ord("9"), rng.randrange(256)])
        path.write_bytes(data)
        with contextlib.suppress(fastonnx.OnnxError):
            loaded += bool(
                [tensor.numpy() for tensor in load_weights(path, format=format).values()]
            )
    assert 0 < loaded < 400


@pytest.mark.parametrize("content", FORMATS)
@pytest.mark.parametrize("suffix", [*FORMATS, "bin"])
def test_a_suffix_that_belies_the_content_names_the_format_to_pass(tmp_path, content, suffix):
    path = tmp_path / f"w.{suffix}"
    save_weights(FLOATS, path, format=content)
    assert_same(load_weights(path, format=content), FLOATS)
    if suffix in (content, "bin"):
        assert_same(load_weights(path), FLOATS)
    else:
        with raises_code("bad-weights-file", f'format="{content}"'):
            load_weights(path)


def test_a_git_lfs_pointer_is_named(tmp_path):
    pointer = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'0' * 64}\nsize 9\n"
    (tmp_path / "w.safetensors").write_text(pointer)
    with raises_code("lfs-pointer"):
        load_weights(tmp_path / "w.safetensors")


def test_an_unknown_format_is_a_wrong_call(tmp_path):
    with pytest.raises(ValueError, match="format="):
        save_weights(FLOATS, tmp_path / "w.bin")
    with pytest.raises(ValueError, match="safetensors, npz, records"):
        load_weights(tmp_path / "w.npz", format="hdf5")


def test_weights_do_not_overwrite_the_data_file_that_they_come_from(tmp_path):
    path, data = fastonnx.save(ours(weighted()), tmp_path / "model.onnx", external_data=True)
    with pytest.raises(FileExistsError):
        save_weights(fastonnx.load(path).graph.initializers, data, format="records")
