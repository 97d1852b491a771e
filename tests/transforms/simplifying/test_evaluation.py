"""What `fold` computes is what onnxruntime computes, at the edges of each type too."""

import random
from itertools import product

import ml_dtypes
import numpy as np
import pytest

import fastonnx
from fastonnx import Graph, Model, Node, Tensor, ValueInfo
from fastonnx.ops.definitions import definitions, operators_with
from fastonnx.ops.traits import (
    ROUNDED,
)
from fastonnx.transforms.simplifying import folded_tensors
from tests.support.equivalence import assert_equal, runner
from tests.support.running_graph import RUNTIME_ERRORS

INTEGERS = [np.int8, np.uint8, np.int16, np.uint16, np.int32, np.uint32, np.int64, np.uint64]
FLOATS = [np.float16, np.float32, np.float64]
UNARY = (
    "Neg Abs Floor Ceil Round Relu Sign Not BitwiseNot IsNaN Sqrt Reciprocal Exp Log Sin Cos Tan "
    "Asin Acos Atan Sinh Cosh Tanh Sigmoid Softplus Erf Clip NonZero"
)
BINARY = (
    "Add Sub Mul Div Mod Pow Min Max Sum Mean Equal Less LessOrEqual Greater GreaterOrEqual And Or "
    "Xor BitwiseAnd BitwiseOr BitwiseXor BitShift MatMul"
)
REDUCING = (
    "ReduceSum ReduceProd ReduceMean ReduceL1 ReduceL2 ReduceSumSquare ReduceMin ReduceMax CumSum"
)
SETTINGS = {
    "Mod": [{"fmod": 0}, {"fmod": 1}],
    "BitShift": [{"direction": "LEFT"}, {"direction": "RIGHT"}],
    "CumSum": [{}, {"exclusive": 1, "reverse": 1}],
}


def edges(dtype):
    if dtype is bool:
        return [np.array([x]) for x in (False, True)]
    if dtype in INTEGERS:
        info = np.iinfo(dtype)
        found = [0, 1, 2, 7, -1, -2, -7, info.min, info.max, info.max // 2 + 2, 2**31, 2**53 + 1]
        return [np.array([x], dtype) for x in dict.fromkeys(found) if info.min <= x <= info.max]
    found = [0.0, -0.0, 1, -1, 0.5, 2.5, -3.5, 0.1, 300.7, np.inf, -np.inf, np.nan]
    found += [np.finfo(dtype).max, np.finfo(dtype).smallest_subnormal, 1 + 2**-11 + 2**-30]
    return [np.array([x], dtype) for x in found]


def model_of(cases, opset=21):
    """Each case is an operator, its inputs and its attributes, and gives one output."""
    nodes, weights = [], []
    for i, (kind, arrays, attributes) in enumerate(cases):
        names = [f"x{i}_{at}" * (array is not None) for at, array in enumerate(arrays)]
        weights += [Tensor(a, name) for a, name in zip(arrays, names, strict=True) if name]
        nodes.append(Node(kind, names, [f"y{i}"], attributes))
    outputs = [ValueInfo(node.outputs[0]) for node in nodes]
    graph = Graph(nodes=nodes, outputs=outputs, initializers=weights, name="cases")
    return Model(graph, opsets={"": opset}, ir_version=10)


def folded(cases, opset=21):
    """Return the result of each case, or None where it is not folded."""
    others = ["noops", "shapes", "chains", "duplicates"]
    graph = fastonnx.simplify(model_of(cases, opset), skip=others).graph
    found = {n.outputs[0]: n.attributes["value"].value for n in graph.nodes if not n.inputs}
    return [found[f"y{i}"].numpy() if f"y{i}" in found else None for i in range(len(cases))]


def agreements(cases, opset=21):
    """Hold each folded case against onnxruntime, if that has a kernel, and count them."""
    pairs = [pair for pair in zip(cases, folded(cases, opset), strict=True) if pair[1] is not None]
    try:
        run = pairs and runner(model_of([case for case, _ in pairs], opset))
    except RUNTIME_ERRORS as error:
        if "NOT_IMPLEMENTED" not in str(error):
            raise
        return 0
    for (case, ours), theirs in zip(pairs, run({}) if run else (), strict=True):
        try:
            assert_equal(ours, theirs, 1e-6 * (case[0] in operators_with(ROUNDED)))
        except AssertionError:
            pytest.fail(f"{case} gives {ours!r}, and in onnxruntime {theirs!r}")
    return len(pairs)


def operands(kind, dtype):
    if kind in UNARY.split():
        return [[x] for x in edges(dtype)]
    pairs = list(product(edges(dtype), repeat=2))
    if kind in REDUCING.split():
        return [[np.concatenate(pair), *[np.int64(0)] * (kind == "CumSum")] for pair in pairs]
    return pairs


@pytest.mark.parametrize("kind", f"{UNARY} {BINARY} {REDUCING}".split())
@pytest.mark.parametrize(
    "dtypes",
    [
        [bool, np.uint8, np.int64, np.float32],
        pytest.param(INTEGERS + FLOATS, marks=pytest.mark.sweep),
    ],
    ids=["usual", "all"],
)
def test_arithmetic_agrees_at_the_edges_of_a_type(kind, dtypes):
    count = sum(
        agreements([(kind, arrays, attributes) for arrays in operands(kind, dtype)])
        for dtype in {bool, *dtypes}
        for attributes in SETTINGS.get(kind, [{}])
    )
    assert count >= 2


@pytest.mark.parametrize("source", [bool, *INTEGERS, *FLOATS])
def test_a_cast_agrees_between_any_two_types(source):
    targets = map(fastonnx.DataType.from_numpy, [bool, *INTEGERS, *FLOATS])
    cases = [("Cast", [x], {"to": int(to)}) for to in targets for x in edges(source)]
    assert agreements(cases) > len(cases) / 2


def test_a_cast_to_bfloat16_rounds_to_even():
    x = np.float32([1 + 2**-8, 1 + 3 * 2**-8, -0.0])
    (found,) = folded([("Cast", [x], {"to": int(fastonnx.DataType.BFLOAT16)})])
    assert found.tobytes() == np.array([1, 1 + 2**-6, -0.0], ml_dtypes.bfloat16).tobytes()


def test_where_clip_and_range_agree():
    floats, yes, no = edges(np.float32), np.array([True]), np.array([False])
    cases = [("Where", [c, x, y], {}) for c in (yes, no) for x, y in product(floats, repeat=2)]
    few = [np.float32(x) for x in (-0.0, 0.0, 1, -2, 0.1, np.inf, np.nan)]
    cases += [("Clip", arrays, {}) for arrays in product(few, repeat=3)]
    for dtype, steps in (np.int64, (1, -3, 2)), (np.float32, (0.1, -0.3, 0.25)):
        ranges = product((0, -4, 9), (0, 7, -5), steps)
        cases += [("Range", list(map(dtype, ends)), {}) for ends in ranges]
    assert agreements(cases) > len(cases) / 2


def _movement(draw):
    shape = [draw.choice([1, 2, 3, 4]) for _ in range(draw.randint(1, 3))]
    x, rank = np.arange(np.prod(shape), dtype=np.float32).reshape(shape), len(shape)
    axis = draw.randrange(-rank, rank)
    size = shape[axis]

    def ints(*entries):
        return np.array(entries, np.int64)

    def position():
        return ints(draw.choice([*range(-6, 7), 2**31 - 1, 2**63 - 1, -(2**63)]))

    def indices(*shape):
        return ints(*(draw.randrange(-size, size) for _ in range(np.prod(shape)))).reshape(shape)

    pads = ints(*(draw.randint(0, 3) for _ in range(2 * rank)))
    first = ints(draw.randrange(-shape[0], shape[0]), 0).reshape(2, 1)
    yield "Slice", [x, position(), position(), ints(axis), ints(draw.choice([1, 2, -1, -3]))], {}
    yield "Gather", [x, indices(2, 3)], {"axis": axis}
    yield "GatherElements", [x, indices(*(draw.randint(1, n) for n in shape))], {"axis": axis}
    places = indices(*(1 if at == axis % rank else n for at, n in enumerate(shape)))
    yield "ScatterElements", [x, places, -1 - abs(places).astype("f")], {"axis": axis}
    yield "GatherND", [x, first], {}
    yield "ScatterND", [x, first, -np.ones((2, *shape[1:]), np.float32)], {}
    yield (
        "Pad",
        [x, pads, np.float32(9)],
        {"mode": draw.choice(["constant", "edge", "reflect", "wrap"])},
    )
    yield "Pad", [x, ints(1, 2), None, ints(axis)], {}
    yield "Transpose", [x], {"perm": draw.sample(range(rank), rank)}
    yield "Tile", [x, ints(*(draw.randint(0, 2) for _ in shape))], {}
    yield "Expand", [x, ints(2, *[1] * rank)], {}
    yield "Concat", [x, -x], {"axis": axis}
    yield "Trilu", [1 + x.reshape(size, -1), np.int64(draw.randint(-3, 3))], {"upper": axis % 2}
    yield "EyeLike", [x.reshape(size, -1)], {"k": draw.randint(-3, 3)}
    yield "Shape", [x], {"start": draw.randint(-5, 5), "end": draw.randint(-5, 5)}
    yield "ReduceSum", [x, ints(axis)], {"keepdims": axis % 2}
    yield "Flatten", [x], {"axis": axis}


def test_data_movement_agrees_on_random_arguments():
    cases = [case for seed in range(100) for case in _movement(random.Random(seed))]
    assert agreements(cases) > 0.85 * len(cases)


@pytest.mark.parametrize(
    ("kind", "arrays", "attributes"),
    [
        ("Div", [np.int64(1), np.int64(0)], {}),
        ("Div", [np.int32(-(2**31)), np.int32(-1)], {}),
        ("Mod", [np.int64(2**53 + 1), np.int64(2)], {"fmod": 1}),
        ("Cast", [np.float32(np.nan)], {"to": 7}),
        ("Cast", [np.float32(256)], {"to": 2}),
        ("Min", [np.float32(np.nan), np.float32(1)], {}),
        ("Where", [np.True_, np.float32(-0.0), np.float32(1)], {}),
        ("Gather", [np.zeros(100, "f"), np.full(100, 100)], {}),
        ("ScatterElements", [np.zeros(3, "f"), np.int64([2, -1]), np.float32([1, 2])], {}),
        (
            "ScatterElements",
            [np.ones(1, "f"), np.int64([0]), np.ones(1, "f")],
            {"reduction": "add"},
        ),
        ("Add", [np.float32(1), np.int64(1)], {}),
        ("Slice", [np.zeros(3, "f"), *np.int64([[2], [2**63 - 1], [0], [-1]])], {}),
        ("Concat", [np.array(["a"]), np.array(["b"])], {"axis": 0}),
        ("Neg", [np.float32(1)], {"unheard_of": 1}),
    ],
)
def test_what_is_undefined_or_disputed_is_not_folded(kind, arrays, attributes):
    assert folded([(kind, arrays, attributes)]) == [None]


def test_no_kernel_is_random_or_dequantizes():
    folded = [name for name, definition in definitions().items() if definition.evaluate]
    assert not [kind for kind in folded if "Random" in kind or "uantize" in kind]


@pytest.fixture
def small_pieces(monkeypatch):
    for name, value in {"_HELD_BYTES": 16, "_WHOLE_BYTES": 128, "_PIECE": 10, "_TILE": 3}.items():
        monkeypatch.setattr(folded_tensors, name, value)


@pytest.mark.usefixtures("small_pieces")
def test_a_result_that_is_made_in_pieces_is_the_same():
    x = np.random.default_rng(0).standard_normal((3, 5, 7), np.float32)
    cases = [("Transpose", [x], {"perm": perm}) for perm in ([2, 0, 1], [1, 0, 2], [0, 2, 1])]
    cases += [
        ("Slice", [x, *np.int64([[6], [0], [2], [-2]])], {}),
        ("Gather", [x.reshape(-1), np.int64([5, -1])], {}),
        ("Cast", [x], {"to": 10}),
        ("Cast", [x * 9], {"to": 3}),
        ("Div", [np.float32([[2]]), x], {}),
        ("Sub", [x, x[::-1]], {}),
        ("Reshape", [x, np.int64([7, -1])], {}),
    ]
    assert agreements(cases) == len(cases)
    tensor = fastonnx.simplify(model_of(cases[:1])).graph.nodes[0].attributes["value"].value
    pieces = b"".join(piece.tobytes() for piece in tensor.segments(44))
    assert pieces == x.transpose(2, 0, 1).tobytes()


@pytest.mark.usefixtures("small_pieces")
def test_a_late_element_that_cannot_be_cast_keeps_a_large_node():
    x = np.float32([*range(99), np.inf])
    assert folded([("Cast", [x], {"to": 6})]) == [None]
