import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

import fastonnx
from fastonnx.analysis.inventory import placed_tensors
from tests.support.commands import run, run_on_terminal, without_styles
from tests.support.corpus import real_model
from tests.support.models import (
    DATA_TYPES,
    all_fields,
    external_tensor,
    model_of,
    random_array,
    typed_tensor,
    write,
)

STATISTICS = ("min", "max", "mean", "zeros", "nans", "infs")


def holding(tmp_path, *tensors, **arrays):
    made = [numpy_helper.from_array(np.asarray(array), name) for name, array in arrays.items()]
    return write(tmp_path / "model.onnx", model_of(initializers=[*tensors, *made]))


def measured(path):
    found = run("tensors", path, "--stats", "--json").json()
    return [tuple(tensor[key] for key in STATISTICS) for tensor in found]


def groups(path, *options):
    found = run("tensors", path, "--duplicates", "--json", *options).json()
    return [([t["name"] for t in group["tensors"]], group["wasted_bytes"]) for group in found]


def test_initializers_and_constants_are_listed_by_the_names_of_their_values():
    path = real_model("minilm")
    graph = onnx.load(path).graph
    tensors = {n.output[0]: n.attribute[0].t for n in graph.node if n.op_type == "Constant"}
    tensors |= {tensor.name: tensor for tensor in graph.initializer}
    assert run("tensors", path).rows() == [
        [name, TensorProto.DataType.Name(t.data_type), str(list(t.dims)), str(len(t.raw_data)), ""]
        for name, t in tensors.items()
    ]


def test_every_nested_tensor_is_listed_with_a_path_that_leads_to_it(tmp_path):
    model = all_fields()
    path = write(tmp_path / "model.onnx", model)
    found = run("tensors", path, "--json").json()
    assert len(found) == len(fastonnx.scan(path).tensors)
    for tensor in found:
        assert eval(f"model.{tensor['path']}").dims == tensor["shape"]
    by_name = {tensor["name"]: tensor for tensor in found}
    assert {"node.tensors[1]", "sparse.indices", "Scale.bias"} <= set(by_name)
    assert by_name["external"]["external"] == {"location": "weights.bin", "offset": 0, "length": 16}


@pytest.mark.parametrize(
    ("options", "names"),
    [
        (["--dtype", "Float32,int8"], "ac"),
        (["--dtype", "DOUBLE"], "b"),
        (["--min-size", "1.2kB"], "ab"),
        (["--name", "A", "--name", "c"], "ac"),
        (["--sort", "bytes"], "bac"),
        (["--sort", "elements", "--top", "2"], "ca"),
    ],
)
def test_filters_and_orders(tmp_path, options, names):
    path = holding(tmp_path, a=np.ones(300, "f4"), b=np.ones(200, "f8"), c=np.ones(400, "i1"))
    assert [row[0] for row in run("tensors", path, *options).rows()] == list(names)


def test_an_unknown_type_is_a_wrong_call():
    assert "'fp16' is not a type" in run("tensors", "-", "--dtype", "fp16", status=2).err


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("data_type", [code for code in DATA_TYPES if code != TensorProto.STRING])
def test_statistics_agree_with_numpy_for_every_type(tmp_path, data_type):
    array = random_array(data_type, (7, 301))
    with np.errstate(all="ignore"):
        values = (abs(array) if array.dtype.kind == "c" else array).astype(np.float64)
    finite = values[np.isfinite(values)]
    mean = (finite / finite.size).sum()
    counts = [(values == 0).sum(), np.isnan(values).sum(), np.isinf(values).sum()]
    for found in measured(holding(tmp_path, typed_tensor(array), raw=array)):
        assert found == pytest.approx((finite.min(), finite.max(), mean, *counts))


def test_statistics_cover_every_piece_of_a_large_tensor(tmp_path):
    array = np.arange(1_000_003, dtype=np.float32)
    array[:300_000], array[-1], array[500_000] = np.nan, -np.inf, 0
    mean = pytest.approx(array[300_000:-1].mean(dtype=np.float64), rel=1e-12)
    assert measured(holding(tmp_path, a=array)) == [(0, 1_000_001, mean, 1, 300_000, 1)]


def test_statistics_at_the_edges(tmp_path):
    arrays = {"empty": np.ones((0, 3)), "nan": np.nan, "exact": [2**63 - 1], "huge": [1e308] * 2}
    assert measured(holding(tmp_path, **arrays, text=np.array(["a"], object))) == [
        (None, None, None, 0, 0, 0),
        (None, None, None, 0, 1, 0),
        (2**63 - 1, 2**63 - 1, 2.0**63, 0, 0, 0),
        (1e308, 1e308, 1e308, 0, 0, 0),
        (None,) * 6,
    ]


def test_statistics_read_the_weights_of_a_pipe():
    model = model_of(initializers=[numpy_helper.from_array(np.full(100_000, 0.5), "w")])
    (row,) = run("tensors", "-", "--stats", stdin=model.SerializeToString()).rows()
    assert row == ["w", "DOUBLE", "[100000]", "800000", "", "0.5", "0.5", "0.5", "0", "0", "0"]


def test_a_listing_needs_no_data_file_but_statistics_do(tmp_path):
    path = holding(tmp_path, external_tensor(np.ones(2), "w", "w.bin"))
    assert run("tensors", path).rows() == [["w", "DOUBLE", "[2]", "16", "w.bin"]]
    assert "[external-missing]" in run("tensors", path, "--stats", status=1).err


def test_duplicates_have_one_type_shape_and_content_however_they_are_stored(tmp_path):
    array = np.arange(1000, dtype=np.int32)
    (tmp_path / "w.bin").write_bytes(array.tobytes())
    stored = [typed_tensor(array, "typed"), external_tensor(array, "external", "w.bin")]
    unlike = {"shape": array.reshape(2, -1), "type": array.view("u4"), "end": array.clip(0, 998)}
    texts = [
        helper.make_tensor(n, 8, [1], [t]) for n, t in zip("stu", [b"a", b"b", b"a"], strict=True)
    ]
    path = holding(tmp_path, *texts, *stored, raw=array, **unlike)
    assert groups(path) == [(["typed", "external", "raw"], 8000), (["s", "u"], 1)]
    assert run("tensors", path, "--duplicates", "--top", 1).rows() == [
        ["3", "INT32", "[1000]", "8000", "typed", "external", "raw"]
    ]


def test_tensors_that_share_their_bytes_waste_none(tmp_path):
    (tmp_path / "w.bin").write_bytes(bytes(16))
    path = holding(tmp_path, *(external_tensor(np.zeros(2), name, "w.bin") for name in "ab"))
    assert groups(path) == [(["a", "b"], 0)]


def test_a_terminal_gets_sizes_bars_and_totals(tmp_path):
    path = holding(tmp_path, large=np.ones(1000), **dict.fromkeys("abcde", np.ones(500)))
    assert without_styles(run_on_terminal("tensors", path, "--top", 2)).splitlines() == [
        "Name   Type    Shape      Size",
        "large  DOUBLE  [1000]  8.00 kB ━━━━━━━━━━━━",
        "a      DOUBLE  [500]   4.00 kB ━━━━━━",
        "2 of 6 tensors, 1.50K elements, 12.0 kB",
    ]
    assert without_styles(run_on_terminal("tensors", path, "--duplicates")).splitlines()[1:] == [
        "     5  DOUBLE  [500]  16.0 kB  a",
        *(" " * 32 + name for name in ("b", "c", "and 2 more")),
        "1 group, 5 tensors, 16.0 kB wasted",
    ]


def test_a_long_name_is_not_repeated_whole_for_each_tensor_of_a_node():
    tensors = [fastonnx.Tensor([1.0])] * 3
    node = fastonnx.Node("X", [], ["y"], {"t": tensors}, name="n" * 10_000)
    model = fastonnx.Model(fastonnx.Graph(nodes=[node]), ir_version=10, opsets={"": 21})
    names = [placed.name for placed in placed_tensors(model)]
    assert [name[-6:] for name in names] == ["n.t[0]", "n.t[1]", "n.t[2]"]
    assert max(map(len, names)) < 500
