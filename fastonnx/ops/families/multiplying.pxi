# The shape of a matrix product.

cpdef tuple multiplied(Context c, tuple a, tuple b, Py_ssize_t left=0, Py_ssize_t right=1):
    """Return the shape of numpy's `matmul`. `left` and `right` are the inputs to name."""
    message = f"{{{left}}} cannot multiply {{{right}}}"
    if not a or not b:
        raise c.fail(message)
    c.equal(a[-1], b[-2] if len(b) > 1 else b[0], message)
    cdef tuple batch = c.broadcast(a[:-2], b[:-2], message) if len(b) > 2 else a[:-2]
    return batch + a[-2:-1] + (b[-1:] if len(b) > 1 else ())


def matmul_shape(Context c not None):
    return multiplied(c, c.shape(0), c.shape(1))
