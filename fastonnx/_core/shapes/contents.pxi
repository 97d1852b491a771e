# Reads the elements of small tensors, without numpy.

cdef enum:
    MAX_AT_HAND = 64  # elements that are read before a rule asks, if they lie in the structure
    FEW_FLOATS = 8  # more are a bias or the like, whose elements few rules ask for
    MAX_INTEGERS = 4096

cdef enum:
    FLOAT = 1
    UINT8 = 2
    INT8 = 3
    UINT16 = 4
    INT16 = 5
    INT32 = 6
    INT64 = 7
    BOOL = 9
    DOUBLE = 11
    UINT32 = 12
    UINT64 = 13


cpdef bint is_small(shape) except -1:
    """Tell whether a result of this shape has its elements followed."""
    cdef int64_t length, count = 1
    for size in shape:
        if type(size) is not int or not 0 <= (length := clamped(size)) <= MAX_AT_HAND:
            return False
        count *= length or 1  # rules count along the other axes of an empty tensor too
        if count > MAX_AT_HAND:
            return False
    return True


cdef inline int64_t clamped(number) except? -1:
    """Return a Python integer as a C one, or the nearest that there is."""
    cdef int overflow
    cdef int64_t value = PyLong_AsLongLongAndOverflow(number, &overflow)
    return overflow * INT64_MAX if overflow else value


cpdef list gathered(elements, shape, picks):
    """Return the elements at the product of some positions along each axis."""
    cdef list offsets = [0]
    cdef Py_ssize_t axis
    if len(shape) != len(picks):
        raise ValueError
    for axis, size in enumerate(shape):
        offsets = [offset * size + position for offset in offsets for position in picks[axis]]
    return [elements[offset] for offset in offsets]


cdef int element_size(int dtype) noexcept:
    """Return 0 for a type whose elements are not followed."""
    if dtype in (UINT8, INT8, BOOL):
        return 1
    if dtype in (UINT16, INT16):
        return 2
    return 4 if dtype in (FLOAT, INT32, UINT32) else 8 if dtype in (INT64, DOUBLE, UINT64) else 0


cdef Fact tensor_fact(object stored):
    if not isinstance(stored, Tensor):  # a sparse one, which nodes see as dense
        shape = stored.shape
        return new_fact(stored.dtype, shape if min(shape, default=0) >= 0 else None)
    cdef Tensor tensor = <Tensor>stored
    cdef int64_t count = 1, size
    try:
        tensor.decode()
    except OnnxError:
        return new_fact(0, None)
    cdef Fact fact = new_fact(tensor._dtype, tensor._shape)
    for size in tensor._shape:
        if size < 0:
            return new_fact(fact.dtype, None)
        count = min(count * min(size, MAX_INTEGERS + 1), MAX_INTEGERS + 1)
    if element_size(fact.dtype) == 0:
        return fact
    cdef bint is_float = fact.dtype in (FLOAT, DOUBLE)
    if count <= (FEW_FLOATS if is_float else MAX_AT_HAND) and is_at_hand(tensor):
        fact.elements = stored_elements(tensor)
    elif count <= (MAX_AT_HAND if is_float else MAX_INTEGERS):
        fact.source = tensor
    return fact


cdef bint write_key(Tensor tensor, Block key) except -1:
    """Write the bytes that an unchanged tensor has in the structure, but for its name."""
    if tensor.edits is not None or tensor.more_spans is not None:
        return False
    cdef Reader reader = tensor.reader()
    cdef Field field
    cdef bint is_whole = is_at_hand(tensor)
    cdef uint8_t* data = scratch(key, MAX_KEY_BYTES)
    data[0], key.size = is_whole, 1
    while next_field(&reader, &field):
        if field.number != TENSOR_NAME and (
            is_whole or field.number == TENSOR_DIMS or field.number == TENSOR_DATA_TYPE
        ):
            if field.end - field.head > MAX_KEY_BYTES - key.size:
                return False
            memcpy(data + key.size, reader.data + field.head, field.end - field.head)
            key.size += field.end - field.head
    return True


cdef bint is_at_hand(Tensor tensor) noexcept:
    if tensor.edits is not None or tensor.is_external or tensor.more_spans is not None:
        return False
    cdef Structure structure = tensor.structure
    cdef Py_ssize_t hole = structure.holes_before(tensor.span.start)
    return hole == structure.hole_count or structure.holes[hole].pos >= tensor.span.end


cdef tuple stored_elements(Tensor tensor):
    """Return a small tensor's elements, or None if they cannot be read."""
    cdef int dtype = tensor._dtype, size = element_size(dtype)
    cdef int64_t count = tensor.size
    cdef Field field
    cdef Payload payload
    cdef Memory memory
    cdef list found = []
    cdef unsigned number = (
        TENSOR_FLOAT_DATA if dtype == FLOAT else TENSOR_DOUBLE_DATA if dtype == DOUBLE
        else TENSOR_INT64_DATA if dtype == INT64
        else TENSOR_UINT64_DATA if dtype in (UINT32, UINT64) else TENSOR_INT32_DATA
    )
    if tensor.is_segment:
        return None
    try:
        if is_at_hand(tensor) and find_last(tensor.reader(), TENSOR, TENSOR_RAW_DATA, &field):
            if field.end - field.start != count * size:
                return None
            unpack(tensor.structure.data + field.start, count * size, dtype, size, found)
            return tuple(found)
        payload = tensor.stored(tensor.spec())
        if payload is not None:
            runs = (payload,)
        elif tensor.edits is None:
            runs = nearest_runs(tensor.structure, tensor.reader(), number)
        else:
            runs = tensor.field(number)
        if sum([run.length for run in runs]) > 10 * count:
            return None
        for run in runs:
            memory = run.open()
            fixed = payload is not None or dtype in (FLOAT, DOUBLE)
            unpack(memory.data, memory.size, dtype, size if fixed else 0, found)
    except (OnnxError, OSError):
        return None
    return tuple(found) if len(found) == count else None


cdef int unpack(const uint8_t* data, int64_t end, int dtype, int size, list found) except -1:
    """Append elements that take `size` bytes each, or that are varints if it is 0."""
    cdef int64_t pos = 0
    cdef uint64_t bits
    cdef uint32_t half
    cdef float single
    cdef double wide
    cdef int used
    while pos + max(size, 1) <= end:
        bits, used = 0, size
        if size:
            memcpy(&bits, data + pos, size)
        else:
            used = read_varint(data, pos, end, &bits)
            if used <= 0:
                break
        pos += used
        if dtype == FLOAT:
            half = <uint32_t>bits
            memcpy(&single, &half, 4)
            found.append(single)
        elif dtype == DOUBLE:
            memcpy(&wide, &bits, 8)
            found.append(wide)
        elif dtype == UINT64:
            found.append(bits)
        else:
            found.append(
                <int64_t>bits if dtype == INT64 else <int64_t><int32_t>bits if dtype == INT32
                else <int64_t><uint32_t>bits if dtype == UINT32
                else <int64_t><int16_t>bits if dtype == INT16
                else <int64_t><uint16_t>bits if dtype == UINT16
                else <int64_t><int8_t>bits if dtype == INT8
                else <int64_t><uint8_t>bits if dtype == UINT8 else <int64_t>(<uint8_t>bits != 0)
            )
    return 0
