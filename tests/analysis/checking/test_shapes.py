"""The full check, and the profile keys for shapes and weights."""

import numpy as np
import pytest

import fastonnx
from fastonnx import Profile
from tests.support import commands
from tests.support.graphs import FUNCTION, parsed, session, with_graph


def found(model, **options):
    return [(d.severity, d.code, d.path) for d in fastonnx.check(model, **options).diagnostics]


def dense(weight):
    model = parsed("""
    g (float[batch, 384] x) => (float[batch, 1536] y) {
        [act] h = Relu(x)
        [fc1] p = MatMul(h, w)
        [fc2] q = MatMul(h, w)
        y = Add(p, q)
    }""")
    return with_graph(model, initializers={"w": weight})


BROKEN = {
    "a transposed weight": (dense(np.ones((1536, 384), "f")), "shape-mismatch", "graph.node[1]"),
    "a float16 weight": (dense(np.ones((384, 1536), "f2")), "type-mismatch", "graph.node[1]"),
    "float indices": (
        parsed("g (float[3] x, float[2] i) => (float[2] y) { y = Gather(x, i) }"),
        "type-mismatch",
        "graph.node[0]",
    ),
    "a wrong declared output": (
        parsed("g (float[3] x) => (int64[3] y) { y = Neg(x) }"),
        "type-mismatch",
        "graph.output[0]",
    ),
    "a perm with a repeat": (
        parsed("g (float[3, 3] x) => (float[3, 3] y) { y = Transpose<perm = [0, 0]>(x) }"),
        "shape-mismatch",
        "graph.node[0]",
    ),
    "a Cast to no type": (
        parsed("g (float[3] x) => (float[3] y) { y = Cast<to = 99>(x) }"),
        "type-mismatch",
        "graph.node[0]",
    ),
}


@pytest.mark.parametrize(("model", "code", "path"), BROKEN.values(), ids=BROKEN)
def test_one_cause_that_onnxruntime_refuses_gives_one_error(model, code, path):
    with pytest.raises(Exception, match=r"ONNXRuntimeError|data type"):
        session(model)
    assert found(model) == []
    assert found(model, full=True) == [("error", code, path)]
    assert found(model, profile=Profile(full_check=True, ignore=[code])) == []


def test_an_error_names_the_node_both_sides_and_where_each_came_from(tmp_path):
    (path,) = fastonnx.save(BROKEN["a transposed weight"][0], tmp_path / "m.onnx")
    (error,) = fastonnx.check(path, full=True).diagnostics
    assert error.message == 'MatMul "fc1": FLOAT[batch, 384] cannot multiply "w" FLOAT[1536, 384]'
    assert error.hint.startswith('"h" comes from Relu "act"; "w" is an initializer; ')
    assert b"fc1" in path.read_bytes()[error.offset : error.offset + 24]
    commands.run("check", path)
    assert error.message in commands.run("check", path, "--full", status=1).out


def test_a_stale_shape_is_one_warning_however_far_it_spreads():
    model = parsed("""
    g (float[n, 3] x) => (float[1, 3] y) <float[1, 3] a, float[1, 3] b> {
        a = Neg(x)  b = Neg(a)  y = Neg(b)
    }""")
    assert found(model, full=True) == [("warning", "stale-shape", "graph.value_info[0]")]
    assert found(fastonnx.infer_shapes(model), full=True) == []


@pytest.mark.parametrize(("condition", "severity"), [("c", "warning"), ("yes", "error")])
def test_a_contradiction_in_a_body_that_may_not_run_is_a_warning(condition, severity):
    model = parsed(f"""
    g (bool c, float[2] x, float[3] z) => (float[2] y) <bool yes = {{1}}> {{
        y = If({condition}) <then_branch = t () => (float[2] r) {{ r = Add(x, z) }},
                   else_branch = e () => (float[2] r) {{ r = Neg(x) }}>
    }}""")
    path = "graph.node[0].attribute[0].g.node[0]"
    assert found(model, full=True) == [(severity, "shape-mismatch", path)]


def test_a_node_that_the_plain_check_refuses_gets_no_second_error():
    model = parsed("g (float[2] x, float[3] z) => (float[2] y) { y = Add(x, z, z) }")
    assert found(model, full=True) == [("error", "schema-mismatch", "graph.node[0]")]


def test_a_profile_may_want_static_shapes():
    model = parsed("g (float[n] x) => (int64[1, ?] y) { a = Neg(x)  f = NonZero(a)  y = Neg(f) }")
    profile = Profile(static_shapes=True)
    assert found(model, profile=profile) == [("error", "bad-shape", "graph.input[0]")]
    fixed = fastonnx.set_dims(model, {"n": 4})
    assert found(fixed, profile=profile) == [("error", "bad-shape", "graph.node[1]")]
    assert found(parsed("g (float[4] x) => (float[?] y) { y = Neg(x) }"), profile=profile) == []


@pytest.mark.parametrize("external", [False, True])
def test_a_profile_may_want_finite_weights_and_a_total_size(tmp_path, external):
    weight = np.ones((384, 1536), "f")
    weight[5, :3] = np.nan, np.inf, -np.inf
    paths = fastonnx.save(dense(weight), tmp_path / "m.onnx", external_data=external)
    (error,) = fastonnx.check(paths[0], profile=Profile(finite_weights=True)).diagnostics
    assert (error.code, error.path) == ("value-out-of-range", "graph.initializer[0]")
    assert "NaNs: 1, infinities: 2" in error.message
    assert found(dense(np.ones((384, 1536), "f")), profile=Profile(finite_weights=True)) == []
    size = sum(path.stat().st_size for path in paths)
    assert found(paths[0], profile=Profile(max_total_bytes=size)) == []
    assert found(paths[0], profile=Profile(max_total_bytes=size - 1)) == [
        ("error", "size-limit", "")
    ]


def test_a_branch_that_is_never_taken_gives_no_finding():
    model = parsed("""
    g (float[2] x) => (float[2] y) <bool no = {0}, int64[1] zero = {0}> {
        y = If(no) <then_branch = t () => (float r) { r = Squeeze(x, zero) },
                    else_branch = e () => (float[2] r) { r = Neg(x) }>
    }""")
    assert found(model, full=True) == []


IN_DOUBLES = "wide = Cast<to = 11>(x) square = Mul(wide, wide) y = Cast<to = 1>(square)"


@pytest.mark.parametrize("full", [False, True])
def test_a_profile_judges_the_types_that_nodes_compute(full):
    model = parsed(f"g (float[4] x) => (float[4] y) {{ {IN_DOUBLES} }}")
    profile = Profile.load("onnx").replace(data_types=["float32"])
    assert found(model, profile=profile, full=full) == [
        ("error", "unsupported-dtype", "graph.node[0]")
    ]
    assert found(model, profile=profile.replace(index_types=["double"]), full=full) == []
    assert found(model, profile=profile.replace(ignore=["unsupported-dtype"]), full=full) == []


def test_a_profile_judges_the_types_inside_a_function():
    model = parsed(f"""g (float[4] a) => (float[4] b) {{ b = local.F(a) }}
    {FUNCTION} F (x) => (y) {{ {IN_DOUBLES} }}""")
    profile = Profile.load("onnx").replace(data_types=["float32"])
    assert found(model, profile=profile) == [("error", "unsupported-dtype", "functions[0].node[0]")]


def test_a_profile_judges_the_ranks_that_nodes_compute():
    model = parsed("""g (float[4] x) => (float[4] y) <int64[2] axes = {0, 1}> {
        tall = Unsqueeze(x, axes)
        y = Squeeze(tall, axes)
    }""")
    profile = Profile.load("onnx").replace(max_inner_rank=2)
    assert found(model, profile=profile) == [("error", "unsupported-feature", "graph.node[0]")]
    assert found(model, profile=profile.replace(max_inner_rank=3)) == []


def test_a_number_declared_for_a_multiple_of_a_free_size_is_stale():
    model = parsed("""g (float[batch, 10] x) => (float[batch, 10] y) <int64[2] row = {1, -1}> {
        y = Reshape(x, row)
    }""")
    assert found(model, full=True) == [("warning", "stale-shape", "graph.output[0]")]


@pytest.mark.parametrize(
    ("operator", "word"), [("SimplifiedLayerNormalization", "onnxruntime"), ("Ad", "spelling")]
)
def test_an_operator_of_onnxruntime_is_not_called_misspelt(operator, word):
    model = parsed(f"g (float[1, 4] x, float[4] w) => (float[1, 4] y) {{ y = {operator}(x, w) }}")
    (finding,) = fastonnx.check(model).diagnostics
    assert finding.code == "unknown-op"
    assert [each for each in ("onnxruntime", "spelling") if each in finding.hint] == [word]
