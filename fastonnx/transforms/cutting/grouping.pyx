"""Chooses the nodes that go together: into one stage, or into each that reads them."""

cimport cython
from libc.stdint cimport INT32_MAX, int32_t, int64_t

from fastonnx._core.graph.index cimport Index, Operator, Values, outputs_of
from fastonnx._core.graph.ints cimport Ints, filled

from heapq import heappop, heappush
from math import prod

from fastonnx._core.graph.constants import constant_tensor
from fastonnx._core.graph.index import static_nodes
from fastonnx._core.records.tensor import Tensor
from fastonnx._core.schema.dtypes import DataType
from fastonnx.analysis.shape_nodes import SMALL
from fastonnx.ops.definitions import traits_of
from fastonnx.ops.traits import CHEAP, READS_SHAPE

include "cheap.pxi"
include "stages.pxi"
