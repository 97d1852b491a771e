"""Moves nodes between versions of their operators. `transforms.opsets` adds lowering to this."""

from fastonnx.rewriting.opsets import early_steps, later_steps  # noqa: F401 (they register steps)
