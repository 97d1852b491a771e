"""Makes a model of one node, lowers it in every way, and holds each result against the node."""

import io
from typing import NamedTuple

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator
from onnxruntime.capi.onnxruntime_pybind11_state import NotImplemented as NoKernel

import fastonnx
from fastonnx.rewriting.rewriter import Rewriter
from fastonnx.rewriting.values import RuleNode
from fastonnx.transforms.lowering import Declined, Proposal, lowerings
from tests.support.graphs import loaded

LEVELS = onnxruntime.GraphOptimizationLevel


class Stored(NamedTuple):
    """An input that is a constant of the model."""

    data: object


def floats(*shape, dtype=np.float32):
    return np.random.default_rng([len(shape), *shape]).standard_normal(shape).astype(dtype)


def several(count, *shape, dtype=np.float32):
    return [*floats(count, *shape, dtype=dtype)]


def runner(model, *, is_optimised=False):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = (
        LEVELS.ORT_ENABLE_ALL if is_optimised else LEVELS.ORT_DISABLE_ALL
    )
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    # Otherwise onnxruntime rounds the activations to int8 when it fuses a dequantised weight.
    options.add_session_config_entry("session.qdq_matmulnbits_accuracy_level", "1")
    fastonnx.save(model, file := io.BytesIO(), external_data=False)
    session = onnxruntime.InferenceSession(file.getvalue(), options)
    return lambda feeds: session.run(None, feeds)


def lower_the_rest(rewriter, nodes, opset):
    """Lower each node that is onnxruntime's or too new for an opset, and what that brings in."""
    editor = rewriter.editor
    for node in nodes:
        operator = editor.operator(node)
        if editor.is_removed(node) or (
            operator.opset <= opset and rewriter.operands(operator).signature.is_standard
        ):
            continue
        reasons, first = [f"opset {opset} lacks {operator.id}"], editor.node_count
        for way in lowerings(operator.id):
            try:
                Proposal(RuleNode(rewriter, node), way).commit()
                break
            except Declined as reason:
                reasons.append(str(reason))
        else:
            raise Declined(reasons[-1])
        rewriter.sweep()
        lower_the_rest(rewriter, range(first, editor.node_count), opset)


def standardised(model):
    rewriter = Rewriter(model, runtime_operators=True)
    lower_the_rest(rewriter, rewriter.walk()[1], model.opsets[""])
    return rewriter.model().replace(opsets={"": model.opsets[""]})


def lowered(model, way, opset):
    """Apply a way to a model's only node."""
    rewriter = Rewriter(model, runtime_operators=True)
    rewriter.set_opset("", opset)
    Proposal(RuleNode(rewriter, *rewriter.walk()[1]), way).commit()
    rewriter.sweep()
    lower_the_rest(rewriter, rewriter.walk()[1], opset)
    return rewriter.model().replace(opsets={"": opset})


def assert_close(ours, theirs, tolerance=1e-5):
    for mine, expected in zip(ours, theirs, strict=True):
        if expected.dtype.kind == "f":
            limit = max(tolerance, 4 * np.finfo(expected.dtype).eps)
            scale = np.abs(expected[np.abs(expected) < 1e4]).max(initial=1)
            np.testing.assert_allclose(mine, expected, limit, limit * scale, strict=True)
        else:
            np.testing.assert_array_equal(mine, expected, strict=True)


class Case:
    """One node. An input is an array, `Stored` or None.

    Args:
        outputs: A character for each, which is a space for one that is left out.
        free: The axes whose sizes the model leaves open, in its second form.
        declines: The numbers of the ways that do not apply, even with fixed sizes.
        oldest: The oldest opset that the lowered node must reach.
    """

    def __init__(
        self, operator, *inputs, opset=21, outputs="y", free=(0, 1), declines=(), oldest=11, **rest
    ):
        self.operator, self.opset, self.outputs = operator, opset, outputs
        self.free, self.declines, self.oldest, self.attributes = free, declines, oldest, rest
        self.inputs = {f"x{at}": given for at, given in enumerate(inputs)}
        self.feeds = {
            name: np.asarray(given)
            for name, given in self.inputs.items()
            if given is not None and not isinstance(given, Stored)
        }

    def __repr__(self):
        return self.operator.rpartition(":")[2]

    def proto(self, free=(), results=None):
        def declared(name, array, free):
            shape = [f"{name}_{at}" if at in free else n for at, n in enumerate(array.shape)]
            dtype = helper.np_dtype_to_tensor_dtype(array.dtype)
            return helper.make_tensor_value_info(name, dtype, shape)

        domain, _, op_type = self.operator.rpartition("::")
        names = ["" if given is None else name for name, given in self.inputs.items()]
        outputs = [name.strip() for name in self.outputs]
        node = helper.make_node(op_type, names, outputs, domain=domain, **self.attributes)
        outputs = [*filter(None, outputs)]
        graph = helper.make_graph(
            [node],
            "g",
            [declared(name, array, free) for name, array in self.feeds.items()],
            [declared(name, y, range(9)) for name, y in zip(outputs, results, strict=True)]
            if results
            else [*map(helper.make_empty_tensor_value_info, outputs)],
            [
                numpy_helper.from_array(np.asarray(given.data), name)
                for name, given in self.inputs.items()
                if isinstance(given, Stored)
            ],
        )
        opsets = [helper.make_opsetid(*pair) for pair in {domain: 1, "": self.opset}.items()]
        return helper.make_model(graph, opset_imports=opsets, ir_version=10)

    def expected(self):
        """Ask onnxruntime, or onnx's reference where that has no kernel or is the authority."""
        if self.opset < 23:
            try:
                return runner(loaded(self.proto()))(self.feeds)
            except NoKernel:
                pass
        with np.errstate(all="ignore"):
            return [*map(np.asarray, ReferenceEvaluator(self.proto()).run(None, self.feeds))]

    def reasons(self):
        """Return why each way declines."""
        reasons = []
        for way in lowerings(self.operator):
            try:
                lowered(loaded(self.proto()), way, self.opset)
            except Declined as reason:
                reasons.append(str(reason))
        return reasons

    def check(self, opsets=None, expected=None, tolerance=1e-5):
        """Hold each way against the node. With free sizes, a way may decline for their sake."""
        expected, ways = expected or self.expected(), lowerings(self.operator)
        assert len(ways) > len(self.declines)
        for free, opset in (
            [((), self.oldest), (self.free, max(self.oldest, min(self.opset, 21)))]
            if opsets is None
            else [(free, o) for free in ((), self.free) for o in opsets if o >= self.oldest]
        ):
            model, declined = loaded(self.proto(free, expected)), {}
            for number, way in enumerate(ways):
                try:
                    result = lowered(model, way, opset)
                except Declined as reason:
                    declined[number] = str(reason)
                    continue
                assert not [*map(str, fastonnx.check(result, full=True).errors)]
                onnx.checker.check_model(fastonnx.to_bytes(result), full_check=True)
                for is_optimised in False, True:
                    ours = runner(result, is_optimised=is_optimised)(self.feeds)
                    assert_close(ours, expected, tolerance)
            assert len(declined) < len(ways), declined
            for number, reason in declined.items():
                is_excused = "opset" in reason or (free and "fixed" in reason)
                assert number in self.declines or is_excused, (number, reason)
            assert declined.keys() >= set(self.declines)
