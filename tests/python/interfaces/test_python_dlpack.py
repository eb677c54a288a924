"""Tensors go to and come from NumPy and the oracle through DLPack."""

import gc
import weakref

import ml_dtypes
import numpy as np
import pytest
from gimbal import OrtValue
from support import make_model, node, onnxruntime, open_session

from onnx import TensorProto

THEIRS = onnxruntime.capi._pybind_state.OrtValue


@pytest.mark.parametrize("shape", [(), (2, 3), (0, 3)])
@pytest.mark.parametrize("dtype", ["?", "i1", "u2", "i4", "u8", "f2", "f4", "f8", "c8", "c16"])
def test_numpy_shares_memory_both_ways(dtype, shape):
    x = np.arange(np.prod(shape, dtype=int)).astype(dtype).reshape(shape)
    for source in (x, x.__dlpack__()):
        back = np.from_dlpack(OrtValue.from_dlpack(source))
        np.testing.assert_array_equal(back, x, strict=True)
        assert np.shares_memory(back, x) or not x.size


def test_bfloat16_goes_through_the_oracle_and_a_run():
    x = np.array([[1.5, -2], [3e38, 1e-40]], ml_dtypes.bfloat16)
    theirs = THEIRS.from_dlpack(OrtValue.ortvalue_from_numpy(x)._ortvalue.to_dlpack())
    assert (theirs.data_type(), theirs.data_ptr()) == ("tensor(bfloat16)", x.ctypes.data)
    ours = OrtValue(OrtValue.from_dlpack(theirs.to_dlpack(), False))
    assert (ours.element_type(), ours.data_ptr()) == (TensorProto.BFLOAT16, x.ctypes.data)
    session = open_session(make_model([node("Transpose", "x")], {"x": x}))
    assert session.run(None, {"x": ours})[0].tobytes() == x.T.tobytes()


@pytest.mark.parametrize("view", [np.transpose, np.flip, lambda x: x[:, 1::2], lambda x: x[1:]])
def test_strides_are_followed(view):
    x = view(np.arange(12, dtype=np.float32).reshape(3, 4))
    np.testing.assert_array_equal(OrtValue.from_dlpack(x).numpy(), x)


@pytest.mark.parametrize("lend", [np.from_dlpack, OrtValue.from_dlpack, OrtValue.to_dlpack])
def test_memory_lasts_as_long_as_its_last_borrower(lend):
    x = np.arange(4.0)
    alive, borrower = weakref.ref(x), lend(OrtValue.from_dlpack(x))
    del x
    gc.collect()
    assert alive() is not None
    del borrower
    assert alive() is None


def test_read_only_memory_stays_so():
    x = np.frombuffer(b"abcd", np.uint8)
    value = OrtValue.from_dlpack(x)
    assert not value.numpy().flags.writeable and not np.from_dlpack(value).flags.writeable
    copied = OrtValue.from_dlpack(value.to_dlpack()).numpy()
    assert copied.tobytes() == b"abcd" and not np.shares_memory(copied, x)
    with pytest.raises(BufferError, match="read-only"):
        value.__dlpack__(copy=False)


def test_bytes_may_stand_for_booleans():
    value = OrtValue.from_dlpack(np.uint8([0, 1]).__dlpack__(), True)
    np.testing.assert_array_equal(value.numpy(), np.array([False, True]), strict=True)


def test_a_value_on_a_device_is_copied_only_when_asked(fake):
    value = OrtValue.ortvalue_from_numpy(np.float32([1]), "fake")
    with pytest.raises(BufferError, match="'fake'"):
        value.to_dlpack()
    assert OrtValue.from_dlpack(value.__dlpack__(dl_device=(1, 0))).numpy() == [1]


def test_what_cannot_be_shared_is_named():
    capsule = np.zeros(1).__dlpack__()
    OrtValue.from_dlpack(capsule)
    for wrong in (capsule, [1.0]):
        with pytest.raises(TypeError, match="unused DLPack capsule"):
            OrtValue.from_dlpack(wrong)
    for array, word in ((np.array(["a"]), "string"), (np.zeros(2, ml_dtypes.int4), "int4")):
        with pytest.raises(BufferError, match=word):
            OrtValue.ortvalue_from_numpy(array).to_dlpack()
    with pytest.raises(BufferError, match="not on"):
        OrtValue.ortvalue_from_numpy(np.zeros(1)).__dlpack__(dl_device=(2, 0))
