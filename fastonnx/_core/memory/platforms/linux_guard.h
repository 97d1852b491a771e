/* The calls of guard.h for Linux.
 *
 * While we hold a read lease on a file, the kernel stops whoever opens it for writing, and sends
 * us a signal. One thread waits for that signal, moves the file's views to a copy, and ends the
 * lease. It runs no Python, so the writer may be a thread of ours that holds the GIL.
 *
 * A lease belongs to an open file, which descriptors and mappings share. So a guard opens its file
 * anew, and maps that: the lease then lasts even if the program closes all its descriptors. */

#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <sys/vfs.h>

#include "linux_copies.h"

/* It is sent to our thread alone. Should it ever reach another, its default is to be ignored. */
#define FO_LEASE_SIGNAL SIGURG

/* The lock covers these, and every guard and view. Nobody who holds it waits for the GIL. */
static pthread_mutex_t fo_lock = PTHREAD_MUTEX_INITIALIZER;
static fo_guard *fo_guards; /* those that have a lease */
static int64_t fo_viewed;   /* the sum of their `fo_covered` */
static pid_t fo_watcher;    /* the thread's id, or 0 before it has started */
static int fo_follows_forks;

#define FO_LINK(head, item)                                        \
    do {                                                           \
        if (((item)->next = (head))) (head)->link = &(item)->next; \
        (item)->link = &(head);                                    \
        (head) = (item);                                           \
    } while (0)

#define FO_UNLINK(item)                                                        \
    do {                                                                       \
        if ((*(item)->link = (item)->next)) (item)->next->link = (item)->link; \
    } while (0)

static uint32_t fo_file_system(int fd) {
    struct statfs status;
    return fstatfs(fd, &status) < 0 ? 0 : (uint32_t)status.f_type;
}

/* A read-only mount proves nothing: the same files may be mounted elsewhere for writing. */
static int fo_is_immutable(int fd) {
    switch (fo_file_system(fd)) {
    case 0x73717368: /* squashfs */
    case 0xE0F5E1E2: /* EROFS */
    case 0x9660:     /* ISO 9660 */
        return 1;
    }
    int seals = fcntl(fd, F_GET_SEALS), needed = F_SEAL_WRITE | F_SEAL_SHRINK;
    return seals > 0 && (seals & needed) == needed;
}

/* A network or FUSE file system may grant a lease, and know nothing of a writer elsewhere. */
static int fo_sees_every_writer(int fd) {
    switch (fo_file_system(fd)) {
    case 0xEF53:     /* ext2, ext3 and ext4 */
    case 0x58465342: /* XFS */
    case 0x9123683E: /* Btrfs */
    case 0xF2F52010: /* F2FS */
    case 0x2FC12FC1: /* ZFS */
    case 0x01021994: /* tmpfs */
    case 0x794C7630: /* overlayfs */
        return 1;
    }
    return 0;
}

static int fo_signal_watcher(int fd) {
    struct f_owner_ex owner = {F_OWNER_TID, fo_watcher};
    return fcntl(fd, F_SETOWN_EX, &owner);
}

/* Opens a file anew and leases it. This fails if it has a writer, or belongs to another user. */
static int fo_lease(int fd) {
    char path[40];
    snprintf(path, sizeof path, "/proc/self/fd/%d", fd);
    int leased = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (leased < 0) return -1;
    if (fcntl(leased, F_SETSIG, FO_LEASE_SIGNAL) == 0 && fo_signal_watcher(leased) == 0 &&
        fcntl(leased, F_SETLEASE, F_RDLCK) == 0)
        return leased;
    close(leased);
    return -1;
}

static int fo_is_wanted_by_writer(const fo_guard *guard) {
    return fcntl(guard->fd, F_GETLEASE) != F_RDLCK;
}

/* Views may overlap, but a copy is never larger than the file. */
static int64_t fo_covered(const fo_guard *guard, int64_t viewed) {
    return viewed < guard->stamp.size ? viewed : guard->stamp.size;
}

static int64_t fo_in_nanoseconds(struct timespec time) {
    return (int64_t)((uint64_t)time.tv_sec * 1000000000 + (uint64_t)time.tv_nsec);
}

/* Notes the change time, and waits for the clock of files to pass it, so that any write shows. */
static void fo_note_change_time(fo_guard *guard) {
    struct stat status;
    struct timespec now, millisecond = {0, 1000000};
    if (fstat(guard->fd, &status) < 0) return;
    guard->changed_ns = fo_in_nanoseconds(status.st_ctim);
    for (int waited = 0; waited < 20; waited++) {
        clock_gettime(CLOCK_REALTIME_COARSE, &now);
        if (fo_in_nanoseconds(now) > guard->changed_ns) return;
        nanosleep(&millisecond, NULL);
    }
}

/* After the lease has ended, this catches even a writer that restores the modification time. */
static int fo_guard_saw_change(const fo_guard *guard) {
    struct stat status;
    return fstat(guard->fd, &status) == 0 && status.st_nlink &&
           fo_in_nanoseconds(status.st_ctim) != guard->changed_ns;
}

static void fo_unmap_guard(fo_guard *guard) {
    if (guard->data) fo_unmap(guard->data, guard->stamp.size);
    guard->data = NULL;
}

static void fo_forget(fo_guard *guard) {
    FO_UNLINK(guard);
    fo_viewed -= fo_covered(guard, guard->viewed);
    guard->is_leased = 0;
}

static int fo_has_descriptor(const fo_guard *guard, fo_stamp *now) {
    return fo_stamp_file(guard->fd, now) == 0 && now->device == guard->stamp.device &&
           now->inode == guard->stamp.inode;
}

/* Moves the views to a copy, and lets writers in. */
static void fo_end_lease(fo_guard *guard, int64_t started) {
    fo_stamp now = guard->stamp;
    int has_descriptor = fo_has_descriptor(guard, &now);
    fo_forget(guard);
    if (!guard->views) fo_unmap_guard(guard);
    int is_lost = guard->views && fo_move_views(guard, has_descriptor, started) < 0;
    if (has_descriptor) {
        fo_note_change_time(guard);
        fo_stamp_file(guard->fd, &now);
        int cause = fcntl(guard->fd, F_SETLEASE, F_UNLCK) < 0 ? errno : 0;
        if (cause == EACCES) { /* the process has changed its user, and can only close the file */
            int nothing = open("/dev/null", O_RDONLY | O_CLOEXEC);
            dup3(nothing, guard->fd, O_CLOEXEC);
            close(nothing);
        } else if (cause) { /* the kernel gave up waiting, as it does for a suspended process */
            guard->changed_ns = 0;
            is_lost |= guard->views && now.modified_ns != guard->stamp.modified_ns;
        }
    }
    if (is_lost) /* an array has no way to raise an error */
        dprintf(STDERR_FILENO, "fastonnx: a file is rewritten, and its arrays could not be copied "
                               "first; do not use them [source-changed]\n");
}

static void *fo_watch(void *started) {
    sigset_t awaited;
    sigemptyset(&awaited);
    sigaddset(&awaited, FO_LEASE_SIGNAL);
    pthread_setname_np(pthread_self(), "fastonnx-guard");
    fo_watcher = (pid_t)syscall(SYS_gettid);
    sem_post(started);
    for (;;) { /* one signal may stand for many, so every lease is asked */
        int64_t woken = fo_nanoseconds();
        pthread_mutex_lock(&fo_lock);
        for (fo_guard *guard = fo_guards, *next; guard; guard = next) {
            next = guard->next;
            if (fo_is_wanted_by_writer(guard)) fo_end_lease(guard, woken);
        }
        pthread_mutex_unlock(&fo_lock);
        sigwaitinfo(&awaited, NULL);
    }
    return NULL;
}

/* The thread starts with all signals blocked, so that it runs none of the program's handlers. */
static int fo_start_watcher(void) {
    static sem_t started;
    sigset_t all, before;
    pthread_t thread;
    sem_init(&started, 0, 0);
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    int error = pthread_create(&thread, NULL, fo_watch, &started);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (error) return -1;
    pthread_detach(thread);
    while (sem_wait(&started) < 0) {}
    return 0;
}

/* A child needs leases of its own. They are taken before it exists, so that no writer can slip in
 * between. Where none can be had, parent and child share a copy. */
static void fo_before_fork(void) {
    pthread_mutex_lock(&fo_lock);
    for (fo_guard *guard = fo_guards, *next; guard; guard = next) {
        next = guard->next;
        guard->child_fd = fo_is_wanted_by_writer(guard) ? -1 : fo_lease(guard->fd);
        if (guard->child_fd < 0) fo_end_lease(guard, fo_nanoseconds());
    }
}

static void fo_after_fork_in_parent(void) {
    int cause = errno; /* of a fork that failed */
    for (fo_guard *guard = fo_guards; guard; guard = guard->next) close(guard->child_fd);
    pthread_mutex_unlock(&fo_lock);
    errno = cause;
}

/* The child lets go of its parent's open files, whose leases would else outlive the parent. */
static void fo_after_fork_in_child(void) {
    fo_watcher = 0;
    int is_watched = fo_guards && fo_start_watcher() == 0;
    for (fo_guard *guard = fo_guards, *next; guard; guard = next) {
        next = guard->next;
        dup3(guard->child_fd, guard->fd, O_CLOEXEC);
        close(guard->child_fd);
        int is_own = !guard->data || fo_remap(guard, guard->fd) == 0;
        if (!is_own || !is_watched || fo_signal_watcher(guard->fd) < 0)
            fo_end_lease(guard, fo_nanoseconds());
    }
    pthread_mutex_unlock(&fo_lock);
}

/* Leases an open file, which its first view maps. On success the caller owns `guard->fd`. */
static int fo_guard_start(fo_guard *guard, int fd) {
    if (!fo_sees_every_writer(fd)) return -1;
    pthread_mutex_lock(&fo_lock);
    if (!fo_follows_forks)
        fo_follows_forks =
            !pthread_atfork(fo_before_fork, fo_after_fork_in_parent, fo_after_fork_in_child);
    if (fo_follows_forks && (fo_watcher || fo_start_watcher() == 0) &&
        (guard->fd = fo_lease(fd)) >= 0) {
        guard->is_leased = fo_stamp_file(guard->fd, &guard->stamp) == 0;
        if (guard->is_leased) FO_LINK(fo_guards, guard);
        else close(guard->fd);
    }
    int is_leased = guard->is_leased;
    pthread_mutex_unlock(&fo_lock);
    return is_leased ? 0 : -1;
}

/* No view may be left. The lease ends when the caller closes `guard->fd`. */
static void fo_guard_stop(fo_guard *guard) {
    pthread_mutex_lock(&fo_lock);
    if (guard->is_leased) fo_forget(guard);
    fo_unmap_guard(guard);
    pthread_mutex_unlock(&fo_lock);
}

static int fo_guard_is_leased(const fo_guard *guard) {
    pthread_mutex_lock(&fo_lock);
    int is_leased = guard->is_leased;
    pthread_mutex_unlock(&fo_lock);
    return is_leased;
}

/* After FO_VIEWED, the view's bytes at `guard->data` stay as they are until it is removed. */
static fo_view_result fo_view_add(fo_guard *guard, fo_view *view) {
    pthread_mutex_lock(&fo_lock);
    int64_t viewed = guard->viewed + view->length;
    int64_t growth = fo_covered(guard, viewed) - fo_covered(guard, guard->viewed);
    fo_view_result result = FO_VIEWED;
    if (guard->is_leased && !guard->data) guard->data = fo_map(guard->fd, guard->stamp.size);
    if (!guard->is_leased || !guard->data) result = FO_NO_VIEW;
    else if (guard->is_bounded && fo_viewed + growth > fo_max_viewed) result = FO_TOO_MUCH_VIEWED;
    else {
        FO_LINK(guard->views, view);
        guard->viewed = viewed;
        fo_viewed += growth;
    }
    pthread_mutex_unlock(&fo_lock);
    return result;
}

static void fo_view_remove(fo_guard *guard, fo_view *view) {
    pthread_mutex_lock(&fo_lock);
    int64_t viewed = guard->viewed - view->length;
    FO_UNLINK(view);
    if (guard->is_leased) fo_viewed -= fo_covered(guard, guard->viewed) - fo_covered(guard, viewed);
    else if (!guard->views) fo_unmap_guard(guard); /* the copy is no longer needed */
    guard->viewed = viewed;
    pthread_mutex_unlock(&fo_lock);
}
