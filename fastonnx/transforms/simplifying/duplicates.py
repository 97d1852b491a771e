"""Keeps one of each set of equal weights, and of equal nodes."""

from collections import defaultdict
from collections.abc import Hashable, Iterator
from hashlib import sha256
from typing import Any

from fastonnx._core.graph.index import Body
from fastonnx._core.memory.buffers import Payload
from fastonnx._core.records.tensor import Tensor
from fastonnx.diagnostics import OnnxError
from fastonnx.ops.definitions import traits_of
from fastonnx.ops.traits import PURE
from fastonnx.rewriting.rewriter import Rewriter
from fastonnx.transforms.simplifying.folded_tensors import is_computed
from fastonnx.transforms.simplifying.state import PassState

_FIRST_PIECE, _LARGEST_PIECE = 256, 4 << 20


def run(rewriter: Rewriter, state: PassState) -> int:
    """Merge weights first, since that makes their readers equal."""
    nodes = rewriter.walk()[1]
    return _merge_weights(rewriter, state) + _merge_nodes(rewriter, nodes)


def _merge_weights(rewriter: Rewriter, state: PassState) -> int:
    editor, changes, values = rewriter.editor, 0, rewriter.stored_values()
    if state.distinct.issuperset(values):
        return 0
    alike: dict[Hashable, dict[int, Tensor]] = defaultdict(dict)
    for value in values:
        if (tensor := rewriter.constant(value)) is not None and value not in rewriter.pinned:
            alike[tensor.dtype, tensor.shape][value] = tensor
    compared, state.distinct = state.distinct, set(values)
    for tensors in alike.values():
        for equal in () if compared.issuperset(tensors) else _equal_sets(state, tensors):
            equal.sort(key=lambda value: editor.owner(value).depth)
            state.distinct.difference_update(equal[1:])
            changes += _read_outermost(rewriter, equal)
    return changes


def _read_outermost(rewriter: Rewriter, equal: list[int]) -> int:
    """Have each reader of equal weights read the outermost one that it sees. Those come first."""
    editor, changes = rewriter.editor, 0
    kept: dict[Body | None, int] = {}
    for value in equal:
        body: Body | None = editor.owner(value)
        while body is not None and body not in kept:
            body = body.parent
        if body is None:
            kept[editor.owner(value)] = value
        else:
            changes += rewriter.replace_reads(value, kept[body])
    return changes


def _equal_sets(state: PassState, tensors: dict[int, Tensor]) -> Iterator[list[int]]:
    """Yield each set of equal tensors. Comparing ever larger pieces reads few to their end."""
    first = next(iter(tensors.values()))
    if len(tensors) < 2 or not first.dtype.bitwidth:
        return
    size = first.nbytes
    places: dict[int, Payload] = {}
    pending = [(list(tensors), 0)]
    for values, start in pending:
        if start >= size and start:
            yield values
            continue
        length = min(max(15 * start, _FIRST_PIECE), _LARGEST_PIECE, size - start)
        digests, parts = state.digests.setdefault(start, {}), defaultdict(list)
        for value in values:
            if value not in digests:
                digests[value] = _digest(tensors, places, value, start, length)
            parts[digests[value]].append(value)
        parts.pop(None, None)
        pending += [(part, start + max(length, 1)) for part in parts.values() if len(part) > 1]


def _digest(
    tensors: dict[int, Tensor], places: dict[int, Payload], value: int, start: int, length: int
) -> bytes | None:
    """Return None for a tensor that has no data to read, or that would have to be computed."""
    try:
        place = places.get(value) or tensors[value]._payload()
        if start:  # one that is stored as a list is decoded whole, so few are held
            places[value] = place
        if is_computed(place):
            return None
        data = Payload(place.source, place.offset + start, length).open()
    except OnnxError:
        return None
    return sha256(data).digest() if start else bytes(data)


def _merge_nodes(rewriter: Rewriter, nodes: list[int]) -> int:
    editor, changes = rewriter.editor, 0
    by_attributes: dict[Hashable, int] = {}
    repeated: set[int] = set()
    for first, node in rewriter.repeats(nodes):
        operator = editor.operator(node)
        if (
            not traits_of(operator.id) & PURE
            or editor.subgraphs(node)
            or not rewriter.is_rewritable(node)
        ):
            continue
        if first not in repeated and rewriter.is_rewritable(first) and not editor.subgraphs(first):
            by_attributes[first, _signature(rewriter, first)] = first
        repeated.add(first)
        whole = first, _signature(rewriter, node)
        twin = by_attributes.get(whole)
        outputs = [] if twin is None else editor.outputs(twin)
        if any(outputs) and rewriter.is_visible(max(outputs), editor.body(node)):
            # An Identity is left only where an output needs one of its own.
            changes += operator.id != "Identity" and rewriter.replace_node(node, outputs)
        else:
            by_attributes[whole] = node
    return changes


def _signature(rewriter: Rewriter, node: int) -> Hashable:
    attributes = frozenset(
        (name, _exact(value)) for name, value in rewriter.attributes(node).items()
    )
    return attributes, tuple(map(bool, rewriter.editor.outputs(node)))


def _exact(value: Any) -> Hashable:
    """Return what tells an attribute's value from others, and -0.0 from 0.0."""
    if isinstance(value, tuple):
        return tuple(map(_exact, value))
    if isinstance(value, Tensor) and value.dtype.bitwidth and value.nbytes <= _FIRST_PIECE:
        try:
            return value.dtype, value.shape, value.tobytes()
        except OnnxError:
            return object()
    if isinstance(value, float):
        return value.hex()
    return value if isinstance(value, int | str | bytes) else object()
