"""The rules against onnx's operator tests, whose expected outputs give the true shapes."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, numpy_helper

import fastonnx
from tests.support.corpus import node_cases
from tests.support.truth import Seen, observe, wrong

FORMS = ["as_is", "constants_and_symbols", "no_ranks"]
FORMS += [pytest.param(form, marks=pytest.mark.slow) for form in ("constants", "symbols")]


def _array(value):
    return numpy_helper.to_array(value) if isinstance(value, TensorProto) else np.asarray(value)


def _is_constant_like(value):
    """Tell sizes, axes and scales from data."""
    return (
        value.ndim <= 1 and value.size <= 16 and value.dtype.name in ("int64", "int32", "float32")
    )


def _prepared(case, form):
    """Return the case's model in a form, with no declared shape but the inputs', and its feeds."""
    model = onnx.ModelProto()
    model.CopyFrom(case.model)
    graph, feeds = model.graph, {}
    model.ir_version = max(model.ir_version, 4)
    for i, (info, value) in enumerate(zip(list(graph.input), case.data_sets[0][0], strict=True)):
        if not info.type.HasField("tensor_type"):
            feeds[info.name] = value
        elif "constants" in form and _is_constant_like(_array(value)):
            graph.initializer.append(numpy_helper.from_array(_array(value), info.name))
            graph.input.remove(info)
        else:
            feeds[info.name] = _array(value)
            for axis, dim in enumerate(
                info.type.tensor_type.shape.dim if "symbols" in form else ()
            ):
                dim.dim_param = f"n{i}_{axis}"
            if form == "no_ranks" and i == len(case.name) % len(graph.input):
                info.type.tensor_type.ClearField("shape")
    del graph.value_info[:]
    for output in graph.output:
        output.ClearField("type")
    for body in (attribute.g for node in graph.node for attribute in node.attribute):
        for output in body.output:
            if output.type.HasField("tensor_type"):
                output.type.tensor_type.ClearField("shape")
    return model, feeds


def _seen(type_, value):
    if type_.HasField("tensor_type"):
        array = _array(value)
        elements = tuple(array.ravel().tolist()) if array.dtype.kind in "iub" else None
        return Seen("tensor", type_.tensor_type.elem_type, array.shape, elements)
    if type_.HasField("map_type"):
        return Seen("map", type_.map_type.key_type)
    is_sequence = type_.HasField("sequence_type")
    inner = innermost = (type_.sequence_type if is_sequence else type_.optional_type).elem_type
    if inner.HasField("sequence_type"):
        innermost = inner.sequence_type.elem_type
    items = value if is_sequence else [] if value is None else [value]
    seen = tuple(_seen(inner, item) for item in items)
    return Seen("seq" if is_sequence else "optional", innermost.tensor_type.elem_type, items=seen)


def _expected(case):
    graph, (inputs, outputs) = case.model.graph, case.data_sets[0]
    pairs = zip([*graph.input, *graph.output], [*inputs, *outputs], strict=True)
    return _judged(case, {info.name: _seen(info.type, value) for info, value in pairs})


def _judged(case, seen):
    """Leave out the inputs that are sequences: some give one name to sizes that differ."""
    sequences = {
        info.name for info in case.model.graph.input if info.type.HasField("sequence_type")
    }
    return {name: value for name, value in seen.items() if name not in sequences}


def _cases(expanded):
    return [case for case in node_cases() if ("_expanded" in case.name) == expanded]


def _missed(model, shapes, expected):
    """Yield each output of which onnx rightly infers something that we do not."""
    for output in onnx.shape_inference.infer_shapes(model, data_prop=True).graph.output:
        theirs, ours, seen = output.type.tensor_type, shapes[output.name], expected[output.name]
        if seen.kind != "tensor":
            if output.type.WhichOneof("value") and ours is None:
                yield output.name, ours
            continue
        misses = theirs.elem_type == seen.dtype != getattr(ours, "dtype", None)
        if theirs.HasField("shape") and len(theirs.shape.dim) == len(seen.shape):
            misses |= getattr(ours, "shape", None) is None or any(
                dim.HasField("dim_value") and dim.dim_value == size != axis
                for dim, axis, size in zip(theirs.shape.dim, ours.shape, seen.shape, strict=True)
            )
        if misses:
            yield output.name, ours


def _differs_from_runtime(shapes):
    return any("onnxruntime" in gap.reason for gap in shapes.gaps)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("expanded", [False, pytest.param(True, marks=pytest.mark.sweep)])
def test_shapes_are_true_and_say_all_that_onnx_does(form, expanded):
    faults = []
    for case in _cases(expanded):
        proto, _ = _prepared(case, form)
        model, expected = fastonnx.load(proto.SerializeToString()), _expected(case)
        shapes = fastonnx.Shapes(model)
        found = wrong(shapes, model, expected)
        # An expanded function may have a branch for another rank, which gets a warning.
        found += [d.message for d in shapes.diagnostics if d.severity == "error" or not expanded]
        found += [gap.reason for gap in shapes.gaps if "does not fit its operator" in gap.reason]
        if form in ("as_is", "constants") and not _differs_from_runtime(shapes):
            found += [f"onnx knows more of {miss}" for miss in _missed(proto, shapes, expected)]
        faults += [f"{case.name}: {fault}" for fault in found]
    assert not faults, "\n".join(faults)


@pytest.mark.sweep
@pytest.mark.parametrize("form", ["constants", "constants_and_symbols"])
def test_inner_values_are_as_onnxruntime_computes_them(form):
    faults, runs = [], 0
    for case in _cases(expanded=True):
        proto, feeds = _prepared(case, form)
        try:
            observed = _judged(case, observe(proto, feeds))
        except Exception:  # it lacks the opset, or a kernel for the type
            continue
        runs += 1
        model = fastonnx.load(proto.SerializeToString())
        faults += [f"{case.name}: {f}" for f in wrong(fastonnx.Shapes(model), model, observed)]
    assert runs > 100
    assert not faults, "\n".join(faults)
