"""Finds sets of nodes in a flow, and the values at their borders.

An `order` is what `Flow.order` returns, or a part of that.
"""

from libc.stdint cimport int32_t

from fastonnx._core.graph.flow cimport FREE, INPUT, WEIGHT, Flow
from fastonnx._core.graph.ints cimport Ints, filled
from fastonnx._core.records.node cimport Node

from math import prod

from fastonnx._core.schema.dtypes import DataType

cdef enum:
    WANTED = 1
    STOPPED = 2

# What is known of a value. Arithmetic on several gives the last of their kinds.
cdef enum:
    SMALL_CONSTANT
    RANK  # computed from the lengths of shapes
    SHAPE
    DATA

cdef enum:
    SMALL = 100  # elements

# Given small inputs, these give small outputs.
cdef frozenset ARITHMETIC = frozenset(
    "Abs Add And Cast CastLike Ceil Clip Concat Div Equal Flatten Floor Gather Greater "
    "GreaterOrEqual Identity Less LessOrEqual Max Min Mod Mul Neg Not Or Pow Reciprocal ReduceMax "
    "ReduceMin ReduceProd ReduceSum Reshape Round Sign Slice Split Sqrt Squeeze Sub Sum Transpose "
    "Unsqueeze Where Xor".split()
)

# CPUs have few kernels for these.
cdef frozenset NARROW_FLOATS = frozenset(
    dtype for dtype in DataType if "FLOAT" in dtype.name and dtype is not DataType.FLOAT
)


cdef int mark(Flow flow, Ints marks, object names, int32_t state) except -1:
    cdef int32_t value
    for name in names:
        value = flow.find(name)
        if value >= 0:
            marks.at[value] = state
    return 0


def needed(Flow flow not None, list order not None, outputs, stops=()):
    """Return the nodes of `order` that it takes to compute some values, given `stops`."""
    cdef Ints marks = filled(flow.maker.count, 0)
    cdef int32_t node, at
    cdef list found = []
    mark(flow, marks, outputs, WANTED)
    mark(flow, marks, stops, STOPPED)
    for index in reversed(order):
        node = index
        for at in range(flow.write_start.at[node], flow.write_start.at[node + 1]):
            if marks.at[flow.writes.at[at]] == WANTED:
                break
        else:
            continue
        found.append(index)
        for at in range(flow.read_start.at[node], flow.read_start.at[node + 1]):
            marks.at[flow.reads.at[at]] |= WANTED
    found.reverse()
    return found


def sources(Flow flow not None, list groups not None):
    """Return, for each of some ordered groups of nodes, the names that it reads but not makes."""
    cdef Ints seen_by = filled(flow.maker.count, -1)
    cdef int32_t group, node, at, value
    cdef list names, found = []
    for group in range(len(groups)):
        names = []
        for node in <list?>groups[group]:
            for at in range(flow.read_start.at[node], flow.read_start.at[node + 1]):
                value = flow.reads.at[at]
                if seen_by.at[value] != group:
                    seen_by.at[value] = group
                    names.append(flow.name(value))
            for at in range(flow.write_start.at[node], flow.write_start.at[node + 1]):
                seen_by.at[flow.writes.at[at]] = group
        found.append(names)
    return found


def static_nodes(Flow flow not None, list order not None):
    """Return a byte for each node: 1 if it depends on no input of the graph."""
    cdef bytearray static = bytearray(len(flow.nodes))
    cdef int32_t node, at, maker
    for node in order:
        for at in range(flow.read_start.at[node], flow.read_start.at[node + 1]):
            maker = flow.maker.at[flow.reads.at[at]]
            if maker == INPUT or maker == FREE or (maker != WEIGHT and not static[maker]):
                break
        else:
            static[node] = 1
    return static


def shape_nodes(Flow flow not None, list order not None, weights):
    """Return the nodes of `order` that compute on shapes, and the constants that only they read."""
    cdef Ints kinds = filled(flow.maker.count, DATA)
    cdef Ints node_kinds = filled(len(flow.nodes), DATA)
    cdef Ints read_elsewhere = filled(len(flow.nodes), 0)
    cdef int32_t node, at, kind, maker
    cdef bint chosen
    cdef list found = []
    mark(flow, kinds, [w.name for w in weights if suits_host(w)], SMALL_CONSTANT)
    for node in order:
        kind = node_kinds.at[node] = kind_made(flow, kinds, node)
        for at in range(flow.write_start.at[node], flow.write_start.at[node + 1]):
            kinds.at[flow.writes.at[at]] = kind
    for node in reversed(order):
        kind = node_kinds.at[node]
        if kind == SMALL_CONSTANT:
            chosen = not read_elsewhere.at[node] and is_read(flow, node)
        else:
            chosen = kind != DATA and not reads_computed_data(flow, kinds, node)
        if chosen:
            found.append(node)
            continue
        for at in range(flow.read_start.at[node], flow.read_start.at[node + 1]):
            maker = flow.maker.at[flow.reads.at[at]]
            if maker >= 0:
                read_elsewhere.at[maker] = 1
    found.reverse()
    return found


cdef int32_t kind_made(Flow flow, Ints kinds, int32_t index) except -1:
    cdef Node node = flow.nodes[index]
    cdef int32_t at, kind = SMALL_CONSTANT
    for at in range(flow.read_start.at[index], flow.read_start.at[index + 1]):
        kind = max(kind, kinds.at[flow.reads.at[at]])
    op_type = node.op_type
    if node.domain not in ("", "ai.onnx"):
        return DATA
    if op_type in ("Shape", "Size"):
        return SHAPE if kind == DATA else RANK
    if op_type == "ConstantOfShape":  # an entry for each axis, as exporters make for Expand
        return SHAPE if kind == RANK and attributes_suit_host(node) else DATA
    if op_type == "Constant":
        return SMALL_CONSTANT if attributes_suit_host(node) else DATA
    if op_type == "Cast" and "to" in node.attributes:
        target = node.attributes["to"].value
        if isinstance(target, int) and target in NARROW_FLOATS:
            return DATA
    return kind if op_type in ARITHMETIC else DATA


cdef bint attributes_suit_host(Node node) except -1:
    return all([suits_host(attribute.value) for attribute in node.attributes.values()])


cdef bint suits_host(object value) except -1:
    if type(value) is tuple:
        return len(value) <= SMALL
    if getattr(value, "dtype", None) in NARROW_FLOATS:
        return False
    return prod(getattr(value, "shape", None) or ()) <= SMALL


cdef bint is_read(Flow flow, int32_t node) noexcept:
    cdef int32_t at, value
    for at in range(flow.write_start.at[node], flow.write_start.at[node + 1]):
        value = flow.writes.at[at]
        if flow.reader_start.at[value] < flow.reader_start.at[value + 1]:
            return True
    return False


cdef bint reads_computed_data(Flow flow, Ints kinds, int32_t node) noexcept:
    """Tell a Shape or Size that has to stay with its input, lest all of that be copied."""
    cdef int32_t at, value
    for at in range(flow.read_start.at[node], flow.read_start.at[node + 1]):
        value = flow.reads.at[at]
        if kinds.at[value] == DATA and flow.maker.at[value] != INPUT:
            return True
    return False
