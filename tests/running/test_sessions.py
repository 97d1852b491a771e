import gc

import numpy as np
import onnx
import onnxruntime
import pytest

import fastonnx
from fastonnx import interop
from fastonnx.io.writing import layout
from fastonnx.running import sessions
from tests.support import models
from tests.support.corpus import real_model
from tests.support.weighted import SIZE, assert_runs_like, weights_everywhere


def test_minilm_runs_as_from_its_file():
    path, ids = real_model("minilm-quantized"), np.array([[101, 7592, 2088, 102]])
    feed = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": 0 * ids}
    np.testing.assert_array_equal(
        interop.inference_session(fastonnx.load(path)).run(None, feed),
        onnxruntime.InferenceSession(path).run(None, feed),
    )


def test_weights_of_all_graphs_are_lent_rather_than_serialised():
    proto = weights_everywhere()
    session = interop.inference_session(interop.from_onnx(proto))
    assert_runs_like(session, proto)
    assert len(session._model_bytes) < 2 * 4 * SIZE  # the function's constant alone is inline


def test_external_data_needs_no_working_directory(tmp_path):
    path = tmp_path / "model.onnx"
    onnx.save(weights_everywhere(), path, save_as_external_data=True, convert_attribute=True)
    assert_runs_like(interop.inference_session(fastonnx.load(path)), weights_everywhere())


def test_typed_and_lazy_weights_outlive_the_model_for_set_providers():
    builder = fastonnx.GraphBuilder()
    typed = interop.from_onnx(models.typed_tensor(np.arange(900, dtype=np.int32).reshape(3, -1)))
    lazy = fastonnx.Tensor.lazy(lambda: np.full((3, 300), 7, np.int32), "int32", [3, 300])
    builder.output(builder.op("Add", [typed, lazy]))
    session = interop.inference_session(builder.model())
    del builder, typed, lazy
    gc.collect()
    session.set_providers(["CPUExecutionProvider"])
    np.testing.assert_array_equal(session.run(None, {})[0].ravel(), np.arange(900) + 7)


def test_the_callers_options_apply_and_still_suit_a_model_on_disk(tmp_path):
    proto, options = weights_everywhere(), onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = interop.inference_session(interop.from_onnx(proto), options, ["CPUExecutionProvider"])
    assert session.get_session_options().intra_op_num_threads == 1
    assert_runs_like(session, proto)
    onnx.save(weights_everywhere(), tmp_path / "model.onnx", save_as_external_data=True)
    assert_runs_like(onnxruntime.InferenceSession(tmp_path / "model.onnx", options), proto)


@pytest.mark.parametrize("level", ["ORT_DISABLE_ALL", "ORT_ENABLE_ALL"])
def test_one_set_of_options_serves_several_large_models(monkeypatch, level):
    monkeypatch.setattr(layout, "MAX_PROTOBUF_BYTES", 2 * 4 * SIZE)
    proto, options = weights_everywhere(), onnxruntime.SessionOptions()
    options.graph_optimization_level = getattr(onnxruntime.GraphOptimizationLevel, level)
    for _ in range(2):
        assert_runs_like(interop.inference_session(interop.from_onnx(proto), options), proto)


@pytest.mark.parametrize(("in_branch", "side"), [(False, 20), (True, 20), (False, 400)])
def test_a_large_tensor_that_onnxruntime_reads_while_loading_is_not_lent(in_branch, side):
    builder = fastonnx.GraphBuilder(opsets={"": 9})
    values, indices = builder.input("values", shape=[2]), np.arange(side**2).reshape(side, -1) % 4
    graphs = [builder.subgraph(), builder.subgraph()] if in_branch else [builder]
    for graph in graphs:  # at this opset, onnx's inference looks for negative indices
        graph.output(graph.op("OneHot", [indices, 4, values]))
    if in_branch:
        branches = {"then_branch": graphs[0], "else_branch": graphs[1]}
        builder.output(builder.op("If", [True], branches))
    (result,) = interop.inference_session(builder.model()).run(None, {"values": np.float32([0, 1])})
    np.testing.assert_array_equal(result, np.eye(4)[indices])


def test_weights_of_subgraphs_are_lent_at_ir_version_3_too():
    builder = fastonnx.GraphBuilder(opsets={"": 8})
    branches = {"then_branch": builder.subgraph(), "else_branch": builder.subgraph()}
    for value, branch in enumerate(branches.values(), 1):
        branch.output(np.full(999, value, np.float32))
    builder.output(builder.op("If", [builder.input("c", "bool", [])], branches))
    session = interop.inference_session(builder.model(ir_version=3))
    assert [value.name for value in session.get_inputs()] == ["c"]
    assert [session.run(None, {"c": np.array(c)})[0][0] for c in (True, False)] == [1, 2]


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16", "int8"])
def test_weights_too_large_for_a_file_are_lent_as_values(monkeypatch, dtype):
    monkeypatch.setattr(sessions, "_MAX_FILE_BYTES", 0)
    builder = fastonnx.GraphBuilder()
    lazy = fastonnx.Tensor.lazy(lambda: np.full(9000, 7, dtype), dtype, [9000])
    builder.output(builder.op("Cast", [lazy], attributes={"to": fastonnx.DataType.FLOAT}))
    session = interop.inference_session(builder.model())
    gc.collect()
    session.set_providers(["CPUExecutionProvider"])
    np.testing.assert_array_equal(session.run(None, {})[0], np.full(9000, 7))


@pytest.mark.unsanitized
def test_a_weight_above_2_gib_runs():
    table = np.zeros((1 << 19, 1025), np.float32)
    table[-1] = np.arange(1025)
    builder = fastonnx.GraphBuilder()
    rows = builder.input("rows", "int64", [1])
    builder.output(builder.op("Gather", [fastonnx.Tensor(table, "table"), rows]))
    (found,) = interop.inference_session(builder.model()).run(None, {"rows": np.array([-1])})
    np.testing.assert_array_equal(found, table[-1:])


@pytest.mark.parametrize("max_file_bytes", [0, 1 << 31])
@pytest.mark.parametrize("own_options", [False, True])
def test_lazy_weights_may_all_be_computed_into_one_array(monkeypatch, max_file_bytes, own_options):
    monkeypatch.setattr(sessions, "_MAX_FILE_BYTES", max_file_bytes)
    builder, buffer = fastonnx.GraphBuilder(), np.zeros(9000, np.float32)
    fills = [lambda value=value: buffer.fill(value) or buffer for value in (1, 2)]
    builder.output(builder.op("Add", [fastonnx.Tensor.lazy(f, "float32", [9000]) for f in fills]))
    options = onnxruntime.SessionOptions() if own_options else None
    assert set(interop.inference_session(builder.model(), options).run(None, {})[0]) == {3}
