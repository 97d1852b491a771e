"""The command line, as a whole process.

The floor is an interpreter that starts and does nothing.
"""

import compileall
import subprocess
import sys

import pytest

from tests.support.commands import FASTONNX, environment
from tests.support.corpus import REAL_MODELS, real_model
from tests.support.programs import ROOT


@pytest.fixture(scope="module", autouse=True)
def bytecode():
    """Compile the package as an installer does, and as numpy's was."""
    compileall.compile_dir(ROOT / "fastonnx", quiet=1)


def process(*command):
    variables = environment()
    return lambda: subprocess.run(command, env=variables, stdout=subprocess.PIPE, check=True)


@pytest.mark.parametrize("name", REAL_MODELS)
def test_info_into_a_pipe(table, name):
    ours = process(*FASTONNX, "info", real_model(name))
    peers = {"`import numpy`": process(sys.executable, "-c", "import numpy")}
    work, bare = "`fastonnx info` into a pipe", process(sys.executable, "-c", "pass")
    table.compare(work, name, ours, peers, floor=bare, target="4 times the floor")
