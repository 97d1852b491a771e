"""The rules that take most of the time in real models, compiled, and what others share of them."""

cimport cython

from fastonnx._core.shapes.formulas cimport Formula, equals, product
from fastonnx._core.shapes.constraints cimport Constraints
from fastonnx._core.shapes.inferrer cimport (
    Context, Fact, gathered, has_contents, is_small, new_fact,
)

from fastonnx._core.graph.constants import constant_tensor
from fastonnx._core.schema.dtypes import DataType
from fastonnx.ops.elements import RANGES, REALS, converted, fitted
from fastonnx.ops.joining import joined_sizes
from fastonnx.ops.operands import (
    broadcast_shape, chosen, divided, expect_count, named_dtype, positive, ranked,
)
from fastonnx.ops.zero_entries import size_of_entry
from fastonnx._core.shapes.findings import Unknown

include "reshape.pxi"
include "elementwise.pxi"
include "making.pxi"
include "picking.pxi"
include "multiplying.pxi"
include "convolving.pxi"
