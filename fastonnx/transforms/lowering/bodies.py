"""Operators that the specification defines by a function body, from the generated table."""

import json
from functools import cache
from importlib.resources import files
from typing import Any

from fastonnx.ops.signatures import Signature, signature_of
from fastonnx.ops.versions import LATEST_OPSETS
from fastonnx.rewriting.writer import FLOAT, INT64, Term, TermNode, Writer, require
from fastonnx.transforms.lowering.ways import Way


@cache
def _bodies() -> dict[str, dict[int, str]]:
    bodies: dict[str, dict[int, str]] = {}
    for line in files("fastonnx.ops").joinpath("function_bodies.tsv").read_text().splitlines():
        operator, version, body = line.split("\t")
        bodies.setdefault(operator, {})[int(version)] = body
    return bodies


def ways(operator: str) -> list[Way]:
    """Return the way that writes an operator's body, if it has one."""
    return [_expand] if operator in _bodies() else []


def _expand(n: TermNode, op: Writer) -> tuple[Term, ...]:
    """A version that has no body means what the next one with a body does."""
    require(n.operator != "Celu" or n.alpha > 0, "its alpha is not positive")
    if n.operator == "Shrink":  # the body would round its attributes
        require(
            n.input.is_float or n.bias % 1 == n.lambd % 1 == 0, "it has a fraction for integers"
        )
    versions = _bodies()[n.operator]
    version = next((v for v in versions if v >= n.places.signature.version), max(versions))
    inputs, outputs, nodes = json.loads(versions[version])
    values = {name: n.input_named(name) or getattr(n, name) for name in inputs}
    # A sum of halves may overflow before a later node brings it back into range.
    if has_inner_sum := any(operator == "ReduceSum" for operator, *_ in nodes[:-1]):
        values[inputs[0]] = n.inputs[0].widened()
    for operator, output, names, stated in nodes:
        given = [values[name] for name in names]
        attributes = {
            name: getattr(n, value[1:]) if isinstance(value, str) else value
            for name, value in stated.items()
        }
        values[output] = _node(op, operator, given, attributes)
    results = (values[name] for name in outputs)
    return tuple(y.cast(n.inputs[0].type) if has_inner_sum else y for y in results)


def _node(op: Writer, operator: str, inputs: list[Any], attributes: dict[str, Any]) -> Term:
    if operator == "Constant":
        ((kind, value),) = attributes.items()
        dtype, data = value if kind == "value" else (INT64 if kind == "value_int" else FLOAT, value)
        return op.constant(data, dtype)
    if operator == "CastLike":
        return Term.cast(inputs[0], inputs[1].type)
    # An attribute that has its default is left out, since older opsets may lack it.
    defaults = (signature_of("", operator, LATEST_OPSETS[""]) or Signature()).defaults
    stated = {name: value for name, value in attributes.items() if value != defaults.get(name)}
    return op.write(operator, *inputs, **stated)
