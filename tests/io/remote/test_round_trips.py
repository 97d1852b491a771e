from threading import Barrier

import pytest

import fastonnx
from fastonnx.io.read_ahead import Link
from tests.support.models import random_weights


def _link(delay, rate, waits=3):
    link = Link()
    for noise in range(waits):
        link.note_wait(delay * (1 + noise))
    link.note_transfer(rate, 1.0)
    return link


def test_the_reach_is_what_the_link_carries_in_its_shortest_delay():
    assert _link(0.03, 50_000_000).reach == 1_500_000
    assert _link(0.2, 1_000_000).reach == 200_000


@pytest.mark.parametrize(("delay", "waits"), [(0.001, 1000), (0.5, 1), (0.01, 3)])
def test_a_fast_link_or_a_few_slow_answers_start_no_read_ahead(delay, waits):
    link = _link(delay, 10**9, waits)
    assert (link.reach, link.read_size(0)) == (0, 1 << 16)


def test_a_slow_link_reads_through_small_weights_and_jumps_large_ones(server):
    data = random_weights([80_000] * 40 + [20_000_000] + [80_000] * 40)
    (server.folder / "m.onnx").write_bytes(data)
    server.delay, server.rate = 0.05, 20e6
    assert fastonnx.scan(f"{server.url}/m.onnx") == fastonnx.scan(data)
    assert len(server.requests) < 20
    assert server.bytes_sent < len(data) * 0.7


def test_a_scan_asks_about_its_data_files_all_at_once(server, tmp_path):
    model = fastonnx.load(random_weights([2000] * 4))
    fastonnx.save(model, tmp_path / "m.onnx", external_data=True, max_shard_bytes=2000)
    together = Barrier(4, timeout=10)
    server.hook = lambda r: r.path != "/m.onnx" and together.wait() < 0
    assert fastonnx.scan(f"{server.url}/m.onnx") == fastonnx.scan(tmp_path / "m.onnx")


def test_a_save_in_another_order_merges_its_ranges_and_skips_long_gaps(server, tmp_path):
    data = random_weights([1000] * 30 + [3_000_000] + [1000] * 30)
    (tmp_path / "m.onnx").write_bytes(data)
    weights = fastonnx.load(f"{server.url}/m.onnx").graph.initializers
    chosen = {name: weights[name] for name in reversed(list(weights)) if name != "w30"}
    server.reset()
    fastonnx.save_weights(chosen, tmp_path / "w.safetensors")
    assert (len(server.requests), server.bytes_sent < 70_000) == (2, True)
    saved, local = fastonnx.load_weights(tmp_path / "w.safetensors"), fastonnx.load(data)
    assert all(saved[name].tobytes() == local.graph.initializers[name].tobytes() for name in chosen)


def test_a_save_of_several_batches_is_exact(server, tmp_path):
    data = random_weights([700, 9_000_000, 600, 20_000_000, 5_000_000])
    (tmp_path / "m.onnx").write_bytes(data)
    fastonnx.save(fastonnx.load(f"{server.url}/m.onnx"), tmp_path / "out.onnx")
    assert (tmp_path / "out.onnx").read_bytes() == data
