"""Draw a model's graph, or a part of it.

A large graph is folded by name scope: each module becomes one box, and the
largest are opened while there is room. The result is DOT. For SVG, PNG and PDF
it is passed to Graphviz's dot, which must be installed.
"""

from argparse import ArgumentParser, Namespace

from fastonnx._core.graph.index import Body, Index
from fastonnx._core.records.node import Node
from fastonnx._text import listed, quote
from fastonnx.analysis.inventory import placed_bodies
from fastonnx.cli.arguments import add_model, open_outline
from fastonnx.cli.failures import FINE, UsageError
from fastonnx.cli.output import PICTURE_FORMATS, add_output, require_name, suffix_of, write_output
from fastonnx.cli.values import count
from fastonnx.render.diagram import DrawnBody, diagram
from fastonnx.render.dot import dot_text
from fastonnx.render.graphviz import laid_out
from fastonnx.render.progress import spinner
from fastonnx.render.scopes import grouped, open_to_depth, open_to_fit
from fastonnx.render.value_types import ValueTypes

EXAMPLES = """
fastonnx draw model.onnx -o model.svg
fastonnx draw model.onnx --scope encoder/layer.0/attention -o attention.svg
fastonnx draw model.onnx --around /encoder/layer.0/output/Add --radius 3 -o add.png
fastonnx draw model.onnx --unfold > model.dot
"""

_RADIUS = 2


def configure(parser: ArgumentParser) -> None:
    """Add the arguments."""
    add_output(parser)
    add = parser.add_argument
    add(
        "--format",
        choices=PICTURE_FORMATS,
        type=str.lower,
        help="default: by the file's name, or dot",
    )
    add("--graph", metavar="NAME", help="draw a subgraph or function, by its name or path")
    part = parser.add_mutually_exclusive_group().add_argument
    part("--scope", metavar="NAME", help="draw only this name scope")
    part("--around", metavar="NAME", help="draw only the neighbours of this node or value")
    add("--radius", metavar="N", type=count, help=f"steps for --around (default: {_RADIUS})")
    fold = parser.add_mutually_exclusive_group().add_argument
    fold("--boxes", metavar="N", type=count, default=40, help="fold to about N (default: 40)")
    fold("--depth", metavar="N", type=count, help="open N levels of scopes, and fold the rest")
    fold("--unfold", action="store_true", help="draw every node")
    add("--horizontal", action="store_true", help="run from left to right")
    add_model(parser)


def run(args: Namespace) -> int:
    """Draw the graph."""
    if args.radius is not None and args.around is None:
        raise UsageError("--radius counts steps from a node, so it needs --around")
    require_name(args.output, "--output", "a picture")
    form = args.format or _format_of(args.output)
    index = Index(open_outline(args))
    body = DrawnBody(ValueTypes(index), _chosen_body(index, args))
    focus = [] if args.around is None else _centre(body, args.around)
    radius = _RADIUS if args.radius is None else args.radius
    nodes = body.neighbourhood(focus, radius) if focus else body.nodes
    root = grouped(nodes if args.scope is None else _in_scope(body, args.scope), body.scopes)
    if args.unfold or args.depth is not None:
        open_to_depth(root, args.depth)
    else:
        open_to_fit(root, args.boxes)
    source = dot_text(diagram(body, root, focus), horizontal=args.horizontal).encode()
    picture = source if form == "dot" else _graphviz(source, form)
    write_output(picture, args, text=form in ("dot", "svg"))
    return FINE


def _format_of(output: str) -> str:
    suffix = suffix_of(output)
    if output == "-" or suffix == "gv":
        return "dot"
    if suffix not in PICTURE_FORMATS:
        endings = ", ".join(f".{form}" for form in PICTURE_FORMATS)
        raise UsageError(f"{quote(output)} ends in none of {endings}\n  hint: or pass --format")
    return suffix


def _chosen_body(index: Index, args: Namespace) -> Body:
    """Return the body that `--graph` names, or else the first that has what `--around` names."""
    if args.graph is None and args.around is None:
        return index.main
    bodies = {index.path(body): body for body in placed_bodies(index)}
    if args.graph is None:
        for body in bodies.values():
            if any(args.around in (n.name, *n.inputs, *n.outputs) for n in body.record.nodes):
                return body
        return index.main
    matching = {
        path: body for path, body in bodies.items() if args.graph in (path, body.record.name)
    }
    if len(matching) == 1:
        return matching.popitem()[1]
    if matching:
        raise UsageError(f"that name is ambiguous\n  hint: give a path, one of {listed(matching)}")
    known = [body.record.name or path for path, body in bodies.items()]
    raise UsageError(
        f"no graph or function is named {quote(args.graph)}; there are {listed(known)}"
    )


def _centre(body: DrawnBody, name: str) -> list[Node]:
    """Return the named node, or a value's producer. An input or a constant has only its readers."""
    named = [node for node in body.scopes if node.name == name]
    values = dict.fromkeys([value for node in named for value in node.outputs] or [name])
    producers = [node for node in body.nodes if node.name == name or name in node.outputs]
    centre = producers or [reader for value in values for reader in body.consumers(value)]
    if not centre or not name:
        raise UsageError(
            f"no node or value is named {quote(name)}\n"
            "  hint: `fastonnx nodes MODEL --long --name PART` shows whole names"
        )
    return centre


def _in_scope(body: DrawnBody, name: str) -> list[Node]:
    """Return the nodes of each scope that has these parts, with either separator between them."""
    wanted = _dotted(name.strip("/."))
    nodes = [node for node in body.nodes if wanted in _dotted("/".join(body.scopes[node]))]
    if not nodes:
        known = dict.fromkeys("/".join(body.scopes[node][:2]) for node in body.nodes)
        known.pop("", None)
        raise UsageError(f"no scope is named {quote(name)}; the outer ones are {listed(known)}")
    return nodes


def _dotted(scope: str) -> str:
    return f".{scope.replace('/', '.').casefold()}."


def _graphviz(source: bytes, form: str) -> bytes:
    try:
        with spinner("Laying out"):
            return laid_out(source, form)
    except FileNotFoundError:
        raise UsageError(
            f"{form.upper()} needs Graphviz, but its program dot is not on the PATH\n"
            "  hint: install Graphviz, or write a .dot file"
        ) from None
