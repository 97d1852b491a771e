from libc.stdint cimport int64_t, uint8_t, uint64_t


cdef extern from "memory/system.h" nogil:
    ctypedef struct fo_stamp:
        uint64_t device
        uint64_t inode
        int64_t size
        int64_t modified_ns

    int fo_stamp_file(int fd, fo_stamp* stamp)
    const uint8_t* fo_map(int fd, int64_t size)
    void fo_unmap(const uint8_t* data, int64_t size)
    int64_t fo_read_at(int fd, uint8_t* out, int64_t size, int64_t offset)
    void fo_read_ahead(int fd, bint enabled)
    void fo_will_read(int fd, int64_t offset, int64_t size)
    int64_t fo_nanoseconds()
    void fo_prefer_huge_pages(const uint8_t* data, int64_t size)
    int fo_duplicate(int fd)
    void fo_close(int fd)
    void fo_mark_unused(const uint8_t* data, size_t size)
    void fo_map_pages(const uint8_t* data, int64_t size)
    void fo_start_flush(int fd)
    void fo_prefetch(const void* address)
