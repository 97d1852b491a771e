"""Puts int32 in the place of int64, where every value is proved to fit.

Values that an operator needs in one type form a group, which changes as a whole or not at all.
Each read of a constant is a member of its own, so that a constant ties no groups together.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import cache
from itertools import product
from operator import add, mul, sub
from typing import Any

from fastonnx._core.graph.bodies import inputs_of, label
from fastonnx._core.records.tensor import Tensor
from fastonnx._core.schema.dtypes import DataType
from fastonnx._text import quote
from fastonnx.analysis.statistics import statistics
from fastonnx.model.model import Model
from fastonnx.model.types import Type
from fastonnx.ops.definitions import traits_of
from fastonnx.ops.elements import RANGES
from fastonnx.ops.schemas import slot_at
from fastonnx.ops.traits import MOVES, READS_SHAPE
from fastonnx.rewriting.rewriter import Rewriter
from fastonnx.transforms.precision.tensors import TensorConverter
from fastonnx.transforms.targeting.target import Target

INT32, INT64 = DataType.INT32, DataType.INT64
Bounds = tuple[int, int]
_Member = int | tuple[int, int]
"""A value; or a node and a position, for a read of a constant or for an output."""
_LOWEST, _HIGHEST = RANGES[INT32]
_UNPROVED = "its result is not proved to fit INT32"


def _hull(*bounds: Bounds) -> Bounds:
    return min(low for low, _ in bounds), max(high for _, high in bounds)


def _at_corners(operation: Callable[[int, int], int]) -> Callable[[Bounds, Bounds], Bounds]:
    return lambda a, b: _hull(*((operation(x, y),) * 2 for x, y in product(a, b)))


def _negated(a: Bounds) -> Bounds:
    return -a[1], -a[0]


def _quotient(a: Bounds, b: Bounds) -> Bounds:
    return _hull(a, (0, 0), _negated(a) if b[0] < 0 else a)


# The bounds of a result, from those of the inputs that have its type.
_BOUNDS: dict[str, Callable[..., Bounds]] = {
    "Add": _at_corners(add),
    "Sub": _at_corners(sub),
    "Mul": _at_corners(mul),
    "Div": _quotient,
    "Mod": lambda a, b: _hull(_quotient(a, b), b),  # it is computed by way of the quotient
    "Neg": _negated,
    "Abs": lambda a: _hull(a, _negated(a)),
    "Range": lambda start, limit, _: _hull(start, limit, _at_corners(sub)(limit, start)),
    **dict.fromkeys(["Max", "Min", "Clip", "ReduceMax", "ReduceMin"], _hull),
}
_COMPARISONS = {"Equal", "Less", "Greater", "LessOrEqual", "GreaterOrEqual"}
_GIVE_PLACES = {"ArgMax", "ArgMin", "NonZero", "Shape", "TopK"}  # a size is taken to fit int32
_ALIKE_IN_INT32 = {"Cast", "ConstantOfShape", "CumSum", *_COMPARISONS, *_GIVE_PLACES, *_BOUNDS}


def _fits(bounds: Bounds) -> bool:
    return bounds[0] >= _LOWEST and bounds[1] <= _HIGHEST


class Narrowing:
    """Finds the groups of a model's int64 values, and what keeps each from being int32.

    An input is taken to fit, since it becomes int32 and can then be fed nothing else.
    """

    def __init__(self, model: Model, target: Target) -> None:
        self._rewriter = rewriter = Rewriter(model, runtime_operators=True)
        self._editor = editor = rewriter.editor
        self._target, self._is_total = target, INT64 not in target.profile.index_types
        self._convert, self._measured = TensorConverter(INT32, "error"), cache(self._measure)
        self._leaders: dict[_Member, _Member] = {}
        self._reasons: dict[_Member, str] = {}
        self._copies: dict[tuple[int, DataType], int] = {}
        self._inputs = {
            value: info
            for value, info in editor.main.inputs.values()
            if rewriter.dtype(value) == INT64 and rewriter.constant(value) is None
        }
        self._bounds: dict[int, Bounds] = dict.fromkeys(self._inputs, RANGES[INT32])
        self._leaders.update((value, value) for value in self._inputs)
        bodies, nodes = rewriter.walk([editor.main])
        for node in nodes:
            if not editor.operator(node).is_constant:
                self._visit(node)
        for body in bodies[1:]:
            inputs = inputs_of(body)
            for value in filter(self._leaders.__contains__, inputs + editor.results(body)):
                self._block(value, f"value {quote(editor.name(value))}: a subgraph shares it")
        for output, value in zip(editor.main.outputs, editor.results(editor.main), strict=True):
            if rewriter.dtype(value) == INT64:
                self._join((output, 0), (output, 0) if rewriter.constant(value) else value)
                if not _fits(self._bounds_of(value)) and rewriter.constant(value):
                    self._block((output, 0), f"output {quote(editor.name(value))}: {_UNPROVED}")

    def _leader(self, member: _Member) -> _Member:
        leaders = self._leaders
        while leaders.setdefault(member, member) != member:
            leaders[member] = leaders[leaders[member]]
            member = leaders[member]
        return member

    def _join(self, a: _Member, b: _Member) -> None:
        self._leaders[self._leader(a)] = self._leader(b)

    def _block(self, member: _Member, reason: str) -> None:
        self._leader(member)
        self._reasons.setdefault(member, reason)

    def _measure(self, value: int) -> Bounds:
        measured = statistics(self._stored(value))
        return int(measured.min or 0), int(measured.max or 0)

    def _stored(self, value: int) -> Any:
        return self._rewriter.constant(value) or self._editor.weight(value)

    def _bounds_of(self, value: int) -> Bounds:
        if self._rewriter.constant(value) is not None:
            return self._measured(value)
        return self._bounds.get(value, RANGES[INT64])

    def _visit(self, node: int) -> None:
        """Join the members that a node ties together, and block those that it needs in int64."""
        rewriter, editor = self._rewriter, self._editor
        inputs, outputs = editor.inputs(node), editor.outputs(node)
        if all(rewriter.dtype(value) != INT64 for value in inputs + outputs):
            return
        operator, name = rewriter.kind(node), label(editor, node)
        places = rewriter.operands(editor.operator(node))
        is_known = operator in _ALIKE_IN_INT32 or traits_of(operator) & (MOVES | READS_SHAPE)
        is_typed = all(rewriter.dtype(value) for value in inputs + outputs if value)
        schema = places.signature.schema if places and is_known and is_typed else None
        tied: dict[str, list[_Member]] = defaultdict(list)
        operands: dict[str, list[Bounds]] = defaultdict(list)
        for at, value in (*enumerate(inputs), *enumerate(outputs)):
            if rewriter.dtype(value) != INT64:
                continue
            is_output = value in outputs
            member = value if rewriter.constant(value) is None else (node, at)
            if schema is None:
                self._block(member, f"{name}: it is not known to work in INT32")
                continue
            slot = slot_at(schema.outputs if is_output else schema.inputs, at)
            if is_output:
                self._bounds[value] = self._result(node, operands[slot.type])
            bounds = self._bounds_of(value)
            if "tensor(int32)" not in schema.allowed(slot.type):
                self._block(member, f"{name}: its {slot.name} can only be INT64")
            elif is_output and not _fits(bounds):
                self._block(member, f"{name}: {_UNPROVED}")
            elif member != value and not _fits(bounds) and not self._is_slice_bound(node, at):
                self._block(member, f"{name}: its {slot.name} does not fit INT32")
            operands[slot.type].append(bounds)
            tied[slot.type].append(member)
            self._join(member, tied[slot.type][0])

    def _is_slice_bound(self, node: int, position: int) -> bool:
        """Slice clamps its starts and ends to the size of the axis, which fits int32."""
        return self._rewriter.kind(node) == "Slice" and position in (1, 2)

    def _result(self, node: int, operands: Sequence[Bounds]) -> Bounds:
        rewriter, operator = self._rewriter, self._rewriter.kind(node)
        attributes, first = rewriter.attributes(node), self._editor.inputs(node)[0]
        if operator in _GIVE_PLACES:  # of these, only TopK has a result in its input's type
            return operands[0] if operands else (0, _HIGHEST)
        if operator == "Cast":
            dtype = rewriter.dtype(first)
            return self._bounds_of(first) if dtype == INT64 else RANGES.get(dtype, RANGES[INT64])
        if operator == "ConstantOfShape":
            return (attributes["value"].numpy().item(),) * 2
        if operator == "CumSum" and operands:
            sizes = (
                size if type(size) is int else _HIGHEST for size in rewriter.shape(first) or ()
            )
            return _BOUNDS["Mul"](operands[0], (0, max(sizes, default=_HIGHEST)))
        if operator in _BOUNDS and (not operator.startswith("Reduce") or self._is_filled(first)):
            return _BOUNDS[operator](*operands)
        if traits_of(operator) & MOVES and attributes.get("reduction", "none") == "none":
            return _hull(*operands, (0, 0))  # with the zeros that it may pad with
        return RANGES[INT64]

    def _is_filled(self, value: int) -> bool:
        """The largest of no elements is the lowest number of the type."""
        shape = self._rewriter.fixed_shape(value)
        return shape is not None and all(shape)

    def _value(self, member: _Member) -> int:
        return member if isinstance(member, int) else self._editor.inputs(member[0])[member[1]]

    def _is_refused(self, member: _Member) -> bool:
        """As an index type, int64 is refused only in inputs, outputs and stored matrices."""
        if self._is_total or isinstance(member, int):
            return self._is_total or member in self._inputs
        return self._is_output(member) or len(self._stored(self._value(member)).shape) > 1

    def _is_output(self, member: _Member) -> bool:
        return not isinstance(member, int) and self._editor.is_output(member[0])

    def narrowed(self) -> tuple[Model, list[str]]:
        """Return the model with int32 where that is needed and safe, and what is in the way."""
        editor, groups = self._editor, defaultdict[_Member, list[_Member]](list)
        for member in list(self._leaders):
            groups[self._leader(member)].append(member)
        obstacles = [
            f"input {quote(editor.name(value))}: its default does not fit INT32"
            for value in self._inputs
            if editor.weight(value) is not None and not _fits(self._measured(value))
        ]
        changed: list[_Member] = []
        widened: list[_Member] = []
        can_cast = not self._is_total and self._target.takes_operator("Cast")
        for members in groups.values():
            refused = [member for member in members if self._is_refused(member)]
            reasons = [self._reasons[member] for member in members if member in self._reasons]
            if not reasons:
                changed += members if refused else ()
            elif can_cast and all(_fits(self._bounds_of(self._value(m))) for m in refused):
                widened += refused
            elif refused:
                unfit = [reason for reason in reasons if reason.endswith(_UNPROVED)]
                obstacles += unfit if can_cast and unfit else reasons
        return self._edited(changed, widened), list(dict.fromkeys(obstacles))

    def _edited(self, changed: list[_Member], widened: list[_Member]) -> Model:
        """Give members the type int32. Those in `widened` meet their group through a Cast."""
        rewriter, editor = self._rewriter, self._editor
        values = {member for member in changed + widened if isinstance(member, int)}
        are_int32 = values.difference(widened)
        casts = {node for v in are_int32 for node in editor.consumers(v)}
        casts.update(node for v in are_int32 if (node := editor.producer(v)) is not None)
        idle = [editor.outputs(n)[0] for n in sorted(casts) if self._becomes_idle(n, are_int32)]
        for member in changed:
            if not isinstance(member, int) and (value := self._value(member)) not in values:
                editor.set_input(*member, self._copy(value, INT32))
        outputs = {read for read in changed + widened if self._is_output(read)}
        for member in widened:
            value = self._value(member)
            for read in editor.uses(member) if isinstance(member, int) else [member]:
                if read not in outputs:
                    editor.set_input(*read, self._copy(value, INT64))
                elif value not in values:
                    editor.set_input(*read, self._copy(value, INT32))
        for value in sorted(values):
            self._redefine(value)
        for output in idle:
            node = editor.producer(output) or 0
            rewriter.replace_values([node], [(output, editor.inputs(node)[0])])
        types: dict[int, Type | None] = dict.fromkeys(values)
        types |= {v: _in_int32(info) for v, info in self._inputs.items() if v in values}
        infos = editor.main.outputs.items()
        output_types = {key: _in_int32(info) for key, info in infos if (key, 0) in outputs}
        rewriter.sweep()
        return rewriter.model(types=types, output_types=output_types)

    def _becomes_idle(self, node: int, narrowed: set[int]) -> bool:
        """Return whether a node is a Cast that will have int32 on both sides."""
        rewriter, editor = self._rewriter, self._editor
        if rewriter.kind(node) != "Cast" or rewriter.is_returned(editor.outputs(node)[0]):
            return False
        ends = editor.inputs(node) + editor.outputs(node)
        return all(value in narrowed or rewriter.dtype(value) == INT32 for value in ends)

    def _copy(self, value: int, dtype: DataType) -> int:
        """Return an int64 value as int32, or as int64 again after it is stored or fed as int32."""
        rewriter, editor = self._rewriter, self._editor
        if (value, dtype) not in self._copies:
            body, name = editor.owner(value), editor.name(value)
            name = editor.fresh(f"{name}_{dtype.name.lower()}")
            is_stored = rewriter.constant(value) is not None
            if dtype is INT32 and is_stored:
                copy = rewriter.add_constant(body, name, self._narrow(value))
            else:
                source = self._copy(value, INT32) if is_stored else value
                copy = rewriter.add_node(body, "Cast", [source], name, to=int(dtype))
            self._copies[value, dtype] = copy
        return self._copies[value, dtype]

    def _narrow(self, value: int) -> Tensor:
        tensor: Tensor = self._stored(value)
        if not _fits(self._measured(value)):  # the bounds of a Slice
            # onnxruntime reads a type's largest number as "to the end", also going backwards.
            ends = tensor.numpy()
            is_plain_number = (ends > _HIGHEST) & (ends < RANGES[INT64][1])
            return Tensor.from_numpy(
                (ends.clip(_LOWEST, _HIGHEST) - is_plain_number).astype("int32")
            )
        return self._convert(tensor, tensor.name)

    def _redefine(self, value: int) -> None:
        """Change what states the type of a value, if it does not follow from others."""
        rewriter, editor = self._rewriter, self._editor
        if (node := editor.producer(value)) is None:
            if editor.weight(value) is not None:
                editor.add_weight(editor.main, editor.name(value), self._narrow(value))
        elif (operator := editor.operator(node).id) == "Cast":
            rewriter.rewrite(node, editor.inputs(node), attributes={"to": int(INT32)})
        elif operator == "ConstantOfShape":
            fill = self._convert(rewriter.attributes(node)["value"], "")
            rewriter.rewrite(node, editor.inputs(node), attributes={"value": fill})


def _in_int32(info: Any) -> Type | None:
    declared: Type | None = info and info.type and info.type.replace(dtype=INT32)
    return declared
