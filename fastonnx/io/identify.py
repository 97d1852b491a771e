"""Names what a file really is, once it has failed as a model."""

import re

from fastonnx._core.schema.messages import MESSAGES
from fastonnx._faults import LFS_PULL, Fault, Site
from fastonnx.diagnostics import Code, OnnxError

_EMPTY = Fault(Code.EMPTY_FILE, "the file is empty", "the download or export failed; repeat it")
_LFS_POINTER = Fault(
    Code.LFS_POINTER, "this is a Git LFS pointer, not the model that it stands for", LFS_PULL
)
_FOREIGN = Fault(Code.NOT_ONNX, "this is {what}, not an ONNX model", "{remedy}")

_DATA_FILE = Fault(
    Code.NOT_ONNX,
    "by its name, this file holds the weights of a model, and not the model",
    "open the .onnx file beside it, which points at this one",
)
_UNLIKE = Fault(
    Code.NOT_ONNX,
    "the file does not begin like an ONNX model",
    "it may be encrypted, of another format, or a later part of a split download",
)

_DIRECT_LINK = (
    "a server sent it in the model's place; check the address and your access "
    "(on Hugging Face, use /resolve/ rather than /blob/)"
)
_CONVERT = "if it is a model as text, make it binary with `fastonnx convert`"
_EXPORT = "load it with the framework that wrote it, and export that to ONNX"
_TF2ONNX = "convert it with tf2onnx"
_OR_BARE = f"{_TF2ONNX}; a bare ONNX graph starts alike, and needs a model around it"
_SUFFIX = "decompress it, or give it the suffix {} so that it is decompressed on loading"
_DATA_FILE_NAME = r"\.onnx(?:-\d+-of-\d+)?[._]data(?:_\d+)?\Z"
_SPACE = rb"(?:\xef\xbb\xbf)?\s*"
_TEXT = rb"[^\x00-\x08\x0e-\x1f]"

# What the file starts with, what it is, and what to do. The first match counts.
_SIGNATURES = (
    (rb"PK\x03\x04", "a zip archive, such as a PyTorch checkpoint", f"unpack it, or {_EXPORT}"),
    (rb"\x80[\x02-\x05]", "a Python pickle, such as a PyTorch checkpoint", _EXPORT),
    (rb"GGUF", "a GGUF file", "open it with llama.cpp, or look for an ONNX export"),
    (
        rb'.{4}\0{4}\s*\{\s*["}]',
        "a safetensors file",
        "it holds weights but no graph; read it with fastonnx.load_weights",
    ),
    (rb".{4}ORTM", "an ORT format model", "only onnxruntime reads it; use the .onnx it came from"),
    (rb".{4}TFL3", "a TensorFlow Lite model", _TF2ONNX),
    (rb"\x89HDF\r\n", "an HDF5 file, such as a Keras model", _TF2ONNX),
    (rb"\x93NUMPY", "a numpy array", "read it with numpy.load"),
    (rb"\x1f\x8b", "gzip data", _SUFFIX.format(".gz")),
    (rb"BZh[1-9]", "bzip2 data", _SUFFIX.format(".bz2")),
    (rb"\xfd7zXZ\0", "xz data", _SUFFIX.format(".xz")),
    (rb"\x28\xb5\x2f\xfd", "zstd data", "decompress it with `zstd -d`"),
    (rb".{257}ustar", "a tar archive", "unpack it, or pass the member from tarfile's extractfile"),
    (rb"\0{64}", "a file of zeros", "space was set aside but never written; fetch it again"),
    (_SPACE + rb"<(?i:!doctype|html|head|body|\?xml|!--)", "an HTML or XML page", _DIRECT_LINK),
    (_SPACE + rb'\{\s*"(?:ir_?[vV]ersion|graph)"', "JSON", _CONVERT),
    (_SPACE + rb'[{\[]\s*["{\[}\]]', "JSON", _DIRECT_LINK),
    (rb"(?:\xff\xfe|\xfe\xff)", "UTF-16 text", "a shell's `>` may have recoded it; fetch it again"),
    (_TEXT + rb"{4,}\Z", "text", _CONVERT),
    # Field 1 is a number in a model, and a list of nodes, each with a name first, in a GraphDef.
    (rb"\x0a[\x80-\xff]{0,4}[\x01-\x7f]\x0a", "a TensorFlow graph", _OR_BARE),
    (rb"\x08\x01\x12[\x80-\xff]{0,4}[\x01-\x7f][\x0a\x12]", "a TensorFlow SavedModel", _TF2ONNX),
)
# By what was asked for: how the other kind of ONNX file starts, and the fault for it. Field 2 is
# a tensor's data type, a number after its dims, and a model's producer, a string.
_MIX_UPS = {
    "Model": (
        rb"(?:\x08[\x80-\xff]{0,9}[\x00-\x7f])*\x10[\x01-\x1f]",
        Fault(Code.MISSING_GRAPH, "this is a lone tensor, not a model", "read it with load_tensor"),
    ),
    "Tensor": (
        rb"\x08[\x01-\x7f]\x12",
        Fault(Code.MISSING_DTYPE, "this is a model, not a lone tensor", "read it with load"),
    ),
}
# The faults that a file of another kind ends in.
VAGUE = {
    Code.TRUNCATED,
    Code.BAD_VARINT,
    Code.BAD_TAG,
    Code.BAD_WIRE_TYPE,
    Code.BAD_LENGTH,
    Code.MISSING_GRAPH,
    Code.MISSING_DTYPE,
}


def is_lfs_pointer(head: bytes) -> bool:
    """Return whether a file's first bytes are those of a Git LFS pointer."""
    return re.match(_SPACE + rb"version https://(?:git-lfs|hawser)\.", head) is not None


def foreign(head: bytes, site: Site) -> OnnxError | None:
    """Return the error for a file that starts like one of a known other kind."""
    if is_lfs_pointer(head):
        return _LFS_POINTER.error(site)
    for pattern, what, remedy in _SIGNATURES:
        if re.match(pattern, head, re.DOTALL):
            return _FOREIGN.error(site, what=what, remedy=remedy)
    return None


def _begins_well(head: bytes) -> bool:
    """Return whether the first tag, of one or two bytes, is one that a model or a tensor has."""
    tag = head[0] if head[0] < 0x80 else head[0] & 0x7F | int.from_bytes(head[1:2]) << 7
    return any(tag >> 3 in MESSAGES[name] for name in ("Model", "Tensor"))


def explain(error: OnnxError, head: bytes, root: str = "Model") -> OnnxError:
    """Return an error that names the file's true kind, or `error` if its first bytes do not."""
    site = Site(error.source, offset=0)
    if error.code not in VAGUE:
        return error
    if not head:
        return error if error.code is Code.TRUNCATED else _EMPTY.error(site)
    if re.search(_DATA_FILE_NAME, error.source, re.IGNORECASE):
        return _DATA_FILE.error(site)
    known = foreign(head, site)
    if known is None and root in _MIX_UPS:
        pattern, mix_up = _MIX_UPS[root]
        known = mix_up.error(site) if re.match(pattern, head) else None
    if known is None and error.code is Code.TRUNCATED and not _begins_well(head):
        return _UNLIKE.error(site)  # any bytes read as a field that is longer than the file
    return known or error
