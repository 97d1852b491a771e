"""Finds or replaces every record of one kind, wherever the schema lets it nest."""

from libc.stdint cimport uint32_t

from fastonnx._core.records.record cimport Record
from fastonnx._core.schema.fields cimport ATTRIBUTE, MAX_FIELDS, NODE
from fastonnx._core.schema.table cimport FIELD_NAMES, MESSAGE_IDS, ROUTES, SPECS
from fastonnx._core.wire.cursor cimport DELIMITED, Field, Reader, next_field, reader_over

from fastonnx import _faults


cdef extern from "Python.h":
    int Py_EnterRecursiveCall(const char* where) except *
    void Py_LeaveRecursiveCall()


cdef bint may_hold(Reader reader, int message, int target) noexcept:
    """Rule out, without making objects, the many nodes and attributes that hold no target."""
    cdef Field field
    cdef int child
    while next_field(&reader, &field):
        if field.number >= MAX_FIELDS or field.wire_type != DELIMITED:
            continue
        if ROUTES[target][message] >> field.number & 1:
            child = SPECS[message][field.number].child
            if child == target or child != ATTRIBUTE:
                return True
            if may_hold(reader_over(reader.data, field.start, field.end), child, target):
                return True
    return False


cdef uint32_t routes_from(Record record, int target) noexcept:
    cdef uint32_t routes = ROUTES[target][record.message]
    if routes and record.edits is None:
        if record.message == ATTRIBUTE:
            return routes & record.present()
        if record.message == NODE and not may_hold(record.reader(), NODE, target):
            return 0
    return routes


def find_all(Record root not None, str message, *, bint maybe_external=False):
    """Yield every `message` record below `root`, in file order, each before those inside it.

    `maybe_external` skips what lies unchanged in a file that has no external data.
    """
    cdef int number, target = MESSAGE_IDS[message]
    cdef uint32_t routes
    cdef Record record
    cdef list pending = [root]
    while pending:
        record = pending.pop()
        if maybe_external and record.edits is None and record.structure is not None:
            if not record.structure.has_external_data:
                continue
        if record.message == target and record is not root:
            yield record
        routes = routes_from(record, target)
        if routes == 0:
            continue
        for number in range(MAX_FIELDS - 1, 0, -1):
            if routes >> number & 1:
                value = record.field(number)
                if type(value) is tuple:
                    pending.extend(reversed(value))
                elif value is not None:
                    pending.append(value)


def children(Record record not None, str message):
    """Return the records just below one that are or may hold a `message`, each after its path."""
    cdef uint32_t routes = routes_from(record, MESSAGE_IDS[message])
    cdef int number
    found = []
    for number in range(MAX_FIELDS if routes else 0):
        if routes >> number & 1:
            name, value = FIELD_NAMES[record.message][number], record.field(number)
            if type(value) is tuple:
                found += [(f"{name}[{i}]", child) for i, child in enumerate(value)]
            elif value is not None:
                found.append((name, value))
    return found


def replace_all(Record root not None, str message, change):
    """Put `change(record)` in the place of every `message` record, `root` included.

    Inner records come first. For an entry of a list, `change` may return a tuple of any number
    of records. What it leaves alone is shared, and if that is everything, `root` comes back.
    """
    try:
        return replace_below(root, MESSAGE_IDS[message], change)
    except RecursionError:
        raise _faults.TOO_DEEP_TO_EDIT.error() from None


cdef object replace_below(Record record, int target, change):
    cdef uint32_t routes = routes_from(record, target)
    cdef int number
    cdef dict edits
    if routes:
        edits = {}
        Py_EnterRecursiveCall("")
        try:
            for number in range(MAX_FIELDS):
                if routes >> number & 1:
                    old = record.field(number)
                    if type(old) is tuple:
                        new = replace_entries(old, target, change)
                    else:
                        new = old if old is None else replace_below(old, target, change)
                    if new is not old:
                        edits[FIELD_NAMES[record.message][number]] = new
        finally:
            Py_LeaveRecursiveCall()
        if edits:
            record = record._edit(edits)
    return change(record) if record.message == target else record


cdef tuple replace_entries(tuple entries, int target, change):
    cdef list found = []
    cdef bint changed = False
    for old in entries:
        new = replace_below(old, target, change)
        changed |= new is not old
        if type(new) is tuple:
            found.extend(new)
        else:
            found.append(new)
    return tuple(found) if changed else entries
