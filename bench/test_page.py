"""The report page, in Chromium."""

import numpy as np
import pytest
from onnx import helper, numpy_helper

from bench.subjects import written
from tests.support.browser import chromium, opened
from tests.support.commands import run
from tests.support.models import float_value, model_of

pytestmark = pytest.mark.unsanitized

SUBJECT = "100,000 nodes, 25,000 weights"


def layered(count):
    """Return a residual network of four nodes and a weight to a layer, named as PyTorch does."""
    nodes, weights, last = [], [], "x"
    for i in range(count):
        scope = f"/blocks.{i // 100}/layers.{i % 100}"
        weights.append(numpy_helper.from_array(np.ones((4, 4), np.float32), f"{i}.weight"))
        others = {"MatMul": [f"{i}.weight"], "Relu": [], "Softmax": [], "Add": [last]}
        for op, more in others.items():
            inputs, last = [last, *more], f"{scope}/{op}_output_0"
            nodes.append(helper.make_node(op, inputs, [last], f"{scope}/{op}"))
    return model_of(nodes, [float_value("x", ["n", 4])], [float_value(last, ["n", 4])], weights)


def processor_time(page, call):
    """Return the time of the page's own process, to which a busy machine adds little."""
    session = page.context.new_cdp_session(page)
    session.send("Performance.enable")

    def used():
        metrics = session.send("Performance.getMetrics")["metrics"]
        return next(metric["value"] for metric in metrics if metric["name"] == "ProcessTime")

    before = used()
    call()
    return f"{(used() - before) * 1e3:,.0f} ms"


def test_a_large_page(table, tmp_path):
    model, path = written(tmp_path / "model.onnx", layered(25_000)), tmp_path / "page.html"

    def add(work, call, target="", rounds=5):
        seconds = table.seconds(call, rounds=rounds)
        table.add(work, SUBJECT, fastonnx=f"{seconds * 1e3:,.0f} ms", target=target)

    add("`fastonnx report`", lambda: run("report", model, "-o", path), "1,800 ms", rounds=3)
    with chromium() as browser, opened(browser, path) as page:

        def painted():
            page.evaluate("new Promise((done) => requestAnimationFrame(() => setTimeout(done)))")

        def open_anew():
            page.reload()
            painted()

        def find():
            page.fill("#find", "blocks.200/layers.50/softmax")
            page.press("#find", "Enter")
            painted()

        def sort():
            page.click("th[data-key=name]")
            painted()

        add("open, until it is painted", open_anew, "2,000 ms")
        table.add("open, in processor time", SUBJECT, fastonnx=processor_time(page, open_anew))
        add("find a node and draw it", find)
        assert page.text_content("#details h3") == "Softmax"
        add("sort the tensors by name", sort, rounds=1)
