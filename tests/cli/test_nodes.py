import onnx
import pytest
from rich.cells import cell_len

import fastonnx
from tests.support.commands import run, run_on_terminal, without_styles
from tests.support.corpus import real_model
from tests.support.graphs import FUNCTION, parsed
from tests.support.models import all_fields, chain, model_of, write


def names(*args):
    return [row[2] for row in run("nodes", *args).rows()]


def test_the_nodes_are_those_that_onnx_finds():
    path = real_model("minilm-quantized")
    expected = [
        [f"graph.node[{i}]", n.op_type, n.name, ", ".join(n.input), ", ".join(n.output)]
        for i, n in enumerate(onnx.load(path).graph.node)
    ]
    assert [row[:5] for row in run("nodes", path).rows()] == expected


def test_nested_nodes_have_paths_that_lead_to_them(tmp_path):
    model = all_fields()
    found = run("nodes", write(tmp_path / "model.onnx", model), "--json").json()
    assert len(found) == 8
    for node in found:
        assert eval(f"model.{node['path']}").output == node["outputs"]


def test_attributes_are_shown_as_json_and_as_text(tmp_path):
    path = write(tmp_path / "model.onnx", all_fields())
    attributes = run("nodes", path, "--json").json()[0]["attributes"]
    assert attributes["ints"] == [1, -1, 1 << 40]
    assert attributes["s"] == "bytes \udcff"
    assert attributes["t"] == {"dtype": "FLOAT", "shape": [2]}
    assert attributes["graphs"][1] == {"graph": "g1", "node_count": 1}
    text = run("nodes", path, "--long").rows()[0][6]
    assert text.startswith('f=0.1, i=-5, s="bytes \\udcff", t=FLOAT[2], g=graph(1 node)')


@pytest.mark.parametrize(
    ("options", "count"),
    [
        (["--op", "softmax, ERF"], 12),
        (["--op", "Mul"], 26),
        (["--op", "*mul", "--op", "Cast"], 75),
        (["--name", "Layer.0/attention/self/query"], 2),
        (["--name", "*/query/Add", "--op", "Add"], 6),
        (["--value", "input_ids"], 2),
        (["--name", "[a-z]"], 0),
    ],
)
def test_filters_take_any_letter_case_and_wildcards(options, count):
    assert len(names(real_model("minilm"), *options)) == count


def test_an_operator_is_found_with_or_without_its_domain(tmp_path):
    path = write(tmp_path / "model.onnx", all_fields())
    assert names(path, "--op", "Scale") == names(path, "--op", "local::*") == ["node"]


def test_the_node_that_reads_the_most_weights_sorts_first():
    (row,) = run("nodes", real_model("minilm"), "--sort", "bytes", "--top", 1).rows()
    assert (row[2], row[5]) == ("/embeddings/word_embeddings/Gather", str(30522 * 384 * 4))


def test_names_sort_by_the_value_of_their_numbers(tmp_path):
    model = chain(12)
    model.graph.node.reverse()
    path = write(tmp_path / "model.onnx", model)
    assert names(path, "--sort", "name") == [f"n{i}" for i in range(12)]


@pytest.mark.parametrize(("columns", "titles"), [(80, ""), (120, "Inputs Outputs")])
def test_a_terminal_gets_a_line_for_each_node_within_its_width(columns, titles):
    shown = run_on_terminal("nodes", real_model("minilm"), "--op", "MatMul", columns=columns)
    header, *rows, total = without_styles(shown).splitlines()
    assert header.split() == f"# Operator Name {titles} Weights".split()
    assert (len(rows), total) == (48, "48 of 637 nodes")
    assert max(map(cell_len, rows)) <= columns
    assert "/query/MatMul " in rows[0]


def test_the_long_strings_of_a_piped_model_are_kept():
    vocabulary = "word " * 20_000
    node = onnx.helper.make_node("Tokenizer", [], ["y"], vocabulary=vocabulary)
    words = onnx.helper.make_tensor("words", onnx.TensorProto.STRING, [1], [vocabulary])
    data = model_of([node], initializers=[words]).SerializeToString()
    [record] = run("nodes", "-", "--json", stdin=data).json()
    assert record["attributes"] == {"vocabulary": vocabulary}
    assert run("tensors", "-", stdin=data).rows()[0][:4] == ["words", "STRING", "[1]", "100000"]


def test_shapes_are_inferred_in_subgraphs_too(tmp_path):
    model = parsed("""g (float[n, 3] x, float top, bool flag) => (float[?, ?] y) {
        low = Clip (x, "", top)
        y = If (flag) <
            then_branch = a () => (float[?, ?] t) { t = Transpose (low) },
            else_branch = b () => (float[?, ?] e) { odd = other.Op (low) e = Transpose (x) }
        >
    }""")
    fastonnx.save(model, path := tmp_path / "model.onnx")
    rows = run("nodes", path, "--shapes").rows()
    assert rows[0][6:] == ["FLOAT[n, 3]; ; FLOAT[]", "FLOAT[n, 3]"]
    assert [row[7] for row in rows[1:4]] == ["FLOAT[3, n]", "FLOAT[3, n]", "?"]
    found = run("nodes", path, "--shapes", "--json").json()
    assert found[2]["output_types"] == [
        {"type": "FLOAT[3, n]", "dtype": "FLOAT", "shape": [3, "n"]}
    ]
    assert found[0]["input_types"][1] == {"type": None, "dtype": None, "shape": None}
    assert "input_types" not in run("nodes", path, "--json").json()[0]
    assert "Output types" in run_on_terminal("nodes", path, "--shapes")
    assert "low  FLOAT[n, 3]" in without_styles(run_on_terminal("nodes", path, "--shapes", "-l"))


def test_shapes_of_a_piped_or_odd_model_are_listed():
    rows = run("nodes", "-", "--shapes", stdin=real_model("minilm").read_bytes()).rows()
    assert rows[-1][7] == "FLOAT[batch_size, sequence_length, 384]"
    assert len(run("nodes", "-", "--shapes", stdin=all_fields().SerializeToString()).rows()) == 8


def test_a_value_in_a_function_has_what_all_calls_agree_on():
    model = parsed(f"""g (float[n, 3] a, float[2, 3] b) => (float[?, ?] y, float[?, ?] z) {{
        y = local.F (a)
        z = local.F (b)
    }}
    {FUNCTION} F (x) => (r) {{ r = Transpose (x) }}""")
    rows = run("nodes", "-", "--shapes", stdin=fastonnx.to_bytes(model)).rows()
    assert [row[7] for row in rows] == ["FLOAT[3, n]", "FLOAT[3, 2]", "FLOAT[3, ?]"]


@pytest.mark.parametrize(
    ("name", "listed"),
    [
        ("=1+1", r"\x3d1+1"),
        ('"=A1"', r'\x22=A1"'),
        ("-1+A1", r"\x2d1+A1"),
        (" @A1", r"\x20@A1"),
        ("-1.5", "-1.5"),
        ("a=b", "a=b"),
    ],
)
def test_a_piped_name_is_no_formula_in_a_spreadsheet(tmp_path, name, listed):
    builder = fastonnx.GraphBuilder()
    builder.output(builder.op("Relu", [builder.input("x", shape=[1])], name=name))
    (path,) = fastonnx.save(builder.model(), tmp_path / "m.onnx")
    assert run("nodes", path).rows()[0][2] == listed
