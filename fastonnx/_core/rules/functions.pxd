from fastonnx._core.lists cimport Entries
from fastonnx._core.rules.graphs cimport Walk


cdef list declare_functions(Walk walk, Entries functions)
cdef int check_functions(Walk walk, Entries functions, list numbers) except -1
