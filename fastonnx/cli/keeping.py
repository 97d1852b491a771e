"""`--keep`, which names the nodes that a lossy command leaves alone."""

from argparse import _ActionsContainer
from collections.abc import Callable, Sequence

from fastonnx._core.records.node import Node
from fastonnx._core.records.walk import find_all
from fastonnx._text import listed, loose, quote, similar
from fastonnx.cli.failures import UsageError
from fastonnx.cli.values import comma_list
from fastonnx.model.model import Model


def add_keep(parser: _ActionsContainer, purpose: str) -> None:
    """Add `--keep`, whose words `keep_of` takes."""
    parser.add_argument(
        "--keep",
        metavar="NAME_OR_OP",
        action="append",
        default=[],
        help=f"{purpose}: an operator, or the name of a node or of its output; may be repeated",
    )


def keep_of(texts: Sequence[str], model: Model) -> Callable[[Node], bool] | None:
    """Return a test for the nodes that some texts name, or None if there are no texts.

    A text is one name, or several with commas between them. Operators may be in any letter case.
    """
    from fastonnx.analysis.inventory import operator_name

    if not texts:
        return None
    nodes: list[Node] = list(find_all(model, "Node"))
    names = {name for node in nodes for name in (node.name, *node.outputs) if name}
    operators = {
        spelling.lower(): node.op_type
        for node in nodes
        for spelling in (node.op_type, operator_name(node))
    }
    words = {word for text in texts for word in ([text] if text in names else comma_list(text))}
    for word in sorted(words - names):
        if word.lower() not in operators:
            raise UsageError(
                f"--keep: the model has no node or operator {quote(word)}\n"
                f"  hint: {_suggestion(word, names | set(operators.values()))}"
            )
    # `softmax` may well be the name of one node's output, and then it stands for that node alone.
    op_types = {
        operators[word.lower()] for word in words if word not in names or word in operators.values()
    }
    return lambda node: node.op_type in op_types or not words.isdisjoint((node.name, *node.outputs))


def _suggestion(word: str, known: set[str]) -> str:
    names = sorted(known)
    close = similar(word, names, 1, 0.75) or [n for n in names if word and loose(word) in loose(n)]
    return f"did you mean {listed(close)}?" if close else "`fastonnx nodes` lists the nodes"
