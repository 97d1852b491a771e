"""The bounds on what a model may make fastonnx spend."""

from dataclasses import dataclass

MAX_PROTOBUF_BYTES = (1 << 31) - 1
"""The largest file that protobuf, and so onnx and onnxruntime, can read."""

_MOST = (1 << 63) - 1


@dataclass(frozen=True, kw_only=True)
class Limits:
    """What a reader accepts. Input past a limit is refused as soon as it is met.

    Attributes:
        max_depth: Levels of subgraphs below the main graph.
        max_nodes: Nodes in all graphs and functions together.
        max_records: Protobuf messages of any kind.
        max_rank: Axes of one tensor or shape.
        max_file_bytes: Size of the model file, without external data. None for any size.
        max_dense_bytes: What a few input bytes may expand to: a sparse tensor made dense,
            or a compressed file read into memory.
    """

    max_depth: int = 64
    max_nodes: int = 10_000_000
    max_records: int = 50_000_000
    max_rank: int = 64
    max_file_bytes: int | None = None
    max_dense_bytes: int = 8 << 30

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if value is None and name == "max_file_bytes":
                continue
            if isinstance(value, bool) or not isinstance(value, int):
                raise TypeError(f"{name} must be an integer, not {value!r}")
            if not 0 <= value <= _MOST:
                raise ValueError(f"{name} must be from 0 to 2**63 - 1, not {value}")


DEFAULT_LIMITS = Limits()
UNLIMITED = Limits(max_depth=_MOST, max_nodes=_MOST, max_records=_MOST, max_rank=_MOST)
"""Takes any structure, as when fastonnx reads its own output. `max_dense_bytes` still holds."""
