# Makes the declarations that state what an inferrer has found.

cdef class Declarer:
    """A subclass supplies `complete`, the type for a fact, and `merged`, for one that is declared.

    Args:
        overruled: The inputs and weights whose declarations may change.
        blank: A declaration that says nothing.
    """

    cdef ShapeInferrer inferrer
    cdef set overruled
    cdef Record blank
    cdef dict by_fact, by_shape, by_declaration
    cdef Ints seen_in  # by value: the last body that was seen to declare it

    def __init__(
        self, ShapeInferrer inferrer not None, set overruled not None, Record blank not None
    ):
        inferrer.follow_edits()
        self.inferrer, self.overruled, self.blank = inferrer, overruled, blank
        self.by_fact, self.by_shape, self.by_declaration = {}, {}, {}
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
                type_ = self.type_of(self.inferrer.read(value, -1))
                if type_ is not None:
                    info = self.blank.copy_as(type(self.blank))
                    info.edits = {"name": index.name(value), "type": type_}
                    found.append(untracked(info))
        return found

    cdef Record redeclared(self, Body body, Record info):
        cdef Index index = self.inferrer.index
        cdef int32_t value = declared_value(index, body, info)
        cdef int32_t producer = index.values[value].producer
        self.seen_in.at[value] = body.id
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
        return untracked(info._edit({"type": type_}))

    cdef object type_of(self, Fact fact):
        found = self.by_fact.get(fact, UNASKED)
        if found is UNASKED:
            key = (fact.dtype, fact.shape) if fact.kind == TENSOR_KIND else fact
            if key not in self.by_shape:
                self.by_shape[key] = self.complete(fact)
            found = self.by_fact[fact] = self.by_shape[key]
        return found


cdef inline Record untracked(Record info):
    untrack(info.edits)
    untrack(info)
    return info
