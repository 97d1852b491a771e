"""What `diff` finds."""

from dataclasses import asdict, dataclass
from typing import Any, Literal

from fastonnx._text import printable, quote

_LONGEST_VALUE = 200


@dataclass(frozen=True)
class Change:
    """One difference between two models.

    Attributes:
        subject: `model`, `opset`, `metadata`, `input`, `output`, `node`, `attribute`, `weight`
            or `function`.
        name: Which one. A node with no name goes by its first output.
        scope: The function, subgraph or node that holds it; empty for the model and main graph.
        before: Its value or a description, ready for JSON; None if it was added.
        after: Likewise; None if it was removed.
        max_difference: For tensors of one shape, the largest absolute difference of elements.
    """

    kind: Literal["added", "removed", "changed"]
    subject: str
    name: str
    scope: str = ""
    before: Any = None
    after: Any = None
    max_difference: float | None = None

    def to_dict(self) -> dict[str, Any]:
        """Return the change as JSON-ready values."""
        return asdict(self)

    def __str__(self) -> str:
        scope = f" in {printable(self.scope)}" if self.scope else ""
        sides = [_brief(side) for side in (self.before, self.after) if side is not None]
        details = " => ".join(sides[:1] if self.before == self.after else sides)
        if self.max_difference is not None:
            details += f", largest difference {self.max_difference:.6g}"
        return f"{self.kind} {self.subject} {quote(self.name)}{scope}: {details}"


def _brief(value: object) -> str:
    text = printable(str(value)) or '""'
    return text if len(text) <= _LONGEST_VALUE else f"{text[:_LONGEST_VALUE]}..."


@dataclass(frozen=True)
class Diff:
    """The changes that lead from one model to another."""

    changes: tuple[Change, ...]

    @property
    def equal(self) -> bool:
        """Whether there is none."""
        return not self.changes

    def to_dict(self) -> dict[str, Any]:
        """Return `equal` and `changes` as JSON-ready values."""
        return {"equal": self.equal, "changes": [change.to_dict() for change in self.changes]}

    def __bool__(self) -> bool:
        raise TypeError("a Diff could be true for equal or for changed; ask .equal or .changes")

    def __str__(self) -> str:
        return "\n".join(map(str, self.changes)) or "the models are equal"

    def __repr__(self) -> str:
        return f"Diff(equal={self.equal}, changes=<{len(self.changes):,}>)"
