"""Moves nodes between versions of their operators. `transforms.opsets` adds lowering to this."""

from fastonnx.rewriting.opsets import early_steps, later_steps

_RULES = (early_steps, later_steps)  # importing a module registers its steps
