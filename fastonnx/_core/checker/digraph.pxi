"""Finds cycles: Tarjan's strongly connected components, with the stacks kept in the vertices."""

cdef struct Edge:
    int32_t source  # while solving: the source's next edge
    int32_t target

cdef struct Vertex:
    int32_t component  # one of the vertices that reach it and that it reaches
    int32_t height  # the edges of the longest path from it, if no cycle is on the way
    int32_t edge  # the next to follow, or -1
    int32_t order  # when it was reached, from 1 on
    int32_t low
    int32_t parent
    int32_t below  # on the stack of those that have no component yet


@cython.final
cdef class Digraph:
    cdef Block edges
    cdef Block vertices

    def __cinit__(self):
        self.edges, self.vertices = Block(), Block()

    cdef int add(self, int32_t source, int32_t target) except -1:
        (<Edge*>self.edges.extend(sizeof(Edge)))[0] = Edge(source, target)
        return 0

    cdef const Vertex* solve(self, int32_t count) except NULL:
        """Return vertices 0 to `count` - 1. This uses the edges up."""
        cdef Vertex* vertices = <Vertex*>self.vertices.extend(<int64_t>count * sizeof(Vertex))
        cdef Edge* edges = <Edge*>self.edges.data
        cdef int64_t edge_count = self.edges.size // sizeof(Edge)
        cdef int32_t i, source
        if edge_count > INT32_MAX:
            raise MemoryError
        for i in range(count):
            vertices[i] = Vertex(-1, 0, -1, 0, 0, -1, -1)
        for i in range(edge_count):
            source = edges[i].source
            edges[i].source, vertices[source].edge = vertices[source].edge, i
        for i in range(count):
            if vertices[i].order == 0:
                search(vertices, edges, i)
        return vertices


cdef void search(Vertex* vertices, const Edge* edges, int32_t current) noexcept:
    cdef int32_t order = 0, top = -1
    cdef Vertex* vertex
    cdef Vertex* target
    while current >= 0:
        vertex = &vertices[current]
        if vertex.order == 0:
            order += 1
            vertex.order = vertex.low = order
            vertex.below, top = top, current
        if vertex.edge < 0:
            while vertex.low == vertex.order and vertex.component < 0:
                vertices[top].component = current
                top = vertices[top].below
            current = vertex.parent
            continue
        target = &vertices[edges[vertex.edge].target]
        if target.order == 0:  # the edge is met again on the way back
            target.parent, current = current, edges[vertex.edge].target
            continue
        if target.component < 0:
            vertex.low = min(vertex.low, target.low)
        else:
            vertex.height = max(vertex.height, target.height + 1)
        vertex.edge = edges[vertex.edge].source
