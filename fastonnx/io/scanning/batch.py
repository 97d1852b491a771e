"""Scans many models, a bounded number at a time."""

from __future__ import annotations

import errno
import glob
import os
import re
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import ExitStack
from typing import NamedTuple, NoReturn, TypeAlias

from fastonnx.diagnostics import OnnxError
from fastonnx.io.remote import Remote, public_name, resolved
from fastonnx.io.remote.failures import Retries, failure
from fastonnx.io.scanning.summarising import scan
from fastonnx.io.scanning.summary import Summary
from fastonnx.limits import DEFAULT_LIMITS, Limits

Name: TypeAlias = "str | os.PathLike[str]"

MAX_IN_FLIGHT = 256
_MODEL_NAME = re.compile(r"\.onnx(\.(gz|bz2|xz))?\Z", re.IGNORECASE)
_WILDCARD = re.compile(r"[*?[]")


class ScanResult(NamedTuple):
    """One file of `scan_many`. Either `summary` or `error` is None.

    Attributes:
        source: The file's path or URL. It has the URL's password and query, but `repr` hides them.
        error: An `OnnxError`, or the `OSError` of a file that cannot be opened.
    """

    source: str
    summary: Summary | None
    error: Exception | None

    def __repr__(self) -> str:
        source, summary, error = public_name(self.source), self.summary, self.error
        return f"ScanResult({source=}, {summary=}, {error=})"


def scan_many(
    sources: Name | Iterable[Name],
    *,
    limits: Limits = DEFAULT_LIMITS,
    executor: Executor | None = None,
) -> Iterator[ScanResult]:
    """Scan files, folders and globs, and yield a result for each file, in order.

    A folder stands for the `.onnx` files at any depth below it, compressed ones too. A bad
    file, or a glob that matches nothing, is one result with an error.

    Args:
        sources: Paths and URLs, or one of them. They are taken only as results are.
        executor: Where the scans run. It is left running. The default is a pool of threads.
    """
    if isinstance(sources, str | os.PathLike):
        sources = [sources]
    pending: deque[tuple[str, Future[ScanResult]]] = deque()
    # Dask answers a call that it has seen before from memory, though the file may have changed.
    run = os.urandom(16)
    with ExitStack() as stack:
        pool = executor or stack.enter_context(ThreadPoolExecutor())
        stack.callback(_cancel, pending)
        for source in sources:
            for name, error in _files(os.fsdecode(source)):
                future = _failed(error) if error else pool.submit(_scan_one, name, limits, run)
                pending.append((name, future))
                while pending and (len(pending) >= MAX_IN_FLIGHT or pending[0][1].done()):
                    yield _result(*pending.popleft())
        while pending:
            yield _result(*pending.popleft())


def _scan_one(name: str, limits: Limits, _run: bytes) -> ScanResult:
    try:
        return ScanResult(name, scan(name, limits=limits), None)
    except (OnnxError, OSError) as error:
        # Its traceback and causes would keep the file's mapping alive.
        error.__cause__ = error.__context__ = None
        return ScanResult(name, None, error.with_traceback(None))


def _failed(error: Exception) -> Future[ScanResult]:
    future: Future[ScanResult] = Future()
    future.set_exception(error)
    return future


def _result(name: str, future: Future[ScanResult]) -> ScanResult:
    try:
        return future.result()
    except Exception as error:  # a lost worker, or a file that took all memory
        return ScanResult(name, None, error)


def _cancel(pending: Iterable[tuple[str, Future[ScanResult]]]) -> None:
    for _, future in pending:
        future.cancel()


def _files(source: str) -> Iterator[tuple[str, Exception | None]]:
    """Yield the files that a source stands for, and the errors of looking for them."""
    try:
        place = resolved(source)
        if isinstance(place, Remote):
            yield from ((url, None) for url in _remote_files(source, place))
        elif os.path.lexists(place) or not _WILDCARD.search(place):
            yield from _local_files(place)
        else:
            # A pattern with ** may match both a folder and what is in it.
            matches = sorted(glob.glob(place, recursive=True)) or _no_match(source)
            yield from dict(file for path in matches for file in _local_files(path)).items()
    except Exception as error:  # a missing extra, or a folder that cannot be listed
        yield source, error


def _no_match(pattern: str) -> NoReturn:
    raise FileNotFoundError(errno.ENOENT, "No file matches", public_name(pattern))


def _local_files(path: str) -> Iterator[tuple[str, Exception | None]]:
    if not os.path.isdir(path):
        yield path, None
        return
    errors: list[OSError] = []
    for folder, folders, names in os.walk(path, onerror=errors.append):
        folders.sort()
        for name in sorted(filter(_MODEL_NAME.search, names)):
            file = os.path.join(folder, name)
            # A named pipe would be waited on for ever. A broken link is a result.
            if os.path.isfile(file) or not os.path.exists(file):
                yield file, None
    yield from ((error.filename, error) for error in errors)


def _remote_files(url: str, place: Remote) -> list[str]:
    """A web address is always one file: HTTP has no listings, and `?` starts its query."""
    if place.is_http:
        return [url]
    try:
        paths = Retries(reached=False).call(lambda: _listed(place))
    except Exception as error:  # each file system has exceptions of its own
        raise failure(error, public_name(url)) from None
    if paths is None:
        return [url]
    if not paths and _WILDCARD.search(place.path) and not place.fs.glob(place.path):
        _no_match(url)
    # Of a chain such as zip://*.onnx::s3://bucket/zoo.zip, only the first link has the path.
    scheme, rest = url.split("://", 1)
    link, *chain = rest.partition("::")
    # Paths leave out a server, as that of ftp://host/folder. A bucket is part of them.
    server = link.partition("/")[0]
    within = place.fs._strip_protocol(f"{scheme.rpartition('::')[2]}://{server}/file")
    prefix = f"{scheme}://{server}/" if server and within.strip("/") == "file" else None
    urls = (prefix + path.lstrip("/") if prefix else f"{scheme}://{path}" for path in paths)
    return [url + "".join(chain) for url in urls]


def _listed(place: Remote) -> list[str] | None:
    """Return the paths that a glob or a folder stands for, or None for a file."""
    fs = place.fs
    if _WILDCARD.search(place.path):
        matches = fs.glob(place.path, detail=True)
        folders = {path for path, info in matches.items() if info["type"] == "directory"}
        paths = set(matches) - folders
    elif fs.isdir(place.path):
        folders, paths = {place.path}, set()
    else:
        return None
    for folder in folders:
        paths.update(filter(_MODEL_NAME.search, fs.find(folder)))
    return sorted(paths)
