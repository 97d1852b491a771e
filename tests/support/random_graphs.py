"""Seeded random graphs that are rich in shape arithmetic, and in what a simplifier can remove.

For graphs that stress scopes and names instead, see `graphs.random_model`.
"""

import random
from contextlib import suppress
from functools import cache
from typing import NamedTuple

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

import fastonnx
from tests.support.graphs import loaded
from tests.support.running_graph import RUNTIME_ERRORS, RunningGraph, Unfit, Value
from tests.support.truth import Observer

OPSETS = (11, 13, 18, 21)
SIZES = [
    dict(zip("nmkphw", row, strict=True))
    for row in [  # n and p always broadcast
        (2, 3, 5, 2, 7, 10),
        (1, 1, 1, 1, 1, 1),
        (3, 4, 2, 1, 6, 5),
        (1, 6, 3, 4, 9, 2),
        (4, 1, 7, 4, 3, 8),
        (0, 2, 4, 1, 4, 4),
        (2, 0, 1, 2, 5, 3),
        (1, 5, 0, 0, 2, 11),
    ]
]
_INPUTS = {"a": ["n", "m", 6], "b": ["p", 1, 6], "c": ["m", "k"], "d": ["k"]}
_INPUTS["image"] = ["n", 2, "h", "w"]
_MAX, _MIN = 2**63 - 1, -(2**63)
_ARITHMETIC = "Add Sub Sub Mul Div Div Mod Min Max Neg Abs Where float float"
_FUNCTIONS = [
    "Join <axis> (x, y) => (z) { z = Concat <axis: int = @axis> (x, y) }",
    "Turn <perm> (x) => (y) { y = Transpose <perm: ints = @perm> (x) }",
    "Found (x) => (y) { r = Relu(x) i = NonZero(r) y = Cast <to = 1> (i) }",
    "Like (x, y) => (z) { s = Shape(y) z = Expand(x, s) }",
    """Fold <at: int = 1> (x) => (y) {
        f = Flatten <axis: int = @at> (x)
        y = local.Join <axis: int = @at> (f, f)
    }""",
]


class RandomGraph(NamedTuple):
    model: fastonnx.Model
    sizes: list[dict[str, int]]
    """Those of `SIZES` at which it runs, and no computed 0 in a Reshape copies another size."""

    @staticmethod
    def feeds(**sizes):
        generator = np.random.default_rng(0)
        return {
            name: generator.standard_normal([(SIZES[0] | sizes).get(a, a) for a in axes], "f")
            for name, axes in _INPUTS.items()
        }


def random_graph(seed, steps=12, opset=None, layers=False):
    """Return a valid model of about six nodes a step. Its outputs declare only their ranks.

    With `layers`, half of the steps are what can be folded into a layer or fused, or nearly can.
    """
    maker = _LayerMaker if layers else _Maker
    source = random.Random(seed)
    # A few draws in a hundred do not load, because onnxruntime's own inference goes wrong: it
    # takes a shape of unknown length to be empty.
    for _ in range(10):
        graph = _draw(maker(source, opset or OPSETS[seed % len(OPSETS)]), steps)
        with suppress(*RUNTIME_ERRORS):
            observe = Observer(graph.model)
            for sizes in graph.sizes:
                observe(graph.feeds(**sizes))
            return graph
    raise AssertionError(f"onnxruntime runs no graph of seed {seed}")


def _draw(maker, steps):
    made = [maker.step() for _ in range(steps)]
    read = {name for node in maker.nodes for name in node.input}
    ends = [v for v in made[:-1] if v.name not in read and maker.chance(0.8)] + made[-1:]
    proto = maker.model(
        maker.nodes,
        [helper.make_tensor_value_info(k, TensorProto.FLOAT, v) for k, v in _INPUTS.items()],
        [value.declared([None] * value.rank) for value in ends],
        maker.weights,
    )
    return RandomGraph(loaded(proto), [SIZES[run] for run in maker.alive])


@cache
def _functions(opset):
    header = f'<domain: "local", opset_import: ["": {opset}, "local": 1]>'
    return [onnx.parser.parse_function(f"{header} {text}") for text in _FUNCTIONS]


class _Maker(RunningGraph):
    """Each `_step_` method adds a few nodes after a float tensor, and returns another."""

    def __init__(self, random, opset):
        super().__init__(opset, _functions(opset), len(SIZES), spare=random.choice([0, 1, 3]))
        self.random, self.choice, self.between = random, random.choice, random.randint
        feeds = [RandomGraph.feeds(**sizes) for sizes in SIZES]
        self.inputs = [Value(k, dict(enumerate(f[k] for f in feeds))) for k in _INPUTS]
        self.tensors, self.depth = list(self.inputs), 0
        self.steps = [getattr(self, name) for name in dir(self) if name.startswith("_step_")]
        self.steps += [self._step_reshape] * 3 + [self._step_slice, self._step_broadcast] * 2

    def step(self):
        while True:
            step = self.choice(self.steps)
            for _ in range(4):
                with self.attempt():
                    value = step(self.tensor())
                    self.require(lambda a, rank=value.rank: a.ndim == rank, value)
                    if value.rank:
                        self.tensors.append(value)
                    return value

    def chance(self, probability=0.5):
        return self.random.random() < probability

    def tensor(self):
        return self.choice(self.tensors[-3:] if self.chance() else self.tensors)

    def axis(self, x):
        return self.random.randrange(-x.rank, x.rank)

    def ints(self, numbers):
        return self.constant(np.array(numbers, np.int64), self.chance())

    def floats(self, numbers):
        return self.constant(np.array(numbers, np.float32), self.chance())

    def weight(self, *shape):
        generator = np.random.default_rng(self.between(0, 3))  # so that some are equal
        return self.constant(generator.standard_normal(shape, "f"), self.chance(0.2))

    def along(self, op_type, x, axes, since=13, **attributes):
        """Add an operator whose axes became an input at some opset."""
        if self.opset < since:
            return self.op(op_type, x, axes=axes, **attributes)
        return self.op(op_type, x, self.ints(axes), **attributes)

    # Sizes are int64 tensors of one element.

    def dim(self, x, axis):
        axis %= x.rank
        match self.between(0, 3):
            case 0 if self.opset >= 15:
                return self.op("Shape", x, start=axis - x.rank, end=axis + 1)
            case 1:
                return self.op("Slice", self.op("Shape", x), *map(self.ints, [[axis], [axis + 1]]))
            case 2:
                scalar = self.op("Gather", self.op("Shape", x), self.ints(axis))
                return self.along("Unsqueeze", scalar, [0])
        return self.op("Gather", self.op("Shape", x), self.ints([axis - x.rank]))

    def number(self, depth=2):
        """Return a size, or arithmetic on sizes, which may be negative."""
        if depth == 0 or self.chance(0.25):
            x = self.tensor()
            if self.chance(0.1):
                return self.op("Reshape", self.op("Size", x), self.ints([1]))
            return self.dim(x, self.axis(x))
        a = self.number(depth - 1)
        kind = self.choice(_ARITHMETIC.split())
        if kind in ("Neg", "Abs"):
            return self.op(kind, a)
        if kind == "float":
            a = self.op("Cast", a, to=TensorProto.FLOAT)
            a = self.op(self.choice(["Mul", "Div"]), a, self.floats(self.choice([0.5, 0.7, 2, -3])))
            a = self.op(self.choice(["Floor", "Ceil", "Round", "Identity"]), a)
            return self.op("Cast", a, to=TensorProto.INT64)
        b = self.number(0) if self.chance(0.4) else self.ints([self.choice([-3, -1, 1, 2, 2, 3])])
        if kind == "Where":
            return self.op("Where", self.comparison(a, b), self.number(0), a)
        if kind in ("Div", "Mod"):
            self.require(np.all, b)
        options = {"fmod": self.between(0, 1)} if kind == "Mod" else {}
        return self.op(kind, *self.random.sample([a, b], 2) if kind == "Sub" else (a, b), **options)

    def comparison(self, a, b):
        result = self.op(self.choice(["Equal", "Equal", "Less", "Greater"]), a, b)
        return self.op("Not", result) if self.chance(0.2) else result

    def count(self, least=0, most=16):
        size = self.number()
        if lack := max(0, least - min(size.runs[run].item() for run in self.alive)):
            size = self.op("Add", size, self.ints([lack]))
        if not self.always(lambda a: a <= most, size):
            size = self.op("Mod", size, self.ints([most - least + 1]))
            size = self.op("Add", size, self.ints([least])) if least else size
        return size

    def vector(self, entries):
        if all(isinstance(entry, int) for entry in entries):
            return self.ints(entries)
        parts = [self.ints([entry]) if isinstance(entry, int) else entry for entry in entries]
        return parts[0] if len(parts) == 1 else self.op("Concat", *parts, axis=0)

    def scalar(self, size):
        return self.along("Squeeze", size, [0])

    def _step_reshape(self, x):
        entries = [self.dim(x, axis) for axis in range(x.rank)]
        at, allowzero = self.random.randrange(x.rank), self.opset >= 14 and self.chance(0.4)
        match self.between(0, 3):
            case 0 if at:
                entries[at - 1 : at + 1] = [self.op("Mul", entries[at - 1], entries[at])]
            case 1 if self.always(lambda a: a.shape[at] % 2 == 0, x):
                entries[at : at + 1] = [self.op("Div", entries[at], self.ints([2])), 2]
            case 2:
                self.random.shuffle(entries)
            case 3:
                entries.insert(self.between(at, x.rank), 1)
        if at > 1 and not allowzero and self.chance():
            entries[0] = 0
        if self.chance(0.4):
            entries[self.random.randrange(len(entries))] = -1
        target = self.vector(entries)
        y = self.op("Reshape", x, target, **{"allowzero": 1} if allowzero else {})
        computed = [i for i, entry in enumerate(entries) if isinstance(entry, Value)]
        self.require(lambda t, a: all(t[i] == a.shape[i] for i in computed), target, y)
        self.require(lambda t: not (allowzero and 0 in t and -1 in t), target)
        return y

    def _step_slice(self, x):
        if self.chance(0.2):
            return self.op("ConstantOfShape", self._slice(self.op("Shape", x)))
        return self._slice(x)

    def _slice(self, x):
        def bound():
            fixed = [0, 0, 1, 2, -1, -2, 50, -50, _MAX, _MAX, _MIN, 2**31 - 1]
            return self.number(1) if self.chance(0.35) else self.choice(fixed)

        axes = self.random.sample(range(x.rank), self.between(1, min(2, x.rank)))
        steps = [self.choice([1, 1, 1, 2, 3, -1, -2]) for _ in axes]
        starts, ends = [bound() for _ in axes], [bound() for _ in axes]
        axes = [axis - x.rank * self.between(0, 1) for axis in axes]
        y = self.op("Slice", x, *map(self.vector, [starts, ends, axes, steps]))
        if not y.first.size and self.chance(0.9):
            raise Unfit
        return y

    def _step_expand(self, x):
        at = self.between(0, x.rank)
        x = self.along("Unsqueeze", x, [at])
        entries = [self.choice([1, -1]) for _ in range(x.rank)]
        entries[at] = self.count(most=6)
        target = self.vector(entries)
        # This is how PyTorch writes an expand that keeps some axes.
        one = numpy_helper.from_array(np.int64([1]))
        ones = self.op("ConstantOfShape", self.op("Shape", target), value=one)
        kept = self.op("Equal", target, self.op("Mul", ones, self.ints(-1)))
        return self.op("Expand", x, self.op("Where", kept, ones, target))

    def _step_tile(self, x):
        repeats = [self.choice([1, 1, 2]) for _ in range(x.rank)]
        repeats[self.axis(x)] = self.count(most=3)
        return self.op("Tile", x, self.vector(repeats))

    def _step_pad(self, x):
        axes = [self.axis(x)] if self.opset >= 18 and self.chance() else None
        pads = [self.choice([0, 0, 0, 1, 2]) for _ in range(2 if axes else 2 * x.rank)]
        pads[self.random.randrange(len(pads))] = self.count(most=5) if self.chance(0.8) else -1
        if -1 in pads:
            self.require(np.size, x)
        return self.op("Pad", x, self.vector(pads), *[None, self.ints(axes)] if axes else [])

    def _image(self, x):
        x = x if x.rank in (3, 4) else self.inputs[-1]
        fit = self.always(lambda a: a.shape[1] == x.first.shape[1] and all(a.shape[1:]), x)
        return x if fit else self.inputs[-1]

    def _step_resize(self, x):
        x = self._image(x)
        nothing = self.floats([]) if self.opset < 13 else None
        if self.chance():
            scales = [self.choice([0.5, 0.7, 1, 1.5, 2, 2]) for _ in range(x.rank - 2)]
            return self.op("Resize", x, nothing, self.floats([1, 1, *scales]))
        sizes = [self.dim(x, 0), self.dim(x, 1), *(self.count(1, 8) for _ in range(x.rank - 2))]
        return self.op("Resize", x, nothing, nothing, self.vector(sizes))

    def _step_split(self, x):
        axis = self.axis(x)
        if self.opset >= 13 and self.chance(0.6):
            whole = self.dim(x, axis)
            part = self.op("Div", whole, self.ints([self.between(2, 3)]))
            sizes = self.vector([part, self.op("Sub", whole, part)])
            return self.choice(self.op("Split", x, sizes, axis=axis, outputs=2))
        count = self.between(2, 3)
        options = {"num_outputs": count} if self.opset >= 18 else {}
        return self.choice(self.op("Split", x, axis=axis, outputs=count, **options))

    def _step_top(self, x):
        axis = self.axis(x)
        k = self.op("Div", self.op("Add", self.dim(x, axis), self.ints([1])), self.ints([2]))
        self.require(np.size, x)
        return self.op("TopK", x, k if self.chance(0.7) else self.ints([1]), axis=axis, outputs=2)[
            0
        ]

    def _step_range(self, x):
        start = self.number(1) if self.chance(0.4) else self.ints([0])
        bounds, delta = [start, self.number()], self.choice([1, 1, 2, 3, -1, -2])
        bounds = map(self.scalar, bounds if delta > 0 else bounds[::-1])
        return self.op("Cast", self.op("Range", *bounds, self.ints(delta)), to=TensorProto.FLOAT)

    def _step_fill(self, x):
        shape = self.vector([self.count(most=8) for _ in range(self.between(1, 2))])
        return self.op("ConstantOfShape", shape, value=numpy_helper.from_array(np.float32([0.5])))

    def _partner(self, x, fit):
        return self.choice([y for y in self.tensors if self.always(fit, x, y)] or [x])

    def _step_broadcast(self, x):
        def fit(a, b):
            pairs = zip(a.shape[::-1], b.shape[::-1], strict=False)
            return a is not b and all(i == j or 1 in (i, j) for i, j in pairs)

        y = self._partner(x, fit)
        if self.chance(0.2):
            return self.op("Where", self.op("Less", x, self.floats(0.25)), y, self.floats(1))
        return self.op(self.choice(["Add", "Sub", "Mul", "Max", "Sum"]), x, y)

    def _step_concat(self, x):
        axis = self.axis(x)

        def fit(a, b):
            return a.ndim == b.ndim and (np.delete(a.shape, axis) == np.delete(b.shape, axis)).all()

        return self.op("Concat", x, self._partner(x, fit), axis=axis)

    def _step_matmul(self, x):
        y = self._partner(x, lambda a, b: a.shape[-1] == b.shape[-min(2, b.ndim)])
        if y is x and self.always(lambda a: a.shape[-1] == x.first.shape[-1], x):
            y = self.weight(x.first.shape[-1], self.between(1, 4))
        elif y is x and x.rank > 1:
            y = self.op("Transpose", x, perm=[*range(x.rank - 2), x.rank - 1, x.rank - 2])
        # With nothing to sum, onnxruntime may leave the result unwritten.
        self.require(lambda a, b: a.shape[-1] or min(a.ndim, b.ndim) > 1, x, y)
        return self.op("MatMul", x, y)

    def _window(self, x, op_type):
        """Return the input, padded until a window fits, and the window's attributes."""
        axes = range(x.rank - 2)
        kernel = [self.between(1, 3) for _ in axes]
        options = {"kernel_shape": kernel, "strides": [self.between(1, 3) for _ in axes]}
        mode = self.choice(["NOTSET", "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"])
        if mode == "NOTSET":
            options["pads"] = [self.between(0, size - 1) for size in kernel * 2]
        else:
            options["auto_pad"] = mode
        dilation = self.choice([1, 1, 2]) if op_type != "AveragePool" or self.opset >= 19 else 1
        if dilation > 1:
            options["dilations"] = [dilation for _ in axes]
        reach = dilation * (max(kernel) - 1)
        if not self.always(lambda a: min(a.shape[2:]) > reach, x):
            x = self.op("Pad", x, self.ints([0] * (x.rank + 2) + [reach for _ in axes]))
        return x, options

    def _step_conv(self, x):
        op_type = self.choice(["Conv", "Conv", "ConvTranspose"])
        x, options = self._window(self._image(x), op_type)
        channels = [self.between(1, 3), x.first.shape[1]][:: 1 if op_type == "Conv" else -1]
        return self.op(op_type, x, self.weight(*channels, *options["kernel_shape"]), **options)

    def _step_pool(self, x):
        op_type = self.choice(["MaxPool", "AveragePool"])
        x, options = self._window(self._image(x), op_type)
        return self.op(op_type, x, ceil_mode=self.between(0, 1), **options)

    def _step_reduce(self, x):
        op_type = self.choice(["ReduceSum", "ReduceSum", "ReduceMean", "ReduceMax", "ReduceL1"])
        if op_type in ("ReduceMean", "ReduceMax"):
            self.require(np.size, x)
        since = 13 if op_type == "ReduceSum" else 18
        return self.along(op_type, x, [self.axis(x)], since, keepdims=self.between(0, 1))

    def _step_product_of_sizes(self, x):
        return self.op("Reshape", x, self.op("ReduceProd", self.op("Shape", x)))

    def _step_nonzero(self, x):
        flat = self.op("Reshape", x, self.ints([-1]))
        found = self.op("NonZero", self.op("Greater", flat, self.floats(0.3)))
        return self.op("Gather", flat, found if self.chance() else self.scalar(found))

    def _step_layout(self, x):
        match self.between(0, 3):
            case 0:
                return self.op("Flatten", x, axis=self.between(-x.rank, x.rank))
            case 1:
                self.op("Squeeze", x)  # its rank varies with the sizes, so nothing reads it
            case 2:
                return self.op("Gather", x, self.ints(self.choice([0, [-1, 0]])), axis=self.axis(x))
        return self.op("Transpose", x, perm=self.random.sample(range(x.rank), x.rank))

    def _step_noop(self, x):
        return self.choice(
            [
                lambda: self.op(self.choice(["Identity", "Dropout", "Sum"]), x),
                lambda: self.op("Cast", x, to=TensorProto.FLOAT),
                lambda: self.op("Transpose", x, perm=list(range(x.rank))),
                lambda: self.op(self.choice(["Reshape", "Expand"]), x, self.op("Shape", x)),
                lambda: self.op(self.choice(["Mul", "Div"]), x, self.floats(self.choice([1, [1]]))),
                lambda: self.op("Add", x, self.floats(np.zeros([1] * self.between(0, 4)))),
                lambda: self.op("Slice", x, self.ints([0]), self.ints([_MAX])),
                lambda: self.op("Pad", x, self.ints([0] * 2 * x.rank)),
                lambda: self.op("Concat", x, axis=0),
            ]
        )()

    def _step_duplicates(self, x):
        twins = (self.op("LeakyRelu", x, alpha=self.choice([0.1, 0.1, 0.2])) for _ in "ab")
        return self.op("Add", *twins)

    def _step_chain(self, x):
        match self.between(0, 2):
            case 0:
                for _ in range(self.between(2, 3)):
                    x = self.op("Transpose", x, perm=self.random.sample(range(x.rank), x.rank))
                return x
            case 1:
                for to in self.random.sample(["DOUBLE", "INT32", "INT64", "BOOL", "FLOAT"], 2):
                    x = self.op("Cast", x, to=TensorProto.DataType.Value(to))
                return self.op("Cast", x, to=TensorProto.FLOAT)
        x = self.op("Reshape", x, self.ints(self.choice([[-1], [0, -1], [1, -1, 1]])))
        return self.op("Reshape", x, self.ints(self.choice([[-1, 1], [0, 1, -1], [-1]])))

    def _step_call(self, x):
        name, inputs, attributes = self.choice(
            [
                ("Join", [x, x], {"axis": self.axis(x)}),
                ("Turn", [x], {"perm": self.random.sample(range(x.rank), x.rank)}),
                ("Found", [self.choice(self.inputs)], {}),
                ("Like", [x, self.tensor()], {}),
                ("Fold", [x], self.choice([{}, {"at": 0}])),
            ]
        )
        return self.op(name, *inputs, domain="local", **attributes)

    def _step_if(self, x):
        if self.depth == 2:
            raise Unfit
        condition = self.comparison(self.number(1), self.ints([self.choice([1, 2, 6])]))
        (then, yes), (otherwise, no) = self._branch(x), self._branch(x)
        if yes.rank != no.rank:
            raise Unfit
        node = helper.make_node(
            "If", [condition.name], [self.name()], then_branch=then, else_branch=otherwise
        )
        return self.adopt(node, {r: (yes if condition.runs[r] else no).runs[r] for r in self.alive})

    def _branch(self, x):
        outer, self.tensors = self.tensors, [*self.tensors, x, x, x]
        self.depth += 1
        with self.body() as nodes:
            result = self.step() if self.chance(0.7) else self.op("Neg", x)
        self.tensors, self.depth = outer, self.depth - 1
        return helper.make_graph(nodes, self.name(), [], [result.declared()]), result

    def _parsed_body(self, text):
        """Parse a graph, giving a name of its own to each value that is written `$name`."""
        return onnx.parser.parse_graph(text.replace("$", f"{self.name()}_"))

    def _step_loop(self, x):
        update = self.choice(
            [
                "Tanh($state)",
                f"Add($state, {x.name})",
                f"Concat <axis = {self.axis(x)}> ($state, {x.name})",
                "Transpose($state)",
            ]
        )
        stacks = self.chance()
        body = self._parsed_body(f"""
            body (int64 $i, bool $go, float[] $state) => (bool $on, float[] $next, float[] $row) {{
                $on = Identity($go)
                $next = {update}
                $row = Neg({x.name})
            }}""")
        if not stacks:
            del body.output[2], body.node[2]
        trips = self.scalar(self.count(least=int(stacks), most=3))  # an empty stack has no shape
        results = self.op("Loop", trips, None, x, body=body, captures=[x], outputs=1 + stacks)
        return self.choice(results) if stacks else results

    def _step_scan(self, x):
        self.require(np.size, x)
        axis, row = self.random.randrange(x.rank), f"float[{', '.join('?' * (x.rank - 1))}]"
        if x.rank == 1:
            row = "float"
        body = self._parsed_body(f"""
            body ({row} $sum, {row} $item) => ({row} $next, {row} $row) {{
                $next = Add($sum, $item)
                $row = Tanh($next)
            }}""")
        start = self.op("Gather", x, self.ints(0), axis=axis)
        axes = {"scan_input_axes": [axis], "scan_output_axes": [self.axis(x)]}
        return self.choice(
            self.op("Scan", start, x, body=body, num_scan_inputs=1, outputs=2, **axes)
        )


class _LayerMaker(_Maker):
    def __init__(self, random, opset):
        super().__init__(random, opset)
        own = [self._convolution, self._dense, self._normalization, self._activation]
        self.steps += own * (len(self.steps) // len(own))

    def _either_way(self, op_type, a, b):
        return self.op(op_type, *self.random.sample([a, b], 2))

    def _positive(self, *shape):
        return self.floats(np.random.default_rng(self.between(0, 999)).uniform(0.5, 1.5, shape))

    def _affine(self, x):
        for _ in range(self.between(0, 2)):
            channels, rest = x.first.shape[1], [1] * (x.rank - 2)
            if self.chance(0.3):
                x = self.op("BatchNormalization", x, *(self._positive(channels) for _ in range(4)))
                continue
            shapes = [[], [1], [channels, *rest], [1, channels, *rest], [x.first.shape[-1]]]
            kind, c = (
                self.choice(["Mul", "Add", "Sub", "Div"]),
                self._positive(*self.choice(shapes)),
            )
            x = self.op(kind, x, c) if kind == "Div" else self._either_way(kind, x, c)
        if self.chance(0.2):
            self.tensors.append(x)  # so that it may get a second reader
        return x

    def _convolution(self, x):
        op_type = self.choice(["Conv", "Conv", "ConvTranspose"])
        x, options = self._window(self._affine(self._image(x)), op_type)
        inputs = x.first.shape[1]
        group, each = self.choice([1, inputs]), self.between(1, 2)
        channels = [group * each, inputs // group] if op_type == "Conv" else [inputs, each]
        weights = [self._positive(*channels, *options["kernel_shape"])]
        weights += [self.weight(group * each)] * self.chance()
        return self._affine(self.op(op_type, x, *weights, group=group, **options))

    def _dense(self, _):
        x = self._affine(self.op("Reshape", self.choice(self.inputs[:2]), self.ints([-1, 6])))
        if self.chance():
            return self._affine(self.op("MatMul", x, self._positive(6, 3)))
        options = {"transB": self.between(0, 1), "alpha": self.choice([1.0, 0.5]), "beta": -2.0}
        weight = self._positive(*(3, 6) if options["transB"] else (6, 3))
        bias = self.weight(*self.choice([[1], [3], [1, 3]]))
        return self._affine(self.op("Gemm", x, weight, bias, **options))

    def _normalization(self, _):
        x = self.op("Tanh", self.choice(self.inputs[:2]))
        self.require(np.size, x)
        axes = self.choice([[-1], [-1], [2], [1, 2], [1]])
        if self.chance(0.7):
            x = self.op("Sub", x, self.along("ReduceMean", x, axes, 18))
        square = self.op("Mul", x, x) if self.chance() else self.op("Pow", x, self.floats(2))
        variance = self.along("ReduceMean", square, axes, 18)
        root = self.op("Sqrt", self._either_way("Add", variance, self.floats(0.01)))
        if self.chance():
            y = self.op("Div", x, root)
        else:
            y = self._either_way("Mul", x, self.op("Reciprocal", root))
        for kind in self.random.sample(["Mul", "Add"], self.between(0, 2)):
            y = self._either_way(kind, y, self.weight(*self.choice([[6], [6], [1, 1, 6], [1]])))
        return y

    def _activation(self, x):
        def number(value):  # now and then it is wrong, or adds an axis
            shape = [1] * self.choice([0, 0, 0, 0, 1, x.rank + 1])
            return self.floats(np.full(shape, value * self.choice([1] * 9 + [1.01])))

        if self.chance():
            gate = self.op("Erf", self.op("Div", x, number(2**0.5)))
            factors = [x, self._either_way("Add", gate, number(1)), number(0.5)]
        else:
            shifted = self._either_way("Add", x, number(3))
            factors = [x, self.op("Clip", shifted, self.floats(0), self.floats(6)), number(1 / 6)]
        a, b, c = self.random.sample(factors, 3)
        return self._either_way("Mul", self.op("Mul", a, b), c)
