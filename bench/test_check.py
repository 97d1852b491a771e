"""Checking a file.

onnx's checker parses every weight, and `check` reads only typed integers. Neither runs shape
inference. Both get a path, with the file in the page cache.
"""

import subprocess
import sys
from functools import partial

import onnx
import pytest

import fastonnx
from bench.floors import Floors
from tests.support import corpus, models
from tests.support.commands import environment
from tests.support.wire import field

_PEAK_GROWTH = """
import re, sys
from fastonnx import check
def peak():
    return int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]) * 1024
check(sys.argv[1])
before = peak()
assert check(sys.argv[2]).ok
print(peak() - before)
"""


def write_chain(folder, length):
    """Write what `models.chain` gives, without making a million protobuf objects."""
    shell = models.model_of([], [models.float_value("v0")], [models.float_value(f"v{length}")])
    nodes = b"".join(
        field(1, field(1, f"v{i}") + field(2, f"v{i + 1}") + field(3, f"n{i}") + field(4, "Relu"))
        for i in range(length)
    )
    graph = field(7, nodes + shell.graph.SerializeToString())
    shell.ClearField("graph")
    path = folder / f"chain{length}.onnx"
    path.write_bytes(shell.SerializeToString() + graph)
    return path


def passes(path):
    assert fastonnx.check(path).ok


def compare(table, work, subject, path):
    peers = {"onnx": lambda: onnx.checker.check_model(path)}
    floor = partial(Floors(path).load, path)
    table.compare(work, subject, lambda: passes(path), peers, floor=floor, target="10x")


@pytest.mark.parametrize("name", corpus.REAL_MODELS)
def test_real_model(table, name):
    compare(table, "`check`", name, corpus.real_model(name))


def test_chain(table, tmp_path):
    compare(table, "check, no weights", "100,000 nodes", write_chain(tmp_path, 100_000))


def test_growth(table, tmp_path):
    tiny, *paths = (write_chain(tmp_path, length) for length in (1, 100_000, 1_000_000))
    seconds = [table.seconds(lambda path=path: passes(path)) for path in paths]
    command = [sys.executable, "-c", _PEAK_GROWTH, tiny]
    peaks = [int(subprocess.check_output([*command, path], env=environment())) for path in paths]
    for work, (small, large), text in (
        ("time", seconds, f"{seconds[1] * 1e3:,.2f} ms"),
        ("peak memory", peaks, f"{peaks[1] / 1e6:,.1f} MB"),
    ):
        growth = {"times 100,000 nodes": f"{large / small:.1f}"}
        table.add(work, "1,000,000 nodes", fastonnx=text, **growth, target="at most 15")
