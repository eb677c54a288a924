"""What passes into a run from Python, and what comes back."""

import sys

import numpy as np
import pytest
from support import assert_same, gimbal, make_model, node, onnxruntime, open_session, run, run_ort

from onnx import TensorProto, helper

X = np.arange(24, dtype=np.float32).reshape(2, 3, 4)
FLOATS = helper.make_tensor_type_proto(TensorProto.FLOAT, None)
NUMBER_TYPES = sorted(set(range(1, 27)) - {TensorProto.STRING})


def identity(example):
    return make_model([node("Identity", "x")], {"x": example}, opset=25)


def model_taking(declared, *nodes):
    model = make_model(nodes, {})
    model.graph.input.append(helper.make_value_info("x", declared))
    return model


@pytest.mark.parametrize("shape", [(), (0, 2), (5,), (3, 3)])
@pytest.mark.parametrize("number", NUMBER_TYPES)
def test_every_type_comes_back(number, shape):
    dtype = helper.tensor_dtype_to_np_dtype(number)
    x = (np.arange(np.prod(shape, dtype=int)) % 3 == 0).reshape(shape) + np.zeros(shape)
    x = np.asarray(x + (number == TensorProto.FLOAT8E8M0)).astype(dtype)
    (y,) = run(identity(x), {"x": x})
    assert (y.dtype, y.shape, y.tobytes()) == (x.dtype, x.shape, x.tobytes())


@pytest.mark.parametrize(
    ("name", "numbers"),
    [
        ("INT4", [-8, 7, -1, 0, 3]),
        ("UINT4", [15, 0, 9]),
        ("INT2", [-2, 1, -1, 0, 1]),
        ("UINT2", [3, 0, 1, 2, 3]),
        ("FLOAT4E2M1", [-6, 0.5, 3]),
        ("FLOAT6E2M3", [-7.5, 0.125, 3, 1, 7.5]),
        ("FLOAT6E3M2", [-28, 0.0625, 3]),
    ],
)
def test_packed_elements_mean_the_same_to_the_engine(name, numbers):
    number = getattr(TensorProto, name)
    wide = np.array(numbers, np.float32)
    narrow = wide.astype(helper.tensor_dtype_to_np_dtype(number))
    for x, want, to in [(narrow, wide, TensorProto.FLOAT), (wide, narrow, number)]:
        model = make_model([node("Cast", "x", to=to)], {"x": x}, opset=25)
        assert_same(run(model, {"x": x})[0], want)


def misaligned(x):
    return np.frombuffer(b"." + x.tobytes(), x.dtype, offset=1).reshape(x.shape)


@pytest.mark.parametrize(
    "form",
    [
        np.asfortranarray,
        lambda x: x[::-1].copy()[::-1],
        lambda x: np.repeat(x, 2, 2)[..., ::2],
        lambda x: x.astype(">f4"),
        lambda x: np.frombuffer(x.tobytes(), x.dtype).reshape(x.shape),
        misaligned,
        np.ma.masked_array,
        np.ndarray.tolist,
        lambda x: x.astype(int).tolist(),
        list,
    ],
)
def test_arrays_in_any_form(form):
    assert_same(run(identity(X), {"x": form(X)})[0], X)


def test_scalars():
    x = np.array(5)
    for given in (5, np.int64(5), x, np.array(5, np.longlong)):
        assert_same(run(identity(x), {"x": given})[0], x)


@pytest.mark.parametrize("given", [[1.5, 2], [[1], [2, 3]], ["a", "b"], [300, 1], {1: 2}, None])
def test_lists_that_are_not_the_declared_numbers(given):
    with pytest.raises(gimbal.InvalidArgument, match=r"input .x."):
        run(identity(np.zeros(2, np.uint8)), {"x": given})


def test_a_type_that_onnx_lacks():
    with pytest.raises(gimbal.InvalidArgument, match="datetime64"):
        run(identity(X), {"x": X.astype("datetime64[s]")})


@pytest.mark.parametrize("form", [np.array, lambda x: np.array(x, object), list])
def test_strings(form):
    words = [["", "żółw"], ["日本語", "🙂 x"]]
    model = make_model([node("Transpose", "x")], {"x": np.array(words, object)})
    assert_same(run(model, {"x": form(words)}), run_ort(model, {"x": form(words)}))


def test_bytes_pass_as_strings():
    x = np.array([b"a\0b", "é".encode()], object)
    assert run(identity(x), {"x": x})[0].tolist() == ["a\0b", "é"]


@pytest.mark.parametrize("items", [[], [X, X[0].T]], ids=["empty", "full"])
def test_sequences_are_lists(items):
    model = model_taking(helper.make_sequence_type_proto(FLOATS), node("Identity", "x"))
    model.graph.output[0].type.CopyFrom(model.graph.input[0].type)
    session = open_session(model)
    assert session.get_inputs()[0].type == session.get_outputs()[0].type == "seq(tensor(float))"
    assert_same(session.run(None, {"x": items})[0], items)


def test_an_empty_optional_is_none():
    declared = helper.make_optional_type_proto(FLOATS)
    session = open_session(model_taking(declared, node("Identity", "x")))
    assert session.get_inputs()[0].type == "optional(tensor(float))"
    assert session.run(None, {"x": None}) == session.run(None, {}) == [None]
    assert_same(session.run(None, {"x": X})[0], X)


@pytest.mark.parametrize("runtime", [gimbal, onnxruntime])
def test_maps_are_dicts(runtime):
    nodes = [
        node("DictVectorizer", "x", "v", domain="ai.onnx.ml", string_vocabulary=["a", "b"]),
        node("ZipMap", "v", domain="ai.onnx.ml", classlabels_int64s=[7, 9]),
    ]
    model = model_taking(helper.make_map_type_proto(TensorProto.STRING, FLOATS), *nodes)
    scores = helper.make_map_type_proto(TensorProto.INT64, FLOATS)
    model.graph.output[0].type.CopyFrom(helper.make_sequence_type_proto(scores))
    session = open_session(model, runtime=runtime)
    assert session.get_inputs()[0].type == "map(string,tensor(float))"
    assert session.get_outputs()[0].type == "seq(map(int64,tensor(float)))"
    assert session.run(None, {"x": {"b": 0.5}}) == [[{7: 0.0, 9: 0.5}]]


def test_arrays_are_not_copied():
    (value,) = open_session(identity(X)).run_with_ort_values(None, {"x": X})
    assert value.numpy().ctypes.data == value.data_ptr()
    (y,) = run(identity(X), {"x": X})
    assert not y.flags.owndata and y.flags.writeable


def test_no_reference_is_kept_or_lost():
    session, name = open_session(identity(X)), "x"
    watched = [X, X.T, X.astype(np.float64), gimbal.OrtValue.ortvalue_from_numpy(X), [["a"]]]

    def counts_after(runs):
        for given in watched * runs:
            try:
                session.run(["y"], {name: given})
            except gimbal.InvalidArgument:
                continue
        return [sys.getrefcount(item) for item in [*watched, name, watched[3]._value]]

    assert counts_after(1) == counts_after(20)
