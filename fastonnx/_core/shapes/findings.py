"""What a rule raises, and what the inferrer notes."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

from fastonnx.diagnostics import Code

if TYPE_CHECKING:
    from fastonnx._core.graph.index import Body
    from fastonnx._core.shapes.inferrer import Fact


class Unknown(Exception):
    """A rule cannot tell its outputs' shapes. It gives the reason, unless an input is unknown."""


class Contradiction(Exception):
    """No run of a node can succeed. In the message, `{0}` stands for the first input."""

    def __init__(self, code: Code, message: str) -> None:
        self.code, self.message = code, message


class RuleError(Exception):
    """Carries what a caller's rule has raised, as its cause, past the inferrer's own handlers."""


class Branches(NamedTuple):
    """What is known of the branches of an If.

    Attributes:
        live: Those that a run can take and get through.
        is_guard: The condition is known, and keeps runs out of a branch with a contradiction.
    """

    live: list[Body]
    is_guard: bool


class Finding(NamedTuple):
    """A gap if `code` is None, and else a contradiction in a node or a value's declaration.

    Attributes:
        node: -1 if the finding is about the declaration of `value`.
        facts: The node's inputs; or what the value is, and what is declared.
        may_not_run: It lies in a branch or a loop's body.
    """

    node: int
    value: int
    code: Code | None
    message: str
    facts: tuple[Fact | None, ...]
    may_not_run: bool
