"""Holds the algebra, its proofs and its text against plain integer arithmetic."""

import random
from itertools import product
from math import inf

import pytest

from fastonnx._core.shapes.constraints import Constraints, is_exact
from fastonnx._core.shapes.formulas import MAX_SIZE, Algebra
from fastonnx.analysis.shapes.formula_text import FormulaPrinter, parsed

FUNCTIONS = {"min": min, "max": max, "broadcast": lambda a, b: b if a == 1 else a}
POINTS = [dict(zip("abc", p, strict=True)) for p in product([0, 1, 2, 3, 7, 12], repeat=3)]


class Sizes:
    def __init__(self):
        self.algebra = Algebra()
        self.known, self.printer = Constraints(self.algebra), FormulaPrinter(self.algebra)

    def of(self, text):
        return parsed(text, self.known, self.algebra.symbol)

    def text(self, size):
        return str(self.printer.axis(size))


def values(text):
    """Return a formula's value at each point; None where it divides by 0."""
    code, found = compile(text, "", "eval"), []
    for point in POINTS:
        try:
            found.append(eval(code, FUNCTIONS | point))
        except ZeroDivisionError:
            found.append(None)
    return found


def random_text(rng, depth):
    if depth == 0 or rng.random() < 0.15:
        return rng.choice(["a", "b", "c", "a", "b", str(rng.randint(-3, 8))])
    form = rng.choice(
        ["({} + {})", "({} - {})", "({} * {})", "min({}, {})", "max({}, {})", "({} // {})"]
        + [f"({{}} {sign} {divisor})" for sign in ("//", "%") for divisor in (2, 3, -2)]
    )
    return form.format(random_text(rng, depth - 1), random_text(rng, depth - 1))


@pytest.mark.parametrize("seed", range(4))
def test_a_formula_and_its_text_have_the_value_of_the_expression(seed):
    rng = random.Random(seed)
    for _ in range(250):
        sizes, text = Sizes(), random_text(rng, 4)
        size = sizes.of(text)
        if size is not None and is_exact(size):
            pairs = zip(values(text), values(sizes.text(size)), strict=True)
            assert all(true in (None, found) for true, found in pairs), (text, sizes.text(size))


@pytest.mark.parametrize("seed", range(4))
def test_what_is_proved_or_rewritten_holds_wherever_the_claims_do(seed):
    rng, proofs = random.Random(seed), 0
    for _ in range(300):
        sizes, texts = Sizes(), [random_text(rng, depth) for depth in (2, 1, 3, 2)]
        p, q, x, y = dims = list(map(sizes.of, texts))
        if None in dims:
            continue
        is_equal = rng.random() < 0.5
        known = sizes.known.with_equal(p, q) if is_equal else sizes.known.with_at_least(p, q)
        rewritten, is_proved = known.simplified(x), known.at_least(x, y)
        proofs += is_proved
        columns = map(values, [*texts, sizes.text(rewritten) if is_exact(rewritten) else texts[2]])
        for *row, new in zip(*columns, strict=True):
            if None not in row and (row[0] == row[1] if is_equal else row[0] >= row[1]):
                assert new == row[2], (texts, is_equal, sizes.text(rewritten))
                assert not is_proved or row[2] >= row[3], (texts, is_equal)
    assert proofs > 20


@pytest.mark.parametrize("seed", range(2))
def test_a_broadcast_has_the_size_of_every_pair_that_broadcasts(seed):
    rng = random.Random(seed)
    for _ in range(300):
        sizes, texts = Sizes(), [random_text(rng, 2), random_text(rng, 2)]
        x, y = map(sizes.of, texts)
        if x is not None and y is not None:
            text = sizes.text(sizes.known.broadcast(x, y))
            for a, b, found in zip(*map(values, [*texts, text]), strict=True):
                if None not in (a, b) and min(a, b) >= 0 and (a == b or 1 in (a, b)):
                    assert found == (b if a == 1 else a), (texts, text)


@pytest.mark.parametrize(
    ("text", "canonical"),
    [
        ("seq + past", "past + seq"),
        ("(height - 1)//2 + 1", "(height + 1)//2"),
        ("((h + 1)//2 + 1)//2", "(h + 3)//4"),
        ("(a + b)*(a - b)", "a*a - b*b"),
        ("b*(p + s)*64 // (b*(s + p)*16)", "4"),
        ("h + -h % 7", "7*((h + 6)//7)"),
        ("-(h//2)", "-(h//2)"),
        ("min(512, min(seq, 1024))", "min(seq, 512)"),
        ("max(n + 1, 0)", "n + 1"),
        ("broadcast(seq, min(seq, 512))", "seq"),
        ("broadcast(b, broadcast(a, b))", "broadcast(a, b)"),
        ("2*'past + 1' + 'max'", "'max' + 2*'past + 1'"),
    ],
)
def test_equal_polynomials_have_one_text(text, canonical):
    sizes = Sizes()
    assert sizes.text(sizes.of(text)) == canonical
    assert sizes.of(canonical) == sizes.of(text)


@pytest.mark.parametrize(
    ("text", "low", "high", "size", "has_min_or_max"),
    [
        ("a - 3", -3, inf, 3, False),
        ("min(a, 5) + 2 - 7", -5, 0, 5, True),
        ("(max(a, b) + 1)//2 + 4", 4, inf, 10, True),
    ],
)
def test_adding_a_number_moves_the_bounds_of_a_formula(text, low, high, size, has_min_or_max):
    formula = Sizes().of(text)
    assert (formula.low, formula.high, formula.size) == (low, high, size)
    assert formula.has_min_or_max == has_min_or_max


def test_a_formula_is_told_from_a_symbol_that_looks_like_it():
    sizes = Sizes()
    symbol = sizes.algebra.symbol("n + 1")
    assert [sizes.text(symbol), sizes.text(sizes.of("n + 1"))] == ["n + 1", "(n + 1)"]


def test_a_formula_that_grows_too_large_becomes_a_fresh_symbol():
    sizes = Sizes()
    size = sizes.of("a + b + 1")
    for _ in range(200):
        size = size * size + sizes.of("a")
        assert size.size <= MAX_SIZE
    assert not is_exact(size)
    assert not is_exact(sizes.of("a") * (1 << 70))
