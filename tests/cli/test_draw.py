import json
import subprocess
from xml.etree import ElementTree

import networkx
import numpy as np
import pytest
from onnx import helper, numpy_helper

import fastonnx
from fastonnx._text import printable
from tests.support.commands import run, run_on_terminal
from tests.support.corpus import real_model
from tests.support.graphs import parsed
from tests.support.models import all_fields, chain, float_value, model_of, write
from tests.support.names import AWKWARD_NAMES, awkward_model
from tests.support.programs import require

SVG = "{http://www.w3.org/2000/svg}"


class Picture:
    """What Graphviz makes of a command's DOT: each box by its lines of text."""

    def __init__(self, *args):
        source = run("draw", *args).out.encode()
        done = subprocess.run([require("dot"), "-Tjson"], input=source, capture_output=True)
        assert (done.returncode, done.stderr) == (0, b"")
        laid_out = json.loads(done.stdout)
        texts = {
            item["_gvid"]: [step["text"] for step in item["_ldraw_"] if step["op"] == "T"]
            for item in laid_out.get("objects", [])
        }
        frame_count = laid_out["_subgraph_cnt"]
        self.frames = [lines[0] for key, lines in texts.items() if key < frame_count]
        self.boxes = [lines for key, lines in texts.items() if key >= frame_count]
        self.titles = [lines[0] for lines in self.boxes]
        edges = laid_out.get("edges", [])
        self.arrows = {(texts[e["tail"]][0], texts[e["head"]][0]): e.get("style") for e in edges}
        self.labels = {
            (texts[e["tail"]][0], texts[e["head"]][0]): step["text"].strip()
            for e in edges
            for step in e.get("_ldraw_", [])
            if step["op"] == "T"
        }
        self.graph = networkx.DiGraph((e["tail"], e["head"]) for e in edges)


def saved(tmp_path, model):
    return write(tmp_path / "model.onnx", model)


def branching():
    def branch(name, op):
        node = helper.make_node(op, ["hidden"], [f"{name}_out"], f"{name}_node")
        return helper.make_graph([node], name, [], [float_value(f"{name}_out")])

    branches = {"then_branch": branch("yes", "Neg"), "else_branch": branch("no", "Abs")}
    nodes = [
        helper.make_node("Constant", [], ["two"], "constant", value_float=2.0),
        helper.make_node("Gemm", ["x", "w", "two"], ["hidden"], "dense", alpha=0.1),
        helper.make_node("If", ["flag"], ["y"], **branches),
    ]
    inputs = [float_value("x", ["batch", 3]), float_value("flag"), float_value("w", [3, 4])]
    weight = numpy_helper.from_array(np.ones((3, 4), np.float32), "w")
    return model_of(nodes, inputs, [float_value("y")], [weight])


def named_chain(names):
    model = chain(len(names))
    for node, name in zip(model.graph.node, names, strict=True):
        node.name = name
    return model


def test_a_small_graph_is_drawn_whole_with_weights_inside_their_nodes(tmp_path):
    picture = Picture(saved(tmp_path, branching()))
    assert sorted(picture.titles) == ["Gemm", "If", "flag", "x", "y"]
    assert ["Gemm", "dense", "FLOAT[3, 4]", "alpha=0.1"] in picture.boxes
    assert ["x", "FLOAT[batch, 3]"] in picture.boxes
    solid = dict.fromkeys([("x", "Gemm"), ("flag", "If"), ("If", "y")])
    assert picture.arrows == {**solid, ("Gemm", "If"): "dashed"}


@pytest.mark.parametrize(
    "option",
    [("--graph", "yes"), ("--graph", "graph.node[2].attribute[1].g"), ("--around", "yes_node")],
)
def test_a_subgraph_is_drawn_with_the_values_that_it_captures(tmp_path, option):
    picture = Picture(saved(tmp_path, branching()), *option)
    assert set(picture.arrows) == {("hidden", "Neg"), ("Neg", "yes_out")}


def test_a_subgraph_shows_an_outer_weight_as_a_value_from_elsewhere(tmp_path):
    model = branching()
    for branch in model.graph.node[2].attribute:
        branch.g.node[0].input[0] = "w"
    del model.graph.input[2]
    assert ("w", "Neg") in Picture(saved(tmp_path, model), "--graph", "yes").arrows


def test_folded_scopes_are_linked_only_by_the_values_that_leave_them(tmp_path):
    model = named_chain([f"/{scope}/n{i}" for scope in "ab" for i in range(4)])
    picture = Picture(saved(tmp_path, model), "--depth", 0)
    first, last = model.graph.input[0].name, model.graph.output[0].name
    assert set(picture.arrows) == {(first, "a"), ("a", "b"), ("b", last)}


def test_a_function_is_drawn_with_its_references(tmp_path):
    picture = Picture(saved(tmp_path, all_fields()), "--graph", "Scale")
    assert ["Constant", "value_float=@alpha"] in picture.boxes


def test_minilm_folds_into_its_modules_with_one_layer_open():
    picture = Picture(real_model("minilm"))
    assert len(picture.boxes) <= 40
    assert {"encoder", "layer.0", "attention"} <= set(picture.frames)
    assert {"embeddings", "query", "layer.1", "layer.5"} <= set(picture.titles)
    assert ("layer.5", "last_hidden_state") in picture.arrows
    assert networkx.is_directed_acyclic_graph(picture.graph)


@pytest.mark.parametrize("name", ["piper", "kokoro-quantized"])
def test_thousands_of_nodes_fold_into_one_connected_picture(name):
    picture = Picture(real_model(name))
    assert 10 < len(picture.boxes) < 100
    assert networkx.is_weakly_connected(picture.graph)


@pytest.mark.parametrize("scope", ["encoder/layer.1/output", "/Encoder.Layer.1.Output/"])
def test_a_scope_is_drawn_alone_however_it_is_spelled(scope):
    picture = Picture(real_model("minilm"), "--scope", scope)
    assert picture.titles.count("MatMul") == 1
    assert picture.frames == ["encoder/layer.1/output", "dense", "LayerNorm"]


@pytest.mark.parametrize(("name", "radius", "nodes"), [("n5", 0, [5]), ("v6", 2, [3, 4, 5, 6, 7])])
def test_a_neighbourhood_reaches_both_ways_from_a_node_or_value(tmp_path, name, radius, nodes):
    picture = Picture(saved(tmp_path, chain(12)), "--around", name, "--radius", radius)
    ends = [[f"v{nodes[0]}", "FLOAT[1]"], [f"v{nodes[-1] + 1}", "FLOAT[1]"]]
    assert sorted(picture.boxes) == [*(["Relu", f"n{i}"] for i in nodes), *ends]


@pytest.mark.parametrize("name", ["x", "w", "two", "constant"])
def test_the_neighbourhood_of_an_input_or_constant_starts_at_its_readers(tmp_path, name):
    picture = Picture(saved(tmp_path, branching()), "--around", name, "--radius", 0)
    assert sorted(picture.titles) == ["Gemm", "hidden", "x"]


@pytest.mark.parametrize("pattern", ["/block.{}/{}/Relu_{}", "block.{}.{}.relu{}"])
def test_depth_opens_so_many_levels_of_scopes(tmp_path, pattern):
    names = [pattern.format(b, part, i) for b in (0, 1) for part in "ab" for i in (0, 1)]
    path = saved(tmp_path, named_chain(names))
    assert Picture(path, "--depth", 0).titles[1:-1] == ["block.0", "block.1"]
    assert sorted(Picture(path, "--depth", 1).titles) == ["a", "a", "b", "b", "v0", "v8"]
    assert Picture(path, "--unfold").titles.count("Relu") == 8


def torch_export(modules):
    model = named_chain([f"node_relu_{i}" for i in range(len(modules))])
    for node, module in zip(model.graph.node, modules, strict=True):
        node.metadata_props.add(key="pkg.torch.onnx.name_scopes", value=repr(["", module, "relu"]))
    return model


def test_scopes_come_from_the_metadata_of_torch_exports(tmp_path):
    model = torch_export(["net.a", "net.a", "net.b", "net.b"])
    assert Picture(saved(tmp_path, model)).frames == ["net", "a", "b"]


def test_a_torch_node_shows_its_module_and_joins_no_other(tmp_path):
    picture = Picture(saved(tmp_path, torch_export(["", "act"])))
    assert picture.frames == []
    assert picture.boxes[1:-1] == [["Relu", "node_relu_0"], ["Relu", "act"]]


def test_a_long_graph_with_no_scopes_folds_into_runs(tmp_path):
    picture = Picture(saved(tmp_path, chain(20_000)))
    assert len(picture.boxes) == 42
    assert ["n500 … n999", "500 nodes", "500 Relu"] in picture.boxes


def test_many_like_inputs_share_a_box(tmp_path):
    names = [f"past.{i}.key" for i in range(64)]
    node = helper.make_node("Sum", names, ["y"])
    picture = Picture(
        saved(tmp_path, model_of([node], map(float_value, names), [float_value("y")]))
    )
    assert picture.boxes[0] == ["past.*.key", "64 values"]


def test_empty_and_cyclic_graphs_are_drawn_too(tmp_path):
    assert Picture(saved(tmp_path, model_of())).boxes == []
    nodes = [helper.make_node("Neg", ["b"], ["a"]), helper.make_node("Abs", ["a"], ["b"])]
    picture = Picture(saved(tmp_path, model_of(nodes)), "--around", "a", "--radius", 10**9)
    assert set(picture.arrows) == {("Neg", "Abs"), ("Abs", "Neg")}


def test_names_stay_text_in_the_svg(tmp_path):
    require("dot")
    svg = ElementTree.fromstring(run("draw", saved(tmp_path, awkward_model()), "--format=svg").out)
    texts = {text.text.replace("\xa0", " ") for text in svg.iter(f"{SVG}text")}
    notes = {link.get("{http://www.w3.org/1999/xlink}title") for link in svg.iter(f"{SVG}a")}
    names = set(map(printable, AWKWARD_NAMES))
    assert names - texts == set()
    assert names - notes == set()
    shapes = {"svg", "g", "a", "title", "text", "path", "polygon"}
    assert {element.tag.removeprefix(SVG) for element in svg.iter()} <= shapes


@pytest.mark.parametrize(
    ("name", "start"),
    [("new/a.gv", b"digraph"), ("a.SVG", b"<?xml"), ("a.png", b"\x89PNG"), ("a.pdf", b"%PDF")],
)
def test_the_format_follows_the_name_of_the_file(tmp_path, monkeypatch, name, start):
    require("dot")
    monkeypatch.chdir(tmp_path)
    assert run("draw", saved(tmp_path, chain(2)), "-o", name).out.startswith(f"{name}  ")
    assert (tmp_path / name).read_bytes().startswith(start)


@pytest.mark.parametrize(
    ("option", "said"),
    [
        (("--around", "nothing"), 'no node or value is named "nothing"'),
        (("--scope", "nothing"), 'no scope is named "nothing"'),
        (("--graph", "nothing"), 'there are "main", "no", "yes"'),
        (("-o", "model.jpg"), "ends in none of .dot, .svg"),
        (("-o", "model.onnx", "--format", "dot"), "names a model"),
        (("--radius", "3"), "needs --around"),
    ],
)
def test_a_wrong_call_is_explained_and_writes_nothing(tmp_path, monkeypatch, option, said):
    monkeypatch.chdir(tmp_path)
    path = saved(tmp_path, branching())
    assert said in run("draw", path, *option, status=2).err
    assert list(tmp_path.iterdir()) == [path]
    assert path.read_bytes() == branching().SerializeToString()


def test_without_graphviz_only_dot_can_be_written(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    path = saved(tmp_path, chain(2))
    assert "SVG needs Graphviz" in run("draw", path, "--format", "svg", status=2).err
    assert "rankdir=LR" in run("draw", path, "--horizontal").out


def test_a_binary_picture_is_kept_off_the_terminal(tmp_path):
    require("dot")
    said = run_on_terminal("draw", saved(tmp_path, chain(2)), "--format", "png", status=2)
    assert "name a file with -o" in said


def test_arrows_show_inferred_shapes(tmp_path):
    model = parsed("""g (float[n, 3] x, int64[2] to) => (float[?, ?] y) <float[7] wide> {
        wide = Concat <axis = 0> (x, x)
        found = Reshape (wide, to)
        y = Cast <to = 1> (found)
    }""")
    fastonnx.save(model, tmp_path / "model.onnx")
    picture = Picture(tmp_path / "model.onnx")
    assert picture.labels == {("Concat", "Reshape"): "[2*n, 3]", ("Reshape", "Cast"): "[?, ?]"}
    part = Picture(tmp_path / "model.onnx", "--around", "found", "--radius", "0")
    assert ["wide", "FLOAT[2*n, 3]"] in part.boxes


def test_pytorchs_placeholder_for_no_module_is_no_scope(tmp_path):
    model = chain(4)
    modules = ["_empty_nn_module_stack_from_metadata_hook"] * 2 + ["fc"] * 2
    for node, module in zip(model.graph.node, modules, strict=True):
        node.metadata_props.add(key="pkg.torch.onnx.name_scopes", value=str([module, "relu"]))
    assert Picture(saved(tmp_path, model)).frames == ["fc"]
