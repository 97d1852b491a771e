"""Profiles for the tests of `retarget`, and the judgement of what it returns."""

import warnings

import fastonnx
from fastonnx import Profile
from tests.support.equivalence import assert_equal, runner

# ruff: noqa: SIM905
ACCELERATOR = Profile(
    name="accelerator",
    ir_versions=(3, 6),
    opsets={"": 11},
    static_shapes=True,
    operators="""Add Sub Mul Div Sqrt Relu Tanh Clip MatMul Gemm Conv MaxPool AveragePool Softmax
        ReduceMean Reshape Transpose Concat Slice Gather Pad Resize Where IsNaN""".split(),
)
INT64_AS_INDEX = Profile(data_types=["FLOAT", "INT32", "BOOL"], index_types=["INT64"])
NO_INT64 = Profile(data_types=["FLOAT", "INT32", "BOOL"])


def retargeted(source, profile, all_feeds, *, dims=None, tolerance=1e-5):
    """Return the result, which passes the profile, and gives the source's outputs in onnxruntime.

    Its warnings name just those inputs and outputs whose types have changed.
    """
    with warnings.catch_warnings(record=True, action="always", category=UserWarning) as caught:
        result = fastonnx.retarget(source, profile, dims=dims)
    assert not fastonnx.check(result, profile=profile).diagnostics
    inherited = {d.code for d in fastonnx.check(source, full=True).errors}
    assert not [d for d in fastonnx.check(result, full=True).errors if d.code not in inherited]
    told = " ".join(str(warning.message) for warning in caught)
    ends = [(*graph.required_inputs, *graph.outputs) for graph in (source.graph, result.graph)]
    for old, new in zip(*ends, strict=True):
        assert old.name == new.name
        assert (old.dtype != new.dtype) == (f'"{old.name}"' in told)
    dtypes = {info.name: info.dtype.numpy() for info in result.graph.inputs}
    theirs, plain, optimized = runner(source), runner(result), runner(result, optimized=True)
    for feeds in all_feeds:
        expected = theirs(feeds)
        # onnxruntime's optimiser drops an Expand to a constant size of 0.
        for ours in (plain, optimized) if all(array.size for array in expected) else (plain,):
            outputs = ours({name: array.astype(dtypes[name]) for name, array in feeds.items()})
            for output, wanted in zip(outputs, expected, strict=True):
                assert_equal(output.astype(wanted.dtype), wanted, tolerance)
    return result
