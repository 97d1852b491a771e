"""Puts what inference has proved in the place of the arithmetic that works out sizes."""

from collections.abc import Hashable
from struct import pack
from typing import Any

from fastonnx._core.records.tensor import Tensor
from fastonnx._core.schema.dtypes import DataType
from fastonnx._core.shapes.formulas import product
from fastonnx.ops.elements import MAX_ELEMENTS, RANGES
from fastonnx.transforms.simplifying.workbench import Workbench

_CODES = {8: "b", 16: "h", 32: "i", 64: "q"}


def run(bench: Workbench) -> int:
    """Go backwards first, so that no constant is made for a value that is about to be dropped."""
    editor, changes = bench.editor, 0
    nodes = bench.walk()[1]
    wanted = bench.holders_of_sizes().difference(bench.of_kinds(nodes, ("Constant",)))
    nodes = list(filter(wanted.union(bench.of_kinds(nodes, _RULES)).__contains__, nodes))
    for node in reversed(nodes):
        if editor.is_removed(node):
            continue
        rule = _RULES.get(editor.operator(node).id)
        if _fix(bench, node) or (rule and bench.is_plain(node) and rule(bench, node)):
            changes += 1
            bench.sweep()
    return changes + _merge_equal_sizes(bench, nodes)


def reshape_target(bench: Workbench, source: int, result: int, free: int = -1) -> list[int] | None:
    """Return a constant shape that makes `result` of `source`, without `allowzero`, or None.

    Args:
        free: An axis that is known to follow from the others, since it was given as -1.
    """
    old, new = bench.shape(source), bench.shape(result)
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
    is_safe = all(bench.fact(result).known.at_least(size, 1) for size in others)
    # If the quotient were another formula, the model would be harder to infer than it was.
    return target if is_safe and product(old) // product(others) == new[at] else None


def _contents(bench: Workbench, node: int) -> tuple[Any, ...] | None:
    """Return the elements of a node's one output, if that is a small tensor of sizes."""
    outputs = bench.editor.outputs(node)
    fact = bench.fact(outputs[0]) if len(outputs) == 1 else bench.facts.unknown
    if not fact.has_contents or fact.dtype not in RANGES or fact.kind != "tensor":
        return None
    if product(fact.shape or ()) > MAX_ELEMENTS:  # type: ignore[operator]
        return None
    found = fact.contents()
    return found if found is not None and None not in found and bench.is_plain(node) else None


def _fix(bench: Workbench, node: int) -> bool:
    """What follows from constants alone is left to `fold`."""
    editor, found = bench.editor, _contents(bench, node)
    if found is None or not all(type(element) is int for element in found):
        return False
    if editor.operator(node).id != "Shape" and all(
        bench.constant(value) is not None for value in editor.reads(node)
    ):
        return False
    fact = bench.fact(editor.outputs(node)[0])
    dtype = DataType(fact.dtype)
    code = _CODES[dtype.bitwidth] if RANGES[dtype][0] else _CODES[dtype.bitwidth].upper()
    data = pack(f"<{len(found)}{code}", *found)
    bench.fix(node, [Tensor.from_bytes(data, dtype, fact.shape or ())])
    return True


def _reshape(bench: Workbench, node: int) -> bool:
    editor = bench.editor
    if bench.version(node) < 5:
        return False
    (source, sizes), (result,) = editor.inputs(node), editor.outputs(node)
    if bench.constant(sizes) is not None or bench.integers(sizes) is not None:
        return False
    given = bench.fact(sizes).contents() or ()
    target = reshape_target(bench, source, result, given.index(-1) if -1 in given else -1)
    if target is None:
        return False
    bench.rewrite(node, "Reshape", [source, bench.add_integers(node, "shape", target)], {})
    return True


def _expand(bench: Workbench, node: int) -> bool:
    """An axis that keeps its size needs only a 1."""
    editor = bench.editor
    (source, sizes), (result,) = editor.inputs(node), editor.outputs(node)
    old, new = bench.shape(source), bench.shape(result)
    if old is None or new is None or bench.integers(sizes) is not None:
        return False
    padded = (1,) * (len(new) - len(old)) + old
    target = [1 if before == after else after for before, after in zip(padded, new, strict=True)]
    if bench.constant(sizes) is not None or not all(type(size) is int for size in target):
        return False
    editor.set_input(node, 1, bench.add_integers(node, "shape", target))
    return True


def _cast_like(bench: Workbench, node: int) -> bool:
    source, model = bench.editor.inputs(node)
    if dtype := bench.dtype(model):
        attributes = {**bench.editor.record(node).attributes, "to": dtype}
        bench.rewrite(node, "Cast", [source], attributes)
    return bool(dtype)


_RULES = {"Reshape": _reshape, "Expand": _expand, "CastLike": _cast_like}


def _merge_equal_sizes(bench: Workbench, nodes: list[int]) -> int:
    """Of the values that hold the same formulas, keep the first."""
    editor, changes = bench.editor, 0
    first: dict[Hashable, int] = {}
    for node in nodes:
        found = None if editor.is_removed(node) else _contents(bench, node)
        if found is None or all(type(element) is int for element in found):
            continue
        (value,) = editor.outputs(node)
        key = bench.dtype(value), bench.shape(value), found
        if key in first and bench.is_visible(first[key], editor.body(node)):
            changes += bench.forward(node, [first[key]])
        else:
            first[key] = value
    return changes
