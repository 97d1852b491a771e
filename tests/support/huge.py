"""Models of any size whose weights are holes in sparse files, and pipes that carry files."""

import ctypes
import subprocess
from contextlib import contextmanager

from onnx import TensorProto, helper

from tests.support import models
from tests.support.wire import DELIMITED, field, tag, varint


def nested(numbers, parts):
    """Wrap parts in delimited fields, outermost first. A part is bytes, or a count of zeros."""
    for number in reversed(numbers):
        size = sum(part if isinstance(part, int) else len(part) for part in parts)
        parts = [tag(number, DELIMITED) + varint(size), *parts]
    return parts


def zeros(name, count, data_field=9):
    """Return the parts of a tensor of `count` float zeros, with its fields in a writer's order."""
    fields = {8: [field(8, name)], data_field: nested([data_field], [4 * count])}
    return [field(1, count) + field(2, 1), *(p for key in sorted(fields) for p in fields[key])]


def write_sparse(path, graph_parts):
    """Write a model around the parts of its graph, and return the path."""
    with path.open("wb") as file:
        for part in [field(1, 10), *nested([7], graph_parts), field(8, field(2, 20))]:
            if isinstance(part, int):
                file.seek(part, 1)
            else:
                file.write(part)
    return path


def _layers(count, depth):
    return [
        helper.make_node("Mul", [f"v{i}", f"w{i // depth}"], [f"v{i + 1}"])
        for i in range(count * depth)
    ]


def inline_model(path, layers, count, depth=1):
    """Write one file that has `depth` nodes and a weight of `count` floats for each layer."""
    parts = [field(1, node.SerializeToString()) for node in _layers(layers, depth)]
    for i in range(layers):
        parts += nested([5], zeros(f"w{i}", count))
    return write_sparse(path, parts)


def external_model(path, layers, count, depth=1):
    """Write the same graph with its weights in ten data files."""
    weights, sizes = [], {}
    for i in range(layers):
        location = f"{path.stem}-{i % 10}.data"
        keys = {"location": location, "offset": sizes.get(location, 0), "length": 4 * count}
        entries = [{"key": key, "value": str(value)} for key, value in keys.items()]
        weights.append(
            TensorProto(
                name=f"w{i}", dims=[count], data_type=1, data_location=1, external_data=entries
            )
        )
        sizes[location] = keys["offset"] + 4 * count
    for location, size in sizes.items():
        with path.with_name(location).open("wb") as file:
            file.truncate(size)
    return models.write(path, models.model_of(_layers(layers, depth), initializers=weights))


@contextmanager
def piped(path):
    """Give the read end of a pipe into which another process writes a file."""
    with subprocess.Popen(["cat", path], stdout=subprocess.PIPE) as process:
        yield process.stdout


def peak_growth(call):
    """Return by how much resident memory, of any kind, peaks during a call. Linux only."""

    def status(key):
        with open("/proc/self/status") as lines:
            return next(int(line.split()[1]) * 1024 for line in lines if line.startswith(key))

    ctypes.CDLL(None).malloc_trim(0)  # or memory that was freed earlier would be reused unseen
    with open("/proc/self/clear_refs", "w") as control:
        control.write("5")  # resets the peak
    before = status("VmRSS")
    call()
    return status("VmHWM") - before
