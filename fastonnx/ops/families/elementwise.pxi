# Operators that broadcast, and the elements of their small results.

cdef tuple NARROW = (DataType.INT32, DataType.UINT32, DataType.DOUBLE)  # hold only the usual sizes


def computed(compute, Context c not None):
    """Return the broadcast shape, with the elements of the result if it is small.

    `compute` takes the constraints, and one element of each input.
    """
    cdef tuple contents, shape = c.broadcast_inputs() if c.version >= 7 else broadcast_shape(c)
    cdef Py_ssize_t i
    if not (c.all_have_contents() and is_small(shape)) or (c.version < 7 and c.attr("broadcast")):
        return shape
    cdef list columns = []
    for i in range(len(c.inputs)):
        contents = c.contents(i)
        if contents is None:
            return shape
        columns.append(expanded(contents, c.shape(i), shape))
    dtype = c.dtypes[0]
    return holding(shape, tuple([fitted(compute(c.known, *row), dtype) for row in zip(*columns)]))


def cast_shape(Context c not None):
    """The rule of Cast and CastLike."""
    dtype = c.dtypes[0] = c.input(1).dtype if c.has(1) else named_dtype(c, "to")
    cdef tuple shape = c.shape(0)
    is_followed = is_small(shape) and (dtype in RANGES or dtype in REALS)
    cdef tuple entries = c.contents(0) if is_followed else None
    if not entries:
        return shape
    if dtype in NARROW and not c.inferrer.takes_usual_sizes:
        entries = tuple([None if type(size) is Formula else size for size in entries])
    return holding(shape, tuple([converted(c.known, entry, dtype) for entry in entries]))


cpdef object expanded(elements, shape, to):
    """Return the elements of a tensor that is broadcast to a shape."""
    count = product(to)
    if len(elements) == count:
        return elements
    if len(elements) == 1:
        return [elements[0]] * count
    shape = [1] * (len(to) - len(shape)) + list(shape)
    return gathered(elements, shape, [range(n) if m == n else [0] * n for m, n in zip(shape, to)])
