"""The search for the fewest bytes that meet an error bound."""

from itertools import product

import numpy as np
import pytest

import fastonnx
from fastonnx.running.bounding import Unit, levels_within
from tests.support.errors import raises_code
from tests.support.quantizable import with_weights


class Noisy:
    """A model in which each unit spoils one element of the output, so that harms add up exactly.

    Each has three levels, of 1, 2 and 8 bytes for each weight. The second has a 16th of the error.
    """

    def __init__(self, errors, weights, floor=0.0):
        self.errors, self.floor, self.runs = np.array(errors), floor, 0
        self.units = [Unit(f"u{i}", (n, 2 * n, 8 * n), (256, 1, 0)) for i, n in enumerate(weights)]
        self.x = np.float32([(-1) ** i for i in range(len(errors))])

    def noise(self, levels):
        return self.errors * np.array([1, 1 / 16, 0])[list(levels)] + self.floor

    def model(self, noise):
        scales = np.float32(1 + noise * len(self.x) ** 0.5)
        return with_weights("g (float[n] x) => (float[n] y) { y = Mul (x, w) }", w=scales)

    def build(self, levels):
        self.runs += 1
        return self.model(self.noise(levels))

    def search(self, bound, samples=None):
        samples = samples or iter([{"x": self.x}])
        return levels_within(self.model(0 * self.x), samples, bound, self.units, self.build)

    def size(self, levels):
        return sum(unit.sizes[level] for unit, level in zip(self.units, levels, strict=True))


def test_a_bound_that_is_met_already_takes_one_run():
    noisy = Noisy([0.001] * 4, [10] * 4)
    assert (noisy.search(0.01), noisy.runs) == ([0] * 4, 1)


@pytest.mark.parametrize("seed", range(8))
def test_the_bytes_are_near_the_fewest_that_any_choice_has(seed):
    random = np.random.default_rng(seed)
    noisy = Noisy(10 ** random.uniform(-3, -0.5, 7), random.integers(10, 100, 7).tolist())
    choices = product(range(3), repeat=7)
    fewest = min(noisy.size(c) for c in choices if np.linalg.norm(noisy.noise(c)) <= 0.01)
    levels = noisy.search(0.01)
    assert np.linalg.norm(noisy.noise(levels)) <= 0.01
    assert noisy.size(levels) <= 1.15 * fewest


@pytest.mark.parametrize("error", [1, np.inf])
def test_one_harmful_unit_among_hundreds_is_found_in_few_runs(error):
    noisy = Noisy([1e-4] * 300, [10] * 300)
    noisy.errors[211] = error
    noisy.noise = lambda levels: np.where(np.array(levels) == 2, 0, noisy.errors)
    levels = noisy.search(0.01)
    assert {unit: level for unit, level in enumerate(levels) if level} == {211: 2}
    assert noisy.runs <= 40


def test_the_bound_holds_on_all_samples_though_only_the_worst_are_probed():
    noisy = Noisy([0.1, 0.02, 0.001, 0.001], [10] * 4)
    samples = [{"x": np.float32([1, 0, 1, -1])}] * 4 + [{"x": np.float32([0, 1, 1, -1])}] * 8
    result = noisy.build(noisy.search(0.01, iter(samples)))
    (output,) = fastonnx.diff_runs(noisy.model(0 * noisy.x), result, samples).outputs
    assert 0 < output.relative_error <= 0.01


def test_a_bound_that_cannot_be_met_names_what_stands_in_the_way():
    with raises_code("bound-not-met", 'with every layer precise, output "y"'):
        Noisy([0.1, 0.1], [10, 10], floor=0.02).search(0.01)
    with raises_code("bound-not-met", 'the most harmful are "u1", "u0"'):
        Noisy([0.1, 0.3], [10, 10]).search(0.0001)
    with raises_code("bound-not-met", "no error can be measured"):
        Noisy([0.1, 0.3], [10, 10]).search(0.01, [{"x": np.zeros(2)}])


@pytest.mark.parametrize("bound", [0, -1, np.nan, np.inf, "0.1", True])
def test_a_bound_is_a_positive_number(bound):
    with pytest.raises((TypeError, ValueError), match="max_error is a"):
        Noisy([0.1, 0.3], [10, 10]).search(bound)
