"""The random generators, by their statistics. Seeds are fixed, so these tests never flake."""

import math
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from drawing import FLOATS, evaluate, onnx_type, session_of
from support import make_model, node, run

COUNT = 100_001


def assert_frequency(events, probability):
    assert abs(events.mean() - probability) <= 4.5 * math.sqrt(
        probability * (1 - probability) / events.size
    )


def assert_independent(x):
    for lag in (1, 2, 256):
        assert abs(np.corrcoef(x[lag:], x[:-lag])[0, 1]) < 4.5 / math.sqrt(x.size)


@pytest.mark.parametrize("dtype", FLOATS[1:])
def test_uniform(dtype):
    x = evaluate("RandomUniform", shape=[COUNT], dtype=onnx_type(dtype), seed=1.0)
    assert x.dtype == dtype
    x = x.astype(np.float64)
    assert 0 <= x.min() <= x.max() < 1
    for eighths in range(1, 8):
        assert_frequency(x < eighths / 8, eighths / 8)
    assert_independent(x)


def test_uniform_like_with_bounds():
    x = evaluate(
        "RandomUniformLike", np.zeros(COUNT, np.int8), dtype=1, low=-3.0, high=5.0, seed=2.0
    )
    assert -3 <= x.min() <= x.max() <= 5
    assert_frequency(x < -1, 0.25)


def test_normal():
    x = evaluate("RandomNormalLike", np.zeros(COUNT, np.float32), mean=3.0, scale=2.0, seed=3.0)
    for z in (-3, -1, 0, 0.5, 2):
        assert_frequency(x < 3 + 2 * z, math.erfc(-z / math.sqrt(2)) / 2)
    assert_independent(x)


def test_bernoulli():
    chances = np.float32([0, 0.1, 0.5, 1])
    x = evaluate("Bernoulli", np.tile(chances, (COUNT, 1)), dtype=onnx_type(bool), seed=4.0)
    for column, chance in zip(x.T, chances, strict=True):
        assert_frequency(column, chance)


def test_multinomial():
    logits = np.float32([[-np.inf, 500, 500 + math.log(3), -np.inf], [0, 0, 0, 0]])
    x = evaluate("Multinomial", logits, sample_size=COUNT, seed=5.0)
    for row, chances in zip(x, [[0, 0.25, 0.75, 0], [0.25] * 4], strict=True):
        for label, chance in enumerate(chances):
            assert_frequency(row == label, chance)
    with pytest.raises(Exception, match="row 0 gives no probabilities"):
        evaluate("Multinomial", np.float32([[-np.inf]]))


def test_dropout_in_training():
    feeds = {
        "x": np.arange(COUNT, dtype=np.float32),
        "ratio": np.array(0.75),
        "training": np.array(True),
    }
    session = session_of("Dropout", feeds, "y mask", seed=6)
    y, mask = session.run(None, feeds)
    assert_frequency(mask, 0.25)
    np.testing.assert_array_equal(y, feeds["x"] * mask * 4)
    with pytest.raises(Exception, match="the ratio is 1"):
        session.run(None, feeds | {"ratio": np.array(1.0)})


def test_a_seed_repeats_a_session_and_no_run_repeats_another():
    first, second = (session_of("RandomNormal", {}, shape=[9000], seed=7.0) for _ in range(2))
    in_turn = {first.run(None, {})[0].tobytes() for _ in range(20)}
    with ThreadPoolExecutor(4) as pool:
        at_once = set(pool.map(lambda _: second.run(None, {})[0].tobytes(), range(20)))
    assert len(in_turn) == 20
    assert in_turn == at_once


def test_nodes_without_a_seed_differ():
    model = make_model([node("RandomUniform", "", name, shape=[50]) for name in "ab"], {}, "a b")
    assert len({x.tobytes() for _ in range(2) for x in run(model, {})}) == 4
