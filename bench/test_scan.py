"""Scanning and streaming."""

import os
import shutil
from collections import deque
from functools import partial

import onnx
import pytest

import fastonnx
from bench.floors import NEAR_FLOOR, Floors
from bench.subjects import cached
from tests.support import corpus, huge
from tests.support.programs import run_python
from tests.support.servers import serving

SCAN_IN_A_NEW_PROCESS = """
    import sys
    import fastonnx

    summary = fastonnx.scan(sys.argv[1])
    # The peak of all resident memory, less what files back now, bounds the anonymous peak.
    kib = {line.split(":")[0]: line.split()[1:2] for line in open("/proc/self/status")}
    print((int(*kib["VmHWM"]) - int(*kib["RssFile"])) * 1024)
"""


@pytest.mark.parametrize("name", corpus.REAL_MODELS)
def test_scan(table, name):
    path = cached(corpus.real_model(name))
    peers = {"onnx.load": lambda: onnx.load(path)}
    ours, floor = partial(fastonnx.scan, path), partial(Floors(path).scan, path)
    table.compare("`scan`", name, ours, peers, floor=floor, target=NEAR_FLOOR, rounds=21)


def _bytes_read_from_disk():
    with open("/proc/self/io") as lines:
        return next(int(line.split()[1]) for line in lines if line.startswith("read_bytes"))


def test_scan_with_a_cold_page_cache(table, tmp_path):
    # A copy, as the pages of a file that any process has mapped would stay in the cache.
    path = shutil.copy(corpus.real_model("kokoro"), tmp_path)
    fastonnx.scan(path)  # imports come from the disk too
    with open(path, "rb") as file:
        os.fsync(file.fileno())
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    before = _bytes_read_from_disk()
    size = fastonnx.scan(path).file_size
    read = _bytes_read_from_disk() - before
    os.remove(path)
    assert read, "the temporary folder is not on a disk; pass --basetemp"
    result = f"reads {read / size:.1%} of the file"
    table.add("scan, cold page cache", "kokoro", result=result, target="under 5%")


def test_scan_over_http(table):
    path = corpus.real_model("kokoro")
    with serving(path.parent) as server:
        summary = fastonnx.scan(f"{server.url}/{path.name}")
    assert summary == fastonnx.scan(path)
    result = (
        f"fetches {server.bytes_sent / summary.file_size:.1%} of the file; "
        f"requests: {len(server.requests)}; connections: {len(server.connections)}"
    )
    table.add("scan over HTTP", "kokoro", result=result, target="under 10%; 250 requests")


@pytest.mark.parametrize("name", corpus.REAL_MODELS)
def test_stream_from_a_pipe(table, name):
    path, buffer = corpus.real_model(name), bytearray(1 << 20)

    def decode():
        with huge.piped(path) as pipe:
            deque(fastonnx.stream(pipe), 0)

    def read():
        with huge.piped(path) as pipe:
            while pipe.raw.readinto(buffer):
                pass

    own, floor = table.seconds(decode), table.seconds(read)
    result = f"takes {own / floor:.2f}x as long as reading the pipe"
    table.add("stream", name, fastonnx=f"{own * 1e3:,.2f} ms", result=result, target="1.5x")


@pytest.mark.parametrize(
    ("subject", "write", "count"),
    [
        ("100 GB in 10 data files", huge.external_model, 25_000_000),
        ("5 GB in one file", huge.inline_model, 1_250_000),
    ],
)
@pytest.mark.parametrize("depth", [6, 1])
def test_scan_of_a_huge_model(table, tmp_path, subject, write, count, depth):
    """Each has 1,000 weights, and a tiny one is four floats.

    MiniLM has six nodes for each weight. One is the worst case: a large inline weight costs a
    read call, and there is little other work beside it.
    """
    subject += f", {depth * 1000:,} nodes"
    large, tiny = (
        write(tmp_path / "large.onnx", 1000, count, depth),
        write(tmp_path / "tiny.onnx", 1000, 4, depth),
    )
    own = table.seconds(lambda: fastonnx.scan(large), rounds=31)
    floor = table.seconds(lambda: fastonnx.scan(tiny), rounds=31)
    memory = int(run_python(SCAN_IN_A_NEW_PROCESS, large))
    result = (
        f"takes {own / floor:.2f}x as long as with tiny weights; "
        f"{memory / 1e6:.0f} MB anonymous in the whole process"
    )
    table.add("scan", subject, fastonnx=f"{own * 1e3:,.2f} ms", result=result, target="2x; 64 MB")
