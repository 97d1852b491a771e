"""`fastonnx simplify`."""

import pytest

import fastonnx
from fastonnx.rewriting.rules import apply_rules, rule
from fastonnx.transforms.simplifying import pipeline
from tests.support.commands import run
from tests.support.graphs import operators, parsed
from tests.support.layers import weighted

MODEL = """g (float[n, 6] x) => (float[a, b, c] y) <int64[2] tail = {2, 3}> {
    s = Shape <end = 1> (x) t = Concat <axis = 0> (s, tail) r = Reshape(x, t)
    same = Identity(r) unread = Exp(x) y = LAST(same)
}"""


@pytest.fixture
def files(tmp_path):
    def make(last="Abs", text=MODEL):
        fastonnx.save(parsed(text.replace("LAST", last)), tmp_path / "in.onnx")
        return tmp_path / "in.onnx", tmp_path / "out.onnx"

    return make


def test_it_says_what_each_pass_did(files):
    source, target = files()
    result = run("simplify", source, target)
    rows = {name: rest for name, *rest in result.rows()[:-1]}
    assert list(rows) == [name for name in pipeline.PASSES if name != "fuse"]
    assert (rows["dead"], rows["noops"], rows["shapes"]) == (["1", "1"], ["1", "1"], ["1", "2"])
    assert "nodes: 6 -> 2" in result.err
    assert operators(fastonnx.load(target).graph.nodes) == ["Reshape", "Abs"]


def test_fuse_forms_operators(tmp_path):
    source, target = tmp_path / "in.onnx", tmp_path / "out.onnx"
    fastonnx.save(weighted("m = MatMul(x, w) y = Add(m, b)", (2, 3), w=(3, 4), b=(4,)), source)
    assert ["fuse", "1", "1"] in run("simplify", source, target, "--fuse", "--verify").rows()
    assert operators(fastonnx.load(target).graph.nodes) == ["Gemm"]


def test_standard_output_gets_the_model_alone(files):
    data = run("simplify", files()[0], "-").out.encode(errors="surrogateescape")
    assert len(fastonnx.load(data).graph.nodes) == 2


def test_passes_are_skipped_by_name_as_they_are_typed(files):
    source, _ = files()
    run("simplify", source, source, "--skip", "Dead, noops", "--skip", "fold")
    assert operators(fastonnx.load(source).graph.nodes) == ["Reshape", "Identity", "Exp", "Abs"]
    assert "there are inline, dead" in run("simplify", source, source, "--skip", "x", status=2).err


def test_static_names_what_is_free_and_writes_nothing(files):
    source, target = files()
    result = run("simplify", source, target, "--static", status=1)
    assert '"x": FLOAT[n, 6]' in result.err
    assert "--dim" in result.err
    assert not target.exists()
    run("simplify", source, target, "--static", "--dim", "n=4")
    assert fastonnx.load(target).graph.outputs[0].shape == (4, 2, 3)


def test_static_names_a_size_that_depends_on_the_data(files):
    text = "g (float[4] x) => (int64[1, k] y) { y = NonZero(x) }"
    result = run("simplify", *files(text=text), "--static", status=1)
    assert '"y": INT64[1, k]' in result.err
    assert "depends on the data" in result.err


@pytest.mark.parametrize(
    ("last", "words"), [("Abs", "difference 0"), ("Bernoulli", "difference 0")]
)
def test_verify_reports_each_output(files, last, words):
    text = MODEL.replace("Identity", "Sigmoid")
    source, target = files(last, text)
    assert words in run("simplify", source, target, "--verify", "--dim", "n=50").err
    assert target.exists()


def test_verify_catches_a_pass_that_goes_wrong(files, monkeypatch):
    def wrong(rewriter, state):
        return apply_rules(rewriter, [rule("Abs")(lambda n: n.rewrite("Neg", n.X))])

    monkeypatch.setitem(pipeline.PASSES, "chains", wrong)
    source, target = files()
    assert '"y"' in run("simplify", source, target, "--verify", status=1).err
    assert not target.exists()


@pytest.mark.parametrize(("batch", "options"), [("n", ["--dim", "n=4"]), ("4", [])])
def test_static_names_a_node_that_cannot_run(files, batch, options):
    graph = "(float[a, b] y) <int64[2] s = {1, 10}> { y = Reshape(x, s) }"
    source, target = files(text=f"g (float[{batch}, 10] x) => {graph}")
    result = run("simplify", source, target, "--static", *options, status=1)
    assert 'Reshape "y"' in result.err
    assert "depends on the data" not in result.err
    assert not target.exists()
