"""`convert --profile` and `convert --without`."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace
from typing import TYPE_CHECKING

from fastonnx._core.records.walk import find_all
from fastonnx._core.schema.domains import operator_id
from fastonnx._core.schema.dtypes import DataType
from fastonnx._text import printable, quote
from fastonnx.cli.arguments import profile_of
from fastonnx.cli.failures import UsageError
from fastonnx.cli.output import origins_of, print_notes
from fastonnx.cli.samples import read_samples
from fastonnx.cli.saving import layout_of, require_free
from fastonnx.cli.values import operator_list
from fastonnx.cli.verifying import verify
from fastonnx.model.model import Model
from fastonnx.render.progress import spinner

if TYPE_CHECKING:
    from fastonnx.analysis.checking.profile import Profile

_TOO_NARROW = "the model may need a type or an operator that the profile lacks"


def add_targeting(parser: ArgumentParser) -> None:
    """Add the options that `target_of` reads."""
    group = parser.add_argument_group(
        "fitting a runtime",
        "The model is simplified too. If doubles become floats, it is compared with its source.",
    )
    group.add_argument(
        "--profile",
        help="make the model pass `fastonnx check` with standard, embedded, verification, or a"
        " TOML file",
    )
    group.add_argument(
        "--without",
        metavar="OP,OP",
        type=operator_list,
        action="extend",
        help="replace these operators by others: names with commas between, or a file of them",
    )


def target_of(args: Namespace) -> Profile | None:
    """Return the profile that the options ask for, narrowed by --opset and --ir-version."""
    if args.profile is None and not args.without:
        return None
    if args.profile == "":
        raise UsageError("--profile needs a built-in name or a TOML file")
    profile = profile_of(Namespace(**vars(args) | {"profile": args.profile or "onnx"}))
    name = f"profile {quote(profile.name)}"
    for option, version, accepted in (
        ("--opset", args.opset, profile.opsets.get("")),
        ("--ir-version", args.ir_version, profile.ir_versions),
    ):
        if version is not None and accepted and not accepted[0] <= version <= accepted[1]:
            versions = " to ".join(map(str, dict.fromkeys(accepted)))
            raise UsageError(f"{name} takes {option} {versions}, not {version}")
    if args.precision and args.precision not in (profile.data_types or DataType):
        raise UsageError(f"{name} does not take {args.precision}, which --precision asks for")
    is_external = layout_of(args).external_data not in (False, "auto")
    if is_external and "external_data" in profile.refused_features:
        raise UsageError(f"{name} takes no external data, so leave out the options for a data file")
    if args.opset is not None:
        profile = profile.replace(opsets={**profile.opsets, "": args.opset})
    return profile.replace(ir_versions=args.ir_version or profile.ir_versions)


def with_target(model: Model, profile: Profile, args: Namespace) -> Model:
    """Return the model in a profile. If that has cost precision, it has been measured."""
    from fastonnx.analysis.checking.profile import doubts
    from fastonnx.transforms.targeting.pipeline import fitted

    require_free(args.output, origins_of(args))
    print_notes(doubts(profile))
    if args.without:
        refused = [*profile.refused_operators, *_named_operators(args.without, model)]
        name = profile.name if args.profile else "--without"
        profile = profile.replace(refused_operators=refused, name=name)
    samples = read_samples(args.samples, args)
    with spinner("Converting"):
        fit = fitted(model, profile, has_dims=bool(args.dim))
    print_notes(fit.notes)
    if fit.is_lossy or (samples and args.precision is None):
        verify(model, fit.model, samples, args, remedy=_TOO_NARROW)
    return fit.model


def _named_operators(words: list[str], model: Model) -> set[str]:
    """A name without a domain also stands for the model's operators of that name in any domain."""
    from fastonnx.analysis.checking.settings import known_operators, no_such

    present = {operator_id(node.domain, node.op_type) for node in find_all(model, "Node")}
    known, named = present.union(known_operators()), set[str]()
    for word in words:
        spelled = word.casefold()
        meant = {op for op in known if spelled in (op.casefold(), op.casefold().split("::")[-1])}
        if not meant:
            raise UsageError(f"--without: {printable(no_such(word, known, 'operator'))}")
        named |= meant
    return named
