"""Writes the inputs that fuzzing starts from, out of the models that the tests generate."""

import random
import tempfile
from pathlib import Path

import numpy as np
import onnx

import fastonnx
from fuzz.targets import WEIGHT_FORMATS
from tests.support import models, odd
from tests.support.corpus import node_cases
from tests.support.random_graphs import random_graph


def model_seeds():
    rng = random.Random(0)
    yield models.all_fields().SerializeToString()
    yield models.chain(5).SerializeToString()
    for _ in range(100):
        yield odd.oddly_encoded(odd.random_model(rng), rng)
    for data_type in models.DATA_TYPES:
        # Long enough for a vector kernel, and for a payload that stays in the source.
        array = models.random_array(data_type, (10 if data_type == 8 else 600,))
        for store in (models.typed_tensor, onnx.numpy_helper.from_array):
            yield models.model_of(initializers=[store(array, "w")]).SerializeToString()
    for seed in range(60):
        yield fastonnx.to_bytes(random_graph(seed, steps=3).model)
    for case in node_cases()[::12]:
        yield case.model.SerializeToString()


def weight_seeds():
    arrays = {"a": np.ones((2, 3), np.float32), "größe": np.zeros((), np.float32)}
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "weights")
        for choice, name in enumerate(WEIGHT_FORMATS):
            fastonnx.save_weights(arrays, path, format=name)
            yield bytes([choice]) + path.read_bytes()
        with path.open("wb") as file:
            np.savez_compressed(file, big=np.ones(3, ">i2"), column=np.ones((2, 2)).T, text=["a"])
        yield bytes([WEIGHT_FORMATS.index("npz")]) + path.read_bytes()


def write_seeds(folder):
    for name, seeds in [("models", model_seeds()), ("weights", weight_seeds())]:
        (folder / name).mkdir(parents=True, exist_ok=True)
        for number, seed in enumerate(seeds):
            (folder / name / str(number)).write_bytes(seed)
