import re
import signal
import subprocess
import sys
from functools import partial
from importlib import import_module
from random import Random
from shlex import split

import numpy as np
import pytest

import fastonnx
from fastonnx.cli.main import COMMANDS, main
from fastonnx.cli.values import byte_size
from tests.support.commands import FASTONNX, environment, run, run_on_terminal, without_styles
from tests.support.models import all_fields, chain, write
from tests.support.programs import run_python

READERS = ["info", "nodes", "tensors", "draw", "report"]


@pytest.fixture
def model(tmp_path):
    return write(tmp_path / "model.onnx", chain(3))


def test_the_overview_lists_every_command():
    lines = run("--help").out.splitlines()
    assert set(COMMANDS) <= {line.split()[0] for line in lines if line}
    assert max(map(len, lines)) <= 80
    assert run(status=2).err == run("--help").out


def test_the_version_is_that_of_the_package():
    assert run("--version").out == f"fastonnx {fastonnx.__version__}\n"


@pytest.mark.parametrize("command", COMMANDS)
def test_the_examples_in_a_help_text_are_calls_that_parse(command, monkeypatch):
    monkeypatch.setattr(import_module(f"fastonnx.cli.{command}"), "run", lambda args: 0)
    examples = run(command, "--help").out.partition("examples:\n")[2].replace("\\\n", "")
    calls = re.findall(rf"fastonnx ({command} .*?)(?: [|>#] |$)", examples, re.MULTILINE)
    assert calls
    for call in calls:
        run(*split(call))


def test_a_mistyped_command_gets_a_suggestion(model):
    assert "did you mean tensors?" in run("Tensor", status=2).err
    assert f"did you mean info {model}?" in run(model, status=2).err


@pytest.mark.parametrize(
    ("call", "said"),
    [
        ("version", "did you mean --version?"),
        ("split m.onnx", "did you mean weights split?"),
        ("--json info m.onnx", "options go after the command"),
        ("info m.onnx --jsno", "did you mean --json?"),
        ("extract m.onnx part.onnx --output=y", "did you mean --outputs?"),
        ("info m.onnx other.onnx", "unrecognized arguments: other.onnx\n"),
        ("draw m.onnx m.svg", "did you mean -o m.svg?"),
        ("convert m.onnx -o out.onnx", "with no option before it"),
        ("weights split m.onnx s.onnx w.npz --inlin", "did you mean --inline?"),
        ("check .", "`fastonnx scan` lists the models of a folder"),
    ],
)
def test_a_slip_gets_the_way_out(call, said):
    assert said in run(*call.split(), status=2).err


def test_hints_name_options_and_commands_rather_than_python(tmp_path, model):
    out, weights = tmp_path / "out.onnx", tmp_path / "w.safetensors"
    for option, value in ("--align", 3), ("--data-name", "a/b"), ("--max-shard-size", 0):
        assert f"error: {option} " in run("convert", model, out, option, value, status=2).err
    assert "`fastonnx partition`" in run("check", model, "--ops", "Add").out
    fastonnx.save_weights({"w": np.ones(2)}, weights)
    assert "`fastonnx weights attach`" in run("info", weights, status=1).err
    backwards = chain(3)
    backwards.graph.node.reverse()
    said = run("check", write(out, backwards), status=1).out
    assert "sort them with `fastonnx convert --sort`" in said


@pytest.mark.parametrize("command", READERS)
def test_a_file_that_cannot_be_opened_is_a_wrong_call(tmp_path, command):
    absent = tmp_path / "absent\x1b.onnx"
    said = run(command, absent, status=2).err
    assert said == f"error: {tmp_path}/absent\\x1b.onnx: no such file or directory\n"
    assert "is a directory" in run(command, tmp_path, status=2).err


@pytest.mark.parametrize("command", READERS)
def test_a_bad_model_gives_its_code_and_no_result(model, command):
    result = run(command, "-", stdin=model.read_bytes()[:30], status=1)
    assert "[truncated]" in result.err
    assert result.out == ""


def test_a_limit_names_the_option_that_lifts_it(model):
    assert "--limit max_nodes=N" in run("info", model, "--limit", "Max-Nodes=2", status=1).err
    run("info", model, "--limit", "max_nodes=3", "--limit", "max_file_bytes=1kB")


@pytest.mark.parametrize("limit", ["max_nodes", "nodes=1", "max_nodes=-1", f"max_nodes={2**63}"])
def test_a_bad_limit_is_a_wrong_call(model, limit):
    assert "argument --limit" in run("info", model, "--limit", limit, status=2).err


@pytest.mark.parametrize(
    ("text", "size"),
    [("0", 0), ("12B", 12), ("2k", 2000), (" 1.5 GiB", 3 << 29), ("4.35mb", 4_350_000)],
)
def test_sizes_are_read_as_people_type_them(text, size):
    assert byte_size(text) == size


def test_a_missing_extra_is_named(monkeypatch):
    for name in ["fsspec", *(name for name in sys.modules if name.startswith("fsspec."))]:
        monkeypatch.setitem(sys.modules, name, None)
    assert "`remote` extra" in run("info", "memory://model.onnx", status=2).err


def test_a_terminal_is_not_read_as_a_model():
    assert "no model is piped in" in run_on_terminal("info", "-", status=2)


def started(*args, **streams):
    command = [*FASTONNX, *map(str, args)]
    return subprocess.Popen(command, env=environment(), stderr=subprocess.PIPE, **streams)


@pytest.mark.parametrize("length", [3, 20_000])
def test_a_closed_pipe_ends_the_command_quietly(tmp_path, length):
    with started("nodes", "-", stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        process.stdout.close()
        process.stdin.write(chain(length).SerializeToString())
        process.stdin.close()
        assert (process.stderr.read(), process.wait()) == (b"", 141)


def test_ctrl_c_ends_the_command_quietly():
    # A shell's background job, such as CI, hands down a SIGINT that is ignored.
    heed = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    with started("info", "-", stdin=subprocess.PIPE, preexec_fn=heed) as process:
        # A pipe holds far less, so the command is reading by the time that this returns.
        process.stdin.write(chain(20_000).SerializeToString()[:-100])
        process.stdin.flush()
        process.send_signal(signal.SIGINT)
        process.stdin.close()
        assert (process.stderr.read(), process.wait()) == (b"", 130)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has /dev/full")
def test_a_full_disk_is_one_error(model):
    with open("/dev/full", "wb") as full, started("info", model, stdout=full) as process:
        assert (process.stderr.read(), process.wait()) == (b"error: no space left on device\n", 1)


def test_closed_outputs_do_not_fail_the_command(model):
    command = ["sh", "-c", '"$@" >&- 2>&-', "sh", *FASTONNX, "info", model]
    assert subprocess.run(command, env=environment()).returncode == 0


def test_no_color_leaves_no_colour(model):
    coloured, plain = run_on_terminal("info", model), run_on_terminal("info", model, NO_COLOR="1")
    assert "\x1b[36m" in coloured
    assert plain.replace("\x1b[1m", "").replace("\x1b[2m", "").replace("\x1b[0m", "") == (
        without_styles(coloured)
    )


@pytest.mark.parametrize("command", ["info", "nodes", "tensors", "scan"])
def test_a_listing_into_a_pipe_imports_nothing_heavy(model, command):
    code = """
        import sys
        from fastonnx.cli.main import main
        main(sys.argv[1:])
        print([name for name in ("numpy", "rich", "onnx", "fsspec") if name in sys.modules])
    """
    assert run_python(code, command, model).endswith("[]")


def imported_by(*arguments):
    code = """
        import sys
        before = set(sys.modules)
        from fastonnx.cli.main import main
        main()
        print(*sys.modules.keys() - before)
    """
    return set(run_python(code, *arguments).splitlines()[-1].split())


def test_info_on_a_local_file_imports_only_what_it_runs(model):
    ours = "analysis ops _core.graph.index io.writing io.remote.file io.remote.failures"
    unused = {f"fastonnx.{name}" for name in ours.split()} | {
        "json",
        "pathlib",
        "threading",
        "zlib",
    }
    imported = imported_by("info", model)
    assert "fastonnx.io.scanning.summary" in imported
    assert imported & unused == set()


def test_info_on_a_model_for_onnxruntime_imports_few_families_of_operators(tmp_path):
    model = chain(1)
    model.graph.node[0].domain, model.graph.node[0].op_type = "com.microsoft", "FastGelu"
    imported = imported_by("info", write(tmp_path / "model.onnx", model))
    assert "fastonnx.ops.families.runtime_products" in imported
    assert "fastonnx.ops.families.control" not in imported


def test_a_plain_check_imports_no_inference_and_no_toml_parser(model):
    assert imported_by("check", model) & {"fastonnx.analysis.shapes", "tomllib"} == set()


@pytest.mark.parametrize(
    "call",
    [
        "info",
        "nodes -l",
        "nodes --json",
        "tensors --stats",
        "tensors --duplicates",
        "draw",
        "report",
    ],
)
def test_a_damaged_model_gives_a_result_or_a_coded_error(call, tmp_path, capsys):
    whole = all_fields()
    del whole.graph.initializer[2]  # its missing data file would end every reading of weights
    data, path, random = whole.SerializeToString(), tmp_path / "model.onnx", Random(0)
    statuses = set()
    for _ in range(60):
        at = random.randrange(len(data))
        path.write_bytes(data[:at] + bytes([data[at] ^ 1 << random.randrange(8)]) + data[at + 1 :])
        statuses.add(main([*call.split(), str(path)]))
        assert re.match(r"\Z|error: .* \[[a-z-]+\]\n", capsys.readouterr().err)
    assert statuses == {0, 1}
