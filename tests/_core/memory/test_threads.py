"""Large payloads are decoded by several threads."""

import threading

import numpy as np
import pytest
from onnx import TensorProto, numpy_helper

import fastonnx
from fastonnx._core.memory import threads
from tests.support import models
from tests.support.errors import raises_code
from tests.support.oracle import assert_same
from tests.support.wire import field

MIB = 1 << 20


@pytest.fixture(autouse=True)
def helpers(monkeypatch):
    """Give the process three CPUs, and list the threads that it starts."""
    started, start = [], threading.Thread.start
    monkeypatch.setattr(threads, "usable_cpus", lambda: 3)
    monkeypatch.setattr(threading.Thread, "start", lambda self: (started.append(self), start(self)))
    return started


def int64_tensor(count, *runs):
    data = b"".join(field(7, run) for run in runs)
    return fastonnx.load_tensor(field(1, count) + field(2, TensorProto.INT64) + data)


@pytest.mark.parametrize(
    ("name", "count"),
    [
        ("INT8", 1_200_001),
        ("FLOAT16", 2_400_001),
        ("INT32", 900_001),
        ("INT64", 700_001),
        ("FLOAT6E2M3", 6_300_001),
        ("INT4", 8_500_001),
        ("UINT2", 17_000_001),
    ],
)
def test_threads_decode_as_onnx_does(helpers, name, count):
    array = models.random_array(getattr(TensorProto, name), (count,))
    for proto in (models.typed_tensor(array), numpy_helper.from_array(array)):
        assert_same(fastonnx.load_tensor(proto.SerializeToString()), proto)
    assert helpers
    assert not any(helper.is_alive() for helper in helpers)


def test_short_and_long_runs_keep_their_order():
    runs = [b"\1" * 3, b"\2" * 5 * MIB, b"\3", b"\4" * 4 * MIB]
    array = int64_tensor(9 * MIB + 4, *runs).numpy()
    assert np.array_equal(array, np.frombuffer(b"".join(runs), np.uint8))


@pytest.mark.parametrize("before", range(12))
def test_a_long_varint_is_judged_whole_wherever_the_run_is_cut(before):
    def around(varint):
        run = (b"\0" * (2 * MIB - before) + varint).ljust(4 * MIB, b"\0")
        return int64_tensor(4 * MIB - len(varint) + 1, run)

    array = around(b"\xff" * 9 + b"\1").numpy()
    assert (array[2 * MIB - before], np.count_nonzero(array)) == (-1, 1)
    with raises_code("bad-varint"):
        around(b"\xff" * 10 + b"\1").numpy()


def test_a_small_tensor_starts_no_thread(helpers):
    assert int64_tensor(MIB, b"\1" * MIB).numpy().sum() == MIB
    assert not helpers


def test_the_caller_does_all_where_no_thread_can_start(monkeypatch):
    def refuse(self):
        raise RuntimeError("can't start new thread")

    monkeypatch.setattr(threading.Thread, "start", refuse)
    assert int64_tensor(6 * MIB, b"\1" * 6 * MIB).numpy().sum() == 6 * MIB
