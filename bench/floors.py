"""The least that each job could cost: the same pages, bytes or objects, with no ONNX in it."""

import marshal
import mmap
import os
from itertools import pairwise

import numpy as np

import fastonnx
from bench.jobs import read_bytes
from fastonnx._core.memory.buffers import Block, borrow
from fastonnx._core.wire.kernels import to_halves
from fastonnx._core.wire.output import start_flush

NEAR_FLOOR = "3 times the floor"
"""The target of a job that has little left to gain."""

_PAYLOAD = 512  # a smaller tensor shares its page with the structure
_PIECE, _BATCH = 1 << 19, 8 << 20  # one stays in the CPU's cache, and one keeps the disk busy


class Floors:
    """Jobs that stand beside those in `bench.jobs`, prepared for one file."""

    def __init__(self, path):
        graph = fastonnx.load(path).graph
        entries = fastonnx.scan(path).tensors
        self._entries = marshal.dumps([(t.name, int(t.dtype), *t[2:]) for t in entries])
        places = [(t.offset, t.length) for t in entries if t.offset]
        large = sorted((start, start + size) for start, size in places if size >= _PAYLOAD)
        edges = pairwise([(0, 0), *large, (os.path.getsize(path), 0)])
        self._gaps = [(end, start - end) for (_, end), (start, _) in edges]
        tensors = graph.initializers.values()
        self._arrays = [(t.shape, t.dtype.numpy()) for t in tensors]
        self._nbytes = sum(t.nbytes for t in tensors)
        rows = [(n.op_type, n.name, n.inputs, n.outputs) for n in graph.nodes]
        self._nodes = marshal.dumps(rows)
        values = [[(k, _plain(a.value)) for k, a in n.attributes.items()] for n in graph.nodes]
        self._attributes = marshal.dumps(values)

    def load(self, path):
        """Read the bytes between the weights."""
        with open(path, "rb", buffering=0) as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_RANDOM)
            for offset, size in self._gaps:
                os.pread(file.fileno(), size, offset)

    def arrays(self, path):
        """That, and make as many views."""
        self.load(path)
        data = _mapped(path)
        return [np.ndarray(shape, dtype, data) for shape, dtype in self._arrays]

    def read(self, path):
        """Map the file, and pass over as many bytes."""
        read_bytes([np.frombuffer(_mapped(path), np.uint8, self._nbytes)])

    def scan(self, path):
        """Read the structure, and have `marshal` make a row for each tensor."""
        self.load(path)
        marshal.loads(self._entries)

    def walk(self, path):
        """Read the structure, and have `marshal` make the same strings and tuples."""
        self.load(path)
        for _ in marshal.loads(self._nodes):
            pass

    def attributes(self, path):
        self.walk(path)
        for _ in marshal.loads(self._attributes):
            pass


def decoding(path, nbytes):
    """Pass over a file's bytes, and fill an array of the decoded size."""
    read_bytes([np.frombuffer(_mapped(path), np.uint8)])
    return np.full(nbytes, 1, np.uint8)


def rewriting(source, target, size, halved=0):
    """Write and sync `size` bytes of a file. The first `halved` are made from twice as many."""
    buffer, done = memoryview(bytearray(_PIECE)), 0
    with open(source, "rb", buffering=0) as old, open(target, "wb", buffering=0) as new:
        while done < size:
            piece = buffer[: old.readinto(buffer)]
            if not piece:  # the new file is the larger
                old.seek(0)
            elif done < halved:
                to_halves(borrow(piece[: len(piece) & ~3]), halves := Block(), False)
                piece = memoryview(halves.seal())
            before, done = done, done + new.write(piece[: size - done])
            if done // _BATCH > before // _BATCH:
                start_flush(new.fileno())
        os.fsync(new.fileno())


def _mapped(path):
    with open(path, "rb") as file:
        return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)


def _plain(value):
    return value if isinstance(value, int | float | str) else ()
