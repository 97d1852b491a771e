"""`fastonnx convert`."""

import numpy as np
import onnx
import pytest
from onnx import helper

import fastonnx
from fastonnx.interop.text_formats import to_text
from fastonnx.io.writing.names import TEXT_FORMATS
from tests.support.commands import run, run_on_terminal
from tests.support.models import all_fields, chain, float_value, model_of, write
from tests.support.saving import as_onnx_reads, contents, names_in, ours, weighted


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    fastonnx.save(ours(weighted()), "in.onnx", external_data=True)
    return tmp_path


def test_a_copy_brings_the_data_into_a_new_folder_and_lists_the_files():
    lines = run("convert", "in.onnx", "copy/out.onnx").out.splitlines()
    assert [line.split()[0] for line in lines] == ["copy/out.onnx", "copy/out.onnx.data"]
    assert lines[1].endswith("15.1 kB")
    assert as_onnx_reads("copy/out.onnx") == weighted()


@pytest.mark.parametrize(
    ("options", "data_files"),
    [
        ([], []),
        (["--external"], ["m.onnx.data"]),
        (["--data-name", "w.bin"], ["w.bin"]),
        (["--size-threshold", "1MB"], []),
        (["--size-threshold", "0"], ["m.onnx.data"]),
        (["--max-shard-size", "10KiB"], [f"m.onnx-0000{n}-of-00002.data" for n in (1, 2)]),
    ],
)
def test_options_choose_the_data_files(folder, options, data_files):
    path = write(folder / "out" / "m.onnx", weighted())
    run("convert", path, path, *options)
    assert names_in(path.parent) == ["m.onnx", *data_files]
    assert as_onnx_reads(path) == weighted()


def test_inline_and_aligned():
    run("convert", "in.onnx", "out.onnx", "--inline", "--align", "64")
    tensors = list(fastonnx.load("out.onnx").all_tensors())
    assert [(t.external, t.numpy().ctypes.data % 64) for t in tensors] == [(None, 0)] * 4


def test_metadata_and_ir_version_are_set_in_place_without_touching_the_data(folder):
    before = (folder / "in.onnx.data").stat().st_ino
    run("convert", "in.onnx", "in.onnx", "--metadata", "a=1", "--metadata", "url=x?y=z")
    run("convert", "in.onnx", "in.onnx", "--metadata", "a=", "--ir-version", "8")
    model = fastonnx.load("in.onnx")
    assert (model.metadata, model.ir_version) == ({"a": "", "url": "x?y=z"}, 8)
    assert (folder / "in.onnx.data").stat().st_ino == before


def test_dims_are_set_by_symbol_or_by_axis_even_with_colons_in_names(folder):
    value = float_value("x:0", ["batch", None, "n:1", "gone"])
    write(folder / "m.onnx", model_of([], [value], [value]))
    dims = ["batch = 1", "x:0:1=128", "n:1=length", "gone=?"]
    run("convert", "m.onnx", "m.onnx", *(f"--dim={dim}" for dim in dims))
    assert fastonnx.load("m.onnx").graph.outputs[0].shape == (1, 128, "length", None)
    assert "length" in run("convert", "m.onnx", "m.onnx", "--dim", "size=1", status=1).err
    run("convert", "m.onnx", "m.onnx", "--dim", "x:0:0=2")
    assert fastonnx.load("m.onnx").graph.outputs[0].shape == (2, 128, "length", None)


def test_sort_orders_the_nodes(folder):
    proto = chain(4)
    proto.graph.node.reverse()
    run("convert", write(folder / "m.onnx", proto), "m.onnx", "--sort")
    assert onnx.load("m.onnx") == chain(4)


def test_a_model_passes_through_pipes_with_its_data_inside(folder):
    piped = run("convert", "-", "-", "--data-dir", ".", stdin=(folder / "in.onnx").read_bytes())
    assert piped.out.encode(errors="surrogateescape") == weighted().SerializeToString()


def test_a_model_is_not_written_to_a_terminal():
    assert "redirect" in run_on_terminal("convert", "in.onnx", "-", status=2)


def test_the_text_suffixes_are_those_of_onnx():
    registry = onnx.serialization.registry
    for format in ("json", "textproto", "onnxtxt"):
        known = {suffix for suffix, name in TEXT_FORMATS.items() if name == format}
        assert known == registry.get(format).file_extensions


@pytest.mark.parametrize("suffix", ["json", "textproto", "onnxtxt", "JSON"])
def test_text_formats_carry_the_weights_both_ways(suffix):
    result = run("convert", "in.onnx", f"m.{suffix}")
    assert ("keep the binary file" in result.err) == (suffix == "onnxtxt")
    run("convert", f"m.{suffix}", "out.onnx")
    assert contents(fastonnx.load("out.onnx")) == contents(ours(weighted()))


@pytest.mark.parametrize("suffix", ["json", "textproto"])
def test_every_field_survives_text(folder, suffix):
    proto = all_fields()
    del proto.graph.initializer[2]
    run("convert", write(folder / "m.onnx", proto), f"m.{suffix}")
    run("convert", f"m.{suffix}", "out.onnx")
    assert (folder / "out.onnx").read_bytes() == proto.SerializeToString()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("format", ["json", "textproto", "onnxtxt"])
def test_text_as_windows_editors_save_it_is_read(folder, encoding, format):
    text = onnx.serialization.registry.get(format).serialize_proto(chain(2)).decode()
    (folder / f"m.{format}").write_text(text, encoding, newline="\r\n")
    run("convert", f"m.{format}", "out.onnx")
    assert [node.outputs for node in fastonnx.load("out.onnx").graph.nodes] == [("v1",), ("v2",)]


def test_text_may_point_at_external_data(folder):
    onnx.save(onnx.load("in.onnx", load_external_data=False), "m.json")
    run("convert", "m.json", "out/m.onnx")
    assert as_onnx_reads("out/m.onnx") == weighted()


def test_the_data_of_a_text_model_is_not_laid_out_anew_beneath_it(folder):
    onnx.save(weighted(), "m.json", save_as_external_data=True, location="m.onnx.data")
    assert "m.onnx.2.data" in run("convert", "m.json", "m.onnx").out
    assert as_onnx_reads("m.json") == weighted()


@pytest.mark.parametrize("suffix", ["json", "textproto", "onnxtxt"])
@pytest.mark.parametrize("data", [b"", b"{}", b"[1]", b"\x1b[2J{ graph", b"\x08\x0a\xff"])
def test_bad_text_is_a_coded_error(folder, suffix, data):
    (folder / f"m.{suffix}").write_bytes(data)
    err = run("convert", f"m.{suffix}", "out.onnx", status=1).err
    assert f"m.{suffix}: the file is not a model in the {suffix} format" in err
    assert "\x1b" not in err


def test_a_model_that_text_cannot_hold_is_a_coded_error(folder):
    short = onnx.TensorProto(name="t", data_type=1, dims=[4], raw_data=b"1234")
    write(folder / "m.onnx", model_of([helper.make_node("Relu", ["t"], ["y"])], [], [], [short]))
    assert "unsupported-feature" in run("convert", "m.onnx", "m.onnxtxt", status=1).err
    assert not (folder / "m.onnxtxt").exists()


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["out.onnx", "--inline", "--external"], "--inline"),
        (["out.onnx", "--align", "3"], "power of two"),
        (["out.onnx", "--max-shard-size", "0"], "positive"),
        (["out.onnx", "--data-name", "a/b"], "beside the model"),
        (["out.onnx", "--data-name", "in.onnx.data"], "needs that file"),
        (["out.onnx", "--metadata", "key"], "KEY=VALUE"),
        (["out.onnx", "--ir-version", "0"], "IR version"),
        (["out.onnx", "--dim", "batch"], "NAME=SIZE"),
        (["out.onnx", "--dim", "batch=1.5"], "is not a size"),
        (["out.onnx", "--dim", "batch=-2"], "is not a size"),
        (["out.onnx", "--dim", "n=1", "--dim", "n=2"], "two sizes"),
        (["out.json", "--external"], "no layout"),
        (["-", "--external"], "one file"),
        (["memory://out.onnx"], "URL"),
        (["."], "names a folder"),
        (["new/"], "names a folder"),
        (["out.safetensors"], "names weights"),
        (["new/out.ort"], "onnxruntime's own format"),
        (["new/out.tflite"], "another framework's format"),
        (["new/out.json.gz"], "a model as text"),
        (["out.json.gz"], "as text"),
        (["out.SVG"], "names a picture"),
    ],
)
def test_a_wrong_call_writes_nothing(folder, arguments, words):
    assert words in run("convert", "in.onnx", *arguments, status=2).err
    assert names_in(folder) == ["in.onnx", "in.onnx.data"]


def test_text_that_would_not_read_back_is_not_written(folder):
    value = helper.make_tensor("bias.value", 1, [1], [1])
    write(folder / "m.onnx", model_of([helper.make_node("Constant", [], ["y"], value=value)]))
    assert "cannot read back" in run("convert", "m.onnx", "m.onnxtxt", status=1).err
    assert not (folder / "m.onnxtxt").exists()


@pytest.mark.parametrize("target", ["out.onnx", "in.onnx"])
def test_halved_weights_stay_inline_or_external(target):
    proto = weighted(sizes=(600, 1500, 700, 2))
    proto.graph.node[0].output[0] = "joined"
    proto.graph.node.append(helper.make_node("Relu", ["joined"], ["y"]))
    model = ours(proto)
    fastonnx.save(model, "in.onnx", external_data=True, size_threshold=2500)
    run("convert", "in.onnx", target, "--precision", "float16")
    weights = fastonnx.load(target).graph.initializers
    assert [name for name, tensor in weights.items() if tensor.external] == ["w1", "w2"]
    for name, tensor in model.graph.initializers.items():
        assert weights[name].tobytes() == tensor.numpy().astype("float16").tobytes()


@pytest.mark.parametrize("dtype", list(fastonnx.DataType)[1:], ids=str)
def test_onnx_syntax_holds_a_weights_exact_values_or_is_refused(dtype):
    values = np.array(["a", "b"]) if dtype.name == "STRING" else np.array([1, 1 / 3])
    builder = fastonnx.GraphBuilder(opsets={"": 25})
    builder.output(builder.initializer(fastonnx.Tensor(values.astype(dtype.numpy()))))
    model = builder.model()
    try:
        text = to_text(model, "onnxtxt")
    except fastonnx.OnnxError as error:
        refusal = error.code
    else:
        refusal, parsed = (
            None,
            fastonnx.load(onnx.parser.parse_model(text.decode()).SerializeToString()),
        )
        assert [t.numpy().tolist() for t in parsed.all_tensors()] == [
            t.numpy().tolist() for t in model.all_tensors()
        ]
    assert refusal in (
        (None,) if dtype.name in ("FLOAT", "INT64") else (None, "unsupported-feature")
    )
