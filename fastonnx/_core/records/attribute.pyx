"""The attribute record, and the mapping of a node's attributes."""

cimport cython
from cpython.object cimport PyObject_GenericGetAttr, PyTypeObject
from cpython.tuple cimport PyTuple_GET_ITEM

from fastonnx._core.memory.collector cimport is_tracked, untrack
from fastonnx._core.records.members cimport Member, build, check_value, replaced
from fastonnx._core.records.record cimport HELD
from fastonnx._core.records.tensor cimport Tensor
from fastonnx._core.schema.fields cimport (
    ATTRIBUTE, ATTRIBUTE_NAME, ATTRIBUTE_REF_ATTR_NAME, ATTRIBUTE_TYPE,
)
from fastonnx._core.schema.table cimport FIELD_NUMBERS, MESSAGE_NAMES, SPECS, spec_of
from fastonnx._core.wire.cursor cimport Field, Reader, next_field

import reprlib
from collections.abc import Iterable, Mapping
from numbers import Integral, Real

from fastonnx._core.records.snapshots import snapshot
from fastonnx._core.records.onnx_name_hints import missing
from fastonnx._core.records.members import define
from fastonnx._core.schema.attribute_types import VALUE_FIELDS, AttributeType
from fastonnx._text import quote


cdef enum:
    FEW = 8  # attributes that are quicker to search than to hash

cdef object NAME = "name", VALUE = "value"
cdef tuple TYPES = tuple(AttributeType), CODES = tuple(range(len(TYPES)))
# By type code: the number of the field that holds the value, and what its absence reads as.
cdef tuple NUMBERS = (0, *[FIELD_NUMBERS[<int>ATTRIBUTE][VALUE_FIELDS[t]] for t in TYPES[1:]])
cdef tuple ABSENT = (None, 0.0, 0, "") + (None,) * (len(TYPES) - 4)
cdef dict NO_VALUE = {
    VALUE_FIELDS[t]: () if SPECS[<int>ATTRIBUTE][<int>NUMBERS[t]].repeated else None
    for t in TYPES[1:]
}
cdef dict LIST_TYPES = {t: AttributeType[f"{t}S"] for t in TYPES[1:] if not t.name.endswith("S")}
cdef dict KNOWN_CLASSES = {
    int: AttributeType.INT, float: AttributeType.FLOAT, str: AttributeType.STRING
}
cdef dict RECORD_TYPES = {
    "Tensor": AttributeType.TENSOR,
    "Graph": AttributeType.GRAPH,
    "SparseTensor": AttributeType.SPARSE_TENSOR,
    "Type": AttributeType.TYPE_PROTO,
}


cdef class Attribute(Record):
    """A named constant of a node. In a function it may refer to one of the caller's instead."""

    ref_attr_name = Member("ref_attr_name", "")
    doc_string = Member("doc_string", "")

    def __init__(self, name, value=None, *, type=None, ref_attr_name="", doc_string=""):
        """The type follows from the value. A reference or an empty list needs `type`."""
        fields = {"name": name, "ref_attr_name": ref_attr_name, "doc_string": doc_string}
        build(self, "Attribute", fields)
        set_value(self.edits, name, value, type, bool(ref_attr_name))

    def replace(self, **fields):
        """Return a copy with other values for some fields. A new value ends a reference."""
        if "value" not in fields and "type" not in fields:
            return replaced(self, fields)
        if fields.get("value") is not None:
            fields.setdefault("ref_attr_name", "")
        value, kind = fields.pop("value", self.value), fields.pop("type", None)
        cdef Attribute copy = replaced(self, fields)
        if kind is None and (value is None or (isinstance(value, (list, tuple)) and not value)):
            kind = self.type
        edits = dict(NO_VALUE)
        set_value(edits, copy.name, value, kind, bool(copy.ref_attr_name))
        return copy._edit(edits)

    def __getattr__(self, name):
        raise missing(self, "Attribute", name)

    def __repr__(self):
        if self.ref_attr_name:
            return f"Attribute({self.name!r}, {self.type}, ref_attr_name={self.ref_attr_name!r})"
        return f"Attribute({self.name!r}, {self.type}, {reprlib.repr(self.value)})"

    cdef uint32_t edited(self, PyObject** values) except? 1:
        if self.edits is not HELD:
            return Record.edited(self, values)
        cdef unsigned number = NUMBERS[self.code]
        values[<int>ATTRIBUTE_NAME], values[number] = <PyObject*>self._name, <PyObject*>self._value
        values[<int>ATTRIBUTE_TYPE] = PyTuple_GET_ITEM(CODES, self.code)
        return 1U << ATTRIBUTE_NAME | 1U << number | 1U << ATTRIBUTE_TYPE

    cdef int decode(self) except -1:
        if self._name is not None:
            return 0
        cdef Reader reader = self.reader()
        cdef Field field
        name = ""
        if self.edits is None:
            while next_field(&reader, &field):
                if spec_of(ATTRIBUTE, &field) == NULL:
                    continue
                if field.number == ATTRIBUTE_NAME:
                    name = self.structure.shared_text(field.start, field.end)
                elif field.number == ATTRIBUTE_TYPE:
                    self.code = <int>field.value
                elif field.number == ATTRIBUTE_REF_ATTR_NAME:
                    self.is_reference = field.value != 0
        else:
            name = self.field(ATTRIBUTE_NAME) or ""
            self.code = self.field(ATTRIBUTE_TYPE) or 0
            self.is_reference = bool(self.field(ATTRIBUTE_REF_ATTR_NAME))
        self._name = name
        return 0

    def __getattribute__(self, name):
        # As for a node.
        if type(self) is Attribute:
            if name is VALUE:
                return value_of(self)
            if name is NAME and self._name is not None:
                return self._name
        return PyObject_GenericGetAttr(self, name)

    @property
    def name(self):
        self.decode()
        return self._name

    @property
    def type(self):
        self.decode()
        return TYPES[self.code]

    @property
    def value(self):
        """The value that `type` names; None for a reference. Lists are tuples."""
        return value_of(self)

    cdef object read_value(self):
        self.decode()
        if self.is_reference:
            return None
        if self.code:
            value = self.field(NUMBERS[self.code])
            return ABSENT[self.code] if value is None else value
        # IR version 1 had no `type`.
        for number in NUMBERS[1:]:
            value = self.field(number)
            if value is not None and value != ():
                return value
        return None


cdef inline object value_of(Attribute attribute):
    if attribute._value is None:
        attribute._value = attribute.read_value()
    return attribute._value


cdef Attribute new_attribute(name, value, kind):
    """Do as `Attribute(name, value, type=kind)`, quickly for the usual numbers and strings."""
    cdef int code = plain_type(value) if type(name) is str and name else 0
    if code == 0 or (kind is not None and kind is not TYPES[code]):
        return Attribute(name, value, type=kind)
    cdef Attribute attribute = Attribute.__new__(Attribute)
    value = check_value(ATTRIBUTE, NUMBERS[code], name, value)
    attribute.message, attribute._name, attribute.code = ATTRIBUTE, name, code
    attribute.edits, attribute._value = HELD, value
    untrack(value)
    untrack(attribute)
    return attribute


cdef int plain_type(value) except -1:
    """Return the type of an int, float or str, or of a list of just one of these; else 0."""
    if type(value) is not list and type(value) is not tuple:
        return KNOWN_CLASSES.get(type(value), 0)
    if not value or type(value[0]) not in KNOWN_CLASSES:
        return 0
    first = type(value[0])
    for entry in value:
        if type(entry) is not first:
            return 0
    return LIST_TYPES[KNOWN_CLASSES[first]]


cdef set_value(dict edits, name, value, kind, bint is_reference):
    if kind is not None:
        kind = AttributeType(kind)
    if is_reference:
        if value is not None or not kind:
            raise TypeError(f"attribute {name!r} is a reference, so it takes a type and no value")
    else:
        if kind is None:
            if type(value) not in KNOWN_CLASSES and is_list(value):
                value = tuple(value)
            kind = infer_type(name, value)
        if not kind:
            raise TypeError(f"attribute {name!r} needs a type other than UNDEFINED")
        if kind is AttributeType.TENSOR:
            value = as_tensor(value)
        elif kind is AttributeType.TENSORS:
            value = [as_tensor(entry) for entry in value]
        edits[VALUE_FIELDS[kind]] = check_value(
            ATTRIBUTE, NUMBERS[kind], f"attribute {name!r}", value
        )
    edits["type"] = int(kind)


cdef object as_tensor(value):
    return value if isinstance(value, Record) else Tensor(snapshot(value))


cdef bint is_list(value) except -1:
    if isinstance(value, (list, tuple)):
        return True
    return isinstance(value, Iterable) and not (
        isinstance(value, (str, bytes, Mapping)) or hasattr(value, "__array__")
    )


cdef object infer_type(name, value):
    if type(value) is not tuple:
        return infer_single_type(name, value)
    kinds = {infer_single_type(name, entry) for entry in <tuple>value}
    if len(kinds) == 1:
        return LIST_TYPES[kinds.pop()]
    if kinds == {AttributeType.INT, AttributeType.FLOAT}:
        return AttributeType.FLOATS
    raise TypeError(
        f"attribute {name!r} is {'a mixed' if kinds else 'an empty'} list, which has no type; "
        f"give it as Attribute({name!r}, [...], type=AttributeType.INTS) or the like"
    )


cdef object infer_single_type(name, value):
    kind = KNOWN_CLASSES.get(type(value))
    if kind is not None:
        return kind
    if isinstance(value, Record):
        kind = RECORD_TYPES.get(MESSAGE_NAMES[(<Record>value).message])
    elif isinstance(value, Integral):
        kind = AttributeType.INT
    elif isinstance(value, Real):
        kind = AttributeType.FLOAT
    elif isinstance(value, (str, bytes)):
        kind = AttributeType.STRING
    elif hasattr(value, "__array__"):
        kind = AttributeType.TENSOR
    if kind is None:
        raise TypeError(f"attribute {name!r} cannot hold a {type(value).__name__}")
    return kind


@cython.final
@cython.collection_type("mapping")
cdef class Attributes:
    """A read-only mapping from name to `Attribute`. Of two with one name, the last counts.

    Each `get_<type>` returns the value, or `default` if there is no such attribute. It raises
    TypeError if the attribute has another type or is a reference.
    """

    def __cinit__(self):
        self.entries = ()

    cdef dict table(self):
        if self.by_name is None:
            self.by_name = {(<Attribute>entry)._name: entry for entry in self.entries}
        return self.by_name

    cdef Attribute find(self, object name):
        if len(self.entries) > FEW or type(name) is not str:
            return self.table().get(name)
        for entry in self.entries:
            if len((<Attribute>entry)._name) == len(<str>name) and (<Attribute>entry)._name == name:
                return entry
        return None

    def __getitem__(self, name):
        attribute = self.find(name)
        if attribute is None:
            raise KeyError(name)
        return attribute

    def __contains__(self, name):
        return self.find(name) is not None

    def __iter__(self):
        return iter(self.table())

    def __len__(self):
        return len(self.entries)

    def __eq__(self, other):
        return self.table() == dict(other) if isinstance(other, Mapping) else NotImplemented

    def __repr__(self):
        return f"Attributes({list(self.entries)})"

    def __reduce__(self):
        return attribute_map, (self.entries,)

    def keys(self):
        return self.table().keys()

    def values(self):
        return self.entries

    def items(self):
        return self.table().items()

    def get(self, key, default=None, /):
        attribute = self.find(key)
        return default if attribute is None else attribute

    cdef object typed(self, object name, int code, object default):
        cdef Attribute attribute = self.find(name)
        if attribute is None:
            return default
        if attribute.is_reference:
            raise TypeError(
                f"attribute {quote(name)} has no value of its own: "
                f"it refers to {quote(attribute.ref_attr_name)} of the calling node"
            )
        if attribute.code != code:
            raise TypeError(f"attribute {quote(name)} is {attribute.type}, not {TYPES[code]}")
        return attribute.value

    def get_int(self, name, default=None):
        return self.typed(name, AttributeType.INT, default)

    def get_float(self, name, default=None):
        return self.typed(name, AttributeType.FLOAT, default)

    def get_string(self, name, default=None):
        return self.typed(name, AttributeType.STRING, default)

    def get_ints(self, name, default=None):
        return self.typed(name, AttributeType.INTS, default)

    def get_floats(self, name, default=None):
        return self.typed(name, AttributeType.FLOATS, default)

    def get_strings(self, name, default=None):
        return self.typed(name, AttributeType.STRINGS, default)

    def get_tensor(self, name, default=None):
        return self.typed(name, AttributeType.TENSOR, default)

    def get_sparse_tensor(self, name, default=None):
        return self.typed(name, AttributeType.SPARSE_TENSOR, default)

    def get_graph(self, name, default=None):
        return self.typed(name, AttributeType.GRAPH, default)


cdef Attributes NO_ATTRIBUTES = Attributes()


cpdef Attributes attribute_map(tuple attributes):
    if not attributes:
        return NO_ATTRIBUTES
    cdef Attributes mapping = Attributes.__new__(Attributes)
    cdef Attribute attribute
    for attribute in attributes:
        attribute.decode()
    mapping.entries = attributes
    if may_repeat_a_name(attributes):
        mapping.entries = tuple(mapping.table().values())
    if not is_tracked(attributes):
        untrack(mapping)
    return mapping


cdef bint may_repeat_a_name(tuple attributes) except -1:
    cdef Py_ssize_t i, j
    if len(attributes) > FEW:
        return True
    for i in range(len(attributes)):
        for j in range(i):
            if (<Attribute>attributes[i])._name == (<Attribute>attributes[j])._name:
                return True
    return False


cpdef tuple attribute_list(object attributes):
    """Take `Attribute`s, or a mapping from name to one or to a plain value. None is left out."""
    if attributes is None or (type(attributes) is dict and not <dict>attributes):
        return ()
    if type(attributes) is not dict and not isinstance(attributes, Mapping):
        return tuple(attributes)
    cdef list found = []
    for name, value in attributes.items():
        if isinstance(value, Attribute):
            found.append(value if value.name == name else value.replace(name=name))
        elif value is not None:
            found.append(new_attribute(name, value, None))
    return tuple(found)


Mapping.register(Attributes)
define("Attribute", Attribute, name=Member("name", ""))
(<PyTypeObject*>Attribute).tp_name = "fastonnx.Attribute"  # the name that pickle stores
(<PyTypeObject*>Attributes).tp_name = "fastonnx.Attributes"
