"""Join two models into one that runs the first and then the second.

By default each output of A feeds the input of B that has its name. If there is
none, A's only output feeds B's only input. The rest stay inputs and outputs.
"""

from argparse import ArgumentParser, Namespace

from fastonnx.cli.arguments import MODEL_HELP, add_limits, add_two_data_dirs, open_both
from fastonnx.cli.failures import FINE, UsageError
from fastonnx.cli.saving import add_layout, add_target, write_model
from fastonnx.model.model import Model
from fastonnx.rewriting.merging import merge

EXAMPLES = """
fastonnx merge encoder.onnx head.onnx model.onnx
fastonnx merge encoder.onnx head.onnx model.onnx --connect hidden=features
fastonnx merge encoder.onnx pool.onnx model.onnx --connect hidden=x --connect mask=mask
"""


def configure(parser: ArgumentParser) -> None:
    """Add the arguments."""
    parser.add_argument("a", metavar="A", help=MODEL_HELP)
    parser.add_argument("b", metavar="B", help="the model that it feeds")
    add_target(parser)
    parser.add_argument(
        "--connect",
        metavar="OUT=IN",
        action="append",
        help="feed an input of B with an output, an input or any other value of A",
    )
    add_two_data_dirs(parser)
    add_limits(parser)
    add_layout(parser)


def run(args: Namespace) -> int:
    """Write the joined model."""
    first, second = open_both(args)
    write_model(merge(first, second, args.connect and _pairs(args.connect, second)), args)
    return FINE


def _pairs(words: list[str], second: Model) -> dict[str, str]:
    inputs = {info.name for info in second.graph.inputs}
    pairs: dict[str, str] = {}
    for word in words:
        # A name may hold an equals sign, or begin or end with a space.
        cuts = [(word[:at], word[at + 1 :]) for at, letter in enumerate(word) if letter == "="]
        if not cuts:
            raise UsageError(f"--connect takes OUT=IN, and {word!r} has no equals sign")
        stripped = [(value.strip(), fed.strip()) for value, fed in cuts]
        value, fed = next((cut for cut in cuts + stripped if cut[1] in inputs), stripped[0])
        if pairs.setdefault(value, fed) != fed:
            raise UsageError(f"--connect names {value!r} twice; it can feed one input")
    return pairs
