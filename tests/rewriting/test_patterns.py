"""Patterns with attribute variables and optional inputs, at any opset, and what they say."""

import warnings

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from fastonnx import InvalidModelError, substitute
from tests.support.graphs import checked_run, evaluate, operators, parsed

X = np.float32([[-4, 2, 7], [1, 0, -3]])


def at(opset, nodes, weights="", inputs="", output="float[?, ?] y"):
    weights = weights and f"<{weights}>"
    text = f"g (float[2, 3] x {inputs}) => ({output}) {weights} {{ {nodes} }}"
    return parsed(text, f'<ir_version: 8, opset_import: ["": {opset}]>')


def same_results(edited, model):
    assert_array_equal(checked_run(edited, x=X)["y"], evaluate(model, {"x": X})["y"])


MAXIMA = {
    13: at(13, "y = ReduceMax <axes = [1]> (x)"),
    18: at(18, "y = ReduceMax (x, k)", "int64[1] k = {1}"),
}


def negated(b, x, *inputs, **attributes):
    return b.op("Neg", [b.op("ReduceMin", [b.op("Neg", [x]), *inputs], attributes)])


FORMS = {
    "attribute": (
        lambda b, x: b.op("ReduceMax", [x], {"axes": [1]}),
        lambda b, x: negated(b, x, axes=[1]),
    ),
    "data": (lambda b, x: b.op("ReduceMax", [x, [1]]), lambda b, x: negated(b, x, [1])),
    "constant": (
        lambda b, x: b.op("ReduceMax", [x, b.constant([1])]),
        lambda b, x: negated(b, x, b.constant([1])),
    ),
    "variable": (
        lambda b, x, *, axes: b.op("ReduceMax", [x], {"axes": axes}),
        lambda b, x, *, axes: negated(b, x, axes=axes),
    ),
    "parameter": (
        lambda b, x, axes: b.op("ReduceMax", [x, axes]),
        lambda b, x, axes: negated(b, x, axes),
    ),
    "all attributes": (
        lambda b, x, *, every: b.op("ReduceMax", [x], every),
        lambda b, x, *, every: negated(b, x, **every),
    ),
}


@pytest.mark.parametrize("opset", MAXIMA)
@pytest.mark.parametrize("form", FORMS)
def test_a_setting_matches_and_is_written_in_either_form_at_any_opset(form, opset):
    edited = substitute(MAXIMA[opset], *FORMS[form])
    kinds = [kind for kind in operators(edited.graph.nodes) if kind != "Constant"]
    assert kinds == ["Neg", "ReduceMin", "Neg"]
    assert len(edited.graph.nodes) + len(edited.graph.initializers) == 3 + (opset == 18)
    same_results(edited, MAXIMA[opset])


@pytest.mark.parametrize(
    "model",
    [
        at(10, "y = Clip <min = 0.0, max = 6.0> (x)"),
        at(13, "y = Clip (x, a, b)", "float a = {0}, float b = {6}"),
    ],
)
def test_bounds_are_values_also_where_they_are_attributes(model):
    def by_extremes(b, x, low, high):
        return b.op("Min", [b.op("Max", [x, low]), high])

    for pattern, replacement in (
        (lambda b, x, low, high: b.op("Clip", [x, low, high]), by_extremes),
        (lambda b, x: b.op("Clip", [x, 0, 6]), lambda b, x: by_extremes(b, x, 0, 6)),
    ):
        edited = substitute(model, pattern, replacement)
        assert operators(edited.graph.nodes) == ["Max", "Min"]
        same_results(edited, model)


def test_a_variable_takes_the_default_and_is_the_same_wherever_it_stands():
    def twice(b, x, *, alpha):
        return b.op("LeakyRelu", [b.op("LeakyRelu", [x], {"alpha": alpha})], {"alpha": alpha})

    seen = []
    nodes = "a = LeakyRelu(x) b = LeakyRelu <alpha = 0.01> (a) y = LeakyRelu <alpha = 0.5> (b)"
    substitute(at(13, nodes), twice, twice, where=lambda match: seen.append(match.attributes))
    assert seen == [{"alpha": pytest.approx(0.01)}]


def test_an_optional_input_may_be_there_or_not():
    def clip(b, x, low=None, high=None):
        return b.op("Clip", [x, low, high])

    seen = []
    model = at(13, 'a = Clip(x) b = Clip(a, "", k) y = Clip(b, k)', "float k = {1}")
    edited = substitute(model, clip, clip, where=lambda match: not seen.append(match.inputs))
    assert seen == [("x", None, None), ("a", None, "k"), ("b", "k", None)]
    assert [node.inputs for node in edited.graph.nodes] == [("x",), ("a", "", "k"), ("b", "k")]


@pytest.mark.parametrize(
    "replacement",
    [
        lambda b, x: b.op("Abs", [b.op("Abs", [x])]),
        lambda b, x: b.constant(X),
        lambda b, x: b.initializer(X),
    ],
)
def test_a_replacement_keeps_the_name_of_the_value(replacement):
    model = at(13, "inner = Neg(x) sum = Add(inner, x) y = Neg(sum)")
    edited = substitute(model, lambda b, x: b.op("Neg", [x]), replacement, where=is_first)
    assert [node.inputs for node in edited.graph.nodes[-2:]] == [("inner", "x"), ("sum",)]
    checked_run(edited, x=X)


def is_first(match):
    return match.inputs == ("x",)


def test_an_operator_that_does_not_exist_raises_and_one_of_another_opset_does_not():
    model = at(13, "y = Neg(x)")
    with pytest.raises(InvalidModelError, match=r'(?s)"LayerNorm".*"LayerNormalization"'):
        substitute(model, lambda b, x: b.op("LayerNorm", [x]), lambda b, x: x)
    with pytest.warns(UserWarning, match="has no Gelu node"):
        substitute(model, lambda b, x: b.op("Gelu", [x]), lambda b, x: x)
    edited = substitute(at(13, "y = Own(x)"), lambda b, x: b.op("Own", [x]), lambda b, x: x)
    assert operators(edited.graph.nodes) == ["Identity"]


@pytest.mark.parametrize(
    ("nodes", "reason"),
    [
        ("y = Abs(x)", "the model has no Neg node"),
        (
            "y = Neg(x)",
            r'Neg "y" at graph.node\[0\] came nearest, but it has "x", and no ReduceSum',
        ),
        (
            'a = Neg(x) ["sum"] b = ReduceSum <keepdims = 0> (a, k) ["last"] y = Neg(b)',
            r'Neg "last" at graph.node\[2\] came nearest, but ReduceSum "sum" .* keepdims=0, and',
        ),
        ("a = ReduceSum(x) y = Neg(a)", r"axes=None, and not \[1\]"),
        ("a = ReduceSum(x, free) y = Neg(a)", "takes axes from no constant"),
        ("a = ReduceSum(x, k) b = Neg(a) y = Add(a, b)", 'inner value "a" is also read outside'),
    ],
)
def test_a_pattern_that_matches_nothing_says_which_node_came_nearest(nodes, reason):
    def pattern(b, x):
        return b.op("Neg", [b.op("ReduceSum", [x], {"axes": [1]})])

    with pytest.warns(UserWarning, match=f"matches nothing: .*{reason}") as caught:
        substitute(at(13, nodes, "int64[1] k = {1}", ", int64[1] free"), pattern, pattern)
    assert caught[0].filename == __file__


def test_a_match_that_where_refuses_is_no_reason_to_warn():
    with warnings.catch_warnings(action="error"):
        edited = substitute(MAXIMA[13], *FORMS["data"], where=lambda match: False)
    assert edited.graph is MAXIMA[13].graph


def test_a_replacement_may_return_one_constant_for_every_match():
    made = []

    def shared(b, x):
        made[:] = made or [b.initializer(X)]
        return made[0]

    model = at(13, "a = Neg(x) b = Neg(x) y = Add(a, b)")
    edited = substitute(model, lambda b, x: b.op("Neg", [x]), shared)
    assert list(edited.graph.initializers) == ["a"]
    assert_array_equal(checked_run(edited, x=X)["y"], 2 * X)
