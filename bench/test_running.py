"""Comparing what two models compute.

SmolLM2-135M is compared with its float16 copy, on samples of 256 tokens. Each job has a process of
its own, and runs once. The plain job loads each model in a default session of onnxruntime, and
runs it on the same samples without looking at the results.
"""

import pytest

import fastonnx
from tests.support.exports import EXPORTS, LANGUAGE_MODEL
from tests.support.programs import run_python

MANY, FEW = 32, 4

JOB = """
    import sys, time
    import onnxruntime
    import fastonnx
    from tests.support.exports import EXPORTS, LANGUAGE_MODEL
    from tests.support.memory import watch_peak

    job, count, *paths = sys.argv[1:]
    export = EXPORTS[LANGUAGE_MODEL]

    def samples():
        return (export.feeds(seed=i, batch=1, seq=256, past=0) for i in range(int(count)))

    peak = watch_peak()
    start = time.perf_counter()
    if job == "plain":
        for path in paths:
            session = onnxruntime.InferenceSession(path)
            for feeds in samples():
                session.run(None, feeds)
            del session
    else:
        result = fastonnx.diff_runs(*map(fastonnx.load, paths), samples(), locate=True)
        assert (result.samples, len(result.outputs), result.problem) == (int(count), 61, None)
        assert result.outputs[0].top1_agreement > 0.9
        assert result.culprits
    print(time.perf_counter() - start, peak())
"""


@pytest.fixture
def measure(tmp_path):
    """Return a function that gives the seconds and the peak anonymous bytes of a job."""
    source, half = EXPORTS[LANGUAGE_MODEL].path, tmp_path / "half.onnx"
    fastonnx.save(fastonnx.set_precision(fastonnx.load(source), "float16"), half)
    yield lambda *job: map(float, run_python(JOB, *job, source, half, timeout=1800).split())
    half.unlink()


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_language_model_against_its_float16_copy(table, measure):
    plain_seconds, plain_peak = measure("plain", MANY)
    for count, target in [
        (FEW, "under 700 MB"),
        (MANY, f"no more memory than with {FEW} samples, and at most 5x the plain time"),
    ]:
        seconds, peak = measure("locate", count)
        cells = {"fastonnx": f"{seconds:,.1f} s", "peak anonymous memory": f"{peak / 1e6:,.0f} MB"}
        if count == MANY:
            cells["plain runs"] = f"{plain_seconds:,.1f} s, {plain_peak / 1e6:,.0f} MB"
            cells["time over plain"] = f"{seconds / plain_seconds:.1f}x"
        subject = f"SmolLM2-135M, {count} samples"
        table.add("diff_runs with locate", subject, **cells, target=target)
