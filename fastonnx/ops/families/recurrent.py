"""RNN, GRU and LSTM."""

from __future__ import annotations

from functools import partial
from typing import Any

from fastonnx._core.shapes.formulas import Dim
from fastonnx._core.shapes.inferrer import Context
from fastonnx.ops.axes import AxisMap
from fastonnx.ops.counting import Sized
from fastonnx.ops.defaults import last_sizes_of, one_of
from fastonnx.ops.definitions import op
from fastonnx.ops.numerics import BOUNDED, WORKS
from fastonnx.ops.operands import chosen, expect, positive
from fastonnx.ops.traits import NO_SIZE_INPUTS, PURE
from fastonnx.ops.weights import weights_at


def recurrent_shapes(gates: int, c: Context) -> list[tuple[Dim, ...]]:
    """Return the shapes of all the hidden states, of the last one, and of the last cell."""
    directions = 1 + (chosen(c, "direction", "forward reverse bidirectional") == "bidirectional")
    is_batch_first = c.attr("layout")
    length, batch, features = c.shape(0, 3)
    if is_batch_first:
        length, batch = batch, length
    hidden = positive(c, "hidden_size") if "hidden_size" in c.attributes else c.shape(2, 3)[2]
    rows = f"{gates}*hidden_size" if gates > 1 else "hidden_size"
    for index, columns, name in (1, features, "features"), (2, hidden, "hidden_size"):
        expect(c, index, (directions, gates * hidden, columns), f"[{directions}, {rows}, {name}]")
    expect(c, 3, (directions, 2 * gates * hidden), f"[{directions}, {2 * gates}*hidden_size]")
    expect(c, 4, (batch,), "[batch]")
    state = (batch, directions, hidden) if is_batch_first else (directions, batch, hidden)
    for index in 5, 6:
        outer = f"batch, {directions}" if is_batch_first else f"{directions}, batch"
        expect(c, index, state, f"[{outer}, hidden_size]")
    expect(c, 7, (directions, 3 * hidden), f"[{directions}, 3*hidden_size]")
    return [(batch, length, *state[1:]) if is_batch_first else (length, *state), state, state]


def recurrent_macs(n: Sized) -> int:
    """Count the products of each step with both weights."""
    return n.rows() * (n.count(1) + n.count(2))


def _recurrent_axes(n: Any) -> AxisMap:
    state = [0] if n.layout else [None, 0]
    steps = [0] if n.layout else [None, None, 0]
    return AxisMap([state, [], [], [], [0], state, state], [steps, state, state])


def _recurrent(op_type: str, gates: int, *activations: str) -> None:
    defaults = {
        "hidden_size": last_sizes_of(2),
        "activations": one_of(activations, activations * 2),
    }
    op(
        op_type,
        PURE | NO_SIZE_INPUTS,
        half=WORKS | BOUNDED,
        macs=recurrent_macs,
        weights=weights_at(1, 2, channel_axis=1),
        prose_defaults=defaults,
        axes=_recurrent_axes,
    )(partial(recurrent_shapes, gates))


_recurrent("RNN", 1, "Tanh")
_recurrent("GRU", 3, "Sigmoid", "Tanh")
_recurrent("LSTM", 4, "Sigmoid", "Tanh", "Tanh")
