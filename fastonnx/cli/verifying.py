"""Compares the result of a lossy command with its source, before the result is written."""

from __future__ import annotations

from argparse import Namespace, _ActionsContainer
from collections import Counter, deque
from importlib.util import find_spec
from typing import TYPE_CHECKING

from fastonnx._faults import Fault
from fastonnx._text import plural, quote
from fastonnx.cli.samples import SampleFiles
from fastonnx.cli.values import error_bound
from fastonnx.diagnostics import Code, OnnxError
from fastonnx.model.model import Model
from fastonnx.render.progress import progress_bar
from fastonnx.render.terminal import Styled, print_note
from fastonnx.render.units import human_bytes

if TYPE_CHECKING:
    from fastonnx.running.results import RunDiff

# Below both, the dozen runs on seeded samples take seconds.
_MOST_WEIGHT_BYTES = 10**9
_MOST_MACS = 2 * 10**10

_FAR = 0.25  # a relative error

_UNCHECKED = "--no-verify writes it all the same"
_KEEP = "leave the node that is named as it is, with --keep"
_REAL_SAMPLES = "but seeded inputs can overstate that; see --samples and --max-error"
_UNUSABLE = Fault(
    Code.UNSUPPORTED_FEATURE,
    "nothing is written, since {problem}",
    f"{{remedy}}; {_UNCHECKED}",
)
_NOT_FINITE = Fault(
    Code.VALUE_OUT_OF_RANGE,
    "nothing is written, since output {name} is {remark} on {samples}, unlike the source's",
    f"{{remedy}}; {_UNCHECKED}",
)


def add_max_error(parser: _ActionsContainer) -> None:
    """Add `--max-error`, the remedy that `verify` suggests."""
    parser.add_argument(
        "--max-error",
        metavar="E",
        type=error_bound,
        help="keep precise what it takes to hold each output's relative error within E",
    )


def add_no_verify(parser: _ActionsContainer) -> None:
    """Add the option that `verify` reads."""
    parser.add_argument(
        "--no-verify",
        action="store_true",
        help="write the result without comparing it with the source in onnxruntime",
    )


def verify(
    source: Model, result: Model, samples: SampleFiles | None, args: Namespace, *, remedy: str = ""
) -> None:
    """Print one line, with the result's error or with the reason why it was not measured.

    Args:
        remedy: What to suggest for a bad result, where --keep and --max-error have no say.

    Raises:
        OnnxError: Unlike the source, the result is invalid, fails in onnxruntime, or is not finite.
    """
    if args.no_verify:
        return _print_unchecked("--no-verify was given")
    _require_valid(source, result, remedy or _KEEP)
    if not find_spec("onnxruntime"):
        return _print_unchecked("onnxruntime is not installed; the `onnxruntime` extra brings it")
    if samples is None and (size := _excess(source)):
        return _print_unchecked(f"{size} would take long; with --samples it is checked anyway")
    comparison = _compare(source, result, samples, remedy or _KEEP)
    if isinstance(comparison, str):
        return _print_unchecked(comparison)
    on = plural(comparison.samples, "sample" if samples else "seeded sample")
    if broken := next((output for output in comparison.outputs if output.not_finite), None):
        bound = "--max-error E keeps precise the nodes that cause it"
        bound += "" if samples else ", best with real inputs after --samples"
        raise _NOT_FINITE.error(
            name=quote(broken.name), remark=broken.remark, samples=on, remedy=remedy or bound
        )
    if comparison.showed_nothing:
        return _print_unchecked(f"the outputs show nothing on {on}; give others with --samples")
    advice = "see --max-error" if samples else _REAL_SAMPLES
    return _print_measures(comparison, on, remedy or advice)


def _require_valid(source: Model, result: Model, remedy: str) -> None:
    from fastonnx.analysis.checking.checking import check

    if errors := check(result, full=True).errors:
        surplus = Counter(error.code for error in errors)
        surplus.subtract(error.code for error in check(source, full=True).errors)
        if new := next((error for error in errors if surplus[error.code] > 0), None):
            problem = f"the result is invalid at {new.path}: {new.message}"
            raise _UNUSABLE.error(problem=problem, remedy=remedy)


def _excess(model: Model) -> str | None:
    """Say what makes a model too large to check unasked."""
    from fastonnx.analysis.cost.estimate import estimate_cost

    estimate = estimate_cost(model)
    if estimate.weight_bytes > _MOST_WEIGHT_BYTES:
        return f"{human_bytes(estimate.weight_bytes)} of weights"
    if estimate.macs > _MOST_MACS:
        return f"{estimate.macs / 1e9:,.0f} billion multiply-accumulates"
    return None


def _compare(
    source: Model, result: Model, samples: SampleFiles | None, remedy: str
) -> RunDiff | str:
    """Return the comparison, or why there is none although the result is not at fault."""
    from fastonnx.running.diffing import compare_runs
    from fastonnx.running.loading import lacks_kernel, load_problem
    from fastonnx.running.program import SECOND

    try:
        with progress_bar("Checking", as_share=True) as advance:
            comparison = compare_runs(source, result, samples, progress=advance)
        problem = comparison.problem
    except OnnxError as error:
        if error.code is Code.VALUE_OUT_OF_RANGE:  # a weight that was converted as it was read
            raise
        problem = error.diagnostic.message
        if reason := _source_failure(source, samples):
            if not (problem := load_problem(source, result)):
                return reason
        elif lacks_kernel(error.__context__):
            return problem.replace(SECOND, "the result")
    if problem:
        raise _UNUSABLE.error(problem=problem.replace(SECOND, "the result"), remedy=remedy)
    return comparison


def _source_failure(source: Model, samples: SampleFiles | None) -> str | None:
    """Return why the source does not run. Raise if a sample of the user's is to blame."""
    from fastonnx.running.feeds import GIVE_INPUTS, seeded_samples
    from fastonnx.running.runner import run_outputs

    try:
        deque(run_outputs(source, samples or seeded_samples(source)), maxlen=0)
    except OnnxError as error:
        if samples and error.source in samples.names:
            raise
        advice = "; give inputs with --samples" if error.diagnostic.hint == GIVE_INPUTS else ""
        return error.diagnostic.message + advice
    return None


def _print_unchecked(reason: str) -> None:
    print_note(Styled("not checked", "yellow"), f": {reason}")


def _print_measures(comparison: RunDiff, on: str, remedy: str) -> None:
    """Show the logits before a cache, unless some output is far off."""
    outputs = comparison.worst_first
    far = [o for o in outputs if not o.close and (o.problem or (o.relative_error or 0) > _FAR)]
    shown, worst = (far or outputs)[0], max(outputs, key=lambda o: o.relative_error or 0)
    rest = f"; one of {len(outputs):,} outputs" if len(outputs) > 1 else ""
    if not far and (worst.relative_error or 0) > (shown.relative_error or 0):
        rest += f", of which {quote(worst.name)} errs most, by {worst.relative_error:.3g}"
    rest += f"; that is far from the source, {remedy}" if far else ""
    word = Styled("checked", "yellow" if far else "green")
    print_note(word, f" on {on}: {shown}{rest}")
