"""Small models with weights that are large enough to quantise, and ways to judge the results."""

import io
import random
from itertools import count

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

import fastonnx
from tests.support.graphs import loaded

_HEADER = '<ir_version: {}, opset_import: ["" : {}, "local" : 1]>'


def gaussian(*shape, seed=0, dtype=np.float32):
    """Return weights of the size that keeps a product's results near 1."""
    values = np.random.default_rng([seed, *shape]).standard_normal(shape) / shape[-1] ** 0.5
    return values.astype(dtype)


def with_weights(text, *, opset=17, ir_version=8, **weights):
    """Load a model from ONNX text without its header, with these arrays as initializers."""
    proto = onnx.parser.parse_model(f"{_HEADER.format(ir_version, opset)}\n{text}")
    proto.graph.initializer.extend(numpy_helper.from_array(w, name) for name, w in weights.items())
    return loaded(proto)


def _inline_bytes(model):
    fastonnx.save(model, file := io.BytesIO(), external_data=False)
    return file.getvalue()


def outputs_of(model, feeds, level="ENABLE_ALL"):
    """Run a model in onnxruntime, by default as users do."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    options.graph_optimization_level = getattr(onnxruntime.GraphOptimizationLevel, f"ORT_{level}")
    return onnxruntime.InferenceSession(_inline_bytes(model), options).run(None, feeds)


def relative_error(result, source, feeds, level="ENABLE_ALL"):
    """Return that of the worst output. Types and shapes must be the same."""
    errors = []
    actual = outputs_of(result, feeds, level)
    for ours, theirs in zip(actual, outputs_of(source, feeds), strict=True):
        assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
        expected = theirs.astype(np.float64)
        errors.append(np.linalg.norm(ours - expected) / max(np.linalg.norm(expected), 1e-30))
    return np.max(errors)


def assert_close(result, source, feeds, bound):
    """The result is as valid as its source, and differs from it, but by less than a bound."""
    inherited = {diagnostic.code for diagnostic in fastonnx.check(source, full=True).diagnostics}
    assert not [d for d in fastonnx.check(result, full=True).diagnostics if d.code not in inherited]
    if not inherited:
        # onnx's inference stops at a call of a function that holds an operator of onnxruntime.
        onnx.checker.check_model(_inline_bytes(result), full_check=not result.functions)
    for level in "ENABLE_ALL", "ENABLE_BASIC", "DISABLE_ALL":
        assert 0 < relative_error(result, source, feeds, level) < bound


def weight_bytes(model):
    return sum(tensor.nbytes for tensor in model.all_tensors())


def random_network(seed):
    """Return a chain of layers, written in the many ways that exporters have, and its feeds."""
    return _Network(random.Random(seed)).finished()


class _Network:
    """Each step takes a value of [rows, width], and returns its nodes, a value and a width."""

    def __init__(self, rng):
        self.rng, self.numbers = rng, count()
        self.opset = rng.choice([7, 9, 11, 13, 17, 21])
        self.dtype = (
            rng.choice([np.float32, np.float32, np.float16]) if self.opset > 8 else np.float32
        )
        self.type = helper.np_dtype_to_tensor_dtype(np.dtype(self.dtype))
        self.weights, self.functions, self.matrices = [], [], []

    def finished(self):
        width = self.rng.choice([32, 48, 65])
        table = self.gaussian(90, width)
        nodes = []
        stored = self.stored(table, nodes)
        value = self.node(nodes, "Gather", [stored, "ids"])
        for _ in range(self.rng.randint(1, 4)):
            value, width = self.step(nodes, value, width)
        if width != table.shape[1]:
            value = self.product(nodes, value, self.gaussian(table.shape[1], width))
        head = self.rng.choice([table, self.gaussian(*table.shape)])
        value = self.product(nodes, value, head, stored if self.rng.random() < 0.4 else None)
        inputs = [
            helper.make_tensor_value_info("ids", onnx.TensorProto.INT64, ["rows"]),
            helper.make_tensor_value_info("flag", onnx.TensorProto.BOOL, []),
        ]
        output = helper.make_tensor_value_info(value, self.type, ["rows", 90])
        graph = helper.make_graph(nodes, "random", inputs, [output], self.weights)
        opsets = [helper.make_opsetid("", self.opset), helper.make_opsetid("local", 1)]
        proto = helper.make_model(
            graph, opset_imports=opsets, ir_version=10, functions=self.functions
        )
        ids = np.array([self.rng.randrange(-90, 90) for _ in range(12)])
        return loaded(proto), {"ids": ids, "flag": np.array(self.rng.random() < 0.5)}

    def name(self):
        return f"v{next(self.numbers)}"

    def gaussian(self, *shape):
        return gaussian(*shape, seed=self.rng.getrandbits(30), dtype=self.dtype)

    def node(self, nodes, op_type, inputs, **attributes):
        nodes.append(helper.make_node(op_type, inputs, [self.name()], **attributes))
        return nodes[-1].output[0]

    def stored(self, array, nodes, *, local=False):
        tensor = numpy_helper.from_array(np.ascontiguousarray(array), self.name())
        if local or self.rng.random() < 0.3:
            return self.node(nodes, "Constant", [], value=tensor)
        self.weights.append(tensor)
        return tensor.name

    def product(self, nodes, value, rows, stored=None, *, local=False):
        """Multiply with a matrix that has a row for each output. `stored` may hold it already."""
        rng, is_transposed = self.rng, bool(stored) or self.rng.random() < 0.5
        weight = stored or self.stored(rows if is_transposed else rows.T, nodes, local=local)
        if rng.random() < 0.2:
            weight = self.node(nodes, "Identity", [weight])
        if rng.random() < 0.5:
            weight = self.node(nodes, "Transpose", [weight]) if is_transposed else weight
            return self.node(nodes, "MatMul", [value, weight])
        attributes = {"transB": int(is_transposed), "transA": int(rng.random() < 0.2)}
        attributes |= {name: rng.choice([1.0, 1.0, 0.5]) for name in ("alpha", "beta")}
        inputs = [self.node(nodes, "Transpose", [value]) if attributes["transA"] else value, weight]
        if self.opset < 11 or rng.random() < 0.7:
            bias = self.gaussian(*rng.choice([(len(rows),), (1, len(rows))]))
            inputs.append(self.stored(bias, nodes, local=local))
        return self.node(nodes, "Gemm", inputs, **attributes)

    def step(self, nodes, value, width):
        rng, new_width = self.rng, self.rng.choice([20, 33, 64, 100])
        rows, kind = self.gaussian(new_width, width), rng.randrange(6)
        if rng.random() < 0.3:
            gain = (1 + self.gaussian(width) * 3).astype(self.dtype)
            value = self.node(nodes, "Mul", [value, self.stored(gain, nodes)])
        if kind == 0:
            stored = rng.choice([None, self.stored(rows, nodes)])
            branches = {
                f"{name}_branch": self.branch(value, rows, stored) for name in ("then", "else")
            }
            value = self.node(nodes, "If", ["flag"], **branches)
        elif kind == 1:
            value = self.call(nodes, value, rows)
        elif kind == 2:  # the weight is the left factor
            inputs = [self.stored(rows, nodes), self.node(nodes, "Transpose", [value])]
            value = self.node(nodes, "Transpose", [self.node(nodes, "MatMul", inputs)])
        else:
            value = self.product(nodes, value, rows)
        return self.node(nodes, "Tanh", [value]), new_width

    def branch(self, value, rows, stored):
        nodes = []
        result = self.product(nodes, value, rows, stored)
        return helper.make_graph(
            nodes, "branch", [], [helper.make_tensor_value_info(result, self.type, None)]
        )

    def call(self, nodes, value, rows):
        body, is_passed = [], self.rng.random() < 0.5
        result = self.product(body, "x", rows, "w" if is_passed else None, local=True)
        formal, name = ["x", "w"][: 1 + is_passed], self.name()
        opsets = [helper.make_opsetid("", self.opset)]
        self.functions.append(helper.make_function("local", name, formal, [result], body, opsets))
        inputs = [value, self.stored(rows, nodes)] if is_passed else [value]
        return self.node(nodes, name, inputs, domain="local")
