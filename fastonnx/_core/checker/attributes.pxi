"""The rules that an attribute obeys whatever holds it. Its graphs are left to the caller."""

cdef uint32_t GRAPH_FIELDS = ROUTES[<int>GRAPH][<int>ATTRIBUTE]

cdef struct Attribute:
    Reader reader
    Name name
    Name reference
    int type
    uint32_t values  # the fields that hold a value, as bits
    int64_t tensor_records  # how many records the field `t` has
    Span tensor  # the last of them

cdef struct Parameter:
    Attribute default  # all zeros if it has none
    bint referenced

cdef unsigned FIELD_OF[<int>MAX_FIELDS]  # by attribute type
cdef uint32_t ALL_VALUES = 0, NESTED_VALUES = 0  # the latter are messages, but not graphs


cdef fill_fields():
    global ALL_VALUES, NESTED_VALUES
    cdef unsigned number
    for type, name in VALUE_FIELDS.items():
        number = FIELD_OF[<int>type] = FIELD_NUMBERS[ATTRIBUTE][name]
        ALL_VALUES |= 1U << number
        if SPECS[<int>ATTRIBUTE][number].kind == MESSAGE:
            NESTED_VALUES |= <uint32_t>(SPECS[<int>ATTRIBUTE][number].child != GRAPH) << number


fill_fields()


cdef inline void read_attribute(const Reader* entry, Attribute* attribute) noexcept:
    """Read an entry of a list, which is always one record."""
    cdef Reader reader = reader_over(entry.data, entry.pos, entry.end)
    cdef Field field
    point(&attribute.reader, reader.data, reader.pos, reader.end)
    attribute.name, attribute.reference = Name(reader.data, 0), Name(NULL, 0)
    attribute.type = attribute.values = attribute.tensor_records = 0
    next_is(&reader, ATTRIBUTE_NAME, &attribute.name)
    while next_known(&reader, ATTRIBUTE, &field):
        if field.number == ATTRIBUTE_NAME:
            attribute.name = name_at(reader.data, &field)
        elif field.number == ATTRIBUTE_TYPE:
            attribute.type = <uint32_t>field.value
        elif field.number == ATTRIBUTE_REF_ATTR_NAME:
            attribute.reference = name_at(reader.data, &field)
        elif field.value or field.wire_type == SPECS[<int>ATTRIBUTE][field.number].wire_type:
            attribute.values |= ALL_VALUES & 1U << field.number
            if field.number == ATTRIBUTE_T:
                attribute.tensor_records += 1
                attribute.tensor = Span(field.start, field.end)


cdef bint lacks_message(const Attribute* attribute) noexcept:
    """Tell whether a tensor, graph or type is absent. Numbers, text and lists have defaults."""
    cdef const Spec* spec = &SPECS[<int>ATTRIBUTE][FIELD_OF[attribute.type]]
    return attribute.values == 0 and spec.kind == MESSAGE and not spec.repeated


cdef inline int check_attribute(Checker checker, const Attribute* attribute) except -1:
    """Tell whether the name and type can be relied on. The usual kinds are judged at a glance."""
    cdef uint32_t values = attribute.values
    if attribute.name.size and attribute.type and attribute.reference.data == NULL:
        if values == 1U << FIELD_OF[attribute.type]:
            if not values & (NESTED_VALUES | GRAPH_FIELDS):
                return True
            if values == 1U << ATTRIBUTE_T and attribute.tensor_records == 1:
                check_dense(checker, attribute.reader.data, attribute.tensor)
                return True
    return examine_attribute(checker, attribute)


cdef int examine_attribute(Checker checker, const Attribute* attribute) except -1:
    cdef int64_t pos = position(attribute.reader)
    cdef uint32_t values = attribute.values
    cdef int number = 0
    while (values & NESTED_VALUES) >> number:
        if (values & NESTED_VALUES) >> number & 1:
            check_messages(checker, attribute.reader, number)
        number += 1
    if values >> ATTRIBUTE_GRAPHS & 1 or FIELD_OF[attribute.type] == ATTRIBUTE_GRAPHS:
        checker.refuses("graph_lists", pos)
    if values & GRAPH_FIELDS:
        checker.refuses("subgraphs", pos)
    if attribute.reference.data != NULL and attribute.reference.size == 0:
        checker.refuses("blank_fields", pos)
    if attribute.name.size == 0:
        checker.add("unnamed-attribute", pos)
    elif attribute.type == 0 and checker.ir_version >= 2:
        checker.add("untyped-attribute", pos, {"name": spelled(attribute.name)})
    elif values & (values - 1) or (attribute.type and values & ~(1U << FIELD_OF[attribute.type])):
        fields = [FIELD_NAMES[ATTRIBUTE][n] for n in range(MAX_FIELDS) if values >> n & 1]
        facts = {"name": spelled(attribute.name), "type": AttributeType(attribute.type)}
        checker.add("attribute-fields", pos, facts | {"fields": " and ".join(fields)})
    else:
        return True
    return False


cdef int check_dense(Checker checker, const uint8_t* data, Span span) except -1:
    cdef TensorHead head
    read_head(reader_over(data, span.start, span.end), &head)
    return check_tensor(checker, reader_over(data, span.start, span.end), &head)


cdef int check_messages(Checker checker, Reader attribute, unsigned number) except -1:
    cdef const Spec* spec = &SPECS[<int>ATTRIBUTE][number]
    cdef Entries entries = entries_of(attribute, number)
    cdef Reader entry
    if not spec.repeated:
        return check_message(checker, spec.child, child(attribute, number))
    while next_entry(&entries, &entry):
        check_message(checker, spec.child, message_of(entry))
    return 0


cdef int check_message(Checker checker, int message, Message value) except -1:
    cdef TensorHead head
    if message == TENSOR:
        read_head(value.reader, &head)
        return check_tensor(checker, value.reader, &head)
    if message == SPARSE_TENSOR:
        return check_sparse(checker, value.reader)
    return check_type(checker, value, False, AS_INDEX)


@cython.final
cdef class Parameters:
    """The attributes that a function declares."""

    cdef Symbols names
    cdef Block entries

    def __cinit__(self):
        self.names, self.entries = Symbols(), Block()

    cdef int declare(self, Name name, const Attribute* default) except -1:
        """Add an attribute, and tell whether it was new."""
        cdef int64_t count = self.names.count
        if self.names.intern(name) != count:
            return False
        cdef Parameter* parameter = <Parameter*>self.entries.extend(sizeof(Parameter))
        memset(parameter, 0, sizeof(Parameter))
        if default != NULL:
            parameter.default = default[0]
        return True

    cdef Parameter* find(self, Name name) noexcept:
        cdef int64_t symbol = self.names.find(name)
        return <Parameter*>self.entries.data + symbol if symbol >= 0 else NULL
