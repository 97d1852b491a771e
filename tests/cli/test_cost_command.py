import json

import pytest

import fastonnx
from tests.support.commands import run, run_on_terminal, without_styles
from tests.support.corpus import real_model
from tests.support.exports import EXPORTS
from tests.support.graphs import parsed, partly_counted, with_graph

LAYER = 128 * (4 * 384 * 384 + 2 * 384 * 1536 + 2 * 128 * 384)


@pytest.fixture
def partly_unknown(tmp_path):
    model = parsed("""g (float[n, 2] x, bool[n] keep) => (y) <float[2, 2] w = {1, 2, 3, 4}> {
        h = MatMul(x, w)
        kept = Compress<axis = 0>(h, keep)
        y = Gemm(kept, w)
    }""")
    names = ["a/first", "a/pick\x1b[2J", "b/last"]
    nodes = [node.replace(name=name) for node, name in zip(model.graph.nodes, names, strict=True)]
    fastonnx.save(with_graph(model, nodes=nodes), tmp_path / "model.onnx")
    return tmp_path / "model.onnx"


def screen(*args, **options):
    text = without_styles(run_on_terminal("cost", *args, **options))
    return [" ".join(line.split()) for line in text.splitlines()]


def test_json_is_the_library_s_result_with_scopes():
    path = real_model("minilm")
    found = run("cost", path, "--dim", "input_ids:1=128", "--json").json()
    scopes = {row["scope"]: row["macs"] for row in found.pop("scopes") if row["macs"]}
    cost = fastonnx.estimate_cost(fastonnx.load(path), dims={"sequence_length": 128})
    assert found == cost.to_dict()
    assert scopes == {f"encoder/layer.{i}": LAYER for i in range(6)}


@pytest.mark.parametrize(("depth", "scope"), [(0, ""), (1, "encoder")])
def test_depth_chooses_the_scopes(depth, scope):
    rows = run("cost", real_model("minilm"), "--dim=sequence_length=128", "--depth", depth).rows()
    scopes = [(row[1], row[3]) for row in rows if row[0] == "scope" and row[3] != "0"]
    assert scopes == [(scope, str(6 * LAYER))]


def test_a_pipe_gets_exact_records_and_nothing_for_what_is_unknown(partly_unknown):
    rows = run("cost", "-", stdin=partly_unknown.read_bytes()).rows()
    assert rows[:5] == [
        ["macs", "4"],
        ["weight_bytes", "16"],
        ["peak_activation_bytes", "17"],
        ["peak_at", "graph.node[0]", "a/first", "MatMul"],
        ["assumed", "n"],
    ]
    assert ["input", "x", "FLOAT[n, 2]", "8"] in rows
    assert ["operator", "MatMul", "1", "4", "16", "8"] in rows
    assert ["scope", "b", "1", "", "0", ""] in rows
    assert ["node", "graph.node[2]", "b/last", "Gemm", "", "0", ""] in rows
    assert [row[3] for row in rows if row[0] == "unknown"] == ["Compress", "Gemm"]


def test_a_terminal_is_told_what_is_assumed_and_what_is_left_out(partly_unknown):
    lines = screen(partly_unknown)
    assert "Arithmetic at least 4 multiply-accumulates" in lines
    assert "Taken as 1 n (--dim NAME=SIZE gives a size)" in lines
    assert "b/last Gemm ? ?" in lines
    assert r"a/pick\x1b[2J a size depends on the data" in lines


def test_a_sum_that_leaves_nodes_out_is_marked_in_every_form(tmp_path):
    fastonnx.save(partly_counted(), path := tmp_path / "m.onnx")
    figures = json.loads(run("cost", path, "--json").out)
    partial = {
        table: [row[key] for row in figures[table] if "macs" in row["partial"]]
        for table, key in [("scopes", "scope"), ("nodes", "name"), ("operators", "operator")]
    }
    assert partial == {
        "scopes": ["mixed", "unknown", "call"],
        "nodes": ["mixed/lost", "unknown/lost", "call/it"],
        "operators": ["MatMul", "Gemm"],
    }
    assert [row[1:3] for row in run("cost", path).rows() if row[::3] == ["partial", "macs"]] == [
        ["operator", "MatMul"],
        ["scope", "mixed"],
        ["scope", "call"],
        ["node", "graph.node[4]"],
    ]
    rows = {line.replace("━", "").replace("  ", " ") for line in screen(path)}
    assert {"exact 1 8 16 B", "mixed 2 ≥ 8 ≥ 16 B", "unknown 1 ? ?", "call 1 ≥ 8 16 B"} <= rows


def test_a_kv_cache_reads_off_in_a_line():
    lines = screen(EXPORTS["gpt2-torchscript"].path, "--dim=past=1000", "--dim=seq=1")
    assert "past_key_values.*.key (2) FLOAT[1, 4, 1000, 8] 256 kB" in lines


def test_tables_are_sorted_cut_and_fitted_to_the_terminal():
    lines = screen(real_model("minilm"), "--sort=Weights", "--top=1", columns=70)
    at = next(i for i, line in enumerate(lines) if line.startswith("Operator"))
    assert lines[at + 1].startswith("Gather 52 47.7 MB ━━━")
    assert lines[at + 2] == "and 18 more (--all lists them)"
    text = without_styles(run_on_terminal("cost", real_model("minilm"), "--all", columns=60))
    assert max(map(len, text.splitlines())) <= 60
    assert len(text.splitlines()) > 637


def test_an_unknown_symbol_is_refused_with_the_model_s_own(partly_unknown):
    assert '"n"' in run("cost", partly_unknown, "--dim", "batch=1", status=1).err


@pytest.mark.parametrize(
    "command", ["cost", "convert out.onnx", "simplify out.onnx", "report -o out.html"]
)
def test_a_size_for_a_symbol_of_no_input_is_noted(command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    fastonnx.save(parsed('g (float[n, "p + 1"] x) => (float[m, ?] y) { y = Relu(x) }'), "m.onnx")
    name, *rest = command.split()
    noted = run(name, "m.onnx", *rest, "--dim", "m=5").err
    assert 'no input has "m"' in noted
    assert '"n", "p + 1", "p"' in noted
    assert "no input" not in run(name, "m.onnx", *rest, "--dim", "n=5", "--dim", "p=2").err
