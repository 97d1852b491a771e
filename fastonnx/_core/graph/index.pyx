"""The graph index: each node and value of a model under a number, through subgraphs and functions.

Value 0 is the omitted one, whose name is empty. Numbers are never reused, so they outlive edits.
"""

cimport cython
from cpython.object cimport PyObject
from cpython.unicode cimport PyUnicode_DATA, PyUnicode_GET_LENGTH
from libc.stdint cimport INT64_MAX, uint64_t
from libc.string cimport memset

from fastonnx._core.graph.ints cimport filled
from fastonnx._core.graph.symbols cimport hash_name, same
from fastonnx._core.structure.structure cimport Structure, find_last
from fastonnx._core.memory.collector cimport is_tracked, untrack
from fastonnx._core.memory.system cimport fo_prefer_huge_pages, fo_prefetch
from fastonnx._core.records.attribute cimport attribute_map, new_attribute
from fastonnx._core.records.node cimport new_node
from fastonnx._core.records.record cimport record_at
from fastonnx._core.records.tensor cimport Tensor
from fastonnx._core.schema.fields cimport (
    ATTRIBUTE_G, ATTRIBUTE_GRAPHS, ATTRIBUTE_REF_ATTR_NAME, ATTRIBUTE_SPARSE_TENSOR,
    ATTRIBUTE_SPARSE_TENSORS, ATTRIBUTE_T, ATTRIBUTE_TENSORS, ATTRIBUTE_TYPE, FUNCTION,
    FUNCTION_ATTRIBUTE_PROTO, FUNCTION_NODE, GRAPH_INITIALIZER, GRAPH_INPUT, GRAPH_NODE,
    GRAPH_OUTPUT, GRAPH_SPARSE_INITIALIZER, MODEL, NODE, NODE_ATTRIBUTE, NODE_DEVICE_CONFIGURATIONS,
    NODE_DOMAIN, NODE_INPUT, NODE_OP_TYPE, NODE_OUTPUT, NODE_OVERLOAD, TENSOR, TENSOR_EXTERNAL_DATA,
    TENSOR_NAME, VALUE_INFO, VALUE_INFO_NAME,
)
from fastonnx._core.wire.cursor cimport DELIMITED, VARINT, Field, Reader, next_field, reader_over

from collections.abc import Mapping
from heapq import heappop, heappush

from fastonnx._core.graph.constants import constant_tensor, is_constant
from fastonnx._core.schema.attribute_types import AttributeType
from fastonnx._core.schema.domains import canonical_domain, canonical_opsets, operator_id
from fastonnx._faults import Fault
from fastonnx._text import listed, quote
from fastonnx.diagnostics import Code


cdef extern from "Python.h":
    bint PyUnicode_IS_ASCII(object text)


@cython.final
cdef class Body:
    """A graph or function.

    Attributes:
        parent: The body whose values it sees, if any.
        control_flow_node: The If, Loop or other node that holds it, or -1.
        step: The path from that node, or else from the root.
        first_node: The number of its record's first node. The others follow it.
        opsets: Versions by canonical domain. A function's own come before the model's.
        inputs: Pairs of a value and its `ValueInfo`, which is None in a function.
        outputs: By the number of the node that stands for each, its `ValueInfo` or None.
        weights: Pairs of a value and its dense or sparse tensor.
        duplicate: The first node that defines a value anew, with that value; or None.
        is_draft: It is being built, and no node holds it. Only drafts count it as a reader.
    """

    @property
    def size(self):
        """How many nodes it has been given, removed ones too."""
        return self.members.count

    def __repr__(self):
        return f"Body({self.id}, {self.record!r})"


@cython.final
cdef class Operator:
    """What a node does, at the opset in force there.

    Attributes:
        id: `Op` in the default domain, and `domain::Op` in any other.
        opset: 0 if the domain is not imported.
        callee: The model's function that it stands for, or None.
    """


cdef class Index:
    """Knows where each value is defined and who reads it. The model may be unsorted or invalid.

    Attributes:
        main: The main graph, or the graph or function that was indexed.
        bodies: Each after the one that holds it.
        functions: By canonical domain, name and overload.
    """

    def __init__(self, Record root not None):
        self.root, self.scopes, self.slots = root, Scopes(), filled(1, 0)
        self.value_block, self.entry_block = Block(), Block()
        self.bodies, self.operators, self.kept = [], [], []
        self.functions, self.operator_numbers, self.held, self.control_flow_reads = {}, {}, {}, {}
        self.input_keys, self.weight_keys = {}, {}
        new_value(self, self.symbol(""), -1, UNDEFINED)
        index_root(self, root)

    cdef const NodeEntry* entry(self, int32_t node) except NULL:
        if not 0 <= node < self.node_count:
            raise IndexError(f"there is no node {node}")
        return self.entries + node

    cdef const ValueEntry* value(self, int32_t value) except NULL:
        if not 0 <= value < self.value_count:
            raise IndexError(f"there is no value {value}")
        return self.values + value

    # Names.

    cdef int32_t symbol(self, str name) except -1:
        cdef int64_t count = self.scopes.symbols.count
        spelling = spelling_of(name)
        cdef Name view = view_of(spelling)
        cdef int32_t symbol = self.scopes.symbol(view, hash_name(view))
        if symbol == count:
            self.kept.append(spelling)
        return symbol

    cpdef int32_t find(self, Body body, str name) except -1:
        """Return the value that a name means in a body, or 0 if it is neither defined nor read."""
        spelling = spelling_of(name)
        cdef int64_t symbol = self.scopes.symbols.find(view_of(spelling))
        return 0 if symbol < 0 else self.scopes.find(body.id, <int32_t>symbol)

    def described(self, Body body not None, tuple infos not None):
        """Return the value that each of some `ValueInfo`s means in a body, as `find` does."""
        cdef Record info
        return [self.scopes.find(body.id, declared_symbol(self, info)) for info in infos]

    cpdef str name(self, int32_t value):
        return self.scopes.symbols.text(self.value(value).symbol)

    def names(self, values):
        return [self.name(value) for value in values]

    cpdef bint is_used(self, str name) except -1:
        """Tell whether any scope defines, reads or declares a name, or it has been reserved."""
        cdef Body body
        if self.counters is None:
            self.counters = {}
            for body in self.bodies:  # a stale declaration must not come to describe a new value
                for declared in body.record.value_info:
                    declared_symbol(self, declared)
        spelling = spelling_of(name)
        return self.scopes.symbols.find(view_of(spelling)) >= 0

    def reserve(self, str name not None):
        """Keep `fresh` from giving this name."""
        self.symbol(name)

    def fresh(self, str stem not None):
        """Reserve and return the stem with the first number that makes it new to the model."""
        self.is_used(stem)
        while True:
            self.counters[stem] = count = self.counters.get(stem, 0) + 1
            name = f"{stem}_{count}"
            if not self.is_used(name):
                self.symbol(name)
                return name

    def named(self, names):
        """Return the values of any body that have one of these names."""
        cdef Ints wanted, symbols = Ints()
        cdef int32_t i
        for name in names:
            symbols.push(self.symbol(name))
        wanted = filled(self.scopes.symbols.count, 0)
        for i in range(symbols.count):
            wanted.at[symbols.at[i]] = 1
        return [i for i in range(1, self.value_count) if wanted.at[self.values[i].symbol]]

    def shadows(self):
        """Return pairs of a subgraph's value and one of the same name in a graph around it."""
        cdef int32_t value, scope, outer
        cdef const ValueEntry* entry
        found = []
        for value in range(1, self.value_count if self.scopes.others else 0):
            entry = self.values + value
            scope = self.scopes.parents.at[entry.body]
            while scope >= 0 and self.scopes.bindings[entry.symbol].repeated:
                outer = self.scopes.find(scope, entry.symbol)
                if not outer:
                    break
                found.append((value, outer))
                scope = self.scopes.parents.at[self.values[outer].body]
        return found

    # Values.

    def is_defined(self, int32_t value):
        return self.value(value).producer != UNDEFINED

    def is_input(self, int32_t value):
        """Tell whether its body lists a value as an input, with or without an initializer."""
        return value in self.input_keys

    cpdef bint is_overridable(self, int32_t value) except -1:
        """Return whether a caller may replace an initializer: it is an input too, after IR 3."""
        if self.value(value).producer != WEIGHT or value not in self.input_keys:
            return False
        return not 0 < self.ir_version <= 3 or self.values[value].body != self.main.id

    def owner(self, int32_t value):
        """Return the body that defines a value. The outermost one owns what is undefined."""
        return self.bodies[self.value(value).body] if value else None

    def producer(self, int32_t value):
        """Return the node that makes a value, or None."""
        cdef int32_t node = self.value(value).producer
        return node if node >= 0 else None

    cpdef object weight(self, int32_t value):
        """Return the initializer that gives a value, or None."""
        if self.value(value).producer != WEIGHT:
            return None
        key = self.weight_keys.get(value, value) if self.weight_keys else value
        return (<Body>self.bodies[self.values[value].body]).weights[key][1]

    def constant(self, int32_t value):
        """Return the tensor that a value is in every run, if the model stores it; else None."""
        cdef int32_t node = self.value(value).producer
        if node < 0:
            return None if self.is_overridable(value) else self.weight(value)
        if self.entries[node].output_count != 1 or not self.operator(node).is_constant:
            return None
        return constant_tensor(self.record(node).attributes, self.name(value))

    def uses(self, int32_t value):
        """Return each node and input position that reads a value, in subgraphs and outputs too."""
        self.value(value)
        cdef const Use* uses = linked(self)
        cdef int32_t slot = self.first_use.at[value]
        found = []
        while slot:
            found.append((uses[slot].node, slot - self.entries[uses[slot].node].first_slot))
            slot = uses[slot].next
        found.sort()
        return found

    def is_read(self, int32_t value):
        """Tell whether any node reads a value, or it is an output."""
        self.value(value)
        linked(self)
        return self.first_use.at[value] != 0

    cdef int readers_of(self, int32_t value, Ints found) except -1:
        """Set `found` to a node of the value's own body for each use that is not as an output."""
        cdef const Use* uses = linked(self)
        cdef int32_t node, slot = self.first_use.at[value]
        found.clear()
        while slot:
            node = self.lifted(uses[slot].node, self.values[value].body)
            if node >= 0 and not self.entries[node].flags & IS_OUTPUT:
                found.push(node)
            slot = uses[slot].next
        return 0

    def consumers(self, int32_t value):
        """Return the nodes of a value's own body that read or capture it, once each."""
        cdef Ints found = Ints()
        self.value(value)
        self.readers_of(value, found)
        return sorted(set(found.tolist()))

    def defined(self, Body body not None):
        """Return the values that a body itself defines."""
        cdef Ints nodes = self.members_of(body)
        cdef Values outputs
        cdef int32_t i, at
        given = dict.fromkeys([v for v, _ in (*body.inputs.values(), *body.weights.values()) if v])
        found = list(given)
        for i in range(nodes.count):
            outputs = outputs_of(self, nodes.at[i])
            for at in range(outputs.count):
                if self.values[outputs.at[at]].producer == nodes.at[i]:
                    found.append(outputs.at[at])
        return found if body.duplicate is None else list(dict.fromkeys(found))

    def undefined(self):
        """Return the values that are read, but that nothing defines."""
        cdef int32_t value
        return [
            value for value in range(1, self.value_count)
            if self.values[value].producer == UNDEFINED and self.is_read(value)
        ]

    def results(self, Body body not None):
        """Return the values that a body gives as its outputs."""
        return [self.slots.at[self.entries[<int32_t>node].first_slot] for node in body.outputs]

    # Nodes.

    cdef Ints members_of(self, Body body):
        cdef Ints found = Ints()
        cdef int32_t i
        if not body.is_edited:
            return body.members
        for i in range(body.members.count):
            if not self.entries[body.members.at[i]].flags & REMOVED:
                found.push(body.members.at[i])
        return found

    def nodes(self, Body body not None):
        """Return a body's nodes in file order, with those that were added at the end."""
        return self.members_of(body).tolist()

    def body(self, int32_t node):
        return self.bodies[self.entry(node).body]

    def position(self, int32_t node):
        return self.entry(node).position

    def operator(self, int32_t node):
        return self.operators[self.entry(node).operator]

    def is_output(self, int32_t node):
        """Return whether a number is no real node, but stands for one of `Body.outputs`."""
        return self.entry(node).flags & IS_OUTPUT != 0

    def is_removed(self, int32_t node):
        return self.entry(node).flags & REMOVED != 0

    def has_references(self, int32_t node):
        """Tell whether one of a node's attributes stands for that of its function's caller."""
        return self.entry(node).flags & HAS_REFERENCES != 0

    def inputs(self, int32_t node):
        self.entry(node)
        return as_list(inputs_of(self, node))

    def outputs(self, int32_t node):
        self.entry(node)
        return as_list(outputs_of(self, node))

    def subgraphs(self, int32_t node):
        """Return the bodies that a node holds, in the order of its attributes."""
        return self.held.get(node, ())

    cdef Values reads_of(self, int32_t node) except *:
        """Return a node's inputs, and then what its subgraphs capture."""
        if not self.entries[node].flags & HOLDS_GRAPHS:
            return inputs_of(self, node)
        cdef Ints reads = self.control_flow_reads.get(node)
        if reads is None:
            reads = gather_reads(self, node)
        return Values(reads.at, reads.count)

    def reads(self, int32_t node):
        """Return the inputs that a node is given, and then what its subgraphs capture."""
        self.entry(node)
        return [value for value in as_list(self.reads_of(node)) if value]

    def captures(self, int32_t node):
        """Return the values that a node's subgraphs, at any depth, take from outside it."""
        cdef int32_t count = self.entry(node).input_count
        return as_list(self.reads_of(node))[count:]

    cdef int32_t lifted(self, int32_t node, int32_t body) noexcept:
        """Return the node of a body that is or holds this one, or -1."""
        while node >= 0 and self.entries[node].body != body:
            node = (<Body>self.bodies[self.entries[node].body]).control_flow_node
        return node

    def control_flow_nodes(self, list nodes not None):
        """Return those of some nodes that have subgraphs."""
        return [node for node in nodes if self.entry(node).flags & HOLDS_GRAPHS]

    def nodes_of_type(self, Body body not None, str op_type not None):
        """Return a body's nodes that have this `op_type`, or this `Operator.id`."""
        cdef Ints nodes = self.members_of(body)
        cdef Operator operator
        cdef int32_t i
        found = []
        for i in range(nodes.count):
            operator = self.operators[self.entries[nodes.at[i]].operator]
            if operator.op_type == op_type or operator.id == op_type:
                found.append(nodes.at[i])
        return found

    def with_nested(self, list nodes not None):
        """Return some nodes, and then those of their subgraphs, level by level."""
        cdef list found = list(nodes)
        for node in found:
            if self.entry(node).flags & HOLDS_GRAPHS:
                for body in self.held.get(node, ()):
                    found += self.nodes(body)
        return found

    def bodies_in(self, Body body not None):
        """Return a body, and then its subgraphs, level by level."""
        nodes = self.control_flow_nodes(self.with_nested(self.nodes(body)))
        return [body, *[inner for node in nodes for inner in self.subgraphs(node)]]

    def operators_in(self, Body body not None):
        """Return the operators that a body's nodes use, themselves or in their subgraphs."""
        cdef list nodes = self.with_nested(self.nodes(body))
        return list(dict.fromkeys([operator_of(self, node) for node in nodes]))

    def callees(self, list nodes not None):
        """Return the functions that some nodes call, themselves or in their subgraphs."""
        nodes = self.with_nested(nodes) if self.functions else []
        return {operator_of(self, node).callee for node in nodes} - {None}

    def touching(self, values):
        """Return the nodes of any body that make, read or may mention one of these values."""
        cdef Ints marks = filled(self.value_count, 0)
        cdef const NodeEntry* entry
        cdef int32_t node, slot
        cdef bint hit
        found = []
        for value in values:
            marks.at[self.value(value) - self.values] = 1
        for node in range(self.node_count if values else 0):
            entry = self.entries + node
            hit = entry.flags & MENTIONS_VALUES
            for slot in range(entry.input_count + entry.output_count):
                hit |= marks.at[self.slots.at[entry.first_slot + slot]]
            if hit and not entry.flags & REMOVED:
                found.append(node)
        return found

    cpdef Node record(self, int32_t node):
        """Return a node with the inputs that it has now. Its subgraphs are as they were given."""
        cdef const NodeEntry* entry = self.entry(node)
        cdef int32_t position = entry.position
        if entry.flags & (IS_OUTPUT | REMOVED):
            raise ValueError(f"{node} is an output or has been removed, so it has no record")
        cdef list records = node_records(self.bodies[entry.body])
        if entry.flags & REWIRED:
            self.entries[node].flags &= ~REWIRED
            names = tuple(self.names(self.inputs(node)))
            records[position] = (<Node>records[position])._edit({"input": names})
        return records[position]

    def records(self, list nodes not None):
        return [self.record(node) for node in nodes]

    cpdef Attributes attributes(self, int32_t node):
        """Return a node's attributes, without making records of its body's other nodes."""
        cdef const NodeEntry* entry = self.entry(node)
        if not entry.flags & ON_WIRE:
            return self.record(node).attributes
        if entry.attribute_size == 0:
            return attribute_map(())
        cdef Structure structure = (<Body>self.bodies[entry.body]).record.structure
        cdef int64_t start = entry.attributes - structure.data
        return record_at(structure, NODE, start, start + entry.attribute_size).attributes

    def path(self, Body body not None, node=None):
        """Return the path that diagnostics give a body, or one of its nodes."""
        steps = [] if node is None else [f"node[{self.entry(node).position}]"]
        while body.control_flow_node >= 0:
            steps += [body.step, f"node[{self.entries[body.control_flow_node].position}]"]
            body = body.parent
        return ".".join(filter(None, [body.step, *reversed(steps)]))

    # Order.

    def order(self, Body body not None):
        """Return the nodes in an order that runs, always taking the earliest that can.

        Raises:
            InvalidModelError: There is a cycle, or a value is defined twice.
        """
        return earliest_first(self, body)

    def order_on_demand(self, Body body not None):
        """Do as `order`, but move a late node up to its first reader, rather than its readers."""
        return on_demand(self, body)


cdef inline object spelling_of(str name):
    """Return an object that holds a name's bytes."""
    return name if PyUnicode_IS_ASCII(name) else name.encode("utf-8", "surrogateescape")


cdef inline Name view_of(object spelling) except *:
    if type(spelling) is bytes:
        return Name(<const uint8_t*><bytes>spelling, len(<bytes>spelling))
    return Name(<const uint8_t*>PyUnicode_DATA(spelling), PyUnicode_GET_LENGTH(spelling))


cdef list as_list(Values values):
    return [values.at[i] for i in range(values.count)]


cdef list node_records(Body body):
    if body.node_records is None:
        records = list(body.record.field(FUNCTION_NODE if body.is_function else GRAPH_NODE))
        if body.node_records is None:  # unless another thread came first
            body.node_records = records
    return body.node_records


include "indexing.pxi"
include "uses.pxi"
include "order.pxi"
include "regions.pxi"
include "pairing.pxi"
include "editor.pxi"
include "effects.pxi"
include "node_filter.pxi"
include "drafting.pxi"
