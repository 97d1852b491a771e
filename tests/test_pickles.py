"""A new pickle names `fastonnx` and no module inside it, so the code is free to move."""

import inspect
import io
import pickle
import subprocess
import sys
import typing

import numpy as np
import pytest

import fastonnx
from tests.released.test_stored import PICKLED, RELEASES
from tests.support import commands, models

FOLDER = RELEASES[-1]
CLASSES = [name for name in fastonnx.__all__ if inspect.isclass(getattr(fastonnx, name))]


def modules_in(data):
    modules = set()

    class Noting(pickle.Unpickler):
        def find_class(self, module, name):
            modules.add(module)
            return super().find_class(module, name)

    Noting(io.BytesIO(data)).load()
    return {module for module in modules if module.startswith("fastonnx")}


@pytest.mark.parametrize("protocol", [2, pickle.HIGHEST_PROTOCOL])
def test_objects_name_only_the_package(protocol):
    for name in PICKLED[FOLDER]:
        value = pickle.loads((FOLDER / f"pickles/{name}.pickle").read_bytes())
        assert modules_in(pickle.dumps(value, protocol)) == {"fastonnx"}, name


def test_an_external_tensor_names_only_the_package(tmp_path):
    array = np.arange(300, dtype="f")
    array.tofile(tmp_path / "data")
    model = models.model_of(initializers=[models.external_tensor(array, "w", "data")])
    tensor = fastonnx.load(models.write(tmp_path / "m.onnx", model)).graph.initializers["w"]
    assert modules_in(pickle.dumps(tensor)) == {"fastonnx"}


@pytest.mark.parametrize("module", [fastonnx, fastonnx.interop])
def test_classes_and_functions_name_only_their_public_module(module):
    for name in module.__all__:
        assert modules_in(pickle.dumps(getattr(module, name))) == {module.__name__}, name


@pytest.mark.parametrize(
    "call", ["scan(path)", "check(path)", "next(stream(path))", "diff(load(path), load(path))"]
)
def test_a_result_names_only_the_package_before_its_class_is_asked_for(call):
    function = call.removeprefix("next(").partition("(")[0]
    program = (
        f"import pickle, sys; from fastonnx import load, {function}; path = sys.argv[1];"
        f"pickle.dump({call}, sys.stdout.buffer)"
    )
    command = [sys.executable, "-c", program, FOLDER / "sharded.onnx"]
    assert modules_in(subprocess.check_output(command, env=commands.environment())) == {"fastonnx"}


def test_the_annotations_of_public_classes_resolve():
    hints = {name: typing.get_type_hints(getattr(fastonnx, name)) for name in CLASSES}
    assert hints["Diagnostic"]["code"] is fastonnx.Code
    assert hints["TensorEntry"]["dtype"] is fastonnx.DataType
    assert hints["Summary"]["inputs"] == tuple[fastonnx.ValueInfo, ...]
