"""The stand-ins for NVIDIA's libraries notice wrong calls, and the CUDA provider makes none."""

import ctypes
from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import pytest
from cuda_stand_in import (
    call,
    create,
    current_context,
    download,
    failing,
    live,
    on_stand_in,
    recorded,
    run_command,
    settings,
    source_of,
    upload,
    violating,
)
from gpu_cases import CASES, reals
from provider_support import fallbacks, open_on
from support import BUILD, assert_same, run_ort

pytestmark = pytest.mark.slow
CUDA = "CUDAExecutionProvider"
BLOCKING, NON_BLOCKING = 0, 1
GLOBAL, THREAD_LOCAL = 0, 1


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


def multiply(a, b, c, bias, compute=68, shift=0, workspace_bytes=512, leading=None):
    """relu(2 * a @ b + c + bias) by cuBLASLt, which sees each matrix transposed."""
    kind = {"float32": 0, "float16": 2, "bfloat16": 14}[a.dtype.name]
    handle, operation = create("cublasLtCreate"), create("cublasLtMatmulDescCreate", compute, 0)
    for name, value in ((7, np.array(6, np.int32)), (8, np.array(upload(bias)))):
        call("cublasLtMatmulDescSetAttribute", operation, name, value, value.nbytes)
    layouts = []
    for matrix in (b, a, c, c):
        batches, rows, columns = matrix.shape
        layout = create("cublasLtMatrixLayoutCreate", kind, columns, rows, leading or columns)
        for name, value in ((5, np.array(batches, np.int32)), (6, np.array(rows * columns))):
            call("cublasLtMatrixLayoutSetAttribute", layout, name, value, value.nbytes)
        layouts.append(layout)
    wishes, choice = create("cublasLtMatmulPreferenceCreate"), np.zeros(12, np.int64)
    call("cublasLtMatmulPreferenceSetAttribute", wishes, 1, np.array(512), 8)
    count = np.zeros(1, np.int32)
    call("cublasLtMatmulAlgoGetHeuristic", handle, operation, *layouts, wishes, 1, choice, count)
    if not count:
        return None
    result, workspace = (create("cuMemAlloc_v2", n) for n in (c.nbytes + shift, workspace_bytes))
    operands = [np.float32([2]), upload(b), layouts[0], upload(a), layouts[1], np.float32([1])]
    operands += [upload(c), layouts[2], result + shift, layouts[3]]
    call("cublasLtMatmul", handle, operation, *operands, choice, workspace, workspace_bytes, 0)
    return download(result, c)


def factors(dtype="float32"):
    return [reals(*shape).astype(dtype) for shape in ((2, 3, 4), (2, 4, 5), (2, 3, 5), (5,))]


@pytest.mark.parametrize("dtype", [np.float32, np.float16, ml_dtypes.bfloat16])
@on_stand_in
def test_cublas_lt_multiplies(dtype):
    given = factors(dtype)
    a, b, c, bias = (matrix.astype(np.float64) for matrix in given)
    with current_context(), recorded() as calls:
        assert_same(multiply(*given), np.maximum(2 * a @ b + c + bias, 0).astype(dtype))
    (product,) = calls.named("cublasLtMatmul")
    assert (product["factors"], product["epilogue"]) == (np.dtype(dtype).name, "RELU_BIAS")


@on_stand_in
def test_cublas_lt_checks_its_rules():
    tf32, given = 77, factors()
    with current_context():
        assert 1e-5 < abs(multiply(*given, compute=tf32) - multiply(*given)).max() < 1e-2
        with settings(algorithms=0):
            assert multiply(*given) is None
        with violating("not a documented combination"):
            multiply(*factors("float16"), compute=tf32)
        with violating("D lacks the alignment of 256"):
            multiply(*given, shift=16)
        with violating("workspace is too small"):
            multiply(*given, workspace_bytes=256)
        with violating("leading dimension of A, 4, is too small"):
            multiply(*given, leading=4)
        with violating("result overlap each other"):
            multiply(*given, leading=8)
        with violating("takes 8 bytes, not 4"):
            wishes = create("cublasLtMatmulPreferenceCreate")
            call("cublasLtMatmulPreferenceSetAttribute", wishes, 1, np.array(0), 4)
