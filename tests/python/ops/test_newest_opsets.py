"""What opsets 28 and 29 changed in older operators, against their definitions."""

import numpy as np
import pytest
from support import assert_agrees, make_model, node, run


def check(step, feeds, want, **tolerance):
    assert_agrees(make_model([step], feeds, opset=29), feeds, lambda *_: [want], **tolerance)


@pytest.mark.parametrize("kind", [np.int8, np.int16, np.int32, np.int64])
@pytest.mark.parametrize(
    ("direction", "shift"), [("LEFT", np.left_shift), ("RIGHT", np.right_shift)]
)
def test_signed_shifts(direction, shift, kind):
    bits = np.iinfo(kind).bits
    x = np.array([[-100], [-1], [0], [77], [np.iinfo(kind).min]], kind)
    places = np.array([0, 1, bits - 1, bits, 100, -1], kind)
    check(node("BitShift", "x n", direction=direction), {"x": x, "n": places}, shift(x, places))


def test_a_floored_remainder_has_the_sign_of_its_divisor():
    feeds = {"a": np.float32([[-4], [-0.0], [0], [5.5]]), "b": np.float32([2, -2, np.inf])}
    got, want = (
        run(make_model([node("Mod", "a b")], feeds, opset=29), feeds)[0],
        feeds["a"] % feeds["b"],
    )
    assert got.tobytes() == want.tobytes()


def test_hamming_window():
    size = {"n": np.array(9)}
    check(node("HammingWindow", "n", periodic=0), size, np.float32(np.hamming(9)))
    check(
        node("HammingWindow", "n", periodic=0, alpha=0.5, beta=0.5), size, np.float32(np.hanning(9))
    )


def test_mean_variance_epsilon():
    x = np.float32([1, 2, 4, 9])
    step = node("MeanVarianceNormalization", "x", axes=[0], epsilon=0.5)
    check(step, {"x": x}, (x - x.mean()) / (x.std() + np.float32(0.5)))
