"""Attention and rotary embedding on a GPU, against the CPU and ONNX Runtime."""

import gimbal
import numpy as np
import pytest
from cuda_stand_in import on_stand_in, recorded, settings
from gpu_attention_cases import CASES, group_query, single, spelled
from provider_support import CPU, fallbacks, open_on, with_options
from support import assert_same, run, run_ort, run_reference

pytestmark = pytest.mark.slow
# ONNX Runtime lacks the first three forms, and gives zeros for the padding of the last.
NOT_IN_ORT = {"chunk", "no_present", "borrowed_cache", "padded_prompt"}
LARGEST = np.finfo(np.float32).max


@pytest.fixture
def gpu(provider):
    return pytest.skip("it has no attention") if provider.is_plain_cuda else provider


def open_strictly(provider, model):
    """Neither a node nor a run may fall back to the CPU."""
    options = gimbal.SessionOptions()
    options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
    return gimbal.InferenceSession(model.SerializeToString(), options, [with_options(provider)])


@pytest.mark.tf32
@pytest.mark.parametrize("name", CASES)
def test_case(provider, gpu, name):
    model, feeds = CASES[name]
    session = open_strictly(gpu, model)
    assert "MatMul" not in [placement.op_type for placement in session.get_placements()]
    tolerance = 2e-2 if gpu.has_tf32 else 4e-3 if name.startswith("hal") else 5e-5
    got = session.run(None, feeds)
    assert_same(got, run(model, feeds), atol=tolerance)
    if name not in NOT_IN_ORT:
        oracle = run_reference if name.startswith("standard") else run_ort
        assert_same(got[0], oracle(model, feeds)[0], atol=tolerance)


ODD_INPUTS = {
    "tiles": "q k v mask",
    "parts": "q k v mask",
    "products": "q k v mask",
    "chunk": "q k v past_k past_v bias",
    "token_in_parts": "q past_k past_v",
    "standard_flags": "k v",
    "rotary": "x",
}


@pytest.mark.parametrize("name", ODD_INPUTS)
def test_odd_values(provider, gpu, name):
    model, feeds = CASES[name]
    session, on_cpu = open_strictly(gpu, model), open_on(CPU, model)
    for key in ODD_INPUTS[name].split():
        for odd in (np.nan, np.inf, -np.inf, 1e30, 1e-40):
            x = feeds[key].copy()
            x.flat[x.size // 3] = odd
            got, want = (each.run(None, feeds | {key: x})[0] for each in (session, on_cpu))
            assert_same(got, want, rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("name", ["tiles", "parts", "products"])
def test_values_near_the_largest_do_not_overflow(provider, gpu, name):
    model, feeds = CASES[name]
    (got,) = open_strictly(gpu, model).run(
        None, feeds | {"v": np.full_like(feeds["v"], LARGEST / 2)}
    )
    assert_same(got, np.full_like(got, LARGEST / 2))


def test_scores_that_float16_cannot_hold(provider, gpu):
    model, feeds = CASES["halves"]
    feeds = feeds | {name: feeds[name] * np.float16(1000) for name in "qk"}
    (got,) = open_strictly(gpu, model).run(None, feeds)
    assert np.isfinite(got).all()
    assert_same(got, run(model, feeds)[0], atol=4e-3)


@pytest.mark.parametrize("zeroes", [False, True])
@pytest.mark.parametrize("sizes", [(2, 5, 70), (1, 1, 700), (1, 128, 131, 200, 400)])
def test_a_query_that_sees_no_key(provider, gpu, sizes, zeroes):
    model, feeds = spelled(*sizes, zeroes=zeroes)
    feeds["mask"][0, 0, 0] = feeds["mask"][..., :65] = -np.inf
    (got,) = open_strictly(gpu, model).run(None, feeds)
    assert_same(got[0, 0], np.full_like(got[0, 0], 0 if zeroes else np.nan))
    assert_same(got, run_ort(model, feeds)[0], atol=5e-5)


@pytest.mark.parametrize("zeroes", [False, True])
def test_a_query_that_sees_no_key_in_the_form_that_cudnn_takes(provider, gpu, zeroes):
    model, feeds = spelled(2, 32, 70, real=np.float16, zeroes=zeroes)
    feeds["mask"][0, 0, 0] = -np.inf
    feeds["mask"][1, 0, 0] = np.finfo(np.float16).min
    (got,) = open_strictly(gpu, model).run(None, feeds)
    assert_same(got[0, 0], np.full_like(got[0, 0], 0 if zeroes else np.nan))
    assert_same(got, run(model, feeds)[0], atol=1e-2)


def test_nothing_past_an_entrys_length_is_read(provider, gpu):
    model, feeds = group_query(1, [3, 70], 80)
    want = run(model, feeds)
    for cache in ("past_k", "past_v"):
        feeds[cache][0, :, 2:] = feeds[cache][1, :, 69:] = np.nan
    assert_same(open_strictly(gpu, model).run(None, feeds), want)


@pytest.mark.parametrize(
    "sizes", [(0, 2, 3, 4, 4), (1, 0, 3, 4, 4), (1, 2, 0, 4, 4), (1, 2, 3, 0, 4), (1, 2, 3, 4, 0)]
)
def test_empty_operands(provider, gpu, sizes):
    batch, queries, keys, size, value_size = sizes
    shapes = {"q": (queries, size), "k": (keys, size), "v": (keys, value_size)}
    feeds = {name: np.ones((batch, 2, *shape), np.float32) for name, shape in shapes.items()}
    model, _ = single("Attention", "q k v", feeds, "y new_k new_v", opset=23)
    assert_same(open_strictly(gpu, model).run(None, feeds), run(model, feeds))


def test_a_step_without_tokens_keeps_the_cache(provider, gpu):
    model, feeds = group_query(0, [3, 5], 8, "rotary")
    assert_same(open_strictly(gpu, model).run(None, feeds), run(model, feeds))


@pytest.mark.parametrize(
    ("name", "key", "bad", "words"),
    [
        ("token", "last", 70, "seqlens_k 70 is out of range"),
        ("token", "last", -1, "seqlens_k -1 is out of range"),
        ("token", "last", 2**31 - 1, "seqlens_k 2147483647 is out of range"),
        ("chunk", "last", 0, "seqlens_k 0 is out of range"),
        ("growing_cache", "positions", 8, "position 8 is out of range: expected 0 to 7"),
        ("rotary", "positions", -(2**63), "position -9223372036854775808 is out of range"),
        ("rotary_from_first", "positions", 8, "position 12 is out of range: expected 0 to 11"),
    ],
)
def test_a_bad_length_or_position_fails_only_its_own_run(provider, gpu, name, key, bad, words):
    model, feeds = CASES[name]
    session, wrong = open_strictly(gpu, model), feeds[key].copy()
    wrong.flat[-1] = bad
    with pytest.raises(Exception, match=f"INVALID_ARGUMENT.*{words}"):
        session.run(None, feeds | {key: wrong})
    assert_same(session.run(None, feeds), run(model, feeds), atol=5e-5)


def test_other_forms_stay_on_the_cpu(provider, gpu):
    model, _ = group_query(1, [3], 8, local_window_size=4, sliding_window_cache=1)
    assert "no kernel for this form" in fallbacks(open_on(gpu, model))[0].reason


@pytest.mark.parametrize(("tf32", "products"), [(1, 2), (0, 0)])
@on_stand_in
def test_tensor_cores_get_a_large_attention_in_whole_vectors(tf32, products):
    options = {"fast_path": 1, "use_tf32": tf32, "enable_cudnn": 0}
    model, feeds = spelled(24, 197, 197, 64, 64)
    session = open_strictly(("CUDAExecutionProvider", options), model)
    with settings(execute=0), recorded() as calls:
        session.run(None, feeds)
    assert len(calls.named("cublasLtMatmul")) == products
    assert len(calls.named("cuLaunchKernel")) == (5 if products else 1)
