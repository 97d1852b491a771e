"""The node record."""

cimport cython
from cpython.object cimport PyObject_GenericGetAttr, PyTypeObject
from cpython.tuple cimport PyTuple_GET_ITEM
from libc.stdint cimport int64_t, uint8_t

from fastonnx._core.memory.collector cimport is_tracked, put, untrack, untracked_tuple
from fastonnx._core.records.attribute cimport Attribute, attribute_list, attribute_map
from fastonnx._core.records.members cimport Member, build, replaced
from fastonnx._core.records.record cimport HELD
from fastonnx._core.schema.fields cimport (
    NODE, NODE_ATTRIBUTE, NODE_DOMAIN, NODE_INPUT, NODE_NAME, NODE_OP_TYPE, NODE_OUTPUT,
)
from fastonnx._core.wire.cursor cimport DELIMITED, Span

from fastonnx._core.records.onnx_name_hints import missing
from fastonnx._core.records.members import define, pairs


cdef enum:
    FEW = 8  # names that are noted on the stack; a longer list takes a second walk

cdef object OP_TYPE = "op_type", NAME = "name", INPUTS = "inputs", OUTPUTS = "outputs"
cdef object ATTRIBUTES = "attributes"


cdef class Node(Record):
    """One call of an operator or function. An empty input or output name is an omitted slot."""

    overload = Member("overload", "")
    doc_string = Member("doc_string", "")
    metadata = pairs("metadata_props")
    device_configurations = Member("device_configurations")

    def __init__(
        self, op_type, inputs=(), outputs=(), attributes=None, *, name="", domain="",
        overload="", doc_string="", metadata=None, device_configurations=(),
    ):
        """`attributes` is a mapping to plain values or `Attribute`s, or a sequence of the last."""
        cdef tuple listed = () if attributes is None else attribute_list(attributes)
        if (
            type(op_type) is type(name) is type(domain) is str
            and type(overload) is type(doc_string) is str and not (<str>overload or <str>doc_string)
            and not metadata and not device_configurations
            and all_of(inputs, str) and all_of(outputs, str) and all_of(listed, Attribute)
            and type(self) is Node and self.edits is None and self.structure is None
        ):
            fill(self, op_type, tuple(inputs), tuple(outputs), listed, name, domain)
            return
        build(self, "Node", {
            "op_type": op_type, "inputs": inputs, "outputs": outputs, "attributes": listed,
            "name": name, "domain": domain, "overload": overload, "doc_string": doc_string,
            "metadata": metadata, "device_configurations": device_configurations,
        })

    cdef uint32_t edited(self, PyObject** values) except? 1:
        if self.edits is not HELD:
            return Record.edited(self, values)
        cdef uint32_t found = 1U << NODE_INPUT | 1U << NODE_OUTPUT
        cdef unsigned place, number
        for place in range(NODE_ATTRIBUTE + 1):
            number = place if place else NODE_DOMAIN
            values[number] = PyTuple_GET_ITEM(self.kept, place)
            found |= <uint32_t>(len(<object>values[number]) > 0) << number
        return found

    def replace(self, **fields):
        """Return a copy with other values for some fields."""
        return replaced(self, fields)

    def __getattr__(self, name):
        raise missing(self, "Node", name)

    def __repr__(self):
        operator = f"{self.domain}::{self.op_type}" if self.domain else self.op_type
        name = f", name={self.name!r}" if self.name else ""
        return f"Node({operator!r}, {brief(self.inputs)}, {brief(self.outputs)}{name})"

    def __getattribute__(self, name):
        # Looking a property up costs more than most of these do. Names in code are interned.
        if type(self) is Node:
            if name is OP_TYPE:
                return main_field(self, NODE_OP_TYPE)
            if name is INPUTS:
                return main_field(self, NODE_INPUT)
            if name is OUTPUTS:
                return main_field(self, NODE_OUTPUT)
            if name is NAME:
                return main_field(self, NODE_NAME)
            if name is ATTRIBUTES:
                return attributes_of(self)
        return PyObject_GenericGetAttr(self, name)

    @property
    def op_type(self):
        return main_field(self, NODE_OP_TYPE)

    @property
    def name(self):
        return main_field(self, NODE_NAME)

    @property
    def domain(self):
        return main_field(self, NODE_DOMAIN)

    @property
    def inputs(self):
        return main_field(self, NODE_INPUT)

    @property
    def outputs(self):
        return main_field(self, NODE_OUTPUT)

    @property
    def attributes(self):
        return attributes_of(self)


cdef Node new_node(
    str op_type, tuple inputs, tuple outputs, tuple attributes, str name, str domain
):
    """Make a node from values that are known to be exactly `str`s and `Attribute`s."""
    cdef Node node = Node.__new__(Node)
    fill(node, op_type, inputs, outputs, attributes, name, domain)
    return node


cdef int fill(
    Node node, str op_type, tuple inputs, tuple outputs, tuple attributes, str name, str domain
) except -1:
    node.message, node.edits = NODE, HELD
    node.kept = (domain, inputs, outputs, name, op_type, attributes)
    untrack(inputs)
    untrack(outputs)
    for attribute in attributes:
        if is_tracked(attribute):
            return 0
    untrack(attributes)
    untrack(node.kept)
    untrack(node)
    return 0


cdef bint all_of(values, type cls) except -1:
    if type(values) is not list and type(values) is not tuple:
        return False
    for value in values:
        if type(value) is not cls:
            return False
    return True


@cython.boundscheck(False)
cdef inline object main_field(Node node, unsigned number):
    """Return one of the five fields that are kept from any one's second reading on.

    One pass over a large graph thus reuses a little memory, rather than faulting in much.
    """
    if node.kept is None:
        if not node.read_once >> number & 1:
            node.read_once |= 1U << number
            if number <= NODE_OUTPUT:
                return names(node, number)
            return text(node, number)
        node.kept = (
            text(node, NODE_DOMAIN), names(node, NODE_INPUT), names(node, NODE_OUTPUT),
            text(node, NODE_NAME), text(node, NODE_OP_TYPE),
        )
        untrack(node.kept)
    return node.kept[0 if number == NODE_DOMAIN else number]  # the others are fields 1 to 4


cdef inline Attributes attributes_of(Node node):
    cdef Span spans[FEW]
    if node._attributes is None:
        has_none = find(node, NODE_ATTRIBUTE, spans) == 0
        node._attributes = attribute_map(() if has_none else node.field(NODE_ATTRIBUTE))
    return node._attributes


cdef inline str text(Node node, unsigned number):
    cdef Span spans[FEW]
    cdef int count = find(node, number, spans)
    if count != 1:
        return (node.field(number) if count else None) or ""
    if number == NODE_NAME:
        return node.structure.text(spans[0].start, spans[0].end)
    return node.structure.shared_text(spans[0].start, spans[0].end)


cdef inline tuple names(Node node, unsigned number):
    cdef Span spans[FEW]
    cdef int i, count = find(node, number, spans)
    if count < 0:
        return node.field(number)
    cdef tuple found = untracked_tuple(count)
    for i in range(count):
        put(found, i, node.structure.shared_text(spans[i].start, spans[i].end))
    return found


cdef inline int find(Node node, unsigned number, Span* spans) noexcept:
    """Note where a field's values lie, and count them; -1 unless the node is an ordinary one."""
    if node.edits is not None or node.structure is None:
        return -1
    cdef const uint8_t* data = node.structure.data
    cdef int64_t size, pos = node.span.start
    cdef int count = 0
    cdef unsigned tag
    while pos < node.span.end:  # the structure pass has seen that every field is whole
        tag, size = data[pos], data[pos + 1]
        pos += 2
        if (tag & 0x87) != DELIMITED or (size >= 0x80 and data[pos] >= 0x80):
            return -1
        if size >= 0x80:
            size = size & 0x7F | data[pos] << 7
            pos += 1
        if tag >> 3 == number:
            if count == FEW:
                return -1
            spans[count] = Span(pos, pos + size)
            count += 1
        pos += size
    return count


cdef str brief(tuple values):
    return repr(values) if len(values) <= FEW else f"<{len(values):,} values>"


def slots(values):
    """Take None for an omitted slot."""
    if isinstance(values, (str, bytes)):
        return values
    return ["" if value is None else value for value in values]


define(
    "Node",
    Node,
    op_type=Member("op_type", ""),
    name=Member("name", ""),
    domain=Member("domain", ""),
    inputs=Member("input", store=slots),
    outputs=Member("output", store=slots),
    attributes=Member("attribute", store=lambda given: attribute_list(given)),
)
(<PyTypeObject*>Node).tp_name = "fastonnx.Node"  # the name that pickle stores
