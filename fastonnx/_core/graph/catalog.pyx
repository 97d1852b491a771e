"""The operator table in the form that the node rules read. The caller supplies its facts."""

cimport cython

from fastonnx._core.graph.symbols cimport name_of

# In these, an operator that the table lacks does not exist. Elsewhere it may be a custom one.
cdef tuple CLOSED_DOMAINS = ("", "ai.onnx.ml", "ai.onnx.training")


@cython.final
@cython.boundscheck(False)
@cython.wraparound(False)
cdef class OpSchema:
    def __cinit__(self, schema):
        cdef int i
        self.schema = schema
        self.deprecated, self.open_attributes = schema.deprecated, schema.open_attributes
        self.inputs = arity(schema.inputs, schema.input_range, ())
        self.outputs = arity(schema.outputs, schema.output_range, schema.refused_output_counts)
        self.attribute_names = [name.encode() for name in schema.attributes]
        self.attribute_count = len(self.attribute_names)
        for i, rule in enumerate(schema.attributes.values()):
            self.attribute_keys[i] = name_of(self.attribute_names[i])
            self.attribute_types[i] = rule.type
            self.required |= <uint64_t>rule.required << i


cdef Arity arity(tuple slots, tuple counts, tuple refused) except *:
    return Arity(
        counts[0],
        counts[1],
        sum([1 << count for count in refused]),
        sum([1 << i for i, slot in enumerate(slots) if slot.option == "single"]),
    )


@cython.final
@cython.boundscheck(False)
@cython.wraparound(False)
cdef class Domain:
    def __cinit__(self, str name, int64_t latest, list op_types, find_schema):
        self.name, self.latest, self.closed = name, latest, name in CLOSED_DOMAINS
        self.op_types, self.symbols, self.find_schema = op_types, Symbols(), find_schema
        self.signatures = [False] * (len(op_types) * latest)
        for op_type in op_types:
            self.symbols.intern(name_of(op_type))

    cdef OpSchema look_up(self, Name op_type, int64_t opset, Lookup* recent):
        cdef int64_t symbol = self.symbols.find(op_type), known = min(opset, self.latest)
        if symbol < 0:
            return None
        cdef Py_ssize_t index = symbol * self.latest + known - 1
        if self.signatures[index] is False:
            schema = self.find_schema(self.name, self.op_types[symbol].decode(), known)
            signature = schema and OpSchema(schema)
            if self.signatures[index] is False:  # else another thread has lent out its own
                self.signatures[index] = signature
        signature = self.signatures[index]
        recent.op_type = self.symbols.name(symbol)
        recent.opset, recent.signature = opset, <PyObject*>signature
        return <OpSchema>signature


@cython.final
cdef class Catalog:
    """Knows the standard domains. It is made once, and shared by all checks."""

    def __cinit__(self, latest_ir_version, dict latest_opsets, operators, find_schema):
        self.latest_ir_version = latest_ir_version
        self.domains = {}
        for name, latest in latest_opsets.items():
            op_types = [op_type.encode() for domain, op_type in operators if domain == name]
            self.domains[name.encode()] = Domain(name, latest, op_types, find_schema)
