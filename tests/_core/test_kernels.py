import platform
import subprocess
from pathlib import Path

import numpy as np
import pytest
from onnx import numpy_helper

import fastonnx
from fastonnx._core import kernels
from tests.support import models
from tests.support.oracle import assert_same
from tests.support.programs import ROOT, require


@pytest.mark.parametrize(
    ("machine", "cpu", "expected"),
    [("x86_64", "max", "avx2"), ("x86_64", "Nehalem", "portable"), ("aarch64", "max", "neon")],
)
def test_each_cpu_gets_its_kernels_and_they_match_the_portable_ones(
    tmp_path, machine, cpu, expected
):
    native = machine == platform.machine()
    compiler = require("cc" if native else f"{machine}-linux-gnu-gcc")
    source = Path(__file__).with_name("kernels_against_portable.c")
    flags = ["-O2", "-Wall", "-Wextra", "-Werror", "-static", f"-I{ROOT}/fastonnx/_core"]
    subprocess.run([compiler, *flags, source, "-o", tmp_path / "compare"], check=True)
    runs_here = native and expected == kernels.available()[-1]
    emulator = [] if runs_here else [require(f"qemu-{machine}"), "-cpu", cpu]
    result = subprocess.run([*emulator, tmp_path / "compare"], capture_output=True, text=True)
    assert (result.stdout.strip(), result.returncode) == (expected, 0)


@pytest.fixture(params=kernels.available())
def kernel_set(request):
    kernels.select(request.param)
    yield
    kernels.select(kernels.available()[-1])


@pytest.mark.usefixtures("kernel_set")
@pytest.mark.parametrize("data_type", models.DATA_TYPES)
def test_each_kernel_set_decodes_as_onnx_does(data_type):
    for count in (127, 1000, 40_001):
        array = models.random_array(data_type, (count,))
        if array.dtype.kind in "iu":  # varints of every length
            array = array >> (np.arange(count) % (8 * array.itemsize)).astype(array.dtype)
        for proto in (models.typed_tensor(array), numpy_helper.from_array(array)):
            assert_same(fastonnx.load_tensor(proto.SerializeToString()), proto)
