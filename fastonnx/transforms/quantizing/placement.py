"""Decides which nodes of the main graph run in integers, and which values need a pair for that.

A runtime fuses a node when a DequantizeLinear gives each input, and a QuantizeLinear is the only
reader of the result. Other nodes than layers run in integers only between layers. So the
arithmetic before the first layer and after the last, such as a detector's head, stays exact.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import Any

from fastonnx._core.graph.index import needed_in
from fastonnx._core.schema.dtypes import DataType
from fastonnx.ops.definitions import traits_of
from fastonnx.ops.traits import CLAMPS, HAS_INTEGER_KERNEL, KEEPS_CODES, PROJECTS
from fastonnx.ops.weights import Role
from fastonnx.rewriting.rewriter import Rewriter
from fastonnx.transforms.keeping import Keep
from fastonnx.transforms.quantizing.layers import Layer


class Candidate:
    """A node that could run in integers, with the clamp after it, if there is one.

    Attributes:
        inputs: The values that it would read as codes. They are its first inputs.
        last: The clamp, or else the node itself.
        results: The outputs of `last`.
        layer: Its weight, if it has one.
        may_give_floats: Its integer kernel needs no QuantizeLinear after it.
    """

    def __init__(self, rewriter: Rewriter, node: int, layer: Layer | None) -> None:
        editor, traits = rewriter.editor, traits_of(rewriter.kind(node))
        self.node = self.last = node
        self.layer, self.keeps_codes = layer, bool(traits & KEEPS_CODES)
        self.may_give_floats = layer is not None and Role.PRODUCT in layer.roles
        self.inputs = editor.inputs(node)[: 1 if layer or self.keeps_codes else None]
        result = editor.outputs(node)[0]
        if not self.keeps_codes and rewriter.has_one_reader(result):
            reader, position = editor.uses(result)[0]
            if not editor.is_output(reader) and editor.body(reader) is editor.main:
                is_clamp = position == 0 and traits_of(rewriter.kind(reader)) & CLAMPS
                self.last = reader if is_clamp else node
        self.results = [value for value in editor.outputs(self.last) if value]

    @property
    def paired(self) -> list[int]:
        """The values that must have a pair if it runs in integers."""
        return self.inputs if self.may_give_floats else self.inputs + self.results


def candidates(rewriter: Rewriter, layers: list[Layer], keep: Keep | None) -> list[Candidate]:
    """Return those that the outputs need, in running order."""
    editor, ordered = rewriter.editor, []
    layer_of = {use.node: layer for layer in layers for use in layer.uses}
    for node in needed_in(editor, editor.main, editor.results(editor.main)):
        traits = traits_of(rewriter.kind(node))
        if node in layer_of:
            ordered.append(Candidate(rewriter, node, layer_of[node]))
        elif traits & (HAS_INTEGER_KERNEL | KEEPS_CODES) and not traits & PROJECTS:
            candidate = Candidate(rewriter, node, None)
            are_floats = all(rewriter.dtype(v) in (DataType.FLOAT, 0) for v in candidate.paired)
            is_kept = keep and keep(editor.record(node))
            if are_floats and not is_kept and not _interpolates(rewriter.attributes(node)):
                ordered.append(candidate)
    return ordered


def _interpolates(attributes: Mapping[str, Any]) -> bool:
    return attributes.get("mode") in ("linear", "cubic") or bool(
        attributes.get("extrapolation_value")
    )


def in_integers(ordered: list[Candidate], barred: Collection[int] = ()) -> list[Candidate]:
    """Return the candidates that run in integers, if the values in `barred` can have no pair."""
    free = [c for c in ordered if not any(value in barred for value in c.paired)]
    free = [c for c in free if not c.layer or c.layer.in_integers]
    coded = {c.inputs[0] for c in free if c.layer}
    after_layers = []
    for candidate in free:
        if coded.issuperset(candidate.inputs):
            coded.update(candidate.results)
            after_layers.append(candidate)
    wanted, between_layers = set[int](), []
    for candidate in reversed(after_layers):
        if candidate.layer or not wanted.isdisjoint(candidate.results):
            wanted.update(candidate.inputs)
            between_layers.append(candidate)
    return between_layers[::-1]
