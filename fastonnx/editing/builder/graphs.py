"""The builders that users call."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar

from fastonnx._core.graph.drafting import Scope
from fastonnx._core.records.attribute import Attribute
from fastonnx._core.records.record import Record
from fastonnx._core.records.tensor import Tensor
from fastonnx._core.schema.attribute_types import AttributeType
from fastonnx._core.schema.domains import canonical_domain, canonical_opsets
from fastonnx._core.schema.dtypes import DataType, as_data_type
from fastonnx._faults import Fault
from fastonnx._text import quote
from fastonnx.diagnostics import Code
from fastonnx.editing.builder.draft import Draft, Drafter, Shared
from fastonnx.editing.builder.literals import REAL_TYPES
from fastonnx.editing.builder.signatures import Signature
from fastonnx.model.function import Function
from fastonnx.model.model import Model
from fastonnx.model.sparse import SparseTensor
from fastonnx.model.types import Dim, TensorType, Type
from fastonnx.model.value_info import ValueInfo
from fastonnx.operators.versions import LATEST_OPSETS
from fastonnx.writing.ir_versions import (
    WITH_ATTRIBUTE_DEFAULTS,
    WITH_FUNCTIONS,
    ir_version_for,
    ir_version_for_opsets,
)

if TYPE_CHECKING:
    from numpy.typing import DTypeLike

TypeLike: TypeAlias = "Type | int | DTypeLike | None"
_Builder = TypeVar("_Builder", bound="GraphBuilder")

_DEFAULT_OPSET = 21

_UNKNOWN_OPSET = Fault(
    Code.UNKNOWN_OPSET, "domain {domain} has opsets 1 to {latest}, and not {version}"
)
_UNTYPED = Fault(
    Code.MISSING_TYPE,
    "the element type of output {name} does not follow from the operators",
    "pass it to output() as dtype",
)


class GraphBuilder(Drafter):
    """Builds a model node by node. A value is its name, a `str`.

    Args:
        opsets: Versions by domain. The default domain is at 21 unless it is given.
        real: The type of floating-point data and of inputs: float32 or float64.
    """

    def __init__(
        self,
        name: str = "graph",
        *,
        opsets: Mapping[str, int] | None = None,
        real: int | DTypeLike = DataType.FLOAT,
    ) -> None:
        real = as_data_type(real)
        if real not in REAL_TYPES:
            raise ValueError(f"real is float32 or float64, not {real}")
        shared = Shared(real, _checked_opsets(opsets or {}))
        shared.need(ir_version_for_opsets(shared.opsets))
        self._draft = Draft(name, shared, Scope(), in_function=False)
        self._functions: dict[tuple[str, str], FunctionBuilder] = {}

    def input(self, name: str, dtype: TypeLike = None, shape: Iterable[Dim] | None = None) -> str:
        """Add an input.

        Args:
            dtype: An element type, by default the real one, or a whole `Type`.
            shape: A size, a symbol or None for each axis. None leaves the rank open.
        """
        draft = self._draft
        # A function takes whatever it is called with.
        default = None if draft.in_function else draft.shared.real
        type_ = _type(default if dtype is None else dtype, shape)
        name = draft.scope.define(name, type_.dtype if isinstance(type_, TensorType) else None)
        draft.inputs[name] = self._declared(name, type_)
        return name

    def output(
        self,
        value: Any,
        dtype: TypeLike = None,
        shape: Iterable[Dim] | None = None,
        *,
        name: str = "",
    ) -> str:
        """Make a value, or data, the next output, through an Identity node if that is needed.

        `dtype` and `shape` are as for `input`, but the element type defaults to the value's.
        """
        draft = self._draft
        element = None if isinstance(dtype, Type) else dtype
        source = value if isinstance(value, str) else self.constant(value, element)
        known = draft.scope.dtype(source)
        if dtype is None and known is None and draft.is_main:
            raise _UNTYPED.error(name=quote(name or source))
        type_ = _type(known if dtype is None else dtype, shape)
        if name not in ("", source) or not draft.can_return(source):
            source = self.op("Identity", [source], output=name)
        draft.outputs[source] = self._declared(source, type_)
        return source

    def op(
        self,
        op_type: str,
        inputs: Sequence[Any] = (),
        attributes: Mapping[str, Any] | None = None,
        *,
        domain: str = "",
        name: str = "",
        output: str = "",
    ) -> str:
        """Add a node with one output, and return that.

        Args:
            inputs: Values, None for an omitted one, or data: numbers, lists, arrays, scipy
                matrices or tensors. All data but tensors takes the type that the operator needs.
            attributes: Plain values, `Attribute`s, or builders from `subgraph`.
            name: Of the node. It and `output` are generated unless given.
        """
        return self._draft.add_node(op_type, inputs, attributes, (output,), domain, name)[0]

    def op_multi_out(
        self,
        op_type: str,
        inputs: Sequence[Any] = (),
        attributes: Mapping[str, Any] | None = None,
        *,
        num_outputs: int | None = None,
        outputs: Sequence[str] | None = None,
        domain: str = "",
        name: str = "",
    ) -> tuple[str, ...]:
        """Add a node as `op` does, with a number of outputs or with a list of their names."""
        if (num_outputs is None) == (outputs is None) or isinstance(outputs, str):
            raise TypeError("op_multi_out takes either num_outputs or a list of outputs")
        if num_outputs is not None and num_outputs < 0:
            raise ValueError(f"a node cannot have {num_outputs} outputs")
        names = [""] * (num_outputs or 0) if outputs is None else outputs
        return self._draft.add_node(op_type, inputs, attributes, names, domain, name)

    def constant(self, data: Any, dtype: int | DTypeLike | None = None, *, name: str = "") -> str:
        """Add a Constant node. Without `dtype`, floating-point data takes the real type."""
        return self._draft.add_constant(self._tensor(data, dtype), name)

    def initializer(
        self, data: Any, dtype: int | DTypeLike | None = None, *, name: str = ""
    ) -> str:
        """Add a weight, typed as by `constant`. A tensor's own name serves if none is given."""
        tensor = self._tensor(data, dtype)
        return self._draft.add_initializer(tensor, name or tensor.name)

    def subgraph(self, name: str = "body") -> GraphBuilder:
        """Start a branch or a loop body, which may use this graph's values.

        When it is complete, give it to one of this builder's nodes as an attribute.
        """
        outer = self._draft
        draft = Draft(name, outer.shared, Scope(outer.scope), in_function=outer.in_function)
        return self._inner(GraphBuilder, draft)

    def function(self, name: str, *, domain: str) -> FunctionBuilder:
        """Start a function of the model. Call it like an operator, by name and domain."""
        if canonical_domain(domain) in LATEST_OPSETS:
            raise ValueError(f"domain {quote(domain)} is ONNX's; give the function another")
        if (domain, name) in self._functions:
            raise ValueError(f"function {quote(name)} exists already in domain {quote(domain)}")
        shared = self._draft.shared
        builder = self._inner(FunctionBuilder, Draft(name, shared, Scope(), in_function=True))
        builder._signature = shared.remember(domain, Signature(domain, name))
        builder._defaults = {}
        shared.opsets.setdefault(domain, 1)
        shared.need(WITH_FUNCTIONS)
        self._functions[domain, name] = builder
        return builder

    def model(self, **fields: Any) -> Model:
        """Return the model as it stands, with the lowest IR version that fits it.

        `fields` are further fields of `Model`, such as `metadata`, or another `ir_version`.
        """
        if not self._draft.is_main:
            raise TypeError("a subgraph or a function is no model; ask the outermost builder")
        shared = self._draft.shared
        model = Model(
            self._draft.graph(),
            ir_version=shared.ir_version,
            opsets=shared.opsets,
            functions=[function._function() for function in self._functions.values()],
        ).replace(**fields)
        if "ir_version" in fields:
            return model
        # What went through the builder is counted already, and may be too large to walk again.
        given: list[Record] = [*model.configurations, *model.training_info]
        given += model.functions if "functions" in fields else ()
        given += [model.graph] if "graph" in fields else ()
        needs = [ir_version_for_opsets(model.opsets), *map(ir_version_for, given)]
        return model.replace(ir_version=max(shared.ir_version, *needs))

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self._draft.name!r}, {len(self._draft.nodes):,} nodes)"

    def _tensor(self, data: Any, dtype: int | DTypeLike | None) -> Tensor | SparseTensor:
        return self._draft.tensor(data, None if dtype is None else as_data_type(dtype))

    def _declared(self, name: str, type_: Type | None) -> ValueInfo:
        value = ValueInfo(name, type_)
        self._draft.shared.need(ir_version_for(value))
        return value

    def _inner(self, cls: type[_Builder], draft: Draft) -> _Builder:
        builder = cls.__new__(cls)
        builder._draft, builder._functions = draft, self._functions
        return builder


class FunctionBuilder(GraphBuilder):
    """Builds the body of a function. `GraphBuilder.function` makes one."""

    _defaults: dict[str, Attribute | None]
    _signature: Signature

    def __init__(self) -> None:
        raise TypeError("a FunctionBuilder comes from GraphBuilder.function")

    def attribute(
        self, name: str, default: Any = None, *, type: AttributeType | None = None
    ) -> Attribute:
        """Declare an attribute, and return a reference to give to the nodes of the body.

        One without a default needs `type`.
        """
        if name in self._defaults:
            raise ValueError(f"the function has an attribute {quote(name)} already")
        stored = None if default is None else self._draft.attribute(name, default, type)
        reference = Attribute(name, type=stored.type if stored else type, ref_attr_name=name)
        self._defaults[name] = stored
        self._draft.shared.need(WITH_ATTRIBUTE_DEFAULTS if stored else WITH_FUNCTIONS)
        self._signature.attribute_types[name] = reference.type
        return reference

    def _function(self) -> Function:
        return Function(
            self._draft.name,
            self._draft.inputs,
            self._draft.outputs,
            domain=self._signature.domain,
            opsets=self._draft.shared.opsets,
            nodes=self._draft.nodes,
            attribute_names=[name for name, stored in self._defaults.items() if stored is None],
            attribute_defaults=[stored for stored in self._defaults.values() if stored],
        )


def _type(dtype: TypeLike, shape: Iterable[Dim] | None) -> Type | None:
    if isinstance(dtype, list | tuple):
        raise TypeError(f"{dtype!r} is no data type; give a shape as shape={dtype!r}")
    if isinstance(dtype, Type):
        return dtype if shape is None else dtype.replace(shape=shape)
    return None if dtype is None else TensorType(dtype, shape)


def _checked_opsets(given: Mapping[str, int]) -> dict[str, int]:
    if not isinstance(given, Mapping):
        raise TypeError(f'opsets maps domains to versions, as in {{"": 21}}; it is not {given!r}')
    opsets = {"": _DEFAULT_OPSET} | canonical_opsets(given)
    for domain, version in opsets.items():
        latest = LATEST_OPSETS.get(domain)
        if latest is not None and not 1 <= version <= latest:
            raise _UNKNOWN_OPSET.error(domain=quote(domain), latest=latest, version=version)
    return opsets
