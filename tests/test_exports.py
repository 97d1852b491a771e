"""The real exports run at the sizes that they list."""

import pytest

from tests.support import exports, truth

pytestmark = pytest.mark.slow  # the work is onnxruntime's


@pytest.mark.parametrize("name", exports.cases(exports.EXPORTS))
def test_an_export_runs_at_each_of_its_sizes(name):
    export = exports.EXPORTS[name]
    observe, runs = truth.Observer(export.path), set()
    for sizes in export.sizes:
        runs.add(tuple(seen.shape for seen in observe(export.feeds(**sizes)).values()))
    assert len(runs) == len(export.sizes)


@pytest.mark.sweep
def test_the_count_for_resnet50_is_the_published_one():
    export = exports.EXPORTS["resnet50-torchscript"]
    assert export.macs / export.sizes[0]["batch"] == pytest.approx(4.09e9, rel=0.001)
