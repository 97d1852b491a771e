from collections.abc import Iterable
from typing import TypeAlias, final

Dim: TypeAlias = int | Formula

SYMBOL: str
FRESH: str
QUOTIENT: str
MIN: str
MAX: str
BROADCAST: str
MAX_SIZE: int
MAX_INT: int

@final
class Atom:
    kind: str
    name: str
    operands: tuple[Dim, ...]
    low: float
    high: float
    size: int
    symbols: frozenset[int]
    formula: Formula

@final
class Formula:
    algebra: Algebra
    terms: dict[tuple[int, ...], int]
    atom: Atom | None
    low: float
    high: float
    size: int
    symbols: frozenset[int]
    has_min_or_max: bool
    def __add__(self, other: Dim, /) -> Dim: ...
    def __radd__(self, other: Dim, /) -> Dim: ...
    def __sub__(self, other: Dim, /) -> Dim: ...
    def __rsub__(self, other: int, /) -> Dim: ...
    def __neg__(self) -> Dim: ...
    def __mul__(self, other: Dim, /) -> Dim: ...
    def __rmul__(self, other: Dim, /) -> Dim: ...
    def __floordiv__(self, other: Dim, /) -> Dim: ...
    def __rfloordiv__(self, other: int, /) -> Dim: ...
    def __mod__(self, other: Dim, /) -> Dim: ...
    def __rmod__(self, other: int, /) -> Dim: ...

@final
class Algebra:
    atoms: list[Atom]
    named: dict[str, Formula]
    def symbol(self, name: str) -> Formula: ...
    def fresh(self, low: float = 0, high: float = ...) -> Formula: ...

def bounds(dim: Dim) -> tuple[float, float]: ...
def product(dims: Iterable[Dim]) -> Dim: ...
