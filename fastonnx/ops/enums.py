"""Integer attributes whose numbers stand for names, such as a Cast's `to`."""

from fastonnx._core.schema.domains import canonical_domain
from fastonnx._core.schema.dtypes import DataType
from fastonnx.ops.schemas import operators, runtime_operators

# Every operator that has an integer attribute with one of these names means the same by it.
OUTPUT_DTYPE_ATTRIBUTES = ("to", "dtype", "output_dtype", "output_datatype", "output_type")
DTYPE_ATTRIBUTES = {*OUTPUT_DTYPE_ATTRIBUTES, "precision", "softmax_precision", "stash_type"}
_CUBLAS_ORDERS = ("COL", "ROW", "COL32", "COL4_4R2_8C", "COL32_2R_4R4")
_ORDERED_OPERANDS = ("A", "B", "X", "Y", "global_weight", "input", "output", "weight")
_CHOICES = {
    "accuracy_level": ("UNSET", "FLOAT", "FLOAT16", "BFLOAT16", "INT8"),
    "aggregate_function": ("AVERAGE", "SUM", "MIN", "MAX"),
    "post_transform": ("NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT"),
    "quant_type": ("FP4", "NF4"),
    "storage_order": ("ROW_MAJOR", "COLUMN_MAJOR"),
} | {f"order_{operand}": _CUBLAS_ORDERS for operand in _ORDERED_OPERANDS}
_DTYPES = {int(dtype): dtype for dtype in DataType}


def enum_member(domain: str, op_type: str, attribute: str, value: object) -> DataType | str | None:
    """Return what an attribute's number stands for, or None if it is only a number."""
    is_dtype = attribute in DTYPE_ATTRIBUTES
    if not isinstance(value, int) or not (is_dtype or attribute in _CHOICES):
        return None
    operator = canonical_domain(domain), op_type
    if operator not in operators() and operator not in runtime_operators():
        return None
    if is_dtype:
        return _DTYPES.get(value)
    choices = _CHOICES[attribute]
    return choices[value] if 0 <= value < len(choices) else None
