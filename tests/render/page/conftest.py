import onnx
import pytest

import fastonnx
from tests.support.browser import chromium, opened
from tests.support.commands import run
from tests.support.corpus import real_model
from tests.support.models import write


@pytest.fixture(scope="module")
def browser():
    with chromium() as started:
        yield started


@pytest.fixture
def report(browser, tmp_path):
    """Open the page of a model, with options for the command and settings for the browser."""

    def open_report(model, *options, **settings):
        path = tmp_path / "<b>&amp;.onnx"
        if isinstance(model, onnx.ModelProto):
            write(path, model)
        else:
            fastonnx.save(model, path)
        run("report", path, "-o", tmp_path / "page.html", *options)
        return opened(browser, tmp_path / "page.html", **settings)

    return open_report


@pytest.fixture(scope="session")
def minilm_file(tmp_path_factory):
    path = tmp_path_factory.mktemp("page") / "minilm.html"
    run("report", real_model("minilm"), "--dim", "sequence_length=128", "-o", path)
    return path


@pytest.fixture
def minilm(browser, minilm_file):
    return lambda **settings: opened(browser, minilm_file, **settings)
