import platform
import subprocess
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from onnx import numpy_helper

import fastonnx
from fastonnx._core.memory.buffers import Block, borrow
from fastonnx._core.wire import kernels
from tests.support import models
from tests.support.oracle import assert_same
from tests.support.programs import ROOT, require


def compared_sets(folder, machine, *emulator):
    """Hold every set of kernels that a CPU runs against the portable one, and name them."""
    compiler = require("cc" if machine == platform.machine() else f"{machine}-linux-gnu-gcc")
    source = Path(__file__).with_name("kernels_against_portable.c")
    flags = ["-O2", "-Wall", "-Wextra", "-Werror", "-static", f"-I{ROOT}/fastonnx/_core"]
    subprocess.run([compiler, *flags, source, "-o", folder / "compare"], check=True)
    result = subprocess.run([*emulator, folder / "compare"], capture_output=True, text=True)
    assert result.returncode == 0, result.stdout
    return result.stdout.split()


def test_the_kernels_of_this_cpu_match_the_portable_ones(tmp_path):
    assert compared_sets(tmp_path, platform.machine()) == kernels.available()


# qemu has no AVX-512, so those kernels are tested only where the CPU has it.
@pytest.mark.parametrize(
    ("machine", "cpu", "vectors"),
    [("x86_64", "Haswell", ["avx2"]), ("x86_64", "Nehalem", []), ("aarch64", "max", ["neon"])],
)
def test_other_cpus_get_their_kernels_and_they_match_too(tmp_path, machine, cpu, vectors):
    emulator = require(f"qemu-{machine}"), "-cpu", cpu
    assert compared_sets(tmp_path, machine, *emulator) == ["portable", *vectors]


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


@pytest.mark.usefixtures("kernel_set")
@pytest.mark.parametrize("half", [np.float16, ml_dtypes.bfloat16])
@np.errstate(all="ignore")
def test_each_kernel_set_rounds_as_numpy_does_but_clamps(half):
    brain, out = half is not np.float16, Block()
    halves = np.arange(1 << 16, dtype=np.uint16).view(half)
    kernels.from_halves(borrow(halves.view("u1")), out, brain)
    assert_same_floats(np.frombuffer(out.seal(), np.float32), halves.astype(np.float32))

    # Every tie of either type, with its neighbours.
    ties = np.arange(1 << 20, dtype=np.uint32) << 12
    floats = np.concatenate([ties - 1, ties, ties + 1]).view(np.float32)
    expected = floats.astype(half)
    over = np.isinf(expected) & np.isfinite(floats)
    expected[over] = np.copysign(float(ml_dtypes.finfo(half).max), floats[over])
    assert kernels.to_halves(borrow(floats), out, brain) == over.sum() > 0
    assert_same_floats(np.frombuffer(out.seal(), half), expected)


def assert_same_floats(found, expected):
    numbers, bits = ~np.isnan(expected), f"u{found.itemsize}"
    assert np.array_equal(~np.isnan(found), numbers)
    assert np.array_equal(found.view(bits)[numbers], expected.view(bits)[numbers])
