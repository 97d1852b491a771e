"""No command replaces a file that it reads."""

import os
import subprocess

import onnx
import pytest

import fastonnx
from tests.support.commands import FASTONNX, environment, run
from tests.support.saving import as_onnx_reads, ours, weighted


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    fastonnx.save(ours(weighted()), "m.onnx", external_data="data")
    fastonnx.save(ours(weighted()), "inline")
    onnx.save(onnx.load("m.onnx", load_external_data=False), "text.json")
    fastonnx.save_weights(ours(weighted()).graph.initializers, "weights", format="npz")
    (tmp_path / "base").write_text("extends = 'onnx'")
    (tmp_path / "profile").write_text("extends = './base'")
    os.symlink(".", "here")
    os.symlink("inline", "middle")
    os.symlink("middle", "outer")
    os.symlink("data", "soft")
    os.link("data", "hard")
    return tmp_path


def files(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.is_file()}


@pytest.mark.parametrize(
    "command",
    [
        *(f"report m.onnx -o {name}" for name in ("data", "here/data", "soft", "hard")),
        "report m.onnx -o new/../data",
        "report m.onnx --profile profile -o profile",
        "report m.onnx --profile profile -o base",
        "report - --data-dir . -o data",
        "draw here/m.onnx --format dot -o data",
        "draw outer --format dot -o middle",
        "convert m.onnx here/data",
        "convert text.json data",
        "convert inline out.onnx --data-name inline",
        "convert outer out.onnx --data-name middle",
        "convert - out.onnx --data-dir . --data-name data",
        "convert - data --data-dir .",
        "extract m.onnx data --outputs y",
        "weights split m.onnx s.onnx data --format records",
        "weights split m.onnx m.onnx data --format records",
        "weights split m.onnx data w.npz",
        "weights attach m.onnx weights data",
        "weights attach inline weights out.onnx --data-name inline",
    ],
)
def test_an_input_is_not_an_output(folder, command):
    before = files(folder)
    result = run(*command.split(), stdin=before["m.onnx"], status=2)
    assert "choose another name" in result.err
    assert files(folder) == before


@pytest.mark.parametrize("name", ["manifest.json", "part-0.onnx", "part-0.onnx.data"])
def test_a_partition_spares_a_data_file_with_a_name_of_its_own(folder, name):
    fastonnx.save(ours(weighted()), "m.onnx", external_data=name)
    before = files(folder)
    run("partition", "m.onnx", ".", "--max-weights", "1MB", "--force", status=2)
    assert files(folder) == before


@pytest.mark.parametrize("source", ["m.onnx", "here/m.onnx", "-"])
def test_a_model_and_its_data_may_be_written_over_themselves(folder, source):
    options = "--data-dir", ".", "--data-name", "data", "--size-threshold", "2000"
    run("convert", source, "m.onnx", *options, stdin=files(folder)["m.onnx"])
    assert as_onnx_reads("m.onnx") == weighted()


def test_a_file_on_standard_input_is_an_input(folder):
    with open("inline", "rb") as file:
        command = [*FASTONNX, "report", "-", "-o", "inline"]
        done = subprocess.run(command, stdin=file, env=environment(), capture_output=True)
    assert done.returncode == 2
    assert as_onnx_reads("inline") == weighted()


@pytest.mark.parametrize("command", ["convert", "report -o"])
def test_an_open_input_is_not_written_through_its_descriptor(folder, command):
    name, *options = command.split()
    with open("inline", "rb") as file:
        run(name, "inline", *options, f"/dev/fd/{file.fileno()}", status=2)
    assert as_onnx_reads("inline") == weighted()
