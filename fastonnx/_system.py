"""The calls that differ between systems: the Python layer's one seam to the platform."""

from __future__ import annotations

import errno
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from typing_extensions import Buffer

REPLACES_OPEN_FILES = sys.platform != "win32"
_SHARING_VIOLATION = 32  # Windows's number
_ACCESS_LIST = "system.posix_acl_access"


def usable_cpus() -> int:
    """Count the CPUs that this process may run on."""
    if sys.platform == "linux":
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def is_held_open(path: str) -> bool:
    """Return whether a file cannot be replaced because this program or another has it open."""
    if REPLACES_OPEN_FILES:
        return False
    try:
        os.replace(path, path)  # asks for the same right, and changes nothing
    except OSError as error:
        return getattr(error, "winerror", None) == _SHARING_VIOLATION
    return False


def access_list(path: str) -> bytes | None:
    """Return a file's POSIX access control list, if it has one."""
    if sys.platform == "linux":
        with suppress(OSError):
            return os.getxattr(path, _ACCESS_LIST)
    return None


def give_access(fd: int, mode: int, owner: int, group: int, access_list: bytes | None) -> None:
    """Open a private file to others. What the system refuses leaves it less open, never more."""
    if sys.platform != "win32":  # there a file takes its access rights from the folder
        with suppress(OSError):
            os.fchown(fd, -1, group)
        if os.fstat(fd).st_gid != group:  # another group gets no more than everybody has
            mode, access_list = mode & (0o707 | (mode & 0o7) << 3), None
        with suppress(OSError):  # FAT has no modes
            if sys.platform == "linux":
                if access_list is not None:
                    os.setxattr(fd, _ACCESS_LIST, access_list)
                else:
                    with suppress(OSError):
                        os.removexattr(fd, _ACCESS_LIST)  # one that came from the folder
            os.fchmod(fd, mode)
        with suppress(OSError):  # only root can give a file away
            os.fchown(fd, owner, -1)


if sys.platform == "win32":
    import _winapi

    @contextmanager
    def naming_closed_pipe() -> Iterator[None]:
        """Raise BrokenPipeError if standard output has lost its reader. C reports only EINVAL."""
        try:
            yield
        except OSError as error:
            if error.errno == errno.EINVAL:
                try:
                    _winapi.WriteFile(_winapi.GetStdHandle(_winapi.STD_OUTPUT_HANDLE), b"")
                except BrokenPipeError:
                    raise
                except OSError:
                    pass
            raise

    def descriptor_limit() -> int:
        return 8192  # the C runtime's

    def open_plain_file(path: str) -> int:
        return os.open(path, os.O_RDONLY | os.O_BINARY)

    def flush_to_disk(fd: int) -> None:
        os.fsync(fd)

    def write_some(fd: int, parts: Sequence[Buffer]) -> int:
        return os.write(fd, parts[0])

    class Directory:
        """Windows can neither flush nor lock a folder."""

        def __init__(self, path: str) -> None:
            os.scandir(path).close()

        def close(self) -> None: ...

        def sync(self) -> None: ...

        def try_lock(self) -> bool:
            return True

        def unlock(self) -> None: ...

else:
    import fcntl

    naming_closed_pipe = nullcontext

    def descriptor_limit() -> int:
        """Return how many files the process may have open."""
        limit = os.sysconf("SC_OPEN_MAX")
        return limit if limit > 0 else sys.maxsize

    def open_plain_file(path: str) -> int:
        """Open to read, without following a link or waiting for a pipe in the file's place."""
        return os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)

    def flush_to_disk(fd: int) -> None:
        """Wait until a file would outlast a power cut. macOS's fsync stops at the drive's cache."""
        if (full_sync := getattr(fcntl, "F_FULLFSYNC", None)) is not None:
            try:
                fcntl.fcntl(fd, full_sync)
                return
            except OSError as error:
                if error.errno not in (errno.EINVAL, errno.ENOTSUP, errno.ENOTTY):
                    raise
        os.fsync(fd)

    def write_some(fd: int, parts: Sequence[Buffer]) -> int:
        """Write as much of the parts as one call takes, and return the count of bytes."""
        return os.writev(fd, parts)

    class Directory:
        """An open folder."""

        def __init__(self, path: str) -> None:
            self._fd = os.open(path, os.O_RDONLY | os.O_DIRECTORY)

        def close(self) -> None:
            os.close(self._fd)

        def sync(self) -> None:
            """Wait until the folder's entries are on the disk."""
            try:
                flush_to_disk(self._fd)
            except OSError as error:
                if error.errno not in (errno.EINVAL, errno.ENOTSUP):  # the file system cannot
                    raise

        def try_lock(self) -> bool:
            """Take the folder's advisory lock, unless another has it."""
            try:
                fcntl.flock(self._fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                return False
            return True

        def unlock(self) -> None:
            fcntl.flock(self._fd, fcntl.LOCK_UN)
