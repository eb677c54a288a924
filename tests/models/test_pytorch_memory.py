"""Sharing a GPU's memory and streams with PyTorch. Never run on a GPU."""

import numpy as np
import pytest
from gimbal import OrtValue
from provider_support import fallbacks, open_on
from support import make_model, node

SHAPE = (64, 96)
BUSY_CYCLES = 100_000_000  # Some tens of milliseconds


@pytest.fixture
def torch(provider):
    if provider.device == "opencl":
        pytest.skip("OpenCL's buffers are not pointers")
    torch = pytest.importorskip("torch")
    if not torch.cuda.is_available():
        pytest.skip("this PyTorch has no GPU")
    return torch


def open_layer(provider, **options):
    """softmax(x + x x' x / 100), in which both the vendor's library and our kernels read x."""
    nodes = [node("Transpose", "x", "t"), node("Gemm", "t x", "square", alpha=0.01)]
    nodes += [node("MatMul", "x square", "p"), node("Add", "x p", "s"), node("Softmax", "s")]
    session = open_on([(provider, options)], make_model(nodes, {"x": np.zeros(SHAPE, np.float32)}))
    assert provider in session.get_providers() and not fallbacks(session)
    return session


def assert_right(torch, y, x):
    x = x.cpu().double()
    torch.testing.assert_close(y.cpu(), (x + x @ x.T @ x / 100).softmax(1).float())


def bind_pointers(session, x, y):
    binding = session.io_binding()
    binding.bind_input("x", "cuda", 0, np.float32, x.shape, x.data_ptr())
    binding.bind_output("y", "cuda", 0, np.float32, y.shape, y.data_ptr())
    return binding


def test_slices_are_bound_by_address(provider, torch):
    """They are aligned only as their elements are, and a replayed run must notice new addresses."""
    session, count = open_layer(provider), SHAPE[0] * SHAPE[1]
    for start in (0, 0, 0, 1, 1, 1, 2, 0):
        x, y = (torch.randn(start + count, device="cuda")[start:].view(SHAPE) for _ in "xy")
        session.run_with_iobinding(bind_pointers(session, x, y))
        assert_right(torch, y, x)


@pytest.mark.parametrize("how", ["default stream", "synchronize_inputs", "user_compute_stream"])
def test_a_run_comes_after_the_work_that_fills_its_input(provider, torch, how):
    stream = torch.cuda.default_stream() if how == "default stream" else torch.cuda.Stream()
    options = {how: stream.cuda_stream} if how == "user_compute_stream" else {}
    session, (x, y) = open_layer(provider, **options), torch.zeros(2, *SHAPE, device="cuda")
    binding = bind_pointers(session, x, y)
    torch.cuda.synchronize()
    for _ in range(4):
        with torch.cuda.stream(stream):
            torch.cuda._sleep(BUSY_CYCLES)
            x.normal_()
        if how == "synchronize_inputs":
            binding.synchronize_inputs()
        session.run_with_iobinding(binding)
        torch.cuda.synchronize()
        assert_right(torch, y, x)


def test_tensors_go_both_ways_through_dlpack(provider, torch):
    session = open_layer(provider)
    binding = session.io_binding()
    binding.bind_output("y", "cuda")
    with torch.cuda.stream(torch.cuda.Stream()):
        for _ in range(3):
            torch.cuda._sleep(BUSY_CYCLES)
            x = torch.randn(SHAPE, device="cuda")
            binding.bind_ortvalue_input("x", OrtValue.from_dlpack(x))
            session.run_with_iobinding(binding)
            (result,) = binding.get_outputs()
            y = torch.from_dlpack(result)
            assert (y.data_ptr(), y.device) == (result.data_ptr(), x.device)
            assert_right(torch, y, x)
