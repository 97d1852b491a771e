"""What `diff_runs` returns."""

from __future__ import annotations

from dataclasses import asdict, dataclass, field
from typing import Any

from fastonnx._core.graph.bodies import node_label
from fastonnx._core.records.node import Node
from fastonnx._text import finite, plural, quote

_BLANKS = {
    "empty": "it is empty",
    "constant": "all its elements are the same",
    "not finite": "it is all NaN or infinite",
    "unchanging": "it is the same on every sample",
    "faint": "all its values are within atol of 0",
}
_UNLIKE = 0.5  # a cosine
_SHOWN = 5  # outputs or culprits, in a summary


@dataclass(frozen=True)
class OutputDiff:
    """How far apart one output is, over all samples. A measure that does not apply is None.

    Attributes:
        close: Whether every element is within the tolerances.
        largest: The largest absolute difference; infinite for a NaN on one side alone.
        relative_error: The norm of the difference over the norm of the first model's result.
        kl_divergence: For logits and probabilities, the mean over their rows, in nats.
        top1_agreement: For those, the share of rows in which the same class is the likeliest.
        not_finite: How many elements are NaN or infinite where the first model's are finite.
        problem: Why the elements cannot be compared, such as another shape.
        blank: Why the first model's result shows nothing: "empty", "constant", "not finite",
            "unchanging" between samples that differ, or "faint" beside the tolerance.
    """

    name: str
    close: bool
    largest: float | None = None
    relative_error: float | None = None
    cosine: float | None = None
    kl_divergence: float | None = None
    top1_agreement: float | None = None
    not_finite: int = 0
    problem: str | None = None
    blank: str | None = None

    @property
    def remark(self) -> str:
        """What the figures do not tell, in words."""
        if self.not_finite:
            return f"NaN or infinite in {plural(self.not_finite, 'element')}"
        if self.close and self.blank:
            return f"shows nothing: {_BLANKS[self.blank]}"
        return self.problem or ""

    @property
    def _is_unlike(self) -> bool:
        return self.cosine is not None and self.cosine < _UNLIKE and not self.close

    def __str__(self) -> str:
        parts = []
        if self.largest is not None and not self.remark:
            parts.append(f"largest difference {self.largest:.3g}")
            if self.largest:
                parts.append(f"relative error {self.relative_error:.3g}")
            if self.largest and self.kl_divergence is not None:
                parts += [f"KL {self.kl_divergence:.3g}", f"top-1 {self.top1_agreement:.1%}"]
        return f"output {quote(self.name)}: {self.remark or ', '.join(parts) or 'the same'}"


@dataclass(frozen=True)
class Culprit:
    """A node of the second model, and the relative error in its result.

    Attributes:
        path: Its place, such as `graph.node[12]`.
        own_error: When it is fed the first model's values.
        total_error: When it is fed its own model's values. None if that model does not run.
        cause: What is wrong, where that can be told.
    """

    node: Node
    path: str
    own_error: float
    total_error: float | None
    cause: str | None = None

    def to_dict(self) -> dict[str, Any]:
        """Return plain data, with the node's name and operator in place of the node."""
        fields = {key: value for key, value in vars(self).items() if key != "node"}
        plain: Any = finite({"name": self.node.name, "op_type": self.node.op_type, **fields})
        return dict(plain)

    def __str__(self) -> str:
        cause, node = f": {self.cause}" if self.cause else "", node_label(self.node)
        return f"{self.path} ({node}) adds an error of {self.own_error:.3g}{cause}"


@dataclass(frozen=True)
class RunDiff:
    """How the results of two models differ.

    Attributes:
        outputs: In the order of the first model.
        samples: How many were run.
        problem: Why the second model is unusable, whatever its outputs.
        culprits: With `locate`, the nodes that add an error, the most guilty first.
        trace: With `locate`, each node that has a counterpart in the first model, in running order.
    """

    outputs: tuple[OutputDiff, ...]
    samples: int
    problem: str | None = None
    culprits: tuple[Culprit, ...] = ()
    trace: tuple[Culprit, ...] = field(default=(), repr=False)

    @property
    def equal(self) -> bool:
        """Whether every output is within the tolerances, on samples that showed something."""
        return not self.problem and all(o.close for o in self.outputs) and not self.showed_nothing

    @property
    def showed_nothing(self) -> bool:
        """Whether the outputs agree, but one has no finite element, or all are blank."""
        blanks = [output.blank for output in self.outputs]
        agree = not self.problem and all(output.close for output in self.outputs)
        return agree and (all(blanks) or "not finite" in blanks)

    @property
    def worst_first(self) -> list[OutputDiff]:
        """The outputs: those that fail, logits before caches, and then by their relative error."""

        def badness(output: OutputDiff) -> tuple[float, ...]:
            is_wrong = bool(output.problem or output.not_finite or output.blank == "not finite")
            has_classes = output.kl_divergence is not None
            return (
                is_wrong,
                output._is_unlike,
                not output.close,
                has_classes,
                output.relative_error or 0,
            )

        return sorted(self.outputs, key=badness, reverse=True)

    @property
    def verdict(self) -> str:
        """The result in one line."""
        on, count = f"on {plural(self.samples, 'sample')}", len(self.outputs)
        if self.problem:
            return f"broken: {self.problem}"
        if self.showed_nothing:
            return f"not proved: the comparison showed nothing {on}"
        if self.equal:
            return f"close: {plural(count, 'output')} within the tolerances {on}"
        if broken := sum(output.not_finite > 0 for output in self.outputs):
            return f"broken: NaN or infinity in {broken:,} of {plural(count, 'output')} {on}"
        if unlike := sum(output._is_unlike for output in self.outputs):
            return (
                f"broken: little or no resemblance in {unlike:,} of {plural(count, 'output')} {on}"
            )
        different = sum(not output.close for output in self.outputs)
        return f"different: {different:,} of {plural(count, 'output')} {on}"

    def to_dict(self) -> dict[str, Any]:
        """Return plain data that JSON can hold."""
        return {
            "equal": self.equal,
            "showed_nothing": self.showed_nothing,
            "problem": self.problem,
            "samples": self.samples,
            "outputs": finite(list(map(asdict, self.outputs))),
            "culprits": [culprit.to_dict() for culprit in self.culprits],
        }

    def __str__(self) -> str:
        lines = [self.verdict, *map(str, self.worst_first[:_SHOWN])]
        if len(self.outputs) > _SHOWN:
            lines.append(f"and {len(self.outputs) - _SHOWN:,} more outputs")
        return "\n".join([*lines, *map(str, self.culprits[:_SHOWN])])
