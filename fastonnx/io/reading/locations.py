"""Decides which files a model's external locations may name."""

import os
import re

from fastonnx._faults import EXPORT_AGAIN, Fault
from fastonnx._text import quote
from fastonnx.diagnostics import Code

_NO_LOCATION = Fault(
    Code.EXTERNAL_MISSING,
    "the tensor is marked as external, but {location} names no file",
    EXPORT_AGAIN,
)
_ESCAPES = Fault(
    Code.EXTERNAL_ESCAPE,
    "the external location {location} {how}",
    "a model may use only files inside its own folder, or inside data_dir; "
    "copy the data there if you trust it",
)


def tidied(location: str) -> str:
    """Return a location without `.` and `..`. It keeps `/` on Windows too, as a URL needs."""
    return os.path.normpath(location).replace(os.sep, "/")


def normalised(location: str) -> str:
    """Return a tidied location, or raise if its very text leaves the folder."""
    path = tidied(location)
    if path.startswith("/") or os.path.splitdrive(path)[0]:
        raise _ESCAPES.error(location=quote(location), how="is an absolute path")
    if path.split("/")[0] == os.pardir:
        raise _ESCAPES.error(location=quote(location), how="leads out of the model's folder")
    if path == os.curdir or "\0" in path:
        raise _NO_LOCATION.error(location=quote(location))
    return path


def confined(folder: str, location: str) -> str:
    """Return the link-free path of a location. Raise if it lies outside `folder`."""
    folder = os.path.realpath(folder)
    named = os.path.join(folder, normalised(location))
    path = os.path.realpath(named)
    if not (_is_below(path, folder) or _is_cached_blob(named, path, folder)):
        raise _ESCAPES.error(location=quote(location), how="is a link out of the model's folder")
    return path


def _is_below(path: str, folder: str) -> bool:
    return path.startswith(os.path.join(folder, ""))


def _is_cached_blob(named: str, path: str, folder: str) -> bool:
    """Return whether `named` reaches `path` in the way of a Hugging Face cache.

    There `<repo>/snapshots/<revision>/...` links to `<repo>/blobs/<hash>`, which is the file, or
    a second link to `<repo>/../blobs/<2 hex digits>/<hash>`.
    """
    parent = os.path.realpath(os.path.dirname(named))
    if not os.path.islink(named) or not (parent == folder or _is_below(parent, folder)):
        return False
    first_hop = os.path.join(parent, os.readlink(named))
    repo, blobs = os.path.split(os.path.realpath(os.path.dirname(first_hop)))
    if blobs != "blobs" or not _is_below(folder, os.path.join(repo, "snapshots")):
        return False
    store, shard = os.path.split(os.path.dirname(path))
    if (store, shard) == (repo, "blobs"):
        return True
    shared = os.path.join(os.path.dirname(repo), "blobs")
    return store == shared and re.fullmatch("[0-9a-f]{2}", shard) is not None
