"""A model made ready to run in parts: any of its nodes can become an onnxruntime session."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from fastonnx._core.graph.index import Index, needed
from fastonnx._core.records.node import Node
from fastonnx._core.records.tensor import Tensor
from fastonnx._core.schema.dtypes import DataType
from fastonnx._extras import require
from fastonnx._faults import NOWHERE, Fault, Site, bounded_depth
from fastonnx._text import printable, quote
from fastonnx.analysis.shapes.mapping import inferred
from fastonnx.diagnostics import Code, OnnxError
from fastonnx.io.writing.ir_versions import WITH_FREE_INITIALIZERS
from fastonnx.model.graph import Graph
from fastonnx.model.model import Model, require_model
from fastonnx.model.sparse import SparseTensor
from fastonnx.model.types import TensorType
from fastonnx.model.value_info import ValueInfo
from fastonnx.ops.data_types import FLOATS, HALVES
from fastonnx.running.emulation import Emulator, widened, widened_info
from fastonnx.running.sessions import inference_session
from fastonnx.running.stand_ins import is_weight

FIRST, SECOND = "the first model", "the second model"

_CHECK = "`fastonnx check --full` tells whether the model is at fault"
_NO_SESSION = Fault(Code.UNSUPPORTED_FEATURE, "onnxruntime cannot load {model}: {cause}", _CHECK)
_NO_RUN = Fault(
    Code.SHAPE_MISMATCH,
    "onnxruntime cannot run {model} on this sample: {cause}",
    "see that the sample's sizes agree with each other, and that its indices are in range",
)
_UNDEFINED = Fault(Code.UNDEFINED_VALUE, "{model} needs {name}, which nothing defines", _CHECK)

_STATUS = re.compile(r"^\[ONNXRuntimeError\] : \d+ : \w+ : ")
_ASSERTION = re.compile(r"\S+\.(?:h|cc):\d+ .{0,400}? was false\. (?=\S)")
_FAILED_NODE = re.compile(
    r"Non-zero status code returned while running (\S+) node\. Name:'(.*?)' Status Message: "
)

# The element types that pass between numpy and onnxruntime, halves as float32.
_PORTABLE = frozenset({*range(DataType.FLOAT, DataType.COMPLEX64), *HALVES})


class Program:
    """The nodes of a model's main graph that its outputs need. Values and nodes are numbers.

    Args:
        label: What errors call the model.
        overridden: Inputs with a default that some sample gives. The others count as weights.

    Attributes:
        inputs: The declaration of each value that is fed.
        steps: In running order, the nodes whose results may differ between samples. The other
            nodes are static, and a session computes anew those that it needs.
    """

    def __init__(
        self,
        model: Model,
        label: str,
        *,
        overridden: Collection[str] = (),
        true_halves: bool = True,
    ) -> None:
        require("onnxruntime", "onnxruntime")
        require_model(model)
        self.model, self.label = model, label
        self.index = index = Index(model)
        self.facts = inferred(index)
        self._dtypes: dict[int, DataType] = {}
        self.inputs = {
            value: info
            for value, info in index.main.inputs.values()
            if info and (index.weight(value) is None or info.name in overridden)
        }
        self.results = index.results(index.main)
        self.order = needed(index, index.order(index.main), self.results)
        self._places = {node: place for place, node in enumerate(self.order)}
        for value in (*self.results, *(v for node in self.order for v in index.reads(node))):
            if not index.is_defined(value):
                raise _UNDEFINED.error(model=label, name=quote(index.name(value)))
        emulator = Emulator(self.facts, true_halves=true_halves)
        with bounded_depth():
            self._emulated = {node: emulator.emulate(node) for node in self.order}
        self._readers: dict[int, list[int]] = {}
        self.varying, self.steps = set(self.inputs), list[int]()
        for node in self.order:
            if self._emulated[node].is_random or not self.varying.isdisjoint(index.reads(node)):
                self.steps.append(node)
                self.varying.update(self.made_by(node))
                for value in set(index.reads(node)):
                    self._readers.setdefault(value, []).append(node)

    def made_by(self, node: int) -> list[int]:
        """Return a node's outputs, without those that it omits."""
        return [value for value in self.index.outputs(node) if value]

    def dtype(self, value: int) -> DataType:
        """Return the element type that the model gives a tensor; UNDEFINED for other values."""
        if value not in self._dtypes:
            fact = self.facts.fact(value)
            self._dtypes[value] = DataType(fact.dtype if fact.kind == "tensor" else 0)
        return self._dtypes[value]

    def is_float(self, value: int) -> bool:
        """Tell whether a value is a tensor of floats with 16 bits or more."""
        return self.dtype(value) in FLOATS

    def readers(self, value: int) -> list[int]:
        """Return the steps that read a value, themselves or in their subgraphs."""
        return self._readers.get(value, [])

    def steps_for(self, values: Iterable[int]) -> list[int]:
        """Return the steps that some values need."""
        return needed(self.index, self.steps, values)

    def units(self, steps: list[int]) -> list[list[int]]:
        """Group some steps as finely as sessions can part them: a sequence, say, cannot cross."""
        last_reads = {value: node for node in steps for value in self.index.reads(node)}
        units: list[list[int]] = []
        stuck: set[int] = set()
        for node in steps:
            if not stuck:
                units.append([])
            units[-1].append(node)
            stuck.update(
                v for v in self.made_by(node) if v in last_reads and not self.is_portable(v)
            )
            stuck = {value for value in stuck if last_reads[value] != node}
        return units

    def is_portable(self, value: int) -> bool:
        """Tell whether a value can leave one session as an array, and enter another."""
        return self.dtype(value) in _PORTABLE

    def stored(self, value: int) -> Tensor | SparseTensor | None:
        """Return the tensor that a weight or a Constant node holds."""
        if value in self.varying:
            return None
        weight = self.index.weight(value)
        return self.index.constant(value) if weight is None else weight

    def static_sources(self, values: Iterable[int], known: Collection[int] = ()) -> set[int]:
        """Return the static ones of these values and all that they need, but for those known."""
        sources, pending = set(), list(values)
        while pending:
            value = pending.pop()
            if not (value in self.varying or value in sources or value in known):
                sources.add(value)
                if (producer := self.index.producer(value)) is not None:
                    pending += self.index.reads(producer)
        return sources

    def with_static_nodes(self, steps: Iterable[int], outputs: Iterable[int]) -> list[int]:
        """Return some steps and the static nodes that they or these outputs need, in order."""
        index, nodes = self.index, set(steps)
        sources = self.static_sources([*outputs, *(v for n in nodes for v in index.reads(n))])
        nodes.update(n for n in map(index.producer, sources) if n is not None)
        return sorted(nodes, key=self._places.__getitem__)

    def session(self, steps: Sequence[int], outputs: Sequence[int]) -> Session:
        """Return a session that runs some steps, and the static nodes that they need."""
        index = self.index
        nodes = [n for n in self.with_static_nodes(steps, outputs) if not self._is_stored(n)]
        made = {value for node in nodes for value in index.outputs(node)}
        reads = dict.fromkeys([*(v for node in nodes for v in index.reads(node)), *outputs])
        # onnxruntime's own operators choose their kernels by which of their inputs are constant.
        pinned = {v for n in nodes if index.operator(n).domain for v in index.reads(n)}
        inputs, lent, constants = [], {}, []
        for value in (value for value in reads if value not in made):
            name, tensor = index.name(value), self.stored(value)
            if tensor is None:
                inputs.append(value)
                continue
            tensor = widened(tensor).replace(name=name)
            is_large = isinstance(tensor, Tensor) and tensor.dtype in FLOATS and is_weight(tensor)
            if is_large and value not in pinned:  # the runtime copies constants, but not feeds
                lent[name] = tensor
            else:
                constants.append(tensor)
        declared = [self._declaration(value) for value in inputs]
        declared += [ValueInfo(name, TensorType(t.dtype, t.shape)) for name, t in lent.items()]
        records: list[Node] = [new for node in nodes for new in self._emulated[node].nodes]
        graph = Graph(
            declared,
            [self._result(value, made) for value in outputs],
            nodes=records,
            initializers=[t for t in constants if isinstance(t, Tensor)],
            sparse_initializers=[t for t in constants if isinstance(t, SparseTensor)],
        )
        model = Model(
            graph,
            ir_version=max(self.model.ir_version, WITH_FREE_INITIALIZERS),
            opsets=self.model.opsets,
            functions=[f for node in nodes for f in self._emulated[node].functions],
        )
        return Session(self, model, inputs, outputs, lent)

    def _is_stored(self, node: int) -> bool:
        made = self.made_by(node)
        return len(made) == 1 and self.stored(made[0]) is not None

    def _declaration(self, value: int) -> ValueInfo:
        if value in self.inputs:
            return widened_info(self.inputs[value])
        # onnxruntime takes Resize's sizes to be an empty list, unless their length is declared.
        fact = self.facts.fact(value)
        is_list = fact.dtype == DataType.INT64 and len(fact.shape or ()) == 1 and not fact.hinted
        shape = [n for n in fact.shape or () if isinstance(n, int)] if is_list else None
        type_ = TensorType(self.dtype(value), shape or None)
        return widened_info(ValueInfo(self.index.name(value), type_))

    def _result(self, value: int, made: set[int]) -> ValueInfo:
        """The runtime infers the types of what nodes make, but not of what is passed through."""
        if value in made:
            return ValueInfo(self.index.name(value))
        return self._declaration(value)


class Session:
    """Some nodes of a program in onnxruntime, on its CPU and with its optimisations off.

    Attributes:
        inputs: The values that `run` needs.
    """

    def __init__(
        self,
        program: Program,
        model: Model,
        inputs: list[int],
        outputs: Sequence[int],
        lent: Mapping[str, Any],
    ) -> None:
        runtime = require("onnxruntime", "onnxruntime")
        options = runtime.SessionOptions()
        options.graph_optimization_level = runtime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.log_severity_level = 4
        options.enable_cpu_mem_arena = options.enable_mem_pattern = False  # both hoard memory
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        self.inputs, self._outputs = inputs, outputs
        self._index, self._label = program.index, program.label
        with worded(_NO_SESSION, model=self._label):
            self._session = inference_session(model, options, ["CPUExecutionProvider"])
        self._lent = {name: tensor.numpy(aligned=True) for name, tensor in lent.items()}

    def run(self, values: Mapping[int, Any], source: str = "") -> dict[int, Any]:
        """Return the outputs. `source` is what an error calls the sample."""
        feeds = self._lent | {self._index.name(value): values[value] for value in self.inputs}
        with worded(_NO_RUN, Site(source), model=self._label):
            results = self._session.run(self._index.names(self._outputs), feeds)
        return dict(zip(self._outputs, results, strict=True))


def runtime_message(error: Exception) -> str:
    """Return what onnxruntime says, on one line and without its boilerplate."""
    text = _ASSERTION.sub("", _STATUS.sub("", " ".join(str(error).split())))
    return printable(_FAILED_NODE.sub(lambda match: f"{match[1]} {quote(match[2])}: ", text))


@contextmanager
def worded(fault: Fault, site: Site = NOWHERE, **facts: str) -> Iterator[None]:
    """Give a code to an error of onnxruntime, whose message is the fault's `cause`."""
    try:
        yield
    except (OnnxError, OSError, MemoryError):
        raise
    except Exception as error:  # onnxruntime's classes have no other base in common
        raise fault.error(site, cause=runtime_message(error), **facts) from None
