import pytest

from tests.support.browser import PHONE, column, is_whole
from tests.support.graphs import partly_counted

pytestmark = pytest.mark.unsanitized  # Chromium hangs under their runtime


def test_areas_in_the_map_follow_bytes_and_a_click_zooms_in(minilm):
    with minilm() as page:
        encoder = page.locator("#map .group", has_text="encoder")
        part, whole = encoder.bounding_box(), page.locator("#map").bounding_box()
        share = part["width"] * part["height"] / (whole["width"] * whole["height"])
        assert share == pytest.approx(42.6 / 90.3, abs=0.01)
        page.locator("#map .group", has_text="layer.3").click(position={"x": 9, "y": 9})
        trail = page.locator("#trail button")
        assert trail.all_text_contents() == ["Whole model", "encoder", "layer.3"]
        trail.first.press("Enter")
        assert page.text_content(":focus") == "Whole model"
        tile = page.locator("#map .tile", has_text="word_embeddings")
        tile.hover()
        assert "FLOAT[30522, 384], 46.9 MB, 51.9%" in page.text_content("#pointed")
        tile.click()
        assert column(page, 1) == ["embeddings.word_embeddings.weight"]
        assert page.text_content("#details > .name") == "/embeddings/word_embeddings/Gather"


def test_areas_follow_the_arithmetic_at_the_given_sizes(minilm):
    dense, attention = 128 * 384 * 1536, 4 * 128 * 384 * 384 + 2 * 128 * 128 * 384
    with minilm() as page:
        assert f"{6 * (2 * dense + attention) / 1e9:.2f} G" in page.text_content("#counting")
        assert "sequence_length=128, batch_size=1" in page.text_content("#counting")
        page.get_by_role("button", name="Arithmetic").click()
        page.locator("#map .group", has_text="layer.3").click(position={"x": 9, "y": 9})
        tile = page.locator("#map .tile", has_text="intermediate")
        part, whole = tile.bounding_box(), page.locator("#map").bounding_box()
        share = part["width"] * part["height"] / (whole["width"] * whole["height"])
        assert share == pytest.approx(dense / (2 * dense + attention), abs=0.01)
        tile.click()
        assert page.text_content("#details > .name") == "/encoder/layer.3/intermediate/dense/MatMul"
        assert "75.5M MACs" in page.text_content("#details dl")
        for _ in range(3):
            page.go_back()
        assert page.text_content("#trail") == "Whole model90.3 MB"


def test_a_partial_count_reads_as_partial_and_has_no_share(report):
    with report(partly_counted(), fragment="by=macs") as page:
        labels = page.eval_on_selector_all("#map > a", "all => all.map((a) => a.ariaLabel)")
        assert sorted(labels) == [
            "call/it: local::Both, at least 8 MACs, 1 node not counted",
            "exact/product: MatMul, 8 MACs",
            "mixed/known: MatMul, at least 8 MACs, 1 node not counted",
        ]
        assert page.locator("#map .partial", has_text="≥ 8 MACs").count() == 2
        assert page.text_content("#trail") == "Whole modelat least 24 MACs"
        assert "leave out 3 nodes" in page.text_content("#pointed")
        scopes = page.locator("#details a[href^='#scope'] .faint").all_text_contents()
        assert scopes == [
            "1 node, 8 MACs",
            "2 nodes, at least 8 MACs",
            "1 node, MACs not counted",
            "1 node, at least 8 MACs",
        ]


def test_tiles_are_reached_by_keyboard(minilm):
    with minilm() as page:
        page.focus("#trail button")
        page.keyboard.press("Tab")
        assert page.text_content("#pointed").startswith("embeddings: 47.7 MB")
        for _ in range(3):
            if not page.text_content("#pointed").startswith("encoder:"):
                page.keyboard.press("ArrowRight")
        page.keyboard.press("Enter")
        assert page.text_content("#trail") == "Whole modelencoder42.6 MB"
        assert page.locator("#map a:focus").count() == 1
        page.keyboard.press("Escape")
        assert page.text_content("#trail") == "Whole model90.3 MB"
        page.keyboard.press("Tab")
        assert page.locator("#map a:focus").count() == 0


def test_a_phone_shows_the_whole_caption_and_the_sizes_of_scopes(minilm):
    with minilm(**PHONE) as page:
        assert is_whole(page.locator("#pointed"))
        encoder = page.locator("#map .group", has_text="encoder")
        assert is_whole(encoder.get_by_text("42.6 MB"))
        encoder.tap(position={"x": 9, "y": 9})
        assert page.locator("#trail button").last.text_content() == "encoder"
