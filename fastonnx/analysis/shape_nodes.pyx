"""Finds the small computations on shapes, which are better left on the CPU."""

from libc.stdint cimport int32_t

from fastonnx._core.graph.index cimport INPUT, Index, Operator, Values, outputs_of
from fastonnx._core.graph.ints cimport Ints, filled

from math import prod

from fastonnx._core.records.tensor import Tensor
from fastonnx._core.schema.dtypes import DataType
from fastonnx.ops.definitions import traits_of
from fastonnx.ops.traits import READS_SHAPE, SIZE_ARITHMETIC

# What is known of a value. Arithmetic on several gives the last of their kinds.
cdef enum:
    SMALL_CONSTANT
    RANK  # computed from the lengths of shapes
    SHAPE
    DATA

SMALL = 100  # elements

# CPUs have few kernels for these.
cdef frozenset NARROW_FLOATS = frozenset(
    dtype for dtype in DataType if "FLOAT" in dtype.name and dtype is not DataType.FLOAT
)


def shape_nodes(Index index not None, list order not None):
    """Return the nodes of `order` that compute on shapes, and the constants that only they read."""
    cdef Ints kinds = filled(index.value_count, DATA), node_kinds = filled(index.node_count, DATA)
    cdef Ints read_elsewhere = filled(index.node_count, 0)
    cdef Values values
    cdef int32_t node, at, kind, producer
    cdef bint chosen
    cdef list found = []
    for value, weight in index.main.weights.values():
        if isinstance(weight, Tensor) and suits_host(weight):
            kinds.at[<int32_t>value] = SMALL_CONSTANT
    for node in order:
        kinds.at[0] = SMALL_CONSTANT
        kind = node_kinds.at[index.entry(node) - index.entries] = kind_made(index, kinds, node)
        values = outputs_of(index, node)
        for at in range(values.count):
            kinds.at[values.at[at]] = kind
    kinds.at[0] = SMALL_CONSTANT
    for node in reversed(order):
        kind = node_kinds.at[node]
        if kind == SMALL_CONSTANT:
            chosen = not read_elsewhere.at[node] and any(map(index.consumers, index.outputs(node)))
        else:
            chosen = kind != DATA and not reads_computed_data(index, kinds, node)
        if chosen:
            found.append(node)
            continue
        values = index.reads_of(node)
        for at in range(values.count):
            producer = index.values[values.at[at]].producer
            if producer >= 0:
                read_elsewhere.at[producer] = 1
    found.reverse()
    return found


cdef int32_t kind_made(Index index, Ints kinds, int32_t node) except -1:
    cdef Operator op = index.operators[index.entries[node].operator]
    cdef Values reads = index.reads_of(node)
    cdef int32_t at, kind = SMALL_CONSTANT
    for at in range(reads.count):
        kind = max(kind, kinds.at[reads.at[at]])
    traits = traits_of(op.id)
    if traits & READS_SHAPE:
        return SHAPE if kind == DATA else RANK
    if op.id == "ConstantOfShape":  # an entry for each axis, as exporters make for Expand
        return SHAPE if kind == RANK and attributes_suit_host(index.attributes(node)) else DATA
    if op.is_constant:
        return SMALL_CONSTANT if attributes_suit_host(index.attributes(node)) else DATA
    if op.id == "Cast" and kind != DATA:
        target = getattr(index.attributes(node).get("to"), "value", None)
        if isinstance(target, int) and target in NARROW_FLOATS:
            return DATA
    return kind if traits & SIZE_ARITHMETIC else DATA


cdef bint attributes_suit_host(attributes) except -1:
    return all([suits_host(attribute.value) for attribute in attributes.values()])


cdef bint suits_host(object value) except -1:
    if type(value) is tuple:
        return len(value) <= SMALL
    if getattr(value, "dtype", None) in NARROW_FLOATS:
        return False
    return prod(getattr(value, "shape", None) or ()) <= SMALL


cdef bint reads_computed_data(Index index, Ints kinds, int32_t node) except -1:
    """Return whether a Shape or Size reads computed data, which a copy of it would need too."""
    cdef Values reads = index.reads_of(node)
    cdef int32_t at
    for at in range(reads.count):
        if kinds.at[reads.at[at]] == DATA and index.values[reads.at[at]].producer != INPUT:
            return True
    return False
