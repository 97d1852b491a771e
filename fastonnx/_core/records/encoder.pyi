from fastonnx._core.memory.buffers import Payload
from fastonnx._core.records.record import Record

def encode(record: Record, *, rewrite: bool = False, align: int = 0) -> list[Payload]: ...
