"""The rules for training graphs, and for the bindings of their outputs to initializers."""


cdef int check_training(GraphWalk walk, Message main, Entries infos) except -1:
    """The walk must stand at the end of the main graph."""
    cdef Checker checker = walk.checker
    cdef ValueRules names = walk.rules.names
    cdef NameSet weights = names_in(main, GRAPH_INITIALIZER, TENSOR_NAME)
    cdef NameSet outputs = names_in(main, GRAPH_OUTPUT, VALUE_INFO_NAME)
    cdef Reader info
    cdef Message start, step
    while next_entry(&infos, &info):
        checker.refuses("training_info", position(info))
        if info.pos == info.end:
            continue
        start = graph_in(info, TRAINING_INFO_INITIALIZATION)
        step = graph_in(info, TRAINING_INFO_ALGORITHM)
        if start is not None:
            walk.rules.names = ValueRules(checker)
            walk.run(walk.graph(start, STANDALONE))
            walk.rules.names.finish()
            walk.rules.names = names
        if step is not None:
            walk.run(walk.graph(step, EXTENSION))
        keys = (weights, names_in(step, GRAPH_INITIALIZER, TENSOR_NAME))
        values = (names_in(start, GRAPH_OUTPUT, VALUE_INFO_NAME),)
        check_bindings(checker, info, TRAINING_INFO_INITIALIZATION_BINDING, keys, values)
        values = (outputs, names_in(step, GRAPH_OUTPUT, VALUE_INFO_NAME))
        check_bindings(checker, info, TRAINING_INFO_UPDATE_BINDING, keys, values)
    return 0


cdef Message graph_in(Reader info, unsigned number):
    """An empty graph is as good as none."""
    cdef Message graph = child(info, number)
    if graph is None:
        return None
    cdef Reader reader = graph.reader
    cdef Field field
    return graph if next_known(&reader, GRAPH, &field) else None


cdef NameSet names_in(Message graph, unsigned number, unsigned name_number):
    cdef NameSet names = NameSet()
    cdef Entries entries
    cdef Reader entry
    if graph is not None:
        entries = entries_of(graph.reader, number)
        while next_entry(&entries, &entry):
            names.add(string_of(entry, name_number))
    return names


cdef int check_bindings(Checker checker, Reader info, int field, keys, values) except -1:
    cdef Entries bindings = entries_of(info, field)
    cdef Reader binding
    cdef Name name
    sides = {"initializer": STRING_STRING_ENTRY_KEY, "output": STRING_STRING_ENTRY_VALUE}
    while next_entry(&bindings, &binding):
        for (what, number), sets in zip(sides.items(), (keys, values)):
            name = string_of(binding, number)
            if not any([(<NameSet>names).has(name) for names in sets]):
                facts = {"name": spelled(name), "what": what}
                checker.add("unbound-name", position(binding), facts)
    return 0
