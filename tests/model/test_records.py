"""Constructors, `replace`, comparison and pickling."""

import copy
import gc
import pickle
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest
from onnx import helper

import fastonnx as fo
from tests.support import models
from tests.support.oracle import assert_same
from tests.support.wire import field, model_with_graph

WEIGHTS = {"weights.bin": np.arange(4, dtype="<f4").tobytes()}
T = fo.AttributeType


@pytest.fixture
def model():
    return fo.load(models.all_fields().SerializeToString(), data_dir=WEIGHTS)


def rebuilt(value):
    """Make a record anew, through its public constructor and from its public attributes."""
    if isinstance(value, tuple):
        return tuple(map(rebuilt, value))
    if hasattr(value, "keys"):
        return {key: rebuilt(entry) for key, entry in value.items()}
    if isinstance(value, fo.Tensor) or not hasattr(value, "_get"):
        return value
    if isinstance(value, fo.Node | fo.Attribute):
        names = [n for n in dir(value) if n[0] != "_" and n != "replace"]
    else:
        code = type(value).__init__.__code__
        names = code.co_varnames[1 : code.co_argcount + code.co_kwonlyargcount]
    return type(value)(**{name: rebuilt(getattr(value, name)) for name in names})


def test_constructors_can_say_everything_that_onnx_can(model):
    assert_same(rebuilt(model), models.all_fields())
    assert onnx.load_from_string(fo.to_bytes(rebuilt(model))) == models.all_fields()


@pytest.mark.parametrize(
    ("given", "kind", "value"),
    [
        (True, T.INT, 1),
        (np.int8(-3), T.INT, -3),
        (0.1, T.FLOAT, float(np.float32(0.1))),
        (np.float16(2), T.FLOAT, 2.0),
        (b"\xff", T.STRING, "\udcff"),
        (range(2), T.INTS, (0, 1)),
        ((n for n in [1, 0.5]), T.FLOATS, (1.0, 0.5)),
        (["a", b"b"], T.STRINGS, ("a", "b")),
        (fo.TensorType(np.int64), T.TYPE_PROTO, fo.TensorType(7, None)),
    ],
)
def test_plain_values_become_attributes(given, kind, value):
    attribute = fo.Node("Op", attributes={"a": given, "unset": None}).attributes["a"]
    assert (attribute.type, attribute.value) == (kind, value)


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: fo.Attribute("a", []), "empty list"),
        (lambda: fo.Attribute("a", [1, "b"]), "mixed list"),
        (lambda: fo.Attribute("a", {}), "cannot hold a dict"),
        (lambda: fo.Attribute("a", 1.5, type=T.INT), "takes int, not float"),
        (lambda: fo.Attribute("a", 1 << 63), "64-bit"),
        (lambda: fo.Attribute("a", ref_attr_name="b"), "takes a type"),
        (lambda: fo.Node("Relu", "x"), "not a single str"),
        (lambda: fo.Node("Relu").replace(input=["x"]), "it has .*inputs"),
        (lambda: fo.Graph(["x"]), "takes ValueInfo, not str"),
        (lambda: fo.TensorType(1, [1.5]), "takes int"),
        (lambda: fo.Model(None, ir_version=10, opsets={}), "needs a graph"),
    ],
)
def test_a_value_that_cannot_be_written_is_refused_at_once(make, words):
    with pytest.raises((TypeError, ValueError), match=words):
        make()


def test_typed_getters(model):
    attributes = model.graph.nodes[0].attributes
    assert (attributes.get_int("i"), attributes.get_ints("ints")) == (-5, (1, -1, 1 << 40))
    assert attributes.get_floats("floats") == (0.5, 0.0)
    assert attributes.get_strings("strings") == ("a", "")
    assert attributes.get_string("s") == "bytes \udcff"
    assert attributes.get_graph("g").name == attributes.get_graph("g", None).name == "g"
    assert attributes.get_tensor("t").name == "t"
    assert attributes.get_sparse_tensor("sparse_tensor").name == "s"
    assert (attributes.get_float("absent"), attributes.get_float("absent", 2.0)) == (None, 2.0)
    with pytest.raises(TypeError, match="is INT, not FLOAT"):
        attributes.get_float("i")
    with pytest.raises(TypeError, match='refers to "alpha"'):
        model.functions[0].nodes[0].attributes.get_float("value_float")


@pytest.mark.parametrize("others", [0, 20])
def test_of_two_attributes_with_one_name_the_last_counts(others):
    node = helper.make_node("Op", [], [], **{f"x{i}": i for i in range(others)})
    node.attribute.extend([helper.make_attribute("a", 1), helper.make_attribute("a", 2)])
    attributes = fo.load(models.model_of([node]).SerializeToString()).graph.nodes[0].attributes
    assert (attributes["a"].value, len(attributes), len(attributes.values())) == (
        2,
        *[others + 1] * 2,
    )


def test_an_attribute_without_a_type_shows_the_value_that_it_has():
    data = model_with_graph(field(1, field(5, field(1, "axis") + field(3, 2))))
    attribute = fo.load(data).graph.nodes[0].attributes["axis"]
    assert (attribute.type, attribute.value) == (T.UNDEFINED, 2)


def test_a_new_value_replaces_the_old_one_and_any_reference(model):
    reference = model.functions[0].nodes[0].attributes["value_float"]
    ints = model.graph.nodes[0].attributes["ints"]
    node = fo.Node("Op", attributes=[reference.replace(value=2.0), ints.replace(value="text")])
    graph = fo.Graph(nodes=[node])
    written = onnx.load_from_string(fo.to_bytes(model.replace(graph=graph))).graph.node[0]
    assert list(written.attribute) == [
        helper.make_attribute("value_float", 2.0),
        helper.make_attribute("ints", "text", doc_string="ints"),
    ]
    assert ints.replace(value=[]).type is T.INTS


def test_replace_shares_the_rest_and_leaves_the_original(model):
    changed = model.replace(doc_string="new")
    assert changed.graph is model.graph
    assert (changed.doc_string, model.doc_string) == ("new", "model doc ✓")
    node = model.graph.nodes[0]
    assert node.replace(name="new").attributes["t"] is node.attributes["t"]
    for record, name in [(model, "doc_string"), (node, "name"), (model.graph, "nodes")]:
        with pytest.raises(AttributeError):
            setattr(record, name, "")
    with pytest.raises(TypeError):
        model.metadata["key"] = "value"


def test_a_new_shape_of_the_same_rank_keeps_the_denotations(model):
    value = model.graph.inputs[0].replace(shape=[1, 2, "k"], dtype=np.float16)
    expected = {"denotation": "IMAGE", "dim_denotations": ["DATA_BATCH", "", ""]}
    assert value.type == fo.TensorType(fo.DataType.FLOAT16, [1, 2, "k"], **expected)


@pytest.mark.parametrize(
    ("shape", "size"), [(None, None), ((), 1), (("n", 3, None, -1, 4), 12), ((0, 5), 0)]
)
def test_flat_size_counts_known_axes(shape, size):
    assert fo.ValueInfo("x", fo.TensorType(1, shape)).flat_size == size


def test_types_read_well(model):
    tensor = "FLOAT[3, n, ?]"
    assert [str(value.type) for value in model.graph.inputs] == [
        tensor,
        f"sequence({tensor})",
        f"map(STRING, {tensor})",
        f"optional(sequence({tensor}))",
        "sparse(INT64[3, n, ?])",
        "opaque(org.example::Handle)",
    ]


def test_small_values_compare_by_value_and_holders_of_tensors_by_identity(model):
    twin = fo.load(models.all_fields().SerializeToString())
    assert set(model.graph.inputs + model.graph.outputs) == {
        *twin.graph.inputs,
        *twin.graph.outputs,
    }
    assert len(set(model.graph.inputs)) == 6
    assert model.graph.nodes[0].device_configurations == twin.graph.nodes[0].device_configurations
    assert model.graph.nodes[1] in model.graph.nodes
    assert model.graph.nodes[1] not in twin.graph.nodes
    assert model.graph.initializers["raw"] in set(model.all_tensors()) - set(twin.all_tensors())


def test_nested_nodes_and_functions_are_found(model):
    assert [node.outputs[0] for node in model.all_nodes()] == [
        *("out", "g_out", "g0_out", "g1_out", "rectified"),
        *("start_out", "step_out", "b"),
    ]
    assert model.function("Scale", "local", "v2") is model.functions[0]
    assert model.function("Scale", "local") is None


def test_required_inputs_leave_out_those_with_a_default():
    values = [fo.ValueInfo(name) for name in "xws"]
    sparse = fo.SparseTensor([1.0], [0], [2], name="s")
    graph = fo.Graph(values, initializers={"w": np.ones(1)}, sparse_initializers=[sparse])
    assert graph.required_inputs == (values[0],)


def test_a_pickle_carries_the_weights(model):
    restored = pickle.loads(pickle.dumps(model))
    assert restored.graph.initializers["external"].numpy().tolist() == [0, 1, 2, 3]
    proto = models.all_fields()
    assert_same(pickle.loads(pickle.dumps(model.graph.nodes)), proto.graph.node)
    assert_same(pickle.loads(pickle.dumps(model.functions)), proto.functions)
    for value in (model.graph.inputs, model.graph.inputs[2].type, fo.DataType(99), fo.Limits()):
        assert pickle.loads(pickle.dumps(value)) == value
    assert pickle.loads(pickle.dumps(model.graph.nodes[0].attributes)).get_int("i") == -5
    assert copy.deepcopy(model).graph is model.graph


def test_a_cycle_through_a_lazy_tensor_is_collected():
    class Owner:
        def weights(self):
            return np.zeros(1)

    owner = Owner()
    tensor = fo.Tensor.lazy(owner.weights, np.float64, [1])
    owner.graph = fo.Graph(nodes=[fo.Node("Constant", attributes={"value": tensor})])
    assert len(owner.graph.nodes[0].attributes) == 1
    alive = weakref.ref(owner)
    del owner, tensor
    gc.collect()
    assert alive() is None


def test_eight_threads_see_the_same_records():
    proto = models.all_fields()
    proto.graph.node.extend(models.chain(2000).graph.node)

    def read(model):
        assert_same(model, proto)
        return [*model.all_nodes(), *model.all_tensors()]

    with ThreadPoolExecutor(8) as pool:
        for _ in range(3):
            first, *others = pool.map(read, [fo.load(proto.SerializeToString())] * 8)
            assert all(records == first for records in others)


@pytest.mark.parametrize(
    ("habit", "ours"),
    [
        (lambda model: model.graph.node, "nodes"),
        (lambda model: model.opset_import, "opsets"),
        (lambda model: model.metadata_props, "metadata"),
        (lambda model: model.graph.nodes[0].input, "inputs"),
        (lambda model: model.graph.inputs[0].type.tensor_type, "dtype and shape"),
        (lambda _: fo.Attribute("axis", 1).i, "value"),
        (lambda _: fo.Tensor([1.0]).dims, "shape"),
    ],
)
def test_a_name_from_onnx_raises_an_error_that_names_ours(habit, ours):
    with pytest.raises(AttributeError, match=f"here it is {ours}$"):
        habit(fo.load(models.chain(1).SerializeToString()))
