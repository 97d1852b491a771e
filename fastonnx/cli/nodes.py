"""List a model's nodes, those of subgraphs and functions too.

A pipe gets a line for each node, with tabs between its path, operator, name,
inputs, outputs and bytes of weights. --long adds its attributes, and --shapes
the inferred types of its inputs and of its outputs.
"""

import re
from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from fastonnx._core.graph.index import Index
from fastonnx.analysis.inventory import PlacedNode, operator_name, placed_nodes
from fastonnx.cli.arguments import add_json, add_model, open_outline
from fastonnx.cli.failures import FINE
from fastonnx.cli.listing import add_name, add_order, matcher, natural, ordered, print_total
from fastonnx.cli.values import comma_list
from fastonnx.io.scanning.summary import type_dict
from fastonnx.model.types import Type
from fastonnx.render.attributes import attribute_json, attribute_texts
from fastonnx.render.tables import Column, name_column, print_table, size_column
from fastonnx.render.terminal import Line, Styled, on_terminal, print_json, print_lines
from fastonnx.render.units import human_bytes

EXAMPLES = """
fastonnx nodes model.onnx --op Conv,Gemm --long
fastonnx nodes model.onnx --name layer.0/attention
fastonnx nodes model.onnx --value input_ids
fastonnx nodes model.onnx --op MatMul --shapes
fastonnx nodes model.onnx --sort bytes --top 10
"""

_ORDERS: dict[str, Callable[[PlacedNode], Any]] = {
    "bytes": lambda placed: -placed.weight_bytes,
    "name": lambda placed: natural(placed.node.name),
    "op": lambda placed: operator_name(placed.node),
}


class _TypedValue(NamedTuple):
    name: str
    type: Type | None


class _NodeTypes(NamedTuple):
    """The values of a node, with their types."""

    inputs: list[_TypedValue]
    outputs: list[_TypedValue]


def configure(parser: ArgumentParser) -> None:
    """Add the arguments."""
    many: dict[str, Any] = {"metavar": "PATTERN", "default": []}
    parser.add_argument(
        "--op", action="extend", type=comma_list, help="only these operators: Conv,Reduce*", **many
    )
    add_name(parser)
    parser.add_argument(
        "--value", action="append", help="only nodes that read or write this value", **many
    )
    add_order(parser, _ORDERS)
    parser.add_argument("-l", "--long", action="store_true", help="whole names, and attributes")
    parser.add_argument("--shapes", action="store_true", help="infer the type of each value")
    add_json(parser)
    add_model(parser)


def run(args: Namespace) -> int:
    """List the nodes."""
    index = Index(open_outline(args))
    every = list(placed_nodes(index))
    shown = ordered(list(filter(_filter(args), every)), args, _ORDERS)
    typed = _inferring(index) if args.shapes else lambda placed: None
    if args.json:
        print_json([_record(placed, typed(placed)) for placed in shown])
        return FINE
    if args.long and on_terminal():
        print_lines(line for placed in shown for line in _block(placed, typed(placed)))
    else:
        rows = (_row(placed, typed(placed), args.long) for placed in shown)
        print_table(_columns(args.shapes), rows)
    print_total(len(shown), len(every), "node")
    return FINE


def _filter(args: Namespace) -> Callable[[PlacedNode], bool]:
    op, name = matcher(args.op, whole=True), matcher(args.name)
    value = matcher(args.value, whole=True)

    def wanted(placed: PlacedNode) -> bool:
        node = placed.node
        return (
            (op(node.op_type) or op(operator_name(node)))
            and name(node.name)
            and (not args.value or any(map(value, node.inputs + node.outputs)))
        )

    return wanted


def _inferring(index: Index) -> Callable[[PlacedNode], _NodeTypes | None]:
    from fastonnx.render.value_types import ValueTypes

    types = ValueTypes(index)

    def values(ids: list[int]) -> list[_TypedValue]:
        return [_TypedValue(index.name(value), types.type(value)) for value in ids]

    return lambda placed: _NodeTypes(
        values(index.inputs(placed.id)), values(index.outputs(placed.id))
    )


def _record(placed: PlacedNode, typed: _NodeTypes | None) -> dict[str, object]:
    node = placed.node
    record: dict[str, object] = {
        "path": placed.path,
        "op_type": node.op_type,
        "domain": node.domain,
        "overload": node.overload,
        "name": node.name,
        "inputs": node.inputs,
        "outputs": node.outputs,
        "attributes": {name: attribute_json(a) for name, a in node.attributes.items()},
        "weight_bytes": placed.weight_bytes,
    }
    if typed:
        record["input_types"] = [type_dict(value.type) for value in typed.inputs]
        record["output_types"] = [type_dict(value.type) for value in typed.outputs]
    return record


def _columns(shapes: bool) -> list[Column]:
    types = [name_column("Input types", spare=True), name_column("Output types")]
    return [
        Column("#", _number, style="dim", shrink=12),
        Column("Operator", style="cyan", shrink=22),
        name_column("Name"),
        name_column("Inputs", spare=True),
        name_column("Outputs", spare=True),
        size_column("Weights")._replace(show=lambda size: human_bytes(size) if size else ""),
        *(types if shapes else []),
    ]


def _number(path: str) -> str:
    """Shorten `graph.node[7].attribute[1].g.node[2]` to `7.1.2`, and `functions[0]` to `f0`."""
    kind = "" if path.startswith("graph") else path[0]
    return kind + ".".join(re.findall(r"\d+", path))


def _row(placed: PlacedNode, typed: _NodeTypes | None, long: bool) -> list[object]:
    node = placed.node
    values = (", ".join(node.inputs), ", ".join(node.outputs))
    row: list[object] = [placed.path, operator_name(node), node.name, *values, placed.weight_bytes]
    if long:
        row.append(", ".join(attribute_texts(node)))
    # A shape has commas of its own.
    return row + ["; ".join(map(_type_text, values)) for values in typed or ()]


def _type_text(value: _TypedValue) -> str:
    return str(value.type or "?") if value.name else ""


def _block(placed: PlacedNode, typed: _NodeTypes | None) -> Iterator[Line]:
    node = placed.node
    name = Styled(node.name and f" {node.name}", "bold")
    yield [Styled(operator_name(node), "bold cyan"), name, Styled(f"  {placed.path}", "dim")]
    parts = {
        "in": [value or "(omitted)" for value in node.inputs],
        "out": [value or "(omitted)" for value in node.outputs],
        "with": attribute_texts(node),
        "weights": [human_bytes(placed.weight_bytes)] if placed.weight_bytes else [],
    }
    types = dict(zip(("in", "out"), typed or (), strict=False))
    for label, texts in parts.items():
        for i, text in enumerate(texts):
            type_ = _type_text(types[label][i]) if label in types else ""
            heading = Styled(f"  {'' if i else label:<9}", "dim")
            yield [heading, text, Styled(type_ and f"  {type_}", "green")]
    yield []
