"""What a run of the CUDA provider asks of the driver: streams, graphs, waits and memory.

These count calls to the stand-ins, which say nothing of a GPU's answers or speed.
"""

from concurrent.futures import ThreadPoolExecutor

import gimbal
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
)
from gpu_cases import reals
from provider_models import small_encoder
from provider_support import fallbacks, open_on
from support import BUILD, assert_same, make_model, node, run_ort

import onnx

pytestmark = pytest.mark.slow
CUDA = "CUDAExecutionProvider"
WAITS = ("cuStreamSynchronize", "cuCtxSynchronize", "cuMemcpy")
ALLOCATIONS = ("cuMemAlloc_v2", "cuMemAllocHost_v2", "cuMemFree_v2", "cuMemFreeHost")
LAUNCHES = ("cuLaunchKernel", "cublasLtMatmul", "cublasSgemmStridedBatched")
OUT_OF_MEMORY, CAPTURE_INVALIDATED = 2, 901
WIDTH = 16


def open_fast(model, **options):
    options = {"fast_path": 1, "use_tf32": 0, "enable_cudnn": 0} | options
    session = open_on([(CUDA, options)], model)
    assert not fallbacks(session)
    return session


def layer():
    nodes = [node("MatMul", "x w", "product"), node("Tanh", "product")]
    weights = {"w": reals(WIDTH, WIDTH) / 4}
    return make_model(nodes, {"x": reals(1, WIDTH)}, "y", weights, shapes={"x": ["n", WIDTH]})


def lookup():
    nodes = [node("Gather", "table ids", "x"), node("MatMul", "x w", "z"), node("Tanh", "z")]
    weights = {"table": reals(10, WIDTH), "w": reals(WIDTH, WIDTH) / 4}
    return make_model(nodes, {"ids": np.arange(3)}, "y", weights, shapes={"ids": ["n"]})


def check_run(session, model, feeds):
    with recorded() as calls:
        results = session.run(None, feeds)
    assert_same(results, run_ort(model, feeds), atol=1e-5)
    return calls


def run_bound(session, value, output=None):
    binding = session.io_binding()
    binding.bind_ortvalue_input("x", value)
    if output is None:
        binding.bind_output("y", "cuda")
    else:
        binding.bind_ortvalue_output("y", output)
    session.run_with_iobinding(binding)
    return binding.get_outputs()[0]


def on_device(array, memory="cuda"):
    return gimbal.OrtValue.ortvalue_from_numpy(array, memory)


@on_stand_in
def test_the_default_keeps_to_what_has_run_on_a_gpu():
    model = layer()
    session = open_on([(CUDA, {"use_tf32": 1, "enable_cuda_graph": 1})], model)
    for _ in range(3):
        calls = check_run(session, model, {"x": reals(4, WIDTH)})
    assert set(calls.counts()) - {"cuCtxPushCurrent_v2", "cuCtxPopCurrent_v2"} == {
        "cuMemcpy",
        "cublasSgemmStridedBatched",
        "cuLaunchKernel",
        "cuStreamSynchronize",
    }
    assert {launch["stream"] for launch in calls.named(*LAUNCHES)} == {0}
    halves = make_model([node("Tanh", "x")], {"x": reals(4).astype(np.float16)})
    assert "needs the option fast_path" in fallbacks(open_on(CUDA, halves))[0].reason


@on_stand_in
def test_a_steady_run_is_one_graph_launch_and_one_wait():
    model = lookup()
    session = open_fast(model)
    runs = [check_run(session, model, {"ids": np.array([i, 9, -1 - i])}) for i in range(4)]
    assert [len(calls.named("cuStreamBeginCapture_v2")) for calls in runs] == [0, 1, 0, 0]
    for calls in runs[2:]:
        work = [each["call"] for each in calls if not each["call"].startswith("cuCtxP")]
        assert work == ["cuGraphLaunch", "cuStreamSynchronize"]


@on_stand_in
def test_a_whole_encoder_is_steady_too():
    session = open_fast(onnx.load_from_string(small_encoder()), use_tf32=1, enable_cudnn=1)
    for _ in range(3):
        with settings(execute=0), recorded() as calls:
            session.run(None, {"input_ids": np.ones((1, 128), np.int64)})
    work = calls.named("cuGraphLaunch", "cuMemcpyAsync", *LAUNCHES, *WAITS, *ALLOCATIONS)
    assert work.counts() == {"cuGraphLaunch": 1, "cuStreamSynchronize": 1}


@on_stand_in
def test_a_bad_index_fails_only_its_own_launch_of_a_graph():
    model = lookup()
    session = open_fast(model)
    for _ in range(3):
        with pytest.raises(Exception, match="index 10 is out of range for an axis of size 10"):
            session.run(None, {"ids": np.array([0, 10])})
        calls = check_run(session, model, {"ids": np.array([0, 9])})
    assert calls.named("cuGraphLaunch")


@pytest.mark.parametrize("fast_path", [0, 1])
@on_stand_in
def test_a_mask_made_from_shapes_goes_to_the_device_once_and_stays(fast_path):
    nodes = [node("Shape", "x0", "shape"), node("Expand", "half shape", "halves")]
    nodes += [node("Trilu", "halves", "mask")]
    for i in range(4):
        nodes += [node("Add", f"x{i} mask", f"m{i}"), node("Softmax", f"m{i}", f"x{i + 1}")]
    nodes += [node("Gather", "x4 first")]
    feeds, constants = {"x0": reals(500, WIDTH)}, {"half": np.float32(0.5), "first": np.int64(0)}
    model = make_model(nodes, feeds, "y", constants, shapes={"x0": ["n", WIDTH]})
    session = open_fast(model, fast_path=fast_path, enable_cuda_graph=0)
    for tensors in (2, 1):
        copies = check_run(session, model, feeds).named("cuMemcpy", "cuMemcpyAsync")
        assert sum(copy["bytes"] for copy in copies) // feeds["x0"].nbytes == tensors


@on_stand_in
def test_graphs_follow_memory_that_has_grown_and_then_settle():
    model = layer()
    session = open_fast(model)
    for rows in [1, 1, 1, 300, 1, 300, 1, 2000, 2000, 300, 300, 1, 1]:
        check_run(session, model, {"x": reals(rows, WIDTH)})
    for rows in [2000, 1, 300]:
        calls = check_run(session, model, {"x": reals(rows, WIDTH)})
        assert not calls.named(*LAUNCHES, *ALLOCATIONS) and len(calls.named(*WAITS)) == 1
    assert not check_run(session, model, {"x": reals(7, WIDTH)}).named(*ALLOCATIONS)


@on_stand_in
def test_results_on_the_device_come_from_a_pool():
    model, x = layer(), reals(5, WIDTH)
    session, value = open_fast(model), on_device(x)
    for _ in range(8):
        with recorded() as calls:
            value = run_bound(session, value)
        (x,) = run_ort(model, {"x": x})
        assert_same(value.numpy(), x, atol=1e-5)
    assert not calls.named(*LAUNCHES, *ALLOCATIONS, "cuMemcpyAsync")
    assert len(calls.named("cuGraphLaunch")) == len(calls.named(*WAITS)) == 1


@on_stand_in
def test_more_addresses_than_graphs_are_kept():
    model = layer()
    session, arrays = open_fast(model), [reals(2, WIDTH) for _ in range(11)]
    values, output = [on_device(x) for x in arrays], on_device(arrays[0])
    for index in [*np.repeat(range(11), 2), *range(11)]:
        result = run_bound(session, values[index], output).numpy()
        assert_same([result], run_ort(model, {"x": arrays[index]}), atol=1e-5)


@on_stand_in
def test_a_slice_of_a_device_buffer_need_not_be_aligned():
    model, x = layer(), reals(3 * WIDTH + 1)
    session, source, target = open_fast(model), on_device(x), on_device(np.zeros_like(x))
    binding = session.io_binding()
    binding.bind_input("x", "cuda", 0, np.float32, [3, WIDTH], source.data_ptr() + 4)
    binding.bind_output("y", "cuda", 0, np.float32, [3, WIDTH], target.data_ptr() + 4)
    for _ in range(3):
        x = reals(3 * WIDTH + 1)
        source.update_inplace(x)
        session.run_with_iobinding(binding)
        (want,) = run_ort(model, {"x": x[1:].reshape(3, WIDTH)})
        assert_same(target.numpy(), np.append(np.float32(0), want), atol=1e-5)


@on_stand_in
def test_large_pinned_values_are_copied_directly():
    model, x = layer(), reals(1024, WIDTH)
    session, output = open_fast(model), on_device(x, "cuda_pinned")
    for _ in range(3):
        x = reals(1024, WIDTH)
        value = on_device(x, "cuda_pinned")
        with recorded() as calls:
            run_bound(session, value, output)
        assert_same([output.numpy()], run_ort(model, {"x": x}), atol=1e-5)
    assert len(calls.named("cuMemcpyAsync")) == 2 and len(calls.named(*WAITS)) == 1
    # The same places in the staging area are now filled through the relay.
    for _ in range(2):
        check_run(session, model, {"x": reals(1024, WIDTH)})


@on_stand_in
def test_the_limit_holds_for_results_and_idle_blocks_make_room():
    limit, before = 200_000, live()["device bytes"]
    session = open_fast(
        make_model([node("Neg", "x")], {"x": reals(1)}, shapes={"x": ["n"]}), gpu_mem_limit=limit
    )
    small, large = on_device(reals(10_000)), on_device(reals(45_000))
    before += 4 * 55_000
    kept = [run_bound(session, small) for _ in range(4)]
    with pytest.raises(Exception, match=f"gpu_mem_limit is {limit} bytes"):
        run_bound(session, large)
    kept.clear()
    assert live()["device bytes"] - before > limit // 2
    result = run_bound(session, large)
    assert live()["device bytes"] - before <= limit
    assert_same(result.numpy(), -large.numpy())


@on_stand_in
def test_a_result_outlives_its_session_and_then_nothing_is_left():
    model, x = lookup(), reals(5, WIDTH)
    check_run(open_fast(model), model, {"ids": np.arange(2)})
    value, before = on_device(x), live()
    model = layer()
    session = open_fast(model)
    for _ in range(3):
        check_run(session, model, {"x": x})
        result = run_bound(session, value)
    del session
    assert 0 < live()["device bytes"] - before["device bytes"] <= 512
    assert_same([result.numpy()], run_ort(model, {"x": x}), atol=1e-5)
    del result
    assert live() == before


@pytest.mark.parametrize("function", ["cuMemAlloc_v2", "cuMemAllocHost_v2"])
@on_stand_in
def test_exhausted_memory_is_named_and_survived(function):
    model = layer()
    session = open_fast(model)
    for _ in range(2):
        check_run(session, model, {"x": reals(2, WIDTH)})
    # One failure is met by freeing what the session can spare.
    with failing(function, OUT_OF_MEMORY):
        check_run(session, model, {"x": reals(900, WIDTH)})
    check_run(session, model, {"x": reals(2, WIDTH)})


@on_stand_in
def test_a_device_that_is_full_is_named_and_survived():
    model = layer()
    session = open_fast(model)
    room = live()["device bytes"] + 100_000
    with settings(memory=room), pytest.raises(Exception, match="CUDA device memory is exhausted"):
        session.run(None, {"x": reals(5000, WIDTH)})
    for rows in (2, 5000):
        check_run(session, model, {"x": reals(rows, WIDTH)})


@pytest.mark.parametrize(
    "function", ["cuStreamBeginCapture_v2", "cublasLtMatmul", "cuGraphInstantiateWithFlags"]
)
@on_stand_in
def test_a_plan_that_cannot_be_recorded_is_launched_as_before(function):
    model = layer()
    session = open_fast(model)
    check_run(session, model, {"x": reals(2, WIDTH)})
    with failing(function, CAPTURE_INVALIDATED):
        check_run(session, model, {"x": reals(2, WIDTH)})
    calls = check_run(session, model, {"x": reals(2, WIDTH)})
    assert len(calls.named(*LAUNCHES)) == 2 and not calls.named("cuStreamBeginCapture_v2")


@on_stand_in
def test_graphs_can_be_turned_off():
    model = layer()
    session = open_fast(model, enable_cuda_graph=0)
    for _ in range(3):
        calls = check_run(session, model, {"x": reals(2, WIDTH)})
    assert len(calls.named(*LAUNCHES)) == 2 and len(calls.named(*WAITS)) == 1


@pytest.mark.parametrize("fast_path", [0, 1])
@on_stand_in
def test_a_run_follows_the_callers_work_on_the_callers_stream(fast_path):
    model, value = layer(), on_device(reals(2, WIDTH))
    with current_context():
        stream = create("cuStreamCreate", 1)
    session = open_fast(model, fast_path=fast_path, user_compute_stream=stream)
    output = on_device(reals(2, WIDTH))
    for _ in range(3):
        x = reals(2, WIDTH)
        source = on_device(x)
        with current_context():
            call("cuMemcpyAsync", value.data_ptr(), source.data_ptr(), x.nbytes, stream)
        with recorded() as calls:
            run_bound(session, value, output)
        assert_same([output.numpy()], run_ort(model, {"x": x}), atol=1e-5)
    assert len({each["stream"] for each in calls if "stream" in each} - {0}) == 1
    assert bool(calls.named("cuGraphLaunch")) == fast_path
    del session
    with current_context():
        assert call("cuStreamDestroy_v2", stream) == 0


@on_stand_in
def test_a_node_on_the_cpu_follows_the_callers_stream_too():
    x = reals(2, 2)
    model, value, source = make_model([node("Det", "x")], {"x": x}), on_device(x * 0), on_device(x)
    with current_context():
        stream = create("cuStreamCreate", 1)
    session = open_on([(CUDA, {"user_compute_stream": stream})], model)
    with current_context():
        call("cuMemcpyAsync", value.data_ptr(), source.data_ptr(), x.nbytes, stream)
    assert_same([run_bound(session, value).numpy()], run_ort(model, {"x": x}), atol=1e-5)


@on_stand_in
def test_a_run_follows_the_callers_work_on_the_default_stream():
    model, x = layer(), reals(2, WIDTH)
    session, value, source = open_fast(model), on_device(-x), on_device(x)
    with current_context():
        call("cuMemcpyAsync", value.data_ptr(), source.data_ptr(), x.nbytes, 0)
    assert_same([run_bound(session, value).numpy()], run_ort(model, {"x": x}), atol=1e-5)


@on_stand_in
def test_sessions_have_a_stream_each_and_run_on_many_threads():
    model = layer()
    sessions = [open_fast(model) for _ in range(3)]
    all_feeds = [{"x": reals(1 + index % 4, WIDTH)} for index in range(60)]

    def run(index):
        binding = sessions[0].io_binding()
        binding.bind_ortvalue_input("x", on_device(all_feeds[index]["x"]))
        binding.synchronize_inputs()
        return sessions[index % 3].run(None, all_feeds[index])

    with recorded() as calls, ThreadPoolExecutor(4) as pool:
        results = list(pool.map(run, range(60)))
    assert_same(results, [run_ort(model, feeds) for feeds in all_feeds], atol=1e-5)
    assert len({launch["stream"] for launch in calls.named("cuGraphLaunch")}) == 3


@pytest.mark.parametrize(
    ("values", "text"),
    [
        ({"capability": 70}, "NVRTC 13.0 cannot compile for this GPU, which is sm_70; install an"),
        ({"capability": 150}, "which is sm_150; install a later one"),
        (
            {"driver_version": 12040},
            "NVRTC 13.0 is too new for NVIDIA's driver, which serves CUDA 12.4",
        ),
    ],
)
def test_a_gpu_that_cannot_be_compiled_for_is_refused_when_the_provider_opens(values, text):
    done, calls = run_command([BUILD / "gimbal", "providers"], **values)
    assert text in done.stdout
    assert not calls.named("cuDevicePrimaryCtxRetain")
