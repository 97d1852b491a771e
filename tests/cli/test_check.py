import pytest

from tests.support import models
from tests.support.commands import run, run_on_terminal, without_styles
from tests.support.findings import custom, model, node, opsets


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    models.write(tmp_path / "good.onnx", model(node("Relu", ["x"], ["y"]), custom(["y"], ["z"])))
    models.write(tmp_path / "bad.onnx", model(custom(["gone\x1b[2J"])))
    models.write(tmp_path / "new.onnx", model(opset_imports=opsets(999)))


def test_each_file_gets_its_findings_and_a_verdict():
    lines = run("check", "bad.onnx", "new.onnx", "good.onnx", status=1).out.splitlines()
    assert lines[0].startswith("bad.onnx: error: no input, initializer or node in scope gives")
    assert lines[1].startswith("  at graph.node[0].input[0], byte ")
    assert lines[3] == "bad.onnx: failed (1 error)"
    assert lines[-2:] == ["new.onnx: ok (1 warning)", "good.onnx: ok"]


def test_a_missing_file_is_a_wrong_call_but_the_others_are_checked():
    result = run("check", "absent.onnx", "good.onnx", status=2)
    assert "absent.onnx: no such file" in result.err
    assert result.out == "good.onnx: ok\n"


def test_strict_fails_on_warnings_and_ignore_drops_a_code():
    run("check", "new.onnx", "--strict", status=1)
    ignored = run(
        "check", "new.onnx", "bad.onnx", "--strict", "--ignore", "unknown-opset,UNDEFINED_VALUE"
    )
    assert ignored.out == "new.onnx: ok\nbad.onnx: ok\n"


def test_json_has_a_line_for_each_model():
    reports = run("check", "good.onnx", "-", "--json", stdin=b"<html>", status=1).json_lines()
    assert [(r["source"], r["ok"]) for r in reports] == [("good.onnx", True), ("-", False)]
    assert reports[1]["diagnostics"][0]["code"] == "not-onnx"


def test_ops_come_as_a_list_or_a_file_and_do_not_fail_the_check(tmp_path):
    (tmp_path / "ops.txt").write_bytes("# ours\r\nadd\r\n relu ;\r\n".encode("utf-8-sig"))
    listed = run("check", "good.onnx", "--profile", "embedded", "--ops", "Add, Relu")
    assert "1 unsupported node:\n  graph.node[1] [custom::Op]\n" in listed.out
    assert run("check", "good.onnx", "--profile", "embedded", "--ops", "ops.txt") == listed


def test_ops_add_to_those_of_the_profile():
    run("check", "good.onnx", "--profile", "verification", status=1)
    run("check", "good.onnx", "--profile", "verification", "--ops", "custom::Op")


def test_a_limit_overrides_that_of_the_profile():
    out = run("check", "good.onnx", "--limit", "max_nodes=1", status=1).out
    assert "pass --limit max_nodes=N" in out


@pytest.mark.parametrize(
    ("option", "value", "words"),
    [
        ("--profile", "embeded", "the nearest is 'embedded'"),
        ("--profile", "absent.toml", "no such file"),
        ("--profile", "good.onnx", "good.onnx: "),
        ("--ignore", "cycles", "the nearest is 'cycle'"),
        ("--ops", "absent.txt", "names no file"),
    ],
)
def test_a_wrong_option_is_named(option, value, words):
    assert words in run("check", "good.onnx", option, value, status=2).err


def test_a_terminal_gets_colour_but_no_escape_from_the_model():
    screen = run_on_terminal("check", "bad.onnx", status=1)
    assert screen != without_styles(screen)
    assert "\x1b" not in without_styles(screen)


@pytest.mark.parametrize(
    ("domain", "status", "meant"),
    [
        ("AI_ONNX", 1, None),
        ("ai-onnx", 1, None),
        ("ai.onx", 0, "ai.onnx"),
        ("ai.onxx", 0, "ai.onnx"),
        ("com.microsft", 0, "com.microsoft"),
        ("ai.onnx.contrib", 0, None),
        ("com.microsoft.nchwc", 0, None),
    ],
)
def test_a_domain_is_understood_or_noted_as_mistyped(domain, status, meant, tmp_path):
    (tmp_path / "old.toml").write_text(f'[opsets]\n"{domain}" = 1')
    result = run("check", "good.onnx", "--profile", "old.toml", status=status)
    note = f"note: there is no known domain {domain!r}; the nearest is {meant!r}\n"
    assert result.err == (note if meant else "")


def test_an_operator_that_may_be_mistyped_is_noted():
    result = run("check", "good.onnx", "--ops", "Add,Rlu,custom::Op")
    assert result.err == "note: there is no standard operator 'Rlu'; the nearest is 'Relu'\n"
