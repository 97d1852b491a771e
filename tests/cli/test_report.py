import numpy as np
import pytest
from onnx import helper

from fastonnx._text import printable
from tests.support.browser import chromium, opened
from tests.support.commands import run, run_on_terminal
from tests.support.corpus import real_model
from tests.support.models import all_fields, chain, external_tensor, model_of, write
from tests.support.names import AWKWARD_NAMES, awkward_model

pytestmark = pytest.mark.unsanitized  # Chromium hangs under their runtime


@pytest.fixture(scope="module")
def browser():
    with chromium() as started:
        yield started


@pytest.fixture
def report(browser, tmp_path):
    def open_report(model, *options, **settings):
        path = model if hasattr(model, "exists") else write(tmp_path / "<b>&amp;.onnx", model)
        run("report", path, "-o", tmp_path / "page.html", *options)
        return opened(browser, tmp_path / "page.html", **settings)

    return open_report


def column(page, number):
    return page.locator(f"#tensors td:nth-child({number})").all_text_contents()


def test_the_page_says_what_the_model_is(report):
    with report(real_model("minilm")) as page:
        assert page.locator(".cards b").all_text_contents() == ["22.6M", "90.3 MB", "637", "19"]
        assert page.text_content("header .badge") == "No findings"
        assert page.get_by_role("row", name="last_hidden_state FLOAT[batch_size,").is_visible()
        rare = page.get_by_role("row", name="Erf 6")
        assert not rare.is_visible()
        page.get_by_text("Show all 19").click()
        assert rare.is_visible()


def test_tensors_can_be_sorted_searched_and_paged(report):
    with report(real_model("minilm")) as page:
        assert column(page, 1)[0] == "embeddings.word_embeddings.weight"
        page.click("#more")
        page.click("#more")
        assert len(column(page, 1)) == 248
        assert not page.is_visible("#more")
        page.get_by_role("button", name="Elements").click()
        page.get_by_role("button", name="Elements").click()
        elements = [int(text.replace(",", "")) for text in column(page, 6)]
        assert elements == sorted(elements)
        page.fill("#search", "matmul  QUERY")
        assert page.text_content("#matches") == "6 of 248, 3.54 MB"
        page.get_by_role("button", name="In scope").click()
        assert column(page, 5) == [f"encoder/layer.{i}/attention/self/query" for i in range(6)]


def test_areas_in_the_map_follow_bytes_and_a_click_zooms_in(report):
    with report(real_model("minilm")) as page:
        encoder = page.locator("#map .group", has_text="encoder")
        part, whole = encoder.bounding_box(), page.locator("#map").bounding_box()
        share = part["width"] * part["height"] / (whole["width"] * whole["height"])
        assert share == pytest.approx(42.6 / 90.3, abs=0.01)
        page.locator("#map .group", has_text="layer.3").click(position={"x": 9, "y": 9})
        trail = page.locator("#trail button")
        assert trail.all_text_contents() == ["Whole model", "encoder", "layer.3"]
        trail.first.click()
        tile = page.locator("#map .tile", has_text="word_embeddings")
        tile.hover()
        assert "FLOAT[30522, 384], 46.9 MB, 51.9%" in page.text_content("#pointed")
        tile.click()
        assert column(page, 1) == ["embeddings.word_embeddings.weight"]


def test_names_stay_text(report):
    with report(awkward_model()) as page:
        assert page.title() == "<b>&amp;.onnx"
        assert sorted(column(page, 1)) == sorted(f"{printable(name)} w" for name in AWKWARD_NAMES)
        page.wait_for_selector("#map .tile")
        assert page.locator("script").count() == 2
        assert page.locator("img, [onerror], [x]").count() == 0
        cells = page.locator(".pair td").all_text_contents()
        assert set(map(printable, AWKWARD_NAMES)) <= set(cells)


def test_findings_and_missing_data_are_on_the_page(report):
    weight = external_tensor(np.ones(4), "w", "absent.bin")
    with report(model_of([helper.make_node("Relu", ["lost"], ["y"])], [], [], [weight])) as page:
        codes = page.locator("#findings .badge").all_text_contents()
        assert {"external-missing", "undefined-value"} <= set(codes)
        assert page.text_content("header .badge") == "2 errors"
        assert page.get_by_role("row", name="absent.bin 1 32 B missing").is_visible()


def test_a_model_without_tensors_has_no_map_or_table(report):
    with report(chain(1)) as page:
        assert page.locator("h2").all_text_contents() == ["Graph", "Findings", "Interface", "Operators"]


def test_the_page_keeps_to_the_width_of_a_phone(report):
    with report(all_fields(), viewport={"width": 380, "height": 700}) as page:
        assert page.evaluate("document.documentElement.scrollWidth") == 380


def test_a_pipe_gets_the_page_but_a_terminal_does_not(tmp_path):
    page = run("report", "-", stdin=chain(1).SerializeToString()).out
    assert "<title>standard input</title>" in page
    path = write(tmp_path / "model.onnx", chain(1))
    assert "name a file with -o" in run_on_terminal("report", path, status=2)


@pytest.mark.parametrize(
    ("name", "said"), [("other.onnx", "names a model"), ("model", "is the model itself")]
)
def test_the_page_replaces_no_model(tmp_path, name, said):
    path, target = (write(tmp_path / file, chain(1)) for file in ("model", name))
    assert said in run("report", path, "-o", target, status=2).err
    assert target.read_bytes() == chain(1).SerializeToString()
