from fastonnx._core.memory import Payload
from fastonnx._core.record import Record

def encode(record: Record, *, rewrite: bool = False, align: int = 0) -> list[Payload]: ...
