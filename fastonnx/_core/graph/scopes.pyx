"""Lexical scope: what a name means in a graph, which sees the graphs around it."""

cimport cython

from fastonnx._core.memory.system cimport fo_prefer_huge_pages

cdef enum:
    MAX_EXPECTED = 1 << 21  # millions of empty nodes define nothing


@cython.final
cdef class Scopes:
    """Numbers scopes and names. A definition is the caller's own number, and 0 is none."""

    def __cinit__(self):
        self.symbols, self.block, self.others = Symbols(), Block(), {}
        self.parents, self.roots = Ints(), Ints()

    cdef int32_t open(self, int32_t parent) except -1:
        """Add a scope inside another, or inside none for -1."""
        self.roots.push(self.roots.count if parent < 0 else self.roots.at[parent])
        self.parents.push(parent)
        return self.parents.count - 1

    cdef void close(self, int32_t scope) noexcept:
        """Give up a scope, after all inside it, so that its names are new to the next."""
        self.roots.at[scope] = -1

    cdef int expect(self, int64_t count) except -1:
        """Make room for so many more names at once."""
        count = min(count, MAX_EXPECTED)
        if not self.block.reserve(count * sizeof(Binding)):
            raise MemoryError
        self.bindings = <Binding*>self.block.data
        if count >= MAX_EXPECTED // 8:
            fo_prefer_huge_pages(self.block.data, self.block.capacity)
        return self.symbols.reserve(self.symbols.count + count)

    cdef int bind_again(self, int32_t scope, int32_t symbol, int32_t definition) except -1:
        self.bindings[symbol].repeated = True
        self.others[<int64_t>scope << 32 | symbol] = definition
        return 0

    cdef int32_t own(self, int32_t scope, int32_t symbol) except -1:
        """Return the definition that this very scope gives a name."""
        cdef const Binding* first = self.bindings + symbol
        if first.scope == scope:
            return first.definition
        return self.others.get(<int64_t>scope << 32 | symbol, 0) if first.repeated else 0

    cdef int32_t search(self, int32_t scope, int32_t symbol) except -1:
        cdef int32_t found = 0
        while scope >= 0 and not found:
            found, scope = self.own(scope, symbol), self.parents.at[scope]
        return found
