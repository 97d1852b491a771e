"""Puts what inference has proved in the place of the arithmetic that works out sizes."""

from collections.abc import Hashable
from functools import partial
from struct import pack
from typing import Any

from fastonnx._core.records.tensor import Tensor
from fastonnx._core.schema.dtypes import DataType
from fastonnx._core.shapes.formulas import product
from fastonnx.ops.elements import MAX_ELEMENTS, RANGES
from fastonnx.rewriting.rewriter import Rewriter
from fastonnx.rewriting.rules import Rule, apply_rules, rule
from fastonnx.rewriting.values import RuleNode, Value, integer_tensor
from fastonnx.transforms.simplifying.state import PassState

_CODES = {8: "b", 16: "h", 32: "i", 64: "q"}


def reshape_target(source: Value, result: Value, free: int = -1) -> list[int] | None:
    """Return a constant shape that makes `result` of `source`, without `allowzero`, or None.

    Args:
        free: An axis that is known to follow from the others, since it was given as -1.
    """
    old, new = source.shape, result.shape
    if new is None:
        return None
    target = []
    for axis, size in enumerate(new):
        if type(size) is int and size > 0:
            target.append(size)
        else:
            target.append(0 if old is not None and old[axis : axis + 1] == (size,) else -1)
    if -1 not in target:
        return target
    at = target.index(-1)
    others = new[:at] + new[at + 1 :]
    if target.count(-1) > 1 or old is None:
        return None
    if at == free:
        return target
    is_safe = all(result.fact.known.at_least(size, 1) for size in others)
    # If the quotient were another formula, the model would be harder to infer than it was.
    return target if is_safe and product(old) // product(others) == new[at] else None


def _sizes(rewriter: Rewriter, node: int) -> tuple[Any, ...] | None:
    """Return the elements of a node's one output, if that is a small tensor of known sizes."""
    outputs = rewriter.editor.outputs(node)
    fact = rewriter.fact(outputs[0]) if len(outputs) == 1 else rewriter.facts.unknown
    if not fact.has_contents or fact.dtype not in RANGES or fact.kind != "tensor":
        return None
    if product(fact.shape or ()) > MAX_ELEMENTS:  # type: ignore[operator]
        return None
    sizes = fact.contents()
    return sizes if sizes is not None and None not in sizes else None


def _store_sizes(rewriter: Rewriter, node: int) -> bool:
    """Store sizes that are the same in every run. `fold` takes what follows from constants."""
    editor, sizes = rewriter.editor, _sizes(rewriter, node)
    if sizes is None or not all(type(size) is int for size in sizes):
        return False
    if editor.operator(node).id != "Shape" and all(
        rewriter.constant(value) is not None for value in editor.reads(node)
    ):
        return False
    fact = rewriter.fact(editor.outputs(node)[0])
    dtype = DataType(fact.dtype)
    code = _CODES[dtype.bitwidth] if RANGES[dtype][0] else _CODES[dtype.bitwidth].upper()
    data = pack(f"<{len(sizes)}{code}", *sizes)
    rewriter.replace_with_constants(node, [Tensor.from_bytes(data, dtype, fact.shape or ())])
    return True


def _is_computed(sizes: Value | None) -> bool:
    return sizes is not None and sizes.constant is None and sizes.integers is None


def _constant_reshape(stored: dict[Hashable, Value], n: RuleNode) -> bool:
    """Repeated layers need the same shapes, so `stored` keeps those that this pass has added."""
    if not _is_computed(sizes := n.input_at(1)):
        return False
    given = sizes.fact.contents() or ()
    target = reshape_target(n.data, n.result, given.index(-1) if -1 in given else -1)
    if target is None:
        return False
    editor = n.rewriter.editor
    key = editor.body(n.id), *target
    if key not in stored or not stored[key].is_read:
        stored[key] = n.store(integer_tensor(target), "shape")
    if editor.attributes(n.id):  # `allowzero` must go
        return n.rewrite("Reshape", n.data, stored[key])
    return n.update(shape=stored[key])


@rule("Expand")
def _constant_expand(n: RuleNode) -> bool:
    """An axis that keeps its size needs only a 1."""
    old, new = n.input.shape, n.result.shape
    if old is None or new is None or not _is_computed(n.shape):
        return False
    padded = (1,) * (len(new) - len(old)) + old
    target = [1 if before == after else after for before, after in zip(padded, new, strict=True)]
    return all(type(size) is int for size in target) and n.update(shape=target)


@rule("CastLike")
def _known_cast(n: RuleNode) -> bool:
    operands = n.operands
    dtype = operands.pop("target_type").dtype
    return bool(dtype) and n.rewrite("Cast", **operands, to=dtype)


# This one is tried at thousands of nodes of any operator, so it goes without a view of each.
_SIZES = Rule(None, lambda rewriter: partial(_store_sizes, rewriter))


def run(rewriter: Rewriter, state: PassState) -> int:
    """Go backwards, so that no constant is made for a value that is about to be dropped."""
    editor, nodes = rewriter.editor, rewriter.walk()[1]
    shaped = [rule("Reshape")(partial(_constant_reshape, {})), _constant_expand, _known_cast]
    facts = enumerate(rewriter.facts.found_facts())
    wanted = {editor.producer(v) for v, f in facts if f and f.has_contents and f.dtype in RANGES}
    wanted.difference_update(rewriter.of_kinds(nodes, ("Constant",)))
    wanted.update(rewriter.of_kinds(nodes, [root for own in shaped for root in own.roots or ()]))
    nodes = list(filter(wanted.__contains__, nodes))
    changes = apply_rules(rewriter, [_SIZES, *shaped], nodes[::-1])
    return changes + _merge_equal_sizes(rewriter, nodes)


def _merge_equal_sizes(rewriter: Rewriter, nodes: list[int]) -> int:
    """Of the values that hold the same formulas, keep the first."""
    editor, changes = rewriter.editor, 0
    first: dict[Hashable, int] = {}
    for node in filter(rewriter.is_rewritable, nodes):
        sizes = _sizes(rewriter, node)
        if sizes is None or all(type(size) is int for size in sizes):
            continue
        (value,) = editor.outputs(node)
        key = rewriter.dtype(value), rewriter.shape(value), sizes
        if key in first and rewriter.is_visible(first[key], editor.body(node)):
            changes += rewriter.replace_node(node, [first[key]])
        else:
            first[key] = value
    return changes
