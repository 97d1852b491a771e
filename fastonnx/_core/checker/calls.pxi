"""Knows a model's functions by their ids, and finds cycles and long chains among their calls."""

cdef enum:
    MAX_CALL_DEPTH = 100  # onnx's limit


@cython.final
cdef class OperatorIds:
    """Numbers ids of the form `domain::name` or `domain::name::overload`."""

    cdef Symbols symbols
    cdef list ids
    cdef Block scratch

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
    cdef OperatorIds functions
    cdef list positions
    cdef Digraph graph
    cdef set recursive  # the functions that call themselves directly

    def __cinit__(self):
        self.functions, self.positions = OperatorIds(), []
        self.graph, self.recursive = Digraph(), set()

    cdef int64_t declare(
        self, Checker checker, Name domain, Name name, Name overload, int64_t pos
    ) except -1:
        """Return the function's number."""
        id = spelled(self.functions.join(domain, name, overload))
        cdef int64_t number = self.functions.add(id)
        if number == len(self.positions):
            self.positions.append(pos)
        else:
            checker.add("duplicate-function", pos, {"id": id})
        return number

    cdef int note(self, int64_t caller, int64_t callee) except -1:
        if caller == callee:
            self.recursive.add(caller)
        return self.graph.add(caller, callee)

    cdef int finish(self, Checker checker) except -1:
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
                checker.add("function-cycle", self.positions[group[0]], {"ids": ids})
        if count and functions[deepest].height >= MAX_CALL_DEPTH:
            checker.add("call-depth", self.positions[deepest], {"limit": MAX_CALL_DEPTH})
        return 0
