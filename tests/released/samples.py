"""What users store, as small samples. A release writes them once, and they never change.

`python -m tests.released.samples FOLDER` writes a set with the fastonnx that is installed.
"""

import enum
import json
import os
import pickle
import sys
from collections.abc import Mapping, Set

import numpy as np

import fastonnx
from tests.support import commands, models

WEIGHT_FILES = ["weights.safetensors", "weights.npz", "weights.records"]
PROFILE = """\
extends = "embedded"
name = "board"
operators = ["Add", "MatMul", "Shape", "com.microsoft::Gelu"]
ignore = ["incomplete-node"]
max_inner_rank = 5
max_total_bytes = 1_000_000
full_check = true
static_shapes = false
finite_weights = true

[limits]
max_nodes = 5_000

[opsets]
"ai.onnx" = [11, 21]
"""


def small_model():
    b = fastonnx.GraphBuilder(opsets={"": 21})
    value = b.input("x", "float32", ["batch", 16])
    for i in range(3):
        weight = np.arange(256, dtype="f").reshape(16, 16) / 256 + i
        value = b.op("MatMul", [value, b.initializer(weight, name=f"layer.{i}/w")])
    b.output(value, "float32", ["batch", 16])
    return b.model()


def described(value):
    """Return all that an object shows under its public names, as JSON."""
    if isinstance(value, enum.Enum):
        return f"{type(value).__name__}.{value.name}"
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, fastonnx.Tensor):
        try:
            data = value.tobytes().hex()
        except fastonnx.OnnxError as error:
            data = str(error.code)
        return [value.name, str(value.dtype), list(value.shape), data]
    if isinstance(value, Mapping):
        return [[described(key), described(entry)] for key, entry in value.items()]
    if isinstance(value, Set):
        return sorted(map(described, value))
    if isinstance(value, list | tuple) and not hasattr(value, "_fields"):
        return list(map(described, value))
    shown = {name: getattr(value, name) for name in dir(value) if name[0] != "_"}
    return {"class": type(value).__name__} | {
        name: described(entry) for name, entry in shown.items() if not callable(entry)
    }


def _reachable(value, found):
    """Note the first object of each public class that can be reached from a value."""
    if type(value).__name__ in fastonnx.__all__:
        found.setdefault(type(value).__name__, value)
        inner = [getattr(value, name) for name in dir(value) if name[0] != "_"]
        inner = [] if isinstance(value, enum.Enum) else inner
    else:
        inner = value if isinstance(value, list | tuple) else ()
    for entry in [*inner, *(value.values() if isinstance(value, Mapping) else ())]:
        _reachable(entry, found)


def _objects():
    small = small_model()
    full = models.all_fields()
    del full.graph.initializer[:]  # some are external or segments, which hold no data here
    profile = fastonnx.Profile.load("profile.toml")
    finding = fastonnx.check(b"\xff").diagnostics[0]
    errors = [getattr(fastonnx, name) for name in fastonnx.__all__ if name.endswith("Error")]
    other = fastonnx.attach_weights(small, {"layer.0/w": np.ones((16, 16), "f")}, strict=False)
    found = {}
    roots = [
        small,
        fastonnx.load(full.SerializeToString()),
        fastonnx.Type(denotation="TENSOR"),
        fastonnx.Segment(2, 4),
        fastonnx.ExternalData("m.data", 64, 1024),
        fastonnx.check(small, profile=profile.replace(operators=["Add"])),
        profile,
        finding.code.category,
        list(fastonnx.scan_many(["sharded.onnx"])),
        list(fastonnx.stream("aligned.onnx")),
        fastonnx.diff(small, other),
        fastonnx.estimate_cost(small, dims={"batch": 2}),
        fastonnx.partition(small, fastonnx.assign_by_weight(small, 1024)),
        [error(finding) for error in errors],
    ]
    _reachable(roots, found)
    return found


def _other_forms():
    """Return what is pickled in another way than the public classes' own samples."""
    b = fastonnx.GraphBuilder(opsets={"": 21, "custom": 1})
    b.output(b.op("Mystery", [b.input("x", shape=[2])], domain="custom"), "float32")
    cost = fastonnx.estimate_cost(b.model())
    return {
        "Tensor.external": fastonnx.load("sharded.onnx").graph.initializers["layer.1/w"],
        "Cost.nodes": list(cost.nodes),
        "Cost.unknown": list(cost.unknown),
    }


def write(folder):
    os.makedirs(f"{folder}/pickles")
    os.chdir(folder)
    model = small_model()
    fastonnx.save(model, "plain.onnx")
    fastonnx.save(model, "sharded.onnx", external_data=True, max_shard_bytes=2048)
    fastonnx.save(model, "aligned.onnx", align=64)
    structure, weights = fastonnx.split_weights(model)
    fastonnx.save(structure, "structure.onnx")
    for name in WEIGHT_FILES:
        fastonnx.save_weights(weights, name)
    with open("profile.toml", "w") as file:
        file.write(PROFILE)
    commands.run("partition", "plain.onnx", "parts", "--max-weights", "1024")
    contents = {}
    for name, value in sorted((_objects() | _other_forms()).items()):
        with open(f"pickles/{name}.pickle", "wb") as file:
            pickle.dump(value, file)
        contents[name] = described(value)
    with open("pickles.json", "w") as file:
        rows = (f"{json.dumps(name)}: {json.dumps(entry)}" for name, entry in contents.items())
        file.write("{\n" + ",\n".join(rows) + "\n}\n")


if __name__ == "__main__":
    write(sys.argv[1])
