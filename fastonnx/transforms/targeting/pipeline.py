"""Tries the routes into a profile, and keeps the one that ends in the fewest nodes."""

from __future__ import annotations

import os
import re
import warnings
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import reduce
from typing import NamedTuple

from fastonnx._core.graph.bodies import label
from fastonnx._core.graph.index import Index
from fastonnx._core.records.encoder import encode
from fastonnx._core.schema.domains import canonical_opsets
from fastonnx._core.schema.dtypes import DataType
from fastonnx._faults import Fault
from fastonnx._text import listed, plural, quote
from fastonnx.analysis.checking.checking import check
from fastonnx.analysis.checking.profile import Profile
from fastonnx.analysis.checking.shapes import not_static
from fastonnx.analysis.shapes.mapping import inferred
from fastonnx.analysis.shapes.sizes import Dims
from fastonnx.diagnostics import Code, Diagnostic, UnsupportedError
from fastonnx.io.writing.ir_versions import ir_version_for_opsets
from fastonnx.io.writing.layout import fits
from fastonnx.model.model import Model, require_model
from fastonnx.ops.schemas import find_schema, operators
from fastonnx.rewriting.sorting import sort_nodes
from fastonnx.transforms.batch.dims import set_dims
from fastonnx.transforms.lowering.quantized import BLOCKS_SINCE
from fastonnx.transforms.opsets.conversion import at_lowest_ir_version, convert_opset
from fastonnx.transforms.opsets.search import converted
from fastonnx.transforms.precision.element_types import ElementTypes
from fastonnx.transforms.simplifying.pipeline import simplify
from fastonnx.transforms.targeting.features import AFFECT_REWRITES, with_versions, without_features
from fastonnx.transforms.targeting.floats import OTHER_FLOATS, in_float32, obstacles_to_float32
from fastonnx.transforms.targeting.integers import Narrowing
from fastonnx.transforms.targeting.target import Target

_IN_THE_WAY = Fault(
    Code.UNSUPPORTED_FEATURE,
    "the model cannot be fitted to profile {profile}; it has {count}:{lines}",
    "{remedy}",
)
_FIX_SIZES = "fix the sizes of its inputs with dims="
_GO_AROUND = (
    "a node can be replaced by hand, or run elsewhere with fastonnx.partition; `fastonnx check`"
    " has hints for other obstacles"
)

_AT_NODE = re.compile(r'(\S+) ".*?": (.*)')  # a node's label, and the reason
_MOST_ALIKE = 3
_IN_BLOCKS = "com.microsoft::MatMulNBits"
_FUSED = "LayerNormalization", "RMSNormalization", "Gelu", "HardSwish"


class Fit(NamedTuple):
    """A model that passes a profile, and what its user must know.

    Attributes:
        is_lossy: It computes in float32 what its source did in double.
    """

    model: Model
    notes: list[str]
    is_lossy: bool


class _Attempt(NamedTuple):
    """Where one route ends. Each obstacle is a line for the user."""

    model: Model
    obstacles: list[str]


def retarget(
    model: Model, profile: str | os.PathLike[str] | Profile, *, dims: Dims | None = None
) -> Model:
    """Return a simplified model in which `check` finds nothing against a profile.

    Its outputs are the same up to float rounding, unless the profile refuses double, which becomes
    float32. A warning tells of that, and of each input or output whose type had to change.

    Args:
        profile: As for `check`.
        dims: Sizes to fix first, as for `set_dims`.

    Raises:
        UnsupportedError: There is no way into the profile. The message lists the obstacles.
    """
    require_model(model)
    profile = profile if isinstance(profile, Profile) else Profile.load(profile)
    fit = fitted(set_dims(model, dims) if dims else model, profile, has_dims=bool(dims))
    for note in fit.notes:
        warnings.warn(note, stacklevel=2)
    return fit.model


def fitted(source: Model, profile: Profile, *, has_dims: bool) -> Fit:
    """Do as `retarget` for a model whose sizes are set, and return the notes."""
    target = Target(profile)
    lacks_shapes = any(info.shape is None for info in source.graph.outputs)
    router = _Router(target, fixes_outputs=has_dims or profile.static_shapes or lacks_shapes)
    plain = without_features(source, AFFECT_REWRITES.intersection(target.profile.refused_features))
    # Simplifying comes first, since it inlines, and folds away much that a profile would refuse.
    model, floats, obstacles = _with_floats(router.simplified(sort_nodes(plain)), target)
    best = min(router.attempts(model), key=_cost)
    if best.obstacles and not floats:  # simplifying may itself have written what is refused
        unsimplified = router.attempt(sort_nodes(plain), target.nearest_opsets(plain))
        best = best if unsimplified.obstacles else unsimplified
    if obstacles := obstacles + best.obstacles:
        sizes = (size for info in model.graph.required_inputs for size in info.shape or ())
        is_free = any(type(size) is not int or size < 0 for size in sizes)
        is_free &= profile.static_shapes or any("fixed" in line for line in obstacles)
        raise _IN_THE_WAY.error(
            profile=quote(profile.name),
            count=plural(len(obstacles), "obstacle"),
            lines="".join(f"\n  {line}" for line in _without_repeats(obstacles)),
            remedy=_FIX_SIZES if is_free else _GO_AROUND,
        )
    notes = [*_interface_changes(source, best.model)]
    if source.training_info and not best.model.training_info:
        notes.append("the description of the model's training is left out")
    if is_lossy := DataType.DOUBLE in floats:
        notes.append("what was DOUBLE is now stored and computed as FLOAT, which is less precise")
    return Fit(best.model, notes, is_lossy)


def _without_repeats(obstacles: list[str]) -> Iterator[str]:
    """Give one line to many nodes with one operator and one reason, so that they hide no other."""
    kinds: dict[object, list[str]] = {}
    for line in obstacles:
        at_node = _AT_NODE.fullmatch(line)
        kinds.setdefault(at_node.groups() if at_node else line, []).append(line)
    for lines in kinds.values():
        if len(lines) <= _MOST_ALIKE:
            yield from lines
        else:
            yield lines[0].replace('": ', f'" and {len(lines) - 1:,} more like it: ', 1)


def _cost(attempt: _Attempt) -> tuple[int, int]:
    return len(attempt.obstacles), Index(attempt.model).node_count


def _with_floats(model: Model, target: Target) -> tuple[Model, list[DataType], list[str]]:
    """Return the model in float32 where it must be, the types that went, and the obstacles."""
    refused = [dtype for dtype in OTHER_FLOATS if not target.takes(dtype)]
    present = ElementTypes(Index(model)).dtypes if refused and target.takes(DataType.FLOAT) else ()
    if not (changed := [dtype for dtype in refused if dtype in present]):
        return model, [], []
    result, obstacles = reduce(in_float32, changed, model), [*obstacles_to_float32(model, changed)]
    return result if obstacles else simplify(result), changed, obstacles


def _interface_changes(source: Model, result: Model) -> Iterator[str]:
    for side in "input", "output":
        before = {info.name: info.type for info in getattr(source.graph, f"{side}s")}
        changes: dict[tuple[str, str], list[str]] = {}
        for info in getattr(result.graph, f"{side}s"):
            old, new = map(_element_type, (before.get(info.name), info.type))
            if old and old != new:
                changes.setdefault((old, new), []).append(info.name)
        for (old, new), names in changes.items():
            subject = f"{side}s {listed(names)} are" if names[1:] else f"{side} {listed(names)} is"
            yield f"{subject} now {new}, since the profile does not take {old} there"


def _element_type(declared: object) -> str:
    while inner := getattr(declared, "elem_type", None) or getattr(declared, "value_type", None):
        declared = inner
    return str(getattr(declared, "dtype", ""))


class _Router:
    """Takes models to a target."""

    def __init__(self, target: Target, *, fixes_outputs: bool) -> None:
        self._target, self._profile, self._fixes_outputs = target, target.profile, fixes_outputs

    def simplified(self, model: Model, *, fuse: bool = False) -> Model:
        return simplify(model, dims={} if self._fixes_outputs else None, fuse=fuse)

    def attempts(self, model: Model) -> Iterator[_Attempt]:
        """Try the nearest opset. If operators must go, a later one may have fewer to write."""
        target, nearest = self._target, self._target.nearest_opsets(model)
        yield (first := self.attempt(model, nearest))
        refused, opset = target.refused_in(Index(model), nearest[""]), nearest[""]
        if refused or first.obstacles:
            highest = target.opset_range("")[1]
            if "" not in self._profile.opsets:  # the runtime is only known to take the model's own
                needs_more = first.obstacles or _IN_BLOCKS in refused
                highest = min(highest, BLOCKS_SINCE) if needs_more else opset
            if highest > opset:
                yield self.attempt(model, nearest | {"": (opset := highest)})
        can_fuse = any(target.takes_operator(op) and find_schema("", op, opset) for op in _FUSED)
        if can_fuse and any(("", operator) in operators() for operator in refused):
            with suppress(UnsupportedError):
                fused = self.simplified(convert_opset(model, opset), fuse=True)
                if Index(fused).node_count < Index(model).node_count:
                    yield self.attempt(fused, nearest | {"": opset})

    def attempt(self, model: Model, opsets: Mapping[str, int]) -> _Attempt:
        """Lower and simplify. What simplifying writes may have to be lowered in turn."""
        lowered = self._lowered(model, opsets)
        if lowered.model is not model and not lowered.obstacles:
            simplified = self.simplified(lowered.model)
            if not (direct := self._finished(_Attempt(simplified, []), opsets)).obstacles:
                return direct
            if not (again := self._finished(self._lowered(simplified, opsets), opsets)).obstacles:
                return again
        return self._finished(lowered, opsets)

    def _lowered(self, model: Model, opsets: Mapping[str, int]) -> _Attempt:
        """Convert and lower the nodes. If none needs that, the attempt has the very same model."""
        target, imported = self._target, canonical_opsets(model.opsets)
        is_at_opsets = all(opsets.get(domain, own) == own for domain, own in imported.items())
        if is_at_opsets and not target.refused_in(Index(model), opsets[""]):
            judges_nodes = target.judges_values or "subgraphs" in self._profile.refused_features
            if not judges_nodes or check(model, profile=self._profile).ok:
                return _Attempt(model, [])
        if "" not in imported:
            model = model.replace(opsets={"": opsets[""], **model.opsets})
        converter, obstacles = converted(model, opsets, target.objection)
        lines = [f"{label(converter.editor, node)}: {reason}" for node, reason in obstacles]
        if not is_at_opsets:
            converter.rewriter.need(ir_version_for_opsets(opsets))
        result = converter.rewriter.model()
        is_older = opsets[""] < imported.get("", 0)
        return _Attempt(at_lowest_ir_version(result) if is_older else result, lines)

    def _finished(self, attempt: _Attempt, opsets: Mapping[str, int]) -> _Attempt:
        """Make the changes that simplifying would undo, and add what the check still finds."""
        (model, obstacles), profile = attempt, self._profile
        if self._target.narrows_integers:
            model, more = Narrowing(model, self._target).narrowed()
            obstacles = obstacles + more
        model = without_features(model, set(profile.refused_features) - AFFECT_REWRITES)
        model = with_versions(model, profile, opsets)
        report = check(model, profile=profile)
        findings = [*report.errors, *(d for d in report.warnings if d.code is Code.UNSUPPORTED_OP)]
        if obstacles:
            findings = [finding for finding in findings if not self._repeats(finding)]
        if profile.static_shapes and not report.ok and Code.BAD_SHAPE not in profile.ignore:
            findings += not_static(inferred(Index(model)), profile.name)
        lines = [f"{d.path or 'the model'}: {d.message}" for d in findings]
        is_one_file = "external_data" in profile.refused_features
        if is_one_file and not fits(encode(model)):
            lines.append(
                "the model: without external data it has 2 GiB or more, which none can load"
            )
        return _Attempt(model, list(dict.fromkeys(obstacles + lines)))

    def _repeats(self, finding: Diagnostic) -> bool:
        """Return whether a finding may only restate an obstacle that has been found at a node."""
        if ".node[" in finding.path or finding.path.startswith(("functions[", "graph.value_info")):
            return True
        # Only narrowing blames a node for reading a matrix of an index type.
        blames_readers = self._target.narrows_integers or not self._profile.index_types
        is_weight = finding.path.startswith("graph.initializer")
        return is_weight and finding.code is Code.UNSUPPORTED_DTYPE and blames_readers
