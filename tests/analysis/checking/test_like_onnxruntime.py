"""Where onnx's checker is silent or lenient, onnxruntime shows what a finding is worth."""

import onnxruntime
import pytest
from onnx import TensorProto, checker, helper

from fastonnx import Profile
from tests.support.findings import (
    call,
    codes_of,
    function,
    graph,
    model,
    node,
    only_finding,
    opsets,
    report_of,
)


def refusal(source):
    try:
        onnxruntime.InferenceSession(source.SerializeToString())
    except Exception as error:
        return str(error)
    return ""


def chain(*names, output="y"):
    values = ["x", *(f"{output}{i}" for i in range(1, len(names))), output]
    return [node("Neg", [values[i]], [values[i + 1]], name) for i, name in enumerate(names)]


def constant(output, name):
    return node("Constant", [], [output], name, value_floats=[1.0])


def branching(then_names, else_names, name=""):
    branches = {
        "then_branch": graph(*chain(*then_names, output="a"), outputs=["a"]),
        "else_branch": graph(*chain(*else_names, output="b"), outputs=["b"]),
    }
    return [node("Cast", ["x"], ["c"], to=TensorProto.BOOL), node("If", "c", "y", name, **branches)]


def running(*nodes, body=None):
    functions = [function("F", *body, outputs=["y"])] if body else []
    return model(*nodes, outputs=["y"], functions=functions)


REPEATED = {
    "neighbours": running(*chain("n", "n")),
    "three times": running(*chain("n", "m", "n", "n")),
    "long": running(*chain("n" * 16, "n" * 17, "n" * 16)),
    "unused": running(*chain("n", output="unused"), *chain("n")),
    "branch": running(*branching("m", "nn")),
    "around a branch": running(*chain("n", output="z"), *branching("ab", "cd", "n")),
    "function": running(call("F"), body=chain("n", "n")),
    "branch in a function": running(call("F"), body=branching("nn", "m")),
}
DISTINCT = {
    "no names": running(*chain("", "")),
    "letter case": running(*chain("n", "N")),
    "names of values": running(*chain("x", "y")),
    "two graphs": running(*branching("nm", "nm", "n")),
    "caller and body": running(node("F", "x", "y", "n", domain="local"), body=chain("n", "m")),
    "constants": running(constant("a", "n"), constant("b", "n"), node("Add", "ab", "y", "n")),
}


@pytest.mark.parametrize("case", REPEATED | DISTINCT)
def test_a_repeated_node_name_is_a_warning_just_where_onnxruntime_refuses_it(case):
    source = (REPEATED | DISTINCT)[case]
    if case in DISTINCT:
        assert (refusal(source), codes_of(source)) == ("", [])
    else:
        assert "same node name" in refusal(source)
        finding = only_finding(source)
        assert (finding.code, finding.severity) == ("duplicate-node-name", "warning")


def test_a_repeated_name_is_found_among_many_and_placed_at_its_second_use():
    names = [f"/layers.{i}/Neg" for i in range(5000)]
    assert codes_of(running(*chain(*names))) == []
    finding = only_finding(running(*chain(*names, names[17])))
    assert finding.path == "graph.node[5000]"
    assert '"/layers.17/Neg"' in finding.message


def importing(*pairs):
    imports = [helper.make_opsetid(domain, version) for domain, version in pairs]
    return model(*chain("n"), outputs=["y"], opset_imports=imports)


@pytest.mark.parametrize(
    "superseded", [("", 0), ("", -1), ("ai.onnx", 0), ("ai.onnx.ml", 0), ("custom", -1)]
)
def test_a_superseded_import_is_only_a_warning(superseded):
    source = importing(superseded, ("", 17), ("ai.onnx.ml", 1), ("custom", 1))
    checker.check_model(source)
    assert refusal(source) == ""
    finding = only_finding(source)
    assert (finding.code, finding.severity) == ("duplicate-opset", "warning")


@pytest.mark.parametrize("last", ["", "ai.onnx"])
def test_the_last_import_is_judged_under_either_spelling(last):
    source = importing(("", 17), (last, 0))
    assert refusal(source)
    assert [d.code for d in report_of(source).errors] == ["unknown-opset"]


def test_a_superseded_import_is_not_held_against_a_profile_or_another_function():
    ranged = Profile(opsets={"": (13, 17)})
    assert codes_of(importing(("", 11), ("", 17)), profile=ranged) == ["duplicate-opset"]
    relu = node("Relu", ["x"], ["y"])
    functions = [function("F", relu, imports=opsets(6) + opsets(17))]
    source = model(functions=functions, opset_imports=opsets(None, local=1))
    assert codes_of(source) == ["duplicate-opset"]
