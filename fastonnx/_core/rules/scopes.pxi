"""Follows value names through nested graphs, and tells unsorted, cyclic and undefined apart."""


cdef extern from *:
    """
    #ifdef __GNUC__
    #define fo_prefetch(address) __builtin_prefetch(address)
    #else
    #define fo_prefetch(address) ((void)(address))
    #endif
    """
    void fo_prefetch(const void* address)

# What gives a value, other than a node. Nodes are numbered from 0 as they are met.
cdef enum:
    INPUT = -1
    INITIALIZER = -2

cdef enum:
    LOOKAHEAD = 8  # how many nodes ahead the table's memory is asked for

# What a name means at the point that the walk has reached.
cdef struct Binding:
    int32_t depth  # of the graph that defines it; 0 if none does
    int32_t producer
    int64_t miss  # its latest open Unresolved, or -1

# A binding to put back when a subgraph ends.
cdef struct Shadowed:
    int64_t symbol
    int32_t depth
    int32_t producer

# A use of a name that meant nothing then. It is open until a later node defines the name.
cdef struct Unresolved:
    int64_t pos
    int64_t previous
    int32_t symbol
    int32_t node
    int32_t producer  # -1 while it is open
    int32_t graph  # the first node of the producer's graph

cdef struct Hashed:
    const void* data
    uint32_t hash

cdef struct Scope:
    int32_t depth
    int32_t first_node
    int32_t node  # the one in hand
    int32_t owner  # the node that holds the graph, or -1
    int64_t shadowed  # the size of that block when the graph began

cdef enum:
    MANY = 1 << 18
    MAX_EXPECTED = 1 << 21  # millions of empty nodes define nothing


@cython.final
cdef class Scopes:
    """The names of one outermost graph or function, and of all graphs inside it."""

    cdef Checker checker
    cdef Symbols symbols
    cdef Block bindings, shadowed, misses
    cdef Digraph needs  # from a node to the producers of its inputs, and to the nodes it holds
    cdef Scope scope
    cdef int32_t node_count
    cdef Hashed prefetched[2 * LOOKAHEAD]  # by node number: the first output
    cdef Name latest  # the last name defined, which the next node tends to use
    cdef int64_t latest_symbol

    def __cinit__(self, Checker checker):
        self.checker, self.symbols, self.needs = checker, Symbols(), Digraph()
        self.bindings, self.shadowed, self.misses = Block(), Block(), Block()
        self.scope = Scope(1, 0, -1, -1, 0)

    cdef Scope enter(self, bint held) noexcept:
        """Begin an inner graph, `held` by the node in hand. Return what `leave` takes."""
        cdef Scope outer = self.scope
        cdef int32_t owner = outer.node if held else -1
        self.scope = Scope(outer.depth + 1, self.node_count, -1, owner, self.shadowed.size)
        return outer

    cdef void leave(self, Scope outer) noexcept:
        cdef Shadowed* old
        cdef Binding* binding
        while self.shadowed.size > self.scope.shadowed:
            self.shadowed.size -= sizeof(Shadowed)
            old = <Shadowed*>(self.shadowed.data + self.shadowed.size)
            binding = <Binding*>self.bindings.data + old.symbol
            binding.depth, binding.producer = old.depth, old.producer
        self.scope = outer

    cdef int expect(self, int64_t count) except -1:
        """Make room for so many more names at once."""
        count = min(count, MAX_EXPECTED)
        reserve(self.bindings, count, sizeof(Binding))
        reserve(self.needs.edges, count, sizeof(Edge))
        return self.symbols.reserve(self.symbols.count + count)

    cdef inline Binding* binding(self, Name name, uint32_t hash) except NULL:
        cdef int64_t count = self.symbols.count, symbol = self.symbols.intern_hashed(name, hash)
        if symbol == count:
            (<Binding*>self.bindings.extend(sizeof(Binding)))[0] = Binding(0, 0, -1)
        return <Binding*>self.bindings.data + symbol

    cdef inline int bind(self, Binding* binding, int32_t producer) except -1:
        if self.scope.depth > 1:
            (<Shadowed*>self.shadowed.extend(sizeof(Shadowed)))[0] = Shadowed(
                binding - <Binding*>self.bindings.data, binding.depth, binding.producer
            )
        binding.depth, binding.producer = self.scope.depth, producer
        return 0

    cdef int declare_input(self, Name name, int64_t pos) except -1:
        cdef Binding* binding = self.binding(name, hash_name(name))
        if binding.depth == self.scope.depth:
            return self.checker.add("duplicate-input", pos, {"name": spelled(name)})
        return self.bind(binding, INPUT)

    cdef int declare_initializer(self, Name name, int64_t pos, bint dense) except -1:
        cdef Binding* binding = self.binding(name, hash_name(name))
        if binding.depth != self.scope.depth:
            if dense and self.checker.ir_version <= 3:
                self.checker.add_once("initializer-not-input", pos)
        elif binding.producer == INITIALIZER:
            return self.checker.add("duplicate-initializer", pos)
        return self.bind(binding, INITIALIZER)

    cdef void prefetch(self, Name output, int ahead) noexcept:
        """Get ready for a coming node. A new name lands anywhere in the table: a cache miss."""
        cdef uint32_t hash = hash_name(output)
        self.prefetched[(<int64_t>self.node_count + ahead) % (2 * LOOKAHEAD)] = Hashed(
            output.data, hash
        )
        fo_prefetch(self.symbols.slots + (hash & self.symbols.mask))

    cdef int begin_node(self) except -1:
        if self.node_count == INT32_MAX:
            raise MemoryError
        self.scope.node = self.node_count
        self.node_count += 1
        return self.needs.add(self.scope.owner, self.scope.node) if self.scope.owner >= 0 else 0

    cdef int use(self, Name name, int64_t pos) except -1:
        cdef Binding* binding
        cdef int32_t node = self.scope.node
        if same(name, self.latest):
            binding = <Binding*>self.bindings.data + self.latest_symbol
        else:
            binding = self.binding(name, hash_name(name))
        if binding.depth:
            return self.needs.add(node, binding.producer) if binding.producer >= 0 else 0
        if binding.miss < 0 or (<Unresolved*>self.misses.data)[binding.miss].node != node:
            (<Unresolved*>self.misses.extend(sizeof(Unresolved)))[0] = Unresolved(
                pos, binding.miss, binding - <Binding*>self.bindings.data, node, -1, -1
            )
            binding.miss = self.misses.size // sizeof(Unresolved) - 1
        return 0

    cdef int define(self, Name name, int64_t pos) except -1:
        cdef Hashed prefetched = self.prefetched[self.scope.node % (2 * LOOKAHEAD)]
        cdef Binding* binding = self.binding(
            name, prefetched.hash if prefetched.data == name.data else hash_name(name)
        )
        cdef Unresolved* miss
        self.latest, self.latest_symbol = name, binding - <Binding*>self.bindings.data
        if binding.depth:
            rule = "duplicate-value" if binding.depth == self.scope.depth else "shadowed-value"
            return self.checker.add(rule, pos, {"name": spelled(name)})
        # Uses from before this graph began cannot see into it.
        while binding.miss >= 0:
            miss = <Unresolved*>self.misses.data + binding.miss
            if miss.node < self.scope.first_node:
                break
            miss.producer, miss.graph = self.scope.node, self.scope.first_node
            self.needs.add(miss.node, miss.producer)
            binding.miss = miss.previous
        return self.bind(binding, self.scope.node)

    cdef int require_output(self, Name name, int64_t pos, bint from_outer) except -1:
        """Check an output of the graph in hand, which may come `from_outer` graphs or not."""
        cdef Binding* binding = self.binding(name, hash_name(name))
        if binding.depth == 0:
            if binding.miss < 0:  # else its first use is reported
                self.checker.add("undefined-output", pos, {"name": spelled(name)})
        elif binding.depth != self.scope.depth and not from_outer:
            self.checker.add("outer-output", pos)
        return 0

    cdef int finish(self) except -1:
        """Report each undefined name, each cycle and each unsorted graph at its first use."""
        cdef const Vertex* nodes = NULL
        cdef const Unresolved* miss
        cdef size_t i
        cdef set cycles = set(), graphs = set()
        for i in range(self.misses.size // sizeof(Unresolved)):
            miss = <Unresolved*>self.misses.data + i
            if miss.producer < 0:
                if miss.previous >= 0:
                    continue
                rule = "undefined-value"
            else:
                if nodes == NULL:
                    nodes = self.needs.solve(self.node_count)
                if nodes[miss.node].component == nodes[miss.producer].component:
                    rule, reported, cause = "cycle", cycles, nodes[miss.node].component
                else:
                    rule, reported, cause = "unsorted-nodes", graphs, miss.graph
                if cause in reported:
                    continue
                reported.add(cause)
            self.checker.add(rule, miss.pos, {"name": spelled(self.symbols.name(miss.symbol))})
        return 0


cdef int reserve(Block block, int64_t count, size_t size) except -1:
    if not block.reserve(count * size):
        raise MemoryError
    if count >= MANY:
        fo_prefer_huge_pages(block.data, block.capacity)
    return 0
