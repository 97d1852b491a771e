"""Small models from a line of text, with inputs for them."""

import numpy as np

from tests.support.graphs import parsed

SIZES = ({"n": 5, "m": 6}, {"n": 1, "m": 7}, {"n": 4, "m": 4})


def model_at(opset, inputs, nodes, weights="", outputs="float[] y"):
    header = f'<ir_version: 10, opset_import: ["": {opset}]>'
    return parsed(f"g ({inputs}) => ({outputs}) <{weights}> {{ {nodes} }}", header)


def feeds_for(model, sizes, **given):
    """Return small random numbers of both signs for each input that is not given."""
    random, feeds = np.random.default_rng(0), {}
    for info in model.graph.inputs:
        dtype, shape = info.dtype.numpy(), [sizes.get(size, size) for size in info.shape or ()]
        numbers = given.get(info.name, random.uniform(-3, 3, shape))
        feeds[info.name] = np.asarray(numbers > 0 if dtype.kind == "b" else numbers).astype(dtype)
    return feeds
