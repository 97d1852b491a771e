"""Runs the examples in the docs, and follows their links."""

import re
import shlex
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


def blocks(language, text):
    return re.findall(rf"^```{language}\n(.*?)^```", text, re.M | re.S)


def links(name):
    """Return the file and the heading of each link and picture of a page."""
    text = re.sub(r"```.*?```|`[^`\n]*`", "", PAGES[name].read_text(), flags=re.S)
    return re.findall(r'(?:\]\(|src=")(?!https?:)([^)#"]*)#?([^)"]*)', text)


# A block that cannot run here, such as one with a URL, is fenced as `py`.
EXAMPLES = {
    name: "\n".join(code)
    for name, page in PAGES.items()
    if (code := blocks("python", page.read_text()))
}
REFERENCE_PRELUDE = EXAMPLES.pop("docs/reference/README.md")


@pytest.mark.slow
@pytest.mark.parametrize("name", EXAMPLES)
def test_the_examples_of_a_page_run(tmp_path, name):
    prelude = REFERENCE_PRELUDE if name.startswith("docs/reference/") else ""
    shutil.copyfile(real_model("minilm"), tmp_path / "model.onnx")
    run_python(f"import os, sys\nos.chdir(sys.argv[1])\n{prelude}{EXAMPLES[name]}", tmp_path)
    shutil.rmtree(tmp_path)


@pytest.mark.parametrize("name", PAGES)
def test_the_links_of_a_page_lead_somewhere(name):
    for target, heading in links(name):
        path = PAGES[name].parent / target if target else PAGES[name]
        assert path.exists(), target
        if heading:
            titles = re.findall(r"^#+ (.*)", path.read_text(), re.M)
            assert heading in [re.sub(r"[^\w -]", "", t).lower().replace(" ", "-") for t in titles]


@pytest.mark.parametrize(
    ("index", "folder"), [("README.md", "docs"), ("docs/reference/README.md", "docs/reference")]
)
def test_each_page_is_listed(index, folder):
    linked = {(PAGES[index].parent / target).resolve() for target, _ in links(index)}
    assert set((ROOT / folder).resolve().glob("*.md")) - linked - {PAGES[index].resolve()} == set()


def test_the_excerpts_of_the_architecture_are_the_source():
    page = PAGES["docs/architecture.md"].read_text()
    excerpts = re.findall(r"^<!-- from (\S+) -->\n```py\n(.*?)^```", page, re.M | re.S)
    assert len(excerpts) == page.count("```py") > 0
    for path, code in excerpts:
        assert f"\n\n{code}" in (ROOT / "fastonnx" / path).read_text(), path


def test_the_paths_in_the_architecture_exist():
    page = PAGES["docs/architecture.md"].read_text()
    paths = re.findall(r"`([\w/]+(?:/|\.(?:py[ix]?|pxi|h|tsv|txt)))`", page)
    assert paths
    assert [
        p for p in paths if not (ROOT / p).exists() and not (ROOT / "fastonnx" / p).exists()
    ] == []


@pytest.mark.slow
def test_the_commands_of_the_guide_succeed(tmp_path, monkeypatch):
    """A command that cannot run here, such as one on a broken model, is fenced as `console`."""
    names = "inspecting", "checking", "editing", "simplifying", "saving"
    text = "".join(PAGES[f"docs/{name}.md"].read_text() for name in names)
    monkeypatch.chdir(tmp_path)
    shutil.copyfile(real_model("minilm"), "model.onnx")
    fastonnx.save(fastonnx.load(exports.EXPORTS["gpt2-torchscript"].path), "decoder.onnx")
    (tmp_path / "gate.toml").write_text(re.search(r"```toml\n(.*?)```", text, re.S)[1])
    for line in re.findall(r"^fastonnx (.*)", "".join(blocks("sh", text)), re.M):
        commands.run(*shlex.split(line, comments=True))
    assert "Shape" not in fastonnx.scan("static.onnx").op_counts
    assert len(list((tmp_path / "stages").glob("*.onnx"))) == 2
    assert not [v for v in fastonnx.scan("stages/part-1.onnx").inputs if "values.0." in v.name]
    shutil.rmtree(tmp_path)


@pytest.mark.slow
def test_the_demo_shows_each_step_with_its_time():
    printed = run_python((ROOT / "examples/demo.py").read_text(), real_model("minilm"))
    steps = re.findall(r"^(\w+) +[\d.]+ ms", printed, re.M)
    assert steps == ["open", "infer", "cost", "simplify", "halve", "check"]
    assert "FLOAT[batch_size, sequence_length, 384]" in printed
    assert printed.endswith("ok")
