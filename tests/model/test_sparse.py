import numpy as np
import onnx
import onnxruntime
import pytest
import scipy.sparse

import fastonnx as fo
from tests.support.errors import raises_code

DENSE = np.array([[0, 1.5, 0], [-2, 0, 3]], np.float32)


@pytest.mark.parametrize("indices", [[1, 3, 5], [[0, 1], [1, 0], [1, 2]]])
def test_both_forms_of_indices(indices):
    sparse = fo.SparseTensor(DENSE[DENSE != 0], indices, [2, 3])
    np.testing.assert_array_equal(sparse.to_dense(), DENSE, strict=True)
    np.testing.assert_array_equal(sparse.to_scipy().toarray(), DENSE, strict=True)


def test_of_equal_indices_the_last_counts_as_in_onnxruntime():
    sparse = fo.SparseTensor([1, 2, 3], np.array([1, 0, 1], np.int32), [1, 2])
    assert sparse.to_dense().tolist() == sparse.to_scipy().toarray().tolist() == [[2, 3]]


def test_absent_elements_are_zero_or_empty():
    assert fo.SparseTensor(["a"], [1], [2]).to_dense().tolist() == ["", "a"]
    assert fo.SparseTensor(np.zeros(0), None, [2]).to_dense().tolist() == [0, 0]


@pytest.mark.parametrize("form", ["csr", "csc", "coo", "lil", "dok"])
def test_a_scipy_matrix_runs_as_an_initializer_and_as_a_constant(form):
    sparse = fo.SparseTensor.from_scipy(scipy.sparse.coo_array(DENSE).asformat(form), "w")
    nodes = [
        fo.Node("Constant", [], ["c"], {"sparse_value": sparse.replace(name="")}),
        fo.Node("Add", ["w", "c"], ["y"]),
    ]
    output = fo.ValueInfo("y", fo.TensorType(np.float32, [2, 3]))
    graph = fo.Graph([], [output], nodes=nodes, sparse_initializers=[sparse])
    data = fo.to_bytes(fo.Model(graph, ir_version=10, opsets={"": 21}))
    onnx.checker.check_model(data)
    session = onnxruntime.InferenceSession(data, providers=["CPUExecutionProvider"])
    np.testing.assert_array_equal(session.run(None, {})[0], 2 * DENSE)


@pytest.mark.parametrize(
    ("indices", "shape", "code"),
    [
        ([6], [2, 3], "bad-sparse-indices"),
        ([-1], [2, 3], "bad-sparse-indices"),
        ([[0, 3]], [2, 3], "bad-sparse-indices"),
        ([0, 1], [2, 3], "bad-sparse-indices"),
        ([0.0], [2, 3], "bad-sparse-indices"),
        (None, [2, 3], "bad-sparse-indices"),
        ([0], [-2, -3], "bad-shape"),
        ([0], [1 << 40, 1 << 40], "bad-shape"),
        ([0], [1 << 20, 1 << 20], "size-limit"),
    ],
)
def test_a_sparse_tensor_that_cannot_be_made_dense_says_why(indices, shape, code):
    with raises_code(code):
        fo.SparseTensor([1.0], indices, shape).to_dense()
