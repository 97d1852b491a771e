"""Who may use a file, so that the file which replaces it is open to the same people."""

import errno
import os
import stat
from typing import NamedTuple

from fastonnx._system import access_list, give_access


class Permissions(NamedTuple):
    """A file's mode bits, owner and group, and its access control list if it has one."""

    mode: int
    owner: int
    group: int
    access_list: bytes | None

    def create(self, path: str, flags: int) -> int:
        """Open a new file, as an `opener` of `open`. It is private until it has these."""
        fd = os.open(path, flags, 0o600)
        try:
            give_access(fd, *self)
        except BaseException:
            os.close(fd)
            raise
        return fd


def permissions_of(path: str) -> Permissions | None:
    """Return the permissions for a file that replaces this one, or None if there is none."""
    try:
        status = os.stat(path)
    except OSError:  # missing, or a link that leads nowhere
        return None
    # A link to a read-only file may be replaced, and its successor should not be read-only.
    mode = status.st_mode & 0o777 | stat.S_IWUSR
    return Permissions(mode, status.st_uid, status.st_gid, access_list(path))


def is_read_only(path: str) -> bool:
    """Return whether a file's mode forbids its owner to write. This holds for root too."""
    try:
        status = os.lstat(path)
    except OSError:
        return False
    return stat.S_ISREG(status.st_mode) and not status.st_mode & stat.S_IWUSR


def require_writable(path: str) -> None:
    """Raise rather than replace a read-only file, which a rename would do without complaint."""
    if is_read_only(path):
        cause = "The file is read-only; choose another name, or make it writable"
        raise PermissionError(errno.EACCES, cause, path)
