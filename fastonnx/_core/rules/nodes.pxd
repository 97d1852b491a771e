from libc.stdint cimport int64_t, uint64_t

from fastonnx._core.graph.catalog cimport Signature
from fastonnx._core.graph.symbols cimport Name
from fastonnx._core.rules.attributes cimport Attribute, Parameters
from fastonnx._core.rules.audit cimport Audit
from fastonnx._core.rules.calls cimport Calls, OperatorIds
from fastonnx._core.rules.node_names cimport NodeNames
from fastonnx._core.rules.opsets cimport Opsets
from fastonnx._core.rules.parts cimport NameSet
from fastonnx._core.rules.scopes cimport Scopes
from fastonnx._core.wire.cursor cimport Reader
from fastonnx._core.wire.lists cimport Entries


cdef struct Node:
    int64_t pos
    Name op_type
    Name domain
    Name overload
    int64_t input_count
    uint64_t empty_inputs  # of the first 64 slots, as bits
    uint64_t empty_outputs
    Entries outputs
    Entries attributes


cdef class NodeRules:
    cdef Audit audit
    cdef Calls calls
    cdef OperatorIds accepted  # the profile's operators; None for any
    cdef bint takes_calls
    cdef NameSet attribute_names
    cdef NodeNames node_names

    # Where the walk is.
    cdef Scopes scopes
    cdef Opsets opsets
    cdef Parameters parameters  # None outside a function's body
    cdef int64_t caller  # the function's number, or -1

    cdef int begin(self, Reader* reader, Node* node) except -1
    cdef int end(self, Node* node) except -1
    cdef int read(self, Reader* reader, Node* node) except -1
    cdef Signature resolve(self, const Node* node)
    cdef int classify(self, const Node* node) except -1
    cdef int check_attributes(self, const Node* node, Signature signature) except -1
    cdef int check_reference(self, const Attribute* attribute) except -1
