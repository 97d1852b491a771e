# Gather, Slice and Concat.

cdef object INT32_MAX = (1 << 31) - 1, INT64_MAX = 0x7FFFFFFFFFFFFFFF


cpdef object picked(Context c, tuple shape, dict picks):
    """Return the first input's elements at some positions of some axes, under a new shape."""
    cdef tuple old = c.shape(0), contents = followed(c, shape)
    if contents is None:
        return shape
    if not product(shape):
        return holding(shape, ())
    every = [picks[axis] if axis in picks else range(size) for axis, size in enumerate(old)]
    return holding(shape, tuple(gathered(contents, old, every)))


def gather_shape(Context c not None):
    cdef tuple old = c.shape(0)
    cdef Py_ssize_t axis = c.axis(c.attr("axis"), len(old))
    cdef tuple shape = old[:axis] + c.shape(1) + old[axis + 1:]
    size = old[axis]
    cdef tuple indices = c.ints(1) if type(size) is int and is_small(c.shape(1)) else None
    if indices is None:
        return shape
    for index in indices:
        if not -size <= index < size:
            raise c.fail(f"index {index} of {{1}} is out of range for axis {axis} of {{0}}")
    return picked(c, shape, {axis: [index % size for index in indices]})


def slice_shape(Context c not None):
    """The rule of Slice, whose lists were attributes in its first version."""
    cdef tuple old = c.shape(0)
    cdef Py_ssize_t i, axis
    for i in range(1, 5):
        if c.has(i) and not (c.input(i).shape and is_small(c.input(i).shape)):
            return sliced_blindly(c, old)
    starts, ends = listed(c, "starts") or (), listed(c, "ends") or ()
    given, steps = listed(c, "axes"), listed(c, "steps") or [1] * len(starts)
    given = range(len(starts)) if given is None else given
    if not len(starts) == len(ends) == len(given) == len(steps):
        raise c.fail("the starts, ends, axes and steps for {0} differ in length")
    cdef list shape = list(old), axes = counted_axes(c, given, len(old))
    cdef dict picks = {}
    if axes is None:
        return (None,) * len(old)
    if count_of(steps, 0) or has_repeat(axes):
        raise c.fail("a step is 0, or an axis of {0} is named twice")
    for i, axis in enumerate(axes):
        start, end, step = starts[i], ends[i], steps[i]
        if start is None or end is None or type(step) is not int:
            shape[axis] = None
        elif step < 0 and (equals(end, INT32_MAX) or equals(end, INT64_MAX)):
            shape[axis] = c.fresh("onnxruntime takes this end of a backward Slice for the front")
        elif equals(end, INT32_MAX) and type(old[axis]) is int and old[axis] > INT32_MAX:
            shape[axis] = c.fresh("onnxruntime takes this end of a Slice for the end of the axis")
        else:
            end = INT64_MAX if equals(end, INT32_MAX) else end  # as onnxruntime reads it
            first, count = span(c, old[axis], start, end, step)
            shape[axis] = count
            if type(first) is int and type(count) is int:
                picks[axis] = range(first, first + count * step, step)
    return picked(c, tuple(shape), picks) if len(picks) == len(axes) else tuple(shape)


cdef tuple sliced_blindly(Context c, tuple old):
    """Return the shape of a Slice whose lists cannot be read."""
    cdef Py_ssize_t i
    for i in range(1, 5):
        if c.input(i).shape is not None and len(c.shape(i)) != 1:
            raise c.fail("the starts {1}, the ends {2}, the axes and the steps must have one axis")
    cdef tuple sliced = c.ints(3)
    return tuple([
        None if sliced is None or i in sliced or i - len(old) in sliced else size
        for i, size in enumerate(old)
    ])


cdef tuple span(Context c, size, start, end, step):
    """Return the first position of a slice, and how many it has."""
    cdef Constraints known = c.known
    if type(size) is int and type(start) is int and type(end) is int and step > 0:
        first, last, _ = slice(start, end, step).indices(size)
        return first, max((last - first + (step - 1)) // step, 0)
    if step > 0:
        first = position(c, start, size, 0, size)
        last = position(c, end, size, 0, size)
        return first, known.maximum((last - first + (step - 1)) // step, 0)
    first = position(c, start, size, 0, size - 1)
    last = position(c, end, size, -1, size - 1)
    return first, known.maximum((first - last - step - 1) // -step, 0)


cdef object position(Context c, index, size, low, high):
    """Count a negative index from the end, and clamp it. No size comes near 64 bits."""
    cdef Constraints known = c.known
    if type(index) is int and type(size) is not int:
        if abs(index) >> 62 or (0 <= abs(index) - INT32_MAX <= 1 and c.inferrer.takes_usual_sizes):
            return high if index > 0 else known.minimum(low, high)
    if known.at_least(-1, index):
        index += size
    elif not known.at_least(index, 0):
        index += size * known.minimum(known.maximum(-index, 0), 1)
    return known.minimum(known.maximum(index, low), high)


def concat_shape(Context c not None):
    return concatenated(c, [i for i in range(len(c.inputs))], c.attr("axis", 1))


cpdef object concatenated(Context c, inputs, along):
    """Return the result of joining some of the inputs along an axis."""
    cdef Py_ssize_t i, at, row
    cdef list shaped = [i for i in inputs if c.input(i).shape is not None] or list(inputs[:1])
    if not shaped:
        raise ValueError
    cdef Py_ssize_t first = shaped[0]
    cdef list shape = list(c.shape(first))
    cdef Py_ssize_t axis = c.axis(along, len(shape), first)
    cdef tuple other
    cdef bint is_agreed = len(shaped) == len(inputs)
    for i in shaped[1:]:
        other = c.shape(i)
        if len(other) != len(shape):
            raise c.fail(cannot_join(first, i, axis))
        for at, size in enumerate(other):
            if at == axis:
                shape[at] = shape[at] + size
            elif not equals(shape[at], size):
                is_agreed = False
                if c.known.differ(shape[at], size):
                    raise c.fail(cannot_join(first, i, axis))
                if type(size) is int:  # the inputs after it are held to the number
                    shape[at] = size
    if not is_agreed:
        length = shape[axis] if len(shaped) == len(inputs) else None
        shape = joined_sizes(c, [c.input(i).shape for i in inputs], axis)
        shape[axis] = length
    for i in inputs if is_small(shape) else ():
        if has_contents(c.input(i)):
            break
    else:
        return tuple(shape)
    inner = product(shape[axis + 1:])
    cdef list found = [], widths = [c.shape(i)[axis] * inner for i in inputs]
    for row in range(product(shape[:axis]) if are_fixed(widths) else 0):
        for at, i in enumerate(inputs):
            width, contents = widths[at], c.contents(i)
            found.extend(contents[row * width:(row + 1) * width] if contents else [None] * width)
    return holding(tuple(shape), tuple(found) if len(found) == product(shape) else None)


cdef str cannot_join(Py_ssize_t first, Py_ssize_t second, Py_ssize_t axis):
    return f"{{{first}}} and {{{second}}} cannot be joined along axis {axis}"
