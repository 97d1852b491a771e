import gzip

import numpy as np
import pytest

import fastonnx
from tests.support.commands import run, run_on_terminal, without_styles
from tests.support.models import chain, external_tensor, model_of, write


@pytest.fixture
def zoo(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write(tmp_path / "zoo/a.onnx", chain(2))
    (tmp_path / "zoo/b.onnx").write_bytes(chain(2).SerializeToString()[:20])
    weight = external_tensor(np.ones(250), "w", "absent.bin")
    write(tmp_path / "zoo/deep/c.onnx", model_of(initializers=[weight], producer_name="maker"))
    (tmp_path / "zoo/deep/d.onnx.gz").write_bytes(gzip.compress(chain(5).SerializeToString()))


def test_each_model_has_a_row_and_a_bad_one_does_not_end_the_run(zoo):
    result = run("scan", "zoo", "absent.onnx", status=1)
    assert result.rows() == [
        ["zoo/a.onnx", "ok", "10", "21", "", "2", "0", "0"],
        ["zoo/b.onnx", "truncated", *[""] * 6],
        ["zoo/deep/c.onnx", "external-missing", "10", "21", "maker", "0", "250", "2000"],
        ["zoo/deep/d.onnx.gz", "ok", "10", "21", "", "5", "0", "0"],
        ["absent.onnx", "read-failed", *[""] * 6],
    ]
    assert "error: zoo/b.onnx: the file ends early" in result.err
    assert "error: absent.onnx: no such file or directory" in result.err


def test_json_lines_hold_a_summary_or_an_error(zoo):
    good, bad = run("scan", "zoo/*.onnx", "--json", status=1).json_lines()
    summary = fastonnx.scan("zoo/a.onnx").to_dict()
    assert good == {"source": "zoo/a.onnx", "summary": summary, "error": None}
    assert (bad["summary"], bad["error"]["code"]) == (None, "truncated")


def test_standard_input_is_one_of_the_sources(zoo):
    rows = run("scan", "zoo/a.onnx", "-", stdin=chain(7).SerializeToString()).rows()
    assert [(row[0], row[5]) for row in rows] == [("zoo/a.onnx", "2"), ("-", "7")]
    assert run("scan", "-", status=1).rows()[0][1] == "empty-file"


def test_a_folder_without_models_is_a_wrong_call(tmp_path):
    assert "no .onnx file" in run("scan", tmp_path, status=2).err


def test_a_terminal_gets_a_table_and_then_the_problems(zoo):
    shown = without_styles(run_on_terminal("scan", "zoo", status=1))
    table, _, problems = shown.partition("4 models, 2.00 kB of weights, 2 with problems\n")
    assert table.splitlines()[-2].split()[:3] == ["zoo/deep/c.onnx", "external-missing", "10"]
    assert problems.count("error: ") == 2
