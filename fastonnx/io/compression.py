"""Reads files whose suffix says that they are compressed."""

import os
from importlib import import_module
from typing import Any

from fastonnx import _faults
from fastonnx._core.structure.indexer import HEAD_BYTES
from fastonnx._faults import Fault, Site
from fastonnx._text import printable
from fastonnx.diagnostics import Code
from fastonnx.io.identify import foreign

# By suffix: the module that reads it, and how such a file starts.
_FORMATS = {".gz": ("gzip", b"\x1f\x8b"), ".bz2": ("bz2", b"BZh"), ".xz": ("lzma", b"\xfd7zXZ")}

_CUT = Fault(Code.TRUNCATED, "the compressed data ends early", _faults.TRUNCATED.hint)
_DAMAGED = Fault(
    Code.BAD_COMPRESSION,
    "the file is named {suffix}, but does not decompress: {cause}",
    "fetch it again, or drop the suffix if it is not compressed",
)


def compression_suffix(name: str) -> str:
    """Return the suffix by which a file's name says that it is compressed, or an empty string."""
    suffix = name[name.rfind(".") :].lower()
    return suffix if suffix in _FORMATS and os.path.splitext(name)[1] else ""


def is_compressed(name: str) -> bool:
    """Return whether a file's name asks for decompression."""
    return bool(compression_suffix(name))


class Decompressed:
    """A file object over a compressed one, whose failures are coded errors."""

    def __init__(self, file: Any, name: str) -> None:
        module, self._magic = _FORMATS[compression_suffix(name)]
        self._file, self._name = _Recorded(file), name
        self._plain = import_module(module).open(self._file)
        self._offset = 0

    def read(self, size: int, /) -> bytes:
        """Return up to `size` decompressed bytes."""
        import lzma
        import zlib

        site = Site(self._name, offset=self._offset)
        try:
            chunk: bytes = self._plain.read(size)
        except (EOFError, OSError, lzma.LZMAError, zlib.error) as error:
            if getattr(error, "errno", None) is not None:
                raise
            if isinstance(error, EOFError):
                if not self._file.head:
                    return b""
                raise _CUT.error(site) from None
            cause = printable(str(error))
            damaged = _DAMAGED.error(site, suffix=compression_suffix(self._name), cause=cause)
            raise self._foreign(site) or damaged from None
        self._offset += len(chunk)
        return chunk

    def _foreign(self, site: Site) -> Exception | None:
        self._file.read(HEAD_BYTES)
        head = self._file.head
        return None if head.startswith(self._magic) else foreign(head, site)


class _Recorded:
    """Keeps the first bytes of a file that may not be able to go back for them."""

    def __init__(self, file: Any) -> None:
        self._file, self.head = file, b""

    def read(self, size: int, /) -> bytes:
        chunk: bytes = self._file.read(size)
        self.head += chunk[: HEAD_BYTES - len(self.head)]
        return chunk
