"""The builders that users call."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Self, TypeAlias

from fastonnx._core.graph.index import Body
from fastonnx._core.records.attribute import Attribute
from fastonnx._core.records.node import Node
from fastonnx._core.records.record import Record
from fastonnx._core.records.tensor import Tensor
from fastonnx._core.schema.attribute_types import AttributeType
from fastonnx._core.schema.domains import canonical_domain, canonical_opsets
from fastonnx._core.schema.dtypes import DataType, as_data_type
from fastonnx._faults import Fault
from fastonnx._text import quote
from fastonnx.analysis.shapes.facts import Rules
from fastonnx.diagnostics import Code
from fastonnx.io.writing.ir_versions import (
    WITH_ATTRIBUTE_DEFAULTS,
    WITH_FUNCTIONS,
    ir_version_for,
    ir_version_for_opsets,
)
from fastonnx.model.function import Function
from fastonnx.model.graph import Graph
from fastonnx.model.model import Model, require_model
from fastonnx.model.sparse import SparseTensor
from fastonnx.model.types import Dim, ShapedType, TensorType, Type
from fastonnx.model.value_info import ValueInfo
from fastonnx.ops.elements import REALS
from fastonnx.ops.versions import LATEST_IR_VERSION, LATEST_OPSETS
from fastonnx.rewriting.builder.draft import Draft
from fastonnx.rewriting.builder.editing import Editing
from fastonnx.rewriting.builder.edits import body_of
from fastonnx.rewriting.builder.workspace import Workspace

if TYPE_CHECKING:
    from numpy.typing import DTypeLike

TypeLike: TypeAlias = "Type | int | DTypeLike | None"

_DEFAULT_OPSET = 21

_UNKNOWN_OPSET = Fault(
    Code.UNKNOWN_OPSET, "domain {domain} has opsets 1 to {latest}, and not {version}"
)
_UNTYPED = Fault(
    Code.MISSING_TYPE,
    "the element type of output {name} does not follow from the operators",
    "pass it to output() as dtype",
)


class GraphBuilder(Editing):
    """Builds or edits a model node by node. A value is its name, a `str`.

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
        if real not in REALS:
            raise ValueError(f"real is float32 or float64, not {real}")
        opsets = _checked_opsets(opsets or {})
        empty = Model(Graph(name=name), ir_version=LATEST_IR_VERSION, opsets=opsets)
        work = Workspace.building(empty, real, ir_version_for_opsets(opsets))
        self._draft = Draft(work, work.editor.main)
        self._drafts = {work.editor.main: self._draft}

    @staticmethod
    def from_model(model: Model, *, rules: Rules = None) -> GraphBuilder:
        """Return a builder that starts from a model's main graph. The model stays as it is.

        Args:
            rules: For the types of other operators' outputs, as `Shapes` takes them.
        """
        require_model(model)
        work = Workspace.editing(model, rules)
        return GraphBuilder._over(Draft(work, work.editor.main))

    def input(self, name: str, dtype: TypeLike = None, shape: Iterable[Dim] | None = None) -> str:
        """Add an input.

        Args:
            dtype: An element type, by default the real one, or a whole `Type`.
            shape: A size, a symbol or None for each axis. None leaves the rank open.
        """
        draft = self._draft
        # A function takes whatever it is called with.
        default = None if draft.in_function else draft.work.real
        type_ = _type(default if dtype is None else dtype, shape)
        (name,) = draft.free_names([name])
        draft.work.add_input(draft.body, self._declared(name, type_))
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

        `dtype` and `shape` are as for `input`, but default to what is inferred of the value.
        """
        draft = self._draft
        element = None if isinstance(dtype, Type) else dtype
        source = value if isinstance(value, str) else self.constant(value, element)
        source = draft.editor.name(draft.value(source))
        type_ = _type(draft.dtype(source) if dtype is None else dtype, shape)
        if shape is None and not isinstance(dtype, Type) and not draft.body.is_function:
            types = draft.rewriter.types
            infer = types.of_output if draft.is_main else types.declarable
            type_ = _completed(type_, infer(draft.value(source)))
        if type_ is None and draft.is_main:
            raise _UNTYPED.error(name=quote(name or source))
        is_freed = draft.is_main and name != source and name in draft.work.freed
        if is_freed and name not in draft.work.outputs(draft.body):
            returned = name
        elif name not in ("", source) or not draft.can_return(draft.value(source)):
            returned = source = self.op("Identity", [source], output=name)
        else:
            returned = source
        draft.work.add_output(draft.body, draft.value(source), self._declared(returned, type_))
        return returned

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
        draft = self._draft
        return GraphBuilder._within(self, draft.editor.add_draft(draft.body, Graph(name=name)))

    def function(self, name: str, *, domain: str) -> FunctionBuilder:
        """Start a function of the model. Call it like an operator, by name and domain."""
        if canonical_domain(domain) in LATEST_OPSETS:
            raise ValueError(f"domain {quote(domain)} is ONNX's; give the function another")
        editor, work = self._draft.editor, self._draft.work
        if (domain, name, "") in editor.functions:
            raise ValueError(f"function {quote(name)} exists already in domain {quote(domain)}")
        editor.add_opset(domain, 1)
        work.rewriter.need(WITH_FUNCTIONS)
        body = work.add_function(Function(name, domain=domain, opsets={}))
        return FunctionBuilder._within(self, body)

    def body(self, node: Node, attribute: str | None = None) -> GraphBuilder:
        """Return a builder for the graph in a node's attribute, or for the function that it calls.

        What is done through it shows in this builder's model.
        """
        return GraphBuilder._within(self, body_of(self._draft, node, attribute))

    def model(self, **fields: Any) -> Model:
        """Return the model as it stands. A new one has the lowest IR version that fits it.

        Its nodes are in an order that runs. Nodes and weights that lost their last reader through
        an edit are left out, and declarations follow the edits.

        `fields` are further fields of `Model`, such as `metadata`, or another `ir_version`.
        """
        if not self._draft.is_main:
            raise TypeError("a subgraph or a function is no model; ask the outermost builder")
        model = self._draft.work.model()
        if not fields:
            return model
        lowest, model = model.ir_version, model.replace(**fields)
        if "ir_version" in fields:
            return model
        # What went through the builder is counted already, and may be too large to walk again.
        given: list[Record] = [*model.configurations, *model.training_info]
        given += model.functions if "functions" in fields else ()
        given += [model.graph] if "graph" in fields else ()
        needs = [ir_version_for_opsets(model.opsets), *map(ir_version_for, given)]
        return model.replace(ir_version=max(lowest, *needs))

    def __repr__(self) -> str:
        body = self._draft.body
        count = len(self._draft.editor.nodes(body))
        return f"{type(self).__name__}({body.record.name!r}, {count:,} nodes)"

    def _tensor(self, data: Any, dtype: int | DTypeLike | None) -> Tensor | SparseTensor:
        return self._draft.tensor(data, None if dtype is None else as_data_type(dtype))

    def _declared(self, name: str, type_: Type | None) -> ValueInfo:
        value = ValueInfo(name, type_)
        self._draft.rewriter.need(ir_version_for(value))
        return value

    @classmethod
    def _over(cls, draft: Draft) -> Self:
        builder = cls.__new__(cls)
        builder._draft, builder._drafts = draft, {draft.body: draft}
        return builder

    @classmethod
    def _within(cls, other: GraphBuilder, body: Body) -> Self:
        """Return a builder for a body of another builder's model."""
        builder = cls.__new__(cls)
        builder._draft, builder._drafts = other._draft_of(body), other._drafts
        return builder


class FunctionBuilder(GraphBuilder):
    """Builds the body of a function. `GraphBuilder.function` makes one."""

    def __init__(self) -> None:
        raise TypeError("a FunctionBuilder comes from GraphBuilder.function")

    def attribute(
        self, name: str, default: Any = None, *, type: AttributeType | None = None
    ) -> Attribute:
        """Declare an attribute, and return a reference to give to the nodes of the body.

        One without a default needs `type`.
        """
        draft = self._draft
        function: Function = draft.body.record
        if name in function.attribute_names or name in function.attribute_defaults:
            raise ValueError(f"the function has an attribute {quote(name)} already")
        stored = None if default is None else draft.attribute(name, default, type)
        reference = Attribute(name, type=stored.type if stored else type, ref_attr_name=name)
        if stored:
            defaults = [*function.attribute_defaults.values(), stored]
            function = function.replace(attribute_defaults=defaults)
            draft.rewriter.need(WITH_ATTRIBUTE_DEFAULTS)
        else:
            function = function.replace(attribute_names=[*function.attribute_names, name])
        draft.editor.set_record(draft.body, function)
        draft.work.note_interface(draft.body)
        draft.work.attribute_types[function.domain, function.name][name] = reference.type
        return reference


def _type(dtype: TypeLike, shape: Iterable[Dim] | None) -> Type | None:
    if isinstance(dtype, list | tuple):
        raise TypeError(f"{dtype!r} is no data type; give a shape as shape={dtype!r}")
    if isinstance(dtype, Type):
        return dtype if shape is None else dtype.replace(shape=shape)
    return None if dtype is None else TensorType(dtype, shape)


def _completed(stated: Type | None, inferred: Type | None) -> Type | None:
    if isinstance(inferred, ShapedType):
        return stated and stated.replace(shape=inferred.shape)
    return stated or inferred


def _checked_opsets(given: Mapping[str, int]) -> dict[str, int]:
    if not isinstance(given, Mapping):
        raise TypeError(f'opsets maps domains to versions, as in {{"": 21}}; it is not {given!r}')
    opsets = {"": _DEFAULT_OPSET} | canonical_opsets(given)
    for domain, version in opsets.items():
        latest = LATEST_OPSETS.get(domain)
        if latest is not None and not 1 <= version <= latest:
            raise _UNKNOWN_OPSET.error(domain=quote(domain), latest=latest, version=version)
    return opsets
