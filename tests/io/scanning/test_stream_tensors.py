"""Which payloads a stream keeps, and the memory that it takes."""

from collections import deque

import numpy as np
import pytest
from onnx import helper, numpy_helper

import fastonnx
from fastonnx import DataType
from tests.support import huge, models
from tests.support.errors import raises_code
from tests.support.events import decode, values
from tests.support.programs import run_python
from tests.support.wire import field, model_with_graph, model_with_tensor

MB = 1 << 20


def _model(store):
    """Return a model with a `keep` and a `drop` tensor in each kind of place."""

    def pair(place, dtype):
        array = np.arange(300, dtype=dtype).reshape(3, 100)
        return [store(array, f"{fate}-{place}") for fate in ("keep", "drop")]

    branch = helper.make_graph([], "branch", [], [], pair("branch", "i8"))
    nodes = [helper.make_node("Constant", [], [t.name], value=t) for t in pair("constant", "f8")]
    nodes.append(helper.make_node("If", [], [], then_branch=branch))
    return models.model_of(nodes, initializers=pair("main", "f4")).SerializeToString()


def _tensors(events):
    graph = fastonnx.Graph(nodes=values(events, "node"), initializers=values(events, "initializer"))
    return list(graph.all_tensors())


@pytest.mark.parametrize("size", [1, 7, 1 << 16])
@pytest.mark.parametrize("store", [numpy_helper.from_array, models.typed_tensor])
def test_a_predicate_is_asked_once_for_each_tensor_at_any_depth(store, size):
    asked = []

    def predicate(name, dtype, shape):
        asked.append((name, dtype, shape))
        return name.startswith("keep")

    tensors = _tensors(decode(_model(store), size, tensors=predicate))
    assert asked == [(t.name, t.dtype, (3, 100)) for t in tensors]
    assert len(asked) == 6
    for tensor in tensors:
        if tensor.name.startswith("keep"):
            assert tensor.numpy().ravel().tolist() == list(range(300))
        else:
            with raises_code("payload-skipped", tensor.name):
                tensor.numpy()


def test_a_predicate_sees_a_shape_that_follows_the_data():
    data = model_with_tensor(field(2, 1) + field(9, bytes(8)) + field(1, 2) + field(8, "late"))
    events = decode(data, 1, tensors=lambda *seen: seen == ("late", DataType.FLOAT, (2,)))
    assert values(events, "initializer")[0].numpy().tolist() == [0, 0]


def test_even_the_smallest_payload_is_skipped_and_its_tensor_still_described():
    weight = numpy_helper.from_array(np.int8([5]), "w")
    data = models.model_of(initializers=[weight]).SerializeToString()
    (tensor,) = values(decode(data, 4, tensors=False), "initializer")
    assert (tensor.name, tensor.dtype, tensor.shape, tensor.nbytes) == ("w", DataType.INT8, (1,), 1)
    for read in (tensor.numpy, tensor.tobytes, lambda: fastonnx.to_bytes(tensor)):
        with raises_code("payload-skipped"):
            read()


def test_each_tensor_is_a_view_of_an_aligned_buffer_of_its_own():
    for tensor in _tensors(decode(_model(numpy_helper.from_array), 1000)):
        assert tensor.numpy(copy=False).ctypes.data % 64 == 0


def test_a_long_attribute_string_is_skipped_only_with_all_tensors():
    blob = "x" * 100_000
    data = models.model_of([helper.make_node("Op", [], [], blob=blob)]).SerializeToString()

    def read(tensors):
        return values(decode(data, 999, tensors=tensors), "node")[0].attributes["blob"].value

    assert read(True) == read(lambda *description: False) == blob
    with raises_code("payload-skipped"):
        read(False)


def test_a_long_unknown_field_gives_no_event():
    data = field(99, bytes(MB)) + model_with_graph(field(99, bytes(MB)) + field(2, "after"))
    assert [event.value for event in decode(data, 999)] == [10, "after", ("", 20)]


def test_an_error_in_the_predicate_reaches_the_caller():
    with pytest.raises(ZeroDivisionError):
        decode(_model(numpy_helper.from_array), 100, tensors=lambda *description: 1 / 0)


def test_a_list_of_names_is_no_predicate():
    with pytest.raises(TypeError, match="function of name, dtype and shape"):
        fastonnx.stream(b"", tensors=["w"])


def _growth(path, tensors):
    with huge.piped(path) as pipe:
        return huge.peak_growth(lambda: deque(fastonnx.stream(pipe, tensors=tensors), 0))


def _each(numbers, count, size, data_field=9):
    weight = huge.zeros("w", size // 4, data_field)
    return huge.nested(numbers, weight) * count


PLACES = {
    "initializers": _each([5], 2, 64 * MB),
    "constants": _each([1, 5, 5], 2, 64 * MB),
    "branch": huge.nested([1, 5, 6], _each([5], 2, 64 * MB)),
    "typed-in-branch": huge.nested([1, 5, 6], _each([5], 32, 4 * MB, data_field=4)),
}


@pytest.mark.parametrize("tensors", [False, lambda *description: False], ids=["off", "declined"])
@pytest.mark.parametrize("place", PLACES)
@pytest.mark.unsanitized
def test_skipped_weights_take_no_memory_wherever_they_sit(tmp_path, place, tensors):
    assert _growth(huge.write_sparse(tmp_path / "model.onnx", PLACES[place]), tensors) < 32 * MB


@pytest.mark.unsanitized
def test_memory_follows_the_largest_record(tmp_path):
    path = huge.write_sparse(tmp_path / "model.onnx", _each([5], 4, 64 * MB))
    # In a process of its own, as the heap that other tests leave behind raises the peak.
    script = """
        import sys
        from tests.io.scanning.test_stream_tensors import _growth
        print(_growth(sys.argv[1], True))
    """
    assert 60 * MB < int(run_python(script, path)) < 80 * MB


@pytest.mark.unsanitized
def test_memory_does_not_follow_the_number_of_nodes(tmp_path):
    node = field(1, field(4, "Relu") + field(6, "x" * 500))
    path = huge.write_sparse(tmp_path / "model.onnx", [node * 100_000])
    # The process may grow for another cause, but the stream's own growth would come every time.
    assert min(_growth(path, True) for _ in range(3)) < 8 * MB


@pytest.mark.parametrize("size", [1, 1 << 16])
def test_a_predicate_waits_for_an_initializer_whose_name_follows_its_data(size):
    data = model_with_tensor(field(1, 2) + field(2, 2) + field(9, b"ab") + field(8, "w"))
    events = decode(data, size, tensors=lambda name, dtype, shape: name == "w")
    assert [tensor.tobytes() for tensor in values(events, "initializer")] == [b"ab"]
