import re

import numpy as np
import pytest
from onnx import helper, numpy_helper

from fastonnx._text import printable
from tests.support.browser import PHONE, column, opened
from tests.support.commands import run
from tests.support.graphs import parsed
from tests.support.models import all_fields, chain, external_tensor, float_value, model_of
from tests.support.names import AWKWARD_NAMES, awkward_model
from tests.support.programs import require

pytestmark = pytest.mark.unsanitized  # Chromium hangs under their runtime


def test_the_page_says_what_the_model_is(minilm):
    with minilm() as page:
        assert page.locator(".cards b").all_text_contents() == ["22.6M", "90.3 MB", "637", "19"]
        assert page.text_content("header .badge") == "No findings"
        assert page.get_by_role("row", name="last_hidden_state FLOAT[batch_size,").is_visible()
        rare = page.get_by_role("row", name="Erf 6")
        assert not rare.is_visible()
        page.locator("#operators summary").press("Enter")
        assert rare.is_visible()
        assert page.locator("#operators tbody tr:nth-child(13):focus").count() == 1


def test_names_stay_text(report):
    with report(awkward_model()) as page:
        assert page.title() == "<b>&amp;.onnx"
        assert sorted(column(page, 1)) == sorted(f"{printable(name)} w" for name in AWKWARD_NAMES)
        page.wait_for_selector("#map .tile")
        assert page.locator("script").count() == 2
        assert page.locator("img, [onerror], [x]").count() == 0
        cells = page.locator(".pair td").all_text_contents()
        assert set(map(printable, AWKWARD_NAMES)) <= set(cells)


def test_names_stay_text_in_the_graph_its_links_and_its_search(report):
    require("dot")
    model = awkward_model()
    for i, name in enumerate(AWKWARD_NAMES * 3):  # enough for Graphviz to be asked
        model.graph.node.append(helper.make_node(name, [f"{name} out"], [f"{i}"], f"{name}/{i}"))
    with report(model) as page:
        assert "Click a box to open" in page.text_content("#caption")
        assert "<!--<script>" in page.locator("#canvas b").all_text_contents()
        for name in map(printable, AWKWARD_NAMES):
            page.fill("#find", name)
            page.press("#find", "Enter")
            assert page.text_content("#details > .name") == name
            assert page.text_content("#details h3") == name
        assert page.locator("script").count() == 2
        assert page.locator("img, [onerror], [onclick], [x]").count() == 0
        links = page.eval_on_selector_all("a", "all => all.map((a) => a.getAttribute('href'))")
        assert all(re.fullmatch(r"#[\w=&%+*.-]+", link, re.ASCII) for link in links)


def test_the_policy_lets_the_page_run_only_its_own_script(browser, minilm_file, tmp_path):
    added = "<script>document.title = 'ran'</script></body>"
    (tmp_path / "page.html").write_text(
        minilm_file.read_text("utf-8").replace("</body>", added), "utf-8"
    )
    with browser.new_context(offline=True) as context:
        page = context.new_page()
        page.goto((tmp_path / "page.html").as_uri())
        assert (page.title(), page.is_visible("#canvas .sheet")) == ("model.onnx", True)


def test_findings_and_missing_data_are_on_the_page(report):
    weight = external_tensor(np.ones(4), "w", "absent.bin")
    with report(model_of([helper.make_node("Relu", ["lost"], ["y"])], [], [], [weight])) as page:
        codes = page.locator("#findings .badge").all_text_contents()
        assert {"error: external-missing", "error: undefined-value"} <= set(codes)
        assert page.text_content("header .badge") == "2 errors"
        assert page.get_by_role("row", name="absent.bin 1 32 B missing").is_visible()


def test_a_finding_of_the_full_check_leads_to_its_node(report):
    model = parsed("""g (float[n, 3] x, float[4, 5] w, bool flag) => (float[?, ?] y) {
        y = If (flag) <
            then_branch = a () => (float[?, ?] t) { r = Relu (x) t = MatMul (r, w) },
            else_branch = b () => (float[?, ?] e) { e = Neg (x) }
        >
    }""")
    with report(model) as page:
        page.click("#findings li a")
        assert page.text_content("#details h3") == "MatMul"
        assert "FLOAT[4, 5]" in page.text_content("#details .notice.warning")
        assert page.text_content("#crumbs") == "OverviewIfthen_branch"
        assert page.text_content("#details .notice.warning").startswith("Warning: ")
        assert page.get_attribute(".box.centre .mark", "aria-label") == "Warning"


def test_every_finding_is_counted_with_its_severity(report, tmp_path):
    nodes = [helper.make_node("Relu", [f"lost{i}"], [f"y{i}"]) for i in range(146)]
    nodes += [helper.make_node(f"Op{i}", [], [f"z{i}"], domain="own") for i in range(120)]
    model = model_of(nodes, [], [float_value("y0")])
    model.opset_import.append(helper.make_opsetid("own", 1))
    (tmp_path / "profile.toml").write_text('operators = ["Relu"]')
    with report(model, "--profile", tmp_path / "profile.toml") as page:
        assert page.text_content("header .badge") == "146 errors, 120 warnings"
        assert page.get_by_text("46 more of undefined-value").is_visible()


def test_every_unsupported_node_is_listed(report, tmp_path):
    (tmp_path / "profile.toml").write_text('operators = ["Add"]')
    with report(chain(12), "--profile", tmp_path / "profile.toml") as page:
        assert page.text_content("#unsupported h3") == "12 unsupported nodes"
        page.click("#unsupported .more")
        names = page.locator("#unsupported .name")
        assert names.all_text_contents() == [f"n{i}" for i in range(12)]
        names.last.click()
        assert page.text_content("#details > .name") == "n11"


def test_nodes_that_lose_shapes_and_arithmetic_are_listed(report):
    model = parsed("""g (float[2, 2] x) => (float[?, ?] y) {
        a = MatMul (x, x)
        y = local.Odd (a)
    }""")
    with report(model) as page:
        assert "has no rule" in page.text_content("#gaps")
        assert "at least 8 multiply-accumulates" in page.text_content("#counting")
        page.click("#uncounted a")
        assert "Arithmeticnot counted" in page.text_content("#details dl")


def test_a_model_that_does_not_load_gets_a_page_with_the_reason(browser, tmp_path):
    (tmp_path / "cut.onnx").write_bytes(chain(3).SerializeToString()[:30])
    run("report", tmp_path / "cut.onnx", "-o", tmp_path / "page.html", status=1)
    with opened(browser, tmp_path / "page.html") as page:
        assert page.locator(".badge").all_text_contents() == ["1 error", "error: truncated"]


def test_a_model_without_tensors_has_no_map_or_table(report):
    with report(chain(1)) as page:
        assert page.locator("h2").all_text_contents() == [
            "Graph",
            "Findings",
            "Interface",
            "Operators",
        ]


def test_the_page_keeps_to_the_width_of_a_phone(report):
    with report(all_fields(), viewport={"width": 380, "height": 700}) as page:
        assert page.evaluate("document.documentElement.scrollWidth") == 380


@pytest.mark.parametrize("settings", [{}, PHONE])
def test_long_texts_keep_the_page_short(report, settings):
    long = "word " * 20_000
    weight = numpy_helper.from_array(np.ones(3, np.float32), f"w{long}")
    node = helper.make_node(long, [long, weight.name], ["y"], long, **{long: long})
    model = model_of(
        [node], [float_value(long, [long])], [float_value("y")], [weight], doc_string=long
    )
    helper.set_model_props(model, {long: long})
    with report(model, **settings) as page:
        page.click("#tensors td a")
        size = page.evaluate("[document.documentElement.scrollWidth, document.body.scrollHeight]")
        assert size[0] == page.viewport_size["width"]
        assert size[1] < 6000


def test_a_wide_model_has_a_small_dom_and_all_can_be_reached(report):
    names = [f"v{i}" for i in range(3000)]
    weights = [numpy_helper.from_array(np.ones(2, np.float32), f"w{name}") for name in names]
    nodes = [helper.make_node("Add", [name, f"w{name}"], [f"s{name}"]) for name in names]
    nodes.append(helper.make_node("Sum", [f"s{name}" for name in names], ["y"], "all"))
    model = model_of(
        nodes, [float_value(name, [2]) for name in names], [float_value("y", [2])], weights
    )
    with report(model, fragment="find=all") as page:
        assert page.locator("*").count() < 2500
        assert "2,992 values not drawn" in page.text_content(".box.centre")
        page.click("#details .more:visible")
        assert page.get_by_role("link", name="sv111 ").is_visible()
        page.click("#interface summary")
        page.click("#interface .more")
        assert page.text_content(":focus") == "v200FLOAT[2]"
        assert page.get_by_role("row", name="v299 FLOAT[2]").is_visible()
        page.get_by_role("link", name="Overview").click()
        page.evaluate("location.hash = 'body=0'")
        page.wait_for_selector("#caption:has-text('The first 5 of 3,001 nodes')")
