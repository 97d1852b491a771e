"""The layers: the check of the Cython files that `make lint` runs, and the core's own names."""

import shutil
import sys

import pytest

import fastonnx
from scripts.check_cython_imports import violations
from tests.support.programs import ROOT


@pytest.mark.parametrize(
    ("file", "text", "allowed"),
    [
        ("records/a.pyx", "from fastonnx._core.wire.cursor cimport Field", True),
        ("records/a.pyx", "from fastonnx import _faults  # not model", True),
        ("wire/a.pxd", "from fastonnx._core.schema.table cimport Spec", False),
        ("wire/a.pxi", "from ..schema cimport table", False),
        ("wire/a.pyx", "cimport cython, fastonnx._core.structure.indexer as indexer", False),
        ("checker/a.pxi", "def f():\n    from fastonnx import (\n        limits, model,\n)", False),
        ("checker/a.pyx", "from fastonnx._core.shapes.a cimport b", False),
        ("checker/a.pyx", "from fastonnx import load", False),
        ("unlisted/a.pyx", "from fastonnx._core.wire.cursor cimport Field", False),
    ],
)
def test_a_cython_file_may_import_only_from_lower_layers(tmp_path, file, text, allowed):
    shutil.copy(ROOT / "pyproject.toml", tmp_path)
    path = tmp_path / "fastonnx/_core" / file
    path.parent.mkdir(parents=True)
    path.write_text(text)
    assert len(list(violations(tmp_path))) == (0 if allowed else 1)


def test_the_core_takes_no_module_name_outside_the_package():
    ours = [name for name, module in sys.modules.copy().items() if is_ours(module)]
    assert "fastonnx._core._shared" in ours
    assert [name for name in ours if not name.startswith("fastonnx")] == []


def is_ours(module):
    return str(getattr(module, "__dict__", {}).get("__file__")).startswith(fastonnx.__path__[0])
