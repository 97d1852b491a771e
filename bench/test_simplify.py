"""Simplifying.

File to file, every side ends with its file on the disk, and fastonnx also syncs the folder. The
peers run with the flags of `PEERS`, and no side checks its result. A peer may take up to a minute,
so it runs five times only if those begin within three seconds. Each side gets its median.

The floor reads, writes and syncs as many bytes. The mean is against the faster peer on each model.
"""

import os
import shutil
import time
from collections import Counter
from statistics import median

import numpy as np
import onnx
import onnxsim
import onnxslim
import pytest
from onnx import TensorProto, helper

import fastonnx
from bench.floors import rewriting
from bench.test_transforms import COMMAND
from tests.support.corpus import REAL_MODELS
from tests.support.equivalence import operators
from tests.support.exports import EXPORTS, SMALL
from tests.support.models import float_value, model_of, write
from tests.support.programs import run_python

# Their fusions are on, as they are by default, and onnxsim is told to inline as we do. onnxslim
# keeps functions, whose nodes then count once however often they are called.
PEERS = {
    "onnxsim": lambda proto: onnxsim.simplify(proto, check_n=0, inline_functions=True)[0],
    "onnxslim": lambda proto: onnxslim.slim(proto, model_check=False),
}
LEFT = "nodes left: ours, onnxsim's, onnxslim's"
PEER_RUNS, PEER_SECONDS = 5, 3


def nodes_in(proto):
    return operators(fastonnx.load(proto.SerializeToString())).total()


@pytest.mark.parametrize("name", [*REAL_MODELS, "distilgpt2-torchscript"])
def test_file_to_file(table, tmp_path, name):
    source, target = EXPORTS[name].path, tmp_path / "small.onnx"

    def ours():
        fastonnx.save(fastonnx.simplify(fastonnx.load(source)), target)

    def clear():
        target.unlink(missing_ok=True)

    def peer_seconds(simplify):
        clear()
        start = time.perf_counter()
        onnx.save(simplify(onnx.load(source)), target)
        with target.open("rb") as file:
            os.fsync(file.fileno())
        return time.perf_counter() - start

    own, size = table.seconds(ours, setup=clear), target.stat().st_size
    counts, ratios = [operators(fastonnx.load(target)).total()], {}
    floor = table.seconds(lambda: rewriting(source, target, size), setup=clear)
    for peer, simplify in PEERS.items():
        times = []
        while len(times) < PEER_RUNS and sum(times) < PEER_SECONDS:
            times.append(peer_seconds(simplify))
        ratios[peer] = median(times) / own
        counts.append(operators(fastonnx.load(target)).total())
    clear()
    work = "`simplify`, file to file"
    table.rate(work, name, min(ratios.values()))
    table.add(
        work,
        name,
        fastonnx=f"{own * 1e3:,.0f} ms",
        **{f"against {peer}": f"{ratio:.1f}x" for peer, ratio in ratios.items()},
        **{LEFT: ", ".join(map(str, counts))},
        floor=f"{floor * 1e3:,.0f} ms",
        target="10x; 5x at worst",
    )


def test_nodes_left_of_the_small_exports(table):
    totals, more = Counter(), []
    for name in SMALL:
        source, counts = EXPORTS[name].path, {}
        counts["fastonnx"] = operators(fastonnx.simplify(fastonnx.load(source))).total()
        try:
            counts |= {peer: nodes_in(run(onnx.load(source))) for peer, run in PEERS.items()}
        except onnx.checker.ValidationError:  # onnxsim refuses two of onnxruntime's own files
            continue
        totals.update(counts)
        totals["exports"] += 1
        more += [name] * (counts["fastonnx"] > min(counts.values()))
    counts = ", ".join(f"{totals[side]}" for side in ("fastonnx", *PEERS))
    cells = {LEFT: f"{counts}; more of ours in: {', '.join(more) or 'none'}"}
    table.add(
        "`simplify`",
        f"{totals['exports']} small exports",
        **cells,
        target="no more, but for fusions",
    )


def huge_model(path):
    """Write 5 GB of weights that each need a Transpose. One has 1 GB, and two are equal."""
    shapes = [(32_000, 8192), *[(8192, 8192)] * 8, *[(8192, 256)] * 230]
    weights, nodes, offset = [], [], 0
    with path.with_suffix(".data").open("wb") as file:
        for i, shape in enumerate(shapes):
            keys = {"location": f"{path.stem}.data", "offset": offset, "length": 4 * np.prod(shape)}
            entries = [{"key": key, "value": str(value)} for key, value in keys.items()]
            weights.append(
                TensorProto(
                    name=f"w{i}", dims=shape, data_type=1, data_location=1, external_data=entries
                )
            )
            nodes += [helper.make_node("Transpose", [f"w{i}"], [f"t{i}"])] * (i not in (1, 2))
            nodes.append(
                helper.make_node("Mul", ["x", f"{'w' if i in (1, 2) else 't'}{i}"], [f"y{i}"])
            )
            file.seek(offset)
            file.write(np.float32(1 if i == 2 else i).tobytes())
            offset += keys["length"]
        file.truncate(offset)
    outputs = [float_value(f"y{i}", [None, None]) for i in range(len(shapes))]
    return write(path, model_of(nodes, [float_value("x", [1])], outputs, initializers=weights))


def test_memory(table, tmp_path):
    source, target = huge_model(tmp_path / "model.onnx"), tmp_path / "out" / "small.onnx"
    try:
        printed = run_python(COMMAND, "simplify", source, target)
        graph = fastonnx.load(target).graph
        assert graph.initializers["t0"].shape == (8192, 32_000)
        assert "w2" not in graph.initializers
    finally:
        shutil.rmtree(tmp_path)
    peak = f"{int(printed.split()[-1]) / 1e6:,.0f} MB"
    work = "fastonnx simplify, peak anonymous memory"
    table.add(work, "5 GB, with a tensor of 1 GB", fastonnx=peak, target="under 200 MB")
