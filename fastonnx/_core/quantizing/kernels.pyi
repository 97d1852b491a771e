from fastonnx._core.memory.buffers import Memory
from fastonnx._core.schema.dtypes import DataType

def available() -> list[str]: ...
def select(name: str) -> None: ...
def quantize_blocks(
    weights: Memory,
    weight_type: DataType,
    importance: Memory,
    *,
    is_channel_major: bool,
    bits: int,
    block_size: int,
    scale_type: DataType,
) -> tuple[Memory, Memory, Memory] | None: ...
