"""The rules for training graphs, and for the bindings of their outputs to initializers."""

from fastonnx._core.graph.symbols cimport Name
from fastonnx._core.rules.audit cimport Audit
from fastonnx._core.rules.graphs cimport EXTENSION, STANDALONE
from fastonnx._core.rules.parts cimport (
    GRAPH_INITIALIZER, GRAPH_OUTPUT, KEY, VALUE, VALUE_INFO_NAME, NameSet, child, next_known,
    position, spelled, string_of,
)
from fastonnx._core.rules.scopes cimport Scopes
from fastonnx._core.schema.fields cimport GRAPH, TENSOR_NAME
from fastonnx._core.wire.cursor cimport Field, Reader
from fastonnx._core.wire.lists cimport entries_of, next_entry

cdef enum:
    INITIALIZATION = 1
    ALGORITHM = 2
    INITIALIZATION_BINDING = 3
    UPDATE_BINDING = 4


cdef int check_training(Walk walk, Part main, Entries infos) except -1:
    """The walk's scopes must be those at the end of the main graph."""
    cdef Audit audit = walk.audit
    cdef Scopes scopes = walk.rules.scopes
    cdef NameSet weights = names_in(main, GRAPH_INITIALIZER, TENSOR_NAME)
    cdef NameSet outputs = names_in(main, GRAPH_OUTPUT, VALUE_INFO_NAME)
    cdef Reader info
    cdef Part start, step
    while next_entry(&infos, &info):
        audit.refuses("training_info", position(info))
        if info.pos == info.end:
            continue
        start, step = graph_in(info, INITIALIZATION), graph_in(info, ALGORITHM)
        if start is not None:
            walk.rules.scopes = Scopes(audit)
            walk.run(walk.graph(start, STANDALONE))
            walk.rules.scopes.finish()
            walk.rules.scopes = scopes
        if step is not None:
            walk.run(walk.graph(step, EXTENSION))
        keys = (weights, names_in(step, GRAPH_INITIALIZER, TENSOR_NAME))
        values = (names_in(start, GRAPH_OUTPUT, VALUE_INFO_NAME),)
        check_bindings(audit, entries_of(info, INITIALIZATION_BINDING), keys, values)
        values = (outputs, names_in(step, GRAPH_OUTPUT, VALUE_INFO_NAME))
        check_bindings(audit, entries_of(info, UPDATE_BINDING), keys, values)
    return 0


cdef Part graph_in(Reader info, unsigned number):
    """An empty graph is as good as none."""
    cdef Part graph = child(info, number)
    if graph is None:
        return None
    cdef Reader reader = graph.reader
    cdef Field field
    return graph if next_known(&reader, GRAPH, &field) else None


cdef NameSet names_in(Part graph, unsigned number, unsigned name_number):
    cdef NameSet names = NameSet()
    cdef Entries entries
    cdef Reader entry
    if graph is not None:
        entries = entries_of(graph.reader, number)
        while next_entry(&entries, &entry):
            names.add(string_of(entry, name_number))
    return names


cdef int check_bindings(Audit audit, Entries bindings, tuple keys, tuple values) except -1:
    cdef Reader binding
    cdef Name name
    while next_entry(&bindings, &binding):
        for number, sets, what in ((KEY, keys, "initializer"), (VALUE, values, "output")):
            name = string_of(binding, number)
            if not any([(<NameSet>names).has(name) for names in sets]):
                audit.add("unbound-name", position(binding), {"name": spelled(name), "what": what})
    return 0
