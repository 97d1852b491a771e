from collections.abc import Iterator
from typing import Any, NamedTuple

from fastonnx.rewriting.patterns import Pattern, Variable
from fastonnx.rewriting.rewriter import Rewriter

class Found(NamedTuple):
    nodes: list[int]
    inputs: list[int]
    results: list[int]
    variables: dict[Variable, tuple[Any, int]]

class Matcher:
    has_matched: bool
    def __init__(self, rewriter: Rewriter) -> None: ...
    def matches(self, pattern: Pattern, root: int) -> Iterator[Found]: ...
    def explanation(self, pattern: Pattern) -> str: ...
