"""The rules for a model's own functions."""

from libc.stdint cimport int64_t

from fastonnx._core.graph.symbols cimport Name
from fastonnx._core.rules.attributes cimport (
    GRAPH_FIELDS, Attribute, Parameter, Parameters, check_attribute, lacks_message, read_attribute,
)
from fastonnx._core.rules.audit cimport Audit
from fastonnx._core.rules.nodes cimport NodeRules
from fastonnx._core.rules.opsets cimport Opsets
from fastonnx._core.rules.parts cimport (
    Lists, NameSet, as_name, last_string, lists_of, part_of, position, spelled,
)
from fastonnx._core.rules.scopes cimport Scopes
from fastonnx._core.schema.fields cimport FUNCTION_NODE
from fastonnx._core.wire.cursor cimport Reader
from fastonnx._core.wire.lists cimport next_entry

from fastonnx._core.schema.attribute_types import AttributeType

cdef enum:
    FUNCTION_NAME = 1
    FUNCTION_INPUT = 4
    FUNCTION_OUTPUT = 5
    FUNCTION_ATTRIBUTE = 6
    FUNCTION_OPSET = 9
    FUNCTION_DOMAIN = 10
    FUNCTION_DEFAULT = 11
    FUNCTION_VALUE_INFO = 12
    FUNCTION_OVERLOAD = 13

    MAX_FUNCTIONS = 10000  # onnx's limit


cdef list declare_functions(Walk walk, Entries functions):
    """Make the functions known to the nodes that call them, and return their numbers."""
    cdef Audit audit = walk.audit
    cdef Reader function
    cdef Lists lists
    cdef Name name, domain, overload
    cdef int64_t pos
    cdef list numbers = []
    while next_entry(&functions, &function):
        pos = position(function)
        if len(numbers) == MAX_FUNCTIONS:
            audit.add("function-count", pos, {"limit": MAX_FUNCTIONS})
            break
        lists = lists_of(function)
        name = last_string(lists.of[FUNCTION_NAME])
        domain = last_string(lists.of[FUNCTION_DOMAIN])
        overload = last_string(lists.of[FUNCTION_OVERLOAD])
        if not audit.refuses("functions", pos) and overload.size:
            audit.refuses("overloads", pos)
        if name.size == 0:
            audit.add("empty-name", pos, {"what": "function"})
        elif lists.of[FUNCTION_DOMAIN].left == 0:
            audit.add("no-function-domain", pos)
        numbers.append(walk.rules.calls.declare(audit, domain, name, overload, pos))
    return numbers


cdef int check_functions(Walk walk, Entries functions, list numbers) except -1:
    cdef NodeRules rules = walk.rules
    cdef Opsets model = rules.opsets
    cdef Reader function
    cdef Lists lists
    for rules.caller in numbers:
        next_entry(&functions, &function)
        lists = lists_of(function)
        rules.opsets = Opsets(walk.audit, model.catalog, model.model_versions)
        rules.opsets.read(lists.of[FUNCTION_OPSET], False)
        if rules.opsets.alias_pos >= 0:
            walk.audit.add("aliased-import", rules.opsets.alias_pos)
        check_function(walk, lists)
    return rules.calls.finish(walk.audit)


cdef int check_function(Walk walk, Lists lists) except -1:
    cdef NodeRules rules = walk.rules
    cdef Parameters parameters = read_parameters(walk.audit, lists)
    cdef Parameter* parameter
    cdef int64_t i
    walk.check_value_infos(lists.of[FUNCTION_VALUE_INFO])
    rules.parameters, rules.scopes = parameters, scopes_with(walk.audit, lists.of[FUNCTION_INPUT])
    walk.run(walk.nodes(lists, FUNCTION_NODE))
    check_outputs(walk.audit, rules.scopes, lists.of[FUNCTION_OUTPUT])
    rules.scopes.finish()

    # A default that no node refers to sees only the inputs.
    rules.parameters = rules.scopes = None
    for i in range(parameters.names.count):
        parameter = <Parameter*>parameters.entries.data + i
        if parameter.default.values & GRAPH_FIELDS and not parameter.referenced:
            if rules.scopes is None:
                rules.scopes = scopes_with(walk.audit, lists.of[FUNCTION_INPUT])
            walk.run(walk.graphs_in(part_of(parameter.default.reader)))
    return 0 if rules.scopes is None else rules.scopes.finish()


cdef Scopes scopes_with(Audit audit, Entries inputs):
    cdef Scopes scopes = Scopes(audit)
    cdef Reader entry
    while next_entry(&inputs, &entry):
        if entry.pos == entry.end:
            audit.add("empty-name", position(entry), {"what": "input"})
        else:
            scopes.declare_input(as_name(entry), position(entry))
    return scopes


cdef int check_outputs(Audit audit, Scopes scopes, Entries outputs) except -1:
    cdef NameSet seen = NameSet()
    cdef Reader entry
    while next_entry(&outputs, &entry):
        if entry.pos == entry.end:
            audit.add("empty-name", position(entry), {"what": "output"})
        elif seen.add(as_name(entry)):
            scopes.require_output(as_name(entry), position(entry), False)
        else:
            audit.add("duplicate-output", position(entry), {"name": spelled(as_name(entry))})
    return 0


cdef Parameters read_parameters(Audit audit, Lists lists):
    cdef Parameters parameters = Parameters()
    cdef Attribute default
    cdef Reader entry
    while next_entry(&lists.of[FUNCTION_ATTRIBUTE], &entry):
        if not parameters.declare(as_name(entry), NULL):
            audit.add("duplicate-attribute", position(entry), {"name": spelled(as_name(entry))})
    while next_entry(&lists.of[FUNCTION_DEFAULT], &entry):
        default = read_attribute(entry)
        facts = {"name": spelled(default.name)}
        if not check_attribute(audit, &default):
            default.type = 0  # references are not held against a type that is in doubt
        elif default.reference.size:
            facts["target"] = spelled(default.reference)
            audit.add("stray-reference", position(entry), facts)
        elif lacks_message(&default):
            facts["found"] = AttributeType(default.type)
            audit.add("valueless-attribute", position(entry), facts)
        if default.name.size and not parameters.declare(default.name, &default):
            audit.add("duplicate-attribute", position(entry), facts)
    return parameters
