from itertools import count, islice, product

import numpy as np
import pytest

import fastonnx
from fastonnx import diff_runs, interop
from tests.support.careless import halved_with_no_care
from tests.support.commands import run, run_on_terminal, without_styles
from tests.support.exports import EXPORTS
from tests.support.faults import KINDS, damaged_weight, disguised, located_fault
from tests.support.graphs import parsed

REAL_MODELS = [
    *("basic_pitch", "magika", "oww_embedding", "oww_jarvis", "ppocr2_cls", "ppocr4_det"),
    *("ppocr4_rec", "silero_sequence", "swift_f0", "minilm", "t5-small-encoder-torchscript"),
]
LAYERS = """g (float[4, 6] x, float[4, 6] z) => (float[?, ?] y) <float k = {2}> {
    a = Mul(x, k)  b = LeakyRelu<alpha = 0.5>(a)  c = Sub(b, z)  d = Abs(c)  e = Sqrt(d)
    f = Transpose<perm = [1, 0]>(e)  y = MatMul(f, x)
}"""
NORM = """g (float[4, 6] x) => (float[4, 6] y) <float k = {300}, float two = {2}> {
    large = Mul(x, k)  squares = Pow(large, two)  mean = ReduceMean(squares)  root = Sqrt(mean)
    y = Div(large, root)
}"""


def culprits(a, b):
    return diff_runs(a, disguised(b), locate=True).culprits


def scaled_twice(j, k):
    return parsed(f"""g (float[9] x) => (float[9] y) <float j = {{{j}}}, float k = {{{k}}}> {{
        a = Mul(x, j)  y = Mul(a, k)
    }}""")


def is_first(fault):
    return [culprit.node.name for culprit in fault.result.culprits[:1]] == [fault.guilty]


@pytest.mark.parametrize(
    ("old", "new", "position", "cause"),
    [
        ("{2}", "{3}", 0, 'weight "value0" is 3.0, not 2.0'),
        ("0.5", "0.1", 1, 'attribute "alpha" is 0.1, not 0.5'),
        ("0.5", "1.0", 1, 'attribute "alpha" is 1.0, not 0.5'),
        ("<alpha = 0.5>", "", 1, 'attribute "alpha" is 0.01, not 0.5'),
        ("Sub(b, z)", "Sub(z, b)", 2, None),  # the Abs hides it
        ("Sub(b, z)", "Add(b, z)", 2, "the first model has Sub here"),
        ("Sqrt(d)", "Sqrt(c)", 4, "it gives NaN in"),
        ("MatMul(f, x)", "MatMul(x, f)", 6, "its shape is [4, 4], not [6, 6]; its inputs are in"),
        ("[1, 0]", "[0, 1]", 5, 'its shape is [4, 6], not [6, 4]; attribute "perm" is [0, 1]'),
    ],
)
def test_the_one_faulty_node_is_named_with_its_cause(old, new, position, cause):
    named = culprits(parsed(LAYERS), parsed(LAYERS.replace(old, new)))
    assert [culprit.path for culprit in named] == [f"graph.node[{position}]"] * bool(cause)
    assert all(cause in culprit.cause for culprit in named)


@pytest.mark.parametrize(
    ("old", "new", "position"), [("Mul(x, half)", "Add(x, half)", 0), ("Add(x, k)", "Sub(x, k)", 1)]
)
def test_another_reader_of_the_same_value_is_not_taken_for_the_counterpart(old, new, position):
    text = """g (float[99] x) => (float[99] y) <float half = {0.5}, float k = {9}> {
        h = Mul(x, half)  s = Add(x, k)  r = Relu(s)  p = Add(x, r)  t = Sin(p)  y = Mul(h, t)
    }"""
    named = culprits(parsed(text), parsed(text.replace(old, new)))
    assert [culprit.path for culprit in named] == [f"graph.node[{position}]"]


def test_own_error_leaves_out_what_a_node_is_handed():
    named = culprits(scaled_twice(2, 4), scaled_twice(3, 5))
    errors = [(culprit.own_error, culprit.total_error) for culprit in named]
    np.testing.assert_allclose(errors, [(3 / 2 - 1, 3 / 2 - 1), (5 / 4 - 1, 15 / 8 - 1)], rtol=1e-5)


def test_a_difference_that_a_later_node_makes_up_for_is_not_blamed():
    assert not culprits(scaled_twice(2, 4), scaled_twice(4, 2))


def test_the_worst_sample_is_the_one_that_is_located():
    text = "g (float[2] x) => (float[2] y) {{ a = {}(x) y = Exp(a) }}"
    samples = ({"x": [1, -1 if i == 6 else 2]} for i in range(9))
    result = diff_runs(
        parsed(text.format("Abs")), parsed(text.format("Relu")), samples, locate=True
    )
    assert [culprit.node.op_type for culprit in result.culprits] == ["Relu"]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("name", ["magika", "gpt2-torchscript"])
def test_a_seeded_fault_is_found(name, kind):
    assert is_first(located_fault(name, kind, seed=KINDS.index(kind)))


@pytest.mark.sweep
def test_the_guilty_node_comes_first_in_95_of_100_seeded_faults():
    cases = (case for _ in count() for case in product(KINDS, REAL_MODELS))
    faults = (
        (name, kind, located_fault(name, kind, seed)) for seed, (kind, name) in enumerate(cases)
    )
    hundred = list(islice((case for case in faults if case[2]), 100))
    missed = [
        (name, kind.__name__, f.guilty, str(f.result))
        for name, kind, f in hundred
        if not is_first(f)
    ]
    print(f"{100 - len(missed)} of 100", *missed, sep="\n")
    assert len({name for name, _, _ in hundred}) >= 8
    assert len(missed) <= 5, missed


def fused(_):
    return fastonnx.load(EXPORTS["bert-torchscript-fused"].path)


def halved(model):
    return fastonnx.set_precision(fastonnx.simplify(model), "float16")


def upgraded(model):
    return interop.convert_opset(fastonnx.simplify(model), 21)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("transform", [fused, halved, upgraded])
def test_a_fault_is_found_after_another_change(transform, seed):
    assert is_first(located_fault("bert-torchscript", damaged_weight, seed, transform, atol=0.02))


def test_a_fusion_and_its_reverse_have_no_culprit():
    export = EXPORTS["bert-torchscript"]
    models = fastonnx.load(export.path), fused(None)
    for a, b in models, reversed(models):
        assert diff_runs(a, b, [export.feeds()], locate=True).culprits == ()


@pytest.mark.sweep
def test_t5_halved_with_no_care_is_broken_where_a_norm_squares():
    export = EXPORTS["t5-small-encoder-torchscript"]
    model = fastonnx.load(export.path)
    result = diff_runs(model, halved_with_no_care(model), [export.feeds()], locate=True)
    assert result.verdict.startswith("broken")
    assert result.culprits[0].node.name.endswith("layer_norm/Pow")
    assert "overflows FLOAT16" in result.culprits[0].cause
    before = result.trace[: result.trace.index(result.culprits[0])]
    assert max(node.total_error for node in before) < 0.05


@pytest.fixture
def overflowing(tmp_path):
    fastonnx.save(parsed(NORM), a := tmp_path / "a.onnx")
    fastonnx.save(halved_with_no_care(parsed(NORM)), b := tmp_path / "b.onnx")
    return a, b


def test_an_overflow_is_reported_as_data(overflowing):
    report = run("diff", *overflowing, "--locate", "--json", status=1).json()
    first = report["culprits"][0]
    assert (first["op_type"], first["path"], first["own_error"]) == (
        "Pow",
        "graph.node[1]",
        "Infinity",
    )
    assert "overflows FLOAT16" in first["cause"]
    shown = run("diff", *overflowing, "--locate", status=1).out
    assert 'culprit graph.node[1] (Pow "squares")' in shown


@pytest.mark.parametrize(("encoding", "mark"), [("utf-8", "█"), ("ascii", "#")])
def test_a_terminal_gets_a_plot_that_fits(overflowing, encoding, mark):
    screen = run_on_terminal(
        "diff", *overflowing, "--locate", status=1, columns=80, PYTHONIOENCODING=encoding
    )
    lines = without_styles(screen).splitlines()
    (infinite,) = (line for line in lines if line.startswith("   inf "))
    axis = next(line for line in lines if line[7:8] in ("└", "+"))
    assert infinite.index(mark) == axis.index("1")
    assert max(map(len, lines[lines.index(infinite) :])) <= 80
