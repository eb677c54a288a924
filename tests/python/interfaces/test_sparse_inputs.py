"""Sparse inputs from Python, and the operator that takes them."""

import gimbal
import numpy as np
import onnxruntime
import pytest
from support import assert_same, make_model, node, open_session

import onnx

W = np.arange(16).reshape(4, 4) - 5
VALUES, ROWS, COLUMNS = np.array([2, -3, 7, 1]), np.int64([0, 0, 2, 3]), np.int64([1, 3, 0, 2])
STARTS = np.int64([0, 2, 2, 3, 4])


def product(dtype=np.float32, runtime=gimbal, **attributes):
    step = node("SparseToDenseMatMul", "x w", domain="com.microsoft", **attributes)
    model = make_model([step], {}, constants={"w": W.astype(dtype)})
    element = onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    model.graph.input.append(onnx.helper.make_sparse_tensor_value_info("x", element, ["rows", 4]))
    return open_session(model, runtime=runtime)


def sparse(values, *indices, shape=(4, 4), runtime=gimbal):
    kind = runtime.SparseTensor
    make = kind.sparse_csr_from_numpy if len(indices) == 2 else kind.sparse_coo_from_numpy
    return make(np.int64(shape), values, *indices, runtime.OrtDevice.make("cpu", 0))


def answer(session, tensor, runtime=gimbal):
    value = runtime.OrtValue.ort_value_from_sparse_tensor(tensor)
    return session.run_with_ort_values(["y"], {"x": value})[0].numpy()


@pytest.mark.parametrize("indices", [(np.stack([ROWS, COLUMNS], 1),), (COLUMNS, STARTS)])
@pytest.mark.parametrize(
    ("dtype", "attributes"),
    [
        (np.float32, {"alpha": 0.5, "transB": 1}),
        (np.float64, {"transA": 1}),
        (np.int32, {}),
        (np.int64, {"transA": 1, "transB": 1}),
    ],
)
def test_the_product_agrees_with_onnx_runtime(indices, dtype, attributes):
    values, results = VALUES.astype(dtype), []
    for runtime in gimbal, onnxruntime:
        session = product(dtype, runtime, **attributes)
        result = answer(session, sparse(values, *indices, runtime=runtime), runtime)
        results.append((session.get_inputs()[0].type, result))
    assert results[0][0] == results[1][0]
    assert_same(results[0][1], results[1][1])


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int32, np.int64])
def test_entries_at_one_position_add_up(dtype):
    dense, positions = np.zeros(16, dtype), np.int64([5, 5, 9, 5])
    np.add.at(dense, positions, VALUES.astype(dtype))
    got = answer(product(dtype), sparse(VALUES.astype(dtype), positions))
    assert_same(got, dense.reshape(4, 4) @ W.astype(dtype))


@pytest.mark.parametrize("count", [1, 2])
def test_a_tensor_may_have_no_entries(count):
    tensor = sparse(np.float32([]), *[np.int64([])] * count)
    assert_same(product().run(None, {"x": tensor}), [np.zeros((4, 4), np.float32)])


def test_a_tensor_tells_its_parts():
    values = VALUES.astype(np.float32)
    value = gimbal.OrtValue.ort_value_from_sparse_tensor(sparse(values, COLUMNS, STARTS))
    tensor = value.as_sparse_tensor()
    assert value.is_sparse_tensor() and not value.is_tensor() and value.shape() == [4, 4]
    assert value.data_type() == "sparse_tensor(float)" and tensor.dense_shape() == [4, 4]
    assert tensor.format() == gimbal.OrtSparseFormat.ORT_SPARSE_CSRC
    assert np.shares_memory(tensor.values(), values)
    assert_same([tensor.as_csrc_view().inner(), tensor.as_csrc_view().outer()], [COLUMNS, STARTS])
    with pytest.raises(RuntimeError, match="not ORT_SPARSE_COO"):
        tensor.as_coo_view()


@pytest.mark.parametrize(
    ("indices", "text"),
    [
        ([[0, 1, 2, 16]], "index 3 .* out of range"),
        ([[0, -1, 2, 3]], "index 1 .* out of range"),
        ([[[0, 0], [0, 4], [1, 0], [1, 1]]], "index 1 .* out of range"),
        ([[0, 1, 2]], r"must be int64 \[4\] or \[4,2\]"),
        ([[0, 1, 2, 4], STARTS], "index 3 .* out of range"),
        ([COLUMNS, [0, 2, 1, 3, 4]], "number 2 is 1"),
        ([COLUMNS, [0, 2, 2, 3, 3]], "number 4 is 3"),
        ([COLUMNS, [0, 9, 9, 9, 9]], "number 4 is 9"),
        ([COLUMNS, [0, 4]], r"\[5\] starts"),
    ],
)
def test_unsound_indices_are_refused(indices, text):
    with pytest.raises(gimbal.InvalidArgument, match=text):
        answer(product(), sparse(VALUES.astype(np.float32), *map(np.int64, indices)))


def test_a_tensor_too_large_to_make_dense_meets_the_memory_limit(monkeypatch):
    monkeypatch.setenv("GIMBAL_MEMORY_LIMIT", "8M")
    session, values = product(), VALUES.astype(np.float32)
    with pytest.raises(gimbal.RuntimeException, match="memory limit"):
        answer(session, sparse(values, COLUMNS, shape=(1 << 20, 4)))
    assert answer(session, sparse(values, COLUMNS)).shape == (4, 4)
