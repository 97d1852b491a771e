# Keeps objects that can be in no cycle out of the garbage collector's sight. Each of its runs
# would otherwise walk all the nodes made so far.

cdef extern from "Python.h":
    bint is_tracked "PyObject_GC_IsTracked"(object op)
    void PyObject_GC_UnTrack(void* op)


cdef inline void untrack(object op) noexcept:
    """The object must never come to refer to one that is tracked and could lead back to it."""
    if is_tracked(op):
        PyObject_GC_UnTrack(<void*>op)
