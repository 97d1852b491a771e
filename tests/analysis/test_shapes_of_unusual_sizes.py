"""Long axes and computed zeros: what `Shapes` states of them, and that no rewrite changes a result.

A tensor with an empty axis costs no memory, however long its other axes are.
"""

from contextlib import suppress
from itertools import product

import numpy as np
import pytest

import fastonnx
from fastonnx import Shapes
from tests.support import equivalence, truth
from tests.support.graphs import parsed

PAST_FLOAT32, PAST_INT32 = (1 << 24) + 1, (1 << 31) + 5


def runner(model):
    run = equivalence.runner(model)
    return lambda feeds: [output.tolist() for output in run(feeds)]


def long_axis(nodes):
    """The model gives its input's last size, and the size `t` that the nodes make of it."""
    return parsed(f"""g (float[b, n] x) => (int64[1] own, int64[1] made) {{
        s = Shape<start = 1>(x) {nodes} own = Identity(s) made = Identity(t)
    }}""")


def through(dtype):
    return f"f = Cast<to = {dtype}>(s) t = Cast<to = 7>(f)"


def resized(scale):
    return f"""k = Constant<value_floats = [1.0, {scale}]>() r = Resize(x, "", k)
        u = Shape<start = 1>(r) d = Constant<value_int = {int(scale)}>() t = Div(u, d)"""


def sliced(start, end, step):
    return f"""a = Constant<value_ints = [{start}]>() z = Constant<value_ints = [{end}]>()
        one = Constant<value_ints = [1]>() step = Constant<value_ints = [{step}]>()
        r = Slice(x, a, z, one, step) t = Shape<start = 1>(r)"""


@pytest.mark.parametrize(
    ("nodes", "size"),
    [
        (through(1), PAST_FLOAT32),
        (through(6), PAST_INT32),
        (through(12), 2 * PAST_INT32),
        (through(11), (1 << 53) + 1),
        (resized(1.0), PAST_FLOAT32),
        (resized(2.0), PAST_FLOAT32),
        (sliced(0, 1 << 31, 1), PAST_INT32),
        (sliced(-1, -(1 << 31), -1), PAST_INT32),
        (sliced((1 << 31) - 1, -(1 << 63), -1), PAST_INT32),
    ],
)
def test_simplify_keeps_a_size_that_32_bits_or_a_float_change(nodes, size):
    model, feeds = long_axis(nodes), {"x": np.zeros((0, size), "f")}
    own, made = runner(model)(feeds)
    assert own != made
    assert runner(fastonnx.simplify(model))(feeds) == [own, made]


def test_a_free_size_is_unknown_after_float32_and_known_after_int32():
    assert Shapes(long_axis(through(1))).contents("t") is None
    assert Shapes(long_axis(through(1)), dims={"n": PAST_FLOAT32}).contents("t") == (1 << 24,)
    assert Shapes(long_axis(through(1)), dims={"n": 48_000}).contents("t") == (48_000,)
    assert Shapes(long_axis(through(6))).contents("t") == ("n",)


def test_a_slice_to_int32_max_reaches_the_end_of_any_axis():
    model, feeds = long_axis(sliced(0, (1 << 31) - 1, 1)), {"x": np.zeros((0, PAST_INT32), "f")}
    assert Shapes(model).contents("t") == ("n",)
    for same in model, fastonnx.simplify(model), fastonnx.simplify(model, dims={"n": PAST_INT32}):
        assert runner(same)(feeds) == [[PAST_INT32], [PAST_INT32]]


def test_set_dims_keeps_a_branch_that_only_a_long_axis_can_run():
    model = parsed("""g (float[b, n] x, float[m] v) => (float[] y)
        <int64[1] zero = {0}, int64[1] two = {2}, float[1] p = {1}, float[2] q = {1, 2}> {
        s = Shape<start = 1>(x) f = Cast<to = 6>(s) t = Cast<to = 7>(f)
        lost = Sub(s, t) some = Min(lost, two) ones = Expand(p, some)
        flag = Greater(lost, zero)
        y = If<
            then_branch = a () => (float[] u) { u = MatMul(ones, v) },
            else_branch = b () => (float[] w) { w = ReduceSum<keepdims = 0>(q) }
        >(flag)
    }""")
    feeds = {"x": np.zeros((0, PAST_INT32), "f"), "v": np.ones(2, "f")}
    assert runner(fastonnx.set_dims(model, {"m": 2}))(feeds) == runner(model)(feeds) == [2]


def reshaping(old, entries):
    """`x` is reshaped to numbers, and to the sizes `n` and `m` of other inputs."""
    parts = " ".join(
        f"e{i} = Shape({e}s)" if isinstance(e, str) else f"e{i} = Constant<value_ints = [{e}]>()"
        for i, e in enumerate(entries)
    )
    names = ", ".join(f"e{i}" for i in range(len(entries)))
    return parsed(f"""g (float[{old}] x, float[n] ns, float[m] ms) => (int64[?] sizes) {{
        {parts} wanted = Concat<axis = 0>({names}) y = Reshape(x, wanted) sizes = Shape(y)
    }}""")


@pytest.mark.parametrize("old", ["k, 4", "n, 4", "m, n", "k, n, 2", "n, m, 2"])
@pytest.mark.parametrize(
    "entries",
    [("n", 4), (2, "n", -1), ("n", -1), (-1, "m"), ("n", "m"), ("m", "n", 2), (0, "m", -1)],
    ids=str,
)
def test_a_computed_zero_copies_the_inputs_size(old, entries):
    model = reshaping(old, entries)
    shapes, observe, run = Shapes(model), truth.Observer(model), runner(model)
    simplified = runner(fastonnx.simplify(model, dims={"n": "n", "m": "m"}))
    for row in product(range(3), range(5), range(5)):
        sizes = dict(zip("knm", row, strict=True))
        shape = {"x": eval(old, {}, sizes), "ns": sizes["n"], "ms": sizes["m"]}
        feeds, result = {name: np.zeros(axes, "f") for name, axes in shape.items()}, None
        with suppress(Exception):
            result = run(feeds)
        if result is None:
            continue
        assert simplified(feeds) == result, sizes
        axes = zip(entries, result[0], strict=True)
        if sum(0 in (sizes.get(entry), size) for entry, size in axes) < 2 or -1 in entries:
            assert truth.wrong(shapes, model, observe(feeds)) == [], sizes


@pytest.mark.parametrize(
    ("old", "entries", "expected"),
    [
        ("n, m, 2", ("n", "m", 1, 2), ("n", "m", 1, 2)),
        ("n, m, 2", ("m", "n", 2), ("m", "n", 2)),
        ("k, 4", ("n", 4), ("k", 4)),
        ("k", (2, "n"), (2, "n")),
    ],
)
def test_a_reshape_stays_plain_where_a_zero_changes_nothing(old, entries, expected):
    assert Shapes(reshaping(old, entries))["y"].shape == expected
