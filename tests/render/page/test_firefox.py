"""The page in a second browser, on Silero VAD, whose work is all inside nested If nodes."""

import pytest

from tests.support.browser import IS_IN_SIGHT
from tests.support.commands import run
from tests.support.firefox import firefox
from tests.support.wheel_models import WHEEL_MODELS

pytestmark = pytest.mark.unsanitized  # browsers hang under their runtime


@pytest.fixture(scope="module")
def tab(tmp_path_factory):
    with firefox(tmp_path_factory.mktemp("profile")) as started:
        yield started


@pytest.fixture(scope="module")
def silero_file(tmp_path_factory):
    path = tmp_path_factory.mktemp("page") / "silero.html"
    run("report", WHEEL_MODELS["silero_vad"].path, "--dim", "input:1=576", "-o", path)
    return path


@pytest.fixture
def silero(tab, silero_file):
    tab.open(silero_file)
    yield tab
    assert tab.logged == []


def focused(tab):
    return tab.evaluate("document.activeElement.textContent")


def is_in_sight(tab, selector):
    return tab.evaluate(f"({IS_IN_SIGHT})(document.querySelector({selector!r}))")


def test_clicks_enter_nested_branches_and_a_captured_value_leads_out(silero):
    assert silero.texts(".box.input b") == ["sr", "input", "state"]
    silero.click(".door", "then_branch")
    assert silero.texts("#crumbs a") == ["Overview", "If", "then_branch"]
    assert is_in_sight(silero, ".box.elsewhere")
    assert "to=INT64" in silero.texts(".box span")
    silero.click(".door", "else_branch")
    assert silero.texts("#crumbs a")[1:] == ["If", "then_branch", "If", "else_branch"]
    silero.evaluate("new Promise((done) => { onpopstate = done; history.back(); })")
    silero.click(".box.elsewhere a", "input")
    assert silero.texts("#details h3, #details > .name") == ["Input", "input"]
    assert silero.texts("#details .row b").count("Pad") == 2


def test_the_keyboard_finds_a_node_in_a_branch(silero):
    silero.press(*"/then_branch stft conv", "Enter")
    assert silero.texts("#details > .name") == ["If_0_then_branch__Inline_0__/stft/Conv"]
    assert is_in_sight(silero, ".box.centre")
    assert [focused(silero)] == silero.texts(".box.centre")
    assert f"{258 * 256 * 4 / 1000:.0f}k MACs" in silero.texts(".box.centre span")


def test_a_pasted_link_scrolls_to_its_node(silero):
    silero.click("#bar a", "Tensors")
    assert not is_in_sight(silero, "#canvas")
    silero.evaluate(
        "new Promise((done) => { onhashchange = done; location.hash = 'node=2&q=rnn'; })"
    )
    assert is_in_sight(silero, ".box.centre")
    assert silero.texts("#details h3") == ["If"]


def test_the_map_and_the_tables_keep_the_focus(silero):
    silero.click("#map .group div", "If_0_then_branch")
    assert len(silero.texts("#trail button")) == 2
    silero.click("#trail button", "Whole model")
    assert focused(silero) == "Whole model"
    silero.click("#operators summary")
    assert focused(silero) == silero.texts("#operators tbody tr")[12]
    silero.click("#more")
    assert focused(silero) == silero.texts("#tensors td.name")[25]
