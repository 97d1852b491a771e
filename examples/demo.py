"""Opens a model, infers its shapes, simplifies it and halves it. The default is MiniLM."""

import os
import sys
import tempfile
import time

import numpy  # noqa: F401  (imported here so that no timing includes it)

import fastonnx
from fastonnx import Shapes, check, estimate_cost, load, save, set_precision, simplify


def timed(step, call, describe):
    start = time.perf_counter()
    result = call()
    elapsed = time.perf_counter() - start
    print(f"{step:<9}{elapsed * 1e3:8.1f} ms   {describe(result)}")
    return result


def nodes(model):
    return f"{sum(1 for _ in model.all_nodes()):,} nodes"


def megabytes(paths):
    return f"{sum(map(os.path.getsize, paths)) / 1e6:,.1f} MB"


def halve(model, target):
    return save(set_precision(model, "float16"), target)


def show(path):
    model = timed("open", lambda: load(path), lambda m: f"{megabytes([path])}, {nodes(m)}")
    shapes = timed(
        "infer", lambda: Shapes(model), lambda s: f"{len(s):,} values, {len(s.gaps)} gaps"
    )
    for output in model.graph.outputs[:4]:
        print(f"{'':23}{output.name!a}: {shapes.get(output.name)}")
    timed("cost", lambda: estimate_cost(model), lambda c: f"{c.macs:,} MACs, each free size at 1")
    small = timed("simplify", lambda: simplify(model), lambda m: f"{nodes(m)} left")
    with tempfile.TemporaryDirectory() as folder:
        target = os.path.join(folder, "half.onnx")
        timed("halve", lambda: halve(small, target), lambda p: f"{megabytes(p)} written as float16")
        timed("check", lambda: check(target, full=True), lambda r: "ok" if r.ok else "failed")


if len(sys.argv) > 1:
    source = sys.argv[1]
else:
    from huggingface_hub import hf_hub_download

    source = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")

try:
    show(source)
except (fastonnx.OnnxError, OSError) as error:
    sys.exit(str(error))
