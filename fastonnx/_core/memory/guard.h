/* Keeps the views of a mapped file true when somebody rewrites the file. Only Linux can do so.
 * The state is static, so only one module may include this. */
#ifndef FASTONNX_GUARD_H
#define FASTONNX_GUARD_H

#include "system.h"

/* A range of a mapping that somebody holds. */
typedef struct fo_view {
    struct fo_view *next, **link; /* `link` is the pointer that points here */
    int64_t offset, length;
} fo_view;

/* A file under a lease. */
typedef struct fo_guard {
    struct fo_guard *next, **link;
    const char *path; /* copies are tried beside the file first */
    const uint8_t *data;
    fo_stamp stamp;
    int fd, child_fd;
    int is_leased, is_bounded;
    fo_view *views;
    int64_t viewed;     /* the sum of the views' lengths */
    int64_t changed_ns; /* the file's change time when the lease ended */
} fo_guard;

typedef enum { FO_VIEWED, FO_NO_VIEW, FO_TOO_MUCH_VIEWED } fo_view_result;

/* What the views of a process may cover. The kernel holds a writer back for 45 seconds, and a
 * disk that copies 200 MB a second needs nearly all of them for this much. */
static int64_t fo_max_viewed = (int64_t)8 << 30;
/* The views of a file are copied to memory up to this size, and to disk beyond it. */
static int64_t fo_max_copied_to_memory = (int64_t)256 << 20;
/* A disk that has not finished by then is given up for memory, which is several times faster. */
static int fo_max_disk_seconds = 25;

#ifdef __linux__
#include "platforms/linux_guard.h"
#else
#define fo_is_immutable(fd) 0
#define fo_guard_start(guard, fd) (-1)
#define fo_guard_stop(guard) ((void)0)
#define fo_guard_is_leased(guard) 0
#define fo_guard_saw_change(guard) 0
#define fo_view_add(guard, view) FO_NO_VIEW
#define fo_view_remove(guard, view) ((void)0)
#define fo_copy_to_disk(guard, offset, length) ((const uint8_t *)0)
#endif

#endif
