"""On random graphs the optimizer changes no answer and loses no error."""

import os

import gimbal
import onnxruntime
import pytest
from model_files import save_optimized
from random_graphs import random_feeds, random_model
from support import LEVELS, assert_same, open_session

import onnx

GRAPHS = int(os.environ.get("GIMBAL_RANDOM_GRAPHS", "360"))
BATCHES = 6


def attempt(action, *arguments):
    """The result, or None for a refusal."""
    try:
        return action(*arguments)
    except Exception as error:
        if "ONNXRuntimeError" not in str(error):
            raise
        return None


def outcomes(model, all_feeds, level, runtime=gimbal):
    session = attempt(open_session, model, level, 1, runtime)
    return [session and attempt(session.run, None, feeds) for feeds in all_feeds]


def assert_same_outcome(got, want):
    assert (got is None) == (want is None)
    if want is not None:
        assert_same(got, want, atol=1e-3)


def check_graph(seed, folder):
    """Returns how many runs gave an answer."""
    model = random_model(seed)
    all_feeds = list(random_feeds(model, seed))
    plain = outcomes(model, all_feeds, LEVELS[0])
    for level in LEVELS[1:]:
        for got, want in zip(outcomes(model, all_feeds, level), plain, strict=True):
            assert_same_outcome(got, want)
    if not any(plain):
        return 0

    saved = save_optimized(model, folder)
    onnx.checker.check_model(saved, full_check=True)
    for got, want in zip(outcomes(saved, all_feeds, LEVELS[0]), plain, strict=True):
        assert_same_outcome(got, want)
    # ONNX Runtime gets only the roomiest input, as some of its kernels crash on empty tensors.
    if plain[0] and all(result.size for result in plain[0]):
        (want,) = outcomes(model, all_feeds[:1], LEVELS[0], onnxruntime)
        (got,) = outcomes(saved, all_feeds[:1], LEVELS[0], onnxruntime)
        if want:
            assert_same_outcome(got, want)
    return sum(outcome is not None for outcome in plain)


@pytest.mark.parametrize("batch", range(BATCHES))
def test_optimized_equals_plain(batch, tmp_path):
    seeds, answers = range(batch, GRAPHS, BATCHES), 0
    for seed in seeds:
        try:
            answers += check_graph(seed, tmp_path)
        except Exception as error:
            error.add_note(f"seed {seed}:\n{onnx.printer.to_text(random_model(seed))}")
            raise
    assert answers > 3 * len(seeds)
