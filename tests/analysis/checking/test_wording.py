import re

from fastonnx.analysis.checking.wording import RULES
from tests.support.programs import ROOT

# Where the source reports an id: in a call of `add`, through a variable `rule`, or in a table.
REPORTING = r'(?:checker|self)\.add(?:_once)?\(\s*"[^"]*"|\brule\b[\w, ]* = .*|ODDITIES = \([^)]*'


def test_the_ids_that_are_reported_are_those_that_have_words():
    patterns = "_core/checker/*.p[xy][ix]", "_core/structure/indexer.pyx", "analysis/checking/*.py"
    files = [path for pattern in patterns for path in (ROOT / "fastonnx").glob(pattern)]
    places = re.findall(REPORTING, "".join(path.read_text("utf-8") for path in files))
    assert set(re.findall(r'"([^"]*)"', "".join(places))) == RULES.keys()
