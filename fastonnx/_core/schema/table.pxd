# The schema table in C. `GROUP` is a message with no known field.

from libc.stdint cimport uint8_t, uint32_t

from fastonnx._core.schema.fields cimport MAX_FIELDS, MAX_MESSAGES
from fastonnx._core.wire.cursor cimport DELIMITED, Field


cdef enum Kind:
    UNKNOWN
    INT32
    INT64
    UINT64
    ENUM
    FLOAT
    DOUBLE
    STRING
    BYTES
    MESSAGE

cdef struct Spec:
    uint8_t kind
    uint8_t wire_type
    uint8_t child  # the message that a MESSAGE field holds
    uint8_t last_value
    uint8_t repeated
    uint8_t oneof
    uint8_t payload
    uint8_t axes  # each entry is an axis of a shape


cdef Spec SPECS[MAX_MESSAGES][MAX_FIELDS]
# By target and message: the fields under which the target can lie, as bits.
cdef uint32_t ROUTES[MAX_MESSAGES][MAX_MESSAGES]
cdef dict MESSAGE_IDS  # name -> message
cdef list MESSAGE_NAMES  # message -> name
cdef list FIELD_NUMBERS  # message -> {name: number}
cdef list FIELD_NAMES  # message -> {number: name}


cdef inline const Spec* spec_of(int message, const Field* field) noexcept nogil:
    """Return the field's entry, or NULL if protobuf would keep it as an unknown field."""
    if field.number >= MAX_FIELDS:
        return NULL
    cdef const Spec* spec = &SPECS[message][field.number]
    if spec.kind == UNKNOWN:
        return NULL
    if field.wire_type != spec.wire_type:
        # A list of numbers may always be packed.
        return spec if field.wire_type == DELIMITED and spec.repeated else NULL
    if spec.kind == ENUM and <uint32_t>field.value > spec.last_value:
        return NULL
    return spec
