"""Check models against the specification, or against what one runtime can take.

It checks the structure. With --full it also infers every type and shape, and finds those that
cannot fit. The exit status is 1 if any model has an error. A profile is onnx (the
specification), standard (only its operators), embedded, verification, or a TOML file.
"""

from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Iterator

from fastonnx._text import plural
from fastonnx.analysis.checking.checking import check
from fastonnx.analysis.checking.profile import Profile, doubts
from fastonnx.analysis.checking.report import Report
from fastonnx.analysis.checking.settings import as_code
from fastonnx.cli.arguments import (
    MODEL_HELP,
    add_data_dir,
    add_json,
    add_limits,
    profile_of,
    source_of,
)
from fastonnx.cli.failures import FAILED, FINE, describe, status_of, with_options
from fastonnx.cli.values import operator_list, words
from fastonnx.diagnostics import Code, Severity
from fastonnx.io.remote import public_name
from fastonnx.render.terminal import (
    Line,
    Styled,
    print_error,
    print_json_lines,
    print_lines,
    print_note,
)

EXAMPLES = """
fastonnx check model.onnx --full
fastonnx check models/*.onnx --strict --ignore unknown-opset
fastonnx check model.onnx --profile embedded --ops Add,MatMul,com.microsoft::Gelu
fastonnx check model.onnx --profile runtime.toml --json | jq .unsupported_nodes
"""

_STYLES = {Severity.ERROR: "bold red", Severity.WARNING: "bold yellow"}


def configure(parser: ArgumentParser) -> None:
    """Add the arguments."""
    parser.add_argument("models", metavar="MODEL", nargs="+", help=MODEL_HELP)
    parser.add_argument(
        "--full",
        action="store_true",
        help="also infer types and shapes, and report what cannot run",
    )
    parser.add_argument("--profile", default="onnx", help="what to accept (default: onnx)")
    parser.add_argument(
        "--ops",
        type=operator_list,
        action="extend",
        help="list the nodes of all other operators: names with commas between, or a file of them",
    )
    parser.add_argument(
        "--ignore",
        metavar="CODE",
        type=_codes,
        action="extend",
        default=[],
        help="leave out the findings of a code",
    )
    parser.add_argument("--strict", action="store_true", help="make warnings errors")
    add_json(parser, "print JSON, a line for each model")
    add_data_dir(parser)
    add_limits(parser)


def run(args: Namespace) -> int:
    """Check each model. One that cannot be opened does not stop the others."""
    profile = _full_profile(args)
    for doubt in doubts(profile):
        print_note(f"note: {doubt}")
    status = FINE
    for name in args.models:
        try:
            report = check(source_of(name), profile=profile, data_dir=args.data_dir, full=args.full)
        except OSError as error:
            print_error(describe(error))
            status = max(status, status_of(error))
            continue
        report.source = "-" if name == "-" else report.source or public_name(name)
        if args.json:
            print_json_lines([report.to_dict()])
        else:
            print_lines(_lines(report))
        status = max(status, FINE if report.ok else FAILED)
    return status


def _codes(text: str) -> list[Code]:
    try:
        return [as_code(word) for word in words(text)]
    except ValueError as error:
        raise ArgumentTypeError(str(error)) from None


def _full_profile(args: Namespace) -> Profile:
    profile = profile_of(args)
    return profile.replace(
        operators=[*(profile.operators or ()), *args.ops] if args.ops else profile.operators,
        errors=list(Code) if args.strict else profile.errors,
        ignore=[*profile.ignore, *args.ignore],
    )


def _lines(report: Report) -> Iterator[Line]:
    for diagnostic in report.diagnostics:
        first, *rest = str(diagnostic).split("\n")
        severity = Styled(f"{diagnostic.severity}: ", _STYLES[diagnostic.severity])
        yield [f"{report.source}: ", severity, first]
        yield from ([Styled(with_options(line), "dim")] for line in rest)
    for code, count in report.omitted.items():
        yield [f"{report.source}: and {count:,} more [{code}]"]
    if Code.UNSUPPORTED_OP in (diagnostic.code for diagnostic in report.diagnostics):
        yield [f"{report.source}: {plural(len(report.unsupported_nodes), 'unsupported node')}:"]
        yield from ([f"  {entry}"] for entry in report.unsupported_nodes)
    counts = {"error": len(report.errors), "warning": len(report.warnings)}
    parts = [plural(count, noun) for noun, count in counts.items() if count]
    if report.omitted:
        parts.append(f"{sum(report.omitted.values()):,} more")
    verdict = Styled("ok", "bold green") if report.ok else Styled("failed", "bold red")
    yield [f"{report.source}: ", verdict, f" ({', '.join(parts)})" if parts else ""]
