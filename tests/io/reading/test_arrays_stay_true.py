"""Arrays keep their bytes, whatever happens to their file."""

import fcntl
import os
import pickle
import resource
import subprocess
import sys
import threading
import time
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import fastonnx
from fastonnx._core.memory import disk_file
from fastonnx.io.reading import disk
from tests.support import models
from tests.support.errors import raises_code
from tests.support.programs import run_python
from tests.support.saving import as_onnx_reads, contents, hollow, names_in, ours, weighted

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="looks at leases and /proc")

WEIGHTS = {f"w{i}": np.arange(n, dtype="f") + i + 1 for i, n in enumerate([70_001, 3, 9000, 500])}
PROTO = models.model_of(initializers=[numpy_helper.from_array(w, n) for n, w in WEIGHTS.items()])


@pytest.fixture
def path(tmp_path):
    path = models.write(tmp_path / "m.onnx", PROTO)
    os.utime(path, (0, 0))  # so that any rewrite shows, however coarse the clock
    return path


@pytest.fixture
def guard_limits():
    before = disk_file.set_guard_limits(0, 0, 0)
    yield disk_file.set_guard_limits
    disk_file.set_guard_limits(*before)


def arrays_of(path, **options):
    return {n: t.numpy() for n, t in fastonnx.load(path, **options).graph.initializers.items()}


def assert_true(arrays):
    assert arrays
    for name, array in arrays.items():
        np.testing.assert_array_equal(array, WEIGHTS[name])


def file_behind(array):
    """Return the name of what is mapped at an array's address."""
    for line in Path("/proc/self/maps").read_text().splitlines():
        start, end = (int(address, 16) for address in line.split()[0].split("-"))
        if start <= array.ctypes.data < end:
            return "".join(line.split(maxsplit=5)[5:])
    raise AssertionError("the array is not mapped")


def overwrite(path):
    with path.open("r+b") as file:
        file.write(bytes(path.stat().st_size))


REWRITES = {
    "onnx.save": lambda path: onnx.save(weighted(), path),
    "cp": lambda path: subprocess.run(["cp", __file__, path], check=True, timeout=20),
    "truncate": lambda path: os.truncate(path, 0),
    "overwrite": overwrite,
    "renamed first": lambda path: overwrite(path.rename(path.with_name("moved"))),
}


@pytest.mark.parametrize("rewrite", REWRITES.values(), ids=REWRITES)
@pytest.mark.parametrize("kind", ["model", "data", "safetensors", "npz", "records"])
@pytest.mark.parametrize("guarded", [True, False])
def test_arrays_outlast_a_rewrite_and_unread_tensors_raise(path, kind, rewrite, guarded):
    file = path if kind == "model" else path.with_name(f"m.onnx.{kind}")
    if kind == "data":
        fastonnx.save(ours(PROTO), path, external_data=True, size_threshold=0)
    elif kind != "model":
        fastonnx.save_weights(WEIGHTS, file)
    os.utime(file, (0, 0))
    with file.open("rb" if guarded else "r+b"):  # a writer rules a lease out
        if kind in ("model", "data"):
            tensors = fastonnx.load(path).graph.initializers
        else:
            tensors = fastonnx.load_weights(file)
        arrays = {name: tensors[name].numpy() for name in ("w0", "w1", "w3")}
    assert (file_behind(arrays["w0"]) == str(file)) == guarded
    rewrite(file)
    assert_true(arrays)
    with raises_code("source-changed"):
        tensors["w2"].numpy()


def test_a_slice_of_an_array_is_guarded_after_all_else_has_gone(path):
    part = arrays_of(path)["w0"][60_000:]
    os.truncate(path, 0)
    np.testing.assert_array_equal(part, WEIGHTS["w0"][60_000:])


def test_two_loads_of_one_file_object_are_guarded_apart(path):
    with path.open("rb") as file:
        first, second = arrays_of(file), arrays_of(file)
        del first
        overwrite(path)
    assert_true(second)


def test_a_writer_that_writes_nothing_leaves_the_model_readable(path):
    model = fastonnx.load(path)
    path.open("r+b").close()
    fastonnx.save(model, path)
    assert_true({name: tensor.numpy() for name, tensor in model.graph.initializers.items()})


def test_a_writer_that_restores_the_time_is_noticed(path):
    tensor = fastonnx.load(path).graph.initializers["w0"]
    overwrite(path)
    os.utime(path, (0, 0))
    with raises_code("source-changed"):
        tensor.numpy()


def test_a_writer_that_does_not_wait_gets_in_when_it_tries_again(path):
    arrays = arrays_of(path)
    for _ in range(2000):
        try:
            os.close(os.open(path, os.O_WRONLY | os.O_TRUNC | os.O_NONBLOCK))
            break
        except BlockingIOError:
            time.sleep(0.01)
    assert path.stat().st_size == 0
    assert_true(arrays)


def test_no_lease_outlasts_the_last_array(path):
    arrays_of(path)
    os.close(os.open(path, os.O_WRONLY | os.O_NONBLOCK))
    assert str(path) not in Path("/proc/self/maps").read_text()


def test_a_writer_may_hold_the_gil_and_no_signal_is_handled(path):
    script = """
        import ctypes, os, signal, sys, fastonnx
        for number in signal.SIGURG, signal.SIGIO:
            signal.signal(number, lambda *_: print("handled"))
        array = fastonnx.load(sys.argv[1]).graph.initializers["w0"].numpy()
        print(ctypes.PyDLL(None).truncate(os.fsencode(sys.argv[1]), ctypes.c_long(0)), array[-1])
    """
    assert run_python(script, path, timeout=30) == "0 70001.0"


def test_threads_that_read_during_rewrites_get_old_bytes_or_an_error(path):
    data, outcomes = path.read_bytes(), set()

    def read(tensor, held):
        try:
            while True:
                outcomes.add(np.array_equal(tensor.numpy(), held) and held[-1] == 70_001)
        except fastonnx.OnnxError as error:
            outcomes.add(error.code)

    for _ in range(15):
        path.write_bytes(data)
        tensor = fastonnx.load(path).graph.initializers["w0"]
        threads = [threading.Thread(target=read, args=(tensor, tensor.numpy())) for _ in range(2)]
        for thread in threads:
            thread.start()
        path.write_bytes(bytes(len(data)))
        for thread in threads:
            thread.join()
    assert outcomes == {True, "source-changed"}


def test_a_save_writes_the_batch_that_it_holds_unchanged(path):
    data, written = path.read_bytes(), []

    class Target:
        def write(self, part):
            os.truncate(path, 0)
            written.append(bytes(part))

    with raises_code("source-changed"):
        fastonnx.save(fastonnx.load(path), Target())
    assert b"".join(written) == data


def test_jobs_that_start_after_a_rewrite_raise(path):
    model = fastonnx.load(path)
    tensor = model.graph.initializers["w0"]
    lazy = fastonnx.Tensor.lazy(tensor.numpy, tensor.dtype, tensor.shape)
    overwrite(path)
    for job in (lambda: pickle.dumps(model), lambda: fastonnx.to_bytes(model), lazy.numpy):
        with raises_code("source-changed"):
            job()


def test_a_session_starts_anew_with_the_old_weights(tmp_path):
    path = models.write(tmp_path / "m.onnx", weighted())
    session = fastonnx.interop.inference_session(fastonnx.load(path))
    feeds = {"x": np.zeros(session.get_inputs()[0].shape, "f")}
    before = session.run(None, feeds)
    os.truncate(path, 0)
    session.set_providers(["CPUExecutionProvider"])
    np.testing.assert_array_equal(session.run(None, feeds), before)


@pytest.mark.parametrize("disk_seconds", [25, 0])
def test_large_views_move_to_disk_unless_that_is_too_slow(path, guard_limits, disk_seconds):
    guard_limits(1 << 40, 1000, disk_seconds)
    arrays = arrays_of(path)
    os.truncate(path, 0)
    assert_true(arrays)
    assert file_behind(arrays["w0"]).endswith("(deleted)") == bool(disk_seconds)
    assert names_in(path.parent) == ["m.onnx"]


@pytest.mark.parametrize("in_memory", [0, 1 << 40])
def test_only_what_is_viewed_is_copied(tmp_path, guard_limits, in_memory):
    guard_limits(1 << 40, in_memory, 25)
    tensors = fastonnx.load(hollow(tmp_path, 1 << 10, 1 << 26)).graph.initializers  # 64 GiB
    array = tensors["w1000"].numpy()
    os.truncate(tmp_path / "hollow.bin", 0)
    assert not array.any()


def test_what_could_not_be_copied_in_time_is_copied_at_once(path, guard_limits):
    guard_limits(1000, 160_000, 25)
    arrays = arrays_of(path)
    assert file_behind(arrays["w1"]) == str(path)
    assert file_behind(arrays["w0"]).endswith("(deleted)")
    assert str(path.parent) not in file_behind(arrays["w3"])
    assert file_behind(arrays_of(path, mmap=True)["w0"]) == str(path)
    os.truncate(path, 0)
    assert_true(arrays)


def test_mmap_true_views_a_file_that_cannot_be_guarded(path):
    with path.open("r+b"):
        assert file_behind(arrays_of(path, mmap=True)["w0"]) == str(path)


def test_a_sealed_file_is_viewed_without_a_lease():
    with open(os.memfd_create("sealed", os.MFD_ALLOW_SEALING), "r+b", buffering=0) as file:
        file.write(PROTO.SerializeToString())
        file.seek(0)
        fcntl.fcntl(file, fcntl.F_ADD_SEALS, fcntl.F_SEAL_WRITE | fcntl.F_SEAL_SHRINK)
        arrays = arrays_of(file)
    assert "memfd:sealed" in file_behind(arrays["w0"])
    assert_true(arrays)


HOLD = """
        import os, resource, sys, fastonnx
        path = sys.argv[1]
        array = fastonnx.load(path).graph.initializers["w0"].numpy()
"""


@pytest.mark.parametrize(
    "parent",
    ["os.wait()", "del array; os.wait()", "os._exit(0)", "os.truncate(path, 5); print(array[-1])"],
)
@pytest.mark.parametrize("descriptors", [1024, 0])
def test_a_forked_child_keeps_its_arrays(path, parent, descriptors):
    script = f"""{HOLD}
        import time
        reader, writer = os.pipe()
        resource.setrlimit(resource.RLIMIT_NOFILE, ({descriptors}, 1024))
        if os.fork():
            os.close(writer) if "wait" in {parent!r} else None
            {parent}
            sys.exit()
        os.close(writer)
        os.read(reader, 1)  # until the parent waits or has gone
        if os.fork() == 0:
            os.truncate(path, 0)
        else:
            os.wait()
        print(array[-1])
    """
    assert run_python(script, path, timeout=30).split() == ["70001.0"] * (2 + ("print" in parent))


def test_arrays_outlast_the_closing_of_all_descriptors(path):
    script = f"""{HOLD}
        os.closerange(3, 100)
        os.truncate(path, 0)
        print(array[-1])
    """
    assert run_python(script, path, timeout=30) == "70001.0"


def test_arrays_stay_true_while_the_interpreter_ends(path):
    script = f"""{HOLD}
        class Last:
            def __del__(self, truncate=os.truncate, write=os.write, path=path, array=array.data):
                truncate(path, 0)
                write(1, b"%d" % array.cast("B")[-1])

        last = Last()
    """
    assert run_python(script, path, timeout=30) == str(WEIGHTS["w0"].tobytes()[-1])


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can become another user")
def test_a_file_of_another_user_is_read_and_an_earlier_lease_still_ends(path):
    script = f"""{HOLD}
        os.chmod(path, 0o666)
        with open(path, "rb") as file:
            os.seteuid(65534)
            foreign = fastonnx.load(file).graph.initializers["w0"].numpy()
            os.truncate(f"/proc/self/fd/{{file.fileno()}}", 0)
        print(array[-1], foreign[-1])
    """
    assert run_python(script, path, timeout=30) == "70001.0 70001.0"


@pytest.mark.parametrize("mmap", [None, True])
def test_a_file_beyond_the_descriptors_is_read_by_its_path(path, monkeypatch, mmap):
    monkeypatch.setattr(disk, "descriptor_limit", lambda: 0)
    before = disk_file.descriptors_in_use()
    tensor = fastonnx.load(path, mmap=mmap).graph.initializers["w0"]
    array = tensor.numpy()
    assert_true({"w0": array})
    assert disk_file.descriptors_in_use() <= before
    assert (file_behind(array) == str(path)) == bool(mmap)
    overwrite(path if mmap else path.rename(path.with_name("moved")))
    with raises_code("source-changed"):
        tensor.numpy()
    assert mmap or np.array_equal(array, WEIGHTS["w0"])


@pytest.mark.parametrize("linked", [False, True])
def test_a_model_beyond_the_descriptors_outlasts_a_save_over_it(tmp_path, monkeypatch, linked):
    monkeypatch.setattr(disk, "descriptor_limit", lambda: 0)
    path, expected = tmp_path / "m.onnx", contents(ours(weighted()))
    fastonnx.save(ours(weighted()), path, external_data=True, size_threshold=0)
    if linked:
        os.link(tmp_path / "m.onnx.data", tmp_path / "link")
    model = fastonnx.load(path)
    fastonnx.save(model, path, external_data=False)
    if linked:
        os.truncate(tmp_path / "link", 0)
    assert contents(model) == expected
    assert as_onnx_reads(path)


def test_a_load_needs_only_one_free_descriptor(path):
    before = resource.getrlimit(resource.RLIMIT_NOFILE)
    with ExitStack() as stack:
        stack.callback(resource.setrlimit, resource.RLIMIT_NOFILE, before)
        resource.setrlimit(resource.RLIMIT_NOFILE, (1024, before[1]))
        files = []
        with pytest.raises(OSError, match="Too many"):
            files.extend(stack.enter_context(path.open("rb")) for _ in range(1024))
        files.pop().close()
        arrays = arrays_of(path)
    os.truncate(path, 0)
    assert_true(arrays)
