"""The rules for dense and sparse tensors. A tensor gets one finding at most."""

cdef struct Encoding:
    int bits
    int entries  # for each element: 2 if it is complex
    TypedField typed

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


cdef inline int check_tensor(Checker checker, Reader tensor, const TensorHead* head) except -1:
    """Tell whether a tensor is sound."""
    return is_plain_tensor(checker, tensor, head) or examine_tensor(checker, tensor, head)


cdef inline bint is_plain_tensor(Checker checker, Reader tensor, const TensorHead* head) noexcept:
    """Accept, at a glance, the usual tensor: numbers of whole bytes, all in raw_data."""
    if head.typed or head.external or head.has_entries or head.segmented or tensor.more_count:
        return False
    if head.count < 0 or head.raw.start < 0 or head.rank > checker.max_inner_rank:
        return False
    if head.dtype == BOOL or not checker.takes_type(head.dtype, ANYWHERE):
        return False
    cdef int64_t size = ENCODINGS[head.dtype].bits // 8
    return size and checker.structure.length(head.raw.start, head.raw.end) == head.count * size


cdef int examine_tensor(Checker checker, Reader tensor, const TensorHead* head) except -1:
    cdef int64_t count = head.count, pos = position(tensor)
    if count < 0 or tensor.more_count:
        if checked_shape(checker, tensor, TENSOR, TENSOR_DIMS) is None:
            return False
    if head.dtype == 0:
        checker.add("missing-dtype", pos)
        return False
    if head.external and checker.refuses("external_data", pos):
        return False
    if head.has_entries and not head.external and checker.refuses("stale_external_data", pos):
        return False
    if not checker.accepts_rank(head.rank, pos):
        return False
    if not checker.accepts_type(head.dtype, AS_INDEX if head.rank <= 1 else ANYWHERE, pos):
        return False
    if head.segmented:
        count = segment_count(checker, child(tensor, TENSOR_SEGMENT), count)
    if count < 0 or not has_one_place(checker, head, pos):
        return False
    if head.external:
        checker.external.add(pos)
        return True
    return has_right_size(checker, tensor, head, count)


cdef tuple sound_shape(Checker checker, Reader tensor, TensorHead* head):
    """Check a tensor, and return its shape unless it is at fault."""
    read_head(tensor, head)
    return shape_of(checker, tensor) if check_tensor(checker, tensor, head) else None


cdef tuple shape_of(Checker checker, Reader tensor):
    return scalars(checker.structure, tensor, TENSOR, TENSOR_DIMS)


cdef tuple checked_shape(Checker checker, Reader reader, int message, unsigned number):
    cdef tuple shape = scalars(checker.structure, reader, message, number)
    # The structure pass counts axes record by record, and merged records add up.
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


cdef int has_one_place(Checker checker, const TensorHead* head, int64_t pos) except -1:
    cdef const Encoding* encoding = &ENCODINGS[head.dtype]
    cdef uint32_t fields = head.typed | <uint32_t>head.external << TENSOR_DATA_LOCATION
    cdef uint32_t allowed = 1U << encoding.typed.number
    # Even an empty raw_data hides a typed field from readers.
    if head.raw.end > head.raw.start or (head.raw.start >= 0 and head.typed):
        fields |= 1U << TENSOR_RAW_DATA
    if encoding.bits:
        allowed |= 1U << TENSOR_RAW_DATA | 1U << TENSOR_DATA_LOCATION
    if fields & (fields - 1):
        checker.add("ambiguous-payload", pos, {"places": places(fields)})
    elif fields & ~allowed:
        facts = {"found": places(fields), "needed": places(1U << encoding.typed.number)}
        checker.add("misplaced-payload", pos, facts | {"dtype": DataType(head.dtype)})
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
    Checker checker, Reader tensor, const TensorHead* head, int64_t count
) except -1:
    cdef const Encoding* encoding = &ENCODINGS[head.dtype]
    cdef int64_t found, needed = packed_size(count, encoding.bits)
    cdef unsigned number = encoding.typed.number
    if head.raw.start >= 0 and encoding.bits:
        number, unit = TENSOR_RAW_DATA, "bytes"
        found = checker.structure.length(head.raw.start, head.raw.end)
        if found == needed and (
            checker.profile.check_raw_bools if head.dtype == BOOL
            else encoding.bits == 6 and count % 4
        ):
            checker.padded.add(position(tensor))
    else:
        found, unit = count_typed(checker, tensor, head.dtype, &encoding.typed), "entries"
        if encoding.bits != 2 and encoding.bits != 4:
            needed = count * encoding.entries
    if found >= 0 and found != needed:
        facts = {
            "dtype": DataType(head.dtype), "shape": list(shape_of(checker, tensor)),
            "needed": needed, "found": found, "unit": unit, "field": FIELD_NAMES[TENSOR][number],
        }
        checker.add("payload-size", position(tensor), facts)
    return found == needed


cdef int check_sparse(Checker checker, Reader sparse) except -1:
    cdef int64_t pos = position(sparse)
    cdef TensorHead head
    cdef Message values = child(sparse, SPARSE_TENSOR_VALUES)
    cdef Message indices = child(sparse, SPARSE_TENSOR_INDICES)
    if checker.refuses("sparse_tensors", pos):
        return 0
    if values is None:
        return checker.add("bad-sparse", pos, {"problem": "has no values"})
    shape = checked_shape(checker, sparse, SPARSE_TENSOR, SPARSE_TENSOR_DIMS)
    counts = sound_shape(checker, values.reader, &head)
    index_shape = () if indices is None else sound_shape(checker, indices.reader, &head)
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
    if head.dtype != INT64:
        problem = f"has indices of type {DataType(head.dtype)}, not INT64"
        return checker.add("bad-sparse", pos, {"problem": problem})
    if head.segmented:
        return checker.add("bad-sparse", pos, {"problem": "has only a segment of its indices"})
    if count:
        checker.sparse.add(pos)
    return 0
