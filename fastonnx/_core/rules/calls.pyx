"""Knows a model's functions by their ids, and finds cycles and long chains among their calls."""

cimport cython

from fastonnx._core.rules.digraph cimport Vertex
from fastonnx._core.rules.opsets cimport canonical
from fastonnx._core.rules.parts cimport name_of, spelled

cdef enum:
    MAX_CALL_DEPTH = 100  # onnx's limit


@cython.final
cdef class OperatorIds:
    """Numbers ids of the form `domain::name` or `domain::name::overload`."""

    def __cinit__(self):
        self.symbols, self.ids, self.scratch = Symbols(), [], Block()

    cdef Name join(self, Name domain, Name name, Name overload) except *:
        """Return an id that is valid until the next call."""
        domain = canonical(domain)
        self.scratch.size = 0
        self.scratch.append(domain.data, domain.size)
        self.scratch.append(b"::", 2)
        self.scratch.append(name.data, name.size)
        if overload.size:
            self.scratch.append(b"::", 2)
            self.scratch.append(overload.data, overload.size)
        return Name(self.scratch.data, self.scratch.size)

    cdef int64_t add(self, bytes id) except -1:
        cdef int64_t symbol = self.symbols.intern(name_of(id))
        if symbol == len(self.ids):
            self.ids.append(id)
        return symbol

    cdef int64_t find(self, Name domain, Name name, Name overload) except -2:
        return self.symbols.find(self.join(domain, name, overload))


@cython.final
cdef class Calls:
    def __cinit__(self):
        self.functions, self.positions = OperatorIds(), []
        self.graph, self.recursive = Digraph(), set()

    cdef int64_t declare(
        self, Audit audit, Name domain, Name name, Name overload, int64_t pos
    ) except -1:
        """Return the function's number."""
        id = spelled(self.functions.join(domain, name, overload))
        cdef int64_t number = self.functions.add(id)
        if number == len(self.positions):
            self.positions.append(pos)
        else:
            audit.add("duplicate-function", pos, {"id": id})
        return number

    cdef int note(self, int64_t caller, int64_t callee) except -1:
        if caller == callee:
            self.recursive.add(caller)
        return self.graph.add(caller, callee)

    cdef int finish(self, Audit audit) except -1:
        cdef int i, deepest = 0, count = len(self.positions)
        cdef const Vertex* functions = self.graph.solve(count)
        groups = {}
        for i in range(count):
            groups.setdefault(functions[i].component, []).append(i)
            if functions[i].height > functions[deepest].height:
                deepest = i
        for group in groups.values():
            if len(group) > 1 or group[0] in self.recursive:
                ids = b", ".join([self.functions.ids[i] for i in group])
                audit.add("function-cycle", self.positions[group[0]], {"ids": ids})
        if count and functions[deepest].height >= MAX_CALL_DEPTH:
            audit.add("call-depth", self.positions[deepest], {"limit": MAX_CALL_DEPTH})
        return 0
