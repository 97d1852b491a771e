"""Decodes the fields that hold numbers, text or payloads, by protobuf's rules."""


cdef bint find_last(Reader reader, int message, unsigned number, Field* found) noexcept nogil:
    """Find the record of a singular field that counts: the last, unless its oneof moved on."""
    cdef Field field
    cdef const Spec* spec
    cdef bint present = False, oneof = SPECS[message][number].oneof
    while next_field(&reader, &field):
        if field.number == number or oneof:
            spec = spec_of(message, &field)
            if spec != NULL and (field.number == number or spec.oneof):
                present = field.number == number
                found[0] = field
    return present


cdef object scalar(Structure structure, const Spec* spec, const Field* field):
    if spec.kind == STRING:
        return structure.shared_text(field.start, field.end)
    if spec.kind != BYTES:
        return number_of(spec, field.value)
    if spec.payload:
        return structure.payload(field.start, field.end)
    return structure.text(field.start, field.end)


cdef tuple scalars(Structure structure, Reader reader, int message, unsigned number):
    """Return a list field's entries, packed or not, in order."""
    cdef Field field
    cdef const Spec* spec = &SPECS[message][number]
    cdef Py_ssize_t done = 0
    cdef int64_t pos
    cdef uint64_t bits
    cdef tuple entries = untracked_tuple(count_scalars(reader, spec, number))
    while done < len(entries) and next_field(&reader, &field):
        if field.number != number:
            continue
        if field.wire_type == spec.wire_type:
            put(entries, done, scalar(structure, spec, &field))
            done += 1
        elif field.wire_type == DELIMITED:
            pos = field.start
            while pos < field.end:
                pos += read_packed(reader.data, pos, field.end, spec, &bits)
                put(entries, done, number_of(spec, bits))
                done += 1
    return entries


cdef inline Py_ssize_t count_scalars(Reader reader, const Spec* spec, unsigned number) noexcept:
    cdef Field field
    cdef Py_ssize_t count = 0
    cdef int64_t pos
    cdef uint64_t bits
    while next_field(&reader, &field):
        if field.number != number:
            continue
        if field.wire_type == spec.wire_type:
            count += 1
        elif field.wire_type == DELIMITED:
            pos = field.start
            while pos < field.end:
                pos += read_packed(reader.data, pos, field.end, spec, &bits)
                count += 1
    return count


cdef inline int read_packed(
    const uint8_t* data, int64_t pos, int64_t end, const Spec* spec, uint64_t* bits
) noexcept:
    """Read an entry of a run that the structure pass has checked, and return its size."""
    if spec.wire_type == VARINT:
        return read_varint(data, pos, end, bits)
    bits[0] = 0
    memcpy(bits, data + pos, 4)  # outside a payload, only floats have a fixed size
    return 4


cdef tuple payload_runs(Structure structure, Reader reader, int message, unsigned number):
    """Return a typed data field as packed runs, gathering entries that stand alone into runs."""
    return gather_runs(structure, reader, &SPECS[message][number], number, False)


cdef tuple nearest_runs(Structure structure, Reader reader, unsigned number):
    """Like `payload_runs`, but take short runs from the structure, sparing the file a fault."""
    return gather_runs(structure, reader, &SPECS[<int>TENSOR][number], number, True)


cdef tuple gather_runs(
    Structure structure, Reader reader, const Spec* spec, unsigned number, bint nearest
):
    cdef Field field
    cdef Block loose = None
    cdef list runs = []
    cdef bint more = True
    while more:
        more = next_field(&reader, &field)
        if more and field.number != number:
            continue
        if more and field.wire_type == spec.wire_type:
            loose = loose if loose is not None else Block()
            loose.append(structure.data + field.start, field.end - field.start)
        elif not more or (field.wire_type == DELIMITED and field.value):
            if loose is not None and loose.size:
                memory = loose.seal()
                runs.append(payload_at(memory, 0, memory.size))
            if more and nearest and not structure.is_hole(field.start, field.end):
                runs.append(payload_at(structure.memory, field.start, field.end - field.start))
            elif more:
                runs.append(structure.payload(field.start, field.end))
    return tuple(runs)


cdef inline object number_of(const Spec* spec, uint64_t bits):
    cdef float single
    if spec.kind == INT64:
        return <int64_t>bits
    if spec.kind == FLOAT:
        memcpy(&single, &bits, 4)
        return single
    return <int32_t>bits
