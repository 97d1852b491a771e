import ctypes
import os
import random

import numpy as np
import onnx
import pytest
from onnx import TensorProto, numpy_helper

import fastonnx
from fastonnx import DataType, Tensor
from tests.support import models
from tests.support.errors import raises_code

NUMERIC = [code for code in models.DATA_TYPES if code != TensorProto.STRING]


@pytest.mark.parametrize("data_type", models.DATA_TYPES)
@pytest.mark.parametrize("shape", [(), (0, 2), (5,), (3, 7), (41, 9)])
def test_from_numpy_writes_what_onnx_writes(data_type, shape):
    array = models.random_array(data_type, shape)
    for view in (array, array.T, array[::2] if shape else array):
        expected = numpy_helper.from_array(view, "t").SerializeToString()
        assert fastonnx.to_bytes(Tensor.from_numpy(view, "t")) == expected


@pytest.mark.parametrize("dtype", list(DataType)[1:])
def test_a_data_type_may_be_named_as_onnx_or_numpy_names_it(dtype):
    names = {dtype.name, dtype.name.title(), dtype.name.lower(), dtype.numpy().name}
    for name in names - {"float"}:
        assert fastonnx.TensorType(name).dtype is dtype


def test_the_bare_word_float_is_an_error_that_names_both_meanings():
    for make in (
        lambda dtype: Tensor.from_bytes(bytes(8), dtype, [1]),
        fastonnx.TensorType,
        lambda dtype: fastonnx.GraphBuilder(real=dtype).initializer([1], dtype),
    ):
        with pytest.raises(TypeError, match="float32 to ONNX, but float64 to numpy"):
            make("float")
    assert fastonnx.TensorType(float).dtype is DataType.DOUBLE
    with pytest.raises(TypeError, match="'flaot' is not a data type such as float32"):
        fastonnx.TensorType("flaot")


def test_big_endian_arrays_and_other_kinds_of_string_are_converted():
    assert Tensor.from_numpy(np.array([1, 2], ">i2")).tobytes() == b"\1\0\2\0"
    for dtype in ("U2", "S2", object, np.dtypes.StringDType()):
        assert Tensor.from_numpy(np.array(["a", "bc"], dtype)).numpy().tolist() == ["a", "bc"]


@pytest.mark.parametrize("array", [np.array([None]), np.zeros(1, "M8[s]"), np.zeros(1, "i4,i4")])
def test_an_array_that_onnx_cannot_hold_is_refused(array):
    with pytest.raises(TypeError):
        Tensor.from_numpy(array)


def test_a_contiguous_array_is_not_copied():
    array = np.ones((3, 4), np.float16)
    assert np.shares_memory(Tensor.from_numpy(array).numpy(), array)


def test_from_bytes_takes_packed_data_of_the_right_size():
    tensor = Tensor.from_bytes(bytes.fromhex("e1f10f"), DataType.INT4, [5])
    assert tensor.numpy().tolist() == [1, -2, 1, -1, -1]
    with raises_code("payload-size"):
        Tensor.from_bytes(bytes(5), DataType.INT4, [5])


def test_a_lazy_tensor_is_computed_on_each_read_and_at_no_other_time():
    calls = []
    tensor = Tensor.lazy(lambda: calls.append(1) or np.full(2, len(calls), "f"), np.float32, [2])
    renamed = tensor.replace(name="w")
    assert (renamed.nbytes, calls) == (8, [])
    assert [renamed.numpy()[0], renamed.numpy()[0]] == [1, 2]


@pytest.mark.parametrize("result", [np.zeros(2, np.int32), np.zeros((1, 2), np.float32)])
def test_a_lazy_tensor_must_keep_its_promise(result):
    with pytest.raises(ValueError, match="declared as FLOAT"):
        Tensor.lazy(lambda: result, DataType.FLOAT, [2]).numpy()


@pytest.mark.parametrize("data_type", models.DATA_TYPES)
@pytest.mark.parametrize("shape", [(), (0,), (7, 19)])
def test_segments_pass_the_checker_and_join_in_any_order(data_type, shape):
    tensor = Tensor.from_numpy(models.random_array(data_type, shape), "w")
    parts = [small for part in tensor.segments(50) for small in part.segments(17)]
    if data_type != TensorProto.STRING:
        assert max(part.nbytes for part in parts) <= 17
    files = [fastonnx.to_bytes(part) for part in parts]
    for data in files:
        onnx.checker.check_tensor(onnx.load_tensor_from_string(data))
    random.Random(0).shuffle(files)
    joined = Tensor.join(map(fastonnx.load_tensor, files))
    assert fastonnx.to_bytes(joined) == fastonnx.to_bytes(tensor)


def test_segments_that_end_inside_a_byte_join():
    def part(begin, end, data):
        segment = {"begin": begin, "end": end}
        proto = TensorProto(data_type=21, dims=[4], segment=segment, raw_data=data)
        return fastonnx.load_tensor(proto.SerializeToString())

    assert Tensor.join([part(0, 1, b"\x01"), part(1, 4, b"\x32\x04")]).tobytes() == b"\x21\x43"


def test_join_refuses_gaps_overlaps_and_strangers():
    a, b, c = Tensor.from_numpy(np.arange(6, dtype="i4"), "w").segments(8)
    for parts, code, words in [
        ([a, c], "payload-size", "no segment holds elements 2 to 4"),
        ([a, b], "payload-size", "no segment holds elements 4 to 6"),
        ([a, b, b, c], "payload-size", "two segments hold elements 2 to 4"),
        ([a, b, c.replace(name="other")], "bad-shape", '"other"'),
    ]:
        with raises_code(code, words):
            Tensor.join(parts)


@pytest.mark.parametrize("size", [3, 3000])
@pytest.mark.parametrize("kind", ["file", "data file", "bytes", "typed", "array", "lazy"])
def test_a_write_through_dlpack_leaves_the_tensor_as_it_was(tmp_path, kind, size):
    array = np.ones(size, "f")
    tensor = {
        "typed": fastonnx.interop.from_onnx(
            TensorProto(data_type=1, dims=[size], float_data=array)
        ),
        "lazy": Tensor.lazy(lambda: array, DataType.FLOAT, [size]),
    }.get(kind, Tensor.from_numpy(array, "w"))
    if kind in ("file", "data file", "bytes"):
        path = tmp_path / "m.onnx"
        model = fastonnx.load(models.model_of().SerializeToString())
        model = model.replace(graph=model.graph.replace(initializers=[tensor]))
        options = {"external_data": True, "size_threshold": 0} if kind == "data file" else {}
        fastonnx.save(model, path, **options or {"align": 64})
        tensor = fastonnx.load(path.read_bytes() if kind == "bytes" else path).graph.initializers[
            "w"
        ]
    taken = np.from_dlpack(tensor)
    ctypes.memset(taken.ctypes.data, 0, taken.nbytes)  # as PyTorch would, whatever the flags say
    assert (taken.sum(), tensor.numpy().sum(), array.sum()) == (0, size, size)


def test_dlpack_copies_unaligned_memory():
    data = memoryview(np.arange(3, dtype="<f8").tobytes().rjust(25))[1:]
    array = np.from_dlpack(Tensor.from_bytes(data, DataType.DOUBLE, [3]))
    assert array.flags.aligned
    assert array.tolist() == [0, 1, 2]


def is_flagged_as_copied(tensor, copy):
    signature = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    pointer_in = signature(("PyCapsule_GetPointer", ctypes.pythonapi))
    capsule = tensor.__dlpack__(max_version=(1, 0), copy=copy)
    flags = ctypes.c_uint64.from_address(pointer_in(capsule, b"dltensor_versioned") + 24)
    return bool(flags.value & 2)


@pytest.mark.parametrize("dtype", [DataType.INT16, DataType.BFLOAT16])
def test_dlpack_flags_a_copy_or_refuses_to_make_one(dtype):
    aligned = Tensor.from_bytes(np.zeros(2, "u2"), dtype, [2])
    unaligned = Tensor.from_bytes(np.zeros(5, "u1")[1:], dtype, [2])
    typed = fastonnx.interop.from_onnx(TensorProto(data_type=dtype, dims=[1], int32_data=[1]))
    for tensor in (aligned, unaligned, typed):
        assert is_flagged_as_copied(tensor, None)
        assert is_flagged_as_copied(tensor, True)
        with pytest.raises(BufferError, match="needs a copy"):
            tensor.__dlpack__(max_version=(1, 0), copy=False)
    with pytest.raises(BufferError, match="needs a copy"):
        aligned.__dlpack__(copy=False)
    with pytest.raises(BufferError, match="cannot go to device"):
        aligned.__dlpack__(max_version=(1, 0), dl_device=(2, 0))


@pytest.mark.parametrize("data_type", NUMERIC)
def test_torch_takes_every_type_of_eight_bits_or_more(data_type):
    if os.environ.get("CI"):
        import torch
    else:
        torch = pytest.importorskip("torch")
    array = models.random_array(data_type, (2, 3))
    tensor = Tensor.from_numpy(array)
    if tensor.dtype.bitwidth < 8:
        with pytest.raises(BufferError, match="cast"):
            torch.from_dlpack(tensor)
        return
    for taken in (torch.from_dlpack(tensor), torch.from_dlpack(tensor.__dlpack__())):
        assert taken.dtype == getattr(torch, array.dtype.name)
        assert taken.view(torch.uint8).numpy().tobytes() == array.tobytes()


def test_the_constructor_copies_a_writable_array_and_from_numpy_shares_it():
    buffer = np.ones(3, np.float32)
    copied, shared = Tensor(buffer), Tensor.from_numpy(buffer)
    buffer[:] = 0
    assert (copied.numpy().sum(), shared.numpy().sum()) == (3, 0)
