"""Which versions of an operator mean the same."""

from fastonnx._core.schema.domains import operator_id
from fastonnx.ops.definitions import definition_of
from fastonnx.ops.schemas import Schema, find_schema


def keeps_meaning(domain: str, op_type: str, old: int, new: int) -> bool:
    """Tell whether each valid node of an operator at one opset does the same at another.

    That is so if both have one version of it, or the later version only takes more.
    """
    before, after = find_schema(domain, op_type, old), find_schema(domain, op_type, new)
    if before is None or after is None:
        return old == new
    return before is after or (old < new and not after.deprecated and _extends(after, before))


def _extends(after: Schema, before: Schema) -> bool:
    added = after.attributes.keys() - before.attributes.keys()
    if not added <= definition_of(operator_id(after.domain, after.name)).later_attributes:
        return False
    for name, rule in before.attributes.items():
        later = after.attributes.get(name)
        if later is None or (later.type, later.required > rule.required) != (rule.type, False):
            return False
        if not rule.required and later.default != rule.default:
            return False
    for old, new in (before.inputs, after.inputs), (before.outputs, after.outputs):
        if len(new) < len(old) or any(slot.option != "optional" for slot in new[len(old) :]):
            return False
        for a, b in zip(old, new, strict=False):
            is_stricter = b.option not in (a.option, "optional")
            if is_stricter or not set(before.allowed(a.type)) <= set(after.allowed(b.type)):
                return False
    return before.input_range[0] >= after.input_range[0]
