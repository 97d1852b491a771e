"""Checking a file.

onnx's checker parses every weight, and `check` reads only typed integers. Only the full
checks infer shapes. Both get a path, with the file in the page cache.
"""

from contextlib import suppress
from functools import partial

import onnx
import pytest

import fastonnx
from bench.floors import Floors
from bench.growth import add_growth, write_chain
from bench.subjects import cached
from tests.support import corpus


def passes(path):
    assert fastonnx.check(path).ok


def compare(table, work, subject, path, target):
    peers = {"onnx": lambda: onnx.checker.check_model(path)}
    floor = partial(Floors(path).load, path)
    table.compare(work, subject, lambda: passes(path), peers, floor=floor, target=target, rounds=21)


@pytest.mark.parametrize("name", corpus.REAL_MODELS)
def test_real_model(table, name):
    compare(table, "`check`", name, cached(corpus.real_model(name)), "13x; 27x as the mean")


@pytest.mark.parametrize("name", corpus.REAL_MODELS)
def test_full_check(table, name):
    path = cached(corpus.real_model(name))

    def ours():
        fastonnx.check(path, full=True).raise_for_errors()

    def theirs():
        with suppress(onnx.shape_inference.InferenceError):  # it refuses Kokoro's STFT, which runs
            onnx.checker.check_model(path, full_check=True)

    floor = partial(Floors(path).load, path)
    table.compare(
        "`check --full`",
        name,
        ours,
        {"onnx": theirs},
        floor=floor,
        target="7x; 14x as the mean",
        rounds=21,
    )


def test_chain(table, tmp_path):
    compare(table, "check, no weights", "100,000 nodes", write_chain(tmp_path, 100_000), "13x")


def test_growth(table, tmp_path):
    add_growth(table, tmp_path, "assert fastonnx.check(path).ok")
