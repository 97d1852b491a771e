"""Holds a model with a new batch size to what its source gives for each sample alone."""

import io

import numpy as np
import onnx

import fastonnx
from tests.support.equivalence import assert_equal, runner


def assert_matches_alone(source, axes, make_feeds, sizes=(1, 2, 7), new="batch", tolerance=1e-5):
    """Change the batch of a model, run it at some sizes, and return it.

    Args:
        axes: The batch axis of each input that has one.
        make_feeds: Gives feeds for the source from a seed. Each sample is the first of its own.
    """
    changed = fastonnx.set_dims(source, dict.fromkeys(axes.items(), new))
    if not fastonnx.check(source, full=True).diagnostics:
        assert fastonnx.check(changed, full=True).diagnostics == ()
        fastonnx.save(changed, file := io.BytesIO(), external_data=False)
        onnx.checker.check_model(file.getvalue(), full_check=True)
    feeds = [make_feeds(seed) for seed in range(max(sizes))]
    old = next(feeds[0][name].shape[axis] for name, axis in axes.items())

    def batch_of(samples):
        return feeds[0] | {
            name: np.concatenate([np.take(feeds[i][name], [0], axis) for i in samples], axis)
            for name, axis in axes.items()
        }

    run_source = runner(source)
    # The source needs company for each sample. Whichever it has must make no difference.
    alone = [run_source(batch_of([i] + [0] * (old - 1))) for i in range(max(sizes))]
    for run in runner(changed), runner(changed, optimized=True):
        for size in sizes:
            for at, together in enumerate(run(batch_of(range(size)))):
                _assert_holds_each(together, [own[at] for own in alone[:size]], old, tolerance)
    return changed


def _assert_holds_each(together, alone, old, tolerance):
    """The batch may be on any one axis, and may share that axis with other factors."""
    shape, size = alone[0].shape, len(alone)
    failures = []
    for axis, length in enumerate(shape):
        before, after = shape[:axis], shape[axis + 1 :]
        if length % old or together.shape != (*before, length // old * size, *after):
            continue
        for outer in (n for n in range(1, length // old + 1) if length // old % n == 0):
            parts = [
                own.reshape(*before, outer, old, length // old // outer, *after) for own in alone
            ]
            joined = np.concatenate([np.take(part, [0], axis + 1) for part in parts], axis + 1)
            try:
                return assert_equal(together, joined.reshape(together.shape), tolerance)
            except AssertionError as failure:
                failures.append(failure)
    try:
        for own in alone:  # an output that does not depend on the samples
            assert_equal(together, own, tolerance)
    except AssertionError as failure:
        raise (*failures, failure)[0] from None
    return None
