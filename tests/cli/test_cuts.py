import json

import numpy as np
import pytest

import fastonnx
from tests.support import wire
from tests.support.commands import run, run_on_terminal, without_styles
from tests.support.corpus import real_model
from tests.support.graphs import (
    FUNCTION,
    assert_same_values,
    evaluate,
    evaluate_in_order,
    minilm_inputs,
    names,
    parsed,
)
from tests.support.programs import run_python
from tests.support.saving import names_in

MODEL = """g (float[n, 2] x) => (float[n, 2] y) <float[2] w = {1, 2}> {
    [front] a = Add(x, w)
    [middle] b = other.Mystery(a)
    [back] y = Mul(b, w)
}"""
HEADER = '<ir_version: 10, opset_import: ["": 21, "other": 1]>'


@pytest.fixture
def source(tmp_path):
    return fastonnx.save(parsed(MODEL, HEADER), tmp_path / "model.onnx")[0]


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


def types_of(values):
    return [str(value.type) for value in values]


def test_extract_adds_the_shapes_that_it_infers(source, out):
    run("extract", source, out, "--outputs", "a")
    assert types_of(fastonnx.load(out).graph.outputs) == ["FLOAT[n, 2]"]
    run("extract", source, out, "--outputs", "a", "--no-shapes")
    assert types_of(fastonnx.load(out).graph.outputs) == ["FLOAT"]


def test_a_cut_says_which_values_will_fail_a_check_for_want_of_a_shape(source, out):
    assert run("extract", source, out, "--outputs", "a").err == ""
    said = run("extract", source, out, "--outputs", "a", "--no-shapes").err
    assert 'no shape is known for "a"\n' in said
    said = run("partition", source, f"{out}s", "--label", "x=front", "--no-shapes").err
    assert 'no shape is known for "a"\n' in said


def test_the_usage_of_extract_puts_the_files_before_the_lists_of_names():
    assert run("extract", "--help").out.startswith("usage: fastonnx extract MODEL OUT [--inputs")


def test_extract_needs_neither_onnx_nor_numpy(source, out):
    script = """
        import sys
        sys.modules["onnx"] = sys.modules["numpy"] = None
        from fastonnx.cli.main import main
        assert main(sys.argv[1:]) == 0
    """
    run_python(script, "extract", source, out, "--outputs", "a")
    assert types_of(fastonnx.load(out).graph.outputs) == ["FLOAT[n, 2]"]


def test_extract_goes_on_where_onnx_cannot_infer(tmp_path, out):
    fastonnx.save(parsed(MODEL), tmp_path / "no_opset.onnx")
    assert run("extract", tmp_path / "no_opset.onnx", out, "--outputs", "a").err == ""
    assert types_of(fastonnx.load(out).graph.outputs) == ["FLOAT[n, 2]"]


def test_a_call_tree_that_doubles_32_times_is_cut_at_once(out):
    call = "{0} F{1} (a) => (c) {{ b = local.F{2}(a)  c = local.F{2}(b) }}"
    functions = " ".join(call.format(FUNCTION, i, i + 1) for i in range(32))
    model = parsed(f"""g (float[n] x) => (float[n] y) {{ v = local.F0(x)  y = Relu(v) }}
    {functions} {FUNCTION} F32 (a) => (b) {{ b = Neg(a) }}""")
    run("extract", "-", out, "--outputs", "v", stdin=fastonnx.to_bytes(model))
    assert types_of(fastonnx.load(out).graph.outputs) == ["FLOAT[n]"]


@pytest.mark.parametrize(
    ("typed", "expected"),
    [
        ("b=float32", "FLOAT"),
        ("b = Float16[ n, ?,2 ] ", "FLOAT16[n, ?, 2]"),
        ("b=double[]", "DOUBLE[]"),
    ],
)
def test_extract_asks_for_a_type_and_takes_it_as_typed(source, out, typed, expected):
    assert "pass --type" in run("extract", source, out, "--inputs", "b", status=1).err
    assert not out.exists()
    run("extract", source, out, "--inputs", "b", "--type", typed)
    assert types_of(fastonnx.load(out).graph.inputs) == [expected]


def test_extract_splits_names_at_commas_unless_they_hold_one(source, out):
    run("extract", source, out, "--outputs", "a, y")
    assert names(fastonnx.load(out).graph.outputs) == ["a", "y"]
    fastonnx.save(fastonnx.rename_values(fastonnx.load(source), {"a": "a,y"}), source)
    run("extract", source, out, "--outputs", "a,y")
    assert names(fastonnx.load(out).graph.outputs) == ["a,y"]


@pytest.mark.parametrize("rule", [["--host-device"], ["--max-weights", "30MB"], ["--stages", 3]])
def test_the_manifest_is_enough_to_run_the_parts_of_minilm(out, rule):
    printed = run("partition", real_model("minilm"), out, *rule, "--json").json()
    manifest = json.loads((out / "manifest.json").read_text())
    assert manifest == printed
    models = [fastonnx.load(out / part["file"]) for part in manifest["parts"]]
    for part, model in zip(manifest["parts"], models, strict=True):
        assert part["inputs"] == names(model.graph.inputs)
        assert part["outputs"] == names(model.graph.outputs)
    expected = evaluate(fastonnx.load(real_model("minilm")), minilm_inputs())
    assert list(expected) == manifest["outputs"]
    assert_same_values(evaluate_in_order(models, minilm_inputs()), expected)


def test_partition_says_when_one_node_passes_the_budget(source, out):
    assert "part-0.onnx is over the budget" in run("partition", source, out, "--max-weights", 4).err


@pytest.mark.parametrize("rule", [["--max-weights", "50MB"], ["--stages", 4]])
def test_a_pipeline_hands_one_value_from_part_to_part(out, rule):
    done = run("partition", real_model("minilm"), out, *rule, "--json")
    assert ({len(part["outputs"]) for part in done.json()["parts"]}, done.err) == ({1}, "")


@pytest.mark.parametrize("typed", ["p", "q"])
def test_a_pipeline_is_cut_where_a_type_is_given(out, typed):
    text = """g (float[2] x) => (float[2] y) <float[2] u = {1, 2}, float[2] v = {3, 4}> {
        p = other.A(x, u)  q = other.B(p)  y = Mul(q, v)
    }"""
    options = "--max-weights", 8, "--type", f"{typed}=float[2]", "--json"
    done = run("partition", "-", out, *options, stdin=fastonnx.to_bytes(parsed(text, HEADER)))
    assert done.json()["parts"][1]["inputs"] == [typed]


def test_partition_says_when_there_are_fewer_stages_than_asked_for(source, out):
    said = run("partition", source, out, "--stages", 5, "--type", "b=float[n,2]").err
    assert said == "note: the model has work for only 3 parts, not 5\n"


@pytest.mark.parametrize("last", ["*", "/b/*"])
def test_a_node_with_no_scope_goes_with_its_first_reader(out, last):
    model = parsed("""g (float[2] x) => (float[2] y) {
        [loose_1] p = Neg(x)
        ["/a/Add"] a = Add(x, p)
        [loose_2] q = Abs(a)
        ["/a/Neg"] r = Neg(q)
        [loose_3] s = Sin(x)
        [loose_4] t = Cos(s)
        ["/b/Sum"] y = Sum(p, r, t)
    }""")
    call = ["partition", "-", out, "--force", "--label", "a=/a/*", "--label", f"b={last}"]
    done = run(*call, stdin=fastonnx.to_bytes(model))
    assert ([row[1:3] for row in done.rows()], done.err) == ([["a", "4"], ["b", "3"]], "")
    done = run(*call[:4], "--label", "c=loose_4", *call[4:], stdin=fastonnx.to_bytes(model))
    assert sorted(row[1:3] for row in done.rows()) == [["a", "4"], ["b", "1"], ["c", "2"]]


def test_partition_says_when_a_label_has_several_parts(source, out):
    said = run("partition", source, out, "--label", "m=middle", "--type", "b=float[n,2]").err
    assert 'note: 2 labels gave 3 parts\n  the nodes of "rest" take turns' in said


def test_labels_cannot_steer_file_names(source, out):
    labels = ["--label", "../../up\x1b=FRONT", "--label", f"{'/' * 300}=b*"]
    rows = run("partition", source, out, *labels, "--type", "b=float").rows()
    files = ["part-0-up.onnx", "part-1-rest.onnx", "part-2.onnx"]
    assert [row[0] for row in rows] == files
    assert sorted(path.name for path in out.iterdir()) == ["manifest.json", *files]
    assert json.loads((out / "manifest.json").read_text())["parts"][0]["label"] == "../../up\x1b"


def test_a_label_finds_the_modules_of_a_torch_export(source, out):
    scopes = {"pkg.torch.onnx.name_scopes": "['', 'encoder', 'encoder.fc', 'add']"}
    model = fastonnx.rewrite(
        fastonnx.load(source), node=lambda n: n.replace(metadata=scopes) if n.name == "front" else n
    )
    fastonnx.save(model, source)
    rows = run("partition", source, out, "--label", "first=encoder.*").rows()
    assert [row[1:3] for row in rows] == [["first", "1"], ["rest", "2"]]


def test_each_part_takes_its_own_external_data(source, out):
    data = fastonnx.save(fastonnx.load(source), source, external_data=True, size_threshold=0)[1]
    parts = run("partition", source, out, "--label", "a=front", "--json").json()["parts"]
    data.unlink()
    for part in parts:
        model = fastonnx.load(out / part["file"])
        assert part["data_files"] == list(model.external_files()) != []
        assert model.graph.initializers["w"].numpy().tolist() == [1, 2]


def test_partition_replaces_files_only_by_force_and_never_its_source(source, out):
    run("partition", source, out, "--max-weights", "1MB")
    assert "--force" in run("partition", source, out, "--max-weights", "1MB", status=2).err
    run("partition", source, out, "--max-weights", "1MB", "--force")
    again = run("partition", out / "part-0.onnx", out, "--max-weights", 1, "--force", status=2)
    assert "would replace" in again.err
    assert (out / "manifest.json").exists()


def test_force_removes_the_parts_of_an_earlier_run_and_nothing_else(source, out):
    fastonnx.save(fastonnx.load(source), source, external_data=True, size_threshold=0)
    run("partition", source, out, "--label", "a=front")
    (out / "part-7.onnx").write_text("mine")
    run("partition", source, out, "--max-weights", "1MB", "--force")
    assert names_in(out) == ["manifest.json", "part-0.onnx", "part-0.onnx.data", "part-7.onnx"]


def test_force_keeps_an_earlier_part_that_is_being_split(source, out):
    fastonnx.save(fastonnx.load(source), source, external_data=True, size_threshold=0)
    run("partition", source, out, "--label", "a=front")
    run("partition", out / "part-0-a.onnx", out, "--max-weights", "1MB", "--force")
    assert fastonnx.check(out / "part-0-a.onnx").ok
    assert not (out / "part-1-rest.onnx").exists()


@pytest.mark.parametrize(
    "text",
    ["", "[]", '{"parts": [{}]}', '{"parts": [{"file": "../kept", "data_files": ["kept"]}]}'],
)
def test_force_removes_nothing_for_a_foreign_manifest(source, out, text):
    out.mkdir()
    kept = [out / "kept", out.parent / "kept"]
    for path in (*kept, out / "manifest.json"):
        path.write_text(text)
    run("partition", source, out, "--max-weights", "1MB", "--force")
    assert all(path.exists() for path in kept)


def test_the_parts_go_to_neither_a_file_nor_standard_output(source, monkeypatch):
    monkeypatch.chdir(source.parent)
    assert "cannot be -" in run("partition", source, "-", "--host-device", status=2).err
    assert "is a file" in run("partition", source, source, "--host-device", "--force", status=2).err


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ([], "one of the arguments"),
        (["--max-weights", "0"], "at least one byte"),
        (["--stages", "0"], "from 1 up"),
        (["--stages", "2", "--max-weights", "1MB"], "not allowed with"),
        (["--label", "front"], "not LABEL=PATTERN"),
        (["--label", "a=nowhere"], "no node's name matches"),
        (["--host-device", "--type", "b=real"], "'real' is not a type"),
        (["--host-device", "--type", "float"], "not NAME=TYPE"),
        (["--host-device", "--type", f"b=float[{'9' * 30}]"], "is not a size"),
    ],
)
def test_a_wrong_call_of_partition_writes_nothing(source, out, options, message):
    assert message in run("partition", source, out, *options, status=2).err
    assert not out.exists()


def test_diff_exits_with_1_for_a_difference_beyond_the_tolerance(source, out):
    model = fastonnx.load(source)
    fastonnx.save(fastonnx.rewrite(model, tensor=lambda t: t.numpy() + np.float32(0.25)), out)
    line = 'changed weight "w": FLOAT[2], largest difference 0.25\n'
    assert run("diff", source, out, status=1).out == line
    assert run("diff", source, out, "--json", status=1).json()["changes"][0]["name"] == "w"
    assert run("diff", source, out, "--atol", "0.25").out == ""
    assert "1 change" in without_styles(run_on_terminal("diff", source, out, status=1))


def test_diff_reads_standard_input_and_data_from_elsewhere(source, out):
    out.mkdir()
    moved = fastonnx.save(fastonnx.load(source), out / "m", external_data=True, size_threshold=0)[0]
    found = run("diff", source, "-", "--data-dir-b", out, "--json", stdin=moved.read_bytes())
    assert found.json() == {"equal": True, "changes": []}


@pytest.mark.parametrize("call", [["-", "-"], ["a", "b", "--rtol", "nan"], ["a", "b", "--atol=x"]])
def test_a_wrong_call_of_diff_exits_with_2(call):
    assert run("diff", *call, status=2).err.startswith("error: ")


def test_a_model_too_deep_for_onnx_is_cut_with_its_shapes(out):
    model = parsed(MODEL, HEADER)
    deep = fastonnx.load(wire.nested_graphs(40)).graph
    nodes = [*model.graph.nodes, fastonnx.Node("If", ["y"], ["z"], {"then_branch": deep})]
    source = fastonnx.to_bytes(model.replace(graph=model.graph.replace(nodes=nodes)))
    assert run("extract", "-", out, "--outputs", "a", stdin=source).err == ""
    assert types_of(fastonnx.load(out).graph.outputs) == ["FLOAT[n, 2]"]
