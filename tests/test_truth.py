"""The oracle for shapes must be able to fail."""

import ml_dtypes
import numpy as np
import onnx
import pytest

from fastonnx import DataType, OptionalType, SequenceType, TensorType
from tests.support import truth
from tests.support.graphs import parsed

MODEL = parsed("""
    g (float[n, 3] x, float["n + 1", 3] y) => (float[?, 3] joined) <int64["floor(k)", 2] where> {
        joined = Concat <axis = 0> (x, y)
        size = Shape(joined)
        found = NonZero(x)
        where = Transpose(found)
        rows = SplitToSequence(x)
        maybe = Optional(x)
        half = Cast <to = 16> (x)
    }
""")
FEEDS = {"x": np.float32([[1, 0, 2], [3, 4, 5]]), "y": np.zeros((7, 3), np.float32)}


def floats(*shape):
    return TensorType(DataType.FLOAT, shape)


def ints(*shape):
    return TensorType(DataType.INT64, shape)


class Fake(dict):
    def __init__(self, held=("n + 'n + 1'", 3), **changes):
        right = {
            "x": floats("n", 3),
            "y": floats("n + 1", 3),
            "joined": floats("n + 'n + 1'", 3),
            "size": ints(2),
            "found": ints(2, "unk__0"),
            "where": ints("unk__0", 2),
            "rows": SequenceType(floats(1, 3)),
            "maybe": OptionalType(floats("n", 3)),
            "half": TensorType(DataType.BFLOAT16, ["broadcast(1, n)", "max(min(3, 9), -n)"]),
        }
        super().__init__(right | changes)
        self.contents = {"size": held}.get


@pytest.fixture(scope="module")
def observed():
    return truth.observe(MODEL, FEEDS)


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"joined": None, "half": TensorType(DataType.UNDEFINED), "held": (None, 3)},
        {"joined": floats(None, "7 % 4")},
        {"found": ints(2, "floor(k)"), "where": ints("floor(k)", 2)},
        {"found": ints(2, "unk__1 + 1"), "where": ints("(2*unk__1 + 3)//2", 2)},
    ],
)
def test_what_is_true_or_unstated_passes(observed, changes):
    assert truth.wrong(Fake(**changes), MODEL, observed) == []


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"joined": floats("2*n + 1", 3)}, "joined, axis 0: stated 2*n + 1 = 5, but it is 9"),
        ({"joined": floats("n + 1", 3)}, "= 7, but it is 9"),
        ({"joined": floats("n", 3)}, "= 2, but it is 9"),
        ({"joined": floats(9, 4)}, "axis 1"),
        ({"joined": floats(9)}, "its shape is [9, 3]"),
        ({"joined": ints(9, 3)}, "its type is FLOAT"),
        ({"joined": floats("18/n", 3)}, "no formula"),
        ({"joined": floats("9//(n - 2)", 3)}, "= None"),
        ({"joined": floats("m + 1", 3)}, "stand for nothing"),
        ({"joined": floats("2*unk__5", 3)}, "no one size"),
        ({"found": ints(2, "unk__1 + 1"), "where": ints("unk__1 + 2", 2)}, "no one size"),
        ({"where": ints("unk__0", "unk__0")}, "= 5, but it is 2"),
        ({"half": floats(2, 3)}, "its type is BFLOAT16"),
        ({"rows": floats(1, 3)}, "it is a seq"),
        ({"maybe": OptionalType(floats(1, 3))}, "maybe[0], axis 0"),
        ({"held": ("n", 3)}, "size, element 0"),
        ({"held": (9,)}, "stated to hold"),
    ],
)
def test_each_kind_of_false_claim_is_reported(observed, changes, words):
    (fault,) = truth.wrong(Fake(**changes), MODEL, observed)
    assert words in fault


def test_each_item_of_a_sequence_and_a_missing_value_are_reported(observed):
    shapes = Fake(rows=SequenceType(floats("n", 3)))
    del shapes["half"]
    places = [fault.partition(":")[0] for fault in truth.wrong(shapes, MODEL, observed)]
    assert places == ["half", "rows[0], axis 0", "rows[1], axis 0"]


def test_feeds_that_give_a_symbol_two_sizes_are_refused():
    model = parsed("g (float[n] a, float[n] b) => (float[n] c) { c = Add(a, b) }")
    seen = truth.observe(model, {"a": np.float32([1]), "b": np.float32([1, 2])})
    with pytest.raises(ValueError, match="do not fit"):
        truth.wrong(Fake(), model, seen)


def test_coverage_counts_ranks_formulas_and_plain_formulas():
    assert truth.coverage(Fake(size=None), MODEL) == (6 / 7, 4 / 7, 3 / 7)


def test_external_data_is_read_and_a_stale_declaration_is_ignored(tmp_path):
    proto = onnx.parser.parse_model("""<ir_version: 10, opset_import: ["": 21]>
        g (float[n, 2] x) => (float[5, 5] y) { y = MatMul(x, w) }""")
    proto.graph.initializer.append(onnx.numpy_helper.from_array(np.ones((2, 3), "f"), "w"))
    onnx.save(proto, tmp_path / "m.onnx", save_as_external_data=True, size_threshold=0)
    seen = truth.observe(tmp_path / "m.onnx", {"x": np.float32([[1, 2]])})
    assert seen["y"] == truth.Seen("tensor", DataType.FLOAT, (1, 3), (3, 3, 3))
    assert seen["w"].shape == (2, 3)


@pytest.mark.parametrize("name", ["bfloat16", "float8_e4m3fn", "int4"])
def test_types_that_numpy_lacks_can_be_fed(name):
    model = parsed(f"g ({name.replace('_', '')}[n] x) => (float[n] y) {{ y = Cast <to = 1> (x) }}")
    seen = truth.observe(model, {"x": np.array([1, -2, 3], getattr(ml_dtypes, name))})
    assert seen["y"].elements == (1, -2, 3)
