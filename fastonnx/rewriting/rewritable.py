"""Finds the parts of a model that a rewrite may change, and the order in which to visit them."""

from collections.abc import Sequence
from typing import Any

from fastonnx._core.graph.bodies import is_removed
from fastonnx._core.graph.index import Body, Editor, NodeFilter
from fastonnx.ops.definitions import traits_of
from fastonnx.ops.schemas import slot_at
from fastonnx.ops.signatures import Signature
from fastonnx.ops.traits import CONTROL_FLOW


def running_order(model: NodeFilter, roots: Sequence[Body]) -> tuple[list[Body], list[int]]:
    """Return some bodies with those of their control flow, and the nodes of them all.

    A node comes after those that it reads from, and after the nodes of its subgraphs.
    """
    editor = model.editor
    bodies: list[Body] = []
    nodes: list[int] = []
    pending: list[Body | list[int]] = [*reversed(roots)]
    while pending:
        entry = pending.pop()
        if isinstance(entry, list):
            nodes += entry
            continue
        bodies.append(entry)
        order = editor.order_on_demand(entry)
        control_flow = {
            n for n in editor.control_flow_nodes(order) if traits_of(model.kind(n)) & CONTROL_FLOW
        }
        end = len(order)
        for at in reversed(range(end if control_flow else 0)):
            if order[at] in control_flow:
                pending += [order[at:end], *reversed(editor.subgraphs(order[at]))]
                end = at
        pending.append(order[:end])
    return bodies, nodes


def annotated_values(editor: Editor) -> set[int]:
    """Return the values that a quantisation annotation or a node's sharding names."""
    values: set[int] = set()
    for body in editor.bodies:
        if is_removed(editor, body):
            continue
        for note in () if body.is_function else body.record.quantization_annotations:
            names = note.tensor_name, *note.parameters.values()
            values.update(editor.find(body, name) for name in names)
        for node in editor.nodes(body) if editor.root.configurations else ():
            if editor.record(node).device_configurations:
                values.update(editor.inputs(node), editor.outputs(node))
    return values - {0}


def fitting_attributes(editor: Editor, node: int, signature: Signature) -> dict[str, Any] | None:
    """Return a node's attributes with the defaults, or None if it does not fit its signature."""
    schema = signature.schema
    if schema is None or editor.has_references(node):
        return None
    for values, (least, most), slots in (
        (editor.inputs(node), schema.input_range, schema.inputs),
        (editor.outputs(node), schema.output_range, schema.outputs),
    ):
        if not least <= len(values) <= most:
            return None
        for at, value in enumerate(values) if 0 in values else ():
            if not value and slot_at(slots, at).option != "optional":
                return None
    rules, given = schema.attributes, {}
    for name, attribute in editor.attributes(node).items():
        if name not in rules or attribute.type != rules[name].type or attribute.value is None:
            return None
        given[name] = attribute.value
    if any(rule.required and name not in given for name, rule in rules.items()):
        return None
    if signature.switches and signature.odd_switch(editor.attributes(node)):
        return None
    return signature.defaults | given


def has_graph_defaults(function: Body) -> bool:
    """Return whether an attribute's default is a graph, which may read any of the values."""
    defaults = function.record.attribute_defaults.values()
    return any(attribute.type.name.startswith("GRAPH") for attribute in defaults)
