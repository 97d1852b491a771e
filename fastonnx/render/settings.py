"""Tells a model's settings from its weights, for the page and the pictures, which are passed on.

Weights also lie in attributes and in small integer tensors. So a value is shown only where it is
known to be a setting.
"""

from collections.abc import Callable, Collection
from functools import cache

from fastonnx._core.graph.index import Index, Operator
from fastonnx._core.records.attribute import Attribute
from fastonnx._core.schema.domains import canonical_domain
from fastonnx.ops.definitions import ML, size_positions, traits_of
from fastonnx.ops.schemas import Schema, find_any_schema
from fastonnx.ops.traits import READS_SHAPE, REDUCES, SIZE_ARITHMETIC

# Single values that an operator declares, but which are compiled models or entries of tables.
_STORED_SCALARS = frozenset(
    {"DLC", "ep_cache_context", "default_int64", "default_string", "replaced_value_int64"}
)
# These mean the same to a custom operator or a function as to a standard operator.
_COMMON_SETTINGS = frozenset(
    {
        *("activation", "auto_pad", "eps", "epsilon", "equation", "mode", "reduction"),
        *("axes", "dilations", "ends", "kernel_shape", "output_padding", "output_shape"),
        *("pads", "perm", "shape", "split", "starts", "strides"),
    }
)
_OTHER_LIST_SETTINGS = frozenset(
    {
        *("activation_alpha", "activation_beta", "activation_params", "activations"),
        *("consumed_inputs", "directions", "inputdimensions", "mrope_section", "paddings"),
        *("pooled_shape", "qkv_hidden_sizes", "scales", "xs", "zs"),
        *("scan_input_axes", "scan_input_directions", "scan_output_axes", "scan_output_directions"),
    }
)


def is_setting(operator: Operator, attribute: Attribute) -> bool:
    """Return whether an attribute says how its operator works, and so can hold no weight."""
    name, value = attribute.name, attribute.value
    if operator.is_constant or name in _STORED_SCALARS:
        return False
    if isinstance(value, int) or name in _COMMON_SETTINGS:
        return True
    schema = _schema(operator)
    if schema is None or name not in schema.attributes:
        return False
    if isinstance(value, tuple):
        return name in _OTHER_LIST_SETTINGS
    return isinstance(value, str) or canonical_domain(operator.domain) != ML


def size_values(
    index: Index, nodes: Collection[int], has_contents: Callable[[int], bool]
) -> set[int]:
    """Return the values that nodes use as sizes or axes, or compute from shapes alone.

    Args:
        has_contents: Tells whether inference follows the elements of a value.
    """
    positions_of, traits = cache(size_positions), cache(_traits)
    pending: list[int] = []
    for node in nodes:
        if positions := positions_of(index.operator(node)):
            pending += (value for at, value in enumerate(index.inputs(node)) if at in positions)
    sizes = {0}  # an omitted input
    while pending:
        value = pending.pop()
        if value in sizes or not has_contents(value):
            continue
        sizes.add(value)
        if (producer := index.producer(value)) is None:
            continue
        operator = index.operator(producer)
        if traits(operator) & SIZE_ARITHMETIC:
            # A size may be picked or summed from a table that holds more than sizes.
            reads_table = operator.id == "Gather" or traits(operator) & REDUCES
            pending += index.inputs(producer)[1 if reads_table else 0 :]
    for node in nodes:
        kind = traits(index.operator(node))
        if kind & READS_SHAPE or (kind & SIZE_ARITHMETIC and sizes.issuperset(index.inputs(node))):
            sizes.update(index.outputs(node))
    return sizes


def _traits(operator: Operator) -> int:
    return 0 if operator.callee else traits_of(operator.id)


def _schema(operator: Operator) -> Schema | None:
    # onnxruntime runs the operators of its own domains in a model that does not import them.
    key = operator.domain, operator.op_type, max(operator.opset, 1)
    return None if operator.callee else find_any_schema(*key)
