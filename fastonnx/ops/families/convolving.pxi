# How a window moves over the spatial axes, and the shape of a convolution.

@cython.final
@cython.no_gc
cdef class Window:
    """How a kernel moves along one axis. `span` is its extent with the dilation."""

    cdef readonly object kernel, span, stride, before
    cdef public object after
    cdef readonly bint is_same, is_valid

    cpdef object slack(self, size):
        """Return how far the window can move within an axis and its padding."""
        return size + (self.before + self.after - self.span)

    cpdef object positions(self, size):
        """Return the number of places at which it stops."""
        more = -1 if self.is_same else self.before + self.after - self.span
        return (size + (more + self.stride)) // self.stride


cpdef object per_axis(Context c, str name, Py_ssize_t count, least, Py_ssize_t of):
    """Return an attribute that has a number for each axis, by default the least allowed."""
    values = c.attr(name)
    if not values:
        return (least,) * count
    if len(values) != count:
        raise c.fail(f"its attribute {name} has {len(values)} entries, and {{{of}}} needs {count}")
    for value in values:
        if value < least:
            raise c.fail(f"its attribute {name} has {min(values)}, and none may be below {least}")
    return values


cpdef list windows(Context c, kernel, Py_ssize_t of=0):
    """Read the attributes `auto_pad`, `pads`, `strides` and `dilations`, for the input `of`."""
    cdef Py_ssize_t i, count = len(kernel)
    cdef Window window
    cdef list found = []
    cdef str mode = "NOTSET"
    if (c.attr("auto_pad") or mode) != mode:
        mode = chosen(c, "auto_pad", "NOTSET VALID SAME_UPPER SAME_LOWER")
    cdef bint is_same = mode.startswith("SAME"), is_valid = mode == "VALID"
    pads = per_axis(c, "pads", 2 * count, 0, of) if mode == "NOTSET" else (0,) * (2 * count)
    strides = per_axis(c, "strides", count, 1, of)
    dilations = per_axis(c, "dilations", count, 1, of)
    for i, size in enumerate(kernel):
        window = Window.__new__(Window)
        window.kernel, window.span, window.stride = size, (size - 1) * dilations[i] + 1, strides[i]
        window.before, window.after = pads[i], pads[count + i]
        window.is_same, window.is_valid = is_same, is_valid
        found.append(window)
    return found


cpdef tuple split_image(tuple shape, bint channels_last):
    """Return the batch, the channels and the spatial sizes."""
    return (shape[0], shape[-1], shape[1:-1]) if channels_last else (shape[0], shape[1], shape[2:])


cpdef tuple joined_image(batch, channels, sizes, bint channels_last):
    """Undo `split_image`."""
    return (batch, *sizes, channels) if channels_last else (batch, channels, *sizes)


cpdef tuple conv_operands(Context c, Py_ssize_t x, Py_ssize_t w):
    """Return the shapes of a convolution's input and weight, either of which gives the rank."""
    kernel, image, weight = c.attr("kernel_shape"), c.input(x).shape, c.input(w).shape
    if kernel and image is None and weight is None:
        rank = len(kernel) + 2
    elif image is not None and len(image) >= 3:
        rank = len(image)
    else:
        rank = len(ranked(c, w if image is None else x, 3))
    if weight is not None and len(c.shape(w)) != rank:
        raise c.fail(f"{{{x}}} and its weight {{{w}}} must have the same number of axes")
    return c.shape(x, rank), c.shape(w, rank)


cpdef object conv_kernel(Context c, sizes, Py_ssize_t w):
    """Return a weight's spatial sizes, held to the attribute `kernel_shape`."""
    stated = c.attr("kernel_shape")
    if not stated or stated == sizes:
        return sizes
    message = f"its attribute kernel_shape is {list(stated[:8])}, which does not fit {{{w}}}"
    if len(stated) != len(sizes):
        raise c.fail(message)
    return [c.equal(size, wanted, message) for size, wanted in zip(sizes, stated)]


def conv_shape(
    Context c not None, Py_ssize_t x=0, Py_ssize_t w=1, Py_ssize_t bias=2, *,
    bint channels_last=False, bint weight_channels_last=False,
):
    """Return the shape of a convolution with its operands at these inputs."""
    cdef Window window
    cdef Py_ssize_t i
    cdef list found = []
    image, weight = conv_operands(c, x, w)
    batch, channels, sizes = split_image(image, channels_last)
    filters, depth, kernel = split_image(weight, weight_channels_last)
    group = 1 if c.attr("group", 1) == 1 else positive(c, "group")
    if group > 1 or not equals(channels, depth):
        groups = f" in {group} groups" if group > 1 else ""
        c.equal(channels, depth * group, f"the channels of {{{x}}} do not fit {{{w}}}{groups}")
        divided(c, filters, group, f"the filters of {{{w}}} do not divide into {group} groups")
    if c.input(bias).shape not in (None, (filters,)):
        expect_count(c, bias, filters, "each filter", w)
    for i, window in enumerate(windows(c, conv_kernel(c, kernel, w), x)):
        size = sizes[i]
        slack = 0 if window.is_same else window.slack(size)
        if type(slack) is not int or slack < 0:
            c.require(slack, 0, f"the kernel of {{{w}}} is larger than {{{x}}} with its padding")
        found.append(window.positions(size))
    return joined_image(batch, filters, found, channels_last)
