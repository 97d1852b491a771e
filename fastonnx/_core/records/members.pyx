"""Maps the public names and values of records to the schema's, and checks what users set."""

cimport cython
from cpython.long cimport PyLong_AsLongLongAndOverflow
from cpython.number cimport PyNumber_Index
from libc.stdint cimport INT32_MAX, INT32_MIN

from fastonnx._core.schema.fields cimport MAX_MESSAGES
from fastonnx._core.schema.table cimport (
    BYTES, FIELD_NUMBERS, FLOAT, INT64, MESSAGE, MESSAGE_IDS, MESSAGE_NAMES, SPECS, STRING, Spec,
)

from fastonnx._core.records.record import plain_record, register
from fastonnx._mappings import ReadOnly

cdef list MEMBERS = [{} for _ in range(MAX_MESSAGES)]
cdef object EMPTY = ReadOnly({})


@cython.final
cdef class Member:
    """A read-only attribute of a record class that shows one field.

    Args:
        default: What an absent field reads as. Setting it leaves the field out.
        explicit: Write the default too.
        load: Turns the field's value into the public one.
        store: Turns what a user gives into the field's value.
    """

    def __init__(self, str wire_name, default=None, *, explicit=False, load=None, store=None):
        self.explicit = explicit or default is None
        self.wire_name, self.default, self.load, self.store = wire_name, default, load, store

    def __get__(self, record, owner):
        return self if record is None else self.read(record)

    def __set__(self, record, value):
        raise AttributeError(f"a {type(record).__name__} is immutable; use replace()")

    def __class_getitem__(cls, item):
        return cls

    cdef object read(self, Record record):
        if record.cache is None:
            record.cache = {}
        cache = record.cache
        if self in cache:
            return cache[self]
        value = record._get(self.wire_name)
        if value is None:
            value = self.default
        elif self.load is not None:
            value = self.load(value)
        return cache.setdefault(self, value)

    cdef object lower(self, int message, str name, object value):
        if self.store is not None:
            value = self.store(value)
        if value is None and self.default is None:
            number = (<dict>FIELD_NUMBERS[message])[self.wire_name]
            return () if SPECS[message][<int>number].repeated else None
        value = check_value(message, (<dict>FIELD_NUMBERS[message])[self.wire_name], name, value)
        return value if self.explicit or value != self.default else None


def define(str message, type cls, **members):
    """Have `cls` stand for a message. `replace` takes its `Member`s, and these further ones."""
    register(message, cls)
    declared = {
        name: value for name, value in vars(cls).items()
        if isinstance(value, Member) and not name.startswith("_")
    }
    MEMBERS[MESSAGE_IDS[message]] = declared | members


cpdef build(Record record, str message, dict fields):
    """Fill a new record from public names and values."""
    if record.edits is not None or record.structure is not None:
        raise TypeError(f"a {type(record).__name__} is immutable; use replace()")
    record.message = MESSAGE_IDS[message]
    record.edits = lower_all(record, fields)


cpdef Record replaced(Record record, dict fields):
    """Return a copy of a record with public names set to new values."""
    return record._edit(lower_all(record, fields))


cdef dict lower_all(Record record, dict fields):
    cdef dict members = MEMBERS[record.message], edits = {}
    cdef Member member
    for name, value in fields.items():
        member = members.get(name)
        if member is None:
            raise TypeError(
                f"a {type(record).__name__} has no field {name!r}; "
                f"it has {', '.join(sorted(members))}"
            )
        edits[member.wire_name] = member.lower(record.message, name, value)
    return edits


cpdef object checked(str message, str wire_name, object value):
    """Return a value as a field holds it, or raise if it cannot."""
    cdef int known = MESSAGE_IDS[message]
    return check_value(known, FIELD_NUMBERS[known][wire_name], wire_name, value)


cdef object check_value(int message, unsigned number, str name, object value):
    cdef const Spec* spec = &SPECS[message][number]
    if not spec.repeated:
        return check_entry(spec, name, value)
    if isinstance(value, (str, bytes)):
        raise TypeError(f"{name} takes a sequence, not a single {type(value).__name__}")
    return tuple([check_entry(spec, name, entry) for entry in value])


cdef object check_entry(const Spec* spec, str name, object value):
    if spec.kind == MESSAGE:
        if isinstance(value, Record) and (<Record>value).message == spec.child:
            return value
        wanted = MESSAGE_NAMES[spec.child]
    elif spec.kind == STRING or spec.kind == BYTES:
        if isinstance(value, str):
            return value if type(value) is str else str.__str__(value)
        if isinstance(value, bytes):
            return value.decode("utf-8", "surrogateescape")
        wanted = "str"
    elif spec.kind == FLOAT:
        if type(value) is float or hasattr(value, "__float__"):
            return <float><double>value
        wanted = "float"
    elif type(value) is int and is_int32(value):
        return value
    elif hasattr(value, "__index__"):
        value = int(PyNumber_Index(value))
        bits = 64 if spec.kind == INT64 else 32
        if value.bit_length() >= bits and value != -(<object>1 << (bits - 1)):
            raise ValueError(f"{name} takes {bits}-bit integers, and {value} is not one")
        return value
    else:
        wanted = "int"
    raise TypeError(f"{name} takes {wanted}, not {type(value).__name__}")


cdef inline bint is_int32(object value) except -1:
    cdef int overflow
    cdef long long number = PyLong_AsLongLongAndOverflow(value, &overflow)
    return not overflow and INT32_MIN <= number <= INT32_MAX


def pairs(str wire_name, str message="StringStringEntry", str key="key", str value="value"):
    """Return a `Member` that shows a list of keys and values as a mapping. The last key wins."""
    absent = "" if message == "StringStringEntry" else 0

    def load(tuple entries):
        cdef Record entry
        if not entries:
            return EMPTY
        return ReadOnly({entry._get(key) or "": entry._get(value) or absent for entry in entries})

    def make_entry(pair):
        fields = {name: checked(message, name, part) for name, part in zip((key, value), pair)}
        return plain_record(message, **fields)

    def store(mapping):
        return [make_entry(pair) for pair in dict(mapping or ()).items()]

    return Member(wire_name, load=load, store=store)
