from itertools import combinations

import pytest

from tests.support.browser import PHONE, is_in_sight, is_whole, opened
from tests.support.commands import run
from tests.support.corpus import real_model
from tests.support.graphs import FUNCTION, parsed, random_model
from tests.support.models import chain
from tests.support.programs import require

pytestmark = pytest.mark.unsanitized  # Chromium hangs under their runtime

SOFTMAX = "/encoder/layer.0/attention/self/Softmax"
RECTANGLES = "all => all.map((box) => box.getBoundingClientRect().toJSON())"


def shown(page):
    return page.text_content("#details > .name")


def visit(page, place):
    """Type a place into the address, and wait until the page has seen it."""
    page.evaluate(
        "(at) => new Promise((done) => { onhashchange = done; location.hash = at; })", place
    )


def box(page, title):
    return page.locator("#canvas a", has=page.get_by_text(title, exact=True))


def test_the_overview_is_the_way_in(minilm):
    require("dot")
    with minilm() as page:
        box(page, "query").click()
        assert shown(page) == "encoder/layer.0/attention/self/query"
        box(page, "MatMul").click()
        assert shown(page) == "/encoder/layer.0/attention/self/query/MatMul"
        page.locator("#crumbs a", has_text="layer.0").click()
        assert "Weights7.10 MB" in page.text_content("#details dl")
        page.get_by_role("link", name="Overview").click()
        page.locator("#canvas .folded a", has_text="…").first.click()
        assert page.text_content("#details h3") == "Run of nodes"


def test_without_graphviz_the_graph_opens_at_its_start(report, monkeypatch):
    monkeypatch.setenv("PATH", "")
    with report(chain(500)) as page:
        assert page.text_content("#caption").startswith("The first 70 of 500 nodes")
        box(page, "n1").click()
        assert shown(page) == "n1"


def test_kokoro_opens_at_an_input_and_its_arrows_are_brief(browser, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", "")
    run("report", real_model("kokoro"), "-o", tmp_path / "page.html")
    with opened(browser, tmp_path / "page.html") as page:
        assert is_in_sight(box(page, "input_ids"))
        assert page.locator(".sheet").bounding_box()["width"] < 2000
        visit(page, "find=/decoder/decoder/generator/resblocks.2/convs1.0/Conv")
        labels = page.locator(".box.value").all_text_contents()
        assert "[1, 256, ?]" in labels
        assert max(map(len, labels)) == len("[1, 256, ?]")
        page.locator("#details a", has_text="Conv_output_0").click()
        assert "unk__" in page.text_content("#details dd")


def test_a_link_to_a_node_opens_at_the_graph_whatever_else_it_holds(minilm):
    with minilm(fragment="node=200&by=macs&q=query") as page:
        assert is_in_sight(page.locator(".box.centre"))
        page.click("#bar a[href='#tensors']")
        visit(page, "node=300&sort=name")
        assert is_in_sight(page.locator(".box.centre"))
        visit(page, "overview=1&q=key")
        assert is_in_sight(page.locator("#search"))


def test_a_search_leads_to_a_node_with_its_attributes_and_shapes(minilm):
    with minilm() as page:
        page.fill("#find", "softmax layer.0")
        assert page.text_content("#found > p") == "1 node, 1 value"
        page.locator("#found a").first.click()
        assert (shown(page), page.is_visible("#found")) == (SOFTMAX, False)
        details = page.text_content("#details")
        assert "axis3" in details
        assert "FLOAT[batch_size, 12, sequence_length, sequence_length]" in details
        assert f"Writes{12 * 128 * 128 * 4 / 1000:.0f} kB" in details
        page.fill("#find", "graph.node[0]")
        page.press("#find", "Enter")
        assert "Pathgraph.node[0]" in page.text_content("#details dl")
        page.fill("#find", "input_ids")
        page.press("#find", "Enter")
        assert (page.text_content("#details h3"), shown(page)) == ("Input", "input_ids")


def test_clicks_move_along_arrows_and_history_retraces_them(report):
    with report(chain(30), fragment="node=10") as page:
        centre = page.locator(".box.centre").bounding_box()
        page.mouse.click(centre["x"] + centre["width"] / 2, centre["y"] - 6)
        assert shown(page) == "n9"
        box(page, "n12").click()
        page.select_option("#steps", "1")
        assert page.locator(".box.node").count() == 3
        page.reload()
        assert (shown(page), page.input_value("#steps")) == ("n12", "1")
        for step, name in [
            (page.go_back, "n12"),
            (page.go_back, "n9"),
            (page.go_back, "n10"),
            (page.go_forward, "n9"),
        ]:
            step()
            assert shown(page) == name


def test_a_drag_moves_the_drawing_and_is_no_click(report):
    with report(chain(30), fragment="node=10&steps=8") as page:
        before = box(page, "n11").bounding_box()
        page.mouse.move(before["x"] + 9, before["y"] + 9)
        page.mouse.down()
        page.mouse.move(before["x"] + 9, before["y"] - 91, steps=4)
        page.mouse.up()
        assert (shown(page), box(page, "n11").bounding_box()["y"]) == ("n10", before["y"] - 100)
        page.get_by_role("button", name="Zoom in").click()
        assert box(page, "n11").bounding_box()["width"] == pytest.approx(1.25 * before["width"])


def test_the_keyboard_searches_and_walks(report):
    with report(chain(30)) as page:
        page.keyboard.type("/n10")
        for key in ("ArrowDown", "Enter"):
            page.keyboard.press(key)
        assert shown(page) == "n10"
        for key, name in [("ArrowDown", "n11"), ("ArrowDown", "n12"), ("ArrowUp", "n11")]:
            for pressed in (key, key, "Enter"):
                page.keyboard.press(pressed)
            assert shown(page) == name
        page.keyboard.press("Tab")
        assert page.locator("#canvas a:focus").count() == 0
        page.keyboard.type("/v3")
        page.keyboard.press("Escape")
        assert not page.is_visible("#found")


def test_a_click_enters_subgraphs_and_functions_and_a_captured_value_leads_out(report):
    model = parsed(f"""g (float[n, 3] x, bool flag) => (float[?, ?] y) {{
        hidden = Relu (x)
        y = If (flag) <
            then_branch = a () => (float[?, ?] t) {{ t = local.Turn (hidden) }},
            else_branch = b () => (float[?, ?] e) {{ e = Transpose (x) }}
        >
    }}
    {FUNCTION} Turn (a) => (r) {{ r = Transpose (a) }}""")
    with report(model) as page:
        assert page.locator(".arrow.captured").count() == 2
        page.locator("#canvas .door", has_text="then_branch").click()
        page.locator("#canvas .door", has_text="Turn").click()
        assert "rFLOAT[3, n]" in page.text_content("#details")
        page.locator("#details a", has_text="local::Turn").click()
        assert "graph.node[1].attribute[0].g.node[0]" in page.text_content("#details dl")
        page.click("#canvas .elsewhere a")
        assert shown(page) == "hidden"
        assert page.locator(".box.node b").all_text_contents() == ["Relu", "If", "hidden"]


def test_a_link_to_no_place_says_so(minilm):
    with minilm(fragment="zoom=7.9&sort=x&steps=99&by=y") as page:
        for place in ["node=999", "value=0", "body=length", "run=5-", "find=zz", "node=1"]:
            visit(page, place)
            assert ("no such place" in page.text_content("#caption")) == (place != "node=1")


def test_a_graph_with_a_cycle_is_drawn(report):
    model = parsed("g (float[1] x) => (float[1] b) { a = Add (x, b) b = Neg (a) c = Abs (c) }")
    with report(model) as page:
        assert page.locator(".arrow").count() == 7
        box(page, "Neg").click()
        assert page.locator(".box.node b").all_text_contents() == ["Add", "Neg"]


def test_boxes_never_overlap_and_the_centre_is_in_sight(report):
    with report(random_model(3, size=60)) as page:
        for node in range(0, 60, 12):
            visit(page, f"node={node}&steps=5")
            assert is_whole(page.locator(f'.centre a[href="#node={node}"]'))
            for a, b in combinations(page.eval_on_selector_all(".box", RECTANGLES), 2):
                beside = a["right"] <= b["left"] or b["right"] <= a["left"]
                assert beside or a["bottom"] <= b["top"] or b["bottom"] <= a["top"]


def test_a_phone_finds_a_node_and_taps_the_next(minilm):
    with minilm(**PHONE) as page:
        page.fill("#find", SOFTMAX)
        page.locator("#found a").first.tap()
        assert is_whole(page.locator(".box.centre"))
        box(page, "Add").tap()
        assert shown(page) == "/encoder/layer.0/attention/self/Add"
        assert is_whole(page.locator("#details > .name"))
        assert page.evaluate("document.documentElement.scrollWidth") == 390


def test_the_cost_of_a_node_includes_its_subgraphs(report):
    model = parsed("""g (float[3, 2] x, bool flag) => (float[?, ?] y) {
        y = If (flag) <
            then_branch = a () => (float[?, ?] t) <float[2, 1] w = {1, 2}> { t = MatMul (x, w) },
            else_branch = b () => (float[?, ?] e) { e = Neg (x) }
        >
    }""")
    with report(model, fragment="node=0") as page:
        assert "Weights8 BArithmetic6 MACs" in page.text_content("#details dl")
