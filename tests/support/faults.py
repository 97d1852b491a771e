"""Puts one seeded fault into a real model that has been simplified and renamed."""

from functools import cache
from typing import NamedTuple

import numpy as np

import fastonnx
from fastonnx import Attribute, Tensor
from tests.support.exports import EXPORTS
from tests.support.graphs import with_graph
from tests.support.wheel_models import WHEEL_MODELS

_ATTRIBUTE_CHANGES = {
    "alpha": lambda alpha: alpha * 1.5,
    "epsilon": lambda _: 0.1,
    "axis": lambda axis: axis - 1,
    "perm": lambda order: (*order[:-2], order[-1], order[-2]),
    "pads": lambda pads: (
        0,
        *pads[1 : len(pads) // 2],
        pads[0] + pads[len(pads) // 2],
        *pads[len(pads) // 2 + 1 :],
    ),
}
_TRIES = 12


class Faulty(NamedTuple):
    result: fastonnx.RunDiff
    guilty: str
    """The name of the node that was changed."""


def disguised(model):
    """Return a model with new names for all its nodes and inner values."""
    graph = model.graph
    edge = {info.name for info in (*graph.inputs, *graph.outputs)}
    inner = [*graph.initializers, *(name for node in graph.nodes for name in node.outputs)]
    names = {name: f"value{i}" for i, name in enumerate(inner) if name and name not in edge}
    model = fastonnx.rename_values(model, names)
    nodes = [node.replace(name=f"node{i}") for i, node in enumerate(model.graph.nodes)]
    return with_graph(model, nodes=nodes, value_info=())


@cache
def _subject(name, transform):
    source = WHEEL_MODELS.get(name) or EXPORTS[name]
    model = fastonnx.load(source.path)
    return model, disguised(transform(model)), source.feeds()


def _own_weights(model, node):
    weights = (model.graph.initializers.get(name) for name in node.inputs)
    return [w for w in weights if w is not None and "FLOAT" in w.dtype.name and w.size > 8]


def _with_weight(model, node, change):
    if not (weights := _own_weights(model, node)):
        return None
    inputs = ["changed" if name == weights[0].name else name for name in node.inputs]
    return node.replace(inputs=inputs), [Tensor(change(weights[0].numpy(copy=True)), "changed")]


def damaged_weight(model, node, random):
    def damage(array):
        hit = random.random(array.shape) < random.choice([0.02, 0.2, 1])
        return (array + hit * random.normal(0, array.std() + 1e-3, array.shape)).astype(array.dtype)

    return _with_weight(model, node, damage)


def overflow(model, node, random):
    return _with_weight(
        model, node, lambda array: array / (np.abs(array).max() + 1e-9) * np.float32(3e38)
    )


def changed_attribute(model, node, random):
    for name, change in _ATTRIBUTE_CHANGES.items():
        if name in node.attributes and change(old := node.attributes[name].value) != old:
            changed = {**node.attributes, name: Attribute(name, change(old))}
            return node.replace(attributes=changed.values()), []
    return None


def swapped_inputs(model, node, random):
    if node.op_type not in ("Sub", "Div", "Concat", "Pow", "Where") or len(set(node.inputs)) < 2:
        return None
    return node.replace(inputs=[*node.inputs[:-2], node.inputs[-1], node.inputs[-2]]), []


def other_operator(model, node, random):
    others = {"Add": "Sub", "Mul": "Add", "Relu": "Abs", "Sigmoid": "Tanh", "Erf": "Tanh"}
    return (node.replace(op_type=others[node.op_type]), []) if node.op_type in others else None


KINDS = [damaged_weight, changed_attribute, swapped_inputs, overflow, other_operator]


def located_fault(name, kind, seed, transform=fastonnx.simplify, atol=1e-5):
    """Change one node such that an output changes, and locate it. None if no node suits."""
    original, model, feeds = _subject(name, transform)
    random, nodes = np.random.default_rng(seed), list(model.graph.nodes)
    changes = ((i, kind(model, nodes[i], random)) for i in random.permutation(len(nodes)))
    for _, (position, (node, weights)) in zip(
        range(_TRIES), (c for c in changes if c[1]), strict=False
    ):
        faulty = with_graph(
            model,
            nodes=[*nodes[:position], node, *nodes[position + 1 :]],
            initializers=[*model.graph.initializers.values(), *weights],
        )
        result = fastonnx.diff_runs(original, faulty, [feeds], atol=atol, locate=True)
        if not result.equal:
            return Faulty(result, node.name)
    return None
