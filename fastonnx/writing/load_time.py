"""Finds the tensors that a runtime reads while it loads a graph, before it opens a data file.

Names are followed without regard to the subgraph or call that they are in, so a tensor too many
may be found, but none too few.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import TypeAlias

from fastonnx._core.records.attribute import Attribute
from fastonnx._core.records.node import Node
from fastonnx._core.records.tensor import Tensor
from fastonnx._core.records.walk import find_all
from fastonnx._core.schema.domains import operator_id
from fastonnx._core.schema.dtypes import DataType
from fastonnx.model.function import Function
from fastonnx.model.graph import Graph
from fastonnx.model.model import Model

# A value's name, or an attribute's in a tuple, within a function or else the model.
_Name: TypeAlias = tuple[Function | None, str | tuple[str]]

# The inputs whose contents decide a shape or a branch, in any opset.
_READERS = {
    (0,): "BlackmanWindow ConstantOfShape HammingWindow HannWindow If",
    (0, 1): "MelWeightMatrix OneHot",
    (0, 1, 2): "Range com.microsoft::Range",
    (1,): "AffineGrid CenterCropPad Expand Pack ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp "
    "ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum ReduceSumSquare Reshape Split "
    "SplitToSequence Squeeze TopK Unpack Unsqueeze Upsample com.microsoft::ExpandDims "
    "com.microsoft::GreedySearch com.microsoft::Pad com.microsoft::Sampling",
    (1, 2): "Col2Im DFT Tile",
    (1, 2, 3): "Resize",
    (1, 2, 3, 4): "Slice",
    (1, 3): "Pad STFT",
    (1, 3, 4): "com.microsoft::BeamSearch com.microsoft::WhisperBeamSearch",
    (2,): "MaxUnpool com.microsoft::ConvTransposeWithDynamicPads com.microsoft::MatMulFpQ4",
    (6,): "com.microsoft::GroupQueryAttention",
}
_READ_INPUTS = {name: inputs for inputs, names in _READERS.items() for name in names.split()}
# A runtime may remove these, or carry contents through them as it infers shapes.
_PASSING = {
    *("Identity", "Cast", "CastLike", "Dropout", "Add", "Sub", "Mul", "Div", "Concat", "Gather"),
    *("Expand", "Flatten", "Reshape", "Slice", "Squeeze", "Transpose", "Unsqueeze"),
}
_LARGEST_OPERAND = 1 << 20  # beyond this, only a list of integers is taken for a list of sizes
_MERGED_SIZE = 8  # onnxruntime lets one constant stand for all equal ones of so few elements


def read_at_load(model: Model) -> set[Tensor]:
    """Return the sizes, axes and scales that shape inference reads, and operators' own tables."""
    trace = _Trace(model)
    trace.add_body(None, model.graph)
    for function in model.functions:
        trace.add_body(function, function)
    return trace.tensors()


def is_index_list(tensor: Tensor) -> bool:
    """Whether a tensor has the form of a list of sizes or axes."""
    return len(tensor.shape) == 1 and tensor.dtype in (DataType.INT32, DataType.INT64)


class _Trace:
    """What each name takes its contents from, and which names are read."""

    def __init__(self, model: Model) -> None:
        self._model = model
        self._sources: defaultdict[_Name, list[_Name | Tensor]] = defaultdict(list)
        self._read: list[_Name | Tensor] = []
        self._tables: set[Tensor] = set()

    def add_body(self, scope: Function | None, root: Graph | Function) -> None:
        for graph in [root, *find_all(root, "Graph")]:
            if isinstance(graph, Function):
                for name, default in graph.attribute_defaults.items():
                    self._sources[scope, (name,)] += _given(scope, default)
            else:
                for tensor in graph._get("initializer"):
                    self._sources[scope, tensor.name].append(tensor)
            for node in graph.nodes:
                self._add_node(scope, node)

    def _add_node(self, scope: Function | None, node: Node) -> None:
        operator = operator_id(node.domain, node.op_type)
        for position in _READ_INPUTS.get(operator, ()):
            self._read += [(scope, name) for name in node.inputs[position : position + 1] if name]
        if operator in _PASSING:
            for output in node.outputs[:1]:
                self._sources[scope, output] += [(scope, name) for name in node.inputs]
        elif operator == "Constant":
            if node.outputs and "value" in node.attributes:
                self._sources[scope, node.outputs[0]] += _given(scope, node.attributes["value"])
        elif operator == "If":  # a constant condition puts one branch in its place
            for attribute in node.attributes.values():
                if isinstance(branch := attribute.value, Graph):
                    self._link(scope, node.outputs, scope, (v.name for v in branch.outputs))
        elif operator == "ConstantOfShape" or node.domain == "ai.onnx.ml":
            for attribute in node.attributes.values():
                for given in _given(scope, attribute):
                    if isinstance(given, Tensor):
                        self._tables.add(given)
                    else:
                        self._read.append(given)
        elif callee := self._model.function(node.op_type, node.domain, node.overload):
            self._link(callee, callee.inputs, scope, node.inputs)
            self._link(scope, node.outputs, callee, callee.outputs)
            for name, attribute in node.attributes.items():
                self._sources[callee, (name,)] += _given(scope, attribute)

    def _link(
        self,
        scope: Function | None,
        names: Iterable[str],
        source_scope: Function | None,
        sources: Iterable[str],
    ) -> None:
        for name, source in zip(names, sources, strict=False):
            self._sources[scope, name].append((source_scope, source))

    def tensors(self) -> set[Tensor]:
        found, pending = set(self._tables), list(self._read)
        while pending:
            item = pending.pop()
            if not isinstance(item, Tensor):
                pending += self._sources.pop(item, ())
            elif is_index_list(item) or item.nbytes <= _LARGEST_OPERAND:
                found.add(item)
        if self._read:
            dtypes = {DataType.INT64, *(tensor.dtype for tensor in found)}
            tensors = self._model.all_tensors()
            found.update(t for t in tensors if t.size <= _MERGED_SIZE and t.dtype in dtypes)
        return found


def _given(scope: Function | None, attribute: Attribute) -> Iterator[_Name | Tensor]:
    if attribute.ref_attr_name:
        yield scope, (attribute.ref_attr_name,)
    elif (tensor := attribute._get("t")) is not None:
        yield tensor
