"""The node record."""

from cpython.ref cimport Py_INCREF
from cpython.tuple cimport PyTuple_New, PyTuple_SET_ITEM

from fastonnx._core.attribute cimport Attribute, attribute_list, attribute_map
from fastonnx._core.collector cimport PyObject_GC_UnTrack, is_tracked, untrack
from fastonnx._core.members cimport Member, build, replaced
from fastonnx._core.table cimport (
    NODE,
    NODE_ATTRIBUTE,
    NODE_DOMAIN,
    NODE_INPUT,
    NODE_NAME,
    NODE_OP_TYPE,
    NODE_OUTPUT,
)
from fastonnx._core.wire cimport DELIMITED, Field, Reader, Span, next_field, reader_over

from fastonnx._core.members import define, pairs


cdef enum:
    FEW = 8  # names that are noted on the stack; a longer list takes a second walk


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
        cdef tuple listed = () if attributes is None else tuple(attribute_list(attributes))
        if (
            type(op_type) is type(name) is type(domain) is str
            and overload == doc_string == "" and not metadata and not device_configurations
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

    def replace(self, **fields):
        """Return a copy with other values for some fields."""
        return replaced(self, fields)

    def __repr__(self):
        operator = f"{self.domain}::{self.op_type}" if self.domain else self.op_type
        name = f", name={self.name!r}" if self.name else ""
        return f"Node({operator!r}, {brief(self.inputs)}, {brief(self.outputs)}{name})"

    cdef int decode(self) except -1:
        if self._op_type is None:
            self._inputs, self._outputs = names(self, NODE_INPUT), names(self, NODE_OUTPUT)
            self._name, self._domain = text(self, NODE_NAME), text(self, NODE_DOMAIN)
            self._op_type = text(self, NODE_OP_TYPE)
        return 0

    @property
    def op_type(self):
        return self._op_type if kept(self, NODE_OP_TYPE) else text(self, NODE_OP_TYPE)

    @property
    def name(self):
        return self._name if kept(self, NODE_NAME) else text(self, NODE_NAME)

    @property
    def domain(self):
        return self._domain if kept(self, NODE_DOMAIN) else text(self, NODE_DOMAIN)

    @property
    def inputs(self):
        return self._inputs if kept(self, NODE_INPUT) else names(self, NODE_INPUT)

    @property
    def outputs(self):
        return self._outputs if kept(self, NODE_OUTPUT) else names(self, NODE_OUTPUT)

    @property
    def attributes(self):
        if self._attributes is None:
            has_none = self.edits is None and not self.present() >> NODE_ATTRIBUTE & 1
            self._attributes = attribute_map(() if has_none else self.field(NODE_ATTRIBUTE))
        return self._attributes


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
    cdef dict edits = {"input": inputs, "output": outputs, "op_type": op_type or None}
    if name:
        edits["name"] = name
    if domain:
        edits["domain"] = domain
    if attributes:
        edits["attribute"] = attributes
    node.message, node.edits = NODE, edits
    node._inputs, node._outputs, node._name, node._domain = inputs, outputs, name, domain
    node._op_type = op_type
    untrack(inputs)
    untrack(outputs)
    for attribute in attributes:
        if is_tracked(attribute):
            return 0
    untrack(attributes)
    untrack(edits)
    untrack(node)
    return 0


cdef bint all_of(values, type cls) except -1:
    if type(values) is not list and type(values) is not tuple:
        return False
    for value in values:
        if type(value) is not cls:
            return False
    return True


cdef inline bint kept(Node node, unsigned number) except -1:
    """Tell whether the decoded fields are there, which they are from any field's second reading.

    One pass over a large graph thus reuses a little memory, rather than faulting in much.
    """
    if node._op_type is None:
        if not node.read_once >> number & 1:
            node.read_once |= 1U << number
            return False
        node.decode()
    return True


cdef inline str text(Node node, unsigned number):
    if node.edits is not None or node.structure is None:
        return node.field(number) or ""
    cdef Reader reader = reader_over(node.structure.data, node.span.start, node.span.end)
    cdef Field field
    cdef Span last = Span(0, 0)
    while next_field(&reader, &field):
        if field.number == number and field.wire_type == DELIMITED:
            last = Span(field.start, field.end)
    if last.start == last.end:
        return ""
    if number == NODE_NAME:
        return node.structure.text(last.start, last.end)
    return node.structure.shared_text(last.start, last.end)


cdef inline tuple names(Node node, unsigned number):
    if node.edits is not None or node.structure is None:
        return node.field(number)
    cdef Reader reader = reader_over(node.structure.data, node.span.start, node.span.end)
    cdef Field field
    cdef Span spans[FEW]
    cdef Py_ssize_t i, count = 0
    while next_field(&reader, &field):
        if field.number == number and field.wire_type == DELIMITED:
            if count == FEW:
                return node.field(number)
            spans[count] = Span(field.start, field.end)
            count += 1
    cdef tuple found = PyTuple_New(count)
    PyObject_GC_UnTrack(<void*>found)  # strings form no cycles
    for i in range(count):
        name = node.structure.shared_text(spans[i].start, spans[i].end)
        Py_INCREF(name)
        PyTuple_SET_ITEM(found, i, name)
    return found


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
