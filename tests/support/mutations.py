"""Changes models at random, field by field, so that they still parse but may break any rule."""

import numpy as np
import onnx
from google.protobuf.descriptor import FieldDescriptor as Kind
from onnx import AttributeProto, TensorProto, helper, numpy_helper

from tests.support import models
from tests.support.models import float_value

_WORDS = ["", "other", "__private", "ai.onnx", "ai.onnx.ml", "Relu", "Upsample", "ATen", "axis"]
_NUMBERS = [-1, 0, 1, 2, 3, 4, 7, 8, 13, 17, 22, 27, 64, 99, 256, 2**31 - 1]


def _messages(message):
    yield message
    for spec, value in message.ListFields():
        if spec.message_type:
            for child in value if spec.is_repeated else [value]:
                yield from _messages(child)


def _words(messages):
    found = []
    for message in messages:
        for spec, value in message.ListFields():
            if spec.type == Kind.TYPE_STRING:
                found += value if spec.is_repeated else [value]
    return found


def mutated(model, rng):
    """Return a copy of a ModelProto with one field changed, or at times two or three."""
    copy = onnx.ModelProto.FromString(model.SerializeToString())
    for _ in range(rng.choice([1, 1, 1, 1, 2, 3])):
        messages = list(_messages(copy))
        # By kind first, or nearly every choice would be a dimension.
        kind = rng.choice(sorted({message.DESCRIPTOR.full_name for message in messages}))
        target = rng.choice([m for m in messages if m.DESCRIPTOR.full_name == kind])
        present = [spec for spec, _ in target.ListFields()]
        spec = rng.choice(present if present and rng.random() < 0.7 else target.DESCRIPTOR.fields)
        _change(target, spec, messages, rng)
    return copy


def _change(message, spec, messages, rng):
    held = getattr(message, spec.name)
    action = rng.choice(["clear", "set", "set", "set", "drop", "repeat", "swap"])
    if action == "clear":
        message.ClearField(spec.name)
    elif spec.is_repeated and held:
        entries = [
            type(e).FromString(e.SerializeToString()) if spec.message_type else e for e in held
        ]
        i, j = rng.randrange(len(entries)), rng.randrange(len(entries))
        if action == "drop":
            del entries[i]
        elif action == "repeat":
            entries.insert(j, entries[i])
        elif action == "swap":
            entries[i], entries[j] = entries[j], entries[i]
        else:
            entries[i : i + rng.randrange(2)] = [_value(spec, messages, rng)]
        del held[:]
        held.extend(entries)
    elif spec.is_repeated:
        held.append(_value(spec, messages, rng))
    elif spec.message_type:
        held.CopyFrom(_value(spec, messages, rng))
    elif spec.type == Kind.TYPE_BYTES and held and action != "set":
        setattr(message, spec.name, held[:-1] + rng.choice([b"", b"\xff", b"\0\0"]))
    else:
        setattr(message, spec.name, _value(spec, messages, rng))


def _value(spec, messages, rng):
    if spec.message_type:
        kin = [m.SerializeToString() for m in messages if m.DESCRIPTOR is spec.message_type]
        data = rng.choice(kin) if kin and rng.random() < 0.8 else b""
        return spec.message_type._concrete_class.FromString(data)
    if spec.type == Kind.TYPE_STRING:
        return rng.choice(rng.choice([_words(messages) or _WORDS, _WORDS]))
    if spec.type == Kind.TYPE_BYTES:
        return rng.randbytes(rng.randrange(9))
    if spec.enum_type:
        return rng.choice(spec.enum_type.values).number
    if spec.type == Kind.TYPE_INT64 and rng.random() < 0.1:
        return rng.choice([2**31, 2**62, -(2**40)])
    return rng.choice(_NUMBERS[1:] if spec.type == Kind.TYPE_UINT64 else _NUMBERS)


def _branch(name, source):
    node = helper.make_node("Neg", [source], [f"{name}_out"])
    return helper.make_graph([node], name, [], [float_value(f"{name}_out")])


def _with_functions():
    choose = helper.make_node("If", ["c"], ["b"], else_branch=_branch("no", "scaled"))
    choose.attribute.add(name="then_branch", ref_attr_name="yes", type=AttributeProto.GRAPH)
    scale = helper.make_node("LeakyRelu", ["a"], ["scaled"])
    scale.attribute.add(name="alpha", ref_attr_name="slope", type=AttributeProto.FLOAT)
    opsets = [helper.make_opsetid("", models.OPSET), helper.make_opsetid("local", 1)]
    defaults = {"yes": _branch("yes", "scaled"), "spare": _branch("spare", "a"), "slope": 0.5}
    inner = helper.make_function("local", "Inner", ["a", "c"], ["b"], [scale, choose], opsets[:1])
    inner.attribute_proto.extend(helper.make_attribute(*pair) for pair in defaults.items())
    call = helper.make_node("Inner", ["a", "c"], ["b"], domain="local")
    outer = helper.make_function("local", "Outer", ["a", "c"], ["b"], [call], opsets, ["unused"])
    return models.model_of(
        [helper.make_node("Outer", ["x", "flag"], ["y"], domain="local")],
        [float_value("x"), helper.make_tensor_value_info("flag", TensorProto.BOOL, [])],
        [float_value("y")],
        functions=[inner, outer],
        opset_imports=opsets,
    )


def _with_every_tensor():
    arrays = {code: models.random_array(code, (3,)) for code in models.DATA_TYPES}
    typed = [models.typed_tensor(array, f"typed{code}") for code, array in arrays.items()]
    raw = [numpy_helper.from_array(array, f"raw{code}") for code, array in arrays.items()]
    return models.model_of(initializers=typed + raw, ir_version=14)


def rich_models(folder):
    """Return valid models with all that onnx's operator tests lack. Their data is in `folder`."""
    (folder / "weights.bin").write_bytes(bytes(32))
    external = models.external_tensor(np.zeros(4, "f"), "w", "weights.bin", offset=16, length=16)
    coordinates = numpy_helper.from_array(np.array([[0, 1], [1, 0]]))
    sparse = models.model_of(initializers=[external])
    sparse.graph.sparse_initializer.append(
        helper.make_sparse_tensor(models.typed_tensor(np.ones(2, "f")), coordinates, [2, 2])
    )
    return [_with_functions(), _with_every_tensor(), sparse, models.all_fields()]
