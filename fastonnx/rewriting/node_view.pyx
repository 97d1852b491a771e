"""Values and nodes as a rule reads them. Most tries of a rule end here, so this is compiled."""

cimport cython
from cpython.object cimport PyObject_GenericGetAttr
from libc.stdint cimport int32_t

from fastonnx._core.graph.index cimport WEIGHT, Editor, Operator, Values, inputs_of, outputs_of

from fastonnx.ops.view import NotConstant

# These name an operand of some operator too, which `input_named` gives.
cdef frozenset OWN_NAMES = frozenset(["inputs", "update"])
cdef object view_class = NodeView


@cython.freelist(16)
cdef class Value:
    """A value of a rewriter's model. What it tells is proved for every valid run."""

    cdef readonly object rewriter
    cdef readonly int32_t id

    def __init__(self, rewriter, int32_t number):
        self.rewriter, self.id = rewriter, number

    def __eq__(self, other):
        return isinstance(other, Value) and (<Value>other).id == self.id

    def __hash__(self):
        return self.id

    def __repr__(self):
        return f"Value({self.rewriter.editor.name(self.id)!r})"

    cdef object proved(self):
        fact = None if self.rewriter.edits else self.rewriter.facts.found_fact(self.id)
        return self.rewriter.fact(self.id) if fact is None or fact.hinted else fact

    @property
    def fact(self):
        """All that inference has proved of it."""
        return self.proved()

    @property
    def shape(self):
        """Its sizes, as integers or formulas. None if its rank is unknown."""
        fact = self.proved()
        return fact.shape if fact.kind == "tensor" else None

    @property
    def dtype(self):
        """Its element type, or 0 if that is unknown."""
        fact = self.proved()
        return fact.dtype if fact.kind == "tensor" else 0

    @property
    def constant(self):
        """The dense tensor that the model stores for it, unread; or None."""
        return self.rewriter.constant(self.id)

    @property
    def integers(self):
        """The elements of a small tensor if they are the same integers in every run, or None."""
        elements = self.proved().contents() if self.dtype else None
        for element in elements or ():
            if type(element) is not int:
                return None
        return elements

    @property
    def is_read(self):
        """Whether a node reads it, or it is an output."""
        return self.rewriter.editor.is_read(self.id)

    @property
    def has_one_reader(self):
        """Whether only one node reads it, so that it would go with that node."""
        return self.rewriter.has_one_reader(self.id)

    def made_by(self, *operators):
        """Return the node that makes it, if that is a rewritable one of these operators."""
        cdef Editor editor = self.rewriter.editor
        cdef int32_t node = editor.value(self.id).producer
        if node < 0:
            return None
        if (<Operator>editor.operators[editor.entries[node].operator]).id not in operators:
            return None
        return view_of(self.rewriter, node) if self.rewriter.is_rewritable(node) else None


cdef Value value_of(rewriter, int32_t number):
    cdef Value value = Value.__new__(Value)
    value.rewriter, value.id = rewriter, number
    return value


cdef class NodeView:
    """A rewritable node whose operands are Python attributes: `n.data`, `n.axes`, `n.keepdims`.

    They read as `Operands.read` says. A subclass supplies `elements(value)`.

    Attributes:
        id: Its number in the rewriter's editor.
        operator: `Op` in the default domain, and `domain::Op` in any other.
        version: The opset at which it was written.
        places: Where that opset keeps its operands.
        first_new: The number of the first value that was added after this view was made.
        make_input: If set, it makes each input from its number, in the place of `Value`.
    """

    cdef readonly object rewriter, places
    cdef readonly int32_t id, first_new
    cdef readonly str operator
    cdef readonly long long version
    cdef public object make_input
    cdef Editor editor
    cdef dict locations

    def __init__(self, rewriter, int32_t node):
        self.look_at(rewriter, node)

    cdef int look_at(self, rewriter, int32_t node) except -1:
        self.rewriter, self.editor, self.id = rewriter, rewriter.editor, node
        cdef Operator kind = self.editor.operators[self.editor.entry(node).operator]
        self.operator, self.version = kind.id, kind.opset
        self.first_new = self.editor.value_count
        self.places = rewriter.known_operands.get(kind) or rewriter.operands(kind)
        self.locations = self.places.locations
        return 0

    def __getattribute__(self, name):
        if self.locations is None or name not in self.locations or name in OWN_NAMES:
            try:
                return PyObject_GenericGetAttr(self, name)
            except AttributeError as error:
                if self.locations is None or error.obj is not self or error.name != name:
                    raise
                known = ", ".join(self.locations)
                message = f'{self.operator} has no operand "{name}"; it has {known}'
                raise AttributeError(message) from None
        location = self.locations[name]
        if type(location) is int:
            return self.given(location)
        if location is None:
            return self.places.read(self, name)
        return self.rewriter.attributes(self.id).get(location)

    cdef Values input_values(self) except *:
        if self.editor is None:
            raise ValueError("the view has no node")
        return inputs_of(self.editor, self.id)

    @property
    def attributes(self):
        """The values of its attributes, with the schema's defaults."""
        return self.rewriter.attributes(self.id)

    @property
    def inputs(self):
        """Its inputs in their order, with None for one that is left out."""
        return [self.given(position) for position in range(self.input_values().count)]

    @property
    def results(self):
        """Its outputs. One that is left out has the number 0, and is not read."""
        return [value_of(self.rewriter, value) for value in self.editor.outputs(self.id)]

    @property
    def result(self):
        """Its first output."""
        self.input_values()
        cdef Values outputs = outputs_of(self.editor, self.id)
        return value_of(self.rewriter, outputs.at[0] if outputs.count else 0)

    def input_at(self, int32_t position):
        """Return one input, or None if it is left out."""
        return self.given(position)

    cdef Value given(self, int32_t position):
        cdef Values inputs = self.input_values()
        if not 0 <= position < inputs.count or not inputs.at[position]:
            return None
        if self.make_input is not None:
            return self.make_input(inputs.at[position])
        return value_of(self.rewriter, inputs.at[position])

    def input_named(self, name):
        """Return an input as a value, also if it is a setting. None if the node has none such."""
        return self.given(self.places.positions.get(name, -1))

    def constant_at(self, int32_t position):
        """Return the tensor that the model stores for an input, or None."""
        cdef Value value = self.given(position)
        return None if value is None else self.rewriter.constant(value.id)


def make_views_with(subclass):
    """Have `made_by` and `ViewingAttempt` make their views of this subclass of `NodeView`."""
    global view_class
    view_class = subclass


cdef NodeView view_of(rewriter, int32_t node):
    cdef NodeView view = view_class.__new__(view_class)
    view.look_at(rewriter, node)
    return view


@cython.final
cdef class ViewingAttempt:
    """Calls a function with a view of the node that it is given."""

    cdef object function, rewriter
    cdef bint needs_constant

    def __init__(self, function, bint needs_constant, rewriter):
        self.function, self.needs_constant, self.rewriter = function, needs_constant, rewriter

    def __call__(self, int32_t node):
        if self.needs_constant and not may_read_constant(self.rewriter.editor, node):
            return False
        return self.function(view_of(self.rewriter, node))


cdef bint may_read_constant(Editor editor, int32_t node) except -1:
    editor.entry(node)
    cdef Values inputs = inputs_of(editor, node)
    cdef int32_t at, producer
    for at in range(inputs.count):
        producer = editor.values[inputs.at[at]].producer
        if producer == WEIGHT or (
            producer >= 0
            and (<Operator>editor.operators[editor.entries[producer].operator]).is_constant
        ):
            return True
    return False


def offer_until_taken(rewriter, nodes, attempts):
    """Offer the nodes of an iterator to the attempts for their operators, until one succeeds.

    Return whether one did, before the nodes ran out.

    Args:
        attempts: Gives for an operator each attempt, and whether it takes only rewritable nodes.
    """
    cdef Editor editor = rewriter.editor
    cdef int32_t first_value
    for node in nodes:
        operator = <Operator>editor.operators[editor.entry(node).operator]
        for attempt, is_exact in attempts(operator.id):
            if is_exact and not rewriter.is_rewritable(node):
                continue
            first_value = editor.value_count
            try:
                is_taken = attempt(node)
            except NotConstant:
                is_taken = False
            if editor.value_count > first_value:  # what it has added and not used is to be dropped
                editor.released.extend(range(first_value, editor.value_count))
            if is_taken:
                return True
    return False
