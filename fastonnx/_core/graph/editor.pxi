# Changes an index. An edit costs what it touches, and no record of the source changes.

@cython.final
cdef class Editor(Index):
    """An index that takes edits. It checks none: a graph may be broken for a while.

    A value keeps its name and number. When its producer is removed it is undefined, and its
    readers keep it until they are rewired or something defines that name again.

    Attributes:
        changed: Each value whose definition has changed, for those who cache facts on it.
        released: Each value that has lost a reader.
        rewired: The outputs, as in `Body.outputs`, that were given another value.
        declared: By value, a `ValueInfo` to add to its body's `value_info`.
        revision: A number that rises with every edit of a body.
    """

    def __init__(self, Record root not None):
        self.changed, self.released, self.rewired = [], [], set()
        self.declared, self.names_of_nodes = {}, {}
        Index.__init__(self, root)

    cpdef bint is_taken(self, Body body, str name) except -1:
        """Tell whether a body, one around it or one inside it defines a name."""
        spelling = spelling_of(name)
        cdef int64_t symbol = self.scopes.symbols.find(view_of(spelling))
        if symbol < 0:
            return False
        cdef int32_t value = self.scopes.find(body.id, <int32_t>symbol)
        if self.values[value].producer != UNDEFINED:
            return True
        # A removed value may be defined again, whatever has come to share its name.
        return value == 0 and defined_inside(self, body, <int32_t>symbol, False)

    cpdef set node_names(self, Body body):
        """Return the names of a body's nodes, as a set that follows the edits."""
        cdef set names = self.names_of_nodes.get(body)
        if names is None:
            names = {self.record(node).name for node in self.nodes(body)}
            self.names_of_nodes[body] = names
        return names

    def fresh_node_name(self, Body body not None, str name not None):
        """Return a name, with a number added if one of the body's nodes has it."""
        found = name
        self.is_used(name)
        while found and found in self.node_names(body):
            self.counters[body, name] = count = self.counters.get((body, name), 0) + 1
            found = f"{name}_{count}"
        return found

    cpdef int32_t add_node(
        self, Body body, Node record, inputs=None, replacing=None, dict kept=None
    ) except -1:
        """Add a node, with its subgraphs. Its record's names mean what they mean in the body.

        Args:
            inputs: Values to read instead, which may be hidden by others of the same name.
            replacing: A node of the body to remove first, and whose place to take.
            kept: Bodies of that node, by the `id` of the record's graph that each stands for.
        """
        cdef list records = node_records(body)
        cdef int32_t at, node = self.node_count, known = self.value_count
        cdef Py_ssize_t first = len(self.bodies)
        cdef Body inner
        graphs = []
        if kept:
            graphs = graphs_in(record.field(NODE_ATTRIBUTE), "attribute")
            kept = {id(graph): kept[id(graph)] for _, graph in graphs if id(graph) in kept}
            self.held[replacing] = tuple(set(self.held[replacing]).difference(kept.values()))
        if replacing is not None:
            if self.entry(replacing).body != body.id:
                raise ValueError(f"node {replacing} is not in {body!r}")
            self.record(replacing)
            self.remove_node(replacing)
        read_edited(self, body, record)
        if replacing is None:
            body.members.push(node)
            records.append(record)
        else:
            at = self.entries[node].position = self.entries[<int32_t>replacing].position
            body.members.at[at], records[at] = node, record
        resolve_inputs(self, body, node)
        announce(self, body, node, record, known)
        if kept:
            held = []
            for step, graph in graphs:
                inner = kept.pop(id(graph), None)
                inner = inner or new_body(self, graph, body, node, step, body.opsets)
                inner.control_flow_node, inner.step = node, step
                held.append(inner)
            self.held[node] = tuple(held)
        elif self.entries[node].flags & HOLDS_GRAPHS:
            hold_graphs(self, body, node)
        if first < len(self.bodies):
            index_bodies(self, first)
        for position, value in enumerate(inputs) if inputs is not None else ():
            self.set_input(node, position, value)
        return node

    def remove_node(self, int32_t node):
        """Remove a node with its subgraphs, or one of `Body.outputs`."""
        cdef Body body = self.body(node)
        cdef int32_t inner, slot
        linked(self)
        self.touch(node)
        body.outputs.pop(node, None)
        if body in self.names_of_nodes and not self.entries[node].flags & (IS_OUTPUT | REMOVED):
            self.node_names(body).discard(self.record(node).name)
        pending = [node]
        for inner in pending:
            if self.entries[inner].flags & REMOVED:
                continue
            self.entries[inner].flags |= REMOVED
            for slot in range(self.entries[inner].input_count):
                self.unlink(self.entries[inner].first_slot + slot)
            for value in self.outputs(inner):
                if self.values[<int32_t>value].producer == inner:
                    self.values[<int32_t>value].producer = UNDEFINED
                    self.changed.append(value)
            for body in self.held.get(inner, ()):
                pending += self.nodes(body) + list(body.outputs)
                body.is_edited = True

    def set_input(self, int32_t node, int32_t position, int32_t value):
        """Have a node, or one of `Body.outputs`, read another value."""
        cdef const NodeEntry* entry = self.entry(node)
        cdef int32_t slot = entry.first_slot + position
        self.value(value)
        if not 0 <= position < entry.input_count or entry.flags & REMOVED:
            raise IndexError(f"node {node} has no input {position}")
        if self.slots.at[slot] == value:
            return
        linked(self)
        self.unlink(slot)
        self.slots.at[slot] = value
        link(self, node, slot)
        self.entries[node].flags |= REWIRED
        if entry.flags & IS_OUTPUT:
            self.rewired.add(node)
            if self.body(node).is_function:  # its calls give something else
                self.changed.append(value)
        self.touch(node)
        self.changed += self.outputs(node)

    def move_definition(self, int32_t new, int32_t old):
        """Have the node that makes `new` make `old` instead, an undefined value of its body.

        The readers of `new` follow, and `new` is left undefined.
        """
        cdef int32_t i, node = self.value(new).producer
        if node < 0 or self.value(old).producer != UNDEFINED:
            raise ValueError(f"no node makes value {new}, or value {old} is still defined")
        if self.values[old].body != self.values[new].body:
            raise ValueError(f"values {new} and {old} lie in two bodies")
        cdef Node record = self.record(node)
        cdef Values outputs = outputs_of(self, node)
        for i in range(outputs.count):
            if outputs.at[i] == new:
                (<int32_t*>outputs.at)[i] = old
        self.values[new].producer, self.values[old].producer = UNDEFINED, node
        node_records(self.body(node))[self.entries[node].position] = record._edit(
            {"output": tuple(self.names(as_list(outputs)))}
        )
        self.changed += new, old
        self.revision += 1
        self.replace_uses(new, old)

    def replace_uses(self, int32_t old, int32_t new):
        """Have all that reads one value read another, in subgraphs and outputs too."""
        for node, position in self.uses(old):
            self.set_input(node, position, new)

    def add_input(self, Body body not None, str name not None, info):
        """Add an input, and return its value. `info` is its `ValueInfo`, or None in a function."""
        return self.note(body, define_input(self, body, self.symbol(name), info))

    def add_weight(self, Body body not None, str name not None, tensor):
        """Add an initializer, or give one another tensor, and return its value."""
        cdef int32_t value = self.scopes.own(body.id, self.symbol(name))
        if self.values[value].producer == WEIGHT:
            body.weights[self.weight_keys.get(value, value)] = value, tensor
        else:
            value = define_weight(self, body, self.symbol(name), tensor)
        if self.values[value].producer == INPUT:
            self.values[value].producer = WEIGHT
        return self.note(body, value)

    def add_output(self, Body body not None, int32_t value, info):
        """Add an output, and return the number that stands for it."""
        cdef int32_t node = new_output(self, body, self.value(value) - self.values, info)
        self.touch(node)
        return node

    def remove_input(self, int32_t value):
        """Take a value off its body's inputs. If it has an initializer, that stays."""
        cdef Body body = self.owner(value)
        del body.inputs[self.input_keys.pop(value)]
        if self.values[value].producer == INPUT:
            self.values[value].producer = UNDEFINED
        self.note(body, value)

    def remove_weight(self, int32_t value):
        """Remove an initializer. If it is listed as an input, that stays."""
        cdef Body body = self.owner(value)
        del body.weights[self.weight_keys.pop(value, value)]
        self.values[value].producer = INPUT if value in self.input_keys else UNDEFINED
        self.note(body, value)

    def add_draft(self, Body parent not None, Record graph not None):
        """Return a body that sees the parent's values, and that no node holds."""
        cdef Body body = new_body(self, graph, parent, -1, "", parent.opsets)
        body.is_draft = True
        index_bodies(self, body.id)
        return body

    def add_function(self, Record function not None):
        """Add a function, or replace the one of its identity, and return its body."""
        cdef Operator operator
        cdef Body body = add_function(self, function, f"functions[{len(self.functions)}]")
        identity = canonical_domain(function.domain), function.name, function.overload
        for opset in {body.opsets.get(identity[0], 0), 0}:
            if (*identity, opset) in self.operator_numbers:
                operator = self.operators[self.operator_numbers[(*identity, opset)]]
                operator.callee, operator.is_constant = body, False
        index_bodies(self, body.id)
        return body

    def add_opset(self, str domain not None, version):
        """Import a canonical domain, in each body that has not."""
        cdef Body body
        if domain not in self.main.opsets:
            self.main.opsets[domain] = version
            for body in self.functions.values():
                body.opsets.setdefault(domain, version)

    def set_record(self, Body body not None, Record record not None):
        """Give a body other fields, of those that the index does not hold."""
        node_records(body)
        self.kept.append(body.record)
        body.record = record
        mark_edited(self, body)

    def note(self, Body body not None, int32_t value):
        """Record that the definition of a value has changed, and return the value."""
        self.changed.append(value)
        mark_edited(self, body)
        return value

    cdef int touch(self, int32_t node) except -1:
        if self.entries[node].flags & HOLDS_GRAPHS:
            self.control_flow_reads.pop(node, None)
        return mark_edited(self, self.bodies[self.entries[node].body])

    cdef int unlink(self, int32_t slot) except -1:
        cdef Use* uses = <Use*>self.use_block.data
        cdef Use use = uses[slot]
        cdef int32_t value = self.slots.at[slot]
        if use.previous:
            uses[use.previous].next = use.next
        elif value and self.first_use.at[value] == slot:
            self.first_use.at[value] = use.next
        else:  # omitted, or in a draft
            return 0
        uses[use.next].previous = use.previous
        uses[slot] = Use(0, 0, 0)
        self.released.append(value)
        return 0


cdef inline int announce(
    Editor editor, Body body, int32_t node, Node record, int32_t known
) except -1:
    """Define the outputs of a new node. Values below `known` were there before it."""
    define_outputs(editor, body, node)
    cdef Values outputs = outputs_of(editor, node)
    cdef int32_t at
    for at in range(outputs.count):
        if 0 < outputs.at[at] < known:
            editor.changed.append(outputs.at[at])
    if editor.names_of_nodes and body in editor.names_of_nodes:
        editor.node_names(body).add(record.name)
    return mark_edited(editor, body)


cdef bint defined_inside(Index index, Body body, int32_t symbol, bint ever) except -1:
    """Tell whether a body or one inside it defines a name; with `ever`, also if it once did."""
    cdef int32_t value, scope = index.scopes.bindings[symbol].scope
    cdef int32_t first = scope, last = scope
    cdef Body inner
    if index.scopes.bindings[symbol].repeated:
        first, last = body.id, <int32_t>len(index.bodies) - 1
    for scope in range(max(first, body.id), last + 1):
        value = index.scopes.own(scope, symbol)
        if value and (ever or index.values[value].producer != UNDEFINED):
            inner = index.bodies[scope]
            while inner.depth > body.depth and (
                ever
                or inner.control_flow_node < 0
                or not index.entries[inner.control_flow_node].flags & REMOVED
            ):
                inner = inner.parent
            if inner is body:
                return True
    return False


cdef int mark_edited(Editor editor, Body body) except -1:
    editor.revision += 1
    body.is_edited = True
    while body.control_flow_node >= 0:
        editor.control_flow_reads.pop(body.control_flow_node, None)
        editor.changed += editor.outputs(body.control_flow_node)
        body = body.parent
        body.is_edited = True
    return 0
