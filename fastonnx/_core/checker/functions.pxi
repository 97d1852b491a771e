"""The rules for a model's own functions."""

cdef enum:
    MAX_FUNCTIONS = 10000  # onnx's limit


cdef list declare_functions(GraphWalk walk, Entries functions):
    """Make the functions known to the nodes that call them, and return their numbers."""
    cdef Checker checker = walk.checker
    cdef Reader function
    cdef Lists lists
    cdef Name name, domain, overload
    cdef int64_t pos
    cdef list numbers = []
    while next_entry(&functions, &function):
        pos = position(function)
        if len(numbers) == MAX_FUNCTIONS:
            checker.add("function-count", pos, {"limit": MAX_FUNCTIONS})
            break
        lists = lists_of(function)
        name = last_string(lists.of[FUNCTION_NAME])
        domain = last_string(lists.of[FUNCTION_DOMAIN])
        overload = last_string(lists.of[FUNCTION_OVERLOAD])
        if not checker.refuses("functions", pos) and overload.size:
            checker.refuses("overloads", pos)
        if name.size == 0:
            checker.add("empty-name", pos, {"what": "function"})
        elif lists.of[FUNCTION_DOMAIN].left == 0:
            checker.add("no-function-domain", pos)
        numbers.append(walk.rules.calls.declare(checker, domain, name, overload, pos))
    return numbers


cdef int check_functions(GraphWalk walk, Entries functions, list numbers) except -1:
    cdef NodeRules rules = walk.rules
    cdef Opsets model = rules.opsets
    cdef Reader function
    cdef Lists lists
    for rules.caller in numbers:
        next_entry(&functions, &function)
        lists = lists_of(function)
        rules.opsets = Opsets(walk.checker, model.catalog, model.model_versions)
        rules.opsets.read(lists.of[FUNCTION_OPSET_IMPORT], False)
        if rules.opsets.alias_pos >= 0:
            walk.checker.add("aliased-import", rules.opsets.alias_pos)
        check_function(walk, lists)
    return rules.calls.finish(walk.checker)


cdef int check_function(GraphWalk walk, Lists lists) except -1:
    cdef NodeRules rules = walk.rules
    cdef Parameters parameters = read_parameters(walk.checker, lists)
    cdef Parameter* parameter
    cdef int64_t i
    walk.check_value_infos(lists.of[FUNCTION_VALUE_INFO])
    rules.parameters, rules.names = parameters, names_with(walk.checker, lists.of[FUNCTION_INPUT])
    walk.run(walk.nodes(lists, FUNCTION_NODE))
    check_outputs(walk.checker, rules.names, lists.of[FUNCTION_OUTPUT])
    rules.names.finish()

    # A default that no node refers to sees only the inputs.
    rules.parameters = rules.names = None
    for i in range(parameters.names.count):
        parameter = <Parameter*>parameters.entries.data + i
        if parameter.default.values & GRAPH_FIELDS and not parameter.referenced:
            if rules.names is None:
                rules.names = names_with(walk.checker, lists.of[FUNCTION_INPUT])
            walk.run(walk.graphs_in(message_of(parameter.default.reader)))
    return 0 if rules.names is None else rules.names.finish()


cdef ValueRules names_with(Checker checker, Entries inputs):
    cdef ValueRules names = ValueRules(checker)
    cdef Reader entry
    while next_entry(&inputs, &entry):
        if entry.pos == entry.end:
            checker.add("empty-name", position(entry), {"what": "input"})
        else:
            names.declare_input(as_name(entry), position(entry))
    return names


cdef int check_outputs(Checker checker, ValueRules names, Entries outputs) except -1:
    cdef NameSet seen = NameSet()
    cdef Reader entry
    while next_entry(&outputs, &entry):
        if entry.pos == entry.end:
            checker.add("empty-name", position(entry), {"what": "output"})
        elif seen.add(as_name(entry)):
            names.require_output(as_name(entry), position(entry), False)
        else:
            checker.add("duplicate-output", position(entry), {"name": spelled(as_name(entry))})
    return 0


cdef Parameters read_parameters(Checker checker, Lists lists):
    cdef Parameters parameters = Parameters()
    cdef Attribute default
    cdef Reader entry
    while next_entry(&lists.of[FUNCTION_ATTRIBUTE], &entry):
        if not parameters.declare(as_name(entry), NULL):
            checker.add("duplicate-attribute", position(entry), {"name": spelled(as_name(entry))})
    while next_entry(&lists.of[FUNCTION_ATTRIBUTE_PROTO], &entry):
        read_attribute(&entry, &default)
        facts = {"name": spelled(default.name)}
        if not check_attribute(checker, &default):
            default.type = 0  # references are not held against a type that is in doubt
        elif default.reference.size:
            facts["target"] = spelled(default.reference)
            checker.add("stray-reference", position(entry), facts)
        elif lacks_message(&default):
            facts["found"] = AttributeType(default.type)
            checker.add("valueless-attribute", position(entry), facts)
        if default.name.size and not parameters.declare(default.name, &default):
            checker.add("duplicate-attribute", position(entry), facts)
    return parameters
