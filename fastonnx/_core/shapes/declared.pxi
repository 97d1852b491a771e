# Reads declared types as facts whose axes are numbers, text or None.

cdef enum:
    MAX_NESTING = 32
    MAX_DECLARATIONS = 4  # that are heeded, of one value

cdef struct InfoParts:  # of a stored ValueInfo
    Name name
    int64_t start  # of the fields that hold its type
    int64_t end


cdef dict find_declarations(ShapeInferrer inferrer, Body body):
    cdef Index index = inferrer.index
    cdef dict found = {}
    cdef Record record = body.record, info
    cdef unsigned number = FUNCTION_VALUE_INFO if body.is_function else GRAPH_VALUE_INFO
    cdef Reader reader = record.reader()
    cdef Field field
    cdef int32_t value = 0
    cdef int64_t symbol
    cdef InfoParts parts
    if record.edits is not None and "value_info" in record.edits:
        for info in record.field(number):
            stated = (stated_fact(inferrer, info),)
            declare(index, body, declared_value(index, body, info, 0), stated, found)
        reader = reader_over(NULL, 0, 0)
    while next_field(&reader, &field):
        if field.number != number or field.wire_type != DELIMITED:
            continue
        parts = parts_of(reader_over(reader.data, field.start, field.end))
        symbol = symbol_after(index, parts.name, value)
        if symbol > 0:
            value = index.scopes.own(body.id, <int32_t>symbol)
            declare(index, body, value, stored_type(inferrer, record.structure, parts), found)
    rewired = (<Editor>index).rewired if isinstance(index, Editor) else ()
    for value, (node, info) in zip(index.results(body), body.outputs.items()):
        if info is not None and node not in rewired:
            declare(index, body, value, (stated_fact(inferrer, info),), found)
    for value, info in body.inputs.values():
        if info is not None and (body.control_flow_node >= 0 or index.weight(value) is not None):
            declare(index, body, value, (stated_fact(inferrer, info),), found)
    return found


cdef InfoParts parts_of(Reader info) noexcept:
    cdef InfoParts parts = InfoParts(Name(info.data, 0), 0, 0)
    cdef Field field
    while next_field(&info, &field):
        if field.number == VALUE_INFO_NAME and field.wire_type == DELIMITED:
            parts.name = Name(info.data + field.start, field.value)
        elif field.number == VALUE_INFO_TYPE and field.wire_type == DELIMITED:
            parts.start, parts.end = parts.start if parts.end else field.head, field.end
    return parts


cdef inline int64_t symbol_after(Index index, Name name, int32_t previous) noexcept:
    """Return a name's symbol, or -1. Declarations tend to come in the order of their values."""
    if previous + 1 < index.value_count:
        if same(name, index.scopes.symbols.name(index.values[previous + 1].symbol)):
            return index.values[previous + 1].symbol
    return index.scopes.symbols.find(name)


cdef int32_t declared_value(Index index, Body body, Record info, int32_t previous) except -1:
    if info.edits is not None:
        return index.find(body, info.name)
    cdef int64_t symbol = symbol_after(index, parts_of(info.reader()).name, previous)
    return 0 if symbol < 0 else index.scopes.find(body.id, <int32_t>symbol)


cdef int declare(Index index, Body body, int32_t value, tuple stated, dict found) except -1:
    if value and (<Fact>stated[0]).kind and index.values[value].body == body.id:
        known = <tuple>found.setdefault(value, stated)
        if known is not stated and len(known) < MAX_DECLARATIONS and stated[0] not in known:
            found[value] = stated + known
    return 0


cdef Fact stated_fact(ShapeInferrer inferrer, Record info):
    if info.edits is None and info.more_spans is None:
        return stored_type(inferrer, info.structure, parts_of(info.reader()))[0]
    cdef dict known = inferrer.edited_types
    key = Identity(info.field(VALUE_INFO_TYPE))
    if key not in known:
        known[key] = declared(info.field(VALUE_INFO_TYPE))
    return known[key]


cdef tuple stored_type(ShapeInferrer inferrer, Structure structure, InfoParts parts):
    """Declarations repeat, so the type of one is looked up by its bytes.

    It comes alone in a tuple, which the values that have no other declaration share.
    """
    cdef int64_t start = parts.start, end = parts.end
    cdef int64_t slot = inferrer.stored_types.slot(Name(structure.data + start, end - start))
    cdef Fact found
    if inferrer.stored_types.values[slot] is None:
        found = plain_tensor_type(structure, reader_over(structure.data, start, end))
        if found is None:
            found = declared(record_at(structure, VALUE_INFO, start, end).field(VALUE_INFO_TYPE))
        inferrer.stored_types.values[slot] = (found,)
        untrack(inferrer.stored_types.values[slot])
    return <tuple>inferrer.stored_types.values[slot]


cdef Fact plain_tensor_type(Structure structure, Reader info):
    """Read a tensor's type that is written in one piece and says no more. Else return None."""
    cdef Reader shape, axis
    cdef Field field
    cdef Fact fact = new_fact(0, None)
    if not (enter(&info, VALUE_INFO_TYPE) and enter(&info, TYPE_TENSOR_TYPE)):
        return None
    if not next_field(&info, &field):
        return None
    if field.number != TENSOR_TYPE_ELEM_TYPE or field.wire_type != VARINT:
        return None
    fact.dtype, shape, axes = <int32_t>field.value, info, []
    if not enter(&shape, TENSOR_TYPE_SHAPE):
        return None
    while next_field(&shape, &field):
        axis = reader_over(shape.data, field.start, field.end)
        if field.number != TENSOR_SHAPE_DIM or field.wire_type != DELIMITED:
            return None
        if not next_field(&axis, &field) or axis.pos != axis.end:
            return None
        if field.number == DIMENSION_DIM_VALUE and field.wire_type == VARINT:
            axes.append(<int64_t>field.value)
        elif field.number == DIMENSION_DIM_PARAM and field.wire_type == DELIMITED:
            axes.append(structure.shared_text(field.start, field.end))
        else:
            return None
    fact.shape, fact.is_all_stated = tuple(axes), True
    untrack(fact.shape)
    return fact


cdef inline bint enter(Reader* reader, unsigned number) noexcept:
    """Step into a message, if it is all that is left to read."""
    cdef Field field
    if not next_field(reader, &field) or reader.pos != reader.end:
        return False
    reader[0] = reader_over(reader.data, field.start, field.end)
    return field.number == number and field.wire_type == DELIMITED


cdef bint agrees(ShapeInferrer inferrer, Fact fact, Fact stated) except -1:
    """Return whether a tensor fits a declaration. If so, fresh symbols take its names."""
    cdef Py_ssize_t i
    if fact.shape is None or fact.kind != stated.kind or not 0 < fact.dtype == stated.dtype:
        return False
    if stated.shape is None:
        return fact.item is None
    if len(fact.shape) != len(stated.shape):
        return False
    for i in range(len(fact.shape)):
        if type(stated.shape[i]) is int and not equals(stated.shape[i], fact.shape[i]):
            return False
    name_symbols(inferrer, fact, stated)
    return True


cpdef name_symbols(ShapeInferrer inferrer, Fact fact, Fact stated):
    """Give each fresh symbol that is a whole axis the declared name, if that is free."""
    cdef dict named = inferrer.algebra.named
    cdef Atom atom
    cdef Py_ssize_t i
    if inferrer.arguments is not None or fact.shape is None or stated.shape is None:
        return
    for i in range(min(len(fact.shape), len(stated.shape))):
        dim, name = fact.shape[i], stated.shape[i]
        atom = (<Formula>dim).atom if type(dim) is Formula else None
        if atom is not None and not atom.name and not atom.operands and type(name) is str:
            if name not in named and name.isidentifier() and not fact.known.hinted:
                atom.name, named[name] = name, dim


@cython.final
cdef class Identity:
    """A key that tells records apart, where their own comparison would read them whole."""

    cdef object record

    def __cinit__(self, record):
        self.record = record

    def __hash__(self):
        return <Py_ssize_t><PyObject*>self.record >> 4

    def __eq__(self, other):
        return type(other) is Identity and (<Identity>other).record is self.record


cpdef Fact declared(Record type_, int depth=0):
    """Return what a `Type` says. An axis is a number, a symbol's text, or None."""
    cdef Record details, shape, dim
    if type_ is None or depth > MAX_NESTING:
        return Fact(kind="")
    for number, kind in (TYPE_TENSOR_TYPE, "tensor"), (TYPE_SPARSE_TENSOR_TYPE, "sparse_tensor"):
        details = type_.field(number)
        if details is not None:
            shape, axes = details.field(TENSOR_TYPE_SHAPE), None
            if shape is not None:
                axes = []
                for dim in shape.field(TENSOR_SHAPE_DIM):
                    size = dim.field(DIMENSION_DIM_VALUE)
                    axes.append(dim.field(DIMENSION_DIM_PARAM) if size is None else size)
            return Fact(details.field(TENSOR_TYPE_ELEM_TYPE) or 0, axes, kind=kind)
    for number, kind in (TYPE_SEQUENCE_TYPE, "seq"), (TYPE_OPTIONAL_TYPE, "optional"):
        details = type_.field(number)
        if details is not None:
            return Fact(kind=kind, item=declared(details.field(SEQUENCE_TYPE_ELEM_TYPE), depth + 1))
    details = type_.field(TYPE_MAP_TYPE)
    if details is not None:
        item = declared(details.field(MAP_TYPE_VALUE_TYPE), depth + 1)
        return Fact(details.field(MAP_TYPE_KEY_TYPE) or 0, kind="map", item=item)
    details = type_.field(TYPE_OPAQUE_TYPE)
    if details is None:
        return Fact(kind="")
    names = details.field(OPAQUE_TYPE_DOMAIN) or "", details.field(OPAQUE_TYPE_NAME) or ""
    return Fact(0, None, names, kind="opaque")
