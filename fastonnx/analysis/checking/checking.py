"""Runs the rules, and turns what they find into a report."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache, partial
from typing import TYPE_CHECKING

from fastonnx import _faults
from fastonnx._core.checker.checker import MAX_KEPT, NO_POSITION, Checker, check_model
from fastonnx._core.graph.catalog import Catalog
from fastonnx.analysis.checking.contents import check_contents
from fastonnx.analysis.checking.external import check_external
from fastonnx.analysis.checking.indexed import IndexedModel
from fastonnx.analysis.checking.profile import Profile
from fastonnx.analysis.checking.report import Report, UnsupportedNode
from fastonnx.analysis.checking.wording import RULES, worded
from fastonnx.diagnostics import Code, Diagnostic, OnnxError, Severity
from fastonnx.io.reading.external import DataDir, DataFiles, data_files
from fastonnx.io.reading.loading import load
from fastonnx.io.reading.sources import ModelSource
from fastonnx.limits import MAX_PROTOBUF_BYTES
from fastonnx.model.model import Model
from fastonnx.ops import schemas, versions

if TYPE_CHECKING:
    from fastonnx.analysis.shapes.facts import Facts

# The settings whose findings stand in for further ones, by the code that they report.
_LIFTED: dict[str, dict[str, object]] = {
    Code.UNKNOWN_IR_VERSION: {"ir_versions": None},
    Code.UNKNOWN_OPSET: {"required_opsets": ()},
    Code.UNSUPPORTED_DTYPE: {"data_types": None},
    Code.UNSUPPORTED_FEATURE: {
        "refused_features": (),
        "interface_types": None,
        "max_inner_rank": None,
    },
}


def check(
    source_or_model: ModelSource | Model,
    *,
    profile: str | os.PathLike[str] | Profile = "onnx",
    data_dir: DataDir = None,
    mmap: bool | None = None,
    full: bool = False,
) -> Report:
    """Find what is wrong with a model. Whatever the file holds, the result is a report.

    Args:
        source_or_model: What `load` takes, or a model that was loaded, edited or built.
        profile: What to accept: `onnx`, `standard`, `embedded`, `verification`, the path of a
            TOML file or a `Profile`. It carries the limits.
        data_dir: Where external data lies, as for `load`. For a model, the default is where its
            tensors would look.
        mmap: As for `load`.
        full: Also infer every type and shape, and report those that cannot fit.

    Raises:
        OSError: The model's file or the profile's cannot be opened.
        ValueError: The profile is not understood.
    """
    if not isinstance(profile, Profile):
        profile = Profile.load(profile)
    model, given = None, None
    try:
        if isinstance(source_or_model, Model):
            model, given = source_or_model, data_files(data_dir, None, (), mmap=mmap)
        else:
            model = load(source_or_model, limits=profile.limits, data_dir=data_dir, mmap=mmap)
        return _examine(model, profile, given, full or profile.full_check or profile.static_shapes)
    except OnnxError as error:
        return _stopped_by(error, model, profile)


def check_inferred(facts: Facts, profile: Profile) -> Report:
    """Make the full check of a model that the caller has inferred already."""
    try:
        return _examine(facts.index.root, profile, None, True, facts)
    except OnnxError as error:
        return _stopped_by(error, facts.index.root, profile)


def _stopped_by(error: OnnxError, model: Model | None, profile: Profile) -> Report:
    fatal = error.diagnostic
    if model is not None and model._edited:
        fatal = replace(fatal, offset=None)
    return Report([fatal], {}, model, profile.name, error.source or _name_of(model))


@cache
def _catalog() -> Catalog:
    return Catalog(
        versions.LATEST_IR_VERSION, versions.LATEST_OPSETS, schemas.operators(), schemas.find_schema
    )


def _name_of(model: Model | None) -> str:
    return model._structure.name if model is not None and model._structure else ""


def _examine(
    model: Model, profile: Profile, given: DataFiles | None, full: bool, facts: Facts | None = None
) -> Report:
    indexed = IndexedModel(model, profile.limits)
    structure = indexed.structure
    checker = Checker(structure, in_force(profile), versions.DATA_TYPE_IR_VERSIONS)
    unlisted: dict[str, int] = {}
    for oddity, (count, positions) in structure.oddities.items():
        for position in positions:
            checker.add(oddity, position)
        unlisted[oddity] = count - len(positions)
    if indexed.is_file and structure.file_size > MAX_PROTOBUF_BYTES:
        checker.add("too-large-for-protobuf", NO_POSITION)
    check_model(checker, _catalog())
    raised = list(check_external(checker, indexed, given)) if checker.external else []
    if checker.padded or checker.sparse:
        check_contents(checker, indexed, given)
    if profile.finite_weights or profile.max_total_bytes is not None:
        from fastonnx.analysis.checking.weights import check_weights

        check_weights(checker, indexed, profile, given)

    for rule, findings in checker.findings.items():
        unlisted[rule] = unlisted.get(rule, 0) + findings.more
    reported = _diagnostics(checker, raised, indexed, profile) if checker.findings or raised else []
    if full or profile.data_types is not None or profile.max_inner_rank is not None:
        from fastonnx.analysis.checking.shapes import check_shapes

        more = check_shapes(model, in_force(profile), reported, full=full, facts=facts)
        reported += more if indexed.is_file else [replace(d, offset=None) for d in more]
    diagnostics, omitted, omitted_warnings = _capped(reported, unlisted, profile)
    unsupported = partial(_unsupported_nodes, indexed, checker.take_unsupported())
    report = Report(diagnostics, omitted, model, profile.name, _name_of(model), unsupported)
    report._omitted_warnings = omitted_warnings
    return report


def in_force(profile: Profile) -> Profile:
    """What a profile refuses is not examined further, so a refusal that is ignored must go."""
    for code in _LIFTED.keys() & profile.ignore:
        profile = profile.replace(**_LIFTED[code])
    return profile


def _diagnostics(
    checker: Checker, raised: list[tuple[int, OnnxError]], indexed: IndexedModel, profile: Profile
) -> list[Diagnostic]:
    """Word the findings, in the order of the file."""
    findings = [
        (position, worded(rule, facts, profile.name))
        for rule, found in checker.findings.items()
        for position, facts in found.kept
    ]
    findings = sorted(findings + raised, key=lambda finding: finding[0])
    sites = indexed.sites([position for position, _ in findings])
    placed = (_faults.place(e, site) for (_, e), site in zip(findings, sites, strict=True))
    # A function's default is checked at each reference to it, so a finding may come twice.
    return list(dict.fromkeys(error.diagnostic for error in placed))


def _capped(
    reported: list[Diagnostic], unlisted: dict[str, int], profile: Profile
) -> tuple[list[Diagnostic], dict[Code, int], int]:
    """Apply the profile's severities, and keep the first findings of each code, errors first.

    Also returns how many of each code are left out, and how many of all those are warnings.
    """
    if not reported:
        return [], {}, 0
    reported = [
        replace(d, severity=Severity.ERROR) if d.code in profile.errors else d for d in reported
    ]
    kept: list[Diagnostic] = []
    listed: Counter[Code] = Counter()
    omitted: Counter[Code] = Counter()
    mild: Counter[Code] = Counter()
    for rule, count in unlisted.items():
        omitted[RULES[rule].fault.code] += count
        mild[RULES[rule].fault.code] += count * (RULES[rule].severity is Severity.WARNING)
    for diagnostic in sorted(reported, key=lambda d: d.severity is Severity.WARNING):
        if listed[diagnostic.code] == MAX_KEPT:
            omitted[diagnostic.code] += 1
            mild[diagnostic.code] += diagnostic.severity is Severity.WARNING
        elif diagnostic.code not in profile.ignore:
            listed[diagnostic.code] += 1
            kept.append(diagnostic)
    left_out = {code: count for code, count in omitted.items() if count and code in listed}
    return kept, left_out, sum(mild[code] for code in left_out if code not in profile.errors)


def _unsupported_nodes(
    indexed: IndexedModel, positions: Sequence[int]
) -> Iterator[UnsupportedNode]:
    nodes = dict(indexed.records("Node", set(positions)))
    ordered = sorted(nodes)
    for position, site in zip(ordered, indexed.sites(ordered), strict=True):
        yield UnsupportedNode(nodes[position], site.path)
