# What a builder does once for each node: it checks and generates names, and lowers attributes.

cdef object TENSOR_TYPE = AttributeType.TENSOR, SPARSE_TYPE = AttributeType.SPARSE_TENSOR
cdef frozenset LISTS = frozenset([AttributeType.INTS, AttributeType.FLOATS, AttributeType.STRINGS])

NOT_IN_VIEW = Fault(
    Code.UNDEFINED_VALUE,
    "no value named {name} is defined in this graph or around it",
    "a subgraph's values are hidden outside it, and a function sees only its own; "
    "for a string as data, use constant()",
)
TAKEN = Fault(
    Code.DUPLICATE_VALUE,
    "a value named {name} exists already in this graph, around it or inside it",
    "choose another name, or give none to have one generated",
)
NODE_TAKEN = TAKEN._replace(message="a node named {name} exists already")


cdef inline str text(object value, str what):
    if type(value) is str:
        return <str>value
    if isinstance(value, str):
        return str.__str__(value)
    raise TypeError(f"{what} is a str, not {type(value).__name__}")


cdef class NodeKind:
    """What each new node needs of its operator, in the bodies that have one table of opsets."""

    cdef readonly str domain, op_type
    cdef readonly dict attribute_types
    cdef str node_stem
    cdef Py_ssize_t typed_like
    cdef int32_t operator
    cdef uint32_t flags

    def __init__(self, domain, op_type, dict attribute_types not None, Py_ssize_t typed_like):
        """`typed_like` is the input that has the type of the first output, or -1."""
        self.domain, self.op_type = text(domain, "a domain"), text(op_type, "an op_type")
        self.attribute_types, self.typed_like = attribute_types, typed_like
        self.node_stem, self.operator = f"node_{op_type}_", -1


cdef class NodeList:
    """Appends nodes to a body. A subclass supplies whatever is not needed for every node.

    It defines `signature`, `store_data` for inputs that are data, and `attribute` for one that
    is no plain number, string or list.

    Attributes:
        successors: What took the place of each value whose uses were replaced.
    """

    cdef readonly Editor editor
    cdef readonly Body body
    cdef readonly dict successors
    cdef dict signatures
    cdef NodeList numbering  # the list whose count goes into the names of values; None for this
    cdef Py_ssize_t value_number, node_number, generated_nodes
    cdef bint is_new
    cdef Ints given, alike

    def __init__(
        self, Editor editor not None, Body body not None, dict signatures not None,
        NodeList main=None, NodeList outer=None,
    ):
        """`signatures` holds, by domain and operator, those that `signature` has given."""
        self.editor, self.body, self.signatures, self.given = editor, body, signatures, Ints()
        if main is None:
            editor.is_used("")  # learns the names that are only declared
            self.successors, self.alike, self.is_new = {}, Ints(), editor.scopes.symbols.count == 1
            return
        self.successors, self.alike, self.is_new = main.successors, main.alike, main.is_new
        if outer is not None or not self.is_new:  # in a new model each function counts from 0
            self.numbering = main if outer is None else outer.numbering or outer

    cpdef int32_t value(self, name) except -1:
        """Return the value of a name. One that was replaced and removed leads to its successor."""
        cdef int32_t value = self.editor.find(self.body, text(name, "a value"))
        if self.editor.values[value].producer != UNDEFINED:
            return value
        passed = set()
        while value not in passed and self.editor.values[value].producer == UNDEFINED:
            passed.add(value)
            value = self.successors.get(value, value)
        if value in passed:
            raise NOT_IN_VIEW.error(name=quote(name))
        for earlier in passed:
            self.successors[earlier] = value
        return value

    def typed_like(self, int32_t value):
        """Return the first of a chain of values that were added with one element type."""
        return self.first_alike(value)

    cdef inline int32_t first_alike(self, int32_t value) noexcept:
        return self.alike.at[value] if value < self.alike.count and self.alike.at[value] else value

    cpdef tuple free_names(self, object wishes):
        """Return names that new values may take. An empty wish stands for a generated name."""
        if len(wishes) == 1 and type(wishes[0]) is str and not wishes[0]:
            return (self.generated(()),)
        cdef list names = [text(wish, "a value's name") for wish in wishes]
        cdef set wished = set()
        for name in names:
            if name and (name in wished or self.editor.is_taken(self.body, name)):
                raise TAKEN.error(name=quote(name))
            wished.add(name)
        return tuple([name or self.generated(wished) for name in names])

    cdef str generated(self, object avoided):
        cdef NodeList top = self if self.numbering is None else self.numbering
        cdef int64_t count
        cdef int32_t symbol
        while True:
            name = f"val_{top.value_number}"
            top.value_number += 1
            count = self.editor.scopes.symbols.count
            symbol = self.editor.symbol(name)
            if avoided and name in avoided:
                continue
            if symbol == count:
                return name
            if self.is_new and self.editor.scopes.bindings[symbol].scope >= 0:
                if not defined_inside(self.editor, top.body, symbol, True):
                    return name

    cpdef str free_node_name(self, object wish, str stem=""):
        cdef str name = text(wish, "a node's name")
        if name:
            if name in self.editor.node_names(self.body):
                raise NODE_TAKEN.error(name=quote(name))
            return name
        cdef bint all_generated = self.generated_nodes == self.body.members.count
        self.generated_nodes += 1
        while True:
            name = f"{stem}{self.node_number}"
            self.node_number += 1
            if all_generated or name not in self.editor.node_names(self.body):
                return name

    def add_node(self, op_type, inputs, attributes, outputs, domain="", name=""):
        """Append a node, and return its outputs. An empty name stands for a generated one."""
        cdef Editor editor = self.editor
        cdef dict operators = self.signatures.get(domain)
        cdef NodeKind kind = None if operators is None else operators.get(op_type)
        cdef bint is_plain = True
        if kind is None:
            kind = self.signature(domain, op_type)
        cdef tuple lowered = self.lower(attributes, kind, &is_plain) if attributes else ()
        cdef tuple names = self.input_names(inputs, kind)
        cdef tuple made = self.free_names(outputs)
        name = self.free_node_name(name, kind.node_stem)
        cdef Node record = new_node(kind.op_type, names, made, lowered, name, kind.domain)
        if is_plain:
            self.append(kind, record, made, 0 if lowered else KEYED)
        else:
            editor.add_node(self.body, record, self.given.tolist())
        cdef int32_t first, like = kind.typed_like
        if made and 0 <= like < self.given.count:
            first = outputs_of(editor, self.body.members.at[self.body.members.count - 1]).at[0]
            while self.alike.count <= first:
                self.alike.push(0)
            self.alike.at[first] = self.first_alike(self.given.at[like])
        return made

    cdef int append(self, NodeKind kind, Node record, tuple outputs, uint32_t flags) except -1:
        """Do as `Editor.add_node`, for a node that has `given` as inputs, and plain attributes."""
        cdef Editor editor = self.editor
        cdef int32_t i, known = editor.value_count
        cdef list records = node_records(self.body)
        if kind.operator < 0:
            kind.operator = operator_number(editor, self.body, kind.domain, kind.op_type, "")
            kind.flags = operator_flags(editor, kind.operator)
        cdef NodeEntry* entry = new_entry(editor, self.body, flags | kind.flags)
        entry.operator = kind.operator
        entry.input_count, entry.output_count = self.given.count, len(outputs)
        for i in range(self.given.count):
            editor.slots.push(self.given.at[i])
        for name in outputs:
            editor.slots.push(editor.symbol(name))
        self.body.members.push(editor.node_count - 1)
        records.append(record)
        return announce(editor, self.body, editor.node_count - 1, record, known)

    cdef tuple input_names(self, object inputs, NodeKind kind):
        """Return the names of a node's inputs, and leave their values in `given`."""
        if not isinstance(inputs, (list, tuple)):
            raise TypeError(f"inputs are given as a list, not as a {type(inputs).__name__}")
        cdef tuple names = tuple(inputs)
        for name in names:
            if type(name) is not str:
                stored = self.store_data(kind, names)
                names = tuple([text(name or "", "an input") for name in stored])
                break
        self.given.clear()
        for name in names:
            self.given.push(NodeList.value(self, name) if name else 0)
        return tuple(self.editor.names(self.given.tolist())) if self.successors else names

    cdef tuple lower(self, object attributes, NodeKind signature, bint* is_plain):
        if type(attributes) is not dict and not isinstance(attributes, Mapping):
            raise TypeError(
                f"attributes are given as a mapping, not as a {type(attributes).__name__}"
            )
        cdef dict types = signature.attribute_types
        cdef list found = []
        for name, value in attributes.items():
            kind = types.get(name)
            plain = isinstance(value, (int, float, str)) or (type(value) is list and kind in LISTS)
            if plain and kind is not TENSOR_TYPE and kind is not SPARSE_TYPE:
                found.append(new_attribute(name, value, kind))
            elif value is not None:
                found.append(self.attribute(name, value, kind))
                is_plain[0] = False
        return tuple(found)
