"""Small runnable models with weights, and ways to see what a save left on the disk."""

import os

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

import fastonnx
from tests.support.models import float_value, model_of

_IDS = np.array([[101, 7592, 2088, 102]])
MINILM_FEEDS = {"input_ids": _IDS, "attention_mask": _IDS * 0 + 1, "token_type_ids": _IDS * 0}


def weighted(seed=0, sizes=(300, 1500, 700, 2)):
    """Return a ModelProto that concatenates its input with float weights `w0`, `w1`..."""
    rng = np.random.default_rng(seed)
    weights = [
        numpy_helper.from_array(rng.random(size, np.float32), f"w{i}")
        for i, size in enumerate(sizes)
    ]
    node = helper.make_node("Concat", ["x", *(w.name for w in weights)], ["y"], axis=0)
    return model_of([node], [float_value("x")], [float_value("y", [1 + sum(sizes)])], weights)


def ours(proto):
    return fastonnx.load(proto.SerializeToString())


def as_onnx_reads(path):
    """Return the ModelProto at a path with its data inside, as if it had never been external."""
    proto = onnx.load(path)
    for tensor in proto.graph.initializer:
        tensor.ClearField("data_location")
    return proto


def contents(model):
    """Return the name and the bytes of every tensor."""
    return [(tensor.name, tensor.tobytes()) for tensor in model.all_tensors()]


def names_in(folder):
    return sorted(os.listdir(folder))


def outputs(model, **feeds):
    """Run a model from a path or from bytes in onnxruntime."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    source = model if isinstance(model, bytes) else str(model)
    return onnxruntime.InferenceSession(source, options).run(None, feeds)


def hollow(folder, count, tensor_bytes):
    """Write a model of `count` float weights whose data file is sparse, and return its path."""
    proto = model_of()
    for index in range(count):
        tensor = proto.graph.initializer.add(name=f"w{index}", data_type=1, data_location=1)
        tensor.dims.append(tensor_bytes // 4)
        for key, value in {"location": "hollow.bin", "offset": index * tensor_bytes}.items():
            tensor.external_data.add(key=key, value=str(value))
    with open(folder / "hollow.bin", "wb") as file:
        file.truncate(count * tensor_bytes)
    (folder / "hollow.onnx").write_bytes(proto.SerializeToString())
    return folder / "hollow.onnx"


def sharing(folder, ranges, data=None):
    """Write a model whose float weights lie at (offset, length) in one file, and return its path.

    Its output is the sum of the first element of each. Without `data`, the file is sparse.
    """
    proto = model_of(
        outputs=[float_value("y")], inputs=[helper.make_tensor_value_info("i", 7, [1])]
    )
    for index, (offset, length) in enumerate(ranges):
        tensor = proto.graph.initializer.add(name=f"w{index}", data_type=1, data_location=1)
        tensor.dims.append(length // 4)
        for key, value in {"location": "shared.bin", "offset": offset, "length": length}.items():
            tensor.external_data.add(key=key, value=str(value))
        proto.graph.node.append(helper.make_node("Gather", [tensor.name, "i"], [f"g{index}"]))
    proto.graph.node.append(helper.make_node("Sum", [n.output[0] for n in proto.graph.node], ["y"]))
    with open(folder / "shared.bin", "wb") as file:
        file.write(data) if data else file.truncate(max(map(sum, ranges)))
    (folder / "shared.onnx").write_bytes(proto.SerializeToString())
    return folder / "shared.onnx"
