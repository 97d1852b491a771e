"""The rules for dense and sparse tensors. A tensor gets one finding at most."""

cdef struct Encoding:
    int bits
    int entries  # for each element: 2 if it is complex
    TypedField typed

cdef struct Stored:
    int dtype
    uint32_t fields  # those that hold data, as bits
    int64_t raw_size  # -1 if raw_data is absent
    bint external
    bint segmented
    bint has_entries  # in external_data

cdef int BOOL = DataType.BOOL, INT64 = DataType.INT64
cdef Encoding ENCODINGS[<int>MAX_DATA_TYPES]


cdef fill_encodings():
    for dtype, storage in STORAGE.items():
        if dtype is DataType.BOOL:
            low, high = 0, 1
        elif storage.bits in (2, 4):  # an entry is a packed byte
            low, high = 0, 0xFF
        elif storage.bits >= 64:
            low, high = INT64_MIN, INT64_MAX
        elif storage.numpy_name.startswith("int"):
            low, high = -(1 << storage.bits - 1), (1 << storage.bits - 1) - 1
        else:
            low, high = 0, (1 << storage.bits) - 1
        ENCODINGS[<int>dtype] = Encoding(
            storage.bits,
            1 + storage.numpy_name.startswith("complex"),
            TypedField(FIELD_NUMBERS[TENSOR][storage.typed_field], low, high),
        )


fill_encodings()


cdef tuple check_tensor(Checker checker, Reader tensor):
    """Return the shape of a sound tensor, or None."""
    cdef int64_t count, pos = position(tensor)
    cdef Stored stored = read_stored(checker, tensor)
    cdef tuple shape = checked_shape(checker, tensor, TENSOR, TENSOR_DIMS)
    if shape is None:
        return None
    if stored.dtype == 0:
        checker.add("missing-dtype", pos)
        return None
    if stored.external and checker.refuses("external_data", pos):
        return None
    if stored.has_entries and not stored.external and checker.refuses("stale_external_data", pos):
        return None
    if not checker.accepts_rank(len(shape), pos):
        return None
    if not checker.accepts_type(stored.dtype, AS_INDEX if len(shape) <= 1 else ANYWHERE, pos):
        return None
    count = element_count(shape)
    if stored.segmented:
        count = segment_count(checker, child(tensor, TENSOR_SEGMENT), count)
    if count < 0 or not has_one_place(checker, &stored, pos):
        return None
    if stored.external:
        checker.external.add(pos)
        return shape
    return shape if has_right_size(checker, tensor, &stored, shape, count) else None


cdef Stored read_stored(Checker checker, Reader reader) noexcept:
    cdef Stored stored = Stored(0, 0, -1, False, False, False)
    cdef Field field
    while next_known(&reader, TENSOR, &field):
        if field.number == TENSOR_DATA_TYPE:
            stored.dtype = <int32_t>field.value
        elif field.number == TENSOR_RAW_DATA:
            stored.raw_size = checker.structure.length(field.start, field.end)
        elif field.number == TENSOR_DATA_LOCATION:
            stored.external = <int32_t>field.value
        elif field.number == TENSOR_EXTERNAL_DATA:
            stored.has_entries = True
        elif field.number == TENSOR_SEGMENT:
            stored.segmented = True
        elif field.number == TENSOR_STRING_DATA:
            stored.fields |= 1U << field.number
        elif SPECS[<int>TENSOR][field.number].payload:
            # An empty run is padding.
            if field.wire_type != DELIMITED or field.value:
                stored.fields |= 1U << field.number
    # Even an empty raw_data hides a typed field from readers.
    if stored.raw_size > 0 or (stored.raw_size == 0 and stored.fields):
        stored.fields |= 1U << TENSOR_RAW_DATA
    return stored


cdef tuple checked_shape(Checker checker, Reader reader, int message, unsigned number):
    cdef tuple shape = scalars(checker.structure, reader, message, number)
    # The index pass counts axes record by record, and merged records add up.
    if reader.more_count and len(shape) > checker.structure.limits.max_rank:
        checker.add("rank-limit", position(reader), {"limit": checker.structure.limits.max_rank})
    elif element_count(shape) < 0:
        checker.add("bad-shape", position(reader), {"shape": list(shape)})
    else:
        return shape
    return None


cdef int64_t segment_count(Checker checker, Message segment, int64_t size) except -2:
    cdef Field first, last
    if checker.refuses("segments", segment.pos):
        return -1
    if not (
        find_last(segment.reader, SEGMENT, SEGMENT_BEGIN, &first)
        and find_last(segment.reader, SEGMENT, SEGMENT_END, &last)
    ):
        checker.add("open-segment", segment.pos)
        return -1
    cdef int64_t begin = <int64_t>first.value, end = <int64_t>last.value
    if 0 <= begin <= end <= size:
        return end - begin
    checker.add("bad-segment", segment.pos, {"begin": begin, "end": end, "size": size})
    return -1


cdef int has_one_place(Checker checker, const Stored* stored, int64_t pos) except -1:
    cdef const Encoding* encoding = &ENCODINGS[stored.dtype]
    cdef uint32_t fields = stored.fields | <uint32_t>stored.external << TENSOR_DATA_LOCATION
    cdef uint32_t allowed = 1U << encoding.typed.number
    if encoding.bits:
        allowed |= 1U << TENSOR_RAW_DATA | 1U << TENSOR_DATA_LOCATION
    if fields & (fields - 1):
        checker.add("ambiguous-payload", pos, {"places": places(fields)})
    elif fields & ~allowed:
        facts = {"found": places(fields), "needed": places(1U << encoding.typed.number)}
        checker.add("misplaced-payload", pos, facts | {"dtype": DataType(stored.dtype)})
    else:
        return True
    return False


cdef str places(uint32_t fields):
    cdef int number
    return " and ".join([
        "an external file" if number == TENSOR_DATA_LOCATION else FIELD_NAMES[TENSOR][number]
        for number in range(MAX_FIELDS) if fields >> number & 1
    ])


cdef int has_right_size(
    Checker checker, Reader tensor, const Stored* stored, tuple shape, int64_t count
) except -1:
    cdef const Encoding* encoding = &ENCODINGS[stored.dtype]
    cdef int64_t found, needed = packed_size(count, encoding.bits)
    cdef unsigned number = encoding.typed.number
    if stored.raw_size >= 0 and encoding.bits:
        number, found, unit = TENSOR_RAW_DATA, stored.raw_size, "bytes"
        if found == needed and (
            checker.profile.check_raw_bools if stored.dtype == BOOL
            else encoding.bits == 6 and count % 4
        ):
            checker.padded.add(position(tensor))
    else:
        found, unit = count_typed(checker, tensor, stored.dtype, &encoding.typed), "entries"
        if encoding.bits != 2 and encoding.bits != 4:
            needed = count * encoding.entries
    if found >= 0 and found != needed:
        facts = {
            "dtype": DataType(stored.dtype), "shape": list(shape), "needed": needed,
            "found": found, "unit": unit, "field": FIELD_NAMES[TENSOR][number],
        }
        checker.add("payload-size", position(tensor), facts)
    return found == needed


cdef int check_sparse(Checker checker, Reader sparse) except -1:
    cdef int64_t pos = position(sparse)
    cdef Message values = child(sparse, SPARSE_TENSOR_VALUES)
    cdef Message indices = child(sparse, SPARSE_TENSOR_INDICES)
    if checker.refuses("sparse_tensors", pos):
        return 0
    if values is None:
        return checker.add("bad-sparse", pos, {"problem": "has no values"})
    shape = checked_shape(checker, sparse, SPARSE_TENSOR, SPARSE_TENSOR_DIMS)
    counts = check_tensor(checker, values.reader)
    index_shape = () if indices is None else check_tensor(checker, indices.reader)
    if shape is None or counts is None or index_shape is None:
        return 0
    if not shape or 0 in shape:
        return checker.add("empty-sparse", pos, {"shape": list(shape)})
    if len(counts) != 1:
        return checker.add("bad-sparse", pos, {"problem": "needs values of rank 1"})
    count, rank = counts[0], len(shape)
    if indices is None and count == 0:
        return 0
    if index_shape != (count,) and index_shape != (count, rank):
        problem = f"needs indices of shape [{count}] or [{count}, {rank}]"
        return checker.add("bad-sparse", pos, {"problem": problem})
    cdef Stored stored = read_stored(checker, indices.reader)
    if stored.dtype != INT64:
        problem = f"has indices of type {DataType(stored.dtype)}, not INT64"
        return checker.add("bad-sparse", pos, {"problem": problem})
    if stored.segmented:
        return checker.add("bad-sparse", pos, {"problem": "has only a segment of its indices"})
    if count:
        checker.sparse.add(pos)
    return 0
