"""Remote files, on a link with 30 ms of delay and 50 MB/s."""

import filecmp
import os
from contextlib import nullcontext
from urllib.request import urlopen

import pytest

import fastonnx
from tests.support import corpus
from tests.support.servers import serving


@pytest.fixture(params=corpus.REAL_MODELS)
def link(request):
    """A real model's name, its path, and the server that has it at the far end of the link."""
    path = corpus.real_model(request.param)
    with serving(path.parent, delay=0.03, rate=50e6) as server:
        yield request.param, path, server


def _download(url, target=None):
    """Fetch a file in one request, and drop its bytes or have them on the disk."""
    buffer = memoryview(bytearray(1 << 20))
    with urlopen(url) as response, open(target, "wb") if target else nullcontext() as file:
        while count := response.readinto(buffer):
            if file:
                file.write(buffer[:count])
        if file:
            file.flush()
            os.fsync(file.fileno())


def _add(table, work, link, ours, plain, target):
    name, path, server = link

    def counted():
        server.reset()
        ours()

    floor, own = table.seconds(plain, rounds=1), table.seconds(counted, rounds=3)
    cells = {
        "fastonnx": f"{own:.2f} s",
        "plain download": f"{floor:.2f} s",
        "times as long": f"{own / floor:.2f}x",
        "requests": str(len(server.requests)),
        "fetched": f"{server.bytes_sent / path.stat().st_size:.0%}",
    }
    table.add(work, name, **cells, target=target)


def test_scan(table, link):
    name, path, server = link
    url, expected = f"{server.url}/{path.name}", fastonnx.scan(path)

    def scan():
        assert fastonnx.scan(url) == expected

    target = "0.7x" if name == "kokoro" else "1.2x"
    _add(table, "`scan`", link, scan, lambda: _download(url), target)


def test_save(table, link, tmp_path):
    _, path, server = link
    url, saved = f"{server.url}/{path.name}", tmp_path / "saved.onnx"
    model = fastonnx.load(url)
    sides = lambda: fastonnx.save(model, saved), lambda: _download(url, saved)
    _add(table, "`save`, after `load`", link, *sides, "1.3x")
    assert filecmp.cmp(saved, path, shallow=False)
    saved.unlink()
