"""Convolutions, pools and Resize with random attributes, against onnxruntime's runs."""

import random

import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper

import fastonnx
from tests.support.truth import observe, wrong

PADDINGS = ["NOTSET", "NOTSET", "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"]


def _some(rng, count, low, high):
    return [rng.randint(low, high) for _ in range(count)]


def _window(rng, rank, dilates=True):
    attributes = {"strides": _some(rng, rank, 1, 4), "auto_pad": rng.choice(PADDINGS)}
    if attributes["auto_pad"] == "NOTSET":
        attributes["pads"] = _some(rng, 2 * rank, 0, 2)
    if dilates and rng.random() < 0.4:
        attributes["dilations"] = _some(rng, rank, 1, 3)
    return attributes


def _conv(rng, rank):
    group = rng.randint(1, 2)
    weights = [
        np.ones((2 * group, 4 // group, *_some(rng, rank, 1, 4)), "f"),
        np.ones(2 * group, "f"),
    ]
    return "Conv", rng.choice([10, 11, 22]), weights, _window(rng, rank) | {"group": group}


def _conv_transpose(rng, rank):
    attributes = _window(rng, rank) | {"group": rng.randint(1, 2)}
    if rng.random() < 0.5:
        attributes["output_padding"] = [rng.randrange(s) for s in attributes["strides"]]
    if rng.random() < 0.2:
        attributes["output_shape"] = _some(rng, rank, 1, 12)
    weight = np.ones((4, 3, *_some(rng, rank, 1, 4)), "f")
    return "ConvTranspose", rng.choice([10, 11, 22]), [weight], attributes


def _pool(rng, rank):
    op_type, opset = rng.choice(["MaxPool", "AveragePool", "LpPool"]), rng.choice([12, 19, 22])
    attributes = _window(rng, rank, dilates=opset > 12 or op_type == "MaxPool")
    if opset > 12 or op_type != "LpPool":
        attributes["ceil_mode"] = rng.randint(0, 1)
    return op_type, opset, [], attributes | {"kernel_shape": _some(rng, rank, 1, 4)}


def _resize(rng, rank):
    axes = {"axes": list(range(2, rank + 2))}
    if rng.random() < 0.4:
        policy = {"keep_aspect_ratio_policy": rng.choice(["stretch", "not_larger", "not_smaller"])}
        return "Resize", 19, [None, None, np.array(_some(rng, rank, 1, 20))], axes | policy
    scales = [rng.choice([0.5, 0.7, 1, 1.5, 2, 1 / 3, 2.3, 0.6, 300]) for _ in range(rank)]
    if rng.random() < 0.5:
        return "Resize", 19, [None, np.array(scales, "f")], axes
    return *rng.choice([("Resize", 10), ("Upsample", 9)]), [np.array([1, 1, *scales], "f")], {}


def _model(op_type, opset, weights, attributes, shape):
    names = ["" if weight is None else f"w{i}" for i, weight in enumerate(weights)]
    graph = helper.make_graph(
        [helper.make_node(op_type, ["x", *names], ["y"], **attributes)],
        "g",
        [helper.make_tensor_value_info("x", TensorProto.FLOAT, shape)],
        [helper.make_tensor_value_info("y", TensorProto.FLOAT, None)],
        [numpy_helper.from_array(w, name) for name, w in zip(names, weights, strict=True) if name],
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=10)


def _window_fits(attributes, sizes):
    """A pool's formula assumes this."""
    rank = len(sizes)
    pads, dilations = (
        attributes.get("pads", [0] * 2 * rank),
        attributes.get("dilations", [1] * rank),
    )
    return attributes.get("auto_pad", "").startswith("SAME") or all(
        sizes[i] + pads[i] + pads[rank + i] > (kernel - 1) * dilations[i]
        for i, kernel in enumerate(attributes.get("kernel_shape", ()))
    )


@pytest.mark.parametrize("draw", [_conv, _conv_transpose, _pool, _resize])
@pytest.mark.parametrize("count", [120, pytest.param(1500, marks=pytest.mark.sweep)])
def test_sizes_are_those_of_a_run_and_exact_unless_a_gap_says_why(draw, count):
    rng, faults, exact = random.Random(count), [], 0
    for _ in range(count):
        sizes = _some(rng, rng.randint(1, 2), 1, 12)
        node = draw(rng, len(sizes))
        free = _model(*node, ["n", 4, *"hw"[: len(sizes)]])
        try:
            observed = observe(free, {"x": np.ones((1, 4, *sizes), "f")})
        except Exception:  # onnxruntime refuses these attributes, or this size
            continue
        for model in [_model(*node, [1, 4, *sizes])] + [free] * _window_fits(node[3], sizes):
            shapes = fastonnx.Shapes(fastonnx.load(model.SerializeToString()))
            found = wrong(shapes, model, observed) + [d.message for d in shapes.diagnostics]
            is_exact = shapes["y"].shape is not None and "unk__" not in str(shapes["y"])
            if not is_exact and not any(
                "onnxruntime" in gap.reason or "float scale" in gap.reason for gap in shapes.gaps
            ):
                found.append(f"{shapes['y']} is not exact")
            exact += is_exact
            faults += [f"{node[:2]} {node[3]} on {sizes}: {fault}" for fault in found]
    assert not faults, "\n".join(faults)
    assert exact > count // 2
