"""The table of rules, which each family of operators fills."""

from collections.abc import Callable
from typing import TypeVar

from fastonnx._core.shapes.signatures import Rule

_R = TypeVar("_R", bound=Rule)

MICROSOFT, NCHWC = "com.microsoft", "com.microsoft.nchwc"
"""The domains of onnxruntime's own operators."""

RULES: dict[str, Rule] = {}
"""By operator id. One rule serves every version of its operator."""


def rule(op_types: str, domain: str = "") -> Callable[[_R], _R]:
    """Make a function the rule of some operators, whose names are separated by spaces."""

    def register(function: _R) -> _R:
        for op_type in op_types.split():
            operator = f"{domain}::{op_type}" if domain else op_type
            if RULES.setdefault(operator, function) is not function:
                raise ValueError(f"{operator} has two rules")
        return function

    return register
