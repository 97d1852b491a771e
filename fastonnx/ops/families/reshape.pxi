# Reads lists of sizes and axes, and lays a tensor's elements out anew.

cdef enum:
    MAX_LENGTH = 1024  # of a list of sizes


cpdef object listed(Context c, operand):
    """Return a list of sizes or axes, with None for unknown entries; None if it is not given.

    `operand` is the position of an input, or a name, which may be an attribute's in this version.

    Raises:
        Unknown: Not even its length is known.
    """
    index = operand if type(operand) is int else c.rule.positions.get(operand)
    if index is None:
        return c.attr(operand)
    if not c.has(index):
        return None
    found = c.contents(index)
    if found is not None:
        return found
    length = product(c.shape(index))
    if not isinstance(length, int) or length > MAX_LENGTH:
        raise Unknown("the length of a list of sizes or axes is not known")
    return [None] * length


cpdef list counted_axes(Context c, axes, Py_ssize_t rank):
    """Return axes counted from the front, or None if one is unknown."""
    return [c.axis(axis, rank) for axis in axes] if are_fixed(axes) else None


cpdef Fact reshaped(Context c, shape):
    """Return the first input with another shape, and the same elements in the same order."""
    return holding(tuple(shape), followed(c, shape))


cpdef require_vector(Context c, Py_ssize_t index):
    """Fail if a list of sizes is given as a matrix."""
    if len(c.input(index).shape or ()) > 1:
        raise c.fail(f"{{{index}}} must have one axis, as it lists sizes or axes")


cdef tuple followed(Context c, shape):
    """Return the first input's elements, if those of a result of this shape are followed."""
    return c.contents(0) if has_contents(c.input(0)) and is_small(shape) else None


cdef Fact holding(tuple shape, tuple elements):
    cdef Fact fact = new_fact(0, shape)
    fact.elements = elements
    return fact


cdef bint are_fixed(sizes) except -1:
    for size in sizes:
        if type(size) is not int:
            return False
    return True


cdef Py_ssize_t count_of(sizes, wanted) except -1:
    cdef Py_ssize_t count = 0
    for size in sizes:
        count += size is wanted or (size is not None and equals(size, wanted))
    return count


cdef object cannot_reshape(Context c, str reason):
    return c.fail("{0} cannot take the shape " + "{1}" * (c.version >= 5) + ": " + reason)


def reshape_shape(Context c not None):
    require_vector(c, 1)
    cdef list wanted = list(listed(c, "shape") or ())
    cdef tuple old = c.input(0).shape
    cdef bint has_zero = count_of(wanted, 0) > 0, copies = has_zero and not c.attr("allowzero")
    cdef Py_ssize_t axis, free = -1
    for axis, size in enumerate(wanted):
        if (type(size) is int and size < -1) or (free >= 0 and equals(size, -1)):
            raise cannot_reshape(c, "a size is negative, or more than one is -1")
        free = axis if equals(size, -1) else free
    if has_zero and free >= 0 and not copies:
        raise cannot_reshape(c, "with allowzero, 0 and -1 cannot both stand in it")
    for axis, size in enumerate(wanted):
        if copies and equals(size, 0):
            if old is not None and axis >= len(old):
                raise cannot_reshape(c, f"it has no axis {axis} to copy")
            wanted[axis] = None if old is None else old[axis]
        elif type(size) is Formula and free < 0 and not c.known.at_least(size, 0):
            wanted[axis] = None  # it may be -1
    if free >= 0:
        wanted[free] = None
    if not are_fixed(wanted) and not c.attr("allowzero"):
        wanted = [
            size_of_entry(c, wanted, axis) if may_copy(c, size, axis) else size
            for axis, size in enumerate(wanted)
        ]
    cdef list others = [size for size in wanted if size is not None]
    if free < 0 and len(others) + 1 == len(wanted) and old is not None:
        # Whatever the entry is, the size must make up the count, unless that is 0 anyway.
        for size in others:
            if not c.known.at_least(size, 1):
                break
        else:
            free = wanted.index(None)
    if old is None or len(others) + (free >= 0) < len(wanted):
        return tuple(wanted)
    have, want = cancelled(old, others)
    if free < 0:
        # Sizes that were cancelled may be 0, and then any count fits.
        if not equals(have, want) and c.known.differ(product(old), product(wanted)):
            raise cannot_reshape(c, "the counts of elements differ")
    elif equals(want, 0):
        return tuple(wanted)
    elif type(have) is int and type(want) is int and have % want and are_fixed(old):
        raise cannot_reshape(c, "its elements do not divide by the other sizes")
    else:
        wanted[free] = have // want
    return reshaped(c, wanted)


cdef bint may_copy(Context c, size, Py_ssize_t axis) except -1:
    """Return whether an entry may be 0 as the model runs, and is not the input's size there."""
    cdef tuple old = c.input(0).shape
    if type(size) is not Formula or (old is not None and axis < len(old) and size is old[axis]):
        return False
    return not c.known.at_least(size, 1)


cdef tuple cancelled(tuple a, list b):
    """Multiply two shapes out, without the formulas that both have."""
    cdef list ours = list(a), theirs = []
    for size in b:
        if type(size) is Formula and size in ours:
            ours.remove(size)
        else:
            theirs.append(size)
    return product(ours), product(theirs)


def unsqueeze_shape(Context c not None):
    given = listed(c, "axes") or ()
    cdef list shape = list(c.shape(0))
    cdef Py_ssize_t axis, rank = len(shape) + len(given)
    cdef list axes = counted_axes(c, given, rank)
    if axes is None:
        return (None,) * rank
    if has_repeat(axes):
        raise c.fail(f"the axes {list(given)} to add to {{0}} have a repeat")
    axes.sort()
    for axis in axes:
        shape.insert(axis, 1)
    return reshaped(c, shape)


cdef inline bint has_repeat(list axes) except -1:
    return len(axes) > 1 and len(set(axes)) < len(axes)


def transpose_shape(Context c not None):
    perm = c.attr("perm")
    if perm and sorted(perm) != list(range(len(perm))):
        raise c.fail(f"perm {list(perm)} must name each axis of {{0}} once")
    if perm and c.input(0).shape is not None and len(perm) != len(c.shape(0)):
        raise c.fail(f"perm {list(perm)} does not fit the rank of {{0}}")
    cdef tuple old = c.shape(0, len(perm) if perm else None)
    perm = perm or range(len(old))[::-1]
    cdef tuple shape = tuple([old[axis] for axis in perm]), contents = followed(c, shape)
    cdef Py_ssize_t i
    if not contents:
        return shape
    offsets = [0]
    for axis in perm:
        stride = product(old[axis + 1:])
        offsets = [offset + i * stride for offset in offsets for i in range(old[axis])]
    return holding(shape, tuple([contents[offset] for offset in offsets]))
