"""The files that the load benchmarks read."""

import os

import numpy as np
from onnx import numpy_helper

from tests.support import models

TYPED_COUNT = 10_000_000


def written(path, model):
    return flushed(models.write(path, model))


def flushed(path):
    """Flush a file, so that no write-back runs while it is timed."""
    with path.open("rb") as file:
        os.fsync(file.fileno())
    return path


def typed_values(dtype):
    """Return a model with ten million values in a typed field, half of them negative."""
    rng = np.random.default_rng(0)
    if dtype == "float16":
        array = rng.standard_normal(TYPED_COUNT).astype(dtype)
    else:
        bound = 128 if dtype == "int8" else 50_000
        array = rng.integers(-bound, bound, TYPED_COUNT, dtype)
    return models.model_of(initializers=[models.typed_tensor(array)])


def many_tensors(count, elements):
    """Return a model with `count` float32 initializers."""
    array = np.ones(elements, np.float32)
    return models.model_of(
        initializers=[numpy_helper.from_array(array, f"layer.{i}.weight") for i in range(count)]
    )


def cached(path):
    """Put a file in the page cache as one pass over it does, whatever was left there before."""
    evict(path)
    with open(path, "rb", buffering=0) as file:
        while file.read(1 << 22):
            pass
    return path


def evict(path):
    """Drop a file from the page cache."""
    with open(path, "rb") as file:
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
