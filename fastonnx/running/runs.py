"""Runs two models in onnxruntime on the same inputs, and compares their outputs."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from itertools import islice
from typing import TYPE_CHECKING, Any, NamedTuple

from fastonnx._core.records.tensor import Tensor
from fastonnx._extras import require
from fastonnx._faults import Fault
from fastonnx._text import listed, printable, quote
from fastonnx.analysis.comparing.distance import distance
from fastonnx.diagnostics import Code, OnnxError
from fastonnx.model.model import Model
from fastonnx.running.feeds import GIVE_INPUTS, Feeds, seeded_feeds
from fastonnx.running.sessions import inference_session

if TYPE_CHECKING:
    from numpy.typing import NDArray

ATOL, RTOL = 1e-5, 1e-4
"""The default tolerances, which allow for float32's rounding."""

_SEEDED_RUNS = 2

_NO_SESSION = Fault(
    Code.UNSUPPORTED_FEATURE,
    "onnxruntime cannot load the {side} model: {cause}",
    "`fastonnx check --full` tells whether the model is at fault",
)
_NO_RUN = Fault(
    Code.UNSUPPORTED_FEATURE, "onnxruntime cannot run the {side} model on {on}: {cause}", "{hint}"
)
_OTHER_INPUTS = Fault(Code.UNKNOWN_NAME, "the {side} model needs {needed}, but is given {given}")
_UNFIT_INPUT = Fault(
    Code.TYPE_MISMATCH, "input {name} is {dtype}, which cannot hold the {found} values given for it"
)


class OutputDifference(NamedTuple):
    """How far apart one output is, at worst.

    Attributes:
        largest: The largest absolute difference; infinite for a NaN on one side alone.
        cosine: Of the two results as vectors, if they are floats.
        problem: Why the elements cannot be compared, if so.
        is_random: They differ, but so do two runs of the first model.
    """

    name: str
    close: bool
    largest: float | None = None
    cosine: float | None = None
    problem: str | None = None
    is_random: bool = False

    def __str__(self) -> str:
        found = self.problem or f"largest difference {self.largest or 0:.3g}"
        if self.largest and self.cosine is not None and not self.problem:
            found += f", cosine {self.cosine:.7f}"
        if self.is_random:
            found += "; it is random, so this proves nothing"
        return f"output {quote(self.name)}: {found}"


class RunComparison(NamedTuple):
    """The outputs of two models, and the shapes of the inputs in each run."""

    outputs: tuple[OutputDifference, ...]
    runs: tuple[dict[str, tuple[int, ...]], ...]

    @property
    def equal(self) -> bool:
        """Whether every output is within the tolerances."""
        return all(output.close for output in self.outputs)


def compare_runs(
    a: Model,
    b: Model,
    inputs: Mapping[str, NDArray[Any]] | None = None,
    *,
    atol: float = ATOL,
    rtol: float = RTOL,
) -> RunComparison:
    """Run both models on the CPU, one at a time and with the runtime's optimisations off.

    Without `inputs`, they run on up to two seeded sets that the first model takes. Those fit the
    inputs of the second where it fixes more of their sizes.
    """
    given = [dict(inputs)] if inputs is not None else None
    runner = _Runner(a, "first", is_seeded=given is None)
    runs = list(islice(runner.successes(given or seeded_feeds(_narrowed(a, b))), _SEEDED_RUNS))
    again = runner.run(runs[0][0])
    # Noise within the tolerances, as from the order of a parallel sum, excuses no difference.
    random = {n for n, x in runs[0][1].items() if not _compared(n, x, again[n], atol, rtol).close}
    del runner
    runner = _Runner(b, "second", is_seeded=given is None)
    found: dict[str, list[OutputDifference]] = {}
    for feeds, first in runs:
        second = runner.run(feeds)
        for name in first | second:
            if name in first and name in second:
                difference = _compared(name, first[name], second[name], atol, rtol)
            else:
                problem = f"only the {'first' if name in first else 'second'} model has it"
                difference = OutputDifference(name, False, problem=problem)
            found.setdefault(name, []).append(difference)
    worst = map(_worst, found.values())
    return RunComparison(
        tuple(d._replace(is_random=not d.close and d.name in random) for d in worst),
        tuple({name: array.shape for name, array in feeds.items()} for feeds, _ in runs),
    )


def _narrowed(a: Model, b: Model) -> Model:
    """Return the first model with the sizes that the second fixes."""
    shapes = {info.name: info.shape or () for info in b.graph.inputs}
    inputs = []
    for info in a.graph.inputs:
        if info.shape and len(other := shapes.get(info.name, ())) == len(info.shape):
            pairs = zip(info.shape, other, strict=True)
            info = info.replace(shape=[y if isinstance(y, int) and y >= 0 else x for x, y in pairs])
        inputs.append(info)
    return a.replace(graph=a.graph.replace(inputs=inputs))


class _Runner:
    def __init__(self, model: Model, side: str, *, is_seeded: bool) -> None:
        runtime = require("onnxruntime", "onnxruntime")
        options = runtime.SessionOptions()
        options.graph_optimization_level = runtime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.log_severity_level = 4
        self._side, self._is_seeded = side, is_seeded
        self._dtypes = {info.name: info.dtype for info in model.graph.inputs}
        self._needed = [info.name for info in model.graph.required_inputs]
        with self._worded(_NO_SESSION):
            self._session = inference_session(model, options, ["CPUExecutionProvider"])

    def successes(self, candidates: Iterable[Feeds]) -> Iterator[tuple[Feeds, dict[str, Any]]]:
        """Yield the inputs on which the model runs, with its outputs. Raise if there are none."""
        failures, has_run = [], False
        for feeds in candidates:
            try:
                yield feeds, self.run(feeds)
                has_run = True
            except OnnxError as error:
                failures.append(error)
            if has_run and failures:  # later sizes are unlikely to fit, and may be slow
                return
        if not has_run:
            raise failures[0]

    def run(self, feeds: Feeds) -> dict[str, Any]:
        if not set(self._needed) <= feeds.keys() <= self._dtypes.keys():
            needed, given = listed(self._needed), listed(feeds)
            raise _OTHER_INPUTS.error(side=self._side, needed=needed, given=given)
        feeds = {name: self._fitted(name, array) for name, array in feeds.items()}
        on = "seeded inputs" if self._is_seeded else "the given inputs"
        hint = GIVE_INPUTS if self._is_seeded else "`fastonnx info` shows what the model takes"
        with self._worded(_NO_RUN, on=on, hint=hint):
            results = self._session.run(None, feeds)
        return {o.name: x for o, x in zip(self._session.get_outputs(), results, strict=True)}

    def _fitted(self, name: str, array: NDArray[Any]) -> NDArray[Any]:
        """Give an input the model's type. Floats may be rounded, and nothing else may change."""
        import numpy as np

        dtype = self._dtypes[name]
        if not dtype or array.dtype == dtype.numpy():
            return array
        if (array.dtype.kind in "OSU") == (dtype.numpy().kind == "O"):
            with np.errstate(all="ignore"):
                fitted = array.astype(dtype.numpy())
            if fitted.dtype.kind == "f" or np.array_equal(fitted, array):
                return fitted
        raise _UNFIT_INPUT.error(name=quote(name), dtype=dtype, found=array.dtype)

    @contextmanager
    def _worded(self, fault: Fault, **facts: str) -> Iterator[None]:
        try:
            yield
        except (OnnxError, OSError, MemoryError):
            raise
        except Exception as error:  # onnxruntime's classes have no other base in common
            cause = printable(" ".join(str(error).split()))
            raise fault.error(side=self._side, cause=cause, **facts) from None


def _compared(name: str, x: Any, y: Any, atol: float, rtol: float) -> OutputDifference:
    """Compare tensors, or sequences, maps or optionals of them."""
    import numpy as np

    if isinstance(x, dict) and isinstance(y, dict) and x.keys() == y.keys():
        x, y = np.array(list(x.values())), np.array([y[key] for key in x])
    if isinstance(x, list) and isinstance(y, list) and len(x) == len(y):
        items = [_compared(name, *pair, atol, rtol) for pair in zip(x, y, strict=True)]
        return _worst(items) if items else OutputDifference(name, True, 0.0)
    if not (isinstance(x, np.ndarray) and isinstance(y, np.ndarray)):
        if x is None and y is None:
            return OutputDifference(name, True, 0.0)
        return OutputDifference(name, False, problem="the results differ in kind, length or keys")
    if x.shape != y.shape:
        return OutputDifference(name, False, problem=f"shape {list(x.shape)} -> {list(y.shape)}")
    cosine = None
    if x.dtype.kind == y.dtype.kind == "f":
        x, y = x.astype(np.float64), y.astype(np.float64)
        with np.errstate(all="ignore"):
            ratio = np.vdot(x, y) / (np.linalg.norm(x.ravel()) * np.linalg.norm(y.ravel()))
        cosine = float(ratio) if np.isfinite(ratio) else None
    first, second = Tensor(x), Tensor(y)
    if first.dtype != second.dtype:
        return OutputDifference(name, False, problem=f"type {first.dtype} -> {second.dtype}")
    close, largest = distance(first, second, atol, rtol)
    problem = "the strings differ" if largest is None and not close else None
    return OutputDifference(name, close, largest, cosine, problem)


def _worst(found: list[OutputDifference]) -> OutputDifference:
    worst = max(found, key=lambda d: (d.problem is not None, d.largest or 0))
    cosine = min((d.cosine for d in found if d.cosine is not None), default=None)
    return worst._replace(close=all(d.close for d in found), cosine=cosine)
