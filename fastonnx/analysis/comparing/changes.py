"""What `diff` finds."""

from dataclasses import asdict, dataclass
from itertools import zip_longest
from typing import Any, Literal
from unicodedata import normalize

from fastonnx._text import finite, printable, quote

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
        """Return the change as strict JSON values, in which NaN and infinities are text."""
        return {key: finite(value) for key, value in asdict(self).items()}

    def __str__(self) -> str:
        scope = f" in {printable(self.scope)}" if self.scope else ""
        sides = _told_apart([side for side in (self.before, self.after) if side is not None])
        details = " => ".join(dict.fromkeys(sides))
        if self.max_difference is not None:
            details += f", largest difference {self.max_difference:.6g}"
        elif sides[1:] == sides[:1]:
            details += ", with other contents"
        return f"{self.kind} {self.subject} {quote(self.name)}{scope}: {details}"


def _told_apart(sides: list[object]) -> list[str]:
    """Return short texts, in which values that differ can be seen to."""
    texts = [printable(str(side)) or '""' for side in sides]
    looks = {" ".join(normalize("NFKC", text).split()) for text in texts}
    if len(looks) < len(set(map(repr, sides))):
        texts = list(map(ascii, sides))
    common = next((i for i, pair in enumerate(zip_longest(*texts)) if len(set(pair)) > 1), 0)
    if common > _LONGEST_VALUE * 3 // 4:
        texts = [f"...{text[common - _LONGEST_VALUE // 4 :]}" for text in texts]
    return [text[:_LONGEST_VALUE] + "..." * (len(text) > _LONGEST_VALUE) for text in texts]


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
