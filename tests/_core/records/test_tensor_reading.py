import numpy as np
import pytest
from onnx import TensorProto, numpy_helper

import fastonnx
from fastonnx import DataType
from tests.support import models
from tests.support.errors import raises_code
from tests.support.oracle import assert_same
from tests.support.wire import field


def loaded(**fields):
    return fastonnx.load_tensor(TensorProto(**fields).SerializeToString())


@pytest.mark.parametrize("data_type", models.DATA_TYPES)
@pytest.mark.parametrize("shape", [(), (0,), (2, 0, 3), (1,), (5,), (3, 7), (33, 31)])
def test_every_type_in_every_form(tmp_path, data_type, shape):
    array = models.random_array(data_type, shape)
    raw = numpy_helper.from_array(array, "raw")
    forms = [raw, models.typed_tensor(array, "typed")]
    if data_type != TensorProto.STRING:
        (tmp_path / "data").write_bytes(b"x" + raw.raw_data)
        forms.append(models.external_tensor(array, "external", "data", offset=1))
    proto = models.model_of(initializers=forms)
    model = fastonnx.load(models.write(tmp_path / "model.onnx", proto))
    assert_same(model, proto, tmp_path)
    for tensor in model.all_tensors():
        if data_type == TensorProto.STRING:
            assert tensor.numpy().tolist() == array.tolist()
        else:
            assert tensor.tobytes() == raw.raw_data


@pytest.mark.parametrize("data_type", ["FLOAT", "DOUBLE", "COMPLEX64", "COMPLEX128"])
@pytest.mark.parametrize("store", [numpy_helper.from_array, models.typed_tensor])
@pytest.mark.parametrize("count", [1, 1000])
def test_raw_data_and_packed_floats_are_views(data_type, store, count):
    data = store(models.random_array(DataType[data_type], (count,))).SerializeToString()
    array = fastonnx.load_tensor(data).numpy(copy=False)
    assert np.shares_memory(array, np.frombuffer(data, "u1"))
    with pytest.raises(ValueError, match="WRITEABLE"):
        array.flags.writeable = True


def test_external_data_is_a_view():
    data = bytes(16)
    tensor = models.external_tensor(np.zeros(4, "f"), "w", "data")
    model = models.model_of(initializers=[tensor]).SerializeToString()
    array = fastonnx.load(model, data_dir={"data": data}).graph.initializers["w"].numpy()
    assert np.shares_memory(array, np.frombuffer(data, "u1"))


def test_copy_means_what_it_does_in_numpy():
    view = loaded(data_type=1, dims=[2], float_data=[1, 2])
    decoded = loaded(data_type=7, dims=[2], int64_data=[1, 2])
    for tensor in (view, decoded):
        tensor.numpy(copy=True)[:] = 0
        np.array(tensor)[:] = 0
        assert np.asarray(tensor, np.float16).tolist() == [1, 2]
    for needs_copy in (
        lambda: decoded.numpy(copy=False),
        lambda: np.asarray(view, int, copy=False),
    ):
        with pytest.raises(ValueError, match="copy"):
            needs_copy()


def test_aligned_copies_only_the_views_that_need_it():
    shared = []
    for padding in range(4):
        data = field(8, "x" * padding) + field(1, 4) + field(2, 1) + field(9, bytes(16))
        array = fastonnx.load_tensor(data).numpy(aligned=True)
        assert array.flags.aligned
        assert not array.flags.writeable
        shared.append(np.shares_memory(array, np.frombuffer(data, "u1")))
    assert sum(shared) == 1


@pytest.mark.parametrize(
    ("fields", "sizes"),
    [
        ({"data_type": 1, "dims": [3], "raw_data": bytes(8)}, "needs 12 bytes.* holds 8"),
        ({"data_type": 1, "dims": [3], "raw_data": bytes(16)}, "needs 12 bytes.* holds 16"),
        ({"data_type": 1, "dims": [3], "float_data": [1]}, "needs 12 bytes.* holds 4"),
        ({"data_type": 1, "dims": [1], "int64_data": [1]}, "needs 4 bytes.* holds 0"),
        ({"data_type": 1, "dims": [1], "raw_data": b"", "float_data": [1]}, "raw_data holds 0"),
        ({"data_type": 7, "dims": [3], "int64_data": [-1] * 2}, "needs 3 entries.* holds 2"),
        ({"data_type": 7, "dims": [1 << 58], "int64_data": [1]}, "holds 1"),
        ({"data_type": 22, "dims": [5], "int32_data": [1] * 5}, "needs 3 entries.* holds 5"),
        ({"data_type": 22, "dims": [1 << 50], "raw_data": b"x"}, "holds 1"),
        ({"data_type": 8, "dims": [1 << 40], "string_data": [b""]}, "holds 1"),
    ],
)
def test_a_payload_that_does_not_fit_spoils_only_its_own_tensor(fields, sizes):
    tensors = [TensorProto(name="bad", **fields), numpy_helper.from_array(np.ones(1), "good")]
    graph = fastonnx.load(models.model_of(initializers=tensors).SerializeToString()).graph
    with raises_code("payload-size", sizes) as caught:
        graph.initializers["bad"].numpy()
    assert isinstance(caught.value, fastonnx.InvalidModelError)
    assert caught.value.diagnostic.path == "graph.initializer[0]"
    assert graph.initializers["good"].numpy() == 1


@pytest.mark.parametrize(
    ("fields", "code"),
    [
        ({"data_type": 0}, "missing-dtype"),
        ({"data_type": 99}, "unsupported-dtype"),
        ({"data_type": 1, "dims": [-1], "raw_data": bytes(4)}, "bad-shape"),
        ({"data_type": 1, "dims": [1 << 32, 1 << 32]}, "bad-shape"),
        ({"data_type": 1, "dims": [0, 1 << 62, 1 << 62]}, "bad-shape"),
        ({"data_type": 1, "segment": {}}, "unsupported-feature"),
    ],
)
def test_a_tensor_that_cannot_be_an_array_says_why(fields, code):
    with raises_code(code):
        loaded(**fields).numpy()


def test_a_long_run_is_checked_when_it_is_read():
    tensor = fastonnx.load_tensor(field(2, 7) + field(7, bytes(600) + b"\x80" * 10 + b"\x01"))
    with raises_code("bad-varint"):
        tensor.numpy()


def test_an_unknown_data_type_still_lists():
    tensor = loaded(data_type=99, dims=[3], raw_data=b"abcde")
    assert (tensor.dtype, tensor.dtype.name, tensor.nbytes) == (99, "UNKNOWN_99", 5)


def test_strings_keep_every_byte():
    tensor = loaded(data_type=8, dims=[3], string_data=[b"a\0", b"\xff", b"x" * 70_000])
    assert tensor.numpy().tolist() == ["a\0", "\udcff", "x" * 70_000]
    assert tensor.nbytes == 70_003


def test_typed_values_out_of_range_keep_their_low_bits():
    for data_type in (2, 4, 9, 10, 21, 27):
        proto = TensorProto(data_type=data_type, dims=[2], int32_data=[-1, 65793])
        if data_type == 21:
            del proto.int32_data[0]
        ours = fastonnx.load_tensor(proto.SerializeToString()).numpy()
        assert ours.tobytes() == numpy_helper.to_array(proto).tobytes()


def test_tensors_share_a_shape_only_if_it_is_the_same():
    sizes = [0, 1, 2, 1 << 10, 1 << 15, 1 << 20, 1 << 30, 1 << 60, -1]
    rng = np.random.default_rng(0)
    shapes = [tuple(rng.choice(sizes, rank).tolist()) for rank in [*range(9)] * 300]
    tensors = [TensorProto(name=str(i), data_type=1, dims=dims) for i, dims in enumerate(shapes)]
    data = models.model_of(initializers=tensors).SerializeToString()
    assert [t.shape for t in fastonnx.load(data).graph.initializers.values()] == shapes
    assert [entry.shape for entry in fastonnx.scan(data).tensors] == shapes
