"""What a `RemoteFile` needs of each kind of file system."""

from abc import ABC, abstractmethod
from collections.abc import Generator, Mapping, Sequence
from typing import TypeAlias

from fastonnx.io.read_ahead import Link
from fastonnx.io.remote.addresses import Remote
from fastonnx.io.remote.failures import Changed

Chunks: TypeAlias = Generator[bytes, None, None]


class Transport(ABC):
    """One version of one file. A method makes one attempt, and raises its library's errors.

    Attributes:
        size: None if the server does not say.
        streams: Whether a range can be given up part of the way, at no cost for the rest.
        self_checking: Whether `chunks` raises `Changed` rather than give another version.
    """

    size: int | None = None
    streams = self_checking = False

    def __init__(self, place: Remote) -> None:
        self.place, self.link = place, Link()
        self.version: Mapping[str, object] = {}

    @abstractmethod
    def has_ranges(self) -> bool:
        """Return whether a part of the file can be had without all that lies before it."""

    @abstractmethod
    def chunks(self, start: int, end: int | None) -> Chunks:
        """Yield bytes from `start` on, up to `end` or fewer. None stands for an unknown size."""

    @abstractmethod
    def require_unchanged(self) -> None:
        """Ask about the file, and raise `Changed` if it is not the version that was opened."""

    def require_current(self) -> None:
        """Raise `Changed` if to open the file anew would give another version."""
        self.require_unchanged()

    def require_current_with(self, data_files: Sequence["Transport"]) -> None:
        """Do as `require_current`, for a model that is to be read with these data files."""
        self.require_current()

    def compare(self, version: Mapping[str, object]) -> None:
        """Raise `Changed` if a mark that both versions have differs."""
        if any(self.version.get(key, mark) != mark for key, mark in version.items()):
            raise Changed
