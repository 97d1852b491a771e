cimport cython
from libc.stdint cimport int32_t, int64_t

from fastonnx._core.graph.index cimport Body, Index
from fastonnx._core.graph.ints cimport Ints
from fastonnx._core.graph.symbols cimport Name, Symbols
from fastonnx._core.memory.buffers cimport Block
from fastonnx._core.records.attribute cimport Attributes
from fastonnx._core.records.record cimport Record
from fastonnx._core.records.tensor cimport Tensor
from fastonnx._core.shapes.formulas cimport Algebra
from fastonnx._core.shapes.constraints cimport Constraints


@cython.final
cdef class Memo:
    cdef list values  # by slot; None until one is set
    cdef list keys  # the bytes that `symbols` points into
    cdef Symbols symbols

    cdef int64_t slot(self, Name key) except -1


@cython.final
cdef class Rule:
    cdef object infer, signature
    cdef int64_t version
    cdef dict defaults, positions
    cdef object attributes


@cython.final
cdef class Fact:
    cdef readonly str kind
    cdef readonly int dtype
    cdef readonly tuple shape
    cdef readonly Fact item
    cdef readonly Constraints known
    cdef tuple elements  # flat; or the entries of a sequence, or an opaque type's domain and name
    cdef Tensor source  # whose elements have not been read
    cdef int32_t number
    cdef int32_t type_number  # shared by the facts that differ only in their elements
    cdef bint is_all_stated  # it is read from a declaration that says nothing more

    cpdef tuple contents(self)
    cpdef str type_name(self)


cdef class ShapeInferrer:
    cdef readonly Index index
    cdef readonly Algebra algebra
    cdef readonly Constraints nothing
    cdef readonly Fact unknown, omitted
    cdef public list findings
    cdef public dict given, arguments, branches, loop_states
    cdef public int64_t budget
    cdef public int optional_depth  # of bodies that may not run
    cdef int depth
    cdef list facts  # by value; None until it is inferred
    cdef dict by_elements
    cdef int32_t fact_count
    cdef list rules  # by operator
    cdef dict marks  # by outermost body: which of its nodes are inferred
    cdef dict orders, declared, edited_types
    cdef Memo by_type, results, constants, stored_types, attribute_maps, bindings
    cdef Block key
    cdef Py_ssize_t edits_seen, bodies_seen
    cdef int32_t nodes_seen

    cdef Ints marks_of(self, Body body)
    cdef int32_t outermost(self, int32_t node) noexcept
    cdef Fact demand(self, int32_t value)

    cdef inline Fact read(self, int32_t value, int32_t reader):
        """Return the fact of a value that a node of the body `reader` reads."""
        fact = self.facts[value]
        return self.first_read(value, reader) if fact is None else <Fact>fact

    cdef Fact first_read(self, int32_t value, int32_t reader)
    cdef Fact store(self, int32_t value, Fact fact, dict declared)
    cdef Fact checked(self, int32_t value, Fact fact, tuple stated)
    cdef int run_nodes(self, Ints order, dict declared) except -1
    cdef tuple outputs(self, int32_t node)
    cdef int64_t key_of(self, int32_t node, bint with_contents) except -1
    cdef Attributes attributes_of(self, int32_t node)
    cdef Rule rule_of(self, int32_t operator)
    cdef int clear_inside(self, int32_t node) except -1
    cdef int follow_edits(self) except -1
    cdef bint was_needed(self, Body function) except -1
    cdef bint has_drafts(self) except -1
    cdef Fact constant_of(self, object tensor)
    cdef dict declared_in(self, Body body)


@cython.final
cdef class Context:
    cdef readonly ShapeInferrer inferrer
    cdef readonly int32_t node, output_count
    cdef readonly int64_t version
    cdef readonly tuple inputs  # None for an omitted one
    cdef readonly list dtypes
    cdef public Constraints known
    cdef public str reason
    cdef public bint is_repeatable  # a node of the same key would get the same result
    cdef bint has_read_contents
    cdef bint is_behind_gap
    cdef Rule rule
    cdef object attribute_map

    cdef Fact input(self, Py_ssize_t index)
    cdef object find_attributes(self)
    cpdef bint has(self, Py_ssize_t index) except -1
    cpdef tuple shape(self, Py_ssize_t index, rank=*)
    cpdef tuple contents(self, Py_ssize_t index)
    cpdef bint all_have_contents(self) except -1
    cpdef tuple ints(self, Py_ssize_t index)
    cpdef object attr(self, str name, default=*)
    cpdef Py_ssize_t axis(self, axis, Py_ssize_t rank, Py_ssize_t of=*) except -1
    cpdef object fresh(self, str reason=*)
    cpdef object equal(self, a, b, str message)
    cpdef require(self, a, b, str message)
    cpdef tuple broadcast_inputs(self)
    cpdef tuple broadcast(self, tuple a, tuple b, str message)
    cdef tuple infer(self)
    cdef int note(self, object code, str message) except -1
    cdef int find_dtypes(self) except -1
    cdef int bind_types(self) except -1
    cdef tuple finished(self, object result)
    cdef Fact completed(self, Py_ssize_t index, object result)
    cdef Fact output(self, Py_ssize_t index, Fact fact)


cdef Fact new_fact(int dtype, tuple shape)
cpdef bint is_small(shape) except -1
cpdef list gathered(elements, shape, picks)


cdef inline bint has_contents(Fact fact) noexcept:
    return fact.elements is not None or fact.source is not None
