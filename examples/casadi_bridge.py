"""From ONNX to CasADi with `translate`, and back with `GraphBuilder`.

CasADi has matrices only, so a vector is a row here and a scalar is 1 by 1. It stores them
column by column, where ONNX goes row by row. Run this file to see both directions; it needs
casadi, scipy and onnxruntime.
"""

import casadi as ca
import numpy as np
import scipy.sparse

import fastonnx
from fastonnx import interop

# From ONNX to CasADi


def to_casadi(model):
    """Return a CasADi function for a model whose values have fixed shapes of rank 2 at most."""
    inputs = {
        value.name: ca.MX.sym(value.name, *(1, 1, *value.shape)[-2:])
        for value in model.graph.required_inputs
    }
    outputs = fastonnx.translate(model, HANDLERS, inputs, constant=as_matrix)
    return ca.Function("model", [*inputs.values()], [*outputs.values()], [*inputs], [*outputs])


def as_matrix(tensor):
    if isinstance(tensor, fastonnx.SparseTensor):
        return ca.DM(scipy.sparse.csc_matrix(tensor.to_scipy(), dtype=float))
    return ca.DM(np.atleast_2d(tensor.numpy()).astype(float))


def elementwise(function):
    def handler(context, node, *inputs):
        rows, columns = np.broadcast_shapes(*(x.shape for x in inputs))
        return function(*(ca.repmat(x, rows // x.size1(), columns // x.size2()) for x in inputs))

    return handler


def leaky_relu(context, node, x):
    return ca.fmax(x, 0) + node.attributes.get_float("alpha", 0.01) * ca.fmin(x, 0)


def reduce_sum(context, node, x, axes=None):
    if axes is None:
        return ca.sum1(ca.sum2(x))
    if not np.array_equal(context.constant(1), [-1]) or not node.attributes.get_int("keepdims", 1):
        raise NotImplementedError("only sums of everything, or along a kept last axis")
    return ca.sum2(x)


def branch(context, node, condition):
    then, otherwise = (
        context.evaluate(node.attributes.get_graph(name)) for name in ("then_branch", "else_branch")
    )
    return tuple(ca.if_else(condition, a, b) for a, b in zip(then, otherwise, strict=True))


def scan(context, node, *inputs):
    """Unroll a scan over the rows of matrices."""
    if any(name.startswith("scan_") for name in node.attributes):
        raise NotImplementedError("only forward scans along the first axis")
    carried = len(inputs) - node.attributes.get_int("num_scan_inputs")
    states, sequences, rows = inputs[:carried], inputs[carried:], []
    for step in range(sequences[0].size1()):
        slices = (sequence[step, :] for sequence in sequences)
        results = context.evaluate(node.attributes.get_graph("body"), *states, *slices)
        states = results[:carried]
        rows.append(results[carried:])
    return (*states, *(ca.vertcat(*sequence) for sequence in zip(*rows, strict=True)))


HANDLERS = {
    "Add": elementwise(ca.plus),
    "Greater": elementwise(ca.gt),
    "Identity": lambda context, node, x: x,
    "If": branch,
    "LeakyRelu": leaky_relu,
    "MatMul": lambda context, node, a, b: a @ b,
    "Mul": elementwise(ca.times),
    "ReduceSum": reduce_sum,
    "Scan": scan,
    "Sin": elementwise(ca.sin),
    "Tanh": elementwise(ca.tanh),
}


def recurrent_network():
    """Return a model with a Scan, an If, a local function and a sparse matrix."""
    rng = np.random.default_rng(0)
    net = fastonnx.GraphBuilder("network")

    dense = net.function("Dense", domain="example")
    product = dense.op("MatMul", [dense.input("x"), dense.input("weights")])
    dense.output(dense.op("LeakyRelu", [product], {"alpha": dense.attribute("slope", 0.1)}))

    sequence = net.input("sequence", shape=[5, 3])
    recurrence = net.constant(scipy.sparse.diags_array([0.5, -0.3], offsets=[0, 1], shape=(4, 4)))
    cell = net.subgraph("cell")
    state, row = cell.input("state", shape=[4]), cell.input("row", shape=[3])
    drive = cell.op("Dense", [row, rng.normal(size=(3, 4))], {"slope": 0.3}, domain="example")
    state = cell.op("Tanh", [cell.op("Add", [cell.op("MatMul", [state, recurrence]), drive])])
    cell.output(state, shape=[4])
    cell.output(state, shape=[4])
    last, states = net.op_multi_out(
        "Scan", [np.zeros(4), sequence], {"body": cell, "num_scan_inputs": 1}, num_outputs=2
    )

    rising, falling = net.subgraph("rising"), net.subgraph("falling")
    rising.output(rising.op("Dense", [last, rng.normal(size=(4, 4))], domain="example"), "float32")
    falling.output(falling.op("Mul", [falling.op("Sin", [last]), 2]))
    positive = net.op("Greater", [net.op("ReduceSum", [sequence], {"keepdims": 0}), 0])
    branches = {"then_branch": rising, "else_branch": falling}
    net.output(net.op("If", [positive], branches, output="score"), shape=[4])
    net.output(net.op("ReduceSum", [states, [-1]], output="activity"), shape=[5, 1])
    return net.model()


# From CasADi to ONNX

OPERATORS = {
    ca.OP_ADD: "Add",
    ca.OP_COS: "Cos",
    ca.OP_DIV: "Div",
    ca.OP_EXP: "Exp",
    ca.OP_MUL: "Mul",
    ca.OP_NEG: "Neg",
    ca.OP_PROJECT: "Identity",  # changes only which zeros are stored
    ca.OP_SIN: "Sin",
    ca.OP_SUB: "Sub",
    ca.OP_TANH: "Tanh",
    ca.OP_TRANSPOSE: "Transpose",
}


def from_casadi(function, real="float64"):
    """Return a model for a CasADi function of MX expressions. All its values have rank 2."""
    builder = fastonnx.GraphBuilder(function.name(), real=real)
    inputs = [builder.input(name, shape=function.size_in(name)) for name in function.name_in()]
    work, outputs = {}, {}
    for k in range(function.n_instructions()):
        code, expression = function.instruction_id(k), function.instruction_MX(k)
        reads, (target, *_) = function.instruction_input(k), function.instruction_output(k)
        if code == ca.OP_INPUT and expression.shape == function.size_in(reads[0]):
            work[target] = inputs[reads[0]]
        elif code == ca.OP_OUTPUT and target not in outputs:
            outputs[target] = work[reads[0]]
        else:
            work[target] = instruction(builder, code, expression, [work.get(i) for i in reads])
    for index, name in enumerate(function.name_out()):
        builder.output(outputs[index], shape=function.size_out(index), name=name)
    return builder.model()


def instruction(builder, code, expression, operands):
    if code in OPERATORS:
        return builder.op(OPERATORS[code], operands)
    if code == ca.OP_CONST:
        matrix = expression.to_DM()
        dense = matrix.is_dense() or matrix.nnz() == 0
        return builder.constant(matrix.full() if dense else matrix.sparse())
    if code == ca.OP_TWICE:
        return builder.op("Mul", [*operands, 2])
    if code == ca.OP_MTIMES:
        addend, left, right = operands
        return builder.op("Gemm", [left, right, addend])
    if code == ca.OP_RESHAPE:  # column by column is row by row between two transposes
        flipped = builder.op("Reshape", [builder.op("Transpose", operands), expression.shape[::-1]])
        return builder.op("Transpose", [flipped])
    raise NotImplementedError(f"no ONNX operator is set for CasADi's instruction {code}")


def plant():
    """Return a CasADi function with a sparse matrix, given column by column."""
    pattern = ca.Sparsity(3, 4, [0, 2, 2, 3, 5], [0, 2, 1, 0, 1])
    coupling = ca.DM(pattern, [1.0, -2.0, 0.5, 3.0, 0.25])
    x, gains = ca.MX.sym("x", 4), ca.MX.sym("gains", 2, 3)
    force = ca.tanh(coupling @ x)
    response = 2 * ca.sin(gains @ force) - ca.reshape(gains, 3, 2).T @ force / 3
    return ca.Function("plant", [x, gains], [force, response], ["x", "gains"], ["force", "y"])


def main():
    rng = np.random.default_rng(1)
    model, sequence = recurrent_network(), rng.normal(size=(5, 3)).astype(np.float32)
    network = to_casadi(model)
    print("onnxruntime:", interop.inference_session(model).run(None, {"sequence": sequence})[0])
    print("CasADi:     ", network(sequence)[0].full()[0])

    function, inputs = plant(), {"x": rng.normal(size=(4, 1)), "gains": rng.normal(size=(2, 3))}
    print("CasADi:     ", function(**inputs)["y"].full().ravel())
    session = interop.inference_session(from_casadi(function))
    print("onnxruntime:", session.run(["y"], inputs)[0].ravel())


if __name__ == "__main__":
    main()
