"""The stand-ins for NVIDIA's libraries notice wrong calls, and the CUDA provider makes none."""

import ctypes
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from cuda_stand_in import (
    call,
    create,
    current_context,
    failing,
    live,
    on_stand_in,
    recorded,
    run_command,
    settings,
    source_of,
    violating,
)
from gpu_cases import CASES, reals
from provider_support import fallbacks, open_on
from support import BUILD, assert_same, run_ort

pytestmark = pytest.mark.slow
CUDA = "CUDAExecutionProvider"
BLOCKING, NON_BLOCKING = 0, 1
GLOBAL, THREAD_LOCAL = 0, 1


def upload(array):
    address = create("cuMemAlloc_v2", array.nbytes)
    call("cuMemcpy", address, array, array.nbytes)
    return address


def download(address, like):
    array = np.empty_like(like)
    call("cuMemcpy", array, address, array.nbytes)
    return array


def pinned(count):
    address = create("cuMemAllocHost_v2", 4 * count)
    return np.ctypeslib.as_array((ctypes.c_float * count).from_address(address))


def end_capture(stream):
    graph = ctypes.c_uint64()
    return call("cuStreamEndCapture", stream, ctypes.byref(graph)), graph.value


@pytest.mark.parametrize("name", ["convolution0", "matmul0", "gemm1", "reused_places"])
@on_stand_in
def test_the_default_path_runs(name):
    model, feeds = CASES[name]
    session = open_on(CUDA, model, "ORT_DISABLE_ALL")
    assert not fallbacks(session)
    with recorded() as calls:
        assert_same(session.run(None, feeds), run_ort(model, feeds), atol=1e-4)
    work = calls.named("cuLaunchKernel", "cublasSgemmStridedBatched")
    assert {launch["stream"] for launch in work} == {0}
    assert all("KERNEL" in source_of(launch) for launch in work.named("cuLaunchKernel"))


@pytest.mark.parametrize(
    ("values", "text"),
    [({"devices": 0}, "no CUDA device 0"), ({"missing": "nvrtc"}, "NVRTC 12 or 13 is missing")],
)
def test_settings_reach_a_program(values, text):
    done, calls = run_command([BUILD / "gimbal", "providers"], **values)
    assert text in done.stdout
    assert calls.named("cuInit")


@on_stand_in
def test_memory_is_checked_and_counted():
    with violating("no current context"):
        assert call("cuInit", 0) == 0
        assert call("cuCtxSynchronize") == 201
    with current_context():
        before, x = live(), reals(4)
        address = create("cuMemAlloc_v2", 16)
        assert live() - before == {"device bytes": 16}
        assert np.isnan(download(address, x)).all()
        with violating("takes 16 bytes from byte 4 of an allocation of 16"):
            call("cuMemcpy", address + 4, x, 16)
        with violating("does not start a live allocation"):
            call("cuMemFreeHost", address)
        with failing("cuMemFree_v2", 999):
            assert [call("cuMemFree_v2", address) for _ in range(2)] == [999, 0]
        with violating("freed"):
            download(address, x)
        with settings(memory=100):
            assert call("cuMemAlloc_v2", ctypes.byref(ctypes.c_uint64()), 101) == 2
        assert live() == before


@pytest.mark.parametrize("flags", [BLOCKING, NON_BLOCKING])
@on_stand_in
def test_work_waits_until_it_must_be_done(flags):
    with current_context():
        stream, source, target = create("cuStreamCreate", flags), pinned(1), pinned(1)
        address = upload(np.float32([1]))  # Staged, and still on its way
        call("cuMemcpyAsync", target, address, 4, stream)
        call("cuMemcpyAsync", address, source, 4, stream)
        source[0], target[0] = 2, 0
        assert live()["pending work"] >= 3
        assert target[0] == 0
        call("cuStreamSynchronize", stream)
        assert target[0] == 1 if flags == BLOCKING else np.isnan(target[0])
        assert download(address, target) == (2 if flags == BLOCKING else 1)


CAPTURE_FAULTS = {
    "unsafe during a capture": lambda stream, address: call("cuMemFree_v2", address),
    "capturing stream cannot be": lambda stream, address: call("cuStreamSynchronize", stream),
    "context cannot be waited": lambda stream, address: call("cuCtxSynchronize"),
    "legacy stream is used": lambda stream, address: call(
        "cuMemcpyAsync", address, address + 4, 4, 0
    ),
}


@pytest.mark.parametrize("text", CAPTURE_FAULTS)
@on_stand_in
def test_a_wrong_call_spoils_a_capture(text):
    with current_context():
        stream, address = create("cuStreamCreate", BLOCKING), upload(reals(2))
        call("cuStreamBeginCapture_v2", stream, THREAD_LOCAL)
        with violating(text):
            assert CAPTURE_FAULTS[text](stream, address)
        assert end_capture(stream) == (901, 0)


@on_stand_in
def test_only_a_global_capture_binds_other_threads():
    def allocate():
        with current_context():
            return call("cuMemAlloc_v2", ctypes.byref(ctypes.c_uint64()), 4)

    with current_context(), ThreadPoolExecutor(1) as other, violating("unsafe"):
        stream = create("cuStreamCreate", NON_BLOCKING)
        for mode, errors in ((THREAD_LOCAL, (0, 0)), (GLOBAL, (900, 901))):
            call("cuStreamBeginCapture_v2", stream, mode)
            assert (other.submit(allocate).result(), end_capture(stream)[0]) == errors


@on_stand_in
def test_a_graph_keeps_its_addresses():
    with current_context():
        stream, source = create("cuStreamCreate", BLOCKING), pinned(2)
        address = upload(reals(2))
        with violating("legacy stream cannot be captured"):
            call("cuStreamBeginCapture_v2", 0, THREAD_LOCAL)
        call("cuStreamBeginCapture_v2", stream, THREAD_LOCAL)
        call("cuMemcpyAsync", address, source, 8, stream)
        with violating("pageable"):
            call("cuMemcpyAsync", address, reals(2), 8, stream)
        graph = create("cuGraphInstantiateWithFlags", end_capture(stream)[1], 0)
        for _ in range(2):
            source[:] = reals(2)
            call("cuGraphLaunch", graph, stream)
            assert_same(download(address, source), source)
        call("cuMemFree_v2", address)
        with violating("freed"):
            call("cuGraphLaunch", graph, stream)
