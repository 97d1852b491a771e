"""How an operator carries the axes of its inputs to its outputs.

Axes that have the same *label* run together, like the letters of an Einsum. A label is a promise:
the outputs at each position along it are one and the same function of the inputs at that position.
An axis that the operator works across has the label None.

A rule takes a view of a node, whose inputs and `results` have a `shape` and a `fact`. It may raise
`NotConstant` or `Unknown`.
"""

from __future__ import annotations

from collections.abc import Callable, Container, Hashable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

from fastonnx._core.shapes.findings import Unknown
from fastonnx.ops.view import NotConstant

Labels: TypeAlias = Sequence[Hashable]
AxisRule: TypeAlias = Callable[[Any], "AxisMap | Ports"]


class AxisMap(NamedTuple):
    """The labels of a node's axes. A list that is short or left out counts as None for the rest.

    Attributes:
        broadcasts: The inputs whose axes of size 1 stretch.
        ignored: The inputs of which only the type matters.
        sizes: The input that lists the result's sizes, and the result's axis for each entry.
        restated: For a label, operands to give the node so that it takes any size along it.
        regroups: The elements keep their order while axes are split or joined, so a label says
            only where an axis ends up. Without labels, the listed sizes alone decide that.
        indexed: The axes of the first input that the second one holds positions on.
        has_coordinates: The second input's last axis has an entry for each of those axes.
        scatters: The third input is written to those positions, where others read from them.
    """

    inputs: Sequence[Labels] = ()
    outputs: Sequence[Labels] = ()
    broadcasts: Container[int] = ()
    ignored: Container[int] = ()
    sizes: tuple[str, Sequence[int]] | None = None
    restated: Mapping[Hashable, Mapping[str, Any]] = {}
    regroups: bool = False
    indexed: Sequence[int] = ()
    has_coordinates: bool = False
    scatters: bool = False


class Port(NamedTuple):
    """Joins an input or output of a node to one of its subgraphs, by their positions.

    Attributes:
        stacked: The axis that only the node's value has, and along which the passes run.
        fed_back: For a subgraph's output, the input that it becomes in the next pass.
    """

    outer: int
    inner: int
    stacked: int | None = None
    fed_back: int | None = None


class Ports(NamedTuple):
    """How control flow passes values on. A value without a port decides what runs."""

    inputs: Sequence[Port]
    outputs: Sequence[Port]


def rank(value: Any) -> int:
    """Return a tensor's number of axes, which must be known."""
    if value.shape is None:
        raise Unknown("the rank of one of its values is unknown")
    return len(value.shape)


def entries(n: Any, name: str) -> Sequence[Any] | None:
    """Return an operand as a list, with None for unknown entries. None if it is left out."""
    if (value := n.input_named(name)) is None:
        setting = getattr(n, name)
        return setting if setting is None or isinstance(setting, Sequence) else [setting]
    if (listed := n.elements(value)) is None and (listed := value.fact.contents()) is None:
        raise NotConstant(name)
    return list(listed)


def fixed_entries(n: Any, name: str) -> Sequence[int] | None:
    """Return an operand whose entries must all be known integers."""
    listed = entries(n, name)
    if not all(type(entry) is int for entry in listed or ()):
        raise NotConstant(name)
    return listed


def all_but(count: int, axes: Iterable[int]) -> list[int | None]:
    """Label each of a number of axes by its position, except for some."""
    crossed = {axis % max(count, 1) for axis in axes}
    return [None if axis in crossed else axis for axis in range(count)]


def aligned(value: Any, labels: Labels) -> Labels:
    """Label an input that is broadcast to a result with these labels."""
    count = rank(value) if value else 0
    return [*[None] * (count - len(labels)), *labels[max(len(labels) - count, 0) :]]


def across(n: Any, axes: Iterable[int] = (), *, inputs: int = 1, outputs: int = 1) -> AxisMap:
    """Map a node whose first inputs and outputs have one rank, and which works across some axes."""
    labels = all_but(rank(n.inputs[0]), axes)
    return AxisMap([labels] * inputs, [labels] * outputs)


def broadcast(n: Any, axes: Iterable[int] = ()) -> AxisMap:
    """The rule of an elementwise operator. With `axes`, of one that also works across those."""
    labels = all_but(rank(n.result), axes)
    inputs = [aligned(value, labels) for value in n.inputs]
    is_strict = n.version < 8 and n.places.variadic is not None  # as Sum and Max were
    return AxisMap(inputs, [labels] * len(n.results), () if is_strict else range(len(inputs)))


def across_axis(n: Any) -> AxisMap:
    """The rule of an operator that works across the `axis` of its first input."""
    return across(n, fixed_entries(n, "axis") or [0], outputs=len(n.results))


def across_all(_: Any) -> AxisMap:
    """The rule of an operator that works across every axis."""
    return AxisMap()


def by_sample(*inputs: int) -> AxisRule:
    """Return the rule of an operator whose first output, and these inputs, begin with a batch."""
    return lambda n: AxisMap([[0] * (at in inputs) for at in range(len(n.inputs))], [[0]])


def reducing(n: Any, axes: Iterable[int]) -> AxisMap:
    """Map a node that reduces some axes, and keeps them as its `keepdims` says."""
    labels = all_but(rank(n.inputs[0]), axes)
    return AxisMap([labels], [[x for x in labels if n.keepdims == 1 or x is not None]])
