"""Input that is built to exhaust a reader, under a cap of 1 GiB and 5 seconds of CPU."""

import gzip

import pytest

from tests.support.programs import run_python
from tests.support.wire import (
    DELIMITED,
    GROUP_END,
    GROUP_START,
    field,
    model_with_graph,
    model_with_tensor,
    nested,
    nested_graphs,
    tag,
    varint,
)

pytestmark = pytest.mark.unsanitized

# Prints the outcome of each way to read the file: "ok", or the first error's code.
READ_UNDER_CAPS = """
    import os, resource, sys
    os.environ["OPENBLAS_NUM_THREADS"] = "1"  # each of its threads reserves memory
    import fastonnx, numpy

    def load(path, limits):
        model = fastonnx.load(path, limits=limits)
        for tensor in model.graph.initializers.values():
            tensor.numpy()
        for sparse in model.graph.sparse_initializers.values():
            sparse.to_dense()

    def scan(path, limits):
        fastonnx.scan(path, limits=limits).to_dict()

    def check(path, limits):
        fastonnx.check(path, profile=fastonnx.Profile(limits=limits)).raise_for_errors()

    resource.setrlimit(resource.RLIMIT_DATA, (1 << 30, 1 << 30))
    resource.setrlimit(resource.RLIMIT_CPU, (5, 5))
    try:
        globals()[sys.argv[2]](sys.argv[1], fastonnx.Limits(max_dense_bytes=1 << 28))
        print("ok")
    except fastonnx.OnnxError as error:
        print(error.code)
"""


def nested_types():
    return model_with_graph(field(11, field(2, nested([4, 1] * 10_000))))


def nested_groups():
    return model_with_graph(tag(99, GROUP_START) * 10_000 + tag(99, GROUP_END) * 10_000)


def float_tensor(*dims):
    return field(8, "w") + field(2, 1) + b"".join(field(1, size) for size in dims)


def vast_sparse_tensor():
    values = float_tensor(1) + field(9, bytes(4))
    indices = field(2, 7) + field(1, 1) + field(9, bytes(8))
    sparse = field(1, values) + field(2, indices) + field(3, 1 << 40)
    return model_with_graph(field(2, "g") + field(15, sparse))


def gzip_bomb():
    """4 GiB of zeros as one tensor, from 4 MB: gzip members may simply follow each other."""
    size = 4 << 30
    tensor = float_tensor(size // 4) + tag(9, DELIMITED) + varint(size)
    for number in (5, 7):
        tensor = tag(number, DELIMITED) + varint(len(tensor) + size) + tensor
    return gzip.compress(tensor) + gzip.compress(bytes(1 << 24)) * 256


def call(name, output):
    return field(1, "x") + field(2, output) + field(4, name) + field(7, "local")


def fanning_functions():
    """Each function calls the next twice, so inlining would make 2**90 nodes."""
    opsets = [field(2, 20), field(1, "local") + field(2, 1)]
    relu = field(1, "x") + field(2, "y") + field(4, "Relu")
    data = valid_model(field(1, call("f0", "y"))) + field(8, opsets[1])
    for level in range(91):
        nodes = [call(f"f{level + 1}", out) for out in "ty"] if level < 90 else [relu]
        head = field(1, f"f{level}") + field(10, "local") + field(4, "x") + field(5, "y")
        body = [field(7, node) for node in nodes] + [field(9, opset) for opset in opsets]
        data += field(25, head + b"".join(body))
    return data


def colliding_names():
    """Names that agree in length, first and last bytes, and under any hash by sum or powers."""
    block = {0: "ab" * 4, 1: "ba" * 4}
    names = (
        "v" * 16 + "".join(block[i >> b & 1] for b in range(18)) + "v" * 16 for i in range(1 << 18)
    )
    nodes = (field(1, field(1, "x") + field(2, name) + field(4, "Relu")) for name in names)
    return valid_model(b"".join(nodes) + field(1, field(1, "x") + field(2, "y") + field(4, "Relu")))


def valid_model(nodes):
    typed = field(2, field(1, field(1, 1) + field(2, b"")))
    interface = field(11, field(1, "x") + typed) + field(12, field(1, "y") + typed)
    return model_with_graph(nodes + field(2, "g") + interface)


# How to make the file, and the outcomes of load, scan and check.
CASES = {
    "graphs": (lambda: nested_graphs(10_000), ["depth-limit"] * 3),
    "types": (nested_types, ["depth-limit"] * 3),
    "groups": (nested_groups, ["depth-limit"] * 3),
    "nodes": (lambda: model_with_graph(field(1, b"") * 20_000_000), ["node-limit"] * 3),
    "attributes": (
        lambda: model_with_graph(field(1, field(5, b"") * 100_000_000)),
        ["record-limit"] * 3,
    ),
    "overflow": (
        lambda: model_with_graph(field(2, "g") + field(5, float_tensor(1 << 40, 1 << 40))),
        ["bad-shape", "ok", "bad-shape"],
    ),
    "length": (lambda: tag(7, DELIMITED) + varint(1 << 60) + b"\x0a", ["truncated"] * 3),
    "elements": (
        lambda: model_with_tensor(field(2, 2) + field(1, 1 << 58) + field(9, b"x")),
        ["payload-size", "ok", None],
    ),
    "sparse": (vast_sparse_tensor, ["size-limit", "ok", "ok"]),
    "bomb.gz": (gzip_bomb, ["size-limit", None, "size-limit"]),
    "functions": (fanning_functions, ["ok"] * 3),
    "names": (colliding_names, ["ok"] * 3),
}


@pytest.mark.parametrize("name", CASES)
def test_hostile_input_gets_a_refusal_or_a_right_answer(tmp_path, name):
    make, outcomes = CASES[name]
    (tmp_path / name).write_bytes(make())
    for job, outcome in zip(["load", "scan", "check"], outcomes, strict=True):
        if outcome:
            assert (job, run_python(READ_UNDER_CAPS, tmp_path / name, job)) == (job, outcome)
    (tmp_path / name).unlink()


def test_ten_thousand_loads_leak_nothing(tmp_path):
    code = """
        import gc, os, pathlib, sys
        from contextlib import suppress
        import fastonnx
        from tests.support import memory, models, oracle

        folder = pathlib.Path(sys.argv[1])
        path = models.write(folder / "model.onnx", models.all_fields())
        (folder / "weights.bin").write_bytes(bytes(16))
        cut = path.read_bytes()[:1500]

        def use(rounds):
            for number in range(rounds):
                model = fastonnx.load(path)
                for tensor in model.all_tensors():
                    tensor.segment or tensor.numpy()
                with suppress(fastonnx.OnnxError):
                    fastonnx.load(cut)
                if number % 20 == 0:
                    oracle.touch_all(model)
                    fastonnx.to_bytes(model.replace(graph=model.graph.replace(name="edited")))
                    fastonnx.check(path), fastonnx.scan(path), list(fastonnx.stream(path))
            del model, tensor
            gc.collect()
            sys._clear_type_cache()  # it keeps the names that were looked up
            maps = pathlib.Path("/proc/self/maps").read_text().count(str(folder))
            files = len(os.listdir("/proc/self/fd"))
            return memory.anonymous_bytes(), sys.getallocatedblocks(), files, maps

        before = use(500)
        print(*(now - then for now, then in zip(use(10_000), before)))
    """
    resident, objects, files, maps = map(int, run_python(code, tmp_path).split())
    assert (files, maps) == (0, 0)
    assert objects < 400  # fewer than the rarest job ran
    assert resident < 1 << 20
