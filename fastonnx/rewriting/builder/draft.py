"""One graph or function body under construction: its nodes, constants and names."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from functools import cached_property
from typing import Any

from fastonnx._core.graph.index import Body, NodeList
from fastonnx._core.records.attribute import Attribute
from fastonnx._core.records.node import Node
from fastonnx._core.records.tensor import Tensor
from fastonnx._core.schema.attribute_types import AttributeType
from fastonnx._core.schema.domains import canonical_domain
from fastonnx._core.schema.dtypes import DataType
from fastonnx._faults import Fault
from fastonnx._text import quote
from fastonnx.diagnostics import Code
from fastonnx.io.writing.ir_versions import ir_version_for
from fastonnx.model.sparse import SparseTensor, as_array
from fastonnx.ops.schemas import find_schema
from fastonnx.ops.view import NotConstant, Operands, operands_of
from fastonnx.rewriting.assembly import Assembly
from fastonnx.rewriting.builder.signatures import OperatorTyping
from fastonnx.rewriting.builder.workspace import Workspace
from fastonnx.rewriting.constants import constant_attribute
from fastonnx.rewriting.literals import CAST_LIKE_OPSET, as_tensor, common_dtype, converted

_SMALL_BYTES = 128  # equal constants up to this size are stored once in a graph

_NO_OPSET = Fault(
    Code.MISSING_OPSET,
    "operator {op_type} is in domain {domain}, which has no opset",
    "give its version, as in GraphBuilder(opsets={{{domain}: 1}}) or in the opsets of the model "
    "that you edit, or define the function first",
)


class Drafter:
    """The base of the builders, by which a draft knows one that is given as an attribute."""

    _draft: Draft
    # A model's builders share this. If a draft held it, a cycle would keep the file mapped.
    _drafts: dict[Body, Draft]

    def _draft_of(self, body: Body) -> Draft:
        """Return the draft of any body of the model."""
        drafts, missing = self._drafts, []
        main = drafts[self._draft.editor.main]
        around: Body | None = body
        while around is not None and around not in drafts:
            missing.append(around)
            around = around.parent
        draft = None if around is None else drafts[around]
        for inner in reversed(missing):
            draft = drafts[inner] = type(main)(main.work, inner, main, draft)
        return drafts[body]


class Draft(NodeList):
    """A graph that gives data a fitting type and place, wherever a node is given some."""

    def __init__(
        self, work: Workspace, body: Body, main: Draft | None = None, outer: Draft | None = None
    ) -> None:
        self._signatures = work.signatures(body)
        super().__init__(work.editor, body, self._signatures, main, outer)
        self.work, self.rewriter = work, work.rewriter
        self.in_function: bool = outer.in_function if outer else body.is_function
        self.is_main = body is work.editor.main
        self.stored: dict[Hashable, str] = {}
        self.handles: dict[Node, int] = {}  # the node of each record that was handed out

    @cached_property
    def source_nodes(self) -> dict[Node, int]:
        """The node of each record that the body came with."""
        records, first = self.body.record.nodes, self.body.first_node
        return dict(zip(records, range(first, first + len(records)), strict=True))

    def named(self, name: str) -> int:
        """Do as `value`, but take one whose producer was removed while it had readers."""
        value = self.editor.find(self.body, name) if type(name) is str else 0
        return value if value and self.editor.is_read(value) else self.value(name)

    def dtype(self, name: str) -> DataType | None:
        """Return the element type of a value, if that is known."""
        value, rewriter = self.value(name), self.rewriter
        # While nodes are only added, a chain of values of one type needs no inference.
        return rewriter.types.dtype(value if rewriter.edits else self.typed_like(value))

    def can_return(self, value: int) -> bool:
        """Whether runtimes take a value as the next output without an Identity node."""
        editor, body = self.editor, self.body
        producer = editor.producer(value)
        if editor.name(value) in self.work.outputs(body):
            return False
        if editor.rewired and any(node in body.outputs for node, _ in editor.uses(value)):
            return False
        if producer is None:
            return self.is_main
        # onnxruntime would hand a sparse constant out as an object of its own, not as an array.
        is_constant = editor.operator(producer).is_constant
        is_sparse = is_constant and "sparse_value" in editor.attributes(producer)
        return editor.owner(value) is body and not is_sparse

    def require_opset(self, domain: str, op_type: str) -> None:
        """Raise if an operator's domain is not imported."""
        if canonical_domain(domain) not in self.body.opsets:
            raise _NO_OPSET.error(op_type=quote(op_type), domain=quote(domain))

    def signature(self, domain: str, op_type: str) -> OperatorTyping:
        """Return what is known of an operator, or raise if its domain is not imported."""
        self.require_opset(domain, op_type)
        canonical, opsets = canonical_domain(domain), self.body.opsets
        signature = OperatorTyping(
            canonical,
            op_type,
            find_schema(canonical, op_type, opsets[canonical]),
            self.work.attribute_types.get((canonical, op_type)),
        )
        self._signatures.setdefault(domain, {})[op_type] = signature
        return signature

    def operands(self, domain: str, op_type: str) -> Operands | None:
        """Return where an operator keeps its operands in this body, if it is a known one."""
        canonical = domain and canonical_domain(domain)
        return operands_of(canonical, op_type, self.body.opsets.get(canonical, 1))

    def setting(self, places: Operands, name: str, given: Any) -> Any:
        """Return a setting as an attribute holds it. It is given as that, data or a constant."""
        data = given.value if isinstance(given, Attribute) else given
        if isinstance(given, str):
            data = self.editor.constant(self.value(given))
        try:
            if data is None:
                raise NotConstant(name)
            return places.as_setting(name, as_array(as_tensor(data)).ravel().tolist())
        except NotConstant:
            raise ValueError(
                f"version {places.signature.version} of {places.op_type} keeps {name!r} in an "
                f"attribute, which cannot hold {given!r}"
            ) from None

    def attribute(self, name: str, value: Any, kind: AttributeType | None) -> Attribute:
        """Return an attribute for any value. `kind` is the type that it must have, if known."""
        if isinstance(value, Drafter):
            if value._draft.body.parent is not self.body:
                raise ValueError(f"attribute {name!r} must come from this builder's subgraph()")
            return Attribute(name, Assembly(self.editor).draft(value._draft.body), type=kind)
        if isinstance(value, Attribute):
            attribute = value.replace(name=name)
        elif kind in (AttributeType.TENSOR, AttributeType.SPARSE_TENSOR):
            attribute = Attribute(name, self.tensor(value, None), type=kind)
        else:
            attribute = Attribute(name, value, type=kind)
        self.rewriter.need(ir_version_for(attribute))
        return attribute

    def tensor(self, data: Any, dtype: DataType | None) -> Tensor | SparseTensor:
        """Hold data in the given type, or else in its natural one."""
        tensor = as_tensor(data)
        if dtype is None and tensor is not data:
            dtype = common_dtype([tensor.dtype], (), self.work.real)
        return converted(tensor, dtype or tensor.dtype)

    def add_constant(self, tensor: Tensor | SparseTensor, name: str = "") -> str:
        """Append a Constant node."""
        return self.add_node("Constant", (), {constant_attribute(tensor): tensor}, [name])[0]

    def add_initializer(self, tensor: Tensor | SparseTensor, name: str = "") -> str:
        """Add an initializer, or a Constant node in a function, which can hold none."""
        if self.in_function:
            return self.add_constant(tensor, name)
        (name,) = self.free_names([name])
        self.editor.add_weight(self.body, name, tensor)
        self.rewriter.need(ir_version_for(tensor))
        self.work.need_weights()
        return name

    def store_data(self, signature: OperatorTyping, inputs: Sequence[Any]) -> list[Any]:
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
            stored = self.store_peers([inputs[index] for index in indices], allowed)
            for index, value in zip(indices, stored, strict=True):
                values[index] = value
        return values

    def store_peers(self, peers: list[Any], allowed: Sequence[DataType]) -> list[str]:
        """Return values for inputs that must all have one of the allowed types."""
        values = [peer for peer in peers if isinstance(peer, str)]
        known = [self.dtype(value) for value in values]
        known += [peer.dtype for peer in peers if isinstance(peer, Tensor | SparseTensor)]
        loose = {
            index: as_tensor(peer)
            for index, peer in enumerate(peers)
            if not isinstance(peer, str | Tensor | SparseTensor)
        }
        dtype = allowed[0] if len(allowed) == 1 else next(filter(None, known), None)
        # Only at run time can data take the type of a value that is not known now.
        cast = dtype is None and bool(values) and self.body.opsets.get("", 0) >= CAST_LIKE_OPSET
        if loose and dtype is None:
            own = [] if values and not cast else [tensor.dtype for tensor in loose.values()]
            dtype = common_dtype(own, allowed, self.work.real)
        names = []
        for index, peer in enumerate(peers):
            if index in loose and dtype is not None:
                peer = self._store_copy(converted(loose[index], dtype))
                peer = self.add_node("CastLike", (peer, values[0]), None, [""])[0] if cast else peer
            names.append(peer if isinstance(peer, str) else self._store(peer, peer))
        return names

    def _store_copy(self, tensor: Tensor | SparseTensor) -> str:
        """Store a tensor made of data. A small one is stored once for all that equal it."""
        if isinstance(tensor, Tensor) and tensor.dtype.bitwidth and tensor.nbytes <= _SMALL_BYTES:
            content = tensor.tobytes(), tensor.dtype, tensor.shape
            return self._stored(content) or self._store(Tensor.from_bytes(*content), content)
        return self._store(tensor, tensor)

    def _store(self, tensor: Tensor | SparseTensor, key: Hashable) -> str:
        if not self._stored(key):
            # Operators take dense values, and that is what a Constant makes of a sparse one.
            add = self.add_initializer if isinstance(tensor, Tensor) else self.add_constant
            self.stored[key] = add(tensor)
        return self.stored[key]

    def _stored(self, key: Hashable) -> str:
        """Return the name of a constant that was stored under a key, unless it has gone since."""
        name = self.stored.get(key, "")
        return name if name and self.editor.is_defined(self.editor.find(self.body, name)) else ""
