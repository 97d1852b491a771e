"""`fastonnx weights`."""

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import fastonnx
from tests.support.commands import run
from tests.support.models import write
from tests.support.saving import as_onnx_reads, contents, names_in, ours, weighted


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write(tmp_path / "in.onnx", weighted())
    return tmp_path


@pytest.mark.parametrize("weights", [["w.safetensors"], ["w.npz"], ["w.bin", "--format=Records"]])
def test_split_and_attach_restore_the_file(folder, weights):
    listed = run("weights", "split", "in.onnx", "s.onnx", *weights).out
    assert [line.split()[0] for line in listed.splitlines()] == ["s.onnx", weights[0]]
    assert not fastonnx.load("s.onnx").graph.initializers
    result = run("weights", "attach", "s.onnx", weights[0], "out.onnx", *weights[1:])
    assert "read 4 weights; the model now needs 1 input" in result.err
    assert (folder / "out.onnx").read_bytes() == (folder / "in.onnx").read_bytes()


def test_a_model_with_external_data_can_be_split_in_place(folder):
    run("convert", "in.onnx", "in.onnx", "--external")
    run("weights", "split", "in.onnx", "in.onnx", "w.npz")
    assert names_in(folder) == ["in.onnx", "w.npz"]
    run("weights", "attach", "in.onnx", "w.npz", "in.onnx", "--external")
    assert names_in(folder) == ["in.onnx", "in.onnx.data", "w.npz"]
    assert as_onnx_reads("in.onnx") == weighted()


def test_weights_that_the_format_cannot_hold_stay_in_the_structure(folder):
    proto = weighted()
    proto.graph.initializer.append(numpy_helper.from_array(np.arange(3), "ids"))
    result = run("weights", "split", write(folder / "in.onnx", proto), "s.onnx", "w.records")
    assert '"ids" is INT64' in result.err
    assert list(fastonnx.load("s.onnx").graph.initializers) == ["ids"]
    run("weights", "attach", "s.onnx", "w.records", "out.onnx")
    assert sorted(contents(fastonnx.load("out.onnx"))) == sorted(contents(ours(proto)))


def test_strings_that_npz_would_pad_out_of_proportion_stay_in_the_structure(folder):
    proto, uneven = weighted(), np.array(["a" * 40_000] + [""] * 4000, object)
    proto.graph.initializer.append(numpy_helper.from_array(uneven, "vocabulary"))
    result = run("weights", "split", write(folder / "in.onnx", proto), "s.onnx", "w.npz")
    assert '"vocabulary" has strings so uneven' in result.err
    assert list(fastonnx.load("s.onnx").graph.initializers) == ["vocabulary"]
    assert "vocabulary" not in fastonnx.load_weights("w.npz")


@pytest.mark.parametrize(
    "words",
    [
        "weights attach in.onnx URL o.onnx",
        "diff in.onnx in.onnx --run URL",
        "check in.onnx --profile URL",
    ],
)
def test_a_url_for_a_local_file_is_named_as_the_cause_without_its_query(words):
    result = run(*words.replace("URL", "memory://folder/file?key=secret").split(), status=2)
    assert "memory://folder/file: such a file is not read from a URL" in result.err
    assert "secret" not in result.err


def test_later_weight_files_win():
    np.savez("a.npz", w3=np.zeros(2, np.float32), w0=np.zeros(300, np.float32))
    np.savez("b.npz", w3=np.ones(2, np.float32))
    run("weights", "attach", "in.onnx", "a.npz", "b.npz", "out.onnx")
    sums = [numpy_helper.to_array(t).sum() for t in onnx.load("out.onnx").graph.initializer]
    assert (sums[0], sums[3]) == (0, 2)


def test_mismatches_fail_unless_they_are_allowed(folder):
    np.savez("w.npz", w3=np.zeros(5, np.float32), other=np.zeros(1))
    err = run("weights", "attach", "in.onnx", "w.npz", "out.onnx", status=1).err
    assert all(words in err for words in ("weight-mismatch", '"w3"', '"other"'))
    assert not (folder / "out.onnx").exists()
    run("weights", "attach", "in.onnx", "w.npz", "out.onnx", "--no-strict")
    assert fastonnx.load("out.onnx").graph.initializers["w3"].shape == (5,)


def test_attaching_loosely_lists_every_name_that_did_not_match():
    strangers = {f"other{i}\n": np.zeros(1) for i in range(40)}
    np.savez("w.npz", w0=np.zeros(300, np.float32), w3=np.zeros(5, np.float32), **strangers)
    err = run("weights", "attach", "in.onnx", "w.npz", "out.onnx", "--no-strict").err
    assert err.splitlines() == [
        *(f'skipped: "other{i}\\n" is not a weight or an input of the model' for i in range(40)),
        'attached all the same: "w3" is FLOAT[5], but the model has FLOAT[2]',
        'unchanged: "w1" is in no weights file',
        'unchanged: "w2" is in no weights file',
        'still an input: "x"',
        "read 42 weights, skipped 40 and left 2 of the model's own unchanged; "
        "the model now needs 1 input",
    ]


def test_attaching_loosely_to_a_structure_lists_the_weights_that_it_still_lacks():
    run("weights", "split", "in.onnx", "s.onnx", "all.npz")
    np.savez("w.npz", w0=np.zeros(300, np.float32))
    err = run("weights", "attach", "s.onnx", "w.npz", "out.onnx", "--no-strict").err
    assert err.splitlines()[:-1] == [f'still an input: "{n}"' for n in ("x", "w1", "w2", "w3")]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ([], "ACTION"),
        (["split", "in.onnx", "s.onnx", "w.bin"], "--format"),
        (["split", "in.onnx", "s.onnx", "./in.onnx", "--format", "npz"], "both"),
        (["split", "in.onnx", "s.onnx", "w.npz", "--inline", "--external"], "--inline"),
        (["split", "in.onnx", "s.onnx", "w.npz", "--align", "3"], "power of two"),
        (["split", "in.onnx", "in.onnx", "w.npz", "--data-name", "w.npz"], "both"),
        (["split", "in.onnx", "s.onnx", "s.onnx.data", "--format", "npz"], "both"),
        (["attach", "in.onnx", "w.npz", "out.onnx", "--data-name", "w.npz"], "both"),
        (["attach", "in.onnx", "w.npz", "w.npz"], "both"),
        (["attach", "in.onnx", "-", "out.onnx"], "cannot be -"),
        (["split", "in.onnx", "w.npz", "s.onnx", "--format", "npz"], "STRUCTURE takes a model"),
        (["split", "in.onnx", ".", "w.npz"], "names a folder"),
        (["attach", "w.npz", "in.onnx", "out.onnx"], "WEIGHTS takes weights"),
        (["attach", "in.onnx", "absent.npz", "out.onnx"], "no such file"),
    ],
)
def test_a_wrong_call_writes_nothing(folder, arguments, words):
    assert words in run("weights", *arguments, status=2).err
    assert names_in(folder) == ["in.onnx"]


def test_a_weights_file_is_not_lost_if_out_is_left_out(folder):
    for name in ("a.npz", "b.npz"):
        np.savez(name, w3=np.zeros(2, np.float32))
    assert (
        "OUT takes a model" in run("weights", "attach", "in.onnx", "a.npz", "b.npz", status=2).err
    )
    assert list(np.load("b.npz")) == ["w3"]


def test_a_misnamed_weights_file_gets_the_option_to_pass():
    fastonnx.save_weights({"w3": np.zeros(2, np.float32)}, "w.npz", format="safetensors")
    err = run("weights", "attach", "in.onnx", "w.npz", "out.onnx", status=1).err
    assert "--format safetensors" in err
