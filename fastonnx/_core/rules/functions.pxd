from fastonnx._core.rules.graphs cimport Walk
from fastonnx._core.wire.lists cimport Entries


cdef list declare_functions(Walk walk, Entries functions)
cdef int check_functions(Walk walk, Entries functions, list numbers) except -1
