"""If, Loop and Scan."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from fastonnx._core.graph.index import Body
from fastonnx._core.schema.dtypes import DataType
from fastonnx._core.shapes.findings import Branches, Unknown
from fastonnx._core.shapes.formulas import FRESH, Dim, Formula, product
from fastonnx._core.shapes.inferrer import Context, Fact
from fastonnx.diagnostics import Code
from fastonnx.ops.axes import Port, Ports
from fastonnx.ops.definitions import op
from fastonnx.ops.numerics import FOLLOWS
from fastonnx.ops.relations import inherit_marks, joined, mapped, plain
from fastonnx.ops.traits import CONTROL_FLOW, NO_SIZE_INPUTS


def subgraph(c: Context, name: str) -> Body:
    """Return the body that an attribute holds."""
    graph = c.attr(name)
    for body in c.inferrer.index.subgraphs(c.node):
        if body.record is graph:
            return body
    raise Unknown(f"the graph {name} is missing, or is given by the function's caller")


@contextmanager
def may_not_run(c: Context, holds: bool = True) -> Iterator[None]:
    """Have contradictions count as warnings meanwhile."""
    c.inferrer.optional_depth += holds
    try:
        yield
    finally:
        c.inferrer.optional_depth -= holds


def without_local_symbols(c: Context, fact: Fact, first: int) -> Fact:
    """Return a fact with None for each size that has a fresh symbol from atom `first` on."""
    atoms = c.inferrer.algebra.atoms

    def outer(dim: Formula) -> Formula | None:
        return None if any(n >= first and atoms[n].kind == FRESH for n in dim.symbols) else dim

    return mapped(fact, outer)


def _require_count(c: Context, body: Body, what: str, count: int) -> None:
    actual = len(body.inputs if what == "inputs" else body.outputs)
    if actual != count:
        raise c.fail(f"its graph has {actual} {what}, and must have {count}")


def _require_one_type(c: Context, a: Fact, b: Fact, what: str) -> None:
    names = [(x.item if x.kind == "optional" and x.item else x).type_name() for x in (a, b)]
    if None not in names and names[0] != names[1] and not (a.hinted or b.hinted):
        raise c.fail(f"{what}: {names[0]} and {names[1]}", Code.TYPE_MISMATCH)


def _can_run(c: Context, branch: Body, noted: int) -> bool:
    """Return whether a branch is free of nodes that always fail. Its findings start at `noted`."""
    index, call = c.inferrer.index, id(c.inferrer.arguments)
    inner = (
        c.inferrer.branches.get((node, call))
        for node in index.control_flow_nodes(index.nodes(branch))
    )
    return not any(
        finding.code is Code.SHAPE_MISMATCH
        and finding.node >= 0
        and index.body(finding.node) is branch
        for finding in c.inferrer.findings[noted:]
    ) and all(branches is None or branches.live for branches in inner)


def _if_ports(n: Any) -> Ports:
    return Ports([], [Port(at, at) for at in range(len(n.results))])


@op("If", CONTROL_FLOW, half=FOLLOWS, size_inputs="cond", axes=_if_ports)
def _if(c: Context) -> list[Fact]:
    if (shape := c[0].shape) is not None and c.known.differ(product(shape), 1):
        raise c.fail("its condition {0} must have one element")
    c.inferrer.branches.pop((c.node, id(c.inferrer.arguments)), None)
    taken, results, live, is_guard = c.scalar(0), [], {}, False
    for name, condition in ("then_branch", 1), ("else_branch", 0):
        body = subgraph(c, name)
        _require_count(c, body, "outputs", c.output_count)
        if any(c.inferrer.index.weight(value) is None for value, _ in body.inputs.values()):
            _require_count(c, body, "inputs", 0)
        noted = len(c.inferrer.findings)
        with may_not_run(c, taken != condition or c[0].hinted):
            results.append(c.inferrer.run(body, ()))
        if taken == 1 - condition:  # exporters guard a node that cannot run in just this way
            is_guard = any(f.code and f.node >= 0 for f in c.inferrer.findings[noted:])
            del c.inferrer.findings[noted:]
        elif _can_run(c, body, noted):
            live[body] = results[-1]
    c.inferrer.branches[c.node, id(c.inferrer.arguments)] = Branches(
        list(live), is_guard and not c[0].hinted
    )
    for i, (a, b) in enumerate(zip(*results, strict=True)):
        _require_one_type(c, a, b, f"its branches give output {i} two types")
    if taken in (0, 1):
        inherit_marks(c, results[1 - taken])
        return results[1 - taken]
    inherit_marks(c, results[0] + results[1])
    if len(live) == 1:  # a run that succeeds has taken this branch
        return live.popitem()[1]
    outputs = [joined(a, b) for a, b in zip(*results, strict=True)]
    if any(
        f.shape is None and a.shape is not None and b.shape is not None
        for f, a, b in zip(outputs, *results, strict=True)
    ):
        c.reason = "its branches give an output two ranks"
    elif any(None in (fact.shape or ()) for fact in outputs):
        c.reason = "its branches give an output two sizes"
    return outputs


def _iterate(
    c: Context, body: Body, before: Sequence[Fact], state: list[Fact], after: Sequence[Fact] = ()
) -> tuple[list[Fact], list[Fact]]:
    """Find what holds of a body's state in every pass, and return that and the body's results.

    The body takes `before`, the state and `after`, and gives the next state first. Each round
    forgets the sizes that it finds to change, so the last one has assumed nothing false.

    An inner loop is inferred again in each round of an outer one. It then starts without what it
    forgot before, or else the rounds would double with each level.
    """
    inferrer, outer_states = c.inferrer, c.inferrer.loop_states
    states = inferrer.loop_states = {} if outer_states is None else outer_states
    key = body, id(inferrer.arguments)
    try:
        if key in states:
            earlier, known, _ = states[key]
            state = [_no_more_than(*pair) for pair in zip(state, earlier, strict=True)]
            c.known = c.known.marked(hinted=known.hinted, behind_unknown=known.behind_unknown)
        state, results = _rounds(c, body, before, state, after)
        # The arguments are held so that no other object gets their id.
        states[key] = state, c.known, inferrer.arguments
        return state, results
    finally:
        inferrer.loop_states = outer_states


def _no_more_than(fact: Fact, earlier: Fact) -> Fact:
    """Return a fact without the rank, the sizes and the elements that an earlier one lacks."""
    if fact.kind != earlier.kind:
        return fact if earlier.kind else earlier
    shape = None if earlier.shape is None else fact.shape
    if shape and earlier.shape and len(shape) == len(earlier.shape):
        shape = tuple(None if b is None else a for a, b in zip(shape, earlier.shape, strict=True))
    contents = fact.contents() if earlier.has_contents and shape == fact.shape else None
    item = fact.item and earlier.item and _no_more_than(fact.item, earlier.item)
    if fact.kind == "seq" and fact.shape == (0,):  # an empty one says nothing of entries
        item = earlier.item
    return Fact(fact.dtype, shape, contents, kind=fact.kind, item=item)


def _rounds(
    c: Context, body: Body, before: Sequence[Fact], state: list[Fact], after: Sequence[Fact]
) -> tuple[list[Fact], list[Fact]]:
    inferrer = c.inferrer
    first, noted = len(inferrer.algebra.atoms), len(inferrer.findings)
    while True:
        # A node that fails in an early pass takes its outputs' sizes, and the evidence, with it.
        inferrer.findings[noted:] = [
            finding
            for finding in inferrer.findings[noted:]
            if finding.code and finding.node >= 0 and inferrer.index.body(finding.node) is body
        ]
        noted = len(inferrer.findings)
        given = [inferrer.settled(_with_fresh_sizes(c, fact), c.known) for fact in state]
        results = inferrer.run(body, [*before, *given, *after])
        outer = [without_local_symbols(c, fact, first) for fact in results]
        for i, (a, b) in enumerate(zip(given, results, strict=False)):
            _require_one_type(c, a, b, f"its carried value {i} changes type")
        wider = [joined(old, _held_like(old, new)) for old, new in zip(state, outer, strict=False)]
        known = c.known
        inherit_marks(c, results)
        if c.known is known and all(
            inferrer.settled(a, known) is inferrer.settled(b, known)
            for a, b in zip(state, wider, strict=True)
        ):
            return state, outer
        state = wider


def _held_like(old: Fact, new: Fact) -> Fact:
    """A body may take an optional and give a plain value for it."""
    is_unwrapped = old.kind == "optional" and new.kind not in ("", "optional")
    return Fact(kind="optional", item=new) if is_unwrapped else new


def _with_fresh_sizes(c: Context, fact: Fact) -> Fact:
    if None not in (fact.shape or ()):
        return fact
    shape = [c.inferrer.algebra.fresh() if size is None else size for size in fact.shape or ()]
    return Fact(fact.dtype, shape, kind=fact.kind, item=fact.item)


def _stacked(fact: Fact, axis: int, length: Dim | None) -> Fact:
    if fact.shape is None:
        return Fact(fact.dtype)
    return Fact(fact.dtype, (*fact.shape[:axis], length, *fact.shape[axis:]))


def _as_declared(c: Context, fact: Fact, info: Any) -> Fact:
    """Keep of a pass's result what also holds of no pass at all.

    onnxruntime then makes each size 0 that is free, or that the body declares as free. If the body
    declares no shape, the stacked result may have just one axis.
    """
    stated = None if info is None else c.inferrer.stated(info).shape
    if fact.shape == () and not stated:
        return fact
    if fact.shape is None or stated is None or len(stated) != len(fact.shape):
        c.reason = "with no pass, onnxruntime stacks only what the body declares"
        return Fact(fact.dtype)
    return Fact(
        fact.dtype, [a if a == b else None for a, b in zip(fact.shape, stated, strict=True)]
    )


def _loop_ports(n: Any) -> Ports:
    carried = max(len(n.inputs) - 2, 0)
    states = [Port(at, at + 1, fed_back=at + 2) for at in range(carried)]
    stacks = [Port(at, at + 1, stacked=0) for at in range(carried, len(n.results))]
    return Ports([Port(at + 2, at + 2) for at in range(carried)], states + stacks)


@op("Loop", CONTROL_FLOW | NO_SIZE_INPUTS, half=FOLLOWS, axes=_loop_ports)
def _loop(c: Context) -> list[Fact]:
    inferrer, body, carried = c.inferrer, subgraph(c, "body"), max(len(c) - 2, 0)
    _require_count(c, body, "inputs", carried + 2)
    if len(body.outputs) <= max(carried, c.output_count):
        _require_count(c, body, "outputs", max(carried, c.output_count) + 1)
    # onnxruntime gives the counter and the condition the one axis that a body may declare.
    infos = [info for _, info in body.inputs.values()]
    shapes = [
        (1,) if info and len(inferrer.stated(info).shape or ()) == 1 else () for info in infos[:2]
    ]
    counter = inferrer.settled(Fact(DataType.INT64, shapes[0]), c.known)
    starts = c.scalar(1) if c.has(1) else 1
    state = [Fact(DataType.BOOL, shapes[1], (1,))] + [plain(c[i]) for i in range(2, len(c))]
    with may_not_run(c):
        state, results = _iterate(c, body, [counter], state)
    limit, count = c.scalar(0), None
    if limit is not None and starts == 1 and results[0].contents() == (1,):
        count = c.known.maximum(limit, 0)
    runs = starts == 1 and (not c.has(0) or (limit is not None and c.known.at_least(limit, 1)))
    if count is None and len(results) > carried + 1:
        count = c.fresh("the number of passes depends on the data")
    c.reason = c.reason or ("a size changes from pass to pass" if _has_unknown(state) else None)
    finals = [
        last if runs else held if held.kind == last.kind else held.item or held
        for held, last in zip(state[1:], results[1:], strict=False)
    ]
    return finals + [
        _stacked(fact if runs else _as_declared(c, fact, info), 0, count)
        for fact, info in [*zip(results, body.outputs.values(), strict=True)][carried + 1 :]
    ]


def _has_unknown(facts: Sequence[Fact]) -> bool:
    return any(None in (fact.shape or ()) for fact in facts)


def _scan_ports(n: Any) -> Ports:
    if n.version < 9:
        raise Unknown("before opset 9, it has a batch of its own")
    carried = len(n.inputs) - n.num_scan_inputs

    def stacks(axes: Sequence[int] | None, count: int) -> list[Port]:
        return [Port(at, at, axis) for at, axis in enumerate(axes or [0] * count, carried)]

    inputs = [Port(at, at) for at in range(carried)]
    outputs = [Port(at, at, fed_back=at) for at in range(carried)]
    return Ports(
        inputs + stacks(n.scan_input_axes, n.num_scan_inputs),
        outputs + stacks(n.scan_output_axes, len(n.results) - carried),
    )


@op("Scan", CONTROL_FLOW | NO_SIZE_INPUTS, half=FOLLOWS, axes=_scan_ports)
def _scan(c: Context) -> list[Fact]:
    inferrer, body, scanned = c.inferrer, subgraph(c, "body"), c.attr("num_scan_inputs")
    batched = c.version < 9  # each value had a batch axis, and an input of lengths came first
    inputs = range(batched, len(c))
    carried = len(inputs) - scanned
    if not 0 <= carried < len(inputs) or c.output_count < carried:
        raise c.fail(f"num_scan_inputs is {scanned}, which does not fit its inputs and outputs")
    _require_count(c, body, "inputs", len(inputs))
    _require_count(c, body, "outputs", c.output_count)
    axes = c.attr("scan_input_axes") or [0] * scanned
    out_axes = c.attr("scan_output_axes") or [0] * (c.output_count - carried)
    if len(axes) != scanned or len(out_axes) != c.output_count - carried:
        raise c.fail("it must have one scan axis for each scanned input and output")
    facts: list[Fact] = []
    length: Any = None
    batch: Any = None
    for position, i in enumerate(inputs):
        shape = None if c[i].shape is None else list(c.shape(i))
        if shape is not None and batched:
            batch = shape.pop(c.axis(0, len(shape), i))
        if shape is not None and position >= carried:
            size = shape.pop(c.axis(axes[position - carried], len(shape), i))
            message = f"{{{i}}} is scanned for another length than the inputs before it"
            length = size if length is None else c.equal(length, size, message)
        facts.append(Fact(c[i].dtype, shape))
    with may_not_run(c):
        slices = [inferrer.settled(fact, c.known) for fact in facts[carried:]]
        state, results = _iterate(c, body, (), facts[:carried], slices)
    if _has_unknown(state):
        c.reason = "a size changes from pass to pass"
    may_be_empty = batched and (length is None or not c.known.at_least(length, 1))
    for axis, fact in zip(out_axes, results[carried:], strict=True):
        at = 0 if fact.shape is None else c.axis(axis, len(fact.shape) + 1)
        state.append(_stacked(mapped(fact, lambda _: None) if may_be_empty else fact, at, length))
    return [_stacked(fact, 0, batch) for fact in state] if batched else state
