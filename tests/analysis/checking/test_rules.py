"""Each case has one cause, so it must give exactly one finding."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto as T
from onnx import helper, numpy_helper

from tests.support import models, wire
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
from tests.support.wire import field

RELU = node("Relu", ["x"], ["y"])
VALID = model(RELU).SerializeToString()
OVERFLOW = b"\xff" * 9 + b"\x7f"
FLOAT_REFERENCE = {"name": "a", "ref_attr_name": "p", "type": 1}


def sparse(indices, dims=(2, 2), values=None):
    values = values or weight(dims=[2], float_data=[1, 2])
    proto = onnx.SparseTensorProto(values=values, dims=dims)
    if indices is not None:
        proto.indices.CopyFrom(numpy_helper.from_array(np.array(indices)))
    return changed(model(), lambda m: m.graph.sparse_initializer.append(proto))


def taking(**type_fields):
    return model(inputs=[onnx.ValueInfoProto(name="x", type=type_fields)])


def with_function(*nodes, **fields):
    return model(functions=[function("F", *nodes, **fields)])


def training(**fields):
    return changed(holding(weight()), lambda m: m.training_info.add(**fields))


def with_run(run, count):
    return with_tensor(field(1, count) + field(2, T.INT64) + field(8, "w") + field(7, run))


def defaulting(**fields):
    return {"attribute_protos": [onnx.AttributeProto(name="p", **fields)]}


ERRORS = {
    "bad-text": [(VALID.replace(b"main", b"ma\xffn"), "not UTF-8")],
    "bad-varint": [(with_run(bytes(600) + b"\x80" * 11 + b"\0", 601), "more than 10 bytes")],
    "unknown-ir-version": [
        (changed(model(), lambda m: m.ClearField("ir_version")), "no IR version"),
        (model(ir_version=99), "99 is outside"),
    ],
    "unknown-opset": [(model(RELU, opset_imports=opsets(0)), "0 is not a version")],
    "ir-mismatch": [
        (model(ir_version=2), "imports need IR version 3"),
        (holding(weight(), weight("v"), ir_version=3), "graph input too"),
        (holding(weight("w", T.INT4, raw_data=b"1"), ir_version=9), "INT4 needs IR version 10"),
    ],
    "missing-opset": [
        (model(RELU, custom(["y"], ["z"]), opset_imports=[]), "imports no opset"),
        (model(custom(), custom(["y"], ["z"]), opset_imports=opsets()), '"custom"'),
        (with_function(RELU, imports=[]), "their function"),
        (model(node("Relu", ["x"], ["y"], domain="ai.onnx")), "nodes must spell"),
        (with_function(RELU, imports=opsets(None, ai_onnx=17)), "a function must import"),
    ],
    "opset-mismatch": [(with_function(RELU, imports=opsets(13)), "opset 13")],
    "duplicate-metadata": [(VALID + field(14, field(1, "k")) * 2, '"k"')],
    "missing-dtype": [(holding(weight("w", 0)), "no data type")],
    "unsupported-dtype": [
        (holding(weight("w", 77)), "77"),
        (taking(sequence_type={"elem_type": {"tensor_type": {"elem_type": -3}}}), "-3"),
    ],
    "bad-shape": [
        (holding(weight(dims=[-1])), "[-1]"),
        (holding(weight(dims=[2**40, 2**40])), "too large"),
        (holding(weight(segment={"begin": 0})), "lacks"),
        (holding(weight(segment={"begin": 0, "end": 2})), "does not fit"),
        (sparse([0, 1], dims=[2, 0]), "none empty"),
    ],
    "payload-size": [
        (holding(weight(raw_data=bytes(5))), "needs 4 bytes, but raw_data holds 5"),
        (holding(weight(dims=[500], raw_data=bytes(2001))), "holds 2,001"),
        (holding(weight(dims=[200], float_data=[0] * 201)), "holds 201"),
        (holding(weight("w", T.COMPLEX64, float_data=[1])), "needs 2 entries"),
        (holding(weight("w", T.INT4, [16], int32_data=[1, 1])), "needs 8 entries"),
        (holding(weight("w", T.STRING, [2], string_data=[b""])), "holds 1"),
        (holding(weight(dims=[0], float_data=[1])), "needs 0"),
        (holding(weight(int64_data=[1])), "in int64_data, where readers look in float_data"),
        (holding(weight("w", T.STRING)), "in raw_data"),
    ],
    "ambiguous-payload": [
        (holding(weight(raw_data=bytes(4), float_data=[1])), "float_data and raw_data"),
        (holding(weight(raw_data=b"", float_data=[1])), "float_data and raw_data"),
        (holding(weight(float_data=[1], data_location=1)), "an external file"),
    ],
    "value-out-of-range": [
        (holding(weight("w", T.BOOL, int32_data=[2])), "0 to 1"),
        (holding(weight("w", T.INT8, [3000], int32_data=[-128] * 2999 + [-129])), "is -129"),
        (holding(weight("w", T.FLOAT16, int32_data=[-1])), "0 to 65535"),
        (holding(weight("w", T.UINT32, uint64_data=[2**32])), "4294967296"),
        (holding(weight("w", T.FLOAT6E2M3, raw_data=b"\x40"), ir_version=14), "spare bits"),
    ],
    "bad-sparse-indices": [
        (sparse([0, 4]), "index 1 outside"),
        (sparse([[0, 2], [1, 0]]), "index 0 outside"),
        (sparse([[1, 0], [0, 1]]), "ascending"),
        (sparse([1, 1]), "repeated"),
        (sparse(np.array([0, 1], np.int32)), "not INT64"),
        (sparse(None), "needs indices"),
        (sparse([0], values=weight(dims=[])), "rank 1"),
    ],
    "empty-name": [
        (changed(model(), lambda m: m.graph.ClearField("name")), "the graph"),
        (model(inputs=[""]), "the input"),
        (model(outputs=[""]), "the output"),
        (holding(weight("")), "the initializer"),
        (model(functions=[function("")]), "the function"),
    ],
    "missing-type": [
        (model(inputs=[onnx.ValueInfoProto(name="x")]), "no type"),
        (taking(tensor_type={"shape": {}}), "no element type"),
        (taking(map_type={"key_type": 7}), "what it holds"),
        (taking(opaque_type={}), "opaque"),
    ],
    "missing-shape": [(taking(tensor_type={"elem_type": 1}), "no shape")],
    "duplicate-input": [(model(inputs=["x", "x"]), '"x"')],
    "duplicate-output": [(with_function(RELU, outputs=["y", "y"]), '"y"')],
    "duplicate-initializer": [(holding(weight("x"), weight("x")), '"x"')],
    "duplicate-value": [
        (model(RELU, RELU), "twice"),
        (model(RELU, custom(["y"], ["z"], body=graph(RELU))), "enclosing"),
    ],
    "undefined-value": [
        (model(custom(["gone"]), custom(["gone"], ["z"]), outputs=["gone"]), '"gone"'),
        (model(custom(a=graph(RELU), b=graph(custom(["y"], ["z"])), outputs=["o"])), '"y"'),
        (model(RELU, functions=[function("F", custom(["y"], ["z"]))]), '"y"'),
        (training(algorithm=graph(custom(["w", "gone"]))), '"gone"'),
        (training(initialization=graph(custom(["w"]))), '"w"'),
        (with_function(**defaulting(type=5, g=graph(custom(["x", "gone"])))), '"gone"'),
    ],
    "unsorted-nodes": [
        (model(custom(["b"], ["c"]), custom(["a"], ["b"]), custom(["x"], ["a"])), '"b"'),
        (model(custom(outputs=["z"], body=graph(custom(["y"], ["inner"]))), RELU), '"y"'),
    ],
    "cycle": [
        (model(custom(["y"], ["y"])), '"y"'),
        (model(custom(["b"], ["c"]), custom(["a"], ["b"]), custom(["c"], ["a"])), '"b"'),
        (model(custom(body=graph(custom(["z"], ["inner"]))), custom(["y"], ["z"])), '"z"'),
    ],
    "undefined-output": [
        (model(outputs=["gone"]), '"gone"'),
        (with_function(outputs=["gone"]), '"gone"'),
        (model(custom(body=graph(outputs=["x"]))), "enclosing"),
    ],
    "unknown-name": [(training(update_binding=[{"key": "w", "value": "gone"}]), "no output")],
    "incomplete-node": [
        (model(onnx.NodeProto()), "no operator"),
        (model(node("Relu", ["x"], [])), "no output"),
    ],
    "unknown-op": [
        (model(node("Nope", ["x"], ["y"]), node("Nope", ["x"], ["z"])), '"Nope"'),
        (model(node("Gelu", ["x"], ["y"])), "from opset 20"),
    ],
    "deprecated-op": [(model(node("Upsample", ["x", "x"], ["y"])), "withdrawn in opset 10")],
    "schema-mismatch": [
        (model(node("Add", ["x"], ["y"])), 'inputs is 1, but "Add" takes 2'),
        (model(node("Sum", [], ["y"])), "1 or more"),
        (model(node("BatchNormalization", ["x"] * 5, ["y", "z"])), "takes 1 or 3"),
        (model(node("Add", ["x", ""], ["y"])), "input 1 (B)"),
        (model(node("Relu", ["x"], [""])), "output 0 (Y)"),
        (model(node("Concat", ["x"], ["y"])), 'needs attribute "axis"'),
        (model(node("Concat", ["x"], ["y"], axis=1.0)), "is INT, not FLOAT"),
        (model(node("Relu", ["x"], ["y"], axis=1)), 'no attribute "axis"'),
    ],
    "incomplete-attribute": [
        (model(custom(["x"], ["y"], {"type": 2})), "no name"),
        (model(custom(["x"], ["y"], {"name": "a", "i": 1})), "no type"),
        (with_function(**defaulting(type=4)), "holds no TENSOR"),
    ],
    "ambiguous-attribute": [
        (model(custom(["x"], ["y"], {"name": "a", "type": 2, "i": 1, "f": 1})), "f and i"),
        (model(custom(["x"], ["y"], {"name": "a", "type": 2, "ints": [1]})), "in ints"),
    ],
    "duplicate-attribute": [
        (model(custom(["x"], ["y"], {"name": "a", "type": 2}, a=1)), '"a"'),
        (with_function(attributes=["p"], **defaulting(type=2)), '"p"'),
    ],
    "bad-reference": [
        (model(custom(["x"], ["y"], FLOAT_REFERENCE)), "in no function"),
        (with_function(custom(["x"], ["y"], FLOAT_REFERENCE)), "does not declare"),
        (with_function(custom(["x"], ["y"], FLOAT_REFERENCE), **defaulting(type=2)), "is INT"),
        (
            with_function(custom(["x"], ["y"], FLOAT_REFERENCE | {"f": 1}), attributes=["p"]),
            "a value too",
        ),
    ],
    "incomplete-function": [(model(functions=[onnx.FunctionProto(name="F")]), "no domain")],
    "duplicate-function": [(model(functions=[function("F")] * 2), '"local::F"')],
    "function-cycle": [
        (with_function(call("F")), "local::F"),
        (
            model(
                functions=[
                    function("F", custom(body=graph(call("G", "inner")))),
                    function("G", call("F")),
                ]
            ),
            "local::F, local::G",
        ),
    ],
    "function-limit": [
        (model(functions=[function(f"F{i}", call(f"F{i + 1}")) for i in range(101)]), "100 deep"),
    ],
}

WARNINGS = {
    "bad-varint": [
        (VALID + b"\x28" + OVERFLOW, "64 bits"),
        (with_run(bytes(600) + OVERFLOW, 601), "64 bits"),
    ],
    "bad-wire-type": [(VALID + wire.group(30), "group"), (VALID + field(2, 1), "wrong wire type")],
    "bad-enum": [(with_tensor(weight().SerializeToString() + field(14, 9)), "not define")],
    "duplicate-field": [(VALID + field(7, b""), "twice")],
    "repeated-field": [(VALID + field(1, 10), "twice")],
    "unknown-opset": [(model(RELU, opset_imports=opsets(999)), "999")],
    "duplicate-opset": [(model(opset_imports=opsets(ai_onnx=17)), '"ai.onnx"')],
    "empty-name": [(changed(model(), lambda m: m.graph.value_info.add()), "value_info")],
    "incomplete-node": [
        (model(custom(outputs=[])), "no output"),
        (model(custom(outputs=["", ""])), "no output"),
        (model(node("LSTM", ["x"] * 3, [])), "no output"),
    ],
    "deprecated-op": [(model(node("ATen", ["x"], ["y"], anything=1)), "experimental")],
}


def cases(table, severity):
    return [
        pytest.param(source, code, severity, words, id=f"{code}-{severity}-{index}")
        for code, entries in table.items()
        for index, (source, words) in enumerate(entries)
    ]


@pytest.mark.parametrize(
    ("source", "code", "severity", "words"), cases(ERRORS, "error") + cases(WARNINGS, "warning")
)
def test_one_cause_gives_one_finding_that_names_it(source, code, severity, words):
    finding = only_finding(source)
    assert (finding.code, finding.severity) == (code, severity), str(finding)
    assert words in finding.message
    assert finding.hint


@pytest.mark.parametrize(
    "source",
    [
        model(custom(body=graph(RELU, inputs=["x"], initializers=[weight("x")]), outputs=["z"])),
        model(custom(a=graph(RELU), b=graph(RELU), outputs=["z"]), RELU),
        model(node("Clip", ["x", "", "x"], ["y"], __private=1), outputs=["y", "y", "x"]),
        model(node("LayerNormalization", ["x", "x"], ["y"], extra=1)),
        model(RELU, opset_imports=opsets(None, ai_onnx=17)),
        model(RELU, ir_version=2, opset_imports=[]),
        holding(weight(dims=[0], raw_data=b""), weight("v", dims=[0, 3], doc_string="größe")),
        with_function(RELU, imports=opsets(14)),
        sparse([0, 2**40 - 1], dims=[2**20, 2**20]),
        with_tensor(field(4, b"") + weight().SerializeToString()),
    ],
    ids=range(10),
)
def test_what_is_unusual_but_legal_gives_no_finding(source):
    assert str(report_of(source)) == "ok"


def test_a_graph_default_is_checked_where_each_reference_stands():
    reference = {"name": "body", "ref_attr_name": "p", "type": 5}
    first, second = (custom(["x"], [output], reference) for output in ("first", "second"))
    default = defaulting(type=5, g=graph(custom(["y"], ["inner"])))
    assert codes_of(with_function(RELU, first, second, **default)) == []
    assert codes_of(with_function(first, RELU, **default)) == ["unsorted-nodes"]
    clash = node("Relu", ["x"], ["inner"])
    assert codes_of(with_function(RELU, first, clash, second, **default)) == ["duplicate-value"]


def test_functions_past_the_limit_are_one_finding():
    many = [onnx.FunctionProto(name=f"F{i}", domain="local") for i in range(10_050)]
    assert codes_of(model(functions=many)) == ["function-limit"]
    assert codes_of(model(functions=many[:10_000])) == []


def test_calls_that_fan_out_exponentially_are_followed_once():
    twice = [function(f"F{i}", call(f"F{i + 1}"), call(f"F{i + 1}", "z")) for i in range(100)]
    assert codes_of(model(call("F0"), functions=twice)) == []


def test_merged_records_count_together_against_the_rank_limit():
    half = field(5, field(1, 1) * 40 + field(2, 1))
    attribute = field(1, "a") + field(20, 4) + half + half
    holder = custom([], ["y"]).SerializeToString() + field(5, attribute)
    assert "rank-limit" in codes_of(VALID + field(7, field(1, holder)))


def test_a_cycle_and_an_unrelated_misorder_are_two_findings():
    nodes = [custom(["b"], ["a"]), custom(["a"], ["b"]), custom(["y"], ["z"]), RELU]
    assert codes_of(model(*nodes)) == ["cycle", "unsorted-nodes"]


def test_a_cycle_through_graphs_that_were_open_before_the_first_misorder_is_a_cycle():
    inner = graph(custom(["y"], ["a"]), custom(["a", "last"], ["b"]))
    outer = graph(custom(["y"], ["c"]), custom(["c"], ["d"], body=inner))
    nodes = [RELU, custom(["y"], ["e"], body=outer), custom(["e"], ["last"])]
    assert codes_of(model(*nodes)) == ["cycle"]


@pytest.mark.parametrize("length", [1, 127, 128, 16383, 16384])
def test_an_undefined_input_is_placed_at_its_own_field(length):
    source = model(node("Sum", ["x", "x", "u" * length], ["y"])).SerializeToString()
    (finding,) = report_of(source).diagnostics
    assert (finding.code, finding.offset) == (
        "undefined-value",
        source.index(field(1, "u" * length)),
    )


def test_a_name_that_repeats_in_a_large_graph_is_found():
    chain = models.chain(20_000)
    assert codes_of(chain) == []
    chain.graph.node.append(node("Relu", ["v0"], ["v777"]))
    assert codes_of(chain) == ["duplicate-value"]


@pytest.mark.parametrize("data_type", models.DATA_TYPES)
def test_every_bit_pattern_of_a_type_is_in_range(data_type):
    tensor = models.typed_tensor(models.random_array(data_type, (3001,)))
    assert codes_of(holding(tensor, ir_version=14)) == []
    tensor.dims[0] += 4
    assert codes_of(holding(tensor, ir_version=14)) == ["payload-size"]


def test_tensors_are_checked_wherever_they_nest():
    bad = weight(raw_data=b"?")
    inner = graph(custom(outputs=["inner"], t=bad, ts=[weight(), bad]), initializers=[bad])
    default = helper.make_attribute("p", bad)
    source = model(custom(gs=[inner]), functions=[function("F", attribute_protos=[default])])
    source.training_info.add(algorithm=graph(initializers=[bad]))
    nested = "graph.node[0].attribute[0].graphs[0]"
    assert [d.path for d in report_of(source).diagnostics] == [
        f"{nested}.node[0].attribute[0].t",
        f"{nested}.node[0].attribute[1].tensors[1]",
        f"{nested}.initializer[0]",
        "training_info[0].algorithm.initializer[0]",
        "functions[0].attribute_proto[0].t",
    ]


@pytest.mark.parametrize("length", [1, 7, 8, 9, 16, 17, 40, 200])
def test_a_bad_byte_is_found_at_every_place_in_a_text(length):
    for place in range(length):
        name = b"n" * place + b"\xff" + b"n" * (length - place - 1)
        source = model(node("Relu", ["x"], ["y"], name="n" * length)).SerializeToString()
        assert codes_of(source.replace(field(3, "n" * length), field(3, name))) == ["bad-text"]


@pytest.mark.parametrize("length", [1, 7, 8, 9, 16, 17, 32, 33, 127, 128, 256, 257, 289, 600])
def test_names_that_differ_in_one_byte_are_two_names(length):
    names = ["v" * length, *("v" * i + "w" + "v" * (length - i - 1) for i in range(length))]
    nodes = [node("Relu", ["x"], [name], name=name) for name in names]
    assert codes_of(model(RELU, *nodes)) == []
    assert codes_of(model(RELU, *nodes, nodes[-1])) == ["duplicate-value", "duplicate-node-name"]


@pytest.mark.parametrize(
    "type_",
    [
        field(1, field(1, 1) + field(2, field(1, field(1, 3))) + field(1, 99)),
        field(1, field(1, 1)) + field(1, field(1, 99)),
        field(1, field(1, 99) + field(2, field(1, field(1, 3)))),
    ],
)
def test_the_last_element_type_of_an_inner_value_is_the_one_that_is_checked(type_):
    declared = onnx.ValueInfoProto(name="inner", doc_string="." * len(type_))
    source = changed(model(RELU), lambda m: m.graph.value_info.append(declared))
    source = source.SerializeToString().replace(field(3, declared.doc_string), field(2, type_))
    assert "unsupported-dtype" in codes_of(source)
