"""Forms Gemm, LayerNormalization, RMSNormalization, Gelu and HardSwish from their formulas."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from itertools import permutations
from math import pi, prod, sqrt
from typing import NamedTuple

from fastonnx._core.records.tensor import Tensor
from fastonnx._core.schema.dtypes import DataType
from fastonnx.ops.evaluation import np
from fastonnx.rewriting.rewriter import Rewriter
from fastonnx.rewriting.rules import apply_rules, rule
from fastonnx.rewriting.values import RuleNode, Value
from fastonnx.transforms.simplifying.last_bits import LastBits
from fastonnx.transforms.simplifying.layers import NUMPY_BROADCASTING, NUMPY_FLOATS, floats_of
from fastonnx.transforms.simplifying.polynomials import (
    Polynomial,
    factors,
    is_close,
    operand,
    polynomial,
    term,
)
from fastonnx.transforms.simplifying.state import PassState

_NORMALIZATIONS = ("LayerNormalization", "RMSNormalization")
_MAX_NORMALIZED = 1 << 16  # elements, since a scale of ones is stored for them

_Change = Callable[[], bool] | None
"""What a match would do to the model."""


def _gelu(n: RuleNode, terms: Polynomial) -> _Change:
    """x / 2 * (1 + erf(x / sqrt(2))), or the same with a tanh of a cubic."""
    for x, curve in permutations(factors(terms), 2):
        if (inner := curve.made_by("Erf", "Tanh")) is None or not curve.has_one_reader:
            continue
        if inner.operator == "Erf":
            argument, approximate = {term(x): sqrt(0.5)}, None
        else:
            slope = sqrt(2 / pi)
            argument, approximate = {term(x): slope, term(x, x, x): 0.044715 * slope}, "tanh"
        for sign in 1, -1:  # both functions are odd, and TensorFlow writes 1 - erf(-x / sqrt(2))
            signed = {product: sign * number for product, number in argument.items()}
            is_outer = is_close(terms, {term(x): 0.5, term(x, curve): sign / 2}, x.dtype)
            if is_outer and is_close(operand(inner, 0), signed, x.dtype):
                return partial(n.rewrite, "Gelu", x, approximate=approximate)
    return None


def _hard_swish(n: RuleNode, terms: Polynomial) -> _Change:
    """x * clip(x + 3, 0, 6) / 6, or the same with a HardSigmoid."""
    for x, gate in permutations(factors(terms), 2):
        if (inner := gate.made_by("Clip", "HardSigmoid")) is None or not gate.has_one_reader:
            continue
        if inner.operator == "Clip":
            height, line = inner.max if inner.min == 0 else None, operand(inner, 0)
        else:
            height, line = 1, {term(inner.X): inner.alpha, term(): inner.beta}
        if (
            height in (1, 6)
            and is_close(terms, {term(x, gate): 1 / height}, x.dtype)
            and is_close(line, {term(x): height / 6, term(): height / 2}, x.dtype)
        ):
            return partial(n.rewrite, "HardSwish", x)
    return None


class _Deviation(NamedTuple):
    """sqrt(mean(value * value) + epsilon), over the last axes, whose sizes are `shape`."""

    value: Value
    epsilon: float
    shape: tuple[int, ...]


def _averaged_shape(mean: RuleNode | None) -> tuple[int, ...] | None:
    """Return the sizes that a ReduceMean averages over, if they are the last, fixed, and kept."""
    if mean is None or mean.keepdims != 1 or not (shape := mean.data.shape) or not mean.axes:
        return None
    axes = sorted(axis - len(shape) * (axis >= 0) for axis in mean.axes)
    sizes = shape[-len(axes) :]
    is_fixed = all(type(size) is int for size in sizes) and 0 < prod(sizes) <= _MAX_NORMALIZED
    return sizes if is_fixed and axes == list(range(-len(sizes), 0)) else None


def _deviation(value: Value) -> _Deviation | None:
    if (root := value.made_by("Sqrt")) is None or not value.has_one_reader:
        return None
    terms = operand(root, 0)
    epsilon, (variance, *_) = terms.get(term(), 0), factors(terms) or [value]
    if terms != {term(variance): 1, term(): epsilon} or epsilon <= 0:
        return None
    mean = variance.made_by("ReduceMean")
    square = mean and mean.data.made_by("Mul", "Pow")
    if not square or not (shape := _averaged_shape(mean)):
        return None
    base, second = square.inputs
    is_square = base == second if square.operator == "Mul" else operand(square, 1) == {term(): 2}
    return _Deviation(base, epsilon, shape) if is_square else None


def _centering(deviation: _Deviation) -> tuple[Value, Value] | None:
    """Return x and its mean, if a deviation is that of their difference."""
    difference = deviation.value.made_by("Sub")
    mean = difference and difference.B.made_by("ReduceMean")
    if not difference or not mean or mean.data != difference.A:
        return None
    return (difference.A, difference.B) if _averaged_shape(mean) == deviation.shape else None


def _parameter(value: Value, x: Value, shape: tuple[int, ...]) -> Value | Tensor | None:
    """Return a constant in the shape of the normalized axes, if it has no more than 1s before."""
    if (tensor := value.constant) is None or len(tensor.shape) > len(x.shape or ()):
        return None
    if tensor.shape[-len(shape) :] != shape or tensor.size != prod(shape):
        return None
    return value if tensor.shape == shape else tensor.replace(shape=shape)


def _quotient(terms: Polynomial) -> tuple[_Deviation, list[Value]] | None:
    """Read a product of values over a deviation."""
    (product, coefficient), *others = terms.items()
    below = [value for value, power in product if power == -1]
    above = [value for value, power in product if power == 1]
    if others or coefficient != 1 or len(below) != 1 or len(above) + 1 != len(product):
        return None
    return (deviation, above) if (deviation := _deviation(below[0])) else None


def _normalize(
    n: RuleNode, operator: str, x: Value, deviation: _Deviation, *given: list[Value]
) -> _Change:
    """Make a node a normalization. Its scale, and then its bias, are lists of one value or none."""
    shape = deviation.shape
    if x.dtype not in (DataType.FLOAT, DataType.FLOAT16) or not n.can_add(operator):
        return None
    if any(len(values) > 1 for values in given):
        return None
    parameters = [_parameter(value, x, shape) for values in given for value in values]
    if None in parameters:
        return None
    if not given[0]:
        parameters.insert(0, Tensor(np.ones(shape, DataType(x.dtype).numpy())))
    return partial(n.rewrite, operator, x, *parameters, axis=-len(shape), epsilon=deviation.epsilon)


def _normalization(n: RuleNode, terms: Polynomial) -> _Change:
    """(x - mean) / deviation, or x / deviation, perhaps with a scale among the factors."""
    if not (quotient := _quotient(terms)) or (deviation := quotient[0]).value not in quotient[1]:
        return None
    scale = [value for value in quotient[1] if value != deviation.value]
    if centering := _centering(deviation):
        return _normalize(n, "LayerNormalization", centering[0], deviation, scale)
    return _normalize(n, "RMSNormalization", deviation.value, deviation, scale)


def _distributed_normalization(n: RuleNode, terms: Polynomial) -> _Change:
    """x * k + (bias - mean * k), where k is scale / deviation. TensorFlow writes it so."""
    for k in factors(terms):
        source = k.made_by("Mul", "Div", "Reciprocal")
        quotient = source and _quotient(polynomial(source))
        if quotient and (centering := _centering(quotient[0])):
            x, mean = centering
            bias = [value for value in factors(terms) if value not in (x, mean, k)]
            if terms == {term(x, k): 1, term(mean, k): -1} | {term(value): 1 for value in bias}:
                return _normalize(n, "LayerNormalization", x, *quotient, bias)
    return None


def _has_unit_scale(normalization: RuleNode) -> bool:
    """Return whether it neither scales nor shifts."""
    scale = normalization.constant_at(1)
    if scale is None or scale.size > _MAX_NORMALIZED or normalization.input_at(2):
        return False
    return bool((floats_of(normalization.input_at(1)) == 1).all())


def _after_normalization(n: RuleNode) -> _Change:
    """A normalization takes in a Mul as its scale and an Add as its bias, if it has none yet."""
    for result, value in permutations(n.inputs):
        norm = n.sole_source(result, *_NORMALIZATIONS)
        if not norm or len(norm.results) > 1 or norm.X.dtype != n.result.dtype:
            continue
        shape = (norm.X.shape or ())[norm.axis :]
        if not shape or not (parameter := _parameter(value, norm.X, shape)):
            continue
        if n.operator == "Mul" and _has_unit_scale(norm):
            name = "Scale" if norm.operator == "LayerNormalization" else "scale"
        elif n.operator == "Add" and norm.operator == "LayerNormalization" and not norm.B:
            name = "B"
        else:
            continue
        return lambda: norm.update(**{name: parameter}) and n.merge_into(norm)
    return None


def _widened_normalization(n: RuleNode) -> _Change:
    """A normalization works in float32 by itself, and needs no Casts from and to float16."""
    norm = n.sole_source(n.input, *_NORMALIZATIONS)
    cast = norm and norm.X.made_by("Cast")
    if not norm or not cast or len(norm.results) > 1 or not _has_unit_scale(norm):
        return None
    if not (
        n.to == cast.input.dtype == DataType.FLOAT16
        and norm.stash_type == cast.to == DataType.FLOAT
    ):
        return None
    ones = Tensor(np.ones(norm.input_at(1).shape, np.float16))
    return partial(n.rewrite, norm.operator, cast.input, ones, axis=norm.axis, epsilon=norm.epsilon)


def _gemm(n: RuleNode) -> _Change:
    """A product of a matrix and a weight, plus a constant for each column."""
    for result, bias in permutations(n.inputs):
        product = n.sole_source(result, "MatMul")
        weight = product and product.B.constant
        if not product or not weight or weight.dtype not in NUMPY_FLOATS or bias.constant is None:
            continue
        are_matrices = len(product.A.shape or ()) == len(weight.shape) == 2 and weight.size
        fits = are_matrices and bias.shape in ((), (1,), weight.shape[1:], (1, weight.shape[1]))
        if fits and not product.A.made_by("DequantizeLinear"):
            return lambda: product.rewrite("Gemm", *product.inputs, bias) and n.merge_into(product)
    return None


def _match(n: RuleNode) -> _Change:
    if n.operator == "Cast":
        return _widened_normalization(n)
    if n.operator != "Div" and (change := _after_normalization(n)):
        return change
    terms = polynomial(n)
    if n.operator == "Add":
        return _gemm(n) or _distributed_normalization(n, terms)
    return (
        (_gelu(n, terms) if n.can_add("Gelu") else None)
        or (_hard_swish(n, terms) if n.can_add("HardSwish") else None)
        or _normalization(n, terms)
    )


def run(rewriter: Rewriter, state: PassState) -> int:
    """Fuse at the last node of each formula, unless a decision hangs on how it is rounded."""
    last_bits = LastBits(rewriter)

    @rule("Add", "Mul", "Div", "Cast")
    def fuse(n: RuleNode) -> bool:
        change = _match(n) if n.version >= NUMPY_BROADCASTING else None
        return change is not None and not last_bits.feeds_a_comparison(n.result.id) and change()

    return apply_rules(rewriter, [fuse])
