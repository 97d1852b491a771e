"""Every field and every tensor's bits, against onnx."""

import random

import numpy as np
import onnx
import pytest
from google.protobuf.message import DecodeError
from hypothesis import given, settings
from hypothesis import strategies as st

import fastonnx
from tests.support import models, odd
from tests.support.corpus import REAL_MODELS, node_cases, real_model
from tests.support.oracle import assert_same, touch_all
from tests.support.wire import field, model_with_graph

WEIGHTS = {"weights.bin": np.arange(4, dtype="<f4").tobytes()}


@pytest.mark.parametrize("name", REAL_MODELS)
def test_real_models(name):
    assert_same(fastonnx.load(real_model(name)), onnx.load(real_model(name)))


def test_backend_models():
    assert len(node_cases()) == 2228
    for case in node_cases():
        assert_same(fastonnx.load(case.model.SerializeToString()), case.model)


def test_backend_data_tensors():
    count = 0
    for case in node_cases():
        for value in (v for data_set in case.data_sets for side in data_set for v in side):
            if isinstance(value, np.ndarray | np.generic):
                value = onnx.numpy_helper.from_array(np.asarray(value))
            if isinstance(value, onnx.TensorProto):
                assert_same(fastonnx.load_tensor(value.SerializeToString()), value)
                count += 1
    assert count == 7595


def _fields_set(message):
    for spec, value in message.ListFields():
        yield spec.full_name
        if spec.message_type:
            for child in value if spec.is_repeated else [value]:
                yield from _fields_set(child)


@pytest.mark.parametrize("mmap", [True, False])
def test_a_model_that_sets_all_134_fields(tmp_path, mmap):
    proto = models.all_fields()
    assert len(set(_fields_set(proto))) == 134
    (tmp_path / "weights.bin").write_bytes(WEIGHTS["weights.bin"])
    path = models.write(tmp_path / "model.onnx", proto)
    assert_same(fastonnx.load(path, mmap=mmap), proto, tmp_path)


@settings(max_examples=300)
@given(st.integers(0, 1 << 32), st.booleans())
def test_models_encoded_in_odd_but_legal_ways(seed, use_all_fields):
    rng = random.Random(seed)
    data = odd.oddly_encoded(models.all_fields() if use_all_fields else odd.random_model(rng), rng)
    model = fastonnx.load(data)
    assert_same(model, onnx.load_from_string(data))
    assert fastonnx.to_bytes(model) == data


def test_text_that_is_not_utf8_keeps_its_bytes():
    model = fastonnx.load(model_with_graph(field(1, field(1, b"in\xff") + field(3, b"\xed\xa0"))))
    node = model.graph.nodes[0]
    assert (node.inputs, node.name) == (("in\udcff",), "\udced\udca0")


def test_names_are_told_apart_however_alike_they_are():
    names = [f"{'x' * (i % 40)}{i}é"[: 3 + i % 50] for i in range(20_000)]
    nodes = [onnx.helper.make_node("Sum", names[i : i + 10], ["y"]) for i in range(0, 20_000, 10)]
    graph = fastonnx.load(models.model_of(nodes).SerializeToString()).graph
    assert [name for node in graph.nodes for name in node.inputs] == names


def _agrees_with_onnx(data):
    """Load, touch every lazy part, and compare. Return whether the bytes loaded."""
    try:
        proto = onnx.load_from_string(data)
    except DecodeError:
        proto = None
    try:
        model = fastonnx.load(data, data_dir=WEIGHTS)
    except fastonnx.OnnxError as error:
        refusal = error
    else:
        touch_all(model)
        assert_same(model, proto)
        return True
    assert proto is None or not proto.HasField("graph") or refusal.code == "rank-limit"
    assert refusal.diagnostic.offset is not None
    return False


def test_every_prefix_loads_as_in_onnx_or_raises():
    data = models.all_fields().SerializeToString()
    loaded = sum(_agrees_with_onnx(data[:size]) for size in range(len(data) + 1))
    assert loaded == 8  # a cut after the graph, or after any of the seven records behind it


def test_seeded_mutations_load_as_in_onnx_or_raise():
    data, rng = models.all_fields().SerializeToString(), random.Random(1)
    loaded = sum(_agrees_with_onnx(odd.mutated(data, rng)) for _ in range(3000))
    assert 500 < loaded < 2500
