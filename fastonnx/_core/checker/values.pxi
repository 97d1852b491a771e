"""The rules for the names of values. They tell unsorted, cyclic and undefined apart."""

# What defines a value. Nodes are numbered as they are met, and node n is `FIRST_NODE` + n.
cdef enum:
    INPUT = 1
    INITIALIZER = 2
    FIRST_NODE = 3

cdef enum:
    LOOKAHEAD = 8  # how many nodes ahead the table's memory is asked for
    CACHED_SLOTS = 1 << 15  # a table of up to so many stays in the processor's cache

# A use of a name that meant nothing then. It is open until a later node defines the name.
cdef struct Unresolved:
    int64_t pos
    int32_t previous
    int32_t symbol
    int32_t node
    int32_t producer  # -1 while it is open
    int32_t graph  # the first node of the producer's graph

cdef struct Hashed:
    const void* data
    uint32_t hash

cdef struct OpenGraph:
    int32_t scope
    int32_t first_node
    int32_t node  # the one in hand
    int32_t owner  # the node that holds the graph, or -1


@cython.final
cdef class ValueRules:
    """Follows the names of one outermost graph or function, and of all graphs inside it."""

    cdef Checker checker
    cdef Scopes scopes
    cdef Block misses  # of Unresolved
    cdef Ints last_miss  # by symbol, as far as there are any: the latest that is open, or -1
    cdef Digraph needs  # from a node to the producers of its inputs, and to the nodes it holds
    cdef OpenGraph graph
    cdef int32_t node_count
    cdef Hashed prefetched[2 * LOOKAHEAD]  # by node number: the first output
    cdef Name latest  # the graph's last output of a node, which the next node tends to use
    cdef int32_t latest_producer

    def __cinit__(self, Checker checker):
        self.checker, self.scopes, self.needs = checker, Scopes(), Digraph()
        self.misses, self.last_miss = Block(), Ints()
        self.graph = OpenGraph(self.scopes.open(-1), 0, -1, -1)

    cdef OpenGraph enter(self, bint held) except *:
        """Begin an inner graph, `held` by the node in hand. Return what `leave` takes."""
        cdef OpenGraph outer = self.graph
        cdef int32_t owner = outer.node if held else -1
        self.graph = OpenGraph(self.scopes.open(outer.scope), self.node_count, -1, owner)
        self.latest.size = 0
        return outer

    cdef void leave(self, OpenGraph outer) noexcept:
        self.scopes.close(self.graph.scope)
        self.graph, self.latest.size = outer, 0

    cdef inline int32_t symbol(self, Name name) except -1:
        return self.scopes.symbol(name, hash_name(name))

    cdef inline int32_t own(self, int32_t symbol) except -1:
        return self.scopes.own(self.graph.scope, symbol)

    cdef inline int32_t open_miss(self, int32_t symbol) noexcept:
        return self.last_miss.at[symbol] if symbol < self.last_miss.count else -1

    cdef int declare_input(self, Name name, int64_t pos) except -1:
        cdef int32_t symbol = self.symbol(name)
        if self.own(symbol):
            return self.checker.add("duplicate-input", pos, {"name": spelled(name)})
        return self.scopes.bind(self.graph.scope, symbol, INPUT)

    cdef int declare_initializer(self, Name name, int64_t pos, bint dense) except -1:
        cdef int32_t symbol = self.symbol(name), earlier = self.own(symbol)
        if earlier == INITIALIZER:
            return self.checker.add("duplicate-initializer", pos)
        if not earlier and dense and self.checker.ir_version <= 3:
            self.checker.add_once("initializer-not-input", pos)
        return self.scopes.bind(self.graph.scope, symbol, INITIALIZER)

    cdef inline void prefetch(self, Name output, uint32_t ahead) noexcept:
        """Get ready for a coming node. A new name lands anywhere in the table: a cache miss."""
        cdef uint32_t hash = hash_name(output)
        self.prefetched[(ahead + self.node_count) & (2 * LOOKAHEAD - 1)] = Hashed(output.data, hash)
        fo_prefetch(self.scopes.symbols.slots + (hash & self.scopes.symbols.mask))

    cdef inline int begin_node(self) except -1:
        if self.node_count == INT32_MAX - FIRST_NODE:
            raise MemoryError
        self.graph.node = self.node_count
        self.node_count += 1
        return self.needs.add(self.graph.owner, self.graph.node) if self.graph.owner >= 0 else 0

    cdef inline int use(self, Name name, int64_t pos) except -1:
        cdef int32_t symbol, producer = self.latest_producer
        if not same(name, self.latest):
            symbol = self.symbol(name)
            producer = self.scopes.find(self.graph.scope, symbol) - FIRST_NODE
            if producer == -FIRST_NODE:
                return self.note_miss(symbol, pos)
        # Until the first miss, inputs come from finished nodes, which can be on no cycle.
        if self.misses.size and producer >= 0:
            self.needs.add(self.graph.node, producer)
        return 0

    cdef int note_miss(self, int32_t symbol, int64_t pos) except -1:
        cdef int32_t node = self.graph.node, last = self.open_miss(symbol)
        if last < 0 or (<Unresolved*>self.misses.data)[last].node != node:
            if self.misses.size // sizeof(Unresolved) == INT32_MAX:
                raise MemoryError
            while self.last_miss.count <= symbol:
                self.last_miss.push(-1)
            self.last_miss.at[symbol] = <int32_t>(self.misses.size // sizeof(Unresolved))
            (<Unresolved*>self.misses.extend(sizeof(Unresolved)))[0] = Unresolved(
                pos, last, symbol, node, -1, -1
            )
        return 0

    cdef inline int define(self, Name name, int64_t pos) except -1:
        cdef const Hashed* prefetched = &self.prefetched[self.graph.node & (2 * LOOKAHEAD - 1)]
        cdef int64_t known = self.scopes.symbols.count
        cdef int32_t symbol = self.scopes.symbol(
            name, prefetched.hash if prefetched.data == name.data else hash_name(name)
        )
        if symbol < known:
            if self.scopes.find(self.graph.scope, symbol):
                return self.report_taken(symbol, name, pos)
            self.close_misses(symbol)
        self.latest, self.latest_producer = name, self.graph.node
        return self.scopes.bind(self.graph.scope, symbol, FIRST_NODE + self.graph.node)

    cdef int report_taken(self, int32_t symbol, Name name, int64_t pos) except -1:
        rule = "duplicate-value" if self.own(symbol) else "shadowed-value"
        return self.checker.add(rule, pos, {"name": spelled(name)})

    cdef int close_misses(self, int32_t symbol) except -1:
        cdef Unresolved* miss
        while self.open_miss(symbol) >= 0:
            miss = <Unresolved*>self.misses.data + self.open_miss(symbol)
            if miss.node < self.graph.first_node:
                break  # uses from before this graph began cannot see into it
            miss.producer, miss.graph = self.graph.node, self.graph.first_node
            self.needs.add(miss.node, miss.producer)
            self.last_miss.at[symbol] = miss.previous
        return 0

    cdef int require_output(self, Name name, int64_t pos, bint from_outer) except -1:
        """Check an output of the graph in hand, which may come `from_outer` graphs or not."""
        cdef int32_t symbol = self.symbol(name)
        if not self.scopes.find(self.graph.scope, symbol):
            if self.open_miss(symbol) < 0:  # else its first use is reported
                self.checker.add("undefined-output", pos, {"name": spelled(name)})
        elif not from_outer and not self.own(symbol):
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
            name = spelled(self.scopes.symbols.name(miss.symbol))
            self.checker.add(rule, miss.pos, {"name": name})
        return 0
