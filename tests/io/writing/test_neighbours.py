"""No output replaces or removes a file that another model in the folder uses."""

import gzip
import os
import shutil
from pathlib import Path

import onnx
import pytest

import fastonnx
from fastonnx.io.writing import neighbours
from tests.support.commands import run
from tests.support.saving import as_onnx_reads, contents, names_in, ours, weighted

OLD, NEW = weighted(1), weighted(2)
INLINE, ONE_FILE, SHARDS = {"external_data": False}, {"external_data": True}, {"max_shard_bytes": 1}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def save(proto, **options):
    return [file.name for file in fastonnx.save(ours(proto), "m.onnx", **options)]


def holds(path, proto):
    return contents(fastonnx.load(path)) == contents(ours(proto))


@pytest.mark.parametrize("keep", [os.rename, shutil.copy, os.link])
@pytest.mark.parametrize("before", [ONE_FILE, SHARDS])
@pytest.mark.parametrize("after", [INLINE, ONE_FILE, SHARDS])
def test_a_renamed_or_copied_model_keeps_its_data(keep, before, after):
    old_data = save(OLD, **before)[1:]
    keep("m.onnx", ".m.bak")
    for _ in range(3):
        files = save(NEW, **after)
        assert names_in(".") == sorted([".m.bak", *old_data, *files])
    assert holds(".m.bak", OLD)
    assert as_onnx_reads("m.onnx") == NEW


@pytest.mark.parametrize("name", ["old.onnx.gz", "old.json", "old.textproto", "old.onnxtxt"])
def test_a_compressed_model_or_one_as_text_counts(name):
    save(OLD, **ONE_FILE)
    before = Path("m.onnx.data").read_bytes()
    if name.endswith(".gz"):
        Path(name).write_bytes(gzip.compress(Path("m.onnx").read_bytes()))
    else:
        onnx.save(onnx.load("m.onnx", load_external_data=False), name)
    assert save(NEW, **ONE_FILE) == ["m.onnx", "m.onnx.2.data"]
    assert Path("m.onnx.data").read_bytes() == before


def test_a_large_model_that_reaches_the_data_through_a_link_counts():
    save(OLD, **ONE_FILE)
    os.symlink("m.onnx.data", "alias")
    proto = onnx.load("m.onnx", load_external_data=False)
    proto.doc_string = "x" * 100_000  # it comes before the graph
    for tensor in proto.graph.initializer[:3]:
        tensor.external_data[0].value = "./alias"
    Path("other").write_bytes(proto.SerializeToString())
    save(NEW, **ONE_FILE)
    assert holds("other", OLD)


def test_links_to_the_target_and_files_that_are_no_models_do_not_count():
    save(OLD, **ONE_FILE)
    os.symlink("m.onnx", "latest.onnx")
    os.symlink("loop", "loop")
    os.mkfifo("pipe")
    os.mkdir("folder.onnx")
    Path("notes.txt").write_text('"location": "m.onnx.data"')
    Path("broken.gz").write_bytes(b"\x1f\x8b")
    assert save(NEW, **ONE_FILE) == ["m.onnx", "m.onnx.data"]


def test_names_are_used_again_once_their_models_have_gone():
    for version in range(3):
        save(weighted(version), **ONE_FILE)
        os.rename("m.onnx", f"v{version}")
    assert all(holds(f"v{version}", weighted(version)) for version in range(3))
    os.remove("v1")
    assert save(NEW, **ONE_FILE)[1] == "m.onnx.2.data"
    os.remove("v0")
    save(NEW, **ONE_FILE)
    assert names_in(".") == ["m.onnx", "m.onnx.3.data", "m.onnx.data", "v2"]


@pytest.mark.parametrize("name", ["w.bin", "w"])
@pytest.mark.parametrize("options", [{}, SHARDS])
def test_a_chosen_name_that_is_in_use_gets_a_number_and_a_warning(name, options):
    kept = fastonnx.save(ours(OLD), "other.onnx", external_data=name, **options)
    foreign = Path(name.replace("w", "w.2"))
    foreign.write_text("not ours")
    for _ in range(2):
        with pytest.warns(UserWarning, match="is in use"):
            save(NEW, external_data=name, **options)
    assert holds("other.onnx", OLD)
    assert holds("m.onnx", NEW)
    assert foreign.read_text() == "not ours"
    assert len(names_in(".")) == 2 * len(kept) + 1


def test_a_copy_that_is_made_during_the_save_stops_it():
    save(OLD, **ONE_FILE)
    with pytest.raises(FileExistsError, match="late"):
        save(NEW, progress=lambda *_: shutil.copy("m.onnx", "late"), **ONE_FILE)
    assert holds("late", OLD)
    assert names_in(".") == ["late", "m.onnx", "m.onnx.data"]


@pytest.mark.parametrize(
    ("data", "command"),
    [
        ("w.bin", "convert plain.onnx w.bin"),
        ("w.safetensors", "weights split plain.onnx s.onnx w.safetensors"),
        ("w.dot", "draw plain.onnx -o w.dot"),
    ],
)
def test_no_output_takes_the_place_of_a_models_data(data, command):
    save(OLD, external_data=data)
    fastonnx.save(ours(NEW), "plain.onnx")
    assert "needs that file" in run(*command.split(), status=2).err
    assert holds("m.onnx", OLD)


@pytest.mark.parametrize("name", ["part-0.onnx", "part-1.onnx"])
def test_a_copy_of_a_part_outlives_the_next_partition(name):
    builder = fastonnx.GraphBuilder()
    first = builder.op("Add", [builder.input("x", shape=[300]), [1.0] * 300])
    builder.output(builder.op("Mul", [first, [2.0] * 300]))
    fastonnx.save(builder.model(), "m.onnx", external_data=True)
    run("partition", "m.onnx", "parts", "--stages", "2")
    expected = contents(fastonnx.load(shutil.copy(f"parts/{name}", "parts/kept")))
    for _ in range(2):
        run("partition", "m.onnx", "parts", "--stages", "1", "--force")
    assert contents(fastonnx.load("parts/kept")) == expected
    assert len(names_in("parts")) == 5


def test_a_folder_is_read_only_if_a_file_is_at_stake_and_then_only_once(monkeypatch):
    for number in range(50):
        Path(f"{number}.onnx").write_bytes(OLD.SerializeToString())
    read, real = [], neighbours._files_named_in
    monkeypatch.setattr(neighbours, "_files_named_in", lambda path: read.append(path) or real(path))
    save(OLD), save(NEW), save(OLD, **ONE_FILE)
    assert read == []
    save(NEW, **ONE_FILE)
    assert len(read) == len(set(read)) == 52
