"""Turns URLs into places on file systems, and into names that are safe to show."""

from __future__ import annotations

import os
import posixpath
import re
from typing import Any, NamedTuple, TypeVar

_T = TypeVar("_T")

_WEB = ("http", "https")


class Remote(NamedTuple):
    """A file or folder on an fsspec file system."""

    made: Any
    """The file system, as the process `pid` made it."""
    path: str
    pid: int

    @property
    def fs(self) -> Any:
        """The file system. A forked process gets its own, as connections cannot be shared."""
        from fastonnx.io.remote.forks import remade

        return self.made if self.pid == os.getpid() else remade(self.made, os.getpid())

    @property
    def is_http(self) -> bool:
        """Whether `path` is a web address, with its escapes and perhaps a query."""
        return self.path.startswith(("http://", "https://"))

    @property
    def name(self) -> str:
        """The address for messages. A password or a signed query must not reach a log."""
        if self.is_http:
            return public_name(self.path)
        url = str(self.made.unstrip_protocol(self.path))
        host = self.made.storage_options.get("host", "")
        return public_name(url.replace(":///", f"://{host}/", 1))

    def _split(self) -> tuple[str, str]:
        cut = re.search("[?#]", self.path) if self.is_http else None
        return (self.path[: cut.start()], self.path[cut.start() :]) if cut else (self.path, "")

    def parent(self) -> Remote:
        """Return the folder of this file."""
        path, query = self._split()
        return self._replace(path=posixpath.dirname(path) + query)

    def child(self, location: str) -> Remote:
        """Return a file below this folder. `location` must have been normalised."""
        from urllib.parse import quote

        path, query = self._split()
        if self.is_http:
            location = quote(location, errors="surrogateescape")
        return self._replace(path=posixpath.join(path, location) + query)


def is_url(source: object) -> bool:
    """Return whether a source is an fsspec URL. A `Path` never is."""
    if not isinstance(source, str) or "://" not in source:
        return False
    return bool(re.match(r"(\w+::)*[A-Za-z][\w+.-]+://", source))


def public_name(source: str) -> str:
    """Return a path as it is, and a URL without its password and query."""
    if not is_url(source):
        return source
    from fastonnx.io.remote.failures import without_secrets

    return without_secrets(source, ends_at="")


def resolved(source: _T) -> _T | str | Remote:
    """Turn a URL, or what `fsspec.open` returns, into a `Remote` or a local path."""
    if isinstance(source, str):
        return _place_on(*_file_system(source)) if is_url(source) else source
    target: Any = source
    # A file that is open already is read as it is: it may have options that its path lacks.
    if hasattr(target, "fs") and hasattr(target, "path") and not hasattr(target, "read"):
        return _place_on(target.fs, target.path)
    return source


def _place_on(fs: Any, path: str) -> str | Remote:
    """Return a file of a file system. A local one is a path, so that it is mapped and confined."""
    from fastonnx.io.remote.forks import guard_event_loop

    if fs.protocol[0] == "file":
        return path
    guard_event_loop()
    return Remote(fs, path, fs._pid if getattr(fs, "async_impl", False) else os.getpid())


def _file_system(url: str) -> tuple[Any, str]:
    from fastonnx._extras import require
    from fastonnx.io.remote.failures import failure

    fsspec = require("fsspec", "remote")
    url = re.sub(r"(?:^|(?<=::))[\w+.-]+://", lambda scheme: scheme[0].lower(), url, count=1)
    scheme, options = url.partition("://")[0], {}
    if inner := re.search(r"::(https?)://", url):
        from fastonnx.io.remote.sessions import chained_options

        options[inner[1]] = chained_options()
    try:
        if scheme in _WEB:  # `::` in an IPv6 host or in a query starts no chain
            require("aiohttp", "remote")
            return fsspec.filesystem(scheme), url
        fs, path = fsspec.url_to_fs(url, **options)
    except (ImportError, MemoryError):
        raise
    except Exception as error:  # an unknown protocol, a damaged archive, a refused login
        raise failure(error, public_name(url)) from None
    return fs, path
