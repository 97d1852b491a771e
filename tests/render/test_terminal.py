import json
import sys

from fastonnx.render.terminal import json_text
from tests.support.commands import run_on_terminal

WORK = """
import time
from fastonnx.render.progress import progress_bar, spinner

with spinner("Waiting"):
    time.sleep(1)
with progress_bar("Copying [b]") as advance:
    time.sleep(0.4)
    advance(500_000, 2_000_000)
"""


def test_floats_that_json_lacks_become_strings():
    value = {"a": (float("nan"), float("inf"), -float("inf"), 1.5)}
    assert json.loads(json_text(value)) == {"a": ["NaN", "Infinity", "-Infinity", 1.5]}


def test_long_work_shows_its_progress_on_a_terminal():
    shown = run_on_terminal(WORK, command=(sys.executable, "-c"))
    assert "Waiting" in shown
    assert "Copying [b]" in shown
    assert "0.5/2.0 MB" in shown


def test_long_work_shows_nothing_in_a_pipe(capsys):
    exec(WORK)
    assert capsys.readouterr() == ("", "")
