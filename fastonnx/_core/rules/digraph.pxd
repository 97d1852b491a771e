from libc.stdint cimport int32_t

from fastonnx._core.memory.buffers cimport Block


cdef struct Edge:
    int32_t source  # while solving: the source's next edge
    int32_t target

cdef struct Vertex:
    int32_t component  # one of the vertices that reach it and that it reaches
    int32_t height  # the edges of the longest path from it, if no cycle is on the way
    int32_t edge  # the next to follow, or -1
    int32_t order  # when it was reached, from 1 on
    int32_t low
    int32_t parent
    int32_t below  # on the stack of those that have no component yet


cdef class Digraph:
    cdef Block edges
    cdef Block vertices

    cdef int add(self, int32_t source, int32_t target) except -1
    cdef const Vertex* solve(self, int32_t count) except NULL
