from fastonnx._core.rules.graphs cimport Walk
from fastonnx._core.rules.parts cimport Part
from fastonnx._core.wire.lists cimport Entries


cdef int check_training(Walk walk, Part main, Entries infos) except -1
