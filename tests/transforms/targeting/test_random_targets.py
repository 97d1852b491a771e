"""Seeded random graphs and profiles. Each is refused, or gives the same outputs in onnxruntime."""

import random
from collections import Counter

import numpy as np
import pytest

from fastonnx import Profile, UnsupportedError
from fastonnx.transforms.lowering import lowerings
from tests.support.equivalence import operators
from tests.support.quantizable import gaussian, with_weights
from tests.support.random_graphs import random_graph
from tests.support.targets import INT64_AS_INDEX, NO_INT64, retargeted


def counts(quick, sweep):
    return pytest.mark.parametrize("count", [quick, pytest.param(sweep, marks=pytest.mark.sweep)])


def assert_many_fit(case, count, share):
    outcomes = Counter()
    for seed in range(count):
        try:
            case(seed, random.Random(seed))
            outcomes["fitted"] += 1
        except UnsupportedError as error:
            assert "obstacle" in str(error)  # noqa: PT017
        except Exception as error:
            error.add_note(f"seed {seed}")
            raise
    assert outcomes["fitted"] >= share * count


def random_profile(draw, model, **fields):
    lowerable = sorted(name for name in operators(model) if lowerings(name))
    refused = [name for name in lowerable if draw.random() < 0.35]
    return Profile(refused_operators=refused, opsets={"": draw.choice([11, 13, 17, 21])}, **fields)


def shapes_case(seed, draw):
    graph = random_graph(seed, steps=6, layers=seed % 2)
    base = draw.choice([Profile(), INT64_AS_INDEX])
    profile = random_profile(draw, graph.model, data_types=base.data_types, index_types=["INT64"])
    is_fixed = draw.random() < 0.5
    all_feeds = [graph.feeds(**sizes) for sizes in graph.sizes[: 1 if is_fixed else 5]]
    dims = graph.sizes[0] if is_fixed else None
    retargeted(graph.model, profile, all_feeds, dims=dims, tolerance=1e-4)


_UNARY = """Erf Gelu HardSwish Mish Softplus Sigmoid Tanh Neg Abs Relu LeakyRelu Selu Elu Identity
    HardSigmoid Softsign Softmax LogSoftmax Trilu"""
_LAYERS = [
    *(f"{name} ({{a}})" for name in _UNARY.split()),
    *(f"{name} ({{a}}, {{b}})" for name in ("Add", "Sub", "Mul", "Max", "Min", "Mean")),
    *("LayerNormalization ({a}, v, v)", "InstanceNormalization ({a}, c, c)", "MatMul ({a}, w)"),
    *("Pow ({a}, two)", "Div ({a}, two)", "Clip ({a}, , two)", "PRelu ({a}, v)"),
    'Einsum <equation = "bij,jk->bik"> ({a}, w)',
]


def random_chain(draw, steps, first):
    """Return six nodes, of which each reads the one before, and perhaps an earlier one."""
    names, nodes = [first], []
    for at in range(6):
        nodes.append(f"v{at} = " + draw.choice(steps).format(a=names[-1], b=draw.choice(names)))
        names.append(f"v{at}")
    return "\n".join(nodes)


def layers_case(seed, draw):
    nodes = random_chain(draw, _LAYERS, "x")
    weights = {"v": gaussian(4), "c": gaussian(3), "w": gaussian(4, 4), "two": np.float32(2)}
    text = f"g (float[n, 3, 4] x) => (float[n, 3, 4] v5) {{ {nodes} }}"
    model = with_weights(text, opset=20, ir_version=9, **weights)
    all_feeds = [{"x": 3 * gaussian(n, 3, 4, seed=seed)} for n in (1, 2)]
    retargeted(model, random_profile(draw, model), all_feeds, tolerance=1e-3)


_INTEGER_STEPS = [
    *(f"{name} ({{a}}, {{b}})" for name in ("Add", "Sub", "Mul", "Max", "Min")),
    *(f"{name} ({{a}}, {k})" for name in ("Add", "Mul", "Max", "Div", "Mod") for k in "kj"),
    *("Neg ({a})", "Abs ({a})", "CumSum ({a}, zero)", "Gather ({a}, i)", "Where (mask, {a}, {b})"),
]


def integers_case(seed, draw):
    """The numbers lie around those at which int32 overflows."""
    sizes = [1, 2, 3, 7, 215, 46340, 46341, 2**30 - 1, 2**30, 2**31 - 1]

    def numbers():
        return np.array([draw.choice(sizes[: 4 + seed % 7]) * draw.choice([1, -1]) for _ in "abcd"])

    nodes = random_chain(draw, _INTEGER_STEPS, "x")
    text = f"g (int64[4] i, bool[4] mask) => (int64[4] v5) {{ x = Gather (t, i) {nodes} }}"
    model = with_weights(text, t=numbers(), k=numbers(), j=numbers(), zero=np.array(0))
    indices = [np.full(4, at) for at in range(4)] + [np.arange(4)]
    all_feeds = [{"i": i, "mask": np.arange(4) % 2 == seed % 2} for i in indices]
    retargeted(model, NO_INT64 if seed % 3 else INT64_AS_INDEX, all_feeds)


@counts(25, 400)
def test_graphs_that_compute_their_shapes(count):
    assert_many_fit(shapes_case, count, 0.4)


@counts(40, 600)
def test_chains_of_layers(count):
    assert_many_fit(layers_case, count, 0.6)


@counts(80, 1000)
def test_integers_at_the_edge_of_int32(count):
    assert_many_fit(integers_case, count, 0.5)
