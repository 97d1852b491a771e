"""Words what a copy of a model leaves behind."""

import os
from collections.abc import Collection, Iterable, Mapping

from fastonnx._core.records.tensor import Tensor
from fastonnx._text import quote
from fastonnx.diagnostics import OnnxError
from fastonnx.io.reading.locations import confined
from fastonnx.model.model import Model
from fastonnx.model.prepacked import prepacked_entries

_RUNTIME_DOMAIN = "com.microsoft"


def engine_files(model: Model) -> list[str]:
    """Return the compiled files that EPContext nodes name, relative to the model's folder."""
    imports = model.opsets, *(function.opsets for function in model.functions)
    if not any(_RUNTIME_DOMAIN in opsets for opsets in imports):
        return []
    names = []
    for node in model.all_nodes():
        if node.op_type == "EPContext" and node.domain == _RUNTIME_DOMAIN:
            mode, context = map(node.attributes.get, ("embed_mode", "ep_cache_context"))
            if mode is not None and mode.value == 0 and context is not None:
                names.append(context.value)
    return list(dict.fromkeys(name for name in names if name and isinstance(name, str)))


def engine_notes(model: Model, origin: str | None, target: str | None) -> list[str]:
    """Name each compiled file that is not beside the `target` as it is beside the `origin`."""
    return [
        f"an EPContext node needs the file {quote(name)}, which is not copied; "
        "put it beside the new model"
        for name in engine_files(model)
        if not _is_in_place(name, origin, target)
    ]


def _is_in_place(name: str, origin: str | None, target: str | None) -> bool:
    import filecmp

    old, new = _beside(origin, name), _beside(target, name)
    try:
        return bool(new) and (not old or os.path.samefile(old, new) or filecmp.cmp(old, new))
    except OSError:
        return False


def _beside(model_path: str | None, name: str) -> str:
    """Return the path of a file that lies with a model, or an empty string."""
    try:
        path = confined(os.path.dirname(model_path), name) if model_path else ""
    except OnnxError:
        return ""
    return path if os.path.isfile(path) else ""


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
