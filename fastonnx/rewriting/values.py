"""Values and nodes as a rule sees them. The half that only reads is in `node_view.pyx`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import lru_cache
from struct import pack
from typing import Any

from fastonnx._core.graph.index import Body
from fastonnx._core.records.attribute import Attribute
from fastonnx._core.records.node import Node
from fastonnx._core.records.tensor import Tensor
from fastonnx._core.schema.dtypes import DataType
from fastonnx.diagnostics import OnnxError
from fastonnx.io.writing.ir_versions import ir_version_for
from fastonnx.model.sparse import SparseTensor
from fastonnx.ops.data_types import TYPE_NAMES
from fastonnx.ops.elements import RANGES
from fastonnx.ops.versions import DATA_TYPE_IR_VERSIONS
from fastonnx.ops.view import NotConstant, Operands, operands_of
from fastonnx.rewriting.literals import CAST_LIKE_OPSET, as_tensor, converted
from fastonnx.rewriting.node_view import NodeView, Value, make_views_with
from fastonnx.rewriting.rewriter import Rewriter

__all__ = ["RuleNode", "Value", "integer_tensor", "is_filled_with"]

_FLOAT_CODES = {DataType.FLOAT16: "<e", DataType.FLOAT: "<f", DataType.DOUBLE: "<d"}
_MAX_READ = 4096  # elements of a constant that a question reads
_INTEGERS = "tensor(int64)"


def is_filled_with(rewriter: Rewriter, tensor: Tensor | None, element: float) -> bool:
    """Return whether a small tensor holds one number throughout. -0.0 is not 0.0."""
    if tensor is None or not 0 < tensor.size <= _MAX_READ:
        return False
    if tensor not in rewriter.fills:
        rewriter.fills[tensor] = _fill(tensor)
    if (fill := rewriter.fills[tensor]) is None:
        return False
    if tensor.dtype in RANGES:
        return int.from_bytes(fill, "little", signed=RANGES[tensor.dtype][0] < 0) == element
    return fill == pack(_FLOAT_CODES[tensor.dtype], element)


def _fill(tensor: Tensor) -> bytes | None:
    """Return the bytes of each element, if they are the same number throughout."""
    if tensor.dtype not in RANGES and tensor.dtype not in _FLOAT_CODES:
        return None
    try:
        data = tensor.tobytes()
    except OnnxError:
        return None
    first = data[: len(data) // tensor.size]
    return first if data == first * tensor.size else None


class RuleNode(NodeView):
    """A rewritable node: its operands by name, and the ways to replace it.

    The names are those of the operator's schema: Transpose has `n.data`, and Neg has `n.X`.

    Where a method takes operands, each is a `Value`, a `Tensor`, or numbers. Each goes where the
    opset keeps it. Numbers for an input are stored in the type that the operator needs there.
    Each method that changes the node returns whether it did, so that a rule can return that.
    """

    __slots__ = ()

    def elements(self, value: Value) -> Sequence[Any] | None:
        """Return the elements of a small value, if they are the same in every run."""
        elements = value.fact.contents()
        if elements is not None and all(type(x) is int or type(x) is float for x in elements):
            return elements
        tensor = value.constant
        if tensor is None or tensor.size > _MAX_READ:
            return None
        try:
            return list(tensor.numpy().ravel().tolist())
        except OnnxError:
            return None

    @property
    def operands(self) -> dict[str, Any]:
        """The operands that the node states, by name. Each input is a `Value`."""
        places, inputs = self.places, self.inputs
        stated: dict[str, Any] = {
            name: inputs[position:] if position == places.variadic else inputs[position]
            for name, position in places.signature.positions.items()
            if position < len(inputs) and inputs[position] is not None
        }
        for name, attribute in self.rewriter.editor.attributes(self.id).items():
            stated[places.renamed.get(name, name)] = attribute.value
        return stated

    def store(self, tensor: Tensor | SparseTensor, role: str) -> Value:
        """Add a constant, which is named after this node's output and its role. It is not read."""
        rewriter = self.rewriter
        is_dense = isinstance(tensor, Tensor)
        rewriter.need(DATA_TYPE_IR_VERSIONS[tensor.dtype] if is_dense else ir_version_for(tensor))
        return Value(rewriter, rewriter.add_constant(self._body, self._fresh(role), tensor))

    def can_add(self, op_type: str) -> bool:
        """Return whether the opset of this node's body has a standard operator."""
        places = operands_of("", op_type, self._body.opsets.get("", 0))
        return places is not None and places.signature.is_standard

    def add(self, operator: str, /, *inputs: Any, **operands: Any) -> Value:
        """Add a node with one output to this node's body, and return that output."""
        return self.add_multi_out(1, operator, *inputs, **operands)[0]

    def add_multi_out(
        self, count: int, operator: str, /, *inputs: Any, **operands: Any
    ) -> list[Value]:
        """Add a node with a number of outputs, and return them."""
        editor, body = self.rewriter.editor, self._body
        domain, _, op_type = operator.rpartition("::")
        values, attributes = self._placed(domain, op_type, inputs, operands)
        own_name = editor.record(self.id).name
        record = Node(
            op_type,
            editor.names(values),
            [self._fresh(op_type) for _ in range(count)],
            attributes,
            name=own_name and editor.fresh_node_name(body, f"{own_name}_{op_type}"),
            domain=domain,
        )
        added = editor.add_node(body, record, values)
        return [Value(self.rewriter, value) for value in editor.outputs(added)]

    def rewrite(self, operator: str, /, *inputs: Any, **operands: Any) -> bool:
        """Make this a node of an operator with just these operands. It keeps name and outputs."""
        domain, _, op_type = operator.rpartition("::")
        values, attributes = self._placed(domain, op_type, inputs, operands)
        fields: dict[str, Any] = {"op_type": op_type, "attributes": attributes}
        if domain != self.rewriter.editor.operator(self.id).domain:
            fields["domain"] = domain
        self.rewriter.rewrite(self.id, values, **fields)
        return True

    def update(self, **operands: Any) -> bool:
        """Change some operands, and keep the others. None leaves an operand out."""
        places, inputs = self.places, self.inputs
        positions = {name: places.positions.get(name, len(inputs)) for name in operands}
        if any(at >= len(inputs) or at == places.variadic for at in positions.values()):
            return self.rewrite(self.operator, **self.operands | operands)
        for name, position in positions.items():
            value = self._value(places, position, operands[name], inputs)
            self.rewriter.editor.set_input(self.id, position, value)
        return True

    def replace_with(self, *values: Value) -> bool:
        """Put values in the place of the node's outputs. New ones take the outputs' names.

        Outputs beyond these must have no readers.
        """
        return self.rewriter.replace_node(self.id, [value.id for value in values], self.first_new)

    def merge_into(self, producer: RuleNode) -> bool:
        """Remove this node, after the one that feeds only it was changed to give its result.

        That node keeps its name, and its output takes the name of this one's.
        """
        made = producer.result.id
        self.rewriter.replace_values([self.id], [(self.result.id, made)], first_new=made)
        return True

    def sole_source(self, value: Value | None, *operators: str) -> RuleNode | None:
        """Return the node that makes an input for this node alone, and in the same body."""
        source = value.made_by(*operators) if value else None
        is_own = source and value and source._body is self._body and value.has_one_reader
        return source if is_own else None

    @property
    def _body(self) -> Body:
        return self.rewriter.editor.body(self.id)

    def _fresh(self, role: str) -> str:
        editor = self.rewriter.editor
        return editor.fresh(f"{editor.name(editor.outputs(self.id)[0])}_{role}")

    def _placed(
        self, domain: str, op_type: str, inputs: Sequence[Any], operands: Mapping[str, Any]
    ) -> tuple[list[int], list[Attribute]]:
        """Return the input values and the attributes of a node at the opset of this body."""
        opset = self._body.opsets.get(domain, 0)
        places = operands_of(domain, op_type, opset) if opset else None
        if places is None:
            raise ValueError(f"opset {opset} of domain {domain!r} has no operator {op_type}")
        placed, settings = places.place(inputs, operands)
        attributes = []
        for name, setting in settings.items():
            value = setting
            if isinstance(setting, Value):
                if (elements := self.elements(setting)) is None:
                    raise NotConstant(name)
                value = places.as_setting(places.renamed.get(name, name), elements)
            attributes.append(Attribute(name, value, type=places.signature.attributes[name].type))
        return [self._value(places, *pair, placed) for pair in enumerate(placed)], attributes

    def _value(self, places: Operands, position: int, operand: Any, peers: Sequence[Any]) -> int:
        """Return the value for an input, after storing it if it is data."""
        if operand is None or isinstance(operand, Value):
            return operand.id if operand else 0
        slots = places.signature.inputs
        parameter, allowed, role = slots[min(position, len(slots) - 1)]
        if not isinstance(operand, Tensor | SparseTensor):
            tied = [
                peer
                for at, peer in enumerate(peers)
                if isinstance(peer, Value | Tensor)
                and parameter
                and slots[min(at, len(slots) - 1)][0] == parameter
            ]
            dtype = max((peer.dtype for peer in tied), default=0)
            if tied and not dtype:  # as in a function, so the data takes its type at run time
                if self._body.opsets.get("", 0) < CAST_LIKE_OPSET:
                    raise NotConstant(role)
                return self.add("CastLike", as_tensor(operand), tied[0]).id
            operand = _tensor(operand, dtype, allowed or ())
        return self.store(operand, role).id


make_views_with(RuleNode)


def integer_tensor(entries: Sequence[int]) -> Tensor:
    """Return a list of sizes or axes as a tensor, without importing numpy."""
    return Tensor.from_bytes(pack(f"<{len(entries)}q", *entries), DataType.INT64, (len(entries),))


@lru_cache(maxsize=256, typed=True)
def _scalar(number: float, dtype: int) -> Tensor | SparseTensor:
    return converted(as_tensor(number), DataType(dtype))


def _tensor(data: Any, dtype: int, allowed: Any) -> Tensor | SparseTensor:
    """Hold numbers in a type, or else in their own if that is allowed, with floats as float32."""
    is_list = isinstance(data, list | tuple) and all(type(entry) is int for entry in data)
    if is_list and (dtype == DataType.INT64 or (not dtype and _INTEGERS in allowed)):
        return integer_tensor(data)
    if dtype and type(data) in (int, float) and data:  # a cache would take -0.0 for 0.0
        return _scalar(data, dtype)
    tensor = as_tensor(data)
    own = DataType.FLOAT if tensor.dtype == DataType.DOUBLE else tensor.dtype
    fitting = [t for t in (own, DataType.FLOAT, *DataType) if TYPE_NAMES.get(t) in allowed]
    return converted(tensor, DataType(dtype) if dtype else next(iter(fitting), own))
