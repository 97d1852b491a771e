"""Binds a function to one call: the attributes that its body's references stand for.

The opsets of a function's body are `Body.opsets`, and are the same in every call.
"""

from collections.abc import Mapping

from fastonnx._core.graph.index import Body
from fastonnx._core.records.attribute import Attribute

Arguments = Mapping[str, Attribute]


def arguments(function: Body, given: Arguments) -> dict[str, Attribute]:
    """Return the attributes of a call, given those of its node, which must be `resolved`."""
    return {**function.record.attribute_defaults, **given}


def resolved(attributes: Arguments, call: Arguments) -> dict[str, Attribute]:
    """Put the call's attributes in the place of references. One that it lacks is absent."""
    found = {
        name: call.get(own.ref_attr_name) if own.ref_attr_name else own
        for name, own in attributes.items()
    }
    return {name: attribute for name, attribute in found.items() if attribute is not None}
