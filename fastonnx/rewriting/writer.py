"""Writes formulas as nodes: `op.Sqrt(x * x + 1)` adds three nodes and a constant."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import lru_cache, partial
from typing import Any

from fastonnx._core.records.tensor import Tensor
from fastonnx._core.schema.dtypes import DataType
from fastonnx._text import printable
from fastonnx.diagnostics import OnnxError
from fastonnx.ops.data_types import FLOATS, HALVES, TYPE_NAMES
from fastonnx.ops.evaluation import np
from fastonnx.ops.schemas import operators, slot_at
from fastonnx.ops.view import NotConstant, operands_of
from fastonnx.rewriting.literals import as_tensor, converted
from fastonnx.rewriting.rewriter import Rewriter
from fastonnx.rewriting.values import RuleNode, Value

FLOAT, INT64 = DataType.FLOAT, DataType.INT64
END = 2**63 - 1
_UNTYPED = "the element type of an input is unknown"
_OLDEST_OPSET = 11  # the formulas count axes from the back, and compute the bounds of slices


class Declined(Exception):
    """A way does not apply to a node. The text says why, as a clause about that node."""


def require(condition: object, reason: str) -> None:
    """Decline for a reason, unless a condition holds."""
    if not condition:
        raise Declined(reason)


@contextmanager
def declining() -> Iterator[None]:
    """Decline if a step or a way meets an operand that is no constant, or that no run accepts."""
    try:
        yield
    except NotConstant as name:
        raise Declined(f"its {name} is not a constant") from None
    except (IndexError, ValueError, ZeroDivisionError) as error:
        if isinstance(error, OnnxError):
            raise
        raise Declined(f"its operands are not valid ({printable(str(error))})") from None


def _binary(operator: str, *, is_reflected: bool = False) -> Callable[[Term, Any], Term]:
    order = -1 if is_reflected else 1
    return lambda self, other: self.op.write(operator, *(self, other)[::order])


class Term(Value):
    """A value whose Python operators and methods add nodes."""

    __slots__ = ("op",)

    def __init__(self, op: Writer, number: int) -> None:
        super().__init__(op.node.rewriter, number)
        self.op = op

    __add__, __radd__ = _binary("Add"), _binary("Add", is_reflected=True)
    __sub__, __rsub__ = _binary("Sub"), _binary("Sub", is_reflected=True)
    __mul__, __rmul__ = _binary("Mul"), _binary("Mul", is_reflected=True)
    __truediv__, __rtruediv__ = _binary("Div"), _binary("Div", is_reflected=True)
    __floordiv__ = _binary("Div")  # for sizes, which may be integers or terms
    __lt__, __gt__, __matmul__ = _binary("Less"), _binary("Greater"), _binary("MatMul")
    __and__, __or__ = _binary("And"), _binary("Or")

    @property
    def type(self) -> DataType:
        """Its element type, which must be known."""
        require(self.dtype, _UNTYPED)
        return DataType(self.dtype)

    @property
    def is_float(self) -> bool:
        """Whether it has one of the four types in which floats are computed."""
        return self.type in FLOATS

    @property
    def dims(self) -> tuple[Any, ...]:
        """Its sizes, whose number must be known."""
        if (shape := self.shape) is None:
            raise Declined("the rank of an input is unknown")
        return shape

    @property
    def rank(self) -> int:
        """Its number of axes, which must be known."""
        return len(self.dims)

    @property
    def is_fixed(self) -> bool:
        """Whether it has the same shape in every run."""
        return self.rewriter.fixed_shape(self.id) is not None

    def fixed(self, axis: int) -> int:
        """Return the size of an axis, which must be the same in every run."""
        if type(size := self.dims[axis]) is not int:
            raise Declined(f"axis {axis % self.rank} of an input has no fixed size")
        return size

    def size(self, axis: int) -> Any:
        """Return the size of an axis: an integer if it is fixed, and else a term of one element."""
        size = self.shape[axis] if self.shape else None
        return size if type(size) is int else self.op.Gather(self.op.Shape(self), [axis])

    def sizes(self) -> Term:
        """Return its shape."""
        return self.op.constant([*self.dims]) if self.is_fixed else self.op.Shape(self)

    def number(self) -> Any:
        """Return its element if it is a constant that has just one, and else None."""
        elements = self.op.node.elements(self)
        return elements[0] if elements and len(elements) == 1 else None

    def cast(self, dtype: int) -> Term:
        """Return it in an element type."""
        return self if self.dtype == dtype else self.op.write("Cast", self, to=int(dtype))

    def widened(self) -> Term:
        """Return it as float32 if it is a half, in which a formula would round too often."""
        return self.cast(FLOAT) if self.type in HALVES else self

    def reshape(self, *sizes: Any) -> Term:
        """Return it in a shape, in which 0 keeps the size of that axis."""
        return self.op.write("Reshape", self, self.op.vector(*sizes))

    def transpose(self, *perm: int) -> Term:
        """Return it with its axes in an order."""
        is_same = list(perm) == sorted(perm)
        return self if is_same else self.op.write("Transpose", self, perm=perm)

    def padded(self, axis: int, after: Any, before: Any = 0, fill: float | None = None) -> Term:
        """Return it with further elements on one axis. They are zeros by default."""
        pads = [0] * 2 * self.rank
        pads[axis % self.rank], pads[axis % self.rank + self.rank] = before, after
        is_same = (before, after) == (0, 0)
        return self if is_same else self.op.write("Pad", self, self.op.vector(*pads), fill)

    def plus(self, other: Term | None) -> Term:
        """Return it with an optional input added, in its own type."""
        return self if other is None else self + other.cast(self.type)

    def times(self, factor: Any) -> Term:
        """Return it multiplied by a factor that may well be 1."""
        return self if factor == 1 else self * factor

    def unsqueeze(self, *axes: int) -> Term:
        """Return it with further axes of size 1."""
        return self.op.write("Unsqueeze", self, axes=axes) if axes else self

    def slice(self, axis: int, start: Any, end: Any = END, step: int = 1) -> Term:
        """Return a part of one axis."""
        vector, steps = self.op.vector, None if step == 1 else [step]
        return self.op.write("Slice", self, vector(start), vector(end), [axis], steps)


class Writer:
    """Adds nodes beside one node. Each standard operator is a method."""

    def __init__(self, node: RuleNode) -> None:
        self.node = node
        self._opsets = node.rewriter.editor.body(node.id).opsets
        self.opset: int = self._opsets.get("", 0)

    def __getattr__(self, operator: str) -> Callable[..., Term]:
        return partial(self.write, operator)

    def write(self, operator: str, /, *inputs: Any, **operands: Any) -> Term:
        """Add a node at the first opset that takes it, and return its output."""
        require(self.opset, "the model imports no standard opset")
        named = tuple((name, _type_of(operand)) for name, operand in operands.items())
        self._opsets[""] = _first_opset(operator, self.opset, tuple(map(_type_of, inputs)), named)
        try:
            value = self.node.add(operator, *inputs, **operands)
        except (TypeError, ValueError) as error:  # a number does not fit the type that is needed
            raise Declined(str(error)) from None
        except NotConstant:  # a number takes the type of the values beside it
            require(all(term.dtype for term in inputs if isinstance(term, Term)), _UNTYPED)
            raise
        finally:
            self._opsets[""] = self.opset
        return Term(self, value.id)

    def constant(self, data: Any, dtype: int = INT64) -> Term:
        """Store numbers in a type, or a tensor as it is."""
        require(isinstance(data, Tensor) or dtype != DataType.STRING, "it works on strings")
        tensor = data if isinstance(data, Tensor) else converted(as_tensor(data), DataType(dtype))
        return Term(self, self.node.store(tensor, "constant").id)

    def term(self, size: Any) -> Term:
        """Return a size as a term of one element, also if it is an integer."""
        return size if isinstance(size, Term) else self.constant([size])

    def vector(self, *sizes: Any) -> Any:
        """Join integers and terms of rank 1 into a list, or into a term if there is one."""
        if not any(isinstance(size, Term) for size in sizes):
            return list(sizes)
        parts = [size if isinstance(size, Term) else [size] for size in sizes]
        return self.Concat(*parts, axis=0) if len(parts) > 1 else parts[0]

    def count_to(self, size: Any) -> Term:
        """Return 0, 1, ... up to a size as `Term.size` gives it."""
        if isinstance(size, Term):
            return self.Range(0, self.Squeeze(size, axes=[0]), 1)
        return self.constant(Tensor.lazy(partial(np.arange, size, dtype=np.int64), INT64, [size]))


def _type_of(operand: Any) -> str | None:
    """Return a term's type as a schema names it, "" for any other operand, and None for none."""
    if isinstance(operand, Term):
        return TYPE_NAMES.get(operand.dtype, "")
    return None if operand is None else ""


@lru_cache(maxsize=4096)
def _first_opset(operator: str, least: int, inputs: tuple[Any, ...], named: tuple[Any, ...]) -> int:
    """Return the first opset from `least` on in which an operator takes operands of these types."""
    least = max(least, _OLDEST_OPSET)
    for opset in least, *(version for version in operators()["", operator] if version > least):
        places = operands_of("", operator, opset)
        schema = places.signature.schema if places and places.signature.is_standard else None
        if places is None or schema is None or schema.deprecated:
            continue
        try:
            placed, _ = places.place(inputs, dict(named))
        except ValueError:
            continue
        if len(placed) <= schema.input_range[1] and all(
            name in schema.allowed(slot_at(schema.inputs, at).type)
            for at, name in enumerate(placed)
            if name
        ):
            return opset
    raise Declined(f"it would need a {operator} of a type that no opset has")


class TermNode(RuleNode):
    """The node that is lowered. Its inputs are terms."""

    __slots__ = ("writer",)

    def __init__(self, rewriter: Rewriter, node: int, writer: type[Writer] = Writer) -> None:
        super().__init__(rewriter, node)
        self.writer = writer(self)
        self.make_input = partial(Term, self.writer)

    def gives(self, position: int) -> bool:
        """Return whether the node has an output at a position."""
        return any(result.id for result in self.results[position : position + 1])
