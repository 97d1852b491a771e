"""Turns runs of typed data into elements, and elements into packed bits, without the GIL."""

cdef enum:
    CHUNK = 8192  # packed bytes that are decoded at a time, on the stack
    MIN_SHARE = 2097152  # fewer bytes are done before a thread has started


@cython.final
@cython.no_gc
@cython.freelist(4)
cdef class Share:
    """One thread's stretch of a payload and of an array.

    It holds both, as its thread goes on when the caller is interrupted.
    """

    cdef Memory memory
    cdef const uint8_t* data
    cdef int64_t size
    cdef object array
    cdef uint8_t* out
    cdef int64_t room
    cdef int bits
    cdef int64_t count  # of the entries that were found, or later of the elements written


cdef inline int share_count(int64_t size) except -1:
    return 1 if size < 2 * MIN_SHARE else min(size // MIN_SHARE, <int64_t>thread_count())


cdef Share share_of(Memory memory, int64_t start, int64_t end):
    cdef Share share = Share.__new__(Share)
    share.memory, share.data, share.size = memory, memory.data + start, end - start
    return share


cdef int run_all(job, list shares, bint is_large) except -1:
    if is_large:
        spread(job, shares)
    else:
        for share in shares:
            job(share)
    return 0


cdef uint8_t* address_of(array) except? NULL:
    cdef Py_buffer view
    PyObject_GetBuffer(array, &view, PyBUF_WRITABLE)
    PyBuffer_Release(&view)  # the array is new and ours, so the address holds
    return <uint8_t*>view.buf


cdef int64_t packed_size(int64_t count, int bits) noexcept nogil:
    return count // 8 * bits + (count % 8 * bits + 7) // 8


@cython.final
@cython.no_gc
cdef class Varints:
    """The runs of a typed field, counted."""

    cdef list shares
    cdef bint is_large
    cdef int64_t count

    cdef int decode(self, object array, int64_t size, int bits) except -1:
        """Fill an array of `size` elements, for which there are just enough entries."""
        cdef uint8_t* out = address_of(array)
        cdef int64_t done = 0
        cdef Share share
        for share in self.shares:
            share.array, share.out, share.bits = array, out + done * ((bits + 7) // 8), bits
            share.room = min(share.count * max(8 // bits, 1), size - done)
            done += share.room
        run_all(decode_share, self.shares, self.is_large)
        for share in self.shares:
            if share.count != share.room:  # they were counted a moment ago
                raise _faults.SOURCE_CHANGED.error(file="the tensor's data")
        return 0


cdef Varints counted(list runs):
    """Count the varints in runs of memory, and check the lengths that loading did not."""
    cdef Varints varints = Varints.__new__(Varints)
    cdef Memory run
    cdef Share share
    cdef int64_t start, end
    cdef int left
    varints.shares = []
    for run in runs:
        start = 0
        for left in range(share_count(run.size), 0, -1):
            end = run.size if left == 1 else after_varint(run, start + (run.size - start) // left)
            varints.shares.append(share_of(run, start, end))
            varints.is_large |= left > 1
            start = end
    run_all(count_share, varints.shares, varints.is_large)
    for share in varints.shares:
        if share.count < 0:
            raise _faults.LONG_VARINT.error()
        varints.count += share.count
    return varints


cdef object from_short_run(ArraySpec spec, Memory run):
    """Decode a few elements of whole bytes. To share them out would take longer than the work."""
    cdef size_t used
    cdef int64_t count = count_varints(run.data, run.size)
    if count < 0:
        raise _faults.LONG_VARINT.error()
    spec.require(spec.count, count, "entries", spec.typed_field)
    array = spec.view(None)
    cdef uint8_t* out = address_of(array)
    if <int64_t>decode_varints(run.data, run.size, out, count, spec.bits // 8, &used) != count:
        raise _faults.SOURCE_CHANGED.error(file="the tensor's data")
    return array


cdef int64_t after_varint(Memory run, int64_t pos) noexcept:
    """Return a place to cut. If no varint ends in reach, the bytes before the cut show it."""
    cdef int64_t last = pos + MAX_VARINT
    while pos < last and run.data[pos] >= 0x80:
        pos += 1
    return pos + 1


def count_share(Share share not None):
    with nogil:
        share.count = count_varints(share.data, share.size)


def decode_share(Share share not None):
    with nogil:
        share.count = decode_whole(share) if share.bits >= 6 else decode_packed(share)


cdef int64_t decode_whole(Share share) noexcept nogil:
    """An entry is one element."""
    cdef size_t used
    cdef uint8_t* out = share.out
    cdef int width = (share.bits + 7) // 8
    cdef int64_t i, count = decode_varints(share.data, share.size, out, share.room, width, &used)
    if share.bits == 6:
        for i in range(count):
            out[i] &= 0x3F
    return count


cdef int64_t decode_packed(Share share) noexcept nogil:
    """An entry is a byte of two or four elements."""
    cdef uint8_t chunk[CHUNK]
    cdef size_t used
    cdef int64_t pos = 0, done = 0, count
    while pos < share.size:
        count = decode_varints(share.data + pos, share.size - pos, chunk, CHUNK, 1, &used)
        count = min(count * (8 // share.bits), share.room - done)
        unpack_bits(chunk, share.out + done, count, share.bits)
        pos += used
        done += count
    return done


cdef int unpack(Memory memory, object array, int64_t size, int bits) except -1:
    """Fill an array of `size` sub-byte elements from their raw layout."""
    cdef uint8_t* out = address_of(array)
    cdef int64_t done = 0
    cdef list shares = []
    cdef Share share
    cdef int left
    for left in range(share_count(size), 0, -1):
        share = share_of(memory, packed_size(done, bits), memory.size)
        share.array, share.out, share.bits = array, out + done, bits
        # Any eight elements make whole bytes.
        share.room = size - done if left == 1 else (size - done) // left & ~7
        done += share.room
        shares.append(share)
    return run_all(unpack_share, shares, len(shares) > 1)


def unpack_share(Share share not None):
    with nogil:
        unpack_bits(share.data, share.out, share.room, share.bits)


cdef int join_runs(list runs, object array) except -1:
    cdef uint8_t* out = address_of(array)
    cdef Memory run
    for run in runs:
        with nogil:
            memcpy(out, run.data, run.size)
        out += run.size
    return 0


cdef Memory packed(Memory elements, int bits):
    """Return the raw layout of sub-byte elements that have a byte each."""
    cdef Block block = Block()
    cdef uint8_t* out = block.extend(packed_size(elements.size, bits))
    with nogil:
        pack_bits(elements.data, out, elements.size, bits)
    return block.seal()
