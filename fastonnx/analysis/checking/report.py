"""The result of a check."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from fastonnx._core.records.node import Node
from fastonnx._text import printable
from fastonnx.diagnostics import Code, Diagnostic, Severity, error_for
from fastonnx.model.model import Model


@dataclass(frozen=True)
class UnsupportedNode:
    """A node outside a profile's operators. It prints as `name [domain::op]`.

    Attributes:
        path: Such as `graph.node[3].attribute[0].g.node[1]`. It stands in for an empty name.
    """

    node: Node
    path: str

    def to_dict(self) -> dict[str, Any]:
        """Return the entry as JSON-ready values."""
        node = self.node
        return {
            "name": node.name,
            "domain": node.domain,
            "op_type": node.op_type,
            "path": self.path,
        }

    def __str__(self) -> str:
        node = self.node
        return printable(f"{node.name or self.path} [{node.domain or 'ai.onnx'}::{node.op_type}]")


class Report:
    """All that `check` found. It is true if it is `ok`.

    Attributes:
        diagnostics: The errors and then the warnings, each in the order of the file.
        omitted: For each code with too many findings to list, how many are left out.
        model: The model, or None if it could not be read.
        profile: The name of the profile.
        source: The name of the file, or an empty string if it has none.
    """

    _omitted_warnings = 0

    def __init__(
        self,
        diagnostics: Iterable[Diagnostic],
        omitted: Mapping[Code, int],
        model: Model | None,
        profile: str,
        source: str,
        find_unsupported: Callable[[], Iterable[UnsupportedNode]] = tuple,
    ) -> None:
        self.diagnostics = tuple(diagnostics)
        self.omitted = omitted
        self.model = model
        self.profile = profile
        self.source = source
        self._find_unsupported = find_unsupported

    @property
    def ok(self) -> bool:
        """Whether there is no error. There may be warnings."""
        return not self.errors

    @property
    def errors(self) -> tuple[Diagnostic, ...]:
        """The findings that fail the check."""
        return tuple(d for d in self.diagnostics if d.severity is Severity.ERROR)

    @property
    def warnings(self) -> tuple[Diagnostic, ...]:
        """The findings that do not."""
        return tuple(d for d in self.diagnostics if d.severity is Severity.WARNING)

    @cached_property
    def unsupported_nodes(self) -> tuple[UnsupportedNode, ...]:
        """Every node outside the profile's operators, nested ones too, in the order of the file."""
        return tuple(self._find_unsupported())

    def raise_for_errors(self) -> None:
        """Raise the first error, if there is one, as the `OnnxError` of its category."""
        if errors := self.errors:
            error = error_for(errors[0], self.source)
            if len(errors) > 1:
                codes = ", ".join(dict.fromkeys(other.code for other in errors[1:]))
                error.add_note(f"the report has further errors: {codes}")
            raise error

    def to_dict(self) -> dict[str, Any]:
        """Return the report as JSON-ready values."""
        return {
            "source": self.source,
            "profile": self.profile,
            "ok": self.ok,
            "diagnostics": [diagnostic.to_dict() for diagnostic in self.diagnostics],
            "omitted": {str(code): count for code, count in self.omitted.items()},
            "unsupported_nodes": [entry.to_dict() for entry in self.unsupported_nodes],
        }

    def __bool__(self) -> bool:
        return self.ok

    def __getstate__(self) -> dict[str, Any]:
        unsupported = self.unsupported_nodes
        return vars(self) | {"unsupported_nodes": unsupported, "_find_unsupported": tuple}

    def __str__(self) -> str:
        lines = [f"{diagnostic.severity}: {diagnostic}" for diagnostic in self.diagnostics]
        lines += [f"and {count:,} more [{code}]" for code, count in self.omitted.items()]
        return "\n".join(lines) or "ok"

    def __repr__(self) -> str:
        return f"Report(ok={self.ok}, errors={len(self.errors)}, warnings={len(self.warnings)})"


def totals(report: Report) -> tuple[int, int]:
    """Return how many errors and warnings were found, with those that are omitted."""
    warnings = len(report.warnings) + report._omitted_warnings
    return len(report.diagnostics) + sum(report.omitted.values()) - warnings, warnings
