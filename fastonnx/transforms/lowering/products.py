"""Matrix products, convolutions and Einsum."""

from collections.abc import Sequence
from typing import Any

from fastonnx.ops.definitions import MICROSOFT
from fastonnx.ops.families.algebra import einsum_labels
from fastonnx.rewriting.writer import Term, TermNode, Writer, require
from fastonnx.transforms.lowering.shaping import size_of
from fastonnx.transforms.lowering.ways import Outputs, lowers

# The attributes that onnxruntime's parameters of a fused activation stand for.
_ACTIVATIONS = {
    **dict.fromkeys(["Relu", "Sigmoid", "Tanh", "Softplus", "Softsign", "HardSwish"], ()),
    **dict.fromkeys(["LeakyRelu", "Elu", "ThresholdedRelu"], ("alpha",)),
    "HardSigmoid": ("alpha", "beta"),
    "Clip": ("min", "max"),
}

_Labelled = tuple[Term, list[str]]


def _activated(x: Term, activation: str | None, parameters: Sequence[float | None]) -> Term:
    if not activation:
        return x
    names = _ACTIVATIONS.get(activation)
    is_known = names is not None and None not in (*parameters, None, None)[: len(names)]
    require(is_known, f"its activation {activation!r} is unknown, or lacks a parameter")
    return x.op.write(activation, x, **dict(zip(names or (), parameters, strict=False)))


@lowers("Gemm")
def _gemm(n: TermNode, op: Writer) -> Any:
    a, b = n.A, n.B.transpose(1, 0) if n.transB else n.B
    rank = a.rank if n.transA and n.version >= 29 else 2  # until then, it was a matrix
    a = a.transpose(*range(rank - 2), rank - 1, rank - 2) if n.transA and rank > 1 else a
    return (a @ b).times(n.alpha).plus(n.C.times(n.beta) if n.C and n.beta else None)


@lowers("MatMul")
def _matmul_as_gemm(n: TermNode, op: Writer) -> Term:
    a, b = n.A, n.B
    require(a.rank and b.rank == 2, "its second input is not a matrix")
    if a.rank == 2:
        return op.Gemm(a, b)
    require(0 not in a.dims + b.dims, "an input is empty")  # Reshape takes a 0 for another size
    leading = [a.size(axis) for axis in range(a.rank - 1)]
    if sum(isinstance(size, Term) for size in leading) == 1:
        leading = [-1 if isinstance(size, Term) else size for size in leading]
    return op.Gemm(a.reshape(-1, b.size(0)), b).reshape(*leading, b.size(1))


@lowers("MatMul")
def _matmul_as_conv(n: TermNode, op: Writer) -> Term:
    a, b = n.A, n.B
    require(a.rank and b.rank == 2 and b.constant is not None, "its second input is no weight")
    require(0 not in a.dims + b.dims, "an input is empty")
    rows, columns = b.dims
    y = op.Conv(a.reshape(-1, rows, 1, 1), b.transpose(1, 0).reshape(columns, rows, 1, 1))
    return y.reshape(*(a.size(axis) for axis in range(a.rank - 1)), columns)


@lowers(f"{MICROSOFT}::FusedMatMul")
def _fused_matmul(n: TermNode, op: Writer) -> Term:
    def arranged(name: str) -> Term:
        x: Term = getattr(n, name)
        swaps, moves = n.attributes[f"trans{name}"], n.attributes.get(f"transBatch{name}")
        if not (swaps or moves) or x.rank < 2:
            return x
        *batch, rows, columns = (*range(1, x.rank - 1), 0, x.rank - 1) if moves else range(x.rank)
        return x.transpose(*batch, *((columns, rows) if swaps else (rows, columns)))

    return (arranged("A") @ arranged("B")).times(n.alpha)


@lowers(f"{MICROSOFT}::FusedGemm")
def _fused_gemm(n: TermNode, op: Writer) -> Term:
    y = op.Gemm(*n.inputs, alpha=n.alpha, beta=n.beta, transA=n.transA, transB=n.transB)
    return _activated(y, n.activation, (n.activation_alpha, n.activation_beta))


@lowers(f"{MICROSOFT}::FusedConv")
def _fused_conv(n: TermNode, op: Writer) -> Term:
    window = {name: v for name, v in n.attributes.items() if not name.startswith("activation")}
    y = op.Conv(n.X, n.W, n.B, **window).plus(n.Z)
    return _activated(y, n.activation, n.activation_params or ())


@lowers("GroupedMatMul")
def _grouped_matmul(n: TermNode, op: Writer) -> Term:
    """Every group is applied to every row. Gathering a matrix for each row would take far more."""
    products = n.input @ (n.weights.transpose(0, 2, 1) if n.transB else n.weights)
    count, groups = n.input.size(0), n.group_indices
    places = groups * op.term(count).cast(groups.type)
    places += op.count_to(count).unsqueeze(1).cast(groups.type)
    y = op.Gather(op.Flatten(products, axis=2), places)
    return y.plus(n.bias and op.Gather(n.bias, groups))


@lowers("CausalConvWithState")
def _causal_conv(n: TermNode, op: Writer) -> Outputs:
    require(n.activation in ("none", "silu", "swish"), f"its activation is {n.activation!r}")
    x, dilation = n.input, n.dilation or 1
    history = (n.weight.fixed(2) - 1) * dilation
    samples = op.Concat(n.past_state, x, axis=2) if n.past_state else x.padded(2, 0, history)
    # One more sample keeps the convolution valid when the input is empty.
    y = op.Conv(
        samples, n.weight, n.bias, group=n.weight.fixed(0), dilations=[dilation], pads=[0, 1]
    )
    y = y.slice(2, 0, -1)
    return y if n.activation == "none" else y * op.Sigmoid(y), samples.slice(2, x.size(2))


def _arranged(x: Term, labels: list[str], order: Sequence[str]) -> Term:
    """Put the axes in an order, with one of size 1 for each label that the tensor lacks."""
    x = x.transpose(*(labels.index(label) for label in order if label in labels))
    return x.unsqueeze(*(axis for axis, label in enumerate(order) if label not in labels))


def _reduced(x: Term, labels: list[str], needed: set[str]) -> _Labelled:
    """Take the diagonal for each repeated label, and sum over those that nothing else needs."""
    while repeated := next((label for label in labels if labels.count(label) > 1), None):
        pair = [axis for axis, label in enumerate(labels) if label == repeated][:2]
        others, size = [a for a in range(len(labels)) if a not in pair], x.fixed(pair[0])
        x = x.transpose(*others, *pair).reshape(*[0] * len(others), size * size)
        x, labels = x.slice(-1, 0, step=size + 1), [*(labels[a] for a in others), repeated]
    summed = [axis for axis, label in enumerate(labels) if label not in needed]
    x = x.op.ReduceSum(x, axes=summed, keepdims=0) if summed else x
    return x, [label for label in labels if label in needed]


def _contracted(left: _Labelled, right: _Labelled, needed: set[str]) -> _Labelled:
    """Multiply two tensors. Free axes beyond the last of each are broadcast like a batch."""
    (a, a_labels), (b, b_labels) = left, right
    kept = [label for label in dict.fromkeys(a_labels + b_labels) if label in needed]
    summed = [label for label in a_labels if label not in needed]
    if not summed:
        return _arranged(a, a_labels, kept) * _arranged(b, b_labels, kept), kept
    for label in summed:  # where one is broadcast, the other can be summed first
        a_axis, b_axis = a_labels.index(label), b_labels.index(label)
        if a.dims[a_axis] != 1 and b.dims[b_axis] == 1:
            a = a.op.ReduceSum(a, axes=[a_axis])
        elif a.dims[a_axis] == 1 and b.dims[b_axis] != 1:
            b = b.op.ReduceSum(b, axes=[b_axis])
    row = [label for label in a_labels if label not in b_labels][-1:] or ["row"]
    column = [label for label in b_labels if label not in a_labels][-1:] or ["column"]
    batch = [label for label in kept if label not in row + column]

    def matrices(x: Term, labels: list[str], free: list[str], *, is_right: bool) -> Term:
        own = batch[next((at for at, label in enumerate(batch) if label in labels), len(batch)) :]
        if len(summed) == 1:
            return _arranged(x, labels, own + (summed + free if is_right else free + summed))
        count = size_of(x, [labels.index(label) for label in summed])
        x = _arranged(x, labels, own + free + summed).reshape(*[0] * (len(own) + 1), count)
        return x.transpose(*range(len(own)), len(own) + 1, len(own)) if is_right else x

    y = matrices(a, a_labels, row, is_right=False) @ matrices(b, b_labels, column, is_right=True)
    labels = batch + row + column
    ones = [axis for axis, label in enumerate(labels) if label not in kept]
    return y.op.Squeeze(y, axes=ones) if ones else y, [label for label in labels if label in kept]


@lowers("Einsum")
def _einsum(n: TermNode, op: Writer) -> Term:
    labelled, output = einsum_labels(n.equation, [x.rank for x in n.inputs])
    require(n.result.shape is not None, "its equation does not fit its inputs")
    operands = [
        _reduced(x, labelled[at], set(output).union(*labelled[:at], *labelled[at + 1 :]))
        for at, x in enumerate(n.inputs)
    ]
    product = operands[0]
    for at in range(1, len(operands)):
        product = _contracted(product, operands[at], set(output).union(*labelled[at + 1 :]))
    return _arranged(*product, output)
