/* Advice that makes a large write faster on Linux. Advice that fails costs only time. */
#ifndef FASTONNX_OUTPUT_H
#define FASTONNX_OUTPUT_H

#include <fcntl.h>
#include <stdint.h>
#include <sys/mman.h>
#include <unistd.h>

/* A write that meets an unmapped page stops, maps it and starts again with smaller steps. */
static inline void fo_map_pages(const uint8_t *data, int64_t size) {
#ifdef __linux__
    const int populate_read = 22; /* MADV_POPULATE_READ, which older C libraries lack */
    uintptr_t skew = (uintptr_t)data % (uintptr_t)sysconf(_SC_PAGESIZE);
    madvise((void *)(data - skew), (size_t)size + skew, populate_read);
#endif
}

/* Lets the disk work while the rest is copied. Errors are left for fsync to report. */
static inline void fo_start_flush(int fd) {
#ifdef SYNC_FILE_RANGE_WRITE
    sync_file_range(fd, 0, 0, SYNC_FILE_RANGE_WRITE);
#endif
}

#endif
