"""Write one HTML page about a model.

The page holds a graph to search and walk, with shapes; the findings of
`check --full`; a map of where the bytes and the arithmetic are; the inputs,
outputs and operators; and a table of tensors. It needs no other file and no
network, and holds no weights.
"""

import re
from argparse import ArgumentParser, Namespace

from fastonnx.analysis.checking.report import Report
from fastonnx.cli.arguments import (
    add_dims,
    add_model,
    dims_of,
    note_read,
    open_model,
    profile_of,
    title_of,
)
from fastonnx.cli.collector import without_collector
from fastonnx.cli.failures import FINE, UsageError, with_options
from fastonnx.cli.output import add_output, require_name, suffix_of, write_output
from fastonnx.diagnostics import OnnxError
from fastonnx.render.page.document import page_html, unreadable_html
from fastonnx.render.progress import spinner
from fastonnx.render.terminal import on_terminal

EXAMPLES = """
fastonnx report model.onnx -o model.html
fastonnx report model.onnx --dim sequence_length=128 -o model.html
fastonnx report model.onnx --profile runtime.toml -o model.html
"""


def configure(parser: ArgumentParser) -> None:
    """Add the arguments."""
    add_output(parser)
    parser.add_argument("--profile", default="onnx", help="what to check against, as for `check`")
    add_dims(parser, "the size to count the cost at, in place of 1")
    add_model(parser)


def run(args: Namespace) -> int:
    """Write the page. Findings are part of it, so they do not change the exit status."""
    if args.output == "-" and on_terminal():
        raise UsageError("a terminal cannot show the page\n  hint: name a file with -o")
    require_name(args.output, "--output", "a page")
    profile = profile_of(args)
    title = title_of(args.model)
    try:
        model = open_model(args, profile.limits)
    except OnnxError as error:
        # Its data files are not known, so the only file that may be replaced is a page.
        if suffix_of(args.output) in ("html", "htm"):
            note_read(args, args.model)
            report = Report([error.diagnostic], {}, None, profile.name, error.source)
            write_output(unreadable_html(report, title, _for_any_reader), args)
        raise
    with spinner("Checking"), without_collector():
        page = page_html(model, profile, title, dims_of(args, model), _for_any_reader)
    write_output(page, args)
    return FINE


def _for_any_reader(hint: str) -> str:
    """Reword a hint for a page that is passed around: name commands, and no local folder."""
    placeless = re.sub(r"^put it in .*, or pass ", "put it beside the model, or pass ", hint)
    return with_options(placeless)
