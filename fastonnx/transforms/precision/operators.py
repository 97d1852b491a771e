"""The sets of operators that a change of precision asks about, derived from their definitions."""

from fastonnx.ops import numerics, traits
from fastonnx.ops.definitions import definitions, operators_with
from fastonnx.ops.enums import OUTPUT_DTYPE_ATTRIBUTES


def _with(behaviours: int) -> frozenset[str]:
    return frozenset(name for name, known in definitions().items() if known.half & behaviours)


LINK = "link"
"""Stands for the passing of a value into or out of a subgraph or function."""

# Which operators move to a half type.

WORKS_IN_HALF = _with(numerics.WORKS)
FAILS_WITH_REDUCTION = _with(numerics.NOT_WITH_REDUCTION)
BOUND_TO_TYPE = _with(numerics.BOUND_TO_TYPE)
READS_ONLY_SHAPE = operators_with(traits.READS_SHAPE)
CONTROL_FLOW = operators_with(traits.CONTROL_FLOW) & _with(numerics.FOLLOWS)
QUANTIZED = _with(numerics.QUANTIZED)
TYPE_ATTRIBUTES = (*OUTPUT_DTYPE_ATTRIBUTES, "value")
"""The attributes that give the type of an output."""
FLOAT32_ATTRIBUTES = frozenset({"epsilon", "seed"})
"""Kernels use these in float32 whatever the type of the tensors, so they may have any size."""

# What operators do to the numbers that they read.

GATHERING = _with(numerics.GATHERS)
MOVING = operators_with(traits.MOVES) | {LINK}
ADDING = _with(numerics.ADDS)
SCALING = _with(numerics.SCALES)
BOUNDING = _with(numerics.BOUNDS)
SUMMING = _with(numerics.ADDS_UP)
SHRINKING = _with(numerics.SHRINKS)
ARITHMETIC = ADDING | SCALING | BOUNDING | SHRINKING | _with(numerics.ARITHMETIC)
PROJECTING = operators_with(traits.PROJECTS) & WORKS_IN_HALF
LINEAR = MOVING | ADDING | SCALING | PROJECTING | _with(numerics.LINEAR)
"""The filters and transforms that make a spectrum of a signal are built from these."""
COMPARING = _with(numerics.COMPARES)
PERIODIC = _with(numerics.PERIODIC)
COUNTING = _with(numerics.COUNTS)
FIRST_COORDINATE_INPUT = dict.fromkeys(_with(numerics.COORDINATES), 0) | dict.fromkeys(
    _with(numerics.COORDINATES_AFTER_FIRST), 1
)
"""The operators whose inputs hold coordinates, from this position on."""
RESIZING = operators_with(traits.SAMPLES) & operators_with(traits.HAS_SIZE_INPUTS)
"""Their scales decide the size of their output."""
_DROPOUT = operators_with(traits.RANDOM) & operators_with(traits.ELEMENTWISE)
MAY_BE_DROPPED = (MOVING - GATHERING) | ADDING | SCALING | _DROPOUT
"""A runtime removes these where they change nothing."""

# Poles, norms and masks.

POLE_INPUT = dict.fromkeys(_with(numerics.POLE_IN_FIRST), 0) | dict.fromkeys(
    _with(numerics.POLE_IN_SECOND), 1
)
GUARDING = ADDING | BOUNDING | (SCALING - POLE_INPUT.keys())
"""With a constant, these can hold a value off a pole."""
LEADS_TO_POLE = MOVING | GUARDING | _with(numerics.KEEPS_OFF_ZERO)
"""A guard still guards with these between it and the pole."""
TURNS_AT_ONE = _with(numerics.TURNS_AT_ONE)
OVERFLOWING = _with(numerics.OVERFLOWS)
SUMS_SQUARES = _with(numerics.SUMS_SQUARES)
COMPRESSING = _with(numerics.COMPRESSES)
SKIP_RMS_NORMALIZING = _with(numerics.ADDS_SKIP)
RMS_NORMALIZING = _with(numerics.RMS_NORM)
ON_RESIDUAL_PATH = (MOVING - GATHERING) | BOUNDING
"""These may lie between a residual sum and its normalisation."""
VARIANCE_INPUT = dict.fromkeys(_with(numerics.STORED_VARIANCE), 4)
TAKES_MASK = _with(numerics.TAKES_MASK)
CARRIES_MASK = (MOVING - {LINK}) | (GUARDING & operators_with(traits.COMMUTES))
"""These may lie between a mask and its Softmax."""
BOUNDED = TAKES_MASK | RMS_NORMALIZING | PERIODIC | _with(numerics.BOUNDED)
