"""The random graphs must be valid, varied and repeatable, or tests on them prove little."""

import onnx
import pytest

import fastonnx
from tests.support.random_graphs import SIZES, random_graph
from tests.support.truth import Observer


@pytest.mark.parametrize("count", [40, pytest.param(2000, marks=pytest.mark.sweep)])
def test_each_graph_is_valid_and_runs_at_most_sizes(count):
    operators, zeros = set(), 0
    for seed in range(count):
        graph = random_graph(seed)
        onnx.checker.check_model(bytes(fastonnx.to_bytes(graph.model)))
        observe = Observer(graph.model)
        assert len(graph.sizes) > len(SIZES) / 2
        for sizes in graph.sizes:
            seen = observe(graph.feeds(**sizes))
            for output in graph.model.graph.outputs:
                assert len(seen[output.name].shape) == len(output.type.shape), seed
        operators |= {node.op_type for node in graph.model.graph.nodes}
        zeros += any(0 in sizes.values() for sizes in graph.sizes)
    assert zeros > 0.8 * count
    assert operators >= {"Conv", "Expand", "Fold", "If", "Loop", "Range", "Resize", "Scan", "TopK"}


def test_a_seed_always_gives_the_same_graph():
    first, again, other = (bytes(fastonnx.to_bytes(random_graph(s).model)) for s in (1, 1, 5))
    assert first == again != other
