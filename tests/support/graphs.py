"""Graphs for the transforms: from ONNX text or generated, and the means to run their parts."""

import random

import numpy as np
import onnx
import onnxruntime
from onnx import TensorProto, helper, numpy_helper

import fastonnx
from tests.support.models import OPSET, float_value, model_of

_HEADER = f'<ir_version: 10, opset_import: ["": {OPSET}, "local": 1]>'
FUNCTION = f'<domain: "local", opset_import: ["": {OPSET}, "local": 1]>'
"""Stands before each function in the text for `parsed`."""


def loaded(proto):
    return fastonnx.load(proto.SerializeToString())


def parsed(text, header=_HEADER):
    """Load a model from ONNX text that leaves out the header."""
    return loaded(onnx.parser.parse_model(f"{header}\n{text}"))


def partly_counted():
    """Return a model with the scopes `exact`, `mixed`, `unknown` and a partial `call`."""
    return parsed(f"""g (float[2, 2] x, float[] odd) => (float[] a, float[] b, float[] e) {{
        ["exact/product"] a = MatMul (x, x)
        ["mixed/known"] b = MatMul (x, x)
        ["mixed/lost"] c = MatMul (odd, odd)
        ["unknown/lost"] d = Gemm (odd, odd)
        ["call/it"] e = local.Both (x, odd)
    }}
    {FUNCTION} Both (p, q) => (r) {{ r = MatMul (p, p) s = MatMul (q, q) }}""")


def self_contained(path):
    """Load a model with its external data inside it, so that it can run from bytes."""
    return fastonnx.rewrite(
        fastonnx.load(path), tensor=lambda tensor: tensor.numpy() if tensor.external else tensor
    )


def with_graph(model, **fields):
    return model.replace(graph=model.graph.replace(**fields))


def names(values):
    return [value.name for value in values]


def operators(nodes):
    return [node.op_type for node in nodes]


def session(model, threads=1):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = threads, 3
    return onnxruntime.InferenceSession(fastonnx.to_bytes(model), options)


def evaluate(model, values):
    """Run a model in onnxruntime on those of `values` that it needs, and name its outputs."""
    outputs = names(model.graph.outputs)
    feeds = {name: values[name] for name in names(model.graph.required_inputs)}
    return dict(zip(outputs, session(model).run(outputs, feeds), strict=True))


def checked_run(model, **inputs):
    """Do as `evaluate`, for a model in which neither we nor onnx find anything wrong."""
    assert fastonnx.check(model, full=True).diagnostics == ()
    onnx.checker.check_model(fastonnx.to_bytes(model))
    return evaluate(model, {name: np.asarray(value) for name, value in inputs.items()})


def evaluate_in_order(models, inputs):
    """Return the inputs, and every value that a sequence of models gives."""
    values = dict(inputs)
    for model in models:
        values |= evaluate(model, values)
    return values


def assert_same_values(found, expected):
    for name, value in expected.items():
        np.testing.assert_array_equal(found[name], value, err_msg=name, strict=True)


def assert_close_values(found, expected):
    """onnxruntime computes float16 in float32, and rounds only what leaves a model."""
    for name, value in expected.items():
        if value.dtype == np.float16:
            np.testing.assert_allclose(found[name], value, rtol=0.01, atol=0.01, strict=True)
        else:
            assert_same_values(found, {name: value})


def assert_valid_but_for_shapes(model):
    assert {str(found.code) for found in fastonnx.check(model).diagnostics} <= {"missing-shape"}


def assert_passes_full_checks(model):
    assert fastonnx.check(model, full=True).diagnostics == ()
    onnx.checker.check_model(fastonnx.to_bytes(model), full_check=True)


def assert_checks_as_well(piece, whole):
    """Some of onnxruntime's tools write operators that the model's opset lacks."""
    inherited = {found.code for found in fastonnx.check(whole).diagnostics}
    if not inherited:
        assert_passes_full_checks(piece)
    assert {found.code for found in fastonnx.check(piece, full=True).diagnostics} <= inherited


def minilm_inputs():
    ids = np.random.default_rng(0).integers(1000, 20000, (2, 7))
    return {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": ids * 0}


RANDOM_INPUTS = {"x": np.float32([0.5, -1.25]), "y": np.float32([-2, 0.75])}
"""For any `random_model`."""

_FUNCTIONS = f"""
    {FUNCTION} Twice (a) => (b) {{ b = Add(a, a) }}
    {FUNCTION} Through <to> (a) => (b, c) {{
        b = Cast <to: int = @to> (a)
        t = local.Twice(a)
        c = Tanh(t)
    }}
    {FUNCTION} Unused (a) => (b) {{ b = Neg(a) }}
"""


def random_model(seed, size=25):
    """Return a valid model with nested control flow, functions, shadowing and shared weights.

    It has no value_info, and only the bodies of Scan declare the types of their results.
    """
    maker = _Maker(random.Random(seed))
    weights = [maker.weight(f"w{i}") for i in range(3)]
    nodes, values = maker.nodes(["x", "y", *names(weights)], size, depth=0)
    outputs = dict.fromkeys([values[-1], *maker.random.sample(values, 3)])
    proto = model_of(
        nodes,
        [float_value(name, [2]) for name in "xy"],
        [float_value(name, [2]) for name in outputs],
        weights,
        opset_imports=[helper.make_opsetid("", OPSET), helper.make_opsetid("local", 1)],
    )
    return loaded(proto).replace(functions=parsed(f"g () => () {{}} {_FUNCTIONS}").functions)


class _Maker:
    """Makes nodes over values of type float[2]."""

    def __init__(self, random):
        self.random, self._count = random, 0

    def weight(self, name):
        return numpy_helper.from_array(np.float32([self.random.uniform(-1, 1) for _ in "ab"]), name)

    def nodes(self, visible, count, depth):
        """Return nodes, and the values that are visible after them."""
        nodes, visible = [], list(visible)
        kinds = [self._unary, self._binary, self._binary, self._split, self._call, self._constant]
        kinds += [self._if, self._loop, self._scan] * (depth < 2)
        for _ in range(count):
            out = self._name()
            nodes += self.random.choice(kinds)(visible, out, depth)
            visible.append(out)
        return nodes, visible

    def _name(self):
        self._count += 1
        return f"v{self._count}"

    def _pick(self, visible):
        return self.random.choice(visible[-3:] if self.random.random() < 0.6 else visible)

    def _unary(self, visible, out, depth):
        operator = self.random.choice(["Neg", "Tanh", "Sin", "Abs"])
        return [helper.make_node(operator, [self._pick(visible)], [out])]

    def _binary(self, visible, out, depth):
        operator = self.random.choice(["Add", "Sub", "Max"])
        return [helper.make_node(operator, [self._pick(visible), self._pick(visible)], [out])]

    def _constant(self, visible, out, depth):
        bound, one = self._name(), numpy_helper.from_array(np.float32(self.random.random()))
        return [
            helper.make_node("Constant", [], [bound], value=one),
            helper.make_node("Clip", [self._pick(visible), "", bound], [out]),
        ]

    def _split(self, visible, out, depth):
        halves = [self._name(), self._name()]
        return [
            helper.make_node("Split", [self._pick(visible)], halves, num_outputs=2),
            helper.make_node("Concat", halves[::-1], [out], axis=0),
        ]

    def _call(self, visible, out, depth):
        cast, back, other = self._name(), self._name(), self._name()
        to = self.random.choice([TensorProto.DOUBLE, TensorProto.INT32])
        source = [self._pick(visible)]
        return [
            helper.make_node("Through", source, [cast, other], domain="local", to=to),
            helper.make_node("Cast", [cast], [back], to=TensorProto.FLOAT),
            helper.make_node("Sub", [back, other], [out]),
        ]

    def _body(self, visible, inputs, depth, first=(), first_outputs=()):
        weight = self.weight(self._name())
        nodes, values = self.nodes([*visible, weight.name], self.random.randint(1, 3), depth + 1)
        outputs = [*first_outputs, helper.make_empty_tensor_value_info(values[-1])]
        return helper.make_graph([*first, *nodes], self._name(), inputs, outputs, [weight])

    def _if(self, visible, out, depth):
        total, condition = self._name(), self._name()
        branches = {key: self._body(visible, [], depth) for key in ("then_branch", "else_branch")}
        return [
            helper.make_node("ArgMax", [self._pick(visible)], [total], keepdims=0),
            helper.make_node("Cast", [total], [condition], to=TensorProto.BOOL),
            helper.make_node("If", [condition], [out], **branches),
        ]

    def _loop(self, visible, out, depth):
        trips, counter, going, still = (self._name() for _ in range(4))
        state = self.random.choice(["x", self._name()])  # it may shadow an input
        inputs = [
            helper.make_tensor_value_info(counter, TensorProto.INT64, []),
            helper.make_tensor_value_info(going, TensorProto.BOOL, []),
            float_value(state, [2]),
        ]
        keep_going = helper.make_node("Identity", [going], [still])
        flag = helper.make_tensor_value_info(still, TensorProto.BOOL, [])
        body = self._body([*visible, state], inputs, depth, [keep_going], [flag])
        return [
            helper.make_node("Constant", [], [trips], value_int=2),
            helper.make_node("Loop", [trips, "", self._pick(visible)], [out], body=body),
        ]

    def _scan(self, visible, out, depth):
        state, element, mixed = self._name(), self._name(), self._name()
        inputs = [float_value(state, [2]), float_value(element, [])]
        mix = helper.make_node("Add", [state, element], [mixed])
        body = self._body([*visible, mixed], inputs, depth, [mix])
        body.output[0].CopyFrom(float_value(body.output[0].name, [2]))  # onnxruntime needs it
        sources = [self._pick(visible), self._pick(visible)]
        return [helper.make_node("Scan", sources, [out], body=body, num_scan_inputs=1)]
