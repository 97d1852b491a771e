# Fills the index from records, and from the bytes of the nodes that have none.

cdef enum:
    AHEAD = 16  # names wait so long to be looked up, while their place in the table is fetched
    RECENT = 128
    MANY = 1 << 15

cdef struct Waiting:
    Name name
    uint32_t hashed
    int32_t slot
    int32_t twin  # an earlier slot that has the same name, or 0

cdef struct RecentOutput:
    Name name
    int32_t slot

cdef struct RecentOperator:
    Name op_type
    Name domain
    PyObject* opsets
    int32_t operator


cdef int index_root(Index index, Record root) except -1:
    cdef Body body
    opsets = canonical_opsets(root.opsets) if root.message in (MODEL, FUNCTION) else {}
    if root.message != MODEL:
        index.main = new_body(index, root, None, -1, "", opsets)
        return index_bodies(index, 0)
    index.ir_version = root.ir_version
    index.main = new_body(index, root.graph, None, -1, "graph", opsets)
    for i, info in enumerate(root.training_info):
        # A training step sees the main graph's values, and its initialization sees none.
        for name, parent in ("initialization", None), ("algorithm", index.main):
            if getattr(info, name) is not None:
                step = f"training_info[{i}].{name}"
                new_body(index, getattr(info, name), parent, -1, step, opsets)
    for i, function in enumerate(root.functions):
        add_function(index, function, f"functions[{i}]")
    return index_bodies(index, 0)


cdef Body add_function(Index index, Record function, str step):
    opsets, own = index.main.opsets, canonical_opsets(function.opsets)
    if not own.items() <= opsets.items():
        opsets = opsets | own
    cdef Body body = new_body(index, function, None, -1, step, opsets)
    index.functions[canonical_domain(function.domain), function.name, function.overload] = body
    for place, graph in graphs_in(function.field(FUNCTION_ATTRIBUTE_PROTO), "attribute_proto"):
        new_body(index, graph, None, -1, f"{step}.{place}", opsets)
    return body


cdef Body new_body(Index index, Record record, Body parent, int32_t node, str step, dict opsets):
    cdef Body body = Body.__new__(Body)
    body.id = index.scopes.open(-1 if parent is None else parent.id)
    body.record, body.parent, body.control_flow_node, body.step = record, parent, node, step
    body.opsets, body.is_function = opsets, record.message == FUNCTION
    body.inputs, body.outputs, body.weights, body.members = {}, {}, {}, Ints()
    if parent is not None:
        body.depth, body.is_draft = parent.depth + 1, parent.is_draft
    index.bodies.append(body)
    return body


cdef list graphs_in(tuple attributes, str field):
    """Return the graphs among attributes, each after its path."""
    cdef Record attribute
    found = []
    for i, attribute in enumerate(attributes):
        if attribute.field(ATTRIBUTE_G) is not None:
            found.append((f"{field}[{i}].g", attribute.field(ATTRIBUTE_G)))
        for j, graph in enumerate(attribute.field(ATTRIBUTE_GRAPHS)):
            found.append((f"{field}[{i}].graphs[{j}]", graph))
    return found


cdef int index_bodies(Index index, Py_ssize_t first) except -1:
    """Index the bodies from `first` on, and those that turn up in them, outer ones first."""
    cdef NodeReader reader = NodeReader(index)
    while first < len(index.bodies):
        index_body(index, index.bodies[first], reader)
        first += 1
    return 0


cdef int index_body(Index index, Body body, NodeReader reader) except -1:
    cdef Record record = body.record
    cdef int32_t node, first = index.node_count
    body.first_node = first
    if body.is_function:
        inputs = [(index.symbol(name), None) for name in record.inputs]
        outputs = [(index.symbol(name), None) for name in record.outputs]
    else:
        inputs = [(declared_symbol(index, info), info) for info in record.field(GRAPH_INPUT)]
        outputs = [(declared_symbol(index, info), info) for info in record.field(GRAPH_OUTPUT)]
        # Of a dense and a sparse initializer with one name, the dense one counts.
        for weight in record.field(GRAPH_SPARSE_INITIALIZER) + record.field(GRAPH_INITIALIZER):
            define_weight(index, body, declared_symbol(index, weight), weight)
    for symbol, info in inputs:
        define_input(index, body, symbol, info)
    reader.read_all(body)
    # A node may come before the one that it reads from, so all outputs are defined first.
    for node in range(first, index.node_count):
        define_outputs(index, body, node)
    for node in range(first, index.node_count):
        resolve_inputs(index, body, node)
        if index.entries[node].flags & HOLDS_GRAPHS:
            hold_graphs(index, body, node)
    for symbol, info in outputs:
        new_output(index, body, resolved(index, body, symbol), info)
    return 0


cdef int32_t declared_symbol(Index index, Record record) except -1:
    """Return the symbol of a declaration's or a weight's name."""
    cdef Field field
    cdef Name name
    if record.edits is not None or record.message not in (TENSOR, VALUE_INFO):
        return index.symbol(record.name)
    cdef unsigned number = TENSOR_NAME if record.message == TENSOR else VALUE_INFO_NAME
    if not find_last(record.reader(), record.message, number, &field):
        return 0
    name = Name(record.structure.data + field.start, field.value)
    if not index.kept or index.kept[-1] is not record.structure:
        index.kept.append(record.structure)
    return index.scopes.symbol(name, hash_name(name))


cdef inline int32_t new_value(
    Index index, int32_t symbol, int32_t body, int32_t producer
) except -1:
    (<ValueEntry*>index.value_block.extend(sizeof(ValueEntry)))[0] = ValueEntry(
        symbol, body, producer
    )
    index.values = <ValueEntry*>index.value_block.data
    index.value_count += 1
    if symbol:
        index.scopes.bind(body, symbol, index.value_count - 1)
    return index.value_count - 1


cdef inline int32_t defined(Index index, Body body, int32_t symbol, int32_t producer) except -1:
    """Return a body's value of this name. One that is defined already keeps its producer."""
    if symbol == 0:
        return 0
    cdef int32_t value = index.scopes.own(body.id, symbol)
    if value == 0:
        return new_value(index, symbol, body.id, producer)
    if index.values[value].producer == UNDEFINED:
        index.values[value].producer = producer
    return value


cdef inline int32_t resolved(Index index, Body body, int32_t symbol) except -1:
    if symbol == 0:
        return 0
    return index.scopes.find(body.id, symbol) or new_value(
        index, symbol, index.scopes.roots.at[body.id], UNDEFINED
    )


cdef int32_t define_input(Index index, Body body, int32_t symbol, info) except -1:
    cdef int32_t value = defined(index, body, symbol, INPUT)
    index.next_key += 1
    body.inputs[index.next_key] = value, info
    if value:
        index.input_keys[value] = index.next_key
    return value


cdef int32_t define_weight(Index index, Body body, int32_t symbol, tensor) except -1:
    cdef int32_t value = defined(index, body, symbol, WEIGHT)
    key = <object>value  # `weight_keys` has the key only of a weight whose name is repeated
    entry = key, tensor
    if not is_tracked(tensor):
        untrack(entry)
    if body.weights.setdefault(key, entry) is not entry:
        index.next_key += 1
        body.weights[-index.next_key] = entry
        index.weight_keys[key] = -index.next_key
    return value


cdef inline int define_outputs(Index index, Body body, int32_t node) except -1:
    """Turn the symbols in a node's output slots into values."""
    cdef Values outputs = outputs_of(index, node)
    cdef int32_t i, earlier, value
    for i in range(outputs.count):
        earlier = index.scopes.own(body.id, outputs.at[i])
        if earlier and index.values[earlier].producer != UNDEFINED and body.duplicate is None:
            body.duplicate = node, earlier
        value = defined(index, body, outputs.at[i], node)
        (<int32_t*>outputs.at)[i] = value
    return 0


cdef inline int resolve_inputs(Index index, Body body, int32_t node) except -1:
    cdef Values inputs = inputs_of(index, node)
    cdef int32_t i
    for i in range(inputs.count):
        (<int32_t*>inputs.at)[i] = resolved(index, body, inputs.at[i])
    return 0


cdef int hold_graphs(Index index, Body body, int32_t node) except -1:
    index.entries[node].flags &= ~ON_WIRE  # its graphs must be those that its record shows
    index.held[node] = tuple([
        new_body(index, graph, body, node, step, body.opsets)
        for step, graph in graphs_in(index.record(node).field(NODE_ATTRIBUTE), "attribute")
    ])
    return 0


cdef inline NodeEntry* new_entry(Index index, Body body, uint32_t flags) except NULL:
    cdef NodeEntry* entry = <NodeEntry*>index.entry_block.extend(sizeof(NodeEntry))
    entry[0] = NodeEntry(NULL, 0, body.id, body.members.count, 0, index.slots.count, 0, 0, flags)
    index.entries = <NodeEntry*>index.entry_block.data
    index.node_count += 1
    return entry


cdef int32_t new_output(Index index, Body body, int32_t value, info) except -1:
    cdef NodeEntry* entry = new_entry(index, body, IS_OUTPUT)
    entry.input_count, entry.operator = 1, operator_number(index, body, "", "", "")
    index.slots.push(value)
    body.outputs[index.node_count - 1] = info
    return index.node_count - 1


cdef int32_t operator_number(
    Index index, Body body, str domain, str op_type, str overload
) except -1:
    cdef Operator operator
    if domain:
        domain = canonical_domain(domain)
    opset = body.opsets.get(domain, 0)
    key = domain, op_type, overload, opset
    number = index.operator_numbers.get(key)
    if number is None:
        operator = Operator.__new__(Operator)
        operator.domain, operator.op_type, operator.overload, operator.opset = key
        operator.id, operator.callee = operator_id(domain, op_type), index.functions.get(key[:3])
        operator.is_constant = operator.callee is None and is_constant(domain, op_type)
        number = index.operator_numbers[key] = len(index.operators)
        index.operators.append(operator)
    return number


cdef inline uint32_t operator_flags(Index index, int32_t operator) except? 1:
    # The attributes of Gradient name values.
    return MENTIONS_VALUES * ((<Operator>index.operators[operator]).op_type == "Gradient")


cdef inline bint ends_in_type(const Reader* attribute) noexcept:
    """Return whether only the field `type` is left, whose long tag is slow to read."""
    if attribute.end - attribute.pos != 3 or attribute.more_count:
        return False
    return attribute.data[attribute.pos] == ATTRIBUTE_TYPE << 3 | VARINT


cdef uint32_t attribute_flags(Reader attribute) noexcept:
    cdef Field field
    cdef uint32_t flags = 0
    while not ends_in_type(&attribute) and next_field(&attribute, &field):
        if field.wire_type == DELIMITED:
            if field.number == ATTRIBUTE_G or field.number == ATTRIBUTE_GRAPHS:
                flags |= HOLDS_GRAPHS
            elif field.number == ATTRIBUTE_REF_ATTR_NAME and field.value:
                flags |= HAS_REFERENCES
    return flags


cdef int read_edited(Index index, Body body, Node node) except -1:
    """Add the entry of a node that has edits. Its slots hold symbols."""
    cdef Record attribute
    cdef tuple inputs = node.field(NODE_INPUT), outputs = node.field(NODE_OUTPUT)
    cdef tuple attributes = node.field(NODE_ATTRIBUTE)
    cdef uint32_t flags = 0 if attributes else KEYED
    cdef int32_t number = operator_number(
        index, body, node.field(NODE_DOMAIN) or "", node.field(NODE_OP_TYPE) or "",
        node.field(NODE_OVERLOAD) or "",
    )
    for attribute in attributes:
        if attribute.edits is None:
            flags |= attribute_flags(attribute.reader())
            continue
        if attribute.field(ATTRIBUTE_G) is not None or attribute.field(ATTRIBUTE_GRAPHS):
            flags |= HOLDS_GRAPHS
        if attribute.field(ATTRIBUTE_REF_ATTR_NAME):
            flags |= HAS_REFERENCES
    if node.field(NODE_DEVICE_CONFIGURATIONS):
        flags |= MENTIONS_VALUES
    cdef NodeEntry* entry = new_entry(index, body, flags | operator_flags(index, number))
    entry.operator, entry.input_count, entry.output_count = number, len(inputs), len(outputs)
    for name in inputs + outputs:
        index.slots.push(index.symbol(name))
    return 0


@cython.final
cdef class NodeReader:
    """Adds the entries of nodes. Their slots hold symbols, until the body is complete."""

    cdef Index index
    cdef Waiting waiting[<int>AHEAD]
    cdef int64_t queued, done
    cdef RecentOperator recent[<int>RECENT]  # by a cheap hash; a collision only evicts
    cdef RecentOutput last, last_but_one  # most inputs are one of these, and need no look-up

    def __cinit__(self, Index index):
        self.index = index

    cdef int read_all(self, Body body) except -1:
        cdef Index index = self.index
        cdef Record record = body.record
        cdef unsigned number = FUNCTION_NODE if body.is_function else GRAPH_NODE
        cdef Reader reader = record.reader()
        cdef Field field
        cdef Node node
        self.last.name.size = self.last_but_one.name.size = -1
        if record.edits is not None and "node" in record.edits:
            self.expect(len(node_records(body)))
            for node in body.node_records:
                if node.edits is None:
                    self.read(body, node.structure, node.reader(), 0)
                else:
                    read_edited(index, body, node)
                body.members.push(index.node_count - 1)
        elif record.structure is not None:
            if body is index.main:
                self.expect(min(record.structure.node_count, (reader.end - reader.pos) // 8))
            while next_field(&reader, &field):
                if field.number == number and field.wire_type == DELIMITED:
                    self.read(
                        body, record.structure, reader_over(reader.data, field.start, field.end),
                        ON_WIRE,
                    )
                    body.members.push(index.node_count - 1)
        while self.done < self.queued:
            self.look_up()
        return 0

    cdef int expect(self, int64_t count) except -1:
        count += count // 8 + 16  # for the graph's outputs, and for nodes that have several
        self.index.scopes.expect(count)
        make_room(self.index.entry_block, count, sizeof(NodeEntry))
        make_room(self.index.value_block, count, sizeof(ValueEntry))
        self.index.entries = <NodeEntry*>self.index.entry_block.data
        self.index.values = <ValueEntry*>self.index.value_block.data
        return 0

    cdef inline int read(
        self, Body body, Structure structure, Reader node, uint32_t flags
    ) except -1:
        cdef NodeEntry* entry = new_entry(self.index, body, 0)
        cdef Reader reader = node
        cdef Field field
        cdef Name op_type = Name(node.data, 0), domain = op_type, overload = op_type
        cdef Name first_output = op_type
        cdef int64_t start = 0, end = 0, outputs = -1
        while next_field(&reader, &field):
            if field.wire_type != DELIMITED:
                continue
            if field.number == NODE_INPUT:
                self.queue_input(Name(node.data + field.start, field.value))
                entry.input_count += 1
            elif field.number == NODE_OUTPUT:
                if entry.output_count == 0:
                    first_output, outputs = Name(node.data + field.start, field.value), field.end
                entry.output_count += 1
            elif field.number == NODE_OP_TYPE:
                op_type = Name(node.data + field.start, field.value)
            elif field.number == NODE_ATTRIBUTE:
                start, end = start if end else field.head, field.end
                flags |= attribute_flags(reader_over(node.data, field.start, field.end))
            elif field.number == NODE_DOMAIN:
                domain = Name(node.data + field.start, field.value)
            elif field.number == NODE_OVERLOAD:
                overload = Name(node.data + field.start, field.value)
            elif field.number == NODE_DEVICE_CONFIGURATIONS:
                flags |= MENTIONS_VALUES
        cdef int32_t left = entry.output_count - 1
        if left >= 0:
            self.last_but_one = self.last
            self.last.name, self.last.slot = first_output, self.index.slots.count
            self.queue(first_output, 0)
        node.pos = outputs
        while left > 0 and next_field(&node, &field):
            if field.number == NODE_OUTPUT and field.wire_type == DELIMITED:
                self.queue(Name(node.data + field.start, field.value), 0)
                left -= 1
        if end - start >> 31:
            flags &= ~ON_WIRE
        else:
            entry.attributes, entry.attribute_size = node.data + start, <int32_t>(end - start)
            if end == 0 or not (
                flags & (HOLDS_GRAPHS | HAS_REFERENCES) or has_hole(structure, start, end)
            ):
                flags |= KEYED
        entry.operator = self.number_of(body, domain, op_type, overload)
        if same(op_type, Name(<const uint8_t*>b"Gradient", len(b"Gradient"))):
            flags |= operator_flags(self.index, entry.operator)
        entry.flags = flags
        if self.index.kept[-1] is not structure and not flags & ON_WIRE:
            self.index.kept.append(structure)
        return 0

    cdef inline int queue_input(self, Name name) except -1:
        if same(name, self.last.name):
            return self.queue(name, self.last.slot)
        return self.queue(name, self.last_but_one.slot if same(name, self.last_but_one.name) else 0)

    cdef inline int queue(self, Name name, int32_t twin) except -1:
        if self.queued - self.done == AHEAD:
            self.look_up()
        cdef Waiting* waiting = self.waiting + <uint64_t>self.queued % AHEAD
        waiting.slot, waiting.twin = self.index.slots.count, twin
        self.queued += 1
        if not twin:
            waiting.name, waiting.hashed = name, <uint32_t>hash_name(name)
            fo_prefetch(
                self.index.scopes.symbols.slots + (waiting.hashed & self.index.scopes.symbols.mask)
            )
        return self.index.slots.push(0)

    cdef inline int look_up(self) except -1:
        cdef const Waiting* waiting = self.waiting + <uint64_t>self.done % AHEAD
        self.index.slots.at[waiting.slot] = (
            self.index.slots.at[waiting.twin] if waiting.twin
            else self.index.scopes.symbol(waiting.name, waiting.hashed)
        )
        self.done += 1
        return 0

    cdef inline int32_t number_of(
        self, Body body, Name domain, Name op_type, Name overload
    ) except -1:
        cdef size_t cheap = op_type.size
        if cheap:
            cheap = cheap * 19 + op_type.data[0] * 5 + op_type.data[op_type.size - 1]
            cheap += op_type.data[op_type.size // 2] * 31
        cdef RecentOperator* recent = self.recent + cheap % RECENT
        if recent.opsets == <PyObject*>body.opsets and overload.size == 0:
            if same(recent.op_type, op_type) and same(recent.domain, domain):
                return recent.operator
        cdef int32_t number = operator_number(
            self.index, body, text_of(domain), text_of(op_type), text_of(overload)
        )
        if overload.size == 0:
            recent.op_type, recent.domain = op_type, domain
            recent.opsets, recent.operator = <PyObject*>body.opsets, number
        return number


cdef str text_of(Name name):
    return (<const char*>name.data)[:name.size].decode("utf-8", "surrogateescape")


cdef inline bint has_hole(Structure structure, int64_t start, int64_t end) noexcept:
    if structure.hole_count == 0 or structure.holes[0].pos >= end:  # nodes come before weights
        return False
    cdef Py_ssize_t following = structure.holes_before(start)
    return following < structure.hole_count and structure.holes[following].pos < end


cdef int make_room(Block block, int64_t count, size_t size) except -1:
    if not block.reserve(count * size):
        raise MemoryError
    if count >= MANY:
        fo_prefer_huge_pages(block.data, block.capacity)
    return 0
