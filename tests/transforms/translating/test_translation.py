import weakref

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_array_equal

import fastonnx
from fastonnx import (
    Attribute,
    AttributeType,
    Function,
    Graph,
    GraphBuilder,
    Model,
    Node,
    SparseTensor,
    ValueInfo,
    interop,
    translate,
)
from tests.support.errors import raises_code
from tests.support.weighted import FEEDS, weights_everywhere


def branch(context, node, condition):
    name = "then_branch" if condition else "else_branch"
    return context.evaluate(node.attributes.get_graph(name))


def plain(function):
    return lambda context, node, *inputs: function(*inputs)


NUMPY = {
    "Add": plain(np.add),
    "Identity": plain(lambda x: x),
    "If": branch,
    "Mul": plain(np.multiply),
    "Neg": plain(np.negative),
    "Sum": plain(lambda *terms: sum(terms)),
}
ARGUMENTS = {"Probe": lambda context, node, *inputs: list(inputs)}


def graph_of(nodes, inputs=(), outputs=("y",), **fields):
    return Graph(map(ValueInfo, inputs), map(ValueInfo, outputs), nodes=nodes, **fields)


def model_of(nodes, inputs=(), outputs=("y",), functions=(), **fields):
    graph = graph_of(nodes, inputs, outputs, **fields)
    model = Model(graph, ir_version=10, opsets={"": 21, "d": 2}, functions=functions)
    return fastonnx.load(fastonnx.to_bytes(model))


def function_of(name, nodes, inputs=(), outputs=("y",), **fields):
    return Function(name, inputs, outputs, domain="d", opsets={"": 18}, nodes=nodes, **fields)


def call(name, inputs=(), attributes=None, **fields):
    return Node(name, inputs, ["y"], attributes, domain="d", **fields)


def reference(name, kind=AttributeType.INT):
    return Attribute(name, type=kind, ref_attr_name=name)


@pytest.mark.parametrize("feed", FEEDS)
def test_arrays_give_onnxruntimes_values_through_branches_and_functions(feed):
    model = interop.from_onnx(weights_everywhere())
    outputs = translate(model, NUMPY, feed)
    assert list(outputs) == ["y", "z"]
    expected = interop.inference_session(model).run(None, feed)
    np.testing.assert_allclose(list(outputs.values()), expected, atol=1e-5)


def test_an_unsorted_graph_runs_in_order_and_a_long_one_without_recursion():
    nodes = [Node("Neg", [f"v{i}"], [f"v{i + 1}"]) for i in reversed(range(5001))]
    assert translate(model_of(nodes, ["v0"], ["v5001"]), NUMPY, {"v0": 2}) == {"v5001": -2}


@pytest.mark.parametrize(
    ("attributes", "expected"),
    [
        ({"value": np.int8([1, 2])}, np.int8([1, 2])),
        ({"sparse_value": SparseTensor(np.float32([5]), [1], [3])}, np.float32([0, 5, 0])),
        ({"value_float": 0.5}, np.float32(0.5)),
        ({"value_floats": [0.5]}, np.float32([0.5])),
        ({"value_int": 3}, np.int64(3)),
        ([Attribute("value_ints", [], type=AttributeType.INTS)], np.int64([])),
        ({"value_string": "a"}, np.array("a", object)),
        ({"value_strings": ["a", "bc"]}, np.array(["a", "bc"], object)),
    ],
)
def test_every_kind_of_constant_becomes_an_array(attributes, expected):
    outputs = translate(model_of([Node("Constant", [], ["y"], attributes)]), {}, {})
    assert_array_equal(outputs["y"], expected, strict=True)


def test_each_used_constant_is_converted_once_and_sparse_ones_stay_sparse():
    builder, converted = GraphBuilder(), []
    builder.initializer(fastonnx.Tensor.lazy(pytest.fail, "float32", [9]), name="unused")
    dense = builder.initializer([1.0], name="dense")
    sparse = builder.initializer(scipy.sparse.eye_array(2), name="sparse")
    builder.output(builder.op("Probe", [dense, sparse, dense], output="y"), "float32")

    def constant(tensor):
        converted.append(type(tensor))
        return tensor.name

    outputs = translate(builder.model(), ARGUMENTS, {}, constant=constant)
    assert outputs == {"y": ["dense", "sparse", "dense"]}
    assert converted == [fastonnx.Tensor, SparseTensor]


def test_omitted_inputs_are_none_also_through_a_call():
    function = function_of("F", [Node("Probe", ["a", "b", "", "c"], ["y"])], ["a", "b", "c"])
    model = model_of([call("F", ["", "x"])], ["x"], functions=[function])
    assert translate(model, ARGUMENTS, {"x": 1}) == {"y": [None, 1, None, None]}


def test_the_context_knows_constants_through_calls_and_captures():
    body = graph_of([Node("Probe", ["a", "b", "c", ""], ["p"])], outputs=["p"])
    function = function_of("F", [Node("If", ["b"], ["y"], {"then_branch": body})], ["a", "b", "c"])
    nodes = [Node("Constant", [], ["k"], {"value_int": 7}), call("F", ["k", "x", "w"])]
    model = model_of(nodes, ["x", "w"], functions=[function], initializers={"w": 8})
    handlers = {"If": branch, "Probe": lambda context, *_: [context.constant(i) for i in range(5)]}
    assert translate(model, handlers, {"x": 1}, constant=repr)["y"] == [7, None, 8, None, None]
    assert translate(model, handlers, {"x": 1, "w": 2})["y"] == [7, None, None, None, None]


def test_the_opset_is_that_of_the_nodes_domain_where_it_stands():
    nodes = [
        Node("Probe", [], ["a"], domain="ai.onnx"),
        Node("Probe", [], ["b"], domain="d"),
        call("F"),
    ]
    function = function_of("F", [Node("Probe", [], ["y"])])
    model = model_of(nodes, outputs=["a", "b", "y"], functions=[function])
    handlers = dict.fromkeys(["Probe", ("d", "Probe")], lambda context, node: context.opset)
    assert translate(model, handlers, {}) == {"a": 21, "b": 2, "y": 18}
    with raises_code("missing-opset"):
        translate(model.replace(opsets={"": 21}), handlers, {})


@pytest.mark.parametrize(
    ("given", "expected"),
    [({}, {"a": 1, "own": 0}), ({"first": 5, "b": 6}, {"a": 5, "b": 6, "own": 0})],
)
def test_references_resolve_through_calls_and_subgraphs_or_fall_to_defaults(given, expected):
    probe = Node("Probe", [], ["p"], {"a": reference("a"), "b": reference("b"), "own": 0})
    choice = Node("If", ["x"], ["y"], {"then_branch": graph_of([probe], outputs=["p"])})
    inner = function_of("Inner", [choice], ["x"], attribute_defaults={"a": 1})
    passed = {"a": reference("first"), "b": reference("b")}
    outer = function_of("Outer", [call("Inner", ["x"], passed)], ["x"])
    model = model_of([call("Outer", ["x"], given)], ["x"], functions=[inner, outer])
    handlers = {"If": branch, "Probe": lambda _, n: {k: a.value for k, a in n.attributes.items()}}
    assert translate(model, handlers, {"x": True}) == {"y": expected}


def test_a_graph_given_to_a_function_sees_the_callers_values():
    choice = Node("If", ["x"], ["y"], {"then_branch": reference("g", AttributeType.GRAPH)})
    default = graph_of([Node("Constant", [], ["y"], {"value_int": 9})])
    function = function_of("F", [choice], ["x"], attribute_defaults={"g": default})
    given = {"g": graph_of([Node("Neg", ["x"], ["n"])], outputs=["n"])}
    for attributes, expected in ((given, -5), ({}, 9)):
        model = model_of([call("F", ["flag"], attributes)], ["x", "flag"], functions=[function])
        assert translate(model, NUMPY, {"x": 5, "flag": True}) == {"y": expected}


def test_overloads_are_told_apart_and_a_handler_beats_a_function():
    functions = [
        function_of("F", [Node(op_type, ["x"], ["y"])], ["x"], overload=op_type)
        for op_type in ("Neg", "Exotic")
    ]
    negated, exotic = (
        model_of([call("F", ["x"], overload=f.overload)], ["x"], functions=functions)
        for f in functions
    )
    assert translate(negated, NUMPY, {"x": 1}) == {"y": -1}
    assert translate(exotic, {("d", "F"): plain(str)}, {"x": 1}) == {"y": "1"}


def test_a_subgraph_can_be_evaluated_later_and_its_inputs_shadow():
    body = graph_of([Node("Add", ["x", "outer"], ["sum"])], ["x"], ["sum"])
    nodes = [Node("Neg", ["x"], ["outer"]), Node("Defer", [], ["y"], {"body": body})]

    def defer(context, node):
        return lambda *inputs: context.evaluate(node.attributes.get_graph("body"), *inputs)

    later = translate(model_of(nodes, ["x"]), NUMPY | {"Defer": defer}, {"x": 1})["y"]
    assert (later(10), later(20)) == ((9,), (19,))
    for inputs in ((), (1, 2)):
        with pytest.raises(TypeError, match=f"given {len(inputs)} inputs"):
            later(*inputs)


def test_values_are_dropped_after_their_last_use():
    alive = weakref.WeakSet()

    def step(context, node, _):
        value = lambda: None  # noqa: E731
        alive.add(value)
        assert len(alive) <= 2
        return value

    nodes = [Node("Step", [f"v{i}"], [f"v{i + 1}"]) for i in range(10)]
    outputs = translate(model_of(nodes, ["v0"], ["v10"]), {"Step": step}, {"v0": 0})
    assert set(alive) == {outputs["v10"]}


def test_a_tuple_is_several_outputs_and_unused_ones_may_be_left_over():
    model = model_of([Node("Many", [], ["a", "", "b", ""])], outputs=["a", "b"])
    for result in ((1, 2, 3), [1, 2, 3, 4, 5]):
        assert translate(model, {"Many": lambda *_, r=result: r}, {}) == {"a": 1, "b": 3}
    with pytest.raises(ValueError, match="returned 1 of the node's 4 outputs"):
        translate(model, {"Many": lambda *_: np.arange(4)}, {})


def test_all_missing_handlers_are_reported_before_any_runs():
    model = interop.from_onnx(weights_everywhere())
    unused = function_of("Unused", [Node("Exotic", [], ["y"])])
    model = model.replace(functions=[*model.functions, unused])
    listed = r"handler: Add \(1 node\), Mul \(1 node\), Neg \(1 node\) \(?"
    with raises_code("unsupported-op", listed) as caught:
        translate(model, {"Sum": pytest.fail, "If": pytest.fail}, FEEDS[0])
    assert caught.value.diagnostic.path == "functions[0].node[1]"


def test_an_error_in_a_handler_says_where_it_arose():
    function = function_of("F", [Node("Neg", ["x"], ["y"], name="culprit")], ["x"])
    model = model_of([call("F", ["x"])], ["x"], functions=[function])
    with pytest.raises(TypeError) as caught:
        translate(model, NUMPY, {"x": None})
    inner, outer = caught.value.__notes__
    assert 'Neg "culprit" of "F"' in inner
    assert 'd::F "y"' in outer


def chain_of_calls(depth):
    functions = [function_of(f"F{i}", [call(f"F{i + 1}", ["x"])], ["x"]) for i in range(depth)]
    last = function_of(f"F{depth}", [Node("Neg", ["x"], ["y"])], ["x"])
    return model_of([call("F0", ["x"])], ["x"], functions=[*functions, last])


def test_calls_nest_as_deep_as_onnx_allows():
    assert translate(chain_of_calls(100), NUMPY, {"x": 1}) == {"y": -1}


@pytest.mark.parametrize(
    ("code", "model"),
    [
        ("undefined-value", model_of([Node("Neg", ["nowhere"], ["y"])], ["x"])),
        ("undefined-value", model_of([], ["x"])),
        ("undefined-value", model_of([], ["x", "y"])),
        ("unknown-name", model_of([], ["y"])),
        ("cycle", model_of([Node("Neg", ["y"], ["y"])], ["x"])),
        ("schema-mismatch", model_of([Node("Constant", [], ["y"])], ["x"])),
        ("function-cycle", model_of([call("F")], ["x"], functions=[function_of("F", [call("F")])])),
        ("schema-mismatch", model_of([call("F", ["x"])], ["x"], functions=[function_of("F", [])])),
        ("depth-limit", chain_of_calls(2000)),
    ],
)
def test_a_broken_model_or_call_gets_a_coded_error(code, model):
    with raises_code(code):
        translate(model, {"Neg": pytest.fail}, {"x": 1})
