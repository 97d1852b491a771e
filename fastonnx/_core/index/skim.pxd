from libc.stdint cimport int64_t, uint8_t


# What is left to spend, and the sizes from which the index pass must look closer.
cdef struct Allowance:
    int64_t nodes
    int64_t records
    int64_t max_rank
    int64_t min_payload


cdef int64_t skim_graph(
    const uint8_t* data, int64_t pos, int64_t stop, Allowance* allowance
) noexcept nogil
