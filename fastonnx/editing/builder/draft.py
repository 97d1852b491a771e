"""One graph or function body under construction: its nodes, constants and names."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any

from fastonnx._core.graph.drafting import NodeList, Scope
from fastonnx._core.records.attribute import Attribute
from fastonnx._core.records.tensor import Tensor
from fastonnx._core.schema.attribute_types import AttributeType
from fastonnx._core.schema.domains import canonical_domain
from fastonnx._core.schema.dtypes import DataType
from fastonnx._faults import Fault
from fastonnx._text import quote
from fastonnx.diagnostics import Code
from fastonnx.editing.builder.literals import as_tensor, common_dtype, converted
from fastonnx.editing.builder.signatures import Signature
from fastonnx.model.graph import Graph
from fastonnx.model.sparse import SparseTensor
from fastonnx.model.value_info import ValueInfo
from fastonnx.operators.schemas import find_schema
from fastonnx.writing.ir_versions import WITH_FREE_INITIALIZERS, WITH_OPSETS, ir_version_for

_CAST_LIKE_OPSET = 15
_SMALL_BYTES = 128  # equal constants up to this size are stored once in a graph

_NO_OPSET = Fault(
    Code.MISSING_OPSET,
    "operator {op_type} is in domain {domain}, which has no opset",
    "give its version, as in GraphBuilder(opsets={{{domain}: 1}}), or define the function first",
)


@dataclass
class Shared:
    """What all graphs and functions of one model have in common."""

    real: DataType
    opsets: dict[str, int]
    signatures: dict[str, dict[str, Signature]] = field(default_factory=dict)
    ir_version: int = WITH_OPSETS
    """The lowest that fits so far."""

    def remember(self, domain: str, signature: Signature) -> Signature:
        """Have a signature serve every node of its operator that spells the domain this way."""
        self.signatures.setdefault(domain, {})[signature.op_type] = signature
        return signature

    def need(self, ir_version: int) -> None:
        """Raise the IR version to this one, if it is lower."""
        self.ir_version = max(self.ir_version, ir_version)


class Drafter:
    """The base of the builders, by which a draft knows one that is given as an attribute."""

    _draft: Draft


class Draft(NodeList):
    """A graph that gives data a fitting type and place, wherever a node is given some."""

    def __init__(self, name: str, shared: Shared, scope: Scope, *, in_function: bool) -> None:
        super().__init__(scope, shared.signatures)
        self.name, self.shared, self.in_function = name, shared, in_function
        self.inputs: dict[str, ValueInfo] = {}
        self.outputs: dict[str, ValueInfo] = {}
        self.initializers: dict[str, Tensor | SparseTensor] = {}
        self.is_main = scope.outer is None and not in_function
        self._sparse: set[str] = set()
        self._stored: dict[Hashable, str] = {}

    def graph(self) -> Graph:
        """Return the graph as it stands."""
        tensors = self.initializers.items()
        return Graph(
            self.inputs.values(),
            self.outputs.values(),
            nodes=self.nodes,
            initializers={name: t for name, t in tensors if isinstance(t, Tensor)},
            sparse_initializers={name: t for name, t in tensors if isinstance(t, SparseTensor)},
            name=self.name,
        )

    def can_return(self, value: str) -> bool:
        """Whether runtimes take a value as the next output without an Identity node."""
        # onnxruntime would hand a sparse constant out as an object of its own, not as an array.
        if value in self.outputs or value in self._sparse:
            return False
        given = value in self.inputs or value in self.initializers
        return self.is_main or (value in self.scope and not given)

    def signature(self, domain: str, op_type: str) -> Signature:
        """Return what is known of an operator, or raise if its domain is not imported."""
        canonical, opsets = canonical_domain(domain), self.shared.opsets
        if canonical not in opsets:
            raise _NO_OPSET.error(op_type=quote(op_type), domain=quote(domain))
        schema = find_schema(canonical, op_type, opsets[canonical])
        return self.shared.remember(domain, Signature(canonical, op_type, schema))

    def attribute(self, name: str, value: Any, kind: AttributeType | None) -> Attribute:
        """Return an attribute for any value. `kind` is the type that it must have, if known."""
        if isinstance(value, Drafter):
            if value._draft.scope.outer is not self.scope:
                raise ValueError(f"attribute {name!r} must come from this builder's subgraph()")
            return Attribute(name, value._draft.graph(), type=kind)
        if isinstance(value, Attribute):
            attribute = value.replace(name=name)
        elif kind in (AttributeType.TENSOR, AttributeType.SPARSE_TENSOR):
            attribute = Attribute(name, self.tensor(value, None), type=kind)
        else:
            attribute = Attribute(name, value, type=kind)
        self.shared.need(ir_version_for(attribute))
        return attribute

    def tensor(self, data: Any, dtype: DataType | None) -> Tensor | SparseTensor:
        """Hold data in the given type, or else in its natural one."""
        tensor = as_tensor(data)
        if dtype is None and tensor is not data:
            dtype = common_dtype([tensor.dtype], (), self.shared.real)
        return converted(tensor, dtype or tensor.dtype)

    def add_constant(self, tensor: Tensor | SparseTensor, name: str = "") -> str:
        """Append a Constant node."""
        if isinstance(tensor, Tensor):
            return self.add_node("Constant", (), {"value": tensor}, [name])[0]
        (name,) = self.add_node("Constant", (), {"sparse_value": tensor}, [name])
        self._sparse.add(name)
        return name

    def add_initializer(self, tensor: Tensor | SparseTensor, name: str = "") -> str:
        """Add an initializer, or a Constant node in a function, which can hold none."""
        if self.in_function:
            return self.add_constant(tensor, name)
        name = self.scope.define(name, tensor.dtype)
        self.initializers[name] = tensor
        self.shared.need(max(ir_version_for(tensor), WITH_FREE_INITIALIZERS))
        return name

    def store_data(self, signature: Signature, inputs: Sequence[Any]) -> list[Any]:
        """Return a node's inputs with a value in place of each that is data."""
        groups: dict[str | int, list[int]] = {}
        for index, given in enumerate(inputs):
            if isinstance(given, list | tuple) and any(isinstance(entry, str) for entry in given):
                raise TypeError(
                    f"input {index} is a list of names; give each value as an input of its own, "
                    "or make strings into data with constant()"
                )
            if given is not None and not (isinstance(given, str) and not given):
                groups.setdefault(signature.parameter(index) or index, []).append(index)
        values = list(inputs)
        for indices in groups.values():
            allowed = signature.allowed(signature.parameter(indices[0]))
            stored = self._store_peers([inputs[index] for index in indices], allowed)
            for index, value in zip(indices, stored, strict=True):
                values[index] = value
        return values

    def _store_peers(self, peers: list[Any], allowed: Sequence[DataType]) -> list[str]:
        """Return values for inputs that must all have one of the allowed types."""
        values = [peer for peer in peers if isinstance(peer, str)]
        known = [self.scope.dtype(value) for value in values]
        known += [peer.dtype for peer in peers if isinstance(peer, Tensor | SparseTensor)]
        loose = {
            index: as_tensor(peer)
            for index, peer in enumerate(peers)
            if not isinstance(peer, str | Tensor | SparseTensor)
        }
        dtype = allowed[0] if len(allowed) == 1 else next(filter(None, known), None)
        # Only at run time can data take the type of a value that is not known now.
        cast = dtype is None and bool(values) and self.shared.opsets[""] >= _CAST_LIKE_OPSET
        if loose and dtype is None:
            own = [] if values and not cast else [tensor.dtype for tensor in loose.values()]
            dtype = common_dtype(own, allowed, self.shared.real)
        names = []
        for index, peer in enumerate(peers):
            if index in loose and dtype is not None:
                peer = self._store_copy(converted(loose[index], dtype))
                peer = self.add_node("CastLike", (peer, values[0]), None, [""])[0] if cast else peer
            names.append(peer if isinstance(peer, str) else self._store(peer, peer))
        return names

    def _store_copy(self, tensor: Tensor | SparseTensor) -> str:
        """Store a tensor made of data. A small one is copied, once for all that equal it."""
        if isinstance(tensor, Tensor) and tensor.dtype.bitwidth and tensor.nbytes <= _SMALL_BYTES:
            content = tensor.tobytes(), tensor.dtype, tensor.shape
            return self._stored.get(content) or self._store(Tensor.from_bytes(*content), content)
        return self._store(tensor, tensor)

    def _store(self, tensor: Tensor | SparseTensor, key: Hashable) -> str:
        if key not in self._stored:
            # Operators take dense values, and that is what a Constant makes of a sparse one.
            add = self.add_initializer if isinstance(tensor, Tensor) else self.add_constant
            self._stored[key] = add(tensor)
        return self._stored[key]
