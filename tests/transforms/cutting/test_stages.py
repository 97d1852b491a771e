import itertools
import random

import numpy as np
import pytest

import fastonnx
from fastonnx import TensorType, assign_by_stage, partition
from fastonnx.transforms.cutting.balance import Row
from tests.support.exports import EXPORTS, SMALL, cases
from tests.support.graphs import (
    FUNCTION,
    RANDOM_INPUTS,
    assert_checks_as_well,
    assert_close_values,
    assert_passes_full_checks,
    assert_same_values,
    evaluate,
    evaluate_in_order,
    loaded,
    names,
    operators,
    parsed,
    random_model,
    self_contained,
    with_graph,
)
from tests.support.models import chain


def staged(model, count=None, **options):
    return partition(model, assign_by_stage(model, count, **options), repeat_cheap=True)


def weights(parts):
    return [sum(tensor.nbytes for tensor in part.model.all_tensors()) for part in parts]


def handed(model, parts):
    """Return what enters each part beside the model's own inputs."""
    own = names(model.graph.inputs)
    return [[name for name in part.inputs if name not in own] for part in parts]


def run(parts, inputs):
    return evaluate_in_order([part.model for part in parts], inputs)


def layers(*widths, batch="n"):
    """Return MatMuls in a row, whose values `v0`, `v1`, ... have these widths."""
    nodes = " ".join(f"v{i + 1} = MatMul(v{i}, w{i})" for i in range(len(widths) - 1))
    last = f"float[{batch}, {widths[-1]}] v{len(widths) - 1}"
    model = parsed(f"g (float[{batch}, {widths[0]}] v0) => ({last}) {{ {nodes} }}")
    shapes = enumerate(itertools.pairwise(widths))
    return with_graph(model, initializers={f"w{i}": np.ones(shape, "f") for i, shape in shapes})


@pytest.mark.parametrize(
    ("name", "count"),
    [(f"gpt2-{exporter}", 3) for exporter in ("torchscript", "dynamo")]
    + [
        pytest.param(f"distilgpt2-{exporter}", count, marks=pytest.mark.sweep)
        for exporter in ("torchscript", "dynamo")
        for count in (3, 5)
    ],
)
def test_a_decoder_is_cut_on_its_residual_stream(name, count):
    export = EXPORTS[name]
    model = self_contained(export.path)
    equal = {symbol: symbol for symbol in ("batch", "seq", "past")}
    assign = fastonnx.assign_by_stage(model, count)
    parts = fastonnx.partition(model, assign, dims=equal, repeat_cheap=True)
    assert list(map(len, handed(model, parts))) == [0] + [1] * (count - 1)
    hidden = model.graph.inputs[-1].shape[1] * model.graph.inputs[-1].shape[3]
    for part, (entering,) in zip(parts[1:], handed(model, parts)[1:], strict=True):
        assert part.model.graph.inputs[part.inputs.index(entering)].shape[-1] == hidden
    caches = [name for part in parts for name in part.inputs if name.startswith("past")]
    assert len(caches) == len(set(caches))
    for part in parts:
        assert_passes_full_checks(part.model)
    for sizes in export.sizes[:3]:
        feeds = export.feeds(**sizes)
        assert_same_values(run(parts, feeds), evaluate(model, feeds))


@pytest.mark.parametrize("name", cases([*SMALL, "minilm", "minilm-quantized", "piper"]))
def test_the_stages_of_real_models_compute_the_whole(name):
    export = EXPORTS[name]
    model = self_contained(export.path)
    parts = staged(model, 4)
    assert [part.label for part in parts] == [0, 1, 2, 3]
    for part in parts:
        assert_checks_as_well(part.model, model)
    feeds = export.feeds(**export.sizes[-1])
    assert_close_values(run(parts, feeds), evaluate(model, feeds))


def test_few_values_leave_any_part_of_kokoro():
    model = fastonnx.load(EXPORTS["kokoro"].path)
    parts = staged(model, max_bytes=120_000_000)
    assert len(parts) == 3
    assert max(weights(parts)) <= 120_000_000
    assert max(len(part.outputs) for part in parts) <= 20
    assert [fastonnx.check(part.model, full=True).diagnostics for part in parts] == [()] * 3


@pytest.mark.sweep
def test_the_stages_of_kokoro_compute_the_whole():
    model, feeds = fastonnx.load(EXPORTS["kokoro"].path), EXPORTS["kokoro"].feeds()
    assert_same_values(run(staged(model, max_bytes=120_000_000), feeds), evaluate(model, feeds))


@pytest.mark.parametrize("seed", range(25))
def test_the_stages_of_generated_graphs_compute_the_whole_and_keep_the_budget(seed):
    model = random_model(seed)
    expected, count = evaluate(model, RANDOM_INPUTS), 2 + seed % 3
    assign = assign_by_stage(model, count)
    for parts in staged(model, count), partition(model, assign):
        assert len(parts) <= count
        assert_same_values(run(parts, RANDOM_INPUTS), expected)
    finest = weights(staged(model, max_bytes=1))
    assert max(weights(staged(model, max_bytes=max(finest) + seed))) <= max(finest) + seed


def test_a_border_moves_to_a_narrow_place_nearby_but_not_to_one_far_away():
    near = layers(*[10] * 9, 9, *[10] * 11)
    assert handed(near, staged(near, 2)) == [[], ["v9"]]
    far = layers(10, 10, 10, 1, *[10] * 15)
    assert handed(far, staged(far, 2)) == [[], ["v10"]]
    assert handed(far, staged(far, max_bytes=15 * 400)) == [[], ["v3"]]


def test_the_other_stages_are_even_beside_a_node_that_outweighs_a_stage():
    model = layers(1000, *[10] * 7, 1000)
    assert weights(staged(model, 5)) == [40_000, 800, 800, 800, 40_000]


def test_given_sizes_decide_which_border_is_narrow():
    model = parsed("""g (float[a] x, float[b] z) => (float y)
    <float[2] u = {1, 2}, float[2] v = {3, 4}> {
        p = Einsum <equation = "a,k->a"> (x, u)
        q = Einsum <equation = "a,b->b"> (p, z)
        y = Einsum <equation = "b,k->"> (q, v)
    }""")
    assert handed(model, staged(model, 2, dims={"a": 1, "b": 99})) == [[], ["p"]]
    assert handed(model, staged(model, 2, dims={"a": 99, "b": 1})) == [[], ["q"]]


def test_a_border_avoids_a_value_of_unknown_type_unless_a_rule_tells_it():
    text = """g (float[9] x) => (float[9] y) <float[9] u = {1,1,1,1,1,1,1,1,1}, float[9] q,
    float[9] v = {1,1,1,1,1,1,1,1,1}> { p = other.A(x, u)  q = other.B(p)  y = Mul(q, v) }"""
    model = parsed(text)
    assert handed(model, staged(model, 2)) == [[], ["q"]]
    assign = assign_by_stage(model, 2, rules={"other::A": lambda *_: TensorType("int8", [1])})
    assert list(map(assign, model.graph.nodes)) == [0, 1, 1]


def test_side_work_waits_for_its_stage_wherever_the_file_has_it():
    sides = " ".join(f"s{i} = MatMul(x, u{i})" for i in range(4))
    steps = " ".join(f"m{i} = MatMul(v{i}, w{i})  v{i + 1} = Add(m{i}, s{i})" for i in range(4))
    model = parsed(f"g (float[2, 2] x, float[2, 2] v0) => (float[2, 2] v4) {{ {sides} {steps} }}")
    arrays = {f"{kind}{i}": np.ones((2, 2), "f") for kind in "uw" for i in range(4)}
    model = with_graph(model, initializers=arrays)
    assert handed(model, staged(model, 4)) == [[], ["v1"], ["v2"], ["v3"]]


def test_a_further_output_is_made_in_the_stage_that_it_branches_from():
    model = layers(2, 2, 2, 2, 2)
    branch = fastonnx.Node("Softmax", ["v1"], ["early"])
    model = fastonnx.add_outputs(with_graph(model, nodes=[*model.graph.nodes, branch]), ["early"])
    assert [part.outputs for part in staged(model, 2)] == [("early", "v2"), ("v4",)]


def test_the_budget_counts_shared_weights_repeated_work_and_functions_in_each_stage():
    model = parsed(f"""
    g (float[2] x) => (float[2] y) <float[2] w = {{1, 2}}> {{
        k = Constant <value = float[2] {{3, 4}}> ()
        n = Neg(k)
        a = Add(x, n)
        b = Add(a, w)
        c = local.F(b)
        d = Add(c, n)
        y = Add(d, k)
    }}
    {FUNCTION} F (p) => (r) {{ q = Constant <value = float[2] {{5, 6}}> ()  r = Add(p, q) }}
    """)
    parts = staged(model, max_bytes=16)
    assert (weights(parts), handed(model, parts)) == ([16, 16], [[], ["b"]])
    assert weights(staged(model, max_bytes=1)) == [8] * 5
    assert weights(staged(model, max_bytes=24)) == [24]


def test_a_count_and_a_budget_are_both_kept_or_refused():
    model = layers(*[2] * 7)
    assert weights(staged(model, 3, max_bytes=48)) == [32] * 3
    with pytest.raises(ValueError, match="it takes 3 stages, not 2"):
        assign_by_stage(model, 2, max_bytes=32)


def test_a_model_with_too_little_work_gets_fewer_stages():
    assert len(staged(layers(2, 2, 2), 9)) == 2
    assert len(staged(parsed("g (float x) => (float x) {}"), 9)) == 1


@pytest.mark.parametrize(
    ("options", "error"),
    [
        ({}, TypeError),
        ({"count": 1.5}, TypeError),
        ({"count": 0}, ValueError),
        ({"max_bytes": 0}, ValueError),
    ],
)
def test_a_wrong_count_or_budget_is_refused(options, error):
    with pytest.raises(error):
        assign_by_stage(layers(2, 2), **options)


def test_any_row_gets_as_many_stages_as_asked_within_its_reach():
    rng = random.Random(0)
    for _ in range(500):
        size = rng.randint(1, 30)
        loads = [rng.choice([0, 0, 1, 50, 60, 1000]) for _ in range(size)]
        ends = (min(size, i + rng.randint(1, size)) for i in range(size))
        reach = list(itertools.accumulate(ends, max))
        row = Row(loads, [0, *(rng.randint(0, 999) for _ in loads[1:]), 0], reach)
        count = rng.randint(row.fewest_stages(), size)
        borders = row.borders(count, even=rng.random() < 0.5)
        assert (borders[0], borders[-1], len(borders)) == (0, size, count + 1)
        assert all(start < end <= reach[start] for start, end in itertools.pairwise(borders))


# Repeating cheap work.


def by_name(node):
    return node.name[:3]


def test_cheap_work_is_repeated_and_costly_or_random_work_is_handed_on():
    model = parsed("""g (float[2] x, int64[2] m) => (float[2] y) <float[2] w = {1, 2}> {
        [one] mask = Cast <to = 1> (m)
        [one] prepared = Neg(w)
        [one] noise = RandomNormalLike(mask)
        [one] weighted = Mul(x, w)
        [one] a = Sum(weighted, mask, prepared, noise)
        [two] y = Sum(a, mask, prepared, noise, weighted)
    }""")
    first, second = partition(model, by_name, repeat_cheap=True)
    assert (len(first.model.graph.nodes), first.outputs) == (5, ("a", "noise", "weighted"))
    assert operators(second.model.graph.nodes) == ["Cast", "Neg", "Sum"]


SHAPED = """g (float[n, 4] x) => (float[?, ?] y) {{
    [one0] a = Softmax(x)
    [one1] shape = Shape({0})
    [one2] flipped = Gather(shape, order)
    [one3] b = {1}
    [two4] c = Softmax(b)
    [two5] y = Expand(c, flipped)
}}"""


@pytest.mark.parametrize(
    ("measured", "made", "inputs"),
    [
        ("a", "Transpose(a)", {"b"}),
        ("x", "Transpose(a)", {"b"}),
        ("a", "ReduceSum(a)", {"b", "shape"}),
        ("x", "ReduceSum(a)", {"b", "x"}),
    ],
)
def test_a_part_takes_a_shape_from_its_own_inputs_if_they_have_the_sizes(measured, made, inputs):
    model = parsed(SHAPED.format(measured, made))
    model = with_graph(model, initializers={"order": np.int64([1, 0])})
    parts = partition(model, by_name, repeat_cheap=True)
    assert set(parts[1].inputs) == inputs
    assert set(parts[0].outputs) == inputs - {"x"}
    feeds = {"x": np.arange(12, dtype="f").reshape(3, 4)}
    assert_same_values(run(parts, feeds), evaluate(model, feeds))


@pytest.mark.parametrize("seed", range(25))
def test_parts_with_repeats_compute_the_whole_under_random_labels(seed):
    model, rng = random_model(seed), random.Random(seed)
    labels = {node: rng.randrange(2 + seed % 5) for node in model.graph.nodes}
    parts = partition(model, labels.get, repeat_cheap=True)
    for part in parts:
        assert_passes_full_checks(part.model)
    assert_same_values(run(parts, RANDOM_INPUTS), evaluate(model, RANDOM_INPUTS))


def test_work_on_shapes_waits_for_its_parts_under_random_labels():
    model, rng = self_contained(EXPORTS["gpt2-torchscript"].path), random.Random(0)
    parts = partition(model, lambda _: rng.randrange(3), repeat_cheap=True)
    feeds = EXPORTS["gpt2-torchscript"].feeds()
    assert_same_values(run(parts, feeds), evaluate(model, feeds))


def test_a_long_chain_of_cheap_work_is_not_repeated_whole():
    model = loaded(chain(6000))
    model = with_graph(model, nodes=[node.replace(op_type="Neg") for node in model.graph.nodes])
    parts = staged(model, 50)
    assert (len(parts), sum(len(part.model.graph.nodes) for part in parts)) == (50, 6000)
