"""Makes random models, and writes models in ways that are legal but that no writer uses."""

import struct

import onnx
from google.protobuf.descriptor import FieldDescriptor as Kind

from tests.support import models
from tests.support.wire import DELIMITED, FIXED32, FIXED64, VARINT, field, group, tag, varint

_TEXTS = ["", "a", "b", "Relu", "größe", "名前", "x" * 130, "line\nbreak\0"]
_FLOATS = {Kind.TYPE_FLOAT: ("<f", FIXED32), Kind.TYPE_DOUBLE: ("<d", FIXED64)}


def random_model(rng):
    """Return a model with a random choice of all fields, and readable tensors of any type."""
    model = onnx.ModelProto(graph={"name": "main"})
    _fill(model, rng, depth=0)
    return model


def _fill(message, rng, depth):
    if isinstance(message, onnx.TensorProto):
        shape = [rng.choice([0, 1, 2, 3, 5, 17]) for _ in range(rng.randrange(4))]
        array = models.random_array(rng.choice(models.DATA_TYPES), shape, rng.randrange(99))
        store = rng.choice([models.typed_tensor, onnx.numpy_helper.from_array])
        message.CopyFrom(store(array, rng.choice(_TEXTS)))
        return
    for spec in message.DESCRIPTOR.fields:
        if rng.random() > (0.8 / (1 + depth / 2) if spec.message_type else 0.5):
            continue
        for _ in range(rng.randint(1, 2) if spec.is_repeated else 1):
            target = getattr(message, spec.name)
            if spec.message_type:
                child = target.add() if spec.is_repeated else target
                child.SetInParent()
                _fill(child, rng, depth + 1)
            elif spec.is_repeated:
                target.append(_scalar(spec, rng))
            else:
                setattr(message, spec.name, _scalar(spec, rng))


def _scalar(spec, rng):
    if spec.type == Kind.TYPE_STRING:
        return rng.choice(_TEXTS)
    if spec.type == Kind.TYPE_BYTES:
        return rng.randbytes(rng.randrange(5))
    if spec.type in _FLOATS:
        return rng.choice([0.0, -0.0, 0.1, float("inf"), 3e38])
    if spec.enum_type:
        return rng.choice(spec.enum_type.values).number
    bits = 31 if spec.type == Kind.TYPE_INT32 else 63
    return rng.choice([0, 1, 7, -1, 300, (1 << bits) - 1, -(1 << bits)])


def oddly_encoded(message, rng):
    """Return bytes that protobuf reads as `message`, plus unknown fields."""
    return b"".join(_records(message, rng))


def _records(message, rng):
    """Interleave the fields' records, keeping the order within each field."""
    queues = [_field_records(spec, value, rng) for spec, value in message.ListFields()]
    if rng.random() < 0.3:
        queues.append([_unknown(message.DESCRIPTOR, rng)])
    turns = [queue for queue in queues for _ in queue]
    rng.shuffle(turns)
    return [queue.pop(0) for queue in turns]


def _field_records(spec, value, rng):
    records = []
    if spec.containing_oneof and rng.random() < 0.3:
        # This member, then another, then this one again, which starts afresh.
        other = rng.choice([f for f in spec.containing_oneof.fields if f.number != spec.number])
        records += [_decoy(spec, rng), _decoy(other, rng)]
    if spec.is_repeated:
        if spec.type in (Kind.TYPE_MESSAGE, Kind.TYPE_STRING, Kind.TYPE_BYTES):
            return [_record(spec, entry, rng) for entry in value]
        return _runs(spec, list(value), rng)
    if spec.message_type and rng.random() < 0.4:
        inner = _records(value, rng)
        cut = rng.randint(0, len(inner))
        return records + [_delimited(spec, b"".join(p), rng) for p in (inner[:cut], inner[cut:])]
    if not spec.message_type and rng.random() < 0.2:
        records.append(_decoy(spec, rng))
    records.append(_record(spec, value, rng))
    if spec.enum_type and rng.random() < 0.3:
        records.append(field(spec.number, 99))  # not in the enum, so it leaves the value alone
    return records


def _decoy(spec, rng):
    if spec.message_type:
        return field(spec.number, field(2, b""))
    return _record(spec, _scalar(spec, rng), rng)


def _runs(spec, values, rng):
    records = []
    while values:
        count = rng.choice([0, 1, 3, len(values)])
        if count == 1:
            records.append(_record(spec, values[0], rng))
        else:
            run = b"".join(_number(spec, value, rng) for value in values[:count])
            records.append(_delimited(spec, run, rng))
        del values[:count]
    return records


def _record(spec, value, rng):
    if spec.message_type:
        return _delimited(spec, oddly_encoded(value, rng), rng)
    if isinstance(value, str | bytes):
        return _delimited(spec, value.encode() if isinstance(value, str) else value, rng)
    wire_type = _FLOATS[spec.type][1] if spec.type in _FLOATS else VARINT
    return _padded(spec.number << 3 | wire_type, 5, rng) + _number(spec, value, rng)


def _number(spec, value, rng):
    if spec.type in _FLOATS:
        return struct.pack(_FLOATS[spec.type][0], value)
    if spec.type in (Kind.TYPE_INT32, Kind.TYPE_ENUM) and rng.random() < 0.2:
        value = value & 0xFFFFFFFF | rng.randrange(2) << 32  # only the low 32 bits count
    data = _padded(value, 10, rng)
    if len(data) == 10 and rng.random() < 0.2:
        data = data[:9] + bytes([data[9] | 0x7E])  # of the tenth byte, only the low bit counts
    return data


def _delimited(spec, data, rng):
    return _padded(spec.number << 3 | DELIMITED, 5, rng) + _padded(len(data), 5, rng) + data


def _padded(value, longest, rng):
    return varint(value, rng.randint(1, longest) if rng.random() < 0.15 else 1)


def _unknown(descriptor, rng):
    known = rng.choice(descriptor.fields)
    choices = [
        field(1000, 5),
        field((1 << 29) - 1, b"unknown"),
        tag(31, FIXED32) + bytes(4),
        group(known.number, field(1, "inside") + group(2)),
    ]
    if known.type != Kind.TYPE_DOUBLE:
        choices.append(tag(known.number, FIXED64) + bytes(8))  # the wrong wire type
    return rng.choice(choices)


def mutated(data, rng):
    """Return the bytes with a few of them changed, dropped or added."""
    data = bytearray(data)
    for _ in range(rng.choice([1, 1, 1, 2, 4])):
        at = rng.randrange(len(data))
        byte = rng.choice([0, 0x7F, 0x80, 0xFF, data[at] ^ 1 << rng.randrange(8)])
        data[at : at + rng.choice([1, 1, 1, 1, 0, 2])] = [byte]
    return bytes(data)
