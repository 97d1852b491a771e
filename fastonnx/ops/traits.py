"""What may be true of an operator. A set of traits is a bit mask, which compiled code reads too.

A definition must answer each of `QUESTIONS`, by itself or through a kind that implies the answer.
It must also give its behaviour in half precision, from `numerics.py`, which no kind implies.
"""

from functools import reduce
from itertools import count
from operator import or_

_bit = (1 << position for position in count()).__next__

# Purity.

PURE = _bit()
"""The same inputs always give the same outputs. The subgraphs of a node are judged apart."""
RANDOM = _bit()
"""It draws random numbers, at least in training."""
OPAQUE = _bit()
"""We know no more of it than its signature, so every feature leaves it alone."""

# Cost and sizes. `op` sets the second of each pair when it is given `macs` or `size_inputs`.

NO_MACS = _bit()
"""It holds no matrix product and no convolution."""
HAS_MACS = _bit()
NO_SIZE_INPUTS = _bit()
"""The shapes of its inputs decide those of its outputs, or else the data as a whole does."""
HAS_SIZE_INPUTS = _bit()

# Kinds.

ELEMENTWISE = _bit()
"""Each element of the result comes from the elements at the same place, after broadcasting."""
MOVES = _bit()
"""It copies elements to new places, and computes none, unless a node states a `reduction`."""
RESHAPES = _bit()
"""Its result has the elements of its first input in their order, perhaps in another shape."""
REDUCES = _bit()
"""It sums up the elements along some axes in one."""
PROJECTS = _bit()
"""It is a matrix product or a convolution, as the layers with weights are."""
READS_SHAPE = _bit()
"""It reads the shape of its input, and none of its elements."""
CONTROL_FLOW = _bit()
"""It runs subgraphs that mean what they say. Other operators may give theirs any meaning."""

# What single features ask.

COMMUTES = _bit()
"""The order of its inputs does not matter."""
DISCONTINUOUS = _bit()
"""The last bit of a float input can change the result by a whole step."""
SAMPLES = _bit()
"""Its inputs after the first are scales or coordinates, whose last bits may pick the element."""
ROUNDED = _bit()
"""The floats that `evaluate` gives may differ from a runtime's in their last bits."""
NEVER_DECLINES = _bit()
"""`evaluate` takes any elements, so a result need not be computed before it is saved."""
FOLDS_IN_PIECES = _bit()
"""`evaluate` can take a huge weight a piece at a time, or gives a view of it."""
SIZE_ARITHMETIC = _bit()
"""Exporters work out sizes with it. Small inputs give a small result."""
CHEAP = _bit()
"""It takes a few steps for each element, so each part of a cut model may repeat it."""
HAS_INTEGER_KERNEL = _bit()
"""Runtimes compute it in integers, where DequantizeLinear and QuantizeLinear surround it."""
KEEPS_CODES = _bit()
"""Unless it interpolates, it picks elements of its first input, so it can run on their codes."""
CLAMPS = _bit()
"""It limits its first input to a range, which a QuantizeLinear after it can do in its place."""

PLAIN = PURE | NO_MACS | NO_SIZE_INPUTS
"""The answers for most operators that are of no kind."""

QUESTIONS = {
    "its purity": PURE | RANDOM | OPAQUE,
    "its cost": NO_MACS | HAS_MACS | OPAQUE,
    "its sizes": NO_SIZE_INPUTS | HAS_SIZE_INPUTS | OPAQUE,
}
"""What every definition must settle, with exactly one of these answers."""

_IMPLIED = {
    RESHAPES: MOVES | SIZE_ARITHMETIC | KEEPS_CODES,
    MOVES: PURE | NO_MACS,
    ELEMENTWISE: PLAIN,
    REDUCES: PURE | NO_MACS,
    PROJECTS: PURE | NO_SIZE_INPUTS,
    READS_SHAPE: PLAIN | CHEAP,
    CONTROL_FLOW: PURE | NO_MACS,
    SIZE_ARITHMETIC: CHEAP,
}


def with_implied(traits: int) -> int:
    """Add what the kinds among some traits imply. An answer that is given already stands."""
    for kind, implied in _IMPLIED.items():
        if traits & kind:
            answered = (answers for answers in QUESTIONS.values() if traits & answers)
            traits |= implied & ~reduce(or_, answered, 0)
    return traits
