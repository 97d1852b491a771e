from fastonnx._core.lists cimport Entries
from fastonnx._core.rules.graphs cimport Walk
from fastonnx._core.rules.parts cimport Part


cdef int check_training(Walk walk, Part main, Entries infos) except -1
