"""Writes files under temporary names, and puts them in place durably."""

from __future__ import annotations

import errno
import gc
import os
import shutil
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import BinaryIO, Self

from fastonnx._faults import Fault
from fastonnx._system import Directory, flush_to_disk, is_held_open
from fastonnx._text import quote
from fastonnx.diagnostics import Code
from fastonnx.io.writing.names import is_temporary, names_descriptor
from fastonnx.io.writing.neighbours import require_unused
from fastonnx.io.writing.permissions import Permissions, permissions_of, require_writable

_LOCK_SECONDS = 10

_HELD_OPEN = Fault(
    Code.UNSUPPORTED_FEATURE,
    "Windows cannot replace {file} while it is open",
    "choose another name, or close the program that uses the file; "
    "to save over a model that you loaded, load it with mmap=False",
)


def is_stream(path: str) -> bool:
    """Return whether a path is a pipe, a device or an open file, to write to and not replace."""
    if os.path.isdir(path):
        raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR), path)
    return names_descriptor(path) or (os.path.exists(path) and not os.path.isfile(path))


class Staging:
    """One folder's new files. On leaving, those still in `disposable` are removed.

    Only directory entries change, so nothing is ever written through a link.
    """

    def __init__(self, path: str) -> None:
        """Prepare to write the file `path`, and others beside it."""
        self.path = path
        self.folder, self.name = os.path.split(path)
        self.disposable: set[str] = set()

    def __enter__(self) -> Self:
        try:
            self._directory = Directory(self.folder)
        except OSError as error:
            raise OSError(error.errno, error.strerror, self.path) from None
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        self._dispose()
        self._directory.close()
        if isinstance(error, OSError) and is_temporary(os.path.basename(str(error.filename))):
            # The caller knows the file by its final name.
            raise OSError(error.errno, error.strerror, error.filename2 or self.path) from None

    def _dispose(self) -> None:
        while self.disposable:
            with suppress(OSError):
                os.unlink(self.path_of(self.disposable.pop()))

    def path_of(self, name: str) -> str:
        """Return the path of a name in the folder."""
        return os.path.join(self.folder, name)

    def new_name(self, suffix: str = "") -> str:
        """Make up the name of a temporary file."""
        name = f"fastonnx-{os.urandom(8).hex()}.tmp{suffix}"
        self.disposable.add(name)
        return name

    @contextmanager
    def create(self, name: str, permissions: Permissions | None) -> Iterator[BinaryIO]:
        """Give a new file to fill, and then wait until its bytes are on the disk.

        With no `permissions`, the umask decides.
        """
        path = self.path_of(name)
        try:
            with open(path, "xb", opener=permissions.create if permissions else None) as file:
                yield file
                file.flush()
                flush_to_disk(file.fileno())
        except OSError as error:
            if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG) and not error.filename:
                error.filename = path
            raise

    def duplicate(self, name: str) -> str:
        """Return a second temporary name for a file's bytes."""
        twin = self.new_name()
        try:
            os.link(self.path_of(name), self.path_of(twin))
        except OSError:  # FAT and many network file systems have no hard links
            path = self.path_of(name)
            with open(path, "rb") as source, self.create(twin, permissions_of(path)) as file:
                shutil.copyfileobj(source, file)
        return twin

    def require_closed(self, names: Iterable[str]) -> None:
        """Raise if the system would refuse to replace one of these files, for being open."""
        for name in names:
            if is_held_open(path := self.path_of(name)):
                gc.collect()  # records form cycles, so a model that was dropped may still map it
                if is_held_open(path):
                    raise _HELD_OPEN.error(file=quote(name))

    def rename(self, name: str, final: str) -> None:
        """Give a file its final name, in one step. Only `sync` makes that durable."""
        self.require_closed([name, final])
        require_writable(self.path_of(final))
        os.replace(self.path_of(name), self.path_of(final))
        self.disposable.discard(name)

    def sync(self) -> None:
        """Wait until the folder's entries are on the disk."""
        self._directory.sync()

    @contextmanager
    def exclusive(self) -> Iterator[None]:
        """Take turns with other saves in the folder. What is disposable goes within the turn."""
        # Another program may hold the lock for good, and NFS locks no folders: go on regardless.
        deadline = time.monotonic() + _LOCK_SECONDS
        with suppress(OSError):
            while not self._directory.try_lock() and time.monotonic() < deadline:
                time.sleep(0.002)
        try:
            yield
        finally:
            self._dispose()
            with suppress(OSError):
                self._directory.unlock()


def require_replaceable(path: str) -> None:
    """Raise for a file that is read-only, or that holds the data of a model beside it."""
    require_writable(path)
    require_unused(path)


@contextmanager
def replacing(path: str, if_new: Permissions | None = None) -> Iterator[BinaryIO]:
    """Give a file to fill, which takes the place and permissions of `path` once it is whole."""
    if is_stream(path):
        with open(path, "wb") as stream:
            yield stream
        return
    require_replaceable(path)
    with Staging(path) as staging:
        name = staging.new_name()
        with staging.create(name, permissions_of(path) or if_new) as file:
            yield file
        staging.rename(name, staging.name)
        staging.sync()
