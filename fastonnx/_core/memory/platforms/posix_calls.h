/* The calls of system.h for Linux, macOS and the BSDs. */

#include <errno.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>
#ifdef __linux__
#include <sys/syscall.h>
#endif

/* This runs for every tensor of an unguarded file, and glibc's call, with a path, is slower. */
static inline int fo_fstat(int fd, struct stat *status) {
#if defined(__linux__) && (defined(__x86_64__) || defined(__aarch64__))
    return (int)syscall(SYS_fstat, fd, status);
#else
    return fstat(fd, status);
#endif
}

static inline int fo_stamp_file(int fd, fo_stamp *stamp) {
    struct stat status;
    if (fo_fstat(fd, &status) < 0) return -1;
#ifdef __APPLE__
    struct timespec modified = status.st_mtimespec;
#else
    struct timespec modified = status.st_mtim;
#endif
    stamp->device = (uint64_t)status.st_dev;
    stamp->inode = (uint64_t)status.st_ino;
    stamp->size = status.st_size;
    stamp->modified_ns = (int64_t)((uint64_t)modified.tv_sec * 1000000000 + modified.tv_nsec);
    return 0;
}

static inline const uint8_t *fo_map(int fd, int64_t size) {
    void *data = mmap(NULL, (size_t)size, PROT_READ, MAP_PRIVATE, fd, 0);
    return data == MAP_FAILED ? NULL : (const uint8_t *)data;
}

static inline void fo_unmap(const uint8_t *data, int64_t size) {
    munmap((void *)data, (size_t)size);
}

static inline int64_t fo_read_at(int fd, uint8_t *out, int64_t size, int64_t offset) {
    ssize_t count;
    do count = pread(fd, out, (size_t)size, (off_t)offset);
    while (count < 0 && errno == EINTR);
    return count;
}

/* Read-ahead would pull in the weights between two records of the structure. */
static inline void fo_read_ahead(int fd, int enabled) {
#ifdef POSIX_FADV_RANDOM
    posix_fadvise(fd, 0, 0, enabled ? POSIX_FADV_NORMAL : POSIX_FADV_RANDOM);
#elif defined(F_RDAHEAD)
    fcntl(fd, F_RDAHEAD, enabled);
#endif
}

/* Starts to fetch a range into the page cache, and does not wait for it. */
static inline void fo_will_read(int fd, int64_t offset, int64_t size) {
#ifdef POSIX_FADV_WILLNEED
    posix_fadvise(fd, (off_t)offset, (off_t)size, POSIX_FADV_WILLNEED);
#elif defined(F_RDADVISE)
    struct radvisory range = {.ra_offset = (off_t)offset, .ra_count = (int)size};
    fcntl(fd, F_RDADVISE, &range);
#endif
}

static inline int64_t fo_nanoseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (int64_t)now.tv_sec * 1000000000 + now.tv_nsec;
}

/* Filling fresh memory in small pages costs more in page faults than in copying. */
static inline void fo_prefer_huge_pages(const uint8_t *data, int64_t size) {
#ifdef MADV_HUGEPAGE
    uintptr_t skew = (uintptr_t)data % (uintptr_t)sysconf(_SC_PAGESIZE);
    madvise((void *)(data - skew), (size_t)size + skew, MADV_HUGEPAGE);
#endif
}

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

static inline int fo_duplicate(int fd) { return fcntl(fd, F_DUPFD_CLOEXEC, 0); }
static inline void fo_close(int fd) { close(fd); }
