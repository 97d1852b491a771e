"""Turns a pattern's function into the steps by which its nodes are looked for."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from inspect import Parameter, signature
from itertools import permutations
from typing import Any, NamedTuple

from fastonnx._core.schema.domains import canonical_domain, operator_id
from fastonnx._core.schema.dtypes import DataType
from fastonnx._faults import Fault
from fastonnx._text import listed, quote, similar
from fastonnx.diagnostics import Code
from fastonnx.model.graph import Graph
from fastonnx.model.model import Model
from fastonnx.model.value_info import ValueInfo
from fastonnx.ops.definitions import traits_of
from fastonnx.ops.schemas import operators, runtime_operators
from fastonnx.ops.traits import COMMUTES
from fastonnx.ops.versions import LATEST_IR_VERSION
from fastonnx.ops.view import Operands, operands_of
from fastonnx.rewriting.builder.draft import Draft
from fastonnx.rewriting.builder.graphs import GraphBuilder
from fastonnx.rewriting.builder.workspace import Workspace
from fastonnx.rewriting.literals import as_tensor

_MAX_PERMUTED = 5  # inputs of one node

_UNKNOWN_OPERATOR = Fault(
    Code.UNKNOWN_OP, "the pattern has an operator {name}, which no opset has", "{hint}"
)


@dataclass(frozen=True)
class Variable:
    """Stands in a pattern for whatever an attribute holds, or for all of a node's attributes.

    Attributes:
        is_value: It is a parameter for an input, which this opset keeps in an attribute.
    """

    name: str
    is_value: bool = False


class PatternParameters(NamedTuple):
    """The names of a pattern's parameters, after the builder."""

    values: list[str]
    optional: list[str]
    attributes: list[str]

    @classmethod
    def of(cls, pattern: Callable[..., Any]) -> "PatternParameters":
        """Read a function's signature. A parameter with any default but None is not ours."""
        if not callable(pattern):
            raise TypeError(f"the pattern is a function, not a {type(pattern).__name__}")
        every = signature(pattern).parameters.values()
        kinds = (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)
        positional = [own for own in every if own.kind in kinds]
        if not positional:
            raise TypeError("the pattern takes a builder, and then a parameter for each value")
        values = []
        for own in positional[1:]:
            if own.default is not own.empty and own.default is not None:
                break
            values.append(own)
        keywords = (own for own in every if own.kind is own.KEYWORD_ONLY)
        return cls(
            [own.name for own in values],
            [own.name for own in values if own.default is None],
            [own.name for own in keywords if own.default is own.empty],
        )


class PatternNode(NamedTuple):
    """One node of a pattern, and how a match comes to it from the nodes before.

    Attributes:
        orders: Its inputs, in each order that means the same.
        attributes: What each attribute or setting must be, with the defaults; or a `Variable`.
        whole: The variable that takes all its attributes, if there is one.
        via: The value that it shares with an earlier step, which it reads if `is_reader`.
        position: Its place in the order in which the pattern made its nodes.
        counts_outputs: The number of its outputs may change what each holds, as for a Split.
    """

    operator: str
    places: Operands | None
    orders: list[tuple[int, ...]]
    outputs: list[int]
    attributes: dict[str, Any]
    whole: Variable | None
    via: int
    is_reader: bool
    position: int
    counts_outputs: bool


class _PatternDraft(Draft):
    """Keeps data as it is given, takes operators of any domain, and sets variables aside."""

    aside: dict[int, tuple[dict[str, Any], Variable | None]]

    def require_opset(self, domain: str, op_type: str) -> None:
        self.editor.add_opset(canonical_domain(domain), 1)

    def store_peers(self, peers: list[Any], allowed: Sequence[DataType]) -> list[str]:
        return [p if isinstance(p, str) else self.add_initializer(as_tensor(p)) for p in peers]

    def add_node(
        self,
        op_type: str,
        inputs: Sequence[Any],
        attributes: Any,
        outputs: Sequence[str],
        domain: str = "",
        name: str = "",
    ) -> tuple[str, ...]:
        if any(isinstance(given, Variable) for given in inputs):
            raise TypeError("a keyword-only parameter stands for an attribute, not for an input")
        places = self.operands(domain, op_type)
        whole = attributes if isinstance(attributes, Variable) else None
        plain, aside = {}, {}
        for key, given in ({} if whole else attributes or {}).items():
            operand = places.renamed.get(key, key) if places else key
            if isinstance(given, Variable):
                aside[operand] = given
            elif places and operand in places.settings and given is not None:
                aside[operand] = self.setting(places, operand, given)
            else:
                plain[key] = given
        if places and places.settings:
            inputs = self._without_settings(places, inputs, aside)
        made = super().add_node(op_type, inputs, plain, outputs, domain, name)
        self.aside[self.editor.node_count - 1] = aside, whole
        return made

    def _without_settings(
        self, places: Operands, inputs: Sequence[Any], aside: dict[str, Any]
    ) -> Sequence[Any]:
        """Set aside the inputs that this version of the operator does not take as inputs."""
        count, editor = len(places.signature.inputs), self.editor
        extra = [given for given in inputs[count:] if isinstance(given, str) and given]
        if len(inputs) > len(places.newest_inputs) or any(
            editor.producer(value) is not None and editor.constant(value) is None
            for value in map(self.value, extra)
        ):
            return inputs  # no attribute is computed, so this matches nothing here
        for operand, given in zip(places.newest_inputs[count:], inputs[count:], strict=False):
            if isinstance(given, str) and given and editor.is_input(self.value(given)):
                aside[operand] = Variable(given, is_value=True)
            elif given is not None and not (isinstance(given, str) and not given):
                aside[operand] = self.setting(places, operand, given)
        return inputs[:count]


class Pattern:
    """What a pattern's function builds at some opsets. Its values have numbers of their own.

    Attributes:
        inputs: The value of each parameter, by name.
        optional: Those that may be left out.
        constants: The tensor that each of some values must equal.
        order: The steps, by number, in the order in which the function made their nodes.
    """

    def __init__(self, build: Callable[..., Any], opsets: Mapping[str, int]) -> None:
        self.parameters = parameters = PatternParameters.of(build)
        empty = Model(Graph(), ir_version=LATEST_IR_VERSION, opsets=opsets)
        work = Workspace.building(empty, DataType.DOUBLE, LATEST_IR_VERSION)
        own = work.editor
        draft = _PatternDraft(work, own.main)
        draft.aside = {}
        self.inputs = {n: work.add_input(own.main, ValueInfo(n)) for n in parameters.values}
        self.optional = {self.inputs[name] for name in parameters.optional}
        variables = {name: Variable(name) for name in parameters.attributes}
        made = results(build(GraphBuilder._over(draft), *self.inputs, **variables), "pattern")
        self.results = [draft.value(name) for name in made]
        stored = {value: own.constant(value) for value in own.defined(own.main)}
        self.constants = {value: tensor for value, tensor in stored.items() if tensor is not None}
        nodes = [node for node in own.nodes(own.main) if not own.operator(node).is_constant]
        if own.control_flow_nodes(nodes):
            raise ValueError("a pattern cannot hold a subgraph")
        if len(set(made)) < len(made) or any(own.producer(v) not in nodes for v in self.results):
            raise ValueError("a pattern returns outputs of its own nodes, each once")
        self.steps = _plan(draft, nodes, self.results[0], {*self.constants, *self.optional})
        self.order = sorted(range(len(nodes)), key=lambda at: self.steps[at].position)
        wanted = (x for step in self.steps for x in (step.whole, *step.attributes.values()))
        used = {variable.name for variable in wanted if isinstance(variable, Variable)}
        used.update(name for name, value in self.inputs.items() if own.is_read(value))
        for name in *self.inputs, *variables:
            if name not in used:
                raise ValueError(f"the pattern does not use its parameter {name!r}")

    def require_known(self, is_used: Callable[[str], object]) -> None:
        """Raise for an operator that is missing from a domain we know, unless the model uses it."""
        for step in self.steps:
            domain, _, op_type = step.operator.rpartition("::")
            if step.places or is_used(step.operator):
                continue
            known = [name for own, name in (*operators(), *runtime_operators()) if own == domain]
            if known and op_type not in known:
                close = [operator_id(domain, name) for name in similar(op_type, known, cutoff=0.6)]
                hint = f"similar names are {listed(close)}" if close else "give its domain"
                raise _UNKNOWN_OPERATOR.error(name=quote(step.operator), hint=hint)


def results(returned: Any, what: str) -> Sequence[str]:
    """Return as a sequence the value or values that a pattern or a replacement gave."""
    if isinstance(returned, str):
        return (returned,)
    if not isinstance(returned, list | tuple) or not returned:
        raise TypeError(f"the {what} returns a value or a tuple of values, not {returned!r}")
    return returned


def trimmed(values: list[int]) -> list[int]:
    """Drop the omitted values at the end of a list, and return it."""
    while values and not values[-1]:
        values.pop()
    return values


def _plan(draft: _PatternDraft, nodes: list[int], first: int, ends: set[int]) -> list[PatternNode]:
    """Order a pattern's nodes so that each shares a value, not in `ends`, with one before it."""
    own, steps = draft.editor, list[PatternNode]()
    left, values = set(nodes), [first]
    while left:
        # A value has one producer and may have many readers, so those are tried last.
        ways = [(own.producer(value), value, False) for value in values]
        ways += [(node, value, True) for value in values for node in own.consumers(value)]
        way = next((way for way in ways if way[0] in left), None)
        if way is None or way[0] is None:
            raise ValueError(f"the pattern is not connected: {own.record(min(left))!r} is apart")
        node, operator = way[0], own.operator(way[0])
        left.remove(node)
        inputs, outputs = trimmed(own.inputs(node)), own.outputs(node)
        values += [value for value in inputs + outputs if value and value not in ends]
        aside, whole = draft.aside.get(node, ({}, None))
        stated = {name: given.value for name, given in own.attributes(node).items()} | aside
        commutes = traits_of(operator.id) & COMMUTES and not stated and len(inputs) <= _MAX_PERMUTED
        orders = list(dict.fromkeys(permutations(inputs))) if commutes else [tuple(inputs)]
        places = operands_of(operator.domain, operator.op_type, operator.opset)
        schema = places and places.signature.schema
        is_variadic = not schema or any(slot.option == "variadic" for slot in schema.outputs)
        # Before opset 14, further outputs put a BatchNormalization into training mode.
        counts = is_variadic or operator.id == "BatchNormalization"
        wanted = (places.defaults if places and not whole else {}) | stated
        steps.append(
            PatternNode(operator.id, places, orders, outputs, wanted, whole, *way[1:], node, counts)
        )
    return steps
