"""What the command line takes of the operators' type rules."""

from fastonnx.operators.type_rules import without_shape as without_shape
