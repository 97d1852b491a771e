from typing import Self, final

from fastonnx._core.memory.buffers import Memory

@final
class MappedFile(Memory):
    def __new__(cls, fd: int, path: str) -> Self: ...
    @property
    def path(self) -> str: ...
