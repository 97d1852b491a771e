"""Holds inferred shapes against what onnxruntime computes."""

import ast
import os
import re
from contextlib import suppress
from functools import cache
from typing import NamedTuple

import numpy as np
import onnx
import onnxruntime
from onnx import TensorProto, helper, numpy_helper

import fastonnx
from fastonnx import DataType, MapType, OptionalType, SequenceType, TensorType

MAX_ELEMENTS = 1024
"""The elements of a larger tensor are not kept."""


class Seen(NamedTuple):
    """A value of one run."""

    kind: str
    """`tensor`, `seq`, `optional` or `map`."""
    dtype: int = 0
    """Of a tensor's elements or a map's keys; for the other kinds, that of the innermost."""
    shape: tuple = ()
    elements: tuple | None = None
    items: tuple = ()
    """What a sequence or an optional holds."""


def observe(model, feeds):
    """Run a model, a `ModelProto` or a file, and return each value of the main graph as `Seen`."""
    return Observer(model)(feeds)


class Observer:
    """`observe` for several runs of one model."""

    def __init__(self, model):
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.intra_op_num_threads, options.log_severity_level = 1, 4
        options.enable_mem_pattern = options.enable_mem_reuse = False
        if isinstance(model, str | os.PathLike):
            key = "session.model_external_initializers_file_folder_path"
            options.add_session_config_entry(key, os.path.dirname(os.path.realpath(model)))
            proto = onnx.load(model, load_external_data=False)
        elif isinstance(model, onnx.ModelProto):
            proto = onnx.load_from_string(model.SerializeToString())
        else:
            proto = onnx.load_from_string(bytes(fastonnx.to_bytes(model)))

        graph = proto.graph
        for hint in [*graph.value_info, *graph.output]:  # they must not sway the run
            if hint.type.HasField("tensor_type"):
                hint.type.tensor_type.ClearField("shape")
        hints = {hint.name: hint for hint in graph.value_info}
        exposed = {"", *(output.name for output in graph.output)}
        graph.output.extend(
            hints.get(name) or onnx.ValueInfoProto(name=name)
            for node in graph.node
            for name in node.output
            if name not in exposed
        )
        self._weights = {tensor.name: _weight(tensor) for tensor in graph.initializer}
        self._session = session = onnxruntime.InferenceSession(proto.SerializeToString(), options)
        inputs = [*session.get_inputs(), *session.get_overridable_initializers()]
        self._types = {value.name: value.type for value in [*inputs, *session.get_outputs()]}
        self._outputs = [output.name for output in graph.output]

    def __call__(self, feeds):
        feeds = {k: np.asarray(v) if isinstance(v, np.generic) else v for k, v in feeds.items()}
        exotic = [name for name in self._outputs if _numpy_lacks(self._types[name])]
        plain = [name for name in self._outputs if not _numpy_lacks(self._types[name])]
        given = {k: _ort_value(v) if _numpy_lacks(self._types[k]) else v for k, v in feeds.items()}
        values = dict(feeds)
        if plain:
            values |= zip(plain, self._session.run(plain, given), strict=True)
        seen = {name: _seen(self._types[name], value) for name, value in values.items()}
        if exotic:
            given = {name: _ort_value(array) for name, array in feeds.items()}
            results = self._session.run_with_ort_values(exotic, given)
            for name, value in zip(exotic, results, strict=True):
                seen[name] = Seen("tensor", value.element_type(), tuple(value.shape()))
        return self._weights | seen


def _numpy_lacks(type_text):
    return re.fullmatch(r"tensor\((bfloat16|float\de.*|u?int[24])\)", type_text.lower())


def _ort_value(array):
    """Types of less than a byte lie packed at the start of a buffer of the logical shape."""
    tensor = numpy_helper.from_array(array)
    buffer = np.zeros(array.shape, f"u{array.itemsize}")
    buffer.reshape(-1).view(np.uint8)[: len(tensor.raw_data)] = bytearray(tensor.raw_data)
    return onnxruntime.OrtValue.ortvalue_from_numpy_with_onnx_type(buffer, tensor.data_type)


def _weight(tensor):
    small = np.prod(tensor.dims) <= MAX_ELEMENTS and tensor.data_location != TensorProto.EXTERNAL
    elements = _elements(numpy_helper.to_array(tensor)) if small else None
    return Seen("tensor", tensor.data_type, tuple(tensor.dims), elements)


def _elements(array):
    return tuple(array.ravel().tolist()) if array.size <= MAX_ELEMENTS else None


def _seen(type_text, value):
    """Describe a value whose type onnxruntime writes as, say, `seq(tensor(float))`."""
    kind, _, inner = type_text[:-1].partition("(")
    if kind == "tensor":
        dtype = TensorProto.DataType.Value(inner.upper())
        if value.dtype.kind not in "OSU":  # the array knows better than a declaration
            dtype = helper.np_dtype_to_tensor_dtype(value.dtype)
        return Seen(kind, dtype, value.shape, _elements(value))
    if kind == "map":
        return Seen(kind, TensorProto.DataType.Value(inner.partition(",")[0].upper()))
    items = value if kind == "seq" else [] if value is None else [value]
    dtype = TensorProto.DataType.Value(re.search(r"(\w+)[,)]", type_text)[1].upper())
    return Seen(kind, dtype, items=tuple(_seen(inner, item) for item in items))


class _Formula(NamedTuple):
    code: object
    symbols: frozenset
    functions: frozenset

    def __call__(self, sizes):
        """Return the value, or None for a division by zero."""
        with suppress(ZeroDivisionError):
            return eval(self.code, _FUNCTIONS | {"sizes": sizes})


_FUNCTIONS = {"min": min, "max": max, "broadcast": lambda a, b: b if a == 1 else a}
_OPERATORS = {ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.FloorDiv: "//", ast.Mod: "%"}


@cache
def _parse(text):
    """Return a `_Formula`, or None if the text is outside the syntax of formulas."""
    symbols, functions = set(), set()

    def source(node):
        match node:
            case ast.Name(name) | ast.Constant(str(name)):
                symbols.add(name)
                return f"sizes[{name!r}]"
            case ast.Constant(int(number)):
                return str(number)
            case ast.UnaryOp(ast.USub(), operand):
                return f"(-{source(operand)})"
            case ast.BinOp(left, operator, right) if type(operator) in _OPERATORS:
                return f"({source(left)} {_OPERATORS[type(operator)]} {source(right)})"
            case ast.Call(ast.Name(name), [_, _, *more] as arguments, []) if name in _FUNCTIONS:
                if not (more and name == "broadcast"):
                    functions.add(name)
                    return f"{name}({', '.join(map(source, arguments))})"
        raise SyntaxError(text)

    try:
        code = compile(source(ast.parse(text, mode="eval").body), "<formula>", "eval")
    except (SyntaxError, ValueError):
        return None
    return _Formula(code, frozenset(symbols), frozenset(functions))


def _axes(type_):
    """Return the shape of a tensor type, or of the one inside; None if it has no rank."""
    while isinstance(type_, SequenceType | OptionalType | MapType):
        type_ = type_.value_type if isinstance(type_, MapType) else type_.elem_type
    return getattr(type_, "shape", None)


def _symbols(types):
    return {a for type_ in types for a in _axes(type_) or () if isinstance(a, str)} - {"", "?"}


def _as_model(model):
    if isinstance(model, onnx.ModelProto):
        return fastonnx.load(model.SerializeToString())
    return fastonnx.load(model) if isinstance(model, str | os.PathLike) else model


_KINDS = {"tensor": TensorType, "seq": SequenceType, "optional": OptionalType, "map": MapType}


def _claims(place, type_, seen, faults):
    """Yield (place, stated, actual) for each axis, and add other disagreements to `faults`."""
    if type_ is None:
        return
    if not isinstance(type_, _KINDS[seen.kind]):
        faults.append(f"{place}: stated {type_}, but it is a {seen.kind}")
    elif seen.kind in ("seq", "optional"):
        inner = type_.elem_type
        for index, item in enumerate(seen.items):
            yield from _claims(f"{place}[{index}]", inner, item, faults)
        if not seen.items and isinstance(inner, TensorType) and inner.dtype not in (0, seen.dtype):
            faults.append(f"{place}: stated {type_}, but its type is {DataType(seen.dtype)}")
    elif (type_.key_type if seen.kind == "map" else type_.dtype) not in (0, seen.dtype):
        faults.append(f"{place}: stated {type_}, but its type is {DataType(seen.dtype)}")
    elif seen.kind == "tensor" and type_.shape is not None:
        if len(type_.shape) != len(seen.shape):
            faults.append(f"{place}: stated {type_}, but its shape is {list(seen.shape)}")
        else:
            for axis, pair in enumerate(zip(type_.shape, seen.shape, strict=True)):
                yield f"{place}, axis {axis}", *pair


def _input_sizes(graph, observed):
    sizes, misfits = {}, []
    for value in graph.inputs:
        if value.name in observed:
            for place, axis, size in _claims(value.name, value.type, observed[value.name], misfits):
                named = isinstance(axis, str) and axis not in ("", "?")
                fixed = isinstance(axis, int) and axis >= 0
                if (named and sizes.setdefault(axis, size) != size) or (fixed and axis != size):
                    misfits.append(f"{place}: declared {axis}, but fed {size}")
    if misfits:
        raise ValueError(f"the feeds do not fit the inputs: {misfits}")
    return sizes


def wrong(shapes, model, observed):
    """Return a sentence for each type, rank, size or element that the run contradicts."""
    graph = _as_model(model).graph
    faults, claims = [], []
    for name, seen in observed.items():
        if name not in shapes:
            faults.append(f"{name}: missing")
            continue
        claims += _claims(name, shapes[name], seen, faults)
        if (contents := shapes.contents(name)) is None:
            continue
        if seen.kind != "tensor" or len(contents) != np.prod(seen.shape):
            faults.append(f"{name}: stated to hold {contents}, but its shape is {list(seen.shape)}")
        elif seen.elements is not None:
            pairs = enumerate(zip(contents, seen.elements, strict=True))
            claims += [(f"{name}, element {index}", *pair) for index, pair in pairs]

    sizes = _input_sizes(graph, observed)
    inputs = frozenset(sizes)
    hinted = _symbols(value.type for value in [*graph.value_info, *graph.outputs])
    for _, stated, actual in claims:
        if isinstance(stated, str) and stated not in sizes:
            formula = _parse(stated)
            opaque = stated in hinted and not (formula and formula.symbols <= inputs)
            if stated.isidentifier() or opaque:
                sizes[stated] = actual

    candidates = {}
    for place, stated, actual in claims:
        if (fault := _fault(stated, actual, sizes, candidates)) is not None:
            faults.append(f"{place}: stated {stated}{fault}, but it is {actual}")
    return faults


def _fault(stated, actual, sizes, candidates):
    """Return what to say of a false claim, or None.

    A fresh symbol may stand only inside formulas, having begun in a function or a subgraph. Some
    one size must then satisfy them all, and `candidates` keeps those that are left. A formula with
    several such symbols is not judged.
    """
    if not isinstance(stated, str):
        return None if stated in (None, actual) else ""
    if stated in sizes:
        return None if sizes[stated] == actual else f" = {sizes[stated]}"
    if (formula := _parse(stated)) is None:
        return ", which is no formula"
    unbound = sorted(formula.symbols - sizes.keys())
    if not unbound:
        return None if (value := formula(sizes)) == actual else f" = {value}"
    if not all(re.fullmatch(r"unk__\d+", symbol) for symbol in unbound):
        return f", in which {unbound} stand for nothing"
    if len(unbound) > 1:
        return None
    (symbol,) = unbound
    tried = candidates.get(symbol, range(max(4096, 4 * abs(int(actual)))))
    known = {name: sizes.get(name) for name in formula.symbols}
    candidates[symbol] = [size for size in tried if formula(known | {symbol: size}) == actual]
    return None if candidates[symbol] else f", which no one size of {symbol} satisfies"


class Coverage(NamedTuple):
    """Shares of the values that the main graph's nodes compute. Each is within the one before."""

    ranked: float
    exact: float
    """Every axis is a number or a formula of the inputs' symbols."""
    plain: float
    """No axis needs `broadcast`, `min` or `max`."""


def grades(shapes, model):
    """Return for each computed value how many of `Coverage`'s three tests it passes."""
    graph = _as_model(model).graph
    inputs = _symbols(t for value in graph.inputs for t in (value.type, shapes.get(value.name)))

    def grade(axis):
        if isinstance(axis, int) or axis in inputs:
            return 3
        formula = axis and _parse(axis)
        return 1 if not (formula and formula.symbols <= inputs) else 2 if formula.functions else 3

    found = {name: _axes(shapes.get(name)) for node in graph.nodes for name in node.outputs if name}
    return {k: 0 if v is None else min(map(grade, v), default=3) for k, v in found.items()}


def coverage(shapes, model):
    found = grades(shapes, model).values()
    return Coverage(*(sum(g >= n for g in found) / len(found) if found else 1.0 for n in (1, 2, 3)))
