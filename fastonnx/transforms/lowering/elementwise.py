"""Operators that work on each element alone."""

from math import sqrt

from fastonnx.rewriting.writer import Source, Term, Writer, require
from fastonnx.transforms.lowering.ways import lowers


@lowers("CastLike")
def _cast_like(n: Source, op: Writer) -> Term:
    stated = {k: v for k, v in n.attributes.items() if v != n.places.defaults[k]}
    return op.Cast(n.input, to=int(n.target_type.type), **stated)


@lowers("Gelu")
def _gelu(n: Source, op: Writer) -> Term:
    require(n.approximate == "none", "it is approximate")
    return n.X * 0.5 * (op.Erf(n.X * sqrt(0.5)) + 1)


@lowers("HardSwish")
def _hard_swish(n: Source, op: Writer) -> Term:
    return op.HardSigmoid(n.X, alpha=1 / 6, beta=0.5) * n.X
