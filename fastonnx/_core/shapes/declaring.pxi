# Makes the declarations that state what an inferrer has found.

cdef class Declarer:
    """Declares each value's type, and leaves the making of types to a subclass.

    That supplies `complete`, the type for a fact; `merged`, for a value that is declared already;
    and `proved`, which takes out of a type what does not follow from a proof.

    Args:
        overruled: The inputs and weights whose declarations may change.
        blank: A declaration that says nothing.
        proofs: By value, what holds even if input axes that share a symbol differ. It is empty if
            none share one.
    """

    cdef ShapeInferrer inferrer
    cdef set overruled
    cdef Record blank
    cdef list proofs
    cdef dict by_fact, by_shape, by_declaration, by_proof
    cdef int32_t last_value
    cdef Ints seen_in  # by value: the last body that was seen to declare it

    def __init__(
        self, ShapeInferrer inferrer not None, set overruled not None, Record blank not None,
        list proofs not None,
    ):
        inferrer.follow_edits()
        self.inferrer, self.overruled, self.blank = inferrer, overruled, blank
        self.proofs = proofs
        self.by_fact, self.by_shape, self.by_declaration, self.by_proof = {}, {}, {}, {}
        self.seen_in = filled(inferrer.index.value_count, -1)

    def changed(self, Body body not None, infos):
        """Return some of a body's declarations, each with the type that has been found."""
        return [self.redeclared(body, <Record?>info) for info in infos]

    def added(self, Body body not None):
        """Return declarations for the values of a body that `changed` has not just seen."""
        cdef Index index = self.inferrer.index
        cdef Record info
        cdef int32_t value
        cdef list found = []
        for value, _ in body.weights.values():
            self.seen_in.at[value] = body.id
        for value in index.defined(body):
            if self.seen_in.at[value] != body.id:
                fact = self.inferrer.read(value, -1)
                type_ = self.type_of(fact)
                if type_ is not None:
                    type_ = self.held_to_proof(value, fact, type_, None, None)
                    info = self.blank.copy_as(type(self.blank))
                    info.edits = {"name": index.name(value), "type": type_}
                    found.append(untracked(info))
        return found

    cdef Record redeclared(self, Body body, Record info):
        cdef Index index = self.inferrer.index
        cdef int32_t value = declared_value(index, body, info, self.last_value)
        cdef int32_t producer = index.values[value].producer
        self.seen_in.at[value], self.last_value = body.id, value
        if producer == UNDEFINED:
            return info
        cdef Fact fact = self.inferrer.read(value, -1)
        type_ = self.type_of(fact)
        if type_ is None or (producer < 0 and value not in self.overruled):
            return info
        cdef Fact stated = stated_fact(self.inferrer, info)
        if not stated.is_all_stated or fact.shape is None:
            key = stated, fact
            if key not in self.by_declaration:
                self.by_declaration[key] = self.merged(info, type_)
            type_ = self.by_declaration[key]
        type_ = self.held_to_proof(value, fact, type_, info, stated)
        cdef Record copy = info.copy_as(type(info))
        copy.edits = {"type": type_} if copy.edits is None else {**copy.edits, "type": type_}
        return untracked(copy)

    cdef object held_to_proof(self, int32_t value, Fact fact, type_, Record info, Fact stated):
        """Return the type without what holds only if input axes that share a symbol are equal."""
        cdef Fact proof = self.proofs[value] if value < len(self.proofs) else None
        if proof is None or is_beyond_doubt(fact, proof):
            return type_
        key = fact, proof, stated
        if key not in self.by_proof:
            self.by_proof[key] = self.proved(type_, proof, info)
        return self.by_proof[key]

    cdef object type_of(self, Fact fact):
        found = self.by_fact.get(fact, UNASKED)
        if found is UNASKED:
            key = (fact.dtype, fact.shape) if fact.kind == TENSOR_KIND else fact
            if key not in self.by_shape:
                self.by_shape[key] = self.complete(fact)
            found = self.by_fact[fact] = self.by_shape[key]
        return found


cdef bint is_beyond_doubt(Fact fact, Fact proof) except -1:
    """Return whether a proof has a tensor's rank and numbers, and no minimum or maximum."""
    cdef Py_ssize_t i
    if fact.item is not None or fact.shape is None or proof.shape is None:
        return False
    if len(fact.shape) != len(proof.shape):
        return False
    for i in range(len(fact.shape)):
        size, proved = fact.shape[i], proof.shape[i]
        if type(size) is not Formula:
            if not equals(size, proved):
                return False
        elif type(proved) is Formula and (<Formula>proved).has_min_or_max:
            return False
    return True


cdef inline Record untracked(Record info):
    untrack(info.edits)
    untrack(info)
    return info
