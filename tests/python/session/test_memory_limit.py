"""The limit on what one session holds."""

import numpy as np
import pytest
from command import error_of, in_digits_folder  # noqa: F401
from support import gimbal, make_model, node

import onnx

LIMIT = 8 << 20
ONE = np.ones(1, np.float32)
WORDS = f"would pass the memory limit of {LIMIT}"


def limited(model, limit=LIMIT):
    options = gimbal.SessionOptions()
    options.add_session_config_entry("gimbal.memory_limit", str(limit))
    return gimbal.InferenceSession(model.SerializeToString(), options)


def expanding(by_shape, reduces):
    """The size is known when the run starts if it is a shape, and else only midway."""
    nodes = [node("Shape" if by_shape else "Abs", "size", "n"), node("Expand", "x n", "wide")]
    nodes += [node("ReduceSum" if reduces else "Neg", "wide")]
    return make_model(nodes, {"x": ONE} | size_of(1, by_shape), shapes={"size": [None]})


def size_of(count, by_shape):
    return {"size": np.zeros(count, np.uint8) if by_shape else np.array([count])}


@pytest.mark.parametrize("by_shape", [False, True])
@pytest.mark.parametrize("reduces", [False, True])
def test_a_run_past_the_limit_fails_and_the_session_goes_on(by_shape, reduces):
    session = limited(expanding(by_shape, reduces))
    for _ in range(20):  # What a failed run held is given back.
        with pytest.raises(gimbal.RuntimeException, match=WORDS):
            session.run(None, {"x": ONE} | size_of(LIMIT // 4, by_shape))
        (y,) = session.run(None, {"x": ONE} | size_of(LIMIT // 16, by_shape))
        assert abs(y.sum()) == LIMIT // 16


def test_weights_count():
    weights = np.ones((1024, LIMIT // 4096), np.float32)
    model = make_model([node("MatMul", "x w")], {"x": weights.T[:1]}, constants={"w": weights})
    with pytest.raises(gimbal.RuntimeException, match=WORDS):
        limited(model)
    assert limited(model, 2 * LIMIT).run(None, {"x": weights.T[:1]})[0][0, 0] == 1024


def test_by_default_no_more_than_the_machine_has():
    session = limited(expanding(False, True), 0)
    with pytest.raises(gimbal.RuntimeException, match="would pass the memory limit"):
        session.run(None, {"x": ONE} | size_of(2**42, False))


@pytest.mark.parametrize("words", [("check",), ("run", "--random")])
def test_the_environment_limits_made_up_inputs_too(words, monkeypatch):
    model = make_model([node("Relu", "x")], {"x": ONE}, shapes={"x": ["batch", LIMIT]})
    onnx.save(model, "wide.onnx")
    monkeypatch.setenv("GIMBAL_MEMORY_LIMIT", "8M")
    assert WORDS in error_of(*words, "wide.onnx")


def test_a_limit_that_is_no_size(monkeypatch):
    with pytest.raises(gimbal.InvalidArgument, match="must be a number of bytes"):
        limited(expanding(False, True), "-1")
    monkeypatch.setenv("GIMBAL_MEMORY_LIMIT", "8 apples")
    assert '"8 apples", but must be' in error_of("run", "digits.onnx", "seven.npy")


@pytest.mark.parametrize("by_shape", [False, True])
def test_what_an_earlier_run_kept_does_not_fail_a_run(by_shape):
    """One run needs most of the limit as working memory, and the next for its second result."""
    nodes = [node("Shape" if by_shape else "Abs", "size", "n"), node("Expand", "x n", "wide")]
    nodes += [node("ReduceSum", "wide"), node("Neg", "long", "minus")]
    inputs = {"x": ONE, "long": ONE} | size_of(1, by_shape)
    session = limited(make_model(nodes, inputs, "y minus", shapes={"size": [None], "long": [None]}))
    most = LIMIT // 4 * 3 // 4
    for size, length in [(most, 1), (most // 2, most // 2), (1, most), (most, 1)]:
        feeds = {"x": ONE, "long": np.ones(length, np.float32)} | size_of(size, by_shape)
        y, minus = session.run(None, feeds)
        assert (y, minus.sum()) == (size, -length)
