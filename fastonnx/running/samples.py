"""Checks a user's samples against a model's inputs, and gives them its types."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Mapping
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from fastonnx._core.records.tensor import Tensor
from fastonnx._core.schema.dtypes import DataType
from fastonnx._faults import Fault, Site
from fastonnx._text import listed, quote, shape_text
from fastonnx.diagnostics import Code
from fastonnx.model.model import Model
from fastonnx.model.types import TensorType
from fastonnx.model.value_info import ValueInfo

Samples: TypeAlias = Iterable[Mapping[str, Any]]

SEE_INPUTS = "`fastonnx info` shows what the model takes"
_MISSING = Fault(
    Code.UNKNOWN_NAME,
    "{model} needs {missing}, which the sample lacks{others}",
    "a sample has an array for each input, by name, as `numpy.savez(file, **feeds)` writes it",
)
_UNKNOWN = Fault(
    Code.UNKNOWN_NAME, "the sample has {unknown}, but no input is so named", SEE_INPUTS
)
_WRONG_SHAPE = Fault(
    Code.SHAPE_MISMATCH,
    "input {name} of {model} has the shape {expected}, but the sample's is {given}",
    "{hint}",
)
_WRONG_TYPE = Fault(
    Code.TYPE_MISMATCH,
    "input {name} of {model} is {dtype}, which cannot hold the sample's {given} values",
    SEE_INPUTS,
)


class Sample(dict[str, Any]):
    """Feeds that know where they came from, such as a file. Errors name that."""

    def __init__(self, feeds: Mapping[str, Any], source: str) -> None:
        super().__init__(feeds)
        self.source = source


def named_samples(samples: Samples) -> Iterator[Sample]:
    """Yield each sample with a source for errors. Raise if there is none."""
    if isinstance(samples, Mapping | str):
        raise TypeError("samples is an iterable of feeds; for one sample, pass [feeds]")
    number = -1
    for number, feeds in enumerate(samples):
        if not isinstance(feeds, Mapping):
            raise TypeError(
                f"a sample maps input names to arrays, and is no {type(feeds).__name__}"
            )
        yield feeds if isinstance(feeds, Sample) else Sample(feeds, f"samples[{number}]")
    if number < 0:
        raise ValueError("samples is empty; an iterator can be read only once")


def fitted(
    sample: Sample, model: Model, label: str, other_inputs: Collection[str] = ()
) -> dict[str, Any]:
    """Return the feeds that a model takes, in its types.

    Args:
        label: What errors call the model.
        other_inputs: Names that the sample may have although this model does not take them.
    """
    site, inputs = Site(sample.source), {info.name: info for info in model.graph.inputs}
    unknown = [str(name) for name in sample if name not in inputs and name not in other_inputs]
    if missing := [info.name for info in model.graph.required_inputs if info.name not in sample]:
        others = f"; it has {listed(unknown)}" if unknown else ""
        raise _MISSING.error(site, model=label, missing=listed(missing), others=others)
    if unknown:
        raise _UNKNOWN.error(site, unknown=listed(unknown))
    return {n: _fitted(sample[n], info, site, label) for n, info in inputs.items() if n in sample}


def _fitted(value: Any, info: ValueInfo, site: Site, label: str) -> Any:
    """Floats may be rounded, and nothing else may change."""
    if not isinstance(info.type, TensorType) or not info.dtype:
        return value
    wrong_type = partial(_WRONG_TYPE.error, site, name=quote(info.name), model=label)
    try:
        array = value.numpy(aligned=True) if isinstance(value, Tensor) else np.asarray(value)
    except ValueError:
        raise wrong_type(dtype=info.dtype, given="ragged") from None
    _require_shape(array.shape, info, site, label)
    dtype = info.dtype.numpy()
    if array.dtype == dtype:
        return array
    is_text = array.dtype.kind in "OSU"
    is_number = array.dtype.kind in "biuf" or "float" in array.dtype.name
    if is_text if info.dtype is DataType.STRING else is_number:
        with np.errstate(all="ignore"):
            converted = (array.astype(str) if is_text else array).astype(dtype)
        if is_text or "float" in dtype.name or np.array_equal(converted, array):
            return converted
    raise wrong_type(dtype=info.dtype, given="text or object" if is_text else array.dtype)


def _require_shape(shape: tuple[int, ...], info: ValueInfo, site: Site, label: str) -> None:
    def fits(sizes: tuple[int, ...]) -> bool:
        return len(sizes) == len(expected) and all(
            size == dim or not isinstance(dim, int) or dim < 0
            for size, dim in zip(sizes, expected, strict=True)
        )

    # onnxruntime takes any shape for an input that is declared as a scalar.
    if (expected := info.shape or ()) and not fits(shape):
        hint = "add an axis for the batch, as `array[None]` does" if fits((1, *shape)) else ""
        raise _WRONG_SHAPE.error(
            site,
            name=quote(info.name),
            model=label,
            expected=shape_text(expected),
            given=shape_text(shape),
            hint=hint or SEE_INPUTS,
        )
