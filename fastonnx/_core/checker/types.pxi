"""The rules for types. Those of the *interface*, the main graph's inputs and outputs, are more."""


cdef int check_value_type(Checker checker, Reader value_info, bint interface, Use use) except -1:
    cdef Message type = child(value_info, VALUE_INFO_TYPE)
    if type is None and interface:
        return checker.add("missing-type", position(value_info), {"what": "type"})
    return check_type(checker, type, interface, use)


cdef inline bint is_plainly_typed(Checker checker, Reader value_info) noexcept:
    """Accept, at a glance, the usual inner value: a name, and a tensor type that is in order."""
    cdef Name name
    if checker.reads_whole_types or not next_is(&value_info, VALUE_INFO_NAME, &name):
        return False
    if not (enters(&value_info, VALUE_INFO_TYPE) and enters(&value_info, TYPE_TENSOR_TYPE)):
        return False
    cdef const uint8_t* at = value_info.data + value_info.pos
    value_info.pos += 2
    if value_info.pos > value_info.end or at[0] != (TENSOR_TYPE_ELEM_TYPE << 3 | VARINT):
        return False
    if not checker.takes_type(at[1], AS_INDEX):
        return False
    return value_info.pos == value_info.end or enters(&value_info, TENSOR_TYPE_SHAPE)


cdef inline bint enters(Reader* reader, unsigned number) noexcept:
    """Step into a message if that is all that is left to read."""
    cdef Name inner
    if not next_is(reader, number, &inner) or reader.pos != reader.end:
        return False
    reader.pos -= inner.size
    return True


cdef int check_type(Checker checker, Message type, bint interface, Use use) except -1:
    cdef bint whole = interface  # only the outermost type must be complete
    cdef unsigned kind, number
    cdef int code
    cdef Reader rest
    cdef Field field
    cdef Message case
    while type is not None:
        if checker.reads_whole_types and find_last(type.reader, TYPE, TYPE_DENOTATION, &field):
            checker.refuses("denotations", field.head)
        kind = last_case(type.reader, &rest)
        if kind == 0:
            return checker.add("missing-type", type.pos, {"what": "type"}) if whole else 0
        case = child(rest, kind)
        if whole and not takes_kind(checker, kind, case.pos):
            return 0
        if kind == TYPE_OPAQUE_TYPE:
            if whole and string_of(case.reader, OPAQUE_TYPE_NAME).size == 0:
                checker.add("missing-type", case.pos, {"what": "name for its opaque type"})
            return 0
        if kind != TYPE_SEQUENCE_TYPE and kind != TYPE_OPTIONAL_TYPE:
            code, number = 0, MAP_TYPE_KEY_TYPE if kind == TYPE_MAP_TYPE else TENSOR_TYPE_ELEM_TYPE
            if find_last(case.reader, SPECS[<int>TYPE][kind].child, number, &field):
                code = <int32_t>field.value
            if code:
                checker.accepts_type(code, use, case.pos)
            elif whole:
                what = "key type" if kind == TYPE_MAP_TYPE else "element type"
                return checker.add("missing-type", case.pos, {"what": what})
            if kind != TYPE_MAP_TYPE:
                if interface or checker.reads_whole_types:
                    check_shape(checker, case, interface, whole)
                return 0
        number = MAP_TYPE_VALUE_TYPE if kind == TYPE_MAP_TYPE else SEQUENCE_TYPE_ELEM_TYPE
        type = child(case.reader, number)
        if type is None and whole:
            checker.add("missing-type", case.pos, {"what": "type for what it holds"})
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


cdef int takes_kind(Checker checker, unsigned kind, int64_t pos) except -1:
    kinds = checker.profile.interface_types
    name = FIELD_NAMES[TYPE][kind].removesuffix("_type")
    if kinds is None or name in kinds:
        return True
    checker.add("refused-interface", pos, {"kind": name})
    return False


cdef int check_shape(Checker checker, Message tensor, bint interface, bint required) except -1:
    cdef Message shape = child(tensor.reader, TENSOR_TYPE_SHAPE)
    if shape is None:
        return checker.add("missing-shape", tensor.pos) if required else 0
    cdef Entries dims = entries_of(shape.reader, TENSOR_SHAPE_DIM)
    cdef Reader dim
    cdef Field field
    cdef int64_t rank = 0
    sizes = checker.profile.interface_dims if interface else None
    max_rank = checker.profile.max_interface_rank
    while next_entry(&dims, &dim):
        rank += 1
        if checker.reads_whole_types and find_last(dim, DIMENSION, DIMENSION_DENOTATION, &field):
            checker.refuses("denotations", field.head)
        if sizes is not None and find_last(dim, DIMENSION, DIMENSION_DIM_VALUE, &field):
            size, (low, high) = <int64_t>field.value, sizes
            if not low <= size <= high:
                checker.add("refused-dim", position(dim), {"size": size, "low": low, "high": high})
    if not interface:
        checker.accepts_rank(rank, shape.pos)
    elif max_rank is not None and rank > max_rank:
        checker.add("refused-rank", shape.pos, {"rank": rank, "limit": max_rank})
    return 0
