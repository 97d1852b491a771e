"""The one definition of each operator, which every feature asks.

A definition serves all versions of its operator. The modules of `families` hold them, and are
imported when the first one is asked for.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from importlib import import_module
from pkgutil import iter_modules
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias, TypeVar

from fastonnx._core.graph.index import Operator
from fastonnx._core.schema.domains import operator_id
from fastonnx.ops.schemas import Schema, find_any_schema
from fastonnx.ops.signatures import signature_of
from fastonnx.ops.traits import HAS_MACS, HAS_SIZE_INPUTS, OPAQUE, with_implied
from fastonnx.ops.versions import LATEST_OPSETS

if TYPE_CHECKING:
    from fastonnx._core.shapes.inferrer import Context
    from fastonnx.ops.axes import AxisRule
    from fastonnx.ops.counting import Counter, PackedWeight
    from fastonnx.ops.defaults import IsDefault
    from fastonnx.ops.evaluation import ExtraWork, Kernel
    from fastonnx.ops.weights import WeightInputs

ShapeRule: TypeAlias = "Callable[[Context], Any]"
_Rule = TypeVar("_Rule", bound="ShapeRule | None")

ML = "ai.onnx.ml"
MICROSOFT, NCHWC = "com.microsoft", "com.microsoft.nchwc"
"""The domains of onnxruntime's own operators."""


class Definition(NamedTuple):
    """All that we know of an operator, beyond its schemas.

    Attributes:
        traits: See `traits.py`.
        half: Its behaviour in half precision. See `numerics.py`.
        infer: Gives the shapes of the outputs. `Context` says what it may ask and return.
        size_inputs: The names of the inputs whose elements decide a shape or a branch.
        macs: Counts the multiply-accumulates.
        evaluate: Computes the outputs from constants. Without it, no node is folded.
        extra_work: Estimates the steps of a slow `evaluate`, beyond reading and writing, from the
            shapes of the first input and the first result.
        prose_defaults: Tell the defaults that the specification gives only in words.
        packed_weights: The inputs that hold several parameters in each element.
        weights: Gives the inputs that may be weights, which `quantize` can store in fewer bits.
        gain_input: For a normalisation, the input that scales the last axis of its first output.
        axes: Tells how it carries axes, as `axes.py` describes. ELEMENTWISE implies a rule.
            Without one, no batch is followed through it.
    """

    traits: int
    half: int
    infer: ShapeRule | None
    size_inputs: frozenset[str]
    macs: Counter | None
    evaluate: Kernel | None
    extra_work: ExtraWork | None
    prose_defaults: Mapping[str, IsDefault]
    packed_weights: Sequence[PackedWeight]
    weights: WeightInputs | None = None
    gain_input: int | None = None
    axes: AxisRule | None = None


_DEFINITIONS: dict[str, Definition] = {}
_UNKNOWN = Definition(OPAQUE, 0, None, frozenset(), None, None, None, {}, ())


def op(
    op_types: str,
    traits: int,
    *,
    domain: str = "",
    half: int = 0,
    size_inputs: str = "",
    macs: Counter | None = None,
    evaluate: Kernel | None = None,
    extra_work: ExtraWork | None = None,
    prose_defaults: Mapping[str, IsDefault] | None = None,
    packed_weights: Sequence[PackedWeight] = (),
    weights: WeightInputs | None = None,
    gain_input: int | None = None,
    axes: AxisRule | None = None,
) -> Callable[[_Rule], _Rule]:
    """Define operators, with the decorated function as their shape rule.

    The arguments are the fields of `Definition`. Lists of names are separated by spaces.
    """
    traits = with_implied(traits | HAS_MACS * bool(macs) | HAS_SIZE_INPUTS * bool(size_inputs))

    def define(infer: _Rule) -> _Rule:
        sizes = frozenset(size_inputs.split())
        defaults = prose_defaults or {}
        rest = extra_work, defaults, packed_weights, weights, gain_input, axes
        definition = Definition(traits, half, infer, sizes, macs, evaluate, *rest)
        for op_type in op_types.split():
            if _DEFINITIONS.setdefault(operator_id(domain, op_type), definition) is not definition:
                raise ValueError(f"{op_type} is defined twice")
        return infer

    return define


@cache
def definitions() -> Mapping[str, Definition]:
    """Return all definitions by operator id, which is `Op` or `domain::Op`."""
    families = import_module("fastonnx.ops.families")
    for module in iter_modules(families.__path__):
        import_module(f"{families.__name__}.{module.name}")
    return _DEFINITIONS


def definition_of(operator: str) -> Definition:
    """Return the definition for an operator id. That of an unknown operator is OPAQUE."""
    return definitions().get(operator, _UNKNOWN)


def packed_weights_of(operator: str) -> Sequence[PackedWeight]:
    """Return an operator's `packed_weights`. For a scan's sake, only their family is imported."""
    import_module("fastonnx.ops.families.runtime_products")
    return _DEFINITIONS.get(operator, _UNKNOWN).packed_weights


def traits_of(operator: str) -> int:
    """Return the traits for an operator id, as a bit mask."""
    return definition_of(operator).traits


def schema_of(operator: Operator) -> Schema | None:
    """Return an operator's schema, unless it is unknown or one of the model's functions."""
    key = operator.domain, operator.op_type, operator.opset
    return None if operator.callee else find_any_schema(*key)


def size_positions(operator: Operator) -> list[int]:
    """Return the positions of the inputs whose contents decide a shape or a branch."""
    names = definition_of(operator.id).size_inputs
    # An opset that is not imported, or is newer than we know, is taken for the latest.
    opset = min(operator.opset or sys.maxsize, LATEST_OPSETS.get(operator.domain, 1))
    signature = signature_of(operator.domain, operator.op_type, opset) if names else None
    return [at for name, at in signature.positions.items() if name in names] if signature else []


@cache
def operators_with(traits: int) -> frozenset[str]:
    """Return the ids of the operators that have any of some traits."""
    return frozenset(name for name, known in definitions().items() if known.traits & traits)
