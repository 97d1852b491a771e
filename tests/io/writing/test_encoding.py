"""The encoder: unchanged records are copied, and changed ones are written as onnx writes them."""

import io
import struct

import numpy as np
import onnx
import pytest
from hypothesis import given
from hypothesis import strategies as st
from onnx import TensorProto, helper, numpy_helper

import fastonnx
from fastonnx._core.records.encoder import encode
from fastonnx._core.records.walk import replace_all
from fastonnx._core.schema.messages import MESSAGES
from fastonnx._core.wire.output import join
from tests.support import wire
from tests.support.corpus import REAL_MODELS, node_cases, real_model
from tests.support.errors import raises_code
from tests.support.models import DATA_TYPES, all_fields, model_of, random_array, typed_tensor
from tests.support.saving import hollow, ours, outputs, weighted

UNKNOWN = wire.field(900, "future") + wire.field(901, 7) + wire.group(902, wire.field(1, 1))


def rewritten(model):
    return join(encode(model, rewrite=True))


def canonical(data):
    return onnx.load_from_string(data).SerializeToString()


def with_unknown_fields(message):
    for field, value in message.ListFields():
        if field.message_type:
            for child in value if field.is_repeated else [value]:
                with_unknown_fields(child)
    message.MergeFromString(UNKNOWN)
    return message


def test_operator_test_models_round_trip_and_rewrite_to_the_same_bytes():
    for case in node_cases():
        data = case.model.SerializeToString()
        model = fastonnx.load(data)
        assert fastonnx.to_bytes(model) == data, case.name
        assert rewritten(model) == data, case.name


@pytest.mark.parametrize("name", REAL_MODELS)
def test_real_models_round_trip_and_rewrite_as_onnx_does(name):
    data = real_model(name).read_bytes()
    model = fastonnx.load(real_model(name))
    same, as_onnx = fastonnx.to_bytes(model) == data, rewritten(model) == canonical(data)
    assert (same, as_onnx) == (True, True)  # pytest must not try to show the bytes


@pytest.mark.parametrize("mmap", [True, False])
def test_every_field_and_unknown_fields_in_every_record_survive(mmap):
    data = with_unknown_fields(all_fields()).SerializeToString()
    model = fastonnx.load(data, mmap=mmap)
    assert fastonnx.to_bytes(model) == rewritten(model) == data


@pytest.mark.parametrize(
    ("message", "field"),
    [(message, spec.name) for message, specs in MESSAGES.items() for spec in specs.values()],
)
def test_setting_a_field_to_its_own_value_changes_no_byte(message, field):
    data = with_unknown_fields(all_fields()).SerializeToString()
    model = fastonnx.load(data)
    edited = replace_all(model, message, lambda record: record._edit({field: record._get(field)}))
    assert edited is not model
    assert fastonnx.to_bytes(edited) == data


def test_replace_changes_only_what_it_names():
    proto = with_unknown_fields(all_fields())
    proto.ir_version = 3
    model = ours(proto)
    first, second = model.graph.nodes
    raw = model.graph.initializers["raw"].replace(name="größe", shape=(150,))
    graph = model.graph.replace(
        nodes=[first.replace(name="n" * 300, inputs=["", "a"]), second],
        initializers=[raw, *list(model.graph.initializers.values())[1:]],
    )
    edited = model.replace(graph=graph, model_version=-(1 << 63), doc_string="")

    proto.graph.node[0].name = "n" * 300
    proto.graph.node[0].input[:] = ["", "a"]
    proto.graph.initializer[0].name = "größe"
    proto.graph.initializer[0].dims[:] = [150]
    proto.model_version = -(1 << 63)
    proto.ClearField("doc_string")
    assert fastonnx.to_bytes(edited) == proto.SerializeToString()


def _node_with(attribute):
    return wire.model_with_graph(wire.field(1, wire.field(5, attribute)))


_FLOAT = wire.tag(4, wire.FIXED32) + struct.pack("<f", 1.5)
_SIGNALLING_NAN = struct.pack("<I", 0x7FA00001)
ODD_FILES = {
    "two graphs": wire.field(7, wire.field(2, "a")) + wire.model_with_graph(wire.field(10, "b")),
    "fields out of order": wire.model_with_graph(b"") + UNKNOWN + wire.field(2, "late"),
    "padded varints": wire.tag(5, wire.VARINT) + wire.varint(1, 9) + wire.model_with_graph(b""),
    "wrong wire type": wire.field(2, 5) + wire.model_with_graph(b""),
    "packed dims": wire.model_with_tensor(wire.field(1, b"\x02\x03")),
    "loose and packed floats": wire.model_with_tensor(_FLOAT + wire.field(4, bytes(4000)) + _FLOAT),
    "raw_data twice": wire.model_with_tensor(wire.field(9, b"a" * 5000) + wire.field(9, b"")),
    "unknown enum value": wire.model_with_tensor(wire.field(14, 9) + wire.field(8, "t")),
    "large unknown field": wire.model_with_tensor(wire.field(99, bytes(70_000)) + wire.field(2, 1)),
    "large string": _node_with(wire.field(4, b"\xff" * 70_000) + wire.field(1, "s")),
    "not UTF-8": wire.model_with_graph(wire.field(2, b"\xff\xed\xa0\x80")),
    "signalling NaNs": _node_with(
        wire.field(7, _SIGNALLING_NAN * 2) + wire.tag(2, wire.FIXED32) + _SIGNALLING_NAN
    ),
    "oneof set twice": wire.model_with_graph(
        wire.field(11, wire.field(2, wire.field(4, b"") + wire.field(1, wire.field(1, 1))))
    ),
}


@pytest.mark.parametrize("data", ODD_FILES.values(), ids=ODD_FILES)
def test_odd_wire_data_is_copied_as_it_is_and_rewritten_as_onnx_does(data, tmp_path):
    (tmp_path / "odd.onnx").write_bytes(data)
    model = fastonnx.load(tmp_path / "odd.onnx")
    assert fastonnx.to_bytes(model) == data
    assert rewritten(model) == canonical(data)


@pytest.mark.parametrize("data_type", DATA_TYPES)
def test_a_lone_tensor_is_written_as_onnx_writes_it(data_type):
    array = random_array(data_type, (3, 7))
    expected = numpy_helper.from_array(array, "t").SerializeToString()
    assert fastonnx.to_bytes(fastonnx.Tensor(array, "t")) == expected


def test_nesting_too_deep_to_rewrite_is_an_error_and_still_copies():
    data = wire.nested_graphs(50_000)
    model = fastonnx.load(data, limits=fastonnx.Limits(max_depth=50_000))
    assert fastonnx.to_bytes(model) == data
    with raises_code("depth-limit"):
        rewritten(model)


def test_to_bytes_refuses_more_than_protobuf_can_read(tmp_path):
    model = fastonnx.load(hollow(tmp_path, 1, 1 << 31))
    payload = model.graph.initializers["w0"]._payload()
    with raises_code("size-limit", "external_data=True"):
        fastonnx.to_bytes(fastonnx.Tensor.from_bytes(payload.open(), np.uint8, [1 << 31]))


def test_to_bytes_tells_an_onnx_message_from_a_model():
    with pytest.raises(TypeError, match="from_onnx"):
        fastonnx.to_bytes(weighted())


def saved(model, **options):
    file = io.BytesIO()
    fastonnx.save(model, file, **options)
    return file.getvalue()


@given(
    sizes=st.lists(st.tuples(st.integers(1, 5000), st.integers(1, 140), st.booleans()), max_size=6),
    align=st.sampled_from([2, 4, 16, 64, 4096]),
)
def test_align_puts_every_view_on_a_boundary_and_changes_nothing_for_onnx(sizes, align):
    make = {False: numpy_helper.from_array, True: typed_tensor}
    tensors = [
        make[typed](random_array(TensorProto.FLOAT if typed else TensorProto.UINT8, [n]), "t" * k)
        for n, k, typed in sizes
    ]
    inner = helper.make_graph([], "inner", [], [], tensors[::2])
    constants = [helper.make_node("Constant", [], ["c"], value=tensor) for tensor in tensors[1::2]]
    proto = model_of([*constants, helper.make_node("Loop", [], ["y"], body=inner)], [], [], tensors)
    data = saved(ours(proto), align=align)
    assert canonical(data) == proto.SerializeToString()
    start = np.frombuffer(data, np.uint8).ctypes.data
    views = [tensor.numpy(copy=False) for tensor in fastonnx.load(data).all_tensors()]
    assert [(view.ctypes.data - start) % align for view in views] == [0] * 2 * len(sizes)


def test_realigning_replaces_the_padding():
    model = ours(weighted())
    wide = fastonnx.load(saved(model, align=4096))
    assert saved(wide, align=64) == saved(model, align=64)


def test_padding_troubles_neither_checker_nor_onnxruntime():
    proto = weighted()
    data = saved(ours(proto), align=64)
    onnx.checker.check_model(data, full_check=True)
    x = np.ones(1, np.float32)
    np.testing.assert_array_equal(outputs(data, x=x), outputs(proto.SerializeToString(), x=x))
