import platform
import subprocess
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

from fastonnx import DataType
from fastonnx._core.memory import threads
from fastonnx._core.memory.buffers import borrow
from fastonnx._core.quantizing import kernels
from tests.support.programs import ROOT, require

FLOATS = [np.float32, np.float16, ml_dtypes.bfloat16]


@pytest.fixture(scope="module")
def compared(tmp_path_factory):
    """Give a function that runs the comparison, and returns the kernels' names and their hash."""
    folder = tmp_path_factory.mktemp("kernels")

    def run(machine, *emulator):
        if not (program := folder / machine).exists():
            native = machine == platform.machine()
            compiler = require("cc" if native else f"{machine}-linux-gnu-gcc")
            source = Path(__file__).with_name("blocks_against_portable.c")
            flags = ["-O2", "-ffp-contract=off", "-Wall", "-Wextra", "-Werror", "-static"]
            command = [compiler, *flags, f"-I{ROOT}/fastonnx/_core", source, "-o", program]
            subprocess.run(command, check=True)
        result = subprocess.run([*emulator, program], capture_output=True, text=True)
        assert result.returncode == 0, result.stdout
        return result.stdout.split()

    return run


def test_the_kernels_of_this_cpu_match_the_portable_one(compared):
    assert compared(platform.machine())[:-1] == kernels.available()


@pytest.mark.parametrize(
    ("machine", "cpu", "vectors"),
    [("x86_64", "Haswell", ["avx2"]), ("x86_64", "Nehalem", []), ("aarch64", "max", ["neon"])],
)
def test_other_cpus_give_the_same_bytes(compared, machine, cpu, vectors):
    own_hash = compared(platform.machine())[-1]
    emulator = require(f"qemu-{machine}"), "-cpu", cpu
    assert compared(machine, *emulator) == ["portable", *vectors, own_hash]


def quantized(rows, bits=4, block_size=32, importance=None, is_channel_major=True):
    dtype = DataType.from_numpy(rows.dtype)
    stored = np.ascontiguousarray(rows if is_channel_major else rows.T)
    importance = np.ones(rows.shape[1]) if importance is None else importance
    parts = kernels.quantize_blocks(
        borrow(stored.view("u1")),
        dtype,
        borrow(importance.astype(np.float32)),
        is_channel_major=is_channel_major,
        bits=bits,
        block_size=block_size,
        scale_type=dtype,
    )
    return parts and list(map(bytes, parts))


def restored(rows, bits=4, block_size=32, importance=None):
    def unpacked(data):
        array = np.frombuffer(data, np.uint8)
        array = np.stack([array & 15, array >> 4], -1) if bits == 4 else array
        return array.reshape(len(rows), -1).astype(np.float64)

    codes, scales, zeros = quantized(rows, bits, block_size, importance)
    scales = np.frombuffer(scales, rows.dtype).reshape(len(rows), -1).astype(np.float64)
    blocks = np.arange(rows.shape[1]) // block_size
    return (unpacked(codes)[:, : len(blocks)] - unpacked(zeros)[:, blocks]) * scales[:, blocks]


def gaussian(*shape, dtype=np.float32):
    return np.random.default_rng(0).standard_normal(shape).astype(dtype)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("bits", [4, 8])
def test_every_kernel_thread_count_and_layout_gives_the_same_bytes(monkeypatch, dtype, bits):
    rows = gaussian(300, 1100, dtype=dtype)
    expected = quantized(rows, bits)
    try:
        for count, name in enumerate(kernels.available(), 1):
            kernels.select(name)
            monkeypatch.setattr(threads, "thread_count", lambda count=count: count)
            assert quantized(rows, bits, is_channel_major=count % 2 == 0) == expected
    finally:
        kernels.select(kernels.available()[-1])


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize(("bits", "most"), [(4, 0.95), (8, 1.0)])
def test_the_search_beats_a_grid_over_the_range(dtype, bits, most):
    rows = gaussian(64, 256, dtype=dtype)
    blocks, top = rows.astype(np.float64).reshape(-1, 32), 2**bits - 1
    low, high = blocks.min(1, keepdims=True), blocks.max(1, keepdims=True)
    step = ((high - low) / top).astype(dtype).astype(np.float64)
    zero = np.rint(-low / step)
    plain = (np.clip(np.rint(blocks / step) + zero, 0, top) - zero) * step
    error = np.linalg.norm(restored(rows, bits).reshape(-1, 32) - blocks)
    assert error < most * np.linalg.norm(plain - blocks)


def test_important_weights_are_rounded_more_truly():
    rows, importance = gaussian(200, 64), np.where(np.arange(64) % 16, 0.001, 1)
    plain, weighted = ((restored(rows, importance=w) - rows)[:, ::16] for w in (None, importance))
    assert np.linalg.norm(weighted) < 0.6 * np.linalg.norm(plain)


@pytest.mark.parametrize("factor", [1e-25, 1e-8, 1e8, 1e36])
@pytest.mark.parametrize("block_size", [16, 256])
def test_any_magnitude_and_a_short_last_block_keep_their_precision(factor, block_size):
    rows = gaussian(5, 275) * np.float32(factor)
    rows[1], rows[2], rows[3] = 0, abs(rows[2]), -factor
    errors = abs(restored(rows, 8, block_size) - rows)
    assert errors.max() < 0.02 * factor
    assert not errors[1].any()


@pytest.mark.parametrize("dtype", FLOATS)
def test_a_weight_that_no_scale_fits_is_refused(dtype):
    for bad in np.nan, np.inf, -np.inf, ml_dtypes.finfo(dtype).min:
        rows = gaussian(20, 40, dtype=dtype)
        rows[19, 39] = bad
        assert quantized(rows) is None
