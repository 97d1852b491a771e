# Keeps objects that can be in no cycle out of the garbage collector's sight. Each of its runs
# would otherwise walk all the nodes made so far.

from cpython.ref cimport Py_INCREF
from cpython.tuple cimport PyTuple_New, PyTuple_SET_ITEM


cdef extern from "Python.h":
    bint is_tracked "PyObject_GC_IsTracked"(object op)
    void PyObject_GC_Track(void* op)
    void PyObject_GC_UnTrack(void* op)


cdef inline void untrack(object op) noexcept:
    """The object must never come to refer to one that is tracked and could lead back to it."""
    if is_tracked(op):
        PyObject_GC_UnTrack(<void*>op)


cdef inline tuple untracked_tuple(Py_ssize_t size):
    """Make a tuple that `put` must fill before anything else sees it."""
    cdef tuple entries = PyTuple_New(size)
    if size:
        PyObject_GC_UnTrack(<void*>entries)
    return entries


cdef inline void put(tuple entries, Py_ssize_t index, object entry) noexcept:
    Py_INCREF(entry)
    PyTuple_SET_ITEM(entries, index, entry)
