"""One graph or function body under construction: its nodes, constants and names."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from fastonnx._core.attribute import Attribute
from fastonnx._core.attribute_types import AttributeType
from fastonnx._core.drafting import NodeList, Scope
from fastonnx._core.dtypes import DataType
from fastonnx._core.tensor import Tensor
from fastonnx._faults import Fault
from fastonnx._text import quote
from fastonnx.diagnostics import Code
from fastonnx.model.graph import Graph
from fastonnx.model.sparse import SparseTensor
from fastonnx.model.value_info import ValueInfo
from fastonnx.operators.schemas import find_schema
from fastonnx.operators.versions import canonical_domain
from fastonnx.writing.builder.literals import as_tensor, converted, natural_dtype
from fastonnx.writing.builder.signatures import Signature
from fastonnx.writing.builder.versions import WITH_FREE_INITIALIZERS, WITH_OPSETS, ir_version_for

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
        self._small: dict[tuple[DataType, tuple[int, ...], bytes], str] = {}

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
        return converted(tensor, dtype or natural_dtype(data, tensor, self.shared.real))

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

    def literal(self, signature: Signature, inputs: Sequence[Any], index: int) -> str:
        """Store an input that is data, in the type that the operator needs for it."""
        data, parameter = inputs[index], signature.parameter(index)
        if isinstance(data, Tensor | SparseTensor):
            return self._store(data)
        peers = [data]
        if parameter is not None:
            peers = [v for i, v in enumerate(inputs) if signature.parameter(i) == parameter]
        values = [peer for peer in peers if isinstance(peer, str) and peer]
        known = [self.scope.dtype(value) for value in values]
        known += [peer.dtype for peer in peers if isinstance(peer, Tensor | SparseTensor)]
        allowed = signature.allowed(parameter)
        dtype = allowed[0] if len(allowed) == 1 else next(filter(None, known), None)
        if dtype is not None:
            return self._store(self.tensor(data, dtype))
        literals = [peer for peer in peers if peer is not None and not isinstance(peer, str)]
        name = self._store(self.tensor(data, self._common_dtype(literals, allowed)))
        if values and self.shared.opsets[""] >= _CAST_LIKE_OPSET:
            return self.add_node("CastLike", (name, values[0]), None, [""])[0]
        return name

    def _common_dtype(self, literals: Sequence[Any], allowed: Sequence[DataType]) -> DataType:
        """Choose one type for inputs that are all data."""
        real = self.shared.real
        natural = [natural_dtype(data, as_tensor(data), real) for data in literals]
        wishes = [real] if real in natural else [natural[0], real]
        return next((dtype for dtype in wishes if dtype in (allowed or wishes)), None) or allowed[0]

    def _store(self, tensor: Tensor | SparseTensor) -> str:
        if isinstance(tensor, SparseTensor):
            # Operators take dense values, and that is what a Constant makes of a sparse one.
            return self.add_constant(tensor)
        if not tensor.dtype.bitwidth or tensor.nbytes > _SMALL_BYTES:
            return self.add_initializer(tensor)
        key = tensor.dtype, tensor.shape, tensor.tobytes()
        if key not in self._small:
            self._small[key] = self.add_initializer(Tensor.from_bytes(key[2], *key[:2]))
        return self._small[key]
