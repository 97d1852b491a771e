"""Saving over a model: what is kept, what is removed, and what a failure leaves."""

import errno
import fcntl
import itertools
import os
import resource
import shutil
import signal
import stat
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import fastonnx
from fastonnx.io.writing import staging
from tests.support.errors import raises_code
from tests.support.models import external_tensor, model_of, write
from tests.support.saving import as_onnx_reads, contents, names_in, ours, outputs, weighted

OLD, NEW = weighted(1), weighted(2, sizes=(1500, 900, 300, 2))
INLINE = {"external_data": False}
ONE_FILE = {"external_data": True}
SHARDS = {"external_data": True, "max_shard_bytes": 7000}
MORE_SHARDS = {"external_data": True, "max_shard_bytes": 1}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.onnx"


def inodes(files):
    return [file.stat().st_ino for file in files]


@pytest.mark.parametrize("options", [{}, SHARDS, {"align": 64}])
@pytest.mark.parametrize("mmap", [True, False])
def test_a_metadata_edit_rewrites_the_model_file_alone(path, options, mmap):
    files = fastonnx.save(ours(OLD), path, **SHARDS)
    before, model = inodes(files[1:]), fastonnx.load(path, mmap=mmap)
    for value in "12":
        assert fastonnx.save(model.replace(metadata={"k": value}), path, **options) == files
    assert inodes(files[1:]) == before
    assert fastonnx.load(path).metadata == {"k": "2"}
    assert as_onnx_reads(path).graph == OLD.graph


def test_a_metadata_edit_keeps_foreign_data_names_and_needs_no_data(path):
    proto = model_of(initializers=[external_tensor(np.zeros(4), "t", "absent.bin", checksum="0")])
    model = fastonnx.load(write(path, proto))
    assert fastonnx.save(model.replace(doc_string="new"), path)[1:] == [path.parent / "absent.bin"]
    proto.doc_string = "new"
    assert path.read_bytes() == proto.SerializeToString()


def test_a_removed_tensor_leaves_the_data_file(path):
    data = fastonnx.save(ours(OLD), path, **ONE_FILE)[1]
    model = fastonnx.load(path)
    kept = [model.graph.initializers["w1"]]
    fastonnx.save(model.replace(graph=model.graph.replace(initializers=kept)), path)
    assert data.read_bytes() == OLD.graph.initializer[1].raw_data


def test_data_that_was_replaced_since_the_load_is_written_again(path):
    fastonnx.save(ours(weighted(1)), path, **ONE_FILE)
    model = fastonnx.load(path)
    expected = contents(model)
    fastonnx.save(ours(weighted(2)), path, **ONE_FILE)
    fastonnx.save(model, path)
    assert contents(fastonnx.load(path)) == expected


@pytest.mark.parametrize("before", [INLINE, ONE_FILE, SHARDS])
@pytest.mark.parametrize("after", [INLINE, ONE_FILE, MORE_SHARDS])
def test_saving_over_the_mapped_source_keeps_the_model_and_its_views_valid(path, before, after):
    fastonnx.save(ours(OLD), path, **before)
    model = fastonnx.load(path)
    view = model.graph.initializers["w0"].numpy()
    only = model.graph.replace(initializers={"other": np.ones(900, np.float32)})
    files = fastonnx.save(model.replace(graph=only), path, **after)
    assert names_in(path.parent) == sorted(file.name for file in files)
    assert view.tobytes() == OLD.graph.initializer[0].raw_data
    assert contents(model) == contents(ours(OLD))


def test_only_files_that_the_old_model_used_and_that_have_our_naming_are_removed(path):
    fastonnx.save(ours(OLD), path, external_data="theirs.bin")
    (path.parent / "model.onnx-00001-of-00009.data").write_bytes(b"unused")
    fastonnx.save(ours(NEW), path, **INLINE)
    assert names_in(path.parent) == ["model.onnx", "model.onnx-00001-of-00009.data", "theirs.bin"]


def test_locations_in_the_old_model_remove_nothing_outside_its_folder(tmp_path):
    outside = tmp_path / "model.onnx.data"
    outside.write_bytes(b"kept")
    locations = ["../model.onnx.data", str(outside), "", "a\0b"]
    tensors = [external_tensor(np.zeros(1), "t", location) for location in locations]
    path = write(tmp_path / "inner" / "model.onnx", model_of(initializers=tensors))
    model = fastonnx.load(path)
    fastonnx.save(model.replace(graph=ours(NEW).graph), path, **ONE_FILE)
    assert outside.read_bytes() == b"kept"


def test_the_data_of_the_source_model_is_neither_overwritten_nor_removed(tmp_path, path):
    fastonnx.save(ours(OLD), path, **ONE_FILE)
    backup = shutil.copy(path, tmp_path / "backup.onnx")
    for target, options in [
        (tmp_path / "other.onnx", {"external_data": "model.onnx.data"}),
        (tmp_path / "other.onnx", {"external_data": "backup.onnx"}),
        (tmp_path / "model.onnx.data", INLINE),
    ]:
        with pytest.raises(FileExistsError, match=r"backup\.onnx"):
            fastonnx.save(fastonnx.load(backup), target, **options)
    fastonnx.save(fastonnx.load(backup), path, external_data=True, size_threshold=2000)
    fastonnx.save(fastonnx.load(backup), path, **SHARDS)
    assert as_onnx_reads(backup) == as_onnx_reads(path) == OLD


@pytest.mark.parametrize("link", [os.symlink, os.link])
def test_a_save_never_writes_through_a_link(tmp_path, link):
    blobs, snapshot = tmp_path / "blobs", tmp_path / "snapshots" / "main"
    blobs.mkdir()
    snapshot.mkdir(parents=True)
    files = fastonnx.save(ours(OLD), blobs / "model.onnx", **ONE_FILE)
    before = [file.read_bytes() for file in files]
    for file in files:
        link(file, snapshot / file.name)
    path = snapshot / "model.onnx"
    fastonnx.save(fastonnx.load(path).replace(doc_string="edited"), path)
    assert len(outputs(path, x=np.ones(1, np.float32))[0]) == 2503
    fastonnx.save(ours(NEW), path, **ONE_FILE)
    assert [file.read_bytes() for file in files] == before
    assert as_onnx_reads(path) == NEW


def test_a_file_that_is_no_model_is_replaced(path):
    path.write_text("<html>")
    fastonnx.save(ours(NEW), path, **ONE_FILE)
    assert as_onnx_reads(path) == NEW


def test_saves_to_one_path_at_once_leave_one_of_the_models(path):
    protos = [weighted(seed, sizes=[300 * seed, 900]) for seed in range(1, 5)]
    with ThreadPoolExecutor(4) as pool:
        for _ in range(10):
            list(pool.map(lambda proto: fastonnx.save(ours(proto), path, **ONE_FILE), protos))
            assert as_onnx_reads(path) in protos
            assert names_in(path.parent) == ["model.onnx", "model.onnx.data"]


def test_a_lock_that_another_program_keeps_on_the_folder_only_delays_a_save(path, monkeypatch):
    monkeypatch.setattr(staging, "_LOCK_SECONDS", 0.01)
    fd = os.open(path.parent, os.O_RDONLY)
    fcntl.flock(fd, fcntl.LOCK_SH)
    fastonnx.save(ours(NEW), path)
    os.close(fd)
    assert as_onnx_reads(path) == NEW


def test_a_file_size_limit_names_the_target_and_leaves_the_old_model(path):
    files = fastonnx.save(ours(OLD), path, **ONE_FILE)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    handler = signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (5000, limits[1]))
    try:
        with pytest.raises(OSError, match=r"too large.*model\.onnx"):
            fastonnx.save(ours(NEW), path, **ONE_FILE)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)
    assert as_onnx_reads(path) == OLD
    assert names_in(path.parent) == [file.name for file in files]


def watch(patch, hook, *, links=True):
    """Call `hook(operation, arguments, is_done)` around each file operation of a save."""

    def wrap(name, real):
        def watched(*args, **keywords):
            hook(name, args, False)
            if name == "link" and not links:
                raise OSError(errno.EPERM, "no hard links here")
            result = real(*args, **keywords)
            try:
                hook(name, args, True)
            except BaseException:
                if name == "open":
                    result.close()
                raise
            return result

        return watched

    for name in ("writev", "fsync", "replace", "link", "unlink"):
        patch.setattr(os, name, wrap(name, getattr(os, name)))
    patch.setattr(staging, "open", wrap("open", open), raising=False)


def found_at(path):
    """Return which model a path holds, after reading all of its data."""
    if not path.exists():
        return "none"
    found = contents(fastonnx.load(path))
    return {tuple(contents(ours(OLD))): "old", tuple(contents(ours(NEW))): "new"}[tuple(found)]


CHANGES = pytest.mark.parametrize(
    ("before", "after", "links"),
    [
        pytest.param(None, SHARDS, True, id="first save"),
        pytest.param(INLINE, INLINE, True, id="inline"),
        pytest.param(INLINE, ONE_FILE, True, id="moving out"),
        pytest.param(SHARDS, INLINE, True, id="moving in"),
        pytest.param(ONE_FILE, SHARDS, True, id="other names"),
        pytest.param(ONE_FILE, ONE_FILE, True, id="same name"),
        pytest.param(MORE_SHARDS, MORE_SHARDS, True, id="same shard names"),
        pytest.param(ONE_FILE, ONE_FILE, False, id="no hard links"),
    ],
)


def start(folder, before):
    folder.mkdir()
    if before is not None:
        fastonnx.save(ours(OLD), folder / "model.onnx", **before)
    return folder / "model.onnx"


@CHANGES
def test_a_kill_at_any_file_operation_leaves_the_old_or_the_new_model(
    tmp_path, before, after, links
):
    """A killed process leaves the folder as it is at that moment, so each moment is copied."""
    path, moments = start(tmp_path / "live", before), []

    def copy_folder(operation, args, is_done):
        moments.append(shutil.copytree(path.parent, tmp_path / str(len(moments))) / path.name)

    with pytest.MonkeyPatch.context() as patch:
        watch(patch, copy_folder, links=links)
        files = fastonnx.save(ours(NEW), path, **after)
    found = [model for model, _ in itertools.groupby(map(found_at, moments))]
    assert found == ["old" if before else "none", "new"]
    assert names_in(path.parent) == sorted(file.name for file in files)
    for moment in filter(os.path.exists, moments[::3]):
        expected = found_at(moment)
        again = fastonnx.save(fastonnx.load(moment), moment)
        assert not any(file.suffix == ".tmp" for file in again)
        assert found_at(moment) == expected


@CHANGES
@pytest.mark.parametrize("failure", [OSError(errno.ENOSPC, "full"), KeyboardInterrupt()], ids=repr)
def test_a_failure_at_any_file_operation_leaves_one_whole_model_and_no_litter(
    tmp_path, before, after, links, failure
):
    found = set()
    for step in itertools.count():
        path, calls = start(tmp_path / str(step), before), itertools.count()

        def fail(operation, args, is_done, step=step, calls=calls):
            # A removal that fails leaves its file, whatever a save does.
            if operation != "unlink" and next(calls) == step:
                raise type(failure)(*failure.args)

        with pytest.MonkeyPatch.context() as patch:
            watch(patch, fail, links=links)
            try:
                fastonnx.save(ours(NEW), path, **after)
            except type(failure):
                found.add(found_at(path))
            else:
                assert found_at(path) == "new"
        used = [path.name, *fastonnx.load(path).external_files()] if path.exists() else []
        assert names_in(path.parent) == sorted(used)
        assert not used or as_onnx_reads(path) in (OLD, NEW)
        if next(calls) <= step:
            break
    assert found == {"old" if before else "none", "new"}


@CHANGES
def test_a_power_cut_at_any_moment_leaves_the_old_or_the_new_model(tmp_path, before, after, links):
    """Until the folder is synced, any subset of its changes may reach the disk."""
    path = start(tmp_path / "live", before)

    def entries():
        return {file.name: file.read_bytes() for file in path.parent.iterdir()}

    durable, synced, states = entries(), set(inodes(path.parent.iterdir())), set()

    def record(operation, args, is_done):
        nonlocal durable
        if is_done and operation == "fsync":
            synced.add(os.fstat(args[0]).st_ino)
            if stat.S_ISDIR(os.fstat(args[0]).st_mode):
                durable = entries()
        elif not is_done and operation == "replace":
            assert os.stat(args[0]).st_ino in synced
        elif is_done and operation in ("replace", "unlink"):
            now = entries()
            changed = [name for name in {*now, *durable} if now.get(name) != durable.get(name)]
            # Of the changes, each alone is lost, and each alone gets through.
            for base, other in (now, durable), (durable, now):
                states.update(frozenset({**base, n: other.get(n)}.items()) for n in changed)

    with pytest.MonkeyPatch.context() as patch:
        watch(patch, record, links=links)
        fastonnx.save(ours(NEW), path, **after)
    assert durable[path.name] == path.read_bytes()
    found = set()
    for number, state in enumerate(states):
        folder = start(tmp_path / str(number), None).parent
        for name, data in state:
            if data is not None:
                (folder / name).write_bytes(data)
        found.add(found_at(folder / path.name))
    assert found == {"old" if before else "none", "new"}


@pytest.mark.parametrize("mmap", [None, True, False])
@pytest.mark.parametrize("mode", ["wb", "r+b"])
def test_a_file_object_on_the_source_gets_the_whole_model_or_no_byte(path, mode, mmap):
    fastonnx.save(ours(OLD), path)
    model = fastonnx.load(path, mmap=mmap).replace(producer_name="moves every later byte")
    expected = fastonnx.to_bytes(model)
    with path.open(mode) as file:
        if mode == "wb" and mmap is not False:
            with raises_code("source-changed", "emptied"):
                fastonnx.save(model, file)
            expected = b""
        else:
            fastonnx.save(model, file)
    assert path.read_bytes() == expected
