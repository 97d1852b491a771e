"""What is fuzzed. A target takes bytes, and may fail on them only with an `OnnxError`."""

import atexit
import io
import shutil
import tempfile
from contextlib import suppress
from pathlib import Path

import onnx
from google.protobuf.message import DecodeError

import fastonnx
from fastonnx._core.records.encoder import encode
from fastonnx._core.wire.output import join
from tests.support.changes import CHANGES, assert_refused_or_valid
from tests.support.oracle import assert_same, touch_all

LIMITS = fastonnx.Limits(max_dense_bytes=1 << 20)
DATA_FILES = {"weights.bin": bytes(range(64))}
WEIGHT_FORMATS = ("safetensors", "npz", "records")

_SCRATCH = Path(tempfile.mkdtemp(prefix="fastonnx-fuzz-"))
atexit.register(shutil.rmtree, _SCRATCH)


def _loaded(source):
    """Return the model, or the error that refuses it."""
    try:
        return fastonnx.load(source, limits=LIMITS, data_dir=DATA_FILES)
    except fastonnx.OnnxError as error:
        assert error.diagnostic.offset is not None, str(error)
        return error


def load(data):
    model = _loaded(data)
    if isinstance(model, fastonnx.Model):
        touch_all(model)
        with suppress(fastonnx.OnnxError):
            fastonnx.scan(data, limits=LIMITS, data_dir=DATA_FILES).to_dict()
    with suppress(fastonnx.OnnxError):
        touch_all(fastonnx.load_tensor(data))


def stream(data):
    """Chunks of any size give the records and the fault that `load` gives."""
    model, size = _loaded(data), 1 + sum(data[:4]) % 97
    decoder, events = fastonnx.StreamDecoder(limits=LIMITS, tensors=len(data) % 3 > 0), []
    try:
        for start in range(0, len(data), size):
            events += decoder.feed(data[start : start + size])
        decoder.close()
    except fastonnx.OnnxError as error:
        assert isinstance(model, fastonnx.OnnxError), str(error)
        assert error.code == model.code, f"{error}\n{model}"
        return
    assert isinstance(model, fastonnx.Model), str(model)
    nodes = [event.value for event in events if event.kind == "node"]
    assert [node.outputs for node in nodes] == [node.outputs for node in model.graph.nodes]
    touch_all(tuple(event.value for event in events))


def check(data):
    """A report comes back, and an untouched copy of the model gets the same verdict."""
    profile = ("onnx", "embedded", "verification")[len(data) % 3]
    report = fastonnx.check(data, profile=profile, data_dir=DATA_FILES)
    report.to_dict()
    if report.model is not None:
        copy = report.model.replace(doc_string="edited")
        assert fastonnx.check(copy, profile=profile).ok or not report.ok


def write(data):
    """Unchanged records are copied exactly, and written afresh they mean the same."""
    model = _loaded(data)
    if isinstance(model, fastonnx.OnnxError):
        return
    assert fastonnx.to_bytes(model) == data
    with suppress(DecodeError):
        expected = onnx.load_from_string(data).SerializeToString()
        rewritten = join(encode(model, rewrite=True))
        assert onnx.ModelProto.FromString(rewritten).SerializeToString() == expected
    with suppress(fastonnx.OnnxError):
        fastonnx.save(model, io.BytesIO(), external_data=False, align=64)


def weights(data):
    """The first byte chooses the format."""
    path = _SCRATCH / "weights"
    path.unlink(missing_ok=True)
    path.write_bytes(data[1:])
    with suppress(fastonnx.OnnxError):
        found = fastonnx.load_weights(path, format=WEIGHT_FORMATS[sum(data[:1]) % 3])
        touch_all(tuple(found.values()))


def differential(data):
    """What onnx parses, we parse alike, but for the refusals in docs/reference/loading.md."""
    model = _loaded(data)
    try:
        proto = onnx.load_from_string(data)
    except DecodeError:
        # We take deeper nesting, and check a long run of varints only when it is read.
        if isinstance(model, fastonnx.Model) and len(data) < 200:
            raise AssertionError("onnx refuses what fastonnx loads") from None
        return
    if isinstance(model, fastonnx.OnnxError):
        assert not proto.HasField("graph") or model.code == "rank-limit", str(model)
        return
    try:
        assert_same(model, proto)
    except fastonnx.OnnxError as error:
        assert error.code == "rank-limit", str(error)


def shapes(data):
    """Inference raises for no model, and all that it finds can be shown and written."""
    model = _loaded(data)
    if isinstance(model, fastonnx.OnnxError):
        return
    found = fastonnx.Shapes(model)
    for name, type_ in found.items():
        sizes = getattr(type_, "shape", None) or ()
        assert all(0 <= size < 1 << 63 for size in sizes if isinstance(size, int)), name
        found.contents(name)
    assert all(gap.reason for gap in found.gaps)
    assert all(diagnostic.path for diagnostic in found.diagnostics)
    cost = fastonnx.estimate_cost(model)
    assert cost.macs == sum(row["macs"] or 0 for row in cost.to_dict()["nodes"])
    with suppress(fastonnx.OnnxError):
        fastonnx.to_bytes(fastonnx.infer_shapes(model))


def simplify(data):
    """A valid model stays valid, keeps its outputs' names, and can be written."""
    model = _loaded(data)
    if isinstance(model, fastonnx.OnnxError):
        return
    try:
        result = fastonnx.simplify(model, max_constant_bytes=1 << 14)
    except fastonnx.OnnxError:
        assert not fastonnx.check(model).ok or model.training_info or b"Gradient" in data
        return
    written = fastonnx.to_bytes(result)
    if fastonnx.check(model, full=True).ok:
        report = fastonnx.check(written, data_dir=DATA_FILES)
        assert report.ok, str(report)
        assert [v.name for v in result.graph.outputs] == [v.name for v in model.graph.outputs]


def change(data):
    """The length chooses a change for a target."""
    model = _loaded(data)
    if isinstance(model, fastonnx.Model):
        assert_refused_or_valid([*CHANGES][len(data) % len(CHANGES)], model, data_dir=DATA_FILES)


TARGETS = {
    target.__name__: target
    for target in (load, stream, check, write, weights, shapes, simplify, change, differential)
}
