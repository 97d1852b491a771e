"""Words what a copy of a model leaves behind."""

from collections.abc import Collection, Iterable, Mapping

from fastonnx._core.records.tensor import Tensor
from fastonnx._text import quote
from fastonnx.model.prepacked import prepacked_entries


def blob_notes(
    tensors: Iterable[Tensor], kept: Mapping[Tensor, Collection[str]] | None = None
) -> list[str]:
    """Say if tensors lose pre-packed blobs. `kept` has the external keys that each goes on with."""
    kept = kept or {}
    packed = filter(prepacked_entries, tensors)
    lost = [t for t in packed if any(key not in kept.get(t, ()) for key in prepacked_entries(t))]
    if not lost:
        return []
    more = f" and {len(lost) - 1:,} more" if len(lost) > 1 else ""
    return [
        f"onnxruntime's pre-packed blobs for {quote(lost[0].name)}{more} are left out; "
        "it packs those weights again at each start"
    ]
