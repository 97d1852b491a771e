import json
import random
import tracemalloc

import numpy as np
import pytest
from onnx import helper

import fastonnx
from fastonnx import Attribute, AttributeType, Node, TensorType, ValueInfo, diff
from fastonnx.analysis.comparing import graph_comparison
from tests.support.graphs import FUNCTION, loaded, parsed, random_model, with_graph
from tests.support.models import chain, external_tensor, model_of


def calling(call, opset=21, functions=""):
    text = f"g (float x) => (float y) <float[1, 1, 1, 2] w = {{1, 2}}> {{ y = {call} }} {functions}"
    return parsed(text, f'<ir_version: 10, opset_import: ["": {opset}, "local": 1]>')


def stored(model):
    return fastonnx.load(fastonnx.to_bytes(model))


def lines(a, b):
    return [str(change) for change in diff(a, b).changes if change.subject != "opset"]


@pytest.mark.parametrize(
    ("operator", "default", "other"),
    [
        ("LeakyRelu", "alpha = 0.01", "alpha = 0.02"),
        ("Softmax", "axis = -1", "axis = 1"),
        ("Conv", 'auto_pad = "NOTSET"', 'auto_pad = "SAME_UPPER"'),
        ("Conv", "strides = [1, 1], dilations = [1, 1]", "strides = [1, 2]"),
        ("Conv", "pads = [0, 0, 0, 0]", "pads = [0, 0, 0, 1]"),
        ("Conv", "kernel_shape = [1, 2]", "kernel_shape = [2, 1]"),
        ("Transpose", "perm = [2, 1, 0]", "perm = [0, 2, 1]"),
        ("ConstantOfShape", "value = float[1] {0}", "value = int32[1] {0}"),
        ("local.F", "k = 2.0", "k = 3.0"),
    ],
)
def test_an_attribute_at_its_default_is_no_difference(operator, default, other):
    function = f"{FUNCTION} F <k: float = 2.0> (p, r) => (q) {{ q = Elu <alpha: float = @k> (p) }}"
    plain, same, changed = (
        calling(f"{operator} {given and f'<{given}>'} (x, w)", functions=function)
        for given in ("", default, other)
    )
    assert lines(plain, same) == lines(same, plain) == []
    assert [change.kind for change in diff(plain, changed).changes] == ["added"]


def test_defaults_are_those_of_each_models_own_opset():
    old = calling("Softmax(x)", 12)
    assert lines(old, calling("Softmax <axis = 1> (x)", 13)) == []
    assert lines(old, calling("Softmax(x)", 13)) == ['changed attribute "axis" in "y": 1 => -1']
    assert lines(calling("Reshape(x, w)", 13), calling("Reshape <allowzero = 0> (x, w)", 14)) == []


def test_a_repeated_output_is_a_difference():
    once = calling("Relu(x)")
    twice = with_graph(once, outputs=once.graph.outputs * 2)
    assert lines(twice, once) == ['removed output "y": y: FLOAT[]']


def holding(value):
    attribute = value if isinstance(value, Attribute) else Attribute("k", value)
    return with_graph(calling("Relu(x)"), nodes=[Node("X", ["x"], ["y"], [attribute])])


@pytest.mark.parametrize(
    ("a", "b"),
    [
        (1, "1"),
        (1, 1.0),
        ("a", "a "),
        ("\n", "\\n"),
        ("", '""'),
        ("\u00e9", "e\u0301"),
        ("x" * 999 + "a", "x" * 999 + "b"),
        ([0] * 999 + [1], [0] * 999 + [2]),
        tuple(Attribute("k", [], type=t) for t in (AttributeType.INTS, AttributeType.FLOATS)),
        (TensorType("float32", [2]), TensorType("float32", [2], denotation="IMAGE")),
    ],
    ids=lambda value: ascii(value)[:12],
)
def test_a_change_shows_what_differs(a, b):
    (line,) = lines(holding(a), holding(b))
    before, after = line.partition(": ")[2].split(" => ")
    assert before.strip() != after.strip()
    assert line.isascii()


def test_shapes_that_differ_print_differently():
    shapes = [[2], ["2"], ['"2"'], [None], ["?"], [], ["a", "b"], ["a, b"], ["\t"], ["\\t"]]
    assert len({str(TensorType("float32", shape)) for shape in shapes}) == len(shapes)
    assert str(TensorType("float32", ["2", 2, "n"])) == 'FLOAT["2", 2, n]'


def test_the_dictionary_is_strict_json():
    found = diff(holding([np.nan, 1.0]), holding([-np.inf, 1.0])).to_dict()
    (change,) = json.loads(json.dumps(found, allow_nan=False))["changes"]
    assert (change["before"], change["after"]) == (["NaN", 1.0], ["-Infinity", 1.0])


@pytest.mark.parametrize("seed", range(40))
def test_setting_unchanged_nodes_aside_hides_no_edit(seed, monkeypatch):
    model, rng = stored(random_model(seed)), random.Random(seed)
    target = rng.choice([n for n in model.graph.all_nodes() if n.inputs and n.inputs[0] != "y"])
    edit = {"inputs": ["y", *target.inputs[1:]]} if seed % 2 else {"op_type": "Other"}
    edited = stored(fastonnx.rewrite(model, node=lambda n: n.replace(**edit) if n is target else n))
    whole = lines(model, edited)
    monkeypatch.setattr(graph_comparison, "_FEW", 0)
    assert lines(model, edited) == whole != []
    assert lines(model, stored(model)) == []


def test_names_that_have_changed_places_in_a_long_graph_are_no_difference():
    tail = " ".join(f"t{i + 1} = Relu(t{i})" for i in range(300))
    a, b = (
        parsed(f"""g (float x) => (float t300) {{
            {p} = Neg(x)  {q} = Abs(x)  pp = Relu(p)  qq = Relu(q)
            t0 = Sub({p * 2}, {q * 2}) {tail}
        }}""")
        for p, q in ("pq", "qp")
    )
    assert lines(a, b) == []


def test_an_unchanged_node_that_reads_another_value_by_the_same_name_is_a_change():
    function = f"g () => () {{}} {FUNCTION} F (%s) => (y) {{ y = Sub(x, z) }}"
    a, b = (parsed(function % inputs) for inputs in ("x, z", "z, x"))
    (change,) = diff(a, b).changes
    assert change.after == "Sub(x, z) -> y, with x as input 1"


def test_equal_nodes_with_data_in_different_files_differ():
    tensor = external_tensor(np.zeros(2, np.float32), "t", "data")
    data = model_of([helper.make_node("X", [], ["y"], value=tensor)]).SerializeToString()
    a, b = (fastonnx.load(data, data_dir={"data": bytes([fill] * 8)}) for fill in (0, 1))
    assert [change.name for change in diff(a, b).changes] == ["value"]


def test_unchanged_nodes_cost_no_objects():
    proto = chain(20_000)
    a = loaded(proto)
    proto.graph.node[7].op_type = "Other"
    b = loaded(proto)
    diff(a, b)
    tracemalloc.start()
    assert len(diff(a, b).changes) == 1
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20_000 * 300  # the two indexes


def test_a_wide_node_is_not_spelled_out_for_each_of_its_outputs():
    made = [f"v{i}" for i in range(1000)]
    a, b = (
        with_graph(calling("Relu(x)"), nodes=[Node("X", [], o)], outputs=map(ValueInfo, made))
        for o in (made, made[::-1])
    )
    assert len(json.dumps(diff(a, b).to_dict())) < 1000 * 1200


def test_long_operators_that_differ_only_at_the_end_are_a_change():
    a, b = (calling(f"local.{'X' * 1000}{end}(x, w)") for end in "ab")
    assert [(change.kind, change.subject) for change in diff(a, b).changes] == [("changed", "node")]
    assert diff(a, stored(a)).equal


@pytest.mark.parametrize("form", [lambda model: model, stored], ids=["edited", "stored"])
@pytest.mark.parametrize(
    ("a", "b", "shown"),
    [(0.0, -0.0, "0.0 => -0.0"), ([1.0, -0.0], [1.0, 0.0], "[1.0, -0.0] => [1.0, 0.0]")],
)
def test_the_sign_of_a_zero_in_an_attribute_is_a_difference(form, a, b, shown, monkeypatch):
    monkeypatch.setattr(graph_comparison, "_FEW", 0)
    assert lines(form(holding(a)), form(holding(b))) == [f'changed attribute "k" in "y": {shown}']
    assert lines(form(holding(b)), form(holding(b))) == []


def test_a_negative_zero_is_not_a_default_of_zero():
    plain = calling("Shrink(x)")
    assert lines(plain, calling("Shrink <bias = 0.0> (x)")) == []
    assert lines(plain, calling("Shrink <bias = -0.0> (x)")) == [
        'added attribute "bias" in "y": -0.0'
    ]


def scanning(row="float[2] row", result="float[2] out"):
    given, made = row.split()[1], result.split()[1]
    body = f"b ({row}) => ({result}) {{ {made} = Neg({given}) }}"
    return calling(f"Scan <num_scan_inputs = 1, body = {body}> (x)")


@pytest.mark.parametrize("type_", ["double[2]", "float[3]", "float[n]", "float[2,1]"])
def test_the_declared_types_of_a_subgraph_are_compared(type_):
    for subject, other in (
        ("input", scanning(f"{type_} a")),
        ("output", scanning(result=f"{type_} a")),
    ):
        (change,) = diff(scanning(), other).changes
        assert (change.subject, change.name, change.scope) == (subject, "a", '"y" > body')
        assert change.before.endswith("FLOAT[2]")


def test_the_names_of_a_subgraphs_inputs_and_outputs_are_no_difference():
    assert lines(scanning("float[?] a"), scanning("float[-1] c", "float[2] d")) == []


def test_the_quantization_annotations_of_a_subgraph_are_compared():
    notes = [fastonnx.QuantizationAnnotation("row", {"SCALE_TENSOR": "w"})]
    annotated = fastonnx.rewrite(
        scanning(), graph=lambda g: g.replace(quantization_annotations=notes * (g.name == "b"))
    )
    assert [change.name for change in diff(scanning(), annotated).changes] == [
        "quantization of row"
    ]


def test_annotations_and_sharding_follow_their_values_through_a_renaming():
    model = parsed(
        "g (float x) => (float y) <float s = {2}> { t = Mul(x, s) u = Neg(t) y = Abs(u) }"
    )
    note = fastonnx.QuantizationAnnotation("t", {"SCALE_TENSOR": "s"})
    devices = fastonnx.NodeDeviceConfiguration("two", sharding_specs=[fastonnx.ShardingSpec("t")])
    first, *rest = model.graph.nodes
    nodes = [first.replace(device_configurations=[devices]), *rest]
    model = with_graph(model, nodes=nodes, quantization_annotations=[note])
    assert lines(model, fastonnx.rename_values(model, {"t": "other", "s": "scale"})) == []
    swapped = fastonnx.rename_values(model, {"t": "u", "u": "t"})
    assert lines(model, swapped) == []
    assert not diff(model, with_graph(swapped, quantization_annotations=[note])).equal
