"""Walks graphs. Each step is a generator that yields the steps below it, so no depth of nesting
can overflow the C stack."""

cdef enum Role:
    MAIN
    STANDALONE
    SUBGRAPH
    EXTENSION  # a training algorithm, which continues the main graph


@cython.final
cdef class GraphWalk:
    cdef Checker checker
    cdef NodeRules rules
    cdef int64_t repeat_bytes  # how much more of graph defaults may be checked again

    def __cinit__(self, Checker checker):
        self.checker, self.rules = checker, NodeRules(checker)
        self.repeat_bytes = checker.structure.size + (1 << 20)

    cdef int run(self, steps) except -1:
        cdef list stack = [steps]
        while stack:
            below = next(stack[-1], None)
            if below is None:
                stack.pop()
            else:
                stack.append(below)
        return 0

    def graph(self, Message graph, Role role):
        cdef ValueRules names = self.rules.names
        cdef Lists lists = lists_of(graph.reader)
        cdef OpenGraph outer
        cdef Reader entry
        cdef Name name
        if role >= SUBGRAPH:
            outer = names.enter(role == SUBGRAPH)
        self.declare(graph, lists, role)
        if lists.of[GRAPH_NODE].left:
            yield self.nodes(lists, GRAPH_NODE)
        while next_entry(&lists.of[GRAPH_OUTPUT], &entry):
            name = required_name(self.checker, entry, VALUE_INFO_NAME, "output")
            if name.size:
                names.require_output(name, position(entry), role == EXTENSION)
                use = ANYWHERE if role == MAIN else AS_INDEX
                check_value_type(self.checker, entry, role == MAIN, use)
        if role >= SUBGRAPH:
            names.leave(outer)

    def nodes(self, Lists lists, unsigned number):
        cdef Node node
        cdef Reader attribute
        cdef Message default
        cdef Entries nodes = lists.of[number]
        cdef int64_t start = self.rules.name_hashes.size
        while self.next_holder(&lists.of[number], &node):
            while next_entry(&node.attributes, &attribute):
                yield self.graphs_in(message_of(attribute))
                default = self.referenced_default(attribute)
                if default is not None:
                    parameters, self.rules.parameters = self.rules.parameters, None
                    yield self.graphs_in(default)
                    self.rules.parameters = parameters
            self.rules.end(&node)
        check_node_names(self.checker, self.rules.name_hashes, start, nodes)

    def graphs_in(self, Message attribute):
        cdef Entries graphs
        cdef Reader entry
        cdef int number
        for number in range(MAX_FIELDS):
            if not GRAPH_FIELDS >> number & 1:
                continue
            if SPECS[<int>ATTRIBUTE][number].repeated:
                graphs = entries_of(attribute.reader, number)
                while next_entry(&graphs, &entry):
                    yield self.graph(message_of(entry), SUBGRAPH)
            elif (graph := child(attribute.reader, number)) is not None:
                yield self.graph(graph, SUBGRAPH)

    cdef int next_holder(self, Entries* nodes, Node* node) except -1:
        """Check nodes up to one that may hold graphs, which is left open. False at the end."""
        cdef Entries coming = nodes[0]
        cdef Reader entry, other
        cdef Name name
        cdef int ahead = 0
        cdef bint is_large = self.rules.names.scopes.symbols.mask >= CACHED_SLOTS
        while next_entry(nodes, &entry):
            if is_large:
                while ahead < LOOKAHEAD and next_entry(&coming, &other):
                    while next_is(&other, NODE_INPUT, &name):
                        pass
                    if next_is(&other, NODE_OUTPUT, &name):
                        self.rules.names.prefetch(name, ahead)
                    ahead += 1
                ahead -= 1
            if self.rules.begin(&entry, node):
                return True
            self.rules.end(node)
        return False

    cdef Message referenced_default(self, Reader reader):
        """Return the default that an attribute refers to, if it has graphs to check here.

        Their names mean what they mean at each reference. The repeats are bounded, or many
        references to a large graph would take quadratic time.
        """
        cdef Attribute attribute
        read_attribute(&reader, &attribute)
        cdef Name reference = attribute.reference
        if reference.size == 0 or self.rules.parameters is None:
            return None
        cdef Parameter* parameter = self.rules.parameters.find(reference)
        if parameter == NULL or not parameter.default.values & GRAPH_FIELDS:
            return None
        if parameter.referenced:
            self.repeat_bytes -= parameter.default.reader.end - parameter.default.reader.pos
            if self.repeat_bytes < 0:
                return None
        parameter.referenced = True
        return message_of(parameter.default.reader)

    cdef int declare(self, Message graph, Lists lists, Role role) except -1:
        """Check all that comes before the nodes."""
        cdef Checker checker = self.checker
        cdef ValueRules names = self.rules.names
        cdef Reader entry
        cdef Name name
        cdef Message values
        cdef TensorHead head
        cdef Entries inputs = lists.of[GRAPH_INPUT]
        if last_string(lists.of[GRAPH_NAME]).size == 0:
            checker.add("empty-name", graph.pos, {"what": "graph"})
        names.scopes.expect(
            lists.of[GRAPH_INPUT].left + lists.of[GRAPH_INITIALIZER].left
            + lists.of[GRAPH_NODE].left
        )
        while next_entry(&lists.of[GRAPH_INPUT], &entry):
            name = required_name(checker, entry, VALUE_INFO_NAME, "input")
            if name.size:
                names.declare_input(name, position(entry))
        while next_entry(&lists.of[GRAPH_INITIALIZER], &entry):
            read_head(entry, &head)
            name = Name(entry.data + head.name.start, head.name.end - head.name.start)
            if name.size:
                names.declare_initializer(name, position(entry), True)
            else:
                checker.add("empty-name", position(entry), {"what": "initializer"})
            check_tensor(checker, entry, &head)
        while next_entry(&lists.of[GRAPH_SPARSE_INITIALIZER], &entry):
            values = child(entry, SPARSE_TENSOR_VALUES)
            if values is not None:
                name = required_name(checker, values.reader, TENSOR_NAME, "initializer")
                if name.size:
                    names.declare_initializer(name, values.pos, False)
            check_sparse(checker, entry)
        check_input_types(checker, names, inputs, role == MAIN)
        return self.check_value_infos(lists.of[GRAPH_VALUE_INFO])

    cdef int check_value_infos(self, Entries entries) except -1:
        cdef Reader entry
        while next_entry(&entries, &entry):
            if is_plainly_typed(self.checker, entry):
                continue
            if string_of(entry, VALUE_INFO_NAME).size == 0:
                self.checker.add("unnamed-value-info", position(entry))
            check_value_type(self.checker, entry, False, AS_INDEX)
        return 0


cdef int check_input_types(Checker checker, ValueRules names, Entries inputs, bint main) except -1:
    """An input that has an initializer, as each weight has up to IR 3, may be of an index type."""
    cdef Reader entry
    cdef Name name
    cdef bint fed
    while next_entry(&inputs, &entry):
        name = string_of(entry, VALUE_INFO_NAME)
        if name.size:
            fed = main and names.own(names.symbol(name)) == INPUT
            check_value_type(checker, entry, main, ANYWHERE if fed else AS_INDEX)
    return 0


cdef Name required_name(Checker checker, Reader reader, unsigned number, str what) except *:
    cdef Name name = string_of(reader, number)
    if name.size == 0:
        checker.add("empty-name", position(reader), {"what": what})
    return name
