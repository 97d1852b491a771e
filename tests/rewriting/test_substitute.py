import numpy as np
import pytest

from fastonnx import substitute
from tests.support.graphs import (
    FUNCTION,
    RANDOM_INPUTS,
    assert_same_values,
    checked_run,
    evaluate,
    operators,
    parsed,
    random_model,
)

# Many tests here show that a pattern does not match.
pytestmark = pytest.mark.filterwarnings("ignore:the pattern matches nothing")

X = np.float32([-4, 2])


def simple(nodes, outputs="float[2] y", weights=""):
    return parsed(f"g (float[2] x) => ({outputs}) {weights and f'<{weights}>'} {{ {nodes} }}")


def swish(b, x):
    return b.op("Mul", [x, b.op("Sigmoid", [x])])


def marked(b, x):
    return b.op("Sign", [x])


def left(model, pattern=swish, replacement=marked, **options):
    edited = substitute(model, pattern, replacement, **options)
    checked_run(edited, x=X, c=True)
    return operators(edited.all_nodes())


@pytest.mark.parametrize(
    ("nodes", "expected"),
    [
        ("s = Sigmoid(x) y = Mul(x, s)", ["Sign"]),
        ("s = Sigmoid(x) y = Mul(s, x)", ["Sign"]),
        ("s = Sigmoid(x) a = Mul(s, x) t = Sigmoid(a) y = Mul(a, t)", ["Sign", "Sign"]),
        ("s = Sigmoid(x) y = Mul(s, s)", ["Sigmoid", "Mul"]),
        ("s = Sigmoid(x) a = Mul(x, s) y = Add(a, s)", ["Sigmoid", "Mul", "Add"]),
    ],
)
def test_a_match_takes_either_order_and_owns_its_inner_values(nodes, expected):
    assert left(simple(nodes)) == expected


def test_an_inner_value_that_is_an_output_or_is_captured_prevents_a_match():
    assert "Sign" not in left(simple("s = Sigmoid(x) y = Mul(x, s)", "float[2] y, float[2] s"))
    model = parsed("""g (float[2] x, bool c) => (float[2] y, float[2] z) {
        s = Sigmoid(x) y = Mul(x, s)
        z = If(c) <then_branch = t () => (float[2] r) { r = Mul(x, s) },
                   else_branch = e () => (float[2] q) { q = Neg(x) }>
    }""")
    assert substitute(model, swish, marked).graph is model.graph


def test_other_operators_keep_their_order():
    model = simple("s = Sigmoid(x) y = Sub(s, x)")
    assert "Sign" not in left(model, lambda b, x: b.op("Sub", [x, b.op("Sigmoid", [x])]))


def test_matches_are_found_in_subgraphs_and_functions():
    model = parsed(f"""g (float[2] x, bool c) => (float[2] y) {{
        y = If(c) <then_branch = t () => (float[2] r) {{ s = Sigmoid(x) r = Mul(x, s) }},
                   else_branch = e () => (float[2] q) {{ q = local.F(x) }}>
    }} {FUNCTION} F (a) => (b) {{ s = Sigmoid(a) b = Mul(s, a) }}""")
    edited = substitute(model, swish, lambda b, x: b.op("Add", [x, 1]))
    for flag in True, False:
        assert checked_run(edited, x=X, c=flag)["y"].tolist() == [-3, 3]


@pytest.mark.parametrize(
    ("nodes", "weights", "matches"),
    [
        ("y = Mul(x, k)", "float k = {0.1}", True),
        ("k = Constant <value_float = 0.1> () y = Mul(k, x)", "", True),
        ("y = Mul(x, k)", "float k = {0.1000001}", False),
        ("y = Mul(x, k)", "float[2] k = {0.1, 0.1}", False),
        ("k = Neg(x) y = Mul(x, k)", "", False),
    ],
)
def test_constants_match_by_value_and_go_with_the_match(nodes, weights, matches):
    model = simple(nodes, weights=weights)
    edited = substitute(model, lambda b, x: b.op("Mul", [x, 0.1]), marked)
    assert (edited.graph is not model.graph) == matches
    if matches:
        assert (operators(edited.graph.nodes), len(edited.graph.initializers)) == (["Sign"], 0)


def test_a_fraction_matches_no_integer_and_an_overridable_weight_no_constant():
    for text in (
        "g (int64[2] x) => (int64[2] y) <int64 k = {0}> { y = Mul(x, k) }",
        "g (float[2] x, float k = {0.5}) => (float[2] y) { y = Mul(x, k) }",
    ):
        model = parsed(text)
        assert substitute(model, lambda b, x: b.op("Mul", [x, 0.5]), marked).graph is model.graph


@pytest.mark.parametrize("own", [0.0, -0.0])
@pytest.mark.parametrize("wanted", [0.0, -0.0])
def test_a_zero_matches_only_one_of_its_sign(own, wanted):
    for model, pattern in (
        (simple("y = Div(x, k)", weights=f"float k = {{{own}}}"), ("Div", [wanted], {})),
        (simple(f"y = LeakyRelu <alpha = {own}> (x)"), ("LeakyRelu", [], {"alpha": wanted})),
    ):
        edited = substitute(model, lambda b, x, p=pattern: b.op(p[0], [x, *p[1]], p[2]), marked)
        assert (edited.graph is not model.graph) == (str(own) == str(wanted))


@pytest.mark.parametrize(
    ("own", "wanted", "matches"),
    [
        ("", {}, True),
        ("<alpha = 0.01>", {}, True),
        ("", {"alpha": 0.01}, True),
        ("<alpha = 0.2>", {"alpha": 0.2}, True),
        ("<alpha = 0.2>", {}, False),
        ("", {"alpha": 0.2}, False),
    ],
)
def test_attributes_match_with_their_defaults(own, wanted, matches):
    found = left(simple(f"y = LeakyRelu {own} (x)"), lambda b, x: b.op("LeakyRelu", [x], wanted))
    assert found == ["Sign" if matches else "LeakyRelu"]


def test_an_attribute_that_the_caller_chooses_matches_nothing():
    model = parsed(f"""g (float[2] x) => (float[2] y) {{ y = local.F <k = 0.5> (x) }}
        {FUNCTION} F <k> (a) => (b) {{ b = LeakyRelu <alpha: float = @k> (a) }}""")
    assert substitute(model, lambda b, x: b.op("LeakyRelu", [x]), marked).graph is model.graph


def test_where_sees_each_order_until_it_accepts_one():
    model, seen = simple("n = Neg(k) y = Add(n, x)", weights="float[2] k = {1, 2}"), []

    def second_is_made(match):
        seen.append((operators(match.nodes), match.inputs))
        return match.builder.producer(match.inputs[1]) is not None

    def add(b, p, q):
        return b.op("Add", [p, q])

    edited = substitute(model, add, lambda b, p, q: b.op("Sub", [p, q]), where=second_is_made)
    assert seen == [(["Add"], ("n", "x")), (["Add"], ("x", "n"))]
    assert checked_run(edited, x=X)["y"].tolist() == [-3, 4]


def test_a_pattern_may_have_several_results_unless_one_feeds_the_other():
    def both(b, x, k):
        return b.op("Neg", [x]), b.op("Add", [x, k])

    def swapped(b, x, k):
        return b.op("Sub", [k, x]), b.op("Abs", [x])

    outputs = "float[2] y, float[2] z"
    model = simple("y = Neg(x) z = Add(k, x)", outputs, "float k = {1}")
    found = checked_run(substitute(model, both, swapped), x=X)
    assert (found["y"].tolist(), found["z"].tolist()) == ([5, -1], [4, 2])
    model = simple("y = Neg(x) k = Abs(y) z = Add(k, x)", outputs)
    assert substitute(model, both, swapped).graph is model.graph


def test_a_replacement_may_be_a_parameter_and_is_not_matched_again():
    model = simple("a = Neg(x) b = Neg(a) c = Neg(b) y = Neg(c)")
    assert left(model, lambda b, x: b.op("Neg", [b.op("Neg", [x])]), lambda b, x: x) == ["Identity"]

    def thrice(b, x):
        return b.op("Neg", [b.op("Neg", [b.op("Neg", [x])])])

    assert left(model, lambda b, x: b.op("Neg", [x]), thrice) == ["Neg"] * 12


def test_a_pattern_of_a_domain_that_the_model_lacks_matches_nothing():
    model = simple("y = Neg(x)")
    assert (
        substitute(model, lambda b, x: b.op("Neg", [x], domain="other"), marked).graph
        is model.graph
    )


def test_misuse_is_named():
    model = simple("y = Neg(x)")

    def neg(b, x):
        return b.op("Neg", [x])

    for match, (pattern, replacement) in {
        "replacement must take": (neg, lambda b: "x"),
        "pattern returns a value": (lambda b, x: None, neg),
        "replacement returns a value": (neg, lambda b, x: None),
        "its own nodes": (lambda b, x: x, neg),
        "parameter 'k'": (lambda b, x, k: neg(b, x), lambda b, x, k: x),
        "not connected": (lambda b, x, k: (neg(b, x), neg(b, k)), lambda b, x, k: (x, k)),
        "returns 1 and the replacement 2": (neg, lambda b, x: (x, x)),
    }.items():
        with pytest.raises((TypeError, ValueError), match=match):
            substitute(model, pattern, replacement)


@pytest.mark.parametrize("seed", range(15))
def test_random_models_keep_their_outputs(seed):
    model = edited = random_model(seed)
    for pattern, replacement in [
        (
            lambda b, p, q: b.op("Add", [p, q]),
            lambda b, p, q: b.op("Sub", [q, b.op("Neg", [p])]),
        ),
        (lambda b, p: b.op("Neg", [p]), lambda b, p: b.op("Mul", [p, -1])),
        (lambda b, p: b.op("Identity", [p]), lambda b, p: p),
    ]:
        edited = substitute(edited, pattern, replacement)
    assert {"Add", "Neg"}.isdisjoint(operators(edited.all_nodes()))
    assert_same_values(checked_run(edited, **RANDOM_INPUTS), evaluate(model, RANDOM_INPUTS))


def test_the_result_outlives_its_source_also_if_nothing_matches():
    with parsed("g (float[2] x) => (float[2] y) { y = Neg(x) }") as model:
        result = substitute(model, swish, marked)
    assert [node.op_type for node in result.graph.nodes] == ["Neg"]


@pytest.mark.parametrize(("outputs", "matches"), [("a, b", True), ("a, b, c", False)])
def test_a_split_matches_only_one_into_as_many_parts(outputs, matches):
    def halves(b, x):
        return b.op("Add", list(b.op_multi_out("Split", [x], num_outputs=2)))

    model = parsed(
        f"g (float[6] x) => (float[?] y) {{ {outputs} = Split(x) y = Add(a, b) }}",
        '<ir_version: 10, opset_import: ["": 13]>',
    )
    expected = ["Sign"] if matches else ["Split", "Add"]
    assert operators(substitute(model, halves, marked).all_nodes()) == expected
