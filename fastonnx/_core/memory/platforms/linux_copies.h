/* Puts a private copy in the place of a file's mapping, at the same address. */

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/sendfile.h>

#define FO_MAX_SENT ((off_t)64 << 20) /* between two looks at the clock */

typedef struct {
    int64_t start, end;
} fo_range;

static int fo_compare_ranges(const void *a, const void *b) {
    int64_t first = ((const fo_range *)a)->start, second = ((const fo_range *)b)->start;
    return (first > second) - (first < second);
}

/* Returns what the views cover, as ranges that do not touch. The caller frees them. */
static fo_range *fo_viewed_ranges(const fo_guard *guard, size_t *count) {
    size_t views = 0;
    for (fo_view *view = guard->views; view; view = view->next) views++;
    fo_range *ranges = malloc(views * sizeof(fo_range));
    if (!ranges) return NULL;
    views = 0;
    for (fo_view *view = guard->views; view; view = view->next)
        ranges[views++] = (fo_range){view->offset, view->offset + view->length};
    qsort(ranges, views, sizeof(fo_range), fo_compare_ranges);
    size_t last = 0;
    for (size_t i = 1; i < views; i++) {
        if (ranges[i].start > ranges[last].end) ranges[++last] = ranges[i];
        else if (ranges[i].end > ranges[last].end) ranges[last].end = ranges[i].end;
    }
    *count = last + 1;
    return ranges;
}

/* Copies a range, and leaves the holes of a sparse file as holes. */
static int fo_send_range(int target, int source, fo_range range, int64_t shift, int64_t deadline) {
    off_t offset = (off_t)range.start;
    while (offset < range.end) {
        if ((offset = lseek(source, offset, SEEK_DATA)) < 0) return errno == ENXIO ? 0 : -1;
        off_t end = lseek(source, offset, SEEK_HOLE);
        if (end < 0 || lseek(target, (off_t)(offset - shift), SEEK_SET) < 0) return -1;
        if (end > range.end) end = (off_t)range.end;
        while (offset < end) {
            if (fo_nanoseconds() >= deadline) return -1;
            off_t step = end - offset < FO_MAX_SENT ? end - offset : FO_MAX_SENT;
            ssize_t count = sendfile(target, source, &offset, (size_t)step);
            if (count == 0 || (count < 0 && errno != EINTR)) return -1;
        }
    }
    return 0;
}

/* Returns a file without a name, of `size` bytes, that has each range `shift` bytes earlier than
 * the guarded file has it. It is made in the first folder that has room. */
static int fo_spill(const fo_guard *guard, const fo_range *ranges, size_t count, int64_t shift,
                    int64_t size, int64_t deadline) {
    char beside[PATH_MAX];
    const char *slash = strrchr(guard->path, '/');
    snprintf(beside, sizeof beside, "%.*s", slash ? (int)(slash - guard->path) : 0, guard->path);
    const char *folders[] = {beside, "/var/tmp", "/tmp"};
    for (size_t folder = 0; folder < sizeof folders / sizeof *folders; folder++) {
        int copy = open(folders[folder], O_TMPFILE | O_EXCL | O_RDWR | O_CLOEXEC, 0600);
        if (copy < 0) continue;
        int status = ftruncate(copy, (off_t)size);
        for (size_t i = 0; i < count && status == 0; i++)
            status = fo_send_range(copy, guard->fd, ranges[i], shift, deadline);
        if (status == 0) return copy;
        close(copy);
    }
    return -1;
}

/* Maps a copy of one range, for `fo_unmap` to end. */
static const uint8_t *fo_copy_to_disk(const fo_guard *guard, int64_t offset, int64_t length) {
    fo_range range = {offset, offset + length};
    int copy = fo_spill(guard, &range, 1, offset, length, INT64_MAX);
    if (copy < 0) return NULL;
    const uint8_t *data = fo_map(copy, length);
    close(copy);
    return data;
}

/* Lets the guard's addresses show another open file. A thread that reads them sees no gap. */
static int fo_remap(const fo_guard *guard, int fd) {
    size_t size = (size_t)guard->stamp.size;
    void *data = mmap((void *)guard->data, size, PROT_READ, MAP_PRIVATE | MAP_FIXED, fd, 0);
    return data == MAP_FAILED ? -1 : 0;
}

static int fo_move_to_disk(const fo_guard *guard, const fo_range *ranges, size_t count,
                           int64_t deadline) {
    int copy = fo_spill(guard, ranges, count, 0, guard->stamp.size, deadline);
    if (copy < 0) return -1;
    int status = fo_remap(guard, copy);
    close(copy);
    return status;
}

/* Only the pages that are filled take memory. */
static int fo_move_to_memory(const fo_guard *guard, const fo_range *ranges, size_t count,
                             int has_descriptor) {
    size_t size = (size_t)guard->stamp.size;
    int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
    uint8_t *copy = mmap(NULL, size, PROT_READ | PROT_WRITE, flags, -1, 0);
    if (copy == MAP_FAILED) return -1;
    int64_t done = 1;
    for (size_t i = 0; i < count && done > 0; i++) {
        int64_t at = ranges[i].start, end = ranges[i].end;
        if (!has_descriptor) memcpy(copy + at, guard->data + at, (size_t)(end - at));
        else /* a read cannot end in SIGBUS */
            while (at < end && (done = fo_read_at(guard->fd, copy + at, end - at, at)) > 0)
                at += done;
    }
    if (done > 0 && mprotect(copy, size, PROT_READ) == 0 &&
        mremap(copy, size, size, MREMAP_MAYMOVE | MREMAP_FIXED, guard->data) != MAP_FAILED)
        return 0;
    munmap(copy, size);
    return -1;
}

/* Makes the views, of which there is at least one, independent of the file. A writer may have
 * been waiting since the time `started`. */
static int fo_move_views(const fo_guard *guard, int has_descriptor, int64_t started) {
    size_t count = 1;
    fo_range whole = {0, guard->stamp.size}, *merged = fo_viewed_ranges(guard, &count);
    const fo_range *ranges = merged ? merged : &whole;
    int64_t covered = 0;
    for (size_t i = 0; i < count; i++) covered += ranges[i].end - ranges[i].start;
    int disk_first = has_descriptor && covered > fo_max_copied_to_memory;
    int64_t deadline = started + (int64_t)fo_max_disk_seconds * 1000000000;
    int status = disk_first ? fo_move_to_disk(guard, ranges, count, deadline) : -1;
    if (status < 0) status = fo_move_to_memory(guard, ranges, count, has_descriptor);
    if (status < 0 && has_descriptor) status = fo_move_to_disk(guard, ranges, count, INT64_MAX);
    free(merged);
    return status;
}
