"""`convert --precision`, and the options that go with it."""

from __future__ import annotations

from argparse import ArgumentParser, ArgumentTypeError, Namespace
from typing import TYPE_CHECKING

from fastonnx._core.schema.dtypes import DataType
from fastonnx._faults import Fault
from fastonnx.cli.failures import UsageError
from fastonnx.cli.keeping import add_keep, keep_of
from fastonnx.cli.output import origins_of
from fastonnx.cli.samples import SampleFiles, add_samples, read_samples
from fastonnx.cli.saving import layout_of, require_free
from fastonnx.cli.targeting import with_target
from fastonnx.cli.values import data_type
from fastonnx.cli.verifying import add_max_error, add_no_verify, verify
from fastonnx.diagnostics import Code
from fastonnx.model.model import Model
from fastonnx.render.progress import spinner

if TYPE_CHECKING:
    from fastonnx.analysis.checking.profile import Profile

_DEPENDENT_OPTIONS = ("on_overflow", "no_keep_io", "keep", "samples", "max_error")

_BEYOND_BOUND = Fault(
    Code.BOUND_NOT_MET,
    "once it fits the profile, the model's error is above {bound:g}: {summary}",
    "fit the profile first, and then change the precision with a second command",
)


def add_precision(parser: ArgumentParser) -> None:
    """Add the options that `with_precision` reads."""
    group = parser.add_argument_group(
        "precision", "A model in halves is compared with its source before it is written."
    )
    group.add_argument(
        "--precision",
        metavar="TYPE",
        type=_precision,
        help="store and compute floats as float16, bfloat16 or float32",
    )
    group.add_argument(
        "--on-overflow",
        type=lambda text: text.strip().lower(),
        choices=("keep", "warn", "clamp", "error"),
        help="for a constant too large for --precision; by default its nodes keep float32",
    )
    group.add_argument(
        "--no-keep-io",
        action="store_true",
        help="let --precision change the types of the inputs and outputs too",
    )
    add_keep(group, "leave these nodes in float32")
    add_samples(group, "run these, keep in float32 what a half cannot hold, and check the result")
    add_max_error(group)
    add_no_verify(group)


def require_precision(args: Namespace) -> None:
    """Raise if an option is given that means nothing without --precision."""
    given = [name for name in _DEPENDENT_OPTIONS if getattr(args, name)]
    if args.profile is not None or args.without:  # their result is compared on the samples too
        given = [name for name in given if name != "samples"]
    if given and args.precision is None:
        others = ", --profile or --without" if given[0] == "samples" else ""
        raise UsageError(f"--{given[0].replace('_', '-')} needs --precision{others}")


def with_precision(model: Model, args: Namespace, profile: Profile | None) -> Model:
    """Return the model in the precision that the options ask for, once it has been checked.

    It is fitted to the profile before the check, since new nodes in halves may overflow.
    """
    from fastonnx.transforms.precision.conversion import set_precision

    samples, keep = read_samples(args.samples, args), keep_of(args.keep, model)
    layout_of(args)  # a wrong OUT fails now, and not after the runs
    require_free(args.output, origins_of(args))
    with spinner("Converting"):
        result = set_precision(
            model,
            args.precision,
            keep_io=not args.no_keep_io,
            keep=keep,
            on_overflow=args.on_overflow or "keep",
            samples=samples,
            max_error=args.max_error,
        )
    if profile is not None:
        result = with_target(result, profile, args)
    if args.precision is not DataType.FLOAT:  # widening loses nothing
        # The halves that the source has may be the very fault that measuring has mended.
        reference = set_precision(model, DataType.FLOAT) if samples or args.max_error else model
        if profile is not None and args.max_error:
            _require_bound(reference, result, samples, args.max_error)
        verify(reference, result, samples, args)
    return result


def _require_bound(source: Model, result: Model, samples: SampleFiles | None, bound: float) -> None:
    """The bound was met before the profile's replacements, which round in other places."""
    from fastonnx.running.judging import HeldSamples, Judge

    verdict = Judge(source, HeldSamples(source, samples)).verdict(result)
    if verdict.error > bound:
        raise _BEYOND_BOUND.error(bound=bound, summary=verdict.summary)


def _precision(text: str) -> DataType:
    short = {"fp16": "float16", "half": "float16", "bf16": "bfloat16", "fp32": "float32"}
    dtype = data_type(short.get(text.strip().lower(), text))
    if dtype not in (DataType.FLOAT16, DataType.BFLOAT16, DataType.FLOAT):
        raise ArgumentTypeError(f"{text!r} is not float16, bfloat16 or float32")
    return dtype
