import io
import json
import pickle
import re

import numpy as np
import pytest
from onnx import TensorProto

import fastonnx
from fastonnx import Code, Graph, Limits, Model, Node, Profile, SparseTensor, Tensor
from fastonnx.io.reading.loading import outline
from tests.support import wire
from tests.support.errors import raises_code
from tests.support.findings import codes_of, custom, holding, model, only_finding, report_of, weight
from tests.support.programs import ROOT
from tests.support.wire import field


def built(nodes=(), **fields):
    return Model(Graph(name="g", nodes=nodes, **fields), ir_version=14, opsets={"": 21})


def test_a_finding_has_the_path_and_offset_of_its_field():
    data = model(custom(["x", "gone"])).SerializeToString()
    finding = only_finding(data)
    assert finding.path == "graph.node[0].input[1]"
    assert data[finding.offset :].startswith(field(1, "gone"))


def test_a_file_that_will_not_parse_gives_a_report(tmp_path):
    path = tmp_path / "cut.onnx"
    path.write_bytes(model().SerializeToString()[:20])
    report = fastonnx.check(path)
    assert (report.ok, report.model, report.unsupported_nodes) == (False, None, ())
    with raises_code("truncated", "cut.onnx"):
        report.raise_for_errors()
    with pytest.raises(FileNotFoundError):
        fastonnx.check(tmp_path / "absent.onnx")


def test_errors_come_before_warnings_and_only_they_raise():
    report = report_of(model(custom(outputs=[]), custom(["gone"]), outputs=["lost"]))
    assert [d.code for d in report.errors] == ["undefined-value", "undefined-output"]
    assert report.diagnostics == report.errors + report.warnings
    with pytest.raises(fastonnx.InvalidModelError, match="further errors: undefined-output"):
        report.raise_for_errors()
    assert json.loads(json.dumps(report.to_dict()))["diagnostics"][2]["severity"] == "warning"
    report_of(model(custom(outputs=[]))).raise_for_errors()


def test_findings_of_a_code_are_capped_and_the_rest_counted():
    source = model(inputs=[""] * 70, outputs=[""] * 150).SerializeToString() + wire.group(30) * 130
    report = report_of(source)
    assert (len(report.errors), len(report.warnings)) == (100, 100)
    assert report.omitted == {Code.EMPTY_NAME: 120, Code.BAD_WIRE_TYPE: 30}
    assert "and 120 more [empty-name]" in str(report)


def test_the_cap_never_hides_an_error_behind_warnings():
    report = report_of(model(*[custom(outputs=[])] * 150, custom([], [])))
    assert not report.ok


def test_names_from_the_model_cannot_reach_the_terminal():
    report = report_of(model(custom(["\x1b[2J{0}\n"], name="\x07")), profile=Profile(operators=[]))
    assert (str(report) + str(report.unsupported_nodes[0])).replace("\n  ", "").count("\n") == 1
    assert not re.search("[\x1b\x07]", str(report) + str(report.unsupported_nodes[0]))


def test_a_built_model_is_checked_without_computing_a_lazy_tensor():
    def fail():
        raise AssertionError("computed")

    lazy = [
        Tensor.lazy(fail, fastonnx.DataType.FLOAT6E2M3, [1], "one byte"),
        Tensor.lazy(fail, np.float32, [1 << 40], "huge"),
    ]
    sparse = SparseTensor(np.ones(1), Tensor.lazy(fail, np.int64, [1]), [2], name="sparse")
    relu = Node(op_type="Relu", inputs=["gone"], outputs=["y"])
    report = fastonnx.check(
        built([relu], initializers=lazy, sparse_initializers=[sparse]),
        profile=Profile(operators=[]),
    )
    assert [(d.code, d.path, d.offset) for d in report.errors] == [
        ("undefined-value", "graph.node[0].input[0]", None)
    ]
    assert report.unsupported_nodes[0].node is relu


def test_a_loaded_model_is_held_to_the_limits_of_the_profile():
    loaded = fastonnx.load(model(custom(), custom(["y"], ["z"])).SerializeToString())
    report = fastonnx.check(loaded, profile=Profile(limits=Limits(max_nodes=1)))
    assert [(d.code, d.path) for d in report.diagnostics] == [("node-limit", "graph.node[1]")]
    assert report.model is loaded


def test_unsupported_nodes_outlive_the_closed_model():
    report = report_of(model(custom()), profile=Profile(operators=[]))
    report.model.close()
    assert len(report.unsupported_nodes) == 1


def test_a_report_is_true_if_it_is_ok():
    assert report_of(model(custom()), profile=Profile(operators=[]))
    assert not fastonnx.check(b"")


def test_a_report_crosses_to_another_process():
    report = report_of(model(custom()), profile=Profile(operators=[]))
    assert pickle.loads(pickle.dumps(report)).to_dict() == report.to_dict()


def test_nesting_far_beyond_the_c_stack_is_checked_when_a_profile_allows_it():
    deep = wire.nested_graphs(30_000)
    assert codes_of(deep) == ["depth-limit"]
    report = report_of(deep, profile=Profile(limits=Limits(max_depth=30_000)))
    assert report.omitted[Code.EMPTY_NAME] == 30_001 - 100


def test_a_file_too_large_for_protobuf_is_a_warning(tmp_path):
    path, size = tmp_path / "large.onnx", 2**31
    head = model().SerializeToString() + wire.tag(99, wire.DELIMITED) + wire.varint(size)
    with open(path, "wb") as file:
        file.write(head)
        file.truncate(len(head) + size)
    finding = only_finding(path)
    assert (finding.code, finding.severity) == ("size-limit", "warning")


def test_typed_data_that_a_stream_dropped_is_a_warning():
    data = holding(weight("w", TensorProto.INT8, [9000], int32_data=[1] * 9000)).SerializeToString()
    pipe = type("Pipe", (), {"read": io.BytesIO(data).read})()
    finding = only_finding(outline(pipe))
    assert (finding.code, finding.severity) == ("payload-skipped", "warning")


def test_the_docs_give_every_code_its_category_a_cause_and_a_remedy():
    listed = {}
    page = (ROOT / "docs/reference/codes.md").read_text(encoding="utf-8")
    for section in page.split("\n## ")[1:]:
        for code in re.findall(r"^\| `([a-z-]+)` \| [^|]+ \| [^|]+ \|$", section, re.MULTILINE):
            assert code not in listed
            listed[code] = section.split()[0]
    assert listed == {code: code.category for code in Code}
