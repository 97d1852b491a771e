import json
import random
import tracemalloc

import numpy as np
import pytest
from onnx import TensorProto, numpy_helper

import fastonnx
from fastonnx import Node, SparseTensor, Tensor, diff, rename_values, rewrite
from tests.support.corpus import real_model
from tests.support.errors import raises_code
from tests.support.graphs import FUNCTION, loaded, names, parsed, random_model, with_graph
from tests.support.models import (
    DATA_TYPES,
    all_fields,
    external_tensor,
    model_of,
    random_array,
    typed_tensor,
)

BASE = f"""
g (float[n, 2] x, bool c) => (float[n, 2] y) <float[2] w = {{1, 2}}> {{
    a = LeakyRelu <alpha = 0.5> (x)
    b = Sub(a, w)
    d = local.F(b)
    e = Div(d, a)
    y = If(c) <
        then_branch = yes () => (float[n, 2] t) {{ t = Neg(e) }},
        else_branch = no () => (float[n, 2] f) {{ f = Abs(b) }}
    >
}}
{FUNCTION} F (p) => (q) {{ q = Elu <alpha = 2.0> (p) }}
"""


def summary(a, b, **tolerances):
    return [(c.kind, c.subject, c.name) for c in diff(a, b, **tolerances).changes]


def holding(weight):
    model = parsed("g () => (float y) { y = Identity(w) }")
    field = "sparse_initializers" if isinstance(weight, SparseTensor) else "initializers"
    return with_graph(model, **{field: {"w": weight}})


def disguised(model, seed):
    """Permute the main graph's inner names and its nodes, and drop the names of all nodes."""
    graph, rng = model.graph, random.Random(seed)
    used = filter(fastonnx.Dataflow(graph).consumers, graph.initializers)
    inner = {*used, *(name for node in graph.nodes for name in node.outputs)}
    inner = sorted(inner - set(names(graph.outputs)))
    model = rename_values(model, dict(zip(inner, rng.sample(inner, len(inner)), strict=True)))
    model = with_graph(model, nodes=rng.sample(model.graph.nodes, len(graph.nodes)))
    return rewrite(model, node=lambda node: node.replace(name=""))


def with_insertion(model, rng, operator):
    """Put a node between some computed value and one of its readers."""
    nodes = list(model.graph.nodes)
    made = {name for node in nodes if node.op_type != "Constant" for name in node.outputs}
    index = rng.choice([i for i, node in enumerate(nodes) if made.intersection(node.inputs[:1])])
    reader, name = nodes[index], f"inserted{len(nodes)}"
    new = Node(operator, reader.inputs[:1], [name])
    nodes[index : index + 1] = new, reader.replace(inputs=[name, *reader.inputs[1:]])
    return with_graph(model, nodes=nodes)


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("alpha = 0.5", "alpha = 0.25", [("changed", "attribute", "alpha")]),
        ("<alpha = 0.5>", "", [("removed", "attribute", "alpha")]),
        ("alpha = 2.0", "alpha = 3.0", [("changed", "attribute", "alpha")]),
        ("{1, 2}", "{1, 3}", [("changed", "weight", "w")]),
        ("{1, 2}>", "{1, 2}, float k = {0}>", [("added", "weight", "k")]),
        ("Sub(a, w)", "Add(a, w)", [("changed", "node", "b")]),
        ("Sub(a, w)", "Sub(w, a)", [("changed", "node", "b")]),
        ("Div(d, a)", "Div(d, b)", [("changed", "node", "e")]),
        ("Abs(b)", "Abs(a)", [("changed", "node", "f")]),
        ("t = Neg(e)", "s = Neg(e)  t = Neg(s)", [("added", "node", "s")]),
        ("e = Div(d, a)", "r = Div(d, a)  e = Relu(r)", [("added", "node", "e")]),
        ("[n, 2] x", "[1, 2] x", [("changed", "input", "x")]),
        ("x", "z", [("changed", "input", "z")]),
        ("bool c", "bool c, bool k", [("added", "input", "k")]),
        ("2] y)", "2] y, float[n, 2] b)", [("added", "output", "b")]),
        (
            "float[n, 2] x, bool c",
            "bool c, float[n, 2] x",
            [("changed", "model", "order of inputs")],
        ),
        ("=> (q)", "=> (p)", [("changed", "output", "p")]),
        ("F (p)", "F (p, more)", [("added", "input", "more")]),
        ("F (p)", "F <k> (p)", [("added", "attribute", "k")]),
        ("(p) }", f"(p) }} {FUNCTION} G (p) => (p) {{}}", [("added", "function", "local::G")]),
        ("Sub(a, w)", 'Sub(a, w, "")', []),
        ("<float[2] w = {1, 2}> {", "{ w = Constant <value_floats = [1.0, 2.0]> ()", []),
    ],
)
def test_one_edit_is_one_change(old, new, expected):
    assert old in BASE
    assert summary(parsed(BASE), parsed(BASE.replace(old, new))) == expected


def test_opsets_metadata_and_the_header_are_compared():
    a = parsed(BASE).replace(metadata={"kept": "1", "gone": ""})
    b = a.replace(ir_version=9, opsets={"ai.onnx": 20, "local": 1}, metadata={"kept": "1"})
    assert str(diff(a, b)).splitlines() == [
        'changed model "ir_version": 10 => 9',
        'changed opset "ai.onnx": 21 => 20',
        'removed metadata "gone": ""',
    ]


def test_a_change_says_where_it_is_and_is_ready_for_json():
    found = diff(parsed(BASE), parsed(BASE.replace("Abs(b)", "Sin(b)")))
    change = {
        "kind": "changed",
        "subject": "node",
        "name": "f",
        "scope": '"y" > else_branch',
        "before": "Abs(b) -> f",
        "after": "Sin(b) -> f",
        "max_difference": None,
    }
    assert json.loads(json.dumps(found.to_dict())) == {"equal": False, "changes": [change]}


def test_every_kind_of_record_can_be_compared():
    def load(proto):
        return fastonnx.load(proto.SerializeToString(), data_dir={"weights.bin": bytes(16)})

    changed = all_fields()
    assert diff(load(all_fields()), load(changed)).equal
    changed.training_info[0].algorithm.node[0].op_type = "Neg"
    changed.graph.node[0].device_configurations[0].pipeline_stage = 2
    changed.functions[0].attribute_proto[0].t.raw_data = bytes(8)
    (attribute,) = (a for a in changed.graph.node[0].attribute if a.name == "tensors")
    attribute.tensors[1].raw_data = bytes(8)
    found = [name for _, _, name in summary(load(all_fields()), load(changed))]
    assert found == ["tensors[1]", "device_configurations", "bias", "step_out"]


@pytest.mark.parametrize("seed", range(20))
def test_inner_names_and_the_order_of_nodes_are_no_difference(seed):
    model = random_model(seed)
    assert summary(model, disguised(model, seed)) == []


@pytest.mark.parametrize("disguise", [False, True])
@pytest.mark.parametrize("operator", ["Identity", "Sqrt", "Transpose"])
@pytest.mark.parametrize("seed", range(4))
def test_one_node_inserted_in_minilm_is_one_change(seed, operator, disguise):
    model = fastonnx.load(real_model("minilm"))
    edited = with_insertion(model, random.Random(seed), operator)
    edited = disguised(edited, seed) if disguise else edited
    assert [change[:2] for change in summary(model, edited)] == [("added", "node")]
    assert [change[:2] for change in summary(edited, model)] == [("removed", "node")]


def test_many_insertions_are_found_although_all_names_differ():
    model = edited = fastonnx.load(real_model("minilm"))
    rng = random.Random(0)
    for _ in range(30):
        edited = with_insertion(edited, rng, "Identity")
    assert [c[:2] for c in summary(model, disguised(edited, 0))] == [("added", "node")] * 30


@pytest.mark.parametrize("seed", range(30))
def test_no_rewiring_at_any_depth_is_hidden(seed):
    model, rng = random_model(seed), random.Random(seed)
    target = rng.choice([n for n in model.graph.all_nodes() if n.inputs and n.inputs[0] != "y"])
    rewired = target.replace(inputs=["y", *target.inputs[1:]])
    edited = rewrite(model, node=lambda node: rewired if node is target else node)
    assert not diff(model, disguised(edited, seed)).equal


@pytest.mark.parametrize("data_type", DATA_TYPES)
def test_how_a_tensor_is_stored_is_no_difference_but_its_elements_are(data_type):
    array = random_array(data_type, (3, 7))
    raw = numpy_helper.from_array(array, "w")
    forms = [raw, typed_tensor(array, "w")]
    if data_type != TensorProto.STRING:
        forms.append(external_tensor(array, "w", "data"))
    first, *others = (
        fastonnx.load(
            model_of(initializers=[f]).SerializeToString(), data_dir={"data": raw.raw_data}
        )
        for f in forms
    )
    assert all(diff(first, other).equal for other in others)
    different = with_graph(first, initializers={"w": random_array(data_type, (3, 7), seed=1)})
    assert summary(first, different) == [("changed", "weight", "w")]


def test_sparse_tensors_are_compared_by_their_elements():
    dense = np.zeros((3, 100_000), np.float32)
    dense[0, 1], dense[2, 5] = 2, 3
    flat = SparseTensor(np.float32([2, 3]), [1, 200_005], dense.shape)
    unsorted = SparseTensor(np.float32([3, 0, 2]), [[2, 5], [1, 1], [0, 1]], dense.shape)
    moved = flat.replace(indices=[1, 200_006])
    for same in dense, unsorted:
        assert diff(holding(flat), holding(same)).equal
        assert diff(holding(same), holding(moved)).changes[0].max_difference == 3


def test_huge_sparse_tensors_are_not_made_dense():
    a, b = (holding(SparseTensor(np.float32([v]), [7], [1 << 50])) for v in (1, 1.5))
    assert diff(a, b).changes[0].max_difference == 0.5


@pytest.mark.parametrize(
    ("a", "b", "tolerances", "largest"),
    [
        (np.float32([1, 2]), np.float32([1.5, 4]), {}, [2]),
        (np.float32([1, 2]), np.float32([1.5, 4]), {"atol": 2}, []),
        (np.float32([1, 2]), np.float32([1.5, 4]), {"rtol": 0.5}, []),
        (np.float32([1, 2]), np.float32([1.5, 4]), {"rtol": 0.4}, [2]),
        (np.float32([np.nan, np.inf, 0]), np.float32([-np.nan, np.inf, -0.0]), {}, []),
        (np.float32([np.nan]), np.float32([1]), {"atol": 9}, [np.inf]),
        (np.float32([1]), np.float32([np.inf]), {"rtol": 9}, [np.inf]),
        (np.int64([2**62]), np.int64([2**62 + 1]), {"rtol": 1}, [1]),
        (np.int8([-128]), np.int8([127]), {}, [255]),
        (np.complex64([0]), np.complex64([3 + 4j]), {}, [5]),
        (np.float32([2049]), np.float16([2048]), {"atol": 9}, [1]),
        (np.zeros((2, 3)), np.zeros((3, 2)), {}, [None]),
    ],
)
def test_the_largest_difference_is_reported_beyond_the_tolerances(a, b, tolerances, largest):
    found = diff(holding(a), holding(b), **tolerances)
    assert [change.max_difference for change in found.changes] == largest


def test_large_weights_are_compared_in_little_memory():
    a = np.zeros(20_000_000, np.float32)
    b = a + 1
    b[-1] = 3
    computed = []
    lazy = Tensor.lazy(lambda: computed.append(1) or b, np.float32, b.shape)
    tracemalloc.start()
    (change,) = diff(holding(Tensor.from_numpy(a)), holding(lazy)).changes
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (change.max_difference, len(computed)) == (3, 1)
    assert peak < a.nbytes // 8


def test_a_weight_that_cannot_be_read_is_an_error_and_not_equal():
    proto = model_of(initializers=[external_tensor(np.zeros(2), "w", "absent.bin")])
    with raises_code("external-missing", '"w"'):
        diff(loaded(proto), loaded(proto))


def test_wrong_arguments_are_refused():
    with pytest.raises(TypeError, match="not a str"):
        diff("a.onnx", "b.onnx")
    with pytest.raises(ValueError, match="0 or more"):
        diff(parsed(BASE), parsed(BASE), atol=float("nan"))


def test_a_node_that_reads_other_values_by_the_same_names_says_where_they_come_from():
    a, b = (
        parsed(f"g (float[2] x) => (float[1] y) {{ {halves} = Split(x)  y = Sub(p, q) }}")
        for halves in ("p, q", "q, p")
    )
    (change,) = fastonnx.diff(a, b).changes
    assert change.before == "Sub(p, q) -> y, with p from Split(x) -> p, q"
    assert change.after == "Sub(p, q) -> y, with p from Split(x) -> q, p"


def test_a_diff_has_no_truth_value():
    with pytest.raises(TypeError, match=r"\.equal"):
        bool(diff(parsed(BASE), parsed(BASE)))


def test_lazy_weights_that_are_computed_into_one_array_still_differ():
    buffer = np.zeros((2, 2), np.float32)
    a, b = (Tensor.lazy(lambda v=v: buffer.fill(v) or buffer, "float32", [2, 2]) for v in (1, 3))
    assert [change.max_difference for change in diff(holding(a), holding(b)).changes] == [2]
