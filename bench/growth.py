"""Long chains of nodes, and how the time and the memory of a job grow with their length."""

import subprocess
import sys

import fastonnx
from tests.support import models
from tests.support.commands import environment
from tests.support.wire import field

_PEAK_GROWTH = """
import re, sys, fastonnx
def peak():
    return int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]) * 1024
def run(path):
    exec(sys.argv[1])
run(sys.argv[2])
before = peak()
run(sys.argv[3])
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


def add_growth(table, folder, statement):
    """Add rows for a statement about `path`, on ten times 100,000 nodes."""
    tiny, *paths = (write_chain(folder, length) for length in (1, 100_000, 1_000_000))
    scopes = [{"fastonnx": fastonnx, "path": path} for path in paths]
    seconds = [table.seconds(lambda scope=scope: exec(statement, scope)) for scope in scopes]
    command = [sys.executable, "-c", _PEAK_GROWTH, statement, tiny]
    peaks = [int(subprocess.check_output([*command, path], env=environment())) for path in paths]
    for work, (small, large), text in (
        ("time", seconds, f"{seconds[1] * 1e3:,.2f} ms"),
        ("peak memory", peaks, f"{peaks[1] / 1e6:,.1f} MB"),
    ):
        growth = {"times 100,000 nodes": f"{large / small:.1f}"}
        table.add(work, "1,000,000 nodes", fastonnx=text, **growth, target="at most 15")
