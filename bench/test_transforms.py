"""Cutting graphs.

File to file, both sides end with their file on the disk, and start with no file at the target.
"""

import os
import shutil
from functools import partial

import onnx
import pytest

import fastonnx
from tests.support.corpus import real_model
from tests.support.huge import external_model
from tests.support.models import chain, float_value, write
from tests.support.programs import run_python
from tests.support.wire import field

MIDDLE = "/encoder/layer.2/output/LayerNorm/Add_1_output_0"
HALVES = {
    "first": (["input_ids", "attention_mask", "token_type_ids"], [MIDDLE]),
    "second": ([MIDDLE, "attention_mask"], ["last_hidden_state"]),
}
LAYERS, FLOATS = 100, 12_500_000

COMMAND = """
    import sys
    from fastonnx.cli.main import main
    from tests.support.memory import watch_peak

    peak = watch_peak()
    assert main(sys.argv[1:]) == 0
    print(peak())
"""


@pytest.mark.parametrize("half", HALVES)
def test_extract_half_of_minilm(table, tmp_path, half):
    source, target = real_model("minilm"), tmp_path / "half.onnx"
    inputs, outputs = HALVES[half]

    def ours():
        fastonnx.save(fastonnx.extract(fastonnx.load(source), inputs, outputs), target)

    def with_onnx():
        # Its checker is off: ours does not run either.
        onnx.utils.extract_model(source, target, inputs, outputs, check_model=False)
        with target.open("rb") as file:
            os.fsync(file.fileno())

    table.compare(
        "extract, file to file",
        f"{half} half of MiniLM",
        ours,
        {"onnx": with_onnx},
        target="5x",
        setup=lambda: target.unlink(missing_ok=True),
    )


@pytest.mark.parametrize(
    ("command", "target", "options", "layers"),
    [
        ("extract", "half.onnx", ["--outputs", f"v{LAYERS // 2}"], LAYERS // 2),
        ("partition", "", ["--max-weights", "1GB"], LAYERS),
    ],
)
def test_memory(table, tmp_path, command, target, options, layers):
    source, folder = external_model(tmp_path / "model.onnx", LAYERS, FLOATS), tmp_path / "out"
    proto = onnx.load(source, load_external_data=False)
    proto.graph.input.append(float_value("v0", [FLOATS]))
    proto.graph.output.append(float_value(f"v{LAYERS}", [FLOATS]))
    try:
        printed = run_python(COMMAND, command, write(source, proto), folder / target, *options)
        written = sum(file.stat().st_size for file in folder.iterdir())
    finally:
        shutil.rmtree(tmp_path)
    assert written > layers * FLOATS * 4
    peak = f"{int(printed.split()[-1]) / 1e6:,.0f} MB"
    work = f"fastonnx {command}, peak anonymous memory"
    table.add(work, "5 GB", fastonnx=peak, target="under 100 MB")


def ladder(count):
    """Return the bytes of a model whose nodes each add the last value and the tenth before."""
    empty = chain(0)
    empty.graph.output[0].name = f"v{count}"
    graph = empty.graph.SerializeToString()
    empty.ClearField("graph")
    nodes = (
        field(1, f"v{i}") + field(1, f"v{max(i - 10, 0)}") + field(2, f"v{i + 1}") + field(4, "Add")
        for i in range(count)
    )
    return empty.SerializeToString() + field(7, b"".join(field(1, node) for node in nodes) + graph)


@pytest.fixture(scope="module")
def ladders():
    return {count: ladder(count) for count in (100_000, 1_000_000)}


def dataflow(model, count):
    assert len(fastonnx.Dataflow(model.graph).sorted_nodes()) == count


def extract(model, count):
    assert len(fastonnx.extract(model, ["v0"], [f"v{count // 2}"]).graph.nodes) == count // 2


def partition(model, count):
    assert len(fastonnx.partition(model, lambda node: int(node.outputs[0][1:]) // 1001)) > 99


@pytest.mark.parametrize("work", [dataflow, extract, partition])
def test_growth(table, ladders, work):
    def seconds(count):
        return table.seconds(lambda: work(fastonnx.load(ladders[count]), count), rounds=3)

    small, large = map(seconds, ladders)
    cost = f"{large * 1e3:,.0f} ms, {large / small:.1f} times that of 100,000"
    table.add(f"load and {work.__name__}", "a million nodes", fastonnx=cost, target="15 times")


def test_growth_of_stages(table):
    def stages(data, count):
        model = fastonnx.load(data)
        assign = fastonnx.assign_by_stage(model, count // 1000)
        assert len(fastonnx.partition(model, assign, repeat_cheap=True)) == count // 1000

    small, large = (
        table.seconds(partial(stages, ladder(count), count), rounds=3)
        for count in (10_000, 100_000)
    )
    cost = f"{large * 1e3:,.0f} ms, {large / small:.1f} times that of 10,000"
    table.add(
        "load, `assign_by_stage` and partition", "100,000 nodes", fastonnx=cost, target="15 times"
    )


def rename_one_value(path, _):
    fastonnx.to_bytes(fastonnx.rename_values(fastonnx.load(path), {"v50000": "middle"}))


def diff_one_node(path, other):
    assert len(fastonnx.diff(fastonnx.load(path), fastonnx.load(other)).changes) == 1


def extract_half(path, _):
    fastonnx.extract(fastonnx.load(path), ["v0"], ["v50000"])


@pytest.mark.parametrize(
    ("work", "call", "target"),
    [
        ("`rename_values` of one value, then `to_bytes`", rename_one_value, 3),
        ("`diff` of two models that differ in one node", diff_one_node, 15),
        ("`extract` of half the graph", extract_half, 3),
    ],
)
def test_against_our_own_check(table, ladders, tmp_path, work, call, target):
    path, other, data = tmp_path / "a.onnx", tmp_path / "b.onnx", ladders[100_000]
    path.write_bytes(data)
    made = field(2, "v50000")
    other.write_bytes(data.replace(made + field(4, "Add"), made + field(4, "Sub")))
    assert fastonnx.check(path).ok
    own, check = map(table.seconds, (lambda: call(path, other), lambda: fastonnx.check(path)))
    cost = f"{own * 1e3:,.1f} ms, {own / check:.1f} times `check`"
    table.add(work, "100,000 nodes", fastonnx=cost, target=f"{target} times")
