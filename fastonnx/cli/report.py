"""Write one HTML page about a model.

The page holds a summary, the inputs and outputs, the findings of `check`, a map
of where the bytes are, operator counts, and a table of tensors to sort and
search. It needs no other file and no network, and holds no weights.
"""

from argparse import ArgumentParser, Namespace

from fastonnx.cli.arguments import add_model, open_model, profile_of, title_of
from fastonnx.cli.failures import FINE, UsageError
from fastonnx.cli.output import add_output, require_name, write_output
from fastonnx.render.page import page_html
from fastonnx.render.progress import spinner
from fastonnx.render.terminal import on_terminal
from fastonnx.validation.checking import check

EXAMPLES = """
fastonnx report model.onnx -o model.html
fastonnx report model.onnx --profile runtime.toml -o model.html
"""


def configure(parser: ArgumentParser) -> None:
    """Add the arguments."""
    add_output(parser)
    parser.add_argument("--profile", default="onnx", help="what to check against, as for `check`")
    add_model(parser)


def run(args: Namespace) -> int:
    """Write the page. Findings are part of it, so they do not change the exit status."""
    if args.output == "-" and on_terminal():
        raise UsageError("a terminal cannot show the page\n  hint: name a file with -o")
    require_name(args.output, "--output", "a page")
    profile = profile_of(args)
    model = open_model(args, profile.limits)
    with spinner("Checking"):
        page = page_html(model, check(model, profile=profile), title_of(args.model))
    write_output(page.encode(), args)
    return FINE
