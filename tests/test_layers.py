"""The check of the Cython files' imports, which `make lint` runs."""

import shutil

import pytest

from scripts.check_cython_imports import violations
from tests.support.programs import ROOT


@pytest.mark.parametrize(
    ("file", "text", "allowed"),
    [
        ("records/a.pyx", "from fastonnx._core.wire.cursor cimport Field", True),
        ("records/a.pyx", "from fastonnx import _faults  # not model", True),
        ("wire/a.pxd", "from fastonnx._core.schema.table cimport Spec", False),
        ("wire/a.pxi", "from ..schema cimport table", False),
        ("wire/a.pyx", "cimport cython, fastonnx._core.index.indexer as indexer", False),
        ("rules/a.pxi", "def f():\n    from fastonnx import (\n        limits, model,\n)", False),
        ("rules/a.pyx", "from fastonnx._core.cutting.a cimport b", False),
        ("rules/a.pyx", "from fastonnx import load", False),
        ("unlisted/a.pyx", "from fastonnx._core.wire.cursor cimport Field", False),
    ],
)
def test_a_cython_file_may_import_only_from_lower_layers(tmp_path, file, text, allowed):
    shutil.copy(ROOT / "pyproject.toml", tmp_path)
    path = tmp_path / "fastonnx/_core" / file
    path.parent.mkdir(parents=True)
    path.write_text(text)
    assert len(list(violations(tmp_path))) == (0 if allowed else 1)
