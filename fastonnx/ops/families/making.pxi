# Operators that make a tensor from a constant or from sizes.

cdef Fact FLOAT_ZERO = Fact(DataType.FLOAT, (1,), (0.0,))


def constant_shape(Context c not None):
    tensor = constant_tensor(c.find_attributes())
    if tensor is None:
        raise Unknown("the Constant does not hold one value")
    return c.inferrer.constant_of(tensor)


def filled_shape(Context c not None):
    """The rule of ConstantOfShape."""
    value = c.attr("value")
    cdef Fact fill = FLOAT_ZERO if value is None else c.inferrer.constant_of(value)
    c.dtypes[0] = fill.dtype
    if fill.shape is not None and product(fill.shape) != 1:
        raise c.fail("its value must have one element")
    require_vector(c, 0)
    cdef tuple shape = tuple(listed(c, 0) or ())
    cdef tuple contents = fill.contents() if is_small(shape) else None
    return holding(shape, contents and contents * product(shape))


def sizes_shape(Context c not None):
    """The rule of Shape."""
    if c.input(0).shape is None:
        return (None,)
    cdef tuple sizes = c.shape(0)
    if c.find_attributes():
        sizes = sizes[slice(c.attr("start", 0), c.attr("end"))]
    return holding((len(sizes),), sizes)


def expand_shape(Context c not None):
    require_vector(c, 1)
    cdef tuple old = c.shape(0)
    cdef list wanted = list(listed(c, 1) or ())
    cdef Py_ssize_t axis, shift = len(old) - len(wanted)
    for axis, size in enumerate(wanted):
        if size is None:  # whatever it is, only an axis of size 1 can grow
            own = old[axis + shift] if axis + shift >= 0 else 1
            wanted[axis] = own if c.known.differ(own, 1) else c.fresh()
    cdef tuple shape = c.broadcast(old, tuple(wanted), "{0} cannot expand to the shape {1}")
    cdef tuple contents = followed(c, shape)
    return holding(shape, contents and tuple(expanded(contents, old, shape)))
