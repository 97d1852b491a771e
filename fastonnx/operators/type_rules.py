"""The element types of a standard operator's outputs, given those of its inputs."""

from collections.abc import Callable, Mapping, Sequence
from functools import cache, lru_cache
from typing import Any, NamedTuple, TypeAlias

from fastonnx._core.records.attribute import Attribute
from fastonnx._core.records.node import Node
from fastonnx._core.records.tensor import Tensor
from fastonnx._core.schema.dtypes import DataType
from fastonnx.model.sparse import SparseTensor
from fastonnx.model.types import (
    MapType,
    OptionalType,
    SequenceType,
    ShapedType,
    TensorType,
    Type,
    WrapperType,
)
from fastonnx.operators.schemas import Schema, find_schema

Types: TypeAlias = Sequence[Type | None]
"""An entry is None where the type is unknown or the value is omitted."""

_TENSOR_TYPES = {f"tensor({dtype.name.lower()})": dtype for dtype in DataType}


class Call(NamedTuple):
    """What a rule may look at."""

    inputs: Types
    omitted: Sequence[bool]
    attributes: Mapping[str, Any]
    """Plain values. None for a reference that is not resolved."""

    def input(self, index: int) -> Type | None:
        return self.inputs[index] if index < len(self.inputs) else None

    def has_input(self, index: int) -> bool:
        return index < len(self.omitted) and not self.omitted[index]


Rule: TypeAlias = Callable[[Call], Type | None]


@cache
def tensor_of(dtype: DataType) -> TensorType:
    """Return the type of a tensor of unknown rank."""
    return TensorType(dtype)


def without_shape(known: Type | None) -> Type | None:
    """Return a type with no shape at any level, or None if it lacks an element type."""
    if isinstance(known, ShapedType):
        if known.dtype is DataType.UNDEFINED:
            return None
        return tensor_of(known.dtype) if isinstance(known, TensorType) else type(known)(known.dtype)
    if isinstance(known, WrapperType):
        return wrapped(type(known), without_shape(known.elem_type))
    if isinstance(known, MapType):
        value = without_shape(known.value_type)
        return value and MapType(known.key_type, value)
    return None if type(known) is Type else known


def wrapped(wrapper: type[WrapperType], inner: Type | None) -> Type | None:
    """Return a sequence or optional of a type, if that is known."""
    return inner and wrapper(inner)


def unwrapped(wrapper: type[WrapperType], outer: Type | None) -> Type | None:
    """Return what a sequence or optional holds. Any other type stays."""
    return outer.elem_type if isinstance(outer, wrapper) else outer


class Output(NamedTuple):
    """How to find the type of one formal output. The first way that gives one counts."""

    fixed: Type | None
    like: tuple[int, ...]
    """The inputs that have the same type."""
    rule: Rule | None

    def type_in(
        self, node: Node, inputs: Types, attributes: Callable[[Node], Mapping[str, Attribute]]
    ) -> Type | None:
        """Return the type in one node. Its attributes are asked for only if a rule is needed."""
        if self.fixed:
            return self.fixed
        for index in self.like:
            if index < len(inputs) and inputs[index]:
                return inputs[index]
        if self.rule is None:
            return None
        values = {name: attribute.value for name, attribute in attributes(node).items()}
        return self.rule(Call(inputs, [not name for name in node.inputs], values))


@lru_cache(maxsize=4096)
def outputs_of(domain: str, op_type: str, opset: int) -> tuple[Output, ...]:
    """Return the ways for each formal output of an operator; none for an unknown operator."""
    schema = find_schema(domain, op_type, opset)
    if schema is None:
        return ()
    return tuple(_output(schema, slot.type) for slot in schema.outputs)


def tensor_dtypes(schema: Schema, parameter: str) -> list[DataType]:
    """Return the element types of the tensors that a slot's type stands for."""
    return [_TENSOR_TYPES[name] for name in schema.allowed(parameter) if name in _TENSOR_TYPES]


def _output(schema: Schema, parameter: str) -> Output:
    dtypes = tensor_dtypes(schema, parameter)
    fixed = tensor_of(dtypes[0]) if dtypes and len(schema.allowed(parameter)) == 1 else None
    like = [i for i, s in enumerate(schema.inputs) if s.type == parameter and s.homogeneous]
    if any(schema.inputs[index].option != "optional" for index in like):
        return Output(fixed, tuple(like), None)
    return Output(fixed, tuple(like), _RULES.get(schema.domain, {}).get(schema.name))


_FLOAT, _INT64, _STRING = map(tensor_of, (DataType.FLOAT, DataType.INT64, DataType.STRING))
_UINT8 = tensor_of(DataType.UINT8)
_PLAIN = {float: _FLOAT, int: _INT64, str: _STRING}


def _first_input(call: Call) -> Type | None:
    return call.input(0)


def _always(result: Type | None) -> Rule:
    return lambda call: result


def _named_by(attribute: str, otherwise: Rule | None = None) -> Rule:
    """Return the rule for an attribute that holds a data type."""

    def rule(call: Call) -> Type | None:
        code = call.attributes.get(attribute, 0)
        if code is None:
            return None
        if isinstance(code, str):  # Cast took a name before opset 6
            code = DataType.__members__.get(code.upper())
        if code and isinstance(code, int):
            return tensor_of(DataType(code))
        return otherwise(call) if otherwise else None

    return rule


def _held_by(prefix: str, otherwise: Type | None = None) -> Rule:
    """Return the rule for a family of attributes, one of which holds such elements."""

    def rule(call: Call) -> Type | None:
        for name, value in call.attributes.items():
            if not name.removeprefix("sparse_").startswith(prefix):
                continue
            if isinstance(value, Tensor | SparseTensor):
                return tensor_of(value.dtype) if value.dtype else None
            if value != ():
                return _PLAIN.get(type(value[0] if isinstance(value, tuple) else value))
        return otherwise

    return rule


def _constant(call: Call) -> Type | None:
    empty = {"value_floats": _FLOAT, "value_ints": _INT64, "value_strings": _STRING}
    return _held_by("value", empty.get(next(iter(call.attributes), "")))(call)


def _unless_given(index: int, rule: Rule) -> Rule:
    """Return a rule that yields to an optional input, even one whose type is unknown."""
    return lambda call: None if call.has_input(index) else rule(call)


def _optional(call: Call) -> Type | None:
    inner = call.input(0) if call.has_input(0) else call.attributes.get("type")
    return wrapped(OptionalType, without_shape(inner) if isinstance(inner, Type) else None)


def _label_encoder(call: Call) -> Type | None:
    if any(name.startswith("values_") for name in call.attributes):
        return _held_by("values_")(call)
    return _other_category(call)


def _other_category(call: Call) -> Type | None:
    given = call.input(0)
    return given and (_INT64 if given == _STRING else _STRING)


def _zip_map(call: Call) -> Type | None:
    key = _held_by("classlabels_")(call)
    return SequenceType(MapType(key.dtype, _FLOAT)) if isinstance(key, TensorType) else None


def _cast_map(call: Call) -> Type | None:
    results = {"TO_FLOAT": _FLOAT, "TO_INT64": _INT64, "TO_STRING": _STRING}
    return results.get(call.attributes.get("cast_to", "TO_FLOAT"))


def _map_values(call: Call) -> Type | None:
    given = call.input(0)
    return given.value_type if isinstance(given, MapType) else None


def _element(call: Call) -> Type | None:
    return unwrapped(SequenceType, call.input(0))


def _sequence(call: Call) -> Type | None:
    return wrapped(SequenceType, call.input(0))


_dtype_or_float = _named_by("dtype", _always(_FLOAT))
_dtype_or_input = _named_by("dtype", _first_input)
_window = _named_by("output_datatype", _always(_FLOAT))
_class_label = _held_by("classlabels_")

# For the outputs whose type the operator table leaves open.
_RULES: dict[str, dict[str, Rule]] = {
    "": {
        "Bernoulli": _dtype_or_input,
        "BitCast": _named_by("to"),
        "BlackmanWindow": _window,
        "Cast": _named_by("to"),
        "ConcatFromSequence": _element,
        "Constant": _constant,
        "ConstantOfShape": _held_by("value", _FLOAT),
        "DequantizeLinear": _named_by("output_dtype", lambda call: call.input(1)),
        "DequantizePacked": _named_by("output_dtype", _always(_FLOAT)),
        "EyeLike": _dtype_or_input,
        "HammingWindow": _window,
        "HannWindow": _window,
        "LayerNormalization": _named_by("stash_type", _always(_FLOAT)),
        "LinearAttention": _unless_given(3, _first_input),
        "MelWeightMatrix": _window,
        "Multinomial": _named_by("dtype", _always(tensor_of(DataType.INT32))),
        "Optional": _optional,
        "OptionalGetElement": lambda call: unwrapped(OptionalType, call.input(0)),
        "Pack": _named_by("output_type", _always(_UINT8)),
        "QuantizeLinear": _named_by("output_dtype", _unless_given(2, _always(_UINT8))),
        "RandomNormal": _dtype_or_float,
        "RandomNormalLike": _dtype_or_input,
        "RandomUniform": _dtype_or_float,
        "RandomUniformLike": _dtype_or_input,
        "SequenceAt": _element,
        "SequenceConstruct": _sequence,
        "SequenceEmpty": lambda call: wrapped(SequenceType, _dtype_or_float(call)),
        "SplitToSequence": _sequence,
    },
    "ai.onnx.ml": {
        "CastMap": _cast_map,
        "CategoryMapper": _other_category,
        "DictVectorizer": _map_values,
        "LabelEncoder": _label_encoder,
        "LinearClassifier": _class_label,
        "SVMClassifier": _class_label,
        "TreeEnsembleClassifier": _class_label,
        "ZipMap": _zip_map,
    },
}
