"""What the name of a file says about it: the content that readers expect, and where it leads."""

import os
import re
from collections.abc import Hashable, Iterator
from contextlib import suppress

from fastonnx.io.compression import compression_suffix

# onnx's own table, repeated so that a binary file never waits for onnx's import.
TEXT_FORMATS = {
    **dict.fromkeys((".json", ".onnxjson"), "json"),
    **dict.fromkeys((".textproto", ".txtpb", ".prototxt", ".pbtxt"), "textproto"),
    **dict.fromkeys((".onnxtxt", ".onnxtext"), "onnxtxt"),
}
_RUNTIME_FORMAT = "onnxruntime's own format"
_OTHER_SUFFIXES = {
    _RUNTIME_FORMAT: ".ort",
    "a model as text, which `fastonnx convert` writes uncompressed": " ".join(TEXT_FORMATS),
    "another framework's format": ".ckpt .dlc .engine .gguf .h5 .hdf5 .keras .mlmodel .mlpackage "
    ".mnn .pkl .plan .pt .pt2 .pte .pth .rknn .tflite .trt .xml",
    "weights": ".npy .npz .safetensors",
    "an archive": ".7z .br .lz4 .tar .tgz .zip .zst",
}
_OTHER_CONTENT = {suffix: kind for kind, text in _OTHER_SUFFIXES.items() for suffix in text.split()}
_DESCRIPTORS = re.compile(r"/dev/fd|/proc/[0-9]+(/task/[0-9]+)?/fd")
_TEMPORARY = re.compile(r"fastonnx-[0-9a-f]{16}\.tmp(\.\w+)?")
_MAX_LINKS = 40  # as many as Linux follows


def name_notes(path: str, *, strict: bool = False) -> list[str]:
    """Say so if a file's name stands for something other than ONNX's bytes.

    Raises:
        ValueError: If `strict`, or if onnxruntime would refuse the file for its name.
    """
    name = os.path.basename(path)
    stem = os.path.splitext(name)[0] if compression_suffix(name) else name
    if not (content := _OTHER_CONTENT.get(os.path.splitext(stem)[1].lower())):
        return []
    note = f"the name {name!r} stands for {content}, and not for binary ONNX; end it in .onnx"
    if strict or content == _RUNTIME_FORMAT:
        raise ValueError(note)
    return [note]


def is_temporary(name: str) -> bool:
    """Return whether a name is of the kind that `Staging` makes up."""
    return _TEMPORARY.fullmatch(name) is not None


def link_chain(path: str) -> Iterator[str]:
    """Yield a path and each that its links lead to, with the links of the folders resolved."""
    for _ in range(_MAX_LINKS):
        folder, name = os.path.split(path)
        folder = os.path.realpath(folder)
        yield (path := os.path.join(folder, name))
        try:
            path = os.path.join(folder, os.readlink(path))
        except OSError:
            return


def names_descriptor(path: str) -> bool:
    """Return whether a path stands for an open file, as /dev/stdout and /dev/fd/3 do."""
    return any(_DESCRIPTORS.fullmatch(os.path.dirname(link)) for link in link_chain(path))


def entry_of(path: str) -> Hashable:
    """Identify a directory entry, which may be a link or not exist, under any spelling."""
    folder, name = os.path.split(path)
    folder = os.path.realpath(folder)
    with suppress(OSError):
        spellings = (os.lstat(os.path.join(folder, text)) for text in (name.swapcase(), name))
        if os.path.samestat(*spellings):  # the file system ignores case
            name = name.casefold()
    with suppress(OSError):
        status = os.stat(folder)
        if status.st_ino:
            return status.st_dev, status.st_ino, name
    return folder, name


def entries_behind(path: str) -> set[Hashable]:
    """Return the entries whose replacement changes what a path gives."""
    return set(map(entry_of, link_chain(path)))
