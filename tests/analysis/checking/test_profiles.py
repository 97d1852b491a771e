import pickle

import onnx
import pytest
from onnx import TensorProto as T
from onnx import helper

import fastonnx
from fastonnx import DataType, Limits, Profile
from tests.support import wire
from tests.support.findings import (
    call,
    changed,
    codes_of,
    custom,
    function,
    graph,
    holding,
    model,
    node,
    only_finding,
    opsets,
    report_of,
    weight,
    with_tensor,
)
from tests.support.models import float_value
from tests.support.wire import field

RELU = node("Relu", ["x"], ["y"])
VALID = model(RELU).SerializeToString()
FLOATS = helper.make_tensor_type_proto(T.FLOAT, [1])


def nested(depth, innermost):
    for level in range(depth):
        innermost = custom(outputs=[f"level{level}"], body=graph(innermost))
    return model(innermost)


def taking(value_type):
    return model(inputs=[helper.make_value_info("x", value_type)])


def declaring(value_type):
    return changed(model(RELU), lambda m: m.graph.value_info.add(name="y", type=value_type))


def written_twice(attribute_type, number, value):
    records = field(number, value.SerializeToString()) + field(number, b"")
    attribute = field(1, "a") + field(20, attribute_type) + records
    holder = custom([]).SerializeToString() + field(5, attribute)
    imports = field(8, field(2, 17)) + field(8, field(1, "custom") + field(2, 1))
    return field(1, 10) + field(7, field(2, "main") + field(1, holder)) + imports


BROKEN = {
    "empty file": (b"", "empty-file"),
    "depth": (nested(17, RELU), "depth-limit"),
    "nodes": (wire.model_with_graph(field(1, b"") * 100_001), "node-limit"),
    "overflowing varint": (VALID + b"\x28" + b"\xff" * 9 + b"\x7f", "bad-varint"),
    "group": (VALID + wire.group(30), "bad-wire-type"),
    "wire type": (VALID + field(2, 1), "bad-wire-type"),
    "two graphs": (VALID + field(7, b""), "duplicate-field"),
    "two subgraphs": (written_twice(5, 6, graph()), "duplicate-field"),
    "two tensors": (written_twice(4, 5, weight()), "duplicate-field"),
    "two raw": (with_tensor(weight().SerializeToString() + field(9, bytes(4))), "duplicate-field"),
    "two opsets": (model(opset_imports=opsets() * 2), "duplicate-opset"),
    "two attributes": (
        model(custom(["x"], ["y"], {"name": "a", "type": 2}, a=1)),
        "duplicate-attribute",
    ),
    "two initializers": (holding(weight(), weight()), "duplicate-initializer"),
    "two inputs": (model(inputs=["x", "x"]), "duplicate-input"),
    "two values": (model(RELU, RELU), "duplicate-value"),
    "raw and typed": (holding(weight(raw_data=bytes(4), float_data=[1])), "ambiguous-payload"),
    "no data type": (holding(weight("w", 0)), "missing-dtype"),
    "element count": (holding(weight(float_data=[1, 2])), "payload-size"),
    "integer range": (holding(weight("w", T.UINT8, int32_data=[256])), "value-out-of-range"),
    "bool range": (holding(weight("w", T.BOOL, int32_data=[2])), "value-out-of-range"),
    "raw bool": (holding(weight("w", T.BOOL, raw_data=b"\2")), "value-out-of-range"),
    "no operator": (model(node("", ["x"], ["y"])), "incomplete-node"),
    "no output": (model(custom(outputs=[])), "incomplete-node"),
    "attribute name": (model(custom(["x"], ["y"], {"type": 2})), "incomplete-attribute"),
    "attribute type": (model(custom(["x"], ["y"], {"name": "a"})), "incomplete-attribute"),
    "input name": (model(inputs=[""]), "empty-name"),
    "value_info name": (changed(model(), lambda m: m.graph.value_info.add()), "empty-name"),
    "low dimension": (model(inputs=[float_value("x", [-2])]), "bad-shape"),
    "high dimension": (model(outputs=[float_value("x", [2**31])]), "bad-shape"),
    "domain": (model(custom(), opset_imports=opsets()), "missing-opset"),
    "order": (model(custom(["y"], ["z"]), RELU), "unsorted-nodes"),
    "capture": (nested(3, custom(["gone"])), "undefined-value"),
    "output": (nested(3, custom(body=graph(outputs=["gone"]))), "undefined-output"),
    "no graph": (field(1, 10), "missing-graph"),
}
UNSUPPORTED = {
    "float16": holding(weight("w", T.FLOAT16, int32_data=[0])),
    "double constant": model(custom(t=weight("w", T.DOUBLE, double_data=[0]))),
    "uint64 input": taking(helper.make_tensor_type_proto(T.UINT64, [1])),
    "string": holding(weight("w", T.STRING, string_data=[b""])),
    "external": holding(weight(data_location=1, external_data=[{"key": "location", "value": "f"}])),
    "segment": holding(weight(segment={"begin": 0, "end": 1}, float_data=[1])),
    "sparse": model(custom(s=onnx.SparseTensorProto(values=weight(), dims=[1]))),
    "function": model(call("F"), functions=[function("F"), function("G")]),
    "overload": model(node("Op", ["x"], ["y"], domain="custom", overload="v2")),
    "reference": model(custom(["x"], ["y"], {"name": "a", "type": 1, "ref_attr_name": "p"})),
    "graphs": model(custom(bodies=[graph()])),
    "training": changed(model(), lambda m: m.training_info.add()),
    "devices": changed(model(), lambda m: m.configuration.add()),
    "node devices": changed(model(RELU), lambda m: m.graph.node[0].device_configurations.add()),
    "map": taking(helper.make_map_type_proto(T.INT64, FLOATS)),
    "optional": taking(helper.make_optional_type_proto(FLOATS)),
    "rank": model(inputs=[float_value("x", [1] * 7)]),
    "int16": holding(weight("w", T.INT16, int32_data=[0])),
    "uint16 constant": model(custom(t=weight("w", T.UINT16, int32_data=[0]))),
    "weight rank": holding(weight(dims=[1] * 7)),
    "constant rank": model(custom(t=weight(dims=[1] * 7))),
    "subgraph input rank": model(custom(body=graph(inputs=[float_value("i", [1] * 7)]))),
    "subgraph output rank": model(custom(body=graph(RELU, outputs=[float_value("y", [1] * 7)]))),
    "value_info rank": declaring(helper.make_tensor_type_proto(T.FLOAT, [1] * 7)),
    "aliased opset": model(opset_imports=opsets(None, ai_onnx=17)),
    "denotation": taking(onnx.TypeProto(tensor_type=FLOATS.tensor_type, denotation="IMAGE")),
    "axis denotation": declaring(helper.make_tensor_type_proto(T.FLOAT, [1], ["DATA_BATCH"])),
    "blank overload": model(node("Relu", ["x"], ["y"], overload="")),
    "blank reference": model(custom(["x"], ["y"], {"name": "a", "type": 2, "ref_attr_name": ""})),
    "stale entries": holding(weight(float_data=[1], external_data=[{"key": "location"}])),
}
VERSIONS = {
    "old IR": model(ir_version=2),
    "new IR": model(ir_version=11),
    "no default": model(RELU, opset_imports=opsets(None, custom=1)),
    "no opsets": model(RELU, opset_imports=[]),
    "old opset": model(opset_imports=opsets(12)),
    "new opset": model(opset_imports=opsets(18)),
    "microsoft": model(opset_imports=opsets(com_microsoft=2)),
}


def refusal(source):
    finding = only_finding(source, profile="embedded")
    assert finding.severity == "error"
    return finding


@pytest.mark.parametrize("case", BROKEN)
def test_embedded_refuses_as_a_parse_error_or_an_invalid_model(case):
    source, code = BROKEN[case]
    finding = refusal(source)
    assert finding.code == code
    assert finding.category in ("parse-error", "invalid-model")


def test_embedded_refuses_a_file_over_512_mib_without_reading_it(tmp_path):
    with open(tmp_path / "large.onnx", "wb") as file:
        file.truncate((512 << 20) + 1)
    finding = refusal(tmp_path / "large.onnx")
    assert (finding.code, finding.category) == ("size-limit", "parse-error")


@pytest.mark.parametrize("case", UNSUPPORTED)
def test_embedded_refuses_as_unsupported(case):
    assert refusal(UNSUPPORTED[case]).category == "unsupported"


@pytest.mark.parametrize("case", VERSIONS)
def test_embedded_refuses_as_an_unknown_version(case):
    assert refusal(VERSIONS[case]).category == "unknown-version"


def test_embedded_takes_what_lies_on_each_bound():
    for source in (
        nested(16, RELU),
        model(inputs=[float_value("x", [-1, 2**31 - 1, "n", None, 0, 1])]),
        taking(helper.make_sequence_type_proto(FLOATS)),
        holding(weight(dims=[1] * 6)),
        declaring(helper.make_tensor_type_proto(T.FLOAT, [1] * 6)),
        model(ir_version=3, opset_imports=opsets(13, com_microsoft=1)),
    ):
        assert codes_of(source, profile="embedded") == []


@pytest.mark.parametrize("size", [0, 3, 3 << 20])
def test_raw_bools_are_read_only_where_a_profile_asks(size):
    sound = holding(weight("w", T.BOOL, [size], raw_data=b"\0\1\1" * (size // 3)))
    assert codes_of(sound, profile="embedded") == []
    faulty = holding(weight("w", T.BOOL, [size + 1], raw_data=b"\1" * size + b"\xff"))
    report = report_of(faulty)
    assert report.diagnostics == ()
    for source in (faulty, report.model.replace(doc_string="edited")):
        assert "is 255, but those of BOOL are 0 to 1" in refusal(source).message


def test_nodes_outside_the_operators_are_listed_without_failing():
    inner = graph(node("Neg", ["x"], ["a"], "deep"), node("Relu", ["x"], ["b"]))
    source = model(custom(body=inner), node("Neg", ["y"], ["z"], "last"))
    report = report_of(source, profile=Profile.load("embedded").replace(operators=["Relu"]))
    assert report.ok
    assert [d.code for d in report.warnings] == ["unsupported-op"] * 2
    assert [(str(entry), entry.path) for entry in report.unsupported_nodes] == [
        ("graph.node[0] [custom::Op]", "graph.node[0]"),
        ("deep [ai.onnx::Neg]", "graph.node[0].attribute[0].g.node[0]"),
        ("last [ai.onnx::Neg]", "graph.node[1]"),
    ]
    assert report.unsupported_nodes[2].node is report.model.graph.nodes[1]
    assert report_of(source, profile="embedded").unsupported_nodes == ()


def test_a_call_is_supported_where_functions_are_but_its_body_is_judged():
    source = model(call("F"), functions=[function("F", RELU)])
    listed = report_of(source, profile=Profile(operators=[])).unsupported_nodes
    assert [entry.path for entry in listed] == ["functions[0].node[0]"]


def test_verification_takes_float_networks_with_integer_shapes():
    shape = weight("shape", T.INT64, [1], int64_data=[1])
    nodes = [node("Reshape", ["x", "shape"], ["flat"]), node("MatMul", ["flat", "w"], ["y"])]
    source = model(*nodes, outputs=["y"], initializers=[shape, weight()])
    assert codes_of(source, profile="verification") == []
    source.graph.input.extend([helper.make_tensor_value_info("shape", T.INT64, [1])])
    assert codes_of(source, profile="verification") == []
    del source.graph.initializer[0]
    assert codes_of(source, profile="verification") == ["unsupported-dtype"]


@pytest.mark.parametrize(
    ("source", "code"),
    [
        (model(node("Sigmoid", ["x"], ["y"])), "unsupported-op"),
        (holding(weight("w", T.DOUBLE, double_data=[0])), "unsupported-dtype"),
        (holding(weight("w", T.INT64, [1, 1], int64_data=[0])), "unsupported-dtype"),
        (taking(helper.make_sequence_type_proto(FLOATS)), "unsupported-feature"),
        (model(inputs=[float_value("x", None)]), "missing-shape"),
        (UNSUPPORTED["external"], "unsupported-feature"),
        (UNSUPPORTED["segment"], "unsupported-feature"),
        (changed(model(), lambda m: m.graph.sparse_initializer.add()), "unsupported-feature"),
    ],
    ids=range(8),
)
def test_verification_refuses(source, code):
    finding = only_finding(source, profile="verification")
    assert (finding.code, finding.severity) == (code, "error")


def test_a_profile_can_ignore_a_code_but_not_an_unreadable_file():
    lenient = Profile(ignore=["undefined-output", "truncated"])
    assert codes_of(model(outputs=["gone"]), profile=lenient) == []
    assert codes_of(VALID[:20], profile=lenient) == ["truncated"]


@pytest.mark.parametrize(
    ("source", "refused", "hidden"),
    [
        (holding(weight("w", T.DOUBLE)), "unsupported-dtype", "payload-size"),
        (UNSUPPORTED["external"], "unsupported-feature", "external-missing"),
        (taking(onnx.TypeProto(optional_type={})), "unsupported-feature", "missing-type"),
        (VERSIONS["no default"], "unknown-opset", "missing-opset"),
        (VERSIONS["old IR"], "unknown-ir-version", "ir-mismatch"),
        (holding(weight(dims=[2] * 7)), "unsupported-feature", "payload-size"),
    ],
    ids=range(6),
)
def test_ignoring_a_refusal_hides_no_fault_behind_it(source, refused, hidden):
    assert codes_of(source, profile="embedded") == [refused]
    assert codes_of(source, profile=Profile.load("embedded").replace(ignore=[refused])) == [hidden]


def test_each_key_and_feature_refuses_only_what_it_names():
    own = Profile(max_interface_rank=2, refused_features=["overloads", "external_data"])
    for case in ("weight rank", "subgraph output rank", "blank overload", "stale entries"):
        assert codes_of(UNSUPPORTED[case], profile=own) == []
    assert codes_of(UNSUPPORTED["rank"], profile=Profile(max_inner_rank=2)) == []


def test_the_interface_rank_may_raise_the_inner_one_but_never_lowers_it():
    embedded = Profile.load("embedded")
    wide, narrow = (embedded.replace(max_interface_rank=rank) for rank in (7, 1))
    assert codes_of(UNSUPPORTED["value_info rank"], profile=wide) == []
    assert codes_of(holding(weight(dims=[1] * 6)), profile=narrow) == []


@pytest.mark.parametrize("encoding", ["utf-16", "cp1252"])
def test_a_file_in_another_encoding_is_told_to_be_utf_8(tmp_path, encoding):
    (tmp_path / "p.toml").write_text('name = "größe"', encoding)
    with pytest.raises(ValueError, match=r"p\.toml: the file is not UTF-8; save it as UTF-8$"):
        Profile.load(tmp_path / "p.toml")


def test_further_errors_keep_those_of_the_base(tmp_path):
    path = tmp_path / "mine.toml"
    path.write_text('extends = "embedded"\noperators = []\nerrors = ["unsupported-op"]')
    errors = report_of(VALID + wire.group(30), profile=path).errors
    assert [d.code for d in errors] == ["unsupported-op", "bad-wire-type"]


@pytest.mark.parametrize("op_type", ["my-op", "nn.Linear", "aten::add", "3d"])
def test_a_custom_operator_may_have_any_usual_name(op_type):
    source = model(node(op_type, ["x"], ["y"], domain="custom"))
    assert codes_of(source, profile=Profile(operators=[f"custom::{op_type}"])) == []


def test_a_file_extends_another_and_its_tables_are_merged(tmp_path):
    (tmp_path / "base.toml").write_text('extends = "embedded"\n[limits]\nmax_depth = 2')
    (tmp_path / "mine.toml").write_text(
        'extends = "base.toml"\noperators = ["Relu"]\n[opsets]\ncom.microsoft = 2'
    )
    profile = Profile.load(tmp_path / "mine.toml")
    assert profile == Profile.load("embedded").replace(
        name="mine",
        operators=["Relu"],
        limits=Limits(max_depth=2, max_nodes=100_000, max_file_bytes=512 << 20),
        opsets={"": (13, 17), "com.microsoft": (2, 2)},
    )
    assert pickle.loads(pickle.dumps(profile)) == profile
    assert codes_of(nested(3, RELU), profile=str(tmp_path / "mine.toml")) == ["depth-limit"]


def test_a_file_may_be_typed_loosely(tmp_path):
    text = 'Data-Types = ["float32", "Int64", 9]\r\nOPERATORS = ["relu", "ai.onnx::add", "ZipMap"]'
    (tmp_path / "p.toml").write_bytes(text.encode("utf-8-sig"))
    profile = Profile.load(tmp_path / "p.toml")
    assert profile.data_types == {DataType.FLOAT, DataType.INT64, DataType.BOOL}
    assert profile.operators == {"Relu", "Add", "ai.onnx.ml::ZipMap"}


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("# nothing", "is empty"),
        ("operaters = []", "no key 'operaters'; the nearest is 'operators'"),
        ("[limits]\nmax_dept = 1", "the nearest is 'max_depth'"),
        ("[limits]\nmax_depth = 'deep'", "must be an integer"),
        ("[opsets]\noperators = ['Relu']", "move it above"),
        ("errors = ['unsuported-op']", "the nearest is 'unsupported-op'"),
        ("data_types = ['flaot']", "the nearest is 'FLOAT'"),
        ("refused_features = ['function']", "the nearest is 'functions'"),
        ("extends = 'embeded'", "the nearest is 'embedded'"),
        ("extends = 'p.toml'", "extends itself"),
        ("operators = 'Relu'", "operators: it takes a list"),
        ("operators = ['Relu, Add']", "is not an operator"),
        ("check_raw_bools = 'yes'", "true or false"),
        ("ir_versions = [9, 3]", r"\[lowest, highest\]"),
        ("name = 'a'\nName = 'b'", "twice"),
        ("name = ", "line 1|end of document"),
    ],
)
def test_a_mistake_in_a_file_is_named(tmp_path, text, words):
    (tmp_path / "p.toml").write_text(text)
    with pytest.raises(ValueError, match=rf"p\.toml: .*({words})"):
        fastonnx.check(VALID, profile=tmp_path / "p.toml")


def test_a_mistyped_keyword_names_the_nearest():
    with pytest.raises(TypeError, match="no key 'operaters'; the nearest is 'operators'"):
        Profile(operaters=["Relu"])


def test_a_refused_operator_is_unsupported_whatever_else_is_taken():
    proto = model(RELU)
    for operators in None, ["Relu"]:
        profile = Profile(operators=operators, refused_operators=[" relu"])
        assert codes_of(proto, profile=profile) == ["unsupported-op"]
    assert codes_of(proto, profile=Profile(refused_operators=["Erf"])) == []


def test_refused_operators_add_to_those_of_the_base_and_survive_a_pickle(tmp_path):
    (tmp_path / "a.toml").write_text('refused_operators = ["COM.microsoft::fastgelu"]')
    (tmp_path / "b.toml").write_text('extends = "a.toml"\nrefused-operators = ["erf"]')
    profile = pickle.loads(pickle.dumps(Profile.load(tmp_path / "b.toml")))
    assert profile.refused_operators == {"Erf", "com.microsoft::FastGelu"}


def test_the_standard_profile_has_the_operators_of_the_specification():
    schemas = [s for s in onnx.defs.get_all_schemas() if s.domain in ("", "ai.onnx.ml")]
    operators = Profile.load("standard").operators
    assert operators >= {f"{s.domain}::{s.name}".removeprefix("::") for s in schemas}
    assert operators.isdisjoint({"SimplifiedLayerNormalization", "com.microsoft::Gelu"})
    assert "com.microsoft::Gelu" in Profile(operators=["com.microsoft::*"]).operators
    with pytest.raises(ValueError, match="name each of them"):
        Profile(refused_operators=["my::*"])
