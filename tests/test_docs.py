"""Runs the examples in the docs, and follows their links."""

import re
import shutil

import pytest

import fastonnx
from tests.support import commands, exports
from tests.support.corpus import real_model
from tests.support.programs import ROOT, run_python

PAGES = {
    page.relative_to(ROOT).as_posix(): page
    for page in [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/**/*.md"))]
}
# A block that cannot run here, such as one with a URL, is fenced as `py`.
EXAMPLES = {
    name: "\n".join(blocks)
    for name, page in PAGES.items()
    if (blocks := re.findall(r"^```python\n(.*?)^```", page.read_text(), re.M | re.S))
}


@pytest.mark.slow
@pytest.mark.parametrize("name", EXAMPLES)
def test_the_examples_of_a_page_run(tmp_path, name):
    shutil.copyfile(real_model("minilm"), tmp_path / "model.onnx")
    run_python(f"import os, sys\nos.chdir(sys.argv[1])\n{EXAMPLES[name]}", tmp_path)
    shutil.rmtree(tmp_path)


@pytest.mark.parametrize("name", PAGES)
def test_the_links_of_a_page_lead_somewhere(name):
    text = re.sub(r"```.*?```|`[^`\n]*`", "", PAGES[name].read_text(), flags=re.S)
    for target, heading in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", text):
        path = PAGES[name].parent / (target or PAGES[name].name)
        assert path.exists(), target
        if heading:
            titles = re.findall(r"^#+ (.*)", path.read_text(), re.M)
            assert heading in [re.sub(r"[^\w -]", "", t).lower().replace(" ", "-") for t in titles]


def test_the_readme_lists_every_page():
    readme = PAGES["README.md"].read_text()
    assert [name for name in PAGES if name.count("/") == 1 and name not in readme] == []


@pytest.mark.slow
def test_the_commands_of_the_recipes_succeed(tmp_path, monkeypatch):
    page = PAGES["docs/reference/recipes.md"].read_text()
    monkeypatch.chdir(tmp_path)
    shutil.copyfile(real_model("minilm"), "model.onnx")
    fastonnx.save(fastonnx.load(exports.EXPORTS["gpt2-torchscript"].path), "decoder.onnx")
    (tmp_path / "gate.toml").write_text(re.search(r"```toml\n(.*?)```", page, re.S)[1])
    lines = re.findall(r"^fastonnx ([a-z]+ .*)", page, re.M)
    assert len(lines) == 8
    for line in lines:
        commands.run(*line.split())
    assert "Shape" not in fastonnx.scan("static.onnx").op_counts
    assert len(list((tmp_path / "stages").glob("*.onnx"))) == 2
    shutil.rmtree(tmp_path)


@pytest.mark.slow
def test_the_demo_shows_each_step_with_its_time():
    printed = run_python((ROOT / "examples/demo.py").read_text(), real_model("minilm"))
    steps = re.findall(r"^(\w+) +[\d.]+ ms", printed, re.M)
    assert steps == ["open", "infer", "cost", "simplify", "halve", "check"]
    assert "FLOAT[batch_size, sequence_length, 384]" in printed
    assert printed.endswith("ok")
