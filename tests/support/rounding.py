"""Runs a half-precision model as onnxruntime does, or as hardware with true halves would."""

import numpy as np

from fastonnx import interop
from fastonnx.running.runner import run_outputs


def run(model, feeds):
    """Return the outputs of a model, as onnxruntime gives them with its default options."""
    return interop.inference_session(model).run(None, feeds)


def run_rounded(model, feeds):
    """Return the outputs of a model, with every half really rounded."""
    return list(next(run_outputs(model, [feeds])).values())


def relative_error(result, expected):
    """Return the length of the difference of two arrays, over the length of the second."""
    assert result.shape == expected.shape
    expected = expected.astype(np.float64).ravel()
    return np.linalg.norm(result.ravel() - expected) / np.linalg.norm(expected)


def cosine(a, b):
    """Return the least cosine of two arrays' vectors along the last axis; NaN if any is."""
    a, b = a.astype(np.float64), b.astype(np.float64)
    with np.errstate(all="ignore"):
        return np.min((a * b).sum(-1) / np.linalg.norm(a, axis=-1) / np.linalg.norm(b, axis=-1))
