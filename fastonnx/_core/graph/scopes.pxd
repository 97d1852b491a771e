cimport cython
from libc.stdint cimport int32_t, int64_t, uint32_t

from fastonnx._core.graph.ints cimport Ints
from fastonnx._core.graph.symbols cimport Name, Symbols
from fastonnx._core.memory.buffers cimport Block


# The first definition of a name. Most names have no other.
cdef struct Binding:
    int32_t scope  # -1 until there is one
    int32_t definition
    bint repeated


@cython.final
cdef class Scopes:
    cdef Symbols symbols
    cdef Binding* bindings  # by symbol; moves when there are more
    cdef Block block
    cdef Ints parents, roots  # by scope; the root of one that is closed is -1
    cdef dict others  # the later definitions of a name, by scope and symbol

    cdef int32_t open(self, int32_t parent) except -1
    cdef void close(self, int32_t scope) noexcept
    cdef int expect(self, int64_t count) except -1
    cdef int bind_again(self, int32_t scope, int32_t symbol, int32_t definition) except -1
    cdef int32_t own(self, int32_t scope, int32_t symbol) except -1
    cdef int32_t search(self, int32_t scope, int32_t symbol) except -1

    cdef inline int32_t symbol(self, Name name, uint32_t hashed) except -1:
        cdef int64_t count = self.symbols.count, symbol = self.symbols.intern_hashed(name, hashed)
        if symbol == count:
            (<Binding*>self.block.extend(sizeof(Binding)))[0] = Binding(-1, 0, False)
            self.bindings = <Binding*>self.block.data
        return <int32_t>symbol

    cdef inline int bind(self, int32_t scope, int32_t symbol, int32_t definition) except -1:
        cdef Binding* first = self.bindings + symbol
        if first.scope >= 0 and first.scope != scope and self.roots.at[first.scope] >= 0:
            return self.bind_again(scope, symbol, definition)
        first.scope, first.definition = scope, definition
        return 0

    cdef inline int32_t find(self, int32_t scope, int32_t symbol) except -1:
        """Return the nearest definition of a name, from a scope outwards."""
        cdef const Binding* first = self.bindings + symbol
        if not first.repeated:
            if first.scope < 0 or first.scope == scope or first.scope == self.roots.at[scope]:
                return first.definition
            if self.roots.at[first.scope] < 0:
                return 0
        return self.search(scope, symbol)
