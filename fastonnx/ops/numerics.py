"""How an operator behaves in half precision, and what it does to the size of its numbers.

A definition gives these as its `half`, a bit mask with exactly one of `VERDICTS`.
`set_precision` reads the others to find what needs float32's range or digits.
"""

from itertools import count

_bit = (1 << position for position in count()).__next__

WORKS = _bit()
"""It may move to a half type. The tests run each such operator in float16."""
FLOAT32 = _bit()
"""It stays in float32, or has no floats.

onnxruntime cannot load some in float16, such as MeanVarianceNormalization and MelWeightMatrix. A
random half is too often exactly 0 or 1.
"""
FOLLOWS = _bit()
"""It computes nothing with its floats, so it takes whichever type its neighbours have."""
BOUND_TO_TYPE = _bit()
"""It keeps even a half type, since it depends on its bits or has thresholds of that type."""
VERDICTS = WORKS | FLOAT32 | FOLLOWS | BOUND_TO_TYPE

NOT_WITH_REDUCTION = _bit()
"""onnxruntime's half kernel refuses the attribute `reduction`."""
QUANTIZED = _bit()
"""It has scales, so a tiny change before it can become a whole step."""

# Arithmetic.

ARITHMETIC = _bit()
"""It is cheap and has no weights, so a chain of them can stay in float32. The next four are too."""
ADDS = _bit()
SCALES = _bit()
"""It multiplies or divides."""
BOUNDS = _bit()
"""It takes a minimum or a maximum, element by element."""
SHRINKS = _bit()
"""It can turn a large count into a small number."""
ADDS_UP = _bit()
"""It adds up the elements of one tensor."""
LINEAR = _bit()
"""It is linear, though it is no sum, product or layer with weights."""
GATHERS = _bit()
"""It picks a few elements from a table."""

# Positions and coordinates, which need every digit.

COMPARES = _bit()
PERIODIC = _bit()
COUNTS = _bit()
"""It gives positions or whole numbers."""
COORDINATES = _bit()
"""All its inputs hold coordinates."""
COORDINATES_AFTER_FIRST = _bit()

# Poles: the numbers, such as 0 or 1, that give infinity or border on NaN.

POLE_IN_FIRST = _bit()
POLE_IN_SECOND = _bit()
KEEPS_OFF_ZERO = _bit()
"""Its result is 0 only where its input is, so a guard before it still guards."""
TURNS_AT_ONE = _bit()
"""It changes fast near 1, relative to its result, so a constant there needs all its digits."""

# Range.

OVERFLOWS = _bit()
"""Its results are often beyond float16, even from small inputs."""
SUMS_SQUARES = _bit()
COMPRESSES = _bit()
"""It brings a sum of squares back to the scale of the data."""
BOUNDED = _bit()
"""Its results fit a half, however large its inputs are."""
RMS_NORM = _bit()
ADDS_SKIP = _bit()
"""It normalises the sum of its first two inputs."""
STORED_VARIANCE = _bit()
"""Its fifth input holds variances."""
TAKES_MASK = _bit()
"""To it, one very negative score means the same as another."""
