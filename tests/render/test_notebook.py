from xml.etree import ElementTree

import fastonnx
from fastonnx._text import printable
from fastonnx.render.facts import headline
from tests.support.corpus import real_model
from tests.support.models import all_fields
from tests.support.names import AWKWARD_NAMES, awkward_model


def rows_of(model):
    root = ElementTree.fromstring(model._repr_html_())
    assert {e.tag for e in root.iter()} <= {
        "div",
        "strong",
        "span",
        "table",
        "tr",
        "th",
        "td",
        "code",
    }
    return {label.text: "".join(cell.itertext()) for label, cell in root.iter("tr")}


def test_a_real_model_has_a_short_summary():
    rows = rows_of(fastonnx.load(real_model("minilm")))
    assert rows["Versions"] == "IR 6, opset 11"
    assert rows["Outputs"] == "last_hidden_state FLOAT[batch_size, sequence_length, 384]"
    assert rows["Operators"].startswith("Constant 146, Add 88")
    assert rows["Operators"].endswith("and 11 more")


def test_weights_are_counted_as_a_scan_counts_them():
    data = all_fields().SerializeToString()
    assert rows_of(fastonnx.load(data))["Weights"] == headline(fastonnx.scan(data))["Weights"]


def test_an_edited_model_is_shown_as_it_is_now_and_no_weight_is_computed():
    model = fastonnx.load(real_model("minilm"))
    weight = fastonnx.Tensor.lazy(lambda: 1 / 0, "float32", [1000, 1000], "w")
    edited = model.replace(graph=model.graph.replace(nodes=[], initializers=[weight]))
    assert rows_of(edited)["Weights"] == "1.00M parameters in 1 tensor, 4.00 MB"


def test_names_stay_text():
    rows = rows_of(fastonnx.load(awkward_model().SerializeToString()))
    assert rows["Inputs"].startswith(AWKWARD_NAMES[0])
    assert all(printable(name) in rows["Operators"] for name in AWKWARD_NAMES[:8])
