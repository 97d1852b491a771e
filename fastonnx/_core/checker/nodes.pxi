"""The rules for a node: its values, its operator and its attributes."""

cdef struct Node:
    int64_t pos
    Name name
    Name op_type
    Name domain
    Name overload
    int64_t input_count
    uint64_t empty_inputs  # of the first 64 slots, as bits
    uint64_t empty_outputs
    Entries outputs
    Entries attributes

# Dropped from the default domain without a new opset, so old models may still have them.
cdef frozenset EXPERIMENTAL = frozenset(
    b"ATen Affine ConstantFill Crop DynamicSlice GRUUnit GivenTensorFill ImageScaler "
    b"ParametricSoftplus Scale ScaledTanh".split()
)


@cython.final
cdef class NodeRules:
    cdef Checker checker
    cdef Calls calls
    cdef OperatorIds accepted  # the profile's operators; None for any
    cdef OperatorIds refused  # None if it refuses none by name
    cdef bint lists_operators  # in either of those
    cdef bint takes_calls
    cdef NameSet attribute_names
    cdef Block name_hashes  # of the nodes of each open graph, the innermost graph's last

    # Where the walk is.
    cdef ValueRules names
    cdef Opsets opsets
    cdef Parameters parameters  # None outside a function's body
    cdef int64_t caller  # the function's number, or -1

    def __cinit__(self, Checker checker):
        self.checker, self.calls, self.attribute_names = checker, Calls(), NameSet()
        self.name_hashes = Block()
        self.takes_calls = "functions" not in checker.profile.refused_features
        if checker.profile.operators is not None:
            self.accepted = numbered(checker.profile.operators)
        if checker.profile.refused_operators:
            self.refused = numbered(checker.profile.refused_operators)
        self.lists_operators = self.accepted is not None or self.refused is not None

    cdef inline int begin(self, const Reader* reader, Node* node) except -1:
        """Check all but the node's graphs and outputs. Tell whether it may have graphs."""
        cdef OpSchema signature = None
        self.read(reader, node)
        if node.op_type.size == 0:
            self.checker.add("no-operator", node.pos)
        else:
            if self.lists_operators or self.calls.positions or node.overload.size:
                self.classify(node)
            signature = self.resolve(node)
            if node.outputs.left == 0 or node.empty_outputs:
                check_has_output(self.checker, node, signature)
        if signature is not None:
            check_slots(self.checker, node, signature, True)
            if node.outputs.left:
                check_slots(self.checker, node, signature, False)
        if node.attributes.left or (signature is not None and signature.required):
            return self.check_attributes(node, signature)
        return False

    cdef inline int end(self, Node* node) except -1:
        """Define the outputs, which the node's own graphs cannot see."""
        cdef Reader output
        while next_entry(&node.outputs, &output):
            if output.end > output.pos:
                self.names.define(as_name(output), position(output))
        return 0

    cdef inline int read(self, const Reader* entry, Node* node) except -1:
        """Take the first fields in the order that writers give them. `read_rest` takes any."""
        cdef Reader reader = reader_over(entry.data, entry.pos, entry.end)
        cdef int64_t head = reader.pos
        cdef Name text
        node.pos = position(reader)
        node.name = node.op_type = node.domain = node.overload = Name(reader.data, 0)
        node.input_count = node.attributes.left = node.empty_inputs = node.empty_outputs = 0
        self.names.begin_node()
        while next_is(&reader, NODE_INPUT, &text):
            self.names.use(text, head)
            node.input_count += 1
            head = reader.pos
        point(&node.outputs.reader, reader.data, reader.pos, reader.end)
        node.outputs.number, node.outputs.left = NODE_OUTPUT, 0
        while next_is(&reader, NODE_OUTPUT, &text):
            node.outputs.left += 1
        next_is(&reader, NODE_NAME, &node.name)
        next_is(&reader, NODE_OP_TYPE, &node.op_type)
        if reader.pos < reader.end:
            self.read_rest(reader.data, reader.pos, reader.end, node)
        if node.name.size:
            (<uint64_t*>self.name_hashes.extend(sizeof(uint64_t)))[0] = hash_name(node.name)
        return 0

    cdef int read_rest(self, const uint8_t* data, int64_t pos, int64_t end, Node* node) except -1:
        cdef Reader reader = reader_over(data, pos, end)
        cdef Field field
        while next_field(&reader, &field):
            if field.wire_type != DELIMITED:
                continue
            if field.number == NODE_INPUT:
                if field.value:
                    self.names.use(name_at(reader.data, &field), field.head)
                elif node.input_count < MAX_SLOTS:
                    node.empty_inputs |= 1ULL << node.input_count
                node.input_count += 1
            elif field.number == NODE_OUTPUT:
                if field.value == 0 and node.outputs.left < MAX_SLOTS:
                    node.empty_outputs |= 1ULL << node.outputs.left
                count_entry(&node.outputs, &reader, &field)
            elif field.number == NODE_OP_TYPE:
                node.op_type = name_at(reader.data, &field)
            elif field.number == NODE_NAME:
                node.name = name_at(reader.data, &field)
            elif field.number == NODE_ATTRIBUTE:
                count_entry(&node.attributes, &reader, &field)
            elif field.number == NODE_DOMAIN:
                node.domain = name_at(reader.data, &field)
            elif field.number == NODE_OVERLOAD:
                node.overload = name_at(reader.data, &field)
                if field.value == 0:
                    self.checker.refuses("blank_fields", field.head)
            elif field.number == NODE_DEVICE_CONFIGURATIONS:
                self.checker.refuses("device_configurations", field.head)
        return 0

    cdef int classify(self, const Node* node) except -1:
        """Note a call of one of the model's functions, and an operator outside the profile."""
        cdef int64_t callee = -1
        if self.calls.positions:
            callee = self.calls.functions.find(node.domain, node.op_type, node.overload)
        if node.overload.size:
            self.checker.refuses("overloads", node.pos)
        if callee >= 0 and self.caller >= 0:
            self.calls.note(self.caller, callee)
        cdef bint is_judged = self.accepted is not None and not (callee >= 0 and self.takes_calls)
        if (is_judged and not lists(self.accepted, node)) or (
            self.refused is not None and lists(self.refused, node)
        ):
            self.checker.outside.append(&node.pos, sizeof(int64_t))
            self.checker.add_once("unsupported-op", node.pos, {"op": operator_id(node)})
        return 0

    cdef inline OpSchema resolve(self, const Node* node):
        """Return the signature that the node must fit, or None if there is none to go by."""
        cdef const Import* opset = self.opsets.find(node.domain)
        if opset == NULL:
            self.report_domain(node)
            return None
        if opset.domain == NULL:
            return None
        cdef OpSchema signature = (<Domain>opset.domain).find(node.op_type, opset.version)
        if signature is None or signature.deprecated or opset.version != opset.model_version:
            return self.resolve_doubts(node, opset, signature)
        return signature

    cdef OpSchema resolve_doubts(self, const Node* node, const Import* opset, OpSchema signature):
        if signature is None or signature.deprecated:
            report_operator(self.checker, node, <Domain>opset.domain, opset.version, signature)
            if signature is not None or (<Domain>opset.domain).closed:
                return None
        if opset.version != opset.model_version:
            check_same_version(self.checker, node, opset, signature)
        return signature

    cdef int report_domain(self, const Node* node) except -1:
        if canonical(node.domain).size != node.domain.size:
            self.checker.add_once("aliased-node", node.pos)
        elif not self.opsets.excuses(node.domain):
            domain = spelled(node.domain) or b"ai.onnx"
            rule = "missing-opset" if self.caller < 0 else "missing-function-opset"
            self.checker.add_once(rule, node.pos, {"domain": domain, "caller": self.caller})
        return 0

    cdef int check_attributes(self, const Node* node, OpSchema signature) except -1:
        cdef Entries entries = node.attributes
        cdef Reader entry
        cdef Attribute attribute
        cdef uint64_t missing = 0 if signature is None else signature.required
        cdef uint64_t seen = 0  # of the declared attributes; `attribute_names` has the others
        cdef bint has_graphs = False, sound, is_new
        cdef int index
        self.attribute_names.clear()
        while next_entry(&entries, &entry):
            read_attribute(&entry, &attribute)
            has_graphs |= attribute.values & GRAPH_FIELDS or attribute.reference.size
            sound = check_attribute(self.checker, &attribute)
            if attribute.name.size == 0:
                missing = 0  # it may be the very one that is required
                continue
            index = -1 if signature is None else signature.attribute(attribute.name)
            if index >= 0:
                is_new, seen = not seen >> index & 1, seen | 1ULL << index
            else:
                is_new = self.attribute_names.add(attribute.name)
            if not is_new:
                facts = {"name": spelled(attribute.name)}
                self.checker.add("duplicate-attribute", position(entry), facts)
                continue
            if sound and attribute.reference.size:
                sound = self.check_reference(&attribute)
            if sound and signature is not None:
                check_declared(self.checker, node, &attribute, signature, index)
        missing &= ~seen
        for index in range(MAX_SLOTS if missing else 0):
            if missing >> index & 1:
                facts = {"op": operator_id(node), "name": signature.attribute_names[index]}
                self.checker.add("missing-attribute", node.pos, facts)
        return has_graphs

    cdef int check_reference(self, const Attribute* attribute) except -1:
        """Tell whether an attribute that stands for one of its function's is sound."""
        cdef int64_t pos = position(attribute.reader)
        if self.checker.refuses("attribute_references", pos):
            return False
        facts = {"name": spelled(attribute.name), "target": spelled(attribute.reference)}
        if self.parameters is None:
            self.checker.add("stray-reference", pos, facts)
            return False
        cdef Parameter* parameter = self.parameters.find(attribute.reference)
        if parameter == NULL:
            self.checker.add("undeclared-reference", pos, facts)
        elif attribute.values:
            self.checker.add("valued-reference", pos, facts)
        elif parameter.default.type and parameter.default.type != attribute.type:
            facts["found"] = AttributeType(attribute.type)
            facts["needed"] = AttributeType(parameter.default.type)
            self.checker.add("mistyped-reference", pos, facts)
        else:
            return True
        return False


cdef OperatorIds numbered(operators):
    cdef OperatorIds ids = OperatorIds()
    for operator in operators:
        ids.add((operator if "::" in operator else f"::{operator}").encode())
    return ids


cdef inline int lists(OperatorIds ids, const Node* node) except -1:
    return ids.find(node.domain, node.op_type, Name(node.domain.data, 0)) >= 0


cdef bytes operator_id(const Node* node):
    if canonical(node.domain).size == 0:
        return spelled(node.op_type)
    return spelled(node.domain) + b"::" + spelled(node.op_type)


cdef int report_operator(
    Checker checker, const Node* node, Domain domain, int64_t opset, OpSchema deprecated
) except -1:
    if deprecated is None and not domain.closed:
        return 0
    facts = {"op": operator_id(node), "opset": opset}
    if deprecated is not None:
        facts["since"] = deprecated.schema.since_version
        return checker.add_once("deprecated-op", node.pos, facts)
    if facts["op"] in EXPERIMENTAL:
        return checker.add_once("experimental-op", node.pos, facts)
    if domain.find(node.op_type, domain.latest) is None:
        return checker.add_once("unknown-op", node.pos, facts)
    while domain.find(node.op_type, opset) is None:
        opset += 1
    return checker.add_once("early-op", node.pos, facts | {"since": opset})


cdef int check_same_version(
    Checker checker, const Node* node, const Import* opset, OpSchema signature
) except -1:
    """In a function, an operator must mean what it means in the model."""
    cdef OpSchema other = (<Domain>opset.domain).find(node.op_type, opset.model_version)
    if (None if other is None else other.schema) != (
        None if signature is None else signature.schema
    ):
        facts = {"op": operator_id(node), "found": opset.version, "needed": opset.model_version}
        checker.add_once("opset-mismatch", node.pos, facts)
    return 0


cdef int check_has_output(Checker checker, const Node* node, OpSchema signature) except -1:
    """Custom operators may go without, and so may a few standard ones, such as LSTM."""
    cdef int64_t count = node.outputs.left
    if count == 0:
        if node.input_count == 0 or (signature is not None and signature.outputs.low):
            return checker.add("no-output", node.pos)
    elif count >= MAX_SLOTS or node.empty_outputs != (1ULL << count) - 1:
        return 0
    elif signature is not None and signature.outputs.mandatory:
        return 0  # the empty slot is reported
    return checker.add("sink-node", node.pos)


cdef inline int check_slots(
    Checker checker, const Node* node, OpSchema signature, bint inputs
) except -1:
    cdef const Arity* arity = &signature.inputs if inputs else &signature.outputs
    cdef int64_t count = node.input_count if inputs else node.outputs.left
    cdef uint64_t empty = (node.empty_inputs if inputs else node.empty_outputs) & arity.mandatory
    cdef bint fits = arity.low <= count <= arity.high and not (
        count < MAX_SLOTS and arity.refused_counts >> count & 1
    )
    if fits and not empty:
        return 0
    return report_slots(checker, node, signature, inputs, empty if fits else 0)


cdef int report_slots(
    Checker checker, const Node* node, OpSchema signature, bint inputs, uint64_t empty
) except -1:
    """Report the first of the `empty` slots, or else the count."""
    side = "input" if inputs else "output"
    facts = {"op": operator_id(node), "side": side}
    if not empty:
        needed = counts(&signature.inputs if inputs else &signature.outputs)
        facts |= {"found": node.input_count if inputs else node.outputs.left, "needed": needed}
        return checker.add("slot-count", node.pos, facts)
    slots = signature.schema.inputs if inputs else signature.schema.outputs
    index = (<object>(empty & -empty)).bit_length() - 1
    return checker.add("empty-slot", node.pos, facts | {"index": index, "slot": slots[index].name})


cdef str counts(const Arity* arity):
    cdef int count
    if arity.high >= MAX_SLOTS:
        return f"{arity.low} or more"
    if arity.high - arity.low > 1 and not arity.refused_counts:
        return f"{arity.low} to {arity.high}"
    return " or ".join([
        str(count) for count in range(arity.low, arity.high + 1)
        if not arity.refused_counts >> count & 1
    ])


cdef inline int check_declared(
    Checker checker, const Node* node, const Attribute* attribute, OpSchema signature, int index
) except -1:
    cdef Name name = attribute.name
    if index < 0:
        if signature.open_attributes or (name.size >= 2 and name.data[0] == name.data[1] == b"_"):
            return 0
    elif attribute.type == signature.attribute_types[index]:
        if attribute.reference.size or not lacks_message(attribute):
            return 0
    return report_attribute(checker, node, attribute, signature, index)


cdef int report_attribute(
    Checker checker, const Node* node, const Attribute* attribute, OpSchema signature, int index
) except -1:
    if index < 0:
        rule = "unknown-attribute"
    elif attribute.type != signature.attribute_types[index]:
        rule = "mistyped-attribute"
    else:
        rule = "valueless-attribute"
    facts = {
        "op": operator_id(node),
        "since": signature.schema.since_version,
        "name": spelled(attribute.name),
        "found": AttributeType(attribute.type),
        "needed": AttributeType(signature.attribute_types[index] if index >= 0 else 0),
    }
    return checker.add(rule, position(attribute.reader), facts)
