# Operators that broadcast, and the elements of their small results.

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


cpdef object expanded(elements, shape, to):
    """Return the elements of a tensor that is broadcast to a shape."""
    count = product(to)
    if len(elements) == count:
        return elements
    if len(elements) == 1:
        return [elements[0]] * count
    shape = [1] * (len(to) - len(shape)) + list(shape)
    return gathered(elements, shape, [range(n) if m == n else [0] * n for m, n in zip(shape, to)])
