"""Reads a few nodes of arithmetic as a polynomial, whatever their order and grouping."""

from collections import Counter
from collections.abc import Mapping
from math import isclose, isfinite

from fastonnx._core.schema.dtypes import DataType
from fastonnx.rewriting.values import RuleNode, Value

Term = frozenset[tuple[Value, int]]
"""A product of values, each with its power."""
Polynomial = Mapping[Term, float]
"""The coefficient of each term."""

_ARITHMETIC = ("Add", "Sub", "Neg", "Mul", "Div", "Reciprocal", "Pow")
_MAX_DEPTH, _MAX_TERMS = 5, 3
# How far a coefficient may be off, since it is a product of rounded constants.
_TOLERANCES: dict[int, float] = {DataType.FLOAT: 3e-7, DataType.FLOAT16: 1e-3}


def term(*factors: Value) -> Term:
    """Return the product of some values."""
    return frozenset(Counter(factors).items())


def polynomial(n: RuleNode, depth: int = _MAX_DEPTH) -> Polynomial:
    """Return what a node of arithmetic computes. A value that others read too is not opened."""
    a, b = (operand(n, position, depth - 1) for position in (0, 1))
    one = {term(): 1.0}
    terms: Polynomial
    match n.operator:
        case "Add" | "Sub" | "Neg":
            a, b = (b, a) if n.operator == "Neg" else (a, b)
            sign = 1 if n.operator == "Add" else -1
            # Terms that cancel may have been written for the rounding that they cause.
            terms = {} if a.keys() & b else {**a, **{t: sign * c for t, c in b.items()}}
        case "Mul":
            terms = _product(a, b)
        case "Div" | "Reciprocal":
            a, b = (one, a) if n.operator == "Reciprocal" else (a, b)
            inverse = {frozenset((v, -p) for v, p in t): 1 / c for t, c in b.items() if c}
            terms = _product(a, inverse) if len(b) == 1 else {}
        case _:
            square = _product(a, a)
            terms = square if b == {term(): 2} else _product(square, a) if b == {term(): 3} else {}
    return terms if 0 < len(terms) <= _MAX_TERMS else {term(n.result): 1.0}


def operand(n: RuleNode, position: int, depth: int = _MAX_DEPTH) -> Polynomial:
    """Return an input of a node as a polynomial."""
    if (value := n.input_at(position)) is None:
        return {}
    if (tensor := value.constant) is not None:
        other = n.input_at(1 - position)
        rank = len(other.shape or ()) if other and other.constant is None else 0
        adds_no_axis = len(tensor.shape) <= rank
        numbers = n.elements(value) if tensor.size == 1 and adds_no_axis else None
        if numbers and isinstance(numbers[0], int | float) and isfinite(numbers[0]):
            return {term(): numbers[0]}
    elif depth and (source := n.sole_source(value, *_ARITHMETIC)):
        return polynomial(source, depth)
    return {term(value): 1.0}


def factors(terms: Polynomial) -> list[Value]:
    """Return the values that a polynomial is made of."""
    return sorted({value for product in terms for value, _ in product}, key=lambda value: value.id)


def is_close(given: Polynomial, wanted: Polynomial, dtype: int) -> bool:
    """Return whether two polynomials differ only by the rounding of their constants."""
    return (
        dtype in _TOLERANCES
        and given.keys() == wanted.keys()
        and all(isclose(given[t], wanted[t], rel_tol=_TOLERANCES[dtype]) for t in given)
    )


def _product(a: Polynomial, b: Polynomial) -> Polynomial:
    """Return no terms if two would have to be added up. A value over itself keeps the power 0."""
    terms = {}
    for first, left in a.items():
        for second, right in b.items():
            powers = Counter(dict(first))
            powers.update(dict(second))
            terms[frozenset(powers.items())] = left * right
    return terms if len(terms) == len(a) * len(b) else {}
