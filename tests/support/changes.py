"""The changes for a target that need no samples, and what holds of each on any model."""

import warnings
from functools import partial

import fastonnx
from fastonnx.interop import convert_opset


def _with_free_batch(model):
    batched = [info for info in model.graph.required_inputs if info.shape]
    return fastonnx.set_dims(model, {(info.name, 0): "batch" for info in batched})


CHANGES = {
    **{f"opset {version}": partial(convert_opset, version=version) for version in (9, 13, 21)},
    **{name: partial(fastonnx.retarget, profile=name) for name in ("standard", "embedded")},
    **{scheme: partial(fastonnx.quantize, scheme=scheme) for scheme in ("int4", "dynamic")},
    "float16": partial(fastonnx.set_precision, dtype="float16"),
    "batch": _with_free_batch,
}


def assert_refused_or_valid(change, model, **options):
    """A change raises an OnnxError, or its result can be written, and is valid if its source is.

    Returns:
        Whether the change was made.
    """
    try:
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            written = fastonnx.to_bytes(CHANGES[change](model))
    except fastonnx.OnnxError:
        return False
    if fastonnx.check(model, full=True).ok:
        report = fastonnx.check(written, **options)
        assert report.ok, f"{change}: {report}"
    return True
