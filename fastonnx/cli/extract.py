"""Cut out the part of a model between some values.

The result holds just the nodes, weights and functions that it takes to compute
the outputs from the inputs. `fastonnx nodes` lists the names of the values.
"""

from argparse import ArgumentParser, Namespace

from fastonnx.analysis.dataflow import Dataflow
from fastonnx.cli.arguments import add_dims, add_model, dims_of, open_any_format
from fastonnx.cli.cuts import add_types, note_missing_shapes
from fastonnx.cli.failures import FINE, UsageError
from fastonnx.cli.saving import add_layout, add_target, write_model
from fastonnx.cli.values import comma_list
from fastonnx.model.graph import Graph
from fastonnx.transforms.cutting.extraction import piece_of

EXAMPLES = """
fastonnx extract model.onnx head.onnx --outputs /embeddings/Add_1_output_0
fastonnx extract model.onnx tail.onnx --inputs /embeddings/Add_1_output_0 attention_mask
fastonnx extract model.onnx part.onnx --inputs a b --outputs c --type a=float32
"""


def configure(parser: ArgumentParser) -> None:
    """Add the arguments."""
    # argparse would show MODEL and OUT last, where a list of names swallows them.
    parser.usage = "%(prog)s MODEL OUT [--inputs NAME ...] [--outputs NAME ...]"
    add_model(parser)
    add_target(parser)
    for side, default in ("inputs", "those of the model that it needs"), ("outputs", "the model's"):
        parser.add_argument(
            f"--{side}",
            metavar="NAME",
            nargs="+",
            action="extend",
            help=f"the {side} of the part (default: {default})",
        )
    add_types(parser)
    add_dims(parser, "set a symbolic dimension first")
    add_layout(parser)


def run(args: Namespace) -> int:
    """Write the part."""
    model = open_any_format(args)
    if args.outputs is None and not model.graph.outputs:
        raise UsageError("the model has no outputs; name some with --outputs")
    inputs, outputs = (_names(model.graph, words) for words in (args.inputs, args.outputs))
    dims = dims_of(args, model)
    part = piece_of(model, inputs, outputs, dict(args.type), dims=dims, shapes=not args.no_shapes)
    write_model(part, args)
    note_missing_shapes([part])
    return FINE


def _names(graph: Graph, words: list[str] | None) -> list[str] | None:
    """Split `a,b`, unless that is the name of a value."""
    if words is None or not any("," in word for word in words):
        return words
    flow = Dataflow(graph)
    given = {*graph.initializers, *graph.sparse_initializers, *(v.name for v in graph.inputs)}
    split = ([w] if w in given or flow.producer(w) else comma_list(w) for w in words)
    return [name for names in split for name in names]
