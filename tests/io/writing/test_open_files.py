"""Writing over inputs under Windows's rule: an open file is neither replaced nor removed."""

import errno
import gc
import os
import sys
from pathlib import Path

import onnx
import pytest
from onnx import helper

import fastonnx
from fastonnx import _system
from tests.support.commands import run
from tests.support.errors import raises_code
from tests.support.models import float_value, model_of
from tests.support.saving import as_onnx_reads, contents, names_in, ours, weighted

pytestmark = pytest.mark.skipif(sys.platform == "darwin", reason="needs Windows or /proc")


def refusing_open_files(call):
    def refusing(*paths, **options):
        maps = Path("/proc/self/maps").read_text().splitlines()
        held = {line.split(maxsplit=5)[-1] for line in maps}
        held.update(map(os.path.realpath, Path("/proc/self/fd").iterdir()))
        if not held.isdisjoint(map(os.path.realpath, paths)):
            error = PermissionError(errno.EACCES, "The file is in use", paths[-1])
            error.winerror = 32
            raise error
        return call(*paths, **options)

    return refusing


@pytest.fixture(autouse=True)
def windows(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    if sys.platform != "win32":
        monkeypatch.setattr(_system, "REPLACES_OPEN_FILES", False)
        monkeypatch.setattr(os, "replace", refusing_open_files(os.replace))
        monkeypatch.setattr(os, "unlink", refusing_open_files(os.unlink))
    gc.disable()  # a file must not be closed by luck
    yield
    gc.enable()


@pytest.mark.parametrize("external", [False, True])
@pytest.mark.parametrize(
    "command",
    [
        "convert IN OUT --metadata a=b",
        "convert IN OUT --inline",
        "convert IN OUT --size-threshold 0",
        "convert IN OUT --max-shard-size 8kB",
        "convert IN OUT --precision float16",
        "convert - OUT --data-dir . --size-threshold 0",
        "simplify IN OUT --verify",
        "extract IN OUT --outputs y",
        "merge IN tail.onnx OUT",
        "weights split IN OUT w.safetensors",
        "weights attach IN patch.npz OUT",
    ],
)
def test_a_command_writes_over_its_input_what_it_would_write_elsewhere(command, external):
    fastonnx.save(ours(weighted()), "m.onnx", external_data=external)
    fastonnx.save_weights({"w1": ours(weighted(1)).graph.initializers["w1"]}, "patch.npz")
    ends = [[float_value(name, [2503])] for name in "yz"]
    onnx.save(model_of([helper.make_node("Relu", ["y"], ["z"])], *ends), "tail.onnx")
    stdin = Path("m.onnx").read_bytes()
    for out in ("elsewhere/m.onnx", "m.onnx"):
        run(*command.replace("IN", "m.onnx").replace("OUT", out).split(), stdin=stdin)
    assert as_onnx_reads("m.onnx") == as_onnx_reads("elsewhere/m.onnx")
    left = [name for name in names_in(".") if name.startswith(("m.onnx", "fastonnx-"))]
    assert left == names_in("elsewhere")


def test_a_model_that_is_not_mapped_is_saved_over_and_keeps_its_bytes():
    fastonnx.save(ours(weighted()), "m.onnx", external_data=True)
    model = fastonnx.load("m.onnx", mmap=False)
    fastonnx.save(model, "m.onnx", external_data=True, size_threshold=0)
    assert names_in(".") == ["m.onnx", "m.onnx.data"]
    assert as_onnx_reads("m.onnx") == weighted()
    assert contents(model) == contents(ours(weighted()))


@pytest.mark.parametrize(
    ("name", "external", "refused"),
    [("m.onnx", False, "m.onnx"), ("m.onnx", True, "m.onnx"), ("m.gz", True, "m.data")],
)
def test_saving_over_a_mapped_file_names_the_remedy_and_changes_nothing(name, external, refused):
    data = external and "m.data"
    fastonnx.save(ours(weighted()), name, external_data=data)
    before = {file: Path(file).read_bytes() for file in names_in(".")}
    model = fastonnx.load(name)
    with raises_code("unsupported-feature", f"(?s)replace .{refused}. while.*mmap=False"):
        fastonnx.save(model, name, external_data=data, size_threshold=0)
    assert {file: Path(file).read_bytes() for file in names_in(".")} == before


def test_a_command_names_an_output_that_something_else_holds_open():
    fastonnx.save(ours(weighted()), "m.onnx")
    with open("page.html", "w"):
        error = run("report", "m.onnx", "-o", "page.html", status=1).err
    assert "page.html" in error
    assert error.rstrip().endswith("close the program that uses the file")
    assert names_in(".") == ["m.onnx", "page.html"]
