# The questions that a rewrite asks of every node, to find the few that it can change.

cdef object UNCHECKED = object()


cdef class NodeFilter:
    """The compiled half of `Rewriter`, which supplies `checked_attributes(node)`.

    Its generators look at a node only when its turn comes, and so follow the caller's edits.

    Attributes:
        pinned: Values that annotations and sharding name, which therefore stay as they are.
    """

    cdef readonly Editor editor
    cdef readonly set pinned
    cdef list checked  # by node: its attributes, or None if it does not fit its schema
    cdef dict checked_forms, constants_of_nodes

    def __init__(self, Editor editor not None):
        self.editor, self.pinned = editor, set()
        self.checked, self.checked_forms, self.constants_of_nodes = [], {}, {}

    cpdef bint is_rewritable(self, int32_t node) except -1:
        """Return whether a node fits its operator's schema and makes no pinned value."""
        if self.editor.entry(node).flags & (REMOVED | IS_OUTPUT):
            return False
        if self.pinned and not self.pinned.isdisjoint(as_list(outputs_of(self.editor, node))):
            return False
        return self.attributes(node) is not None

    cpdef dict attributes(self, int32_t node):
        """Return a rewritable node's attributes, with defaults. Like nodes share one dict."""
        self.editor.entry(node)
        if node >= len(self.checked):
            self.checked += [UNCHECKED] * (self.editor.node_count - len(self.checked))
        if self.checked[node] is UNCHECKED:
            form = form_of(self.editor, node)
            found = self.checked_forms.get(form, UNCHECKED)
            if found is UNCHECKED:
                found = self.checked_forms[form] = self.checked_attributes(node)
            self.checked[node] = found
        return self.checked[node]

    def kind(self, node):
        """Return the operator of a rewritable node, and else an empty string."""
        if node is None or not self.is_rewritable(node):
            return ""
        return operator_of(self.editor, node).id

    cpdef Tensor constant(self, int32_t value):
        """Return the dense tensor that the model stores for a value, or None."""
        cdef int32_t node = self.editor.value(value).producer
        if node == WEIGHT and not self.editor.is_overridable(value):
            return if_whole(self.editor.weight(value))
        if node < 0 or not operator_of(self.editor, node).is_constant:
            return None
        if not self.is_rewritable(node):
            return None
        if node not in self.constants_of_nodes:
            attributes = self.attributes(node)
            stored = attributes.get("value") if len(attributes) == 1 else None
            self.constants_of_nodes[node] = if_whole(stored or self.editor.constant(value))
        return self.constants_of_nodes[node]

    cpdef bint reads_constants(self, int32_t node) except -1:
        """Tell whether each input that a node is given is a `constant`."""
        cdef int32_t at, value
        for at in range(self.editor.entry(node).input_count):
            value = inputs_of(self.editor, node).at[at]
            if value and self.constant(value) is None:
                return False
        return True

    def of_kinds(self, list nodes not None, kinds):
        """Return those of some nodes whose `Operator.id` is one of `kinds`."""
        cdef Operator operator
        cdef bytes wanted = bytes([operator.id in kinds for operator in self.editor.operators])
        return [node for node in nodes if wanted[self.editor.entry(node).operator]]

    def of_constants(self, list nodes not None):
        """Yield the nodes that read nothing but constants, or nothing at all."""
        for node in nodes:
            if not self.editor.entry(node).flags & REMOVED and self.reads_constants(node):
                yield node

    def repeats(self, list nodes not None):
        """Yield each node that has an earlier one's operator and inputs, after the first such."""
        cdef dict firsts = {}
        cdef const NodeEntry* entry
        cdef Values inputs
        cdef bytes read
        for node in nodes:
            entry = self.editor.entry(node)
            if not entry.flags & REMOVED and not operator_of(self.editor, node).is_constant:
                inputs = inputs_of(self.editor, node)
                read = (<const char*>inputs.at)[:inputs.count * sizeof(int32_t)]
                first = firsts.setdefault((entry.operator, read), node)
                if first is not node:
                    yield first, node


cdef inline Operator operator_of(Index index, int32_t node):
    return index.operators[index.entries[node].operator]


cdef object form_of(Index index, int32_t node):
    """Return a key that nodes share only if a schema must judge them alike."""
    cdef const NodeEntry* entry = index.entries + node
    cdef int32_t slot
    if not entry.flags & KEYED:
        return node
    for slot in range(entry.input_count + entry.output_count):
        if index.slots.at[entry.first_slot + slot] == 0:
            return node
    cdef bytes attributes = entry.attributes[:entry.attribute_size] if entry.attribute_size else b""
    return entry.operator, entry.input_count, entry.output_count, attributes


cdef Tensor if_whole(stored):
    return stored if isinstance(stored, Tensor) and stored.segment is None else None
