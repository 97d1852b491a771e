"""Real photographs, from the wheel of scikit-image, as inputs for vision models."""

import struct
import zlib
from functools import cache

import numpy as np

from tests.support.wheel_models import unpacked

CALIBRATION = "astronaut", "coffee", "ihc", "grass"
HELD_OUT = "chelsea", "motorcycle_left", "camera", "coins"

_IMAGENET_MEAN, _IMAGENET_DEVIATION = np.array([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])


def crops(names, count, height=224, width=224):
    """Yield `count` seeded parts of each photograph, as ImageNet's models take them."""
    random = np.random.default_rng(0)
    for pixels in map(photo, names):
        for _ in range(count):
            zoom = random.uniform(0.6, 1) * min(len(pixels) / height, pixels.shape[1] / width)
            rows, columns = (
                (random.uniform(0, whole - part * zoom) + zoom * np.arange(part)).astype(int)
                for whole, part in zip(pixels.shape, (height, width), strict=False)
            )
            crop = (pixels[rows][:, columns] / 255 - _IMAGENET_MEAN) / _IMAGENET_DEVIATION
            yield np.ascontiguousarray(crop.transpose(2, 0, 1)[None], np.float32)


@cache
def photo(name):
    """Return the bytes of a grey or RGB picture, as [height, width, 1 or 3]."""
    data = (unpacked("scikit-image==0.25.2", ".png") / f"{name}.png").read_bytes()
    width, height = struct.unpack_from(">II", data, 16)
    stream, offset = b"", 8
    while offset < len(data):
        length, kind = struct.unpack_from(">I4s", data, offset)
        stream += data[offset + 8 : offset + 8 + length] if kind == b"IDAT" else b""
        offset += length + 12
    lines = np.frombuffer(zlib.decompress(stream), np.uint8).reshape(height, -1)
    return _unfiltered(lines[:, 0], lines[:, 1:].reshape(height, width, -1))


def _unfiltered(filters, differences):
    """Add PNG's predictions. Each looks left and up, so a whole diagonal can be done at once."""
    height, width, channels = differences.shape
    pixels = np.zeros((height + 1, width + 1, channels), np.int16)
    for diagonal in range(height + width - 1):
        y = np.arange(max(diagonal - width + 1, 0), min(diagonal + 1, height))
        x = diagonal - y
        left, up, corner = neighbours = np.stack([pixels[y + 1, x], pixels[y, x + 1], pixels[y, x]])
        paeth = abs(neighbours - (left + up - corner)).argmin(axis=0).choose(neighbours)
        predicted = filters[y, None].choose([0, left, up, (left + up) // 2, paeth])
        pixels[y + 1, x + 1] = (differences[y, x] + predicted) % 256
    return pixels[1:, 1:].astype(np.uint8)
