# One node, as its rule sees it.

cdef enum:
    MAX_RANK = 1024  # so that no chain of nodes can double it without end

cdef Fact ABSENT = Fact(kind="")


@cython.final
cdef class Rule:
    """An operator's shape rule and signature, with the signature's most used fields at hand."""


cdef Rule new_rule(tuple found):
    cdef Rule rule = Rule.__new__(Rule)
    rule.infer, rule.signature = found
    rule.version, rule.positions = rule.signature.version, rule.signature.positions
    rule.defaults, rule.attributes = rule.signature.defaults, rule.signature.attributes
    return rule


@cython.final
@cython.freelist(8)
cdef class Context:
    """What a rule may ask about its node. `c[i]` is the fact of an input, also of an absent one.

    A rule returns, for one output or as a list for several, a shape, a `Fact` or None. A None
    within a shape becomes a fresh symbol. It raises `Unknown` where it can say nothing, and the
    result of `fail` where no run can succeed.

    Attributes:
        version: The opset in which this form of the operator began.
        dtypes: Of the outputs, as far as the operator table settles them. A rule sets the rest.
        known: What holds here. `equal` and `require` add to it.
        reason: Why a fresh symbol is needed, if one is.
    """

    def __cinit__(self, ShapeInferrer inferrer not None, int32_t node):
        cdef const NodeEntry* entry = inferrer.index.entry(node)
        cdef Values reads = inferrer.index.reads_of(node)
        cdef int32_t i, count = entry.input_count, body = entry.body
        cdef Fact fact
        cdef list facts = [None] * count
        self.inferrer, self.node, self.output_count = inferrer, node, entry.output_count
        self.rule = inferrer.rule_of(entry.operator)
        self.version, self.is_repeatable = self.rule.version, True
        cdef Constraints known = inferrer.nothing
        for i in range(reads.count):
            fact = inferrer.read(reads.at[i], body) if reads.at[i] else None
            if fact is inferrer.omitted:
                fact = None
            if fact is not None:
                if fact.known is not known and fact.known is not inferrer.nothing:
                    known = fact.known if known is inferrer.nothing else known.union(fact.known)
                self.is_behind_gap |= fact.shape is None and fact.item is None
            if i < count:
                facts[i] = fact
        for i in range(count if known is not inferrer.nothing else 0):
            fact = facts[i]
            if fact is not None and fact.known is not known and has_formulas(fact):
                facts[i] = settle(inferrer, fact, known)
        self.known, self.inputs = known, tuple(facts)

    def __getitem__(self, Py_ssize_t index):
        return self.input(index)

    def __len__(self):
        return len(self.inputs)

    cdef Fact input(self, Py_ssize_t index):
        fact = self.inputs[index] if 0 <= index < len(self.inputs) else None
        return ABSENT if fact is None else <Fact>fact

    cpdef bint has(self, Py_ssize_t index) except -1:
        """Tell whether an optional input is given."""
        return self.input(index) is not ABSENT

    cpdef tuple shape(self, Py_ssize_t index, rank=None):
        """Return an input's shape. If its rank is fixed, fresh symbols stand in for unknown sizes.

        Raises:
            Unknown: The rank is neither known nor given.
        """
        cdef Fact fact = self.input(index)
        if fact.shape is None or fact.kind != TENSOR_KIND:
            if rank is None:
                raise Unknown
            return tuple([self.fresh() for _ in range(rank)])
        if rank is not None and len(fact.shape) != rank:
            raise self.fail(f"{{{index}}} must have {rank} {'axis' if rank == 1 else 'axes'}")
        if len(fact.shape) > MAX_RANK:
            raise Unknown(f"an input has more than {MAX_RANK} axes")
        return fact.shape

    cpdef tuple contents(self, Py_ssize_t index):
        """Return an input's elements, with None for those that are unknown; or None."""
        cdef Fact fact = self.input(index)
        if not has_contents(fact):
            self.is_behind_gap |= fact is not ABSENT and fact.known.behind_unknown
            return None
        self.has_read_contents = True
        return fact.contents()

    cpdef bint all_have_contents(self) except -1:
        """Tell, without reading any, whether every given input has elements to read."""
        cdef Fact fact
        for fact in self.inputs:
            if fact is not None and not has_contents(fact):
                return False
        return True

    cpdef tuple ints(self, Py_ssize_t index):
        """Return an input's elements if all are plain integers, else None."""
        cdef tuple found = self.contents(index)
        for entry in found or ():
            if type(entry) is not int:
                return None
        return found

    def scalar(self, Py_ssize_t index):
        """Return the one element of an input, or None."""
        cdef tuple found = self.contents(index)
        return found[0] if found is not None and len(found) == 1 else None

    @property
    def attributes(self):
        """The node's attributes, with those of the function's caller in place of references."""
        return self.find_attributes()

    cdef object find_attributes(self):
        if self.attribute_map is None:
            self.attribute_map = self.inferrer.attributes_of(self.node)
            if self.inferrer.index.entries[self.node].flags & HAS_REFERENCES:
                if self.inferrer.arguments is not None:
                    self.attribute_map = resolved(self.attribute_map, self.inferrer.arguments)
        return self.attribute_map

    cpdef object attr(self, str name, default=None):
        """Return an attribute's value; else the schema's default, or else the given one."""
        found = self.find_attributes()
        cdef Attribute attribute = (
            (<Attributes>found).find(name) if type(found) is Attributes else found.get(name)
        )
        if attribute is None:
            return self.rule.defaults.get(name, default)
        declared_rule = self.rule.attributes.get(name)
        attribute.decode()
        if attribute.is_reference:
            raise Unknown(f"attribute {name} is given by the function's caller")
        if declared_rule is not None and attribute.code and attribute.code != declared_rule.type:
            raise Unknown(f"attribute {name} has the wrong type")
        if attribute._value is None:
            attribute._value = attribute.read_value()
        if type(attribute._value) is int and attribute._value not in (0, 1):
            if name in self.rule.signature.switches:
                raise Unknown(f"attribute {name} is neither 0 nor 1, on which runtimes differ")
        return attribute._value

    def operand(self, str name, default=None):
        """Return the elements of an input or an attribute, whichever has this name in this version.

        They are None if they are not known, and `default` if the node gives neither.
        """
        position = self.rule.positions.get(name)
        if position is not None and self.has(position):
            return self.contents(position)
        attribute = self.rule.signature.attribute_name(name)
        value = attribute and self.attr(attribute)
        return default if value is None else value if type(value) is tuple else (value,)

    cpdef Py_ssize_t axis(self, axis, Py_ssize_t rank, Py_ssize_t of=0) except -1:
        """Return an axis counted from the front, or fail if the rank has none such."""
        if not -rank <= axis < rank:
            raise self.fail(f"axis {axis} is out of range for {{{of}}}")
        return axis + rank if axis < 0 else axis

    cpdef object fresh(self, str reason=None):
        """Return a size of which nothing is known."""
        self.is_repeatable = False
        self.reason = self.reason or reason or "a size depends on the data"
        return self.inferrer.algebra.fresh()

    def fail(self, str message, code=Code.SHAPE_MISMATCH):
        """Return the exception for a node that cannot run. `{0}` stands for the first input."""
        return Contradiction(code, message)

    cpdef object equal(self, a, b, str message):
        """Note that two sizes must be equal, and return that size. Fail if they never are."""
        if equals(a, b):
            return a
        if self.known.differ(a, b):
            raise self.fail(message)
        self.known = self.known.with_equal(a, b)
        return b if type(b) is int else a

    cpdef require(self, a, b, str message):
        """Note that `a >= b` must hold. Fail if it never does."""
        if type(a) is int and type(b) is int:
            if a < b:
                raise self.fail(message)
        elif not self.known.at_least(a, b):
            if self.known.at_least(b, a + 1):
                raise self.fail(message)
            self.known = self.known.with_at_least(a, b)

    cpdef tuple broadcast_inputs(self):
        """Return the shape that all the inputs broadcast to."""
        cdef tuple shape = self.shape(0), other
        cdef Py_ssize_t i
        for i in range(1, len(self.inputs)):
            other = self.shape(i)
            if other and other is not shape:
                message = (
                    "{0} does not broadcast with {1}" if i == 1
                    else f"{{{i}}} does not broadcast with the inputs before it"
                )
                shape = self.broadcast(shape, other, message)
        return shape

    cpdef tuple broadcast(self, tuple a, tuple b, str message):
        """Return the shape that two shapes broadcast to."""
        cdef Py_ssize_t i, shift = len(a) - len(b)
        if shift < 0:
            a, b, shift = b, a, -shift
        cdef list found = list(a), open_axes = []
        for i in range(len(b)):
            x, y = a[shift + i], b[i]
            if equals(x, y) or equals(y, 1):
                continue
            if equals(x, 1):
                found[shift + i] = y
                continue
            open_axes.append(i)
            if self.known.decides(x, y) and self.known.decides(y, x):
                self.equal(x, y, message)
        for i in open_axes:  # with all that the other axes have shown
            x, y = self.known.simplified(a[shift + i]), self.known.simplified(b[i])
            found[shift + i] = self.known.broadcast(x, y)
        return tuple(found)

    cdef tuple infer(self):
        cdef ShapeInferrer inferrer = self.inferrer
        cdef Py_ssize_t i
        cdef bint has_subgraphs = inferrer.index.entries[self.node].flags & HOLDS_GRAPHS
        self.dtypes = [0] * self.output_count
        try:
            self.find_dtypes()
            return self.finished(self.rule.infer(self))
        except Contradiction as error:
            if not self.known.hinted:
                self.note(error.code, error.message)
            if error.code is Code.TYPE_MISMATCH:
                self.dtypes = [0] * self.output_count
        except Unknown as error:
            if error.args:
                self.note(None, error.args[0])
        except RuleError as error:
            raise error from error.__cause__
        except RecursionError:
            self.note(None, "calls and subgraphs nest too deep")
        except MALFORMED as error:
            self.note(None, f"the node does not fit its operator ({type(error).__name__})")
        if has_subgraphs and self.rule.signature.tensors:
            inferrer.clear_inside(self.node)  # their facts may hold in one iteration only
        self.is_repeatable, self.reason = False, None
        return tuple([self.output(i, None) for i in range(self.output_count)])

    cdef int note(self, object code, str message) except -1:
        cdef ShapeInferrer inferrer = self.inferrer
        inferrer.findings.append(
            Finding(self.node, 0, code, message, self.inputs, inferrer.optional_depth > 0)
        )
        return 0

    cdef int find_dtypes(self) except -1:
        """Do as `bind_types`, once for each operator and list of tensors' element types."""
        cdef ShapeInferrer inferrer = self.inferrer
        cdef Fact fact
        cdef Py_ssize_t i, count = len(self.inputs)
        cdef int32_t* words = <int32_t*>scratch(inferrer.key, (2 + count) * sizeof(int32_t))
        words[0], words[1] = inferrer.index.entries[self.node].operator, self.output_count
        for i in range(count):
            fact = <Fact>self.inputs[i]
            if fact is not None and fact.kind != TENSOR_KIND:
                return self.bind_types()
            words[2 + i] = 0 if fact is None else fact.dtype
        cdef int64_t slot = inferrer.bindings.slot(Name(inferrer.key.data, inferrer.key.size))
        if inferrer.bindings.values[slot] is None:
            self.bind_types()
            inferrer.bindings.values[slot] = tuple(self.dtypes)
        else:
            for i in range(self.output_count):
                self.dtypes[i] = (<tuple>inferrer.bindings.values[slot])[i]
        return 0

    cdef int bind_types(self) except -1:
        """Check the inputs' types against the operator table, and derive the outputs'."""
        cdef tuple slots = self.rule.signature.inputs
        cdef dict bound = {}
        cdef Fact fact, other
        cdef Py_ssize_t i
        for i in range(len(self.inputs) if slots else 0):
            fact = self.inputs[i]
            name = None if fact is None else fact.type_name()
            if name is None or (i >= len(slots) and not self.rule.signature.is_variadic):
                continue
            parameter, allowed, label = <tuple>slots[min(i, len(slots) - 1)]
            if allowed is not None and name not in <frozenset>allowed:
                takes = self.rule.signature.takes(i)
                message = f"{{{i}}} cannot be its {label}, which takes {takes}"
                raise self.fail(message, Code.TYPE_MISMATCH)
            if parameter is not None:
                first = bound.setdefault(parameter, i)
                if (<Fact>self.inputs[first]).type_name() != name:
                    message = f"{{{first}}} and {{{i}}} must have one element type"
                    raise self.fail(message, Code.TYPE_MISMATCH)
        slots = self.rule.signature.outputs
        for i in range(self.output_count if slots else 0):
            parameter, fixed = <tuple>slots[min(i, len(slots) - 1)]
            other = self.inputs[bound[parameter]] if parameter in bound else ABSENT
            self.dtypes[i] = fixed or (other.dtype if other.kind == TENSOR_KIND else 0)
        return 0

    cdef tuple finished(self, object result):
        cdef list results = <list>result if type(result) is list else [result]
        cdef Py_ssize_t i
        results = [self.completed(i, results[i]) if i < len(results) else None
                   for i in range(self.output_count)]
        if self.reason is not None and not self.is_behind_gap:
            self.note(None, self.reason)
        cdef tuple facts = untracked_tuple(self.output_count)
        for i in range(self.output_count):
            put(facts, i, self.output(i, results[i]))
        return facts

    cdef Fact completed(self, Py_ssize_t index, object result):
        """Fill in an output's type and unknown sizes, and learn that no size is negative."""
        if result is None:
            return None
        cdef Fact fact = (
            new_fact(self.dtypes[index], result) if type(result) is tuple else <Fact?>result
        )
        cdef Fact copy
        cdef tuple shape = fact.shape
        cdef bint has_unknown = False
        cdef int64_t size
        if shape is not None and len(shape) > MAX_RANK:
            raise Unknown(f"a result has more than {MAX_RANK} axes")
        for dim in shape or ():
            if type(dim) is int:
                size = clamped(dim)
                if size < 0:
                    raise self.fail(f"it would make an axis of size {dim} from {{0}}")
                has_unknown |= size == INT64_MAX and dim > GREATEST
            elif type(dim) is Formula:
                if (<Formula>dim).low < 0:
                    self.require(dim, 0, "it would make an axis of negative size from {0}")
            elif dim is None:
                has_unknown = True
            else:
                raise TypeError
        self.has_read_contents |= has_contents(fact)
        if not has_unknown and (fact.dtype or fact.kind != TENSOR_KIND):
            return fact
        copy = new_fact(fact.dtype or self.dtypes[index] * (fact.kind == TENSOR_KIND), shape)
        copy.kind, copy.item = fact.kind, fact.item
        if has_unknown:
            copy.shape = tuple([
                self.fresh() if dim is None
                else self.fresh("a size passes 64 bits") if type(dim) is int and dim > GREATEST
                else dim
                for dim in shape
            ])
        else:
            copy.elements, copy.source = fact.elements, fact.source
        return copy

    cdef Fact output(self, Py_ssize_t index, Fact fact):
        cdef tuple tensors
        if fact is None:
            tensors = self.rule.signature.tensors
            fact = new_fact(self.dtypes[index], None)
            if not (fact.dtype or (tensors and tensors[min(index, len(tensors) - 1)])):
                fact.kind = ""
        return settle(self.inferrer, fact, self.known)


cdef bint any_has_contents(tuple facts) except -1:
    for fact in facts:
        if fact is not None and has_contents(<Fact>fact):
            return True
    return False


cdef bint has_formulas(Fact fact) except -1:
    if fact.item is not None:
        return True
    for dim in fact.shape or ():
        if type(dim) is not int:
            return True
    for dim in fact.elements or () if fact.source is None else ():
        if type(dim) is Formula:
            return True
    return False
