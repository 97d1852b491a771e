"""Writes formulas as text in Python's syntax, and reads them back."""

from __future__ import annotations

import ast
import keyword
import operator
import re
from collections.abc import Callable, Iterable
from functools import reduce

from fastonnx._core.shapes.constraints import Constraints
from fastonnx._core.shapes.formulas import BROADCAST, QUOTIENT, Algebra, Atom, Dim, Formula

NO_SYMBOLS = ("", "?", "-1")
"""Exporters write these for "unknown", so two axes that have one need not agree."""

_FUNCTIONS = ("min", "max", "broadcast")
_LONGEST_FORMULA = 2000
# Python's parser prints a warning for an odd escape, and for a number that runs into a keyword.
_WARNED_OF = re.compile(r"\\|\b\d[\w.]*(and|else|for|if|in|is|not|or)")
_OPERATORS: dict[type, Callable[[Dim, Dim], Dim]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
}


class FormulaPrinter:
    """Gives each size of an algebra its text. Fresh symbols are numbered as they first show.

    Args:
        is_taken: Tells a name that a fresh symbol must avoid.
    """

    def __init__(self, algebra: Algebra, is_taken: Callable[[str], bool] = lambda _: False) -> None:
        self._algebra, self._is_taken, self._count = algebra, is_taken, 0
        self._texts: dict[Formula, str] = {}
        self._atoms: dict[int, tuple[str, bool]] = {}
        self.sizes: dict[str, Formula] = {}
        """What each text that has been given out stands for."""

    def axis(self, dim: Dim | None) -> int | str | None:
        """Return a size as an axis of a public type has it."""
        if not isinstance(dim, Formula):
            return dim
        if dim not in self._texts:
            if dim.atom is not None and not dim.atom.operands:
                text = self._name(dim.atom)
            else:
                text = self._sum(dim)
                while text in self._algebra.named:  # a symbol that only looks like this formula
                    text = f"({text})"
            self._texts[dim], self.sizes[text] = text, dim
        return self._texts[dim]

    def name_symbols(self, sizes: Iterable[object]) -> None:
        """Number the fresh symbols of some sizes ahead of their showing."""
        for size in sizes:
            for number in sorted(size.symbols) if isinstance(size, Formula) else ():
                self._name(self._algebra.atoms[number])

    def _name(self, atom: Atom) -> str:
        while not atom.name:
            name = f"unk__{self._count}"
            self._count += 1
            if name not in self._algebra.named and not self._is_taken(name):
                atom.name, self._algebra.named[name] = name, atom.formula
        return atom.name

    def _sum(self, dim: Dim) -> str:
        if isinstance(dim, int):
            return str(dim)
        terms = []
        for monomial, coefficient in dim.terms.items():
            factors = sorted(map(self._atom, monomial))
            terms.append((coefficient < 0, not factors, factors, abs(coefficient)))
        text = ""
        for is_negative, _, factors, coefficient in sorted(terms):
            alone = coefficient == len(factors) == 1 and (text or not is_negative)
            words = [f"({word})" if divides and not alone else word for word, divides in factors]
            term = "*".join([str(coefficient)] * (coefficient != 1 or not words) + words)
            text += f" {'-' if is_negative else '+'} {term}" if text else "-" * is_negative + term
        return text

    def _atom(self, number: int) -> tuple[str, bool]:
        """Return an atom's text, and whether it is a division."""
        if number not in self._atoms:
            self._atoms[number] = self._spelled(self._algebra.atoms[number])
        return self._atoms[number]

    def _spelled(self, atom: Atom) -> tuple[str, bool]:
        if not atom.operands:
            name = self._name(atom)
            plain = name.isidentifier() and name.isascii() and not keyword.iskeyword(name)
            return name if plain and name not in _FUNCTIONS else repr(name), False
        if atom.kind == QUOTIENT:
            return "//".join(map(self._operand, atom.operands)), True
        texts = [
            text for _, text in sorted((isinstance(d, int), self._sum(d)) for d in atom.operands)
        ]
        if atom.kind == BROADCAST:
            return reduce("broadcast({}, {})".format, texts), False
        return f"{atom.kind}({', '.join(texts)})", False

    def _operand(self, dim: Dim) -> str:
        bare = dim >= 0 if isinstance(dim, int) else dim.atom and dim.atom.kind != QUOTIENT
        return self._sum(dim) if bare else f"({self._sum(dim)})"


def parsed(text: str, known: Constraints, symbol: Callable[[str], Dim]) -> Dim | None:
    """Evaluate a text as a formula, with `symbol(name)` for each name. None if it is no formula."""

    def value(node: ast.expr) -> Dim:
        match node:
            case ast.Name(name) | ast.Constant(str(name)):
                return symbol(name)
            case ast.Constant(int(number)):
                return int(number)
            case ast.UnaryOp(ast.USub(), operand):
                return -value(operand)
            case ast.BinOp(left, sign, right) if type(sign) in _OPERATORS:
                return _OPERATORS[type(sign)](value(left), value(right))
            case ast.Call(ast.Name(name), [_, _, *_] as operands, []) if name.lower() in _FUNCTIONS:
                ways = {"min": known.minimum, "max": known.maximum, "broadcast": known.broadcast}
                return reduce(ways[name.lower()], map(value, operands))
        raise ValueError(text)

    if len(text) > _LONGEST_FORMULA or _WARNED_OF.search(text.replace("\\\\", "")):
        return None
    try:
        return value(ast.parse(text.strip(), mode="eval").body)
    except (SyntaxError, ValueError, ZeroDivisionError, RecursionError, MemoryError):
        return None
