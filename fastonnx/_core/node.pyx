"""The node record."""

from cpython.ref cimport Py_INCREF
from cpython.tuple cimport PyTuple_New, PyTuple_SET_ITEM
from cpython.unicode cimport PyUnicode_DATA, PyUnicode_GET_LENGTH
from libc.string cimport memcmp

from fastonnx._core.attribute cimport attribute_map
from fastonnx._core.members cimport Member, build, replaced
from fastonnx._core.structure cimport Structure
from fastonnx._core.table cimport (
    NODE,
    NODE_ATTRIBUTE,
    NODE_DOMAIN,
    NODE_INPUT,
    NODE_NAME,
    NODE_OP_TYPE,
    NODE_OUTPUT,
)
from fastonnx._core.values cimport scalars
from fastonnx._core.wire cimport DELIMITED, Field, Reader, Span, next_field

from fastonnx._core.attribute import attribute_list
from fastonnx._core.members import define, pairs


cdef extern from "Python.h":
    bint PyUnicode_IS_ASCII(object text)
    void PyObject_GC_UnTrack(void* op)

cdef enum:
    FEW = 8  # names that are noted on the stack; a longer list takes a second walk

cdef Attributes NO_ATTRIBUTES = attribute_map(())
# Of the node decoded last. Very often they are just the next node's inputs, and can be shared.
cdef tuple last_outputs = ()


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
        fields = {"op_type": op_type, "inputs": inputs, "outputs": outputs, "name": name}
        if attributes is not None:
            fields["attributes"] = attributes
        if domain != "" or overload != "" or doc_string != "" or metadata or device_configurations:
            fields.update(
                domain=domain, overload=overload, doc_string=doc_string, metadata=metadata,
                device_configurations=device_configurations,
            )
        build(self, "Node", fields)

    def replace(self, **fields):
        """Return a copy with other values for some fields."""
        return replaced(self, fields)

    def __repr__(self):
        operator = f"{self.domain}::{self.op_type}" if self.domain else self.op_type
        name = f", name={self.name!r}" if self.name else ""
        return f"Node({operator!r}, {brief(self.inputs)}, {brief(self.outputs)}{name})"

    cdef int decode(self) except -1:
        global last_outputs
        if self._op_type is not None:
            return 0
        if self.edits is not None:
            self._inputs, self._outputs = self.field(NODE_INPUT), self.field(NODE_OUTPUT)
            self._name, self._domain = self.field(NODE_NAME) or "", self.field(NODE_DOMAIN) or ""
            self._op_type = self.field(NODE_OP_TYPE) or ""
            return 0
        cdef Structure structure = self.structure
        if structure is None:
            raise ValueError("the node was not initialised")
        cdef Reader reader = self.reader()
        cdef Field field
        cdef Span inputs[FEW]
        cdef Span outputs[FEW]
        cdef Py_ssize_t input_count = 0, output_count = 0
        cdef bint has_attributes = False
        cdef str op_type = "", name = "", domain = ""
        while next_field(&reader, &field):
            if field.wire_type != DELIMITED:
                continue
            if field.number == NODE_INPUT:
                inputs[input_count % FEW] = Span(field.start, field.end)
                input_count += 1
            elif field.number == NODE_OUTPUT:
                outputs[output_count % FEW] = Span(field.start, field.end)
                output_count += 1
            elif field.number == NODE_NAME:
                name = structure.text(field.start, field.end)
            elif field.number == NODE_OP_TYPE:
                op_type = structure.shared_text(field.start, field.end)
            elif field.number == NODE_DOMAIN:
                domain = structure.shared_text(field.start, field.end)
            elif field.number == NODE_ATTRIBUTE:
                has_attributes = True
        if input_count == 1 and is_last_output(structure, inputs[0]):
            self._inputs = last_outputs
        else:
            self._inputs = names(self, NODE_INPUT, inputs, input_count)
        self._outputs = last_outputs = names(self, NODE_OUTPUT, outputs, output_count)
        if not has_attributes:
            self._attributes = NO_ATTRIBUTES
        self._name, self._domain, self._op_type = name, domain, op_type
        return 0

    @property
    def op_type(self):
        self.decode()
        return self._op_type

    @property
    def name(self):
        self.decode()
        return self._name

    @property
    def domain(self):
        self.decode()
        return self._domain

    @property
    def inputs(self):
        self.decode()
        return self._inputs

    @property
    def outputs(self):
        self.decode()
        return self._outputs

    @property
    def attributes(self):
        self.decode()
        if self._attributes is None:
            self._attributes = attribute_map(self.field(NODE_ATTRIBUTE))
        return self._attributes


cdef inline bint is_last_output(Structure structure, Span name) noexcept:
    if len(last_outputs) != 1:
        return False
    last = last_outputs[0]
    return (
        PyUnicode_IS_ASCII(last)
        and PyUnicode_GET_LENGTH(last) == name.end - name.start
        and memcmp(PyUnicode_DATA(last), structure.data + name.start, name.end - name.start) == 0
    )


cdef inline tuple names(Node node, unsigned number, const Span* spans, Py_ssize_t count):
    if count == 0:
        return ()
    if count > FEW:
        return scalars(node.structure, node.reader(), NODE, number)
    cdef tuple found = PyTuple_New(count)
    cdef Py_ssize_t i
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
    attributes=Member("attribute", store=attribute_list),
)
