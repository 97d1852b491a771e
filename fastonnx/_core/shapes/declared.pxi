# Reads declared types as facts whose axes are numbers, text or None.

cdef enum:
    MAX_NESTING = 32


cdef dict find_declarations(Walk walk, Body body):
    cdef Index index = walk.index
    cdef dict found = {}
    cdef Record info
    cdef int32_t value
    cdef Fact stated
    pairs = [(index.find(body, declared_name(info)), info) for info in body.record.value_info]
    rewired = (<Editor>index).rewired if isinstance(index, Editor) else ()
    for value, (node, info) in zip(index.results(body), body.outputs.items()):
        if info is not None and node not in rewired:
            pairs.append((value, info))
    for value, info in body.inputs.values():
        if info is not None and (body.holder >= 0 or index.values[value].producer == WEIGHT):
            pairs.append((value, info))
    for value, info in pairs:
        stated = walk.stated(info)
        if value and stated.kind and index.values[value].body == body.id:
            known = found.get(value, ())
            if len(known) < 4 and stated not in known:
                found[value] = (stated, *known)
    return found


cdef str declared_name(Record info):
    return info.field(VALUE_INFO_NAME) or ""


cdef Fact stated_fact(Record info, dict by_bytes):
    """Declarations repeat, so the type of an unchanged one is looked up by its bytes."""
    cdef Reader reader = info.reader()
    cdef Field field
    cdef int count = 0
    key = None
    while info.edits is None and next_field(&reader, &field):
        if field.number == VALUE_INFO_TYPE and field.wire_type == DELIMITED:
            key, count = reader.data[field.start:field.end], count + 1
    if count != 1:
        key = info.field(VALUE_INFO_TYPE)
        key = key if key is None else Identity(key)
    found = by_bytes.get(key)
    if found is None:
        found = by_bytes[key] = declared(info.field(VALUE_INFO_TYPE))
    return found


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
