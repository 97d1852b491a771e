"""Reads ahead in a file that is not in the page cache.

Where the next record lies is known only once this one is read, so each read would wait for the
disk in turn. But layers repeat. If the last payloads had the lengths of some earlier ones, the
next records probably lie as those after them did, and the disk can fetch them all at once. A
wrong guess wastes a page or two.
"""

cdef enum:
    SLOW_NANOSECONDS = 20000  # and one more for each two bytes; the page cache is far quicker
    PATIENCE = 64  # after so many quick reads in a row, the rest is taken to be in the cache
    LOOK_BACK = 256  # payloads
    LONGEST_MATCH = 12
    MARGIN = 64  # names differ in length from layer to layer
    NEARBY = 8192  # costs the disk no more than a page
    MAX_AHEAD = 1048576
    PAGE = 4096
    REMEMBERED = 32

cdef struct Forecast:
    int fd
    int alert  # for how many more reads a wait counts as the second
    bint eager
    int64_t run_start  # of the reads that have followed one another with no jump
    Span asked[<int>REMEMBERED]  # the latest requests
    int64_t requests


cdef inline void note_wait(Forecast* forecast, int64_t count, int64_t nanoseconds) noexcept nogil:
    """One wait may be an interrupt. Two are the disk."""
    if nanoseconds > SLOW_NANOSECONDS + count // 2:
        forecast.eager = forecast.alert > 0
        forecast.alert = PATIENCE if forecast.eager else 4
    elif forecast.alert:
        forecast.alert -= 1
        forecast.eager &= forecast.alert > 0


cdef void read_ahead(Forecast* forecast, IndexPass state, int64_t offset) noexcept nogil:
    """Ask the disk for what should follow the read at `offset`."""
    cdef int64_t ahead = min(max(offset - forecast.run_start, NEARBY), MAX_AHEAD)
    if not is_asked(forecast, offset, offset + (ahead // 2 if ahead > NEARBY else MIN_READ)):
        ask(forecast, offset, offset + ahead)
    if state.last_hole == state.block.size:
        replay(forecast, <const Hole*>state.holes.data, state.holes.size // sizeof(Hole) - 1)


cdef void replay(Forecast* forecast, const Hole* holes, int64_t last) noexcept nogil:
    """Repeat, from the last payload on, the strides that came after its best earlier match."""
    cdef int64_t matched, first = best_match(holes, last, &matched), at = first
    cdef int64_t offset = end_of(holes + last), start = offset, end = offset + MIN_READ
    cdef int64_t requests = matched  # the longer the match, the further it is trusted
    if first < 0:
        return
    for _ in range(8 * requests):  # the records between small payloads share a request
        offset += end_of(holes + at + 1) - end_of(holes + at)
        at = at + 1 if at + 1 < last else first
        if offset - end > NEARBY:
            if requests == 0:
                break
            ask(forecast, start, end)
            start, requests = offset - MARGIN, requests - 1
        end = offset + MIN_READ + MARGIN
    ask(forecast, start, end)


cdef inline void ask(Forecast* forecast, int64_t start, int64_t end) noexcept nogil:
    if not is_asked(forecast, start, end):
        fo_will_read(forecast.fd, start, end - start)
        forecast.asked[forecast.requests % REMEMBERED] = Span(start & -PAGE, -(-end & -PAGE))
        forecast.requests += 1


cdef inline bint is_asked(const Forecast* forecast, int64_t start, int64_t end) noexcept nogil:
    cdef int i
    for i in range(min(forecast.requests, REMEMBERED)):
        if forecast.asked[i].start <= start and end <= forecast.asked[i].end:
            return True
    return False


cdef int64_t best_match(const Hole* holes, int64_t last, int64_t* longest) noexcept nogil:
    """Return the latest payload that ends the longest run of lengths like the last ones, or -1."""
    cdef int64_t at, length, best = -1
    longest[0] = 0
    for at in range(last - 1, max(last - LOOK_BACK, 0), -1):
        length = 0
        while length < min(at, LONGEST_MATCH) and (
            length_of(holes + at - length) == length_of(holes + last - length)
        ):
            length += 1
        if length > longest[0]:
            best, longest[0] = at, length
        if length == LONGEST_MATCH:
            break
    return best


cdef inline int64_t end_of(const Hole* hole) noexcept nogil:
    return hole.pos + hole.elided


cdef inline int64_t length_of(const Hole* hole) noexcept nogil:
    return hole.elided - hole[-1].elided
