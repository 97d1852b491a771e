"""`simplify` on graphs that are long, wide or deep, and on weights that are large."""

import numpy as np
import pytest

import fastonnx
from fastonnx import Function, Graph, Model, Node, Tensor, TensorType, ValueInfo
from fastonnx._core.memory.buffers import Payload, Source
from tests.support.programs import run_python

FLOATS = TensorType("float32", ["n", 4])


def model_of(nodes, functions=(), weights=()):
    ends = {
        "inputs": [ValueInfo("v0", FLOATS)],
        "outputs": [ValueInfo(nodes[-1].outputs[0], FLOATS)],
    }
    weights = [Tensor(np.float32(2), "two"), Tensor(np.array(True), "yes"), *weights]
    graph = Graph(nodes=nodes, initializers=weights, name="g", **ends)
    return Model(graph, opsets={"": 18, "local": 1}, functions=functions, ir_version=10)


def repeated(count, block):
    """`block(i, x, y)` gives the nodes that make y of x."""
    return [node for i in range(count) for node in block(i, f"v{i}", f"v{i + 1}")]


def reshapes(i, x, y):
    yield Node("Shape", [x], [f"s{i}"])
    yield Node("Tanh", [x], [f"t{i}"])
    yield Node("Reshape", [f"t{i}", f"s{i}"], [y])


def constants(i, x, y):
    yield Node("Add", [f"c{i - 1}" if i else "two", "two"], [f"c{i}"])
    yield Node("Mul", [x, f"c{i}"], [y])


def branches(i, x, y):
    def branch(kind):
        nodes = [Node(kind, [x], [f"{kind}{i}"])]
        return Graph(nodes=nodes, outputs=[ValueInfo(f"{kind}{i}", FLOATS)], name=kind)

    yield Node("If", ["yes"], [y], {"then_branch": branch("Abs"), "else_branch": branch("Neg")})


def in_a_loop(count):
    nodes = [Node("Identity", ["v0"], ["start"]), *repeated(count, reshapes)]
    flags = [ValueInfo("i", TensorType("int64", [])), ValueInfo("go", TensorType("bool", []))]
    body = Graph(nodes=nodes, inputs=flags, outputs=[flags[1], ValueInfo(f"v{count}", FLOATS)])
    return model_of([Node("Loop", ["", "yes"], ["y"], {"body": body})])


def calls(count, width):
    def function(level):
        kind = {"op_type": f"F{level - 1}", "domain": "local"} if level else {"op_type": "Abs"}
        nodes = repeated(width, lambda _, x, y: [Node(inputs=[x], outputs=[y], **kind)])
        nodes.append(Node("Neg", [f"v{width}"], ["y"]))
        opsets = {"": 18, "local": 1}
        return Function(
            name=f"F{level}",
            domain="local",
            inputs=["v0"],
            outputs=["y"],
            nodes=nodes,
            opsets=opsets,
        )

    call = Node(f"F{count - 1}", ["v0"], ["y"], domain="local")
    return model_of([call], list(map(function, range(count))))


def wide(count):
    nodes = [Node("Elu", ["v0"], [f"e{i}"], {"alpha": float(i // 2)}) for i in range(count)]
    return model_of([*nodes, Node("Sum", [f"e{i}" for i in range(count)], ["y"])])


# By name: a maker of a model, and how many nodes are left of it.
GRAPHS = {
    "identities": (
        lambda n: model_of(repeated(n, lambda _, x, y: [Node("Identity", [x], [y])])),
        lambda n: 1,
    ),
    "transposes": (
        lambda n: model_of(repeated(n, lambda _, x, y: [Node("Transpose", [x], [y])])),
        lambda n: 1,
    ),
    "reshapes": (lambda n: model_of(repeated(n, reshapes)), lambda n: n),
    "constants": (lambda n: model_of(repeated(n, constants)), lambda n: n),
    "branches": (lambda n: model_of(repeated(n, branches)), lambda n: n),
    "loop": (in_a_loop, lambda n: 1),
    "wide": (wide, lambda n: n // 2 + 1),
    "nested calls": (lambda n: calls(n, 1), lambda n: n + 1),
    "exponential calls": (lambda n: calls(60, 2), lambda n: 1),
}

UNDER_CAPS = """
    import resource, sys
    import fastonnx

    resource.setrlimit(resource.RLIMIT_CPU, (20, 20))
    print(len(fastonnx.simplify(fastonnx.load(sys.argv[1])).graph.nodes))
"""


@pytest.mark.sweep
@pytest.mark.unsanitized
@pytest.mark.parametrize("name", GRAPHS)
def test_no_form_of_graph_takes_quadratic_time(tmp_path, name):
    (make, left), count = GRAPHS[name], 20_000
    fastonnx.save(make(count), tmp_path / "model.onnx")
    assert int(run_python(UNDER_CAPS, tmp_path / "model.onnx")) == left(count)


@pytest.mark.parametrize("name", GRAPHS)
def test_a_graph_of_many_like_blocks_loses_all_that_it_can(name):
    make, left = GRAPHS[name]
    assert len(fastonnx.simplify(make(200)).graph.nodes) == left(200)


def test_finding_equal_weights_reads_only_while_they_agree():
    class Counted(Source):
        read_bytes = 0

        def read(self, offset, length):
            Counted.read_bytes += length
            return bytes([offset >> 30]) * length

    def weight(i, count):
        described = Tensor.lazy(tuple, "float32", [count], f"w{i}")
        return described._with_payload(Payload(Counted(), i << 30, 4 * count))

    weights = [weight(i, (1 << 27) + (i == 0)) for i in range(5)]
    node = Node("Concat", [tensor.name for tensor in weights], ["y"], {"axis": 0})
    assert len(fastonnx.simplify(model_of([node], weights=weights)).graph.initializers) == 5
    assert Counted.read_bytes == 4 * 256
