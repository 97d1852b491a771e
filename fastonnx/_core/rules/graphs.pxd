from libc.stdint cimport int64_t

from fastonnx._core.rules.audit cimport Audit
from fastonnx._core.rules.nodes cimport Node, NodeRules
from fastonnx._core.rules.parts cimport Lists, Part
from fastonnx._core.wire.cursor cimport Reader
from fastonnx._core.wire.lists cimport Entries


cdef enum Role:
    MAIN
    STANDALONE
    SUBGRAPH
    EXTENSION  # a training algorithm, which continues the main graph


cdef class Walk:
    cdef Audit audit
    cdef NodeRules rules
    cdef int64_t repeat_bytes  # how much more of graph defaults may be checked again

    cdef int run(self, steps) except -1
    cdef int next_holder(self, Entries* nodes, Node* node) except -1
    cdef int declare(self, Part graph, Lists lists, Role role) except -1
    cdef int check_value_infos(self, Entries entries) except -1
    cdef Part referenced_default(self, Reader reader)
