# What is known of one value.

cdef str TENSOR_KIND = "tensor"
cdef object LEAST = -INT64_MAX, GREATEST = INT64_MAX
cdef tuple TYPE_NAMES = tuple([f"tensor({t.name.lower()})" if t else None for t in DataType])


@cython.final
@cython.freelist(8)
@cython.no_gc  # nothing that it holds leads back to it
cdef class Fact:
    """A value's type, as far as it is known, and the elements of a small tensor.

    Attributes:
        kind: `tensor`, `sparse_tensor`, `seq`, `optional`, `map` or `opaque`; empty if unknown.
        dtype: Of a tensor's elements or a map's keys; 0 if unknown.
        shape: None if the rank is unknown. A sequence has its length as its one axis. Only inside
            an `item` is an axis None: it may differ from one entry to the next.
        item: What a sequence or an optional holds, or a map's values.
        known: The `Constraints` under which all this was found.
    """

    def __init__(self, int dtype=0, shape=None, contents=None, *, str kind="tensor", item=None):
        self.kind, self.dtype, self.item = kind, dtype, item
        self.shape = None if shape is None else tuple(shape)
        self.elements = None if contents is None else tuple(contents)

    @property
    def hinted(self):
        """Whether it rests on a declaration, and so may be false."""
        return self.known is not None and self.known.hinted

    @property
    def has_contents(self):
        return has_contents(self)

    @property
    def computed(self):
        """The elements, unless they are those of a stored tensor that is read on demand."""
        return self.elements if self.source is None else None

    cpdef tuple contents(self):
        """Return the elements in row-major order, with None for those that are unknown; or None."""
        if self.source is not None and self.elements is None:
            self.elements = stored_elements(self.source)
        return self.elements

    cpdef str type_name(self):
        """Return the type as the operator table spells it, or None if part of it is unknown."""
        cdef str own = TYPE_NAMES[self.dtype] if 0 <= self.dtype < len(TYPE_NAMES) else None
        if self.kind == TENSOR_KIND:
            return own
        inner = None if self.item is None else self.item.type_name()
        if inner is None or self.kind != "map":
            return inner and f"{self.kind}({inner})"
        if own is None:
            return None
        inner = inner[7:-1] if self.item.kind == TENSOR_KIND else inner
        return f"map({own[7:-1]}, {inner})"

    def __repr__(self):
        return f"Fact({self.kind!r}, {self.dtype}, {self.shape}, {self.elements}, {self.item})"


cdef Fact new_fact(int dtype, tuple shape):
    cdef Fact fact = Fact.__new__(Fact)
    fact.kind, fact.dtype, fact.shape = TENSOR_KIND, dtype, shape
    return fact


cdef tuple simplified(tuple dims, Constraints known, object low):
    cdef list changed = None
    cdef Py_ssize_t i
    for i in range(0 if dims is None else len(dims)):
        if type(dims[i]) is Formula and (found := in_range(dims[i], known, low)) is not dims[i]:
            changed = list(dims) if changed is None else changed
            changed[i] = found
    return dims if changed is None else tuple(changed)


cdef object in_range(object formula, Constraints known, object low):
    """Claims that no run meets can make any number of a formula, which then stays as it is."""
    found = known.simplified(formula)
    return formula if type(found) is int and not low <= found <= GREATEST else found


cdef Fact settle(ShapeInferrer inferrer, Fact fact, Constraints known):
    if fact.known is known:
        return fact
    cdef tuple shape = fact.shape, elements = None if fact.source is not None else fact.elements
    cdef Fact item = None if fact.item is None else settle(inferrer, fact.item, known)
    if known is not inferrer.nothing:
        shape, elements = simplified(shape, known, 0), simplified(elements, known, LEAST)
    if fact.kind == "seq" and elements is not None:
        elements = tuple([settle(inferrer, entry, known) for entry in elements])
    cdef Fact typed = typed_fact(inferrer, fact, shape, item, known)
    if not has_contents(fact):
        return typed
    cdef Fact full = numbered(inferrer, fact, shape, item, known)
    full.elements, full.source, full.type_number = elements, fact.source, typed.number
    key = typed, fact.source if elements is None else elements
    untrack(key)  # nothing in it leads back to the inferrer
    return <Fact>inferrer.by_elements.setdefault(key, full)


cdef Fact typed_fact(ShapeInferrer inferrer, Fact like, tuple shape, Fact item, Constraints known):
    """Return the one fact of a type. An axis that is no number is keyed by its address.

    That fact holds each object whose address is in its key, so no other object can get it.
    """
    cdef Py_ssize_t i, rank = 0 if shape is None else len(shape)
    cdef int64_t* words = <int64_t*>scratch(inferrer.key, (4 + 2 * rank) * sizeof(int64_t))
    cdef int is_address
    words[0], words[1], words[2] = hash(like.kind), <size_t><void*>item, <size_t><void*>known
    words[3] = 4 * <int64_t>like.dtype + 2 * has_contents(like) + (shape is None)
    for i in range(rank):
        size, is_address = shape[i], True
        if isinstance(size, int):
            words[4 + i] = PyLong_AsLongLongAndOverflow(size, &is_address)
        if is_address:
            words[4 + i] = <size_t><void*>size
        (<uint8_t*>(words + 4 + rank))[i] = is_address
    cdef int64_t slot = inferrer.by_type.slot(Name(<uint8_t*>words, 8 * (4 + rank) + rank))
    if inferrer.by_type.values[slot] is None:
        inferrer.by_type.values[slot] = numbered(inferrer, like, shape, item, known)
    return <Fact>inferrer.by_type.values[slot]


cdef Fact numbered(ShapeInferrer inferrer, Fact like, tuple shape, Fact item, Constraints known):
    cdef Fact fact = new_fact(like.dtype, shape)
    fact.kind, fact.item, fact.known = like.kind, item, known
    untrack(shape)
    fact.number = fact.type_number = inferrer.fact_count
    inferrer.fact_count += 1
    return fact
