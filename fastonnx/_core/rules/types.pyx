"""The rules for types. Those of the *interface*, the main graph's inputs and outputs, are more."""

from libc.stdint cimport int32_t, int64_t

from fastonnx._core.index.values cimport find_last
from fastonnx._core.rules.parts cimport child, next_known, position, string_of
from fastonnx._core.schema.fields cimport TYPE
from fastonnx._core.schema.table cimport FIELD_NAMES, MESSAGE_IDS, SPECS
from fastonnx._core.wire.cursor cimport Field
from fastonnx._core.wire.lists cimport Entries, entries_of, next_entry

cdef enum:
    VALUE_INFO_TYPE = 2

    TENSOR_TYPE = 1
    SEQUENCE_TYPE = 4
    MAP_TYPE = 5
    TYPE_DENOTATION = 6
    OPAQUE_TYPE = 7
    SPARSE_TYPE = 8
    OPTIONAL_TYPE = 9

    ELEMENT = 1  # of a map, its key
    SHAPE = 2
    MAP_VALUE = 2
    OPAQUE_NAME = 2
    SHAPE_DIM = 1
    DIM_VALUE = 1
    DIM_DENOTATION = 3

cdef int DIMENSION = MESSAGE_IDS["TensorShape.Dimension"]


cdef int check_value_type(Audit audit, Reader value_info, bint interface, Use use) except -1:
    cdef Part type = child(value_info, VALUE_INFO_TYPE)
    if type is None and interface:
        return audit.add("missing-type", position(value_info), {"what": "type"})
    return check_type(audit, type, interface, use)


cdef int check_type(Audit audit, Part type, bint interface, Use use) except -1:
    cdef bint whole = interface  # only the outermost type must be complete
    cdef unsigned kind
    cdef int code
    cdef Reader rest
    cdef Field field
    cdef Part case
    while type is not None:
        if audit.reads_whole_types and find_last(type.reader, TYPE, TYPE_DENOTATION, &field):
            audit.refuses("denotations", field.head)
        kind = last_case(type.reader, &rest)
        if kind == 0:
            return audit.add("missing-type", type.pos, {"what": "type"}) if whole else 0
        case = child(rest, kind)
        if whole and not takes_kind(audit, kind, case.pos):
            return 0
        if kind == OPAQUE_TYPE:
            if whole and string_of(case.reader, OPAQUE_NAME).size == 0:
                audit.add("missing-type", case.pos, {"what": "name for its opaque type"})
            return 0
        if kind != SEQUENCE_TYPE and kind != OPTIONAL_TYPE:
            code = 0
            if find_last(case.reader, SPECS[<int>TYPE][kind].child, ELEMENT, &field):
                code = <int32_t>field.value
            if code:
                audit.accepts_type(code, use, case.pos)
            elif whole:
                what = "key type" if kind == MAP_TYPE else "element type"
                return audit.add("missing-type", case.pos, {"what": what})
            if kind != MAP_TYPE:
                if interface or audit.reads_whole_types:
                    check_shape(audit, case, interface, whole)
                return 0
        type = child(case.reader, MAP_VALUE if kind == MAP_TYPE else ELEMENT)
        if type is None and whole:
            audit.add("missing-type", case.pos, {"what": "type for what it holds"})
        whole = False
    return 0


cdef unsigned last_case(Reader reader, Reader* rest) noexcept:
    """Return the member of the oneof that counts, or 0, and the bytes from its first record on."""
    cdef Field field
    cdef unsigned kind = 0
    while next_known(&reader, TYPE, &field):
        if SPECS[<int>TYPE][field.number].oneof and field.number != kind:
            kind, rest[0] = field.number, reader
            rest.pos = field.head
    return kind


cdef int takes_kind(Audit audit, unsigned kind, int64_t pos) except -1:
    kinds = audit.profile.interface_types
    name = FIELD_NAMES[TYPE][kind].removesuffix("_type")
    if kinds is None or name in kinds:
        return True
    audit.add("refused-interface", pos, {"kind": name})
    return False


cdef int check_shape(Audit audit, Part tensor, bint interface, bint required) except -1:
    cdef Part shape = child(tensor.reader, SHAPE)
    if shape is None:
        return audit.add("missing-shape", tensor.pos) if required else 0
    cdef Entries dims = entries_of(shape.reader, SHAPE_DIM)
    cdef Reader dim
    cdef Field field
    cdef int64_t rank = 0
    sizes, max_rank = audit.profile.interface_dims, audit.profile.max_interface_rank
    while next_entry(&dims, &dim):
        rank += 1
        if audit.reads_whole_types and find_last(dim, DIMENSION, DIM_DENOTATION, &field):
            audit.refuses("denotations", field.head)
        if interface and sizes is not None and find_last(dim, DIMENSION, DIM_VALUE, &field):
            size, (low, high) = <int64_t>field.value, sizes
            if not low <= size <= high:
                audit.add("refused-dim", position(dim), {"size": size, "low": low, "high": high})
    if not interface:
        audit.accepts_rank(rank, shape.pos)
    elif max_rank is not None and rank > max_rank:
        audit.add("refused-rank", shape.pos, {"rank": rank, "limit": max_rank})
    return 0
