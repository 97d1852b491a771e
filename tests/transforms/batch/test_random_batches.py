"""Random graphs that know nothing of where their batch is. None that is accepted may be wrong."""

import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper

import fastonnx
from tests.support.batches import assert_matches_alone
from tests.support.equivalence import runner
from tests.support.graphs import loaded

FLOAT, INT64, BOOL = TensorProto.FLOAT, TensorProto.INT64, TensorProto.BOOL
OPSETS = [helper.make_opsetid("", 18), helper.make_opsetid("local", 1)]


class Growth:
    """Adds random nodes one at a time. `shapes` are those of a real run."""

    def __init__(self, seed):
        self.random = random = np.random.default_rng(seed)
        self.batch = self.pick([1, 1, 1, 2, 3, 8])
        shape = [self.pick([1, 2, 3, 4, 6]) for _ in range(random.integers(1, 4))]
        declared = [self.pick([size] * 5 + [f"n{axis}"]) for axis, size in enumerate(shape)]
        self.axis = self.pick([0, 0, self.pick(range(len(shape) + 1))])
        shape.insert(self.axis, self.batch)
        declared.insert(self.axis, self.batch)
        self.input = helper.make_tensor_value_info("x", FLOAT, declared)
        self.functions = []
        self.shapes, self.nodes, self.weights, self.count = {"x": tuple(shape)}, [], [], 0

    def pick(self, options):
        return options[self.random.integers(len(options))]

    def feeds(self, seed):
        return {"x": np.random.default_rng(seed).standard_normal(self.shapes["x"], np.float32)}

    def model(self, outputs):
        infos = [helper.make_tensor_value_info(name, FLOAT, None) for name in outputs]
        graph = helper.make_graph(self.nodes, "g", [self.input], infos, self.weights)
        return loaded(
            helper.make_model(graph, opset_imports=OPSETS, ir_version=9, functions=self.functions)
        )

    def node(self, op_type, *inputs, **attributes):
        names = [x if isinstance(x, str) else self.constant(x) for x in inputs]
        self.count += 1
        self.nodes.append(helper.make_node(op_type, names, [f"v{self.count}"], **attributes))
        return f"v{self.count}"

    def constant(self, data):
        self.count += 1
        array = data if isinstance(data, np.ndarray) else np.array(data, np.int64)
        self.weights.append(numpy_helper.from_array(array, f"c{self.count}"))
        return f"c{self.count}"

    def operand(self, shape):
        """Return an earlier value of a shape, or a constant that may repeat along some axes."""
        if (peers := [v for v, s in self.shapes.items() if s == tuple(shape)]) and self.pick(
            [0, 1]
        ):
            return self.pick(peers)
        core = self.random.standard_normal([self.pick([1, size]) for size in shape], np.float32)
        if self.pick([0, 1]):
            return self.node("Expand", core, shape)
        return np.array(np.broadcast_to(core, shape))

    def reshape(self, x, old):
        rest, new = int(np.prod(old)), []
        for _ in range(self.pick(range(4))):
            new.append(self.pick([n for n in range(1, rest + 1) if rest % n == 0]))
            rest //= new[-1]
        new.append(rest)
        free, parts = self.pick(range(2 * len(new))), []
        for axis, size in enumerate(new):
            if axis == free:
                parts.append([-1])
            elif old[axis : axis + 1] == (size,) and self.pick([0, 1]):
                parts.append([0])
            elif size in old and self.pick([0, 1]):
                parts.append(self.node("Gather", self.node("Shape", x), [old.index(size)]))
            else:
                parts.append([size])
        return self.node("Reshape", x, self.node("Concat", *parts, axis=0))

    def subgraph(self, inputs, make_outputs):
        """Return a graph of the nodes that a function adds. Both sides map names to data types."""
        outer, self.nodes = self.nodes, []
        try:
            outputs = {self.node("Identity", name): dtype for name, dtype in make_outputs()}
            infos = (
                [helper.make_tensor_value_info(*pair, None) for pair in side.items()]
                for side in (inputs, outputs)
            )
            return helper.make_graph(self.nodes, f"g{self.count}", *infos)
        finally:
            self.nodes = outer

    def branch(self, x, shape):
        """Add an If that a weight, the samples or their number decides."""
        node = self.node
        number = self.pick([np.float32([1]), self.pick([x, node("Shape", x)]), np.float32([-1])])
        total = node("ReduceMin", node("Sin", node("Cast", number, to=1)), keepdims=0)
        branches = {
            name: self.subgraph({}, lambda: [(self.layer(x, shape), FLOAT)])
            for name in ("then_branch", "else_branch")
        }
        return node("If", node("Less", total, np.array(0, "f")), **branches)

    def loop(self, x, shape):
        step, go, state = (f"{name}{self.count}" for name in ("step", "go", "state"))

        def outputs():
            total = self.node("Add", state, x)
            return [
                (go, BOOL),
                (self.node("Tanh", total), FLOAT),
                (self.layer(total, shape), FLOAT),
            ]

        body = self.subgraph({step: INT64, go: BOOL, state: FLOAT}, outputs)
        for scalar in body.input[:2]:
            scalar.type.tensor_type.shape.SetInParent()
        stack = self.node("Loop", 2, np.array(True), self.operand(shape), body=body)
        self.nodes[-1].output.insert(0, f"last_{stack}")
        return stack

    def call(self, x, shape):
        body = self.subgraph({}, lambda: [(self.layer(x, shape), FLOAT)])
        made = {"", *(name for node in body.node for name in node.output)}
        inputs = sorted({name for node in body.node for name in node.input} - made)
        outputs = [body.output[0].name]
        self.functions.append(
            helper.make_function("local", body.name, inputs, outputs, body.node, OPSETS)
        )
        return self.node(body.name, *inputs, domain="local")

    def grow(self):
        x = self.pick(list(self.shapes)[-3:])
        return self.pick([self.layer] * 9 + [self.branch, self.loop, self.call])(x, self.shapes[x])

    def layer(self, x, shape):
        node, pick, operand = self.node, self.pick, self.operand
        rank = len(shape)
        axis = pick(range(-rank, rank)) if rank else 0
        size, letters = shape[axis] if rank else 1, "abcdefghij"[:rank]

        def with_axis(new):
            return [new if at == axis % rank else old for at, old in enumerate(shape)]

        def indices(shape, limit):
            return self.random.integers(-limit, limit, shape)

        def flat_lookup():
            rows = self.random.integers(0, size, [1, 2]) + size * np.arange(shape[0])[:, None]
            return node(
                "Gather", node("Reshape", x, [-1]), pick([rows, rows[::-1].copy(), rows - 1])
            )

        def coordinate_lookup():
            pairs = [[pick([row, row, row, 0]), -1] for row in range(shape[0])]
            return node("GatherND", x, pairs)

        def assignment():
            places = np.stack(np.indices(shape), -1)
            places = np.take(
                pick([places, places, places[::-1]]), range(pick([1, size])), axis % rank
            )
            return node("ScatterND", pick([x, operand(shape)]), places, operand(places.shape[:-1]))

        stretched = [pick([2, 1]) if n == 1 else pick([1, n]) for n in shape]
        smaller = [pick([1, n]) for n in shape[pick(range(rank + 1)) :]]
        ways = [
            *[lambda: self.reshape(x, shape)] * 5,
            *[lambda: node("Transpose", x, perm=self.random.permutation(rank).tolist())] * 3,
            lambda: node(pick(["Add", "Mul", "Max"]), x, operand(shape)),
            lambda: node("Sub", operand(smaller), x),
            lambda: node("Add", x, pick(list(self.shapes))),
            lambda: node("CastLike", operand(shape), x),
            lambda: node(pick(["Softmax", "LayerNormalization"]), x, axis=axis),
            lambda: node("LayerNormalization", x, operand(shape[axis:]), axis=axis),
            lambda: node("ReduceSum", x, pick([[axis], [axis], []]), keepdims=pick([0, 1])),
            lambda: node("Cast", node("ArgMax", x, axis=axis, keepdims=pick([0, 1])), to=1),
            lambda: node("CumSum", x, axis),
            lambda: node("Flatten", x, axis=axis),
            lambda: node("Unsqueeze", x, [axis]),
            lambda: node("Squeeze", x, *pick([[], [[axis]]])),
            lambda: node("Expand", x, pick([stretched, [2, *stretched], list(shape)])),
            lambda: node("Tile", x, [pick([1, 1, 2]) for _ in shape]),
            lambda: node("Concat", operand(with_axis(pick([1, size]))), x, axis=axis),
            lambda: node("Slice", x, [pick([0, 0, 1])], [pick([1, size, 99])], [axis]),
            lambda: node("Slice", x, [-1], [-99], [axis], [-1]),
            lambda: node("Pad", x, [pick([0, 0, 0, 1]) for _ in shape * 2]),
            lambda: node("Gather", x, indices(pick([(), (1,), (1, 2)]), size), axis=axis),
            lambda: node("GatherElements", x, indices(with_axis(2), size), axis=axis),
            flat_lookup,
            coordinate_lookup,
            assignment,
            lambda: node("MatMul", x, operand([*smaller[:-2], shape[-1], pick([1, 3])])),
            lambda: node("MatMul", operand([2, shape[-2]]), x),
            lambda: node("MatMul", x, pick(list(self.shapes))),
            lambda: node("Gemm", x, operand([shape[0], 2]), operand([shape[1], 2]), transA=1),
            lambda: node(
                "Einsum", x, operand(shape), equation=f"{letters},{letters}->{letters[:0:-1]}"
            ),
            lambda: node("Conv", x, operand([2, shape[1], *[1] * (rank - 2)])),
            lambda: node("Resize", x, "", "", with_axis(2 * size)),
            lambda: node("Resize", x, "", np.float32([pick([1, 1, 1.25, 2]) for _ in shape])),
            lambda: node("Trilu", x),
            lambda: node("PRelu", *pick([(x, operand(smaller)), (operand(shape), x)])),
            lambda: node("InstanceNormalization", x, *[operand(shape[1:2])] * 2),
            lambda: node("LpNormalization", x, axis=axis),
            lambda: node("Where", node("Less", x, operand(smaller)), operand(smaller), x),
            lambda: node("Mul", x, node("Cast", node("Size", x), to=1)),
            lambda: node("Add", x, node("ConstantOfShape", node("Shape", x))),
        ]
        return pick(ways)()


def grown(seed, tries=24):
    """Return a graph of those random nodes that run and are accepted, and how many were not."""
    growth, refused = Growth(seed), 0
    for _ in range(tries):
        counts = len(growth.nodes), len(growth.weights), len(growth.functions)
        try:
            value = growth.grow()
            (result,) = runner(growth.model([value]))(growth.feeds(0))
        except Exception:  # the node does not fit its inputs
            result = np.empty(0)
        try:
            if 0 < result.size < 2000 and result.ndim < 7:
                model = growth.model([*growth.shapes, value][1:])
                fastonnx.set_dims(model, {("x", growth.axis): "batch"})
                growth.shapes[value] = result.shape
                continue
        except fastonnx.InvalidModelError as error:
            if error.code != "bad-shape":
                raise
            refused += 1
        del growth.nodes[counts[0] :], growth.weights[counts[1] :], growth.functions[counts[2] :]
    return growth, refused


@pytest.mark.parametrize(
    "seeds",
    [
        range(12),
        *(pytest.param(range(n, n + 100), marks=pytest.mark.sweep) for n in (100, 200, 300)),
    ],
    ids=str,
)
def test_no_random_graph_is_given_a_wrong_batch(seeds):
    accepted = refused = 0
    for seed in seeds:
        growth, count = grown(seed)
        accepted, refused = accepted + len(growth.shapes) - 1, refused + count
        model, axes = growth.model(list(growth.shapes)[1:]), {"x": growth.axis}
        print(f"seed {seed}")
        for new, sizes in ("batch", (1, 2, 5)), (8, (8,)), (1, (1,)):
            assert_matches_alone(model, axes, growth.feeds, sizes, new, 1e-4)
    assert accepted > 2 * refused > 2 * len(seeds)
