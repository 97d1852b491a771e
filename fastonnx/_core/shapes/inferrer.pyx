"""Infers a fact about each value, by running each node's rule in an order that runs.

Equal facts are one object, and a rule depends only on its node's operator, attributes and input
facts. So its result is remembered under those, and a model's repeated layers cost a lookup each.
"""

cimport cython
from cpython.exc cimport PyErr_CheckSignals
from cpython.long cimport PyLong_AsLongLongAndOverflow
from cpython.object cimport PyObject
from libc.stdint cimport (
    INT64_MAX, int8_t, int16_t, int32_t, int64_t, uint8_t, uint16_t, uint32_t, uint64_t,
)
from libc.string cimport memcpy

from fastonnx._core.graph.index cimport (
    HAS_REFERENCES, HOLDS_GRAPHS, INPUT, IS_OUTPUT, KEYED, REMOVED, UNDEFINED, WEIGHT,
    Body, Editor, Index, NodeEntry, Operator, Values, inputs_of, order_needs, outputs_of,
)
from fastonnx._core.graph.ints cimport Ints, filled
from fastonnx._core.graph.symbols cimport Name, Symbols, hash_name, same
from fastonnx._core.structure.structure cimport Structure, find_last, nearest_runs
from fastonnx._core.memory.buffers cimport Block, Memory, Payload
from fastonnx._core.memory.collector cimport put, untrack, untracked_tuple
from fastonnx._core.records.attribute cimport Attribute, Attributes
from fastonnx._core.records.record cimport Record, record_at
from fastonnx._core.records.tensor cimport Tensor
from fastonnx._core.schema.fields cimport (
    DIMENSION_DIM_PARAM, DIMENSION_DIM_VALUE, FUNCTION_VALUE_INFO, GRAPH_VALUE_INFO,
    MAP_TYPE_KEY_TYPE, MAP_TYPE_VALUE_TYPE, OPAQUE_TYPE_DOMAIN, OPAQUE_TYPE_NAME,
    SEQUENCE_TYPE_ELEM_TYPE, TENSOR, TENSOR_DATA_TYPE, TENSOR_DIMS, TENSOR_DOUBLE_DATA,
    TENSOR_FLOAT_DATA, TENSOR_INT32_DATA, TENSOR_INT64_DATA, TENSOR_NAME, TENSOR_RAW_DATA,
    TENSOR_SHAPE_DIM, TENSOR_TYPE_ELEM_TYPE, TENSOR_TYPE_SHAPE, TENSOR_UINT64_DATA, TYPE_MAP_TYPE,
    TYPE_OPAQUE_TYPE, TYPE_OPTIONAL_TYPE, TYPE_SEQUENCE_TYPE, TYPE_SPARSE_TENSOR_TYPE,
    TYPE_TENSOR_TYPE, VALUE_INFO, VALUE_INFO_NAME, VALUE_INFO_TYPE,
)
from fastonnx._core.shapes.formulas cimport Algebra, Atom, Formula, equals
from fastonnx._core.shapes.constraints cimport Constraints
from fastonnx._core.wire.cursor cimport (
    DELIMITED, VARINT, Field, Reader, next_field, read_varint, reader_over,
)

from fastonnx._core.graph.calls import resolved
from fastonnx._core.schema.dtypes import DataType
from fastonnx._core.shapes.findings import Contradiction, Finding, RuleError, Unknown
from fastonnx.diagnostics import Code, OnnxError

include "memo.pxi"
include "facts.pxi"
include "contents.pxi"
include "declared.pxi"
include "context.pxi"
include "tally.pxi"
include "declaring.pxi"
include "incremental.pxi"

cdef enum:
    MAX_KEY_BYTES = 1024
    MAX_DEPTH = 100  # of subgraphs and calls
    BASE_BUDGET = 500000
    BUDGET_PER_NODE = 16
    READS_PER_STEP = 4

# A rule that trips over a node which does not fit its operator's schema raises one of these.
cdef tuple MALFORMED = (ArithmeticError, AttributeError, LookupError, TypeError, ValueError)
cdef object NEEDS_CONTENTS = object(), UNASKED = object()


cdef class ShapeInferrer:
    """The facts of one index, found when they are asked for. It follows the edits of an `Editor`.

    A subclass supplies the rules, as `rule`, and what is made of declarations, as `source` and
    `compared`.

    Attributes:
        findings: Gaps and contradictions, as they were met.
        omitted: The fact of a function's input that a call leaves out.
        given: By value, what the caller says of it, which wins.
        budget: How many more nodes may be inferred in calls, branches and loops.
        arguments: The attributes of the function call in hand; None outside any.
        branches: The `Branches` of each If, by its node and the `id` of `arguments`.
        loop_states: What each loop inside the outermost running one last found of its state.
    """

    def __init__(self, Index index not None):
        self.index, self.algebra = index, Algebra()
        self.nothing = Constraints(self.algebra)
        self.by_elements, self.edited_types, self.given, self.key = {}, {}, {}, Block()
        self.by_type, self.results, self.constants = Memo(), Memo(), Memo()
        self.stored_types, self.attribute_maps = Memo(), Memo()
        self.unknown = self.settled(Fact(kind=""), self.nothing)
        self.omitted = self.settled(Fact(kind="omitted"), self.nothing)
        self.forget()

    def forget(self):
        """Start again."""
        self.facts, self.rules, self.findings, self.bindings = [], [], [], Memo()
        untrack(self.facts)
        self.marks, self.orders, self.declared, self.branches = {}, {}, {}, {}
        self.budget = BASE_BUDGET + BUDGET_PER_NODE * <int64_t>self.index.node_count
        self.edits_seen = len(self.index.changed) if isinstance(self.index, Editor) else 0
        self.nodes_seen, self.bodies_seen = self.index.node_count, len(self.index.bodies)

    def read_like(self, ShapeInferrer other not None):
        """Take over the declarations and attributes that another inferrer of the index has read."""
        self.declared, self.stored_types = other.declared, other.stored_types
        self.attribute_maps = other.attribute_maps

    def fact(self, int32_t value):
        """Return what is known of a value. In a function, that is what holds of every call."""
        self.index.value(value)
        self.follow_edits()
        return self.demand(value) if value else self.unknown

    def fact_despite_edits(self, int32_t value):
        """Do as `fact`, but trust the facts found so far. Only what has none is inferred.

        This is right while no edit since the last call of `fact` has changed what a value is.
        """
        if not has_current_fact(self, self.index.value(value) - self.index.values):
            if self.edits_seen == len((<Editor?>self.index).changed):
                return self.fact(value)
            infer_missing(self, value)
        return self.read(value, -1) if value else self.unknown

    def found_fact(self, int32_t value):
        """Return the fact that has been found of a value, or None. It infers nothing."""
        self.index.value(value)
        return self.facts[value] if has_current_fact(self, value) else None

    def found_facts(self):
        """Return, by value, what the last inference found; None where it found nothing."""
        return list(self.facts)

    def facts_of(self, list values not None):
        """Return the facts of values whose outermost bodies have been inferred."""
        return [self.read(self.index.value(value) - self.index.values, -1) for value in values]

    def infer(self, Body body not None):
        """Infer every value of an outermost body, and of the subgraphs in it."""
        self.follow_edits()
        cdef Ints order = Ints(), marks = self.marks_of(body), nodes = self.index.members_of(body)
        cdef int32_t i
        for value, _ in body.inputs.values():
            self.demand(value)
        for i in range(nodes.count):
            order_needs(self.index, nodes.at[i], marks, order)
        self.run_nodes(order, self.declared_in(body))
        for i in self.declared_in(body):
            self.read(i, -1)

    cdef Ints marks_of(self, Body body):
        cdef Ints marks = self.marks.get(body)
        if marks is None:
            marks = self.marks[body] = filled(body.members.count, 0)
        while marks.count < body.members.count:
            marks.push(0)
        return marks

    cdef int32_t outermost(self, int32_t node) noexcept:
        """Return the node that holds this one at the outermost level, or the node itself."""
        while (<Body>self.index.bodies[self.index.entries[node].body]).control_flow_node >= 0:
            node = (<Body>self.index.bodies[self.index.entries[node].body]).control_flow_node
        return node

    cdef Fact demand(self, int32_t value):
        if value == 0:
            return self.unknown
        cdef Body body = self.index.bodies[self.index.values[value].body]
        cdef int32_t node = body.control_flow_node
        if node < 0:
            node = self.index.values[value].producer
        cdef Ints order = Ints()
        if node >= 0:
            node = self.outermost(node)
            if not self.index.entries[node].flags & REMOVED:
                body = self.index.body(node)
                order_needs(self.index, node, self.marks_of(body), order)
                self.run_nodes(order, self.declared_in(body))
        return self.read(value, -1)

    cdef Fact first_read(self, int32_t value, int32_t reader):
        cdef Body body = self.index.bodies[self.index.values[value].body]
        cdef int32_t producer = self.index.values[value].producer
        cdef Fact fact = self.unknown
        if producer >= 0:
            # A draft or a training step reads the graph around it. Else there is a cycle.
            is_outermost = body.control_flow_node < 0 and not body.is_function
            is_around = is_outermost and 0 <= reader != body.id
            return self.demand(value) if is_around else fact
        if producer == WEIGHT and not self.index.is_overridable(value):
            fact = self.constant_of(self.index.weight(value))
        elif producer == WEIGHT or (producer == INPUT and body.control_flow_node < 0):
            info = body.inputs[self.index.input_keys[value]][1]
            fact = self.source(value, None if info is None else self.stated(info))
        return self.store(value, fact, self.declared_in(body))

    cdef Fact store(self, int32_t value, Fact fact, dict declared):
        if declared or self.given:
            stated = declared.get(value)
            if stated is not None or (self.given and value in self.given):
                fact = self.checked(value, fact, stated)
        self.facts[value] = fact
        return fact

    cdef Fact checked(self, int32_t value, Fact fact, tuple stated):
        if stated is not None and len(stated) == 1 and not (self.given and value in self.given):
            if agrees(self, fact, stated[0]):
                return fact
        return self.compared(value, fact, stated or ())

    cdef int run_nodes(self, Ints order, dict declared) except -1:
        cdef Values outputs
        cdef int32_t i, at, node, value
        cdef tuple facts
        cdef uint64_t maybe_stated = ~0ULL  # a bit for each value, by its number modulo 64
        if not self.given and len(declared) < min(order.count, 64):
            maybe_stated = 0
            for value in declared:
                maybe_stated |= 1ULL << (value & 63)
        for i in range(order.count):
            if i & 0xFFF == 0xFFF:
                PyErr_CheckSignals()
            node = order.at[i]
            facts = self.outputs(node)
            outputs = outputs_of(self.index, node)
            for at in range(outputs.count):
                value = outputs.at[at]
                if self.index.values[value].producer != node:
                    continue
                if maybe_stated >> (value & 63) & 1:
                    self.store(value, <Fact>facts[at], declared)
                else:
                    self.facts[value] = facts[at]
        return 0

    cdef tuple outputs(self, int32_t node):
        """Return the facts of a node's outputs, from memory if its like has been met."""
        cdef const NodeEntry* entry = self.index.entries + node
        cdef int64_t symbol, detailed = -1
        cdef Context context
        if not entry.flags & KEYED or entry.attribute_size > MAX_KEY_BYTES:
            return (<Context>Context.__new__(Context, self, node)).infer()
        symbol = self.key_of(node, False)
        found = self.results.values[symbol]
        if found is NEEDS_CONTENTS:
            detailed = self.key_of(node, True)
            found = self.results.values[detailed]
        if found is not None and found is not NEEDS_CONTENTS:
            return <tuple>found
        context = Context.__new__(Context, self, node)
        found = context.infer()
        if context.is_repeatable:
            if detailed < 0 and context.has_read_contents and any_has_contents(context.inputs):
                self.results.values[symbol] = NEEDS_CONTENTS
                detailed = self.key_of(node, True)
            self.results.values[symbol if detailed < 0 else detailed] = found
        return <tuple>found

    cdef int64_t key_of(self, int32_t node, bint with_contents) except -1:
        cdef const NodeEntry* entry = self.index.entries + node
        cdef Values inputs = inputs_of(self.index, node)
        cdef int32_t i
        cdef Fact fact
        for i in range(inputs.count):  # first, since this may infer other nodes
            if inputs.at[i] and self.facts[inputs.at[i]] is None:
                self.first_read(inputs.at[i], entry.body)
        cdef int64_t size = (3 + <int64_t>inputs.count) * sizeof(int32_t)
        cdef int32_t* words = <int32_t*>scratch(self.key, size + entry.attribute_size)
        words[0], words[1] = 2 * entry.operator + with_contents, inputs.count
        words[2] = entry.output_count
        for i in range(inputs.count):
            fact = <Fact>self.facts[inputs.at[i]]
            words[3 + i] = (
                -1 if inputs.at[i] == 0 else 0 if fact is None
                else fact.number if with_contents else fact.type_number
            )
        if entry.attribute_size:
            memcpy(self.key.data + size, entry.attributes, entry.attribute_size)
        return self.results.slot(Name(self.key.data, self.key.size))

    cdef Attributes attributes_of(self, int32_t node):
        """Return a node's attributes. Nodes that spell theirs alike share them, once decoded."""
        cdef const NodeEntry* entry = self.index.entries + node
        if not (entry.flags & KEYED and 0 < entry.attribute_size <= MAX_KEY_BYTES):
            return self.index.attributes(node)
        cdef int64_t slot = self.attribute_maps.slot(Name(entry.attributes, entry.attribute_size))
        if self.attribute_maps.values[slot] is None:
            self.attribute_maps.values[slot] = self.index.attributes(node)
        return self.attribute_maps.values[slot]

    cdef Rule rule_of(self, int32_t operator):
        while len(self.rules) <= operator:
            self.rules.append(None)
        if self.rules[operator] is None:
            self.rules[operator] = new_rule(self.rule(self.index.operators[operator]))
        return <Rule>self.rules[operator]

    def spend(self, int64_t count):
        """Take from the budget, or raise `Unknown` if that is used up."""
        self.budget -= count
        if self.budget < 0:
            raise Unknown("the budget for inferring calls and loop bodies is spent")

    def run(self, Body body not None, inputs):
        """Infer a subgraph or a function from the facts of its inputs, and return its outputs'."""
        cdef Ints order = self.orders.get(body), marks
        cdef dict declared = self.declared_in(body)
        if order is None:
            order, marks = Ints(), filled(body.members.count, 0)
            for node in self.index.nodes(body):
                order_needs(self.index, node, marks, order)
            self.orders[body] = order
        cdef int64_t reads = 0
        cdef int32_t i
        for i in range(order.count if self.budget >= 0 else 0):
            reads += self.index.entries[order.at[i]].input_count
            reads += self.index.entries[order.at[i]].output_count
        self.spend(
            1 + max(order.count, reads // READS_PER_STEP) + len(body.inputs) + len(body.outputs)
        )
        if self.depth >= MAX_DEPTH:
            raise Unknown(f"calls and subgraphs nest more than {MAX_DEPTH} deep")
        PyErr_CheckSignals()
        self.depth += 1
        try:
            given = iter(inputs)
            for value, _ in body.inputs.values():
                fact = next(given, None)
                if value and (fact is not None or self.index.weight(value) is None):
                    self.store(value, fact or self.unknown, declared)
            self.run_nodes(order, declared)
            return [self.read(v, body.id) if v else self.unknown for v in self.index.results(body)]
        finally:
            self.depth -= 1

    def swap(self, list values not None, facts=None):
        """Give values these facts, or none, and return those that they had."""
        cdef Fact fact
        old = [self.facts[value] for value in values]
        for i, value in enumerate(values):
            fact = None if facts is None else facts[i]
            self.facts[value] = fact
        return old

    cdef int clear_inside(self, int32_t node) except -1:
        for subgraph in self.index.subgraphs(node):
            for body in self.index.bodies_in(subgraph):
                self.swap(self.index.defined(body))
        return 0

    cdef int follow_edits(self) except -1:
        """Forget the facts that rest on what has been edited."""
        cdef Index index = self.index
        cdef int32_t value, node, i
        cdef Body body
        cdef Ints marks
        cdef Values outputs
        cdef list pending = []
        if isinstance(index, Editor) and self.edits_seen < len((<Editor>index).changed):
            pending = (<Editor>index).changed[self.edits_seen:]
            self.edits_seen += len(pending)
            self.orders.clear()
        self.facts += [None] * (index.value_count - len(self.facts))
        while self.bodies_seen < len(index.bodies):
            body = index.bodies[self.bodies_seen]
            self.bodies_seen += 1
            if body.is_function and self.was_needed(body):
                self.forget()
                return self.follow_edits()
        for node in range(self.nodes_seen, index.node_count):  # one may have taken another's place
            marks = self.marks.get(index.bodies[index.entries[node].body])
            if marks is not None and not index.entries[node].flags & IS_OUTPUT:
                if index.entries[node].position < marks.count:
                    marks.at[index.entries[node].position] = 0
            if not index.entries[node].flags & REMOVED:  # `fact_despite_edits` may have met it
                outputs = outputs_of(index, node)
                for i in range(outputs.count):
                    if self.facts[outputs.at[i]] is not None:
                        pending.append(outputs.at[i])
        self.nodes_seen = index.node_count
        for value in pending:
            if value == 0:
                continue
            body = index.bodies[index.scopes.roots.at[index.values[value].body]]
            is_known = self.facts[value] is not None
            if (body.is_function and self.is_called(body)) or (is_known and self.has_drafts()):
                self.forget()
                return self.follow_edits()
            self.facts[value] = None
            nodes = [node for node, _ in index.uses(value)] if is_known else []
            for node in [*nodes, index.values[value].producer]:
                node = self.outermost(node) if node >= 0 else node
                if node >= 0 and not index.entries[node].flags & IS_OUTPUT:
                    marks = self.marks_of(index.body(node))
                    if marks.at[index.entries[node].position]:
                        marks.at[index.entries[node].position] = 0
                        pending += index.outputs(node)
                        self.budget += BUDGET_PER_NODE
        return 0

    cdef bint was_needed(self, Body function) except -1:
        """Tell whether a node that calls a new function has been inferred by another rule."""
        cdef Operator operator
        for rule, operator in zip(self.rules, self.index.operators):
            if rule is not None and operator.callee is function:
                return True
        return False

    cdef bint has_drafts(self) except -1:
        """Tell whether something was inferred in a body whose reads the index does not list."""
        return any([body.parent is not None for body in self.marks])

    def settled(self, Fact fact not None, Constraints known not None):
        """Return the one object for a fact under some knowledge, whose claims it has applied."""
        return settle(self, fact, known)

    def constant(self, tensor):
        """Return the fact of a stored tensor. Its data is read here only if it is at hand."""
        return self.constant_of(tensor)

    cdef Fact constant_of(self, object tensor):
        cdef int64_t slot = -1
        if type(tensor) is Tensor and write_key(<Tensor>tensor, self.key):
            slot = self.constants.slot(Name(self.key.data, self.key.size))
            if self.constants.values[slot] is not None:
                return <Fact>self.constants.values[slot]
        cdef Fact fact = settle(self, tensor_fact(tensor), self.nothing)
        if slot >= 0 and (fact.source is None or is_at_hand(fact.source)):
            self.constants.values[slot] = fact
        return fact

    def stated(self, Record info not None):
        """Return the type that a `ValueInfo` declares, with its symbols still as text."""
        return stated_fact(self, info)

    def declarations(self, Body body not None):
        """Return what a body declares of its own values, but for an outermost graph's inputs."""
        return self.declared_in(body)

    cdef dict declared_in(self, Body body):
        found = self.declared.get(body)
        if found is None:
            found = self.declared[body] = find_declarations(self, body)
        return found
