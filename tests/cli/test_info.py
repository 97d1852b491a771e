import shlex
import subprocess

import numpy as np
import onnx
import pytest
from onnx import helper
from rich.cells import cell_len

import fastonnx
from fastonnx._text import printable
from tests.support.commands import FASTONNX, environment, run, run_on_terminal, without_styles
from tests.support.corpus import real_model
from tests.support.models import chain, external_tensor, float_value, model_of, write
from tests.support.names import AWKWARD_NAMES, awkward_model


def screen(*args, **options):
    return without_styles(run_on_terminal("info", *args, **options))


def test_a_pipe_gets_the_facts_that_onnx_finds():
    path = real_model("minilm")
    graph = onnx.load(path).graph
    rows = run("info", path).rows()
    assert ["node_count", str(len(graph.node))] in rows
    assert ["opset", "ai.onnx", "11"] in rows
    assert ["op", "MatMul", str(sum(node.op_type == "MatMul" for node in graph.node))] in rows
    assert [row[1] for row in rows if row[0] == "input"] == [value.name for value in graph.input]
    assert ["output", "last_hidden_state", "FLOAT[batch_size, sequence_length, 384]", "384"] in rows


def test_json_is_the_summary():
    path = real_model("piper")
    assert run("info", path, "--json").json() == fastonnx.scan(path).to_dict()


def test_a_model_through_gzip_and_a_pipe_gives_the_same_facts():
    path = real_model("minilm-quantized")
    line = f"gzip -1 -c < {shlex.quote(str(path))} | gunzip | {shlex.join(FASTONNX)} info -"
    piped = subprocess.check_output(line, shell=True, text=True, env=environment())
    assert piped == run("info", path).out


@pytest.mark.parametrize("columns", [60, 80, 120])
def test_a_real_model_fits_one_screen(columns):
    lines = screen(real_model("kokoro-quantized"), columns=columns).splitlines()
    assert len(lines) <= 32
    assert max(map(cell_len, lines)) <= columns
    assert "Weights   81.2M parameters in 781 tensors, 90.9 MB" in lines


def test_long_lists_are_folded_or_cut_unless_all_is_asked_for(tmp_path):
    names = [f"past.{i}.key" for i in range(30)]
    model = model_of([], map(float_value, names), map(float_value, "abcdefghij"))
    helper.set_model_props(model, dict.fromkeys("klmnopqrs", "text"))
    path = write(tmp_path / "model.onnx", model)
    short, whole = screen(path), screen(path, "--all")
    assert "past.*.key (30)" in short
    assert "and 4 more" in short
    assert "and 3 more" in short
    assert all(name in whole for name in names)
    assert "more" not in whole


def test_a_download_cut_after_the_graph_is_named_as_such(tmp_path):
    model = chain(2)
    model.ClearField("opset_import")
    path = write(tmp_path / "model.onnx", model)
    for said in (run("info", path, status=1).out, screen(path, status=1)):
        assert "no opsets" in said
        assert "cut short" in said


def test_data_files_are_looked_for_beside_the_model_or_in_the_data_dir(tmp_path):
    weight = external_tensor(np.zeros(4, np.float32), "w", "w.bin")
    path = write(tmp_path / "model" / "model.onnx", model_of(initializers=[weight]))
    (tmp_path / "w.bin").write_bytes(bytes(20))
    assert "pass --data-dir" in run("info", path, status=1).out
    rows = run("info", path, "--data-dir", tmp_path).rows()
    assert ["external_file", "w.bin", "ok", "1", "16", "20", "4"] in rows
    assert "ok, 4 B unused" in screen(path, "--data-dir", tmp_path)


@pytest.mark.parametrize("call", ["info --all", "nodes --long", "nodes", "tensors"])
def test_names_print_as_text(tmp_path, call):
    path = write(tmp_path / "model.onnx", awkward_model())
    shown = without_styles(run_on_terminal(*call.split(), path, columns=400))
    for text in (shown, run(*call.split(), path).out):
        assert text.replace("\n", "").replace("\t", "").isprintable()
        assert all(printable(name).removeprefix('"') in text for name in AWKWARD_NAMES)


def test_a_terminal_without_unicode_gets_escapes_and_plain_bars(tmp_path):
    shown = screen(write(tmp_path / "model.onnx", awkward_model()), "-a", PYTHONIOENCODING="ascii")
    assert "\\u540d" in shown
    assert "######" in shown
