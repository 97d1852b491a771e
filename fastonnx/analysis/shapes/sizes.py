"""Puts sizes in the place of the symbols that a model declares."""

import re
from collections.abc import Mapping
from operator import index
from typing import Any, NamedTuple, TypeAlias

from fastonnx._core.graph.index import Index
from fastonnx._core.records.record import Record
from fastonnx._core.records.walk import find_all, replace_all
from fastonnx._core.shapes import formulas
from fastonnx._core.shapes.constraints import Constraints, is_exact
from fastonnx._core.shapes.formulas import Algebra
from fastonnx._faults import Fault
from fastonnx._text import listed, quote
from fastonnx.analysis.shapes.formula_text import NO_SYMBOLS, FormulaPrinter, parsed
from fastonnx.diagnostics import Code
from fastonnx.model.model import Model
from fastonnx.model.stored import field_of, with_fields
from fastonnx.model.types import Dim, dim_fields, size_of
from fastonnx.model.value_info import ValueInfo

_UNKNOWN_SYMBOL = Fault(
    Code.UNKNOWN_NAME,
    "no dimension is named {name}; the model's symbols are: {known}",
    "an axis without a symbol is set by its input and its number, as in {{('x', 0): 8}}",
)
_UNKNOWN_INPUT = Fault(Code.UNKNOWN_NAME, "no input is named {name}; the inputs are: {known}")
_NO_SUCH_AXIS = Fault(Code.BAD_SHAPE, "input {name} is {type}, which has no axis {axis}")
_FIXED_AXIS = Fault(
    Code.BAD_SHAPE,
    "axis {axis} of input {name} is fixed at {size}, and the rest of the model may rely on that",
    "if it is a batch, change the model first with fastonnx.set_dims",
)
_TWO_SIZES = Fault(
    Code.BAD_SHAPE,
    "dimension {name} is set both to {first!r} and to {second!r}",
    "axes that share a symbol have one size",
)

_MESSAGES = ("TensorShape.Dimension", "SimpleShardedDim")
# A hyphen between two words, as in `seq-len`, is part of a name.
IS_FORMULA = re.compile(r"[+*%(]|//|\s-|-\s|-\d|/\s*\d")
_WORD = re.compile(r"[^\W\d]\w*")

Dims: TypeAlias = (
    Mapping[str | tuple[str, int], Dim] | Mapping[str, Dim] | Mapping[tuple[str, int], Dim]
)


class FixedAxis(NamedTuple):
    """An axis of an input that has a number for its size, and is to get another size."""

    name: str
    axis: int
    old: int
    new: Dim


def split_dims(model: Model, dims: Dims) -> tuple[Dims, list[FixedAxis]]:
    """Return the entries that only declarations need to follow, and those that nodes must too."""
    inputs = {value.name: value for value in model.graph.inputs}
    free: dict[Any, Dim] = {}
    fixed: dict[tuple[str, int], FixedAxis] = {}
    sizes: dict[tuple[str, int], Dim] = {}
    for key, given in dims.items():
        if not isinstance(key, str) and key[0] in inputs:
            name, size = key[0], _as_dim(given)
            axis, stored = _axis_of(inputs[name], index(key[1]))
            _assign(sizes, (name, axis), size, f"{name}:{axis}")
            if isinstance(stored, int) and 0 <= stored != size:
                fixed[name, axis] = FixedAxis(name, axis, stored, size)
                continue
        free[key] = given
    return free, list(fixed.values())


def with_dims(model: Model, dims: Dims) -> Model:
    """Put sizes in the place of symbols, as `set_dims` does, but check no declaration."""
    inputs = {value.name: value for value in model.graph.inputs}
    symbols: dict[str, Dim] = {}
    axes: dict[str, dict[int, Dim]] = {}
    for key, given in dims.items():
        size = _as_dim(given)
        if isinstance(key, str):
            _assign(symbols, key, size, key)
            continue
        name, axis = key
        if name not in inputs:
            raise _UNKNOWN_INPUT.error(name=quote(name), known=listed(inputs))
        axis, stored = _axis_of(inputs[name], index(axis))
        if isinstance(stored, int) and 0 <= stored != size:
            raise _FIXED_AXIS.error(name=quote(name), axis=axis, size=stored)
        if isinstance(stored, str) and stored not in NO_SYMBOLS:
            _assign(symbols, stored, size, stored)
        else:
            _assign(axes.setdefault(name, {}), axis, size, f"{name}:{axis}")
    return _set_symbols(_set_axes(model, axes), symbols)


def declared_symbols(record: Record) -> dict[str, None]:
    """Return the symbols and formulas that stand as sizes anywhere in a record."""
    sizes = (size_of(dim) for message in _MESSAGES for dim in find_all(record, message))
    return {size: None for size in sizes if isinstance(size, str) and size}


def symbols_in(record: Record) -> set[str]:
    """Return the symbols that a record declares, alone or inside formulas."""
    texts = declared_symbols(record).keys() - NO_SYMBOLS
    return {s for t in texts for s in (_WORD.findall(t) if IS_FORMULA.search(t) else [t])}


def input_symbols(model: Model) -> dict[str, None]:
    """Return the symbols that the inputs declare, and those inside their formulas."""
    texts = [text for info in model.graph.inputs for text in declared_symbols(info)]
    inner = (word for text in texts if IS_FORMULA.search(text) for word in _WORD.findall(text))
    return dict.fromkeys([*texts, *inner])


def _as_dim(size: Dim) -> Dim:
    if size is None or isinstance(size, str):
        return size or None
    if isinstance(size, list | tuple):
        raise TypeError(f"a dimension is one size, not {size!r}; set an axis as {{('x', 0): 1}}")
    if index(size) < -1:
        raise ValueError(f"a dimension cannot have size {size}")
    return None if size == -1 else index(size)


def _assign(sizes: dict[Any, Dim], key: object, size: Dim, name: str) -> None:
    if sizes.setdefault(key, size) != size:
        raise _TWO_SIZES.error(name=quote(name), first=sizes[key], second=size)


def _axis_of(value: ValueInfo, axis: int) -> tuple[int, Dim]:
    """Return the axis counted from the front and its stored size."""
    shape, name = value.shape or (), quote(value.name)
    if not -len(shape) <= axis < len(shape):
        raise _NO_SUCH_AXIS.error(name=name, type=value.type or "untyped", axis=axis)
    return axis % len(shape), shape[axis]


def _set_symbols(model: Model, symbols: dict[str, Dim]) -> Model:
    if not symbols:
        return model
    known = declared_symbols(model)
    texts = [text for text in known if text not in symbols and IS_FORMULA.search(text)]
    mentioned = {word for text in texts for word in _WORD.findall(text)}
    for symbol in symbols:
        if symbol not in known and symbol not in mentioned:
            raise _UNKNOWN_SYMBOL.error(name=quote(symbol), known=listed(known))
    of_inputs = {size for value in model.graph.inputs for size in value.shape or ()}
    evaluated = {
        text: _evaluated(text, symbols, text if text in of_inputs else None)
        for text in texts
        if not symbols.keys().isdisjoint(_WORD.findall(text))
    }
    symbols = evaluated | symbols

    def change(dim: Record) -> Record:
        symbol = field_of(dim, "dim_param")
        return with_fields(dim, dim_fields(symbols[symbol])) if symbol in symbols else dim

    for message in _MESSAGES:
        model = replace_all(model, message, change)
    return model


def _evaluated(text: str, symbols: dict[str, Dim], otherwise: Dim) -> Dim:
    """Return what a formula comes to, or `otherwise` if it is in another syntax than ours."""
    algebra = Algebra()

    def size(name: str) -> formulas.Dim:
        given = symbols.get(name, name)
        if given is None:
            return algebra.fresh()
        return algebra.symbol(given) if isinstance(given, str) else given

    formula = parsed(text, Constraints(algebra), size)
    if formula is None:
        return otherwise
    low, high = formulas.bounds(formula)
    is_size = is_exact(formula) and high >= 0 and low <= formulas.MAX_INT
    return FormulaPrinter(algebra).axis(formula) if is_size else None


def _set_axes(model: Model, axes: dict[str, dict[int, Dim]]) -> Model:
    """Change every declaration of some inputs, also in the subgraphs that capture them."""
    if not axes:
        return model
    index = Index(model)
    inputs = {index.find(index.main, name): sizes for name, sizes in axes.items()}
    changes = {}
    for body in (body for body in index.bodies if not body.is_function):
        for value in (*body.record.inputs, *body.record.outputs, *body.record.value_info):
            sizes = inputs.get(index.find(body, value.name))
            if sizes is not None and value.shape is not None:
                shape = [sizes.get(axis, size) for axis, size in enumerate(value.shape)]
                changes[id(value)] = value.replace(shape=shape)
    return replace_all(model, "ValueInfo", lambda value: changes.get(id(value), value))
