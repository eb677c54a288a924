"""The GPU's normalizations, quantized weights and ONNX Runtime's own operators."""

import numpy as np
import pytest
from cuda_stand_in import on_stand_in, recorded, settings
from gpu_fused_cases import CASES
from provider_support import CPU, fallbacks, open_on
from support import assert_same, run_ort

pytestmark = pytest.mark.slow
ODD_REALS = [np.nan, np.inf, -np.inf, 1e25, -1e20, 1e-40]


def open_case(provider, name):
    if provider.is_plain_cuda:
        pytest.skip("these kernels need fast_path")
    model, feeds = CASES[name]
    session = open_on(provider, model, "ORT_DISABLE_ALL", log_severity_level=0)
    assert not fallbacks(session)
    return session, model, feeds


def assert_close(got, want):
    for ours, theirs in zip(got, want, strict=True):
        rounding = 2e-3 if theirs.dtype == np.float16 else 2e-5
        largest = float(np.abs(theirs[np.isfinite(theirs)]).max(initial=0))
        assert_same(ours, theirs, rtol=rounding, atol=rounding * largest + 1e-30)


@pytest.mark.parametrize("name", CASES)
def test_case(provider, name, capfd):
    session, model, feeds = open_case(provider, name)
    cpu, empty = open_on(CPU, model, "ORT_DISABLE_ALL"), {k: x[:0] for k, x in feeds.items()}
    # ONNX Runtime 1.26 overlooks that an odd number of zero points is padded in each line.
    want = cpu.run(None, feeds) if name == "table_of_pairs_with_zeros" else run_ort(model, feeds)
    assert_close(session.run(None, feeds), want)
    assert_close(session.run(None, empty), cpu.run(None, empty))
    assert "falls back" not in capfd.readouterr().err


@pytest.mark.parametrize("name", [name for name, (_, feeds) in CASES.items() if "x" in feeds])
def test_odd_values(provider, name):
    session, model, feeds = open_case(provider, name)
    cpu = open_on(CPU, model, "ORT_DISABLE_ALL")
    for odd in ODD_REALS:
        with np.errstate(over="ignore"):
            alone = feeds["x"].copy()
            alone.flat[-3] = odd
            everywhere = (feeds["x"] * np.float32(odd)).astype(alone.dtype)
        for x in (alone, everywhere):
            assert_close(*(each.run(None, feeds | {"x": x}) for each in (session, cpu)))


@pytest.mark.parametrize("name", ["short_rows", "planes_in_segments", "odd_planes_in_segments"])
@pytest.mark.parametrize("value", [0.1, 12345.678, -3e38])
def test_equal_elements_have_no_deviation(provider, name, value):
    session, _, feeds = open_case(provider, name)
    got, biases = (session.run(["y"], {"x": np.full_like(feeds["x"], x)})[0] for x in (value, 0))
    np.testing.assert_array_equal(got, biases)


def test_quantized_gather_makes_zeros_of_an_index_out_of_range(provider):
    session, *_ = open_case(provider, "signed_table")
    (y,) = session.run(None, {"indices": np.array([[9, -10, 2**32, 8]])})
    assert y.any(axis=-1).tolist() == [[False, False, False, True]]


def test_embedding_refuses_an_index_out_of_range(provider):
    session, model, feeds = open_case(provider, "embedding")
    with pytest.raises(Exception, match="index 2 is out of range for an axis of size 2"):
        session.run(None, feeds | {"segments": feeds["segments"] + 1})
    assert_close(session.run(None, feeds), run_ort(model, feeds))


@pytest.mark.parametrize(
    ("name", "fast_path", "launches", "products"),
    [
        ("added_rows", 0, 3, 0),
        ("added_rows", 1, 2, 0),
        ("added_rows_whose_sum_is_read", 1, 2, 0),
        ("token", 1, 1, 0),
        ("prompt", 1, 1, 1),
    ],
)
@on_stand_in
def test_launches(name, fast_path, launches, products):
    model, feeds = CASES[name]
    options = {"fast_path": fast_path, "enable_cuda_graph": 0}
    session = open_on([("CUDAExecutionProvider", options)], model)
    with settings(execute=0), recorded() as calls:
        session.run(None, feeds)
    assert len(calls.named("cuLaunchKernel")) == launches
    assert len(calls.named("cublasLtMatmul")) == products
