"""What a builder does once for each node: it checks and generates names, and follows types."""

cimport cython

from fastonnx._core.records.attribute cimport new_attribute
from fastonnx._core.records.node cimport Node, new_node

from collections.abc import Mapping

from fastonnx._core.schema.attribute_types import AttributeType
from fastonnx._faults import Fault
from fastonnx._text import quote
from fastonnx.diagnostics import Code

cdef object TENSOR = AttributeType.TENSOR, SPARSE_TENSOR = AttributeType.SPARSE_TENSOR
cdef frozenset LISTS = frozenset([AttributeType.INTS, AttributeType.FLOATS, AttributeType.STRINGS])

UNDEFINED = Fault(
    Code.UNDEFINED_VALUE,
    "no value named {name} is defined in this graph or around it",
    "a subgraph's values are hidden outside it, and a function sees only its own; "
    "for a string as data, use constant()",
)
TAKEN = Fault(
    Code.DUPLICATE_VALUE,
    "a value named {name} exists already in this graph, around it or inside it",
    "choose another name, or give none to have one generated",
)
NODE_TAKEN = TAKEN._replace(message="a node named {name} exists already")


@cython.final
cdef class Namer:
    """Generates numbered names, and avoids those that were chosen."""

    cdef set chosen
    cdef Py_ssize_t count

    def __cinit__(self):
        self.chosen = set()

    cdef str generate(self, str stem):
        cdef str name
        while True:
            name = f"{stem}{self.count}"
            self.count += 1
            if not self.chosen or name not in self.chosen:
                return name


@cython.final
cdef class Scope:
    """The names of one graph. A value's name stands once along any chain of nested graphs."""

    cdef readonly Scope outer
    cdef dict dtypes  # this graph's values; None for an unknown type, or for no tensor
    cdef set inner_names
    cdef Namer namer  # shared by nested graphs, so that a generated name is new to each

    def __cinit__(self, Scope outer=None):
        self.outer, self.dtypes, self.inner_names = outer, {}, set()
        self.namer = Namer() if outer is None else outer.namer

    def __contains__(self, name):
        """Tell whether a value is this graph's own."""
        return name in self.dtypes

    cdef bint sees(self, str name) except -1:
        return name in self.dtypes or (self.outer is not None and self.outer.sees(name))

    cpdef object dtype(self, name):
        """Return the element type of a visible value, if that is known."""
        cdef Scope scope = self
        while scope is not None:
            dtype = scope.dtypes.get(name, self)
            if dtype is not self:
                return dtype
            scope = scope.outer
        raise UNDEFINED.error(name=quote(name))

    def define(self, name, dtype):
        """Add a value, and return its name: a generated one in place of an empty one."""
        (name,) = self.free_names((name,))
        self.add(name, dtype)
        return name

    cdef tuple free_names(self, object wishes):
        """Return names that new values may take. Those that are wished for come first."""
        if len(wishes) == 1 and type(wishes[0]) is str and not wishes[0]:
            return (self.namer.generate("val_"),)
        cdef list names = [text(wish, "a value's name") for wish in wishes]
        cdef set wished = set()
        cdef Py_ssize_t i
        for name in names:
            if name:
                if name in wished or name in self.inner_names or self.sees(name):
                    raise TAKEN.error(name=quote(name))
                wished.add(name)
                self.namer.chosen.add(name)
        for i in range(len(names)):
            names[i] = names[i] or self.namer.generate("val_")
        return tuple(names)

    cdef int add(self, str name, object dtype) except -1:
        cdef Scope outer = self.outer
        self.dtypes[name] = dtype
        while outer is not None:
            outer.inner_names.add(name)
            outer = outer.outer
        return 0


cdef inline str text(object value, str what):
    if type(value) is str:
        return <str>value
    if isinstance(value, str):
        return str.__str__(value)
    raise TypeError(f"{what} is a str, not {type(value).__name__}")


cdef class Operator:
    """What each node needs of its operator. A subclass defines `result` for the rest."""

    cdef readonly str domain
    cdef readonly str op_type
    cdef readonly dict attribute_types
    cdef str node_stem
    cdef Py_ssize_t typed_like

    def __init__(self, domain, op_type, dict attribute_types not None, Py_ssize_t typed_like):
        """`typed_like` is the input that has the type of the first output, or -1."""
        self.domain, self.op_type = text(domain, "a domain"), text(op_type, "an op_type")
        self.attribute_types, self.typed_like = attribute_types, typed_like
        self.node_stem = f"node_{op_type}_"


cdef class NodeList:
    """Appends nodes to a graph. A subclass supplies whatever is not needed for every node.

    It defines `signature`, `store_data` for inputs that are data, and `attribute` for one that
    is no plain number, string or list.
    """

    cdef readonly Scope scope
    cdef readonly list nodes
    cdef dict signatures
    cdef Namer namer
    cdef set node_names  # of the first nodes; brought up to date only when a name is chosen

    def __init__(self, Scope scope not None, dict signatures not None):
        """`signatures` holds, by domain and operator, those that `signature` has given."""
        self.scope, self.nodes, self.signatures = scope, [], signatures
        self.namer, self.node_names = Namer(), set()

    def add_node(self, op_type, inputs, attributes, outputs, domain="", name=""):
        """Append a node, and return its outputs. An empty name stands for a generated one."""
        cdef Scope scope = self.scope
        cdef Py_ssize_t i, like
        cdef dict operators = self.signatures.get(domain)
        cdef Operator signature = None if operators is None else operators.get(op_type)
        if signature is None:
            signature = self.signature(domain, op_type)
        cdef tuple lowered = self.lower(attributes, signature) if attributes else ()
        cdef tuple names = self.input_names(inputs, signature)
        cdef tuple made = scope.free_names(outputs)
        name = self.free_node_name(name, signature.node_stem)
        node = new_node(signature.op_type, names, made, lowered, name, signature.domain)
        like = signature.typed_like
        for i in range(len(made)):
            if i == 0 and 0 <= like < len(names) and names[like]:
                scope.add(made[i], scope.dtype(names[like]))
            else:
                scope.add(made[i], signature.result(node, i, scope))
        self.nodes.append(node)
        return made

    cdef str free_node_name(self, object wish, str stem):
        cdef str name = text(wish, "a node's name")
        cdef Node node
        if not name:
            return self.namer.generate(stem)
        for node in self.nodes[len(self.node_names):]:
            self.node_names.add(node.name)
        if name in self.node_names:
            raise NODE_TAKEN.error(name=quote(name))
        self.namer.chosen.add(name)
        return name

    cdef tuple input_names(self, object inputs, Operator signature):
        if not isinstance(inputs, (list, tuple)):
            raise TypeError(f"inputs are given as a list, not as a {type(inputs).__name__}")
        cdef tuple names = tuple(inputs)
        for value in names:
            if type(value) is not str:
                stored = self.store_data(signature, names)
                names = tuple([text(value or "", "an input") for value in stored])
                break
        for value in names:
            if value and not self.scope.sees(value):
                raise UNDEFINED.error(name=quote(value))
        return names

    cdef tuple lower(self, object attributes, Operator signature):
        if type(attributes) is not dict and not isinstance(attributes, Mapping):
            raise TypeError(
                f"attributes are given as a mapping, not as a {type(attributes).__name__}"
            )
        cdef dict types = signature.attribute_types
        cdef list found = []
        for name, value in attributes.items():
            kind = types.get(name)
            plain = isinstance(value, (int, float, str)) or (type(value) is list and kind in LISTS)
            if plain and kind is not TENSOR and kind is not SPARSE_TENSOR:
                found.append(new_attribute(name, value, kind))
            elif value is not None:
                found.append(self.attribute(name, value, kind))
        return tuple(found)
