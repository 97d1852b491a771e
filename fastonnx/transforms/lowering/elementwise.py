"""Operators that work on each element alone."""

from functools import reduce
from math import frexp, inf, pi, sqrt
from operator import add
from typing import Any

from fastonnx._core.schema.dtypes import DataType
from fastonnx.ops.definitions import MICROSOFT
from fastonnx.ops.elements import RANGES
from fastonnx.rewriting.values import Value
from fastonnx.rewriting.writer import Term, TermNode, Writer, require
from fastonnx.transforms.lowering.ways import lowers, padded_inputs

# Minimax fits in x * x, highest power first. In float32 each form is within 3 ulps of erf.
_ERF_IN_TANH = (
    *(1.41851949e-07, -5.6684706e-06, 8.76372952e-05, -0.000619784568),
    *(-0.000191830914, 0.102769056, 1.12837927),
)
_ERF_ABOVE = (1.98674562e-06, 0.000284567075, 0.00388345061, 0.0531020683, 0.193547712, 1.12837914)
_ERF_BELOW = (3.74198564e-05, 0.00118559476, 0.0152074647, 0.11535107, 0.504859749, 1.0)
_ERF_IS_ONE = 4.0
_MAX_EXPONENT, _MAX_BOUND = 16, 64


def _floats(x: Term) -> Term:
    require(x.is_float, f"its input is {x.type}, not a float")
    return x


def _polynomial(x: Term, coefficients: tuple[float, ...]) -> Term:
    total = x * coefficients[0] + coefficients[1]
    for coefficient in coefficients[2:]:
        total = total * x + coefficient
    return total


@lowers("CastLike")
def _cast_like(n: TermNode, op: Writer) -> Term:
    stated = {name: v for name, v in n.attributes.items() if v != n.places.defaults[name]}
    return op.Cast(n.input, to=int(n.target_type.type), **stated)


@lowers("Identity")
def _identity_as_product(n: TermNode, op: Writer) -> Any:
    require(n.input.type != DataType.STRING, "it copies strings")
    return n.input & n.input if n.input.type == DataType.BOOL else n.input * 1


@lowers("IsNaN")
def _is_nan(n: TermNode, op: Writer) -> Term:
    return op.Not(op.Equal(n.X, n.X))


@lowers("Sub")
def _sub(n: TermNode, op: Writer) -> Any:
    return n.A + n.B * -1


@lowers("Neg")
def _neg_as_product(n: TermNode, op: Writer) -> Any:
    return n.X * -1


@lowers("Neg")
def _neg_as_difference(n: TermNode, op: Writer) -> Any:
    return -0.0 - n.X


@lowers("Div")
def _div_by_constant(n: TermNode, op: Writer) -> Any:
    divisor = _floats(n.B).constant
    require(divisor is not None, "its divisor is not a constant")
    elements, limit = n.elements(n.B), 2.0**14 if n.B.type == DataType.FLOAT16 else 2.0**126
    is_safe = elements and all(1 / limit <= abs(element) <= limit for element in elements)
    require(is_safe, "its divisor is too large, or has no reciprocal of full precision")
    if any(abs(frexp(element)[0]) != 0.5 for element in elements or ()):  # no power of two
        require(not _is_truncated(n.result), "its quotient is cut to a whole number")
    return n.A * (1 / n.B)


def _is_truncated(quotient: Value) -> bool:
    """In float32, 41 / 41 is 1, but 41 * (1 / 41) falls short of it, and is cut to 0."""
    rewriter, editor = quotient.rewriter, quotient.rewriter.editor
    return any(
        rewriter.kind(node) in ("Floor", "Ceil")
        or (rewriter.kind(node) == "Cast" and rewriter.dtype(editor.outputs(node)[0]) in RANGES)
        for node in editor.consumers(quotient.id)
    )


@lowers("Reciprocal")
def _reciprocal(n: TermNode, op: Writer) -> Any:
    return 1 / n.X


@lowers("Sum", "Mean")
def _sum(n: TermNode, op: Writer) -> Term:
    total: Term = reduce(add, n.inputs)
    return total / len(n.inputs) if n.operator == "Mean" else total


@lowers("Max", "Min")
def _extreme(n: TermNode, op: Writer) -> Term:
    best: Term = n.inputs[0]
    for other in n.inputs[1:]:
        wins = other > best if n.operator == "Max" else other < best
        best = op.Where(wins | op.IsNaN(other) if other.is_float else wins, other, best)
    return best


@lowers("Pow")
def _pow_by_constant(n: TermNode, op: Writer) -> Term:
    x, exponent = n.X, n.Y.number()
    require(exponent is not None, "its exponent is not one constant number")
    require(not n.Y.rank or n.Y.rank <= x.rank, "its exponent adds axes to the result")
    size = abs(exponent)
    is_plain = size == 0.5 or (0 < size <= _MAX_EXPONENT and size == int(size))
    require(is_plain and (x.is_float or exponent >= 1), f"its exponent is {exponent}")
    base = x if exponent in (1, 2, 0.5, -1) else x.widened()
    power = op.Sqrt(base) if size == 0.5 else base
    for bit in f"{int(size):b}"[1:]:
        power = power * power * base if bit == "1" else power * power
    return (1 / power if exponent < 0 else power).cast(x.type)


@lowers("Clip")
def _clip(n: TermNode, op: Writer) -> Term:
    x, low, high = n.input, n.input_named("min") or n.min, n.input_named("max") or n.max
    x = x if low is None else op.Max(x, low)
    return x if high is None else op.Min(x, high)


@lowers("Clip")
def _clip_as_relus(n: TermNode, op: Writer) -> Term:
    """Subtracting from a bound rounds at the size of that bound, so it must be small."""
    x, low, high = _floats(n.input), n.min, n.max
    is_small = all(bound is None or abs(bound) <= _MAX_BOUND for bound in (low, high))
    require(is_small and (None in (low, high) or low <= high), "its bounds are large or crossed")
    x = x if high is None else high - op.Relu(high - x)
    return x if low is None else op.Relu(x - low) + low if low else op.Relu(x)


@lowers("Abs", "LeakyRelu", "PRelu")
def _two_slopes(n: TermNode, op: Writer) -> Any:
    x = _floats(n.X)
    below = op.Relu(x * -1)
    if n.operator == "Abs":
        return op.Relu(x) + below
    return op.Relu(x) - below * (n.slope if n.operator == "PRelu" else n.alpha)


@lowers("HardSigmoid")
def _hard_sigmoid(n: TermNode, op: Writer) -> Term:
    return op.Clip(n.X * n.alpha + n.beta, 0.0, 1.0)


@lowers("Sigmoid")
def _sigmoid(n: TermNode, op: Writer) -> Term:
    return (1 / (op.Exp(n.X.widened() * -1) + 1)).cast(n.X.type)


@lowers("Tanh")
def _tanh(n: TermNode, op: Writer) -> Term:
    return (op.Sigmoid(n.input.widened() * 2) * 2 - 1).cast(n.input.type)


@lowers("Softplus")
def _softplus(n: TermNode, op: Writer) -> Term:
    return op.Relu(n.X) + op.Log1p(op.Exp(op.Abs(n.X) * -1))


@lowers("Mish")
def _mish(n: TermNode, op: Writer) -> Any:
    return n.X * op.Tanh(op.Softplus(n.X))


@lowers("Selu")
def _selu(n: TermNode, op: Writer) -> Any:
    return op.Elu(n.X, alpha=n.alpha) * n.gamma


@lowers("Expm1")
def _expm1(n: TermNode, op: Writer) -> Term:
    """Unlike exp(x) - 1, this product does not cancel near zero."""
    x = n.input.widened()
    return (op.Tanh(x * 0.5) * (op.Exp(x) + 1)).cast(n.input.type)


@lowers("Log1p")
def _log1p(n: TermNode, op: Writer) -> Term:
    """The quotient makes up for the rounding of 1 + x."""
    x = n.input.widened()
    rounded = x + 1
    corrected = op.Log(rounded) * (x / (rounded - 1))
    is_itself = op.Equal(rounded, 1.0) | op.Equal(x, inf)
    return op.Where(is_itself, x, corrected).cast(n.input.type)


def _erf_input(n: TermNode) -> Term:
    require(n.input.type != DataType.DOUBLE, "its approximation is only as precise as float32")
    return _floats(n.input).widened()


@lowers("Erf")
def _erf_as_tanh(n: TermNode, op: Writer) -> Term:
    x = _erf_input(n)
    return op.Tanh(x * _polynomial(x * x, _ERF_IN_TANH)).cast(n.input.type)


@lowers("Erf")
def _erf_as_quotient(n: TermNode, op: Writer) -> Term:
    x = op.Clip(_erf_input(n), -_ERF_IS_ONE, _ERF_IS_ONE)
    square = x * x
    quotient = x * _polynomial(square, _ERF_ABOVE) / _polynomial(square, _ERF_BELOW)
    return quotient.cast(n.input.type)


@lowers("Gelu")
def _gelu(n: TermNode, op: Writer) -> Any:
    require(n.approximate in ("none", "tanh"), f"its approximate is {n.approximate!r}")
    x = n.X.widened()
    if n.approximate == "tanh":
        step = op.Tanh(x * (x * x * (0.044715 * sqrt(2 / pi)) + sqrt(2 / pi)))
    else:
        step = op.Erf(x * sqrt(0.5))
    return (x * 0.5 * (step + 1)).cast(n.X.type)


@lowers("GeGLU")
def _geglu(n: TermNode, op: Writer) -> Any:
    return op.Gelu(n.A, approximate=n.approximate) * n.B


@lowers(f"{MICROSOFT}::Gelu", f"{MICROSOFT}::BiasGelu", f"{MICROSOFT}::FastGelu")
def _runtime_gelu(n: TermNode, op: Writer) -> Term:
    form = "tanh" if n.operator.endswith("FastGelu") else None
    return op.Gelu(Term.plus(*padded_inputs(n, 2)), approximate=form)


@lowers(f"{MICROSOFT}::QuickGelu")
def _quick_gelu(n: TermNode, op: Writer) -> Any:
    return n.X * op.Sigmoid(n.X.times(n.alpha))
