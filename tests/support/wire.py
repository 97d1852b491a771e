"""Writes protobuf by hand, for bytes that no ordinary writer makes."""

VARINT, FIXED64, DELIMITED, GROUP_START, GROUP_END, FIXED32 = range(6)
LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:%s\nsize 9\n" % (b"a" * 64)


def varint(value, size=1):
    """Encode a value in at least `size` bytes."""
    value &= (1 << 64) - 1
    size = max(size, -(-value.bit_length() // 7))
    return bytes(value >> 7 * i & 0x7F | (0x80 if i < size - 1 else 0) for i in range(size))


def tag(number, wire_type):
    return varint(number << 3 | wire_type)


def field(number, value):
    """Encode an int as a varint field, and bytes or text as a delimited one."""
    if isinstance(value, int):
        return tag(number, VARINT) + varint(value)
    data = value.encode() if isinstance(value, str) else value
    return tag(number, DELIMITED) + varint(len(data)) + data


def group(number, contents=b""):
    return tag(number, GROUP_START) + contents + tag(number, GROUP_END)


def model_with_graph(graph):
    """Return a model of IR 10 and opset 20 around a graph's bytes."""
    return field(1, 10) + field(7, graph) + field(8, field(2, 20))


def model_with_tensor(tensor):
    """Return a model whose one initializer has these bytes."""
    return model_with_graph(field(5, tensor))


def nested(numbers):
    """Return empty messages, each inside the last, with these field numbers."""
    heads, size = [], 0
    for number in reversed(numbers):
        heads.append(tag(number, DELIMITED) + varint(size))
        size += len(heads[-1])
    return b"".join(reversed(heads))


def nested_graphs(depth):
    """Return a model with `depth` levels of subgraphs below the main graph."""
    return model_with_graph(nested([1, 5, 6] * depth))  # node, attribute, g
