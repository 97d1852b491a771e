import pickle
import warnings

import ml_dtypes
import numpy as np
import pytest

import fastonnx
from fastonnx import Code, DataType, Tensor, set_precision
from fastonnx._core.memory.buffers import Payload, Source
from fastonnx.transforms.precision.tensors import TensorConverter
from tests.support import models
from tests.support.commands import run
from tests.support.errors import raises_code
from tests.support.graphs import parsed, with_graph

VALUES = np.random.default_rng(0).standard_normal(20_001).astype(np.float32)


def adding(weight):
    model = parsed("g (float[n] x) => (float[n] y) { y = Add(x, w) }")
    return with_graph(model, initializers=[weight.replace(name="w")])


def weight_of(model):
    return model.graph.initializers["w"]


class Zeros(Source):
    def __init__(self):
        self.lengths = []

    def read(self, offset, length):
        self.lengths.append(length)
        return np.zeros(length, np.uint8)


@pytest.mark.parametrize("half", [np.float16, ml_dtypes.bfloat16])
@pytest.mark.parametrize("storage", ["raw", "typed", "external", "lazy"])
def test_a_weight_is_rounded_however_it_is_stored(tmp_path, storage, half):
    tensor = {
        "typed": fastonnx.load_tensor(models.typed_tensor(VALUES).SerializeToString()),
        "lazy": Tensor.lazy(lambda: VALUES, np.float32, VALUES.shape),
    }.get(storage, Tensor(VALUES))
    model, path = adding(tensor), tmp_path / "model.onnx"
    if storage == "external":
        model = fastonnx.load(fastonnx.save(model, path, external_data=True)[0])
    converted = set_precision(model, half)
    fastonnx.save(converted, path, external_data=True)
    fastonnx.save_weights(converted.graph.initializers, tmp_path / "w.safetensors")
    expected = VALUES.astype(half)
    for found in (
        weight_of(fastonnx.load(path)),
        weight_of(pickle.loads(pickle.dumps(converted))),
        fastonnx.load_weights(tmp_path / "w.safetensors")["w"],
    ):
        assert found.tobytes() == expected.tobytes()
    back = weight_of(set_precision(converted, "float32"))
    assert back.tobytes() == expected.astype(np.float32).tobytes()


def test_any_range_of_bytes_can_be_read():
    half = TensorConverter(DataType.FLOAT16, "error")(Tensor(VALUES[:5]), "w")
    for tensor in half, TensorConverter(DataType.FLOAT, "error")(half, "w"):
        whole, source = tensor.tobytes(), tensor._payload().source
        for start in range(len(whole)):
            for end in range(start, len(whole) + 1):
                assert bytes(source.read(start, end - start)) == whole[start:end]


@pytest.mark.parametrize(
    "job",
    [
        lambda model, folder: fastonnx.save(model, folder / "m.onnx"),
        lambda model, folder: fastonnx.save_weights(model.graph.initializers, folder / "w.npz"),
        lambda model, _: fastonnx.to_bytes(model),
        lambda model, _: fastonnx.diff(model, set_precision(model, "float32")),
        lambda model, _: fastonnx.interop.inference_session(model),
    ],
)
def test_a_weight_is_measured_and_converted_in_pieces(tmp_path, job):
    source, count = Zeros(), 10_000_000
    tensor = Tensor.lazy(list, "float32", [count])._with_payload(Payload(source, 0, 4 * count))
    converted = set_precision(adding(tensor), "float16")
    assert sum(source.lengths) == 4 * count
    job(converted, tmp_path)
    assert 0 < max(source.lengths) <= 16 << 20


def test_tensors_that_share_bytes_go_on_sharing_them():
    convert, tensor = TensorConverter(DataType.FLOAT16, "warn"), Tensor(VALUES)
    first, second = (convert(tensor.replace(name=name), name)._payload() for name in "ab")
    assert first.source is second.source


def test_what_does_not_fit_is_clamped_and_reported_when_it_is_read():
    model = adding(Tensor(np.float32([1e6, -1e6, np.inf, 65519, np.nan])))
    expected = np.float16([65504, -65504, np.inf, 65504, np.nan])
    with warnings.catch_warnings(action="error"):
        ways = ("warn", "error", "clamp")
        warns, raises, clamps = (set_precision(model, "float16", on_overflow=way) for way in ways)
        np.testing.assert_equal(weight_of(clamps).numpy(), expected)
    with pytest.warns(UserWarning, match='tensor "w" has finite values beyond 65504'):
        np.testing.assert_equal(weight_of(warns).numpy(), expected)
    with raises_code(Code.VALUE_OUT_OF_RANGE, '"w"'):
        fastonnx.to_bytes(raises)


def test_the_command_clamps_only_if_asked_and_names_the_tensor_once(tmp_path):
    source, target = tmp_path / "in.onnx", tmp_path / "out.onnx"
    fastonnx.save(adding(Tensor(np.full(5_000_000, 1e6, np.float32))), source)
    command = "convert", source, target, "--precision", "FP16"
    assert run(*command).err.startswith("checked on")
    assert weight_of(fastonnx.load(target)).dtype is DataType.FLOAT
    assert "--precision" in run(*command[:3], "--on-overflow", "warn", status=2).err
    assert run(*command, "--on-overflow", "warn").err.count('"w"') == 1
    assert weight_of(fastonnx.load(target)).dtype is DataType.FLOAT16
    assert "bfloat16" in run("convert", source, target, "--precision", "int8", status=2).err


@pytest.mark.parametrize("half", [DataType.FLOAT16, DataType.BFLOAT16])
@pytest.mark.parametrize(("number", "bits"), [(1e-45, 1), (-1e-42, 0x8001), (-0.0, 0x8000)])
def test_a_scalar_that_is_not_zero_does_not_become_zero(half, number, bits):
    found = TensorConverter(half, "error")(Tensor(np.float32(number)), "eps")
    assert int.from_bytes(found.tobytes(), "little") == bits


def test_a_weight_that_fitted_when_it_was_measured_is_not_clamped_later():
    results = iter([VALUES, VALUES * 1e6])
    half = set_precision(adding(Tensor.lazy(results.__next__, np.float32, VALUES.shape)), "float16")
    with raises_code(Code.VALUE_OUT_OF_RANGE, '"w"'):
        weight_of(half).numpy()


def test_weights_that_are_also_inputs_are_reported_or_halved(tmp_path):
    source, target = tmp_path / "in.onnx", tmp_path / "out.onnx"
    model = parsed("g (float[n] x, float[n] w) => (float[n] y) { y = Add(x, w) }")
    fastonnx.save(with_graph(model, initializers=[Tensor(VALUES, "w")]), source)
    command = "convert", source, target, "--precision", "float16"
    assert "1 of the initializers stay in float32" in run(*command).err
    assert "initializers" not in run(*command, "--no-keep-io").err
    assert weight_of(fastonnx.load(target)).dtype is DataType.FLOAT16
