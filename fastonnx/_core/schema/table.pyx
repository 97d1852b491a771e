"""Lays the schema out as C arrays."""

from fastonnx._core.schema.fields cimport GROUP
from fastonnx._core.wire.cursor cimport FIXED32, FIXED64, VARINT

from fastonnx._core.schema.messages import MESSAGES

MESSAGE_NAMES = list(MESSAGES)
MESSAGE_IDS = {name: message for message, name in enumerate(MESSAGE_NAMES)}
FIELD_NAMES = [
    {number: field.name for number, field in fields.items()} for fields in MESSAGES.values()
]
FIELD_NUMBERS = [{name: number for number, name in names.items()} for names in FIELD_NAMES]


cdef fill_specs():
    cdef Spec* spec
    cdef int message, number
    scalars = {
        "int32": (INT32, VARINT),
        "int64": (INT64, VARINT),
        "uint64": (UINT64, VARINT),
        "enum": (ENUM, VARINT),
        "float": (FLOAT, FIXED32),
        "double": (DOUBLE, FIXED64),
        "string": (STRING, DELIMITED),
        "bytes": (BYTES, DELIMITED),
    }
    for message, fields in enumerate(MESSAGES.values()):
        for number, field in fields.items():
            spec = &SPECS[message][number]
            spec.kind, spec.wire_type = scalars.get(field.kind, (MESSAGE, DELIMITED))
            spec.child = MESSAGE_IDS.get(field.kind, GROUP)
            spec.last_value = field.last_value
            spec.repeated = field.repeated
            spec.oneof = field.oneof
            spec.payload = field.payload
            spec.axes = field.name in ("dim", "dims")


cdef void find_routes() noexcept:
    cdef int target, message, number
    cdef const Spec* spec
    cdef bint grew
    for target in range(MAX_MESSAGES):
        grew = True
        while grew:
            grew = False
            for message in range(MAX_MESSAGES):
                for number in range(MAX_FIELDS):
                    spec = &SPECS[message][number]
                    if spec.kind == MESSAGE and not ROUTES[target][message] >> number & 1:
                        if spec.child == target or ROUTES[target][spec.child]:
                            ROUTES[target][message] |= 1U << number
                            grew = True


fill_specs()
find_routes()
